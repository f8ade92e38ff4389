//! Leases tasks to workers, and handles the ends of their attempts.

use std::sync::Arc;

use sinter_common::units::format_duration;
use sinter_common::{AttemptId, Error, ErrorKind, GroupId, PackedGroup};
use sinter_proto::{AttemptRecord, AttemptState, Failure, Heartbeat, Lease, Report, completion};

use super::{Job, LeaseState, Unit, validate};
use crate::core::counters::{AttemptOutcome, Counter};
use crate::core::worker_pool::Pool;

/// An attempt this many times slower than the job's finished ones gets a speculative duplicate.
const SLOW_FACTOR: u128 = 4;

/// A lease and its group. The task can be large, so it is unpacked into the lease outside any lock.
pub struct Grant(Lease, Arc<PackedGroup>);

impl From<Grant> for Lease {
    fn from(Grant(lease, group): Grant) -> Self {
        Self { task: Some(group.task()), ..lease }
    }
}

impl Job {
    fn is_leasing(&self) -> bool {
        self.stop.is_none() && self.progress.ending.is_none()
    }

    /// Whether any worker could be given a task at once.
    pub(crate) fn has_fresh_task(&self) -> bool {
        self.is_leasing() && !self.fresh.is_empty()
    }

    /// Whether some worker could be given a task, now or after a back-off.
    pub(crate) fn has_task(&self) -> bool {
        self.is_leasing() && !(self.fresh.is_empty() && self.retrying.is_empty() && self.slow.is_empty())
    }

    /// Returns the task that this worker should take. Retries go first, to workers that have not failed them.
    pub(crate) fn waiting_for(&self, now_ms: u64, worker: &String, pool: &Pool) -> Option<GroupId> {
        if !self.is_leasing() {
            return None;
        }
        let may_retry = |id: &&GroupId| {
            let Unit { record, not_before_ms, .. } = &self.units[id];
            *not_before_ms <= now_ms
                && record.failed_on.len() < self.config.attempts.tries as usize
                && !record.failed_permanently_on.contains(worker)
                && !pool.has_better_than(worker, &record.failed_on)
        };
        self.retrying.iter().find(may_retry).or(self.fresh.first()).copied()
    }

    /// Returns a task that runs slowly on another worker, for a speculative attempt.
    pub(crate) fn slow_for(&self, worker: &String) -> Option<GroupId> {
        let is_new_to = |id: &&GroupId| {
            let unit = &self.units[id];
            !unit.record.failed_on.contains(worker)
                && unit.running.iter().all(|attempt| self.attempts[attempt].worker != *worker)
        };
        if self.is_leasing() { self.slow.iter().find(is_new_to).copied() } else { None }
    }

    /// Starts an attempt, whose id must never have been used.
    pub(crate) fn lease(
        &mut self,
        now_ms: u64,
        unit: GroupId,
        worker: &str,
        request: &str,
        id: AttemptId,
    ) -> Option<Grant> {
        let group = &self.units.get(&unit)?.group;
        let record = AttemptRecord {
            writes_nothing: group.outline.writes_nothing(),
            id: id.to_string(),
            unit: unit.0,
            worker: worker.to_owned(),
            request: request.to_owned(),
            prefix: format!("{}/sinter-{}/{id}/", group.folder, self.id),
            ..AttemptRecord::default()
        };
        self.attempts.insert(id, record);
        self.requests.insert(request.to_owned(), id);
        self.changes.attempts.insert(id);
        self.live.insert(id, LeaseState::new(now_ms, now_ms + self.config.lease_ms));
        self.edit_unit(unit, |unit| unit.running.push(id));
        self.grant(id, worker)
    }

    pub(crate) fn attempt_for(&self, request: &str) -> Option<AttemptId> {
        self.requests.get(request).copied()
    }

    pub(super) fn running(&self, id: AttemptId) -> Option<&AttemptRecord> {
        self.attempts.get(&id).filter(|attempt| attempt.state() == AttemptState::Running)
    }

    pub(crate) fn worker_of(&self, running: AttemptId) -> Option<&str> {
        self.running(running).map(|attempt| &attempt.worker[..])
    }

