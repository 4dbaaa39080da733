//! Everything that one decision is made from, with each node located.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ichor_spec::{Host, NodeName, NodeSpec};
use ichor_talos_config::Role;

use crate::assess::MemberAssessment;
use crate::desired::Desired;
use crate::guard::Guard;
use crate::health::api_servers_are_hidden;
use crate::locate::{Found, after_wipe, locate};
use crate::machines::Machines;
use crate::observed::{Answer, Etcd, Identity, Machine, Member, Observed, Silence, Stage, Time};
use crate::progress::{Attempt, Progress};
use crate::provider::Context;
use crate::record::{Reboots, Record};
use crate::request::{Intent, Request};
use crate::rules::WRONG_MACHINE;
use crate::step::{Action, Step, Target};
use crate::subject::Subject;
use crate::wait::{Wait, WaitReason};

/// How old an observation may be when the cluster's safety depends on it.
pub(crate) const RECENT: Duration = Duration::from_secs(10);

/// The most that image pulls can extend a wait. On a busy cluster, some image is always being pulled.
const LONGEST_DOWNLOADS: Duration = Duration::from_secs(2 * 3600);

/// Only a provider with [`Controllers`](crate::provider::Controllers) sees this from outside the planner.
pub struct Situation<'a> {
    pub desired: &'a Desired,
    pub request: &'a Request,
    pub observed: &'a Observed,
    pub progress: &'a Progress,
    /// Brought up to date with what was observed.
    pub(crate) record: Record,
    pub now: Time,
    /// In the order of their names.
    pub(crate) nodes: Vec<Node<'a>>,
    /// `None` unless ichor makes the cluster's VMs itself.
    pub(crate) machines: Option<Machines<'a>>,
}

pub(crate) struct Node<'a> {
    pub(crate) spec: &'a NodeSpec,
    pub(crate) found: Found<'a>,
    pub(crate) last: Option<&'a Attempt>,
    history: &'a [Attempt],
    /// Whether this run may change the node.
    pub(crate) selected: bool,
    /// Whether the API answers only at its endpoint, so that no node's own API server can be asked.
    pub(crate) api_servers_are_hidden: bool,
}

