//! What Cluster API creates machines from: a control plane, a deployment, or a Machine written by hand.

use std::rc::Rc;

use ichor_talos_config::Role;

use crate::files::field::Field;
use crate::files::objects::{CLUSTER_NAME, Object, Objects};

pub(in crate::files) struct Pool<'a> {
    pub(in crate::files) owner: &'a Object,
    pub(in crate::files) cluster: Option<&'a Object>,
    pub(in crate::files) cluster_name: String,
    pub(in crate::files) role: Role,
    pub(in crate::files) replicas: usize,
    /// The part that is a Machine's spec, or like one.
    pub(in crate::files) spec: Field<'a>,
    /// The reference to the infrastructure's template.
    pub(in crate::files) infrastructure: Field<'a>,
    /// The settings that Talos configs are generated from; none if they are not here, or not Talos's.
    pub(in crate::files) bootstrap: Vec<Field<'a>>,
    pub(in crate::files) is_talos: bool,
}

fn settings(config: &Object) -> Field<'_> {
    config.get(if config.kind == "TalosConfig" { "spec" } else { "spec.template.spec" })
}

impl<'a> Pool<'a> {
    pub(super) fn all(objects: &'a Objects) -> Vec<Self> {
        // In a dump, what a controller made from a template would repeat each of the template's faults.
        let is_copy = |object: &Object| {
            let mut owners = object.owners().filter(|(kind, _)| *kind != "Cluster");
            owners.any(|(kind, name)| objects.beside(object, kind, name).is_some())
                || object.label("cluster.x-k8s.io/deployment-name").is_some_and(|name| {
                    object.kind != "MachineDeployment" && objects.beside(object, "MachineDeployment", name).is_some()
                })
        };
        let kinds = ["TalosControlPlane", "MachineDeployment", "MachinePool", "MachineSet", "Machine"];
        let owners = kinds.into_iter().flat_map(|kind| objects.of(kind)).filter(|object| !is_copy(object));
        owners.map(|owner| Self::new(owner, objects)).collect()
    }

    /// The config settings that none of `pools` uses, each as a pool of one machine on no known infrastructure.
    pub(super) fn spare(objects: &'a Objects, pools: &[Rc<Self>]) -> Vec<Self> {
        let is_used = |object: &Object| pools.iter().flat_map(|pool| &pool.bootstrap).any(|it| it.object.is(object));
        let owners = objects.of("TalosConfigTemplate").chain(objects.of("TalosConfig"));
        let pool = |owner: &'a Object| {
            let spec = settings(owner);
            let is_control_plane = matches!(spec.text_at("generateType"), Some("controlplane" | "init"));
            Self {
                owner,
                cluster: None,
                cluster_name: String::new(),
                role: if is_control_plane { Role::ControlPlane } else { Role::Worker },
                replicas: 1,
                infrastructure: spec.get("infrastructureRef"),
                bootstrap: vec![spec.clone()],
                spec,
                is_talos: true,
            }
        };
        owners.filter(|owner| !owner.is_stored() && !owner.root().has("status") && !is_used(owner)).map(pool).collect()
    }

    fn new(owner: &'a Object, objects: &'a Objects) -> Self {
        let replicas =
            owner.get("spec.replicas").int().and_then(|count| u16::try_from(count).ok()).map_or(1, usize::from);
        let named = owner.text("spec.clusterName").or(owner.label(CLUSTER_NAME));
        let by_name = named.and_then(|name| {
            objects.beside(owner, "Cluster", name).or_else(|| objects.find("Cluster", name, None, owner))
        });
        let (role, spec, infrastructure, cluster, bootstrap, is_talos);
        if owner.kind == "TalosControlPlane" {
            let refers = |it: &&Object| objects.target(&it.get("spec.controlPlaneRef")).is_some_and(|it| it.is(owner));
            (role, spec, is_talos) = (Role::ControlPlane, owner.get("spec"), true);
            let newer = spec.get("machineTemplate.spec.infrastructureRef").present();
            infrastructure = newer.unwrap_or_else(|| spec.get("infrastructureTemplate"));
            cluster = objects.of("Cluster").filter(refers).min_by_key(|it| it.distance(owner)).or(by_name);
            let init = Some(spec.get("controlPlaneConfig.init")).filter(|init| init.text_at("generateType").is_some());
            bootstrap = spec.get("controlPlaneConfig.controlplane").present().into_iter().chain(init).collect();
        } else {
            spec = owner.get(if owner.kind == "Machine" { "spec" } else { "spec.template.spec" });
            let is_control_plane = owner.label("cluster.x-k8s.io/control-plane").is_some();
            role = if is_control_plane { Role::ControlPlane } else { Role::Worker };
            (infrastructure, cluster) = (spec.get("infrastructureRef"), by_name);
            let reference = spec.get("bootstrap.configRef");
            is_talos = reference.text_at("kind").is_some_and(|kind| kind.starts_with("TalosConfig"));

            bootstrap = objects.target(&reference).filter(|_| is_talos).map(settings).into_iter().collect();
        }
        let cluster_name = cluster.map(|it| it.name.as_str()).or(named).unwrap_or_default().to_owned();
        Self { owner, cluster, cluster_name, role, replicas, spec, infrastructure, bootstrap, is_talos }
    }

    pub(in crate::files) fn is_on_kubevirt(&self) -> bool {
        self.infrastructure.text_at("kind").is_some_and(|kind| kind.starts_with("KubevirtMachine"))
    }

    pub(in crate::files) fn is_control_plane_object(&self) -> bool {
        self.owner.kind == "TalosControlPlane"
    }
}
