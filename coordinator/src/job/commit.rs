//! From finished groups to exactly one commit: prepare, send, settle, and plan again on conflict.

use std::collections::{BTreeMap, BTreeSet};

use sinter_common::{Error, Group, GroupId, Rewrite};
use sinter_formats::{CommitOutcome, Conflict, Intent, Retry, Settlement};
use sinter_proto::Output;

use super::{Effect, GivenUp, Job, Outcome, Phase, Unit};
use crate::planner::tails;

/// For a store or catalog that cannot be reached. Clients have retried each failure already.
const OUTAGE: Retry = Retry { tries: 4, first_ms: 500, most_ms: 5000 };

impl Job {
    /// Moves on from rewriting, if the time has come.
    pub(super) fn advance(&mut self) {
        if !matches!(self.phase, Phase::Rewriting) {
            return;
        }
        if self.is_cancelled {
            return self.abandon(Outcome::Cancelled);
        }
        if self.units.is_empty() {
            let failure = self.given_up.first().map(|group| {
                Error::invalid(format!(
                    "no group could be committed; in {}: {}",
                    group.partition, group.reason
                ))
            });
            return self.abandon(failure.map_or(Outcome::NothingToDo, Outcome::Failed));
        }
        if self.units.values().all(|unit| unit.report().is_some()) && !self.add_merges() {
            self.phase = Phase::Preparing;
            self.effects.push(Effect::Prepare(self.rewrites()));
        }
    }

    /// Says whether there is more to rewrite.
    fn add_merges(&mut self) -> bool {
        let open = self.units.iter().filter(|(_, unit)| unit.members.is_empty() && !unit.is_merged);
        let merges = tails::merges(open.map(|(id, unit)| (*id, &*unit.group, unit.outputs())));
        let has_merges = !merges.is_empty();
        for (members, group) in merges {
            members
                .iter()
                .for_each(|member| _ = self.units.entry(*member).and_modify(|unit| unit.is_merged = true));
            self.add_unit(group, members, 0);
        }
        has_merges
    }

    /// Outputs that a merge has taken the place of.
    fn merged_away(&self) -> BTreeSet<&str> {
        let merges = self.units.values().filter(|unit| !unit.members.is_empty());
        merges.flat_map(|merge| &merge.group.task.inputs).map(|input| &input.path[..]).collect()
    }

    fn rewrites(&self) -> Vec<Rewrite> {
        let merge_of: BTreeMap<GroupId, GroupId> = self
            .units
            .iter()
            .flat_map(|(merge, unit)| unit.members.iter().map(|member| (*member, *merge)))
            .collect();
        let merged_away = self.merged_away();
        let mut rewrites: BTreeMap<GroupId, Rewrite> = BTreeMap::new();
        for (id, unit) in &self.units {
            let rewrite = rewrites
                .entry(*merge_of.get(id).unwrap_or(id))
                .or_insert(Rewrite { groups: Vec::new(), outputs: Vec::new() });
            rewrite.groups.extend(unit.members.is_empty().then(|| (*id, unit.group.clone())));
            let mut outputs: Vec<_> = unit
                .outputs()
                .iter()
                .filter(|output| !merged_away.contains(&output.path[..]))
                .cloned()
                .collect();
            // A merge reads times that are already in the table's unit, so it cannot know this.
            let sources = unit
                .members
                .iter()
                .flat_map(|member| self.units[member].outputs())
                .flat_map(|output| &output.columns);
            let rescaled: BTreeSet<i32> =
                sources.filter(|column| column.rescaled).map(|column| column.field_id).collect();
            outputs
                .iter_mut()
                .flat_map(|output| &mut output.columns)
                .for_each(|column| column.rescaled |= rescaled.contains(&column.field_id));
            rewrite.outputs.extend(outputs);
        }
        rewrites.into_values().collect()
    }

    pub(super) fn prepared(&mut self, intent: Intent) {
        if self.is_cancelled {
            self.effects.push(Effect::DiscardPrepared);
            self.phase = Phase::Rewriting;
        } else {
            self.phase = Phase::Sending { intent, looks: 0 };
            self.effects.push(Effect::Send);
        }
    }

