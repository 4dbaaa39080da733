//! Random changes to one cluster, each through kills and faults, while a client keeps writing.
//!
//! The first round of each kind is also killed at every step. `cargo xtask soak` sets `ICHOR_SOAK` to
//! `light ROUNDS SEED` or `full ROUNDS SEED`; without it, there is one light round of each kind.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufRead, BufReader};
use std::time::{Duration, Instant};

use fastrand::Rng;
use ichor_testbed::{Factory, Fault, Mode, Options, Phase, Point, Rpc, Testbed, UpgradeFailure, isolated};

use super::{assert_tidy, names, nodes, spec};
use crate::project::{Project, Ran, assert_one_healthy_cluster, five_machines};

const HOST_NAMES: [&str; 5] = ["cp1", "cp2", "cp3", "wk1", "wk2"];
/// Each is an upgrade or a downgrade of the one before, and of the one after.
const TALOS: [&str; 3] = ["v1.12.11", "v1.13.9", "v1.14.0-rc.1"];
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
}

impl Change {
    const ALL: [Self; 7] =
        [Self::Talos, Self::Kubernetes, Self::Config, Self::Reboot, Self::Prune, Self::Replace, Self::Restore];

    /// The requests that it may make, and what a node does for it.
    fn points(self) -> Vec<Point> {
        use Rpc::*;
        let (calls, phases): (&[Rpc], &[Phase]) = match self {
            Self::Talos => (
                &[EtcdSnapshot, ApplyConfiguration, Upgrade, LifecycleUpgrade, Reboot],
                &[Phase::Upgrading, Phase::Booting],
            ),
            Self::Kubernetes => (&[EtcdSnapshot, ImagePull, ApplyConfiguration], &[Phase::StartingApiServer]),
            Self::Config => (&[ApplyConfiguration, Reboot], &[Phase::Rebooting, Phase::Booting]),
            Self::Reboot => (&[Reboot], &[Phase::Rebooting, Phase::RegisteringNode]),
            Self::Prune => (&[EtcdSnapshot, EtcdLeaveCluster, Reset], &[Phase::Resetting]),
            Self::Replace => (&[EtcdSnapshot, EtcdRemoveMemberById, ApplyConfiguration], &[Phase::JoiningEtcd]),
            Self::Restore => {
                (&[ApplyConfiguration, EtcdRecover, Bootstrap], &[Phase::FoundingEtcd, Phase::JoiningEtcd])
            }
        };
        let calls = calls.iter().flat_map(|call| [Point::Before(*call), Point::After(*call)]);
        calls.chain(phases.iter().copied().map(Point::Phase)).collect()
    }
}

/// A line of progress without its time, its reason or a file's name.
fn milestone(line: &str) -> Option<&str> {
    let (_, text) = line.split_once(' ').filter(|(time, _)| time.parse::<jiff::Timestamp>().is_ok())?;
    text.split(['(', '/']).next().filter(|text| !text.contains("its turn") && !text.contains("  still "))
}

struct Soak {
    project: Project,
    testbed: Testbed,
    rng: Rng,
    talos: usize,
    kubernetes: u32,
    note: u32,
    killed_at_every_step: BTreeSet<Change>,
    /// How often each thing has happened.
    tally: BTreeMap<String, usize>,
}

impl Soak {
    fn count(&mut self, what: impl Into<String>, times: usize) {
        *self.tally.entry(what.into()).or_default() += times;
    }

    fn write_spec(&self, without: Option<usize>) {
        let patch = format!("defaults: {{patches: [{{machine: {{env: {{NOTE: n{}}}}}}}]}}\npools:", self.note);
        let spec = spec(TALOS[self.talos], &format!("v1.34.{}", self.kubernetes)).replace("pools:", &patch);
        let is_kept = |line: &&str| without.is_none_or(|index| !line.trim().starts_with(HOST_NAMES[index]));
        self.project.write("cluster.yaml", &spec.lines().filter(is_kept).collect::<Vec<_>>().join("\n"));
    }

    /// Puts a blank machine in a node's place. It boots the Talos that it is to install.
    fn lose(&self, index: usize) {
        self.testbed.node(index).replace(five_machines().swap_remove(index).with_talos(TALOS[self.talos]));
    }

    /// Kills the command at a point or at a random time, and may make the node there fail.
    fn disturb(&mut self, command: &str, change: Change) {
        let point = self.rng.choice(change.points()).unwrap();
        let (hold, started) = (self.testbed.hold(point), Instant::now());
        let limit = if self.rng.u8(..3) == 0 { Duration::from_millis(self.rng.u64(300..4000)) } else { Duration::MAX };
        let mut run = self.project.start(command);
        while hold.arrivals().is_empty() && started.elapsed() < limit && run.try_wait().unwrap().is_none() {
            std::thread::sleep(Duration::from_millis(10));
        }
        // With two members left, or one that is blank, a crash would cost the quorum whatever ichor does.
        let may_crash = !matches!(change, Change::Prune | Change::Replace)
            && !matches!(point, Point::Before(Rpc::EtcdSnapshot) | Point::After(Rpc::EtcdSnapshot));
        let fault = [None, Some(Fault::Disconnect), may_crash.then_some(Fault::Crash)][self.rng.usize(..3)];
        if let Some((node, fault)) = hold.arrivals().first().zip(fault) {
            node.inject(point, fault);
            self.count(format!("fault: {fault:?}"), 1);
        }
        run.kill().unwrap();
        let was_killed = Ran::of(run).code.is_none();
        self.count("kills", was_killed.into());
        self.maybe_lose_the_record(change);
    }

