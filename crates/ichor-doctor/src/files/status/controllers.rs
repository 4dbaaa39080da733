//! Checks that the controllers for the objects are installed and running.

use super::describe;
use crate::files::model::Model;
use crate::files::objects::Object;
use crate::files::report::{Found, Link};

ichor_yaml::rules! {
    pub(super) static RULES;

    CONTROLLER_MISSING = Error "controller-missing" "KubeVirt, CDI or a Cluster API provider is not installed or not running",
        "Its objects are rejected, or are stored and never reconciled. Without `infraClusterSecretRef`, VMs are \
         created in the management cluster itself, which then needs KubeVirt and CDI.",
        recovery: Curable;
}

/// The names of the Deployments, and what each is.
const CONTROLLERS: [(&str, &str); 7] = [
    ("capi-controller-manager", "Cluster API"),
    ("capk-controller-manager", "the KubeVirt provider"),
    ("cabpt-controller-manager", "the Talos bootstrap provider"),
    ("cacppt-controller-manager", "the Talos control-plane provider"),
    ("virt-api", "KubeVirt's API"),
    ("virt-controller", "KubeVirt"),
    ("cdi-deployment", "CDI"),
];

/// A kind, the component that provides it, and how to install that component.
const PARTS: [(&str, &str, &str); 6] = [
    ("Cluster", "Cluster API", "run `clusterctl init -b talos -c talos -i kubevirt`"),
    ("KubevirtCluster", "the KubeVirt provider", "run `clusterctl init -i kubevirt`"),
    ("TalosConfig", "the Talos bootstrap provider", "run `clusterctl init -b talos -c talos`"),
    ("TalosControlPlane", "the Talos control-plane provider", "run `clusterctl init -b talos -c talos`"),
    ("VirtualMachine", "KubeVirt", "install KubeVirt"),
    ("DataVolume", "CDI", "install the Containerized Data Importer"),
];

pub(super) fn check(model: &Model, found: &mut Found) {
    let objects = model.objects;
    found.about("", &[]);
    not_served(model, found);
    for deployment in objects.of("Deployment").filter(|it| it.is_stored()) {
        let Some((_, what)) = CONTROLLERS.iter().find(|(name, _)| *name == deployment.name) else { continue };
        let ready = deployment.get("status.readyReplicas");
        if ready.int().unwrap_or(0) == 0 {
            let finding = ready.finding(&CONTROLLER_MISSING, format!("{what} has no ready pod"));
            let help = format!("read `kubectl {}logs deployment/{}`", deployment.namespace_flag(), deployment.name);
            found.add(Link::Controllers, finding.help(help));
        }
    }
    for operator in objects.of("KubeVirt").chain(objects.of("CDI")) {
        let phase = operator.get("status.phase");
        if phase.text().is_some_and(|phase| phase != "Deployed") && !super::is_true(operator, "Available") {
            let finding = phase.finding(&CONTROLLER_MISSING, format!("{} is {}", operator.title(), phase.shown()));
            found.add(Link::Controllers, finding.help(format!("read {}", describe(operator))));
        }
    }
    objects.of("CustomResourceDefinition").for_each(|definition| contract(definition, found));
}

fn not_served(model: &Model, found: &mut Found) {
    let objects = model.objects;
    let local = objects.of("KubevirtCluster").find(|it| !it.root().has("spec.infraClusterSecretRef"));
    let has_data_volumes =
        model.machines.iter().any(|it| it.spec.items("volumes").iter().any(|it| it.has("dataVolume")));
    for (kind, what, help) in PARTS.into_iter().filter(|(kind, ..)| objects.is_unserved(kind)) {
        let finding = match (kind, local) {
            ("DataVolume", _) if !has_data_volumes => continue,
            ("VirtualMachine" | "DataVolume", None) if objects.has("KubevirtCluster") => continue,
            ("VirtualMachine", Some(cluster)) => cluster
                .get("spec.infraClusterSecretRef")
                .finding(
                    &CONTROLLER_MISSING,
                    "with no `infraClusterSecretRef` the VMs go to this cluster, which has no KubeVirt",
                )
                .help("install KubeVirt here, or name a Secret that holds the host's `kubeconfig`"),
            _ => {
                CONTROLLER_MISSING.finding(format!("{what} is not installed: the cluster serves no {kind}")).help(help)
            }
        };
        found.add(Link::Controllers, finding);
    }
}

/// Cluster API finds the version of a provider's kind in a label of its definition.
fn contract(definition: &Object, found: &mut Found) {
    let is_providers = ["talos", "kubevirt"].iter().any(|start| definition.name.starts_with(start))
        && definition.name.ends_with(".cluster.x-k8s.io");
    let labels = definition.get("metadata.labels");
    if is_providers
        && definition.is_stored()
        && !labels.keys().iter().any(|key| key.starts_with("cluster.x-k8s.io/v1beta"))
    {
        let message = format!("{} has no contract label, so Cluster API cannot use that kind", definition.title());
        found.add(
            Link::Controllers,
            labels.finding(&CONTROLLER_MISSING, message).help("install the provider with `clusterctl init`"),
        );
    }
}
