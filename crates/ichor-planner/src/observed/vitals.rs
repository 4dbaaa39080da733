//! The kubelets' heartbeats and the system pods. Both are read only while the run waits for them.

use std::collections::BTreeMap;
use std::time::SystemTime;

use super::{Observed, Time};

#[derive(Clone, Debug, Default)]
pub(super) struct Vitals {
    heartbeats: BTreeMap<String, Heartbeat>,
    system_pods: Option<(Result<Vec<Workload>, String>, Time)>,
    /// A plan assumes that nothing goes wrong.
    pub(super) are_assumed: bool,
}

#[derive(Clone, Debug)]
struct Heartbeat {
    /// The `renewTime` of the Node's Lease. It is by the node's clock, so it is compared only with that node's times.
    renewed: String,
    /// When the latest observation of this value began.
    at: Time,
    /// The kubelet has reached the API at some time after this.
    heard_after: Option<Time>,
}

/// What a [`Workload`] is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SystemRole {
    Cni,
    KubeProxy,
    CoreDns,
}

/// A DaemonSet or a Deployment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Workload {
    pub role: SystemRole,
    /// With its namespace, such as `kube-system/coredns`.
    pub name: String,
    /// Whether its controller has acted on its latest spec. Until then, the counts describe an earlier spec.
    pub is_observed: bool,
    pub desired: usize,
    /// How many of the desired pods are missing, or are still to be replaced.
    pub outdated: usize,
    /// Excludes pods that have ended or are being deleted.
    pub pods: Vec<WorkloadPod>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WorkloadPod {
    pub name: String,
    /// `None` until it is scheduled.
    pub node: Option<String>,
    /// Why it is not ready, such as `CrashLoopBackOff`.
    pub problem: Option<String>,
}

/// What is known of the system pods, from a recent enough observation.
pub(crate) enum SystemPods<'a> {
    NotSeenYet,
    Unreadable(&'a str),
    Seen(&'a [Workload]),
    Assumed,
}

impl Observed {
    /// Records the `renewTime` of each Node's Lease, by the Node's name.
    pub fn saw_heartbeats(&mut self, leases: impl IntoIterator<Item = (String, String)>, at: Time) {
        for (node, renewed) in leases {
            let heard_after = match self.vitals.heartbeats.get(&node) {
                Some(earlier) if earlier.at > at => continue,
                Some(earlier) if earlier.renewed != renewed => Some(earlier.at),
                Some(earlier) => earlier.heard_after,
                None => None,
            };
            self.vitals.heartbeats.insert(node, Heartbeat { renewed, at, heard_after });
        }
    }

    /// Whether the kubelet of this Node is known to have reached the API at `time` or later.
    pub(crate) fn has_heard_from(&self, node: &str, time: Time) -> bool {
        let heard_after = self.vitals.heartbeats.get(node).and_then(|heartbeat| heartbeat.heard_after);
        self.vitals.are_assumed || heard_after.is_some_and(|heard_after| heard_after >= time)
    }

    /// Whether the kubelet of this Node has renewed its Lease since `time`, which is by the node's own clock.
    pub(crate) fn has_heartbeat_since(&self, node: &str, time: SystemTime) -> bool {
        let renewed = self.vitals.heartbeats.get(node).and_then(|it| it.renewed.parse::<jiff::Timestamp>().ok());
        renewed.is_some_and(|renewed| SystemTime::from(renewed) >= time)
    }

    /// Whether this is a plan's prediction, in which nothing goes wrong and no time passes.
    pub(crate) fn is_predicted(&self) -> bool {
        self.vitals.are_assumed
    }

    pub fn saw_system_pods(&mut self, workloads: Result<Vec<Workload>, String>, at: Time) {
        self.vitals.system_pods = Some((workloads, at));
    }

    pub(crate) fn system_pods(&self, not_before: Time) -> SystemPods<'_> {
        if self.vitals.are_assumed {
            return SystemPods::Assumed;
        }
        match self.vitals.system_pods.as_ref().filter(|(_, at)| *at >= not_before) {
            None => SystemPods::NotSeenYet,
            Some((Err(reason), _)) => SystemPods::Unreadable(reason),
            Some((Ok(workloads), _)) => SystemPods::Seen(workloads),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_heartbeat_counts_only_from_a_look_that_did_not_have_it_yet() {
        let mut observed = Observed::default();
        let mut look = |renewed: &str, at: u64| {
            observed.saw_heartbeats([("wk1".to_owned(), renewed.to_owned())], Time::from_secs(at));
            observed.has_heard_from("wk1", Time::from_secs(10))
        };
        assert!(!look("a", 8));
        // It may have been written at 9, before the change at 10.
        assert!(!look("b", 11));
        assert!(!look("b", 15));
        assert!(look("c", 21));
        assert!(look("c", 25));
    }
}
