ichor_yaml::rules! {
    /// What the planner finds when it holds the spec against the host of its virtual machines.
    pub static HOST_RULES;

    NAME_TAKEN = Error "name-taken" "An object that is not ours has a name that the cluster needs",
        "ichor marks what it makes, with metadata or with labels. It never changes or deletes \
         an object without that mark.";

    OTHER_SECRETS = Error "other-secrets" "The machines of this name were made with other secrets",
        "On a host, a cluster is known by its name. Each machine's mark also has a fingerprint of the secrets, so \
         that two projects which chose one name do not change or delete each other's machines.";

    SUBNET_CLASH = Error "subnet-clash" "The cluster's subnet overlaps another network on the host",
        "A hypervisor starts a network that partly overlaps another, and packets then go the wrong way. The default \
         subnet follows from the cluster's name, and knows nothing of the host. In a host cluster, Talos ignores a node \
         address inside its own pod or service subnets, and its own Services hide the host's.";

    HOST_LACKS = Error "host-lacks" "The host lacks something that the spec needs",
        "A pool, network, bridge or storage class that the spec names must exist, since ichor does not manage it. Each \
         architecture needs its QEMU, and UEFI its firmware. A host cluster needs the operators that run its VMs.";

    NO_KVM = Warning "no-kvm" "The host has no KVM for these machines, so they are emulated",
        "An emulated machine is ten or more times slower. Talos boots, but etcd may miss its deadlines.";

    HOST_MEMORY = Error "host-memory" "The host has too little memory",
        "A machine takes memory as it first uses it, so a host that is short starts every one and kills some later. \
         Asking for more than the host has is an error; asking for more than is free now is a warning.";

    HOST_SPACE = Error "host-space" "The storage pool has too little space",
        "Disks grow as they are written, and a machine whose disk cannot grow is paused. A new node soon holds about \
         2 GiB of container images.";

    IMAGE_MISSING = Error "image-missing" "The file in `image.source` does not exist",
        "The path is relative to the spec. The file is needed only to make a machine.";

    VM_FIXED = Error "vm-fixed" "A virtual machine cannot be changed like this",
        "Processors and memory can change, and disks can grow or be added. A disk cannot shrink, since its file \
         systems cannot. The network, the address, the pool, the architecture and the firmware stay as they were made.";

    LEFT_IN_PLACE = Warning "left-in-place" "Something that ichor made is left where it is",
        "Without `--prune`, `up` deletes no machine that the spec no longer names, and it never deletes one disk of a \
         machine. `down` deletes them all, but keeps a network that somebody else's machine is plugged into.";
}
