//! What a bundle keeps of the credentials that rotations have replaced. talosctl ignores this section.

use ichor_yaml::{Node, map};

use super::{Pem, Secrets, secret};
use crate::decode::scalar::decode_base64;

/// Each list has the newest entry first. None of it gives access to the cluster.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Retired {
    /// How many rotations have led to this bundle.
    pub(crate) rotations: u32,
    /// Older VMs and snapshots are marked with a digest of the Talos CA of their time.
    pub talos_cas: Vec<Pem>,
    /// A snapshot is recognised by the Kubernetes CA in it.
    pub kubernetes_cas: Vec<Pem>,
    /// Restoring a snapshot brings back the Secrets of these tokens.
    pub bootstrap_token_ids: Vec<String>,
    /// The Secrets in older snapshots are encrypted with these.
    pub(crate) secretbox_keys: Vec<Node>,
}

impl Retired {
    pub(super) const KEY: &str = "retired";

    /// `None` if an entry is damaged.
    pub(super) fn from_yaml(section: &Node) -> Option<Self> {
        fn each<T>(section: &Node, key: &str, read: impl Fn(&str) -> Option<T>) -> Option<Vec<T>> {
            let Some(list) = section.get(key) else { return Some(Vec::new()) };
            list.as_list()?.iter().map(|item| read(item.as_str()?)).collect()
        }
        let key = |text: &str| decode_base64(text).filter(|bytes| bytes.len() == 32).map(|_| secret(text));
        let id = |text: &str| text.bytes().all(|byte| byte.is_ascii_alphanumeric()).then(|| text.to_owned());
        Some(Self {
            rotations: section.get("rotations").map_or(Some(0), |count| count.spelling().parse().ok())?,
            talos_cas: each(section, "os", Pem::from_base64)?,
            kubernetes_cas: each(section, "k8s", Pem::from_base64)?,
            bootstrap_token_ids: each(section, "bootstraptokenids", id)?,
            secretbox_keys: each(section, "secretboxencryptionsecrets", key)?,
        })
    }

    pub(super) fn to_yaml(&self) -> Node {
        let mut section = map! {};
        if self.rotations > 0 {
            section.set("rotations", self.rotations.to_string());
        }
        for (key, list) in [
            ("os", Node::list(self.talos_cas.iter().map(Pem::base64))),
            ("k8s", Node::list(self.kubernetes_cas.iter().map(Pem::base64))),
            ("bootstraptokenids", Node::list(&self.bootstrap_token_ids)),
            ("secretboxencryptionsecrets", Node::list(&self.secretbox_keys)),
        ] {
            if list.as_list().is_some_and(|items| !items.is_empty()) {
                section.set(key, list);
            }
        }
        section
    }
}

impl Secrets {
    pub fn retired(&self) -> &Retired {
        &self.retired
    }
}
