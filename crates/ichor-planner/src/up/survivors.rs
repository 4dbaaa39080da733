//! The control planes that still have etcd's data after the quorum is lost.

use crate::locate::Found;
use crate::observed::{Etcd, EtcdContents, Machine};
use crate::situation::{Node, Situation};

pub(super) struct Survivor<'s, 'a> {
    pub(super) node: &'s Node<'a>,
    pub(super) machine: &'a Machine,
    /// `None` until its database has been read. An error says why it is unreadable.
    pub(super) database: Option<&'a Result<EtcdContents, String>>,
}

impl<'a> Survivor<'_, 'a> {
    pub(super) fn contents(&self) -> Option<&'a EtcdContents> {
        self.database?.as_ref().ok()
    }
}

pub(super) fn has_quorum(situation: &Situation<'_>) -> bool {
    situation.members().any(|member| member.etcd == Etcd::Healthy) || situation.observed.api().nodes().is_some()
}

/// In the order of their names.
pub(super) fn find<'s, 'a>(situation: &'s Situation<'a>) -> Vec<Survivor<'s, 'a>> {
    let mut survivors = Vec::new();
    for node in situation.control_planes() {
        if let Found::Member(machine, member) = node.found
            && member.has_etcd_data == Some(true)
        {
            survivors.push(Survivor { node, machine, database: situation.observed.database(member) });
        }
    }
    survivors
}
