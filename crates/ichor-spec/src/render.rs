//! Renders a node's machine config, and reads the hardware choices back from a live config.

use std::net::IpAddr;
use std::sync::Arc;

use ichor_talos_config::settings::{Addressing, Forms, KUBERNETES_DOCUMENTS, Port, Settings};
use ichor_talos_config::{Base, Config, DiskAttributes, DiskSelector, Format, Legacy, Patch, Role, Secrets};
use ichor_yaml::{Findings, Node};

use crate::addons::Implied;
use crate::firewall::Firewall;
use crate::model::{Bindings, Cluster, NodeSpec, Rendered, Unbound};
use crate::names::Host;
use crate::read::WrittenPatch;

/// What talosctl installs on unless it is told otherwise.
const TALOSCTL_DISK: &str = "/dev/sda";
/// A serial number that no disk has. Talos quotes it when it refuses to install.
const NO_DISK: &str = "none-chosen-set-installDisk";
/// A Node annotation that distinguishes DNS servers from DHCP from any that an earlier spec set.
const DHCP_NAMESERVERS: &str = "ichor/dhcp-nameservers";

/// The settings for every node's config, with their source locations.
#[derive(Clone, Debug)]
pub struct Recipe {
    pub base: Base,
    pub endpoint_host: Node,
    pub(crate) vip: Option<Node>,
    pub(crate) cert_sans: Vec<Node>,
    pub nameservers: Vec<Node>,
    pub(crate) time_servers: Vec<Node>,
    pub(crate) addons: Implied,
    pub(crate) firewall: Option<Firewall>,
}

/// The settings for one node's config, with their source locations.
#[derive(Clone, Debug)]
pub struct NodeRecipe {
    pub name: Node,
    pub address: Node,
    pub(crate) boot_address: Option<Node>,
    /// The MACs, fingerprint and UUID that its keys give.
    pub hardware: Vec<Node>,
    pub(crate) addressing: Addressing,
    pub(crate) kubelet_subnets: Vec<Node>,
    pub(crate) etcd_subnets: Vec<Node>,
    pub(crate) encryption_keys: Vec<Node>,
    pub(crate) forms: Forms,
    pub installer: Node,
    pub install_disk: Option<Node>,
    pub(crate) disk_is_patched: bool,
    pub(crate) nameservers_are_patched: bool,
    pub(crate) labels: Option<Node>,
    pub(crate) annotations: Option<Node>,
    pub(crate) taints: Option<Node>,
    pub patches: Vec<Arc<Patch>>,
    /// The source of each of the `patches`.
    pub written: Vec<WrittenPatch>,
    /// What stays in the v1alpha1 document, because the spec says so or because a patch needs it there.
    pub legacy: Legacy,
}

impl NodeSpec {
    /// Whether ichor sets the install disk, rather than leaving it to a patch or to talosctl's default.
    fn takes_disk(&self) -> bool {
        !self.recipe.disk_is_patched && (self.auto.install_disk || self.install_disk.is_some())
    }

    fn is_diskless(&self, bindings: &Bindings) -> bool {
        bindings.diskless && bindings.install_disk.is_none() && !self.recipe.disk_is_patched
    }

    /// Whether the node's config statically assigns the address that ichor connects to.
    pub fn is_static(&self) -> bool {
        self.addresses.iter().any(|own| Some(own.addr()) == self.address.ip())
    }
}

impl Cluster {
    /// The config for `node`. The same arguments always give the same one.
    pub fn render(&self, node: &NodeSpec, secrets: &Secrets, bindings: &Bindings) -> Rendered {
        // Loading already rendered this node once, and reported any findings.
        self.render_finding(node, secrets, bindings, &mut Findings::new())
    }

