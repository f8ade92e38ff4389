//! The jobs that need no workers, each of which is one [`Effect::Maintain`], and the second half of a purge.

use sinter_common::{ErrorKind, JobId};
use sinter_formats::Rewritten;
use sinter_proto::{Ending, JobRequest, JobState, MaintenanceReport, MaintenanceStage};

use super::lifecycle::ended_by;
use super::{ActiveJob, FailedTries, Scheduler};
use crate::core::counters::Counter;
use crate::core::{Effect, Event};

/// The table's other stages wait meanwhile, so maintenance does not wait out a long outage.
const MAX_TRIES: u32 = 5;

impl Scheduler {
    pub(super) fn maintenance_stage(&self, id: JobId) -> Option<MaintenanceStage> {
        self.request(id)?.maintenance_stage()
    }

    /// Maintenance cannot be paused once it has begun, so it does not begin on a paused table. A rollback
    /// does, because that is how an operator repairs such a table.
    pub(super) fn waits_for_resume(&self, id: JobId) -> bool {
        self.maintenance_stage(id).is_some_and(|stage| stage != MaintenanceStage::Rollback)
            && self.paused_by(&self.records[&id].table_key).is_some()
    }

    fn maintenance_effect(&self, id: JobId) -> Effect {
        let status = self.records[&id]
            .status
            .as_ref()
            .filter(|_| self.maintenance_stage(id) == Some(MaintenanceStage::Purge));
        let Some((plan, tally)) = status.and_then(|status| status.plan.as_ref().zip(status.tally.as_ref()))
        else {
            return Effect::Maintain;
        };
        Effect::Purge(Rewritten {
            planned_ms: plan.planned_ms,
            snapshot: plan.snapshot,
            failure: tally.given_up.first().map(|group| group.reason.clone()),
            skipped: plan.skipped.first().map(|files| files.reason.clone()),
        })
    }

    /// Returns how a job ends once all its passes are over, unless it is a purge and goes on. From here on a purge has
    /// no journal, so a new leader starts it again.
    pub(super) fn after_plan(&mut self, now_ms: u64, id: JobId, ending: Ending) -> Option<Ending> {
        let request = self.request(id).filter(|_| ending.state().is_success());
        if request.is_some_and(JobRequest::only_reads) {
            return Some(JobState::Done.into());
        } else if request.and_then(JobRequest::maintenance_stage).is_none() {
            return Some(ending);
        } else if self.is_cancelled(id) {
            return Some(JobState::Cancelled.into());
        }
        self.retire(id);
        self.changed_records.insert(id);
        self.journals_to_drop.push(id);
        if self.waits_for_resume(id) {
            self.queue.push_back(id);
            self.start_queued(now_ms);
        } else {
            self.active.insert(id, ActiveJob::Maintaining(FailedTries::default()));
            self.effects.push((id, self.maintenance_effect(id)));
        }
        None
    }

    /// Returns how the job ends, unless it is tried again.
    pub(super) fn step_maintenance(&mut self, now_ms: u64, id: JobId, event: Event) -> Option<Ending> {
        let (is_cancelled, effect) = (self.is_cancelled(id), self.maintenance_effect(id));
        let Some(ActiveJob::Maintaining(tries)) = self.active.get_mut(&id) else { return None };
        let may_retry = tries.count + 1 < self.config.plan_tries.min(MAX_TRIES);
        match event {
            Event::Maintained(report) => Some(self.take_report(now_ms, id, *report)),
            Event::Failed(error) if is_cancelled => Some(ended_by(JobState::Cancelled, &error)),
            Event::Failed(error) if error.kind() == ErrorKind::Unavailable && may_retry => {
                self.effects.extend(tries.retry(id, effect, &error, self.config.outage));
                None
            }
            Event::Failed(error) => Some(ended_by(JobState::Failed, &error)),
            _ => None,
        }
    }

    pub(super) fn take_report(&mut self, now_ms: u64, id: JobId, report: MaintenanceReport) -> Ending {
        let stage = self.maintenance_stage(id).unwrap_or_default().name();
        let deleted = report.total_deleted();
        for (counter, count) in [
            (Counter::DeletedFiles(stage), deleted.files),
            (Counter::DeletedBytes(stage), deleted.bytes),
            (Counter::ExpiredSnapshots, report.expired_snapshots),
            (Counter::ManifestsSaved, report.manifests_before.saturating_sub(report.manifests_after)),
        ] {
            *self.counts.entry(counter).or_default() += count;
        }
        if report.has_work && report.rolled_back.is_some() {
            self.pause_for_rollback(now_ms, &self.records[&id].table_key.clone(), id.to_string());
        }
        let state =
            if report.has_work || report.receipt.is_some() { JobState::Done } else { JobState::NothingToDo };
        if let Some(status) = self.records.get_mut(&id).and_then(|record| record.status.as_mut()) {
            status.upkeep = Some(report);
        }
        state.into()
    }
}
