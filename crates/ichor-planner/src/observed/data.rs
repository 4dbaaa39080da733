//! The data that a step could destroy: volumes on the nodes' own disks, and etcd's databases.

use std::collections::BTreeMap;

use super::{Member, Observed, Time};

/// A PersistentVolume in use whose data is on the nodes' own disks.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LocalVolume {
    pub name: String,
    /// Its PersistentVolumeClaim, as `namespace/name`.
    pub claim: String,
    /// The path on the node. It is unknown for a CSI volume.
    pub path: Option<String>,
    /// The names of the Nodes that have a copy. The data is lost if all of them are erased.
    pub nodes: Vec<String>,
}

/// What a member's database or a snapshot holds.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct EtcdContents {
    /// The revision rises with every write, so the highest is the newest.
    pub revision: i64,
    /// `None` if the volumes cannot be read.
    pub volumes: Option<Vec<LocalVolume>>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Data {
    /// The last list that the Kubernetes API gave, and when it was asked for.
    volumes: Option<(Vec<LocalVolume>, Time)>,
    /// Why there is no newer list.
    volumes_failure: Option<String>,
    /// By the boot ID of the control plane. An error says why the database is unreadable.
    databases: BTreeMap<String, Result<EtcdContents, String>>,
}

impl Data {
    pub(super) fn refresh(&mut self, now: Time) {
        if let Some((_, at)) = &mut self.volumes {
            *at = now;
        }
    }
}

impl Observed {
    /// Records the API's list of local volumes. After a failure, the last list is kept, with its time.
    pub fn saw_volumes(&mut self, listed: Result<Vec<LocalVolume>, String>, at: Time) {
        self.data.volumes_failure = listed.as_ref().err().cloned();
        if let Ok(volumes) = listed {
            self.data.volumes = Some((volumes, at));
        }
    }

    pub(crate) fn volumes(&self) -> Option<(&[LocalVolume], Time)> {
        self.data.volumes.as_ref().map(|(volumes, at)| (volumes.as_slice(), *at))
    }

    pub(crate) fn volumes_failure(&self) -> Option<&str> {
        self.data.volumes_failure.as_deref()
    }

    pub fn saw_database(&mut self, boot_id: String, contents: Result<EtcdContents, String>) {
        self.data.databases.insert(boot_id, contents);
    }

    /// Every readable database that this run has seen, including those that it has wiped since.
    pub(crate) fn databases(&self) -> impl Iterator<Item = &EtcdContents> {
        self.data.databases.values().flatten()
    }

    /// `None` if the database has not been read since the node last booted.
    pub fn database(&self, member: &Member) -> Option<&Result<EtcdContents, String>> {
        self.data.databases.get(&member.boot_id)
    }
}
