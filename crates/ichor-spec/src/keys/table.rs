//! Every key of the spec.

use super::Key;
use super::Shape::{
    self, Any, Bool, Choice, Either, Formatted, Int, Layer, List, Map, OneOrList, Section, Text, Variant,
};
use super::addons::{ADDONS, AUDIT};
use super::formats::{
    ARCH, DEVICE, DOMAIN, ENDPOINT, FACTORY, FINGERPRINT, HOST, IMAGE, IP, LINK_NAME, MAC, MINOR, NAME, PATH, PLATFORM,
    SAN, SIZE, SUBNET, TAINT, UUID, VERSION,
};
use super::network::{EXTRA_LINK, FIREWALL};
use super::rollout::{BACKUP, GATE};
use super::storage::{DISK, ENCRYPTION_KEY, VOLUME};
use crate::limits::NODES;
use crate::model::SpecVersion;

pub(crate) static POOL: Shape = Layer(POOL_KEYS);
pub(crate) static NODE: Shape = Layer(NODE_KEYS);

/// The whole spec, with these as the values of `provider`.
pub(crate) fn spec_shape(providers: Vec<Key>) -> Shape {
    let providers = Variant(providers.leak());
    let with_providers = |key: &Key| if key.name == "provider" { Key { shape: providers, ..*key } } else { *key };
    Section(TOP.iter().map(with_providers).collect::<Vec<_>>().leak())
}

static TOP: &[Key] = &[
    Key::new(
        "version",
        Int(1, SpecVersion::NEWEST.number()),
        "The version of the spec format. Use `2` for a new spec. `1` differs only in the defaults of \
         `talos.contract` and `addons.cilium.version`.",
    )
    .required(),
    Key::new(
        "extends",
        OneOrList(&Formatted(&PATH)),
        "Files with keys that this spec builds on. See [Several clusters](#several-clusters).",
    ),
    Key::new("name", Formatted(&NAME), "The cluster's name.").required(),
    Key::new("provider", Variant(&[]), "The infrastructure that the nodes run on.").required(),
    Key::new("protect", Bool, "If true, `ichor down` refuses to destroy the cluster. Default: false."),
    Key::new(
        "secrets",
        FILE_OR_COMMAND,
        "The Talos secrets bundle: a file, SOPS-encrypted or plain, or a command. Default: `secrets.sops.yaml`.",
    ),
    Key::new("talos", Section(TALOS), "Talos settings, including its version.").required(),
    Key::new("kubernetes", Section(KUBERNETES), "Kubernetes settings, including its version.").required(),
    Key::new("network", Section(NETWORK), "Settings of the node network."),
    Key::new(
        "varsFrom",
        OneOrList(&FILE_OR_COMMAND),
        "Files that define variables, SOPS-encrypted or plain, or commands that print them. Later entries override \
         earlier ones.",
    ),
    Key::new("defaults", Layer(&[]), "Node settings that every node inherits."),
    Key::new("pools", Map(&POOL), "Node pools, keyed by name. A pool is a group of nodes with the same role.")
        .required(),
    Key::new("finalPatches", List(&Any), "Patches for every node, applied after all other patches."),
    Key::new("backup", Section(BACKUP), "Settings for etcd snapshots. See [backups.md](backups.md)."),
    Key::new("waive", List(&Text), "Error and warning codes to ignore for the whole cluster."),
    Key::new(
        "addons",
        Section(ADDONS),
        "Add-ons to install once the Kubernetes API is up. See [addons.md](addons.md).",
    ),
];

const FILE_OR_COMMAND: Shape = Either(&Formatted(&PATH), &Section(COMMAND));

static COMMAND: &[Key] = &[Key::new(
    "command",
    List(&Text),
    "A program and its arguments, run without a shell. Its output is read in place of a file. See \
     [secrets.md](secrets.md#secrets-from-a-password-manager).",
)
.required()];

