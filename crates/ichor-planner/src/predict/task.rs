//! What the world looks like once a task has gone well.

use std::sync::Arc;

use crate::observed::{Api, Etcd, KubeNode, Machine, Observed, Stage, Time};
use crate::step::{Action, Step};
use crate::upgrade::{Component, UpgradePath};

pub(super) fn after(observed: &mut Observed, step: &Step, task: &Action, now: Time) {
    match task {
        Action::Drain { node: name, .. } => change_node(observed, name, now, |node| node.has_turn = true),
        Action::Uncordon(name) => change_node(observed, name, now, |node| node.has_turn = false),
        Action::DeleteNode(name) => change_nodes(observed, now, |nodes| nodes.retain(|node| node.name != *name)),
        Action::SyncManifests | Action::SyncEditedManifests => change_nodes(observed, now, |nodes| {
            for node in nodes {
                (node.awaits_manifests, node.has_edited_manifests) = (false, false);
            }
        }),
        Action::SyncReplacedManifests { .. } => {
            change_nodes(observed, now, |nodes| nodes.iter_mut().for_each(|node| node.has_applied_manifests = true));
        }
        Action::LeaveEtcd(id) | Action::RemoveMember { id, .. } => {
            for mut machine in observed.machines().cloned().collect::<Vec<Machine>>() {
                let lists = machine.member.iter_mut().filter_map(|member| member.etcd_members.as_mut());
                lists.for_each(|members| members.retain(|member| member.id != *id));
                observed.saw_machine(machine);
            }
        }
        Action::Shutdown => step.target.iter().for_each(|target| super::powered_off(observed, &target.address, now)),
        Action::WipeEtcd => observed.saw_api(Api::Silent("there is no etcd".to_owned()), now),
        _ => {}
    }
    let Some(mut machine) = step.target.as_ref().and_then(|it| observed.machine_at(&it.address)).cloned() else {
        return;
    };
    let Some(member) = &mut machine.member else { return };
    let name = member.node_name.clone().unwrap_or_default();
    match task {
        Action::Upgrade(upgrade) if upgrade.path == UpgradePath::InstallOnly => {}
        Action::Upgrade(upgrade) | Action::Reboot { into: Some(upgrade), .. } => {
            (machine.talos, machine.schematic) = (Some(upgrade.to.clone()), upgrade.schematic.clone());
        }
        Action::Component { skew, .. } => {
            (member.config, member.saved_config) = (Arc::clone(&skew.config), None);
            for pod in member.pods.iter_mut().filter(|pod| pod.name == skew.component.name()) {
                (pod.image, pod.ready) = (skew.image.clone(), true);
            }
            super::seen_working(member);
            if skew.component == Component::Kubelet {
                change_node(observed, &name, now, |node| node.kubelet_version = skew.wants.to_string());
            }
        }
        Action::ReleaseVip { config, .. } => (member.config, member.saved_config) = (Arc::clone(config), None),
        Action::LeaveEtcd(_) => (member.etcd, member.stage) = (Etcd::NotRunning, Stage::Running),
        Action::WipeEtcd => *member = super::newly_booted(&member.config, &name),
        _ => {}
    }
    if task.reboots() && !matches!(task, Action::WipeEtcd) {
        super::rebooted(observed, member, now);
        super::cured(member);
    }
    observed.saw_machine(machine);
}

pub(super) fn change_node(observed: &mut Observed, name: &str, now: Time, change: impl Fn(&mut KubeNode)) {
    change_nodes(observed, now, |nodes| nodes.iter_mut().filter(|node| node.name == name).for_each(&change));
}

fn change_nodes(observed: &mut Observed, now: Time, change: impl FnOnce(&mut Vec<KubeNode>)) {
    if let Some(mut nodes) = observed.api().nodes().map(<[KubeNode]>::to_vec) {
        change(&mut nodes);
        observed.saw_api(Api::Ready(nodes), now);
    }
}
