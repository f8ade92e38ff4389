//! Scenarios for one job. The simulator in `integration-tests` runs random ones.

use std::sync::Arc;

use sinter_common::{Base, Error, Group, Rewrite};
use sinter_formats::{CommitOutcome, Settlement};
use sinter_proto::commit_every::Amount;
use sinter_proto::{
    CommitEvery, Failure, FileSizes, Heartbeat, Input, InputRows, Lease, Output, Proof, Report, Retry, Rows,
    Task, Worker, completion,
};
use uuid::Uuid;

use super::*;
use crate::core::worker_pool::Pool;

const WELL_SIZED: u64 = 100;
const TWO_TRIES: Retry = Retry { tries: 2, first_ms: 0, most_ms: 0 };
const CONFIG: SchedulerConfig = SchedulerConfig { attempts: TWO_TRIES, ..SchedulerConfig::IN_PROCESS };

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

fn stored(groups: Vec<Group>) -> Vec<StoredGroup> {
    let store =
        |(group, index): (Group, u32)| StoredGroup { group: group.into(), file: "groups".to_owned(), index };
    groups.into_iter().zip(0..).map(store).collect()
}

/// What an honest worker reports: one output of `size` bytes.
fn report(lease: &Lease, size: u64) -> Report {
    let task = lease.task.as_ref().unwrap();
    let rows = task.input_rows();
    let proof =
        Some(Proof { rows_read_back: rows, source_fingerprint: vec![1], stored_fingerprint: vec![1] });
    Report {
        inputs: task
            .inputs
            .iter()
            .map(|input| InputRows { read: input.rows, ..InputRows::default() })
            .collect(),
        outputs: vec![Output {
            path: format!("{}0.parquet", lease.output_prefix),
            size,
            rows,
            proof,
            ..Output::default()
        }],
        ..Report::default()
    }
}

struct Scenario {
    job: Job,
    pool: Pool,
    now_ms: u64,
}

impl Scenario {
    fn new(groups: Vec<Group>, every: Option<Amount>) -> Self {
        let limits = Limits {
            commit: Some(TWO_TRIES),
            settle: Some(Retry { tries: 10, ..TWO_TRIES }),
            keep_going: true,
            commit_every: Some(CommitEvery { amount: every }),
            stops_at_proof: false,
        };
        let plan = PlanRecord { limits: Some(limits), ..PlanRecord::default() };
        let job = Job::new(JobId(Uuid::nil()), CONFIG, 0, plan, stored(groups));
        Self { job, pool: Pool::new(&CONFIG, 0), now_ms: 0 }
    }

    fn lease(&mut self, worker: &str) -> Option<Lease> {
        let worker = Worker { id: worker.to_owned(), ..Worker::default() };
        self.pool.record_call(self.now_ms, &worker);
        let unit =
            self.job.waiting_for(self.now_ms, &worker.id, &self.pool).or(self.job.slow_for(&worker.id))?;
        let attempt = AttemptId(Uuid::from_u128(self.job.attempts.len() as u128));
        self.job.lease(self.now_ms, unit, &worker.id, &attempt.to_string(), attempt).map(Lease::from)
    }

    fn complete(&mut self, lease: &Lease, result: completion::Result) {
        self.job.complete(self.now_ms, lease.attempt.parse().unwrap(), result, "", &self.pool);
    }

    fn succeed(&mut self, lease: &Lease, size: u64) {
        self.complete(lease, completion::Result::Report(report(lease, size)));
    }

    fn fail(&mut self, lease: &Lease, retryable: bool) {
        self.complete(
            lease,
            completion::Result::Failure(Failure { message: "fault".into(), retryable, is_proof: false }),
        );
    }

    fn beat(&mut self, lease: &Lease, steps: u64) -> bool {
        self.job.heartbeat(
            self.now_ms,
            lease.attempt.parse().unwrap(),
            &Heartbeat { steps, ..Heartbeat::default() },
        )
    }

    fn wait(&mut self, ms: u64) {
        self.now_ms += ms;
        self.job.tick(self.now_ms, 0, &self.pool);
    }

    fn rewrite_all(&mut self, size: u64) {
        while let Some(lease) = self.lease("w") {
            self.succeed(&lease, size);
        }
    }

    /// The names of the effects, without pauses.
    fn effects(&mut self) -> Vec<String> {
        let name = |effect| format!("{effect:?}").split(['(', ' ']).next().unwrap().to_owned();
        self.job.take_effects().into_iter().map(name).filter(|name| name != "Sleep").collect()
    }

    /// How many groups and outputs each rewrite of the one commit that is due has.
    fn due(&mut self) -> Vec<(usize, usize)> {
        let [Effect::Prepare(rewrites, _)] = &self.job.take_effects()[..] else {
            panic!("expected one commit")
        };
        rewrites.iter().map(|Rewrite { groups, outputs, .. }| (groups.len(), outputs.len())).collect()
    }

