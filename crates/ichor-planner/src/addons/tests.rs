use std::time::Duration;

use ichor_sops::Keys;
use ichor_spec::{Environment, load_text};
use ichor_yaml::parse_str;

use super::assessment::AddonAssessment;
use crate::observed::{Installed, Release, ReleaseState};

/// `seen` gives the release as `state version values`. A state that ends in `!` never succeeded.
fn assessment(chart: &str, keys: &str, seen: &str) -> String {
    let spec = format!(
        "{{version: 1, name: lab, provider: metal, talos: {{version: v1.13.9}}, kubernetes: {{version: v1.34.3}},
          pools: {{cp: {{role: controlplane, nodes: {{a: {{address: 192.0.2.11}}}}}}}},
          addons: {{charts: [{{name: app, chart: '{chart}', {keys}}}]}}}}"
    );
    let environment = Environment::new([("A_TOKEN", "hunter2")], Keys::only(""));
    let cluster = load_text("cluster.yaml", &spec, &environment).cluster.unwrap();
    let [state, version, values] = seen.splitn(3, ' ').collect::<Vec<_>>()[..] else { panic!("{seen}") };
    let pending = |by_ichor, age| ReleaseState::Pending { by_ichor, age: Duration::from_secs(age) };
    let release = Release {
        revision: 2,
        state: match state.trim_end_matches('!') {
            "deployed" | "elsewhere" => ReleaseState::Deployed,
            "failed" => ReleaseState::Failed,
            "uninstalled" => ReleaseState::Uninstalled,
            "killed" => pending(true, 1),
            "busy" => pending(false, 10),
            _ => pending(false, 400),
        },
        was_deployed: !state.ends_with('!'),
        chart_version: version.to_owned(),
        digest: (state == "elsewhere").then(|| "of another chart".to_owned()),
        values: parse_str("values", values).unwrap(),
    };
    let AddonAssessment { state, action, awaited } =
        AddonAssessment::of(&cluster.addons[0], &Installed::Release(release), None);
    let Some(action) = action else { return state.to_string() };
    let changes = action.changes().iter().map(|change| format!("; {change}"));
    format!("{}{action}{}", awaited.map_or("", |_| "wait, then "), changes.collect::<String>())
}

#[test]
fn a_release_is_changed_only_when_it_must_be() {
    const CLEAR: &str = "clear the pending release left by an interrupted helm, and";
    let values = "change the values, staying at version 1.0.0";
    for (keys, seen, expected) in [
        ("", "deployed 1.0.0 {}", "current"),
        ("version: 1.0.0, values: {a: 1.0, b: ~}", "deployed v1.0.0 {a: 1, b: null}", "current"),
        ("version: 1.1.0", "deployed 1.0.0 {}", "upgrade from 1.0.0 to 1.1.0"),
        ("version: 1.9.0", "deployed 1.10.0 {}", "downgrade from 1.10.0 to 1.9.0"),
        ("", "elsewhere 1.0.0 {}", "upgrade, staying at version 1.0.0"),
        ("values: {a: {b: false}}", "deployed 1.0.0 {}", &format!("{values}; + a.b: false")),
        ("values: {a: '1'}", "deployed 1.0.0 {a: 2}", &format!("{values}; ~ a: 2 -> \"1\"")),
        (
            "values: {a: '${{ env.A_TOKEN }}'}",
            "deployed 1.0.0 {a: old}",
            &format!("{values}; ~ a: (secret) -> (secret)"),
        ),
        ("", "deployed 1.0.0 {a: was-encrypted, b: 3}", &format!("{values}; - a: (secret); - b: 3")),
        ("", "failed 1.0.0 {}", "upgrade, staying at version 1.0.0"),
        ("", "uninstalled! 1.0.0 {}", "install the newest version into default"),
        ("", "killed 1.0.0 {}", &format!("{CLEAR} upgrade, staying at version 1.0.0")),
        ("", "busy 1.0.0 {}", &format!("wait, then {CLEAR} upgrade, staying at version 1.0.0")),
        ("", "abandoned 1.0.0 {}", &format!("{CLEAR} upgrade, staying at version 1.0.0")),
        ("manage: once, version: 2.0.0", "deployed 1.0.0 {}", "installed"),
        ("manage: once, version: 2.0.0", "failed! 1.0.0 {}", "install version 2.0.0 into default"),
    ] {
        assert_eq!(assessment("oci://r.test:5000/app", keys, seen), expected, "{keys} / {seen}");
    }
}

#[test]
fn an_address_that_names_a_version_decides_it() {
    let unknown = "change from 1.0.0 to the version at the chart's URL";
    for (chart, seen, expected) in [
        ("oci://r.test/app:1.1.0_b7", "elsewhere 1.0.0 {}", "upgrade from 1.0.0 to 1.1.0+b7"),
        ("oci://r.test/app:v0.9.0@sha256:ab", "elsewhere 1.0.0 {}", "downgrade from 1.0.0 to v0.9.0"),
        ("oci://r.test/app:stable", "elsewhere 1.0.0 {}", unknown),
        ("oci://r.test/app@sha256:ab", "elsewhere 1.0.0 {}", unknown),
        ("https://r.test/app.tgz", "elsewhere 1.0.0 {}", unknown),
        ("https://r.test/app.tgz", "deployed 1.0.0 {}", "current"),
        ("https://r.test/app.tgz", "failed! 1.0.0 {}", "install into default"),
    ] {
        assert_eq!(assessment(chart, "", seen), expected, "{chart} / {seen}");
    }
}
