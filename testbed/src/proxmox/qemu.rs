//! The calls that create, change, start, stop and destroy VMs.

use serde_json::{Map, Value, json};

use super::options::{self, Options, first, is_drive};
use super::request::{Refusal, Reply, Request};
use super::{Datacenter, Vm, cloud_init};
use crate::pki;

/// The options that a running VM takes at once. All others wait for QEMU's next start.
const AT_ONCE: [&str; 9] =
    ["description", "ide0", "ipconfig0", "name", "nameserver", "onboot", "protection", "searchdomain", "tags"];

pub(super) fn route(dc: &mut Datacenter, request: &Request, host: &str, rest: &[&str]) -> Reply {
    let (id, rest) = match (request.method.as_str(), rest) {
        ("POST", []) => return create(dc, request, host),
        (_, [id, rest @ ..]) => (id.parse().map_err(|_| Refusal::parameter("vmid", "not a number"))?, rest),
        _ => return Err(Refusal::unknown(request)),
    };
    let privilege = match (request.method.as_str(), rest) {
        ("GET", _) => "VM.Audit",
        ("DELETE", _) => "VM.Allocate",
        (_, ["status", _]) => "VM.PowerMgmt",
        (_, ["resize"]) => "VM.Config.Disk",
        _ => "VM.Config.Options",
    };
    dc.require(request, &format!("/vms/{id}"), privilege)?;
    let (vm, host) = (dc.vm_on(host, id)?.clone(), host.to_owned());
    let (task_id, sent) = (id.to_string(), request.clone());
    match (request.method.as_str(), rest) {
        ("GET", ["config"]) => Ok(config(&vm, request.get("current") == Some("1"))),
        ("GET", ["status", "current"]) => Ok(status(&vm)),
        ("GET", ["cloudinit", "dump"]) => Ok(cloud_init::dump(&vm, request.need("type")?).into()),
        ("PUT", ["config"]) => {
            check_update(dc, request, &vm)?;
            Ok(update(dc, request, &host, id).map(|()| Value::Null)?)
        }
        ("POST", ["config"]) => {
            check_update(dc, request, &vm)?;
            dc.start_task(request, "qmconfig", &task_id, move |dc, _| update(dc, &sent, &host, id))
        }
        ("PUT", ["resize"]) => dc.start_task(request, "resize", &task_id, move |dc, _| resize(dc, &sent, &host, id)),
        ("POST", ["status", "start"]) => dc.start_task(request, "qmstart", &task_id, move |dc, _| start(dc, &host, id)),
        ("POST", ["status", "stop"]) if vm.is_highly_available && request.get("overrule-shutdown") == Some("1") => {
            Err(Refusal::parameter("overrule-shutdown", "Not applicable for HA resources."))
        }
        ("POST", ["status", how @ ("stop" | "shutdown")]) => {
            dc.start_task(request, &format!("qm{how}"), &task_id, move |dc, _| {
                unlocked(dc, &host, id).map(|vm| vm.is_running = false)
            })
        }
        ("DELETE", []) if vm.is_on("protection") => {
            Err(format!("can't remove VM {id} - protection mode enabled").into())
        }
        ("DELETE", []) if vm.is_running => Err(format!("VM {id} is running - destroy failed").into()),
        ("DELETE", []) if vm.is_highly_available && request.get("purge") != Some("1") => {
            Err(format!("unable to remove VM {id} - used in HA resources and purge parameter not set.").into())
        }
        ("DELETE", []) => dc.start_task(request, "qmdestroy", &task_id, move |dc, _| destroy(dc, &host, id)),
        _ => Err(Refusal::unknown(request)),
    }
}

impl Datacenter {
    fn vm_on(&mut self, host: &str, id: u32) -> Result<&mut Vm, String> {
        let vm = self.vms.get_mut(&id).filter(|vm| vm.host == host);
        vm.ok_or(format!("Configuration file 'nodes/{host}/qemu-server/{id}.conf' does not exist"))
    }
}

fn unlocked<'a>(dc: &'a mut Datacenter, host: &str, id: u32) -> Result<&'a mut Vm, String> {
    let vm = dc.vm_on(host, id)?;
    match vm.options.get("lock") {
        Some(lock) => Err(format!("VM is locked ({lock})")),
        None => Ok(vm),
    }
}

