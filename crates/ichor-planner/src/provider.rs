//! What the planner asks of a provider. A provider says how to do something, and the planner says whether and when.

use std::any::Any;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use ichor_spec::{Cluster, Host, NodeSpec};
use ichor_talos_config::Config;
use ichor_yaml::{Diagnostic, Findings};

pub use crate::addons::{decide_after as decide_addons, has_cni, of_values};
use crate::decision::Decision;
use crate::desired::Desired;
use crate::identity::HostLocation;
pub use crate::machines::predict::{Boot, booted, booted_from_disk};
use crate::observed::{Machine, Observed, Time};
use crate::operation::Operation;
pub use crate::predict::{after as predict_step, powered_off};
use crate::request::Request;
pub use crate::retry::offer;
pub use crate::situation::Situation;
use crate::subject::Subject;
pub use crate::volumes::{Clearance, Erasure, check as check_volumes};

/// A snapshot of the objects at a provider: the cluster's own, and those that could conflict with them.
pub trait ProviderState: Any + fmt::Debug + Send + Sync {
    /// For a provider whose VMs ichor creates and deletes itself.
    fn machine_provider<'a>(&'a self, _context: Context<'a>) -> Option<Box<dyn MachineProvider + 'a>> {
        None
    }

    /// For a provider whose controllers own the machines.
    fn controllers(&self) -> Option<&dyn Controllers> {
        None
    }

    /// Changes `observed` to what it would be after the operation, so that `plan` can show what follows.
    fn predict(
        &self,
        desired: &Desired,
        observed: &mut Observed,
        node: Option<&NodeSpec>,
        operation: &Operation,
        now: Time,
    );

    /// The state once the provider has finished the work that it is doing by itself, such as an import or a deletion.
    /// Without it, a plan would end at the wait for that work, and hide the steps that follow.
    fn settled(&self) -> Option<Arc<dyn ProviderState>> {
        None
    }

    /// Whether the cluster of this name has any machine or disk, which may hold a config.
    fn has_machines_of(&self, cluster: &str) -> bool;

    /// The Kubernetes cluster and the namespace that were looked in, if the machines are in one.
    fn host_location(&self) -> Option<&HostLocation> {
        None
    }

    /// Whether the host was chosen by kubectl's current context, in a kubeconfig that has several.
    fn follows_current_context(&self) -> bool {
        false
    }

    /// The node's current address, where the spec has none.
    fn address_of(&self, _node: &NodeSpec) -> Option<Host> {
        None
    }

    /// The addresses of a Service that leads to the control planes.
    fn service_addresses(&self) -> Vec<Host> {
        Vec::new()
    }
}

/// Replaces every decision about a node, for a provider whose controllers create, bootstrap, replace and delete nodes.
pub trait Controllers {
    fn up(&self, situation: &Situation<'_>, decision: &mut Decision);

    fn down(&self, situation: &Situation<'_>, decision: &mut Decision);

    /// `cluster`, with the existing machines in place of the spec's nodes, which are only placeholders for their pools.
    fn resolve_nodes(&self, cluster: &Cluster) -> Cluster;

    fn has_machine(&self, name: &str) -> bool;

    fn is_deleting(&self, name: &str) -> bool;
}

/// Everything that a [`MachineProvider`] is told. It sees no node's state, so it cannot judge whether a step is safe.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub desired: &'a Desired,
    pub request: &'a Request,
    /// Whether this run has taken a step.
    pub has_started: bool,
}

impl<'a> Context<'a> {
    /// The nodes that this run may change.
    pub fn selected(self) -> impl Iterator<Item = &'a NodeSpec> {
        self.desired.cluster().nodes.iter().filter(|node| self.request.selects(node))
    }
}

/// How to reach each goal in the life of a VM. No method changes anything.
pub trait MachineProvider {
    /// Each VM with the cluster's ownership mark, or its leftover disks, by name and whether or not it is in the spec.
    fn machines(&self) -> BTreeMap<String, MachineState>;

    /// The ownership marks on those VMs and their disks.
    fn marks(&self) -> Vec<Mark>;

    /// Problems that the user may waive.
    fn preflight(&self) -> Findings;

    /// Problems that would make the run lose data, or touch something that is not the cluster's. They cannot be waived.
    fn conflicts(&self) -> Findings;

