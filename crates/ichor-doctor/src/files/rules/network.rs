ichor_yaml::rules! {
    pub(super) static RULES;

    INTERFACE_INVALID = Error "vm-network-invalid" "A VM's interfaces or networks are refused, or it has none",
        "Interfaces and networks pair up by name, and each interface has one binding. There is at most one pod \
         network, which alone allows masquerade, and which the KubeVirt resource may close to bridges.",
        recovery: Permanent;

    MASQUERADE = Error "masquerade" "Behind masquerade, every node has the same address",
        "Each VM sees only 10.0.2.2, and gives that to etcd, to the kubelet and to its certificate. Nodes that try to \
         reach each other reach themselves. Cluster API fails even with one node, since it dials the pod's address, \
         which the certificate lacks. A single node that you configure yourself works.",
        recovery: Permanent;

    PORT_NOT_FORWARDED = Error "port-not-forwarded" "A port that Talos needs does not reach the VM",
        "A `ports` list on a masquerade interface forwards only those ports. A Service forwards only its own, each to \
         its `targetPort`. The Talos API is on 50000 and the Kubernetes API on 6443.",
        recovery: Permanent;

    CERTIFICATE_NAMES = Error "talos-certificate-names" "The Talos API is dialled at an address that it does not certify",
        "Its certificate holds the node's own addresses, its hostname and `machine.certSANs`. A Service's address is \
         never the node's own, and behind masquerade neither is the pod's. `talosctl gen config` adds the endpoint only \
         to the API server's list. `apply-config --insecure` checks nothing, so it works and every later call fails.",
        recovery: Permanent;

    HOST_OVERLAP = Warning "host-subnet-overlap" "The guest's pod or service subnet is also the host cluster's",
        "Talos ignores a node address inside its own subnets, so a VM that is bridged to the host's pod network is \
         left with none, and etcd and the kubelet never start. The guest also captures traffic for the host's Services, \
         its DNS among them. Talos's defaults, 10.244.0.0/16 and 10.96.0.0/12, are those of most hosts.",
        recovery: Permanent;

    DNS_DOMAIN = Info "dns-domain-shared" "The guest has the host cluster's DNS domain",
        "The guest's DNS answers for all of cluster.local, so its pods cannot resolve the host's Services.";

    POD_NETWORK_SETTING = Error "pod-network-setting" "A network setting cannot work on the pod network",
        "The host's CNI gives the VM one address and its MTU, through KubeVirt's DHCP, and carries traffic for no \
         other address. A VIP or a static address needs a Multus network.",
        recovery: Permanent;

    LINK_ABSENT = Warning "vm-link-absent" "The config names a link that the VM does not have",
        "On the `nocloud` and `openstack` images the links are eth0, eth1 and so on. Talos waits without a word for a \
         link of any other name or MAC, and the address or VIP on it never appears.",
        recovery: Permanent;

    SELECTS_NOTHING = Error "service-selects-nothing" "A Service selects none of the VMs",
        "A Service selects pods. A VM's pod has the labels under `spec.template.metadata`, and `vm.kubevirt.io/name`; \
         those on the VirtualMachine itself do not reach it.",
        stage: Endpoint, recovery: Permanent;

    SELECTS_WORKERS = Error "service-selects-workers" "A Service for control planes also selects workers",
        "Workers serve neither the Kubernetes API nor certificates, so a share of all connections is refused. They do \
         serve the Talos API, but forward no call to another node.",
        stage: Endpoint, recovery: Permanent;

    POLICY_BLOCKS = Warning "network-policy-blocks" "A NetworkPolicy closes a port that the nodes need",
        "Once a policy selects a VM's pod, only what some policy allows gets in. Nodes reach each other on 2380, 6443, \
         10250, 50000 and 50001, and on the port of their CNI.",
        recovery: Permanent;
}
