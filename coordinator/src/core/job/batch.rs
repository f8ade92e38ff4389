//! Which finished units go into the next commit, and which wait for their outputs to be merged.

use std::collections::{BTreeMap, BTreeSet};

use sinter_common::{GroupId, PartitionKey, Rewrite};
use sinter_proto::commit_every::Amount;
use sinter_proto::{Output, UnitRecord};

use super::{Job, Phase, Unit};
use crate::core::Effect;
use crate::planner::undersized;

impl Job {
    fn commit_every(&self) -> Option<Amount> {
        self.limits().commit_every?.amount
    }

    fn is_finished(&self, partition: &PartitionKey) -> bool {
        self.partitions.get(partition).is_none_or(|ids| ids.iter().rev().all(|id| self.reported.contains(id)))
    }

    /// Merges a partition's undersized outputs once it is finished. A job that commits in batches
    /// cannot wait for that, and does so whenever they fill a file.
    pub(super) fn add_merges(&mut self) {
        if self.progress.ending.is_some() {
            return;
        }
        while let Some(partition) = self.dirty_partitions.pop_first() {
            let is_finished = self.is_finished(&partition);
            if !is_finished && self.commit_every().is_none() {
                continue;
            }
            let unmerged = self.partitions[&partition].iter().filter_map(|id| {
                let unit = &self.units[id];
                let may_merge = !unit.is_merge() && !unit.record.is_merged && !self.batch.contains(id);
                may_merge.then(|| (*id, &*unit.group, unit.outputs()))
            });
            for (members, group) in undersized::plan_merges(unmerged) {
                if is_finished || group.inputs.bytes >= group.outline.sizes.unwrap_or_default().target {
                    for member in &members {
                        self.edit_unit(*member, |unit| unit.record.is_merged = true);
                    }
                    let members = members.iter().map(|id| id.0).collect();
                    self.add_unit(UnitRecord { members, ..UnitRecord::default() }, group);
                }
            }
        }
    }

    /// Returns the finished units that wait neither for a merge nor for another range of their sort.
    fn ready(&self) -> BTreeSet<GroupId> {
        let mut finished = BTreeMap::new();
        let is_ready = |id: &GroupId| match &self.units[id] {
            Unit { merge: Some(merge), .. } => self.reported.contains(merge),
            unit if unit.group.outline.range.is_some() => {
                unit.ranges().all(|other| self.reported.contains(&other))
            }
            unit if unit.is_merge() || unit.record.is_merged => true,
            unit @ Unit { group, .. } => {
                undersized::outputs_of(group, unit.outputs()).is_empty()
                    || *finished.entry(&group.partition).or_insert_with(|| self.is_finished(&group.partition))
            }
        };
        self.reported.iter().copied().filter(is_ready).collect()
    }

    fn is_due(&self, now_ms: u64, units: &BTreeSet<GroupId>) -> bool {
        let planned = units.iter().map(|id| &self.units[id]).filter(|unit| !unit.is_merge());
        match self.commit_every() {
            _ if units.len() == self.units.len() => true,
            Some(Amount::Groups(groups)) => {
                planned.filter(|unit| unit.represents_group()).count() as u64 >= groups
            }
            Some(Amount::InputBytes(bytes)) => planned.map(|unit| unit.bytes).sum::<u64>() >= bytes,
            Some(Amount::Ms(ms)) => now_ms >= self.last_commit_ms.saturating_add(ms),
            None => false,
        }
    }

    pub(super) fn commit_if_due(&mut self, now_ms: u64) {
        if (self.is_paused && !self.is_examining()) || !self.is_due(now_ms, &self.reported) {
            return;
        }
        let ready = self.ready();
        if (!ready.is_empty() || self.units.is_empty()) && self.is_due(now_ms, &ready) {
            self.batch = ready;
            if self.is_examining() {
                return self.assess_batch();
            }
            self.phase = Phase::Preparing;
            self.effects.push(Effect::Prepare(self.rewrites(), self.edits()));
        }
    }

    /// Splits a unit's outputs into those to commit and those that a merge has replaced.
    pub(super) fn split_outputs<'a>(&self, unit: &'a Unit) -> (Vec<&'a Output>, Vec<&'a Output>) {
        let read = unit.merge.map(|merge| self.units[&merge].group.task().inputs).unwrap_or_default();
        unit.outputs().iter().partition(|output| read.iter().all(|input| input.path != output.path))
    }

    fn rewrites(&self) -> Vec<Rewrite> {
        let mut rewrites: BTreeMap<GroupId, Rewrite> = BTreeMap::new();
        for id in &self.batch {
            let unit = &self.units[id];
            // A merge forms one rewrite with its members, and so do the ranges of a sort.
            let rewrite_id = unit.merge.or(unit.ranges().next()).unwrap_or(*id);
            let empty = Rewrite { groups: Vec::new(), outputs: Vec::new(), row_mappings: Vec::new() };
            let rewrite = rewrites.entry(rewrite_id).or_insert(empty);
            if unit.represents_group() {
                rewrite.groups.push((*id, unit.group.clone()));
            }
            // Members come before their merge, whose id is greater.
            rewrite.row_mappings.extend(unit.row_mapping.clone());
            // A merge reads timestamps that its members have already rescaled, so its report cannot say so.
            let member_outputs = unit.members().flat_map(|member| self.units[&member].outputs());
            let member_columns = member_outputs.flat_map(|output| &output.columns);
            let rescaled: BTreeSet<i32> =
                member_columns.filter(|column| column.rescaled).map(|column| column.field_id).collect();
            let mut outputs: Vec<_> = self.split_outputs(unit).0.into_iter().cloned().collect();
            for column in outputs.iter_mut().flat_map(|output| &mut output.columns) {
                column.rescaled |= rescaled.contains(&column.field_id);
            }
            rewrite.outputs.extend(outputs);
        }
        rewrites.into_values().collect()
    }
}
