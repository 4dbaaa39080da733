//! Values that come from elsewhere reach Talos and helm as they were written, or not at all.

use ichor_test_support::tool;

use crate::project::{Project, Ran, one_node};

const FORMS: [&str; 6] = [
    "${HARBOR_PW}",
    "${PW:-changeme}",
    "$HARBOR_PW",
    "op://lab/harbor/password",
    "ref+vault://secret/harbor#/password",
    "<path:secret/data/harbor#password>",
];
const CHART: &str = "charts: [{name: a, chart: 'oci://r.test/a', version: 1.0.0, values: values.yaml}]";

/// Whether `check` refuses the text as a patch, as helm values or as a manifest.
fn is_refused(kind: &str, text: &str) -> bool {
    let project = Project::new(&one_node(""));
    match kind {
        "patch" => project.patch(text),
        "values" => project.edit("pools:", &format!("addons: {{{CHART}}}\npools:")),
        _ => project.edit("pools:", "addons: {manifests: [manifest.yaml]}\npools:"),
    }
    project.write(&format!("{kind}.yaml"), text);
    let ran = project.run("check");
    let is_refused = ran.stderr.contains("error[placeholder-as-secret]");
    assert_eq!(ran.code, Some(is_refused.into()), "{text}\n{}", ran.stderr);
    is_refused
}

fn secret(data: &str) -> String {
    format!("{{apiVersion: v1, kind: Secret, metadata: {{name: s}}, stringData: {data}}}")
}

fn registry(password: &str) -> String {
    format!("machine: {{registries: {{config: {{r.test: {{auth: {{username: u, password: '{password}'}}}}}}}}}}")
}

#[test]
fn a_placeholder_where_a_secret_belongs_is_an_error() {
    for form in FORMS {
        assert!(is_refused("patch", &registry(form)), "{form}");
        assert!(is_refused("values", &format!("database: {{password: '{form}'}}")), "{form}");
        assert!(is_refused("manifest", &secret(&format!("{{harbor: '{form}'}}"))), "{form}");
    }
    for form in ["${PW-def}", "${var.pw}", "$(pass show harbor)", "vault:secret/data/a#b", "<password>", "(secret)"] {
        assert!(is_refused("patch", &registry(form)), "{form}");
    }
    let collector = "{apiVersion: a.io/v1, kind: Collector, metadata: {name: a}, spec: {api-key: '${env:KEY}'}}";
    assert!(!is_refused("patch", &format!("cluster: {{inlineManifests: [{{name: a, contents: \"{collector}\"}}]}}")));
    let extension = "{apiVersion: v1alpha1, kind: ExtensionServiceConfig, name: t, environment: ['TS_AUTHKEY=${TS}']}";
    let inline = format!("cluster: {{inlineManifests: [{{name: s, contents: \"{}\"}}]}}", secret("{a: '${A}'}"));
    for (kind, text) in [
        ("patch", registry("{{ .Data.pw }}")),
        ("patch", extension.to_owned()),
        ("patch", "machine: {env: {https_proxy: 'http://me:${PW}@proxy.test:3128'}}".to_owned()),
        ("patch", inline),
        ("values", "env: [{name: API_TOKEN, value: '${API_TOKEN}'}]".to_owned()),
        ("manifest", secret("{a: '${{ env.A }}'}")),
        ("manifest", secret(r#"{config: "user: me\npassword: ${{ vars.pw }}\n"}"#)),
    ] {
        assert!(is_refused(kind, &text), "{text}");
    }
}

#[test]
fn text_that_something_else_expands_or_that_only_looks_alike_passes() {
    let script =
        r##"machine: {files: [{path: /var/s, op: create, permissions: 0o755, content: "#!/bin/sh\nTOKEN=${T}"}]}"##;
    let pod = "{apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {containers: [{args: ['--token=${TOKEN}']}]}}";
    for (kind, text) in [
        ("patch", registry("pa$$w0rd${")),
        ("patch", registry("$2y$10$ABCDEFGHIJ")),
        ("patch", registry("$${{ env.ESCAPED }}")),
        ("patch", script.to_owned()),
        ("patch", "machine: {nodeAnnotations: {note: 'see ${HOME} and op://vault'}}".to_owned()),
        ("values", "{s3: {secret_access_key: '${S3}'}, extraEnvFrom: [{secretRef: {name: s3}}]}".to_owned()),
        ("values", "{password: '${DB}', env: [{name: DB, valueFrom: {secretKeyRef: {name: db}}}]}".to_owned()),
        ("values", "password: '{{ .Values.global.password }}'".to_owned()),
        ("manifest", pod.to_owned()),
        ("manifest", "{apiVersion: v1, kind: ConfigMap, metadata: {name: c}, data: {password: '${DB}'}}".to_owned()),
    ] {
        assert!(!is_refused(kind, &text), "{text}");
    }
}

#[test]
fn a_reference_that_was_left_in_the_environment_is_an_error_unless_waived() {
    let project = Project::new(&one_node(""));
    project.patch(&registry("${{ env.PW }}"));
    let check = "PW=op://lab/harbor/password ichor check";
    project.shell(check).fails("placeholder-as-secret").says("op run");
    project.edit("pools:", "waive: [placeholder-as-secret]\npools:");
    project.shell(check).succeeds();
}

#[test]
fn a_value_from_the_environment_reaches_helms_templates_and_talos_as_it_was_written() {
    let Some(helm) = tool("helm") else { return };
    let values =
        ["012345", "0x1F", "0o17", "1_000", "+5", "-0", "1.10", "1e3", "TRUE", "no", "~", "123456789012", "8080"];
    let each = |line: &dyn Fn(usize) -> String| (0..values.len()).map(line).collect::<String>();
    let variables = each(&|index| format!("v{index}: '${{{{ env.V{index} }}}}', "));
    let project = Project::new(&format!("{}addons: {{{CHART}}}\n", one_node("")));
    project.write("values.yaml", &format!("{{{variables}}}"));
    let file = "{path: /var/f, op: create, content: x, permissions: '${{ env.MODE }}'}";
    project.patch(&format!("machine: {{files: [{file}], kubelet: {{extraConfig: {{{variables}}}}}}}"));
    project
        .shell(&format!("{}MODE=0640 ichor render", each(&|index| format!("V{index}='{}' ", values[index]))))
        .succeeds();

    project.write("chart/Chart.yaml", "{apiVersion: v2, name: a, version: 1.0.0}");
    project
        .write("chart/templates/a.yaml", &format!("# {}\nkind: A\n", each(&|it| format!("{{{{ .Values.v{it} }}}} "))));
    let template = project.command(helm).args(["template", "chart", "-f", "rendered/addons/a.values.yaml"]).spawn();
    Ran::of(template.unwrap()).succeeds().says(&values.join(" "));

    let config = ichor_yaml::parse(&ichor_yaml::Source::new("f", &project.read("rendered/nodes/cp1.yaml"))).unwrap();
    for (index, value) in values.iter().enumerate() {
        let json = config[0].at(&format!("machine.kubelet.extraConfig.v{index}")).unwrap().to_json();
        assert_eq!(json.as_str().map_or(json.to_string(), str::to_owned), *value);
    }
    assert_eq!(config[0].items_at("machine.files")[0].str_at("permissions"), Some("0o640"));
}
