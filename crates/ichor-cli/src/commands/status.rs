//! `status`.

use ichor_planner::{Api, Etcd, Member, NodeStatus, Observed, Request, State};
use ichor_talos_config::Role;
use ichor_yaml::{Findings, Severity};
use serde_json::{Value, json};

use crate::args::Selection;
use crate::live::Live;
use crate::printer::Printer;
use crate::project::Project;
use crate::show::{self, BOLD, counted, printable, table};
use crate::{Exit, Failure};

pub(super) async fn run(mut project: Project, selection: &Selection, printer: &Printer) -> Result<Exit, Failure> {
    let request = Request { only: project.select(selection)?, ..Request::default() };
    let unread = ichor_engine::gather_manifests(&mut project.cluster).await;
    let live = Live::of(&project).await?;
    let observed = live.watcher.observed().clone();
    let mut nodes = ichor_planner::status(&live.desired, &request, &observed);
    if project.partial.is_some() {
        nodes.iter_mut().for_each(|node| node.changes = None);
    }
    let (cluster, endpoint) = (&project.cluster.name, &project.cluster.kubernetes.endpoint.url);
    let (api, reason) = match observed.api() {
        Api::Ready(_) => ("ready", None),
        Api::Starting(reason) => ("not ready", Some(reason)),
        Api::Silent(reason) => ("unreachable", Some(reason)),
        _ => ("unreachable", None),
    };
    let because = reason.map(|reason| format!(" ({})", printable(reason))).unwrap_or_default();
    printer.text(format_args!("{BOLD}{cluster}{BOLD:#}: the Kubernetes API at {endpoint} is {api}{because}\n\n"));
    let header = ["NODE", "ROLE", "ADDRESS", "STATE", "TALOS", "ETCD", "KUBERNETES", "CONFIG", "NOTE"];
    printer.text(table(header, nodes.iter().map(|node| row(node, &observed))));
    let addons = ichor_planner::addon_status(&live.desired, &observed);
    printer.text(show::addons::text(&addons));

    let stranger =
        |node: &NodeStatus<'_>| if let State::Conflict(finding) = &node.state { Some(finding.clone()) } else { None };
    let skipped = project.partial.iter().flat_map(|partial| partial.errors.clone());
    let unread = unread.into_iter().chain(skipped).map(|finding| finding.with_severity(Severity::Warning));
    let found: Findings = nodes.iter().filter_map(stranger).chain(unread).collect();
    let healthy = api == "ready" && nodes.iter().all(is_healthy) && addons.iter().all(show::addons::is_healthy);
    // Add-ons that were skipped may be broken, so the answer is then unknown.
    let skipped_addons = project.partial.as_ref().is_some_and(|partial| partial.has_addons);
    let healthy = if healthy && skipped_addons { None } else { Some(healthy) };
    let addons = show::addons::json(&addons);
    let nodes: Value = nodes.iter().map(|node| node_json(node, &observed)).collect();
    printer.conclude(
        json!({"cluster": cluster, "endpoint": endpoint, "api": api, "healthy": healthy, "nodes": nodes, "addons": addons}),
        &found,
    );
    Ok(Exit::judging(&found))
}

fn member<'a>(node: &NodeStatus<'a>) -> Option<&'a Member> {
    node.machine?.member.as_ref()
}

fn is_healthy(node: &NodeStatus<'_>) -> bool {
    matches!(node.state, State::Member { healthy: true, .. }) && node.kubernetes.is_some_and(|listed| listed.ready)
}

fn state(node: &NodeStatus<'_>) -> String {
    match (&node.state, member(node)) {
        (_, Some(member)) => member.stage.to_string(),
        (State::Maintenance, _) => "maintenance".to_owned(),
        (State::Conflict(_), _) => "foreign".to_owned(),
        _ => "unreachable".to_owned(),
    }
}

fn etcd(node: &NodeStatus<'_>) -> Option<&'static str> {
    Some(match member(node).filter(|_| node.spec.role == Role::ControlPlane)?.etcd {
        Etcd::Healthy => "healthy",
        Etcd::Unhealthy => "unhealthy",
        Etcd::NotRunning => "not running",
        _ => "unknown",
    })
}

fn note(node: &NodeStatus<'_>) -> Option<String> {
    match &node.state {
        State::Unreachable(reason) => Some(reason.clone()),
        _ => member(node)?.unmet.first().map(|condition| condition.reason.clone()),
    }
}

fn address(node: &NodeStatus<'_>, observed: &Observed) -> String {
    let given = observed.provider().and_then(|state| state.address_of(node.spec));
    given.as_ref().unwrap_or(node.machine.map_or(&node.spec.address, |machine| &machine.address)).to_string()
}

fn talos(node: &NodeStatus<'_>) -> Option<String> {
    node.machine?.talos.as_ref().map(ToString::to_string)
}

fn row(node: &NodeStatus<'_>, observed: &Observed) -> [String; 9] {
    let or_dash = |cell: Option<String>| cell.unwrap_or_else(|| "-".to_owned());
    let kubernetes =
        node.kubernetes.map(|it| format!("{} {}", if it.ready { "Ready" } else { "NotReady" }, it.kubelet_version));
    [
        node.spec.name.to_string(),
        node.spec.role.to_string(),
        address(node, observed),
        state(node),
        or_dash(talos(node)),
        or_dash(etcd(node).map(str::to_owned)),
        or_dash(kubernetes),
        or_dash(node.changes.map(|count| if count == 0 { "current".to_owned() } else { counted(count, "change") })),
        note(node).unwrap_or_default(),
    ]
}

fn node_json(node: &NodeStatus<'_>, observed: &Observed) -> Value {
    json!({
        "name": node.spec.name.as_str(),
        "pool": node.spec.pool,
        "role": node.spec.role.to_string(),
        "address": address(node, observed),
        "state": state(node),
        "healthy": is_healthy(node),
        "talosVersion": talos(node),
        "etcd": etcd(node),
        "ready": node.kubernetes.map(|listed| listed.ready),
        "kubeletVersion": node.kubernetes.map(|listed| &listed.kubelet_version),
        "changes": node.changes,
        "note": note(node),
    })
}
