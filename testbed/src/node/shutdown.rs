//! Rebooting, shutting down, resetting, and the upgrade that a node carries through by itself.

use std::time::Duration;

use ichor_talos_api::proto::machine::ResetRequest;
use ichor_talos_api::proto::machine::reset_request::WipeMode;

use super::status::has_own_partition;
use super::{Context, REPLY_GRACE, etcd, troubles};
use crate::api::events::Event;
use crate::hooks::Phase;
use crate::world::{NodeState, Power, Sequence, Stage};

pub(super) async fn run(node: &Context, sequence: Sequence) {
    let (name, stage, phase, actor) = match &sequence {
        Sequence::Reboot { actor } => ("reboot", Stage::Rebooting, Phase::Rebooting, actor),
        Sequence::Shutdown { actor } => ("shutdown", Stage::ShuttingDown, Phase::Rebooting, actor),
        Sequence::Reset { actor, .. } => ("reset", Stage::Resetting, Phase::Resetting, actor),
        Sequence::Upgrade { actor, .. } => ("upgrade", Stage::Upgrading, Phase::Upgrading, actor),
    };
    node.update(|state| {
        state.boot.stage = stage;
        state.boot.events.push(Event::sequence(name, None, actor));
    });
    node.phase(phase).await;
    troubles::unmount_volumes(node).await;
    if let Sequence::Upgrade { image, wipes, .. } = &sequence {
        if *wipes {
            node.fail("it was upgraded without `preserve`, which wipes its data".to_owned());
        }
        // After a failure it reboots all the same.
        let _ = node.update(|state| super::upgrade::install(state, image));
    }

    let mut reset = if let Sequence::Reset { request, .. } = &sequence { Some(request) } else { None };
    if reset.is_some_and(|request| request.graceful)
        && node.read(|_, state| state.is_control_plane())
        && let Err(error) = etcd::leave(node).await
    {
        // A failed sequence reboots the node, with nothing wiped.
        let message = format!("failed to leave cluster: {}", error.message());
        node.update(|state| state.boot.events.push(Event::sequence(name, Some(&message), actor)));
        node.log(message);
        reset = None;
    } else {
        node.update(|state| state.boot.events.push(Event::task("stopAllServices", actor)));
    }
    // talosctl subscribes again a second after these events, and waits for ever unless it then sees the node go away.
    let is_followed = node.read(|_, state| state.boot.events_followed);
    tokio::time::sleep(if is_followed { Duration::from_secs(3) } else { REPLY_GRACE }).await;
    if let Some(request) = reset {
        node.update(|state| wipe(state, request));
    }
    if matches!(sequence, Sequence::Shutdown { .. }) {
        node.update(|state| state.switch(Power::Off));
    }
}

fn wipe(state: &mut NodeState, request: &ResetRequest) {
    let chosen = request.system_partitions_to_wipe.iter().filter(|partition| partition.wipe);
    let mut wiped: Vec<_> = chosen.map(|partition| partition.label.clone()).collect();
    // Naming no partition to wipe means the whole system disk.
    let whole_disk = wiped.is_empty() && request.mode() != WipeMode::UserDisks;
    if whole_disk || wiped.iter().any(|label| label == "STATE") {
        state.saved = None;
    }
    let [loses_etcd, loses_kubelet] = ["ETCD", "KUBELET"].map(|volume| {
        let home = if has_own_partition(state, volume) { volume } else { "EPHEMERAL" };
        whole_disk || wiped.iter().any(|label| label == home)
    });
    state.etcd_data = state.etcd_data.filter(|_| !loses_etcd);
    state.kubelet_certificate &= !loses_kubelet;
    state.images.stored.retain(|_| !loses_kubelet);
    state.uploaded_snapshot.take_if(|_| loses_etcd);
    state.volumes.wipe(&wiped, whole_disk);
    if whole_disk {
        state.upgraded_with = None;
        wiped.extend(state.installed.take().map(|installation| installation.disk));
    }
    wiped.extend(request.user_disks_to_wipe.iter().cloned());
    for disk in state.machine.disks.iter_mut().filter(|disk| wiped.contains(&disk.dev_path)) {
        disk.holds_data = false;
    }
    state.log(format!("wiped {wiped:?}"));
    state.tally.wiped.extend(wiped);
    if !request.reboot {
        state.switch(Power::Off);
    }
}
