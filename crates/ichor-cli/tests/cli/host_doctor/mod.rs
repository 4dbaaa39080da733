//! The doctor's links in a host cluster. Each fault is a real object that the stand-in controllers stumble over.

mod cluster_api;
mod vms;

use ichor_testbed::HostCluster;
use serde_json::Value;

use crate::examining::examine_until;
use crate::project::Project;

fn project(provider: &str, kubeconfig: &str) -> Project {
    let project = Project::new(&format!(
        "{{version: 1, name: lab, provider: {{{provider}: {{namespace: guests}}}}, secrets: secrets.yaml,
          talos: {{version: v1.12.6}}, kubernetes: {{version: v1.34.3}},
          pools: {{cp: {{role: controlplane, count: 1}}, wk: {{role: worker, count: 1}}}}}}"
    ));
    crate::kubevirt::log_in(&project, kubeconfig);
    project
}

/// Makes a namespace, and in it the manifests with each `from` replaced by its `to`.
fn create(host: &HostCluster, namespace: &str, manifests: &str, edits: &[(&str, &str)]) {
    let edited = edits.iter().fold(manifests.to_owned(), |text, (from, to)| {
        assert!(text.contains(from), "{namespace}: no {from:?}");
        text.replace(from, to)
    });
    let heading = format!("{{apiVersion: v1, kind: Namespace, metadata: {{name: {namespace}}}}}\n---\n");
    host.apply(&(heading + &edited.replace("NAMESPACE", namespace)), namespace).unwrap();
}

/// Waits until the root cause is `code`, with `symptom` under it if one is named.
fn diagnosed(project: &Project, arguments: &str, code: &str, symptom: Option<&str>) -> Value {
    examine_until(project, arguments, code, |report| {
        let first = &report["findings"][0];
        let mut symptoms = first["symptoms"].as_array().into_iter().flatten();
        first["code"] == code
            && first["severity"] == "error"
            && symptom.is_none_or(|it| symptoms.any(|own| own["code"] == it))
    })
}
