//! The bridge, and each machine's one cable to it.
//!
//! Everything on the bridge reaches everything else directly, whatever its subnet, so the test can dial any address
//! that a config gives a node. The bridge leads nowhere else.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::fs;
use std::net::IpAddr;
use std::process::Command;
use std::sync::atomic::{AtomicU16, Ordering};

use anyhow::{Context, Result};

use crate::isolation::system_tool;
use crate::process;

/// The test's own addresses are from ranges set aside for benchmarks, which no spec uses.
pub(crate) fn create_bridge() -> Result<()> {
    ip("link set lo up
        link add name bridge0 address 02:00:00:00:00:00 type bridge mcast_snooping 0
        link set bridge0 up
        address add 198.18.0.1/32 dev bridge0
        route add default dev bridge0")?;
    if has_ipv6() {
        skip_duplicate_detection("bridge0")?;
        ip("address add 2001:2::1/128 dev bridge0 nodad\nroute add ::/0 dev bridge0")?;
    }
    Ok(())
}

/// A machine's end of its cable. It belongs to the thread that made it.
pub(crate) struct Cable {
    /// The name of its other end, in the bridge.
    pub(crate) port: String,
    mac: String,
    held: BTreeSet<IpAddr>,
}

impl Cable {
    /// Moves the calling thread to a network namespace of its own, joined to the bridge.
    pub(crate) fn connect() -> Result<Self> {
        Self::connect_in(None)
    }

    /// The same, in `namespace` if one is given.
    pub(crate) fn connect_in(namespace: Option<fs::File>) -> Result<Self> {
        static CABLES: AtomicU16 = AtomicU16::new(1);
        let number = CABLES.fetch_add(1, Ordering::Relaxed);
        let [high, low] = number.to_be_bytes();
        let mac = format!("02:00:00:00:{high:02x}:{low:02x}");

        // A thread started now stays beside the bridge, where the other end must be made.
        let (moved, wait_for_move) = std::sync::mpsc::channel();
        let create = format!("link add name port{number} up master bridge0 type veth peer name wire address {mac}");
        let beside_bridge = std::thread::spawn(move || ip(&format!("{create} netns {}", wait_for_move.recv()?)));
        moved.send(enter_network_namespace(namespace)?)?;
        beside_bridge.join().ok().context("making a cable")??;

        fs::write("/proc/sys/net/ipv4/conf/wire/arp_notify", "1")?;
        if has_ipv6() {
            fs::write("/proc/sys/net/ipv6/conf/wire/ndisc_notify", "1")?;
            skip_duplicate_detection("wire")?;
        }
        ip("link set lo up\nlink set wire up")?;
        Ok(Self { port: format!("port{number}"), mac, held: BTreeSet::new() })
    }

    /// Answers for exactly these addresses from now on.
    pub(crate) fn hold(&mut self, wanted: BTreeSet<IpAddr>) -> Result<()> {
        if wanted == self.held {
            return Ok(());
        }
        let mut batch = String::new();
        for address in wanted.difference(&self.held) {
            writeln!(batch, "address add {address} dev wire {}", if address.is_ipv6() { "nodad" } else { "" })?;
        }
        for address in self.held.difference(&wanted) {
            writeln!(batch, "address del {} dev wire", ipnet::IpNet::from(*address))?;
        }
        for (everywhere, ipv6) in [("0.0.0.0/0", false), ("::/0", true)] {
            if wanted.iter().any(|address| address.is_ipv6() == ipv6) {
                writeln!(batch, "route replace {everywhere} dev wire")?;
            }
        }
        // Setting the MAC, even to itself, announces each address, so that neighbours learn at once that one has moved.
        writeln!(batch, "link set wire address {}", self.mac)?;
        self.held = wanted;
        ip(&batch)
    }
}

/// Returns the thread's id, by which `ip` can name the namespace.
#[cfg(target_os = "linux")]
fn enter_network_namespace(existing: Option<fs::File>) -> Result<i32> {
    match existing {
        Some(namespace) => nix::sched::setns(namespace, nix::sched::CloneFlags::CLONE_NEWNET)?,
        None => nix::sched::unshare(nix::sched::CloneFlags::CLONE_NEWNET)?,
    }
    Ok(nix::unistd::gettid().as_raw())
}

#[cfg(not(target_os = "linux"))]
fn enter_network_namespace(_: Option<fs::File>) -> Result<i32> {
    anyhow::bail!("the testbed needs Linux")
}

pub(crate) fn has_ipv6() -> bool {
    fs::exists("/proc/sys/net/ipv6").unwrap_or(false)
}

fn skip_duplicate_detection(link: &str) -> Result<()> {
    Ok(fs::write(format!("/proc/sys/net/ipv6/conf/{link}/accept_dad"), "0")?)
}

pub(crate) fn ip(batch: &str) -> Result<()> {
    let program = system_tool("ip").context("`ip` is missing: install iproute2")?;
    process::run(Command::new(program).args(["-batch", "-"]), &format!("{batch}\n")).map(drop)
}
