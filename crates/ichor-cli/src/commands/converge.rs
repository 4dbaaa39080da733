//! `plan`, `up` and `down`.

use std::time::Instant;

use ichor_engine::StateFolder;
use ichor_planner::{Intent, Request, Wait, WaitReason};
use ichor_spec::Lifecycle;
use ichor_talos_config::Role;
use ichor_yaml::{Diagnostic, Findings};

use crate::args::{Goal, Pace};
use crate::live::Live;
use crate::printer::Printer;
use crate::project::{Project, create_secrets};
use crate::rules::BAD_ARGUMENT;
use crate::run::Run;
use crate::shared_secrets::shared_secrets_warning;
use crate::show::{self, GREEN, counted};
use crate::{Exit, Failure};

pub(super) fn request(project: &Project, goal: &Goal) -> Result<Request, Diagnostic> {
    let only = project.select(&goal.selection)?;
    if goal.prune && only.is_some() && project.cluster.provider.lifecycle() != Lifecycle::Delegated {
        let finding = BAD_ARGUMENT.finding(
            "`--prune` applies to nodes that are not in the spec, so it cannot be limited to some nodes or pools",
        );
        return Err(finding.help("leave out `--node` and `--pool`"));
    }
    let mut request = Request {
        only,
        prune: goal.prune,
        allow_downgrade: goal.allow_downgrade,
        no_drain: goal.no_drain,
        backup_to: (!goal.no_backup)
            .then(|| project.cluster.backups.folder.join(super::backup::new_name(&project.cluster.name))),
        discard_data: goal.discard_data.iter().cloned().collect(),
        ..Request::default()
    };
    for name in &goal.replace {
        request.replace.insert(project.node(name)?.name.clone());
    }
    for name in &goal.rebuild {
        let name = &project.node(name)?.name;
        request.rebuild.insert(name.clone());
        if let Some(only) = &mut request.only {
            only.insert(name.clone());
        }
    }
    if let Some(node) = goal.bootstrap.as_deref().map(|name| project.node(name)).transpose()? {
        if node.role != Role::ControlPlane {
            let finding = BAD_ARGUMENT.finding(format!("{} is a worker, and runs no etcd", node.name));
            return Err(finding.help("pass a control plane node to `--bootstrap`"));
        }
        request.bootstrap = Some(node.name.clone());
    }
    Ok(request)
}

/// Fetches the manifests that the run needs. A run with `--node` or `--pool` leaves add-ons alone.
async fn gather(project: &mut Project, request: &Request) -> Result<(), Failure> {
    if request.only.is_some() {
        project.cluster.addons.retain(|addon| addon.is_cni);
    }
    let found = ichor_engine::gather_manifests(&mut project.cluster).await;
    if found.is_empty() { Ok(()) } else { Err(Failure(found)) }
}

pub(super) async fn plan(
    mut project: Project,
    goal: &Goal,
    exit_code: bool,
    as_markdown: bool,
    printer: &Printer,
) -> Result<Exit, Failure> {
    let request = request(&project, goal)?;
    gather(&mut project, &request).await?;
    project.warnings.extend(shared_secrets_warning(&project));
    let mut live = Live::of(&project).await?;
    let plan = live.plan(&request).await;
    // An unreachable node cannot be reported as needing no changes.
    let is_blind = |wait: &&Wait| {
        wait.deadline.is_some() && matches!(wait.awaited, WaitReason::Answer { .. } | WaitReason::Usable(_))
            || matches!(wait.awaited, WaitReason::Addon(_)) && wait.held.is_none()
    };
    let unseen = plan.waits.iter().filter(is_blind);
    let unseen = unseen.map(|wait| ichor_doctor::explain_wait(&project.cluster, &live.watcher.observed(), wait));
    let mut found: Findings =
        plan.refusals.iter().cloned().chain(unseen).chain(plan.findings.iter().cloned()).collect();
    found.extend(project.warnings);
    let has_steps = plan.steps().next().is_some();
    let exit = Exit::judging(&found);
    let mut text = String::new();
    if has_steps && plan.refusals.is_empty() {
        text = show::plan::text(&project.cluster.name, &plan, printer.secrets());
    } else if matches!(exit, Exit::Success) {
        let is_partial = project.cluster.nodes.iter().any(|node| node.is_out_of_service);
        let apart = if is_partial { ", apart from the nodes in maintenance" } else { "" };
        text = format!("No changes: {} matches the spec{apart}.\n", project.cluster.name);
        for wait in plan.waits.iter().filter(|wait| wait.deadline.is_some()) {
            text += &format!("`up` would wait: {} is waiting for {}.\n", wait.subject, wait.awaited);
        }
    }
    printer.text(if as_markdown { show::markdown::plan(&project.cluster.name, &text, &found) } else { text });
    printer.conclude(show::plan::json(&plan, printer.secrets()), &found);
    Ok(if matches!(exit, Exit::Success) && exit_code && has_steps { Exit::ChangesPending } else { exit })
}

