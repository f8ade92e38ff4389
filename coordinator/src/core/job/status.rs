//! A job's status and metrics.

use sinter_common::{GroupId, JobId};
use sinter_proto::{Amount, GroupStatus, JobState, JobStatus, Output, Rows, RunningAttempt, Tally};

use super::{Job, Phase, Unit};
use crate::core::counters::Counter;
use crate::core::journal::stored_tally;

/// This limits the size of a job's status, and of its record once it has ended.
const MAX_GROUPS_LISTED: usize = 50;

impl Unit {
    /// Merges count as work, but their rows are not counted twice.
    pub(super) fn count_in(&self, tally: &mut Tally) {
        tally.bytes_total += self.bytes;
        match &self.accepted {
            None if self.running.is_empty() => tally.groups_waiting += 1,
            None => tally.groups_running += 1,
            Some(_) if self.is_merge() => tally.bytes_done += self.bytes,
            Some((_, report)) => {
                tally.bytes_done += self.bytes;
                tally.groups_done += u64::from(self.represents_group());
                if let Some(count) = report.duplicate_keys {
                    *tally.duplicate_keys.get_or_insert(0) += count;
                }
                *tally.rows.get_or_insert_default() += match self.represents_group() {
                    true => report.rows(),
                    false => Rows { written: report.rows().written, ..Rows::default() },
                };
                *tally.bytes_by_way.get_or_insert_default() += report.bytes_by_way.unwrap_or_default();
            }
        }
    }

    /// Returns what this unit's commit adds to the metrics. `outputs` are the committed ones.
    pub(super) fn amounts(&self, outputs: &[&Output]) -> Vec<(Counter, u64)> {
        if self.group.outline.is_deletes_only() || !self.group.outline.is_compaction() {
            return Vec::new();
        }
        let inputs = if self.represents_group() { self.group.task().inputs } else { Vec::new() };
        let fresh = inputs.iter().filter(|input| !is_output(&input.path));
        let duplicates = self.accepted.as_ref().and_then(|(_, report)| report.duplicate_keys);
        vec![
            (Counter::FilesIn, inputs.len() as u64),
            (Counter::BytesIn, inputs.iter().map(|input| input.size).sum()),
            (Counter::FreshBytes, fresh.map(|input| input.size).sum()),
            (Counter::FilesOut, outputs.len() as u64),
            (Counter::BytesOut, outputs.iter().map(|output| output.size).sum()),
            (Counter::DuplicateKeys, duplicates.unwrap_or(0)),
        ]
    }
}

/// Whether Sinter wrote the file. Its outputs are in `sinter-<job>/<attempt>/`.
fn is_output(path: &str) -> bool {
    let job = path.rsplit('/').nth(2).and_then(|folder| folder.strip_prefix("sinter-"));
    job.is_some_and(|job| job.parse::<JobId>().is_ok())
}

impl Job {
    pub(crate) fn state(&self) -> JobState {
        match self.phase {
            Phase::Assessing => JobState::Working,
            Phase::Idle if self.is_examining() => JobState::Working,
            Phase::Replanning if self.plan.findings.is_some() => JobState::Planning,
            Phase::Idle | Phase::Replanning => JobState::Rewriting,
            Phase::Committing if self.committer.status_checks() > 0 => JobState::Settling,
            Phase::Preparing | Phase::Committing | Phase::UpdatingViews(_) => JobState::Committing,
            Phase::Ending | Phase::Sweeping | Phase::Over => JobState::Cleaning,
        }
    }

    pub(crate) fn describe(&self, status: &mut JobStatus) {
        status.set_state(self.state());
        status.plan.clone_from(&self.plan.facts);
        status.tally = Some(self.tally());
        let found = self.plan.findings.as_ref().and_then(|findings| findings.verification.as_ref());
        status.verification = found.map(|found| found.abridged(self.config.most_findings));
    }

    pub(crate) fn tally(&self) -> Tally {
        let mut tally = stored_tally(&self.progress, self.attempts.len(), &self.given_up, &self.commits);
        for unit in self.units.values() {
            unit.count_in(&mut tally);
            let furthest =
                unit.running.iter().filter_map(|id| self.live.get(id)).map(|live| live.bytes_done).max();
            tally.bytes_done += furthest.unwrap_or(0).min(unit.bytes);
        }
        tally
    }

    pub(super) fn group_status(&self, unit: &Unit, state: &str) -> GroupStatus {
        let (accepted, record) = (unit.accepted.as_ref(), &unit.record);
        let attempt = accepted.map(|(id, _)| id).or(unit.running.first());
        let sizes = unit.outputs().iter().map(|output| output.size);
        GroupStatus {
            group: record.id,
            partition: unit.group.label.clone(),
            state: state.to_owned(),
            input: Some(Amount { files: unit.group.inputs.files, bytes: unit.bytes }),
            output: accepted.map(|_| sizes.fold(Amount::default(), Amount::with)),
            rows: accepted.map(|(_, report)| report.rows()),
            worker: attempt.and_then(|id| Some(self.attempts.get(id)?.worker.clone())),
            failed_on: record.failed_on.clone(),
            failure: Some(record.failure.clone()).filter(|cause| !cause.is_empty()),
        }
    }

    /// Keeps the status of a group that leaves the job. Groups that had a failure are kept in preference.
    pub(super) fn keep_group_status(&mut self, group: GroupStatus) {
        self.past_groups.insert(if group.failure.is_some() { 0 } else { self.past_groups.len() }, group);
        self.past_groups.truncate(MAX_GROUPS_LISTED);
    }

    /// Lists the groups, with those that have failed or are running first.
    pub(crate) fn groups(&self) -> Vec<GroupStatus> {
        let state = |unit: &Unit| match (&unit.accepted, &unit.running[..]) {
            (None, [_, ..]) => (0, "running"),
            (Some(_), _) => (1, "proved"),
            (None, []) => (2, "waiting"),
        };
        let mut units: Vec<_> = self.units.values().collect();
        units.sort_by_key(|unit| (unit.record.failed_on.is_empty(), state(unit)));
        let open =
            units.into_iter().take(MAX_GROUPS_LISTED).map(|unit| self.group_status(unit, state(unit).1));
        open.chain(self.past_groups.iter().cloned()).collect()
    }

    pub(crate) fn slots_held(&self) -> usize {
        self.live.len()
    }

    pub(crate) fn running_attempts(&self, now_ms: u64) -> impl Iterator<Item = RunningAttempt> {
        self.live.iter().filter_map(move |(id, live)| {
            let attempt = self.running(*id)?;
            let unit = self.units.get(&GroupId(attempt.unit))?;
            Some(RunningAttempt {
                attempt: attempt.id.clone(),
                group: attempt.unit,
                partition: unit.group.label.clone(),
                worker: attempt.worker.clone(),
                elapsed_ms: now_ms.saturating_sub(live.started_ms),
                bytes_done: live.bytes_done.min(unit.bytes),
                bytes_total: unit.bytes,
            })
        })
    }
}
