//! What the stand-in Proxmox has, and what can happen to it outside its API.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use ipnet::IpNet;

use super::access::Access;
use super::options::Options;
use super::storage::{Storage, Volume};
use super::tasks::Task;

pub struct Datacenter {
    pub version: String,
    /// How long each task takes.
    pub task_time: Duration,
    /// How often names and states reach the list of VMs. On Proxmox, every 10 seconds.
    pub statistics_interval: Duration,
    /// Each host's, in bytes.
    pub memory: u64,
    /// What DHCP gives each MAC address, in lower case.
    pub leases: HashMap<String, IpNet>,
    pub vms: BTreeMap<u32, Vm>,
    /// Whether each is up.
    pub(super) hosts: BTreeMap<String, bool>,
    pub(super) storages: Vec<Storage>,
    pub(super) volumes: Vec<Volume>,
    pub(super) tasks: Vec<Task>,
    pub(super) access: Access,
    pub(super) last_statistics: Instant,
    counter: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Vm {
    pub id: u32,
    pub host: String,
    pub pool: Option<String>,
    pub options: Options,
    /// What waits for QEMU's next start. `None` deletes an option.
    pub pending: BTreeMap<String, Option<String>>,
    pub is_running: bool,
    /// How often QEMU has been started.
    pub starts: usize,
    /// Whether high availability starts it again when its guest powers off.
    pub is_highly_available: bool,
    /// Its name and whether it ran, when statistics were last gathered.
    pub(super) statistics: Option<(String, bool)>,
}

impl Vm {
    /// Its options as they will be after the next start.
    pub(super) fn next_options(&self) -> Options {
        let mut options = self.options.clone();
        for (key, value) in self.pending.clone() {
            match value {
                Some(value) => options.insert(key, value),
                None => options.remove(&key),
            };
        }
        options
    }

    pub(super) fn power_on(&mut self) {
        self.options = self.next_options();
        self.pending.clear();
        (self.is_running, self.starts) = (true, self.starts + 1);
    }

    pub(super) fn is_on(&self, option: &str) -> bool {
        self.options.get(option).is_some_and(|value| value.starts_with('1'))
    }
}

impl Datacenter {
    pub(super) fn new(hosts: usize) -> Self {
        let mut datacenter = Self {
            version: "9.2.11".to_owned(),
            task_time: Duration::from_millis(60),
            statistics_interval: Duration::from_secs(2),
            memory: 64 << 30,
            leases: HashMap::new(),
            vms: BTreeMap::new(),
            hosts: (1..=hosts).map(|number| (format!("pve{number}"), true)).collect(),
            storages: Vec::new(),
            volumes: Vec::new(),
            tasks: Vec::new(),
            access: Access::default(),
            last_statistics: Instant::now(),
            counter: 0,
        };
        datacenter.set_storage("local", "dir", "iso,import", 100 << 30);
        datacenter.set_storage("local-lvm", "lvmthin", "images", 1000 << 30);
        datacenter
    }

    pub(super) fn unique_number(&mut self) -> u64 {
        self.counter += 1;
        self.counter
    }

    #[track_caller]
    pub fn vm(&mut self, name: &str) -> &mut Vm {
        let has_name = |vm: &&mut Vm| vm.options.get("name").is_some_and(|own| own == name);
        self.vms.values_mut().find(has_name).expect("a VM of that name")
    }

    /// A host that comes back starts the VMs that have `onboot`.
    pub fn set_host_power(&mut self, host: &str, is_up: bool) {
        self.hosts.insert(host.to_owned(), is_up);
        for vm in self.vms.values_mut().filter(|vm| vm.host == host) {
            (vm.is_running, vm.statistics) = (false, None);
            if is_up && vm.is_on("onboot") {
                vm.power_on();
            }
        }
    }

    /// A live migration, with local disks.
    #[track_caller]
    pub fn migrate(&mut self, name: &str, host: &str) {
        let vm = self.vm(name);
        assert!(vm.options.values().all(|value| !value.contains(":iso/")), "a VM with a local ISO cannot migrate");
        host.clone_into(&mut vm.host);
        let id = vm.id;
        for volume in self.volumes.iter_mut().filter(|volume| volume.owner == Some(id)) {
            host.clone_into(&mut volume.host);
        }
    }

    /// What a restored backup is: the same settings, under another VMID, and stopped.
    pub fn copy_vm(&mut self, name: &str, id: u32) {
        let copy = Vm { id, is_running: false, ..self.vm(name).clone() };
        self.vms.insert(id, copy);
    }

    pub(super) fn gather_statistics(&mut self) {
        if self.last_statistics.elapsed() >= self.statistics_interval {
            self.last_statistics = Instant::now();
            for vm in self.vms.values_mut().filter(|vm| self.hosts[&vm.host]) {
                vm.statistics = vm.options.get("name").map(|name| (name.clone(), vm.is_running));
            }
        }
    }
}
