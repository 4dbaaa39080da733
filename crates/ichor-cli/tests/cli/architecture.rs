//! The boundaries in docs/architecture.md that the compiler does not enforce.

use std::fs;
use std::path::{Path, PathBuf};

use crate::project::repository;

const PROVIDERS: [&str; 4] = ["proxmox", "libvirt", "kubevirt", "capi"];

fn sources(folder: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            files.extend(sources(&path));
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            files.push(path);
        }
    }
    files
}

#[track_caller]
fn assert_free_of(file: &Path, words: &[&str]) {
    let text = fs::read_to_string(file).unwrap().to_lowercase();
    for word in words {
        assert!(!text.contains(word), "{} has `{word}`", file.display());
    }
}

#[test]
fn the_spec_the_planner_and_the_engine_name_no_provider() {
    for name in ["spec", "planner", "engine"] {
        for file in sources(&repository().join(format!("crates/ichor-{name}/src"))) {
            assert_free_of(
                &file,
                &[
                    "proxmox::",
                    "`proxmox`",
                    "\"proxmox\"",
                    "libvirt",
                    "kubevirt",
                    "capi::",
                    "capi-",
                    "`capi`",
                    "\"capi\"",
                ],
            );
        }
    }
}

#[test]
fn a_provider_does_io_only_in_its_io_module() {
    for name in PROVIDERS {
        let root = repository().join(format!("crates/ichor-{name}/src"));
        for file in sources(&root).into_iter().filter(|file| !file.starts_with(root.join("io"))) {
            assert_free_of(&file, &["tokio", "async ", "std::fs", "std::process", "std::env", "ichor_engine"]);
        }
    }
}