pub(super) async fn up(mut project: Project, goal: &Goal, pace: &Pace, printer: &Printer) -> Result<Exit, Failure> {
    let (request, started) = (request(&project, goal)?, Instant::now());
    printer.open_log(&StateFolder::of(&project.cluster), "up");
    gather(&mut project, &request).await?;
    project.warnings.extend(shared_secrets_warning(&project));
    let (cluster, mut run) = (&project.cluster, Run::begin(&project, request, pace, printer)?);
    let missing_secrets = cluster.secrets.missing_file();
    let mut live = Live::of(&project).await?;
    let mut plan = live.plan(&run.request).await;
    if plan.refusals.is_empty() {
        plan.refusals = ichor_engine::check_charts(cluster, plan.stages.iter().flatten()).await;
    }
    run.agree(&plan)?;
    if let Some(path) = missing_secrets {
        let secrets = create_secrets(path, cluster.talos.contract, printer)?;
        live = Live::open(&project, secrets).await?;
    }
    run.prepare(&live, &plan).await?;

    let what = match run.request.only {
        Some(_) => format!("The selected nodes of {} match", cluster.name),
        None if cluster.nodes.iter().any(|node| !run.request.selects(node)) => {
            format!("Apart from the nodes in maintenance, {} matches", cluster.name)
        }
        None => format!("{} matches", cluster.name),
    };
    let needs_tunnel = crate::providers::driver(cluster).needs_tunnel();
    let with_credentials = if needs_tunnel { "ichor exec --" } else { "eval \"$(ichor env)\" &&" };
    let success = |done| match done {
        0 => format!("{GREEN}No changes.{GREEN:#} {what} the spec."),
        _ => format!(
            "{GREEN}Done{GREEN:#} in {}s, with {}. {what} the spec.\nNext: {with_credentials} kubectl get nodes",
            started.elapsed().as_secs(),
            counted(done, "step")
        ),
    };
    Ok(run.carry_out(&live, &plan, success).await)
}

pub(super) async fn down(mut project: Project, pace: &Pace, printer: &Printer) -> Result<Exit, Failure> {
    // Add-ons are destroyed with the cluster, so they need not be observed.
    project.cluster.addons.clear();
    let request = Request { intent: Intent::Down, ..Request::default() };
    let mut run = Run::begin(&project, request, pace, printer)?;
    let deletes = project.cluster.provider.lifecycle() != Lifecycle::Preexisting;
    let mut live = if deletes { Live::to_delete(&project).await? } else { Live::of(&project).await? };
    let plan = live.plan(&run.request).await;
    run.agree(&plan)?;
    let name = &project.cluster.name;
    let is_incomplete = plan.findings.iter().any(|finding| finding.is(&ichor_planner::DOWN_INCOMPLETE));
    let location = live.watcher.observed().provider().and_then(|state| state.host_location().cloned());
    let place = location.map(|location| format!(" in {location}")).unwrap_or_default();
    let success = |done| {
        let how = if deletes { counted(done, "object") + " deleted" } else { counted(done, "node") + " reset" };
        if is_incomplete {
            format!("{how}. {name} may have other nodes: see the warnings above.")
        } else if deletes && done == 0 {
            format!("Nothing to delete: no machine of {name} was found{place}.")
        } else {
            format!("{GREEN}Done.{GREEN:#} {name} is down: {how}.")
        }
    };
    Ok(run.carry_out(&live, &plan, success).await)
}
