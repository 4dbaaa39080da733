//! Files that work get no error, and what rests on a guess says so.

use ichor_talos_config::Role;
use ichor_yaml::{Severity, Source};

use super::scene::config;
use crate::files::{File, Report, Versions, examine_for};

fn report(files: &[(&str, &str)], talos: &str, kubernetes: &str) -> Report {
    let files: Vec<File> = files.iter().map(|(name, text)| File::new(Source::new(*name, text), false)).collect();
    examine_for(&files, &|_| None, &Versions { talos: talos.parse().ok(), kubernetes: kubernetes.parse().ok() }, &[])
}

/// The severity and code of each error and warning.
pub(super) fn alarms(report: &Report) -> Vec<String> {
    let all = report.findings.iter().map(|it| &it.diagnostic).filter(|it| it.severity() != Severity::Info);
    all.map(|it| format!("{} {}", it.severity(), it.code())).collect()
}

#[track_caller]
fn gives(files: &[(&str, &str)], expected: &[&str]) {
    let report = report(files, "", "");
    assert_eq!(alarms(&report), expected, "{}", super::listed(&report));
}

#[test]
fn patches_merge_onto_a_base_that_has_the_secrets() {
    let whole = config(Role::ControlPlane).to_yaml();
    let main = whole.split("\n---").next().unwrap();
    let hostname = "{apiVersion: v1alpha1, kind: HostnameConfig, hostname: one}";
    let base = main.replace("    type: controlplane\n", "").replace("disk: /dev/vda", "wipe: false").replacen(
        "        wipe: false\n",
        "",
        1,
    );
    let node = format!("machine: {{type: controlplane, install: {{disk: /dev/vdb}}}}\n---\n{hostname}");
    gives(&[("common.yaml", &base), ("nodes/one.yaml", &node)], &[]);
    gives(
        &[("common.yaml", &base), ("nodes/one.yaml", &node.replace("/dev/vdb", "vdb"))],
        &["error install-disk-path"],
    );
    gives(
        &[("common.yaml", &base.replace("https://api", "http://api")), ("one.yaml", &node)],
        &["error endpoint-scheme"],
    );
    gives(&[("controlplane.yaml", main), ("one.yaml", hostname)], &[]);
}

#[test]
fn what_rests_on_a_guessed_kubernetes_is_a_warning_that_names_it() {
    let patch = [("a.yaml", "cluster: {apiServer: {extraArgs: {cloud-provider: external}}}")];
    let guessed = report(&patch, "", "");
    assert_eq!(alarms(&guessed), ["warning argument-removed"]);
    assert!(guessed.findings[0].diagnostic.message().contains("assuming Kubernetes v1.36"));
    assert_eq!(alarms(&report(&patch, "", "1.34")), ["error argument-removed"]);
    assert_eq!(alarms(&report(&patch, "", "v1.31.2")), [""; 0]);
    gives(
        &[patch[0], ("b.yaml", "machine: {kubelet: {image: 'ghcr.io/siderolabs/kubelet:v1.34.1'}}")],
        &["error argument-removed"],
    );
    assert_eq!(
        alarms(&report(&[("a.yaml", "machine: {certSANs: [a]}")], "v1.9", "v1.35")),
        ["error kubernetes-version"]
    );
}

#[test]
fn what_rests_on_a_guessed_talos_names_it() {
    let patch = [("a.yaml", "machine: {install: {extraKernelArgs: [quiet]}}")];
    assert!(report(&patch, "", "").findings[0].diagnostic.message().contains("assuming Talos v1."));
    gives(&patch, &[]);
    assert_eq!(alarms(&report(&patch, "v1.9.5", "")), [""; 0]);
}

#[test]
fn the_newest_kind_is_a_floor_on_the_release() {
    let installer = ("old/a.yaml", "machine: {install: {image: 'ghcr.io/siderolabs/installer:v1.10.5'}}");
    let time = ("new/b.yaml", "{apiVersion: v1alpha1, kind: TimeSyncConfig, ntp: {servers: [192.0.2.1]}}");
    gives(&[installer, time], &[]);
    gives(&[("a.yaml", &format!("{}\n---\n{}", installer.1, time.1))], &["error patch-unknown-kind"]);
    assert_eq!(alarms(&report(&[time], "v1.11", "")), ["error patch-unknown-kind"]);
}