    fn after(&mut self, event: Event) -> Vec<String> {
        self.job.take_effects();
        self.job.step(self.now_ms, event);
        self.effects()
    }

    fn send(&mut self) {
        assert_eq!(self.after(Event::Prepared(Arc::default(), String::new())), ["Send"]);
    }

    fn sending() -> Self {
        let mut scenario = Self::new(vec![group(0, "a")], None);
        scenario.rewrite_all(WELL_SIZED);
        scenario.send();
        scenario
    }

    fn outcome(&mut self) -> JobState {
        self.job.step(self.now_ms, Event::Swept);
        self.job.ending().unwrap().state()
    }
}

fn unknown() -> Event {
    Event::Sent(CommitOutcome::Unknown(Error::unavailable("504")))
}

#[test]
fn a_lapsed_lease_goes_to_another_attempt_and_the_late_report_is_discarded() {
    let mut scenario = Scenario::new(vec![group(0, "a")], None);
    let first = scenario.lease("w").unwrap();
    scenario.wait(CONFIG.lease_ms);
    assert_eq!(scenario.effects(), ["DiscardFolder"]);
    assert!(!scenario.beat(&first, 0));
    let second = scenario.lease("w").unwrap();
    assert_ne!(first.output_prefix, second.output_prefix);
    scenario.succeed(&first, WELL_SIZED);
    assert_eq!(scenario.effects(), ["DiscardFolder"]);
    for expected in [&["Prepare"][..], &[]] {
        scenario.succeed(&second, WELL_SIZED);
        assert_eq!(scenario.effects(), expected);
    }
}

#[test]
fn time_in_which_the_leader_was_stopped_counts_against_no_lease() {
    let mut scenario = Scenario::new(vec![group(0, "a")], None);
    let lease = scenario.lease("w").unwrap();
    scenario.now_ms = 2 * CONFIG.stall_ms;
    scenario.job.tick(scenario.now_ms, scenario.now_ms, &scenario.pool);
    assert!(scenario.beat(&lease, 0));
}

#[test]
fn a_retry_waits_for_another_worker_and_a_lasting_fault_is_not_tried_twice_on_one() {
    let mut scenario = Scenario::new(vec![group(0, "a")], None);
    let lease = scenario.lease("bad").unwrap();
    assert!(scenario.lease("good").is_none());
    scenario.fail(&lease, true);
    assert!(scenario.lease("bad").is_none() && scenario.lease("good").is_some());

    let mut scenario = Scenario::new(vec![group(0, "a"), group(1, "b")], None);
    let lease = scenario.lease("w").unwrap();
    scenario.fail(&lease, false);
    scenario.rewrite_all(WELL_SIZED);
    assert_eq!((scenario.job.tally().attempts, scenario.job.tally().given_up.len()), (2, 1));
}

#[test]
fn workers_that_fail_at_everything_do_not_use_up_a_groups_tries() {
    let mut scenario = Scenario::new((0..5).map(|partition| group(partition, "a")).collect(), None);
    let busy = scenario.lease("good").unwrap();
    for worker in ["bad", "worse"] {
        scenario.pool.record_call(0, &Worker { id: worker.to_owned(), ..Worker::default() });
        (0..3).for_each(|_| scenario.pool.record_attempt(worker, true));
    }
    for worker in ["bad", "worse"] {
        while let Some(lease) = scenario.lease(worker) {
            scenario.fail(&lease, false);
        }
    }
    scenario.effects();
    scenario.succeed(&busy, WELL_SIZED);
    while let Some(lease) = scenario.lease("good") {
        scenario.succeed(&lease, WELL_SIZED);
    }
    assert_eq!(scenario.due().len(), 5);
}

#[test]
fn heartbeats_keep_a_slow_attempt_and_not_a_stuck_one() {
    let mut scenario = Scenario::new(vec![group(0, "a"), group(1, "b")], None);
    let [slow, stuck] = ["w", "w"].map(|worker| scenario.lease(worker).unwrap());
    let mut wanted = [true; 2];
    for step in 1..=21 {
        scenario.wait(CONFIG.stall_ms / 20);
        wanted = [scenario.beat(&slow, step), scenario.beat(&stuck, 1)];
    }
    assert_eq!(wanted, [true, false]);
}