static TALOS: &[Key] = &[
    Key::new("version", Formatted(&VERSION), "The Talos version to run, such as `v1.14.9`.").required(),
    Key::new(
        "contract",
        Formatted(&MINOR),
        "The Talos version whose machine config format is generated, like `talosctl gen config --talos-version`. \
         Default: the minor version of `talos.version`; with `version: 1`, no newer than `v1.13`.",
    ),
    Key::new(
        "keepDefaults",
        Formatted(&MINOR),
        "An older contract whose default settings to keep, from contract `v1.14` on. `ichor migrate` sets it. See \
         [contracts.md](contracts.md#the-new-defaults).",
    ),
    Key::new(
        "legacyFields",
        List(&Choice(&ichor_talos_config::LEGACY_FIELDS)),
        "Sections to generate in the v1alpha1 document instead of their own documents, from contract `v1.14` on. See \
         [contracts.md](contracts.md#what-stays-in-the-v1alpha1-document).",
    ),
    Key::new("factory", Formatted(&FACTORY), "The Image Factory's URL. Default: `https://factory.talos.dev`."),
];

static KUBERNETES: &[Key] = &[
    Key::new("version", Formatted(&VERSION), "The Kubernetes version to run, such as `v1.36.6`.").required(),
    Key::new(
        "endpoint",
        Formatted(&ENDPOINT),
        "The URL of the Kubernetes API. Default: port 6443 of the VIP, of the provider's Service, or of the only \
         control plane node.",
    ),
    Key::new(
        "podSubnets",
        OneOrList(&Formatted(&SUBNET)),
        "The pod CIDRs. Default: `10.244.0.0/16`; in a host cluster, `10.243.0.0/16`.",
    ),
    Key::new(
        "serviceSubnets",
        OneOrList(&Formatted(&SUBNET)),
        "The Service CIDRs. Default: `10.96.0.0/12`; in a host cluster, `10.95.0.0/16`.",
    ),
    Key::new(
        "dnsDomain",
        Formatted(&DOMAIN),
        "The cluster's DNS domain. Default: `cluster.local`; in a host cluster, `cluster.internal`.",
    ),
    Key::new(
        "certSANs",
        OneOrList(&Formatted(&SAN)),
        "Extra subject alternative names for the API server's certificate.",
    ),
    Key::new(
        "scheduleOnControlPlanes",
        Bool,
        "Allows workloads on control plane nodes. Default: true if there are no workers.",
    ),
    Key::new("audit", Section(AUDIT), "Audit logging for the API server."),
];

static NETWORK: &[Key] = &[
    Key::new(
        "subnet",
        OneOrList(&Formatted(&SUBNET)),
        "The node subnet. Setting it makes each node's `address` static. For dual stack, list one IPv4 and one IPv6 \
         subnet.",
    ),
    Key::new(
        "gateway",
        OneOrList(&Formatted(&IP)),
        "The default gateway, or `[]` for no default route. Default: the first address of each subnet.",
    ),
    Key::new(
        "vip",
        Formatted(&IP),
        "A virtual IP for the Kubernetes API: an unused address that the control plane nodes share.",
    ),
    Key::new(
        "nameservers",
        OneOrList(&Formatted(&IP)),
        "DNS servers. Default: the ones from DHCP, or else Talos's defaults. A node with a static address keeps the \
         ones that DHCP gave it at first boot.",
    ),
    Key::new(
        "timeServers",
        OneOrList(&Formatted(&HOST)),
        "NTP servers. Default: the ones from DHCP, or else Talos's defaults.",
    ),
    Key::new(
        "firewall",
        Either(&Bool, &Section(FIREWALL)),
        "Turns on Talos's ingress firewall, with the cluster's own ports open. See [network.md](network.md#firewall).",
    ),
];