    /// Kills the command each time that it begins a step or a wait which no earlier run has, until it ends by itself.
    fn kill_at_every_step(&mut self, command: &str, change: Change) {
        let mut reached = BTreeSet::new();
        loop {
            let mut run = self.project.start(command);
            let mut lines = BufReader::new(run.stderr.take().unwrap()).lines().map(Result::unwrap);
            let is_new = lines.any(|line| milestone(&line).is_some_and(|it| reached.insert(it.to_owned())));
            // A step is announced just before its request is sent.
            std::thread::sleep(Duration::from_millis(self.rng.u64(..30)));
            run.kill().unwrap();
            let was_killed = run.wait().unwrap().code().is_none();
            self.count("kills", was_killed.into());
            if !is_new {
                return;
            }
            self.maybe_lose_the_record(change);
        }
    }

    /// Without it a restore is not known to have begun, and a reboot starts over.
    fn maybe_lose_the_record(&mut self, change: Change) {
        if !matches!(change, Change::Restore | Change::Reboot)
            && self.rng.bool()
            && self.project.path(".ichor").exists()
        {
            self.project.forget();
        }
    }

    fn see_through(&mut self, command: &str, change: Change) {
        (0..self.rng.u8(1..3)).for_each(|_| self.disturb(command, change));
        if self.killed_at_every_step.insert(change) {
            self.kill_at_every_step(command, change);
        }
        for run in 1.. {
            let ran = self.project.run(command);
            // A restore that an earlier run has finished is not done over.
            if ran.code == Some(0) || ran.stderr.contains("restore-needless") {
                return;
            }
            assert!(run < MOST_RUNS, "{command} does not get through:\n{}", ran.stderr);
            let code = ran.stderr.split_once("error[").and_then(|(_, rest)| rest.split_once(']'));
            self.count(format!("stopped by {}", code.map_or("nothing", |(code, _)| code)), 1);
        }
    }

    fn round(&mut self, change: Change) {
        let (writer, losses, index) = (self.testbed.keep_writing(), self.testbed.quorum_losses(), self.rng.usize(..5));
        let mut command = "up --yes --allow-downgrade".to_owned();
        match change {
            Change::Talos => {
                self.talos = if self.talos == 1 { [0, 2][self.rng.usize(..2)] } else { 1 };
                if let Some(failure) =
                    [None, Some(UpgradeFailure::Boot), Some(UpgradeFailure::Installer)][self.rng.usize(..3)]
                {
                    self.testbed.node(index).fail_next_upgrade(failure);
                    self.count("fault: a failed upgrade", 1);
                }
            }
            Change::Kubernetes => self.kubernetes += 1,
            Change::Config => self.note += 1,
            Change::Reboot => command = "reboot --yes".to_owned(),
            Change::Prune => command += " --prune",
            Change::Replace => {
                self.lose(index);
                command += &format!(" --replace {}", HOST_NAMES[index]);
            }
            Change::Restore => {
                let written = writer.stop();
                let snapshot = self.project.run("backup").succeeds().stdout;
                (0..3).filter(|other| *other != index).for_each(|other| self.lose(other));
                self.see_through(&format!("restore --yes {}", snapshot.trim()), change);
                return self.check(&written);
            }
        }
        self.write_spec((change == Change::Prune).then_some(index));
        self.see_through(&command, change);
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

#[test]
fn random_changes_survive_kills_and_faults() {
    isolated(|| {
        let setting = std::env::var("ICHOR_SOAK").unwrap_or_else(|_| "light 7 1".to_owned());
        let [mode, rounds, seed] = setting.split(' ').collect::<Vec<_>>()[..] else { panic!("{setting:?}") };
        let options =
            Options { validate: false, ..Options::new(if mode == "full" { Mode::Full } else { Mode::Light }) };
        let (rng, _factory) = (Rng::with_seed(seed.parse().unwrap()), Factory::start());
        let Some(testbed) = Testbed::start(options, five_machines()) else { return };
        let mut soak = Soak {
            project: Project::new(""),
            testbed,
            rng,
            talos: 1,
            kubernetes: 3,
            note: 0,
            killed_at_every_step: BTreeSet::new(),
            tally: BTreeMap::new(),
        };
        soak.write_spec(None);
        soak.project.run("up --yes").succeeds();
        let mut changes = Vec::new();
        for round in 1..=rounds.parse().unwrap() {
            // Every kind comes once before any comes again.
            if changes.is_empty() {
                changes = Change::ALL.to_vec();
                soak.rng.shuffle(&mut changes);
            }
            let change = changes.pop().unwrap();
            let started = Instant::now();
            println!("round {round}: {change:?}");
            soak.round(change);
            println!("  passed in {} s", started.elapsed().as_secs());
            soak.count(format!("rounds: {change:?}"), 1);
        }
        println!("soak {setting}: {:#?}", soak.tally);
    });
}
