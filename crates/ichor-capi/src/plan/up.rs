//! Applying the objects in dependency order, and waiting for the result.

use ichor_kubevirt::config::{Manifest, Objects};
use ichor_kubevirt::plan::import_state;
use ichor_kubevirt::plan::rules::DISK_TOO_SMALL;
use ichor_planner::provider::Clearance;
use ichor_planner::rules::NO_CNI;
use ichor_planner::{Api, Blocker, Decision, Subject, WaitReason};
use ichor_talos_config::{ByteSize, Role};
use ichor_yaml::{Diagnostic, Severity};

use super::follow::{self, Cni};
use super::machine::MachineSpec;
use super::operation::{ObjectChange, Operation, subject};
use super::{Management, PlanContext, changes, manifests, preflight, prune, replicas, volumes};
use crate::config::{Blueprint, Choices, Pool, is_carrier};

/// How far the control planes are.
#[derive(Clone, Copy, PartialEq, Eq)]
enum ControlPlaneState {
    Settled,
    Coming,
    Rolling,
}

pub(super) fn decide(cx: &PlanContext<'_>, decision: &mut Decision) {
    let choices = choices(cx);
    let Some(mut blueprint) = Blueprint::of(cx.cluster, &choices) else { return };
    decision.findings.extend(choices.small_image_pools.iter().filter_map(|pool| small_disks(cx, pool)));
    preflight::check(cx, &blueprint, decision);
    if !decision.refusals.is_empty() {
        return;
    }
    prune::keep(cx, &mut blueprint, decision);
    let clearance = volumes::check(cx, &blueprint, decision);
    if matches!(clearance, Clearance::Refused) || !apply_shared_objects(cx, &blueprint, decision) {
        return;
    }
    let cni = cni(cx, &blueprint);
    let mut control_plane_state = ControlPlaneState::Settled;
    for pool in blueprint.pools.iter().filter(|pool| cx.selects(pool)) {
        if !advance(cx, pool, cni, control_plane_state, decision) && pool.role == Role::ControlPlane {
            control_plane_state =
                if cx.is_rolling(pool) { ControlPlaneState::Rolling } else { ControlPlaneState::Coming };
        }
    }
    // helm fails if the API server goes away while it runs.
    ichor_planner::provider::decide_addons(
        cx.situation,
        (control_plane_state == ControlPlaneState::Rolling).then_some(Blocker::ControlPlanes),
        decision,
    );
    let control_planes = blueprint.pools.iter().find(|pool| pool.role == Role::ControlPlane && cx.selects(pool));
    if let Some(pool) =
        control_planes.filter(|_| control_plane_state == ControlPlaneState::Settled && cni != Cni::Coming)
    {
        manifests::decide(cx, &subject(&pool.owner), decision);
    }
    if let Api::Silent(reason) | Api::Starting(reason) = cx.situation.observed.api() {
        let wait = cx.situation.wait_for(&Subject::Cluster, WaitReason::Api(reason.clone()));
        decision.waits.push(if control_plane_state == ControlPlaneState::Settled {
            wait
        } else {
            wait.behind_others()
        });
    }
    if cni == Cni::Absent {
        let finding = NO_CNI.finding("the cluster has no CNI, so its nodes stay NotReady until one is installed");
        decision.findings.push(finding.help("add `addons: {cilium: true}`, and run `ichor up` for all pools"));
    }
    if cx.situation.request.only.is_none() {
        prune::remove(cx, &blueprint, decision);
    }
    if matches!(clearance, Clearance::Pending(_)) {
        volumes::await_list(cx, decision);
    }
}

/// Such a pool's disks are clones of a 6 GiB image. Its machines are not replaced for that alone.
fn small_disks(cx: &PlanContext<'_>, pool: &str) -> Option<Diagnostic> {
    let node = cx.cluster.nodes.iter().find(|node| node.pool == pool)?;
    let disk = node.vm.as_ref()?.disk;
    let message = format!("on file storage, the machines of the pool {pool} may see only 6 GiB of their {disk}");
    let finding = DISK_TOO_SMALL.finding(message).with_severity(Severity::Warning);
    let finding = finding.help("change the pool's `disk`, which replaces its machines; or waive this rule");
    (disk > ByteSize::gib(6) && !cx.situation.desired.waives(&finding)).then_some(finding)
}

/// The choices that are read back from the live objects, so that they cause no change.
fn choices(cx: &PlanContext<'_>) -> Choices {
    // A cluster that began from rendered manifests would otherwise have its control planes replaced.
    let control_plane = cx.live.ours(&cx.cluster.name).filter(|object| object.kind() == "TalosControlPlane");
    let mut patches = control_plane.flat_map(|it| changes::patches(changes::config_in(it)));
    let mut choices = Choices {
        api: Management::api(&cx.live.served, cx.cluster).unwrap_or_default(),
        service: cx.live.balanced.clone(),
        carried: patches.find(|patch| is_carrier(patch)).map(str::to_owned),
        small_image_pools: cx.cluster.nodes.iter().map(|node| node.pool.clone()).collect(),
    };
    // A pool keeps its small image for as long as nothing else about its machines changes.
    let pools = Blueprint::of(cx.cluster, &choices).map(|blueprint| blueprint.pools).unwrap_or_default();
    choices.small_image_pools.clear();
    for pool in pools {
        let live = cx.live.live_object(&pool.owner).and_then(|owner| MachineSpec::of(owner).machine_template);
        if live.as_deref() == Some(pool.machine_template.name()) {
            choices.small_image_pools.push(pool.name);
        }
    }
    choices
}

