//! The specs, configs and hardware that all histories share, since rendering a config costs more than a history.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::SystemTime;

use ichor_spec::{Bindings, Environment, Host, NodeName};
use ichor_talos_config::{ByteSize, Config, Disk, Link, Mac, Minor, Secrets};

use super::fake_provider::PROVIDERS;
use crate::{Desired, Drive, Hardware, Identity, Nic};

/// A node, as an index into [`NAMES`].
pub(super) type Slot = usize;
/// The last byte of an address.
pub(super) type Address = u8;

pub(super) const NAMES: [&str; 8] = ["cp1", "cp2", "cp3", "cp4", "cp5", "wk1", "wk2", "wk3"];
/// The one node whose UUID is in the spec.
pub(super) const PINNED: Slot = 2;
pub(super) const SHAPES: [&[Slot]; 4] = [&[0, 5], &[0, 1], &[0, 1, 2, 5, 6], &[0, 1, 2, 3, 4]];

pub(super) fn is_control_plane(slot: Slot) -> bool {
    slot < 5
}

pub(super) fn name(slot: Slot) -> NodeName {
    NAMES[slot].parse().unwrap()
}

pub(super) fn slot_of(name: &str) -> Slot {
    NAMES.iter().position(|known| *known == name).unwrap()
}

pub(super) fn home(slot: Slot) -> Address {
    11 + slot as u8
}

/// Where the node waits in maintenance mode.
pub(super) fn lease(slot: Slot) -> Address {
    if matches!(slot, 0 | 2 | 5) { 101 + slot as u8 } else { home(slot) }
}

pub(super) fn ip(address: Address) -> IpAddr {
    IpAddr::from([192, 0, 2, address])
}

pub(super) fn address_of(host: &Host) -> Address {
    match host {
        Host::Ip(IpAddr::V4(ip)) => ip.octets()[3],
        other => panic!("{other} is in no spec"),
    }
}

/// What the user has added to the spec.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Edit {
    None,
    Label,
    Nameserver,
    /// Read only at boot.
    Environment,
    /// Known only to Talos 1.13 and later.
    Newer,
    ApiServerFlag,
    KubeletFlag,
    /// A network setting that has no effect on the way from ichor to the node.
    Route,
    /// Of EPHEMERAL, which takes a rebuild.
    Encryption,
}

/// Talos and Kubernetes.
pub(super) type Versions = (&'static str, &'static str);

pub(super) const USUAL: Versions = ("v1.13.9", "v1.36.3");

/// The release of Talos that an image or a version names.
pub(super) fn release(text: &str) -> &'static str {
    ["v1.10.9", "v1.12.6", "v1.13.8", USUAL.0, "v1.14.9", "v1.15.0"]
        .into_iter()
        .find(|release| text.ends_with(release))
        .unwrap()
}

pub(super) fn minor(version: &str) -> u32 {
    version.split('.').nth(1).unwrap().parse().unwrap()
}

pub(super) const EDITS: [Edit; 4] = [Edit::None, Edit::Label, Edit::Nameserver, Edit::Environment];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Spec {
    pub(super) slots: &'static [Slot],
    pub(super) edit: Edit,
    pub(super) protect: bool,
    /// Under another name, with the same secrets.
    pub(super) renamed: bool,
    /// Other than the usual ones, under a contract that all of them read.
    pub(super) versions: Option<Versions>,
    /// With `version: 2`, and the contract of its Talos version.
    pub(super) contract_follows: bool,
    /// Whether that contract is left to its default.
    pub(super) contract_is_implicit: bool,
    /// A patch for the control planes.
    pub(super) patch: Option<&'static str>,
    /// With a gate, and two workers down at once.
    pub(super) is_careful: bool,
    /// The machine of wk2 is called wk9.
    pub(super) has_alias: bool,
    /// With the fake provider, and with secrets of its own, since the marks on VMs are compared with those.
    pub(super) is_virtual: bool,
    pub(super) has_more_memory: bool,
}

impl Spec {
    pub(super) fn new(slots: &'static [Slot], edit: Edit) -> Self {
        Self {
            slots,
            edit,
            protect: false,
            renamed: false,
            versions: None,
            contract_follows: false,
            contract_is_implicit: false,
            patch: None,
            is_careful: false,
            has_alias: false,
            is_virtual: false,
            has_more_memory: false,
        }
    }

    pub(super) fn control_planes(self) -> impl Iterator<Item = Slot> + Clone {
        self.slots.iter().copied().filter(|slot| is_control_plane(*slot))
    }