fn digest(vm: &Vm) -> String {
    pki::sha256_hex(format!("{:?}{:?}", vm.options, vm.pending).as_bytes())[..40].to_owned()
}

fn config(vm: &Vm, is_current: bool) -> Value {
    let mut shown = if is_current { vm.options.clone() } else { vm.next_options() };
    shown.insert("digest".to_owned(), digest(vm));
    Map::from_iter(shown.iter().map(|(key, value)| (key.clone(), options::to_json(key, value)))).into()
}

fn status(vm: &Vm) -> Value {
    let state = if vm.is_running { "running" } else { "stopped" };
    let option = |key: &str| vm.options.get(key).map(|value| options::to_json(key, value));
    json!({
        "vmid": vm.id, "name": option("name"), "tags": option("tags"), "status": state, "qmpstatus": state,
        "ha": {"managed": u8::from(vm.is_highly_available)}, "agent": u8::from(vm.is_on("agent")), "serial": 1,
        "cpus": option("cores"), "maxmem": options::memory(&vm.options), "maxdisk": 0,
        "cpu": 0, "disk": 0, "mem": 0, "netin": 0, "netout": 0, "uptime": 0,
    })
}

/// Until the task ends, the VM has only a lock: no name, no notes and no pool.
fn create(dc: &mut Datacenter, request: &Request, host: &str) -> Reply {
    let id: u32 = request.need("vmid")?.parse().map_err(|_| Refusal::parameter("vmid", "not a number"))?;
    let (sent, pool) = (options::sent_in(request), request.get("pool").map(str::to_owned));
    sent.iter().try_for_each(|(key, value)| options::check_format(key, value))?;
    let own_path = format!("/vms/{id}");
    let mut paths = pool.iter().map(|pool| format!("/pool/{pool}")).chain([own_path.clone()]);
    let path = paths.find(|path| dc.may(request, path, "VM.Allocate"));
    let path = path.ok_or_else(|| Refusal::new(403, "Permission check failed"))?;
    if let Some(pool) = pool.as_ref().filter(|pool| !dc.access.pools.contains(*pool)) {
        return Err(format!("pool '{pool}' does not exist").into());
    }
    sent.iter().try_for_each(|(key, value)| options::authorize(dc, request, &path, key, value))?;
    if let Some(other) = dc.vms.get(&id) {
        return Err(format!("unable to create VM {id} - VM {id} already exists on node '{}'", other.host).into());
    }
    let stub = Options::from([("lock".to_owned(), "create".to_owned())]);
    dc.vms.insert(id, Vm { id, host: host.to_owned(), options: stub, ..Vm::default() });
    let checks_tags = sent.contains_key("tags") && !dc.version.starts_with('8');
    let tag_refusal = dc.require(request, &own_path, "VM.Config.Options").err().filter(|_| checks_tags);
    let host = host.to_owned();
    dc.start_task(request, "qmcreate", &id.to_string(), move |dc, _| {
        let store = |(key, value): (&String, &String)| Ok((key.clone(), options::store(dc, &host, id, key, value)?));
        let stored: Result<Options, String> = sent.iter().map(store).collect();
        match stored.and_then(|stored| tag_refusal.map_or(Ok(stored), |it| Err(format!("403 {}", it.reason)))) {
            Ok(mut options) => {
                options.insert("meta".to_owned(), "creation-qemu=10.1.2".to_owned());
                options.insert("vmgenid".to_owned(), pki::random_uuid());
                dc.vms.insert(id, Vm { id, host, pool, options, ..Vm::default() });
                Ok(())
            }
            Err(reason) => {
                dc.vms.remove(&id);
                dc.volumes.retain(|volume| volume.owner != Some(id));
                Err(format!("unable to create VM {id} - {reason}"))
            }
        }
    })
}

fn check_update(dc: &Datacenter, request: &Request, vm: &Vm) -> Result<(), Refusal> {
    for (key, value) in options::sent_in(request) {
        options::check_format(&key, &value)?;
        options::authorize(dc, request, &format!("/vms/{}", vm.id), &key, &value)?;
    }
    Ok(check_unchanged(request, vm)?)
}

