//! Turns a batch of finished units into exactly one commit. Groups in conflict are planned again.

use std::collections::BTreeSet;
use std::sync::Arc;

use sinter_common::{Error, ErrorKind, GroupId};
use sinter_formats::{CommitRetries, CommitStep, Conflict, Failed};
use sinter_proto::{AttemptState, Commit, Intent};

use super::{Job, Phase};
use crate::core::counters::Counter;
use crate::core::journal::in_doubt;
use crate::core::{Effect, RecordedIntent, StoredGroup, safety};

impl Job {
    pub(super) fn retries(&self) -> CommitRetries {
        let (limits, defaults) = (self.limits(), CommitRetries::default());
        let mut status_check = limits.settle.unwrap_or(defaults.status_check);
        status_check.tries = status_check.tries.max(self.config.min_status_checks);
        CommitRetries { commit: limits.commit.unwrap_or(defaults.commit), status_check }
    }

    pub(super) fn prepared(&mut self, now_ms: u64, intent: Arc<Intent>, file: String) {
        let units = self.batch.iter().map(|id| id.0).collect();
        let commit = RecordedIntent::record(&mut self.progress, intent, file, units);
        if self.stop.is_some() || self.is_paused {
            self.discard(self.committer.withdraw(commit));
        } else {
            let step = self.committer.start(commit);
            self.follow(now_ms, step);
        }
    }

    /// Turns the commit protocol's next step into effects.
    pub(super) fn follow(&mut self, now_ms: u64, step: CommitStep<RecordedIntent>) {
        self.phase = Phase::Committing;
        match step {
            CommitStep::Send(commit) => self.effects.push(Effect::Send(commit)),
            CommitStep::Settle { commit, after_ms, cause } => {
                tracing::info!(job = %self.id, "the commit's outcome is unknown, so its history is checked: {cause}");
                self.effects.extend([Effect::Sleep(after_ms), Effect::Settle(commit)]);
            }
            CommitStep::Committed(commit) => self.committed(now_ms, commit.intent()),
            CommitStep::Lost(failed) => {
                self.discard(failed);
                self.lost_race();
            }
            CommitStep::Rejected(failed, error) => {
                self.discard(failed);
                self.try_failed(error);
            }
            CommitStep::Unresolved(commit, cause) => self.end(in_doubt(commit.intent().snapshot, &cause)),
        }
    }

    fn discard(&mut self, failed: Failed<RecordedIntent>) {
        self.effects.push(safety::discard_intent(&mut self.progress, failed));
        self.phase = Phase::Idle;
    }

    /// The job is idle again, so it prepares a new commit on a newer head after the pause.
    fn lost_race(&mut self) {
        self.counts.push((Counter::LostRace, 1));
        if self.stop.is_none() {
            match self.committer.next_try(&self.retries()) {
                Ok(pause_ms) => self.effects.push(Effect::Sleep(pause_ms)),
                Err(error) => self.stop = Some(self.failure(error)),
            }
        }
    }

    /// Handles a failure to prepare, replan or send, when no commit is in doubt.
    pub(super) fn try_failed(&mut self, error: Error) {
        self.phase = Phase::Idle;
        self.outages += 1;
        if error.kind() == ErrorKind::Proof {
            self.proof_failed(&error.to_string());
        }
        if self.stop.is_none() && !self.sleep_if_transient(&error) {
            self.stop = Some(self.failure(error));
        }
    }

    /// Schedules a pause after a transient error, and returns false if the job must fail instead.
    pub(super) fn sleep_if_transient(&mut self, error: &Error) -> bool {
        let is_transient = error.kind() == ErrorKind::Unavailable && self.outages < self.config.outage.tries;
        if is_transient {
            tracing::info!(job = %self.id, cause = %error, "the commit must wait");
            self.effects.push(Effect::Sleep(self.config.outage.pause_ms(self.outages)));
        }
        is_transient
    }

    pub(super) fn drop_needless_batch(&mut self) {
        if let Some(new_sources) = &mut self.plan.new_sources {
            new_sources.is_due = false;
        }
        // The files of any edits have left the table.
        self.mark_mended();
        for id in std::mem::take(&mut self.batch) {
            self.remove_unit(id);
        }
        self.phase = Phase::Idle;
    }

