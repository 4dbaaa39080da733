ichor_yaml::rules! {
    /// Why a live cluster does not get further.
    pub static RULES;

    CLUSTER_ABSENT = Error "cluster-absent" "The management cluster has no Cluster of this name",
        "`up` has not made it yet, `down` has deleted it, or it was made in another context or namespace than the \
         provider names now.";

    VM_NOT_RUNNING = Error "vm-not-running" "A virtual machine, or its network, does not run",
        "It was never made, was deleted, or was stopped from outside. QEMU pauses a machine whose disk cannot grow.";

    CPU_TOO_OLD = Error "cpu-too-old" "The processor is below x86-64-v2",
        "Talos halts at once on such a processor, and says so only on its console. QEMU's default models, `qemu64` and \
         `kvm64`, are such, whatever the host has.",
        recovery: Permanent;

    BOOTED_THE_ISO = Error "booted-the-iso" "The firmware boots the ISO again",
        "From Talos 1.8 an ISO that finds Talos on a disk halts, so the node goes silent at its first real reboot. An \
         older ISO runs with the disk's config, so upgrades seem to be undone.";

    VOLUME_FAILED = Error "volume-failed" "Talos cannot make a volume ready",
        "No disk matches the volume's selector, or has room for it, or it holds another file system or key. Without \
         EPHEMERAL nothing starts; without a user volume, the kubelet may not.";

    RUNS_FROM_STICK = Warning "runs-from-stick" "Talos runs from a USB stick, not from the install disk",
        "A machine booted from a disk image counts as installed and ignores `machine.install`, so etcd and every \
         container live on the stick.";

    IMAGE_NOT_RUNNING = Warning "image-not-running" "A node lacks the extensions or kernel arguments of its config",
        "The installer image in a config is used only by an install or an upgrade. A machine booted from a disk image \
         keeps that image's schematic until it is upgraded.";

    UPGRADE_NOT_RUNNING = Warning "upgrade-not-running" "A node runs an older Talos than its config names",
        "Changing the config upgrades nothing. And an upgrade can seem to succeed and not: when the new image does not \
         finish booting, often for lack of an extension, Talos goes back to the old one and keeps no log of why.";

    NODE_UNREACHABLE = Error "node-unreachable" "Nothing answers at a node's address",
        "The machine is off, has not booted Talos, or has another address. In maintenance mode a machine takes its \
         address from DHCP, whatever the spec says; give that one as `bootAddress`.";

    NODE_MOVED = Error "node-moved" "A node has another address than the one that is dialled",
        "DHCP gave it a new lease, or its config sets another address or puts it on a link without a cable. A control \
         plane's address is also in etcd's membership, which can be corrected only while there is a quorum.";

    NODE_UNCONFIGURED = Error "node-unconfigured" "A node is in maintenance mode",
        "It was never sent a config, was reset, or its install failed. Clients then report an unknown authority, since \
         maintenance mode has a throwaway CA.";

    TALOS_API_CLOSED = Error "talos-api-closed" "A machine is there, and its Talos API is closed",
        "Up to Talos 1.12 the port is closed for the whole install, which lasts as long as the installer image takes \
         to pull. A worker's port is closed or says nothing, on every boot, until it has reached a control plane on \
         port 50001. A node that takes more than seven seconds over its handshake looks the same.";

    TRUSTD_UNREACHABLE = Error "trustd-unreachable" "A worker cannot get the certificate for its Talos API",
        "At each boot a worker asks trustd, on port 50001 of the cluster's endpoint or of a control plane, and checks \
         that the certificate there names the address that it dialled. Its kubelet does not wait for that.";

    TALOS_CREDENTIALS = Error "talos-credentials" "A node and its client do not trust each other",
        "A node trusts only the CA in its config, so secrets that were made anew open nothing. A client certificate \
         lasts a year by default, and must be for client authentication alone.";

    ADDRESS_NOT_CERTIFIED = Error "address-not-certified" "A node's certificate lacks the address that is dialled",
        "It names the node's own addresses and `machine.certSANs`. An address that is forwarded, translated or \
         balanced is not its own, and the API server's list of names is another one.";

    NO_USABLE_ADDRESS = Error "no-usable-address" "Every address of a node is in the pod or service subnets",
        "Talos keeps such addresses from etcd and the kubelet, which then wait for ever, though Bootstrap says OK. The \
         default service subnet spans 10.96 to 10.111.",
        recovery: Permanent;

    DISCOVERY_BROKEN = Warning "discovery-broken" "A node has discovered no other",
        "The discovery service cannot be reached, or only the Kubernetes registry is on, which stopped working with \
         Kubernetes 1.32. `talosctl health` then sees one node, and KubeSpan and KubePrism lack their peers.";

    NODE_CLOCK = Error "node-clock" "A node's clock is not in sync",
        "etcd, the kubelet and the service that signs workers' certificates all wait for time sync, without limit. \
         Certificates made by a wrong clock are refused on both sides.";

    IMAGE_PULL_FAILS = Error "image-pull-fails" "A node cannot pull an image that it needs",
        "The installer, etcd, the kubelet and the control plane all come from registries. While a pull is retried, its \
         service shows only as preparing, and the error only in the kernel log.";

    BOOT_TASK_FAILED = Error "boot-task-failed" "A step of Talos's boot has failed",
        "After a failure in `machine.files` or `machine.disks`, Talos starts neither the kubelet nor etcd. It leaves \
         its API open for a corrected config, and reboots after 5 or 35 minutes.";

    NODE_BUSY = Error "node-busy" "A node is on its way up or down",
        "It is installing, booting or shutting down, and shows no fault. Each takes a few minutes at most.";

    SERVICE_STUCK = Error "service-stuck" "A Talos service does not become healthy",
        "Each service waits for others, for its image, or for its health check. Talos reboots a node whose services \
         are not all up after 70 minutes.";

    EXTENSION_WAITS = Error "extension-waits" "An extension's service does not start",
        "The boot waits for every extension. Kubernetes works meanwhile, but the node stays `booting`, and reboots \
         every 70 minutes.";

    SHUTDOWN_STUCK = Error "shutdown-stuck" "A reboot or an upgrade hangs",
        "Talos stops every pod before it unmounts their volumes. When the storage ran in those pods, the kernel waits \
         for it without end.";

    ETCD_NEVER_BOOTSTRAPPED = Error "etcd-never-bootstrapped" "Nobody has bootstrapped etcd",
        "Control planes wait to join a cluster until one of them is told to found it. Until then port 6443 is closed, \
         and they reboot every 70 minutes.";

    ETCD_WIPED = Error "etcd-wiped" "The control planes have lost etcd's data",
        "Only a working cluster gives a kubelet its client certificate, so there was one. Its data was on the control \
         planes' EPHEMERAL partitions.";

    ETCD_NO_QUORUM = Error "etcd-no-quorum" "etcd has no majority",
        "Without more than half of its members, etcd answers nothing, and the API server and the VIP go with it. Pods \
         that run keep running.";

    ETCD_SPLIT = Error "etcd-split" "The control planes are in different etcd clusters",
        "Talos lets any control plane with no data found a cluster. When two were told to, each side keeps its own \
         Kubernetes, and clients see one or the other.",
        recovery: Permanent;

    ETCD_NOT_JOINING = Error "etcd-not-joining" "A control plane does not become a member of etcd",
        "It asks a member on port 2379 to add it as a learner, and catches up over port 2380, at the addresses that \
         the members advertise. With several networks, that is whichever address sorts first.";

    ETCD_MEMBER_REMOVED = Error "etcd-member-removed" "A control plane was removed from etcd and kept its data",
        "Talos joins only when there is no data, and etcd refuses to start from that of a removed member, so the \
         service restarts for ever.",
        recovery: Permanent;

    ETCD_DEAD_MEMBER = Error "etcd-dead-member" "etcd counts a member that is gone",
        "Deleting or wiping a machine does not remove its member. It still counts toward the majority that is needed, \
         and Talos refuses upgrades while any member is unhealthy.";

    ETCD_MEMBER_NOT_IN_SPEC = Warning "etcd-member-not-in-spec" "A running control plane is not in the spec",
        "It was added from another copy of the spec, or taken out of this one and not yet pruned. It votes in etcd and \
         may hold the VIP, and the doctor does not examine it.";

    ETCD_TWO_MEMBERS = Warning "etcd-two-members" "etcd has exactly two members",
        "A majority of two is two, so this bears no failure at all, and Talos refuses to upgrade either.";

    CONTROL_PLANE_CRASHES = Error "control-plane-crashes" "A part of the Kubernetes control plane keeps exiting",
        "Talos passes flags and files to the API server, controller manager and scheduler unchecked. Their complaint \
         is only in the log of a container that has exited. The controller manager and the scheduler also exit while \
         no API server answers, which is not reported.";

    API_UNREACHABLE = Error "api-unreachable" "The Kubernetes endpoint does not answer",
        "The API server starts once etcd is healthy, and a VIP is won in an etcd election. With both in order, the \
         endpoint's name, load balancer or route is what is left.";

    VIP_NOT_HELD = Error "vip-not-held" "No control plane holds the VIP",
        "A VIP on a link that does not exist raises no error. Link names differ between machines, and `eth0` is rare \
         on real ones.";

    CNI_NOT_RUNNING = Error "cni-not-running" "The nodes have no network plugin",
        "A kubelet reports NotReady until a CNI has written its config on that node. With `cni.name: none`, Talos \
         installs none, and `talosctl health` waits in vain up to 1.12.";

    SYSTEM_POD_FAILS = Error "system-pod-fails" "A pod of the CNI, kube-proxy or CoreDNS crashes or cannot start",
        "A Node is Ready as soon as a CNI config is on its disk, whether or not these pods run. Without them, pods get \
         no address, Services lead nowhere, or names do not resolve.";

    POD_SANDBOX_FAILS = Error "pod-sandbox-fails" "Pods stay in ContainerCreating with FailedCreatePodSandBox",
        "The kubelet calls the CNI plugin for each new pod, and the plugin needs its agent on that node. Flannel's \
         needs /run/flannel/subnet.env, which flanneld writes once it has started.";

    NODE_NOT_READY = Error "node-not-ready" "Kubernetes does not list a node as ready",
        "The message is its kubelet's, or says that the kubelet has stopped reporting.";

    KUBELET_CSR_PENDING = Warning "kubelet-csr-pending" "A kubelet waits for its serving certificate",
        "With certificate rotation on, the kubelet serves nothing until its request is approved, which Kubernetes \
         never does by itself. There are then no pod logs, and Talos cannot see its static pods.";

    DRAIN_BLOCKED = Warning "drain-blocked" "A node is cordoned while a disruption budget allows nothing",
        "A drain asks to evict each pod, and is refused for as long as that would break the pod's budget. With one \
         replica, that is for ever.";

    WAIT_TIMED_OUT = Error "wait-timed-out" "Something took longer than it may",
        "Every wait has a deadline, which `--timeout` replaces. Nothing is undone when one passes, and running the \
         command again carries on from there.";
}
