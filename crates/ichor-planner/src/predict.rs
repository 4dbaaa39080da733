//! What the world looks like once a step has gone well.

mod task;

use std::sync::Arc;

use ichor_spec::Host;
use ichor_talos_config::{Config, Role};

use crate::desired::Desired;
use crate::observed::{Answer, Api, Etcd, EtcdMember, KubeNode, Machine, Member, Observed, Silence, Stage, Time};
use crate::step::{Action, Method, Step};

pub fn after(desired: &Desired, observed: &mut Observed, step: &Step, now: Time) {
    crate::addons::predict(desired, observed, step, now);
    if step.action.is_part_of_sequence() {
        return task::after(observed, step, &step.action, now);
    }
    if let Action::Provide(operation) = &step.action {
        let node = step.subject.node().and_then(|name| desired.cluster().node(name.as_str()));
        restarted(observed, step, now);
        if let Some(state) = observed.provider().cloned() {
            state.predict(desired, observed, node, operation, now);
        }
        return;
    }
    let Some(mut machine) = step.target.as_ref().and_then(|it| observed.machine_at(&it.address)).cloned() else {
        return;
    };
    let Some(node) = step.subject.node().and_then(|name| desired.cluster().node(name.as_str())) else {
        // The only step that goes to a node outside the spec is a reset.
        return observed.saw_machine(Machine { member: None, ..machine });
    };
    let was_at = machine.address.clone();
    machine.at = now;
    match (&step.action, &mut machine.member) {
        (Action::Configure { config, .. }, member) => {
            *member = Some(newly_booted(config, desired.hostname(node).unwrap_or(node.name.as_str())));
            machine.address = node.address.clone();
        }
        (Action::Bootstrap { .. }, Some(member)) => member.has_etcd_data = Some(true),
        (Action::Update { config, method, .. }, Some(member)) => {
            (member.config, member.saved_config) = (Arc::clone(config), None);
            if *method == Method::Reboot {
                rebooted(observed, member, now);
            }
            cured(member);
        }
        (Action::Keep { .. }, Some(member)) => member.saved_config = None,
        (Action::Reset | Action::WipeSystemDisk, member) => {
            if matches!(step.action, Action::WipeSystemDisk) {
                for drive in Arc::make_mut(&mut machine.hardware).drives.iter_mut().filter(|drive| drive.is_system) {
                    (drive.is_system, drive.contents, drive.partitions) = (false, Some(Vec::new()), Vec::new());
                }
            }
            *member = None;
            machine.volumes.clear();
            machine.address = node.boot_address.as_ref().unwrap_or(&node.address).clone();
        }
        _ => {}
    }
    if machine.address != was_at {
        observed.saw(was_at, Answer::Silent(Silence::Unreachable("it has moved".to_owned())), now);
    }
    observed.saw_machine(machine);
}

/// Predicts a VM restart. A provider's step has a target machine only when it is part of a rollout.
fn restarted(observed: &mut Observed, step: &Step, now: Time) {
    let Some(mut machine) = step.target.as_ref().and_then(|it| observed.machine_at(&it.address)).cloned() else {
        return;
    };
    if let Some(member) = &mut machine.member {
        rebooted(observed, member, now);
        cured(member);
    }
    observed.saw_machine(machine);
}

pub(crate) fn found_dead(observed: &mut Observed, name: &str, now: Time) {
    task::change_node(observed, name, now, |node| node.ready = false);
}

fn rebooted(observed: &mut Observed, member: &mut Member, now: Time) {
    member.boot_id.push('+');
    let name = member.node_name.as_deref().unwrap_or_default();
    task::change_node(observed, name, now, |node| (node.boot_id, node.ready) = (member.boot_id.clone(), true));
}

/// A change to a broken node is assumed to fix it.
fn cured(member: &mut Member) {
    seen_working(member);
    if member.has_etcd_data == Some(true) {
        (member.stage, member.etcd) = (Stage::Running, Etcd::Healthy);
    }
}

/// Clears every sign that the node is unhealthy. Evidence that is absent does not count against it.
fn seen_working(member: &mut Member) {
    member.unmet.clear();
    member.services.retain(|service| service.id != "kubelet");
    member.kubelet_is_outdated = false;
    member.control_plane = None;
}

pub(crate) fn newly_booted(config: &Arc<Config>, name: &str) -> Member {
    Member {
        config: Arc::clone(config),
        stage: Stage::Booting,
        time_synced: Some(true),
        runtime_up: true,
        has_etcd_data: Some(false),
        has_kubelet_certificate: Some(false),
        etcd: Etcd::NotRunning,
        node_name: Some(name.to_owned()),
        ..Member::default()
    }
}

/// What happens by itself: once etcd is bootstrapped, the API comes up and the remaining nodes join.
///
/// `is_lost` means that whatever etcd data is left has no quorum.
pub(crate) fn meanwhile(observed: &mut Observed, is_lost: bool, now: Time) {
    observed.refresh(now);
    let members = || observed.machines().filter_map(|machine| machine.member.as_ref());
    if is_lost || !members().any(|member| member.has_etcd_data == Some(true)) {
        if *observed.api() == Api::Unknown {
            observed.saw_api(Api::Silent("there is no cluster yet".to_owned()), now);
        }
        return;
    }
    let is_control_plane = |member: &Member| member.config.role().is_some_and(|role| role.value == Role::ControlPlane);
    // A control plane's kubelet may register before its etcd has joined.
    let is_new = |member: &Member| {
        member.has_kubelet_certificate == Some(false)
            || (is_control_plane(member) && member.has_etcd_data == Some(false) && member.stage != Stage::Running)
    };
    let name_of = |member: &Member| member.node_name.clone().unwrap_or_default();
    let mut in_etcd = members().find_map(|member| member.etcd_members.clone()).unwrap_or_default();
    let mut in_kubernetes = observed.api().nodes().unwrap_or_default().to_vec();
    if !members().any(is_new) {
        return;
    }
    // Every kubelet registers with an API that was not there before.
    let is_api_new = observed.api().nodes().is_none();
    for member in members().filter(|member| is_new(member) || is_api_new) {
        in_kubernetes.retain(|listed| listed.name != name_of(member));
        in_kubernetes.push(KubeNode { name: name_of(member), ready: true, ..KubeNode::default() });
        if is_control_plane(member) && is_new(member) {
            in_etcd.retain(|listed| listed.hostname != name_of(member));
            in_etcd.push(EtcdMember { hostname: name_of(member), ..EtcdMember::default() });
        }
    }
    for mut machine in observed.machines().cloned().collect::<Vec<Machine>>() {
        let Some(member) = &mut machine.member else { continue };
        if is_control_plane(member) {
            member.etcd_members = Some(in_etcd.clone());
            if is_new(member) {
                (member.has_etcd_data, member.etcd) = (Some(true), Etcd::Healthy);
            }
        }
        if is_new(member) {
            (member.stage, member.has_kubelet_certificate) = (Stage::Running, Some(true));
            seen_working(member);
        }
        observed.saw_machine(machine);
    }
    observed.saw_api(Api::Ready(in_kubernetes), now);
}

/// Records a machine that has been powered off.
pub fn powered_off(observed: &mut Observed, address: &Host, now: Time) {
    observed.saw(address.clone(), Answer::Silent(Silence::Unreachable("it is off".to_owned())), now);
}
