//! What a leader remembers of a table between jobs: pauses, breakers, back-offs and the budget's spending.

use std::collections::BTreeMap;

use sinter_common::JobId;
use sinter_proto::{BackOff, Breaker, BytesByWay, JobState, LastWrite, Scope, TableRecord};

use super::{ActiveJob, Scheduler, failure_streaks};
use crate::core::counters::Counter;

pub(crate) const ALL_TABLES: &str = "";
/// A job's status names one of these three as its canceller when the table was stopped.
const PAUSE: &str = "a pause by ";
const BREAKER: &str = "the breaker";
pub(crate) const ROLLBACK: &str = "a rollback";
const MINUTE_MS: u64 = 60_000;
const MAX_DOUBLINGS: u32 = 6;
/// This limits the size of a table's record.
const MAX_BACK_OFFS: usize = 16;

impl Scheduler {
    pub(crate) fn table(&self, key: &str) -> Option<&TableRecord> {
        self.tables.get(key)
    }

    pub(super) fn edit_table(&mut self, key: &str) -> &mut TableRecord {
        self.changed_tables.insert(key.to_owned());
        let new = || TableRecord { key: key.to_owned(), ..TableRecord::default() };
        self.tables.entry(key.to_owned()).or_insert_with(new)
    }

    pub(crate) fn paused_by(&self, key: &str) -> Option<&String> {
        [key, ALL_TABLES].into_iter().find_map(|key| self.tables.get(key)?.paused_by.as_ref())
    }

    pub(crate) fn breaker(&self, now_ms: u64, key: &str) -> Option<&Breaker> {
        let breaker = self.tables.get(key)?.breaker.as_ref();
        breaker.filter(|breaker| breaker.until_ms.is_none_or(|until| now_ms < until))
    }