static POOL_KEYS: &[Key] = &[
    Key::new("role", Choice(&["controlplane", "worker"]), "The role of every node in the pool.").required(),
    Key::new("nodes", Map(&NODE), "The pool's nodes, keyed by hostname or FQDN."),
    Key::new(
        "count",
        Int(0, NODES),
        "The number of nodes, as an alternative to `nodes`. They are named `<cluster>-<pool>-1` and so on.",
    ),
    Key::new(
        "firstAddress",
        OneOrList(&Formatted(&IP)),
        "The first node's address, when `count` is used. Default: the subnet's 11th address for control plane nodes \
         and its 21st for workers. Only one pool of each role can use the default.",
    ),
    Key::new(
        "maxUnavailable",
        Int(1, NODES),
        "How many of the pool's workers can be down at the same time during a rollout. Default: 1.",
    ),
];

static NODE_KEYS: &[Key] = &[
    Key::new(
        "address",
        OneOrList(&Formatted(&HOST)),
        "The node's address. If it is a list, ichor connects to the first entry. Default: the first static address \
         that a patch sets.",
    ),
    Key::new(
        "bootAddress",
        Formatted(&HOST),
        "The node's address while it is in maintenance mode. Default: `address`.",
    ),
    Key::new(
        "fingerprint",
        Formatted(&FINGERPRINT),
        "The certificate fingerprint that the node shows on its console in maintenance mode.",
    ),
    Key::new("uuid", Formatted(&UUID), "The machine's SMBIOS UUID. If set, no other machine is accepted as this node."),
    Key::new(
        "maintenance",
        Bool,
        "Whether the node is out of service. It may then be off, and `plan` and `up` leave it alone. Default: `false`.",
    ),
];

/// The keys that are valid under `defaults`, on a pool or on a node.
pub(super) static SETTINGS: &[Key] = &[
    Key::new("image", Section(IMAGE_KEYS), "The Talos image that the node boots and installs."),
    Key::new(
        "installDisk",
        Either(&Formatted(&DEVICE), &Section(DISK)),
        "The disk to erase and install Talos on. If unset, `up` asks before it uses the machine's only disk, and \
         `up --yes` refuses.",
    ),
    Key::new(
        "link",
        Section(LINK),
        "The network interface for the node's address. Default: the interface that has the address now.",
    ),
    Key::new(
        "links",
        Map(&Section(EXTRA_LINK)),
        "More interfaces and VLANs, keyed by name. See [network.md](network.md#more-interfaces-and-vlans).",
    ),
    Key::new(
        "volumes",
        Map(&Section(VOLUME)),
        "User volumes, keyed by name and mounted at `/var/mnt/NAME`; and `EPHEMERAL`. See [storage.md](storage.md).",
    ),
    Key::new(
        "encryption",
        OneOrList(&ENCRYPTION_KEY),
        "The keys that encrypt STATE, EPHEMERAL and `volumes`. See [storage.md](storage.md#disk-encryption).",
    ),
    Key::new("labels", Map(&Text), "Labels for the Kubernetes node."),
    Key::new("annotations", Map(&Text), "Annotations for the Kubernetes node. Needs Talos 1.8 or later."),
    Key::new("taints", Map(&Formatted(&TAINT)), "Taints for the Kubernetes node, each as `key: value:Effect`."),
    Key::new("cpus", Int(1, 4096), "The number of virtual CPUs of a VM. Default: 2."),
    Key::new(
        "memory",
        Formatted(&SIZE),
        "The memory of a VM. Default: `3GiB` for a control plane node, `2GiB` for a worker.",
    ),
    Key::new("disk", Formatted(&SIZE), "The size of a VM's system disk. Default: `20GiB`."),
    Key::new(
        "dataDisks",
        Map(&Formatted(&SIZE)),
        "Extra disks for a VM, each as `name: size`. The name becomes the disk's serial number.",
    ),
    Key::new(
        "vmPatches",
        List(&Any),
        "Patches for the VM, in the provider's own format. Each is inline YAML, a file or a directory.",
    ),
    Key::new("hosts", OneOrList(&Text), "The hosts on which a VM may be created, for a provider that has several."),
    Key::new("vars", Map(&Any), "Variables, used as `${{ vars.name }}`."),
    Key::new("patches", List(&Any), "Talos machine config patches. Each is inline YAML, a file or a directory."),
    Key::new(
        "gates",
        List(&Section(GATE)),
        "Health checks that must pass before the node is drained. See [day-two.md](day-two.md).",
    ),
    Key::new(
        "auto",
        Section(AUTO),
        "The settings that ichor adds to Talos's base config by default. Set one to false to turn it off.",
    ),
    Key::new("waive", List(&Text), "Error and warning codes to ignore for this node."),
];

