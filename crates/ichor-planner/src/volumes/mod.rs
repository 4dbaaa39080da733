//! Keeping a run from erasing the only copy of a PersistentVolume, unless `--discard-data` names the node.

mod mounts;

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use ichor_spec::{Bindings, Lifecycle};
use ichor_yaml::{Diagnostic, Findings};

use crate::decision::Decision;
use crate::guard::Guard;
use crate::locate::Found;
use crate::observed::{Api, LocalVolume, Machine, Time};
use crate::rules::{DATA_DISCARDED, DATA_UNCHECKED, DATA_WOULD_BE_LOST};
use crate::situation::{Node, Situation};
use crate::up::kube_node_by_spec;
use crate::wait::WaitReason;

/// A list that is older than this may lack a volume that has been created since.
const OLDEST_LIST: Duration = Duration::from_secs(60);

/// How much of a machine is erased.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Extent {
    Ephemeral,
    SystemDisk,
    /// All its disks are deleted, or leave the cluster with it.
    Everything,
}

/// One machine that a run is about to erase.
pub struct Erasure<'s, 'a> {
    /// The first is shown to the user. `--discard-data` and a volume may use any of them.
    names: Vec<String>,
    extent: Extent,
    node: Option<&'s Node<'a>>,
    /// Worked out only for a machine that has a volume, since it may take rendering its config.
    surviving_mounts: OnceCell<Vec<PathBuf>>,
}

impl<'s, 'a> Erasure<'s, 'a> {
    /// For a machine that is not in the spec.
    pub fn of_machine(name: &str, other_names: impl IntoIterator<Item = String>) -> Self {
        let names = [name.to_owned()].into_iter().chain(other_names).collect();
        Self { names, extent: Extent::Everything, node: None, surviving_mounts: OnceCell::new() }
    }

    pub(crate) fn of_node(situation: &Situation<'_>, node: &'s Node<'a>, extent: Extent) -> Self {
        let mut names = vec![node.spec.name.to_string()];
        names.extend(node.member().and_then(|member| member.node_name.clone()));
        names.extend(kube_node_by_spec(situation, node).map(|listed| listed.name.clone()));
        names.extend(situation.desired.node_name(node.spec).map(str::to_owned));
        Self { names, extent, node: Some(node), surviving_mounts: OnceCell::new() }
    }

    fn name(&self) -> &str {
        &self.names[0]
    }

    pub(crate) fn is_agreed(&self, situation: &Situation<'_>) -> bool {
        self.names.iter().any(|name| situation.request.discard_data.contains(name))
    }

    /// Talos recognises its own partitions, so a machine on which it finds none has no volume to lose.
    pub(crate) fn may_hold_volumes(&self) -> bool {
        match self.node.map(|node| &node.found) {
            Some(Found::Blank(machine)) => install_may_erase_data(machine),
            _ => true,
        }
    }

    fn destroys(&self, situation: &Situation<'_>, volume: &LocalVolume) -> bool {
        let (Some(node), Some(path)) = (self.node, &volume.path) else { return true };
        let mounts = self.surviving_mounts.get_or_init(|| match node.member() {
            Some(member) => mounts::surviving(node.spec, &member.config, self.extent),
            None => {
                let rendered = situation.desired.render(node.spec, &Bindings::default());
                mounts::surviving(node.spec, &rendered.config, self.extent)
            }
        });
        !mounts::is_under(path, mounts)
    }
}

/// A machine that has booted from its disk skips the install.
fn install_may_erase_data(machine: &Machine) -> bool {
    let hardware = &machine.hardware;
    let mut fit = hardware.drives.iter().filter(|drive| drive.unfit().is_none());
    hardware.system_drive().is_none() && fit.any(|drive| drive.contents.as_ref().is_none_or(|found| !found.is_empty()))
}

