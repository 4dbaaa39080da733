ichor_yaml::rules! {
    pub(crate) static RULES;

    MASQUERADE_SHARED = Error "masquerade-several-nodes" "Several nodes would all have the address 10.0.2.2",
        "With masquerade, each VM sees only that address, and advertises it to etcd and Kubernetes as its own. The \
         nodes then cannot reach each other.";

    SERVICE_UNRESOLVED = Error "service-unresolved" "The nodes could not resolve the endpoint's name",
        "On the pod network, the endpoint is a Service name that only the host cluster's DNS can resolve. Nodes get \
         that DNS server from DHCP, unless their config sets other name servers.";
}