static IMAGE_KEYS: &[Key] = &[
    Key::new("extensions", List(&Text), "System extensions. A name without a `/` gets the prefix `siderolabs/`."),
    Key::new("kernelArgs", List(&Text), "Kernel arguments, built into the image."),
    Key::new("arch", Formatted(&ARCH), "The CPU architecture. Default: `amd64`, or `arm64` if `overlay` is set."),
    Key::new(
        "platform",
        Formatted(&PLATFORM),
        "The Talos platform of a machine that ichor does not create, such as `nocloud`, `vmware` or `hcloud`. It selects \
         the installer `PLATFORM-installer`. Default: `metal`.",
    ),
    Key::new("secureBoot", Bool, "Uses the Secure Boot images. Default: false."),
    Key::new("overlay", Section(OVERLAY), "The overlay for a single-board computer."),
    Key::new("schematic", Formatted(&PATH), "A complete Image Factory schematic, as a file or an ID.").displacing(&[
        "extensions",
        "kernelArgs",
        "overlay",
        "installer",
    ]),
    Key::new("installer", Formatted(&IMAGE), "A custom installer image. If it has no tag, the Talos version is used.")
        .displacing(&["extensions", "kernelArgs", "overlay", "schematic"]),
    Key::new("version", Formatted(&VERSION), "Overrides `talos.version`, for example to upgrade a canary node first."),
    Key::new("source", Text, "The URL or path of a disk image or ISO to boot VMs from."),
];

static OVERLAY: &[Key] = &[
    Key::new("image", Text, "The overlay image, such as `siderolabs/sbc-raspberrypi`."),
    Key::new("name", Text, "The overlay name, such as `rpi_generic`."),
    Key::new("options", Map(&Any), "Options to pass to the overlay."),
];

static LINK: &[Key] = &[
    Key::new("mac", Formatted(&MAC), "Selects the interface by its hardware MAC address.")
        .displacing(&["name", "bond"]),
    Key::new("name", Formatted(&LINK_NAME), "Selects the interface by name, such as `enp1s0`.")
        .displacing(&["mac", "bond"]),
    Key::new("dhcp", Bool, "If true, the node gets `address` from DHCP. Default: true if `network.subnet` is unset."),
    Key::new("mtu", Int(576, 65535), "The MTU of the interface and its VLAN."),
    Key::new("vlan", Int(1, 4094), "The ID of the VLAN for the node's addresses and the VIP."),
    Key::new("bond", Section(BOND), "Bonds several interfaces as `bond0`. Needs Talos 1.9 or later.")
        .displacing(&["mac", "name"]),
];

static BOND: &[Key] = &[
    Key::new(
        "mode",
        Choice(&["active-backup", "802.3ad", "balance-rr", "balance-xor", "balance-tlb", "balance-alb", "broadcast"]),
        "The bonding mode.",
    ),
    Key::new("macs", List(&Formatted(&MAC)), "The MAC addresses of the interfaces to bond."),
];

static AUTO: &[Key] = &[
    Key::new("hostname", Bool, "Sets the hostname to the node's name."),
    Key::new(
        "certSANs",
        Bool,
        "Adds the endpoint's host and the node's `address` to certificates that would not otherwise include them.",
    ),
    Key::new("installer", Bool, "Uses the Image Factory's installer even if the image has no customizations."),
    Key::new("link", Bool, "Configures the static address, gateway and VIP even if the node has no `link` key."),
    Key::new("installDisk", Bool, "Picks the install disk from the machine's disks, instead of assuming `/dev/sda`."),
];
