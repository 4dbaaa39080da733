//! Which folders of a node are on a partition or disk that a step leaves alone.

use std::path::{Component, Path, PathBuf};

use ichor_spec::NodeSpec;
use ichor_talos_config::Config;
use ichor_yaml::Node;

use super::Extent;

/// Talos mounts each user volume in here, under its name.
const USER_VOLUMES: &str = "/var/mnt";

/// The mount points that survive an erasure of this extent. A mount point that is in doubt does not count.
pub(super) fn surviving(node: &NodeSpec, config: &Config, extent: Extent) -> Vec<PathBuf> {
    let mut mounts = Vec::new();
    if extent == Extent::Everything {
        return mounts;
    }
    for disk in config.at("machine.disks").and_then(Node::as_list).unwrap_or_default() {
        let partitions = disk.items_at("partitions").iter();
        mounts.extend(partitions.filter_map(|partition| partition.str_at("mountpoint")).map(PathBuf::from));
    }
    let mount_point = |volume: &Node| volume.str_at("name").map(|name| Path::new(USER_VOLUMES).join(name));
    for volume in config.of_kind("UserVolumeConfig") {
        let survives = match volume.str_at("volumeType") {
            // This is a folder of EPHEMERAL.
            Some("directory") => false,
            Some("disk") => true,
            _ => extent == Extent::Ephemeral || avoids_system_disk(node, volume),
        };
        if survives && (extent == Extent::Ephemeral || opens_on_a_new_system_disk(node, volume)) {
            mounts.extend(mount_point(volume));
        }
    }
    mounts.extend(config.of_kind("ExternalVolumeConfig").filter_map(mount_point));
    if extent == Extent::Ephemeral {
        mounts.extend(config.of_kind("ExistingVolumeConfig").filter_map(mount_point));
    }
    mounts
}

/// A key that is locked to STATE is lost with it, and so is one in the TPM of a VM that is deleted. A VM keeps its
/// UUID.
fn opens_on_a_new_system_disk(node: &NodeSpec, volume: &Node) -> bool {
    let keys = volume.items_at("encryption.keys");
    let outlives = |key: &Node| {
        let has = |kind: &str| key.get(kind).is_some_and(|value| !value.is_null());
        let is_locked_to_state = key.get("lockToState").and_then(Node::as_bool) == Some(true);
        !is_locked_to_state && (has("static") || (node.vm.is_some() && (has("kms") || has("nodeID"))))
    };
    keys.is_empty() || keys.iter().any(outlives)
}

/// Whether one of the conditions that the volume's disk must meet rules out the system disk.
fn avoids_system_disk(node: &NodeSpec, volume: &Node) -> bool {
    let selector = volume.str_at("provisioning.diskSelector.match").unwrap_or_default();
    let selector = selector.replace(char::is_whitespace, "").replace('"', "'");
    if selector.contains(['|', '?', '(']) {
        return false;
    }
    let mut sure = vec!["!system_disk".to_owned()];
    for (serial, _) in node.vm.iter().flat_map(|vm| &vm.data_disks) {
        sure.push(format!("disk.serial=='{serial}'"));
        sure.push(format!("'/dev/disk/by-id/virtio-{serial}'indisk.symlinks"));
    }
    selector.split("&&").any(|condition| sure.iter().any(|it| it == condition))
}

pub(super) fn is_under(path: &str, mounts: &[PathBuf]) -> bool {
    let path = Path::new(path);
    let climbs = path.components().any(|part| part == Component::ParentDir);
    !climbs && mounts.iter().any(|mount| path.starts_with(mount))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_surely_on_another_partition_or_disk_survives() {
        let spec = "{version: 1, name: lab, provider: fake, talos: {version: v1.13.9}, kubernetes: {version: v1.34.3}, \
                    network: {subnet: 10.5.0.0/24}, pools: {cp: {role: controlplane, count: 1, dataDisks: {bulk: 9GiB}}}}";
        let loaded = ichor_spec::load_text(
            "cluster.yaml",
            spec,
            &ichor_spec::Environment::default().with_providers(&crate::simulation::PROVIDERS),
        );
        let cluster = loaded.cluster.unwrap_or_else(|| panic!("{:?}", loaded.findings));
        let volume = |settings: &str| format!("{{apiVersion: v1alpha1, kind: UserVolumeConfig, name: db, {settings}}}");
        let on = |selector: &str| volume(&format!("provisioning: {{diskSelector: {{match: \"{selector}\"}}}}"));
        let encrypted = |key: &str| volume(&format!("volumeType: disk, encryption: {{keys: [{key}]}}"));
        let disks =
            "{version: v1alpha1, machine: {disks: [{device: /dev/vdb, partitions: [{mountpoint: /var/mnt/db}]}]}}";
        // The config, the volume's path, and whether it outlives a wipe of EPHEMERAL and a new system disk.
        for (config, path, expected) in [
            (disks.to_owned(), "/var/mnt/db/pvc-1", [true, true]),
            (disks.to_owned(), "/var/mnt/db2", [false, false]),
            (disks.to_owned(), "/var/mnt/db/../../local", [false, false]),
            (volume("volumeType: directory"), "/var/mnt/db", [false, false]),
            (volume("volumeType: disk"), "/var/mnt/db", [true, true]),
            (encrypted("{static: {passphrase: a}}"), "/var/mnt/db", [true, true]),
            (encrypted("{static: {passphrase: a}, lockToState: true}"), "/var/mnt/db", [true, false]),
            (encrypted("{tpm: {}}"), "/var/mnt/db", [true, false]),
            (on("system_disk"), "/var/mnt/db", [true, false]),
            (on("disk.transport == 'virtio'"), "/var/mnt/db", [true, false]),
            (on("disk.size > 5u * GB && !system_disk"), "/var/mnt/db", [true, true]),
            (on("disk.rotational || disk.size > 5u && !system_disk"), "/var/mnt/db", [true, false]),
            (on("disk.serial == 'bulk'"), "/var/mnt/db", [true, true]),
            (on("disk.serial != 'bulk'"), "/var/mnt/db", [true, false]),
        ] {
            let parsed = Config::parse("config", config.as_bytes()).unwrap();
            let survives = |extent| is_under(path, &surviving(&cluster.nodes[0], &parsed, extent));
            assert_eq!([Extent::Ephemeral, Extent::SystemDisk].map(survives), expected, "{config} {path}");
            assert!(!survives(Extent::Everything));
        }
    }
}
