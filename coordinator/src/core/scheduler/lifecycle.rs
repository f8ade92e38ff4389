//! A job's life: submission, queueing, planning or resuming, ending, and removal from the records.

use sinter_common::{Error, ErrorKind, JobId, Result};
use sinter_proto::job_request::Stage as RequestedStage;
use sinter_proto::{
    Ending, Fault, JobRecord, JobRequest, JobState, JobStatus, MaintenanceReport, MaintenanceStage, Retry,
};

use super::tables::ROLLBACK;
use super::{ActiveJob, FailedTries, Scheduler, ended_ms};
use crate::core::counters::Counter;
use crate::core::job::Job;
use crate::core::{Effect, Event, safety};
use crate::planner::validate;

/// This limits what a runaway script can put into etcd.
const MAX_QUEUED: usize = 10_000;

/// Returns the parts in which two requests with the same id must agree, apart from their table.
fn identity(request: &JobRequest) -> impl PartialEq + use<> {
    let stage = request.stage.clone().map(|mut stage| {
        if let RequestedStage::Compact(options) | RequestedStage::CompactDeletes(options) = &mut stage {
            options.sources.clear();
        }
        stage
    });
    (stage, request.table.as_ref().and_then(|table| table.branch.clone()))
}

impl Scheduler {
    /// Queues a job, unless its id is known. `table_key` is the same for every name of the table.
    pub fn submit(
        &mut self,
        now_ms: u64,
        request: JobRequest,
        table_key: String,
        who: &str,
    ) -> Result<JobId> {
        let id: JobId = request.id.parse()?;
        validate::check_job(&request)?;
        if let Some(known) = self.records.get(&id) {
            let earlier = known.status.as_ref().and_then(|status| status.request.as_ref());
            return match known.table_key == table_key && earlier.map(identity) == Some(identity(&request)) {
                true => Ok(id),
                false => Err(Error::usage(format!(
                    "the job {id} exists, with another table or other settings; give each job an id of its own"
                ))),
            };
        }
        if self.queue.len() >= MAX_QUEUED {
            return Err(Error::invalid(format!(
                "{MAX_QUEUED} jobs are waiting; cancel some, or add workers"
            )));
        }
        if request.maintenance_stage() == Some(MaintenanceStage::Rollback) {
            self.cancel_policy_jobs(now_ms, &table_key, ROLLBACK);
        }
        let status = JobStatus {
            table: request.table.as_ref().map(ToString::to_string).unwrap_or_default(),
            request: Some(JobRequest { id: id.to_string(), ..request }),
            requested_by: who.to_owned(),
            submitted_ms: now_ms,
            ..JobStatus::default()
        };
        tracing::info!(job = %id, table = status.table, "job submitted");
        self.records.insert(id, JobRecord { status: Some(status), number: self.next_number, table_key });
        self.next_number += 1;
        self.changed_records.insert(id);
        self.queue.push_back(id);
        self.start_queued(now_ms);
        Ok(id)
    }

    pub fn cancel(&mut self, now_ms: u64, id: JobId, who: &str) {
        let status = self.records.get_mut(&id).and_then(|record| record.status.as_mut());
        let Some(status) = status else { return };
        if status.ended_ms.is_some() || status.cancelled_by.is_some() {
            return;
        }
        status.cancelled_by = Some(who.to_owned());
        self.changed_records.insert(id);
        match self.active.get_mut(&id) {
            Some(ActiveJob::Running { job, .. }) => job.cancel(now_ms),
            Some(_) => {}
            None => return self.start_queued(now_ms),
        }
        self.effects.push((id, Effect::Interrupt));
    }

    pub(super) fn is_cancelled(&self, id: JobId) -> bool {
        self.records[&id].status.as_ref().is_some_and(|status| status.cancelled_by.is_some())
    }

