//! Every key of the spec.

use super::Key;
use super::Shape::{
    self, Any, Bool, Choice, Either, Formatted, Int, Layer, List, Map, OneOrList, Section, Text, Variant,
};
use super::addons::{ADDONS, AUDIT};
use super::formats::{
    ARCH, DEVICE, DOMAIN, ENDPOINT, FACTORY, FINGERPRINT, HOST, IMAGE, IP, LINK_NAME, MAC, MINOR, NAME, PATH, PATTERN,
    SAN, SIZE, SIZE_CONDITION, SUBNET, TAINT, UUID, VERSION,
};
use super::rollout::{BACKUP, GATE};
use crate::limits::NODES;

pub(crate) static POOL: Shape = Layer(POOL_KEYS);
pub(crate) static NODE: Shape = Layer(NODE_KEYS);

/// The whole spec, with these as the values of `provider`.
pub(crate) fn spec_shape(providers: Vec<Key>) -> Shape {
    let providers = Variant(providers.leak());
    let with_providers = |key: &Key| if key.name == "provider" { Key { shape: providers, ..*key } } else { *key };
    Section(TOP.iter().map(with_providers).collect::<Vec<_>>().leak())
}

static TOP: &[Key] = &[
    Key::new("version", Int(1, 1), "The version of this format. Defaults never change within one.").required(),
    Key::new("name", Formatted(&NAME), "The cluster's name.").required(),
    Key::new("provider", Variant(&[]), "Where the machines come from.").required(),
    Key::new("protect", Bool, "Makes `down` refuse. Default: false."),
    Key::new(
        "secrets",
        Formatted(&PATH),
        "A talosctl secrets bundle, encrypted or plain. Default: `secrets.sops.yaml`.",
    ),
    Key::new("talos", Section(TALOS), "The Talos that nodes run.").required(),
    Key::new("kubernetes", Section(KUBERNETES), "The Kubernetes cluster.").required(),
    Key::new("network", Section(NETWORK), "The network that the nodes are on."),
    Key::new("varsFrom", OneOrList(&Formatted(&PATH)), "Files of variables, encrypted or plain. Later ones win."),
    Key::new("defaults", Layer(&[]), "Node settings for every node."),
    Key::new("pools", Map(&POOL), "Groups of nodes, by name.").required(),
    Key::new("finalPatches", List(&Any), "Patches for every node, applied after all others."),
    Key::new("backup", Section(BACKUP), "Snapshots of etcd. See [day-two.md](day-two.md)."),
    Key::new("waive", List(&Text), "Codes of rules that are not to be applied to this cluster."),
    Key::new("addons", Section(ADDONS), "What is installed once the API answers. See [addons.md](addons.md)."),
];

static TALOS: &[Key] = &[
    Key::new("version", Formatted(&VERSION), "The release that nodes run, such as `v1.13.9`.").required(),
    Key::new("contract", Formatted(&MINOR), "The shape of the configs. Default: the version's minor, at most `v1.13`."),
    Key::new("factory", Formatted(&FACTORY), "The Image Factory. Default: `https://factory.talos.dev`."),
];

static KUBERNETES: &[Key] = &[
    Key::new("version", Formatted(&VERSION), "The release, such as `v1.36.3`.").required(),
    Key::new(
        "endpoint",
        Formatted(&ENDPOINT),
        "The API's URL. Default: the VIP, the Service on KubeVirt, or the only control plane, on port 6443.",
    ),
    Key::new(
        "podSubnets",
        OneOrList(&Formatted(&SUBNET)),
        "Addresses for pods. Default: `10.244.0.0/16`; on KubeVirt, `10.243.0.0/16`.",
    ),
    Key::new(
        "serviceSubnets",
        OneOrList(&Formatted(&SUBNET)),
        "Addresses for Services. Default: `10.96.0.0/12`; on KubeVirt, `10.95.0.0/16`.",
    ),
    Key::new(
        "dnsDomain",
        Formatted(&DOMAIN),
        "The domain of Services. Default: `cluster.local`; on KubeVirt, `cluster.internal`.",
    ),
    Key::new("certSANs", OneOrList(&Formatted(&SAN)), "More names for the API server's certificate."),
    Key::new(
        "scheduleOnControlPlanes",
        Bool,
        "Lets pods run on control planes. Default: true when there is no worker.",
    ),
    Key::new("audit", Section(AUDIT), "What the API servers record, and where they send it."),
];

