//! A job's tasks, and the indexes that keep leasing quick however many there are.

use std::sync::Arc;

use sinter_common::{AttemptId, GroupId, PackedGroup, RowMapping};
use sinter_proto::{AttemptState, GivenUp, InputRows, Output, Report, UnitRecord};

use super::Job;
use crate::core::StoredGroup;
use crate::core::counters::{AttemptOutcome, Counter};

/// Opening a file takes about as long as rewriting this many bytes.
const BYTES_PER_FILE: u64 = 256 << 10;

/// A task to be done: a planned group, or a merge of other units' undersized outputs.
pub(super) struct Unit {
    pub(super) record: UnitRecord,
    pub(super) group: Arc<PackedGroup>,
    /// The size of the unit's inputs, or a range's share of that size.
    pub(super) bytes: u64,
    /// The merge that reads this unit's outputs.
    pub(super) merge: Option<GroupId>,
    pub(super) running: Vec<AttemptId>,
    /// The report has one sum for all its inputs, and `row_mapping` has what a commit needs of each.
    pub(super) accepted: Option<(AttemptId, Report)>,
    pub(super) row_mapping: Option<RowMapping>,
    pub(super) not_before_ms: u64,
}

impl Unit {
    pub(super) fn accept(&mut self, attempt: AttemptId, report: Report) {
        self.row_mapping = Some(RowMapping::new(self.group.clone(), &report));
        let rows = report.rows();
        let inputs = vec![InputRows { read: rows.read, deleted: rows.deleted, ..InputRows::default() }];
        self.accepted = Some((attempt, Report { inputs, ..report }));
    }

    pub(super) fn is_merge(&self) -> bool {
        !self.record.members.is_empty()
    }

    pub(super) fn members(&self) -> impl Iterator<Item = GroupId> {
        self.record.members.iter().copied().map(GroupId)
    }

    pub(super) fn outputs(&self) -> &[Output] {
        self.accepted.as_ref().map_or(&[], |(_, report)| &report.outputs)
    }

    /// Returns a number that is proportional to the time that the unit should take.
    pub(super) fn cost(&self) -> u64 {
        self.bytes + BYTES_PER_FILE * self.group.inputs.files
    }
}

impl Job {
    pub(super) fn add_planned(&mut self, StoredGroup { group, file, index }: StoredGroup, replans: u32) {
        self.add_unit(UnitRecord { file, index, replans, ..UnitRecord::default() }, group);
    }

    pub(super) fn add_unit(&mut self, record: UnitRecord, group: PackedGroup) {
        let id = GroupId(self.progress.next_group);
        self.progress.next_group += 1;
        self.changes.units.insert(id);
        self.insert_unit(UnitRecord { id: id.0, ..record }, group);
    }

    pub(super) fn insert_unit(&mut self, record: UnitRecord, group: PackedGroup) {
        let id = GroupId(record.id);
        self.partitions.entry(group.partition.clone()).or_default().insert(id);
        let unit = Unit {
            record,
            bytes: group.inputs.bytes / group.outline.range.map_or(1, |range| range.count.max(1).into()),
            group: Arc::new(group),
            merge: None,
            running: Vec::new(),
            accepted: None,
            row_mapping: None,
            not_before_ms: 0,
        };
        for member in unit.members() {
            self.edit_unit(member, |member| member.merge = Some(id));
        }
        self.units.insert(id, unit);
        self.reindex(id);
    }

    /// Every change of a unit goes through here, so that the journal and the indexes follow it.
    pub(super) fn edit_unit(&mut self, id: GroupId, edit: impl FnOnce(&mut Unit)) {
        let Some(unit) = self.units.get_mut(&id) else { return };
        let before = unit.record.clone();
        edit(unit);
        if unit.record != before {
            self.changes.units.insert(id);
        }
        self.reindex(id);
    }

    fn reindex(&mut self, id: GroupId) {
        for index in [&mut self.fresh, &mut self.retrying, &mut self.reported, &mut self.slow] {
            index.remove(&id);
        }
        let Some(unit) = self.units.get(&id) else { return };
        if unit.accepted.is_some() {
            self.dirty_partitions.insert(unit.group.partition.clone());
            self.reported.insert(id);
        } else if unit.running.is_empty() && unit.record.failed_on.is_empty() {
            self.fresh.insert(id);
        } else if unit.running.is_empty() {
            self.retrying.insert(id);
        }
    }

    /// Takes a unit out of the job, and leaves its attempts as they are.
    pub(super) fn take_unit(&mut self, id: GroupId) -> Option<Unit> {
        let unit = self.units.remove(&id)?;
        self.changes.units.insert(id);
        self.reindex(id);
        self.partitions.entry(unit.group.partition.clone()).or_default().remove(&id);
        self.dirty_partitions.insert(unit.group.partition.clone());
        for member in unit.members() {
            self.edit_unit(member, |member| member.merge = None);
        }
        Some(unit)
    }

    /// Drops a unit with its files, any merge that read them, and the other ranges of its sort.
    pub(super) fn remove_unit(&mut self, id: GroupId) -> Option<Unit> {
        let unit = self.take_unit(id)?;
        self.keep_group_status(self.group_status(&unit, "dropped"));
        for attempt in &unit.running {
            self.set_attempt(*attempt, AttemptState::Revoked);
            self.counts.push((Counter::Attempt(AttemptOutcome::Revoked), 1));
        }
        if let Some((attempt, _)) = unit.accepted {
            self.set_attempt(attempt, AttemptState::Dead);
        }
        for range in unit.ranges() {
            self.remove_unit(range);
        }
        if let Some(merge) = unit.merge.and_then(|merge| self.remove_unit(merge)) {
            for member in merge.members() {
                self.edit_unit(member, |member| member.record.is_merged = false);
            }
        }
        Some(unit)
    }

    /// Handles a unit that cannot be done. That ends the job, unless the job is to keep going.
    pub(super) fn unit_failed(&mut self, id: GroupId, cause: String) {
        if self.limits().keep_going {
            self.give_up(id, cause);
        } else if self.stop.is_none() {
            let hint = "; to commit the other groups meanwhile, pass --keep-going";
            self.stop = Some(self.failure(if self.units.len() > 1 && self.plan.findings.is_none() {
                cause + hint
            } else {
                cause
            }));
        }
    }

    /// Dropping a merge gives up no group, because its members then commit their own outputs.
    pub(super) fn give_up(&mut self, id: GroupId, reason: String) {
        let Some(unit) = self.remove_unit(id).filter(|unit| !unit.is_merge()) else { return };
        let partition = unit.group.label.clone();
        tracing::info!(job = %self.id, group = id.0, partition, reason, "group given up");
        self.given_up.push(GivenUp { partition, reason });
        self.counts.push((Counter::GivenUp, 1));
    }
}
