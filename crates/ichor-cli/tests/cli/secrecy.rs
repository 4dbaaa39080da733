//! Secrets stay secret. Every test's project has its output and its programs' arguments searched for them.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use ichor_testbed::{Machine, Testbed, isolated};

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

#[test]
fn planted_secrets_reach_no_output_no_argument_and_no_file_that_others_can_read() {
    isolated(|| {
        const PLANTED: [&str; 3] = ["planted-in-a-variable", "planted-in-a-password", "planted-in-the-environment"];
        let _testbed = Testbed::light([Machine::new("192.168.1.11/24")]);
        let mut project = Project::new(&format!("{}varsFrom: vars.yaml\n", one_node("")));
        project.watch.secrets.extend(PLANTED.map(String::from));
        project.write("vars.yaml", &format!("token: {}", PLANTED[0]));
        let patch = |change: &str| {
            let auth = format!(
                "{{username: me, password: {}{change}, identityToken: '${{{{ env.TOKEN }}}}{change}'}}",
                PLANTED[1]
            );
            let registries = format!("registries: {{config: {{r.test: {{auth: {auth}}}}}}}");
            project.patch(&format!("machine: {{env: {{TOKEN: '${{{{ vars.token }}}}{change}'}}, {registries}}}"));
        };
        let run = |line: &str| {
            for json in ["", "--json"] {
                let noisy = "ICHOR_LOG=trace RUST_BACKTRACE=full";
                let ran = project.shell(&format!("TOKEN={} {noisy} ichor {json} {line}", PLANTED[2]));
                assert!(ran.code.is_some_and(|code| code <= 1), "{line}: {}", ran.stderr);
                project.watch.search(line, &(ran.stdout + &ran.stderr));
            }
        };
        patch("");
        let reports = ["check", "plan", "status", "doctor", "doctor rendered", "doctor rendered --markdown"];
        let others =
            ["render", "nodes", "image", "discover 192.168.1.11", "up --yes", "env", "kubeconfig", "talosconfig"];
        others.into_iter().chain(reports).for_each(run);
        run("doctor --talosconfig .ichor/lab/talosconfig");
        assert!(project.read("rendered/nodes/cp1.yaml").contains(PLANTED[0]));
        patch("2");
        project.shell(&format!("TOKEN={} ichor plan --exit-code", PLANTED[2])).exits(3).says("password");
        reports.into_iter().chain(["up --yes", "down --yes"]).for_each(run);

        // Errors quote the line that they are about.
        project.write("patch.yaml", &project.read("patch.yaml").replace("username", "usrname"));
        run("check");
        project.write("patch.yaml", "machine: {kubelet: {registerWithFQDN: '${{ vars.token }}'}}");
        run("check");

        let made = [".ichor", "rendered"].into_iter().flat_map(|folder| files_in(&project.path(folder)));
        for file in made.filter(|file| {
            std::os::unix::fs::PermissionsExt::mode(&file.metadata().unwrap().permissions()) & 0o077 != 0
        }) {
            project.watch.search(&file.display().to_string(), &fs::read_to_string(&file).unwrap());
        }
    });
}
