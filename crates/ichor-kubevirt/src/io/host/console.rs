//! A machine's serial console, which KubeVirt keeps as the log of a container in its pod.

use super::{Failure, HostCluster, Kind, Result};
use crate::config::Manifest;

impl HostCluster {
    /// The serial log of a running machine. `None` if KubeVirt keeps none.
    pub async fn console(&self, instance: &str) -> Result<Option<String>> {
        let Some(instance) = self.get(Kind::VMI, instance).await? else { return Ok(None) };
        let selector = format!("kubevirt.io/created-by={}", instance.text("/metadata/uid").unwrap_or_default());
        let Some(pod) = launcher(self.list_at(Kind::POD, &selector).await?.0) else { return Ok(None) };
        let path = format!("{}/{}/log?container=guest-console-log", self.path(Kind::POD), pod.name());
        let request = http::Request::get(path).body(Vec::new()).unwrap_or_default();
        match self.answered(self.connect().await?.client.request_text(request)).await {
            Ok(log) => Ok(Some(log)),
            Err(Failure::Refused { code: 400 | 404, .. }) => Ok(None),
            Err(failure) => Err(self.naming(failure, "get", Kind { plural: "pods/log", ..Kind::POD })),
        }
    }
}

/// An instance keeps the pod that it has migrated from, and that of a migration that failed.
fn launcher(pods: Vec<Manifest>) -> Option<Manifest> {
    let rank = |pod: &Manifest| {
        (pod.text("/status/phase") == Some("Running"), pod.text("/metadata/creationTimestamp").map(str::to_owned))
    };
    pods.into_iter().max_by_key(rank)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pod_that_runs_is_read_or_else_the_newest() {
        let pod = |name: &str, phase: &str, day: u8| {
            let metadata = serde_json::json!({"name": name, "creationTimestamp": format!("2026-01-0{day}T00:00:00Z")});
            Manifest(serde_json::json!({"metadata": metadata, "status": {"phase": phase}}))
        };
        let mut pods = vec![pod("a", "Running", 2), pod("b", "Failed", 3), pod("c", "Succeeded", 1)];
        assert_eq!(launcher(pods.clone()).unwrap().name(), "a");
        pods.remove(0);
        assert_eq!(launcher(pods).unwrap().name(), "b");
    }
}
