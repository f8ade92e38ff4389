//! The status of a leader's jobs and workers, and its metrics.

use std::collections::BTreeMap;

use prometheus_client::metrics::gauge::ConstGauge;
use sinter_common::monitor::Metrics;
use sinter_common::{Error, JobId, Result};
use sinter_proto::{JobRequest, JobState, JobStatus, MaintenanceStage, WorkerStatus};

use super::{ActiveJob, Scheduler};
use crate::core::counters::{AttemptOutcome, Counter};

const COUNTERS: [(&str, &str, Counter); 13] = [
    ("commits", "Commits that landed", Counter::Commit),
    ("conflicts", "Groups that were planned again", Counter::Conflict),
    ("groups_given_up", "Groups that were left out", Counter::GivenUp),
    ("commit_retries", "Commits that lost their race", Counter::LostRace),
    ("proof_failures", "Attempts and groups whose proof failed", Counter::ProofFailure),
    ("files_in", "Data files that commits replaced", Counter::FilesIn),
    ("files_out", "Data files that commits added", Counter::FilesOut),
    ("bytes_in", "The size of the data files that commits replaced", Counter::BytesIn),
    ("bytes_out", "The size of the data files that commits added", Counter::BytesOut),
    ("duplicate_keys", "Committed rows whose key another row of their group has", Counter::DuplicateKeys),
    ("breaker_trips", "Times that a table's breaker tripped", Counter::Trip),
    ("expired_snapshots", "Snapshots and versions that expired", Counter::ExpiredSnapshots),
    ("manifests_saved", "By how many manifests rewrites shortened the lists", Counter::ManifestsSaved),
];

impl ActiveJob {
    fn state(&self) -> JobState {
        match self {
            Self::Planning(_) => JobState::Planning,
            Self::Maintaining(_) => JobState::Working,
            Self::Resuming(..) => JobState::Resuming,
            Self::Running { job, .. } => job.state(),
        }
    }
}

impl Scheduler {
    /// Finds the one job whose id has this prefix.
    pub fn find(&self, start: &str) -> Result<JobId> {
        let digits = start.trim().replace('-', "").to_ascii_lowercase();
        if let Some(id) = digits.parse().ok().filter(|id| self.records.contains_key(id)) {
            return Ok(id);
        }
        let mut matches = self.records.keys().filter(|id| id.0.simple().to_string().starts_with(&digits));
        match (matches.next(), matches.next()) {
            _ if digits.is_empty() => Err(Error::usage("no job is named; give its id")),
            (Some(id), None) => Ok(*id),
            (Some(_), Some(_)) => {
                Err(Error::usage(format!("several jobs' ids start with {start}; give more of it")))
            }
            (None, _) => Err(Error::not_found(format!(
                "the cluster knows no job {start}; check the id. Finished jobs are forgotten in time, and all are \
                 if the cluster's state is lost"
            ))),
        }
    }

    pub fn request(&self, id: JobId) -> Option<&JobRequest> {
        self.records.get(&id)?.status.as_ref()?.request.as_ref()
    }

    /// Whether an earlier leader had the job, and so may have reserved files for it.
    pub(crate) fn is_inherited(&self, id: JobId) -> bool {
        self.records.get(&id).is_some_and(|record| record.number < self.first_new_number)
    }

    /// Whether a job has ended, or is not known.
    pub fn has_ended(&self, id: JobId) -> bool {
        self.records.get(&id).is_none_or(|record| super::ended_ms(record).is_some())
    }

    /// Returns a job's status. With `attempts_at_ms`, the status also lists its groups and running attempts.
    pub fn status(&self, id: JobId, attempts_at_ms: Option<u64>) -> Option<JobStatus> {
        let mut status = self.records.get(&id)?.status.clone()?;
        if attempts_at_ms.is_none() {
            status.groups = Vec::new();
        }
        if status.ended_ms.is_none() {
            status.paused_by = self.paused_by(&self.records[&id].table_key).cloned();
        }
        match self.active.get(&id) {
            Some(active @ (ActiveJob::Planning(tries) | ActiveJob::Maintaining(tries))) => {
                status.set_state(active.state());
                status.error.clone_from(&tries.last);
            }
            Some(ActiveJob::Resuming(journal, tries)) => {
                journal.describe(&mut status);
                status.error.clone_from(&tries.last);
            }
            Some(ActiveJob::Running { job, .. }) => {
                job.describe(&mut status);
                if let Some(now_ms) = attempts_at_ms {
                    status.running = job.running_attempts(now_ms).collect();
                    status.groups = job.groups();
                }
            }
            None => {}
        }
        Some(status)
    }

