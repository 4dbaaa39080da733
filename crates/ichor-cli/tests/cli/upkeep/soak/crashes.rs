//! A control plane loses power in the middle of each kind of change, under a run that is left alive to cope.

use std::process::Stdio;
use std::time::Duration;

use ichor_testbed::{Phase, Point, Rpc, Stage, isolated, wait_until};

use super::{Change, Soak};

/// cp1, which is asked first for whatever any control plane can do.
const SUBJECT: usize = 0;

/// At none of these is a second member down, so none excuses a loss of quorum.
const CRASHES: [(Change, Point); 12] = [
    (Change::Talos, Point::Phase(Phase::Upgrading)),
    (Change::Kubernetes, Point::After(Rpc::EtcdSnapshot)),
    (Change::Kubernetes, Point::After(Rpc::ApplyConfiguration)),
    (Change::Config, Point::After(Rpc::ApplyConfiguration)),
    (Change::Reboot, Point::Before(Rpc::Reboot)),
    (Change::Prune, Point::Before(Rpc::EtcdSnapshot)),
    (Change::Prune, Point::Before(Rpc::EtcdLeaveCluster)),
    (Change::Prune, Point::After(Rpc::EtcdLeaveCluster)),
    (Change::Prune, Point::Phase(Phase::Resetting)),
    (Change::Replace, Point::Phase(Phase::Installing)),
    (Change::Replace, Point::Phase(Phase::JoiningEtcd)),
    (Change::Restore, Point::Phase(Phase::FoundingEtcd)),
];

/// Long enough for a run to act on the node's absence, rightly or wrongly.
const OUTAGE: Duration = Duration::from_secs(4);

fn crash_under(soak: &mut Soak, command: &str, point: Point) {
    let hold = soak.testbed.hold(point);
    let mut run = soak.project.command(crate::project::binary());
    let mut run = run.args(command.split(' ')).stderr(Stdio::inherit()).spawn().unwrap();
    let node = hold.wait();
    node.power_off();
    drop(hold);
    std::thread::sleep(OUTAGE);
    node.power_on();
    wait_until("the run to end", || run.try_wait().unwrap().is_some());
    node.wait_until("the node to be back", |node| node.ready || node.stage == Stage::Maintenance);
    soak.count(if run.wait().unwrap().success() { "ridden out" } else { "left to the next run" }, 1);
}

#[test]
fn each_change_survives_a_node_that_crashes_in_its_middle() {
    isolated(|| {
        let Some(mut soak) = Soak::start() else { return };
        for (change, point) in CRASHES {
            println!("{change:?}, with a crash at {point:?}");
            soak.round(change, SUBJECT, |soak, command| crash_under(soak, command, point));
        }
        println!("crash rounds: {:#?}", soak.tally);
    });
}
