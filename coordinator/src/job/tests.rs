//! Stories of one job, and a seeded run of random ones against the rules that must always hold.

use std::collections::{BTreeSet, VecDeque};

use sinter_common::{Base, PartitionKey};
use sinter_proto::{
    Completion, Failure, FileSizes, Heartbeat, Input, InputRows, Lease, Output, Proof, Task, completion,
};
use uuid::Uuid;

use super::*;

const WELL_SIZED: u64 = 100;

fn tries(tries: u32) -> Retry {
    Retry { tries, first_ms: 1, most_ms: 1 }
}

fn group(partition: u8, input: &str) -> Group {
    let inputs = vec![Input { path: input.to_owned(), size: 10, rows: 10, ..Input::default() }];
    Group {
        partition: PartitionKey(vec![partition]),
        label: format!("p={partition}"),
        folder: format!("/t/p={partition}"),
        base: Base { snapshot: 1, sequence: 1 },
        task: Task { inputs, sizes: Some(FileSizes { target: 100, min: 75, max: 180 }), ..Task::default() },
    }
}

/// What an honest worker reports: one output of `size` bytes.
fn report(lease: &Lease, size: u64) -> Report {
    let task = lease.task.as_ref().unwrap();
    let rows = task.input_rows();
    let proof =
        Some(Proof { rows_read_back: rows, source_fingerprint: vec![1], stored_fingerprint: vec![1] });
    Report {
        inputs: task.inputs.iter().map(|input| InputRows { read: input.rows, deleted: 0 }).collect(),
        outputs: vec![Output {
            path: format!("{}0.parquet", lease.output_prefix),
            size,
            rows,
            proof,
            ..Output::default()
        }],
        bytes_by_way: None,
    }
}

struct Story {
    job: Job,
    now_ms: u64,
    next_attempt: u128,
}

impl Story {
    fn new(groups: Vec<Group>, limits: Limits) -> Self {
        Self { job: Job::new(JobId(Uuid::nil()), groups, limits), now_ms: 0, next_attempt: 0 }
    }

    fn lease(&mut self) -> Option<Lease> {
        self.next_attempt += 1;
        self.job.lease(self.now_ms, AttemptId(Uuid::from_u128(self.next_attempt)))
    }

    fn complete(&mut self, lease: &Lease, result: completion::Result) {
        self.job.complete(self.now_ms, Completion { attempt: lease.attempt.clone(), result: Some(result) });
    }

    fn rewrite_all(&mut self, size: u64) {
        while let Some(lease) = self.lease() {
            self.complete(&lease, completion::Result::Report(report(&lease, size)));
        }
    }

    /// The names of the effects, without pauses.
    fn effects(&mut self) -> Vec<String> {
        let names = self
            .job
            .take_effects()
            .into_iter()
            .map(|effect| format!("{effect:?}").split('(').next().unwrap().to_owned());
        names.filter(|name| name != "Pause").collect()
    }

    fn after(&mut self, event: Event) -> Vec<String> {
        self.job.take_effects();
        self.job.step(self.now_ms, event);
        self.effects()
    }

    fn sending() -> Self {
        let mut story = Self::new(vec![group(0, "a")], Limits::default());
        story.rewrite_all(WELL_SIZED);
        assert_eq!(story.after(Event::Prepared(Intent { snapshot: 7, ..Intent::default() })), ["Send"]);
        story
    }
}

fn unknown() -> Event {
    Event::Sent(CommitOutcome::Unknown(Error::unavailable("504")))
}

#[test]
fn a_lapsed_lease_goes_to_another_attempt_and_the_late_report_is_discarded() {
    let mut story = Story::new(vec![group(0, "a")], Limits::default());
    let first = story.lease().unwrap();
    story.now_ms = 30_000;
    assert_eq!(story.after(Event::Tick), ["DiscardFolder"]);
    assert!(!story.job.heartbeat(story.now_ms, &Heartbeat { attempt: first.attempt.clone(), bytes_done: 0 }));
    story.now_ms += 1000;
    let second = story.lease().unwrap();
    assert_ne!(first.output_prefix, second.output_prefix);
    story.complete(&first, completion::Result::Report(report(&first, WELL_SIZED)));
    assert_eq!(story.effects(), ["DiscardFolder"]);
    for expected in [&["Prepare"][..], &[]] {
        story.complete(&second, completion::Result::Report(report(&second, WELL_SIZED)));
        assert_eq!(story.effects(), expected);
    }
}

