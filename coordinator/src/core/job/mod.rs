//! A planned compaction as a state machine.
//!
//! Tasks are leased all the while, and one batch of finished units at a time goes through these phases.
//! In `Committing`, the job follows the steps of [`Committer`]. A job with several passes plans the next one in
//! `Replanning`. A batch of units that only examined files goes through `Assessing` instead of a commit.
//!
//! ```text
//! Idle -> Preparing -> Committing
//!  ^         |            |
//!  +---- Replanning       |
//!  +----------------------+
//!
//! Idle [-> UpdatingViews] -> Ending -> Sweeping -> Over
//! ```

mod batch;
mod commit;
mod findings;
mod leases;
mod persistence;
mod ranges;
mod status;
#[cfg(test)]
mod tests;
mod units;
mod validate;
mod views;

use std::collections::{BTreeMap, BTreeSet};

use persistence::Changes;
use sinter_common::{AttemptId, GroupId, JobId, PartitionKey};
use sinter_formats::Committer;
use sinter_proto::{
    AttemptRecord, AttemptState, Commit, Ending, GivenUp, GroupStatus, JobState, Limits, Pass, PassKind,
    PlanRecord, ProgressRecord,
};
use units::Unit;

use crate::core::counters::Counter;
use crate::core::{Effect, Event, Garbage, RecordedIntent, SchedulerConfig, StoredGroup, safety};

pub use leases::Grant;

pub(crate) struct Job {
    id: JobId,
    config: SchedulerConfig,
    plan: PlanRecord,
    progress: ProgressRecord,
    /// The units that are neither committed nor given up.
    units: BTreeMap<GroupId, Unit>,
    attempts: BTreeMap<AttemptId, AttemptRecord>,
    given_up: Vec<GivenUp>,
    commits: Vec<Commit>,

    // The fields from here on are not stored. A new leader works them out again.
    phase: Phase,
    committer: Committer<RecordedIntent>,
    /// The units of the commit that is under way.
    batch: BTreeSet<GroupId>,
    /// How the job is to end, once no commit is under way.
    stop: Option<Ending>,
    is_paused: bool,
    /// The units that wait for their first attempt.
    fresh: BTreeSet<GroupId>,
    /// The units that wait for another attempt.
    retrying: BTreeSet<GroupId>,
    reported: BTreeSet<GroupId>,
    /// The units whose one running attempt is so slow that a second should start.
    slow: BTreeSet<GroupId>,
    partitions: BTreeMap<PartitionKey, BTreeSet<GroupId>>,
    /// The partitions that may have outputs to merge.
    dirty_partitions: BTreeSet<PartitionKey>,
    /// The attempt that answered each request for a lease.
    requests: BTreeMap<String, AttemptId>,
    /// The attempts whose workers may be writing.
    live: BTreeMap<AttemptId, LeaseState>,
    /// Some of the groups that this leader committed or dropped, for the status.
    past_groups: Vec<GroupStatus>,
    last_commit_ms: u64,
    /// How many times in a row the store or the catalog could not be reached for a commit.
    outages: u32,
    changes: Changes,
    effects: Vec<Effect>,
    counts: Vec<(Counter, u64)>,
}

#[derive(Debug)]
enum Phase {
    Idle,
    Assessing,
    Preparing,
    Replanning,
    Committing,
    /// The job will end in this way once the views are written.
    UpdatingViews(Ending),
    /// The job waits for its workers to stop writing.
    Ending,
    Sweeping,
    Over,
}

struct LeaseState {
    started_ms: u64,
    deadline_ms: u64,
    /// When `steps` last grew.
    progressed_ms: u64,
    steps: u64,
    bytes_done: u64,
}

impl Job {
    /// Makes a job whose groups all wait for workers.
    pub(crate) fn new(
        id: JobId,
        config: SchedulerConfig,
        now_ms: u64,
        plan: PlanRecord,
        groups: Vec<StoredGroup>,
    ) -> Self {
        let mut job = Self::empty(id, config, now_ms, plan);
        for group in groups {
            job.add_planned(group, 0);
        }
        job.advance(now_ms);
        job
    }

    fn empty(id: JobId, config: SchedulerConfig, now_ms: u64, plan: PlanRecord) -> Self {
        Self {
            id,
            config,
            plan,
            progress: ProgressRecord::default(),
            units: BTreeMap::new(),
            attempts: BTreeMap::new(),
            given_up: Vec::new(),
            commits: Vec::new(),
            phase: Phase::Idle,
            committer: Committer::default(),
            batch: BTreeSet::new(),
            stop: None,
            is_paused: false,
            fresh: BTreeSet::new(),
            retrying: BTreeSet::new(),
            reported: BTreeSet::new(),
            slow: BTreeSet::new(),
            partitions: BTreeMap::new(),
            dirty_partitions: BTreeSet::new(),
            requests: BTreeMap::new(),
            live: BTreeMap::new(),
            past_groups: Vec::new(),
            last_commit_ms: now_ms,
            outages: 0,
            changes: Changes::default(),
            effects: Vec::new(),
            counts: Vec::new(),
        }
    }

