//! Flags, feature gates and admission plugins that the config's Kubernetes no longer has.

use std::slice;

use ichor_yaml::Node;

use super::checker::{Checker, derived, entries, text};
use super::codes::ARGUMENT_REMOVED;
use super::kubernetes::tagged_version;
use crate::Minor;

const FEATURE_GATE: &str = "feature-gate";
const ADMISSION_PLUGIN: &str = "admission-plugin";

/// Each row has a kind (for a flag, its program), the Kubernetes version that removed it, and its name.
fn table() -> impl Iterator<Item = (&'static str, Minor, &'static str)> {
    let row = |line: &'static str| {
        let mut words = line.split(' ');
        let (sort, since) = (words.next()?, Minor::v1(words.next()?.parse().ok()?));
        Some(words.map(move |name| (sort, since, name)))
    };
    include_str!("removed.txt").lines().filter(|line| !line.starts_with('#')).filter_map(row).flatten()
}

/// `settings` is the component's section or document.
pub(super) fn check(checker: &Checker, component: &str, settings: &Node) {
    let Some(runs) = settings.get("image").and_then(tagged_version) else { return };
    let program = component.trim_start_matches("the ");
    let judge = |sort: &str, name: &str, place: &Node| {
        let Some((_, since, _)) = table().find(|row| (row.0, row.2) == (sort, name) && row.1 <= runs) else { return };
        let what = if sort == program { "flag".to_owned() } else { sort.replace('-', " ") };
        let name = derived(place, name);
        let complaint =
            format!("names the {what} {name}, which was removed in Kubernetes {since}, so {component} exits");
        checker
            .flag(&ARGUMENT_REMOVED, place, complaint)
            .fix(format!("remove `{name}`; `ichor up` removes it from the nodes before it upgrades Kubernetes"));
    };
    for (flag, value) in entries(settings, "extraArgs") {
        judge(program, &text(flag).replace('_', "-"), flag);
        let sort = match text(flag) {
            "feature-gates" => FEATURE_GATE,
            "enable-admission-plugins" | "disable-admission-plugins" => ADMISSION_PLUGIN,
            _ => continue,
        };
        for list in value.as_list().unwrap_or(slice::from_ref(value)) {
            for item in text(list).split(',') {
                judge(sort, item.split('=').next().unwrap_or(item).trim_start_matches("kube:").trim(), list);
            }
        }
    }
    for (gate, _) in entries(settings, "extraConfig.featureGates").chain(entries(settings, "config.featureGates")) {
        judge(FEATURE_GATE, text(gate), gate);
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;
    use crate::Version;

    #[test]
    fn kubernetes_refuses_what_the_table_says_it_has_removed() {
        let tools = ["kube-apiserver", "kube-controller-manager"].map(ichor_test_support::tool);
        let [Some(api_server), Some(manager)] = &tools else { return };
        // With `--version` it reads its flags, and starts nothing.
        let run = |program, flag: &str| Command::new(program).args([flag, "--version"]).output().unwrap();
        let said = String::from_utf8(run(api_server, "--v=0").stdout).unwrap();
        let runs = said.split_whitespace().find_map(|word| word.parse::<Version>().ok()).unwrap().minor();
        for (sort, since, name) in table().filter(|(_, since, _)| since.minor <= runs.minor + 1) {
            let (output, refusal) = match sort {
                FEATURE_GATE => (run(api_server, &format!("--feature-gates={name}=true")), "unrecognized feature gate"),
                "kube-apiserver" => (run(api_server, &format!("--{name}=1")), "unknown flag"),
                "kube-controller-manager" => (run(manager, &format!("--{name}=1")), "unknown flag"),
                _ => continue,
            };
            assert_eq!(String::from_utf8_lossy(&output.stderr).contains(refusal), since <= runs, "{name} on {runs}");
        }
    }
}