#[test]
fn a_report_that_does_not_add_up_is_never_prepared() {
    let faults: [fn(&mut Report); 8] = [
        |report| report.inputs.clear(),
        |report| report.inputs[0].read -= 1,
        |report| report.outputs.clear(),
        |report| (report.inputs[0].deleted, report.outputs) = (10, Vec::new()),
        |report| report.outputs[0].path = "/t/p=0/a".to_owned(),
        |report| report.outputs[0].proof = None,
        |report| report.outputs[0].proof.as_mut().unwrap().rows_read_back -= 1,
        |report| report.outputs[0].proof.as_mut().unwrap().stored_fingerprint = vec![2],
    ];
    for (index, fault) in faults.into_iter().enumerate() {
        let mut story = Story::new(vec![group(0, "a")], Limits { attempts: tries(1), ..Limits::default() });
        let lease = story.lease().unwrap();
        let mut report = report(&lease, WELL_SIZED);
        fault(&mut report);
        story.complete(&lease, completion::Result::Report(report));
        assert_eq!(story.effects(), ["DiscardFolder"], "fault {index}");
        assert!(
            matches!(story.job.outcome(), Some(Outcome::Failed(error)) if error.to_string().contains("report was refused"))
        );
    }
}

#[test]
fn a_refused_repeat_does_not_end_the_doubt() {
    let mut story = Story::sending();
    assert_eq!(story.after(unknown()), ["Settle"]);
    assert_eq!(story.after(Event::Settled(Ok(Settlement::Pending))), ["Send"]);
    assert_eq!(story.after(Event::Sent(CommitOutcome::Lost)), ["Settle"]);
    assert!(story.after(Event::Settled(Ok(Settlement::Committed))).is_empty());
    assert_eq!(story.job.outcome(), Some(&Outcome::Committed(7)));
}

#[test]
fn a_cancel_after_sending_waits_for_the_settlement() {
    let mut story = Story::sending();
    assert!(story.after(Event::Cancel).is_empty());
    assert_eq!(story.after(unknown()), ["Settle"]);
    assert_eq!(story.after(Event::Settled(Ok(Settlement::Lost))), ["DiscardPrepared", "DiscardFolder"]);
    assert_eq!(story.job.outcome(), Some(&Outcome::Cancelled));
}

#[test]
fn undersized_outputs_of_one_partition_are_merged_and_then_deleted() {
    let mut story = Story::new(vec![group(0, "a"), group(0, "b"), group(1, "c")], Limits::default());
    story.rewrite_all(5);
    let [Effect::Prepare(rewrites)] = &story.job.take_effects()[..] else { panic!("expected one commit") };
    assert_eq!(
        rewrites.iter().map(|rewrite| (rewrite.groups.len(), rewrite.outputs.len())).collect::<Vec<_>>(),
        [(1, 1), (2, 1)]
    );
    story.after(Event::Prepared(Intent::default()));
    assert_eq!(story.after(Event::Sent(CommitOutcome::Committed)), ["DiscardFile", "DiscardFile"]);
    assert_eq!(story.job.tally().rows, Rows { read: 30, deleted: 0, written: 30 });
}

/// Workers, a store and a catalog that fail at random.
struct World {
    story: Story,
    random: fastrand::Rng,
    running: Vec<Lease>,
    effects: VecDeque<Effect>,
    stored: BTreeSet<String>,
    prepared: Vec<Rewrite>,
    /// A sending whose answer was lost, and which the catalog may still apply.
    is_in_flight: bool,
    committed: Vec<Vec<Rewrite>>,
}

impl World {
    fn work(&mut self) {
        self.running.extend(self.story.lease());
        if self.running.is_empty() {
            return;
        }
        let lease = self.running.swap_remove(self.random.usize(..self.running.len()));
        let report = report(&lease, if self.random.bool() { 5 } else { WELL_SIZED });
        self.stored.insert(report.outputs[0].path.clone());
        match self.random.u8(..10) {
            0 => {}
            1 => self.story.complete(
                &lease,
                completion::Result::Failure(Failure {
                    message: "fault".into(),
                    retryable: self.random.bool(),
                }),
            ),
            repeats => (0..=repeats / 8)
                .for_each(|_| self.story.complete(&lease, completion::Result::Report(report.clone()))),
        }
    }

    fn land(&mut self) {
        self.is_in_flight = false;
        self.committed.push(self.prepared.clone());
    }

