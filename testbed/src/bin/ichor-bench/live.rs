//! `ichor up` beside what the nodes themselves need, and `ichor plan` beside `talosctl apply-config --dry-run`.

use std::fs;
use std::time::Duration;

use anyhow::Result;
use ichor_testbed::{Delays, Machine, Testbed};

use crate::project::{Project, TALOS, nodes};
use crate::{Figure, median, timed};

fn machines(count: u32) -> impl Iterator<Item = Machine> {
    nodes(count).map(|(_, address)| Machine::new(&format!("{address}/16")).with_talos(TALOS))
}

/// Three control planes, then two workers. A different node is the slowest in each phase.
fn uneven_delays() -> [Delays; 5] {
    let milliseconds = [
        // install, firmware, boot, etcd, API server, kubelet
        [1500, 900, 600, 1300, 2100, 700],
        [3200, 500, 900, 600, 800, 400],
        [1000, 1600, 1500, 400, 1100, 1200],
        [5200, 800, 700, 0, 0, 900],
        [800, 400, 2500, 0, 0, 2000],
    ];
    milliseconds.map(|row| {
        let [install, firmware, boot, etcd, api_server, kubelet] = row.map(Duration::from_millis);
        Delays { install, firmware, boot, etcd, api_server, kubelet, ..Delays::uniform(Duration::ZERO) }
    })
}

/// The least time that these delays allow a client which bootstraps only once every control plane has booted.
fn critical_path(delays: &[Delays; 5]) -> Duration {
    let booted = |node: &Delays| node.install + node.firmware + node.boot;
    let founded = delays[..3].iter().map(booted).max().unwrap_or_default() + delays[0].etcd;
    let api = founded + delays[0].api_server;
    let joined = delays[1..3].iter().map(|node| founded + node.etcd + node.api_server);
    let registered = delays.iter().map(|node| booted(node).max(api) + node.kubelet);
    joined.chain(registered).max().unwrap_or_default()
}

pub(crate) fn up() -> Result<Vec<Figure>> {
    let (project, least) = (Project::new(5)?, critical_path(&uneven_delays()));
    let ours = median(3, |_| {
        let _testbed = Testbed::light(machines(5).zip(uneven_delays()).map(|(it, delays)| Machine { delays, ..it }));
        let time = timed(|| project.run("ichor up --yes"))?;
        fs::remove_dir_all(project.path(".ichor"))?;
        Ok(time)
    })?;
    let ratio = ours.div_duration_f64(least);
    let measured = format!("{ours:.2?}; the nodes' critical path {least:.2?}; {ratio:.3} times that");
    Ok(vec![Figure { what: "up, 5 nodes", measured, target: "at most 1.05", is_met: ratio <= 1.05 }])
}

pub(crate) fn plan() -> Result<Vec<Figure>> {
    let (project, _testbed) = (Project::new(100)?, Testbed::light(machines(100)));
    project.run("ichor up --yes")?;
    project.run("ichor render")?;
    let ours = median(9, |_| timed(|| project.run("ichor plan --exit-code")))?;
    let dry_run = |(name, address)| {
        project.run(&format!(
            "talosctl --talosconfig rendered/talosconfig -e {address} -n {address} apply-config --dry-run \
             -f rendered/nodes/{name}.yaml"
        ))
    };
    let theirs = median(3, |_| timed(|| nodes(100).try_for_each(dry_run)))?;
    let speedup = theirs.div_duration_f64(ours);
    let measured =
        format!("{ours:.1?}; talosctl apply-config --dry-run per node {theirs:.1?}; {speedup:.0} times faster");
    Ok(vec![Figure { what: "plan, 100 nodes, no changes", measured, target: "at least 20", is_met: speedup >= 20.0 }])
}
