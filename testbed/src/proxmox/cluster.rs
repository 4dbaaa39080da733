//! The API's paths, and the answers that are about the cluster and its hosts.

use serde_json::{Map, Value, json};

use super::request::{Refusal, Reply, Request};
use super::{Datacenter, Vm, options};

pub(super) fn route(dc: &mut Datacenter, request: &Request) -> Reply {
    let segments: Vec<&str> = request.segments.iter().map(String::as_str).collect();
    match (request.method.as_str(), &segments[..]) {
        ("GET", ["version"]) => Ok(json!({"version": dc.version, "release": &dc.version[..3], "repoid": "00000000"})),
        ("GET", ["access", "permissions"]) => Ok(permissions(dc, request)),
        ("GET", ["cluster", "nextid"]) => next_id(dc, request),
        ("GET", ["cluster", "status"]) => dc.require(request, "/", "Sys.Audit").map(|()| json!([])),
        ("GET", ["cluster", "resources"]) => Ok(resources(dc, request)),
        ("GET", ["pools"]) => Ok(pools(dc, request)),
        ("GET", ["nodes"]) => Ok(dc.hosts.iter().map(|(name, is_up)| host(dc, request, name, *is_up)).collect()),
        (_, ["nodes", host, rest @ ..]) => match dc.hosts.get(*host) {
            None => Err(format!("hostname lookup '{host}' failed").into()),
            Some(false) => Err(Refusal::plain(595, "No route to host", "")),
            Some(true) => on_host(dc, request, host, rest),
        },
        _ => Err(Refusal::unknown(request)),
    }
}

fn on_host(dc: &mut Datacenter, request: &Request, host: &str, rest: &[&str]) -> Reply {
    let has_quorum = 2 * dc.hosts.values().filter(|is_up| **is_up).count() > dc.hosts.len();
    match (request.method.as_str(), rest) {
        ("GET", ["tasks"]) => Ok(dc.active_tasks(request, host)),
        ("GET", ["tasks", upid, part @ ("status" | "log")]) => dc.task(request, host, upid, part),
        ("GET", ["network"]) => {
            let bridges = ["vmbr0"].into_iter().filter(|bridge| dc.sees_bridge(request, bridge));
            Ok(bridges.map(|bridge| json!({"iface": bridge, "type": "bridge", "active": 1})).collect())
        }
        (_, ["storage", rest @ ..]) => super::storage::route(dc, request, host, rest),
        ("POST" | "PUT" | "DELETE", _) if !has_quorum => Err("cluster not ready - no quorum?".to_owned().into()),
        (_, ["qemu", rest @ ..]) => super::qemu::route(dc, request, host, rest),
        _ => Err(Refusal::unknown(request)),
    }
}

fn permissions(dc: &Datacenter, request: &Request) -> Value {
    let Some(path) = request.get("path") else { return json!({}) };
    let own: Map<String, Value> = dc.privileges(&request.token, path).into_iter().map(|it| (it, json!(1))).collect();
    json!({path: own})
}

fn next_id(dc: &Datacenter, request: &Request) -> Reply {
    match request.get("vmid") {
        Some(id) if id.parse().is_ok_and(|id| dc.vms.contains_key(&id)) => {
            Err(Refusal::parameter("vmid", format!("VM {id} already exists")))
        }
        Some(id) => Ok(id.into()),
        None => Ok((100..).find(|id| !dc.vms.contains_key(id)).unwrap_or_default().to_string().into()),
    }
}

fn listed(vm: &Vm) -> Value {
    let mut entry =
        json!({"id": format!("qemu/{}", vm.id), "node": vm.host, "status": "unknown", "type": "qemu", "vmid": vm.id});
    if let Some((name, is_running)) = &vm.statistics {
        (entry["name"], entry["status"]) = (json!(name), json!(if *is_running { "running" } else { "stopped" }));
    }
    entry
}

fn resources(dc: &Datacenter, request: &Request) -> Value {
    let entry = |vm: &Vm| {
        let mut entry = listed(vm);
        let more = [("pool", vm.pool.as_ref()), ("tags", vm.options.get("tags")), ("lock", vm.options.get("lock"))];
        for (name, value) in more.into_iter().filter(|(_, value)| value.is_some()) {
            entry[name] = json!(value);
        }
        entry
    };
    dc.vms.values().filter(|vm| dc.may(request, &format!("/vms/{}", vm.id), "VM.Audit")).map(entry).collect()
}

fn pools(dc: &Datacenter, request: &Request) -> Value {
    let visible = dc.access.pools.iter().filter(|pool| dc.may(request, &format!("/pool/{pool}"), "Pool.Audit"));
    let entry = |pool: &String| {
        let members = dc.vms.values().filter(|vm| vm.pool.as_ref() == Some(pool));
        match request.get("poolid") {
            Some(wanted) => {
                (wanted == pool).then(|| json!({"poolid": pool, "members": Value::from_iter(members.map(listed))}))
            }
            None => Some(json!({"poolid": pool})),
        }
    };
    visible.filter_map(entry).collect()
}

fn host(dc: &Datacenter, request: &Request, name: &str, is_up: bool) -> Value {
    let mut entry = json!({"node": name, "type": "node", "status": if is_up { "online" } else { "offline" }});
    if is_up && dc.may(request, &format!("/nodes/{name}"), "Sys.Audit") {
        let running = dc.vms.values().filter(|vm| vm.host == name && vm.is_running);
        let used: u64 = running.map(|vm| options::memory(&vm.options)).sum();
        (entry["maxcpu"], entry["maxmem"], entry["mem"]) = (json!(16), json!(dc.memory), json!(used));
    }
    entry
}
