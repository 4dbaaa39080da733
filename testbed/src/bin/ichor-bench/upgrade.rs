//! A rolling Talos upgrade with slow pulls, beside the least time that the nodes' delays allow.

use std::fs;
use std::time::Duration;

use anyhow::{Result, ensure};
use ichor_testbed::{Delays, Factory, Machine, Testbed};

use crate::project::{Project, TALOS, nodes};
use crate::{Figure, median, timed};

const FROM: &str = "v1.13.8";
const TO: &str = "v1.13.9";
const CONTROL_PLANES: u32 = 3;
const WORKERS: u32 = 6;
const MAX_UNAVAILABLE: u32 = 2;

/// Each node's line is slower than that of the one before it.
fn delays(index: u32) -> Delays {
    Delays {
        pull: Duration::from_millis(4000 + 500 * u64::from(index)),
        install: Duration::from_millis(1500),
        shutdown: Duration::from_millis(500),
        firmware: Duration::from_millis(1000),
        boot: Duration::from_millis(1000),
        api_server: Duration::from_millis(1500),
        kubelet: Duration::from_millis(700),
        ..Delays::uniform(Duration::ZERO)
    }
}

/// All nodes pull at once. Then come the control planes one at a time, one worker, and the rest as their pool allows.
fn critical_path() -> Duration {
    let slowest = delays(CONTROL_PLANES + WORKERS - 1);
    let booted = slowest.install + slowest.shutdown + slowest.firmware + slowest.boot;
    let worker_rounds = 1 + (WORKERS - 1).div_ceil(MAX_UNAVAILABLE);
    slowest.pull
        + (booted + slowest.api_server.max(slowest.kubelet)) * CONTROL_PLANES
        + (booted + slowest.kubelet) * worker_rounds
}

fn upgrade_once() -> Result<Duration> {
    let project = Project::new(CONTROL_PLANES + WORKERS)?;
    let spec = fs::read_to_string(project.path("cluster.yaml"))?
        .replace(TALOS, &format!("{FROM}, factory: '{}'", Factory::URL))
        .replace("role: worker", &format!("role: worker\n    maxUnavailable: {MAX_UNAVAILABLE}"));
    project.write("cluster.yaml", &spec)?;
    let machine = |(_, address)| Machine::new(&format!("{address}/16")).with_talos(FROM);
    let testbed = Testbed::light(nodes(CONTROL_PLANES + WORKERS).map(machine));
    project.run("ichor up --yes")?;
    for (index, node) in (0..).zip(testbed.nodes()) {
        node.change_machine(|machine| machine.delays = delays(index));
    }
    project.write("cluster.yaml", &spec.replace(FROM, TO))?;
    let time = timed(|| project.run("ichor up --yes"))?;
    ensure!(testbed.nodes().iter().all(|node| node.inspect().talos_version == TO), "a node was not upgraded");
    Ok(time)
}

pub(crate) fn run() -> Result<Vec<Figure>> {
    let _factory = Factory::start();
    let ours = median(3, |_| upgrade_once())?;
    let least = critical_path();
    let ratio = ours.div_duration_f64(least);
    let measured = format!("{ours:.2?}; the nodes' critical path {least:.2?}; {ratio:.3} times that");
    Ok(vec![Figure { what: "Talos upgrade, 9 nodes", measured, target: "at most 1.1", is_met: ratio <= 1.1 }])
}
