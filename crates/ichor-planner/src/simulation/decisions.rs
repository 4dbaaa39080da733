//! The main decisions, as tables: how things stand, and what the plan then is.

use std::time::Duration;

use super::day_two::UPGRADES;
use super::faults::Fault;
use super::history::History;
use super::machine::Owner;
use super::specs::{Edit, SHAPES, Slot, Spec, name, slot_of};
use crate::{Intent, Outcome, Plan, Progress, Request, WaitReason};

/// Each word is a node and its state. `empty` is configured with no etcd; the states after it are those of a member.
fn scene(nodes: &str, edit: Edit) -> History {
    let nodes = nodes.split(' ').map(|word| word.split_once('=').unwrap());
    let nodes: Vec<(Slot, &str)> = nodes.map(|(name, state)| (slot_of(name), state)).collect();
    let slots = SHAPES.into_iter().find(|shape| shape.iter().eq(nodes.iter().map(|(slot, _)| slot))).unwrap();
    let (mut history, spec) = (History::new(0, false), Spec::new(slots, Edit::None));
    let (world, mut members) = (&mut history.world, Vec::new());
    for &(slot, state) in &nodes {
        match state {
            "off" => {}
            "blank" => world.power_on(slot),
            "foreign" => world.usurp(spec, slot, Owner::OtherCa),
            "renamed" => world.usurp(spec, slot, Owner::OtherName),
            "empty" | "asked" => {
                world.install(slot, spec.config(slot));
                world.machines[slot].boot.finished |= state == "asked";
            }
            "well" | "dead" | "wiped" | "no-data" => {
                world.install(slot, spec.config(slot));
                members.push(slot);
            }
            _ => panic!("no such state: {state}"),
        }
    }
    if !members.is_empty() {
        world.found(&members);
    }
    for &(slot, state) in &nodes {
        match state {
            "dead" => world.suffer(Fault::Death, slot),
            "wiped" => world.suffer(Fault::DiskLost, slot),
            "no-data" => {
                world.machines[slot].disk.etcd_data = false;
                world.suffer(Fault::Crash, slot);
            }
            _ => {}
        }
    }
    world.settle();
    history.spec.slots = slots;
    history.spec.edit = edit;
    history
}

/// The stages with `;` between them, and after `|` the steps that are held back; or the first refusal.
fn outline(plan: &Plan) -> String {
    let list = |steps: Vec<&crate::Step>| {
        steps.iter().map(|step| format!("{} {}", step.action.name(), step.subject)).collect::<Vec<_>>().join(", ")
    };
    let stages: Vec<String> = plan.stages.iter().map(|stage| list(stage.iter().collect())).collect();
    let held = list(plan.waits.iter().filter_map(|wait| wait.held.as_ref()).collect());
    match plan.refusals.first() {
        Some(refusal) => refusal.code().to_owned(),
        None if held.is_empty() => stages.join("; "),
        None => format!("{} | {held}", stages.join("; ")).trim().to_owned(),
    }
}

fn check(edit: Edit, table: &[(&str, &str, &str)]) {
    let mut wrong = String::new();
    for (nodes, flags, expected) in table {
        let (mut history, mut request) = (scene(nodes, edit), Request::default());
        for flag in flags.split_whitespace() {
            match flag.split_once('=').map_or((flag, None), |(flag, node)| (flag, Some(name(slot_of(node))))) {
                ("down", _) => request.intent = Intent::Down,
                ("no-drain", _) => request.no_drain = true,
                ("protect", _) => history.spec.protect = true,
                ("replace", node) => request.replace.extend(node),
                ("bootstrap", node) => request.bootstrap = node,
                ("node", node) => request.only.get_or_insert_default().extend(node),
                _ => panic!("no such flag: {flag}"),
            }
        }
        let (plan, _) = history.plan(&request);
        let found = outline(&plan);
        if found != *expected {
            wrong += &format!("\n{nodes} with {flags:?}: {found:?}, not {expected:?}");
        }
    }
    assert!(wrong.is_empty(), "{wrong}");
}