/// The API's list of local volumes, if it is recent and was asked for at `since` or later.
fn listed<'a>(situation: &Situation<'a>, since: Time) -> Option<&'a [LocalVolume]> {
    let (volumes, at) = situation.observed.volumes()?;
    (at >= since && situation.now.saturating_sub(at) <= OLDEST_LIST).then_some(volumes)
}

/// Whether the erasures may go ahead.
pub enum Clearance {
    Granted,
    /// The decision has the refusal.
    Refused,
    /// The volumes are not known yet.
    Pending(WaitReason),
}

/// Judges the erasures by what the Kubernetes API lists at `since` or later.
pub fn check(
    situation: &Situation<'_>,
    erasures: &[Erasure<'_, '_>],
    since: Time,
    decision: &mut Decision,
) -> Clearance {
    if let Some(volumes) = listed(situation, since) {
        return judge(situation, erasures, volumes, decision);
    }
    let reason = match situation.observed.api() {
        Api::Silent(reason) | Api::Starting(reason) => Some(format!("the Kubernetes API is down ({reason})")),
        Api::Ready(_) | Api::Unknown => situation.observed.volumes_failure().map(str::to_owned),
    };
    match reason {
        None => Clearance::Pending(WaitReason::FreshObservation),
        Some(reason) if situation.progress.is_empty() => judge_unknown(situation, erasures, &reason, decision),
        // The run's own steps may have interrupted the API.
        Some(_) if unchecked(situation, erasures).is_empty() => Clearance::Granted,
        Some(reason) => Clearance::Pending(WaitReason::VolumeList(reason)),
    }
}

/// Refuses the erasures that would destroy one of `volumes`, and warns of the losses that `--discard-data` accepts.
pub(crate) fn judge(
    situation: &Situation<'_>,
    erasures: &[Erasure<'_, '_>],
    volumes: &[LocalVolume],
    decision: &mut Decision,
) -> Clearance {
    let mut refused = Vec::new();
    let mut to_name = BTreeSet::new();
    for loss in losses(situation, erasures, volumes) {
        let unagreed: Vec<&str> =
            loss.erasures.iter().filter(|it| !it.is_agreed(situation)).map(|it| it.name()).collect();
        if unagreed.is_empty() || !Guard::VolumesAreKept.holds() {
            push_once(&mut decision.findings, loss.discarded());
        } else {
            to_name.extend(unagreed);
            refused.push(loss);
        }
    }
    for loss in &refused {
        push_once(
            &mut decision.refusals,
            DATA_WOULD_BE_LOST.finding(format!("this would lose {loss}")).help(format!(
                "move the data elsewhere and delete the PersistentVolume; or, to accept the loss, add `{}`",
                flag(to_name.iter().copied())
            )),
        );
    }
    if refused.is_empty() { Clearance::Granted } else { Clearance::Refused }
}

/// When the volumes cannot be listed, each machine is assumed to have one.
pub(crate) fn judge_unknown(
    situation: &Situation<'_>,
    erasures: &[Erasure<'_, '_>],
    reason: &str,
    decision: &mut Decision,
) -> Clearance {
    let names = unchecked(situation, erasures);
    if names.is_empty() {
        return Clearance::Granted;
    }
    push_once(
        &mut decision.refusals,
        DATA_UNCHECKED
            .finding(format!("cannot check whether a PersistentVolume exists only on {}: {reason}", names.join(", ")))
            .help(format!(
                "fix that first; or, to accept the loss of any data there, add `{}`",
                flag(names.iter().copied())
            )),
    );
    Clearance::Refused
}

fn unchecked<'e>(situation: &Situation<'_>, erasures: &'e [Erasure<'_, '_>]) -> Vec<&'e str> {
    let is_at_risk = |erasure: &&Erasure<'_, '_>| {
        erasure.may_hold_volumes() && !erasure.is_agreed(situation) && Guard::VolumesAreKnown.holds()
    };
    erasures.iter().filter(is_at_risk).map(Erasure::name).collect()
}

