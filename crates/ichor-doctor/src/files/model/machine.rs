//! A VM, whether it stands alone or inside a template.

use std::net::IpAddr;
use std::rc::Rc;

use ichor_talos_config::Role;
use ipnet::IpNet;

use super::image::Image;
use super::pool::Pool;
use super::role_in;
use super::talos::Setup;
use super::user_data::UserData;
use crate::files::field::Field;
use crate::files::objects::{CLUSTER_NAME, Object, Objects};
use crate::files::read::is_unknown;
use crate::files::report::{Found, Link};

/// How the VM's first interface is attached.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::files) enum Binding {
    PodBridge,
    Masquerade,
    Multus,
    /// A plugin, or no network at all.
    Other,
}

pub(in crate::files) struct Machine<'a> {
    /// The VM's name, or the name of the object that creates VMs from this template.
    pub(in crate::files) name: String,
    pub(in crate::files) object: &'a Object,
    pub(in crate::files) namespace: Option<&'a str>,
    /// A VirtualMachine's spec; none for a bare instance.
    pub(in crate::files) vm: Option<Field<'a>>,
    /// The instance's `metadata` and `spec`.
    pub(in crate::files) template: Field<'a>,
    pub(in crate::files) spec: Field<'a>,
    /// How many VMs this stands for.
    pub(in crate::files) count: usize,
    pub(in crate::files) is_template: bool,
    /// The KubeVirt provider of Cluster API creates the VM, and adds the config drive.
    pub(in crate::files) by_provider: bool,
    pub(in crate::files) pool: Option<Rc<Pool<'a>>>,
    pub(in crate::files) is_talos: bool,
    pub(in crate::files) role: Option<Role>,
    /// A key that the machines of one cluster share. It is empty if the cluster is unknown.
    pub(in crate::files) cluster: String,
    pub(in crate::files) image: Option<Image<'a>>,
    pub(in crate::files) binding: Binding,
    pub(in crate::files) interface: Option<Field<'a>>,
    pub(in crate::files) user_data: UserData<'a>,
    pub(in crate::files) setup: Option<Rc<Setup<'a>>>,
}