    pub(super) fn desired(self) -> &'static Desired {
        static MADE: LazyLock<Mutex<HashMap<Spec, &'static Desired>>> = LazyLock::new(Mutex::default);
        MADE.lock().unwrap().entry(self).or_insert_with(|| {
            let loaded =
                ichor_spec::load_text("cluster.yaml", &self.text(), &Environment::default().with_providers(&PROVIDERS));
            let cluster = loaded.cluster.unwrap_or_else(|| panic!("{:#?}", loaded.findings));
            static SECRETS: LazyLock<Secrets> =
                LazyLock::new(|| Secrets::generate(Minor::v1(6), SystemTime::now()).unwrap());
            let secrets = if self.is_virtual { SECRETS.clone() } else { Secrets::placeholder() };
            Box::leak(Box::new(Desired::new(cluster, secrets)))
        })
    }

    /// What a node that was set up from this spec runs.
    pub(super) fn config(self, slot: Slot) -> &'static Setup {
        type Made = HashMap<(Spec, Slot), &'static Setup>;
        static MADE: LazyLock<Mutex<Made>> = LazyLock::new(Mutex::default);
        MADE.lock().unwrap().entry((self, slot)).or_insert_with(|| {
            let (cluster, secrets) = (self.desired().cluster(), self.desired().secrets());
            let node = cluster.node(NAMES[slot]).unwrap();
            Setup::read(&Arc::new(cluster.render(node, secrets, &Bindings::default()).config))
        })
    }

    fn text(self) -> String {
        let node = |slot: &Slot| {
            let boot = (lease(*slot) != home(*slot)).then(|| format!(", bootAddress: {}", ip(lease(*slot))));
            let pin = (*slot == PINNED || self.is_virtual).then(|| format!(", uuid: {}", uuid(*slot)));
            let more = boot.unwrap_or_default() + &pin.unwrap_or_default();
            let name = if self.has_alias && *slot == 6 { "wk9" } else { NAMES[*slot] };
            format!("{name}: {{address: {}{more}}}", ip(home(*slot)))
        };
        let pool = |role: &str, wanted: bool| {
            let nodes: Vec<_> = self.slots.iter().filter(|slot| is_control_plane(**slot) == wanted).map(node).collect();
            let pace = if self.is_careful && !wanted { "maxUnavailable: 2, " } else { "" };
            let patches = self.patch.filter(|_| wanted).map(|it| format!("patches: [{it}], ")).unwrap_or_default();
            (!nodes.is_empty())
                .then(|| format!("{role}: {{role: {role}, {pace}{patches}nodes: {{{}}}}}", nodes.join(", ")))
        };
        let pools: Vec<_> = pool("controlplane", true).into_iter().chain(pool("worker", false)).collect();
        let (network, defaults) = match self.edit {
            Edit::None => ("", ""),
            Edit::Label => ("", ", labels: {edited: live}"),
            Edit::Nameserver => (", nameservers: [192.0.2.53]", ""),
            Edit::Environment => ("", ", patches: [{machine: {env: {EDITED: boot}}}]"),
            Edit::ApiServerFlag => ("", ", patches: [{cluster: {apiServer: {extraArgs: {vmodule: api-flag=1}}}}]"),
            Edit::KubeletFlag => ("", ", patches: [{machine: {kubelet: {extraArgs: {vmodule: kubelet-flag=1}}}}]"),
            Edit::Route => ("", ", patches: [{apiVersion: v1alpha1, kind: BlackholeRouteConfig, name: 10.9.0.0/16}]"),
            Edit::Encryption => (
                "",
                ", patches: [{machine: {systemDiskEncryption: {ephemeral: {provider: luks2, keys: [{nodeID: {}, slot: 0}]}}}}]",
            ),
            Edit::Newer => ("", ", patches: [{apiVersion: v1alpha1, kind: EnvironmentConfig, variables: {NEWER: x}}]"),
        };
        let (talos, kubernetes) = self.versions.unwrap_or(USUAL);
        let contract = match self.versions {
            Some((talos, _)) if self.contract_follows && !self.contract_is_implicit => {
                format!(", contract: {}", talos.rsplit_once('.').unwrap().0)
            }
            Some(_) if !self.contract_follows => ", contract: v1.10".to_owned(),
            _ => String::new(),
        };
        let version = if self.contract_follows { 2 } else { 1 };
        let (provider, machine) = match (self.is_virtual, self.has_more_memory) {
            (false, _) => ("metal", "installDisk: /dev/sda"),
            (true, false) => ("fake", "memory: 4GiB"),
            (true, true) => ("fake", "memory: 8GiB"),
        };
        let gates = if self.is_careful { ", gates: [{command: [settled]}]" } else { "" };
        format!(
            "version: {version}\nname: {}\nprovider: {provider}\nprotect: {}\ntalos: {{version: {talos}{contract}}}\n\
             kubernetes: {{version: {kubernetes}, scheduleOnControlPlanes: true}}\n\
             network: {{subnet: 192.0.2.0/24, vip: 192.0.2.10{network}}}\n\
             defaults: {{{machine}, link: {{name: eth0}}{defaults}{gates}}}\npools: {{{}}}\n",
            if self.renamed { "other" } else { "lab" },
            self.protect,
            pools.join(", ")
        )
    }
}