/// The same erasures are checked once for each node that is replaced, so findings would repeat.
fn push_once(findings: &mut Findings, finding: Diagnostic) {
    if findings.iter().all(|known| known.message() != finding.message()) {
        findings.push(finding);
    }
}

fn flag<'n>(names: impl Iterator<Item = &'n str>) -> String {
    format!("--discard-data {}", names.collect::<Vec<_>>().join(","))
}

/// `down` is meant to destroy everything, so it is never refused, and only lists the volumes with its plan.
pub(crate) fn list_for_down(situation: &Situation<'_>, decision: &mut Decision) {
    let has_steps = !decision.steps.is_empty() || decision.waits.iter().any(|wait| wait.held.is_some());
    if !has_steps || !situation.progress.is_empty() {
        return;
    }
    let Some(volumes) = listed(situation, Time::ZERO) else {
        let message =
            "the Kubernetes API did not list the PersistentVolumes; any that are on the nodes' disks will be lost";
        return decision.findings.push(DATA_DISCARDED.finding(message).help(BACK_UP_FIRST));
    };
    let mut erasures = Vec::new();
    if situation.desired.cluster().provider.lifecycle() == Lifecycle::Preexisting {
        erasures.extend(situation.nodes.iter().map(|node| Erasure::of_node(situation, node, Extent::Ephemeral)));
    } else {
        // Every VM of the cluster is deleted, whether the spec names it or not.
        let names: BTreeSet<&String> = volumes.iter().flat_map(|volume| &volume.nodes).collect();
        erasures.extend(names.into_iter().map(|name| Erasure::of_machine(name, None)));
    }
    decision.findings.extend(losses(situation, &erasures, volumes).iter().map(Loss::discarded));
}

const BACK_UP_FIRST: &str = "back up what you still need before you go ahead";

/// The volumes that are lost with the same machines.
struct Loss<'e, 's, 'a> {
    erasures: Vec<&'e Erasure<'s, 'a>>,
    volumes: Vec<&'e LocalVolume>,
}

fn losses<'e, 's, 'a>(
    situation: &Situation<'_>,
    erasures: &'e [Erasure<'s, 'a>],
    volumes: &'e [LocalVolume],
) -> Vec<Loss<'e, 's, 'a>> {
    let mut index_by_name = BTreeMap::new();
    for (index, erasure) in erasures.iter().enumerate() {
        index_by_name.extend(erasure.names.iter().map(|name| (name, index)));
    }
    let mut lost: BTreeMap<BTreeSet<usize>, Vec<&LocalVolume>> = BTreeMap::new();
    for volume in volumes {
        let destroyer = |node: &String| {
            index_by_name.get(node).copied().filter(|index| erasures[*index].destroys(situation, volume))
        };
        // One node that keeps its copy is enough.
        if let Some(indices) = volume.nodes.iter().map(destroyer).collect::<Option<BTreeSet<usize>>>() {
            lost.entry(indices).or_default().push(volume);
        }
    }
    let loss = |(indices, volumes): (BTreeSet<usize>, _)| Loss {
        erasures: indices.into_iter().map(|index| &erasures[index]).collect(),
        volumes,
    };
    lost.into_iter().map(loss).collect()
}

impl Loss<'_, '_, '_> {
    fn discarded(&self) -> Diagnostic {
        DATA_DISCARDED.finding(format!("this erases {self}")).help(BACK_UP_FIRST)
    }
}

impl std::fmt::Display for Loss<'_, '_, '_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let nodes: Vec<&str> = self.erasures.iter().map(|erasure| erasure.name()).collect();
        let volumes: Vec<String> = self.volumes.iter().map(|it| format!("{} (claim {})", it.name, it.claim)).collect();
        let kind = if volumes.len() == 1 { "PersistentVolume" } else { "PersistentVolumes" };
        write!(f, "data that exists only on {}: the {kind} {}", nodes.join(" and "), volumes.join(", "))
    }
}