#[test]
fn a_slow_attempt_gets_one_rival_on_another_worker_and_the_first_report_wins() {
    let mut scenario = Scenario::new(vec![group(0, "a"), group(1, "b")], None);
    let [slow, quick] = ["slow", "quick"].map(|worker| scenario.lease(worker).unwrap());
    scenario.succeed(&quick, WELL_SIZED);
    scenario.wait(CONFIG.slow_ms - 1);
    assert!(scenario.lease("quick").is_none());
    scenario.wait(1);
    assert!(scenario.lease("slow").is_none());
    let duplicate = scenario.lease("quick").unwrap();
    scenario.wait(1);
    assert!(scenario.lease("third").is_none());
    scenario.succeed(&duplicate, WELL_SIZED);
    assert_eq!(scenario.due(), [(1, 1), (1, 1)]);
    scenario.succeed(&slow, WELL_SIZED);
    assert_eq!(scenario.effects(), ["DiscardFolder"]);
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
        let mut scenario = Scenario::new(vec![group(0, "a")], None);
        while let Some(lease) = scenario.lease("w") {
            let mut report = report(&lease, WELL_SIZED);
            fault(&mut report);
            scenario.complete(&lease, completion::Result::Report(report));
        }
        assert_eq!(scenario.effects(), ["DiscardFolder", "DiscardFolder", "Sweep"], "fault {index}");
        assert_eq!(scenario.outcome(), JobState::Failed);
        assert!(scenario.job.given_up[0].reason.contains("report was refused"));
    }
}

#[test]
fn a_refused_repeat_does_not_end_the_doubt() {
    let mut scenario = Scenario::sending();
    assert_eq!(scenario.after(unknown()), ["Settle"]);
    assert_eq!(scenario.after(Event::Settled(Ok(Settlement::Pending))), ["Send"]);
    assert_eq!(scenario.after(Event::Sent(CommitOutcome::Lost)), ["Settle"]);
    assert_eq!(scenario.after(Event::Settled(Ok(Settlement::Committed))), ["Sweep"]);
    assert_eq!(scenario.outcome(), JobState::Committed);
}

#[test]
fn a_cancel_after_sending_waits_for_the_settlement() {
    let mut scenario = Scenario::sending();
    scenario.job.cancel(0);
    assert!(scenario.effects().is_empty());
    assert_eq!(scenario.after(unknown()), ["Settle"]);
    assert_eq!(scenario.after(Event::Settled(Ok(Settlement::Lost))), ["DiscardIntent", "Sweep"]);
    assert_eq!(scenario.outcome(), JobState::Cancelled);
}

#[test]
fn undersized_outputs_of_one_partition_are_merged_and_then_deleted() {
    let mut scenario = Scenario::new(vec![group(0, "a"), group(0, "b"), group(1, "c")], None);
    scenario.rewrite_all(5);
    assert_eq!(scenario.due(), [(1, 1), (2, 1)]);
    scenario.send();
    scenario.job.step(0, Event::Sent(CommitOutcome::Committed));
    let [Effect::Sweep { garbage, release: true }] = &scenario.job.take_effects()[..] else {
        panic!("expected a sweep")
    };
    assert_eq!((garbage.folders().len(), garbage.files().len()), (0, 2));
    assert_eq!(scenario.job.tally().rows, Some(Rows { read: 30, deleted: 0, written: 30 }));
}

#[test]
fn a_batch_holds_undersized_outputs_back_until_they_fill_a_file() {
    let mut scenario =
        Scenario::new(["a", "b", "c"].map(|input| group(0, input)).into(), Some(Amount::Groups(1)));
    let [a, b, _c] = ["w"; 3].map(|worker| scenario.lease(worker).unwrap());
    scenario.succeed(&a, 60);
    scenario.succeed(&b, 60);
    assert!(scenario.effects().is_empty());
    scenario.rewrite_all(120);
    assert_eq!(scenario.due(), [(2, 1)]);
}

#[test]
fn a_held_job_sends_no_commit_not_even_a_prepared_one_and_goes_on_when_released() {
    let mut scenario = Scenario::new(vec![group(0, "a")], None);
    scenario.job.set_paused(0, true);
    scenario.rewrite_all(WELL_SIZED);
    assert_eq!(scenario.effects(), [""; 0]);
    scenario.job.set_paused(0, false);
    assert_eq!(scenario.due(), [(1, 1)]);
    scenario.job.set_paused(0, true);
    assert_eq!(scenario.after(Event::Prepared(Arc::default(), String::new())), ["DiscardIntent"]);
    scenario.job.set_paused(0, false);
    scenario.send();
    assert!(scenario.job.is_sending());
}

#[test]
fn one_failed_proof_ends_a_policys_job_and_costs_another_only_an_attempt() {
    for stops_at_proof in [false, true] {
        let mut scenario = Scenario::new(vec![group(0, "a")], None);
        scenario.job.plan.limits.as_mut().unwrap().stops_at_proof = stops_at_proof;
        let lease = scenario.lease("w").unwrap();
        let mut lossy = report(&lease, WELL_SIZED);
        lossy.outputs.clear();
        scenario.complete(&lease, completion::Result::Report(lossy));
        assert!(scenario.job.tally().proof_failure.is_some());
        assert_eq!(scenario.job.has_task(), !stops_at_proof);
    }
}