#[test]
fn etcd_is_founded_once_and_only_when_all_have_answered() {
    check(
        Edit::None,
        &[
            ("cp1=blank wk1=blank", "", "configure cp1, configure wk1; bootstrap cp1"),
            ("cp1=empty wk1=off", "", "bootstrap cp1"),
            ("cp1=empty cp2=empty", "", "bootstrap cp1"),
            ("cp1=empty cp2=off", "", ""),
            ("cp1=off cp2=empty", "bootstrap=cp2", "bootstrap cp2"),
            ("cp1=empty cp2=empty", "node=cp2", ""),
            ("cp1=empty cp2=asked", "bootstrap=cp1", ""),
            ("cp1=blank cp2=well", "", "configure cp1"),
            ("cp1=no-data wk1=well", "", "etcd-data-lost"),
            ("cp1=no-data wk1=well", "bootstrap=cp1", "bootstrap cp1"),
            ("cp1=no-data cp2=dead", "bootstrap=cp1", ""),
        ],
    );
}

#[test]
fn only_new_or_replaced_machines_of_ours_are_set_up() {
    check(
        Edit::None,
        &[
            ("cp1=well wk1=well", "", ""),
            ("cp1=well wk1=blank", "", "configure wk1"),
            ("cp1=well wk1=wiped", "", "member-is-blank"),
            ("cp1=well wk1=wiped", "replace=wk1", "delete-node wk1; configure wk1"),
            ("cp1=wiped cp2=well cp3=well wk1=well wk2=well", "", "member-is-blank"),
            (
                "cp1=wiped cp2=well cp3=well wk1=well wk2=well",
                "replace=cp1",
                "remove-member cp1; delete-node cp1; configure cp1",
            ),
            ("cp1=dead wk1=blank", "", "| configure wk1"),
            ("cp1=blank wk1=foreign", "", "foreign-node"),
            ("cp1=blank wk1=renamed", "", "foreign-node"),
        ],
    );
}

#[test]
fn a_replacement_is_shown_while_the_old_node_still_counts_as_ready() {
    let mut history = scene("cp1=well wk1=wiped", Edit::None);
    let request = Request { replace: [name(slot_of("wk1"))].into(), ..Request::default() };
    let mut observed = history.plan(&request).1.observed;
    let mut nodes = observed.api().nodes().unwrap().to_vec();
    nodes.iter_mut().for_each(|node| node.ready = true);
    observed.saw_api(crate::Api::Ready(nodes), observed.api_at());
    let (desired, record, now) = (history.spec.desired(), &history.record, observed.api_at());
    assert_eq!(outline(&crate::plan(desired, &request, &observed, record, now)), "delete-node wk1; configure wk1");
    let decision = crate::next(desired, &request, &observed, record, &Progress::default(), now);
    assert!(decision.steps.is_empty() && decision.waits[0].awaited.to_string().contains("its Node to become NotReady"));
}

#[test]
fn reboots_go_one_by_one_and_never_risk_quorum() {
    check(
        Edit::Environment,
        &[
            (
                "cp1=well cp2=well cp3=well wk1=well wk2=well",
                "no-drain",
                "update cp1; update cp2; update cp3; update wk1; update wk2",
            ),
            ("cp1=well cp2=well cp3=well wk1=well wk2=well", "node=cp2", "drain cp2; update cp2; uncordon cp2"),
            ("cp1=well cp2=well cp3=dead wk1=well wk2=well", "node=cp1", "| update cp1"),
            ("cp1=dead wk1=well", "", "| update wk1"),
        ],
    );
}

/// The plan for a healthy cluster of `before`, once the spec is `after`.
fn change(before: Spec, after: Spec, request: Request) -> String {
    let mut history = History::new(0, false);
    history.start_from(before);
    history.spec = after;
    outline(&history.plan(&Request { backup_to: Some("snapshot".into()), ..request }).0)
}

