//! Rounds of change to one cluster, each through some trouble, while a client keeps writing.
//!
//! `cargo xtask soak` sets `ICHOR_SOAK` to `light ROUNDS SEED` or `full ROUNDS SEED`; without it, the mode is light, and
//! there is one random round of each kind.

mod crashes;
mod random;

use std::collections::BTreeMap;

use fastrand::Rng;
use ichor_testbed::{Factory, Mode, Options, Stage, Testbed};

use super::{assert_tidy, names, nodes, spec};
use crate::project::{Project, assert_one_healthy_cluster, five_machines};

const HOST_NAMES: [&str; 5] = ["cp1", "cp2", "cp3", "wk1", "wk2"];
/// Each is an upgrade or a downgrade of the one before, and of the one after.
const TALOS: [&str; 3] = ["v1.12.11", "v1.13.9", "v1.14.9"];
/// A run may stop at a fault, and the next carries on.
const MOST_RUNS: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Change {
    Talos,
    Kubernetes,
    Config,
    Reboot,
    Prune,
    Replace,
    Restore,
    Rotate,
    Shutdown,
    Rebuild,
}

struct Soak {
    project: Project,
    testbed: Testbed,
    rng: Rng,
    talos: usize,
    kubernetes: u32,
    note: u32,
    rounds: usize,
    /// Whether each node's disks are encrypted, which a rebuild switches.
    encrypted: [bool; 5],
    /// How often each thing has happened.
    tally: BTreeMap<String, usize>,
    _factory: Factory,
}

impl Soak {
    /// A running cluster, unless a tool is missing.
    fn start() -> Option<Self> {
        let setting = std::env::var("ICHOR_SOAK").unwrap_or_else(|_| "light 7 1".to_owned());
        let [mode, rounds, seed] = setting.split(' ').collect::<Vec<_>>()[..] else { panic!("{setting:?}") };
        let options =
            Options { validate: false, ..Options::new(if mode == "full" { Mode::Full } else { Mode::Light }) };
        let soak = Self {
            _factory: Factory::start(),
            project: Project::new(""),
            testbed: Testbed::start(options, five_machines())?,
            rng: Rng::with_seed(seed.parse().unwrap()),
            talos: 1,
            kubernetes: 3,
            note: 0,
            encrypted: [false; 5],
            rounds: rounds.parse().unwrap(),
            tally: BTreeMap::new(),
        };
        soak.write_spec(None);
        soak.project.run("up --yes").succeeds();
        Some(soak)
    }

    fn count(&mut self, what: impl Into<String>, times: usize) {
        *self.tally.entry(what.into()).or_default() += times;
    }

    fn write_spec(&self, without: Option<usize>) {
        let patch = format!("defaults: {{patches: [{{machine: {{env: {{NOTE: n{}}}}}}}]}}\npools:", self.note);
        // The stand-in runs the same etcd under every Talos, so going back from 1.14 does not downgrade it.
        let patch = format!("waive: [etcd-downgrade]\n{patch}");
        let mut spec = spec(TALOS[self.talos], &format!("v1.34.{}", self.kubernetes)).replace("pools:", &patch);
        for (name, _) in HOST_NAMES.iter().zip(self.encrypted).filter(|(_, is_encrypted)| *is_encrypted) {
            spec = spec.replace(&format!("{name}: {{"), &format!("{name}: {{encryption: nodeID, "));
        }
        let is_kept = |line: &&str| without.is_none_or(|index| !line.trim().starts_with(HOST_NAMES[index]));
        self.project.write("cluster.yaml", &spec.lines().filter(is_kept).collect::<Vec<_>>().join("\n"));
    }

    /// Puts a blank machine in a node's place. It boots the Talos that it is to install.
    fn lose(&self, index: usize) {
        self.testbed.node(index).replace(five_machines().swap_remove(index).with_talos(TALOS[self.talos]));
    }

    fn see_through(&mut self, command: &str) {
        for run in 1.. {
            let ran = self.project.run(command);
            if ran.code == Some(0) {
                return;
            }
            assert!(run < MOST_RUNS, "{command} does not get through:\n{}", ran.stderr);
            let code = ran.stderr.split_once("error[").and_then(|(_, rest)| rest.split_once(']'));
            self.count(format!("stopped by {}", code.map_or("nothing", |(code, _)| code)), 1);
        }
    }

    /// `index` is the node that is pruned, replaced, shut down or rebuilt, or that outlives the others. `trouble` is given the command first.
    fn round(&mut self, change: Change, index: usize, trouble: impl FnOnce(&mut Self, &str)) {
        let (writer, losses) = (self.testbed.keep_writing(), self.testbed.quorum_losses());
        let mut command = "up --yes --allow-downgrade".to_owned();
        match change {
            Change::Talos => self.talos = if self.talos == 1 { [0, 2][self.rng.usize(..2)] } else { 1 },
            Change::Kubernetes => self.kubernetes += 1,
            Change::Config => self.note += 1,
            Change::Reboot => command = "reboot --yes".to_owned(),
            Change::Rotate => {
                command = format!("rotate --yes {}", ["talos-ca", "tokens", "kubernetes-ca"][self.rng.usize(..3)]);
            }
            Change::Shutdown => command = format!("shutdown --yes --node {}", HOST_NAMES[index]),
            Change::Rebuild => {
                self.encrypted[index] ^= true;
                command += &format!(" --rebuild {}", HOST_NAMES[index]);
            }
            Change::Prune => command += " --prune",
            Change::Replace => {
                self.lose(index);
                command += &format!(" --replace {}", HOST_NAMES[index]);
            }
            Change::Restore => {
                let written = writer.stop();
                let snapshot = self.project.run("backup").succeeds().stdout;
                (0..3).filter(|other| *other != index).for_each(|other| self.lose(other));
                command = format!("restore --yes {}", snapshot.trim());
                trouble(self, &command);
                self.see_through(&command);
                return self.check(&written);
            }
        }
        self.write_spec((change == Change::Prune).then_some(index));
        trouble(self, &command);
        self.see_through(&command);
        if change == Change::Shutdown {
            self.testbed.node(index).wait_until("it to be off", |node| node.stage == Stage::Off);
            self.testbed.node(index).power_on();
        }
        if change == Change::Prune {
            self.testbed.node(index).wait_for_maintenance();
            assert!(!names(nodes(&self.testbed)).contains(&HOST_NAMES[index].to_owned()));
            self.write_spec(None);
        }
        self.project.run("up --yes").succeeds();
        assert_eq!(self.testbed.quorum_losses(), losses, "the quorum was lost");
        self.check(&writer.stop());
    }

    fn check(&mut self, written: &[String]) {
        self.project.run("up --yes").succeeds();
        self.project.run("plan --exit-code --prune").succeeds();
        assert_eq!(self.testbed.lost_writes(written), [""; 0]);
        assert_eq!(self.testbed.violations(), [""; 0]);
        assert_one_healthy_cluster(&self.project, &self.testbed);
        assert_tidy(&self.testbed);
        self.count("acknowledged writes", written.len());
    }
}