    /// Returns the status of every job, newest first.
    pub fn statuses(&self) -> Vec<JobStatus> {
        let mut ids: Vec<_> = self.records.keys().copied().collect();
        ids.sort_by_key(|id| std::cmp::Reverse(self.records[id].number));
        ids.into_iter().filter_map(|id| self.status(id, None)).collect()
    }

    pub fn workers(&self, now_ms: u64, name: Option<&str>) -> Vec<WorkerStatus> {
        let mut running: BTreeMap<String, u32> = BTreeMap::new();
        for attempt in self.jobs().flat_map(|(_, job)| job.running_attempts(now_ms)) {
            *running.entry(attempt.worker).or_default() += 1;
        }
        let members = self.pool.present().filter(|member| name.is_none_or(|name| member.answers_to(name)));
        members
            .map(|member| WorkerStatus {
                worker: Some(member.worker.clone()),
                running: running.get(&member.worker.id).copied().unwrap_or(0),
                silent_ms: now_ms.saturating_sub(member.seen_ms),
            })
            .collect()
    }

    pub(crate) fn describe(&self, now_ms: u64, metrics: &mut Metrics) {
        let tallies: Vec<_> = self.jobs().map(|(_, job)| job.tally()).collect();
        let tasks = tallies.iter().map(|tally| tally.groups_waiting + tally.groups_running).sum();
        metrics.gauge("backlog_tasks", "Tasks that wait or run", tasks);
        let bytes = tallies.iter().map(|tally| tally.bytes_total - tally.bytes_done).sum();
        metrics.gauge("backlog_bytes", "Input that is not yet rewritten", bytes);
        let running = self.jobs().flat_map(|(_, job)| job.running_attempts(now_ms)).count();
        metrics.gauge("running_attempts", "Leases in force", running as u64);
        metrics.gauge("workers", "Workers that take tasks", self.pool.active().count() as u64);
        let slots = self.pool.active().map(|worker| u64::from(worker.slots)).sum();
        metrics.gauge("worker_slots", "Their slots", slots);

        let jobs_in = |state: JobState| match state {
            JobState::Queued => self.queue.len(),
            _ => self.active.values().filter(|active| active.state() == state).count(),
        };
        let count = |what| self.counts.get(&what).copied().unwrap_or(0);
        let (ended, open): (Vec<_>, Vec<_>) = JobState::all().partition(|state| state.is_final());
        let open: Vec<_> = open.into_iter().map(|state| (state.name(), jobs_in(state) as u64)).collect();
        metrics.gauges("jobs", "Jobs that have not ended", "state", &open);
        let ended: Vec<_> =
            ended.into_iter().map(|state| (state.name(), count(Counter::Ended(state)))).collect();
        metrics.outcomes("jobs_ended", "Jobs that have ended", &ended);
        let by_stage = self.counts.iter().filter_map(|(what, count)| match what {
            Counter::StageEnded(stage, state) => {
                Some(([("stage", *stage), ("outcome", state.name())], *count))
            }
            _ => None,
        });
        metrics.counters("stage_jobs", "Jobs of each stage that have ended", by_stage);
        let deleted = |what: fn(&'static str) -> Counter| {
            [MaintenanceStage::Expire, MaintenanceStage::RemoveOrphans, MaintenanceStage::Purge]
                .map(|stage| ([("stage", stage.name())], count(what(stage.name()))))
        };
        metrics.counters("deleted_files", "Files that were deleted", deleted(Counter::DeletedFiles));
        metrics.counters("deleted_bytes", "Their size", deleted(Counter::DeletedBytes));
        let attempts = AttemptOutcome::NAMES.map(|(name, outcome)| (name, count(Counter::Attempt(outcome))));
        metrics.outcomes("attempts", "Attempts that have ended", &attempts);
        for (name, help, what) in COUNTERS {
            metrics.counter(name, help, count(what));
        }
        let amplification = count(Counter::BytesIn) as f64 / count(Counter::FreshBytes).max(1) as f64;
        let help = "How often an ingested byte is rewritten";
        metrics.0.register("write_amplification", help, ConstGauge::new(amplification));
    }
}