fn check_unchanged(request: &Request, vm: &Vm) -> Result<(), String> {
    match request.get("digest") {
        Some(seen) if seen != digest(vm) => Err("checksum mismatch (file change by other user?)".to_owned()),
        _ => Ok(()),
    }
}

fn update(dc: &mut Datacenter, request: &Request, host: &str, id: u32) -> Result<(), String> {
    let mut vm = unlocked(dc, host, id)?.clone();
    check_unchanged(request, &vm)?;
    let deleted = request.get("delete").into_iter().flat_map(|keys| keys.split(','));
    let mut changes: Vec<(String, Option<String>)> = deleted.map(|key| (key.to_owned(), None)).collect();
    for (key, value) in options::sent_in(request) {
        changes.push((key.clone(), Some(options::store(dc, host, id, &key, &value)?)));
    }
    for (key, value) in changes {
        if vm.is_running && !AT_ONCE.contains(&key.as_str()) {
            vm.pending.insert(key, value);
            continue;
        }
        vm.pending.remove(&key);
        let old = match &value {
            Some(value) => vm.options.insert(key.clone(), value.clone()),
            None => vm.options.remove(&key),
        };
        // A disk that leaves its slot stays with the VM, unless its deletion is forced.
        let old = old.as_deref().map(first).filter(|old| is_drive(&key) && Some(*old) != value.as_deref().map(first));
        match old.filter(|old| dc.volume(host, old).is_some_and(|volume| volume.owner == Some(id))) {
            Some(old) if request.get("force") == Some("1") => dc.remove_volume(host, old),
            Some(old) => {
                let free = (0..).map(|number| format!("unused{number}")).find(|key| !vm.options.contains_key(key));
                vm.options.extend(free.map(|key| (key, old.to_owned())));
            }
            None => {}
        }
    }
    dc.vms.insert(id, vm);
    Ok(())
}

fn resize(dc: &mut Datacenter, request: &Request, host: &str, id: u32) -> Result<(), String> {
    let (slot, size) = (request.get("disk").unwrap_or_default(), request.get("size").unwrap_or_default());
    let drive = unlocked(dc, host, id)?.options.get(slot).cloned().ok_or(format!("disk '{slot}' does not exist"))?;
    let bits = size.chars().last().and_then(|unit| "KMGT".find(unit)).map_or(0, |index| 10 * (index + 1));
    let size = size.trim_end_matches(char::is_alphabetic).parse::<u64>().map_err(|error| error.to_string())? << bits;
    let volume = dc.volumes.iter_mut().find(|volume| volume.host == host && volume.id == first(&drive));
    let volume = volume.ok_or("no such volume")?;
    if size < volume.size {
        return Err("shrinking disks is not supported".to_owned());
    }
    volume.size = size;
    let drive = options::with_size(&drive, first(&drive), format!("size={}", options::spell(size)));
    dc.vm_on(host, id)?.options.insert(slot.to_owned(), drive);
    Ok(())
}

fn volumes_of(vm: &Vm) -> Vec<String> {
    let drives = vm.next_options().into_iter().chain(vm.options.clone()).filter(|(key, _)| is_drive(key));
    drives.map(|(_, drive)| first(&drive).to_owned()).filter(|volume| volume.contains(':')).collect()
}

fn start(dc: &mut Datacenter, host: &str, id: u32) -> Result<(), String> {
    let vm = unlocked(dc, host, id)?.clone();
    if vm.is_running {
        return Err(format!("VM {id} already running"));
    } else if let Some(missing) = volumes_of(&vm).iter().find(|volume| dc.volume(host, volume).is_none()) {
        return Err(format!("volume '{missing}' does not exist"));
    } else if let Some(device) = vm.next_options().get("hostpci0").filter(|device| !device.contains("mapping=gpu")) {
        return Err(format!("PCI device mapping not found for '{device}'"));
    }
    dc.vm_on(host, id).map(Vm::power_on)
}

/// Every volume that the VM has and owns goes with it, whoever added it.
fn destroy(dc: &mut Datacenter, host: &str, id: u32) -> Result<(), String> {
    let attached = volumes_of(unlocked(dc, host, id)?);
    dc.volumes.retain(|volume| volume.owner != Some(id) || !attached.contains(&volume.id));
    dc.vms.remove(&id);
    Ok(())
}