    /// Returns the lease of a running attempt, if this worker holds it.
    pub(crate) fn grant(&self, id: AttemptId, worker: &str) -> Option<Grant> {
        let attempt = self.running(id).filter(|attempt| attempt.worker == worker)?;
        let lease = Lease {
            job: self.id.to_string(),
            group: attempt.unit,
            attempt: attempt.id.clone(),
            output_prefix: attempt.prefix.clone(),
            ttl_ms: self.config.lease_ms,
            task: None,
            heartbeat_ms: self.config.heartbeat_ms.min(self.config.lease_ms / 4),
        };
        Some(Grant(lease, self.units.get(&GroupId(attempt.unit))?.group.clone()))
    }

    /// Renews a lease, and returns whether the attempt is still wanted. An attempt that is not wanted has the
    /// rest of its lease to stop in.
    pub(crate) fn heartbeat(&mut self, now_ms: u64, id: AttemptId, heartbeat: &Heartbeat) -> bool {
        let is_running = self.running(id).is_some();
        if is_running && let Some(live) = self.live.get_mut(&id) {
            live.deadline_ms = live.deadline_ms.max(now_ms + self.config.lease_ms);
            live.bytes_done = live.bytes_done.max(heartbeat.bytes_done);
            if heartbeat.steps > live.steps {
                live.steps = heartbeat.steps;
                live.progressed_ms = now_ms;
            }
        }
        is_running
    }

    /// Ends an attempt. One report for a task is accepted, and a repeat of it changes nothing.
    pub(crate) fn complete(
        &mut self,
        now_ms: u64,
        id: AttemptId,
        result: completion::Result,
        file: &str,
        pool: &Pool,
    ) {
        match (self.attempts.get(&id).map(AttemptRecord::state), result) {
            (None | Some(AttemptState::Accepted | AttemptState::Committed), _) => {}
            // Its worker may have written more since the folder was last removed.
            (Some(AttemptState::Revoked | AttemptState::Dead), _) => self.set_attempt(id, AttemptState::Dead),
            (_, completion::Result::Report(report)) => self.take_report(now_ms, id, report, file, pool),
            (_, completion::Result::Failure(failure)) => {
                let error = match failure {
                    Failure { is_proof: true, .. } => Error::proof,
                    Failure { retryable: true, .. } => Error::unavailable,
                    _ => Error::invalid,
                };
                self.fail(now_ms, id, AttemptOutcome::Failed, &error(failure.message), pool);
            }
            (_, completion::Result::HandedBack(_)) => _ = self.release(id, AttemptOutcome::HandedBack),
        }
        self.advance(now_ms);
    }

    /// Returns the attempts for which the worker may still be writing.
    pub(crate) fn held_by(&self, worker: &str) -> Vec<AttemptId> {
        self.live.keys().filter(|id| self.attempts[id].worker == worker).copied().collect()
    }

    fn take_report(&mut self, now_ms: u64, id: AttemptId, report: Report, file: &str, pool: &Pool) {
        let attempt = &self.attempts[&id];
        let Some(unit) = self.units.get(&GroupId(attempt.unit)) else { return };
        let checked = validate::check_report(&unit.group.task(), &attempt.prefix, &report);
        if let Err(error) = checked.and_then(|()| self.check_shares(unit, &report)) {
            return self.fail(now_ms, id, AttemptOutcome::Failed, &error, pool);
        }
        let took_ms = self.live.get(&id).map_or(0, |live| now_ms.saturating_sub(live.started_ms));
        self.progress.accepted_ms += took_ms;
        self.progress.accepted_cost += unit.cost();
        let duplicates: Vec<_> = unit.running.iter().filter(|duplicate| **duplicate != id).copied().collect();
        for duplicate in duplicates {
            self.release(duplicate, AttemptOutcome::Revoked);
        }
        self.attempts.entry(id).and_modify(|attempt| attempt.reports = file.to_owned());
        let unit = self.release(id, AttemptOutcome::Accepted);
        self.edit_unit(unit, |unit| unit.accept(id, report));
    }

    /// Ends a running attempt, and returns its unit.
    fn release(&mut self, id: AttemptId, outcome: AttemptOutcome) -> GroupId {
        let unit = GroupId(self.attempts[&id].unit);
        self.set_attempt(id, outcome.state());
        self.counts.push((Counter::Attempt(outcome), 1));
        self.edit_unit(unit, |unit| unit.running.retain(|running| *running != id));
        unit
    }

