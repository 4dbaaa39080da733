//! The rule that the doctor raises about KubeVirt manifests, and the provider about a spec.

ichor_yaml::rules! {
    pub static RULES;

    POD_NETWORK_QUORUM = Warning "pod-network-quorum" "Restarting most control planes at once would lose etcd's quorum",
        "On the pod network, a machine gets a new address each time its VM starts. It has to tell the other etcd \
         members, which needs a quorum of members that kept their addresses. If most of them changed address, for \
         example because their only host rebooted, there is no quorum. `ichor restore` with no file then rebuilds etcd \
         from the newest member's data. A reboot from inside the guest keeps the address.";
}