#[test]
fn talos_and_kubernetes_go_in_the_order_that_keeps_each_pair_supported() {
    const KUBERNETES: &str = "upgrade-kube-apiserver cp1; upgrade-kube-controller-manager cp1; \
        upgrade-kube-scheduler cp1; upgrade-kube-proxy cp1; upgrade-kubelet cp1; upgrade-kubelet wk1; \
        sync-manifests the cluster";
    let on = |versions| Spec { versions: Some(versions), ..Spec::new(SHAPES[0], Edit::None) };
    let request = || Request { no_drain: true, ..Request::default() };
    let plans = UPGRADES.map(|(before, after)| change(on(before), on(after), request()));
    const PULLS: &str = "pull-images images on cp1, pull-images images on wk1";
    assert_eq!(plans[0], format!("{PULLS}; backup etcd; update cp1; upgrade cp1; update wk1; upgrade wk1"));
    let talos = "update cp1; upgrade cp1; reboot cp1; update wk1; upgrade wk1; reboot wk1";
    assert_eq!(plans[1], format!("{PULLS}; backup etcd; {talos}; {KUBERNETES}"));
    assert_eq!(
        plans[2],
        format!("{PULLS}, update cp1; update wk1; backup etcd; {KUBERNETES}; upgrade cp1; upgrade wk1")
    );
    // A spec that is behind the cluster lowers nothing, not even the installer that the configs name.
    assert_eq!(plans[3], "");

    let (before, after) = UPGRADES[0];
    let newer = change(on(before), Spec { edit: Edit::Newer, ..on(after) }, request());
    assert_eq!(newer, format!("{PULLS}; backup etcd; upgrade cp1; update cp1; upgrade wk1; update wk1"));
    let (before, after) = UPGRADES[2];
    let narrowed = Request { only: Some([name(0)].into()), ..request() };
    assert_eq!(change(on(before), on(after), narrowed), "upgrade-unsupported");
}

#[test]
fn the_lock_is_waited_for_however_long_the_prompt_was_open() {
    let (mut history, request) = (scene("cp1=well wk1=well", Edit::Label), Request::default());
    let ((_, mut watcher), now) = (history.plan(&request), Duration::from_secs(3600));
    watcher.observed.refresh(now);
    let (desired, progress) = (history.spec.desired(), Progress::default());
    let decision = crate::next(desired, &request, &watcher.observed, &history.record, &progress, now);
    assert!(decision.wants_lock && decision.steps.is_empty());
    assert_eq!(decision.verdict(&progress, now), crate::Verdict::Working);
}

#[test]
fn a_drain_or_gate_that_never_ends_stops_the_run_with_the_node_at_work() {
    for code in ["drain-timed-out", "gate-closed"] {
        let mut history = History::new(0, false);
        history.start_from(Spec { is_careful: true, ..Spec::new(SHAPES[0], Edit::None) });
        let world = &mut history.world;
        *if code == "gate-closed" { &mut world.gate_closed_until } else { &mut world.budget_blocks_until } =
            Duration::MAX;
        let boot = world.machines[0].boot.id;
        let ending = history.run(Request { intent: Intent::Reboot, ..Request::default() });
        let Ok(super::run::Ending::Stopped(findings, _)) = ending else { panic!("{code}: the run does not stop") };
        assert_eq!(findings.iter().map(|finding| finding.code()).collect::<Vec<_>>(), [code]);
        assert!(history.world.machines[0].boot.id == boot && history.world.cluster.unwrap().cordoned.is_empty());
    }
}

#[test]
fn workers_go_down_as_their_pool_allows_once_the_first_is_back() {
    let spec = Spec { is_careful: true, ..Spec::new(&[0, 5, 6, 7], Edit::None) };
    let request = Request { intent: Intent::Reboot, only: Some([5, 6, 7].map(name).into()), ..Request::default() };
    assert_eq!(
        change(spec, spec, request),
        "check-gates wk1; drain wk1; reboot wk1; uncordon wk1; check-gates wk2, check-gates wk3; \
         drain wk2, drain wk3; reboot wk2, reboot wk3; uncordon wk2, uncordon wk3"
    );
}

#[test]
fn nodes_that_left_the_spec_go_only_when_pruned() {
    let (before, after) = (Spec::new(SHAPES[2], Edit::None), Spec::new(&[0, 1, 5], Edit::None));
    assert_eq!(change(before, after, Request::default()), "");
    assert_eq!(
        change(before, after, Request { prune: true, ..Request::default() }),
        "drain wk2; reset wk2; delete-node wk2; backup etcd; drain cp3; release-vip cp3; leave-etcd cp3; reset cp3; \
         delete-node cp3"
    );
}

#[test]
fn a_network_change_is_kept_before_it_goes_further() {
    check(Edit::Nameserver, &[("cp1=well cp2=well", "", "update cp1; keep cp1; update cp2; keep cp2")]);
}

