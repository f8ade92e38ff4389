//! A job as a state machine. It does no I/O and reads no clock: time and ids come in as arguments,
//! and what must be done goes out as [`Effect`]s.
//!
//! ```text
//! Rewriting -> Preparing -> Sending -> Ended
//!     ^          |    ^       |  ^
//!     |          v    |       v  |
//!     +---- Replanning +--- Settling
//! ```
//!
//! Files are deleted only when no commit can name them: never while one is being sent or settled.

mod audit;
mod commit;
mod leases;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;
use sinter_common::{AttemptId, Error, Group, GroupId, JobId, Rewrite};
use sinter_formats::{CommitOutcome, Conflict, Intent, Retry, Settlement};
use sinter_proto::{BytesByWay, Report};

/// The bounds on every retry.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// How long a lease lasts without a heartbeat.
    pub lease_ms: u64,
    /// Attempts at one task.
    pub attempts: Retry,
    /// How often a group in conflict is planned again.
    pub replans: u32,
    /// Commits that may lose their race.
    pub commit: Retry,
    /// Looks at the history for a commit whose outcome is unknown.
    pub settle: Retry,
    /// Whether the job goes on without a group whose attempts all failed.
    pub keep_going: bool,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            lease_ms: 30_000,
            attempts: Retry { tries: 3, first_ms: 200, most_ms: 10_000 },
            replans: 3,
            commit: Retry { tries: 40, first_ms: 20, most_ms: 2000 },
            settle: Retry { tries: 10, first_ms: 100, most_ms: 10_000 },
            keep_going: false,
        }
    }
}

/// What the outside world tells a job. Most answer an [`Effect`].
#[derive(Debug)]
pub enum Event {
    /// Time has passed.
    Tick,
    /// The user wants the job stopped.
    Cancel,
    /// A commit is ready, on a head that no group conflicts with.
    Prepared(Intent),
    /// These groups do not fit the head.
    Conflicts(Vec<Conflict>),
    /// For each group that was in conflict, the groups that take its place.
    Replanned(Vec<(GroupId, Vec<Group>)>),
    /// Preparing or planning again failed.
    Failed(Error),
    /// The catalog's answer to the commit.
    Sent(CommitOutcome),
    /// What the history says, if it could be read.
    Settled(Result<Settlement, Error>),
}

/// What a job wants done, in order.
#[derive(Debug)]
pub enum Effect {
    /// Wait for up to this many milliseconds before the next effect.
    Pause(u64),
    /// Load the head, check these against it, and stage a commit.
    Prepare(Vec<Rewrite>),
    /// Plan these groups again from the head.
    Replan(Vec<(GroupId, Arc<Group>)>),
    /// Send the prepared commit. Its intent is already part of the job's state.
    Send,
    /// Look for this commit in the history.
    Settle(Intent),
    /// The prepared commit can never land: delete its metadata.
    DiscardPrepared,
    /// Delete a dead attempt's folder.
    DiscardFolder(String),
    /// Delete an output that was merged into another.
    DiscardFile(String),
}

/// How a job ended.
#[derive(Clone, Debug, Eq, PartialEq)]
pub enum Outcome {
    /// With the id of the new snapshot.
    Committed(i64),
    /// No group was planned, or other writers removed all their inputs.
    NothingToDo,
    /// The table is unchanged.
    Cancelled,
    /// The table is unchanged.
    Failed(Error),
    /// The commit of this snapshot may have landed, so all its files were kept.
    InDoubt(i64, Error),
}

/// A group that was left out of the commit.
#[derive(Clone, Debug, Eq, PartialEq, Serialize)]
pub struct GivenUp {
    /// Its partition.
    pub partition: String,
    /// Its last failure or conflict.
    pub reason: String,
}

/// Rows through the groups that were rewritten.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq, Serialize)]
pub struct Rows {
    /// In the inputs.
    pub read: u64,
    /// Of those, removed by deletes.
    pub deleted: u64,
    /// Read back from the outputs.
    pub written: u64,
}