impl<'a> Machine<'a> {
    pub(super) fn all(objects: &'a Objects, pools: &[Rc<Pool<'a>>]) -> Vec<Self> {
        let mut machines = Vec::new();
        for pool in pools.iter().filter(|pool| pool.is_on_kubevirt()) {
            machines.extend(objects.target(&pool.infrastructure).map(|it| Self::new(it, Some(pool), objects)));
        }
        let clusters: Vec<String> = machines.iter().map(|machine| machine.cluster.clone()).collect();
        let is_copy = |object: &Object| {
            let is_made = object.kind != "KubevirtMachineTemplate" && object.is_stored();
            let is_spare = object.kind == "KubevirtMachineTemplate" && object.is_stored() && !clusters.is_empty();
            is_spare
                || (is_made && object.label(CLUSTER_NAME).is_some_and(|name| clusters.iter().any(|it| it == name)))
                || (is_made && object.owners().any(|(kind, name)| objects.beside(object, kind, name).is_some()))
                || (object.kind == "VirtualMachineInstance"
                    && objects.beside(object, "VirtualMachine", &object.name).is_some())
        };
        let made_from = machines.len();
        for kind in [
            "KubevirtMachineTemplate",
            "KubevirtMachine",
            "VirtualMachinePool",
            "VirtualMachineInstanceReplicaSet",
            "VirtualMachine",
            "VirtualMachineInstance",
        ] {
            for object in objects.of(kind).filter(|object| !is_copy(object)) {
                if !machines[..made_from].iter().any(|machine| machine.object.is(object)) {
                    machines.push(Self::new(object, None, objects));
                }
            }
        }
        machines
    }

    fn new(object: &'a Object, pool: Option<&Rc<Pool<'a>>>, objects: &'a Objects) -> Self {
        let vm = match object.kind.as_str() {
            "KubevirtMachineTemplate" => Some(object.get("spec.template.spec.virtualMachineTemplate.spec")),
            "KubevirtMachine" | "VirtualMachinePool" => Some(object.get("spec.virtualMachineTemplate.spec")),
            "VirtualMachine" => Some(object.get("spec")),
            _ => None,
        };
        let template = match &vm {
            Some(vm) => vm.get("template"),
            None if object.kind == "VirtualMachineInstance" => object.root(),
            None => object.get("spec.template"),
        };
        let spec = template.get("spec");
        let by_provider = object.kind.starts_with("Kubevirt");
        let replicas = object.get("spec.replicas").int().and_then(|count| u16::try_from(count).ok());
        let image = Image::of(vm.as_ref(), &spec, objects);
        let user_data = UserData::of(&spec, objects);
        let is_talos = match pool {
            Some(pool) if pool.spec.has("bootstrap.configRef") || pool.is_talos => pool.is_talos,
            _ => image.as_ref().is_some_and(|it| it.is_talos) || user_data.is_for_talos(),
        };
        let (binding, interface) = binding(&spec, objects);
        let labels = template.get("metadata.labels").pairs();
        let role = || role_in(&object.name).or_else(|| labels.iter().find_map(|(_, value)| role_in(value)));
        Self {
            name: pool.map_or(&object.name, |pool| &pool.owner.name).clone(),
            object,
            namespace: namespace(object, pool, objects),
            count: pool.map_or(replicas.map_or(1, usize::from), |pool| pool.replicas),
            is_template: !matches!(&*object.kind, "VirtualMachine" | "VirtualMachineInstance" | "KubevirtMachine"),
            role: pool.map(|pool| pool.role).or_else(role),
            cluster: pool.map(|pool| &*pool.cluster_name).or(object.label(CLUSTER_NAME)).unwrap_or_default().to_owned(),
            pool: pool.cloned(),
            setup: None,
            vm,
            template,
            spec,
            by_provider,
            is_talos,
            image,
            binding,
            interface,
            user_data,
        }
    }

    /// Replaces guesses from names with what the config says.
    pub(super) fn settle(&mut self) {
        let Some(setup) = self.setup.as_ref().filter(|setup| setup.is_whole && self.pool.is_none()) else { return };
        if matches!(self.user_data, UserData::Config { .. }) {
            self.role = setup.config.role().map(|role| role.value).or(self.role);
        }
        if self.cluster.is_empty() {
            self.cluster = setup.config.endpoint().map(|endpoint| endpoint.value).unwrap_or_default();
        }
    }

    /// Attributes the findings that follow to this machine.
    pub(in crate::files) fn introduce(&self, found: &mut Found) {
        found.about(if self.pool.is_some() { &self.cluster } else { "" }, &[&self.name]);
    }

    pub(in crate::files) fn capi_cluster(&self) -> Option<&'a Object> {
        self.pool.as_ref()?.cluster
    }

    /// The check at which KubeVirt's rejection of this VM becomes visible.
    pub(in crate::files) fn admission(&self) -> Link {
        if self.by_provider { Link::Machine } else { Link::Vm }
    }

    pub(in crate::files) fn is_worker(&self) -> bool {
        self.role == Some(Role::Worker)
    }

    pub(in crate::files) fn is_on_pod_network(&self) -> bool {
        matches!(self.binding, Binding::PodBridge | Binding::Masquerade)
    }

    /// Whether an instance type or a preference may supply what the VM leaves out.
    pub(in crate::files) fn inherits(&self, from: &str) -> bool {
        self.vm.as_ref().is_some_and(|vm| vm.has(from))
    }

    pub(in crate::files) fn has_secure_boot(&self) -> bool {
        let efi = self.spec.get("domain.firmware.bootloader.efi");
        efi.exists() && efi.get("secureBoot").bool().unwrap_or(!efi.has("secureBoot"))
    }

    /// The field that decides how much memory the guest sees.
    pub(in crate::files) fn memory(&self) -> Option<Field<'a>> {
        let paths = ["domain.memory.guest", "domain.resources.requests.memory", "domain.resources.limits.memory"];
        paths.into_iter().find_map(|path| self.spec.get(path).present())
    }

    pub(in crate::files) fn data_volume_templates(&self) -> Vec<Field<'a>> {
        self.vm.as_ref().map(|vm| vm.items("dataVolumeTemplates")).unwrap_or_default()
    }

    pub(in crate::files) fn volume(&self, name: Option<&str>) -> Option<Field<'a>> {
        self.spec.items("volumes").into_iter().find(|volume| volume.text_at("name") == name)
    }

    /// Whether the VM's config is only a guess: a file in the same input that nothing ties to the VM.
    pub(in crate::files) fn is_configured_by_guess(&self) -> bool {
        !self.by_provider && !matches!(self.user_data, UserData::Config { .. })
    }

    /// The address that the guest has behind masquerade.
    pub(in crate::files) fn masqueraded(&self) -> IpAddr {
        let subnet =
            self.spec.items("networks").iter().find_map(|it| it.text_at("pod.vmNetworkCIDR")?.parse::<IpNet>().ok());
        subnet.and_then(|subnet| subnet.hosts().nth(1)).unwrap_or(IpAddr::from([10, 0, 2, 2]))
    }

    pub(in crate::files) fn is_selected_by(&self, service: &Object) -> bool {
        let selector = service.get("spec.selector").pairs();
        let fits = |(key, value): &(&str, &str)| is_unknown(value) || self.pod_has(key, value);
        service.may_be_in(self.namespace) && !selector.is_empty() && selector.iter().all(fits)
    }

    /// Whether the pod of such a VM may have this label.
    pub(in crate::files) fn pod_has(&self, key: &str, value: &str) -> bool {
        let is_own_name = self.is_template || value == self.name || self.spec.text_at("hostname") == Some(value);
        match key {
            "kubevirt.io" => value == "virt-launcher",
            "vm.kubevirt.io/name" | "vmi.kubevirt.io/id" => is_own_name,
            "kubevirt.io/created-by" | "kubevirt.io/nodeName" => true,
            "kubevirt.io/vm" | "name" if self.by_provider => is_own_name,
            CLUSTER_NAME if self.by_provider => self.cluster.is_empty() || value == self.cluster,
            "cluster.x-k8s.io/role" if self.by_provider => {
                self.pool.is_none() || value == if self.is_worker() { "worker" } else { "control-plane" }
            }
            _ => {
                let label = self.template.get("metadata.labels").key(key);
                label.is_unknown() || label.node.and_then(|label| label.as_str()) == Some(value)
            }
        }
    }
}

