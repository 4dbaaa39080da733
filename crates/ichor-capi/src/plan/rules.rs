ichor_yaml::rules! {
    /// What the planner finds when it holds the spec against a Cluster API management cluster.
    pub static RULES;

    PROVIDER_MISSING = Error "capi-not-installed" "Cluster API or one of its providers is not installed, or does not run",
        "Four controllers share the work: Cluster API's own, the KubeVirt infrastructure provider, and Talos's bootstrap \
         and control-plane providers. Without any one of them the objects are refused, or wait for ever.";

    PROVIDER_MISMATCH = Error "capi-version-mismatch" "A Cluster API provider's version does not suit the cluster",
        "The bootstrap provider generates configs with the Talos library that it was built with, so it must be at least \
         as new as `talos.contract`. Talos's providers also need Cluster API to serve v1beta1.";

    INFRA_SECRET_MISSING = Error "capi-infra-secret" "The controllers have no kubeconfig for the `infraCluster`",
        "The KubeVirt provider makes the machines with a kubeconfig of its own, from a Secret. ichor does not copy yours \
         there: it may grant too much, or need a program that the controller lacks.";

    VERSION_JUMP = Error "capi-version-jump" "The rollout would downgrade, or skip a Kubernetes minor version",
        "Old and new machines run side by side during a rollout. Kubernetes supports that for one minor version upward, \
         control planes first, and the control-plane provider does not check it. Waive this to go ahead.";

    SURPLUS = Warning "capi-surplus" "The cluster has more machines than the spec counts",
        "A smaller `count`, or a pool that is gone, deletes machines and their disks. That is done only with `--prune`.";

    NOT_OURS_TO_DO = Error "capi-controllers-own" "Cluster API's controllers do this, and ichor does not",
        "They bootstrap etcd, and make and replace machines. To have one replaced, delete its Machine object.";
}
