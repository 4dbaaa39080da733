//! Every rule's code and explanation.

ichor_yaml::rules! {
    /// What can be wrong with one machine's config.
    pub static CONFIG_RULES;

    FILE_OUTSIDE_VAR = Error "file-outside-var" "A file is created outside /var",
        "Talos's root file system is read-only, and `op: create` works only under /var. Anywhere else the boot stops \
         before the kubelet and etcd start, and the node reboots after a while to fail again. Its API still takes a \
         corrected config. The exceptions are files directly in /etc/kubernetes/manifests, and \
         /etc/cri/conf.d/20-customization.part.",
        stage: Boot, recovery: Permanent;

    FILE_OPERATION = Error "file-operation" "A file has no operation that Talos knows",
        "`op` has no default, and is first looked at during the boot. Anything but `create`, `overwrite` and `append` \
         stops the boot before the kubelet and etcd start.",
        stage: Boot, recovery: Permanent;

    FILE_NOT_THERE = Warning "file-not-there" "A file under /var is overwritten or appended to",
        "`overwrite` and `append` stop the boot if the file does not exist, and /var is empty on a node that was just \
         installed or reset. `create` works whether or not the file is there.",
        stage: Boot, recovery: Permanent;

    ARGUMENT_DENIED = Error "argument-denied" "An extra argument is one that Talos reserves",
        "Talos sets each component's certificates, keys and kubeconfigs itself. When `extraArgs` names one of those, \
         it does not start that component at all, and says why only in its own log.",
        stage: Kubernetes, recovery: Permanent;

    ARGUMENT_REMOVED = Error "argument-removed" "An extra argument names what Kubernetes has removed",
        "Each release of Kubernetes drops some flags, feature gates and admission plugins. Talos passes them on all \
         the same, and the program exits at once, again and again. A gate is mostly dropped because its feature is \
         now always on.",
        stage: Kubernetes, recovery: Permanent;

    ARGUMENT_DASHES = Error "argument-dashes" "An extra argument is written with dashes",
        "Talos turns each key of `extraArgs` into `--key=value`. A key that already has dashes gives `----key`, on \
         which the program exits.",
        stage: ApiServer, recovery: Permanent;

    ARGUMENT_FILE_UNMOUNTED = Error "argument-file-unmounted" "An argument names a file that its pod cannot see",
        "The API server, controller manager and scheduler run as pods, which see only the files that Talos makes for \
         them and their `extraVolumes`. A file from `machine.files` is on the host. Without a volume the program \
         exits at once, again and again; for the API server that shows as a healthy etcd and a refused port 6443.",
        stage: ApiServer, recovery: Permanent;

    ARGUMENT_FILE_UNREADABLE = Error "argument-file-unreadable" "An argument names a file that its pod may not read",
        "Files from `machine.files` belong to root, and have mode 0 unless `permissions` says otherwise. The \
         control-plane pods run as other users with no capabilities, so the file must be readable by everyone.",
        stage: ApiServer, recovery: Permanent;

    SETTING_MISSING = Error "setting-missing" "A setting that Talos needs is missing",
        "Talos validates a config before it takes it, and refuses the whole of it when a section or document lacks a \
         field that has no default. Empty text counts as missing. A patch that adds a document must give all of its \
         required fields.",
        recovery: Permanent;

    SETTING_INVALID = Error "setting-invalid" "A setting has a value that Talos refuses",
        "The value has the right type, but is not among the words or in the range that this release of Talos allows, \
         so the node refuses the whole config. For a Talos newer than ichor knows, an unknown word is only a warning.",
        recovery: Permanent;

    SETTING_CONFLICT = Error "setting-conflict" "Two settings contradict each other",
        "Each is fine alone, and Talos refuses a config that has both. One of them may come from another patch or \
         from the generated config, since patches merge into what is there and remove nothing unasked.",
        recovery: Permanent;

    SETTING_REPEATED = Error "setting-repeated" "A name or slot is used twice in a list",
        "Patches append to most lists instead of replacing their items, so an entry that two patches give, or a patch \
         that is applied twice, ends up there twice. Talos refuses that where the entries must be told apart.",
        recovery: Permanent;

    SETTING_UNSUPPORTED = Error "setting-unsupported" "A setting is not allowed where it stands",
        "The field exists, but not for this kind of volume, link or CNI, or no longer in this release. Talos refuses \
         the config instead of ignoring the field.",
        recovery: Permanent;

    SETTING_WITHOUT_EFFECT = Warning "setting-without-effect" "A setting does nothing as written",
        "Talos takes the config with a warning, and the setting then matches or installs nothing.",
        recovery: Permanent;

    DEPRECATED = Warning "setting-deprecated" "A setting is deprecated",
        "It still works on this release, and `talosctl validate --strict` refuses it. A later release may ignore it.",
        recovery: Permanent;

    ADDRESS_SYNTAX = Error "address-syntax" "An address or subnet is malformed",
        "Each field takes one form: a bare address, an address with its prefix, or a host with its port. Numbers may \
         not have leading zeros. In a link document a default route has no `destination`, and `0.0.0.0/0` is refused.",
        recovery: Permanent;

    URL_SYNTAX = Error "url-syntax" "A URL is malformed",
        "A URL needs its scheme and a host, an IPv6 host needs square brackets, and some fields take only certain \
         schemes. The value is not quoted in the finding, because URLs often hold tokens.",
        recovery: Permanent;

    NAME_SYNTAX = Error "name-syntax" "A name has a form that Talos refuses",
        "Names become partition labels, link names, file names or Kubernetes objects, and each of those limits the \
         length and the characters. Some names are reserved for Talos's own use.",
        recovery: Permanent;

    IMAGE_SYNTAX = Error "image-syntax" "An image reference is malformed",
        "An image is a registry, a lower-case path and a tag or digest, with no scheme. Talos does not look at most \
         of them until it pulls, and then tries for ever. An empty part usually comes from a variable that had no \
         value.",
        recovery: Permanent;

    KEY_INVALID = Error "key-invalid" "A key or certificate is malformed",
        "WireGuard keys and the cluster secret are 32 bytes in base64. Documents hold certificates and private keys \
         as plain PEM text, while the main document and the secrets file hold base64 of that text: decode it when \
         moving one over.",
        recovery: Permanent;

    LABEL_SYNTAX = Error "label-syntax" "A label, annotation or taint is malformed",
        "Kubernetes limits the keys and values on a Node, and Talos applies the same limits before it takes a config. \
         A taint is written as its key, then an optional value, a colon and the effect.",
        recovery: Permanent;

    LABEL_RESTRICTED = Warning "label-restricted" "A worker may not give itself this label",
        "A worker labels its Node with its kubelet's credentials, and Kubernetes lets those set only a few keys under \
         `kubernetes.io` and `k8s.io`. Talos sends all its labels and annotations in one request, so none arrives.",
        recovery: Permanent;

    SELECTOR_INVALID = Error "selector-invalid" "A selector does not compile",
        "Disks, volumes and links are matched by an expression in the Common Expression Language, which must give \
         true or false. Text needs quotes, and sizes are unsigned numbers, written with `u`: `100u * GB`.",
        recovery: Permanent;

    DOCUMENT_CONFLICT = Error "document-conflict" "A field stands beside the document that replaces it",
        "From v1.12, settings move from the main document into documents of their own, and Talos refuses a config \
         that has a setting in both. Contract v1.14 generates those documents for nearly all of Kubernetes, so most \
         patches written for older releases conflict with it. A newer Talos still takes an older contract.",
        recovery: Permanent;

    DOCUMENT_REPEATED = Error "document-repeated" "Two documents define the same thing",
        "A document is identified by its kind and name, and all kinds of link share one set of names, as do VIPs and \
         mounted volumes. A bond's or VLAN's addresses belong in its own document, not in a `LinkConfig` of the same \
         name.",
        recovery: Permanent;

    HOSTNAME_CONFLICT = Error "hostname-conflict" "The hostname is set in two ways",
        "From contract v1.12 the generated config has a `HostnameConfig` document with `auto: stable`. Talos refuses \
         `machine.network.hostname` beside that document, and `hostname` in it unless `auto` is off. Older contracts \
         have `features.stableHostname`, which conflicts with the document in the same way.",
        recovery: Permanent;

    CONTROL_PLANE_ONLY = Error "control-plane-only" "A worker has a setting for control planes",
        "Talos refuses etcd's settings, Talos API access from Kubernetes, and the documents for control-plane \
         components on a worker. The usual cause is a patch that is applied to every node.",
        recovery: Permanent;

    CA_KEY_ON_WORKER = Error "ca-key-on-worker" "A worker holds the key of a certificate authority",
        "Whoever reads that worker's config could issue credentials for the whole cluster, so Talos refuses it. The \
         usual cause is a control plane's config in which only the type was changed.",
        recovery: Permanent;

    KUBELET_SETTING_PROTECTED = Error "kubelet-setting-protected" "A kubelet setting is one that Talos reserves",
        "Talos writes the kubelet's authentication, cgroups, port and paths itself, and refuses a config that \
         overrides them. Leave out `apiVersion` and `kind` too when copying from a KubeletConfiguration.",
        recovery: Permanent;

    KUBERNETES_VERSION = Error "kubernetes-version" "This Talos does not run that Kubernetes",
        "Each Talos release supports six Kubernetes releases, and reads the version from each image's tag. From v1.11 \
         a node refuses a config outside the range; `talosctl validate` does not look. Older nodes take it, and \
         refuse their next upgrade.",
        recovery: Permanent;

    BOND_OPTION = Error "bond-option" "A bond's options do not fit together",
        "Most bonding options exist in some modes only, and the mode is `balance-rr` unless it is given. Delays are \
         counted in checks of the link, so they need `miimon` and must be multiples of it.",
        recovery: Permanent;

    BOND_UNMONITORED = Warning "bond-unmonitored" "An 802.3ad bond does not say how to watch its links",
        "A bond takes a failed link out only when it checks the link, every `miimon` milliseconds. Talos warns when \
         that and the two delays are left out.",
        recovery: Permanent;

    LINK_MEMBER = Error "link-member" "A member of a bond or bridge is also used otherwise",
        "A member only carries its owner's frames. It can have one owner, and addresses, DHCP and the VIP go on the \
         owner.",
        recovery: Permanent;

    DNS_NEEDS_TIME = Warning "dns-needs-time" "All nameservers are encrypted",
        "Checking a nameserver's certificate needs the right time, and finding a time server by name needs a \
         nameserver. A machine whose clock is wrong waits for both.",
        recovery: Permanent;

    INSTALL_DISK_MISSING = Error "install-disk-missing" "No disk is named to install on",
        "A metal image runs from memory until it is told which disk to erase, and Talos does not pick one. A selector \
         beats a path when both are given.",
        stage: Install, recovery: Permanent;

    INSTALL_DISK_PATH = Error "install-disk-path" "The install disk is not the path of a whole disk",
        "The disk is opened by its path, such as /dev/sda or one under /dev/disk/by-id. Validation does not look at \
         it, so the installation fails after the config was accepted.",
        stage: Install, recovery: Permanent;

    INSTALLER_VERSION = Warning "installer-version" "The installer is for another release of Talos",
        "A machine runs whatever its installer image holds once it has rebooted, not what it was booted from. The \
         config was checked against a different release, and an older one refuses fields that it does not know.",
        stage: Install, recovery: Permanent;

    INSTALLER_UNPUBLISHED = Error "installer-unpublished" "The installer image does not exist",
        "From v1.14, installers come only from an Image Factory. A machine that is told to pull the old name tries \
         for ever, with its API closed.",
        stage: Install, recovery: Permanent;

    KERNEL_ARGS_REFUSED = Error "kernel-args-refused" "Kernel arguments are set while the image's own are in force",
        "From contract v1.12, `grubUseUKICmdline` is on: every boot loader takes the command line that is built into \
         the image. Talos refuses `extraKernelArgs` beside it, since they could have no effect.",
        recovery: Permanent;

    KERNEL_ARGS_IGNORED = Warning "kernel-args-ignored" "Kernel arguments may have no effect",
        "With systemd-boot the command line is part of the image, and the installer cannot add to it. That is so with \
         Secure Boot, and on every UEFI machine first installed with v1.10 or newer. Only GRUB takes \
         `extraKernelArgs`.",
        recovery: Permanent;

    EXTENSIONS_IGNORED = Warning "extensions-ignored" "Extensions in the config have no effect",
        "From v1.10 the installer no longer adds `machine.install.extensions`, and the machine boots without them. \
         Extensions must be built into the image.",
        recovery: Permanent;

    EXEMPTION_REPEATED = Error "exemption-repeated" "A Pod Security exemption is listed twice",
        "The generated config already exempts `kube-system`, and a patch appends to that list. Talos passes the \
         result on unread, and the API server exits on the duplicate: etcd is healthy and port 6443 stays closed.",
        stage: ApiServer, recovery: Permanent;

    AUDIT_POLICY = Error "audit-policy" "The audit policy is not one that can be loaded",
        "Validation takes any map. On the node, Talos decodes the policy strictly, and on an unknown field writes \
         none of the control plane's config files; the API server in turn exits on an unknown level or a policy \
         without rules. Elsewhere Kubernetes only warns about unknown fields, so a policy that worked there can fail \
         here.",
        stage: ApiServer, recovery: Permanent;

    MANIFEST_SYNTAX = Error "manifest-syntax" "An inline manifest is not Kubernetes YAML",
        "Validation treats the manifest as text. The control plane parses it after bootstrap, and one that fails \
         keeps Talos from applying its manifests. A file's name or a URL in place of the text has the same effect.",
        stage: Kubernetes, recovery: Permanent;

    CNI_MISSING = Warning "cni-missing" "Nothing installs a CNI",
        "Without a pod network every node stays NotReady, only pods on the host's network run, and health checks time \
         out. That is expected if you install one yourself right after bootstrap.",
        stage: Kubernetes, recovery: Permanent;

    KUBELET_CERTIFICATE_UNAPPROVED = Warning "kubelet-certificate-unapproved"
        "Nothing approves the kubelet's serving certificate",
        "With rotation on, the kubelet asks the cluster for its certificate, and Kubernetes does not approve such \
         requests by itself. Until something does, port 10250 answers with a TLS error, and there are no pod logs, \
         metrics or static pod statuses.",
        stage: Kubernetes, recovery: Permanent;

    DISCOVERY_REGISTRY = Warning "discovery-registry" "Discovery relies on the Kubernetes registry",
        "That registry has each node read every other Node with its kubelet's credentials, which Kubernetes forbids \
         from v1.32. Members that only it would have found go missing.",
        recovery: Permanent;

    CLUSTER_SUBNET_SYNTAX = Error "cluster-subnet-syntax" "A pod or service subnet is malformed",
        "The main document's subnets are not validated. The node fails to parse them later, and then cannot work out \
         its own address, so neither etcd nor the kubelet starts. Host bits are refused in `KubeNetworkConfig`; \
         elsewhere the range is not the one that it looks like.",
        recovery: Permanent;

    CLUSTER_SUBNET_SIZE = Error "cluster-subnet-size" "A pod or service subnet has a size that cannot work",
        "Each node gets a /24 of the pod subnet, or a /64 with IPv6, unless told otherwise, and the controller \
         manager exits if it cannot divide the subnet so. The service subnet must hold the DNS address, its tenth. \
         `KubeNetworkConfig` and older Kubernetes releases also limit it to 20 host bits.",
        recovery: Permanent;

    CLUSTER_SUBNET_FAMILIES = Error "cluster-subnet-families"
        "The pod and service subnets are not one or two matching stacks",
        "Kubernetes takes one subnet, or one of each IP version, and its components exit on anything else. A Service \
         of one version reaches only pods that have an address of that version.",
        recovery: Permanent;

    CLUSTER_SUBNET_OVERLAP = Error "cluster-subnet-overlap" "The pod or service subnet overlaps another network",
        "An address cannot be both a pod's and a Service's. Where the machine's own network holds one of these \
         subnets, the cluster works, but hosts of that network inside the subnet cannot be reached from it. The \
         default service subnet runs from 10.96.0.0 to 10.111.255.255.",
        recovery: Permanent;

    ADDRESS_IN_CLUSTER_SUBNET = Error "address-in-cluster-subnet"
        "A machine's address lies in the pod or service subnet",
        "Talos takes every address in those subnets for Kubernetes's own, and passes over it when choosing the node's \
         address. With no other, etcd waits for ever and the kubelet never starts, although bootstrap succeeds. A VIP \
         or endpoint there competes with pods or Services for its address.",
        recovery: Permanent;

    ADDRESS_WITHOUT_PREFIX = Error "address-without-prefix" "An address has no prefix",
        "In the main document a bare address means /32, or /128. The machine then has no route to its neighbours, and \
         the kernel refuses a route through the gateway, so it vanishes when the config is applied.",
        recovery: Permanent;

    ADDRESS_NOT_A_HOST = Warning "address-not-a-host" "An address is its subnet's first or last",
        "Those two name the subnet itself and its broadcast, and many hosts and routers will not talk to them. \
         Usually the subnet was written where the machine's address belongs.",
        recovery: Permanent;

    GATEWAY_OUTSIDE_SUBNET = Error "gateway-outside-subnet" "The gateway is not on the link's subnet",
        "The kernel adds a route only if its gateway is a neighbour on that link: in the subnet of an address or a \
         lease, behind a route with no gateway, or link-local in IPv6. Talos logs the refusal and carries on. That \
         is an error where it leaves no IPv4 default route: the machine then answers its neighbours, but pulls no \
         image and gets no time. Any other route is merely missing.",
        recovery: Permanent;

    GATEWAY_IS_NODE = Error "gateway-is-node" "The gateway is the machine itself",
        "A route through the machine's own address treats every destination as a neighbour, so nothing beyond the \
         subnet answers. If the address is right for the router, the machine is taking it from the router.",
        recovery: Permanent;

    NO_ADDRESS = Error "no-address" "Nothing gives the machine an address",
        "Talos runs DHCP on every link until the config says otherwise. One link document of any kind ends that for \
         all links, and listing an interface in the main document ends it for that one. A patch that only sets an MTU \
         or makes a bond thus takes the machine off the network.",
        recovery: Permanent;

    NO_DEFAULT_ROUTE = Warning "no-default-route" "The machine has static addresses and no default route",
        "With DHCP off, nothing else brings a route. The machine reaches only its own subnets, so registries, time \
         servers and nameservers must all be there.",
        recovery: Permanent;

    LINK_UNDEFINED = Warning "link-undefined" "A document names a link that is not there",
        "A `LinkConfig` configures a link and does not create or rename one. A name must be a device's, an alias from \
         a `LinkAliasConfig`, or that of a bond, bridge or VLAN in this config. Talos waits for any other to appear, \
         without a word.",
        recovery: Permanent;

    VIP_ON_WORKER = Error "vip-on-worker" "A worker has a VIP",
        "The holder of a VIP is elected through etcd, which only control planes run. Talos refuses `vip` in a \
         worker's main document; a VIP document is accepted, and does nothing.",
        stage: Endpoint, recovery: Permanent;

    VIP_LINK_UNDEFINED = Error "vip-link-undefined" "The VIP is on a link that is not there",
        "Talos does not check the link's name. No node ever holds the address, so the endpoint is unreachable \
         although each control plane answers on its own.",
        stage: Endpoint, recovery: Permanent;

    VIP_OUTSIDE_SUBNET = Error "vip-outside-subnet" "The VIP is not on its link's subnet",
        "The holder announces the VIP to its neighbours on the link. Clients look there only for addresses of that \
         subnet, and send all others to the router, which does not know it.",
        stage: Endpoint, recovery: Permanent;

    VIP_IN_USE = Error "vip-in-use" "The VIP is already somebody's address",
        "Whichever control plane wins the election adds the address to its link, and removes it on losing. Two hosts \
         then answer for one address, and the machine or the router that owns it is cut off.",
        stage: Endpoint, recovery: Permanent;

    SUBNET_FILTER_UNMATCHED = Error "subnet-filter-unmatched" "A list of subnets matches no address of the machine",
        "The kubelet's `validSubnets` and etcd's `advertisedSubnets` choose among the machine's addresses. When none \
         is left, that service waits for one and never starts.",
        recovery: Permanent;

    ETCD_ADDRESS_AMBIGUOUS = Info "etcd-address-ambiguous"
        "A control plane on several networks does not say which is etcd's",
        "etcd advertises one address, the first in Talos's order. If the other control planes cannot reach that \
         network, the second member never joins or stays a learner.";

    ENDPOINT_SCHEME = Error "endpoint-scheme" "The cluster's endpoint is not https",
        "Talos takes any scheme, and the kubelets then speak it to an API server that only serves TLS. No node \
         registers.",
        stage: Endpoint, recovery: Permanent;

    ENDPOINT_PORT = Error "endpoint-port" "The cluster's endpoint has the wrong port",
        "A URL without a port means 443, and the API server listens on 6443. A VIP or a node's own address forwards \
         nothing, so the port must be the API server's. Behind a load balancer any port may be right, and this is \
         only a warning; writing `:443` settles it.",
        stage: Endpoint, recovery: Permanent;

    HOSTNAME_INVALID = Error "hostname-invalid" "The hostname is not a DNS name",
        "The part before the first dot may have 63 characters and the whole 253; Talos cannot set a longer name. It \
         drops or replaces other characters to name the Kubernetes Node, which then differs from the hostname.",
        recovery: Permanent;

    NAMESERVER_INVALID = Error "nameserver-invalid" "A nameserver is not an IP address",
        "Talos skips such an entry without refusing the config, and falls back on DHCP's nameservers or public ones. \
         Where those are out of reach, no image is pulled and the clock is never set.",
        recovery: Permanent;

    FIREWALL_CLOSES_PORT = Warning "firewall-closes-port" "The firewall closes a port that the cluster needs",
        "With `ingress: block`, only what a `NetworkRuleConfig` allows gets in. Talos makes no exception for its own \
         API, so applying such a config locks you out of the machine.",
        recovery: Permanent;
}
