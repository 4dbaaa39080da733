//! A stand-in for all that runs a VirtualMachineInstance: its pod, the scheduler, and the guest's power switch.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use futures::FutureExt;
use futures::future::BoxFuture;
use ipnet::IpNet;
use serde_json::{Value, json};

use super::api::{
    self, Api, CLAIM, NODE, POD, Resource, VMI, bytes, condition, holds, items, name, namespace, text, uid,
};
use super::guest::{self, Card};
use super::{Controller, Switches, admission, lock, machines};
use crate::handle::Node;
use crate::world::{NodeState, Power};

/// Which stand-in has which disk, and runs in which instance.
#[derive(Clone)]
pub(super) struct Seats(Arc<Mutex<Vec<Seat>>>);

struct Seat {
    node: Node,
    /// The UID of the claim that it boots from.
    disk: Option<String>,
    running: Option<Running>,
}

pub(super) struct Running {
    pub(super) name: String,
    pub(super) uid: String,
}

impl Seats {
    pub(super) fn new(nodes: Vec<Node>) -> Self {
        Self(Arc::new(Mutex::new(nodes.into_iter().map(|node| Seat { node, disk: None, running: None }).collect())))
    }

    pub(super) fn running(&self, is_it: impl Fn(&Running) -> bool) -> Option<Node> {
        lock(&self.0).iter().find(|seat| seat.running.as_ref().is_some_and(&is_it)).map(|seat| seat.node.clone())
    }

    /// The stand-in that has this disk, or else a blank one. Says which.
    fn for_disk(&self, disk: &str) -> Option<(Node, bool)> {
        let mut seats = lock(&self.0);
        let known = seats.iter().position(|seat| seat.disk.as_deref() == Some(disk));
        let place = known.or_else(|| seats.iter().position(|seat| seat.disk.is_none()))?;
        seats[place].disk = Some(disk.to_owned());
        Some((seats[place].node.clone(), known.is_none()))
    }

    fn set_running(&self, node: &Node, running: Option<Running>) {
        lock(&self.0)[node.index()].running = running;
    }

    /// What was on a disk goes with its claim.
    fn forget_deleted_disks(&self, claims: &[Value]) {
        for seat in lock(&self.0).iter_mut().filter(|seat| seat.running.is_none()) {
            if seat.disk.take_if(|disk| claims.iter().all(|claim| uid(claim) != disk)).is_some() {
                let blank =
                    |state: &NodeState| NodeState { power: Power::Off, ..NodeState::new(state.machine.clone()) };
                seat.node
                    .0
                    .shared
                    .update_all(|world| world.nodes[seat.node.index()] = blank(&world.nodes[seat.node.index()]));
            }
        }
    }
}

pub(super) struct Launcher {
    number: u8,
    seats: Seats,
    switches: Arc<Switches>,
    /// How many addresses each subnet has given. None is given twice.
    leased: HashMap<IpNet, usize>,
    /// Each instance's status once it runs, by UID, so that a write that fails does not start it again.
    started: HashMap<String, Value>,
}

impl Controller for Launcher {
    fn watches(&self) -> Vec<Resource> {
        vec![VMI, POD, NODE, CLAIM, api::SECRET, api::ATTACHMENT, api::DATA_VOLUME, api::EVENT]
    }

    fn reconcile<'a>(&'a mut self, api: &'a Api, _: &'a [Node]) -> BoxFuture<'a, Result<()>> {
        let pass = async move {
            self.seats.forget_deleted_disks(&api.all(CLAIM));
            for instance in api.all(VMI) {
                let node = self.seats.running(|running| running.uid == uid(&instance));
                if api::is_deleting(&instance) {
                    self.stop(api, &instance, node).await?;
                    continue;
                }
                let status = match self.started.get(uid(&instance)) {
                    Some(_) if node.is_some_and(|it| it.0.read(|_, state| state.power == Power::Off)) => {
                        json!({"phase": "Succeeded"})
                    }
                    Some(status) => status.clone(),
                    None => self.start(api, &instance).await?,
                };
                api.set_status(VMI, &instance, status).await?;
            }
            Ok(())
        };
        pass.boxed()
    }
}

impl Launcher {
    pub(super) fn new(number: u8, seats: Seats, switches: Arc<Switches>) -> Self {
        Self { number, seats, switches, leased: HashMap::new(), started: HashMap::new() }
    }

