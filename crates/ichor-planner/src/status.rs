//! The status of each node in the spec.

use ichor_spec::NodeSpec;
use ichor_yaml::Diagnostic;

use crate::desired::Desired;
use crate::locate::Found;
use crate::observed::{KubeNode, Machine, Observed, Silence, Time};
use crate::progress::Progress;
use crate::record::Record;
use crate::request::Request;
use crate::situation::Situation;
use crate::up::kube_node;

#[derive(Clone, Debug)]
pub struct NodeStatus<'a> {
    pub spec: &'a NodeSpec,
    pub state: State,
    pub machine: Option<&'a Machine>,
    /// Its Node object, if the API answers and has one.
    pub kubernetes: Option<&'a KubeNode>,
    /// How many fields of its config differ from the spec. `None` unless the node is configured.
    pub changes: Option<usize>,
}

#[derive(Clone, Debug)]
pub enum State {
    /// With the reason.
    Unreachable(String),
    Maintenance,
    /// Something answers that is not this node.
    Conflict(Diagnostic),
    Member {
        healthy: bool,
    },
}

/// The nodes that `request` names, each with the machine that it was recognised as.
pub fn status<'a>(desired: &'a Desired, request: &'a Request, observed: &'a Observed) -> Vec<NodeStatus<'a>> {
    static NO_PROGRESS: Progress = Progress::NONE;
    let situation = Situation::new(desired, request, observed, &Record::default(), &NO_PROGRESS, Time::ZERO);
    let statuses = situation.nodes.iter().filter(|node| request.names(node.spec)).map(|node| {
        let unreachable = |reason: &str| (State::Unreachable(reason.to_owned()), None);
        let (state, machine) = match &node.found {
            Found::Busy(_) | Found::Unknown => unreachable("no answer yet"),
            Found::Silent { silence: Silence::PortClosed, .. } => unreachable("the port is closed"),
            Found::Silent { silence: Silence::NoHandshake, .. } => unreachable("no TLS handshake"),
            Found::Silent { silence: Silence::Unreachable(reason) | Silence::HandshakeFailed(reason), .. } => {
                unreachable(reason)
            }
            Found::Unusable(reason) => unreachable(reason),
            Found::Conflict(finding) => (State::Conflict(finding.clone()), None),
            Found::Blank(machine) => (State::Maintenance, Some(*machine)),
            Found::Member(machine, _) => (State::Member { healthy: node.is_healthy() }, Some(*machine)),
        };
        let assessment = machine.zip(node.member()).map(|(it, member)| desired.assess_member(node.spec, it, member));
        NodeStatus {
            spec: node.spec,
            state,
            machine,
            kubernetes: node.member().and_then(|member| kube_node(&situation, member)),
            changes: assessment.map(|assessment| assessment.changes.len()),
        }
    });
    statuses.collect()
}
