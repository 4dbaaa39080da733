//! Finds the cause of a wait that does not end.

use ichor_planner::{Observed, Subject, Wait, WaitReason};
use ichor_spec::Cluster;
use ichor_yaml::Diagnostic;

use super::chain::{Cause, Diagnosis, Link};
use super::evidence::Evidence;

ichor_yaml::rules! {
    pub(super) static RULES;

    WAIT_TIMED_OUT = Error "wait-timed-out" "A wait timed out",
        "Every wait has a timeout, which `--timeout` overrides. Nothing is undone when it expires, and running the \
         command again continues from where it stopped.";
}

/// The most likely reason why `wait` does not end, without querying the nodes for details.
pub fn explain_wait(cluster: &Cluster, observed: &Observed, wait: &Wait) -> Diagnostic {
    reason_for(cluster, &super::diagnose(&Evidence::of(cluster, observed)), wait)
}

/// The most likely reason why `wait` does not end.
pub fn reason_for(cluster: &Cluster, diagnosis: &Diagnosis, wait: &Wait) -> Diagnostic {
    if let Some(cause) = cause_of(diagnosis, wait) {
        return cause.finding.clone();
    }
    let node = wait.subject.node().and_then(|name| cluster.node(name.as_str()));
    let finding = match node.map(|node| &node.name).filter(|_| wait.awaited == WaitReason::Membership) {
        Some(name) => WAIT_TIMED_OUT
            .finding(format!("{name} has no config, and it is unknown whether it is a member of the cluster"))
            .help(if diagnosis.has_survivor {
                "bring the control planes back; `ichor doctor` says whether etcd has a quorum, and what to do"
                    .to_owned()
            } else {
                format!(
                    "bring the control planes back; or, to set it up even if it was a member, run `ichor up --replace \
                     {name}`"
                )
            }),
        None => WAIT_TIMED_OUT
            .finding(format!("{} is still waiting for {}", wait.subject, wait.awaited))
            .help("run `ichor doctor`; running this command again resumes it, and `--timeout` waits longer"),
    };
    match node {
        Some(node) => finding.at(node.span.clone(), "").object(node.name.as_str()),
        None => finding,
    }
}

/// The reason why `wait` will never end, if there is one.
pub fn incurable_cause<'a>(diagnosis: &'a Diagnosis, wait: &Wait) -> Option<&'a Cause> {
    cause_of(diagnosis, wait).filter(|cause| cause.is_incurable)
}

fn cause_of<'a>(diagnosis: &'a Diagnosis, wait: &Wait) -> Option<&'a Cause> {
    // Only these waits depend on the cluster's health. Every other wait already states its reason.
    let is_for_health = matches!(
        wait.awaited,
        WaitReason::FreshObservation
            | WaitReason::Answer { .. }
            | WaitReason::Usable(_)
            | WaitReason::Stage(_)
            | WaitReason::Shutdown
            | WaitReason::TimeSync
            | WaitReason::Bootstrap
            | WaitReason::Etcd
            | WaitReason::Api(_)
            | WaitReason::Registration
            | WaitReason::Ready(_)
            | WaitReason::SystemPods(_)
    );
    let node = wait.subject.node().map(|name| name.as_str());
    // A wait for a host object already quotes that object's state. Only an incurable fault is a better reason.
    let is_on_host = |cause: &Cause| {
        matches!(wait.awaited, WaitReason::Resource(_)) && cause.is_incurable && cause.link <= Link::Disk
    };
    let errors =
        || diagnosis.causes.iter().filter(|cause| (is_for_health || is_on_host(cause)) && cause.finding.is_error());
    // The VIP stays on a node whose API server keeps exiting, which takes the endpoint down with it.
    if matches!(wait.awaited, WaitReason::Api(_))
        && node.is_none()
        && let Some(cause) = errors().find(|cause| cause.is_incurable && cause.link == Link::ApiServer)
    {
        return Some(cause);
    }
    // The cluster waits for these pods as a whole, and each fails on some node.
    if matches!(wait.awaited, WaitReason::SystemPods(_))
        && let Some(cause) = errors().find(|cause| cause.link == Link::Cni)
    {
        return Some(cause);
    }
    let own = errors().find(|cause| node.is_some() && cause.node.as_deref() == node);
    let is_its = |cause: &&Cause| cause.reaches(node) && (node.is_some() || wait.subject == Subject::Cluster);
    // A cause that blocks the whole cluster also explains a node that has no fault of its own.
    own.or_else(|| errors().find(is_its)).or_else(|| errors().find(|cause| cause.reaches(None)))
}
