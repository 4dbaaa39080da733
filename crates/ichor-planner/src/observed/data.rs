//! The data that a step could destroy: volumes on the nodes' own disks, and etcd's databases.

use std::collections::BTreeMap;

use super::{Member, Observed, Time};

/// A PersistentVolume in use whose data is on the nodes' own disks.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LocalVolume {
    pub name: String,
    /// Its PersistentVolumeClaim, as `namespace/name`.
    pub claim: String,
    /// Where it is on the node. A CSI driver does not say.
    pub path: Option<String>,
    /// The names of the Nodes that have it. It is lost with the last of them.
    pub nodes: Vec<String>,
}

/// What a member's database or a snapshot holds.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct EtcdContents {
    /// It rises with every write, so the highest is the newest.
    pub revision: i64,
    /// `None` if they cannot be told.
    pub volumes: Option<Vec<LocalVolume>>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Data {
    /// The last list that the Kubernetes API gave, and when it was asked for.
    volumes: Option<(Vec<LocalVolume>, Time)>,
    /// Why there is no newer one.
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
    /// Takes in the API's list of local volumes. Where it gave none, the last one stays, with its age.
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

    /// `None` if it has not been read in the member's present boot.
    pub fn database(&self, member: &Member) -> Option<&Result<EtcdContents, String>> {
        self.data.databases.get(&member.boot_id)
    }
}