    /// The choices already made in `live`, the node's running config. Rendering with them preserves those choices.
    pub fn bindings_in(&self, node: &NodeSpec, live: &Config) -> Bindings {
        let disk = live.install_disk().map(|disk| disk.value);
        let addressing = &node.recipe.addressing;
        let own: Vec<IpAddr> = node.address.ip().into_iter().chain(self.network.vip).collect();
        let noted = live.node_annotations().and_then(|annotations| annotations.get(DHCP_NAMESERVERS)?.as_str());
        Bindings {
            diskless: disk.is_none(),
            install_disk: disk.filter(|_| node.takes_disk()),
            link: addressing.needs_port().then(|| addressing.patched.port_in(live, &own)).flatten(),
            kubernetes_images: Some(live.kubernetes_images()),
            service: Vec::new(),
            nameservers: noted.into_iter().flat_map(|list| list.split(',')).filter_map(|it| it.parse().ok()).collect(),
            locks_ephemeral: live.locks_ephemeral(),
            opens_apis: false,
        }
    }

    pub(crate) fn render_finding(
        &self,
        node: &NodeSpec,
        secrets: &Secrets,
        bindings: &Bindings,
        found: &mut Findings,
    ) -> Rendered {
        let talos = node.image.version.minor();
        let diskless = node.is_diskless(bindings);
        let mut base = self.base_of(node);
        // If the install settings are a separate document, that document must have a disk.
        let is_separate = base.format().contract_for("machine.install") >= KUBERNETES_DOCUMENTS;
        base.installer = (!diskless || !is_separate).then(|| node.recipe.installer.clone());
        base.install_disk = (!diskless && !node.auto.install_disk).then(|| TALOSCTL_DISK.into());

        let (settings, unbound) = self.bound_settings(node, bindings);
        let mut config = Config::generate(&base, secrets);
        config.apply(&Patch::parse(settings.into_documents(), talos, found), found);
        node.recipe.patches.iter().for_each(|patch| config.apply_under(self.talos.contract, patch, found));
        if let Some(images) = &bindings.kubernetes_images {
            config.set_kubernetes_images(images);
        }
        config.accept_retired_keys(secrets);
        Rendered { config, unbound }
    }

    /// What the node's config is generated from, without an installer or a disk.
    pub fn base_of(&self, node: &NodeSpec) -> Base {
        let mut base = self.recipe.base.clone();
        (base.role, base.legacy) = (node.role, node.recipe.legacy);
        base
    }

    /// All that the keys and the bindings add to the base config.
    pub fn bound_settings(&self, node: &NodeSpec, bindings: &Bindings) -> (Settings, Vec<Unbound>) {
        let mut settings = self.settings(node, &bindings.service);
        self.keep_nameservers(node, &bindings.nameservers, &mut settings);
        let mut unbound = Vec::new();
        if node.takes_disk() && !node.is_diskless(bindings) {
            match bindings.install_disk.as_ref().or(node.install_disk.as_ref()) {
                Some(disk) => settings.install_disk(disk, node.recipe.install_disk.as_ref()),
                None => {
                    let nothing = DiskAttributes { serial: Some(NO_DISK.into()), ..DiskAttributes::default() };
                    settings.install_disk(&DiskSelector::Attributes(nothing), None);
                    unbound.push(Unbound::InstallDisk);
                }
            }
        }
        // On the pod network a VM has its pod's MAC address, and cloud images name the first interface by number.
        let has_any_mac = !self.provider.takes_addresses_from_spec();
        let card = has_any_mac.then(|| Port::Name("eth0".to_owned()));
        let link = bindings.link.clone().or(card).or_else(|| node.vm.as_ref().map(|vm| Port::Mac(vm.mac)));
        settings.link(&node.recipe.addressing, link.as_ref());
        if node.recipe.addressing.needs_port() && link.is_none() {
            unbound.push(Unbound::Link);
        }
        settings.volumes(&node.volumes, &node.recipe.encryption_keys, bindings.locks_ephemeral);
        if let Some(firewall) = &self.recipe.firewall {
            settings.firewall(&firewall.rules_for(node.role, bindings.opens_apis), &firewall.origin);
        }
        (settings, unbound)
    }

