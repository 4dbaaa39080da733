//! Changes to a node's taints.

use super::impact::Impact;
use crate::Config;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Taint {
    pub key: String,
    pub value: String,
    pub effect: String,
}

/// A changed taint is removed and added.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TaintChanges {
    pub removed: Vec<Taint>,
    pub added: Vec<Taint>,
}

impl TaintChanges {
    pub fn is_empty(&self) -> bool {
        self.removed.is_empty() && self.added.is_empty()
    }

    pub(super) fn assess(old: &Config, new: &Config, impact: &mut Impact) {
        let (before, after) = (taints(old), taints(new));
        let removed = before.iter().filter(|taint| !after.contains(taint)).cloned().collect();
        let added: Vec<Taint> = after.iter().filter(|taint| !before.contains(taint)).cloned().collect();
        for taint in added.iter().filter(|taint| taint.effect == "NoExecute") {
            impact.add_risk(format!("the taint {}", taint.key), "pods that do not tolerate it are evicted immediately");
        }
        // A control plane changes its Node as an administrator. Kubernetes forbids a worker to change its taints.
        if new.is_worker() {
            impact.taints = Self { removed, added };
        }
    }
}

/// The taints that Talos puts on the Node, and those that the kubelet registers with.
fn taints(config: &Config) -> Vec<Taint> {
    let mut taints = Vec::new();
    let by_talos = config.moved("KubeNodeConfig", "taints", "machine.nodeTaints");
    for (key, text) in by_talos.into_iter().flat_map(|taints| taints.entries()) {
        let text = text.as_str().unwrap_or_default();
        let (value, effect) = text.split_once(':').unwrap_or(("", text));
        taints.push(Taint { key: key.spelling().to_owned(), value: value.to_owned(), effect: effect.to_owned() });
    }
    let by_kubelet =
        config.moved("KubeletConfig", "config.registerWithTaints", "machine.kubelet.extraConfig.registerWithTaints");
    for entry in by_kubelet.and_then(|list| list.as_list()).unwrap_or_default() {
        let text = |field| entry.str_at(field).unwrap_or_default().to_owned();
        let taint = Taint { key: text("key"), value: text("value"), effect: text("effect") };
        if !taints.contains(&taint) {
            taints.push(taint);
        }
    }
    taints
}
