//! `backup`: taking a snapshot, and putting it where it belongs.

mod retention;

use std::fs::File;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::time::Duration;

use ichor_engine::{Bucket, Destination, Sealing, StateFolder, Talosconfig, cannot_write, owner_mark};
use ichor_planner::{Intent, Request};
use ichor_sops::Label;
use ichor_spec::BucketPath;
use ichor_talos_config::Secrets;
use ichor_yaml::Diagnostic;
pub(super) use retention::new_name;
use retention::{Owner, Shelf};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::args::{Backup, Pace, Place};
use crate::live::Live;
use crate::printer::Printer;
use crate::project::Project;
use crate::rules::BAD_ARGUMENT;
use crate::run::Run;
use crate::show::{GREEN, counted};
use crate::viewer::Viewer;
use crate::{Exit, Failure};

/// A broken transfer is restarted, and neither a stream nor an upload can be rewound. So those get nothing until the
/// snapshot is complete in a temporary file, where it is encrypted like any other.
enum Target {
    File,
    Stream(Destination),
    Object(Bucket, String),
}

/// Where one snapshot goes.
struct Delivery {
    /// The file that the snapshot is written to.
    file: PathBuf,
    target: Target,
    keep: Option<usize>,
    _temporary: Option<TempDir>,
}

pub(super) async fn run(mut viewer: Viewer, options: &Backup, printer: &Printer) -> Result<Exit, Failure> {
    if let Some(cluster) = viewer.cluster() {
        printer.open_log(&StateFolder::of(cluster), "backup");
    }
    let delivery = Delivery::prepare(&viewer, options, printer).await?;
    if let Viewer::Admin(project) | Viewer::Limited(_, Some(project)) = &mut viewer {
        project.cluster.addons.clear();
        if !options.recipients.is_empty() {
            project.cluster.backups.recipients.clone_from(&options.recipients);
        }
    }
    match &viewer {
        Viewer::Admin(project) => with_secrets(project, &delivery, printer).await,
        Viewer::Limited(talosconfig, _) => with_talosconfig(&viewer, talosconfig, options, &delivery, printer).await,
    }
}

fn success(_: usize) -> String {
    format!("{GREEN}Done.{GREEN:#} The snapshot is verified and saved.")
}

fn owner_of(project: &Project, secrets: &Secrets) -> Owner {
    let authorities = [secrets.talos_ca()].into_iter().chain(&secrets.retired().talos_cas);
    Owner { cluster: project.cluster.name.clone(), marks: authorities.map(owner_mark).collect() }
}

async fn with_secrets(project: &Project, delivery: &Delivery, printer: &Printer) -> Result<Exit, Failure> {
    let request = Request { intent: Intent::Backup, backup_to: Some(delivery.file.clone()), ..Request::default() };
    let (secrets, pace) = (project.secrets()?, Pace { timeout: Some(Duration::from_secs(60)), yes: false });
    let mut run = Run::begin(project, request, &pace, printer)?;
    let mut live = Live::open(project, secrets).await?;
    let plan = live.plan(&run.request).await;
    run.agree(&plan)?;
    run.prepare(&live, &plan).await?;
    let done = run.execute(&live, &plan).await;
    let mut report = json!({});
    if !run.has_failed() {
        match delivery.finish(&owner_of(project, live.desired.secrets()), printer).await {
            Ok(delivered) => report = delivered,
            Err(finding) => run.show_new(vec![finding]),
        }
    }
    Ok(run.conclude(&done, report, success))
}

async fn with_talosconfig(
    viewer: &Viewer,
    talosconfig: &Talosconfig,
    options: &Backup,
    delivery: &Delivery,
    printer: &Printer,
) -> Result<Exit, Failure> {
    let recipients = viewer.cluster().map_or(options.recipients.clone(), ichor_engine::configured_recipients);
    // A key that is made here would be lost with the job that runs the backup.
    if recipients.is_empty() {
        let finding = BAD_ARGUMENT.finding("there is no age public key to encrypt the snapshot to");
        return Err(finding.help("pass `--recipient age1...`, or a spec with `backup.recipients`").into());
    }
    let (name, mark) = (viewer.cluster_name().to_owned(), owner_mark(talosconfig.certificate.ca()));
    let sealing = Sealing { recipients, label: Label { name: name.clone(), owner: Some(mark.clone()) } };
    printer.keep_log();
    ichor_engine::snapshot_directly(&viewer.access().await?, &talosconfig.endpoints, &sealing, &delivery.file).await?;
    let report = delivery.finish(&Owner { cluster: name, marks: vec![mark] }, printer).await?;
    printer.conclude(report, &[]);
    printer.note(success(0));
    Ok(Exit::Success)
}

