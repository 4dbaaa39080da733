ichor_yaml::rules! {
    pub(crate) static RULES;

    MASQUERADE_SHARED = Error "masquerade-several-nodes" "Several nodes would all have the address 10.0.2.2",
        "Behind masquerade each machine knows only that address, and gives it to etcd and Kubernetes as its own. No \
         node can then reach another.";

    SERVICE_UNRESOLVED = Error "service-unresolved" "The nodes could not resolve the endpoint's name",
        "On the pod network the endpoint is a Service's name, which only the host cluster's DNS knows. Nodes get \
         that server from DHCP, unless their config names others.";
}