/// The provider creates VMs where their template says, or else where the Secret of another host cluster does.
fn namespace<'a>(object: &'a Object, pool: Option<&Rc<Pool<'a>>>, objects: &Objects) -> Option<&'a str> {
    let stated = object.get("spec.template.spec.virtualMachineTemplate.metadata.namespace").known();
    let infrastructure = pool.and_then(|pool| objects.target(&pool.cluster?.get("spec.infrastructureRef")));
    let is_remote = infrastructure.is_some_and(|it| it.root().has("spec.infraClusterSecretRef"));
    stated.or(object.namespace.as_deref().filter(|_| !is_remote))
}

/// With both a pod and a Multus network, Talos may be told to use either, so a Multus one counts first.
fn binding<'a>(spec: &Field<'a>, objects: &Objects) -> (Binding, Option<Field<'a>>) {
    let networks = spec.items("networks");
    let multus = networks.iter().find(|network| network.has("multus"));
    let network = multus.or(networks.first());
    let interfaces = spec.items("domain.devices.interfaces");
    let interface =
        interfaces.into_iter().find(|it| network.is_some_and(|on| on.text_at("name") == it.text_at("name")));
    let default = objects.of("KubeVirt").find_map(|it| it.text("spec.configuration.network.defaultNetworkInterface"));
    let binding = match &interface {
        _ if multus.is_some() => Binding::Multus,
        Some(interface) if interface.has("masquerade") => Binding::Masquerade,
        Some(interface) if interface.has("bridge") => Binding::PodBridge,
        Some(interface) if interface.has("binding") || interface.has("passt") => Binding::Other,
        None if network.is_some() || spec.get("domain.devices.autoattachPodInterface").bool() == Some(false) => {
            Binding::Other
        }
        _ if default == Some("masquerade") => Binding::Masquerade,
        _ => Binding::PodBridge,
    };
    (binding, interface)
}
