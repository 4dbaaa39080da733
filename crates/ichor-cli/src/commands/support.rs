//! `support`: one archive for a bug report. Every byte in it has passed the same redaction as ichor's own output.

use std::io::{self, IsTerminal, Write};
use std::path::Path;
use std::time::Duration;

use flate2::Compression;
use flate2::write::GzEncoder;
use futures::StreamExt;
use ichor_doctor::live::{NodeEvidence, diagnose};
use ichor_engine::{Access, Destination, Inspector, StateFolder, cannot_write};
use ichor_talos_config::Config;
use ichor_yaml::Diagnostic;
use serde_json::json;

use super::doctor::without_waived;
use crate::printer::Printer;
use crate::rules::BAD_ARGUMENT;
use crate::show::plan::{Secrets, changes_text};
use crate::show::{chain, printable};
use crate::viewer::Viewer;
use crate::{Exit, Failure};

const NODES_AT_ONCE: usize = 8;
const LOG_LINES: u16 = 2000;
const LOG_TIMEOUT: Duration = Duration::from_secs(20);
const CONTROL_PLANE_CONTAINERS: [&str; 3] = ["kube-apiserver", "kube-controller-manager", "kube-scheduler"];

/// Each file's path in the archive, and its text.
type Files = Vec<(String, String)>;

pub(super) async fn run(viewer: Viewer, output: &Path, printer: &Printer) -> Result<Exit, Failure> {
    let destination = Destination::of(output)?;
    let refuse = |why: &str| BAD_ARGUMENT.finding(why).help("give `-o` the path of a new file");
    match &destination {
        Destination::File(path) if path.exists() => {
            return Err(refuse(&format!("{} already exists", path.display())).into());
        }
        Destination::Stdout if printer.wants_json() || io::stdout().is_terminal() => {
            return Err(refuse("the archive is binary, and cannot be written to a terminal or mixed with JSON").into());
        }
        _ => {}
    }

    let access = viewer.access().await?;
    let evidence = viewer.examine(&access).await?;
    let (system, processor) = (std::env::consts::OS, std::env::consts::ARCH);
    let mut files = vec![
        ("version.txt".to_owned(), format!("ichor {} on {system} {processor}\n", env!("CARGO_PKG_VERSION"))),
        ("doctor.txt".to_owned(), chain::text(&without_waived(diagnose(&evidence), viewer.cluster()))),
    ];
    let nodes = futures::stream::iter(&evidence.nodes).map(|node| of_node(&viewer, &access, node));
    files.extend(nodes.buffered(NODES_AT_ONCE).concat().await);
    files.extend(viewer.cluster().map(|cluster| own_logs(&StateFolder::of(cluster).path("logs"))).unwrap_or_default());

    let archive = pack(&files).map_err(|error| cannot_write(output, &error))?;
    match &destination {
        Destination::File(path) => write_new(path, &archive).map_err(|error| cannot_write(path, &error))?,
        stream => stream.send(&mut &archive[..])?,
    }
    printer.conclude(json!({"file": output.display().to_string()}), &[]);
    printer.note(format_args!(
        "Wrote {}, with {} files. Secrets are removed; names, addresses and disk serial numbers are not.",
        output.display(),
        files.len()
    ));
    Ok(Exit::Success)
}

/// What cannot be read is noted in the archive, since a broken cluster is the reason to make one.
async fn of_node(viewer: &Viewer, access: &Access, node: &NodeEvidence) -> Files {
    let mut files = Files::new();
    if let Some(machine) = &node.machine {
        files.push(("hardware.txt".to_owned(), crate::show::machines::text(machine)));
    }
    if !node.details.console.is_empty() {
        files.push(("console.log".to_owned(), ichor_secrecy::scrub_untrusted(&node.details.console)));
    }
    let services = node.machine.iter().flat_map(|machine| &machine.member).flat_map(|member| &member.services);
    let lines = services.clone().map(|it| format!("{} {} healthy={:?} {}\n", it.id, it.state, it.healthy, it.detail));
    files.push(("services.txt".to_owned(), ichor_secrecy::scrub_untrusted(&lines.collect::<String>())));

    match viewer.inspect(access, &node.name, &node.address).await {
        Err(finding) => files.push(("error.txt".to_owned(), format!("{}\n", finding.message()))),
        Ok(inspector) => {
            // A diff hides both the secrets and the free text of the side that is running.
            if let Some(config) = inspector.config().await {
                files.push(("config.txt".to_owned(), changes_text(&config.diff(&Config::default()), Secrets::Hidden)));
            }
            let has_etcd = services.clone().any(|service| service.id == "etcd");
            let containers = CONTROL_PLANE_CONTAINERS.into_iter().filter(|_| has_etcd);
            let logs = ["kernel", "controller-runtime"].into_iter().chain(services.map(|it| it.id.as_str()));
            // An extension's log has whatever its own program prints, such as the keys that it was given.
            for name in logs.chain(containers).filter(|name| !name.starts_with("ext-")) {
                let text = tokio::time::timeout(LOG_TIMEOUT, read_log(&inspector, name)).await;
                let text = text.unwrap_or_else(|_| Ok("the log timed out\n".to_owned()));
                files.push((
                    format!("{}.log", as_file_name(name)),
                    text.unwrap_or_else(|it| format!("{}\n", it.message())),
                ));
            }
        }
    }
    files.into_iter().map(|(name, text)| (format!("nodes/{}/{name}", as_file_name(&node.name)), text)).collect()
}

async fn read_log(inspector: &Inspector, name: &str) -> Result<String, Diagnostic> {
    let (mut log, mut text) = (inspector.log(Some(name), Some(LOG_LINES), false).await?, String::new());
    while let Some(lines) = log.next().await? {
        text.extend(lines.into_iter().map(|line| line + "\n"));
    }
    Ok(text)
}

/// Nodes choose their own names, and must not choose paths.
fn as_file_name(name: &str) -> String {
    name.replace(|character: char| !character.is_ascii_alphanumeric() && character != '-', "_")
}

fn own_logs(folder: &Path) -> Files {
    let read = |entry: std::fs::DirEntry| {
        let name = entry.file_name().into_string().ok().filter(|name| !name.starts_with('.'))?;
        Some((format!("ichor/{name}"), std::fs::read_to_string(entry.path()).ok()?))
    };
    std::fs::read_dir(folder).into_iter().flatten().flatten().filter_map(read).collect()
}

fn pack(files: &Files) -> io::Result<Vec<u8>> {
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::default()));
    for (path, text) in files {
        let text = printable(&anstream::adapter::strip_str(text).to_string().replace('\t', " "));
        let mut header = tar::Header::new_gnu();
        header.set_size(text.len() as u64);
        header.set_mode(0o644);
        header.set_mtime(jiff::Timestamp::now().as_second().unsigned_abs());
        archive.append_data(&mut header, format!("ichor-support/{path}"), text.as_bytes())?;
    }
    archive.into_inner()?.finish()
}

fn write_new(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(Path::new(".").join(path.parent().unwrap_or(path)))?;
    file.write_all(bytes)?;
    file.persist_noclobber(path).map(drop).map_err(|failure| failure.error)
}