impl Delivery {
    /// Finds every mistake that can be found before the snapshot is taken.
    async fn prepare(viewer: &Viewer, options: &Backup, printer: &Printer) -> Result<Self, Diagnostic> {
        let name = new_name(viewer.cluster_name());
        let configured = viewer.cluster().map(|cluster| &cluster.backups).filter(|_| options.output.is_none());
        let keep = options.keep.map(|keep| keep as usize).or(configured.and_then(|backups| backups.keep));
        let place = match (&options.output, configured) {
            (Some(place), _) => place.clone(),
            (None, Some(backups)) => {
                backups.to.clone().map_or_else(|| Place::Local(backups.folder.join("")), Place::Bucket)
            }
            (None, None) => {
                let finding = BAD_ARGUMENT.finding("there is no spec of this cluster to say where the snapshot goes");
                return Err(finding.help("pass `-o` with a path or an s3:// URL, or the spec with `-f`"));
            }
        };
        let names_the_file = |what: &str| {
            let finding =
                BAD_ARGUMENT.finding(format!("`--keep` needs a directory or a prefix, and `-o` names {what}"));
            if options.keep.is_some() {
                Err(finding.help("end the path with `/`, or leave out `--keep`"))
            } else {
                Ok(())
            }
        };
        let target = match place {
            Place::Bucket(url) => {
                let (bucket, is_object) = (Bucket::open(&url.bucket)?, url.path.ends_with(".age"));
                let path = if is_object {
                    url.path
                } else {
                    format!("{}/{name}", url.path).trim_start_matches('/').to_owned()
                };
                if is_object {
                    names_the_file("an object")?;
                }
                if bucket.exists(&path).await? {
                    return Err(in_the_way(&bucket.url(&path).to_string(), EXISTS));
                }
                Target::Object(bucket, path)
            }
            Place::Local(path) => match Destination::of(&path)? {
                Destination::File(file) => {
                    let is_folder = path.is_dir() || path.to_string_lossy().ends_with('/');
                    if !is_folder {
                        names_the_file("a file")?;
                    }
                    let file = if is_folder { file.join(name) } else { file };
                    check_file(&file)?;
                    return Ok(Self { file, target: Target::File, keep, _temporary: None });
                }
                Destination::Stdout if printer.wants_json() || io::stdout().is_terminal() => {
                    let finding = BAD_ARGUMENT
                        .finding("a snapshot is binary, and cannot be written to a terminal or mixed with JSON");
                    return Err(finding.help("pipe it to a command or redirect it to a file, without `--json`"));
                }
                stream => {
                    names_the_file("a stream")?;
                    Target::Stream(stream)
                }
            },
        };
        let temporary = tempfile::tempdir().map_err(|error| cannot_write(&std::env::temp_dir(), &error))?;
        Ok(Self { file: temporary.path().join(name), target, keep, _temporary: Some(temporary) })
    }

    /// Delivers the verified snapshot, and only then deletes older ones. Returns the report for `--json`.
    async fn finish(&self, owner: &Owner, printer: &Printer) -> Result<Value, Diagnostic> {
        let (shelf, name, location) = match &self.target {
            Target::Stream(stream) => {
                stream.send(&mut File::open(&self.file).map_err(|error| cannot_write(&self.file, &error))?)?;
                return Ok(json!({}));
            }
            Target::File => {
                let name = self.file.file_name().unwrap_or_default().to_string_lossy();
                let folder = Path::new(".").join(self.file.parent().unwrap_or(&self.file));
                (Shelf::Folder(folder), name, self.file.display().to_string())
            }
            Target::Object(bucket, path) => {
                printer.note(format_args!("Uploading to {}", bucket.url(path)));
                bucket.upload(&self.file, path).await?;
                let (prefix, name) = path.rsplit_once('/').unwrap_or(("", path));
                (Shelf::Prefix(bucket, prefix), name.into(), bucket.url(path).to_string())
            }
        };
        printer.text(format_args!("{location}\n"));
        let Some(keep) = self.keep else { return Ok(json!({"file": location, "deleted": []})) };
        let deleted = shelf.prune(owner, &name, keep).await?;
        if !deleted.is_empty() {
            printer.note(format_args!("Deleted {}, to keep {keep}.", counted(deleted.len(), "older snapshot")));
        }
        Ok(json!({"file": location, "deleted": deleted}))
    }
}

const EXISTS: &str = "already exists, and a snapshot never overwrites a file";

fn in_the_way(location: &str, why: &str) -> Diagnostic {
    BAD_ARGUMENT.finding(format!("{location} {why}")).help("give `-o` another path, or leave it out")
}

fn check_file(path: &Path) -> Result<(), Diagnostic> {
    let real = path.ancestors().skip(1).find_map(|folder| Path::new(".").join(folder).canonicalize().ok());
    let mut parts = path.components().chain(real.iter().flat_map(|folder| folder.components()));
    if parts.any(|part| part.as_os_str() == ".ichor") {
        return Err(in_the_way(&path.display().to_string(), "is under .ichor, which may be deleted at any time"));
    }
    if path.symlink_metadata().is_ok() { Err(in_the_way(&path.display().to_string(), EXISTS)) } else { Ok(()) }
}

/// Fetches the snapshot at `url`, or this cluster's newest one under it. The file has the same path in every run, so
/// that an interrupted restore recognises it.
pub(super) async fn download(
    project: &Project,
    url: &BucketPath,
    folder: &StateFolder,
    printer: &Printer,
) -> Result<PathBuf, Failure> {
    printer.open_log(&StateFolder::of(&project.cluster), "restore");
    let bucket = Bucket::open(&url.bucket)?;
    let mut path = url.path.clone();
    if path.is_empty() || !bucket.exists(&path).await? {
        let newest = Shelf::Prefix(&bucket, &url.path).newest(&owner_of(project, &project.secrets()?)).await?;
        let name = newest.ok_or_else(|| {
            let message = format!("{url} is no object, and has no snapshot of {} under it", project.cluster.name);
            BAD_ARGUMENT.finding(message).help("give the URL that `ichor backup` printed, or its prefix")
        })?;
        path = format!("{path}/{name}").trim_start_matches('/').to_owned();
    }
    printer.note(format_args!("Downloading {}", bucket.url(&path)));
    // The lock keeps this from overwriting the file that another run is restoring from.
    let _lock = StateFolder::of(&project.cluster).lock()?;
    folder.create()?;
    let file = folder.path(path.rsplit('/').next().unwrap_or_default());
    bucket.download(&path, &file).await?;
    Ok(file)
}
