ichor_yaml::rules! {
    /// The findings from checking the spec against the host of its virtual machines.
    pub static HOST_RULES;

    NAME_TAKEN = Error "name-taken" "An object that ichor did not create has a name that the cluster needs",
        "ichor marks the objects that it creates, with metadata or labels. It never changes or deletes an object \
         without that mark.";

    OTHER_SECRETS = Error "other-secrets" "The VMs with this cluster's name were created with other secrets",
        "On a host, a cluster is identified by its name. Each VM is also marked with a fingerprint of the secrets, so \
         that two projects with the same name do not change or delete each other's VMs.";

    SUBNET_CLASH = Error "subnet-clash" "The cluster's subnet overlaps another network on the host",
        "A hypervisor will start a network that partly overlaps another, and packets are then misrouted. The default \
         subnet is derived from the cluster's name, without checking the host. In a host cluster, Talos ignores a node \
         address that is inside its own pod or service subnets, and the guest cluster's Services hide the host's.";

    HOST_LACKS = Error "host-lacks" "The host lacks something that the spec needs",
        "A pool, network, bridge or storage class that the spec names must already exist, because ichor does not \
         manage it. Each architecture needs its QEMU binary, and UEFI needs its firmware. A host cluster needs the \
         operators that run VMs.";

    NO_KVM = Warning "no-kvm" "The host has no KVM for these machines, so they are emulated",
        "An emulated VM is at least ten times slower. Talos boots, but etcd may time out.";

    HOST_MEMORY = Error "host-memory" "The host has too little memory",
        "A VM's memory is allocated on first use, so a host with too little memory starts every VM and kills some \
         later. Requesting more than the host's total memory is an error. Requesting more than is currently free is a \
         warning.";

    HOST_SPACE = Error "host-space" "The storage pool has too little space",
        "Disks are thin-provisioned, and a VM is paused if its disk cannot grow. A new node soon holds about 2 GiB of \
         container images.";

    IMAGE_MISSING = Error "image-missing" "The file in `image.source` does not exist",
        "The path is relative to the spec. The file is needed only to create a VM.";

    VM_FIXED = Error "vm-fixed" "This VM setting cannot be changed in place",
        "CPUs and memory can change, and disks can grow or be added. A disk cannot shrink, because its file systems \
         cannot. The network, address, storage pool, architecture and firmware are fixed when the VM is created.";

    LEFT_IN_PLACE = Warning "left-in-place" "Something that ichor created is not deleted",
        "Without `--prune`, `up` does not delete a VM that is no longer in the spec, and it never deletes an \
         individual disk of a VM. `down` deletes all of them, but keeps a network that another VM is attached to.";
}