    /// Handles the answer to an effect. An answer that the job is not waiting for is ignored.
    pub(crate) fn step(&mut self, now_ms: u64, event: Event) {
        let retries = self.retries();
        match (event, &self.phase) {
            (Event::Prepared(intent, file), Phase::Preparing) => self.prepared(now_ms, intent, file),
            (Event::Conflicts(conflicts), Phase::Preparing) => self.conflicts(conflicts),
            (Event::Needless, Phase::Preparing) => self.drop_needless_batch(),
            (Event::Replanned(groups), Phase::Replanning) => self.replanned(groups),
            (Event::Planned(plan, groups), Phase::Replanning) => self.start_next_pass(*plan, groups),
            (Event::Assessed(findings), Phase::Assessing) => self.assessed(now_ms, *findings),
            (Event::Failed(error), Phase::Assessing | Phase::Preparing | Phase::Replanning) => {
                self.try_failed(error)
            }
            (Event::Sent(outcome), Phase::Committing) => {
                if let Some(step) = self.committer.sent(outcome, &retries) {
                    self.follow(now_ms, step);
                }
            }
            (Event::Settled(found), Phase::Committing) => {
                if let Some(step) = self.committer.settled(found, &retries) {
                    self.follow(now_ms, step);
                }
            }
            (Event::ViewsUpdated(views), Phase::UpdatingViews(ending)) => {
                self.views_updated(ending.clone(), views)
            }
            (Event::Failed(error), Phase::UpdatingViews(_)) => self.views_failed(error),
            (Event::Swept, Phase::Sweeping) => self.phase = Phase::Over,
            (_, phase) => tracing::debug!(job = %self.id, ?phase, "an answer was not awaited"),
        }
        self.advance(now_ms);
    }

    /// Stops the job. A commit that has been sent is settled first.
    pub(crate) fn cancel(&mut self, now_ms: u64) {
        self.stop.get_or_insert(JobState::Cancelled.into());
        self.advance(now_ms);
    }

    /// While the job is paused, its workers go on and no commit is sent, except one whose outcome is in doubt.
    pub(crate) fn set_paused(&mut self, now_ms: u64, is_paused: bool) {
        if std::mem::replace(&mut self.is_paused, is_paused) != is_paused {
            self.advance(now_ms);
        }
    }

    /// Whether a commit may be on its way to the table.
    pub(crate) fn is_sending(&self) -> bool {
        matches!(self.phase, Phase::Committing)
    }

    pub(crate) fn is_waiting_out_an_outage(&self) -> bool {
        self.outages > 0 || (self.is_sending() && self.committer.status_checks() >= 2)
    }

    pub(crate) fn take_effects(&mut self) -> Vec<Effect> {
        std::mem::take(&mut self.effects)
    }

    /// Moves what the job has counted since the last call into `totals`.
    pub(crate) fn drain_counts(&mut self, totals: &mut BTreeMap<Counter, u64>) {
        for (counter, amount) in self.counts.drain(..) {
            *totals.entry(counter).or_default() += amount;
        }
    }

    pub(crate) fn ending(&self) -> Option<&Ending> {
        if matches!(self.phase, Phase::Over) { self.progress.ending.as_ref() } else { None }
    }

    fn limits(&self) -> Limits {
        self.plan.limits.unwrap_or_default()
    }

    fn advance(&mut self, now_ms: u64) {
        let failed_proof = self.progress.committed.as_ref().and_then(|tally| tally.proof_failure.as_ref());
        if let Some(cause) = failed_proof
            && self.stop.is_none()
            && self.limits().stops_at_proof
        {
            self.stop = Some(self.failure(cause));
        }
        self.add_merges();
        if matches!(self.phase, Phase::Idle) {
            self.batch.clear();
            match self.outcome_if_done() {
                None if let Some(pass) = self.due_pass() => {
                    self.phase = Phase::Replanning;
                    self.effects.push(Effect::PlanNextPass(pass, self.findings()));
                }
                Some(ending) => self.update_views_and_end(ending),
                None => self.commit_if_due(now_ms),
            }
        }
        if matches!(self.phase, Phase::Ending) && self.live.is_empty() {
            self.sweep();
        }
    }

    fn proof_failed(&mut self, cause: &str) {
        self.progress.committed.get_or_insert_default().proof_failure.get_or_insert_with(|| cause.to_owned());
        self.counts.push((Counter::ProofFailure, 1));
    }

