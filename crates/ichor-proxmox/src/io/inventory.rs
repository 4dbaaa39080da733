//! Reading what Proxmox has. A host or a VM that cannot be read is reported as such, and never left out.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::net::IpAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::future::join_all;
use futures::{StreamExt, TryStreamExt, stream};
use ichor_engine::lock;
use ichor_talos_config::ByteSize;
use ichor_yaml::Diagnostic;
use tokio::net::TcpStream;
use tokio::sync::OnceCell;

use super::client::{CALLS_AT_ONCE, Client, escape, on_host};
use super::error::Error;
use super::{Proxmox, replies, tasks};
use crate::plan::{Bridge, Capacity, Datacenter, Host, Power, Storage, UnreadVm, Vm, addresses_in, privileges};
use crate::rules::TOO_OLD;
use crate::vm::{Image, Mark, Options, Wanted, split_tags};

const OLDEST_VERSION: [u32; 2] = [8, 4];
/// Talos's port. Any would do: a machine that refuses the connection is there too.
const PROBED_PORT: u16 = 50000;
const PROBE_TIMEOUT: Duration = Duration::from_millis(500);

/// What one run keeps between its inventories.
#[derive(Default)]
pub(super) struct Memory {
    /// The privileges and the pool, which are read once.
    access: OnceCell<Datacenter>,
    answering: OnceCell<BTreeSet<IpAddr>>,
    last: Mutex<Arc<Datacenter>>,
}

impl Memory {
    pub(super) fn last(&self) -> Arc<Datacenter> {
        lock(&self.last).clone()
    }
}

pub(super) async fn take(driver: &Proxmox) -> Result<Arc<Datacenter>, Diagnostic> {
    let (client, memory) = (driver.client()?, &driver.inventories);
    let access = memory.access.get_or_try_init(|| check_access(driver, client)).await?;
    let mut datacenter = read(driver, client, access.clone()).await.map_err(|error| error.finding(&client.url))?;
    datacenter.answering = memory.answering.get_or_init(|| probe_addresses(driver, &datacenter)).await.clone();
    datacenter.creating = driver.creations.hosts();
    let datacenter = Arc::new(datacenter);
    *lock(&memory.last) = datacenter.clone();
    Ok(datacenter)
}

async fn check_access(driver: &Proxmox, client: &Client) -> Result<Datacenter, Diagnostic> {
    let finding = |error: Error| error.finding(&client.url);
    // This call goes alone, so that a wrong token is sent only once.
    let version = client.get::<replies::Version>("/version").await.map_err(finding)?.version.to_string();
    let numbers: Vec<u32> = version.split(['.', '-', '~']).map_while(|part| part.parse().ok()).collect();
    if numbers.as_slice() < OLDEST_VERSION.as_slice() {
        let message = format!("{} runs Proxmox VE {version}, and ichor needs 8.4 or later", client.url);
        return Err(TOO_OLD.finding(message).help("upgrade Proxmox"));
    }
    let datacenter = read_access(driver, client).await.map_err(finding)?;
    match privileges::missing_to_see(&driver.cluster, &driver.options, &datacenter) {
        Some(finding) => Err(finding),
        None => Ok(datacenter),
    }
}

async fn read_access(driver: &Proxmox, client: &Client) -> Result<Datacenter, Error> {
    let mut hosts: Vec<String> =
        client.get::<Vec<replies::Node>>("/nodes").await?.iter().map(|it| it.node.to_string()).collect();
    hosts.sort();
    let privileges_at = |path: String| async move {
        let mut all: replies::Permissions = client.get(&format!("/access/permissions?path={}", escape(&path))).await?;
        // A privilege on /vms that is not inherited applies to no VM.
        let own =
            all.remove(&path).into_iter().flatten().filter(|(_, is_inherited)| path != "/vms" || is_inherited.is_on());
        let own: BTreeSet<String> = own.map(|(privilege, _)| privilege).collect();
        Ok::<_, Error>((path, own))
    };
    let paths = privileges::paths(&driver.cluster, &driver.options, &hosts);
    let privileges = stream::iter(paths).map(privileges_at).buffered(CALLS_AT_ONCE).try_collect().await?;
    let lacks_pool = match &driver.options.pool {
        Some(name) => {
            client.get::<Vec<replies::Pool>>("/pools").await?.iter().all(|pool| pool.poolid.to_string() != *name)
        }
        None => false,
    };
    let hosts = hosts.into_iter().map(|name| Host { name, ..Host::default() }).collect();
    Ok(Datacenter { hosts, privileges, lacks_pool, ..Datacenter::default() })
}