    async fn stop(&self, api: &Api, instance: &Value, node: Option<Node>) -> Result<()> {
        if let Some(node) = node {
            if self.switches.shutdowns_held.load(Ordering::Relaxed) {
                return Ok(());
            }
            let is_active = node.0.shared.update_all(|world| {
                // Judged as a reset is, which is no fault if the whole cluster is being deleted.
                if world.nodes[node.index()].power != Power::Off {
                    world.judge_disruption(node.index(), true);
                }
                world.nodes[node.index()].power = Power::Off;
                world.nodes[node.index()].active
            });
            if is_active {
                return Ok(());
            }
            self.seats.set_running(&node, None);
        }
        if let Some(pod) = api.find(POD, namespace(instance), &pod_name(instance)) {
            api.delete(POD, &pod).await?;
        }
        Ok(api.finalize(VMI, instance, admission::VMI_FINALIZER).await?)
    }

    /// Takes the instance as far as it can go, and gives its status.
    async fn start(&mut self, api: &Api, instance: &Value) -> Result<Value> {
        let (spec, within) = (&instance["spec"], namespace(instance));
        let stuck = |phase: &str, why: Option<Value>| {
            let unready = condition("Ready", false, "GuestNotRunning", "Guest VM is not reported as running");
            let conditions: Value = [unready].into_iter().chain(why).collect();
            json!({"phase": phase, "conditions": conditions})
        };
        if machines::disk_trouble(api, within, spec).is_some() {
            return Ok(stuck("Pending", None));
        }
        let attachments = match guest::attachments(api, instance) {
            Ok(attachments) => attachments,
            Err(why) => return Ok(stuck("Pending", Some(condition("Synchronized", false, "FailedCreate", &why)))),
        };
        let mut pod = match api.find(POD, within, &pod_name(instance)) {
            Some(pod) => pod,
            None => api.create(POD, pod_for(instance)).await?,
        };
        let unschedulable = |why: &str| condition("PodScheduled", false, "Unschedulable", why);
        if pod["spec"]["nodeName"].is_null() {
            match schedule(api, instance) {
                Ok(host) => {
                    let binding = json!({"metadata": {"name": name(&pod)}, "target": {"name": host}});
                    api.request("POST", &(POD.path(&pod) + "/binding"), &binding).await?;
                    pod = api.request("GET", &POD.path(&pod), &Value::Null).await?.1;
                }
                Err(why) => {
                    api.set_status(POD, &pod, json!({"conditions": [unschedulable(&why)]})).await?;
                    return Ok(stuck("Scheduling", Some(unschedulable(&why))));
                }
            }
        }
        let missing = guest::secrets(spec).find(|secret| api.find(api::SECRET, within, secret).is_none());
        if let Some(secret) = missing {
            api.warn(POD, &pod, "FailedMount", &format!("MountVolume.SetUp failed: secret {secret:?} not found"))
                .await?;
            return Ok(stuck("Scheduling", None));
        }
        let Some(host) = api.find(NODE, "", text(&pod["spec"]["nodeName"])) else {
            return Ok(stuck("Scheduling", None));
        };
        let address = self.lease(text(&host["spec"]["podCIDR"]).parse()?)?;
        let ip = address.addr().to_string();
        api.set_status(POD, &pod, json!({"phase": "Running", "podIP": ip, "podIPs": [{"ip": ip}]})).await?;

        let cards = self.cards(instance, address, &attachments)?;
        if let Some(boot) = guest::Boot::of(api, instance) {
            let Some((node, is_blank)) = self.seats.for_disk(&boot.claim) else {
                return Ok(stuck(
                    "Scheduling",
                    Some(unschedulable("0/3 nodes are available: 3 Insufficient devices.kubevirt.io/kvm.")),
                ));
            };
            // A disk that another instance has open boots nothing here.
            if lock(&self.seats.0)[node.index()].running.is_none() {
                boot.power_on(api, instance, &cards, &node, is_blank).await;
                self.seats.set_running(
                    &node,
                    Some(Running { name: name(instance).to_owned(), uid: uid(instance).to_owned() }),
                );
            }
        }
        let migratable = condition("LiveMigratable", false, "DisksNotLiveMigratable", "the claims are not shared");
        let status = json!({
            "phase": "Running",
            "nodeName": name(&host),
            "interfaces": cards.iter().map(Card::status).collect::<Value>(),
            "conditions": [condition("Ready", true, "", ""), migratable],
        });
        self.started.insert(uid(instance).to_owned(), status.clone());
        Ok(status)
    }

    fn lease(&mut self, subnet: IpNet) -> Result<IpNet> {
        let given = self.leased.entry(subnet).or_insert(1);
        *given += 1;
        Ok(IpNet::new(subnet.hosts().nth(*given).context("a subnet has run out")?, subnet.prefix_len())?)
    }

