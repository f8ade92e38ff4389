//! A seeded simulation of a whole cluster, around the real scheduler, runner, stored records,
//! planner and check for conflicts. The safety rules of `docs/safety.md` are checked at every step.
//!
//! `SIMULATION_SEEDS=FROM..TO` chooses other seeds than the first few hundred.

#![allow(clippy::unwrap_used, clippy::panic, reason = "a failing helper should fail its test")]

mod lake;
mod leader;
mod table;
mod worker;
mod world;

use std::collections::BTreeMap;
use std::ops::Range;

use world::World;

/// The rule that was broken, if any.
type Verdict = Result<(), String>;

#[derive(Clone, Copy)]
struct Safeguards {
    /// etcd refuses a deposed leader's writes.
    fencing: bool,
    /// A commit is checked against the head.
    check: bool,
}

const ALL: Safeguards = Safeguards { fencing: true, check: true };

/// What the seeds must bring about between them, or else their passing would show little.
const SITUATIONS: [&str; 20] = [
    "a commit landed late",
    "a deposed leader's write refused",
    "an earlier leader's commit taken up",
    "cancelled",
    "committed",
    "conflict",
    "etcd restored",
    "etcd wiped",
    "expiry",
    "failed",
    "in-doubt",
    "job resumed",
    "merged outputs",
    "nothing-to-do",
    "rollback",
    "sent again",
    "settled as committed",
    "settled as lost",
    "two leaders at once",
    "work folder lost",
];

fn seeds() -> Range<u64> {
    let text = std::env::var("SIMULATION_SEEDS").unwrap_or_else(|_| "0..300".to_owned());
    let (from, to) = text.split_once("..").unwrap();
    from.parse().unwrap()..to.parse().unwrap()
}

fn run(seed: u64, safeguards: Safeguards) -> (Verdict, BTreeMap<&'static str, u64>) {
    let mut world = World::new(seed, safeguards);
    let verdict = world.run().map_err(|broken| format!("seed {seed}: {broken}"));
    (verdict, world.remote.lake().seen.clone())
}

#[test]
fn the_rules_hold_under_faults_and_jobs_finish_without_them() {
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    let share = |first| {
        let mut all = BTreeMap::new();
        for (verdict, seen) in seeds().skip(first).step_by(threads).map(|seed| run(seed, ALL)) {
            verdict.unwrap();
            seen.into_iter().for_each(|(what, count)| *all.entry(what).or_insert(0) += count);
        }
        all
    };
    let mut seen = BTreeMap::new();
    std::thread::scope(|scope| {
        for thread in Vec::from_iter((0..threads).map(|first| scope.spawn(move || share(first)))) {
            thread
                .join()
                .unwrap()
                .into_iter()
                .for_each(|(what, count)| *seen.entry(what).or_insert(0) += count);
        }
    });
    println!("{seen:#?}");
    let missing: Vec<_> = SITUATIONS.into_iter().filter(|what| !seen.contains_key(what)).collect();
    assert!(missing.is_empty() || seeds().count() < 300, "no seed brought about {missing:?}");
}

#[test]
fn a_seed_always_runs_the_same_way() {
    (0..5).for_each(|seed| assert_eq!(run(seed, ALL), run(seed, ALL)));
}

/// The first seed that harms the table in one of these ways.
fn first_harm(safeguards: Safeguards, rules: &[&str]) -> String {
    let is_harm = |broken: &String| rules.iter().any(|rule| broken.contains(rule));
    let found = (0..2000).filter_map(|seed| run(seed, safeguards).0.err()).find(is_harm);
    found.inspect(|broken| println!("{broken}")).unwrap_or_default()
}

#[test]
fn without_fencing_a_deposed_leader_deletes_what_a_commit_needs() {
    assert_ne!(first_harm(Safeguards { fencing: false, ..ALL }, &["rule 1", "rule 4", "rule 5"]), "");
}

#[test]
fn without_the_check_before_the_commit_rows_come_back_or_are_doubled() {
    assert_ne!(first_harm(Safeguards { check: false, ..ALL }, &["rule 3"]), "");
}