/// A config, and what a machine makes of it.
pub(super) struct Setup {
    pub(super) config: Arc<Config>,
    pub(super) slot: Slot,
    pub(super) edit: Edit,
    /// The two can go together, since the network's part of an edit is applied first.
    pub(super) has_environment: bool,
    pub(super) has_nameserver: bool,
    pub(super) has_vip: bool,
    /// What it installs.
    pub(super) talos: &'static str,
    /// The API server, controller manager, scheduler, proxy and kubelet.
    pub(super) kubernetes: [Option<String>; 5],
}

impl Setup {
    /// Whether it has this edit, and nothing is left of another.
    pub(super) fn is_only(&self, edit: Edit) -> bool {
        self.edit == edit && self.has_environment == (edit == Edit::Environment)
    }

    /// Equal configs give the same allocation, as they do in the engine.
    pub(super) fn read(config: &Arc<Config>) -> &'static Self {
        #[derive(Default)]
        struct Known {
            /// Each config is kept, so that its address is never used again.
            by_address: HashMap<usize, (Arc<Config>, &'static Setup)>,
            by_text: HashMap<String, &'static Setup>,
        }
        static KNOWN: LazyLock<Mutex<Known>> = LazyLock::new(Mutex::default);
        let Known { by_address, by_text } = &mut *KNOWN.lock().unwrap();
        let parse = |text: &String| -> &'static Self {
            let marks = [("edited", Edit::Label), ("192.0.2.53", Edit::Nameserver), ("EDITED", Edit::Environment)];
            let marks = marks.into_iter().chain([
                ("NEWER", Edit::Newer),
                ("api-flag", Edit::ApiServerFlag),
                ("kubelet-flag", Edit::KubeletFlag),
                ("BlackholeRoute", Edit::Route),
                ("luks2", Edit::Encryption),
            ]);
            let edit = marks.into_iter().find(|(mark, _)| text.contains(mark)).map_or(Edit::None, |(_, edit)| edit);
            let config = Arc::new(Config::parse("the node's config", text.as_bytes()).unwrap());
            let (talos, images) = (release(&config.installer().unwrap().value), config.kubernetes_images());
            let images = [images.api_server, images.controller_manager, images.scheduler, images.proxy, images.kubelet];
            let kubernetes = images.map(|image| Some(image?.rsplit(':').next()?.to_owned()));
            Box::leak(Box::new(Self {
                slot: slot_of(&config.hostname().unwrap().value),
                has_environment: text.contains("EDITED"),
                has_nameserver: text.contains("192.0.2.53"),
                has_vip: !config.vips().is_empty(),
                config,
                edit,
                talos,
                kubernetes,
            }))
        };
        let learn = || (Arc::clone(config), *by_text.entry(config.to_yaml()).or_insert_with_key(parse));
        by_address.entry(Arc::as_ptr(config).addr()).or_insert_with(learn).1
    }
}

pub(super) fn uuid(serial: usize) -> String {
    format!("00000000-0000-4000-8000-0000000001{serial:02}")
}

pub(super) fn serial_of(identity: &Identity) -> usize {
    identity.uuid()[34..].parse().unwrap()
}

/// The machine with this serial number, as it looks when booted from its disk or from the ISO.
pub(super) fn hardware(serial: usize, from_disk: bool) -> &'static Arc<Hardware> {
    fn make(serial: usize, is_system: bool) -> Arc<Hardware> {
        let mac = Mac([2, 0, 0, 0, 0, serial as u8]);
        let disk = Disk { dev_path: "/dev/sda".into(), size: ByteSize(1 << 37), ..Disk::default() };
        let link = Link { name: "eth0".into(), mac: Some(mac), physical: true, up: true, ..Link::default() };
        Arc::new(Hardware {
            identity: Identity::new(&uuid(serial), [mac]),
            drives: vec![Drive { disk, contents: Some(Vec::new()), is_system, ..Drive::default() }],
            nics: vec![Nic { link, addresses: Vec::new() }],
            ..Hardware::default()
        })
    }
    static ALL: LazyLock<Vec<[Arc<Hardware>; 2]>> =
        LazyLock::new(|| (0..18).map(|serial| [make(serial, false), make(serial, true)]).collect());
    &ALL[serial][usize::from(from_disk)]
}
