ichor_yaml::rules! {
    pub(crate) static RULES;

    MASQUERADE_SHARED = Error "masquerade-several-nodes" "Several nodes would all have the address 10.0.2.2",
        "Behind masquerade each machine knows only that address, and gives it to etcd and Kubernetes as its own. No \
         node can then reach another.";

    POD_NETWORK_QUORUM = Warning "pod-network-quorum" "Restarting most control planes at once would lose etcd's quorum",
        "On the pod network a machine gets a new address each time its VM starts. It tells the other etcd members, \
         which takes a quorum of those that stayed. If most of them moved, as when their one host reboots, there \
         is none. With the provider `kubevirt`, `ichor restore` with no file then rebuilds etcd from the newest member's \
         data. Under Cluster API it takes a snapshot and `talosctl bootstrap --recover-from`. A reboot from inside the guest keeps the address.";

    SERVICE_UNRESOLVED = Error "service-unresolved" "The nodes could not resolve the endpoint's name",
        "On the pod network the endpoint is a Service's name, which only the host cluster's DNS knows. Nodes get \
         that server from DHCP, unless their config names others.";
}