    fn answer(&mut self, effect: Effect) -> Event {
        let (roll, fault) = (self.random.u8(..10), || Error::unavailable("fault"));
        match effect {
            Effect::Prepare(_) | Effect::Replan(_) if roll == 0 => Event::Failed(fault()),
            Effect::Prepare(rewrites) if roll < 4 => Event::Conflicts(vec![Conflict {
                group: rewrites[0].groups[0].0,
                reason: String::new(),
                is_final: roll == 3 && self.random.bool(),
            }]),
            Effect::Prepare(rewrites) => {
                assert!(
                    !self.is_in_flight && self.committed.is_empty(),
                    "a new commit while another may land"
                );
                self.prepared = rewrites;
                Event::Prepared(Intent::default())
            }
            Effect::Replan(groups) => {
                Event::Replanned(groups.into_iter().map(|(id, group)| (id, vec![(*group).clone()])).collect())
            }
            Effect::Send if !self.committed.is_empty() || roll < 2 => Event::Sent(CommitOutcome::Lost),
            Effect::Send if roll == 2 => Event::Sent(CommitOutcome::Rejected(Error::invalid("fault"))),
            Effect::Send if roll < 8 => {
                self.is_in_flight = true;
                unknown()
            }
            Effect::Send => {
                self.land();
                Event::Sent(CommitOutcome::Committed)
            }
            Effect::Settle(_) if roll < 3 => Event::Settled(Err(fault())),
            Effect::Settle(_) if !self.committed.is_empty() => Event::Settled(Ok(Settlement::Committed)),
            Effect::Settle(_) if roll < 5 => {
                self.is_in_flight = false;
                Event::Settled(Ok(Settlement::Lost))
            }
            Effect::Settle(_) => Event::Settled(Ok(Settlement::Pending)),
            Effect::DiscardFolder(path) | Effect::DiscardFile(path) => {
                self.stored.retain(|stored| !stored.starts_with(&path));
                Event::Tick
            }
            Effect::DiscardPrepared => {
                assert!(
                    !self.is_in_flight && self.committed.is_empty(),
                    "metadata deleted while its commit may land"
                );
                Event::Tick
            }
            Effect::Pause(_) => Event::Tick,
        }
    }

    fn step(&mut self) {
        self.effects.extend(self.story.job.take_effects());
        self.story.now_ms += self.random.u64(..4000);
        let event = match self.random.u8(..200) {
            0 => Event::Cancel,
            1..20 if self.is_in_flight => return self.land(),
            1..100 => return self.work(),
            _ => self.effects.pop_front().map_or(Event::Tick, |effect| self.answer(effect)),
        };
        self.story.job.step(self.story.now_ms, event);
    }
}

#[test]
fn under_any_faults_there_is_at_most_one_whole_commit_and_no_stray_or_missing_file() {
    let mut outcomes = BTreeSet::new();
    for seed in 0..2000 {
        let groups = vec![group(0, "a"), group(0, "b"), group(0, "c"), group(1, "d")];
        let mut world = World {
            story: Story::new(
                groups,
                Limits { keep_going: seed % 2 == 0, settle: tries(3), ..Limits::default() },
            ),
            random: fastrand::Rng::with_seed(seed),
            running: Vec::new(),
            effects: VecDeque::new(),
            stored: BTreeSet::new(),
            prepared: Vec::new(),
            is_in_flight: false,
            committed: Vec::new(),
        };
        let is_over =
            |world: &World| world.story.job.is_over() && world.effects.is_empty() && world.running.is_empty();
        let steps = (0..5000).take_while(|_| !is_over(&world) && (world.step(), true).1).count();
        assert!(steps < 5000 && world.committed.len() <= 1, "seed {seed}");

        let named: BTreeSet<_> = world
            .prepared
            .iter()
            .flat_map(|rewrite| &rewrite.outputs)
            .map(|output| output.path.clone())
            .collect();
        let outcome = world.story.job.outcome().unwrap();
        match outcome {
            Outcome::Committed(_) => {
                assert_eq!((world.committed.len(), &world.stored), (1, &named), "seed {seed}")
            }
            Outcome::InDoubt(..) => assert!(named.is_subset(&world.stored), "seed {seed}"),
            _ => assert!(
                world.committed.is_empty() && !world.is_in_flight && world.stored.is_empty(),
                "seed {seed}"
            ),
        }
        for rewrite in world.committed.iter().flatten() {
            assert_eq!(
                rewrite.outputs.iter().map(|output| output.rows).sum::<u64>(),
                10 * rewrite.groups.len() as u64,
                "seed {seed}"
            );
        }
        outcomes.insert(format!("{outcome:?}").split('(').next().unwrap().to_owned());
    }
    assert_eq!(Vec::from_iter(outcomes), ["Cancelled", "Committed", "Failed", "InDoubt"]);
}