    /// With a static address a node stops asking DHCP, and Talos would fall back on public DNS servers.
    fn keep_nameservers(&self, node: &NodeSpec, from_dhcp: &[IpAddr], settings: &mut Settings) {
        let is_named = !self.recipe.nameservers.is_empty() || node.recipe.nameservers_are_patched;
        if from_dhcp.is_empty() || is_named || !node.is_static() {
            return;
        }
        let servers: Vec<String> = from_dhcp.iter().map(IpAddr::to_string).collect();
        settings.nameservers(&servers.iter().map(Node::from).collect::<Vec<_>>(), node.recipe.forms);
        let mut annotations = node.recipe.annotations.as_ref().and_then(Node::as_map).cloned().unwrap_or_default();
        annotations.insert(DHCP_NAMESERVERS, servers.join(","));
        settings.annotations(&annotations.into());
    }

    /// The names and addresses of the Service that leads to the control planes, if there is one.
    fn service_names(&self, addresses: &[Host]) -> Vec<Node> {
        let names = self.provider.service_names(&self.name);
        if names.is_empty() {
            return Vec::new();
        }
        names.into_iter().chain(addresses.iter().map(Host::to_string)).map(Node::from).collect()
    }

    /// The settings that are the same whichever disk and link the machine turns out to have.
    fn settings(&self, node: &NodeSpec, service: &[Host]) -> Settings {
        let (shared, own) = (&self.recipe, &node.recipe);
        let format = Format { legacy: own.legacy, ..shared.base.format() };
        let mut settings = Settings::new(format, node.image.version.minor(), node.role);
        if node.auto.hostname {
            settings.hostname(&own.name);
        }
        let (mut for_talos, mut for_kubernetes) = (Vec::new(), shared.cert_sans.clone());
        if node.auto.cert_sans {
            let endpoint = &self.kubernetes.endpoint.host;
            // Workers fetch their certificates from the endpoint's host, and check that name.
            if node.role == Role::ControlPlane && *endpoint != node.address {
                for_talos.push(shared.endpoint_host.clone());
            }
            // A node's certificate includes its own addresses, but not a DNS name or another address that routes to it.
            if !node.is_static() && !self.provider.is_delegated() {
                for_talos.push(own.address.clone());
                let is_listed =
                    |name: &Node| name.as_str().and_then(|it| it.parse::<Host>().ok()).as_ref() == Some(&node.address);
                if *endpoint != node.address && !for_kubernetes.iter().any(is_listed) {
                    for_kubernetes.push(own.address.clone());
                }
            }
            let service = self.service_names(service);
            if node.role == Role::ControlPlane && !service.is_empty() {
                // A tunnel ends on loopback, which the API server's certificate already includes.
                add_missing(&mut for_talos, service.iter().cloned().chain(["127.0.0.1".into()]));
                add_missing(&mut for_kubernetes, service);
            }
        }
        settings.talos_cert_sans(&for_talos);
        settings.api_server_cert_sans(&for_kubernetes);
        settings.nameservers(&shared.nameservers, own.forms);
        settings.time_servers(&shared.time_servers, own.forms);
        settings.kubelet_subnets(&own.kubelet_subnets);
        settings.etcd_subnets(&own.etcd_subnets);
        shared.addons.add_to(&mut settings);
        own.labels.iter().for_each(|labels| settings.labels(labels));
        own.annotations.iter().for_each(|annotations| settings.annotations(annotations));
        own.taints.iter().for_each(|taints| settings.taints(taints));
        settings
    }
}

fn add_missing(names: &mut Vec<Node>, more: impl IntoIterator<Item = Node>) {
    for name in more {
        if names.iter().all(|own| own.as_str() != name.as_str()) {
            names.push(name);
        }
    }
}
