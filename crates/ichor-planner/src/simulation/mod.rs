//! Seeded histories of a cluster, its faults and its user, which drive the planner as the engine does.
//!
//! The model follows Talos's behaviour, and shares nothing with the planner's own predictions. It judges each request
//! as it reaches a machine. `ICHOR_SEED=N cargo test -p ichor-planner promises_hold -- --nocapture` tells one history,
//! and `ICHOR_SEED=FROM..TO` plays others than the usual ones.

/// Adds a line to the trace, if one is kept.
macro_rules! note {
    ($world:expr, $($text:tt)*) => {
        if $world.trace.is_some() {
            let line = format!("{:>8.1}  {}\n", $world.now.as_secs_f32(), format_args!($($text)*));
            $world.trace.get_or_insert_default().push_str(&line);
        }
    };
}

mod contracts;
mod data;
mod day_two;
mod decisions;
mod fake_provider;
mod faults;
mod history;
mod judge;
mod judge_tasks;
mod lag;
mod machine;
mod maintenance;
mod rollouts;
mod rotation;
mod run;
mod sight;
mod specs;
mod tasks;
mod vms;
mod wire;
mod world;

use std::collections::BTreeMap;

use crate::guard::{Guard, REMOVED};
pub(crate) use fake_provider::PROVIDERS;
use history::History;
use judge::{End, Promise};

const HISTORIES: u64 = 12_000;

/// Every sixth history is of a running cluster's upkeep. One in twenty each puts the only copy of some data at risk,
/// rolls out a harmful change, or is of a cluster of VMs.
fn play(history: &mut History, seed: u64) -> Result<(), End> {
    if seed % 20 == 4 {
        return history.play_data();
    }
    if seed % 20 == 8 {
        return history.play_rollout();
    }
    if seed % 20 == 12 {
        return history.play_vms();
    }
    if seed % 6 == 5 { history.play_day_two() } else { history.play() }
}

fn story(seed: u64) -> String {
    let mut history = History::new(seed, true);
    let end = play(&mut history, seed);
    format!("{}{end:?}\nto replay: ICHOR_SEED={seed}", history.world.trace.unwrap_or_default())
}

/// The seeds that `ICHOR_SEED` names, or else the first `usual` ones.
fn seeds(usual: u64) -> std::ops::Range<u64> {
    let number = |text: &str| text.parse::<u64>().expect("ICHOR_SEED is N, or FROM..TO");
    let chosen = std::env::var("ICHOR_SEED").ok();
    match chosen.as_deref().map(|text| (text, text.split_once(".."))) {
        None => 0..usual,
        Some((_, Some((from, to)))) => number(from)..number(to),
        Some((seed, None)) => number(seed)..number(seed) + 1,
    }
}

#[test]
fn promises_hold_in_every_history() {
    let seeds = seeds(HISTORIES);
    let (mut broken, mut excused) = (Vec::new(), BTreeMap::<_, u64>::new());
    for seed in seeds.clone() {
        match play(&mut History::new(seed, false), seed) {
            Ok(()) => {}
            Err(End::Unknowable(why)) => *excused.entry(why).or_default() += 1,
            Err(End::Broken(promise, how)) => broken.push((seed, format!("\n{seed}: {promise:?}: {how}"))),
        }
    }
    if let Some((seed, _)) = broken.first() {
        let list: String = broken.iter().take(50).map(|(_, line)| line.as_str()).collect();
        panic!("{}\n\n{} histories failed:{list}", story(*seed), broken.len());
    }
    if seeds.end - seeds.start == 1 {
        println!("{}", story(seeds.start));
    }
    println!("histories that ended in what ichor could not have known: {excused:#?}");
    assert!(excused.values().sum::<u64>() <= (seeds.end - seeds.start).div_ceil(25), "too many were cut short");
}

/// The steps of the first histories, so that a change to the planner shows what it changes in practice.
#[test]
fn traces_are_as_recorded() {
    let mut recorded = String::new();
    for seed in 0..200 {
        let story = story(seed);
        let steps = story.lines().filter_map(|line| line.split_once("  start ")).map(|(_, step)| step);
        // A step's first word is enough to tell it from the others, and keeps the file small.
        let mut steps: Vec<String> = steps.map(|step| step.split(' ').take(2).collect::<String>()).collect();
        steps.dedup();
        recorded += &format!("{seed}: {}\n", steps.join(" "));
    }
    insta::with_settings!({prepend_module_to_snapshot => false, omit_expression => true}, {
        insta::assert_snapshot!("traces", recorded);
    });
}

#[test]
fn every_guard_keeps_a_promise() {
    let is_idle = |guard: &&Guard| {
        let play = |seed, removed| {
            REMOVED.set(removed);
            play(&mut History::new(seed, false), seed)
        };
        // Getting stuck, or straying from the plan, would not show that a guard is about safety.
        let does_harm = |seed| match play(seed, Some(**guard)) {
            Err(End::Broken(Promise::Converges | Promise::RunsEnd | Promise::AsPlanned, _)) => None,
            Err(End::Broken(promise, how)) => play(seed, None).is_ok().then(|| format!("{seed}: {promise:?}: {how}")),
            _ => None,
        };
        let harm = (0..HISTORIES).find_map(does_harm);
        println!("without {guard:?}: {harm:?}");
        harm.is_none()
    };
    let idle: Vec<&Guard> = Guard::ALL.iter().filter(is_idle).collect();
    REMOVED.set(None);
    assert!(idle.is_empty(), "no history breaks a promise without {idle:?}");
}
