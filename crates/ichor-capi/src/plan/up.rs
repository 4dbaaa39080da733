//! Applying the objects in the order in which they need each other, and following what comes of them.

use ichor_kubevirt::config::{Manifest, Objects};
use ichor_kubevirt::plan::import_state;
use ichor_kubevirt::plan::rules::DISK_TOO_SMALL;
use ichor_planner::provider::Clearance;
use ichor_planner::rules::NO_CNI;
use ichor_planner::{Api, Awaited, Blocker, Decision, Subject};
use ichor_talos_config::{ByteSize, Role};
use ichor_yaml::{Diagnostic, Severity};

use super::follow::{self, Cni};
use super::machine::Mould;
use super::operation::{Deed, Operation, subject};
use super::{Management, Site, changes, manifests, preflight, replicas, surplus, volumes};
use crate::config::{Blueprint, Choices, Pool, is_carrier};

/// How far the control planes are.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Front {
    Settled,
    Coming,
    Rolling,
}

pub(super) fn decide(site: &Site<'_>, decision: &mut Decision) {
    let choices = choices(site);
    let Some(mut blueprint) = Blueprint::of(site.cluster, &choices) else { return };
    decision.findings.extend(choices.small_image_pools.iter().filter_map(|pool| small_disks(site, pool)));
    preflight::check(site, &blueprint, decision);
    if !decision.refusals.is_empty() {
        return;
    }
    surplus::keep(site, &mut blueprint, decision);
    let clearance = volumes::check(site, &blueprint, decision);
    if matches!(clearance, Clearance::Refused) || !lay_foundation(site, &blueprint, decision) {
        return;
    }
    let cni = cni(site, &blueprint);
    let mut front = Front::Settled;
    for pool in blueprint.pools.iter().filter(|pool| site.selects(pool)) {
        if !advance(site, pool, cni, front, decision) && pool.role == Role::ControlPlane {
            front = if site.is_rolling(pool) { Front::Rolling } else { Front::Coming };
        }
    }
    // helm does not survive an API server that goes away under it.
    ichor_planner::provider::decide_addons(
        site.situation,
        (front == Front::Rolling).then_some(Blocker::ControlPlanes),
        decision,
    );
    let control_planes = blueprint.pools.iter().find(|pool| pool.role == Role::ControlPlane && site.selects(pool));
    if let Some(pool) = control_planes.filter(|_| front == Front::Settled && cni != Cni::Coming) {
        manifests::decide(site, &subject(&pool.owner), decision);
    }
    if let Api::Silent(reason) | Api::Starting(reason) = site.situation.observed.api() {
        let wait = site.situation.wait_for(&Subject::Cluster, Awaited::Api(reason.clone()));
        decision.waits.push(if front == Front::Settled { wait } else { wait.behind_others() });
    }
    if cni == Cni::Absent {
        let finding = NO_CNI.finding("the cluster has no CNI, so its nodes stay NotReady until one is installed");
        decision.findings.push(finding.help("add `addons: {cilium: true}`, and run `ichor up` for all pools"));
    }
    if site.situation.request.only.is_none() {
        surplus::remove(site, &blueprint, decision);
    }
    if matches!(clearance, Clearance::Pending(_)) {
        volumes::await_list(site, decision);
    }
}

/// Such a pool's disks are clones of an image of 6 GiB. They are not replaced unasked.
fn small_disks(site: &Site<'_>, pool: &str) -> Option<Diagnostic> {
    let node = site.cluster.nodes.iter().find(|node| node.pool == pool)?;
    let disk = node.vm.as_ref()?.disk;
    let message = format!("on file storage, the machines of the pool {pool} may have 6 GiB of their {disk}");
    let finding = DISK_TOO_SMALL.finding(message).with_severity(Severity::Warning);
    let finding = finding.help("change the pool's `disk`, which replaces its machines; or waive this rule");
    (disk > ByteSize::gib(6) && !site.situation.desired.waives(&finding)).then_some(finding)
}

/// What is read back from the live objects, so that it changes nothing.
fn choices(site: &Site<'_>) -> Choices {
    // A cluster that began from rendered manifests would otherwise have its control planes replaced.
    let control_plane = site.live.ours(&site.cluster.name).filter(|object| object.kind() == "TalosControlPlane");
    let mut patches = control_plane.flat_map(|it| changes::patches(changes::config_in(it)));
    let mut choices = Choices {
        api: Management::api(&site.live.served, site.cluster).unwrap_or_default(),
        service: site.live.balanced.clone(),
        carried: patches.find(|patch| is_carrier(patch)).map(str::to_owned),
        small_image_pools: site.cluster.nodes.iter().map(|node| node.pool.clone()).collect(),
    };
    // A pool keeps its small image for as long as nothing else about its machines changes.
    let pools = Blueprint::of(site.cluster, &choices).map(|blueprint| blueprint.pools).unwrap_or_default();
    choices.small_image_pools.clear();
    for pool in pools {
        let live = site.live.twin(&pool.owner).and_then(|owner| Mould::of(owner).machine_template);
        if live.as_deref() == Some(pool.machine_template.name()) {
            choices.small_image_pools.push(pool.name);
        }
    }
    choices
}

