//! A project folder to run `ichor` in.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::SystemTime;

use ichor_talos_config::{Minor, Secrets};
use ichor_testbed::{Machine, Testbed};
use ichor_yaml::Indent;
use serde_json::Value;
use tempfile::TempDir;

use crate::secrecy::Watch;

pub(crate) const CONTROL_PLANES: [&str; 3] = ["cp1", "cp2", "cp3"];

/// Three control planes and two workers, in the order of [`five_machines`].
pub(crate) const FIVE_NODES: &str = "\
version: 1
name: lab
provider: metal
secrets: secrets.yaml
talos: {version: v1.13.9}
kubernetes: {version: v1.34.3}
network: {subnet: 192.168.1.0/24, vip: 192.168.1.10}
pools:
  cp:
    role: controlplane
    installDisk: /dev/sda
    nodes:
      cp1: {address: 192.168.1.11}
      cp2: {address: 192.168.1.12}
      cp3: {address: 192.168.1.13}
  wk:
    role: worker
    installDisk: /dev/sda
    nodes:
      wk1: {address: 192.168.1.21}
      wk2: {address: 192.168.1.22}
";

pub(crate) fn five_machines() -> Vec<Machine> {
    [11, 12, 13, 21, 22].map(|host| Machine::new(&format!("192.168.1.{host}/24"))).into()
}

/// Adds an empty disk, which `!system_disk` selects.
pub(crate) fn add_data_disk(machine: &mut Machine) {
    machine.disks.push(ichor_testbed::Disk::new("/dev/sdb", 500_000_000_000, "DATA"));
}

/// One control plane at 192.168.1.11, with `settings` beside its address.
pub(crate) fn one_node(settings: &str) -> String {
    let (head, _) = FIVE_NODES.split_once("      cp1").unwrap();
    format!("{head}      cp1: {{address: 192.168.1.11, {settings}}}\n")
}

/// The spec, with the choice of the install disk left to ichor.
pub(crate) fn without_install_disk(spec: &str) -> String {
    spec.replace("    installDisk: /dev/sda\n", "")
}

/// A running light cluster of five nodes.
pub(crate) fn running() -> (Project, Testbed) {
    let (project, testbed) = (Project::new(FIVE_NODES), Testbed::light(five_machines()));
    project.run("up --yes").succeeds();
    (project, testbed)
}

/// `ICHOR_TEST_BINARY` names another build, such as a release, on which a test of a fix should fail.
pub(crate) fn binary() -> PathBuf {
    std::env::var_os("ICHOR_TEST_BINARY").map_or(env!("CARGO_BIN_EXE_ichor").into(), PathBuf::from)
}

pub(crate) fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap()
}

pub(crate) struct Project {
    pub(crate) watch: Watch,
    /// Variables for every command, which gets no others.
    pub(crate) environment: Vec<(&'static str, String)>,
    root: TempDir,
}

impl Drop for Project {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.watch.search_arguments();
        }
    }
}

impl Project {
    pub(crate) fn empty() -> Self {
        let root = TempDir::new().unwrap();
        let project = Self { watch: Watch::new(root.path().join("watch")), environment: Vec::new(), root };
        // A name that a careless shell line would break on.
        fs::create_dir(project.path("")).unwrap();
        project
    }

    /// With a plain bundle of the kind that is quick to make.
    pub(crate) fn new(spec: &str) -> Self {
        let mut project = Self::empty();
        project.write("cluster.yaml", spec);
        let secrets = Secrets::generate(Minor::v1(6), SystemTime::now()).unwrap();
        project.write("secrets.yaml", &ichor_yaml::emit([&secrets.to_yaml()], Indent::Four));
        project.watch.plant_bundle(&project.read("secrets.yaml"));
        project
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.root.path().join("it's $a lab").join(name)
    }

    pub(crate) fn home(&self) -> PathBuf {
        self.root.path().join("home")
    }

    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub(crate) fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    pub(crate) fn edit(&self, from: &str, to: &str) {
        let spec = self.read("cluster.yaml");
        assert!(spec.contains(from), "the spec has no {from:?}");
        self.write("cluster.yaml", &spec.replace(from, to));
    }

    /// Adds a patch for every node.
    pub(crate) fn patch(&self, patch: &str) {
        self.write("patch.yaml", patch);
        if !self.read("cluster.yaml").contains("patch.yaml") {
            self.edit("pools:", "defaults: {patches: [patch.yaml]}\npools:");
        }
    }

