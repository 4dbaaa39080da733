//! `ichor up` beside what the nodes themselves need, and `ichor plan` beside `talosctl apply-config --dry-run`.

use std::io::ErrorKind;
use std::net::TcpStream;
use std::time::Duration;

use anyhow::{Result, ensure};
use ichor_testbed::{Delays, Machine, Testbed};

use crate::project::{KUBERNETES, Project, TALOS, VIP, nodes};
use crate::{Figure, median, timed};

const UNUSED_ADDRESS: &str = "10.5.0.9";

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

/// Times a first `up` of a new project. Without a VIP, the endpoint is the first control plane.
fn first_up(vip: Option<&str>) -> Result<Duration> {
    let project = Project::new(5)?;
    let spec = project.read("cluster.yaml")?;
    let spec = match vip {
        Some(vip) => spec.replace(VIP, vip),
        None => spec
            .replace(&format!(", vip: {VIP}"), "")
            .replace(KUBERNETES, &format!("{KUBERNETES}, endpoint: 'https://10.5.1.1:6443'")),
    };
    project.write("cluster.yaml", &spec)?;
    let _testbed = Testbed::light(machines(5).zip(uneven_delays()).map(|(it, delays)| Machine { delays, ..it }));
    timed(|| project.run("ichor up --yes"))
}

/// How long the kernel takes to report that nobody holds an address.
fn unanswered_connect() -> Result<Duration> {
    timed(|| {
        let error = TcpStream::connect((UNUSED_ADDRESS, 6443)).err().map(|error| error.kind());
        ensure!(error == Some(ErrorKind::HostUnreachable), "connecting to {UNUSED_ADDRESS} gave {error:?}");
        Ok(())
    })
}

pub(crate) fn up() -> Result<Vec<Figure>> {
    let nodes_path = critical_path(&uneven_delays());
    let figure = |what, ratio: f64, measured| Figure { what, measured, target: "at most 1.05", is_met: ratio <= 1.05 };

    // A machine in maintenance mode refuses a connection to the endpoint at once.
    let ours = median(3, |_| first_up(None))?;
    let ratio = ours.div_duration_f64(nodes_path);
    let measured = format!("{ours:.2?}; the nodes' critical path {nodes_path:.2?}; {ratio:.3} times that");
    let without_vip = figure("up, 5 nodes, no VIP", ratio, measured);

    // A config cannot be taken back, so no node gets one until the VIP is known not to be another cluster's. That wait
    // comes before all of the nodes' delays. Each run has its own VIP, because the kernel remembers who held the last.
    let connect = median(3, |_| unanswered_connect())?;
    let ours = median(3, |run| first_up(Some(&format!("10.5.0.{}", 10 + run))))?;
    let ratio = ours.div_duration_f64(nodes_path + connect);
    let measured = format!(
        "{ours:.2?}, which is {:.3} times the nodes' critical path; with the {connect:.2?} that a connection to an \
         unused address takes to fail, {ratio:.3} times",
        ours.div_duration_f64(nodes_path)
    );
    Ok(vec![without_vip, figure("up, 5 nodes, with a VIP", ratio, measured)])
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
