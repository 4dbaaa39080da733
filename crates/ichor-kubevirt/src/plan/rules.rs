ichor_yaml::rules! {
    /// What the planner finds when it compares the spec with the host cluster.
    pub static RULES;

    DOMAIN_CLASH = Warning "domain-clash" "The cluster has its host's DNS domain",
        "The cluster's own DNS answers for the whole domain, so its pods never get to ask the host's. Nodes still do.";

    HOST_UNREAD = Warning "host-unread" "The host could not be checked in full",
        "A host's subnets are read from its Nodes and ServiceCIDRs, which takes a ClusterRole. Without one, only the \
         addresses of what is in the namespace are known.";

    HOST_FORBIDS = Error "host-forbids" "This user lacks a permission on the host cluster",
        "ichor asks the API server what it may do before it changes anything. Reaching the nodes takes `get` on \
         `virtualmachineinstances/portforward`, which the roles `admin` and `edit` have.";

    VM_REJECTED = Error "vm-rejected" "The host would refuse a VirtualMachine",
        "Each new or changed machine is first sent as a dry run, which meets KubeVirt's schema and its webhooks. An \
         unknown field is an error, rather than dropped.";

    DISK_TOO_SMALL = Error "disk-not-grown" "A node sees a smaller disk than the spec gives it",
        "On file storage, such as local-path or NFS, a VM's disk is a file in its volume. KubeVirt before 1.9 grows \
         that file to fill the volume only with the feature gate `ExpandDisks`.";
}
