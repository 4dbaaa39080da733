ichor_yaml::rules! {
    pub(super) static RULES;

    CONTROLLER_MISSING = Error "controller-missing" "KubeVirt, CDI or a Cluster API provider is not installed or not running",
        "Objects of its kinds are refused, or are stored and never acted on. Without `infraClusterSecretRef`, VMs are \
         made in the management cluster itself, which then needs KubeVirt and CDI.",
        recovery: Curable;

    NOT_RECONCILED = Error "not-reconciled" "No controller has acted on an object",
        "Cluster API first makes the Cluster the owner of what it refers to. A provider then adds its finalizer, and \
         only after that sets conditions. A control plane with a finalizer and no condition stops at its first step, \
         the lookup of its machine template.",
        recovery: Transient;

    ENDPOINT_PENDING = Error "endpoint-pending" "The cluster has no endpoint",
        "The KubeVirt provider makes the Service `<cluster>-lb`, and nothing else starts until that has an address. \
         With the type LoadBalancer it waits for an external one, which a host without a load balancer never gives.",
        recovery: Curable;

    MACHINES_NOT_MADE = Error "machines-not-made" "A control plane or deployment makes no Machines",
        "For each Machine, the controller copies the machine template and the config settings. The API server can \
         refuse those copies although it took the templates.",
        recovery: Transient;

    BOOTSTRAP_FAILED = Error "bootstrap-data-failed" "The bootstrap provider could not generate a config",
        "A patch does not apply, or `talosVersion` or `generateType` is wrong. No VM is made without the config. The \
         settings are copied into each Machine, so correct them and then delete the Machine.",
        recovery: Permanent;

    VM_FAILED = Error "vm-failed" "A VM cannot be made, or does not stay up",
        "KubeVirt or its webhook has reported an error, which the finding quotes. A machine template cannot be \
         changed: make a corrected one under a new name, and point the reference at it.",
        recovery: Curable;

    DISK_FAILED = Error "disk-not-ready" "A VM's disk is not provisioned, imported or cloned",
        "The VM starts only once all its DataVolumes have succeeded. The importer is a pod, which needs to reach the \
         image's URL and to have room for the unpacked image; it tries again for ever.",
        recovery: Curable;

    UNSCHEDULABLE = Error "vm-unschedulable" "No host can run a VM",
        "The VM's pod asks for its memory and some more, for the device `devices.kubevirt.io/kvm`, and for a host \
         that has its CPU model. A host that is itself a VM has that device only with nested virtualization.",
        recovery: Curable;

    POD_STUCK = Error "vm-pod-stuck" "A VM's pod is scheduled and does not start",
        "The kubelet waits without end for a Secret or volume that it cannot mount, for a network that it cannot \
         attach, or for an image that it cannot pull.",
        recovery: Curable;

    TALOS_UNREACHABLE = Error "talos-unreachable" "The control-plane provider cannot talk to Talos on a running VM",
        "It dials each machine's address on port 50000 with the cluster's credentials, and keeps the error in the \
         condition `MachinesBootstrapped`. An unknown authority means maintenance mode; a certificate for other \
         addresses means masquerade or overlapping subnets; a timeout means that there is no route.",
        recovery: Transient;

    GUEST_UNHEALTHY = Error "guest-unhealthy" "etcd was bootstrapped, and the control plane does not come up",
        "The host's part is done. What is left is inside the nodes: image pulls, DNS, the clock or the API server's \
         arguments; or the endpoint's Service leads to none of them.",
        recovery: Transient;

    NODE_UNMATCHED = Error "node-unmatched" "A Machine runs, and has no Node",
        "The control plane answers, and no Node has this Machine's provider ID. The node has not joined, or has \
         joined under a name other than its KubevirtMachine's.",
        recovery: Transient;

    WAITING = Warning "still-waiting" "An object waits for another",
        "That is normal while a cluster comes up. Where a cause is known, such waits are listed under it as its \
         symptoms.",
        recovery: Transient;

    NOT_SEEN = Info "host-not-seen" "Part of the host cluster could not be read",
        "The doctor only reads, and carries on without what is forbidden or does not answer. A cause may lie in what \
         it could not see.";
}
