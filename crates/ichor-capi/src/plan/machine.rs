//! One machine, from the three objects that the controllers keep for it.

use ichor_kubevirt::config::Manifest;
use serde_json::Value;

const CLONED_FROM: &str = "cluster.x-k8s.io/cloned-from-name";
/// The condition reasons that mean a controller has tried and failed, as opposed to waiting.
const FAILURES: [&str; 7] = [
    "DataSecretGenerationFailed",
    "VMCreateFailed",
    "DVFailed",
    "InfrastructureTemplateCloningFailed",
    "BootstrapTemplateCloningFailed",
    "MachineGenerationFailed",
    "LoadBalancerProvisioningFailed",
];

#[derive(Clone, Debug, Default)]
pub(super) struct Machine {
    /// The name of its KubevirtMachine, its virtual machine and its Node.
    pub(super) name: String,
    pub(super) is_control_plane: bool,
    pub(super) deployment: Option<String>,
    pub(super) made_from: MachineSpec,
    pub(super) is_deleting: bool,
    /// The Node that Cluster API has matched it with.
    pub(super) node: Option<String>,
    /// What keeps its virtual machine from running.
    pub(super) unmet: Option<UnmetCondition>,
}

/// What a machine is created from. When its owner asks for something else, the machine is replaced.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct MachineSpec {
    pub(super) version: String,
    pub(super) machine_template: Option<String>,
    /// The name of a TalosConfigTemplate, or the fields of a control plane's config.
    config: Option<Value>,
}

/// A condition that is false.
#[derive(Clone, Debug)]
pub(super) struct UnmetCondition {
    pub(super) text: String,
    pub(super) is_failure: bool,
}

impl Machine {
    pub(super) fn read(machine: &Manifest, others: &[Manifest]) -> Self {
        let spec = &machine["spec"];
        let find =
            |kind, reference: &Value| others.iter().find(|it| it.kind() == kind && reference["name"] == it.name());
        let infrastructure = find("KubevirtMachine", &spec["infrastructureRef"]);
        let config = find("TalosConfig", &spec["bootstrap"]["configRef"]);
        let is_control_plane = machine.label("cluster.x-k8s.io/control-plane").is_some();
        let unmet = |object: Option<&Manifest>, condition| UnmetCondition::of(object?, condition);
        Self {
            name: text(&spec["infrastructureRef"]["name"]).unwrap_or_default(),
            is_control_plane,
            deployment: machine.label("cluster.x-k8s.io/deployment-name").map(str::to_owned),
            made_from: MachineSpec {
                version: text(&spec["version"]).unwrap_or_default(),
                machine_template: infrastructure.and_then(|it| it.annotation(CLONED_FROM)).map(str::to_owned),
                config: config.and_then(|config| match is_control_plane {
                    true => Some(config_fields(&config["spec"])),
                    false => config.annotation(CLONED_FROM).map(Value::from),
                }),
            },
            is_deleting: machine.is_deleting(),
            node: text(&machine["status"]["nodeRef"]["name"]),
            unmet: unmet(config, "DataSecretAvailable").or_else(|| unmet(infrastructure, "VMProvisioned")),
        }
    }
}

impl MachineSpec {
    /// What a TalosControlPlane or a MachineDeployment asks for.
    pub(super) fn of(owner: &Manifest) -> Self {
        let (spec, machine) = (&owner["spec"], &owner["spec"]["template"]["spec"]);
        let (version, template, config) = match owner.kind() {
            "TalosControlPlane" => {
                let config = config_fields(&spec["controlPlaneConfig"]["controlplane"]);
                (&spec["version"], &spec["infrastructureTemplate"], config)
            }
            _ => {
                (&machine["version"], &machine["infrastructureRef"], machine["bootstrap"]["configRef"]["name"].clone())
            }
        };
        Self {
            version: text(version).unwrap_or_default(),
            machine_template: text(&template["name"]),
            config: Some(config),
        }
    }

    /// Like the controllers, this assumes that a part that cannot be found yet matches.
    pub(super) fn fits(&self, wanted: &Self) -> bool {
        self.version == wanted.version
            && (self.machine_template.is_none() || self.machine_template == wanted.machine_template)
            && (self.config.is_none() || self.config == wanted.config)
    }

    pub(super) fn config_template(&self) -> Option<&str> {
        self.config.as_ref()?.as_str()
    }
}

impl UnmetCondition {
    pub(super) fn of(object: &Manifest, condition: &str) -> Option<Self> {
        let found = object.condition(condition).filter(|found| found["status"] == "False")?;
        let parts = ["reason", "message"].into_iter().filter_map(|key| found[key].as_str());
        let words = parts.filter(|part| !part.is_empty()).collect::<Vec<_>>().join(": ");
        Some(Self {
            text: words.split_whitespace().collect::<Vec<_>>().join(" "),
            is_failure: FAILURES.iter().any(|reason| found["reason"] == *reason),
        })
    }
}

/// Only the fields that we set. A webhook adds empty ones.
fn config_fields(spec: &Value) -> Value {
    let fields = [&spec["talosVersion"], &spec["hostname"]["source"], &spec["strategicPatches"]];
    fields.into_iter().cloned().collect()
}

fn text(value: &Value) -> Option<String> {
    value.as_str().map(str::to_owned)
}
