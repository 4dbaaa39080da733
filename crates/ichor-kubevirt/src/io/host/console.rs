//! A machine's serial console, which KubeVirt keeps as the log of a container in its pod.

use kube::api::LogParams;

use super::{HostCluster, Kind, Result};
use crate::config::Manifest;

impl HostCluster {
    /// The serial log of a running machine. `None` if KubeVirt keeps none.
    pub async fn console(&self, instance: &str) -> Result<Option<String>> {
        let Some(instance) = self.get(Kind::VMI, instance).await? else { return Ok(None) };
        let selector = format!("kubevirt.io/created-by={}", instance.text("/metadata/uid").unwrap_or_default());
        let Some(pod) = launcher(self.list_with_version(Kind::POD, &selector).await?.0) else { return Ok(None) };
        let params = LogParams { container: Some("guest-console-log".to_owned()), ..LogParams::default() };
        let request = self.collection(Kind::POD).request(|pods| pods.logs(pod.name(), &params));
        let request = request.map_err(|error| self.failure(error))?;
        match self.client().await?.request_text(request).await {
            Ok(log) => Ok(Some(log)),
            Err(error) if matches!(error.status(), Some(400 | 404)) => Ok(None),
            Err(error) => Err(self.failure_to("get", Kind { plural: "pods/log", ..Kind::POD }, error)),
        }
    }
}

/// A VMI can have several pods: the one that it migrated from stays, and so does that of a failed migration.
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