    /// Groups in conflict are planned again while they have tries left. The others keep their work.
    pub(super) fn conflicts(&mut self, conflicts: Vec<Conflict>) {
        let mut again = Vec::new();
        self.phase = Phase::Idle;
        self.batch.clear();
        for Conflict { group: id, reason, is_final } in conflicts {
            let Some(unit) = self.units.get(&id) else { continue };
            tracing::info!(job = %self.id, group = id.0, partition = unit.group.label, "conflict: {reason}");
            if is_final {
                self.proof_failed(&reason);
                if !self.limits().stops_at_proof {
                    self.unit_failed(id, reason);
                }
            } else if unit.record.replans < self.config.replans {
                again.push((id, unit.group.clone()));
            } else {
                self.give_up(id, format!("{reason}, after being planned {} times", unit.record.replans + 1));
            }
        }
        if !again.is_empty() && self.stop.is_none() {
            self.batch.extend(again.iter().map(|(id, _)| *id));
            self.phase = Phase::Replanning;
            self.effects.push(Effect::Replan(again, self.plan.rules.unwrap_or_default()));
        }
    }

    pub(super) fn replanned(&mut self, replacements: Vec<(GroupId, Vec<StoredGroup>)>) {
        for (id, groups) in replacements {
            let Some(old) = self.remove_unit(id) else { continue };
            self.progress.replans += 1;
            self.counts.push((Counter::Conflict, 1));
            for group in groups {
                self.add_planned(group, old.record.replans + 1);
            }
        }
        self.phase = Phase::Idle;
        self.outages = 0;
    }

    fn committed(&mut self, now_ms: u64, intent: &Intent) {
        tracing::info!(job = %self.id, snapshot = %intent.snapshot, "committed");
        let named: BTreeSet<_> = intent.outputs.iter().collect();
        let mut data_outputs = 0;
        self.mark_mended();
        // A merge has a greater id than its members, so it is still in the job when they are handled.
        for id in std::mem::take(&mut self.batch) {
            data_outputs += self.unit_committed(id, &named);
        }
        // Any other file of the commit holds deletes that were carried over to its outputs, and a
        // rollback cannot move those back.
        let has_carried_deletes = named.len() > data_outputs || !intent.staged.is_empty();
        // A rollback of `expire-data` does not undo the commits that split files.
        let is_expiry = self.plan.findings.as_ref().is_some_and(|findings| findings.ages.is_some());
        if data_outputs > 0 && has_carried_deletes && !is_expiry {
            self.plan.facts.get_or_insert_default().is_irreversible = true;
        }
        self.commits.push(Commit { snapshot: intent.snapshot, parent: intent.parent, after: intent.after });
        self.counts.push((Counter::Commit, 1));
        self.progress.intent = None;
        self.phase = Phase::Idle;
        self.last_commit_ms = now_ms;
        self.outages = 0;
    }

    /// Takes a unit out of the job, and notes which of its files the commit did not use. Returns how
    /// many data files it added to the table.
    fn unit_committed(&mut self, id: GroupId, named: &BTreeSet<&String>) -> usize {
        let unit = &self.units[&id];
        let Some((attempt, _)) = unit.accepted else { return 0 };
        let (used, mut unused) = self.split_outputs(unit);
        let mut data_outputs = used.len();
        if unit.group.outline.is_deletes_only() {
            data_outputs = 0;
            // The commit may have merged all of a file's vectors with some that landed meanwhile.
            unused.extend(used.iter().filter(|output| !named.contains(&output.path)));
        }
        let prefix = &self.attempts[&attempt].prefix;
        let row_map = unit.accepted.iter().flat_map(|(_, report)| &report.row_map).map(|map| &map.path);
        let unused = unused.iter().map(|output| &output.path).chain(row_map);
        let unused = unused.filter_map(|path| path.strip_prefix(prefix)).map(str::to_owned).collect();
        let (amounts, tally) = (unit.amounts(&used), self.progress.committed.get_or_insert_default());
        for (counter, amount) in amounts {
            self.counts.push((counter, amount));
            match counter {
                Counter::FilesIn => tally.files_in += amount,
                Counter::FilesOut => tally.files_out += amount,
                Counter::BytesIn => tally.bytes_in += amount,
                _ => {}
            }
        }
        unit.count_in(tally);
        unit.count_dropped(tally);
        tally.groups_committed += u64::from(unit.represents_group());
        self.keep_group_status(self.group_status(unit, "committed"));
        self.take_unit(id);
        self.set_attempt(attempt, AttemptState::Committed);
        self.attempts.entry(attempt).and_modify(|record| record.unused = unused);
        data_outputs
    }
}