impl<'a> Situation<'a> {
    pub(crate) fn new(
        desired: &'a Desired,
        request: &'a Request,
        observed: &'a Observed,
        record: &Record,
        progress: &'a Progress,
        now: Time,
    ) -> Self {
        let api_servers_are_hidden = api_servers_are_hidden(observed);
        let node = |spec: &'a NodeSpec| {
            let history = progress.history(&Subject::Node(spec.name.clone()));
            let last = history.last();
            let mut found = locate(desired, spec, observed, last, request.intent);
            if request.rebuild.contains(&spec.name) && matches!(found, Found::Silent { .. } | Found::Unknown) {
                found = after_wipe(desired, spec, observed, record, last).map_or(found, Found::Blank);
            }
            Node { spec, found, last, history, selected: request.selects(spec), api_servers_are_hidden }
        };
        let mut nodes: Vec<Node<'a>> = desired.cluster().nodes.iter().map(node).collect();
        if Guard::OneNodePerMachine.holds() {
            refuse_shared_machines(&mut nodes);
        }
        let context = Context { desired, request, has_started: !progress.is_empty() };
        let machines = observed.provider().and_then(|state| state.machine_provider(context)).map(Machines::new);
        let record = record.clone();
        let mut situation = Self { desired, request, observed, progress, record, now, nodes, machines };
        situation.learn();
        situation
    }

    pub(crate) fn control_planes(&self) -> impl Iterator<Item = &Node<'a>> + Clone {
        self.nodes.iter().filter(|node| node.is_control_plane())
    }

    pub(crate) fn selected(&self) -> impl Iterator<Item = &Node<'a>> + Clone {
        self.nodes.iter().filter(|node| node.selected)
    }

    pub(crate) fn members(&self) -> impl Iterator<Item = &'a Member> {
        self.nodes.iter().filter_map(Node::member)
    }

    pub(crate) fn node_with_vm(&self, name: &str) -> Option<&Node<'a>> {
        self.nodes.iter().find(|node| node.spec.vm.as_ref().is_some_and(|vm| vm.name == name))
    }

    /// Each configured node, with how it differs from the spec.
    pub(crate) fn assessed(&self) -> impl Iterator<Item = (&Node<'a>, &'a Machine, Arc<MemberAssessment>)> {
        self.nodes.iter().filter_map(|node| match node.found {
            Found::Member(machine, member) => {
                Some((node, machine, self.desired.assess_member(node.spec, machine, member)))
            }
            _ => None,
        })
    }

    /// The same, without the nodes that are in maintenance.
    pub(crate) fn assessed_in_service(&self) -> impl Iterator<Item = (&Node<'a>, &'a Machine, Arc<MemberAssessment>)> {
        self.assessed().filter(|(node, ..)| !self.request.leaves_alone(node.spec))
    }

    /// The state of a control plane's etcd, or `Unknown` if the observation is not good enough for a safety decision.
    pub(crate) fn etcd_of(&self, node: &Node<'_>) -> Etcd {
        match node.found {
            Found::Member(machine, member) if self.is_recent(machine) && member.stage.is_steady() => member.etcd,
            _ => Etcd::Unknown,
        }
    }

    /// A wait whose time runs from the end of the last step.
    pub fn wait_for(&self, subject: &Subject, awaited: WaitReason) -> Wait {
        Wait { subject: subject.clone(), ..self.wait(None, awaited) }
    }

    /// Like [`Self::wait_for`], for the provider's work. While the provider does not answer, the wait reports that
    /// instead.
    pub fn wait_for_provider(&self, subject: &Subject, awaited: WaitReason) -> Wait {
        match self.observed.inventory_state() {
            (_, Some(reason)) => self.wait_for(subject, WaitReason::Provider(reason.to_owned())),
            (_, None) => self.wait_for(subject, awaited),
        }
    }

    /// When a wait that began at `start` times out. `--timeout` replaces `time_limit`.
    pub fn deadline(&self, start: Time, time_limit: Duration) -> Time {
        start.saturating_add(self.request.timeout.unwrap_or(time_limit))
    }

    /// What to wait for while the provider's inventory is older than this step, and so may not show it.
    pub(crate) fn awaited_inventory(&self, attempt: &Attempt) -> Option<WaitReason> {
        let (seen_at, failure) = self.observed.inventory_state();
        if seen_at >= attempt.ended_at()? {
            return None;
        }
        Some(failure.map_or(WaitReason::Inventory, |reason| WaitReason::Provider(reason.to_owned())))
    }

    /// Whether the machine was observed recently, and after every step on a control plane.
    pub(crate) fn is_recent(&self, machine: &Machine) -> bool {
        let latest_step = self.control_planes().filter_map(|node| node.last?.ended_at()).max().unwrap_or_default();
        machine.at >= latest_step && self.now.saturating_sub(machine.at) <= RECENT
    }

    /// A wait whose time runs from the last step that any node took.
    pub(crate) fn wait(&self, node: Option<&Node<'_>>, awaited: WaitReason) -> Wait {
        let (time_limit, mut start) = (awaited.time_limit(), self.progress.latest_end());
        // These timeouts are short, so they start only once the node answers. An install alone may take longer.
        if let Some(node) = node
            && matches!(awaited, WaitReason::FreshObservation | WaitReason::Usable(_) | WaitReason::TimeSync)
        {
            let longest_boot = self.request.timeout.unwrap_or(WaitReason::Stage(Stage::Booting).time_limit());
            start = self.unchanged_since(node).clamp(start, start.saturating_add(longest_boot));
        }
        if awaited.may_need_an_image() {
            start = start.max(self.latest_download(node));
        }
        self.wait_from(start, time_limit, node, awaited)
    }

    /// When an image that the node may be waiting for was last seen downloading. Without a node, any image counts.
    fn latest_download(&self, node: Option<&Node<'_>>) -> Time {
        let matters =
            |other: &&Node<'_>| other.is_control_plane() || node.is_none_or(|it| it.spec.name == other.spec.name);
        let latest = self.nodes.iter().filter(matters).filter_map(|other| other.member()?.downloaded_at).max();
        latest.unwrap_or_default().min(self.progress.latest_end().saturating_add(LONGEST_DOWNLOADS))
    }

    pub(crate) fn wait_from(
        &self,
        start: Time,
        time_limit: Duration,
        node: Option<&Node<'_>>,
        awaited: WaitReason,
    ) -> Wait {
        // `--timeout` limits how long the cluster may take. It does not cut off a request that ichor is still making.
        let deadline = if awaited == WaitReason::Inventory {
            start.saturating_add(time_limit)
        } else {
            self.deadline(start, time_limit)
        };
        Wait { subject: node.map_or(Subject::Cluster, Node::subject), awaited, deadline: Some(deadline), held: None }
    }

    /// The wait for a node that gives no usable answer, or `None` if it does answer.
    pub(crate) fn wait_for_answer(&self, node: &Node<'_>) -> Option<Wait> {
        let awaited = match node.found {
            Found::Unknown => WaitReason::FreshObservation,
            Found::Unusable(reason) => WaitReason::Usable(reason.to_owned()),
            Found::Silent { address, silence } => {
                let (address, silence) = self.silence_at_boot_address(node, silence).unwrap_or((address, silence));
                let awaited = WaitReason::Answer { address: address.clone(), silence: silence.clone() };
                // A node that we sent into a reboot is expected back; one that was never there may be dead.
                let expected = node.last.is_some() || self.is_installing(node);
                let time_limit =
                    if expected { WaitReason::Stage(Stage::Booting).time_limit() } else { awaited.time_limit() };
                let dead_from_the_start =
                    !expected && awaited.time_limit() < WaitReason::Stage(Stage::Booting).time_limit();
                let start = match dead_from_the_start {
                    true => self.unchanged_since(node),
                    false => self.progress.latest_end().max(self.latest_download(Some(node))),
                };
                return Some(self.wait_from(start, time_limit, Some(node), awaited));
            }
            _ => return None,
        };
        Some(self.wait(Some(node), awaited))
    }

    /// Whether an earlier run sent the node its config, and the cluster has not been bootstrapped since.
    fn is_installing(&self, node: &Node<'_>) -> bool {
        !self.record.bootstrapped && self.record.machines.contains_key(node.spec.name.as_str())
    }

    /// A node that has not been sent a config is expected at its boot address, unless something is at its final
    /// address.
    fn silence_at_boot_address<'n>(&self, node: &Node<'n>, at_home: &Silence) -> Option<(&'n Host, &'a Silence)> {
        let is_configured = node.last.is_some() || self.record.machines.contains_key(node.spec.name.as_str());
        if is_configured || !matches!(at_home, Silence::Unreachable(_)) {
            return None;
        }
        let address = node.spec.boot_address.as_ref()?;
        match &self.observed.probe_result(address)?.answer {
            Answer::Silent(silence) => Some((address, silence)),
            _ => None,
        }
    }

    /// When the answer at either of the node's addresses last changed.
    fn unchanged_since(&self, node: &Node<'_>) -> Time {
        let addresses = [&node.spec.address].into_iter().chain(&node.spec.boot_address);
        let probe_results = addresses.filter_map(|address| self.observed.probe_result(address));
        probe_results.map(|probe_result| probe_result.since).max().unwrap_or(Time::ZERO)
    }

    /// Brings the record up to date. Where it and the live cluster disagree, the cluster is right.
    fn learn(&mut self) {
        let nothing_is_left = self.progress.is_empty()
            && self.members().next().is_none()
            && self.control_planes().all(|node| matches!(node.found, Found::Blank(_)));
        if nothing_is_left {
            (self.record.bootstrapped, self.record.asked_to_bootstrap) = (false, None);
        }
        if self.request.intent != Intent::Restore && self.members().any(|member| member.etcd == Etcd::Healthy) {
            (self.record.restoring, self.record.restored_from) = (false, None);
        }
        // After any other change, or for other nodes, a reboot is a new request and does not resume the old one.
        self.record.reboots = match (self.request.intent, self.record.reboots.take()) {
            (Intent::Reboot, earlier) => {
                let of = self.selected().map(|node| node.spec.name.to_string()).collect();
                earlier.filter(|earlier| earlier.of == of).or(Some(Reboots { of, ..Reboots::default() }))
            }
            (Intent::Backup, earlier) => earlier,
            _ => None,
        };
        // Evidence of an existing cluster counts even if it appears while the node's step is in flight.
        let observed = self.observed;
        let last_seen =
            |node: &Node<'a>| observed.machine_at(&node.last?.step.target.as_ref()?.address)?.member.as_ref();
        let mut witnesses = self.nodes.iter().filter_map(|node| node.member().or_else(|| last_seen(node)));
        if witnesses.clone().any(|member| member.has_etcd_data == Some(true)) && Guard::EtcdDataIsEvidence.holds() {
            (self.record.bootstrapped, self.record.asked_to_bootstrap) = (true, None);
        }
        // A worker that reboots cannot show its certificate again until a control plane is up.
        if witnesses.any(|member| member.has_kubelet_certificate == Some(true)) && Guard::KubeletIsEvidence.holds() {
            self.record.bootstrapped = true;
        }
        for node in &self.nodes {
            let name = node.spec.name.as_str();
            match node.found {
                Found::Member(machine, _) if self.record.machines.get(name) != Some(&machine.hardware.identity) => {
                    self.record.machines.insert(name.to_owned(), machine.hardware.identity.clone());
                }
                // At a boot address, which DHCP may have given to any machine, the recorded identity is kept.
                Found::Blank(machine) if nothing_is_left && machine.address == node.spec.address => {
                    self.record.machines.remove(name);
                }
                _ => {}
            }
            if node.member().is_some() {
                self.record.wiped_at.remove(name);
            }
            // An installer that was refused, or that failed, has written nothing.
            let has_failed = |it: &Attempt| matches!(it.step.action, Action::Upgrade(_)) && !it.may_have_happened();
            let has_rebooted = node.member().is_some_and(|it| self.record.installing.get(name) != Some(&it.boot_id));
            if has_rebooted || node.last.is_some_and(has_failed) {
                self.record.installing.remove(name);
            }
            let kept = node.last.is_some_and(|last| last.is_done() && matches!(last.step.action, Action::Keep { .. }));
            if kept || matches!(node.found, Found::Blank(_)) {
                self.record.on_trial.remove(name);
            }
        }
    }
}

