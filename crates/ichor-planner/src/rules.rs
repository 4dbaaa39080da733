pub use crate::host_rules::*;

ichor_yaml::rules! {
    /// What the planner finds when it holds the spec against the live machines.
    pub static RULES;

    PROVIDER_FAILED = Error "provider-failed" "The provider could not carry out a step",
        "The message is the provider's own. Nothing is left half done that the next run does not finish or replace.";

    FOREIGN_NODE = Error "foreign-node" "An address of the spec belongs to another cluster",
        "A node is ours only if it trusts our CA and bears our cluster's name. Anything else is never touched. If this \
         is your cluster, its secrets were replaced: only the bundle that it was made from can open it.";

    WRONG_MACHINE = Error "wrong-machine" "It is not certain which machine a node is",
        "A config holds the cluster's keys and erases a disk, so it goes only to a machine that is plainly the one \
         meant. Machines are told apart by their UUID and MAC addresses, whatever address they have today.";

    MACHINE_CHANGED = Error "machine-changed" "Another blank machine answers for a node",
        "While a node installs or reboots, DHCP may give its boot address to the next machine in maintenance mode. \
         ichor remembers which machine got each config, and gives it to a different one only with `--replace`.";

    MEMBER_IS_BLANK = Error "member-is-blank" "A member of the cluster is in maintenance mode",
        "A member that turns up blank has lost its disk, was reset, or has booted the installer's ISO again with all \
         its data intact. Setting it up anew erases the disk, so that takes `--replace`.";

    BACK_IN_MAINTENANCE = Error "back-in-maintenance" "A node went back to maintenance mode after its install",
        "Either the installer failed, most often because it could not pull its image, or the firmware booted the ISO \
         again. Another attempt would end the same way.";

    FINGERPRINT_MISMATCH = Error "fingerprint-mismatch" "A machine's key is not the pinned one",
        "In maintenance mode the only proof of which machine answers is the fingerprint on its console. Talos makes a \
         new key at each boot, so a pin is good until the machine reboots.";

    INSTALL_DISK_UNCLEAR = Error "install-disk-unclear" "The install disk does not name exactly one disk",
        "Talos erases the first disk that matches, and device names change with the order in which disks are found. \
         ichor goes on only when exactly one disk is meant and it is not the boot medium. With no `installDisk`, it \
         offers the only internal disk, if Talos recognises nothing on it.",
        stage: Install;

    INSTALL_DISK_UNNAMED = Error "install-disk-unnamed" "A disk that the spec does not name is not erased unattended",
        "Talos does not recognise NTFS, exFAT, BitLocker, bcache, F2FS or plain dm-crypt, and older releases miss \
         btrfs and RAID members too. A disk on which it finds nothing is therefore not known to be empty. With no \
         `installDisk`, ichor erases it only after a prompt that names it, which `--yes` would skip.",
        stage: Install;

    INSTALL_DISK_UNVERIFIED = Error "install-disk-unverified" "It cannot be told which disk would be erased",
        "The selector uses something that the machine does not report in maintenance mode, or an expression that \
         ichor cannot evaluate. Waive this rule to let Talos choose.",
        stage: Install;

    ALREADY_INSTALLED = Warning "already-installed" "Talos is already on the machine's disk",
        "A machine that booted from a disk image, or was reset, counts as installed: it ignores the install disk and \
         the installer image, and keeps the version and extensions that it has until it is upgraded.",
        stage: Install;

    LINK_NOT_FOUND = Error "link-not-found" "The config relies on a link that the machine lacks",
        "Talos raises no error for a link that does not exist: the node simply comes up without that address or VIP. \
         Link names differ between machines and Talos versions; a MAC address does not.";

    TALOS_TOO_OLD = Error "talos-too-old" "The running Talos does not understand the config",
        "A node refuses fields and documents that are newer than itself. In maintenance mode the version that counts \
         is the boot image's, not the one being installed.";

    CHANGE_NOT_IN_PLACE = Error "change-not-in-place" "The change cannot be made to a running node",
        "A node's name, role, address and install disk are written into etcd's membership, its certificates and its \
         Node object; the subnets and DNS domain into every pod and Service. Secrets are encrypted, and tokens \
         signed, with the cluster's keys. A volume is encrypted, placed and formatted once, and opens only with a key \
         that it already has. Talos accepts such a change and breaks, often only at the next boot.";

    IMPLICIT_CHANGE = Error "implicit-change" "A default would move under a running cluster",
        "The contract, the endpoint and scheduling on control planes have defaults that follow from other keys. When \
         such a key changes, ichor does not let the default change a running cluster as a side effect.";

    VERSION_DIFFERS = Warning "version-differs" "A node runs another version than the spec names, and is left so",
        "Something else may have upgraded it, so a newer version stays unless `--allow-downgrade` is given. \
         Kubernetes is upgraded only by a run for all nodes; until then every config that is sent keeps the running \
         images.";

    UPGRADE_UNSUPPORTED = Error "upgrade-unsupported" "The versions are too far apart for one run",
        "Kubernetes moves by one minor version at a time and never back, a Talos installer replaces only some older \
         releases, and each Talos runs six minor versions of Kubernetes.";

    UPGRADE_BREAKS_BOOT = Error "upgrade-breaks-boot" "The installer does not fit the way that the node boots",
        "A Talos installer checks only versions. Firmware that enforces Secure Boot does not start an unsigned image, \
         a node that boots through GRUB cannot be upgraded to Secure Boot, and from Talos 1.13 an upgrade drops \
         `machine.install.extraKernelArgs`.";

    IMAGE_KEPT = Warning "image-kept" "A node keeps a part of its image that the spec does not name",
        "An upgrade replaces the system extensions, the platform and the signed boot image. Where the spec is silent, \
         ichor takes them from the running node. A new machine gets only what the spec says.";

    TALOS_MINOR_SKIPPED = Warning "talos-minor-skipped" "Talos would skip a minor version",
        "Its installer allows this, but only upgrades from one minor version to the next are tested.";

    UPGRADE_UNDONE = Error "upgrade-undone" "A node came back from an upgrade with its old Talos",
        "The installer failed, or the new Talos did not boot and the node fell back to the old one. The upgrade \
         goes to no further node.";

    DRAIN_TIMED_OUT = Error "drain-timed-out" "A node's pods do not leave",
        "Pods are evicted, never deleted, so a PodDisruptionBudget can refuse. ichor asks again for ten minutes, \
         and then leaves the node running.";

    GATE_CLOSED = Error "gate-closed" "A gate does not pass",
        "A node's gates are tried before it is drained, for up to 30 minutes. Until all pass, the rollout goes no \
         further.";

    CLUSTER_LOCKED = Error "cluster-locked" "A run on another machine is changing this cluster",
        "A run that changes members holds the Lease `kube-system/ichor`, and renews it as it goes. One that is not \
         renewed for 30 seconds is taken over, so there is never a stale lock to remove.";

    REBOOT_RESUMED = Info "reboot-resumed" "An interrupted reboot is carried on",
        "Until `ichor reboot` is through, `.ichor/` notes the nodes that it has rebooted, and the same command skips \
         them. `ichor up`, or a reboot of other nodes, drops that note.";

    NOT_WIPED = Warning "not-wiped" "A pruned node was not seen to be wiped",
        "Its etcd member and its Node are removed all the same. Its disk may still hold its config, with the \
         cluster's keys, and then it joins again when it is switched on.";

    RESTORE_NEEDLESS = Error "restore-needless" "The cluster to be recovered still has a quorum",
        "With no file, `ichor restore` rebuilds etcd from a surviving member after the quorum is lost. To take a \
         working cluster back to a snapshot, name the file.";

    NOTHING_TO_RESTORE = Error "nothing-to-restore" "No control plane has etcd data to restore from",
        "With no file, `ichor restore` needs one control plane that answers and still has a readable database. \
         Without one, it takes a snapshot.";

    BACKUP_WITHOUT_QUORUM = Warning "backup-without-quorum" "The backup is a copy of one member's database",
        "etcd gives no snapshot without a quorum, so ichor copies the database of the newest control plane that \
         answers. One that does not answer may have later writes. The file is restored like any other snapshot.";

    DATA_WOULD_BE_LOST = Error "data-would-be-lost" "A PersistentVolume lives only on what would be erased",
        "`--prune`, `--replace`, `restore` and a Cluster API rollout erase disks. A `local` or `hostPath` volume, or \
         a CSI volume that is tied to those nodes, has no other copy. `--yes` does not agree to losing it; \
         `--discard-data NODE` does.";

    DATA_UNCHECKED = Error "data-unchecked" "It cannot be told what data a step would erase",
        "ichor asks the Kubernetes API for the PersistentVolumes, and during a restore reads them from etcd's data. \
         When that fails, the node is taken to hold some, and erasing it takes `--discard-data NODE`.";

    DATA_DISCARDED = Warning "data-discarded" "The plan erases the only copy of a PersistentVolume",
        "`ichor down` or `--discard-data` has asked for that. The PersistentVolume and its claim are not deleted \
         with a single node: delete them, so that the pod can start with a new volume.";

    REPLACE_UNSAFE = Error "replace-unsafe" "A node is not replaced while etcd or the Kubernetes API is down",
        "Without a quorum, a new control plane cannot join, and the old disks may hold the last of etcd's data. \
         Without the API, a node that does not answer ichor may still be running its pods.";

    NOT_OURS_TO_DO = Error "not-ours-to-do" "Cluster API owns this cluster's machines",
        "Its controllers upgrade, remove and repair them, and would undo or fight anything done behind their backs.";

    CHANGE_UNDONE = Error "change-undone" "A node went back to its old config",
        "A change to the network is sent on trial, and kept only if the node still answers and is healthy. Otherwise \
         Talos undoes it after 90 seconds. The change goes to no further node.";

    STEP_FAILED = Error "step-failed" "A node refused a step, or the step got nowhere",
        "A step whose reply is lost, or that comes too early, is repeated up to eight times. One that the node \
         refuses for good is not.";

    ETCD_DATA_LOST = Error "etcd-data-lost" "The cluster's etcd data is gone",
        "Bootstrapping now would make an empty cluster under the old one's name, and its workers would drop all their \
         pods. That is a choice between a restore and a fresh start, which ichor leaves to you.";

    NOT_BOOTSTRAPPED = Warning "not-bootstrapped" "A narrowed run does not bootstrap etcd",
        "etcd is founded only after every control plane has said that it holds no data, which it can say only once \
         it is configured.";

    NO_CNI = Info "no-cni" "The cluster has no CNI",
        "With `cluster.network.cni.name: none`, a kubelet reports NotReady until something installs a network \
         plugin, so ichor waits only for the nodes to register.";

    VOLUME_NOT_READY = Error "volume-not-ready" "A volume of the config has failed on a node",
        "Talos calls a node ready without its user, raw and swap volumes. A volume fails if no disk fits its selector \
         or has room, or if its partition exists with another encryption or file system.";

    SECURE_BOOT_OFF = Error "secure-boot-off" "A VM with `secureBoot: true` does not enforce Secure Boot",
        "Its firmware has no keys enrolled, so it would boot anything. Keys are enrolled only as a VM is made.";

    NODE_NOT_IN_SPEC = Warning "node-not-in-spec" "The cluster has a node that the spec does not name",
        "Taking a node out of the spec does not take it out of the cluster. `ichor up --prune` does.";

    PROTECTED = Error "protected" "The cluster is protected",
        "`protect: true` makes `ichor down` refuse, whatever its flags.";

    NOT_SEEN_AGAIN = Error "not-seen-again" "A node did not come back after its reset",
        "A reset node has no config, so it takes its address from DHCP again, which need not be the one that it had. \
         But a node that loses power just after it accepts its reset is not wiped, and is just as silent.";

    ADDON_FAILED = Error "addon-failed" "An add-on could not be installed",
        "The message is helm's or the API server's. What a young cluster often says, such as that a webhook does not \
         answer, is tried again for ten minutes first. Add-ons go in order, so the later ones were not tried.";

    FLANNEL_REMAINS = Warning "flannel-remains" "Running pods keep Flannel's network",
        "Flannel is deleted once the new CNI is installed. Its links and rules stay on each node, and pods keep their \
         network until they are recreated, so the cluster's traffic is disturbed until every node has rebooted.";

    CILIUM_MINOR_SKIPPED = Warning "cilium-minor-skipped" "Cilium would skip a minor version",
        "Cilium tests upgrades only from one minor to the next, and each migrates state that the next relies on.";
}
