//! Commands that build no config go on past errors in what they do not need.

use ichor_testbed::isolated;

use crate::project::{FIVE_NODES, Project, running};

const PASSWORD: &str = "registries: {config: {r.test: {auth: {username: u, password: '${{ env.UNSET }}'}}}}";

#[test]
fn an_outage_needs_no_variable_of_a_patch() {
    isolated(|| {
        let (project, testbed) = running();
        project.patch(&format!("machine: {{{PASSWORD}}}"));
        let applies = testbed.node(0).inspect().applies;
        for command in ["kubeconfig -o k", "talosconfig -o t", "env", "exec -- true", "backup", "nodes", "image"] {
            project.run(command).succeeds().says("`ichor check` shows their 1 error");
        }
        project.run("doctor").succeeds();
        let status = project.run("status --json").succeeds().json();
        assert_eq!((&status["healthy"], &status["nodes"][0]["changes"]), (&true.into(), &serde_json::Value::Null));
        assert_eq!(status["findings"][0]["code"], "variable-unknown");

        project.edit("pools:", "addons: {manifests: [absent.yaml]}\npools:");
        assert!(project.run("status --json").succeeds().json()["healthy"].is_null());

        for command in ["check", "render", "plan", "up --yes", "reboot --yes", "down --yes"] {
            project.run(command).fails("variable-unknown");
        }
        assert_eq!(testbed.node(0).inspect().applies, applies);
    });
}

#[test]
fn what_a_patch_says_of_the_endpoint_counts_beside_a_value_that_is_missing() {
    let endpoint = "https://lb.example.net:6443";
    for patch in [
        format!("{{cluster: {{controlPlane: {{endpoint: '{endpoint}'}}}}, machine: {{{PASSWORD}}}}}"),
        format!("{{cluster: {{controlPlane: {{endpoint: '{endpoint}'}}}}, machine: {{kubelet: {{misspelled: 1}}}}}}"),
        format!(
            "cluster: {{controlPlane: {{endpoint: '{endpoint}'}}}}\n---\n\
             {{apiVersion: v1alpha1, kind: WireguardConfig, name: wg0, privateKey: '${{{{ env.UNSET }}}}'}}"
        ),
    ] {
        let project = Project::new(FIVE_NODES);
        project.patch(&patch);
        project.run("check").exits(1);
        project.run("kubeconfig").succeeds().says(&format!("server: {endpoint}"));
    }
}

#[test]
fn each_command_is_stopped_by_just_what_it_needs() {
    for (settings, stopped) in [
        (
            "addons: {charts: [{name: a, chart: 'oci://r.test/a', version: 1.0.0, values: {x: '${{ env.UNSET }}'}}]}",
            &[][..],
        ),
        ("defaults: {patches: [{machine: {install: {diskSelector: {serial: '${{ env.UNSET }}'}}}}]}", &[]),
        ("defaults: {labels: {zone: '${{ env.UNSET }}'}}", &[]),
        ("varsFrom: [absent.yaml]\ndefaults: {patches: [{machine: {env: {A: '${{ vars.a }}'}}}]}", &[]),
        ("defaults: {image: {kernelArgs: ['a=${{ env.UNSET }}']}}", &["image"]),
        ("defaults: {patches: [{cluster: {controlPlane: {endpoint: '${{ env.UNSET }}'}}}]}", &["kubeconfig", "image"]),
        ("defaults: {patches: [absent.yaml]}", &["kubeconfig", "image"]),
        // The file that is missing might give another endpoint.
        (
            "varsFrom: [first.yaml, absent.yaml]\n\
             defaults: {patches: [{cluster: {controlPlane: {endpoint: '${{ vars.url }}'}}}]}",
            &["kubeconfig", "image"],
        ),
    ] {
        let project = Project::new(&format!("{FIVE_NODES}{settings}\n"));
        project.write("first.yaml", "url: https://old.example.net:6443\n");
        for command in ["kubeconfig", "image"] {
            let ran = project.run(command);
            assert_eq!(ran.code, Some(stopped.contains(&command).into()), "{command} with {settings}\n{}", ran.stderr);
        }
    }
}