    pub(crate) fn back_offs(&self, now_ms: u64, key: &str) -> impl Iterator<Item = &BackOff> + use<'_> {
        let back_offs = self.tables.get(key).into_iter().flat_map(|record| &record.back_offs);
        back_offs.filter(move |back_off| back_off.until_ms > now_ms)
    }

    /// Whether a pause or an open breaker forbids policy jobs on the table.
    pub(crate) fn is_stopped(&self, now_ms: u64, key: &str) -> bool {
        self.paused_by(key).is_some() || self.breaker(now_ms, key).is_some()
    }

    pub(super) fn scope(&self, id: JobId) -> Option<&Scope> {
        self.request(id)?.scope.as_ref()
    }

    /// Returns the jobs that have not ended, for one table or for `ALL_TABLES`.
    fn open_on<'a>(&'a self, key: &'a str) -> impl Iterator<Item = JobId> {
        let open = self.queue.iter().chain(self.active.keys()).copied();
        open.filter(move |id| key == ALL_TABLES || self.records[id].table_key == key)
    }

    /// Returns each table's active job, or else one of its queued jobs.
    pub(crate) fn open_jobs(&self) -> BTreeMap<String, JobId> {
        self.open_on(ALL_TABLES).map(|id| (self.records[&id].table_key.clone(), id)).collect()
    }

    pub(crate) fn table_key(&self, id: JobId) -> Option<&str> {
        self.records.get(&id).map(|record| &record.table_key[..])
    }

    /// Cancels the table's policy job, and keeps its other jobs from starting a commit.
    pub fn pause(&mut self, now_ms: u64, key: &str, who: &str) {
        self.edit_table(key).paused_by.get_or_insert_with(|| who.to_owned());
        self.cancel_policy_jobs(now_ms, key, &format!("{PAUSE}{who}"));
        self.apply_pauses(now_ms);
    }

    /// Pauses the table once for each rollback. `job` is the rollback's own job.
    pub(crate) fn pause_for_rollback(&mut self, now_ms: u64, key: &str, job: String) {
        if self.table(key).is_none_or(|record| record.rollback.as_ref() != Some(&job)) {
            self.note_rollback(key, job);
            self.pause(now_ms, key, ROLLBACK);
        }
    }

    /// Records a rollback as seen, so that it will not pause the table from now on.
    pub(crate) fn note_rollback(&mut self, key: &str, job: String) {
        self.edit_table(key).rollback = Some(job);
    }

    pub(crate) fn remember_writes(&mut self, key: &str, writes: Vec<LastWrite>) {
        if self.table(key).map_or(&[][..], |record| &record.last_writes) != writes {
            self.edit_table(key).last_writes = writes;
        }
    }

    /// A new table with a dropped table's name starts with a canary, and without the old one's failures.
    /// A pause and a breaker stay, because a listing may also miss a table that is still there.
    pub(crate) fn forget_dropped(&mut self, key: &str) {
        let Some(TableRecord { paused_by, breaker, rollback, .. }) = self.table(key).cloned() else { return };
        *self.edit_table(key) =
            TableRecord { key: key.to_owned(), paused_by, breaker, rollback, ..TableRecord::default() };
    }

    /// Ends a pause and, for one table, closes its breaker.
    pub fn resume(&mut self, now_ms: u64, key: &str) {
        let record = self.edit_table(key);
        record.paused_by = None;
        record.breaker = None;
        record.failures_in_a_row = 0;
        record.back_offs.clear();
        record.streaks.clear();
        // The table may have been repaired from outside the cluster.
        if record.damage.is_some() {
            record.stages.remove("verify");
        }
        for stage in record.stages.values_mut() {
            stage.retry_ms = 0;
            stage.failures_in_a_row = 0;
        }
        self.apply_pauses(now_ms);
        self.start_queued(now_ms);
    }

    fn apply_pauses(&mut self, now_ms: u64) {
        for id in Vec::from_iter(self.active.keys().copied()) {
            let is_paused = self.paused_by(&self.records[&id].table_key).is_some();
            if let Some(ActiveJob::Running { job, .. }) = self.active.get_mut(&id) {
                job.set_paused(now_ms, is_paused);
            }
        }
    }

    pub(super) fn cancel_policy_jobs(&mut self, now_ms: u64, key: &str, who: &str) {
        let jobs: Vec<_> = self.open_on(key).filter(|id| self.scope(*id).is_some()).collect();
        for id in jobs {
            self.cancel(now_ms, id, who);
        }
    }

    /// Whether a commit may be on its way to the table, or a maintenance stage may be deleting.
    pub fn is_sending(&self, key: &str) -> bool {
        self.open_on(key).any(|id| match self.active.get(&id) {
            Some(ActiveJob::Running { job, .. }) => job.is_sending(),
            Some(ActiveJob::Resuming(journal, _)) => journal.progress.intent.is_some(),
            Some(ActiveJob::Maintaining(_)) => true,
            Some(ActiveJob::Planning(_)) | None => false,
        })
    }

    /// Opens the breaker of the job's table. Without `back_off_ms`, it stays open until an operator resumes.
    pub(crate) fn trip(&mut self, now_ms: u64, job: JobId, reason: String, back_off_ms: Option<u64>) {
        let Some(record) = self.records.get(&job) else { return };
        let key = record.table_key.clone();
        // An open breaker is replaced only where it has a time limit and the new one has none.
        if self.breaker(now_ms, &key).is_some_and(|open| open.until_ms.is_none() || back_off_ms.is_some()) {
            return;
        }
        let table = record.status.as_ref().map(|status| &status.table);
        tracing::warn!(%job, table, cause = reason, "breaker tripped");
        *self.counts.entry(Counter::Trip).or_default() += 1;
        let record = self.edit_table(&key);
        let until_ms =
            back_off_ms.map(|first_ms| next_back_off(&mut record.failures_in_a_row, now_ms, first_ms));
        record.breaker = Some(Breaker { reason, at_ms: now_ms, until_ms });
        record.successes = 0;
        self.cancel_policy_jobs(now_ms, &key, BREAKER);
    }

    /// Updates a table's record after one of its policy jobs has ended.
    pub(super) fn record_outcome(&mut self, now_ms: u64, id: JobId) {
        let Some(record) = self.records.get_mut(&id) else { return };
        let key = record.table_key.clone();
        let Some(status) = &mut record.status else { return };
        let Some(request) = &mut status.request else { return };
        let stage = request.stage_name();
        let is_maintenance = request.stage.as_ref().is_some_and(|stage| stage.options().is_none());
        let Some(scope) = &mut request.scope else { return };
        let partitions = std::mem::take(&mut scope.partitions);
        let back_off_ms = scope.back_off_ms;
        let (state, tally) = (status.state(), status.tally.clone().unwrap_or_default());
        let failure = failure_streaks::failure_of(status);
        let reason = match (&status.error, &status.cancelled_by) {
            (Some(fault), _) => format!("its last job failed: {}", fault.message),
            (_, Some(who)) => format!("its last job was cancelled by {who}"),
            _ => "its last job achieved nothing".to_owned(),
        };
        // The table may have been resumed before the job could end.
        let canceller = status.cancelled_by.as_deref().unwrap_or_default();
        let was_stopped = canceller.starts_with(PAUSE) || [BREAKER, ROLLBACK].contains(&canceller);
        if let Some(cause) = tally.proof_failure {
            self.trip(now_ms, id, format!("a proof failed: {cause}"), None);
        }
        let is_stopped = self.is_stopped(now_ms, &key);
        let record = self.edit_table(&key);
        if tally.duplicate_keys.is_some() && !tally.commits.is_empty() {
            record.duplicate_keys = tally.duplicate_keys;
        }
        if is_stopped || was_stopped {
            return;
        }
        match failure {
            Some(cause) => failure_streaks::add_failure(&mut record.streaks, stage, &partitions, &cause),
            None if state.is_success() => {
                failure_streaks::add_success(&mut record.streaks, stage, &partitions)
            }
            None => {}
        }
        let last = record.stages.entry(stage.to_owned()).or_default();
        last.ended_ms = now_ms;
        if is_maintenance && !state.is_success() {
            last.error = Some(reason);
            last.retry_ms = next_back_off(&mut last.failures_in_a_row, now_ms, back_off_ms);
            return;
        }
        last.error = None;
        last.failures_in_a_row = 0;
        if is_maintenance {
            return;
        }
        let overlaps = |back_off: &BackOff| {
            back_off.partitions == partitions
                || back_off.partitions.iter().any(|key| partitions.contains(key))
        };
        if state == JobState::Committed {
            // The canary must rewrite data. After it, any committed group advances the roll-out.
            let has_rewritten = tally.bytes_by_way.is_some_and(|bytes| bytes != BytesByWay::default());
            if has_rewritten || (record.successes > 0 && tally.groups_committed > 0) {
                record.successes += 1;
            }
            record.failures_in_a_row = 0;
            if tally.given_up.is_empty() {
                record.back_offs.retain(|back_off| !overlaps(back_off));
            }
        } else {
            let earlier = record.back_offs.iter().filter(|back_off| overlaps(back_off));
            let mut failures_in_a_row = earlier.map(|back_off| back_off.failures_in_a_row).max().unwrap_or(0);
            record.back_offs.retain(|back_off| back_off.until_ms > now_ms || !overlaps(back_off));
            let until_ms = next_back_off(&mut failures_in_a_row, now_ms, back_off_ms);
            record.back_offs.insert(0, BackOff { partitions, until_ms, reason, failures_in_a_row });
            record.back_offs.truncate(MAX_BACK_OFFS);
        }
    }

    pub(super) fn charge_budget(&mut self, now_ms: u64, bytes: u64) {
        let minute = now_ms / MINUTE_MS;
        let spent = &mut self.edit_table(ALL_TABLES).spent;
        spent.retain(|then, _| then + 60 >= minute);
        *spent.entry(minute).or_default() += bytes;
    }

    /// Returns how many policy jobs count against the budget, and the input that the last hour's jobs took or
    /// may still take. A job that waits out an outage does not count.
    pub(crate) fn policy_load(&self, now_ms: u64) -> (u64, u64) {
        let spent = self.tables.get(ALL_TABLES).into_iter().flat_map(|record| &record.spent);
        let mut bytes =
            spent.filter(|(then, _)| *then + 60 >= now_ms / MINUTE_MS).map(|(_, bytes)| bytes).sum();
        let mut jobs = 0;
        for id in self.open_on(ALL_TABLES).filter(|id| self.scope(*id).is_some()) {
            let is_in_outage = match self.active.get(&id) {
                Some(ActiveJob::Planning(tries) | ActiveJob::Maintaining(tries)) => tries.count > 0,
                Some(ActiveJob::Resuming(_, tries)) => tries.count > 0,
                Some(ActiveJob::Running { job, .. }) => job.is_waiting_out_an_outage(),
                None => false,
            };
            if is_in_outage {
                continue;
            }
            jobs += 1;
            if matches!(self.active.get(&id), None | Some(ActiveJob::Planning(_))) {
                let max_bytes =
                    self.request(id).and_then(|request| request.stage.as_ref()?.options()?.max_bytes);
                bytes = max_bytes.unwrap_or(0).saturating_add(bytes);
            }
        }
        (jobs, bytes)
    }
}

/// Counts one more failure in a row, and returns when its exponential back-off ends.
fn next_back_off(failures_in_a_row: &mut u32, now_ms: u64, first_ms: u64) -> u64 {
    let wait_ms = first_ms.saturating_mul(1 << (*failures_in_a_row).min(MAX_DOUBLINGS));
    *failures_in_a_row = failures_in_a_row.saturating_add(1);
    now_ms.saturating_add(wait_ms)
}
