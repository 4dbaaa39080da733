//! Creating a VM, and never a second one for the same node.
//!
//! Until its task ends, a new VM has no name, mark or pool, and a token with rights on a pool cannot see it. So every
//! creation first waits for the tasks that this process did not start, and then looks for the node's VM once more.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use ichor_engine::lock;
use reqwest::Method;

use super::apply::OwnVm;
use super::client::{Client, on_host};
use super::error::Error;
use super::inventory::{list_vms, read_options};
use super::replies::{Scalar, Task};
use super::{Proxmox, tasks};
use crate::plan::{How, Target};
use crate::vm::{ImageVolume, Mark, Options, SYSTEM_SERIAL, Wanted, own_disk};

/// How often another VMID is tried, when someone else has just taken the free one.
const MOST_IDS: usize = 5;

/// The creations of this process.
#[derive(Default)]
pub(super) struct Creations {
    /// The host of each VM that is under way, by the VM's name.
    hosts: Mutex<BTreeMap<String, String>>,
    /// The name of each VM whose task this process is following, or has seen succeed, by its VMID.
    started: Mutex<BTreeMap<u32, String>>,
    /// Held from asking for a free VMID to taking it.
    numbering: tokio::sync::Mutex<()>,
    /// Several imports at once time out on a storage's lock. A shared storage is under the empty name.
    storages: Mutex<BTreeMap<String, Arc<tokio::sync::Mutex<()>>>>,
}

impl Creations {
    pub(super) fn hosts(&self) -> BTreeMap<String, String> {
        lock(&self.hosts).clone()
    }
}

pub(super) async fn create(
    driver: &Proxmox,
    client: &Client,
    target: &Target,
    wanted: &Wanted,
    image: &ImageVolume,
) -> Result<(), Error> {
    let creations = &driver.creations;
    lock(&creations.hosts).insert(wanted.name.clone(), target.host.clone());
    let last = driver.inventories.last();
    let is_shared = last.host(&target.host).is_some_and(|host| host.shares(&wanted.storage));
    let storage = lock(&creations.storages)
        .entry(if is_shared { String::new() } else { target.host.clone() })
        .or_default()
        .clone();
    let created = {
        let _turn = storage.lock().await;
        tasks::outwait_uploads(driver, client).await?;
        match target.mark.vmid {
            0 => new_vm(driver, client, target, wanted, image).await?,
            _ => add_system_disk(OwnVm { client, target }, wanted, image).await?,
        }
    };
    OwnVm { client, target: &created }.configure(wanted, How::Start).await?;
    lock(&creations.hosts).remove(&wanted.name);
    Ok(())
}

async fn add_system_disk(vm: OwnVm<'_>, wanted: &Wanted, image: &ImageVolume) -> Result<Target, Error> {
    let id = vm.target.mark.vmid;
    vm.client.outwait(&vm.target.host, |task| task.id.number() == Some(id)).await?;
    let (options, mark) = vm.read().await?;
    if own_disk(&options, SYSTEM_SERIAL).is_none() {
        vm.change(&options, &wanted.changes(&options, Some(&mark), Some(image))).await?;
    }
    Ok(vm.target.clone())
}

async fn new_vm(
    driver: &Proxmox,
    client: &Client,
    target: &Target,
    wanted: &Wanted,
    image: &ImageVolume,
) -> Result<Target, Error> {
    let creations = &driver.creations;
    let numbering = creations.numbering.lock().await;
    if let Some(found) = find(driver, client, &target.mark).await? {
        return Ok(found);
    }
    let mut target = target.clone();
    let upid = begin(driver, client, &mut target, wanted, image).await?;
    lock(&creations.started).insert(target.mark.vmid, wanted.name.clone());
    drop(numbering);
    let result = client.finish(&upid).await;
    if result.is_err() {
        lock(&creations.started).remove(&target.mark.vmid);
    }
    result.map(|()| target)
}

/// The node's VM, if it has appeared since the inventory that the step was planned from.
async fn find(driver: &Proxmox, client: &Client, planned: &Mark) -> Result<Option<Target>, Error> {
    let started = lock(&driver.creations.started).clone();
    let started_for_others: BTreeSet<u32> =
        started.iter().filter(|(_, name)| **name != planned.vm).map(|(id, _)| *id).collect();
    let may_be_it = |task: &Task| {
        task.r#type == tasks::CREATE && task.id.number().is_none_or(|id| !started_for_others.contains(&id))
    };
    let last = driver.inventories.last();
    for host in last.hosts.iter().filter(|host| !host.is_down) {
        client.outwait(&host.name, may_be_it).await?;
    }
    let is_it = |id: u32, mark: &Mark| mark.vmid == id && mark.cluster == planned.cluster && mark.vm == planned.vm;
    // A VM without options of its own yet was still being created when it was read.
    let other_vms = last
        .vms
        .iter()
        .filter(|vm| vm.options.contains_key("name") && vm.mark.as_ref().is_none_or(|it| !is_it(vm.id, it)));
    let other_ids: BTreeSet<u32> = other_vms.map(|vm| vm.id).chain(started_for_others.iter().copied()).collect();
    for (id, listed) in list_vms(client).await? {
        let host = listed.node.to_string();
        // The planner has already ruled out the VMs that a dead host has.
        if other_ids.contains(&id)
            || last.unread.iter().any(|vm| vm.id == id && last.host(&host).is_some_and(|it| it.is_down))
        {
            continue;
        }
        if let Some(mark) = Mark::of(&read_options(client, &host, id).await?).filter(|mark| is_it(id, mark)) {
            return Ok(Some(Target { host, mark: Mark { fingerprint: planned.fingerprint.clone(), ..mark } }));
        }
    }
    Ok(None)
}

/// Starts the task that creates the VM, and fills in the VMID that it got.
async fn begin(
    driver: &Proxmox,
    client: &Client,
    target: &mut Target,
    wanted: &Wanted,
    image: &ImageVolume,
) -> Result<String, Error> {
    let unreadable = |what: &str| Error::Unreadable(format!("it has no {what}"));
    for _ in 0..MOST_IDS {
        target.mark.vmid = client.get::<Scalar>("/cluster/nextid").await?.number().ok_or_else(|| unreadable("VMID"))?;
        let mut options = wanted.changes(&Options::new(), Some(&target.mark), Some(image)).set;
        options.insert("vmid".to_owned(), target.mark.vmid.to_string());
        options.extend(driver.options.pool.clone().map(|pool| ("pool".to_owned(), pool)));
        let form: Vec<(&str, &str)> = options.iter().map(|(key, value)| (key.as_str(), value.as_str())).collect();
        match client.write(Method::POST, &on_host(&target.host, "qemu"), &form).await {
            // Whoever took the VMID may be another run, with this very node.
            Err(error) if error.says("already exists") && find(driver, client, &target.mark).await?.is_none() => {}
            Err(error) if error.says("already exists") => return Err(Error::NoReply(error.to_string())),
            result => return result?.ok_or_else(|| unreadable("task")),
        }
    }
    Err(Error::Failed(format!("someone else took the next free VMID {MOST_IDS} times")))
}