    /// Groups in conflict are planned again while they have tries left. The others keep their work.
    pub(super) fn conflicts(&mut self, conflicts: Vec<Conflict>) {
        let mut again = Vec::new();
        self.phase = Phase::Rewriting;
        for Conflict { group: id, reason, is_final } in conflicts {
            let Some(unit) = self.units.get(&id) else { continue };
            tracing::info!(group = id.0, partition = unit.group.label, "conflict: {reason}");
            if is_final {
                self.unit_failed(id, Error::proof(reason));
            } else if unit.replans < self.limits.replans {
                again.push((id, unit.group.clone()));
            } else {
                let reason = format!("{reason}, after being planned {} times", unit.replans + 1);
                self.given_up.push(GivenUp { partition: unit.group.label.clone(), reason });
                self.remove_unit(id);
            }
        }
        if !again.is_empty() && self.outcome().is_none() && !self.is_cancelled {
            self.phase = Phase::Replanning;
            self.effects.push(Effect::Replan(again));
        }
    }

    pub(super) fn replanned(&mut self, replacements: Vec<(GroupId, Vec<Group>)>) {
        for (id, groups) in replacements {
            let Some(old) = self.remove_unit(id) else { continue };
            self.replans += 1;
            groups.into_iter().for_each(|group| self.add_unit(group, Vec::new(), old.replans + 1));
        }
        self.phase = Phase::Rewriting;
    }

    pub(super) fn head_failed(&mut self, error: Error) {
        self.errors += 1;
        if self.is_cancelled {
            self.phase = Phase::Rewriting;
        } else if error.kind() == sinter_common::ErrorKind::Unavailable && self.errors < OUTAGE.tries {
            self.effects.push(Effect::Pause(OUTAGE.pause_ms(self.errors)));
            self.phase = Phase::Rewriting;
        } else {
            self.abandon(Outcome::Failed(error));
        }
    }

    pub(super) fn sent(&mut self, intent: Intent, looks: u32, outcome: CommitOutcome) {
        match (outcome, looks) {
            (CommitOutcome::Committed, _) => self.committed(&intent),
            (CommitOutcome::Lost, 0) => self.lost(),
            (CommitOutcome::Rejected(error), 0) => {
                self.effects.push(Effect::DiscardPrepared);
                self.head_failed(error);
            }
            // The refusal of a repeat says nothing about the first sending, which may yet land.
            (CommitOutcome::Lost, _) => {
                self.settle(intent, looks, Error::unavailable("the catalog turned the repeated commit away"))
            }
            (CommitOutcome::Rejected(cause) | CommitOutcome::Unknown(cause), _) => {
                self.settle(intent, looks, cause)
            }
        }
    }

    fn settle(&mut self, intent: Intent, looks: u32, cause: Error) {
        if looks >= self.limits.settle.tries {
            self.phase = Phase::Ended(Outcome::InDoubt(intent.snapshot, cause));
            return;
        }
        tracing::info!("the commit's outcome is unknown, so its history is checked: {cause}");
        self.effects
            .extend([Effect::Pause(self.limits.settle.pause_ms(looks + 1)), Effect::Settle(intent.clone())]);
        self.phase = Phase::Settling { intent, looks: looks + 1, cause };
    }

    pub(super) fn settled(
        &mut self,
        intent: Intent,
        looks: u32,
        cause: Error,
        found: Result<Settlement, Error>,
    ) {
        match found {
            Ok(Settlement::Committed) => self.committed(&intent),
            Ok(Settlement::Lost) => self.lost(),
            // Even a cancelled job sends it again, because only an answer ends the doubt.
            Ok(Settlement::Pending) => {
                self.phase = Phase::Sending { intent, looks };
                self.effects.push(Effect::Send);
            }
            Ok(Settlement::Unknowable) => {
                self.phase = Phase::Ended(Outcome::InDoubt(
                    intent.snapshot,
                    cause.remedy("the history that would tell has since been removed"),
                ));
            }
            Err(error) => self.settle(intent, looks, error),
        }
    }

    fn committed(&mut self, intent: &Intent) {
        let merged_away: Vec<_> =
            self.merged_away().into_iter().map(|path| Effect::DiscardFile(path.to_owned())).collect();
        self.effects.extend(merged_away);
        self.phase = Phase::Ended(Outcome::Committed(intent.snapshot));
    }

    /// Goes for a new commit, with a new intent, on a newer head.
    fn lost(&mut self) {
        self.effects.push(Effect::DiscardPrepared);
        self.commit_tries += 1;
        if self.commit_tries >= self.limits.commit.tries {
            let message = format!("other writers committed first on each of {} tries", self.commit_tries);
            let remedy = "run again when they are less busy, or raise the table's `commit.retry.num-retries`";
            return self.abandon(Outcome::Failed(Error::unavailable(message).remedy(remedy)));
        }
        self.effects.push(Effect::Pause(self.limits.commit.pause_ms(self.commit_tries)));
        self.phase = Phase::Rewriting;
    }
}

impl Unit {
    fn outputs(&self) -> &[Output] {
        self.report().map_or(&[], |report| &report.outputs)
    }
}
