pub use crate::host_rules::*;

ichor_yaml::rules! {
    /// The findings from checking the spec against the live machines.
    pub static RULES;

    PROVIDER_FAILED = Error "provider-failed" "The provider could not carry out a step",
        "The message comes from the provider. The next run finishes or replaces anything that was left half done.";

    NODE_IN_MAINTENANCE = Info "node-in-maintenance" "A node has `maintenance: true`, and is left alone",
        "The node may be off. `up` and `reboot` do not change it, start its VM or wait for it. A control plane node \
         still counts as an etcd member, so while it is off, no other control plane node is changed.";

    NOTHING_TO_REBUILD = Info "nothing-to-rebuild" "`--rebuild` names a node that does not need it",
        "A node is wiped only for a change that cannot be made in place, such as its name, address, install disk or \
         encryption. The same command is therefore safe to run again after an interruption.";

    REBUILD_UNSAFE = Error "rebuild-unsafe" "The only control plane node cannot be rebuilt",
        "A rebuild wipes the node's etcd data, and the node gets it back from the other members when it joins again.";

    NEEDS_BOOT_MEDIUM = Warning "rebuild-needs-boot-medium" "After the wipe, the machine must boot from the ISO or PXE",
        "Talos does not install itself again while it runs from a disk. To move it to another disk, ichor wipes the \
         whole system disk, and the machine then has no Talos of its own to boot.";

    SHUTDOWN_UNSAFE = Error "shutdown-loses-quorum" "Shutting these nodes down would leave etcd without a quorum",
        "The rest of the cluster would keep running without a Kubernetes API. Shut down fewer control plane nodes, \
         or the whole cluster.";

    ENDPOINT_GOES_DOWN = Warning "endpoint-goes-down" "The node that is shut down has the endpoint's address",
        "Every kubeconfig leads to the endpoint. Without a VIP or a load balancer, no other control plane node takes \
         that address over, so the Kubernetes API is unreachable there until this node is back.";

    ENDPOINT_WOULD_BE_LOST = Error "endpoint-would-be-lost" "The change would leave nothing at the cluster's endpoint",
        "The endpoint is the address of a node that is to be removed or rebuilt, or a VIP that no node would keep. The \
         Kubernetes API would go down, and ichor needs it to finish the change. Move the endpoint first. If something \
         else takes over that address, such as a load balancer, waive this rule.";

    NOT_SHUT_DOWN = Warning "not-shut-down" "A node could not be told to shut down",
        "`shutdown` does not wait for a node that gives no answer, because power may be running out. The node may be \
         off already. A machine in maintenance mode takes no such request, and has no data mounted.";

    ROTATION_UNSAFE = Error "rotation-unsafe" "The credential cannot be rotated safely on this cluster",
        "A rotation needs a time in which both the old and the new credential work, and it needs every node. A node \
         that misses it is locked out for good.";

    ROTATION_DISRUPTS = Warning "rotation-disrupts" "The rotation affects workloads or other clients",
        "ichor restarts the CNI, kube-proxy and CoreDNS where they need it. It does not know your other workloads, or \
         who holds a copy of the old credential.";


FOREIGN_NODE = Error "foreign-node" "An address in the spec belongs to another cluster",
        "ichor treats a node as part of this cluster only if it trusts this cluster's CA and has this cluster's name. \
         It never touches any other node. If this is your cluster, the secrets file has been replaced: you need the \
         secrets that the cluster was created with.";

    WRONG_MACHINE = Error "wrong-machine" "A node cannot be matched to exactly one machine",
        "A machine config contains the cluster's keys and erases a disk, so ichor applies it only to a machine that it \
         has identified for certain. Machines are identified by their UUID and MAC addresses, not by their current IP \
         address.";

    MACHINE_CHANGED = Error "machine-changed" "A different machine is in maintenance mode at a node's address",
        "While a node installs or reboots, DHCP may give its boot address to the next machine in maintenance mode. \
         ichor remembers which machine got each config, and gives it to a different one only with `--replace`.";

    MEMBER_IS_BLANK = Error "member-is-blank" "A member of the cluster is in maintenance mode",
        "A member that turns up in maintenance mode has lost its disk, was reset, or has booted the installer ISO \
         again with all its data intact. Setting it up again erases the disk, so that requires `--replace`.";

    BACK_IN_MAINTENANCE = Error "back-in-maintenance" "A node went back to maintenance mode after its install",
        "Either the installer failed, most often because it could not pull its image, or the firmware booted the ISO \
         again. Another attempt would end the same way.";

    FINGERPRINT_MISMATCH = Error "fingerprint-mismatch" "A machine's certificate fingerprint does not match the spec",
        "In maintenance mode, the fingerprint on a machine's console is the only proof of its identity. Talos \
         generates a new key at each boot, so a pinned fingerprint is valid only until the machine reboots.";

    INSTALL_DISK_UNCLEAR = Error "install-disk-unclear" "The install disk does not match exactly one disk",
        "Talos erases the first disk that matches, and device names depend on the order in which disks are detected. \
         ichor continues only if exactly one disk matches and it is not the boot medium. Without `installDisk`, ichor \
         proposes the only internal disk, provided that Talos recognises nothing on it.",
        stage: Install;

    INSTALL_DISK_UNNAMED = Error "install-disk-unnamed" "An automatically chosen disk is erased only after a prompt",
        "Talos does not recognise NTFS, exFAT, BitLocker, bcache, F2FS or plain dm-crypt, and older releases also miss \
         btrfs and RAID members. A disk on which Talos finds nothing may therefore still hold data. Without \
         `installDisk`, ichor erases it only after a prompt that names the disk, and `--yes` would skip that prompt.",
        stage: Install;

    INSTALL_DISK_UNVERIFIED = Error "install-disk-unverified" "ichor cannot determine which disk would be erased",
        "The selector uses something that the machine does not report in maintenance mode, or an expression that \
         ichor cannot evaluate. Waive this rule to let Talos choose.",
        stage: Install;

    ALREADY_INSTALLED = Warning "already-installed" "Talos is already on the machine's disk",
        "A machine that booted from a disk image, or was reset, counts as installed. It ignores the install disk and \
         the installer image, and keeps its current version and extensions until it is upgraded.",
        stage: Install;

    LINK_NOT_FOUND = Error "link-not-found" "The config refers to a network link that the machine does not have",
        "Talos raises no error for a link that does not exist: the node simply comes up without that address or VIP. \
         Link names differ between machines and Talos versions; a MAC address does not.";

    VOLUME_DISK_UNCLEAR = Error "volume-disk-unclear" "A volume's disk selector does not match exactly one disk",
        "Talos creates a volume on the first matching disk that has room, and keeps trying if there is none. For a \
         volume in a patch, several disks may match, and none is only a warning.";

    VOLUME_DISK_IN_USE = Error "volume-disk-in-use" "A volume would be created on a disk that holds data",
        "Talos cannot read an MBR partition table, so it takes such a disk for empty and overwrites it. An entry of \
         `volumes` is also refused on a disk with any other file system or partition that is not one of Talos's \
         volumes. A partition with the volume's own name is reused, and keeps its data.";

    VOLUME_DISK_FULL = Error "volume-disk-full" "A volume does not fit on its disk",
        "A volume needs free space that no partition has. EPHEMERAL takes the rest of the system disk when the node is \
         installed, unless it has a `size`, and never shrinks.";

    VOLUME_CREATED = Info "volume-created" "A volume will be created on a disk",
        "Talos recognises no data in the space that it will format. It does not recognise every format: a disk that \
         is NTFS or exFAT as a whole, or a member of a RAID array, can look empty.";

    TPM_MISSING = Error "tpm-missing" "The config keeps an encryption key in a TPM, and the machine has none",
        "Talos installs itself, and then cannot create its encrypted volumes. The node stays in the booting stage.";

    TPM_UNVERIFIED = Warning "tpm-unverified" "ichor cannot check that the machine has a TPM",
        "Before Talos 1.13, a machine in maintenance mode does not report its TPM. Without one, the node does not \
         start after its install.";

    TALOS_TOO_OLD = Error "talos-too-old" "The running Talos does not understand the config",
        "A node rejects config fields and documents that are newer than its Talos version. In maintenance mode, that \
         is the version of the boot image, not the version being installed.";

    CHANGE_NOT_IN_PLACE = Error "change-not-in-place" "The change cannot be made to a running node",
        "A node's name, role, address and install disk are written into etcd's membership, the node's certificates and \
         its Node object. The subnets and DNS domain are written into every pod and Service. Secrets are encrypted, \
         and tokens are signed, with the cluster's keys. A volume is encrypted, placed and formatted once, and can be \
         unlocked only with a key that it already has. Talos accepts a change to any of these and then breaks, often \
         only at the next boot.";

    IMPLICIT_CHANGE = Error "implicit-change" "A default value would change on a running cluster",
        "The defaults for the contract, the endpoint and scheduling on control planes are derived from other keys. \
         When one of those keys changes, ichor does not let the new default change a running cluster as a side effect. \
         Set the value explicitly.";

    VERSION_DIFFERS = Warning "version-differs" "A node's version differs from the spec, and is left unchanged",
        "Something else may have upgraded the node, so ichor keeps a newer version unless you pass \
         `--allow-downgrade`. Kubernetes is upgraded only by a run without `--node` or `--pool`. Until then, config \
         updates keep the Kubernetes images that the node runs.";

    UPGRADE_UNSUPPORTED = Error "upgrade-unsupported" "The versions are too far apart for one run",
        "Kubernetes can be upgraded by only one minor version at a time, and cannot be downgraded to an earlier minor \
         version. A Talos installer can upgrade from only some older releases. Each Talos version supports six minor \
         versions of Kubernetes.";

    CONFIG_TOO_OLD = Error "config-too-old" "The new Talos would reject the config that the node boots it with",
        "A node validates its config at each boot, and has no API if that fails. When the new config needs the new \
         Talos, the node is upgraded with the config that it has, so that config must be valid in both versions.";

    CONFIG_WAITS = Warning "config-waits" "A node keeps its config until other nodes are upgraded",
        "No node gets the documents of a newer contract until every node runs a Talos that reads them, because until \
         then the upgrade may have to be undone. A worker also gets `trustdCheckExtKeyUsage` only when every control \
         plane is known to run Talos 1.15.";

    ETCD_DOWNGRADE = Error "etcd-downgrade" "Downgrading Talos would downgrade etcd",
        "Talos 1.11 brought etcd 3.6, and Talos 1.14 brought etcd 3.7. Once every member has run the newer etcd, the \
         older one exits on its data, unless the cluster was first told to downgrade.";

    UPGRADE_BREAKS_BOOT = Error "upgrade-breaks-boot" "The installer is incompatible with how the node boots",
        "A Talos installer checks only versions. Firmware that enforces Secure Boot does not start an unsigned image, \
         a node that boots through GRUB cannot be upgraded to Secure Boot, and from Talos 1.13 an upgrade drops \
         `machine.install.extraKernelArgs`.";

    IMAGE_KEPT = Warning "image-kept" "A node keeps image settings that are not in the spec",
        "An upgrade replaces the system extensions, the platform and the signed boot image. If the spec does not set \
         them, ichor takes them from the running node. A new machine gets only what the spec says.";

    TALOS_MINOR_SKIPPED = Warning "talos-minor-skipped" "Talos would skip a minor version",
        "The Talos installer allows this, but only upgrades from one minor version to the next are tested.";

    UPGRADE_UNDONE = Error "upgrade-undone" "A node came back from an upgrade with its old Talos version",
        "The installer failed, or the new Talos did not boot and the node rolled back. ichor upgrades no further \
         nodes.";

    DRAIN_TIMED_OUT = Error "drain-timed-out" "A node could not be drained in time",
        "ichor evicts pods instead of deleting them, so a PodDisruptionBudget can block the drain. ichor retries for \
         ten minutes, and then leaves the node running.";

    GATE_CLOSED = Error "gate-closed" "A health gate does not pass",
        "ichor checks a node's gates before it drains the node, and retries for up to 30 minutes. The rollout does not \
         continue until all of them pass.";

    CLUSTER_LOCKED = Error "cluster-locked" "Another run of ichor is changing this cluster",
        "A run that changes nodes holds the Lease `kube-system/ichor`, and keeps renewing it. A Lease that has not \
         been renewed for 30 seconds can be taken over, so there is never a stale lock to remove.";

    REBOOT_RESUMED = Info "reboot-resumed" "An interrupted rolling reboot is resumed",
        "Until `ichor reboot` finishes, `.ichor/` records which nodes it has rebooted, and running the same command \
         again skips them. `ichor up`, or a reboot of other nodes, clears that record.";

    NOT_WIPED = Warning "not-wiped" "A pruned node may not have been wiped",
        "Its etcd member and its Node object are removed anyway. Its disk may still hold its config, including the \
         cluster's keys. If so, the node rejoins the cluster when it is powered on.";

    RESTORE_NEEDLESS = Error "restore-needless" "etcd still has a quorum, so there is nothing to recover",
        "Without a file, `ichor restore` rebuilds etcd from a surviving member after the quorum is lost. To roll a \
         working cluster back to a snapshot, pass the snapshot file.";

    NOTHING_TO_RESTORE = Error "nothing-to-restore" "No control plane has etcd data to restore from",
        "Without a file, `ichor restore` needs a reachable control plane node that still has a readable etcd database. \
         If there is none, you must pass a snapshot file.";

    BACKUP_WITHOUT_QUORUM = Warning "backup-without-quorum" "The backup is a copy of one member's database",
        "etcd cannot take a snapshot without a quorum, so ichor copies the newest database among the reachable control \
         plane nodes. An unreachable node may have later writes. You can restore the file like any other snapshot.";

    DATA_WOULD_BE_LOST = Error "data-would-be-lost" "The only copy of a PersistentVolume would be erased",
        "`--prune`, `--replace`, `restore` and a Cluster API rollout erase disks. A `local` or `hostPath` volume, or a \
         CSI volume that is tied to those nodes, has no other copy. `--yes` does not override this. To accept the \
         loss, pass `--discard-data NODE`.";

    DATA_UNCHECKED = Error "data-unchecked" "ichor cannot check what data a step would erase",
        "ichor lists the PersistentVolumes through the Kubernetes API or, during a restore, from etcd's data. If that \
         fails, it assumes that the node holds some, and erases the node only with `--discard-data NODE`.";

    DATA_DISCARDED = Warning "data-discarded" "The plan erases the only copy of a PersistentVolume",
        "You asked for this with `ichor down` or `--discard-data`. Removing a single node does not delete the \
         PersistentVolume or its claim. Delete them yourself, so that the pod can start with a new volume.";

    REPLACE_SKIPPED = Warning "replace-skipped" "A node that `--replace` names is running, and is not replaced",
        "`--replace` is for a dead node, so it does not drain the node or have it leave etcd. A node that responds is \
         left alone, which also lets an interrupted `--replace` be run again. ";

    REPLACE_UNSAFE = Error "replace-unsafe" "A node cannot be replaced while etcd or the Kubernetes API is down",
        "Without a quorum, a new control plane node cannot join, and the old disks may hold the last copy of etcd's \
         data. Without the API, ichor cannot tell whether an unreachable node is still running its pods.";

    NOT_OURS_TO_DO = Error "not-ours-to-do" "The command is not supported with Cluster API",
        "Cluster API's controllers upgrade, remove and repair the machines, and would undo or conflict with changes \
         that are made directly on the nodes.";

    CHANGE_UNDONE = Error "change-undone" "A node rolled back to its old config",
        "ichor applies a network change in Talos's try mode, and confirms it only if the node is still reachable and \
         healthy. Otherwise Talos rolls it back after 90 seconds. ichor applies the change to no further nodes.";

    STEP_FAILED = Error "step-failed" "A step failed, or had no effect",
        "ichor tries a step up to eight times if the reply is lost or the node is not ready for it. It does not retry \
         after a permanent error.";

    ETCD_DATA_LOST = Error "etcd-data-lost" "The cluster's etcd data is gone",
        "Bootstrapping now would create an empty cluster with the old one's name, and its workers would stop all their \
         pods. You have to choose between restoring a snapshot and starting over.";

    NOT_BOOTSTRAPPED = Warning "not-bootstrapped" "etcd is not bootstrapped when `--node` or `--pool` leaves out a \
        control plane",
        "ichor bootstraps etcd only after every control plane node has reported that it has no etcd data. A node can \
         report that only once it is configured.";

    NO_CNI = Info "no-cni" "The cluster has no CNI",
        "With `cluster.network.cni.name: none`, a kubelet reports NotReady until something installs a network \
         plugin, so ichor waits only for the nodes to register.";

    VOLUME_NOT_READY = Error "volume-not-ready" "Talos could not set up a volume on a node",
        "Talos reports a node as ready even if its user, raw or swap volumes have failed. A volume fails if no disk \
         matches its selector or has enough space, or if its partition already exists with different encryption or a \
         different file system.";

    SECURE_BOOT_OFF = Error "secure-boot-off" "A VM with `secureBoot: true` does not enforce Secure Boot",
        "The VM's firmware has no keys enrolled, so it would boot any image. Keys are enrolled only when a VM is \
         created.";

    NODE_NOT_IN_SPEC = Warning "node-not-in-spec" "The cluster has a node that is not in the spec",
        "Deleting a node from the spec does not remove it from the cluster. To remove it, run `ichor up --prune`.";

    PROTECTED = Error "protected" "The cluster is protected",
        "With `protect: true` in the spec, `ichor down` refuses to run. No flag overrides this.";

    NOT_SEEN_AGAIN = Error "not-seen-again" "A node did not come back after its reset",
        "A reset node has no config, so it gets its address from DHCP, which may give it a different one. But a node \
         that loses power just after it accepts the reset is not wiped, and ichor cannot tell the two cases apart.";

    ADDON_FAILED = Error "addon-failed" "An add-on could not be installed",
        "The message comes from helm or the API server. Errors that are common in a new cluster, such as a webhook \
         that does not respond yet, are first retried for ten minutes. Add-ons are installed in order, so the later \
         ones were not attempted.";

    FLANNEL_REMAINS = Warning "flannel-remains" "Running pods keep Flannel's network",
        "Flannel is deleted once the new CNI is installed. Its interfaces and rules stay on each node, and pods keep \
         their network until they are recreated, so pod traffic is disrupted until every node has rebooted.";

    CILIUM_MINOR_SKIPPED = Warning "cilium-minor-skipped" "Cilium would skip a minor version",
        "Cilium tests upgrades only from one minor version to the next, and each version migrates state that the next \
         relies on.";
}
