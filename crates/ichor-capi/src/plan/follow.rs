//! What a pool waits for, in the controllers' own words.

use std::time::Duration;

use ichor_kubevirt::config::Manifest;
use ichor_planner::{Awaited, Wait};
use ichor_talos_config::Role;

use super::machine::{Machine, Mould, Trouble};
use super::{Site, replicas};
use crate::config::Pool;

/// For one machine to come, or one to go.
const PATIENCE: Duration = Duration::from_secs(20 * 60);
/// A controller tries again what has failed, and a webhook that was down may be back.
const AFTER_FAILURE: Duration = Duration::from_secs(60);

/// Whether nodes can be Ready yet.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Cni {
    Present,
    /// An add-on of this run brings it, and is waited for.
    Coming,
    Absent,
}

pub(super) struct Hitch {
    pub(super) wait: Wait,
    pub(super) is_failure: bool,
}

/// `None` once `owner`, the pool's live object, has all that it asks for.
pub(super) fn pool(site: &Site<'_>, pool: &Pool, owner: &Manifest, cni: Cni) -> Option<Hitch> {
    let (mould, count, all) = (Mould::of(owner), replicas(owner), site.machines(owner));
    let (current, old): (Vec<&Machine>, Vec<_>) = all.iter().partition(|it| !it.is_deleting && it.mould.fits(&mould));
    let lacks: Vec<Trouble> = current.iter().filter_map(|machine| lack(site, owner, machine, cni)).collect();
    let ready = current.len() - lacks.len();
    let of_owner = |text: String, conditions: &[&str]| {
        let trouble = conditions.iter().find_map(|condition| Trouble::of(owner, condition));
        because(text, trouble)
    };
    let is_paused = site.live.find("Cluster", &site.cluster.name).is_some_and(|it| it["spec"]["paused"] == true);
    let mut trouble = if let Some(lack) = lacks.iter().find(|lack| lack.is_failure).or(lacks.first()) {
        lack.clone()
    } else if all.is_empty() && count > 0 {
        let infrastructure = site.live.find("KubevirtCluster", &site.cluster.name);
        match infrastructure.filter(|it| it["status"]["ready"] != true) {
            Some(it) => because("the KubevirtCluster to be ready".to_owned(), Trouble::of(it, "LoadBalancerAvailable")),
            None => of_owner("its controller to make a first Machine".to_owned(), &["MachinesCreated"]),
        }
    } else if let Some(going) = old.iter().find(|machine| machine.is_deleting) {
        because(format!("{} to be drained and deleted", going.name), None)
    } else if let Some(outdated) = old.first() {
        of_owner(format!("{} to be replaced", outdated.name), &["MachinesCreated", ETCD])
    } else if current.len() != count {
        of_owner(format!("its controller to go from {} machines to {count}", current.len()), &["MachinesCreated", ETCD])
    } else if pool.role == Role::ControlPlane && owner.condition(ETCD).is_none_or(|it| it["status"] != "True") {
        of_owner("etcd to be healthy".to_owned(), &[ETCD])
    } else {
        return None;
    };
    if is_paused {
        trouble = Trouble { text: "the Cluster's `spec.paused` to be cleared".to_owned(), is_failure: true };
    }
    // Each new Machine is progress, so a long rollout needs no long deadline.
    let (seen_at, _) = site.situation.observed.inventory_state();
    let born = site.live.last_birth.map_or(Duration::ZERO, |age| seen_at.saturating_sub(age));
    let patience = if trouble.is_failure { AFTER_FAILURE } else { PATIENCE };
    let awaited = Awaited::Resource(format!("{}; {ready} of {count} ready", trouble.text));
    let start = born.max(site.situation.progress.latest_end());
    let deadline = Some(site.situation.deadline(start, patience));
    Some(Hitch { wait: Wait { deadline, ..site.wait(owner, awaited) }, is_failure: trouble.is_failure })
}

/// So it is spelled.
pub(super) const ETCD: &str = "EtcdClusterHealthyCondition";

fn lack(site: &Site<'_>, owner: &Manifest, machine: &Machine, cni: Cni) -> Option<Trouble> {
    let name = &machine.name;
    if machine.trouble.is_some() || (machine.node.is_none() && site.live.find("VirtualMachineInstance", name).is_none())
    {
        return Some(because(format!("{name} to run"), machine.trouble.clone()));
    }
    let Some(node) = &machine.node else {
        let registered = site.situation.observed.api().nodes().is_some_and(|all| all.iter().any(|it| it.name == *name));
        return Some(match Trouble::of(owner, "MachinesBootstrapped") {
            Some(trouble) => because("the controller to bootstrap etcd".to_owned(), Some(trouble)),
            None if registered => because(format!("Cluster API to match {name} with its Node"), None),
            None => because(format!("{name} to register with Kubernetes under that name"), None),
        });
    };
    // That the API does not answer is the whole cluster's wait.
    match site.situation.observed.api().nodes()?.iter().find(|listed| listed.name == *node) {
        None => Some(because(format!("{name} to register with Kubernetes again"), None)),
        Some(listed) if listed.ready || cni != Cni::Present => None,
        Some(listed) => Some(because(format!("{name} to be ready ({})", listed.reason), None)),
    }
}

fn because(what: String, cause: Option<Trouble>) -> Trouble {
    match cause {
        Some(cause) => Trouble { text: format!("{what} ({})", cause.text), ..cause },
        None => Trouble { text: what, is_failure: false },
    }
}
