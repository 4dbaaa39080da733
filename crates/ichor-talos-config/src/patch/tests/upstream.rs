//! Upstream's own patcher cases and golden configs.

use std::fs;
use std::path::Path;

use ichor_yaml::Findings;

use super::apply;
use super::differential::{data, difference};
use crate::{Config, Minor, NEWEST_KNOWN};

fn read(folder: &Path, name: &str) -> String {
    fs::read_to_string(folder.join(format!("{name}.yaml"))).unwrap()
}

fn patched(folder: &Path, input: &str, patches: &str) -> (Config, Vec<&'static str>) {
    let mut config = Config::parse(input, read(folder, input).as_bytes()).unwrap();
    let mut found = Findings::new();
    for patch in patches.split(' ') {
        apply(&mut config, patch, &read(folder, patch), NEWEST_KNOWN, &mut found);
    }
    (config, found.iter().filter(|finding| finding.is_error()).map(|finding| finding.code()).collect())
}

#[test]
fn patcher_cases_are_reproduced() {
    let Some(root) = ichor_test_support::reference("data/talos/patcher") else { return };
    for (folder, input, patches, expected) in [
        ("apply", "config", "strategic1 jsonpatch1 jsonpatch2 strategic2 strategic3", "expected"),
        ("apply", "config", "strategic4", "expected_manifests"),
        ("auditpolicy", "config", "patch1", "expected"),
        ("multidoc", "config", "strategic1 strategic2 strategic3", "expected"),
        ("patchdelete", "config", "strategic1", "expected"),
        ("patchdelete", "controlplane_orig", "strategic2 strategic3 strategic4", "controlplane_expected"),
        ("patchlink", "base", "patch", "expected"),
        ("patchmixed", "base", "patch", "expected"),
    ] {
        let folder = root.join(folder);
        let (config, errors) = patched(&folder, input, patches);
        assert_eq!(errors, [""; 0], "{folder:?}");
        assert_eq!(difference(&data(&config.to_yaml()), &data(&read(&folder, expected)), ""), None, "{folder:?}");
        assert_eq!(config.to_yaml(), read(&folder, expected), "{folder:?}");
    }
    assert_eq!(patched(&root.join("patchdeletemissing"), "config", "strategic1").1, ["patch-delete-failed"]);
}

/// The only case in which ichor differs on purpose: talosctl refuses it.
#[test]
fn operations_work_on_the_main_document_of_several() {
    let Some(folder) = ichor_test_support::reference("data/talos/patcher/multidoc") else { return };
    let before = Config::parse("config", read(&folder, "config").as_bytes()).unwrap();
    let (after, errors) = patched(&folder, "config", "jsonpatch");
    assert_eq!(errors, [""; 0]);
    assert_ne!(after.main(), before.main());
    assert_eq!(after.documents()[1..], before.documents()[1..]);
}

#[test]
fn golden_configs_are_read_unchanged_and_known_to_their_release() {
    let Some(root) = ichor_test_support::reference("data/talos/golden") else { return };
    for talos in (6..=NEWEST_KNOWN.minor).map(Minor::v1) {
        for name in ["base-controlplane", "base-worker", "overrides-controlplane", "overrides-worker"] {
            let text = read(&root.join(talos.to_string()), name);
            let config = Config::parse(name, text.as_bytes()).unwrap();
            let mut found = Findings::new();
            config.check_fields(talos, &mut found);
            assert!(found.is_empty(), "{talos} {name}: {found:?}");
            assert_eq!(config.to_yaml(), text, "{talos} {name}");
        }
    }
}
