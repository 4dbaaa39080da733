//! Changes in random order, through random kills and faults. The first of each kind is also killed at every step.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::time::{Duration, Instant};

use ichor_testbed::{Fault, Phase, Point, Rpc, UpgradeFailure, isolated};

use super::{Change, Soak};
use crate::project::Ran;

impl Change {
    const UPKEEP: [Self; 7] =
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
            Self::Rotate => (&[EtcdSnapshot, ApplyConfiguration], &[]),
            Self::Shutdown => (&[Shutdown], &[Phase::Rebooting]),
            Self::Rebuild => (&[EtcdSnapshot, EtcdLeaveCluster, Reset, ApplyConfiguration], &[Phase::Resetting]),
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
    text.split(['(', '/']).next().filter(|text| !text.contains("a prerequisite") && !text.contains("  still "))
}

impl Soak {
    fn maybe_spoil_the_upgrade(&mut self, index: usize) {
        if let Some(failure) = [None, Some(UpgradeFailure::Boot), Some(UpgradeFailure::Installer)][self.rng.usize(..3)]
        {
            self.testbed.node(index).fail_next_upgrade(failure);
            self.count("fault: a failed upgrade", 1);
        }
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
        let may_crash = !matches!(change, Change::Prune | Change::Replace | Change::Rebuild | Change::Shutdown)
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
}

#[test]
fn random_changes_survive_kills_and_faults() {
    soak_with(&Change::UPKEEP);
}

#[test]
fn random_maintenance_survives_kills_and_faults() {
    soak_with(&[Change::Rotate, Change::Shutdown, Change::Rebuild]);
}

/// The number of rounds is for the seven kinds of upkeep. Fewer kinds get as many rounds for each.
#[expect(clippy::print_stdout, reason = "A long soak shows its progress.")]
fn soak_with(kinds: &[Change]) {
    isolated(|| {
        let Some(mut soak) = Soak::start() else { return };
        let (mut changes, mut killed_at_every_step) = (Vec::new(), BTreeSet::new());
        for round in 1..=(soak.rounds * kinds.len()).div_ceil(Change::UPKEEP.len()) {
            // Every kind comes once before any comes again.
            if changes.is_empty() {
                changes = kinds.to_vec();
                soak.rng.shuffle(&mut changes);
            }
            let (change, index, started) = (changes.pop().unwrap(), soak.rng.usize(..5), Instant::now());
            println!("round {round}: {change:?}");
            soak.round(change, index, |soak, command| {
                if change == Change::Talos {
                    soak.maybe_spoil_the_upgrade(index);
                }
                (0..soak.rng.u8(1..3)).for_each(|_| soak.disturb(command, change));
                if killed_at_every_step.insert(change) {
                    soak.kill_at_every_step(command, change);
                }
            });
            println!("  passed in {} s", started.elapsed().as_secs());
            soak.count(format!("rounds: {change:?}"), 1);
        }
        println!("random rounds: {:#?}", soak.tally);
    });
}
