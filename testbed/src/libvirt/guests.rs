//! Giving each guest that has booted a stand-in node.

use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use ipnet::IpNet;

use super::virsh;
use crate::config::Config;
use crate::config::validate::Refusal;
use crate::handle::Node;
use crate::hooks::Rpc;
use crate::machine::{BootMedium, Disk, Link, Machine, minor};
use crate::testbed::{Mode, Options, Testbed};
use crate::wire;
use crate::world::{NodeState, Power, Stage};

/// Where `init.sh` sends its report.
const PORT: u16 = 7000;

/// What a guest saw of itself.
#[derive(Clone)]
pub struct GuestBoot {
    pub domain: String,
    pub lease: IpNet,
    pub cpus: usize,
    /// What its kernel leaves of it, in MiB.
    pub memory: u64,
    /// The writable ones.
    pub disks: Vec<Disk>,
    /// Whether the system disk had never been booted.
    pub is_new_disk: bool,
    /// The names of the files on cidata.
    pub cidata: Vec<String>,
    /// How many other stand-ins were running and ready when this boot ended.
    pub ready_at_end: Option<usize>,
}

/// Stand-ins for up to a number of guests, which get theirs in the order in which they first boot.
pub struct Guests {
    boots: Arc<Mutex<Vec<GuestBoot>>>,
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
    pub testbed: Testbed,
}

struct Seat {
    node: Node,
    uuid: Option<String>,
    /// QEMU's process, and the place of this boot among all.
    running: Option<(String, usize)>,
    /// How many of its node's shutdowns have stopped the guest.
    shutdowns: usize,
}

impl Guests {
    /// `None` if a program is missing: skip the test.
    pub fn expect(count: usize, mode: Mode) -> Option<Self> {
        let spare = (1..=count).map(|number| Machine::new(&format!("198.19.0.{number}/24")));
        let testbed = Testbed::start(Options::new(mode), spare)?;
        testbed.nodes().iter().for_each(Node::power_off);
        let mut seats: Vec<_> =
            testbed.nodes().into_iter().map(|node| Seat { node, uuid: None, running: None, shutdowns: 0 }).collect();
        let listener = TcpListener::bind(("0.0.0.0", PORT)).expect("a port for guests' reports");
        listener.set_nonblocking(true).expect("a listener that does not block");
        let (boots, stop) = (Arc::new(Mutex::new(Vec::new())), Arc::new(AtomicBool::new(false)));
        let (all, stopped) = (boots.clone(), stop.clone());
        let thread = thread::spawn(move || {
            while !stopped.load(Ordering::Relaxed) {
                follow_power(&mut seats, &all);
                match listener.accept().map(|(stream, _)| hand_over(stream, &mut seats, &all)) {
                    Ok(Ok(())) => {}
                    Ok(Err(error)) => seats[0].node.0.fail(format!("a guest could not hand over: {error:#}")),
                    Err(_) => thread::sleep(Duration::from_millis(50)),
                }
            }
        });
        Some(Self { boots, stop, thread: Some(thread), testbed })
    }

    /// Every boot that got as far as its report, in order.
    pub fn boots(&self) -> Vec<GuestBoot> {
        lock(&self.boots).clone()
    }
}

