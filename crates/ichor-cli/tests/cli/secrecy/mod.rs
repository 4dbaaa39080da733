//! Secrets stay secret. Every test's project has its output and its programs' arguments searched for them.

mod broken;
mod planted;

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use crate::project::{Project, one_node, repository};

/// All that ichor ever starts.
const PROGRAMS: [&str; 5] = ["helm", "kubectl", "sops", "ssh", "virsh"];

pub(crate) struct Watch {
    /// To go on PATH before the real programs.
    pub(crate) folder: PathBuf,
    secrets: Vec<String>,
}

impl Watch {
    pub(crate) fn new(folder: PathBuf) -> Self {
        fs::create_dir(&folder).unwrap();
        let is_installed =
            |name: &&str| std::env::split_paths(&std::env::var_os("PATH").unwrap()).any(|it| it.join(name).exists());
        for name in PROGRAMS.into_iter().filter(is_installed) {
            symlink(repository().join("crates/ichor-cli/tests/cli/recorded.sh"), folder.join(name)).unwrap();
        }
        Self { folder, secrets: Vec::new() }
    }

    pub(crate) fn plant(&mut self, secret: &str) {
        self.secrets.push(secret.to_owned());
    }

    /// Takes in every key and token of a bundle.
    pub(crate) fn plant_bundle(&mut self, bundle: &str) {
        let entries = bundle.lines().filter_map(|line| line.trim().split_once(": "));
        let values = entries.filter(|(key, _)| !["crt", "id"].contains(key)).map(|(_, value)| value);
        // A key's ends are the same in every PEM block, so its middle is taken.
        let telling =
            |value: &str| if value.len() > 100 { value[value.len() / 2..][..24].into() } else { value.to_owned() };
        self.secrets.extend(values.map(telling));
    }

    #[track_caller]
    pub(crate) fn search(&self, what: &str, text: &str) {
        if let Some(secret) = self.secrets.iter().find(|secret| text.contains(*secret)) {
            panic!("{what} holds the secret {secret}:\n{text}");
        }
    }

    fn arguments(&self) -> String {
        fs::read_to_string(self.folder.join("arguments")).unwrap_or_default()
    }

    pub(crate) fn search_arguments(&self) {
        self.search("a program's arguments", &self.arguments());
    }
}

/// What every planted secret starts with. They do not look generated, so only the place gives one away.
const PLANTED: &str = "planted";

/// The text with a secret of its own for each `HUSH`, and those secrets.
fn plant(text: &str, batch: &str) -> (String, Vec<String>) {
    let mut parts = text.split("HUSH");
    let mut planted = parts.next().unwrap().to_owned();
    let mut secrets = Vec::new();
    for (number, part) in parts.enumerate() {
        let secret = format!("{PLANTED}-{batch}-{number:02}");
        planted = planted + &secret + part;
        secrets.push(secret);
    }
    (planted, secrets)
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { files_in(&path) } else { vec![path] }).collect()
}

#[test]
#[should_panic(expected = "holds the secret")]
fn a_secret_in_a_programs_arguments_is_noticed() {
    let project = Project::new(&one_node(""));
    fs::write(project.watch.folder.join("arguments"), project.read("secrets.yaml")).unwrap();
}
