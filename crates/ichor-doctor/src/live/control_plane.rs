//! Whether the API server, the controller manager and the scheduler run on each control plane.

use std::time::{Duration, SystemTime};

use ichor_planner::{Etcd, Member};
use ichor_yaml::Diagnostic;

use super::chain::{Check, Link};
use super::evidence::{Evidence, NodeEvidence, Pod};
use super::exit::Exit;
use super::rules::SERVICE_STUCK;
use super::settings::Advice;

ichor_yaml::rules! {
    pub(super) static RULES;

    CONTROL_PLANE_CRASHES = Error "control-plane-crashes" "A Kubernetes control plane component keeps exiting",
        "Talos passes flags and files to the API server, controller manager and scheduler unchecked. Their error \
         appears only in the log of a container that has exited. The controller manager and the scheduler also exit \
         while no API server answers, which is not reported.";
}

const API_SERVER: &str = "kube-apiserver";
const API_CLIENTS: [&str; 2] = ["kube-controller-manager", "kube-scheduler"];

/// What the API server exits with while etcd does not answer, in lower case.
const ETCD_OUTAGE_ERRORS: [&str; 3] = ["error creating storage factory", "error creating leases", "etcdserver:"];
/// What the API server's clients exit with while no API server answers, in lower case.
const API_OUTAGE_ERRORS: [&str; 6] = [
    "leaderelection lost",
    "unable to load configmap",
    "failed to wait for apiserver",
    "get \\\"https://",
    "get \"https://",
    "connection refused",
];
/// How long after its start an API server may still be failing its clients.
const API_SERVER_STARTUP: Duration = Duration::from_secs(2 * 60);
/// The longest that the kubelet waits before it restarts a container.
const LONGEST_BACK_OFF: Duration = Duration::from_secs(5 * 60);

pub(super) fn check(evidence: &Evidence) -> Vec<Check> {
    let mut checks = Vec::new();
    for node in evidence.control_planes() {
        checks.extend(check_node(evidence, node).into_iter().map(|check| check.on(&node.name)));
    }
    checks
}

fn check_node(evidence: &Evidence, node: &NodeEvidence) -> Vec<Check> {
    let link = Link::ApiServer;
    let Some(member) = node.member() else { return vec![Check::unseen(link, node.why_unseen())] };
    // The API server cannot run without etcd, so its errors mean nothing until etcd is healthy.
    if member.etcd != Etcd::Healthy {
        return vec![Check::unseen(link, "it starts once etcd is healthy")];
    }
    let api_server = node.pod(API_SERVER);
    if let Some(pod) = api_server.filter(|pod| has_exited(pod)) {
        return vec![api_server_exit(node, member, pod)];
    }
    if let Some(api_server) = api_server.filter(|pod| pod.is_serving()) {
        let mut checks = vec![Check::sound(link)];
        for pod in API_CLIENTS.iter().filter_map(|name| node.pod(name)) {
            if has_exited(pod) && !follows_api_outage(evidence, pod, api_server.started) {
                let (finding, is_certain) = crash(node, member, pod);
                checks.push(Check::aside(link, finding).incurable_if(is_certain));
            }
        }
        return checks;
    }
    let awaits_pods = member.unmet.iter().any(|condition| condition.name == "staticPods");
    if evidence.outage().is_none() && !awaits_pods {
        return vec![Check::sound(link)];
    }
    let finding = SERVICE_STUCK
        .finding(format!("kube-apiserver on {} is not ready yet", node.name))
        .help(format!("it takes a minute or two; after that, read `talosctl logs kubelet -n {}`", node.address));
    vec![Check::symptom(link, finding)]
}

/// The restart count is not used, because it is never reset and every API outage adds to it.
fn has_exited(pod: &Pod) -> bool {
    let backs_off = pod.waiting.as_deref() == Some("CrashLoopBackOff");
    match (pod.is_running, &pod.last_exit) {
        (Some(true), _) => false,
        (Some(false), Some(exit)) => backs_off || !exit.was_stopped(),
        // With no container at all, the status describes an earlier pod that has been replaced.
        (Some(false), None) => false,
        (None, _) => backs_off,
    }
}

fn reason(pod: &Pod) -> Option<String> {
    pod.last_exit.as_ref().and_then(Exit::reason)
}

fn mentions(reason: &str, errors: &[&str]) -> bool {
    let reason = reason.to_lowercase();
    errors.iter().any(|error| reason.contains(error))
}

fn api_server_exit(node: &NodeEvidence, member: &Member, pod: &Pod) -> Check {
    let link = Link::ApiServer;
    if let Some(reason) = reason(pod).filter(|reason| mentions(reason, &ETCD_OUTAGE_ERRORS)) {
        let finding = SERVICE_STUCK
            .finding(format!("kube-apiserver on {} exited while etcd did not answer: {reason}", node.name))
            .help("etcd is healthy now, and the kubelet restarts the API server within five minutes");
        return Check::symptom(link, finding);
    }
    let (finding, is_certain) = crash(node, member, pod);
    match node.config_fault(ichor_yaml::Stage::ApiServer) {
        Some(fault) => {
            let help = format!("{}; {}", fault.message(), fault.help_text().unwrap_or("correct the patch"));
            let finding = finding.field(fault.field_path().unwrap_or("cluster.apiServer")).help(help);
            Check::cause(link, finding).incurable()
        }
        None => Check::cause(link, finding).incurable_if(is_certain),
    }
}

/// The controller manager and the scheduler exit whenever no API server answers, and come back after a back-off.
fn follows_api_outage(evidence: &Evidence, pod: &Pod, api_server_started: Option<SystemTime>) -> bool {
    let outage_end = api_server_started.map(|started| started + API_SERVER_STARTUP);
    let Some(reason) = reason(pod) else {
        let is_long_over = outage_end.zip(evidence.now).is_some_and(|(end, now)| now > end + LONGEST_BACK_OFF);
        return !is_long_over;
    };
    if !mentions(&reason, &API_OUTAGE_ERRORS) {
        return false;
    }
    // A client that still exits long after the API server came up has a fault of its own.
    let exited = pod.last_exit.as_ref().and_then(Exit::time);
    let exited_since = outage_end.zip(exited).is_some_and(|(end, exited)| exited > end);
    let backs_off = pod.waiting.as_deref() == Some("CrashLoopBackOff");
    !(exited_since && backs_off && evidence.outage().is_none())
}

/// The finding, and whether it is certain that the running config is the cause.
fn crash(node: &NodeEvidence, member: &Member, pod: &Pod) -> (Diagnostic, bool) {
    let reason = reason(pod);
    let mut message = format!("{} on {} keeps exiting", pod.component, node.name);
    match (&reason, &pod.last_exit) {
        (Some(reason), _) => message = format!("{message}: {reason}"),
        (None, Some(exit)) if !exit.log.is_empty() => message.push_str(", with no error: it may be out of memory"),
        (None, _) => {}
    }
    let log_command = match &pod.last_exit {
        Some(exit) => format!("talosctl logs -k {} -n {}", exit.container_id, node.address),
        None => format!("talosctl logs kubelet -n {}", node.address),
    };
    let advice = Advice::new(&member.config, &pod.component, &reason.unwrap_or_default(), &log_command);
    (advice.add_to(CONTROL_PLANE_CRASHES.finding(message)), advice.is_certain)
}