impl<'a> Node<'a> {
    pub(crate) fn is_control_plane(&self) -> bool {
        self.spec.role == Role::ControlPlane
    }

    pub(crate) fn member(&self) -> Option<&'a Member> {
        match self.found {
            Found::Member(_, member) => Some(member),
            _ => None,
        }
    }

    pub(crate) fn step(&self, machine: &Machine, action: Action) -> Step {
        Step { subject: self.subject(), target: Some(Target::of(machine)), action }
    }

    /// The node's last matching step in this run.
    pub(crate) fn latest(&self, is_it: impl Fn(&Action) -> bool) -> Option<&'a Attempt> {
        self.history.iter().rfind(|attempt| is_it(&attempt.step.action))
    }

    /// Whether that step has succeeded.
    pub(crate) fn has_done(&self, is_it: impl Fn(&Action) -> bool) -> bool {
        self.latest(is_it).is_some_and(Attempt::is_done)
    }

    /// How many matching steps the node has had in this run. Retries of a step count as one.
    pub(crate) fn count(&self, is_it: impl Fn(&Action) -> bool) -> usize {
        self.history.iter().filter(|attempt| is_it(&attempt.step.action)).count()
    }

    pub(crate) fn name(&self) -> NodeName {
        self.spec.name.clone()
    }

    pub(crate) fn subject(&self) -> Subject {
        Subject::Node(self.spec.name.clone())
    }

    fn identity(&self) -> Option<&'a Identity> {
        match self.found {
            Found::Blank(machine) | Found::Member(machine, _) => Some(&machine.hardware.identity),
            Found::Busy(step) => step.target.as_ref().map(|target| &target.machine),
            _ => None,
        }
    }
}

/// A machine with two links answers at two addresses, which the spec may have given to two nodes.
fn refuse_shared_machines(nodes: &mut [Node<'_>]) {
    let mut owners: BTreeMap<&Identity, usize> = BTreeMap::new();
    for index in 0..nodes.len() {
        let Some(identity) = nodes[index].identity() else { continue };
        let Some(earlier) = owners.insert(identity, index) else { continue };
        // A run with `--node` or `--pool` must be refused too, whichever of the two nodes it selects.
        let (refused, other) = if nodes[index].selected { (index, earlier) } else { (earlier, index) };
        let (node, other) = (nodes[refused].spec, nodes[other].spec);
        nodes[refused].found = Found::Conflict(
            WRONG_MACHINE
                .finding(format!("{} and {} are the same machine, with {identity}", other.name, node.name))
                .at(node.span.clone(), "")
                .at(other.span.clone(), "the same machine")
                .object(node.name.as_str())
                .help("correct one of the two addresses; `ichor discover` shows which machine is where"),
        );
    }
}
