//! The ownership mark: one line of JSON in a VM's notes. People may write what they like around it.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::Options;

const PREFIX: &str = "ichor: ";
const EXPLANATION: &str = "ichor manages this VM, and recognises it by the next line.";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Mark {
    pub(crate) cluster: String,
    /// The VM's name when it was created.
    pub(crate) vm: String,
    /// A clone, or a backup that is restored as a new VM, has a copy of the mark and another VMID.
    pub(crate) vmid: u32,
    /// See [`ichor_spec::fingerprint`].
    pub(crate) fingerprint: String,
    /// The serial numbers of the data disks that ichor created. Their volumes' names change when they are moved.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(crate) disks: BTreeSet<String>,
    /// What `vmPatches` has set, so that it is unset when it leaves the spec.
    #[serde(default, skip_serializing_if = "Options::is_empty")]
    pub(crate) patched: Options,
    /// Whether the system disk has never been booted.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) new: bool,
}

impl Mark {
    pub(crate) fn of(options: &Options) -> Option<Self> {
        options.get("description")?.lines().find_map(Self::parse)
    }

    fn parse(line: &str) -> Option<Self> {
        serde_json::from_str(line.trim().strip_prefix(PREFIX)?).ok()
    }

    pub(crate) fn line(&self) -> String {
        format!("{PREFIX}{}", serde_json::to_string(self).expect("a mark has only strings as keys"))
    }

    /// The VM's notes, with this mark in place of the one that they have.
    pub(crate) fn in_notes_of(&self, options: &Options) -> String {
        let own = self.line();
        let Some(notes) = options.get("description") else { return format!("{EXPLANATION}\n\n{own}") };
        let lines: Vec<&str> =
            notes.lines().map(|line| if Self::parse(line).is_some() { &own } else { line }).collect();
        lines.join("\n")
    }
}

/// The notes of a VM on a dead host cannot be read, but its tags can. It has this one, and its own name as another.
pub(crate) fn cluster_tag(cluster: &str) -> String {
    format!("ichor.{}", cluster.to_lowercase())
}

pub(crate) fn split_tags(text: &str) -> impl Iterator<Item = String> {
    text.split([';', ',', ' ']).filter(|tag| !tag.is_empty()).map(str::to_lowercase)
}