/// What a job has done so far.
#[derive(Clone, Debug, Default)]
pub struct Tally {
    /// Groups with an accepted report.
    pub groups_done: u64,
    /// Times that a group was planned again.
    pub replans: u64,
    /// Leases granted.
    pub attempts: u64,
    /// Input bytes of all groups.
    pub bytes_total: u64,
    /// Of those, rewritten.
    pub bytes_done: u64,
    /// Of the groups that are done.
    pub rows: Rows,
    /// Likewise.
    pub bytes_by_way: BytesByWay,
    /// Groups that will not be committed.
    pub given_up: Vec<GivenUp>,
}

/// One compaction, from its plan to its end.
pub struct Job {
    id: JobId,
    limits: Limits,
    phase: Phase,
    units: BTreeMap<GroupId, Unit>,
    attempts: BTreeMap<AttemptId, Attempt>,
    next_group: u32,
    replans: u64,
    commit_tries: u32,
    /// Times that the store or the catalog could not be reached for a commit.
    errors: u32,
    is_cancelled: bool,
    given_up: Vec<GivenUp>,
    effects: Vec<Effect>,
}

#[derive(Debug)]
enum Phase {
    Rewriting,
    Preparing,
    Replanning,
    /// `looks` counts the times that this commit has been looked for: it is in doubt if any.
    Sending {
        intent: Intent,
        looks: u32,
    },
    Settling {
        intent: Intent,
        looks: u32,
        cause: Error,
    },
    Ended(Outcome),
}

/// A task to be done: a planned group, or a merge of other units' undersized outputs.
struct Unit {
    group: Arc<Group>,
    /// For a merge, the units whose outputs it reads.
    members: Vec<GroupId>,
    /// Whether a merge has taken up this unit's outputs, or tried to.
    is_merged: bool,
    replans: u32,
    failures: u32,
    state: UnitState,
}

enum UnitState {
    Waiting { not_before_ms: u64 },
    Leased(AttemptId),
    Reported(AttemptId, Report),
}

struct Attempt {
    unit: GroupId,
    prefix: String,
    deadline_ms: u64,
    bytes_done: u64,
    state: AttemptState,
}

#[derive(Clone, Copy, Eq, PartialEq)]
enum AttemptState {
    Running,
    /// No longer wanted, but its worker may still be writing.
    Revoked,
    Accepted,
    /// Nothing will ever refer to its files.
    Dead,
}

impl Job {
    /// A job with all its groups waiting for workers.
    pub fn new(id: JobId, groups: Vec<Group>, limits: Limits) -> Self {
        let mut job = Self {
            id,
            limits,
            phase: Phase::Rewriting,
            units: BTreeMap::new(),
            attempts: BTreeMap::new(),
            next_group: 0,
            replans: 0,
            commit_tries: 0,
            errors: 0,
            is_cancelled: false,
            given_up: Vec::new(),
            effects: Vec::new(),
        };
        groups.into_iter().for_each(|group| job.add_unit(group, Vec::new(), 0));
        job.advance();
        job
    }

    /// Takes in one event. An answer that the job is not waiting for is ignored.
    pub fn step(&mut self, now_ms: u64, event: Event) {
        match (event, &self.phase) {
            (Event::Tick, _) => self.expire_leases(now_ms),
            (Event::Cancel, _) => self.is_cancelled = true,
            (Event::Prepared(intent), Phase::Preparing) => self.prepared(intent),
            (Event::Conflicts(conflicts), Phase::Preparing) => self.conflicts(conflicts),
            (Event::Replanned(groups), Phase::Replanning) => self.replanned(groups),
            (Event::Failed(error), Phase::Preparing | Phase::Replanning) => self.head_failed(error),
            (Event::Sent(outcome), Phase::Sending { intent, looks }) => {
                self.sent(intent.clone(), *looks, outcome)
            }
            (Event::Settled(found), Phase::Settling { intent, looks, cause }) => {
                self.settled(intent.clone(), *looks, cause.clone(), found)
            }
            _ => {}
        }
        self.advance();
    }

