//! The rules about a spec, and about its nodes taken together.

use ichor_yaml::Rule;

pub use crate::check::vm::{VM_TOO_SMALL, VM_UNFIT};

/// Every rule that can be applied without a network, apart from the providers' own.
pub fn all_rules() -> impl Iterator<Item = &'static Rule> {
    use ichor_talos_config::{CONFIG_RULES, PATCH_RULES, SCHEMATIC_RULES, SECRETS_RULES};
    [ichor_yaml::RULES, ichor_sops::RULES, RULES, SECRETS_RULES, SCHEMATIC_RULES, PATCH_RULES, CONFIG_RULES]
        .into_iter()
        .chain([crate::check::vm::RULES])
        .flatten()
        .chain(crate::addons::rules::RULES)
        .copied()
}

ichor_yaml::rules! {
    /// What can be wrong with a spec, or between its nodes.
    pub static RULES;

    UNKNOWN_KEY = Error "spec-unknown-key" "The spec has a key that ichor does not know",
        "A misspelt or misplaced key would otherwise do nothing, in silence. Talos's own fields go in a patch.";

    MISSING_KEY = Error "spec-missing-key" "The spec lacks a key that has no default",
        "A spec needs `version`, `name`, `provider`, `talos.version`, `kubernetes.version` and `pools`. A pool needs \
         a `role`, and `nodes` or a `count`.";

    INVALID_VALUE = Error "spec-invalid-value" "A value in the spec has the wrong form",
        "`ichor schema` prints what each key takes, in a form that editors can check as you type.";

    CONFLICT = Error "spec-conflict" "Two keys of the spec exclude each other",
        "Only one of the two can take effect. To drop a key that a node inherits, set it to `null` nearer the node.";

    UNSUPPORTED = Error "spec-unsupported" "The spec asks for something that this release does not do",
        "The key or value is reserved for a feature that this release of ichor lacks.";

    NO_EFFECT = Warning "spec-no-effect" "A key or a value has no effect",
        "`cpus`, `memory`, `disk` and `image.source` describe virtual machines that ichor makes. With `metal`, the \
         machines exist already. On a host cluster's pod network the host gives the addresses, and there is no VIP. \
         With any provider, a folder with no patch in it does nothing, and so does a label with no value.";

    TOO_LARGE = Error "spec-too-large" "The spec is past a limit",
        "A cluster may have 5,000 nodes, as in Kubernetes. Variables may stand for 16 MiB on one node and 256 MiB in \
         all, counting 64 bytes for each value, and may nest 128 levels deep.";

    VARIABLE_UNKNOWN = Error "variable-unknown" "A variable has no value",
        "`${{ vars.x }}` comes from `varsFrom` and `vars`, `${{ env.X }}` from the environment, and `${{ node.x }}` \
         from the node. An unknown one is never taken as empty. Write `$${{` for a literal `${{`.";

    VARIABLE_EMPTY = Error "variable-empty" "An environment variable is empty",
        "A CI system gives an empty variable for a secret that is not defined, and so does a shell for a command that \
         failed. Talos reads an empty password or passphrase as none, so the next `ichor up` would remove it.";

    FILE_EMPTY = Error "file-empty" "A file that the spec names is empty",
        "A full disk or a failed `command > file` leaves an empty file. Taking it as it is would remove all that the \
         file used to set. A file that holds only comments is empty on purpose, and is accepted.";

    VARIABLE_INVALID = Error "variable-invalid" "A variable cannot be used like this",
        "A variable is a dotted name between `${{` and `}}`, with no operators. It cannot depend on itself, and a \
         list or map can only replace a whole value. Write `$${{` for a literal `${{`.";

    PLACEHOLDER_AS_SECRET = Error "placeholder-as-secret" "A placeholder stands where a secret belongs",
        "ichor fills in only `${{ ... }}`, and only in the spec, patches and helm values. `${VAR}`, `op://...`, \
         `ref+vault://...` and `{{ ... }}` would reach the cluster as the password itself, and so would `${{ ... }}` in a \
         manifest. Scripts, and variables that a chart's values give to its pods, are left alone.";

    WAIVER_UNKNOWN = Error "waiver-unknown" "A waiver names no rule",
        "A waiver takes the code that a finding shows in brackets. One that names no rule would waive nothing.";

    SECRETS_MISSING = Error "secrets-missing" "The secrets bundle does not exist",
        "The bundle holds the cluster's certificate authorities. A running cluster accepts no others, so a lost \
         bundle must be restored rather than made anew.";

    CONTRACT_INVALID = Error "contract-invalid" "The contract does not suit the Talos version",
        "The contract sets the shape of the machine config. A node reads the shapes of its own release and older \
         ones, and refuses newer ones.",
        recovery: Permanent;

    TALOS_NEWER = Warning "talos-newer" "Talos is newer than ichor knows",
        "Fields and documents that ichor has not heard of pass with a warning, and the Kubernetes version is not \
         checked against it.";

    NEEDS_NEWER_TALOS = Error "setting-needs-newer-talos" "A setting needs a newer Talos than the node runs",
        "Node annotations came with Talos 1.8. Selecting a link by the address in its hardware came with 1.9; before \
         that, a bond's members cannot be told apart by MAC, because they all take the bond's.";

    NO_CONTROL_PLANE = Error "no-control-plane" "The cluster has no control plane",
        "Control planes run etcd and the Kubernetes API, and issue the workers' certificates.";

    EVEN_CONTROL_PLANES = Warning "even-control-planes" "The number of control planes is even",
        "etcd needs more than half of its members. An even number survives no more failures than one fewer would, \
         and two survive none.",
        recovery: Permanent;

    NO_SHARED_ENDPOINT = Error "no-shared-endpoint" "Several control planes share no endpoint",
        "The endpoint is written into every node's config and into service-account tokens. If it is one control \
         plane's own address, clients lose the API with that machine.";

    ENDPOINT_UNSERVED = Warning "endpoint-unserved" "Nothing in the cluster answers at the endpoint",
        "The API server listens on the control planes and their VIP. Any other address needs a load balancer.";

    CONTROL_PLANE_DHCP = Warning "control-plane-dhcp" "A control plane takes its address from DHCP",
        "etcd members know each other by address. If a lease changes, that member drops out, and ichor dials the \
         wrong machine. A reservation in the DHCP server is as good as a static address.";

    ADDRESS_MISSING = Error "address-missing" "A node has no address to dial",
        "ichor reaches a node at its `address`, or else at the first static address that a patch gives it.";

    NODE_UNADDRESSED = Error "node-unaddressed" "A node would end up with no address",
        "With `link.dhcp` off, only `network.subnet` or a patch gives the node an address. A VIP is no substitute: it \
         appears only once etcd is running.";

    ADDRESS_NOT_ASSIGNED = Error "address-not-assigned" "A node is dialled at an address that it will not have",
        "Once configured, the node answers only at the addresses that its config gives it. It can still work \
         through NAT, or on a link that the config leaves to DHCP.";

    OUTSIDE_SUBNET = Error "address-outside-subnet" "An address is not in the node subnet",
        "With `network.subnet`, each `address` is static and takes its prefix and gateway from the subnet. A node \
         that lives elsewhere needs `link: {dhcp: true}`, or a patch that gives it its address.";

    DUPLICATE_ADDRESS = Error "duplicate-address" "One address is used twice",
        "Two holders of one address answer in turn, so connections fail at random, and one node's config could \
         reach another.",
        recovery: Permanent;

    DUPLICATE_HARDWARE = Error "duplicate-hardware" "Two nodes name the same hardware",
        "A MAC address, UUID or fingerprint belongs to one machine. Under `defaults` or a pool, a MAC is inherited \
         by every node.",
        recovery: Permanent;

    DUPLICATE_HOSTNAME = Error "duplicate-hostname" "Two nodes have the same name",
        "Kubernetes and etcd know a node by its host name, up to the first dot. Two with one name overwrite each \
         other's Node object.",
        recovery: Permanent;

    NODE_IN_CLUSTER_SUBNET = Error "node-in-cluster-subnet" "A node's leased address is in the pod or service range",
        "Talos ignores node addresses in those ranges, so etcd and the kubelet wait for ever for one. The default \
         service range spans 10.96.0.0 to 10.111.255.255.";

    ADDRESS_FAMILY = Error "address-family" "A node has no address in the family of the service range",
        "The kubelet takes its node address from the family of the service range, and waits until there is one.";

    VIP_UNUSED = Warning "vip-unused" "No control plane is given the VIP",
        "With `auto.link` off, `network.vip` only sets the default endpoint. A patch or another program must then \
         make something answer at it.";

    ROLE_CHANGED = Error "role-changed" "A patch changes a node's role",
        "Control planes and workers get different keys and documents, which `machine.type` alone does not bring.";

    NODES_DISAGREE = Warning "nodes-disagree" "Nodes disagree on a setting of the whole cluster",
        "Each node works out the cluster's DNS address and domain from its own config. A patch that sets the \
         subnets or the domain for control planes only leaves pods on workers without DNS.",
        recovery: Permanent;
}