static NETWORK: &[Key] = &[
    Key::new(
        "subnet",
        OneOrList(&Formatted(&SUBNET)),
        "Makes each `address` static. One of each family for dual stack.",
    ),
    Key::new(
        "gateway",
        OneOrList(&Formatted(&IP)),
        "Default: each subnet's first address. `[]` gives no default route.",
    ),
    Key::new("vip", Formatted(&IP), "An unused address that the control planes share."),
    Key::new(
        "nameservers",
        OneOrList(&Formatted(&IP)),
        "DNS servers. Default: those from DHCP, which a node with a static address keeps from its first boot; or else Talos's.",
    ),
    Key::new("timeServers", OneOrList(&Formatted(&HOST)), "NTP servers. Default: those from DHCP, or else Talos's."),
];

static POOL_KEYS: &[Key] = &[
    Key::new("role", Choice(&["controlplane", "worker"]), "What its nodes are for.").required(),
    Key::new("nodes", Map(&NODE), "Its nodes, by host name or FQDN."),
    Key::new("count", Int(0, NODES), "In place of `nodes`: so many, named `<cluster>-<pool>-1` and so on."),
    Key::new(
        "firstAddress",
        OneOrList(&Formatted(&IP)),
        "With `count`: the first node's address. Default, for one pool of each role: the subnet's 11th address for \
         control planes and its 21st for workers.",
    ),
    Key::new("maxUnavailable", Int(1, NODES), "How many of its workers may be down at once in a rollout. Default: 1."),
];

static NODE_KEYS: &[Key] = &[
    Key::new(
        "address",
        OneOrList(&Formatted(&HOST)),
        "Where it is dialled; the first of a list. Default: the first static address from a patch.",
    ),
    Key::new("bootAddress", Formatted(&HOST), "Where it waits in maintenance mode. Default: `address`."),
    Key::new(
        "fingerprint",
        Formatted(&FINGERPRINT),
        "The certificate fingerprint on its console, in maintenance mode.",
    ),
    Key::new("uuid", Formatted(&UUID), "Its SMBIOS UUID. No other machine is taken for this node."),
];

/// What may stand under `defaults`, on a pool or on a node.
pub(super) static SETTINGS: &[Key] = &[
    Key::new("image", Section(IMAGE_KEYS), "What the node boots and installs."),
    Key::new(
        "installDisk",
        Either(&Formatted(&DEVICE), &Section(DISK)),
        "The disk to erase and install on. Without it, `up` offers the only disk at a prompt, and `up --yes` refuses.",
    ),
    Key::new("link", Section(LINK), "The link that carries the node's address. Default: the one that has it now."),
    Key::new("labels", Map(&Text), "Labels for the Kubernetes node."),
    Key::new("annotations", Map(&Text), "Annotations for the Kubernetes node. Needs Talos 1.8."),
    Key::new("taints", Map(&Formatted(&TAINT)), "Taints for the Kubernetes node, each as `key: value:Effect`."),
    Key::new("cpus", Int(1, 4096), "A virtual machine's processors. Default: 2."),
    Key::new(
        "memory",
        Formatted(&SIZE),
        "A virtual machine's memory. Default: `3GiB` for a control plane, else `2GiB`.",
    ),
    Key::new("disk", Formatted(&SIZE), "A virtual machine's disk. Default: `20GiB`."),
    Key::new("dataDisks", Map(&Formatted(&SIZE)), "More disks for a virtual machine, each as `serial: size`."),
    Key::new("vmPatches", List(&Any), "Patches for the VirtualMachine object: each inline, a file or a folder."),
    Key::new("vars", Map(&Any), "Values for `${{ vars.name }}`."),
    Key::new("patches", List(&Any), "Talos patches: each one inline, a file or a folder."),
    Key::new("gates", List(&Section(GATE)), "What must pass before the node is drained. See [day-two.md](day-two.md)."),
    Key::new("auto", Section(AUTO), "Turns off what ichor adds to Talos's base config unasked."),
    Key::new("waive", List(&Text), "Codes of rules that are not to be applied to the node."),
];

