//! The list of the live doctor's rules, and the rules that providers or several checks raise. Every other rule is
//! declared beside its check.

use ichor_yaml::Rule;

use super::{boot, cni, control_plane, disk, etcd, images, kubernetes, network, stall, talos_api};

ichor_yaml::rules! {
    static SHARED;

    CLUSTER_ABSENT = Error "cluster-absent" "The management cluster has no Cluster of this name",
        "`up` has not created it yet, `down` has deleted it, or it was created in a different context or namespace \
         from the one that the provider now names.";

    VM_NOT_RUNNING = Error "vm-not-running" "A VM, or its network, is not running",
        "The VM was never created, was deleted, or was stopped outside ichor. QEMU also pauses a VM whose disk cannot \
         grow.";

    CPU_TOO_OLD = Error "cpu-too-old" "The processor is below x86-64-v2",
        "Talos halts immediately on such a processor, and reports it only on its console. QEMU's default models, \
         `qemu64` and `kvm64`, are below x86-64-v2 whatever processor the host has.",
        recovery: Permanent;

    BOOTED_THE_ISO = Error "booted-the-iso" "The firmware boots the ISO again",
        "From Talos 1.8 an ISO that finds Talos on a disk halts, so the node stops responding at its first real \
         reboot. An older ISO runs with the disk's config, so upgrades seem to be undone.";

    NODE_CLOCK = Error "node-clock" "A node's clock is not in sync",
        "etcd, the kubelet and the service that signs workers' certificates all wait for time sync, with no timeout. \
         Certificates that were issued with a wrong clock are rejected on both sides.";

    SERVICE_STUCK = Error "service-stuck" "A Talos service does not become healthy",
        "Each service waits for others, for its image, or for its health check. Talos reboots a node whose services \
         are not all up after 70 minutes.";
}

const LISTS: &[&[&Rule]] = &[
    SHARED,
    boot::RULES,
    cni::RULES,
    control_plane::RULES,
    disk::RULES,
    etcd::RULES,
    images::RULES,
    kubernetes::RULES,
    network::RULES,
    stall::RULES,
    talos_api::RULES,
];

/// Rules about why a live cluster does not make progress.
pub static RULES: &[&Rule] = &concatenated::<{ total_length() }>();

// Iterators do not work at compile time, so these two functions count by hand.
const fn total_length() -> usize {
    let mut total = 0;
    let mut list = 0;
    while list < LISTS.len() {
        total += LISTS[list].len();
        list += 1;
    }
    total
}

const fn concatenated<const LENGTH: usize>() -> [&'static Rule; LENGTH] {
    let mut all = [SHARED[0]; LENGTH];
    let mut filled = 0;
    let mut list = 0;
    while list < LISTS.len() {
        let (_, rest) = all.split_at_mut(filled);
        let (target, _) = rest.split_at_mut(LISTS[list].len());
        target.copy_from_slice(LISTS[list]);
        filled += LISTS[list].len();
        list += 1;
    }
    all
}