#[test]
fn what_is_missing_is_judged_after_all_the_patches() {
    let volume =
        |rest: &str| format!("{{apiVersion: v1alpha1, kind: UserVolumeConfig, name: data, provisioning: {{{rest}}}}}");
    let (sizes, disk) = (volume("minSize: 10GiB"), volume("minSize: 10GiB, diskSelector: {match: '!system_disk'}"));
    gives(&[("all.yaml", &sizes), ("node.yaml", &disk)], &[]);
    gives(&[("all.yaml", &sizes), ("node.yaml", "machine: {certSANs: [a]}")], &["error setting-missing"]);
}

#[test]
fn a_placeholder_is_not_a_faulty_value() {
    let link = |address: &str| {
        format!("{{apiVersion: v1alpha1, kind: LinkConfig, name: eth0, addresses: [{{address: '{address}/24'}}]}}")
    };
    for address in ["${ADDRESS}", "<node ip>", "10.0.x.x"] {
        assert!(!alarms(&report(&[("a.yaml", &link(address))], "", "")).join(" ").contains("error"), "{address}");
    }
    assert!(alarms(&report(&[("a.yaml", &link("10.0.0"))], "", "")).join(" ").contains("error"));
}

#[test]
fn a_project_supplies_versions_and_addresses_and_says_which_patches_count() {
    let project =
        "{clusterName: a, talosVersion: v1.12.6, kubernetesVersion: '${k}', nodes: [], patches: ['@./p/a.yaml']}";
    let with = |name: &'static str, text: &'static str| {
        [("t/talconfig.yaml", project), ("t/talenv.yaml", "kubernetesVersion: v1.34.1"), (name, text)]
    };
    let removed = "cluster: {apiServer: {extraArgs: {cloud-provider: external}}}";
    gives(&with("t/p/a.yaml", removed), &["error argument-removed"]);
    gives(&with("t/p/unused.yaml", removed), &[]);
    gives(&with("t/old/a.yaml", removed), &[]);
    gives(&with("t/p/a.yaml", "{apiVersion: v1alpha1, kind: VLANConfig, name: v, vlanID: 5, parent: eth0}"), &[]);
    gives(&with("t/p/a.yaml", "cluster: {apiServer: {admissionControl: {$$patch: delete}}}"), &[]);
}

#[test]
fn the_reference_cases_give_no_error() {
    let Some(cases) = ichor_test_support::reference("cases/false-alarms") else { return };
    let paths = |folder: &std::path::Path| {
        let mut paths: Vec<_> = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
        paths.sort();
        paths
    };
    let folders: Vec<_> = paths(&cases).into_iter().filter(|path| path.is_dir()).collect();
    assert!(folders.len() >= 6);
    for folder in folders {
        let files: Vec<File> =
            paths(&folder).iter().map(|path| File::new(Source::read(path).unwrap(), false)).collect();
        let report = crate::files::examine(&files, &|_| None);
        let expected: &[&str] = match &folder.file_name().unwrap().to_str().unwrap()[..2] {
            "d-" => &["warning template-namespace-missing"],
            "e-" => &["warning argument-removed"],
            _ => &[],
        };
        assert_eq!(alarms(&report), expected, "{}{}", folder.display(), super::listed(&report));
    }
}

#[test]
fn what_a_script_does_with_its_patches_is_not_held_against_them() {
    let patch = ("node-1-patch.yaml", "machine: {certSANs: [a]}");
    let script = |more: &str| format!("talosctl gen config c https://c:6443 --config-patch @node-2-patch.yaml {more}");
    gives(&[patch, ("up.sh", &script(""))], &["error script-file-missing"]);
    for variable in ["\"$n-patch\".yaml", "${NODE}.yaml"] {
        gives(&[patch, ("up.sh", &script(&format!("--config-patch @{variable}")))], &[]);
    }
    let named = ("a.yaml", "{apiVersion: v1alpha1, kind: HostnameConfig, hostname: one}");
    assert!(alarms(&report(&[named], "", "")).join(" ").contains("hostname-conflict"));
    gives(&[named, ("up.sh", "sed -i '/auto: stable/d' controlplane.yaml")], &[]);
}

#[test]
fn a_variables_default_may_span_lines() {
    gives(&[("a.yaml", "machine:\n  ${SETTINGS:-env:\n    A: b\n  }\n")], &[]);
}
