ichor_yaml::rules! {
    /// The findings from checking which cluster owns an endpoint, a host or a machine.
    pub static RULES;

    FOREIGN_ENDPOINT = Error "foreign-endpoint" "The Kubernetes API at the endpoint belongs to another cluster",
        "A new node joins whichever cluster responds at its endpoint and takes that cluster's keys. Even if it does \
         not join, it claims the VIP. This happens when a project is copied and keeps its endpoint. ichor accepts the \
         API only if it has a certificate from this cluster's CA and lists a node whose config has this cluster's \
         name.";

    ETCD_NAME_TAKEN = Error "etcd-name-taken" "A new control plane would remove another from etcd",
        "etcd identifies a member by its hostname up to the first dot. Before a control plane node joins, it removes \
         any member with that name, even one that is running.";

    OTHER_HOST = Error "other-host" "The cluster was created in another host cluster or namespace",
        "`.ichor/` records the API server, CA and namespace where the cluster's machines were last seen. Anywhere \
         else, `up` would create a second cluster with the same keys, and `down` would leave the first one running.";

    CONTEXT_NOT_PINNED = Warning "context-not-pinned" "The spec depends on kubectl's current context",
        "The kubeconfig has several contexts, and the spec names none. Another checkout, with another current \
         context, would not find the cluster.";

    OWNER_UNPROVEN = Warning "owner-unproven" "`down` cannot verify who owns the VMs",
        "Each VM is marked with a fingerprint of the secrets that it was created with. Without a secrets file to \
         compare that with, `down` selects VMs by the cluster's name alone.";

    NODES_NOT_IN_SPEC = Error "running-nodes-not-in-spec" "`down` would leave nodes of the cluster running",
        "`down` resets only the nodes in the spec. Other nodes would keep running with the cluster's keys, and no \
         control plane would be left to list them. The usual cause is an outdated checkout.";

    DOWN_INCOMPLETE = Warning "down-incomplete" "Nodes of the cluster may be left after `down`",
        "Either the cluster has a node that is not in the spec and cannot be reset, or ichor cannot list the cluster's \
         nodes. A Talos node that was not reset still holds the cluster's keys.";
}