    /// The effects that have come up since the last call.
    pub fn take_effects(&mut self) -> Vec<Effect> {
        std::mem::take(&mut self.effects)
    }

    /// `None` while the job is at work.
    pub fn outcome(&self) -> Option<&Outcome> {
        if let Phase::Ended(outcome) = &self.phase { Some(outcome) } else { None }
    }

    /// Whether the job has ended, and has no more effects and no worker to wait for.
    pub fn is_over(&self) -> bool {
        self.outcome().is_some()
            && self.effects.is_empty()
            && self.attempts.values().all(|attempt| attempt.state != AttemptState::Revoked)
    }

    /// Whether the user has asked it to stop.
    pub fn is_cancelled(&self) -> bool {
        self.is_cancelled
    }

    /// Its progress. Merges count as work, but their rows are not counted twice.
    pub fn tally(&self) -> Tally {
        let mut tally = Tally {
            replans: self.replans,
            attempts: self.attempts.len() as u64,
            given_up: self.given_up.clone(),
            ..Tally::default()
        };
        for unit in self.units.values() {
            let bytes = unit.group.task.input_bytes();
            tally.bytes_total += bytes;
            tally.bytes_done += match &unit.state {
                UnitState::Waiting { .. } => 0,
                UnitState::Leased(attempt) => self.attempts[attempt].bytes_done.min(bytes),
                UnitState::Reported(..) => bytes,
            };
            if let (Some(report), true) = (unit.report(), unit.members.is_empty()) {
                tally.groups_done += 1;
                tally.rows.read += report.inputs.iter().map(|input| input.read).sum::<u64>();
                tally.rows.deleted += report.inputs.iter().map(|input| input.deleted).sum::<u64>();
                tally.rows.written += report.outputs.iter().map(|output| output.rows).sum::<u64>();
                tally.bytes_by_way += report.bytes_by_way.unwrap_or_default();
            }
        }
        tally
    }

    fn add_unit(&mut self, group: Group, members: Vec<GroupId>, replans: u32) {
        let state = UnitState::Waiting { not_before_ms: 0 };
        self.units.insert(
            GroupId(self.next_group),
            Unit { group: Arc::new(group), members, is_merged: false, replans, failures: 0, state },
        );
        self.next_group += 1;
    }

    /// Drops a unit with its files, and any merge that read them.
    fn remove_unit(&mut self, id: GroupId) -> Option<Unit> {
        let unit = self.units.remove(&id)?;
        match unit.state {
            UnitState::Waiting { .. } => {}
            UnitState::Leased(attempt) => self.set_attempt(attempt, AttemptState::Revoked),
            UnitState::Reported(attempt, _) => self.set_attempt(attempt, AttemptState::Dead),
        }
        let merge = unit
            .is_merged
            .then(|| self.units.iter().find(|(_, merge)| merge.members.contains(&id)))
            .flatten();
        for member in merge
            .map(|(id, _)| *id)
            .and_then(|merge| self.remove_unit(merge))
            .into_iter()
            .flat_map(|merge| merge.members)
        {
            self.units.entry(member).and_modify(|member| member.is_merged = false);
        }
        Some(unit)
    }

    fn set_attempt(&mut self, id: AttemptId, state: AttemptState) {
        let Some(attempt) = self.attempts.get_mut(&id) else { return };
        attempt.state = state;
        if state == AttemptState::Dead {
            self.effects.push(Effect::DiscardFolder(attempt.prefix.clone()));
        }
    }

    /// Ends the job with the table unchanged, and removes all that it wrote.
    fn abandon(&mut self, outcome: Outcome) {
        while let Some((&id, _)) = self.units.last_key_value() {
            self.remove_unit(id);
        }
        self.phase = Phase::Ended(outcome);
    }
}

impl Unit {
    fn report(&self) -> Option<&Report> {
        if let UnitState::Reported(_, report) = &self.state { Some(report) } else { None }
    }
}
