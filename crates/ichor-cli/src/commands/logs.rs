//! `logs`.

use std::io::{self, Write};
use std::path::Path;

use ichor_engine::Access;
use ichor_spec::Host;
use ichor_yaml::Diagnostic;
use serde_json::json;

use crate::args::Logs;
use crate::printer::Printer;
use crate::show::without_controls;
use crate::viewer::Viewer;
use crate::{Exit, Failure};

pub(super) async fn run(viewer: Viewer, options: &Logs, printer: &Printer) -> Result<Exit, Failure> {
    let access = viewer.access().await?;
    let address = address_of(&viewer, &access, &options.node).await?;
    let node = viewer.inspect(&access, &options.node, &address).await?;
    // A log may quote the node's config, whose secrets are known only once it has been read.
    let _ = node.config().await;
    let mut log = node.log(options.service.as_deref(), options.tail, options.follow).await?;
    while let Some(lines) = log.next().await? {
        let shown = |line: &String| match printer.wants_json() {
            true => format!("{}\n", json!({"node": options.node, "line": line})),
            false => without_controls(&line.replace('\t', " ")) + "\n",
        };
        match io::stdout().write_all(lines.iter().map(shown).collect::<String>().as_bytes()) {
            // The reader, such as `head`, has all that it wants.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => break,
            written => written.map_err(|error| ichor_engine::cannot_write(Path::new("the output"), &error))?,
        }
    }
    Ok(Exit::Success)
}

/// Without a spec, the nodes are asked for their names.
async fn address_of(viewer: &Viewer, access: &Access, name: &str) -> Result<Host, Diagnostic> {
    if let Some(project) = viewer.project() {
        return Ok(project.node(name)?.address.clone());
    }
    let nodes = viewer.examine(access).await?.nodes;
    let node = nodes.iter().find(|node| node.name == name || node.address.to_string() == name);
    node.map(|node| node.address.clone()).ok_or_else(|| {
        let names: Vec<&str> = nodes.iter().map(|node| node.name.as_str()).collect();
        let finding = crate::rules::BAD_ARGUMENT.finding(format!("the cluster has no node named {name:?}"));
        finding.help(format!("it has {}", names.join(", ")))
    })
}