async fn read(driver: &Proxmox, client: &Client, access: Datacenter) -> Result<Datacenter, Error> {
    let mut nodes: Vec<replies::Node> = client.get("/nodes").await?;
    nodes.sort_by_key(|node| node.node.to_string());
    // Tasks are read before VMs, so that a VM whose creation ends in between is seen as one or the other.
    let hosts = join_all(nodes.iter().map(|node| read_host(driver, client, node))).await;
    let down = hosts.iter().filter(|host| host.is_down);
    let down: BTreeMap<&String, &String> = down.filter_map(|host| Some((&host.name, host.failure.as_ref()?))).collect();
    let last = driver.inventories.last();
    // Other people's VMs are read once. A VMID that is used again in the meantime comes with another name.
    let others = last.vms.iter().filter(|vm| vm.mark.is_none());
    let others: BTreeMap<u32, &Vm> = others.map(|vm| (vm.id, vm)).collect();
    let (down, others) = (&down, &others);
    let read_one = |(id, listed): (u32, replies::Resource)| async move {
        let (host, name) = (listed.node.to_string(), listed.name.text());
        let result = match (down.get(&host), others.get(&id)) {
            (_, Some(known)) if name.is_some() && known.options.get("name") == name.as_ref() => Ok((*known).clone()),
            (Some(failure), _) => Err((*failure).clone()),
            (None, _) => read_vm(client, id, &listed).await.map_err(|error| error.to_string()),
        };
        let tags = split_tags(&listed.tags.to_string()).collect();
        result.map_err(|failure| UnreadVm { id, host, name, pool: listed.pool.text(), tags, failure })
    };
    let reads: Vec<_> = list_vms(client).await?.into_iter().map(read_one).collect();
    let (mut vms, mut unread) = (Vec::new(), Vec::new());
    for result in stream::iter(reads).buffered(CALLS_AT_ONCE).collect::<Vec<_>>().await {
        match result {
            Ok(vm) => vms.push(vm),
            Err(vm) => unread.push(vm),
        }
    }
    Ok(Datacenter { hosts, vms, unread, ..access })
}