    fn fail(&mut self, now_ms: u64, id: AttemptId, outcome: AttemptOutcome, error: &Error, pool: &Pool) {
        let unit = self.release(id, outcome);
        let retry = self.config.attempts;
        let worker = self.attempts[&id].worker.clone();
        tracing::info!(job = %self.id, group = unit.0, attempt = %id, worker, cause = %error, "attempt failed");
        self.edit_unit(unit, |Unit { record, not_before_ms, .. }| {
            if !error.is_retryable() {
                record.failed_permanently_on.push(worker.clone());
            }
            record.failed_on.push(worker);
            record.failure = error.to_string();
            *not_before_ms = now_ms + retry.pause_ms(record.failed_on.len() as u32);
        });
        if error.kind() == ErrorKind::Proof {
            self.proof_failed(&error.to_string());
        }
        self.fail_if_exhausted(unit, pool);
    }

    /// Gives up on a waiting unit that has no try left, or no worker on which it could succeed.
    fn fail_if_exhausted(&mut self, id: GroupId, pool: &Pool) {
        if !self.retrying.contains(&id) {
            return;
        }
        let record = &self.units[&id].record;
        let has_used_all_tries = record.failed_on.len() >= self.config.attempts.tries as usize;
        if has_used_all_tries || pool.consists_of(&record.failed_permanently_on) {
            self.unit_failed(id, record.failure.clone());
        }
    }

    /// Expires leases and finds slow attempts. Deadlines move by the time that the leader was suspended.
    pub(crate) fn tick(&mut self, now_ms: u64, suspended_ms: u64, pool: &Pool) {
        let mut overdue = Vec::new();
        for (id, live) in &mut self.live {
            live.deadline_ms += suspended_ms;
            live.progressed_ms += suspended_ms;
            let is_lapsed = live.deadline_ms <= now_ms;
            if is_lapsed || live.progressed_ms + self.config.stall_ms <= now_ms {
                overdue.push((*id, is_lapsed));
            }
        }
        for (id, is_lapsed) in overdue {
            let worker = &self.attempts[&id].worker;
            let (outcome, cause) = match (self.running(id).is_some(), is_lapsed) {
                (true, true) => (AttemptOutcome::Lapsed, format!("the worker {worker} stopped answering")),
                (true, false) => {
                    let limit = format_duration(std::time::Duration::from_millis(self.config.stall_ms));
                    (AttemptOutcome::Stalled, format!("the worker {worker} made no progress for {limit}"))
                }
                // The worker of a revoked attempt has had the rest of its lease to stop writing.
                (false, true) => {
                    self.set_attempt(id, AttemptState::Dead);
                    continue;
                }
                (false, false) => continue,
            };
            self.fail(now_ms, id, outcome, &Error::unavailable(cause), pool);
        }
        for id in self.retrying.clone() {
            self.fail_if_exhausted(id, pool);
        }
        self.slow = self.live.iter().filter_map(|(id, live)| self.slow_unit(now_ms, *id, live)).collect();
        self.advance(now_ms);
    }

    fn slow_unit(&self, now_ms: u64, id: AttemptId, live: &LeaseState) -> Option<GroupId> {
        let elapsed_ms = now_ms.saturating_sub(live.started_ms);
        let unit_id = GroupId(self.running(id)?.unit);
        let unit = self.units.get(&unit_id)?;
        let expected_ms = (u128::from(self.progress.accepted_ms) * u128::from(unit.cost()))
            .checked_div(self.progress.accepted_cost.into())?;
        let is_slow = elapsed_ms >= self.config.slow_ms && u128::from(elapsed_ms) > SLOW_FACTOR * expected_ms;
        let has_spare_try = unit.record.failed_on.len() + 1 < self.config.attempts.tries as usize;
        (is_slow && unit.running.len() == 1 && has_spare_try).then_some(unit_id)
    }
}

impl LeaseState {
    pub(super) fn new(now_ms: u64, deadline_ms: u64) -> Self {
        Self { started_ms: now_ms, deadline_ms, progressed_ms: now_ms, steps: 0, bytes_done: 0 }
    }
}