    /// The permissions that the user lacks, given whether the run is about to change anything at the provider.
    fn missing_permissions(&self, _makes_changes: bool) -> Option<Diagnostic> {
        None
    }

    /// Asks for what all VMs need, such as a network.
    fn prepare(&self, work: &mut Work);

    /// False while something that goes into the machine configs, such as a Service's address, is not known yet.
    fn can_render_configs(&self) -> bool {
        true
    }

    /// Creates the node's VM, keeping any disk that is left of an earlier one. `first_config` renders its config.
    fn create(&self, node: &NodeSpec, first_config: &dyn Fn() -> Arc<Config>, work: &mut Work) -> HowTo;

    /// Gets the node's VM running as the spec says, but never restarts a running VM.
    fn start(&self, node: &NodeSpec) -> HowTo;

    /// Restarts a running VM to give it the size or the definition that the spec asks for.
    fn restart(&self, node: &NodeSpec) -> HowTo;

    /// Whether that restart adds a device that the spec's Talos image cannot boot without.
    fn restarts_before_upgrade(&self, _node: &NodeSpec) -> bool {
        false
    }

    /// Stops a VM that the provider would start again if its guest powered off. `Done` leaves the shutdown to Talos.
    fn stop(&self, _node: &NodeSpec) -> HowTo {
        HowTo::Done
    }

    /// What the provider calls the place where a VM's first config is, such as "cidata".
    fn first_config_name(&self) -> &'static str;

    /// Rewrites the VM's first config, or erases it if `config` is `None`.
    fn write_first_config(&self, node: &NodeSpec, config: Option<Arc<Config>>) -> HowTo;

    fn delete(&self, machine: &str, data_disks: DataDisks) -> HowTo;

    /// Asks for maintenance that no node has to wait for, such as growing a disk or deleting an unused image.
    fn maintain(&self, _work: &mut Work) {}

    /// Reports where a running node differs from the spec even though the provider's objects are right.
    fn verify(&self, _node: &NodeSpec, _machine: &Machine) -> Findings {
        Findings::new()
    }

    /// Asks for what must be in place before `down` can see all that it has to delete.
    fn prepare_teardown(&self, _work: &mut Work) {}

    /// Asks for the removal of all that is left once the last VM is gone.
    fn teardown(&self, work: &mut Work);
}

#[derive(Clone, Debug, Default)]
pub struct MachineState {
    /// Its SMBIOS UUID, if the VM is there and not only its disks.
    pub uuid: Option<String>,
    /// Whether the VM is there, and not being deleted.
    pub exists: bool,
    pub has_system_disk: bool,
    pub first_config: FirstConfig,
}

/// The config that a VM is given when it is created.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum FirstConfig {
    /// The VM boots into maintenance mode, or does not exist.
    #[default]
    NotUsed,
    Present,
    Erased,
    /// The disk or Secret that holds the config is gone, and the VM cannot start without it.
    Missing,
}

/// An ownership mark, which says which secrets an object was created with.
#[derive(Clone, Debug)]
pub struct Mark {
    /// Such as "VM lab-cp-1".
    pub object: String,
    /// See [`ichor_spec::fingerprint`].
    pub fingerprint: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DataDisks {
    Keep,
    Delete,
}

/// The next thing to do to reach a goal.
#[derive(Clone, Debug)]
pub enum HowTo {
    Done,
    Do(Operation),
    /// The provider is working on it. The text completes "waiting for ...".
    Wait(String),
    /// Something that is shared has to be there first, such as "the network".
    After(&'static str),
}

/// What a provider asks for apart from any one VM.
#[derive(Default)]
pub struct Work {
    pub(crate) items: Vec<(Subject, HowTo)>,
    pub findings: Findings,
}

impl Work {
    pub fn offer(&mut self, subject: Subject, operation: impl Into<Operation>) {
        self.items.push((subject, HowTo::Do(operation.into())));
    }

    pub fn wait(&mut self, subject: Subject, what: impl Into<String>) {
        self.items.push((subject, HowTo::Wait(what.into())));
    }

    pub fn is_empty(&self) -> bool {
        self.items.is_empty() && self.findings.is_empty()
    }
}
