//! Deleting every VM that has the cluster's ownership mark, whether or not it is in the spec. No node is contacted.

use super::{Machines, other_secrets, pursue, pursue_all};
use crate::decision::Decision;
use crate::provider::{DataDisks, Work};
use crate::record::Record;
use crate::situation::{Node, Situation};
use crate::subject::Subject;

pub(crate) fn decide(situation: &Situation<'_>, machines: &Machines<'_>, decision: &mut Decision) {
    if let Some(finding) = other_secrets(situation) {
        return decision.add_finding(finding);
    }
    let mut work = Work::default();
    machines.provider.prepare_teardown(&mut work);
    if work.items.is_empty() && !work.findings.iter().any(|finding| finding.is_error()) {
        for name in machines.states.keys() {
            let subject = situation.node_with_vm(name).map_or(Subject::Resource(format!("VM {name}")), Node::subject);
            pursue(situation, subject, machines.provider.delete(name, DataDisks::Delete), decision);
        }
        if machines.states.is_empty() {
            decision.record = Record::default();
            machines.provider.teardown(&mut work);
        }
    }
    pursue_all(situation, work, decision);
    machines.check_permissions(decision);
}