    /// Starts each waiting job whose table is free, while there is room.
    pub(super) fn start_queued(&mut self, now_ms: u64) {
        for id in std::mem::take(&mut self.queue) {
            let is_same_table = |other: &JobId| self.records[other].table_key == self.records[&id].table_key;
            if self.is_cancelled(id) {
                self.close(now_ms, id, JobState::Cancelled.into());
            } else if self.waits_for_resume(id)
                || self.active.len() >= self.config.max_jobs
                || self.active.keys().any(is_same_table)
            {
                self.queue.push_back(id);
            } else if !self.request(id).is_none_or(JobRequest::has_plan) {
                self.active.insert(id, ActiveJob::Maintaining(FailedTries::default()));
                self.effects.push((id, Effect::Maintain));
            } else {
                self.active.insert(id, ActiveJob::Planning(FailedTries::default()));
                self.effects.push((id, Effect::Plan));
            }
        }
    }

    pub fn step(&mut self, now_ms: u64, id: JobId, event: Event) {
        let ending = match (self.active.get_mut(&id), event) {
            (None, _) => None,
            (Some(ActiveJob::Running { job, .. }), event) => {
                job.step(now_ms, event);
                job.ending().cloned().and_then(|ending| self.after_plan(now_ms, id, ending))
            }
            (Some(_), Event::StageOff) => {
                Some(self.take_report(now_ms, id, MaintenanceReport { is_off: true, ..Default::default() }))
            }
            (Some(ActiveJob::Planning(_)), event) => self.step_planning(now_ms, id, event),
            (Some(ActiveJob::Maintaining(_)), event) => self.step_maintenance(now_ms, id, event),
            (Some(ActiveJob::Resuming(..)), event) => self.step_resuming(now_ms, id, event),
        };
        if let Some(ending) = ending {
            self.close(now_ms, id, ending);
            self.start_queued(now_ms);
        }
    }

    /// A pause or a trip cancels a policy's job, but the leader that stored it may have died before it
    /// stored the cancellation.
    fn must_stop(&self, now_ms: u64, id: JobId) -> bool {
        let is_policy_job = self.scope(id).is_some();
        self.is_cancelled(id) || (is_policy_job && self.is_stopped(now_ms, &self.records[&id].table_key))
    }

    fn step_planning(&mut self, now_ms: u64, id: JobId, event: Event) -> Option<Ending> {
        if self.must_stop(now_ms, id) {
            return Some(JobState::Cancelled.into());
        }
        let Some(ActiveJob::Planning(tries)) = self.active.get_mut(&id) else { return None };
        let may_retry = tries.count + 1 < self.config.plan_tries;
        match event {
            Event::Planned(plan, groups) => {
                let plan = *plan;
                tracing::info!(job = %id, groups = groups.len(), "job planned");
                if self.scope(id).is_some() {
                    self.charge_budget(now_ms, groups.iter().map(|stored| stored.group.inputs.bytes).sum());
                }
                self.run(now_ms, id, Job::new(id, self.config, now_ms, plan, groups), 0);
            }
            Event::Failed(error) if error.kind() == ErrorKind::Unavailable && may_retry => {
                self.effects.extend(tries.retry(id, Effect::Plan, &error, self.config.outage));
            }
            Event::Failed(error) => return Some(ended_by(JobState::Failed, &error)),
            _ => {}
        }
        None
    }

    fn step_resuming(&mut self, now_ms: u64, id: JobId, event: Event) -> Option<Ending> {
        let Some(ActiveJob::Resuming(journal, tries)) = self.active.get_mut(&id) else { return None };
        let journal = journal.clone();
        match event {
            Event::Resumed(files) => match Job::restore(id, self.config, now_ms, &journal, files) {
                Ok(job) => {
                    tracing::info!(job = %id, "job resumed");
                    self.run(now_ms, id, job, journal.entries);
                }
                Err(error) => return Some(journal.ending_after(error)),
            },
            Event::Failed(error) => {
                // Any other error may come from this coordinator's configuration, and another may take over.
                let is_lasting = matches!(
                    error.kind(),
                    ErrorKind::NotFound | ErrorKind::Unreadable | ErrorKind::Proof | ErrorKind::Internal
                );
                if is_lasting || tries.count + 1 >= self.config.outage.tries {
                    return Some(journal.ending_after(error));
                }
                self.effects.extend(tries.retry(id, Effect::Resume(journal), &error, self.config.outage));
            }
            _ => {}
        }
        None
    }