#[test]
fn workers_are_reset_first() {
    check(
        Edit::None,
        &[
            ("cp1=well wk1=well", "down", "reset wk1; reset cp1"),
            ("cp1=well wk1=renamed", "down", "reset cp1"),
            ("cp1=blank wk1=blank", "down", ""),
            ("cp1=well wk1=well", "down protect", "protected"),
        ],
    );
}

#[test]
fn what_was_seen_before_a_step_says_nothing_after_it() {
    let (mut history, request) = (scene("cp1=well wk1=blank", Edit::None), Request::default());
    let (plan, watcher) = history.plan(&request);
    let (step, mut progress) = (plan.steps().next().unwrap(), Progress::default());
    progress.started(step.clone());
    progress.ended(&step.subject, Outcome::Unknown(String::new()), Duration::from_secs(1));
    let (desired, now) = (history.spec.desired(), Duration::from_secs(30));
    let decision = crate::next(desired, &request, &watcher.observed, &history.record, &progress, now);
    assert!(decision.steps.is_empty());
    assert_eq!(decision.waits.iter().map(|wait| &wait.awaited).collect::<Vec<_>>(), [&WaitReason::FreshObservation]);
}

#[test]
fn a_long_install_does_not_use_up_the_wait_for_a_clock() {
    // The minute at which the node is first seen with a bad certificate, and that of the deadline.
    for (seen, deadline) in [(0, 2), (6, 8), (60, 17)] {
        let (mut history, request) = (scene("cp1=well wk1=blank", Edit::None), Request::default());
        let (plan, mut watcher) = history.plan(&request);
        let (step, mut progress) = (plan.steps().next().unwrap(), Progress::default());
        progress.started(step.clone());
        let minute = |minutes: u64| Duration::from_secs(600 + 60 * minutes);
        progress.ended(&step.subject, Outcome::Done, minute(0));
        let desired = history.spec.desired();
        let address = desired.cluster().node("wk1").unwrap().address.clone();
        watcher.observed.saw(address, crate::Answer::Unusable(String::new()), minute(seen));
        let decision = crate::next(desired, &request, &watcher.observed, &history.record, &progress, minute(seen));
        let wait = decision.waits.iter().find(|wait| matches!(wait.awaited, WaitReason::Usable(_))).unwrap();
        assert_eq!(wait.deadline, Some(minute(deadline)));
    }
}

#[test]
fn an_unhealthy_node_skips_its_gates_only_when_its_node_is_not_ready() {
    for (is_ready, first_step) in [(true, "check-gates"), (false, "reboot")] {
        let mut history = History::new(0, false);
        history.start_from(Spec { is_careful: true, ..Spec::new(SHAPES[0], Edit::None) });
        let request = Request { intent: Intent::Reboot, only: Some([name(5)].into()), ..Request::default() };
        let mut observed = history.plan(&request).1.observed;
        let desired = history.spec.desired();
        let mut worker = observed.machine_at(&desired.cluster().node("wk1").unwrap().address).unwrap().clone();
        let waiting = crate::Condition { name: "services".into(), reason: "an extension is waiting".into() };
        worker.member.as_mut().unwrap().unmet.push(waiting);
        observed.saw_machine(worker);
        let mut nodes = observed.api().nodes().unwrap().to_vec();
        nodes.iter_mut().filter(|node| node.name == "wk1").for_each(|node| node.ready = is_ready);
        observed.saw_api(crate::Api::Ready(nodes), observed.api_at());
        let plan = crate::plan(desired, &request, &observed, &history.record, observed.api_at());
        assert_eq!(plan.steps().next().unwrap().action.name(), first_step);
    }
}

#[test]
fn a_revoked_token_that_cannot_be_looked_for_is_not_taken_as_absent() {
    let (mut history, request) = (scene("cp1=well wk1=well", Edit::None), Request::default());
    let (plan, mut watcher) = history.plan(&request);
    assert!(plan.waits.is_empty());
    let observed = &mut watcher.observed;
    observed.saw_retired_token(crate::RetiredToken::Unreadable("timed out".into()));
    let plan = crate::plan(history.spec.desired(), &request, observed, &history.record, observed.api_at());
    assert!(plan.waits.iter().any(|wait| wait.awaited.to_string().contains("tokens cannot be read: timed out")));
}
