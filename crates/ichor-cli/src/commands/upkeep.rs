//! `reboot`, `backup` and `restore`: the loop of `up`, with other aims.

use std::path::{Path, PathBuf};
use std::time::Duration;

use ichor_engine::StateFolder;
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
    run(project, request, pace, "The nodes have rebooted, and are back.", printer).await
}

pub(super) async fn backup(project: Project, output: Option<PathBuf>, printer: &Printer) -> Result<Exit, Failure> {
    let path = match output {
        None => snapshot_in(&project.cluster.backups.folder, &project),
        Some(folder) if folder.is_dir() || folder.to_string_lossy().ends_with('/') => snapshot_in(&folder, &project),
        Some(file) => file,
    };
    if let Some(refusal) = unfit_for_snapshot(&path) {
        return Err(refusal.into());
    }
    let mut request = Request::default();
    (request.intent, request.backup_to) = (Intent::Backup, Some(path.clone()));
    let pace = Pace { timeout: Some(Duration::from_secs(60)), yes: false };
    let exit = run(project, request, &pace, "The snapshot is checked and saved.", printer).await?;
    if matches!(exit, Exit::Success) {
        printer.text(format_args!("{}\n", path.display()));
    }
    Ok(exit)
}

fn unfit_for_snapshot(path: &Path) -> Option<Diagnostic> {
    let real = path.ancestors().skip(1).find_map(|folder| Path::new(".").join(folder).canonicalize().ok());
    let mut parts = path.components().chain(real.iter().flat_map(|folder| folder.components()));
    let why = if parts.any(|part| part.as_os_str() == ".ichor") {
        "is under .ichor, which may be deleted at will"
    } else {
        path.symlink_metadata().ok().map(|_| "exists, and a snapshot replaces nothing")?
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
    // None of these installs anything.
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