    /// With no interface stated, a machine is bridged to the pod network.
    fn cards(
        &mut self,
        instance: &Value,
        pod: IpNet,
        attachments: &HashMap<String, Option<IpNet>>,
    ) -> Result<Vec<Card>> {
        let default = [json!({"name": "default"})];
        let stated = items(&instance["spec"]["domain"]["devices"]["interfaces"]);
        let mut cards = Vec::new();
        for interface in if stated.is_empty() { &default } else { stated } {
            let (lease, reported) = match attachments.get(text(&interface["name"])) {
                Some(None) => (None, None),
                Some(Some(subnet)) => self.lease(*subnet).map(|lease| (Some(lease), Some(lease.addr())))?,
                None if interface["masquerade"].is_object() => {
                    (Some(IpNet::new(IpAddr::V4(Ipv4Addr::new(10, 0, 2, 2)), 24)?), Some(pod.addr()))
                }
                None => (Some(pod), Some(pod.addr())),
            };
            let [a, b, c, d] = fastrand::u32(..).to_be_bytes();
            let random = || format!("0a:{:02x}:{a:02x}:{b:02x}:{c:02x}:{d:02x}", self.number);
            let mac = interface["macAddress"].as_str().map_or_else(random, str::to_owned);
            cards.push(Card { name: text(&interface["name"]).to_owned(), mac, lease, reported });
        }
        Ok(cards)
    }
}

fn pod_name(instance: &Value) -> String {
    format!("virt-launcher-{}-{}", name(instance), uid(instance).get(..5).unwrap_or_default())
}

fn pod_for(instance: &Value) -> Value {
    let mut labels = instance["metadata"]["labels"].clone();
    for (key, value) in [
        ("kubevirt.io", "virt-launcher"),
        ("kubevirt.io/created-by", uid(instance)),
        ("vm.kubevirt.io/name", name(instance)),
    ] {
        labels[key] = json!(value);
    }
    let memory = json!({"requests": {"memory": admission::memory(&instance["spec"]).to_string()}});
    let containers = json!([{"name": "compute", "image": "stand-in", "resources": memory}, {"name": "guest-console-log", "image": "stand-in"}]);
    json!({
        "metadata": {"name": pod_name(instance), "namespace": namespace(instance), "labels": labels, "ownerReferences": VMI.owning(instance)},
        // With no kubelet to say that it has stopped, it must go at once.
        "spec": {"containers": containers, "terminationGracePeriodSeconds": 0},
    })
}

/// The first host node that fits and has the fewest pods that the instance would rather avoid; or the scheduler's excuse.
fn schedule(api: &Api, instance: &Value) -> Result<String, String> {
    let (spec, pods, hosts) = (&instance["spec"], api.all(POD), api.all(NODE));
    let on = |host: &Value| pods.iter().filter(|pod| pod["spec"]["nodeName"] == name(host)).collect::<Vec<_>>();
    let objection = |host: &Value| {
        let (labels, room) = (&host["metadata"]["labels"], &host["status"]["allocatable"]);
        let used: u64 =
            on(host).iter().map(|it| bytes(&it["spec"]["containers"][0]["resources"]["requests"]["memory"])).sum();
        let is_selected = spec.get("nodeSelector").is_none_or(|selector| holds(labels, selector))
            && spec.get("architecture").is_none_or(|arch| labels["kubernetes.io/arch"] == *arch);
        let objections = [
            (host["spec"]["unschedulable"] == true, "node(s) were unschedulable"),
            (!is_selected, "node(s) didn't match Pod's node affinity/selector"),
            (bytes(&room["devices.kubevirt.io/kvm"]) == 0, "Insufficient devices.kubevirt.io/kvm"),
            (used + admission::memory(spec) > bytes(&room["memory"]), "Insufficient memory"),
        ];
        objections.into_iter().find(|(applies, _)| *applies).map(|(_, why)| why)
    };
    let terms = items(&spec["affinity"]["podAntiAffinity"]["preferredDuringSchedulingIgnoredDuringExecution"]);
    let is_avoided = |pod: &&Value| {
        terms
            .iter()
            .any(|term| holds(&pod["metadata"]["labels"], &term["podAffinityTerm"]["labelSelector"]["matchLabels"]))
    };
    let best = hosts
        .iter()
        .filter(|host| objection(host).is_none())
        .min_by_key(|it| on(it).into_iter().filter(is_avoided).count());
    best.map(|host| name(host).to_owned()).ok_or_else(|| {
        let mut reasons: Vec<&str> = hosts.iter().filter_map(objection).collect();
        reasons.sort();
        let counted: Vec<String> =
            reasons.chunk_by(|a, b| a == b).map(|same| format!("{} {}", same.len(), same[0])).collect();
        format!("0/{} nodes are available: {}.", hosts.len(), counted.join(", "))
    })
}
