//! `reboot`, `drain`, `uncordon`, `shutdown` and `restore`, which use the same loop as `up`.

use ichor_engine::StateFolder;
use ichor_planner::{Intent, Request};

use super::converge::request;
use crate::args::{Goal, Pace, Place};
use crate::live::Live;
use crate::printer::Printer;
use crate::project::Project;

use crate::run::Run;
use crate::show::GREEN;
use crate::{Exit, Failure};

/// For a command that acts on some nodes, and changes no config.
pub(super) async fn maintain(
    project: Project,
    intent: Intent,
    goal: &Goal,
    pace: &Pace,
    printer: &Printer,
) -> Result<Exit, Failure> {
    let request = Request { intent, ..request(&project, goal)? };
    let success = match intent {
        Intent::Drain => "The pods are evicted.\nNext, when the work is done: ichor uncordon NODE",
        Intent::Uncordon => "Pods can be scheduled there.",
        Intent::Shutdown => "The nodes no longer answer, and are powering off.\nNext, once they have power: ichor up",
        _ if project.cluster.nodes.iter().any(|node| node.is_out_of_service) => {
            "The nodes that are not in maintenance have rebooted, and are back up."
        }
        _ => "The nodes have rebooted, and are back up.",
    };
    run(project, request, pace, success, printer).await
}

pub(super) async fn restore(
    project: Project,
    snapshot: Option<Place>,
    goal: &Goal,
    pace: &Pace,
    printer: &Printer,
) -> Result<Exit, Failure> {
    let mut request = request(&project, goal)?;
    request.intent = Intent::Restore;
    request.from_survivor = snapshot.is_none();
    let downloads = StateFolder::of(&project.cluster).within("downloads");
    let snapshot = match snapshot {
        Some(Place::Local(path)) => Some(path),
        Some(Place::Bucket(url)) => Some(super::backup::download(&project, &url, &downloads, printer).await?),
        None => None,
    };
    // An interrupted run may have wiped the last survivor already, and then its copy is the newest data.
    let interrupted = StateFolder::of(&project.cluster).record().interrupted_restore();
    request.snapshot = snapshot.or(interrupted.filter(|copy| copy.exists()));
    if let Some(path) = &request.snapshot {
        request.snapshot_contents = ichor_engine::check_snapshot(&project.cluster, path)?;
    }
    let exit = run(project, request, pace, "etcd is restored.\nNext: ichor up", printer).await?;
    if matches!(exit, Exit::Success) {
        let _ = std::fs::remove_dir_all(downloads.path(""));
    }
    Ok(exit)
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
    let mut live = Live::open(&project, secrets).await?;
    let plan = live.plan(&run.request).await;
    run.agree(&plan)?;
    run.prepare(&live, &plan).await?;
    Ok(run.carry_out(&live, &plan, |_| format!("{GREEN}Done.{GREEN:#} {success}")).await)
}