    /// Makes a planned or resumed job the running one. Its journal has this many `entries`.
    fn run(&mut self, now_ms: u64, id: JobId, mut job: Job, entries: u64) {
        job.set_paused(now_ms, self.paused_by(&self.records[&id].table_key).is_some());
        if self.must_stop(now_ms, id) {
            job.cancel(now_ms);
            self.effects.push((id, Effect::Interrupt));
        }
        self.active.insert(id, ActiveJob::Running { job: Box::new(job), entries });
    }

    /// Takes a job out of the active ones, and puts what it has done into its record.
    pub(super) fn retire(&mut self, id: JobId) {
        let Some(status) = self.records.get_mut(&id).and_then(|record| record.status.as_mut()) else {
            return;
        };
        match self.active.remove(&id) {
            Some(ActiveJob::Running { mut job, .. }) => {
                job.describe(status);
                status.groups = job.groups();
                self.effects.extend(job.take_effects().into_iter().map(|effect| (id, effect)));
                job.drain_counts(&mut self.counts);
            }
            Some(ActiveJob::Resuming(journal, _)) => journal.describe(status),
            _ => {}
        }
    }

    /// Ends a job. Its record takes the place of its journal.
    pub(super) fn close(&mut self, now_ms: u64, id: JobId, ending: Ending) {
        self.retire(id);
        let Some(status) = self.records.get_mut(&id).and_then(|record| record.status.as_mut()) else {
            return;
        };
        let error = ending.error.as_ref().map(|fault| &fault.message);
        tracing::info!(job = %id, outcome = ending.state().name(), error, "job ended");
        let stage = status.request.as_ref().map_or("", JobRequest::stage_name);
        for count in [Counter::Ended(ending.state()), Counter::StageEnded(stage, ending.state())] {
            *self.counts.entry(count).or_default() += 1;
        }
        let release = safety::may_release(&ending);
        status.state = ending.state;
        status.error = ending.error;
        status.ended_ms = Some(now_ms);
        self.changed_records.insert(id);
        self.record_findings(now_ms, id);
        self.record_savings(now_ms, id);
        self.record_outcome(now_ms, id);
        self.journals_to_drop.push(id);
        self.ended.push_back(id);
        self.effects.push((id, Effect::Close { release }));
    }

    pub(super) fn prune(&mut self, now_ms: u64) {
        while let Some(&id) = self.ended.front() {
            let age_ms = now_ms.saturating_sub(ended_ms(&self.records[&id]).unwrap_or(0));
            if self.ended.len() <= self.config.keep_jobs && age_ms < self.config.keep_ms {
                return;
            }
            self.ended.pop_front();
            self.records.remove(&id);
            self.changed_records.insert(id);
            self.effects.push((id, Effect::Forget));
        }
    }
}

impl FailedTries {
    pub(super) fn retry(
        &mut self,
        job: JobId,
        effect: Effect,
        error: &Error,
        retry: Retry,
    ) -> [(JobId, Effect); 2] {
        tracing::warn!(%job, cause = %error, "the job must wait");
        self.count += 1;
        self.last = Some(Fault { message: error.to_string(), ..Fault::default() });
        [(job, Effect::Sleep(retry.pause_ms(self.count))), (job, effect)]
    }
}

pub(super) fn ended_by(state: JobState, error: &Error) -> Ending {
    Ending { state: state.into(), error: Some(error.into()) }
}
