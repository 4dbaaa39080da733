//! What a pool waits for, in the controllers' own words.

use std::time::Duration;

use ichor_kubevirt::config::Manifest;
use ichor_planner::{KubeNode, Wait, WaitReason};
use ichor_talos_config::Role;

use super::machine::{Machine, MachineSpec, UnmetCondition};
use super::{PlanContext, replicas};
use crate::config::Pool;

/// The timeout for one machine to be created or deleted.
const TIME_LIMIT: Duration = Duration::from_secs(20 * 60);
/// A controller retries what has failed, and a webhook that was down may be back.
const AFTER_FAILURE: Duration = Duration::from_secs(60);

/// Whether nodes can be Ready yet.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Cni {
    Present,
    /// An add-on of this run installs the CNI, and is waited for.
    Coming,
    Absent,
}

pub(super) struct PoolWait {
    pub(super) wait: Wait,
    pub(super) is_failure: bool,
}

/// `None` once `owner`, the pool's live object, has all that it asks for.
pub(super) fn pool(cx: &PlanContext<'_>, pool: &Pool, owner: &Manifest, cni: Cni) -> Option<PoolWait> {
    let (made_from, count, all) = (MachineSpec::of(owner), replicas(owner), cx.machines(owner));
    let (current, old): (Vec<&Machine>, Vec<_>) =
        all.iter().partition(|it| !it.is_deleting && it.made_from.fits(&made_from));
    let lacks: Vec<UnmetCondition> = current.iter().filter_map(|machine| lack(cx, owner, machine, cni)).collect();
    let ready = current.len() - lacks.len();
    let of_owner = |text: String, conditions: &[&str]| {
        let unmet = conditions.iter().find_map(|condition| UnmetCondition::of(owner, condition));
        because(text, unmet)
    };
    let is_paused = cx.live.find("Cluster", &cx.cluster.name).is_some_and(|it| it["spec"]["paused"] == true);
    let mut unmet = if let Some(lack) = lacks.iter().find(|lack| lack.is_failure).or(lacks.first()) {
        lack.clone()
    } else if all.is_empty() && count > 0 {
        let infrastructure = cx.live.find("KubevirtCluster", &cx.cluster.name);
        match infrastructure.filter(|it| it["status"]["ready"] != true) {
            Some(it) => {
                because("the KubevirtCluster to be ready".to_owned(), UnmetCondition::of(it, "LoadBalancerAvailable"))
            }
            None => of_owner("its controller to create the first Machine".to_owned(), &["MachinesCreated"]),
        }
    } else if let Some(going) = old.iter().find(|machine| machine.is_deleting) {
        because(format!("{} to be drained and deleted", going.name), None)
    } else if let Some(outdated) = old.first() {
        of_owner(format!("{} to be replaced", outdated.name), &["MachinesCreated", ETCD])
    } else if current.len() != count {
        of_owner(
            format!("its controller to scale from {} machines to {count}", current.len()),
            &["MachinesCreated", ETCD],
        )
    } else if pool.role == Role::ControlPlane && owner.condition(ETCD).is_none_or(|it| it["status"] != "True") {
        of_owner("etcd to be healthy".to_owned(), &[ETCD])
    } else {
        return None;
    };
    if is_paused {
        unmet = UnmetCondition { text: "the Cluster's `spec.paused` to be cleared".to_owned(), is_failure: true };
    }
    // Each new Machine is progress, so a long rollout needs no long deadline.
    let (seen_at, _) = cx.situation.observed.inventory_state();
    let born = cx.live.last_birth.map_or(Duration::ZERO, |age| seen_at.saturating_sub(age));
    let time_limit = if unmet.is_failure { AFTER_FAILURE } else { TIME_LIMIT };
    let awaited = WaitReason::Resource(format!("{}; {ready} of {count} ready", unmet.text));
    let start = born.max(cx.situation.progress.latest_end());
    let deadline = Some(cx.situation.deadline(start, time_limit));
    Some(PoolWait { wait: Wait { deadline, ..cx.wait(owner, awaited) }, is_failure: unmet.is_failure })
}

/// The condition's type really does end in "Condition".
pub(super) const ETCD: &str = "EtcdClusterHealthyCondition";

fn lack(cx: &PlanContext<'_>, owner: &Manifest, machine: &Machine, cni: Cni) -> Option<UnmetCondition> {
    let name = &machine.name;
    if machine.unmet.is_some() || (machine.node.is_none() && cx.live.find("VirtualMachineInstance", name).is_none()) {
        return Some(because(format!("{name} to run"), machine.unmet.clone()));
    }
    let Some(node) = &machine.node else {
        let registered = cx.situation.observed.api().nodes().is_some_and(|all| all.iter().any(|it| it.name == *name));
        return Some(match UnmetCondition::of(owner, "MachinesBootstrapped") {
            Some(unmet) => because("the controller to bootstrap etcd".to_owned(), Some(unmet)),
            None if registered => because(format!("Cluster API to match {name} with its Node"), None),
            None => because(format!("{name} to register with Kubernetes under that name"), None),
        });
    };
    // An unreachable API is reported once, as the whole cluster's wait.
    match cx.situation.observed.api().nodes()?.iter().find(|listed| listed.name == *node) {
        None => Some(because(format!("{name} to register with Kubernetes again"), None)),
        Some(listed) if is_from_earlier_boot(cx, listed) => {
            Some(because(format!("{name} to register with Kubernetes again"), None))
        }
        Some(listed) if listed.ready || cni != Cni::Present => None,
        Some(listed) => Some(because(format!("{name} to be ready ({})", listed.reason), None)),
    }
}

fn is_from_earlier_boot(cx: &PlanContext<'_>, listed: &KubeNode) -> bool {
    let mut members = cx.situation.observed.machines().filter_map(|machine| machine.member.as_ref());
    members.any(|member| member.node_name.as_ref() == Some(&listed.name) && listed.is_from_earlier_boot(member))
}

fn because(what: String, cause: Option<UnmetCondition>) -> UnmetCondition {
    match cause {
        Some(cause) => UnmetCondition { text: format!("{what} ({})", cause.text), ..cause },
        None => UnmetCondition { text: what, is_failure: false },
    }
}