    pub(crate) fn forget(&self) {
        fs::remove_dir_all(self.path(".ichor")).unwrap();
    }

    /// Any program, in the project's folder, with an empty home and `ichor` on its PATH.
    pub(crate) fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let ours = binary().parent().unwrap().to_owned();
        let theirs = std::env::var_os("PATH").unwrap_or_default();
        let path =
            std::env::join_paths([ours, self.watch.folder.clone()].into_iter().chain(std::env::split_paths(&theirs)))
                .unwrap();
        let mut command = Command::new(program);
        command.current_dir(self.path("")).env_clear().env("PATH", path).env("HOME", self.home());
        command.envs(self.environment.clone());
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub(crate) fn start(&self, arguments: &str) -> Child {
        self.command(binary()).args(arguments.split_whitespace()).spawn().unwrap()
    }

    /// Runs the command until the condition holds, and kills it. Unlike a short `--timeout`, this suits a busy machine.
    #[track_caller]
    pub(crate) fn run_until(&self, arguments: &str, condition: impl Fn() -> bool) {
        let mut run = self.start(arguments);
        ichor_testbed::wait_until(&format!("`{arguments}` to get far enough"), || {
            condition() || run.try_wait().unwrap().is_some()
        });
        let _ = run.kill();
        let ran = Ran::of(run);
        assert!(condition(), "{}", ran.stderr);
    }

    pub(crate) fn run(&self, arguments: &str) -> Ran {
        let ran = Ran::of(self.start(arguments));
        // What another program prints is not ichor's doing.
        if !arguments.starts_with("exec") {
            [&ran.stdout, &ran.stderr].into_iter().for_each(|text| self.watch.search(arguments, text));
        }
        ran
    }

    pub(crate) fn shell(&self, script: &str) -> Ran {
        Ran::of(self.command("sh").args(["-ec", script]).spawn().unwrap())
    }
}

#[must_use]
pub(crate) struct Ran {
    pub(crate) code: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Ran {
    pub(crate) fn of(child: Child) -> Self {
        let output = child.wait_with_output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { code: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }

    #[track_caller]
    pub(crate) fn exits(self, code: i32) -> Checked {
        assert_eq!(self.code, Some(code), "\n{}\n{}", self.stdout, self.stderr);
        Checked { stdout: self.stdout, stderr: self.stderr }
    }

    #[track_caller]
    pub(crate) fn succeeds(self) -> Checked {
        self.exits(0)
    }

    /// Exits with 1, and with an error of this code.
    #[track_caller]
    pub(crate) fn fails(self, code: &str) -> Checked {
        let checked = self.exits(1);
        checked.says(&format!("error[{code}]"));
        checked
    }
}

pub(crate) struct Checked {
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Checked {
    #[track_caller]
    pub(crate) fn says(&self, text: &str) -> &Self {
        assert!(self.contains(text), "no {text:?} in\n{}\n{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub(crate) fn never_says(&self, text: &str) -> &Self {
        assert!(!self.contains(text), "{text:?} in\n{}\n{}", self.stdout, self.stderr);
        self
    }

    fn contains(&self, text: &str) -> bool {
        self.stdout.contains(text) || self.stderr.contains(text)
    }

    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }

    /// The steps of `plan --json` or `up --json`, as `node action`, sorted.
    pub(crate) fn steps(&self) -> Vec<String> {
        let step = |step: &Value| format!("{} {}", step["node"].as_str().unwrap(), step["action"].as_str().unwrap());
        let mut steps: Vec<String> = self.json()["steps"].as_array().unwrap().iter().map(step).collect();
        steps.sort();
        steps
    }
}

/// One number from each node.
pub(crate) fn counts(testbed: &Testbed, count: impl Fn(ichor_testbed::Snapshot) -> usize) -> Vec<usize> {
    testbed.nodes().iter().map(|node| count(node.inspect())).collect()
}

#[track_caller]
pub(crate) fn assert_one_healthy_cluster(project: &Project, testbed: &Testbed) {
    assert_eq!(testbed.etcd_clusters(), [CONTROL_PLANES]);
    let status = project.run("status --json").succeeds();
    assert_eq!(status.json()["healthy"], true, "{}", status.stdout);
}
