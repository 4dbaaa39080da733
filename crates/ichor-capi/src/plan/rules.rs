ichor_yaml::rules! {
    /// The findings from checking the spec against a Cluster API management cluster.
    pub static RULES;

    PROVIDER_MISSING = Error "capi-not-installed" "Cluster API or one of its providers is not installed, or is not \
        running",
        "Four controllers are needed: Cluster API's core controller, the KubeVirt infrastructure provider, and Talos's \
         bootstrap and control-plane providers. If any one is missing, the objects are rejected or are never \
         reconciled.";

    PROVIDER_MISMATCH = Error "capi-version-mismatch" "A Cluster API provider's version is incompatible with the \
        cluster",
        "The bootstrap provider generates configs with the Talos library that it was built with, so it must be at \
         least as new as `talos.contract`. Talos's providers also need Cluster API to serve v1beta1.";

    INFRA_SECRET_MISSING = Error "capi-infra-secret" "The controllers have no kubeconfig for the `infraCluster`",
        "The KubeVirt provider creates the VMs with its own kubeconfig, which it reads from a Secret. ichor does not \
         copy your kubeconfig there, because it may grant too much, or need a program that the controller does not \
         have.";

    VERSION_JUMP = Error "capi-version-jump" "The rollout would downgrade, or skip a Kubernetes minor version",
        "Old and new machines run side by side during a rollout. Kubernetes supports that only for an upgrade by one \
         minor version, control planes first, and the control-plane provider does not check it. To proceed anyway, \
         waive this rule.";

    SURPLUS = Warning "capi-surplus" "The cluster has more machines than the spec asks for",
        "Lowering `count` or removing a pool deletes machines and their disks, so ichor does it only with `--prune`.";

    NOT_OURS_TO_DO = Error "capi-controllers-own" "This is done by Cluster API's controllers, not by ichor",
        "The controllers bootstrap etcd, and create and replace machines. To have a machine replaced, delete its \
         Machine object.";
}