/// Applies everything but the pools' owners. Returns true once all of it exists.
fn apply_shared_objects(cx: &PlanContext<'_>, blueprint: &Blueprint, decision: &mut Decision) -> bool {
    // This happens, for example, after an interrupted `down`.
    if let Some(going) = blueprint.objects().filter_map(|it| cx.live.live_object(it)).find(|it| it.is_deleting()) {
        decision.waits.push(cx.wait(going, WaitReason::Resource("its deletion to finish".to_owned())));
        return false;
    }
    let mut provide = |objects: Vec<&Manifest>| {
        let needed: Vec<Operation> = objects.into_iter().filter_map(|it| changes::of_object(cx, it)).collect();
        let is_there = needed.is_empty();
        needed.into_iter().for_each(|operation| cx.offer(operation, decision));
        is_there
    };
    let is_new = cx.options.infra_secret.is_none() && cx.live.host_info.has_namespace == Some(false);
    let namespace = Objects::of(cx.cluster).filter(|_| is_new).map(|objects| objects.namespace());
    let secret = cx.live.keys.is_none().then(|| Blueprint::secret(cx.cluster, cx.situation.desired.secrets()));
    let pools = || blueprint.pools.iter().filter(|pool| cx.selects(pool));
    let is_used = |object: &&Manifest| object.kind() != "DataVolume" || pools().any(|pool| pool.image == object.name());
    let first =
        blueprint.hosted.iter().filter(is_used).chain(secret.iter().flatten()).chain([&blueprint.infrastructure]);
    // The bootstrap provider generates its own secrets unless ours exist before the Cluster.
    let is_applied = provide(namespace.iter().collect())
        && provide(first.chain(pools().flat_map(Pool::templates)).collect())
        && provide(vec![&blueprint.cluster]);
    let service = blueprint.hosted.iter().find(|it| it["spec"]["type"] == "LoadBalancer");
    match service.filter(|_| is_applied && cx.live.balanced.is_empty()) {
        Some(service) => {
            let awaited =
                WaitReason::Resource("a load balancer's address, which goes into the certificates".to_owned());
            decision.waits.push(cx.wait(service, awaited));
            false
        }
        None => is_applied,
    }
}

/// True if the pool needs nothing more.
fn advance(
    cx: &PlanContext<'_>,
    pool: &Pool,
    cni: Cni,
    control_plane_state: ControlPlaneState,
    decision: &mut Decision,
) -> bool {
    let image = cx.live.find("DataVolume", &pool.image).filter(|it| import_state(it).is_some());
    if let Some(image) = image.filter(|it| decision.waits.iter().all(|wait| wait.subject != subject(it))) {
        decision.waits.push(
            cx.wait(image, WaitReason::Resource(format!("its import ({})", import_state(image).unwrap_or_default()))),
        );
    }
    let turn = |blocker| cx.wait(&pool.owner, WaitReason::Turn(blocker)).behind_others();
    match changes::of_owner(cx, pool) {
        // No kubelet may be newer than an API server.
        Some(operation) if control_plane_state == ControlPlaneState::Rolling => {
            decision.waits.push(turn(Blocker::ControlPlanes).holding(operation.step()))
        }
        // New machines can wait for their image. Old machines are not replaced until the image is ready.
        Some(operation) if image.is_some() && matches!(operation.change, ObjectChange::Replace { .. }) => {
            decision.waits.push(turn(Blocker::Resource("the image")).holding(operation.step()));
        }
        Some(operation) => cx.offer(operation, decision),
        None => {
            let pool_wait = cx.live.live_object(&pool.owner).and_then(|owner| follow::pool(cx, pool, owner, cni));
            let Some(pool_wait) = pool_wait else { return image.is_none() };
            // Unless the pool itself has failed, the wait that it is queued behind is more informative.
            let is_behind =
                !pool_wait.is_failure && (image.is_some() || control_plane_state != ControlPlaneState::Settled);
            decision.waits.push(if is_behind { pool_wait.wait.behind_others() } else { pool_wait.wait });
        }
    }
    false
}

fn cni(cx: &PlanContext<'_>, blueprint: &Blueprint) -> Cni {
    let config = |pool| changes::config(cx, Role::ControlPlane, changes::wanted_config(pool));
    let is_unready = cx.situation.observed.api().nodes().is_some_and(|all| all.iter().any(|node| !node.ready));
    match ichor_planner::provider::has_cni(cx.situation) {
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

impl PlanContext<'_> {
    /// A pool's machines have no names in the spec, so selecting any of its nodes selects the pool.
    pub(super) fn selects(&self, pool: &Pool) -> bool {
        self.cluster.nodes.iter().any(|node| node.pool == pool.name && self.situation.request.selects(node))
    }

    /// Whether any of the pool's machines is yet to be replaced or removed.
    fn is_rolling(&self, pool: &Pool) -> bool {
        let (wanted, machines) = (MachineSpec::of(&pool.owner), self.machines(&pool.owner));
        machines.len() > replicas(&pool.owner)
            || machines.iter().any(|it| it.is_deleting || !it.made_from.fits(&wanted))
    }
}
