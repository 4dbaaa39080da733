//! `reboot`, `backup` and `restore`, which use the same loop as `up`.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::time::Duration;

use ichor_engine::{Destination, StateFolder, cannot_write};
use ichor_planner::{Intent, Request};
use ichor_yaml::Diagnostic;

use super::converge::request;
use crate::args::{Goal, Pace};
use crate::live::Live;
use crate::printer::Printer;
use crate::project::Project;
use crate::rules::BAD_ARGUMENT;
use crate::run::Run;
use crate::show::GREEN;
use crate::{Exit, Failure};

/// A new name in `folder`. Names sort by age.
pub(super) fn snapshot_in(folder: &Path, project: &Project) -> PathBuf {
    let time = jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S%.3fZ");
    folder.join(format!("{}-{time}.snapshot.age", project.cluster.name))
}

pub(super) async fn reboot(project: Project, goal: &Goal, pace: &Pace, printer: &Printer) -> Result<Exit, Failure> {
    let mut request = request(&project, goal)?;
    request.intent = Intent::Reboot;
    run(project, request, pace, "The nodes have rebooted, and are back up.", printer).await
}

pub(super) async fn backup(project: Project, output: Option<PathBuf>, printer: &Printer) -> Result<Exit, Failure> {
    let names_folder = output.as_ref().is_some_and(|path| path.is_dir() || path.to_string_lossy().ends_with('/'));
    let path = match output.as_deref().map(Destination::of).transpose()? {
        None => snapshot_in(&project.cluster.backups.folder, &project),
        Some(Destination::File(folder)) if names_folder => snapshot_in(&folder, &project),
        Some(Destination::File(file)) => file,
        Some(stream) => return backup_to_stream(project, &stream, printer).await,
    };
    if let Some(refusal) = unfit_for_snapshot(&path) {
        return Err(refusal.into());
    }
    let exit = take_snapshot(project, &path, "The snapshot is verified and saved.", printer).await?;
    if matches!(exit, Exit::Success) {
        printer.text(format_args!("{}\n", path.display()));
    }
    Ok(exit)
}

/// A broken transfer is restarted, and a stream cannot be rewound. So the reader gets nothing until the snapshot is
/// complete in a temporary file, where it is encrypted like any other.
async fn backup_to_stream(project: Project, stream: &Destination, printer: &Printer) -> Result<Exit, Failure> {
    if *stream == Destination::Stdout && (printer.wants_json() || io::stdout().is_terminal()) {
        let finding =
            BAD_ARGUMENT.finding("a snapshot is binary, and cannot be written to a terminal or mixed with JSON");
        return Err(finding.help("pipe it to a command or redirect it to a file, without `--json`").into());
    }
    let folder = tempfile::tempdir().map_err(|error| cannot_write(&std::env::temp_dir(), &error))?;
    let path = snapshot_in(folder.path(), &project);
    let exit = take_snapshot(project, &path, "The snapshot is verified, and is now being sent to the output.", printer)
        .await?;
    if matches!(exit, Exit::Success) {
        stream.send(&mut File::open(&path).map_err(|error| cannot_write(&path, &error))?)?;
    }
    Ok(exit)
}

async fn take_snapshot(project: Project, path: &Path, success: &str, printer: &Printer) -> Result<Exit, Failure> {
    let request = Request { intent: Intent::Backup, backup_to: Some(path.to_owned()), ..Request::default() };
    let pace = Pace { timeout: Some(Duration::from_secs(60)), yes: false };
    run(project, request, &pace, success, printer).await
}

fn unfit_for_snapshot(path: &Path) -> Option<Diagnostic> {
    let real = path.ancestors().skip(1).find_map(|folder| Path::new(".").join(folder).canonicalize().ok());
    let mut parts = path.components().chain(real.iter().flat_map(|folder| folder.components()));
    let why = if parts.any(|part| part.as_os_str() == ".ichor") {
        "is under .ichor, which may be deleted at any time"
    } else {
        path.symlink_metadata().ok().map(|_| "already exists, and a snapshot never overwrites a file")?
    };
    Some(BAD_ARGUMENT.finding(format!("{} {why}", path.display())).help("give `-o` another path, or leave it out"))
}

pub(super) async fn restore(
    project: Project,
    snapshot: Option<PathBuf>,
    goal: &Goal,
    pace: &Pace,
    printer: &Printer,
) -> Result<Exit, Failure> {
    let mut request = request(&project, goal)?;
    request.intent = Intent::Restore;
    request.from_survivor = snapshot.is_none();
    // An interrupted run may have wiped the last survivor already, and then its copy is the newest data.
    let interrupted = StateFolder::of(&project.cluster).record().interrupted_restore();
    request.snapshot = snapshot.or(interrupted.filter(|copy| copy.exists()));
    if let Some(path) = &request.snapshot {
        request.snapshot_contents = ichor_engine::check_snapshot(&project.cluster, path)?;
    }
    run(project, request, pace, "etcd is restored.\nNext: ichor up", printer).await
}

async fn run(
    mut project: Project,
    request: Request,
    pace: &Pace,
    success: &str,
    printer: &Printer,
) -> Result<Exit, Failure> {
    // None of these commands installs add-ons.
    project.cluster.addons.clear();
    let secrets = project.secrets()?;
    if let Some(snapshot) = &request.snapshot {
        project.warnings.extend(ichor_engine::check_snapshot_owner(&project.cluster, &secrets, snapshot)?);
    }
    let mut run = Run::begin(&project, request, pace, printer)?;
    let mut live = Live::open(project.cluster.clone(), secrets).await?;
    let plan = live.plan(&run.request).await;
    run.agree(&plan)?;
    run.prepare(&live, &plan).await?;
    Ok(run.carry_out(&live, &plan, |_| format!("{GREEN}Done.{GREEN:#} {success}")).await)
}
