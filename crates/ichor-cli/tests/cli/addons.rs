//! Add-ons and the audit sink, with real helm and a real API server. A small chart stands in for Cilium's.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use ichor_test_support::tool;
use ichor_testbed::{Machine, Testbed, isolated, wait_until};
use serde_json::Value;

use crate::project::{Checked, Project, Ran, counts, one_node};

const PASSWORD: &str = "correct-horse-battery";

const ADDONS: &str = "
varsFrom: vars.yaml
addons:
  cilium: {chart: cni, loadBalancer: 192.168.1.100-192.168.1.150}
  charts:
    - {name: app, chart: app, namespace: apps, values: {colour: red, phrase: '${{ vars.password }}', gone: null, big: 1.0e7}}
    - {name: seed, chart: app, manage: once, values: {size: 1}}
  manifests: [extras/, {source: built/, namespace: shop}, 'URL/remote.yaml']
";

const CNI: &str = "
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: cilium}
spec:
  selector: {matchLabels: {app: cilium}}
  template:
    metadata: {labels: {app: cilium}}
    spec:
      containers: [{name: agent, image: agent}]
      volumes: [{name: config, hostPath: {path: /etc/cni/net.d}}]
";

/// No pod runs, so helm waits for the hook for as long as it is left to.
const APP: &str = "
apiVersion: v1
kind: ConfigMap
metadata: {name: {{ .Release.Name }} }
data: {colour: {{ .Values.colour | default \"none\" }}, install: '{{ .Release.IsInstall }}' }
{{- if .Values.refuse }}{{ fail (print \"cannot use \" .Values.phrase) }}{{ end }}
{{- if .Values.hang }}
---
apiVersion: batch/v1
kind: Job
metadata: {name: hook, annotations: {helm.sh/hook: 'pre-install,pre-upgrade'}}
spec: {template: {spec: {restartPolicy: Never, containers: [{name: hook, image: hook}]}}}
{{- end }}
";

fn definition(group: &str, version: &str, kind: &str) -> String {
    let plural = format!("{}s", kind.to_lowercase());
    format!(
        "---\n{{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {{name: {plural}.{group}}},
          spec: {{group: {group}, scope: Cluster, names: {{kind: {kind}, plural: {plural}}}, versions: [{{name: {version},
          served: true, storage: true, schema: {{openAPIV3Schema: {{type: object, x-kubernetes-preserve-unknown-fields: true}}}}}}]}}}}\n"
    )
}

fn config_map(name: &str) -> String {
    format!("{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {name}}}, data: {{size: small}}}}")
}

/// Serves one manifest and one archive, and keeps all that is sent to it. Gives its URL.
fn serve(received: &Arc<Mutex<String>>, archive: Vec<u8>) -> String {
    let (listener, received) = (TcpListener::bind("198.18.0.1:0").unwrap(), Arc::clone(received));
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let (mut request, mut chunk) = (String::new(), [0; 65536]);
            while !request.ends_with(if request.starts_with("POST") { "}\n" } else { "\r\n\r\n" }) {
                let Ok(length @ 1..) = stream.read(&mut chunk) else { break };
                request += &String::from_utf8_lossy(&chunk[..length]);
            }
            let (status, body) = match request.split(' ').nth(1) {
                Some("/remote.yaml") => (200, config_map("remote").into_bytes()),
                Some("/x.tgz") => (200, archive.clone()),
                Some("/missing.yaml") => (404, Vec::new()),
                _ => (200, Vec::new()),
            };
            let head = format!("HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {}\r\n\r\n", body.len());
            let _ = stream.write_all(&[head.into_bytes(), body].concat());
            *received.lock().unwrap() += &request;
        }
    });
    url
}

fn project(url: &str) -> Project {
    let audit = format!("{{version: v1.34.3, audit: {{policy: policy.yaml, webhook: '{url}/events'}}}}");
    let prompt = "patches: [cluster: {apiServer: {extraArgs: {audit-webhook-batch-max-wait: 1s}}}]";
    let project = Project::new(&(one_node(prompt).replace("{version: v1.34.3}", &audit) + &ADDONS.replace("URL", url)));
    let rule = "{level: Request, verbs: [patch], resources: [{group: example.test}]}";
    project.write("policy.yaml", &format!("{{apiVersion: audit.k8s.io/v1, kind: Policy, rules: [{rule}]}}"));
    project.write("vars.yaml", &format!("password: {PASSWORD}"));
    for (name, template) in [("cni", CNI), ("app", APP)] {
        project.write(&format!("{name}/Chart.yaml"), &format!("{{apiVersion: v2, name: {name}, version: 1.20.0}}"));
        project.write(&format!("{name}/templates/all.yaml"), template);
    }
    // In the worst order: each needs one that comes after it.
    project.write(
        "extras/a.yaml",
        "{apiVersion: example.test/v1, kind: Widget, metadata: {name: w}, spec: {on_sale: yes}}",
    );
    let secret = "{apiVersion: v1, kind: Secret, metadata: {name: s, namespace: shop}, stringData: {a: first-secret}}";
    project.write("extras/b.yaml", secret);
    project.write("extras/c.yaml", &definition("example.test", "v1", "Widget"));
    project.write("extras/d.yaml", "{apiVersion: v1, kind: Namespace, metadata: {name: shop}}");
    project.write("built/kustomization.yaml", "{resources: [map.yaml], namePrefix: built-}");
    project.write("built/map.yaml", &config_map("map"));
    project
}

/// As `subject: action`, in order.
fn steps(checked: &Checked) -> Vec<String> {
    let step = |step: &Value| format!("{}: {}", step["subject"].as_str().unwrap(), step["action"].as_str().unwrap());
    checked.json()["steps"].as_array().unwrap().iter().map(step).collect()
}

fn exec(project: &Project, command: &str) -> String {
    project.shell(&format!("ichor exec -- {command}")).succeeds().stdout.trim().to_owned()
}

fn exists(project: &Project, object: &str) -> bool {
    project.shell(&format!("ichor exec -- kubectl get {object}")).code == Some(0)
}

/// The status of each revision of `app`, as helm tells it.
fn history(project: &Project) -> Vec<String> {
    let history: Vec<Value> = serde_json::from_str(&exec(project, "helm history app -n apps -o json")).unwrap();
    history.iter().map(|revision| revision["status"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn add_ons_are_installed_kept_recovered_and_handed_over() {
    isolated(|| {
        let tools = tool("helm").zip(tool("kubectl"));
        let Some(_testbed) = tools.and_then(|_| Testbed::full([Machine::new("192.168.1.11/24")])) else { return };
        let received = Arc::default();
        let project = project(&serve(&received, Vec::new()));
        one_up_installs_everything_in_order(&project);
        wait_until("the sink to hear of the widget", || received.lock().unwrap().contains(r#""on_sale":true"#));
        assert!(received.lock().unwrap().contains("POST /events"));
        a_second_up_does_nothing(&project);
        changes_are_shown_without_secrets_and_made(&project);
        a_release_left_pending_by_a_kill_is_recovered(&project);
        refusals_name_their_cause(&project);
        what_is_adopted_is_left_alone(&project);
    });
}

fn one_up_installs_everything_in_order(project: &Project) {
    let planned = steps(&project.run("plan --json").succeeds());
    let expected = "cp1: configure, cp1: bootstrap, chart cilium: install, chart app: install, chart seed: install, \
                    manifests extras/: apply, manifests built/: apply, manifests remote.yaml: apply, cilium addresses: apply";
    assert_eq!(planned.join(", "), expected);

    let mut up = project.start("up --yes --json");
    let last = "configmap remote";
    wait_until("the manifests", || {
        project.path(".ichor").exists() && (exists(project, last) || up.try_wait().unwrap().is_some())
    });
    // As the operator of an older Cilium would, which serves its pools in another version than ichor writes.
    let kinds = ["CiliumLoadBalancerIPPool", "CiliumL2AnnouncementPolicy"];
    project.write("operator.yaml", &kinds.map(|kind| definition("cilium.io", "v2alpha1", kind)).concat());
    let operator = project.shell("ichor exec -- kubectl apply -f operator.yaml");
    let up = Ran::of(up).succeeds();
    operator.succeeds();
    assert_eq!(steps(&up), planned);
    let (before, _) = up.stderr.rsplit_once("install version 1.20.0 into kube-system").unwrap();
    assert!(before.contains("waiting for the CNI") || !before.contains("cni plugin not initialized"), "{before}");

    assert!(exec(project, "kubectl get nodes").contains(" Ready "));
    assert!(exec(project, "helm get values cilium -n kube-system").contains("k8sServicePort: 7445"));
    let pool = exec(project, "kubectl get ciliumloadbalancerippools ichor -o 'jsonpath={.spec.blocks}'");
    assert_eq!(pool, r#"[{"start":"192.168.1.100","stop":"192.168.1.150"}]"#);
    assert!(exists(project, "-n shop configmap built-map") && !project.path(".ichor/lab/helm").exists());
}

fn a_second_up_does_nothing(project: &Project) {
    project.forget();
    // Nor does it need helm, which is not on this PATH.
    std::fs::create_dir(project.path("bin")).unwrap();
    std::os::unix::fs::symlink(tool("kubectl").unwrap(), project.path("bin/kubectl")).unwrap();
    project.shell("ichor=$(command -v ichor); PATH=$PWD/bin $ichor up").succeeds().says("No changes");
    assert_eq!(history(project), ["deployed"]);
    assert_eq!(project.run("status --json").succeeds().json()["healthy"], true);
}

fn changes_are_shown_without_secrets_and_made(project: &Project) {
    project.edit("colour: red", "colour: blue");
    project.edit("size: 1", "size: 2");
    project.write("vars.yaml", "password: another-phrase");
    project.write("extras/b.yaml", &project.read("extras/b.yaml").replace("first-secret", "other-secret"));
    exec(project, r#"kubectl patch configmap remote -p '{"data":{"size":"large"}}'"#);
    exec(project, r#"kubectl patch -n apps configmap app -p '{"data":{"colour":"green"}}'"#);
    for command in ["plan --exit-code", "plan --exit-code --json"] {
        let plan = project.run(command).exits(3);
        for secret in [PASSWORD, "another-phrase", "other-secret", "Zmlyc3Qtc2VjcmV0", "b3RoZXItc2VjcmV0"] {
            plan.never_says(secret);
        }
        plan.says("phrase").says("blue").says("Secret shop/s").says("large").never_says("seed");
    }
    let done = steps(&project.run("up --json").succeeds());
    assert_eq!(done, ["chart app: upgrade", "manifests extras/: apply", "manifests remote.yaml: apply"]);
    assert_eq!(exec(project, "kubectl get -n apps configmap app -o 'jsonpath={.data.colour}'"), "blue");
    project.run("plan --exit-code").succeeds();

    project.write("app/templates/all.yaml", &format!("# The same version.{APP}"));
    assert_eq!(steps(&project.run("up --json").succeeds()), ["chart app: upgrade"]);
}

fn a_release_left_pending_by_a_kill_is_recovered(project: &Project) {
    let kill_during = |hook: &str| {
        let mut up = project.start("up");
        wait_until("helm to start its hook", || exists(project, hook));
        up.kill().unwrap();
        up.wait().unwrap();
    };
    project.edit("colour: blue", "colour: blue, hang: true");
    kill_during("-n apps job hook");
    assert_eq!(history(project).last().unwrap(), "pending-upgrade");
    project.edit(", hang: true", "");
    project.run("up").succeeds().says("clear the pending release");
    assert_eq!(history(project)[3..], ["failed", "deployed"]);

    // A first install counts as none, even under `manage: once`.
    project.edit(
        "name: seed, chart: app, manage: once, values: {",
        "name: new, chart: app, manage: once, values: {hang: true, ",
    );
    kill_during("job hook");
    project.run("status").succeeds().says("pending");
    project.edit("hang: true, ", "");
    project.run("up").succeeds().says("clear the pending release");
    assert_eq!(exec(project, "kubectl get configmap new -o 'jsonpath={.data.install}'"), "true");

    // As a rollback that fails leaves it.
    let relabel = |from, to| {
        exec(
            project,
            &format!("kubectl -n apps label secrets -l owner=helm,version=5,status={from} --overwrite status={to}"),
        )
    };
    relabel("deployed", "superseded");
    assert_eq!(steps(&project.run("plan --json").succeeds()), ["chart app: upgrade"]);
    relabel("superseded", "deployed");
}

fn refusals_name_their_cause(project: &Project) {
    project.edit("colour: blue", "colour: blue, refuse: true");
    project.run("up").fails("addon-failed").says("cannot use (secret)").never_says("another-phrase");
    project.edit(", refuse: true", "");

    project.write("extras/e.yaml", &config_map("typo").replace(" data", " date"));
    project.run("up").fails("addon-failed").says("ConfigMap typo").says("date");
    project.write("extras/e.yaml", &config_map("typo").replace("ConfigMap", "ConfigMop"));
    project.run("up --timeout 3s").fails("wait-timed-out").says("the kind ConfigMop of v1");
    project.write("extras/e.yaml", "");
}

fn what_is_adopted_is_left_alone(project: &Project) {
    exec(project, "kubectl -n kube-system label daemonset cilium helm.toolkit.fluxcd.io/name=cilium");
    exec(project, "kubectl -n apps annotate configmap app argocd.argoproj.io/tracking-id=app:/ConfigMap:apps/app");
    exec(project, "kubectl -n shop label secret s kustomize.toolkit.fluxcd.io/name=shop");
    project.edit("chart: cni", "chart: cni, values: {debug: {enabled: true}}");
    project.edit("colour: blue", "colour: pink");
    project.write("extras/b.yaml", &project.read("extras/b.yaml").replace("other-secret", "third-secret"));
    project.run("up").succeeds().says("No changes");
    project.run("status").succeeds().says("Flux manages it").says("Argo CD manages it");
    exec(project, "kubectl -n kube-system delete secrets -l owner=helm");
    project.run("plan --exit-code").succeeds();
}

#[test]
fn what_cannot_be_had_is_reported_before_anything_is_made() {
    isolated(|| {
        let testbed = Testbed::light([Machine::new("192.168.1.11/24")]);
        let url = serve(&Arc::default(), Vec::new());
        let with = |addons: &str| Project::new(&format!("{}addons: {addons}", one_node("")));
        let without_tools = "ichor=$(command -v ichor); PATH=/nowhere $ichor up --yes";
        with("{cilium: true}").shell(without_tools).fails("tool-missing").says("`helm`");
        project(&url).shell(without_tools).fails("tool-missing").says("`kubectl`");
        let missing = with(&format!("{{manifests: ['{url}/missing.yaml']}}"));
        missing.run("up --yes").fails("addon-unavailable").says("404");
        if tool("helm").is_some() {
            let chart = with(&format!("{{charts: [{{name: x, chart: x, repo: '{url}'}}]}}"));
            // Helm 3 would take this for it.
            chart.write("x/Chart.yaml", "{apiVersion: v2, name: x, version: 1.0.0}");
            chart.run("up --yes").fails("addon-unavailable").says("chart x");
            chart.shell("helm package x").succeeds();
            let archive = serve(&Arc::default(), std::fs::read(chart.path("x-1.0.0.tgz")).unwrap());
            let other = with(&format!("{{charts: [{{name: x, chart: '{archive}/x.tgz', version: 2.0.0}}]}}"));
            other.run("up --yes").fails("addon-unavailable").says("is version 1.0.0, not 2.0.0");
        }
        assert_eq!(counts(&testbed, |node| node.applies), [0]);
        with("{}").shell(without_tools).succeeds();
    });
}

#[test]
fn values_and_manifests_may_be_encrypted() {
    let Some(_) = tool("sops") else { return };
    let project = Project::empty();
    project.run("init").succeeds();
    let addons = "addons: {charts: [{name: x, chart: 'oci://r.test/x', values: v.yaml}], manifests: [m.yaml]}";
    project.write("cluster.yaml", &(one_node("").replace("secrets: secrets.yaml\n", "") + addons));
    project.write("v.yaml", &format!("{{colour: red, data: {{phrase: {PASSWORD}}}}}"));
    project.write("m.yaml", &config_map("m"));
    let encrypt = "key=$(grep -oh 'age1[a-z0-9]*' secrets.sops.yaml | head -1); for file in v.yaml m.yaml; do \
                   sops --config /dev/null -e -i --age $key --encrypted-regex '^data$' $file; done";
    project.shell(encrypt).succeeds();
    project.run("render").succeeds();
    assert!(project.read("rendered/addons/x.values.yaml").ends_with("colour: red\ndata:\n  phrase: (secret)\n"));
}

#[test]
fn render_writes_the_values_without_secrets() {
    let project = project("http://192.0.2.1");
    project.run("render").succeeds();
    assert!(project.read("rendered/addons/cilium.values.yaml").contains("l2announcements:\n  enabled: true"));
    let values = project.read("rendered/addons/app.values.yaml");
    assert!(values.contains("colour: red") && values.contains("phrase: (secret)"), "{values}");
}