    /// Whether the job must commit new source files even if no group is left to commit.
    fn has_new_sources(&self) -> bool {
        self.commits.is_empty()
            && self.plan.new_sources.as_ref().is_some_and(|new_sources| new_sources.is_due)
    }

    /// Returns the pass to plan now. A compaction ends with a pass that commits nothing, since the next would be the same.
    fn due_pass(&self) -> Option<Pass> {
        let is_unconditional = |pass: &Pass| matches!(pass.kind(), PassKind::NextStep | PassKind::Purge);
        let is_due = |pass: &Pass| is_unconditional(pass) || self.commits.len() as u64 > pass.earlier_commits;
        self.plan.next_pass.filter(|pass| self.units.is_empty() && is_due(pass))
    }

    /// Goes on under the rules of the next pass. The job's facts still describe the table before the first.
    fn start_next_pass(&mut self, plan: PlanRecord, groups: Vec<StoredGroup>) {
        let (mut facts, later) =
            (self.plan.facts.take().unwrap_or_default(), plan.facts.clone().unwrap_or_default());
        facts.groups += later.groups;
        if later.ages.is_some() {
            (facts.unfinished, facts.skipped) = (later.unfinished, later.skipped);
        }
        // After a merge of logs, a rollback can still undo the clustering.
        if later.groups > 0 && self.plan.next_pass.is_some_and(|pass| pass.kind() == PassKind::AfterLogs) {
            facts.is_irreversible = later.is_irreversible;
        }
        let next_pass =
            plan.next_pass.map(|pass| Pass { earlier_commits: self.commits.len() as u64, ..pass });
        self.plan = PlanRecord { facts: Some(facts), next_pass, ..plan };
        for group in groups {
            self.add_planned(group, 0);
        }
        (self.phase, self.outages) = (Phase::Idle, 0);
    }

    /// Returns how the job ends, if nothing is left to commit or it has been told to stop.
    fn outcome_if_done(&self) -> Option<Ending> {
        match (self.units.is_empty(), self.given_up.first()) {
            _ if self.due_pass().is_some() => self.stop.clone(),
            // A cancel that came after the last commit changes nothing.
            (true, _) if !self.commits.is_empty() => Some(JobState::Committed.into()),
            _ if self.stop.is_some() => self.stop.clone(),
            (true, _) if self.has_new_sources() || !self.edits().is_empty() => None,
            (true, Some(GivenUp { partition, reason })) => {
                Some(self.failure(format!("no group could be committed; in {partition}: {reason}")))
            }
            (true, None) => Some(JobState::NothingToDo.into()),
            (false, _) => None,
        }
    }

    fn failure(&self, cause: impl std::fmt::Display) -> Ending {
        let message = match self.commits.len() {
            0 => format!("{cause}. The table is unchanged"),
            count => format!("{cause}. The table keeps the batches that the job had committed ({count})"),
        };
        Ending::with_error(JobState::Failed, message)
    }

    /// Drops every unit, except those of a commit in doubt.
    fn end(&mut self, ending: Ending) {
        self.progress.ending = Some(ending);
        self.phase = Phase::Ending;
        let dropped: Vec<_> =
            self.units.keys().rev().filter(|id| !self.batch.contains(id)).copied().collect();
        for id in dropped {
            self.remove_unit(id);
        }
        self.dirty_partitions.clear();
    }

    /// Deletes the folders of dead attempts again, because a worker or a leader may have been cut off.
    fn sweep(&mut self) {
        let release = self.progress.ending.as_ref().is_some_and(safety::may_release);
        self.effects.push(Effect::Sweep { garbage: Garbage::of(self.attempts.values()), release });
        self.phase = Phase::Sweeping;
    }

    /// Every change of an attempt's state goes through here. A dead attempt's folder is deleted.
    fn set_attempt(&mut self, id: AttemptId, state: AttemptState) {
        let Some(attempt) = self.attempts.get_mut(&id) else { return };
        if !safety::may_change(attempt, state, &self.progress) {
            debug_assert!(false, "an attempt went from {:?} to {state:?}", attempt.state());
            return tracing::error!(job = %self.id, attempt = %id, ?state, "internal error: an unsafe change was refused");
        }
        if attempt.state() != state {
            attempt.set_state(state);
            self.changes.attempts.insert(id);
        }
        if state != AttemptState::Revoked {
            self.live.remove(&id);
        }
        if state == AttemptState::Dead && !attempt.writes_nothing && !matches!(self.phase, Phase::Ending) {
            self.effects.push(Effect::DiscardFolder(Garbage::of([&*attempt])));
        }
    }
}
