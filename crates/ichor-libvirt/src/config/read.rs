//! The provider's keys in the spec, and reading them.

use ichor_spec::Provider;
use ichor_spec::provider::Shape::{Choice, Formatted, Section, Variant};
use ichor_spec::provider::formats::{Format, LINK_NAME, ensure, parses};
use ichor_spec::provider::{Key, ProviderKeys, ProviderKind, Scope, parsed, variant};
use ichor_spec::rules::MISSING_KEY;
use ichor_yaml::Node;

use super::{Attachment, Libvirt, Uri};

pub static KIND: ProviderKind = ProviderKind {
    key: Key::new("libvirt", Section(LIBVIRT), "Virtual machines that ichor creates on one libvirt host."),
    read,
    rules: &[crate::io::RULES],
};

static LIBVIRT: &[Key] = &[
    Key::new(
        "uri",
        Formatted(&URI),
        "The libvirt URI. Default: `qemu:///system`. For a remote host, use `qemu+ssh://user@host/system`.",
    ),
    Key::new("pool", Formatted(&OBJECT), "An existing storage pool. Default: a pool that ichor creates."),
    Key::new("network", Variant(ATTACHMENTS), "The network that the VMs are attached to. Default: `nat`."),
    Key::new(
        "firmware",
        Choice(&["bios", "uefi"]),
        "The VMs' firmware. Default: `bios`. arm64 and Secure Boot always use `uefi`.",
    ),
];

static ATTACHMENTS: &[Key] = &[
    Key::new("nat", Section(&[]), "A dedicated network for the cluster, behind NAT on the host."),
    Key::new("routed", Section(&[]), "A dedicated network for the cluster, routed by the host."),
    Key::new("existing", Formatted(&OBJECT), "An existing libvirt network."),
    Key::new("bridge", Formatted(&LINK_NAME), "A bridge on the host."),
];

/// The name of a pool or a network. It cannot start with `-`, so virsh never takes it for an option.
static OBJECT: Format = Format {
    what: "a name",
    check: |text| {
        let is_fit =
            !text.is_empty() && !text.starts_with('-') && !text.contains(|it: char| it.is_control() || it == '/');
        ensure(is_fit, "write the name that `virsh pool-list` or `virsh net-list` shows")
    },
};

static URI: Format = Format { what: "a libvirt URI", check: parses::<Uri> };

fn read(&ProviderKeys { options, scope, .. }: &ProviderKeys<'_>) -> Provider {
    let option = |key| options.and_then(|options| options.get(key));
    Provider::new(Libvirt {
        uri: option("uri").and_then(parsed).unwrap_or_default(),
        pool: option("pool").and_then(parsed),
        network: option("network").map(|network| attachment(network, scope)).unwrap_or_default(),
        prefers_uefi: option("firmware").and_then(Node::as_str) == Some("uefi"),
    })
}

fn attachment(written: &Node, scope: &Scope<'_>) -> Attachment {
    let Some((kind, name)) = variant(written) else { return Attachment::default() };
    let name = || {
        name.and_then(parsed).unwrap_or_else(|| {
            let finding = MISSING_KEY.finding(format!("`{kind}` needs a name")).at(written, "");
            scope.refuse(finding.help(format!("write `network: {{{kind}: NAME}}`")));
            String::new()
        })
    };
    match kind {
        "routed" => Attachment::Routed,
        "existing" => Attachment::Existing(name()),
        "bridge" => Attachment::Bridge(name()),
        _ => Attachment::Nat,
    }
}