/// All but the pools' owners. True once it is there.
fn lay_foundation(site: &Site<'_>, blueprint: &Blueprint, decision: &mut Decision) -> bool {
    // Such as after a `down` that was cut short.
    if let Some(going) = blueprint.objects().filter_map(|it| site.live.twin(it)).find(|it| it.is_deleting()) {
        decision.waits.push(site.wait(going, Awaited::Resource("its deletion to finish".to_owned())));
        return false;
    }
    let mut provide = |objects: Vec<&Manifest>| {
        let needed: Vec<Operation> = objects.into_iter().filter_map(|it| changes::of_object(site, it)).collect();
        let is_there = needed.is_empty();
        needed.into_iter().for_each(|operation| site.offer(operation, decision));
        is_there
    };
    let is_new = site.options.infra_secret.is_none() && site.live.survey.has_namespace == Some(false);
    let namespace = Objects::of(site.cluster).filter(|_| is_new).map(|objects| objects.namespace());
    let secret = site.live.keys.is_none().then(|| Blueprint::secret(site.cluster, site.situation.desired.secrets()));
    let pools = || blueprint.pools.iter().filter(|pool| site.selects(pool));
    let is_used = |object: &&Manifest| object.kind() != "DataVolume" || pools().any(|pool| pool.image == object.name());
    let first =
        blueprint.hosted.iter().filter(is_used).chain(secret.iter().flatten()).chain([&blueprint.infrastructure]);
    // The bootstrap provider makes secrets of its own unless ours are there before the Cluster.
    let is_laid = provide(namespace.iter().collect())
        && provide(first.chain(pools().flat_map(Pool::templates)).collect())
        && provide(vec![&blueprint.cluster]);
    let service = blueprint.hosted.iter().find(|it| it["spec"]["type"] == "LoadBalancer");
    match service.filter(|_| is_laid && site.live.balanced.is_empty()) {
        Some(service) => {
            let awaited = Awaited::Resource("a load balancer's address, which goes into the certificates".to_owned());
            decision.waits.push(site.wait(service, awaited));
            false
        }
        None => is_laid,
    }
}

/// True if the pool needs nothing more.
fn advance(site: &Site<'_>, pool: &Pool, cni: Cni, front: Front, decision: &mut Decision) -> bool {
    let image = site.live.find("DataVolume", &pool.image).filter(|it| import_state(it).is_some());
    if let Some(image) = image.filter(|it| decision.waits.iter().all(|wait| wait.subject != subject(it))) {
        decision.waits.push(
            site.wait(image, Awaited::Resource(format!("its import ({})", import_state(image).unwrap_or_default()))),
        );
    }
    let turn = |blocker| site.wait(&pool.owner, Awaited::Turn(blocker)).behind_others();
    match changes::of_owner(site, pool) {
        // No kubelet may be newer than an API server.
        Some(operation) if front == Front::Rolling => {
            decision.waits.push(turn(Blocker::ControlPlanes).holding(operation.step()))
        }
        // New machines can wait for their image. Old ones are not given up for one that may never come.
        Some(operation) if image.is_some() && matches!(operation.deed, Deed::Replace { .. }) => {
            decision.waits.push(turn(Blocker::Resource("the image")).holding(operation.step()));
        }
        Some(operation) => site.offer(operation, decision),
        None => {
            let hitch = site.live.twin(&pool.owner).and_then(|owner| follow::pool(site, pool, owner, cni));
            let Some(hitch) = hitch else { return image.is_none() };
            // Short of a failure of its own, the wait that it stands behind tells more.
            let is_behind = !hitch.is_failure && (image.is_some() || front != Front::Settled);
            decision.waits.push(if is_behind { hitch.wait.behind_others() } else { hitch.wait });
        }
    }
    false
}

fn cni(site: &Site<'_>, blueprint: &Blueprint) -> Cni {
    let config = |pool| changes::config(site, Role::ControlPlane, changes::wanted_config(pool));
    let is_unready = site.situation.observed.api().nodes().is_some_and(|all| all.iter().any(|node| !node.ready));
    match ichor_planner::provider::has_cni(site.situation) {
        Some(false) => Cni::Coming,
        None if is_unready
            && blueprint
                .pools
                .first()
                .map(config)
                .is_some_and(|it| it.cni().value == ichor_talos_config::Cni::None) =>
        {
            Cni::Absent
        }
        _ => Cni::Present,
    }
}

impl Site<'_> {
    /// Its machines have no names in the spec, so any of its nodes stands for the pool.
    pub(super) fn selects(&self, pool: &Pool) -> bool {
        self.cluster.nodes.iter().any(|node| node.pool == pool.name && self.situation.request.selects(node))
    }

    /// Whether any of its machines is yet to be replaced or removed.
    fn is_rolling(&self, pool: &Pool) -> bool {
        let (wanted, machines) = (Mould::of(&pool.owner), self.machines(&pool.owner));
        machines.len() > replicas(&pool.owner) || machines.iter().any(|it| it.is_deleting || !it.mould.fits(&wanted))
    }
}
