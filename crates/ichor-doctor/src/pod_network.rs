//! The rule that the doctor raises about KubeVirt manifests, and the provider about a spec.

ichor_yaml::rules! {
    pub static RULES;

    POD_NETWORK_QUORUM = Warning "pod-network-quorum" "Restarting most control planes at once would lose etcd's quorum",
        "On the pod network a machine gets a new address each time its VM starts. It tells the other etcd members, \
         which takes a quorum of those that stayed. If most of them moved, as when their one host reboots, there \
         is none. `ichor restore` with no file then rebuilds etcd from the newest member's data. \
         A reboot from inside the guest keeps the address.";
}
