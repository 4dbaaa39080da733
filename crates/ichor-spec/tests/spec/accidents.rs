//! Empty variables and files, which are accidents and must not pass for edits.

use ichor_sops::Keys;
use ichor_spec::Environment;

use crate::files::places;
use crate::{complete, load_in, project, valid};

const NAMES_FILES: [&str; 4] = [
    "defaults: {patches: [part/a.yaml]}",
    "defaults: {patches: [part/]}",
    "varsFrom: [part/a.yaml]",
    "addons: {charts: [{name: app, chart: 'oci://r.example.net/app', version: 1.0.0, values: part/a.yaml}]}",
];

#[test]
fn an_empty_file_is_an_error_at_the_line_that_names_it() {
    for spec in NAMES_FILES {
        for contents in ["", "\n", "\u{feff} \r\n", "---\n", "null\n"] {
            let loaded = load_in(&project(spec, &[("part/a.yaml", contents)]), &Environment::default());
            let line = complete(spec).lines().count();
            assert_eq!(places(&loaded), [format!("file-empty cluster.yaml:{line}")], "{spec}: {contents:?}");
            assert!(loaded.cluster.is_none() && loaded.findings[0].message().contains("a.yaml"));
        }
    }
}

#[test]
fn a_file_with_only_a_comment_is_empty_on_purpose() {
    for spec in NAMES_FILES {
        valid(load_in(&project(spec, &[("part/a.yaml", "# nothing yet\n")]), &Environment::default()));
    }
}

#[test]
fn an_empty_environment_variable_is_an_error_where_it_is_used() {
    for used_as in ["${{ env.PASSWORD }}", "bot:${{ env.PASSWORD }}"] {
        let patch = format!("machine:\n  env:\n    LOGIN: '{used_as}'\n");
        let dir = project("defaults: {patches: [a.yaml]}", &[("a.yaml", &patch)]);
        for value in ["", " ", "\n"] {
            let loaded = load_in(&dir, &Environment::new([("PASSWORD", value)], Keys::only("")));
            assert_eq!(places(&loaded), ["variable-empty a.yaml:3"], "{used_as}: {value:?}");
            assert!(loaded.cluster.is_none());
        }
        valid(load_in(&dir, &Environment::new([("PASSWORD", "0")], Keys::only(""))));
    }
}