impl Drop for Guests {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn follow_power(seats: &mut [Seat], boots: &Mutex<Vec<GuestBoot>>) {
    let is_dead = |(process, _): &mut (String, usize)| fs::read_link(format!("/proc/{process}/exe")).is_err();
    for seat in seats.iter_mut() {
        let node = seat.node.inspect();
        let shutdowns = node.calls.get(&Rpc::Shutdown).copied().unwrap_or_default();
        if let Some(uuid) = seat.uuid.as_ref().filter(|_| node.stage == Stage::Off && shutdowns > seat.shutdowns) {
            seat.shutdowns = shutdowns;
            let _ = virsh(&format!("destroy {uuid}"));
        }
    }
    for index in 0..seats.len() {
        if let Some((_, boot)) = seats[index].running.take_if(is_dead) {
            let ready = seats.iter().filter(|seat| seat.running.is_some() && seat.node.inspect().ready).count();
            lock(boots)[boot].ready_at_end = Some(ready);
            seats[index].node.power_off();
        }
    }
}

fn hand_over(stream: TcpStream, seats: &mut [Seat], boots: &Mutex<Vec<GuestBoot>>) -> Result<()> {
    let report = receive(stream)?;
    let (facts, user_data) = report.split_once("\n\n").context("the report is cut short")?;
    let all = |name: &'static str| facts.lines().filter_map(move |line| line.strip_prefix(name)?.strip_prefix(' '));
    let fact = |name| all(name).next().with_context(|| format!("the report has no {name}"));
    let disk = |line: &str| {
        let mut words = line.split(' ');
        let (name, sectors) = (words.next()?, words.next()?.parse::<u64>().ok()?);
        Some(Disk::new(&format!("/dev/{name}"), sectors * 512, words.next()?))
    };
    let uuid = fact("uuid")?;
    let boot = GuestBoot {
        domain: virsh(&format!("domname {uuid}"))?,
        lease: fact("lease")?.parse()?,
        cpus: fact("cpus")?.parse()?,
        memory: fact("memory")?.parse::<u64>()? / 1024,
        disks: all("disk").filter_map(disk).collect(),
        is_new_disk: fact("used")?.is_empty(),
        cidata: fact("cidata")?.split_whitespace().map(str::to_owned).collect(),
        ready_at_end: None,
    };
    let mut machine = Machine::new(fact("lease")?);
    machine.uuid = uuid.to_owned();
    machine.links =
        vec![Link { dhcp: vec![boot.lease], driver: "virtio_net".into(), ..Link::new("eth0", fact("mac")?) }];
    machine.disks = boot.disks.clone();
    machine.medium =
        if fact("iso")? == "1" { BootMedium::Iso } else { BootMedium::DiskImage { dev_path: "/dev/vda".into() } };

    let known = seats.iter().position(|seat| seat.uuid.as_deref() == Some(uuid));
    let seat = known.or_else(|| seats.iter().position(|seat| seat.uuid.is_none())).context("too many guests")?;
    let seat = &mut seats[seat];
    let first_config = (!user_data.is_empty()).then(|| validated(&seat.node, user_data, &machine)).transpose()?;
    seat.node.power_off();
    plug_in(&seat.node, &boot.domain)?;
    let is_new_disk = boot.is_new_disk || known.is_none();
    seat.node.0.update(|state| {
        if is_new_disk {
            *state = NodeState::new(machine);
        } else {
            state.machine.disks = machine.disks;
        }
        // As on Talos, a config on the disk wins over the platform's.
        state.saved = state.saved.take().or(first_config);
        state.power = Power::On;
    });
    let process = fs::read_to_string(format!("/run/libvirt/qemu/{}.pid", boot.domain))?;
    let mut boots = lock(boots);
    (seat.uuid, seat.running) = (Some(uuid.to_owned()), Some((process.trim().to_owned(), boots.len())));
    boots.push(boot);
    Ok(())
}

/// The guest lets go of its address once the connection is closed.
fn receive(stream: TcpStream) -> Result<String> {
    stream.set_nonblocking(false)?;
    stream.set_read_timeout(Some(Duration::from_secs(120)))?;
    let (mut stream, mut length, mut report) = (BufReader::new(stream), String::new(), String::new());
    stream.read_line(&mut length)?;
    stream.take(length.trim().parse()?).read_to_string(&mut report)?;
    Ok(report)
}

fn validated(node: &Node, user_data: &str, machine: &Machine) -> Result<Arc<Config>> {
    let (shared, minor) = (&node.0.shared, minor(&machine.talos_version).unwrap_or_default());
    let config = Config::parse(user_data).map_err(|why| anyhow!("user-data is no config: {why}"))?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let verdict = runtime.block_on(shared.validators.check(&config, minor, false, shared.folder.path()));
    if let Err(Refusal::Parse(why) | Refusal::Invalid(why)) = verdict.and(config.validate(minor, None)) {
        anyhow::bail!("user-data is invalid: {why}");
    }
    Ok(Arc::new(config))
}

/// Moves the stand-in's cable to the guest's bridge.
fn plug_in(node: &Node, domain: &str) -> Result<()> {
    let table = virsh(&format!("domiflist {domain}"))?;
    let tap = table.split_whitespace().next().context("the guest has no link")?;
    let bridge = fs::read_link(format!("/sys/class/net/{tap}/master"))?;
    let bridge = bridge.file_name().context("the guest has no bridge")?.to_string_lossy();
    let port = node.0.shared.ports[node.index()].get().context("the stand-in has no cable")?;
    wire::ip(&format!("link set {port} master {bridge}"))
}