/// Every VM that the token may see, by its VMID. Containers are left out.
pub(super) async fn list_vms(client: &Client) -> Result<BTreeMap<u32, replies::Resource>, Error> {
    let all: Vec<replies::Resource> = client.get("/cluster/resources?type=vm").await?;
    let vms = all.into_iter().filter(|listed| listed.r#type.to_string() == "qemu");
    let with_id = |listed: replies::Resource| Some((listed.vmid.number()?, listed));
    vms.map(with_id).collect::<Option<_>>().ok_or_else(|| Error::Unreadable("a VM has no VMID".to_owned()))
}

async fn read_host(driver: &Proxmox, client: &Client, node: &replies::Node) -> Host {
    let mut host = Host { name: node.node.to_string(), capacity: capacity(node), ..Host::default() };
    let tasks = match node.status.to_string().as_str() {
        "offline" => Err(Error::Unreachable("it is offline".to_owned())),
        _ => client.active_tasks(&host.name).await,
    };
    host.is_down = tasks.is_err();
    let result = match tasks {
        Ok(active) => {
            host.is_creating = active.iter().any(|task| task.r#type == tasks::CREATE);
            read_resources(driver, client, &mut host).await
        }
        Err(error) => Err(error),
    };
    host.failure = result.err().map(|error| error.to_string());
    host
}

fn capacity(node: &replies::Node) -> Option<Capacity> {
    let (memory, used): (u64, u64) = (node.maxmem.number()?, node.mem.number()?);
    Some(Capacity {
        cpus: node.maxcpu.number()?,
        memory: ByteSize(memory),
        free_memory: ByteSize(memory.saturating_sub(used)),
    })
}

async fn read_resources(driver: &Proxmox, client: &Client, host: &mut Host) -> Result<(), Error> {
    for listed in client.get::<Vec<replies::Storage>>(&on_host(&host.name, "storage?enabled=1")).await? {
        host.storages.push(Storage {
            name: listed.storage.to_string(),
            kind: listed.r#type.to_string(),
            content: listed.content.to_string().split(',').filter(|it| !it.is_empty()).map(str::to_owned).collect(),
            is_active: listed.active.is_on(),
            is_shared: listed.shared.is_on(),
            available: listed.avail.number().map(ByteSize),
        });
    }
    host.storages.sort_by(|a, b| a.name.cmp(&b.name));
    for listed in client.get::<Vec<replies::Interface>>(&on_host(&host.name, "network?type=any_bridge")).await? {
        host.bridges.push(Bridge { name: listed.iface.to_string(), is_vnet: listed.r#type.to_string() == "vnet" });
    }
    let images = driver.cluster.nodes.iter().filter_map(|node| Image::of(&driver.cluster, node));
    let storage = &driver.options.image_storage;
    for content in images.map(|image| image.content()).collect::<BTreeSet<_>>() {
        if host.storage(storage).is_some_and(|it| it.is_active && it.content.iter().any(|own| own == content)) {
            host.images.extend(list_volumes(client, &host.name, storage, content).await?);
        }
    }
    Ok(())
}

pub(super) async fn list_volumes(
    client: &Client,
    host: &str,
    storage: &str,
    content: &str,
) -> Result<Vec<String>, Error> {
    let path = on_host(host, &format!("storage/{}/content?content={content}", escape(storage)));
    Ok(client.get::<Vec<replies::Volume>>(&path).await?.into_iter().map(|volume| volume.volid).collect())
}

/// The options that are in effect, without those that wait for a restart.
pub(super) async fn read_options(client: &Client, host: &str, id: u32) -> Result<Options, Error> {
    Ok(client.get::<replies::Config>(&on_host(host, &format!("qemu/{id}/config?current=1"))).await?.into())
}

/// The options as they will be after a restart.
pub(super) async fn read_next_options(client: &Client, host: &str, id: u32) -> Result<Options, Error> {
    Ok(client.get::<replies::Config>(&on_host(host, &format!("qemu/{id}/config"))).await?.into())
}

/// Also returns whether high availability manages the VM.
pub(super) async fn read_power(client: &Client, host: &str, id: u32) -> Result<(Power, bool), Error> {
    let status: replies::Status = client.get(&on_host(host, &format!("qemu/{id}/status/current"))).await?;
    let power = match (status.status.as_str(), status.qmpstatus.as_deref()) {
        ("stopped", _) => Power::Stopped,
        (_, Some("paused" | "io-error" | "suspended")) => Power::Paused,
        _ => Power::Running,
    };
    Ok((power, status.ha.get("managed").is_some_and(replies::Scalar::is_on)))
}

async fn read_vm(client: &Client, id: u32, listed: &replies::Resource) -> Result<Vm, Error> {
    let host = listed.node.to_string();
    let options = read_options(client, &host, id).await?;
    let mark = Mark::of(&options);
    let (power, is_highly_available) = match &mark {
        Some(_) => read_power(client, &host, id).await?,
        None if listed.status.to_string() == "running" => (Power::Running, false),
        None => (Power::Stopped, false),
    };
    let next_options = match mark.is_some() && power != Power::Stopped {
        true => read_next_options(client, &host, id).await?,
        false => Options::new(),
    };
    Ok(Vm { id, host, options, next_options, mark, power, is_highly_available })
}

/// The addresses of the VMs that are still to be created, at which something answers already.
async fn probe_addresses(driver: &Proxmox, datacenter: &Datacenter) -> BTreeSet<IpAddr> {
    let cluster = &driver.cluster;
    let existing: BTreeSet<&str> = datacenter.vms_of(&cluster.name).map(|(_, mark)| mark.vm.as_str()).collect();
    let wanted = cluster.nodes.iter().filter_map(|node| Wanted::of(cluster, node));
    let new = wanted.filter(|wanted| !existing.contains(wanted.name.as_str()));
    let addresses = new.flat_map(|wanted| addresses_in(&wanted.options));
    let probe = |address: IpAddr| async move {
        match tokio::time::timeout(PROBE_TIMEOUT, TcpStream::connect((address, PROBED_PORT))).await {
            Ok(Ok(_)) => Some(address),
            Ok(Err(error)) if error.kind() == ErrorKind::ConnectionRefused => Some(address),
            Ok(Err(_)) | Err(_) => None,
        }
    };
    let probes: Vec<_> = addresses.chain(cluster.network.vip.filter(|_| existing.is_empty())).map(probe).collect();
    stream::iter(probes).buffer_unordered(64).collect::<Vec<_>>().await.into_iter().flatten().collect()
}