static IMAGE_KEYS: &[Key] = &[
    Key::new("extensions", List(&Text), "System extensions. A name without `/` is one of `siderolabs/`."),
    Key::new("kernelArgs", List(&Text), "Kernel arguments, built into the image."),
    Key::new("arch", Formatted(&ARCH), "Default: `amd64`, or `arm64` with an overlay."),
    Key::new("secureBoot", Bool, "Uses the Secure Boot images. Default: false."),
    Key::new("overlay", Section(OVERLAY), "Support for a single-board computer."),
    Key::new("schematic", Formatted(&PATH), "A whole schematic: its file, or its ID.").displacing(&[
        "extensions",
        "kernelArgs",
        "overlay",
        "installer",
    ]),
    Key::new("installer", Formatted(&IMAGE), "A whole installer image. Without a tag, it gets the Talos version.")
        .displacing(&["extensions", "kernelArgs", "overlay", "schematic"]),
    Key::new("version", Formatted(&VERSION), "Another Talos release than `talos.version`, for a canary."),
    Key::new("source", Text, "A disk image or ISO to boot virtual machines from, as a URL or a file."),
];

static OVERLAY: &[Key] = &[
    Key::new("image", Text, "Such as `siderolabs/sbc-raspberrypi`."),
    Key::new("name", Text, "Such as `rpi_generic`."),
    Key::new("options", Map(&Any), "The overlay's own options."),
];

static DISK: &[Key] = &[
    Key::new("serial", Formatted(&PATTERN), "Its serial number. In a pattern, `*` stands for any text."),
    Key::new("wwid", Formatted(&PATTERN), "Its WWID."),
    Key::new("model", Formatted(&PATTERN), "Its model."),
    Key::new("size", Formatted(&SIZE_CONDITION), "Such as `\">= 100GB\"`."),
    Key::new("type", Choice(&["ssd", "hdd", "nvme", "sd"]), "Its kind."),
    Key::new("uuid", Formatted(&PATTERN), "Its UUID."),
    Key::new("busPath", Formatted(&PATTERN), "Where it is attached."),
    Key::new("modalias", Formatted(&PATTERN), "Its module alias."),
];

static LINK: &[Key] = &[
    Key::new("mac", Formatted(&MAC), "The address in its hardware.").displacing(&["name", "bond"]),
    Key::new("name", Formatted(&LINK_NAME), "Its name, such as `enp1s0`.").displacing(&["mac", "bond"]),
    Key::new("dhcp", Bool, "True leaves `address` to DHCP. Default: true without `network.subnet`."),
    Key::new("mtu", Int(576, 65535), "Its MTU, and its VLAN's."),
    Key::new("vlan", Int(1, 4094), "Puts the addresses and the VIP on this VLAN."),
    Key::new("bond", Section(BOND), "Joins several links as `bond0`. Needs Talos 1.9.").displacing(&["mac", "name"]),
];

static BOND: &[Key] = &[
    Key::new(
        "mode",
        Choice(&["active-backup", "802.3ad", "balance-rr", "balance-xor", "balance-tlb", "balance-alb", "broadcast"]),
        "The bonding mode.",
    ),
    Key::new("macs", List(&Formatted(&MAC)), "Its members."),
];

static AUTO: &[Key] = &[
    Key::new("hostname", Bool, "The node's name as its host name."),
    Key::new("certSANs", Bool, "The endpoint's host and the dialled address, in the certificates that lack them."),
    Key::new("installer", Bool, "The Image Factory's installer, even with nothing added to it."),
    Key::new("link", Bool, "The static address, gateway and VIP, on a node that has no `link` key."),
    Key::new("installDisk", Bool, "A disk chosen from the machine's own, in place of `/dev/sda`."),
];
