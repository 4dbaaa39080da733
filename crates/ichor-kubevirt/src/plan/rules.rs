ichor_yaml::rules! {
    /// What the planner finds when it compares the spec with the host cluster.
    pub static RULES;

    DOMAIN_CLASH = Warning "domain-clash" "The cluster has the same DNS domain as its host cluster",
        "The cluster's own DNS answers for the whole domain, so its pods cannot resolve the host cluster's Services. \
         Nodes still can.";

    HOST_UNREAD = Warning "host-unread" "The host cluster could not be fully checked",
        "ichor reads the host cluster's subnets from its Nodes and ServiceCIDRs, which requires a ClusterRole. Without \
         one, it knows only the addresses of the objects in the namespace.";

    HOST_FORBIDS = Error "host-forbids" "This user lacks a permission on the host cluster",
        "ichor checks its permissions with the API server before it changes anything. Connecting to the nodes requires \
         `get` on `virtualmachineinstances/portforward`, which the `admin` and `edit` roles have.";

    VM_REJECTED = Error "vm-rejected" "The host cluster would reject a VirtualMachine",
        "ichor first sends each new or changed VM as a dry run, which is validated by KubeVirt's schema and webhooks. \
         An unknown field is an error, instead of being dropped.";

    DISK_TOO_SMALL = Error "disk-not-grown" "A node sees a smaller disk than the spec asks for",
        "On file storage, such as local-path or NFS, a VM's disk is a file in its volume. KubeVirt before 1.9 grows \
         that file to fill the volume only with the feature gate `ExpandDisks`.";
}
