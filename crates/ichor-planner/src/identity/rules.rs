ichor_yaml::rules! {
    /// What the planner finds when it asks whose a thing is.
    pub static RULES;

    FOREIGN_ENDPOINT = Error "foreign-endpoint" "The Kubernetes API at the endpoint is another cluster's",
        "A new node joins whatever answers at its endpoint and takes its keys, and claims the VIP even if it does \
         not. This happens when a project is copied and keeps its endpoint. The API is this cluster's only if it has \
         a certificate from this cluster's CA and lists a node whose config has this cluster's name.";

    ETCD_NAME_TAKEN = Error "etcd-name-taken" "A new control plane would remove another from etcd",
        "etcd knows a member by its host name up to the first dot. A control plane that joins first removes the \
         member of that name, even one that is running.";

    OTHER_HOST = Error "other-host" "The cluster was made in another host cluster or namespace",
        "`.ichor/` records the API server, CA and namespace in which the cluster's machines were last seen. Anywhere \
         else, `up` would make a second cluster with the same keys, and `down` would leave the first one running.";

    CONTEXT_NOT_PINNED = Warning "context-not-pinned" "The spec follows kubectl's current context",
        "The kubeconfig has several contexts, and the spec names none. Another checkout, with another current \
         context, would not find the cluster.";

    OWNER_UNPROVEN = Warning "owner-unproven" "`down` cannot check whose the machines are",
        "Each machine's mark has a fingerprint of the secrets that it was made with. With no secrets file to compare \
         that with, `down` goes by the cluster's name alone.";

    NODES_NOT_IN_SPEC = Error "running-nodes-not-in-spec" "`down` would leave nodes of the cluster running",
        "`down` resets the nodes of the spec. Others would run on with the cluster's keys, and with no control plane \
         left to list them. The usual cause is a checkout that is behind.";

    DOWN_INCOMPLETE = Warning "down-incomplete" "Nodes of the cluster may be left after `down`",
        "The cluster lists a node that the spec does not name and that cannot be reset, or it cannot be asked for its \
         nodes. A Talos node that was not reset still holds the cluster's keys.";
}
