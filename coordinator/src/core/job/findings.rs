//! The steps of a job whose workers examine files, and whose commit may mend them.

use std::collections::BTreeSet;

use sinter_proto::{AttemptState, Finding, Findings, Tally};

use super::units::Unit;
use super::{Job, Phase};
use crate::core::Effect;

impl Job {
    /// Whether the job's current pass only reads files.
    pub(super) fn is_examining(&self) -> bool {
        self.units.values().next().is_some_and(|unit| unit.group.outline.examination.is_some())
    }

    pub(super) fn findings(&self) -> Box<Findings> {
        let mut findings = self.plan.findings.clone().unwrap_or_default();
        if let Some(ages) = &mut findings.ages {
            ages.dropped_rows =
                self.progress.committed.as_ref().and_then(|tally| tally.dropped).unwrap_or_default().rows;
        }
        Box::new(findings)
    }

    pub(super) fn assess_batch(&mut self) {
        let reports = self.batch.iter().filter_map(|id| self.units[id].accepted.as_ref());
        let examined = reports.flat_map(|(_, report)| report.examined.iter().cloned()).collect();
        self.phase = Phase::Assessing;
        self.effects.push(Effect::Assess(examined, self.findings()));
    }

    pub(super) fn assessed(&mut self, now_ms: u64, findings: Findings) {
        for id in std::mem::take(&mut self.batch) {
            let Some(unit) = self.take_unit(id) else { continue };
            unit.count_in(self.progress.committed.get_or_insert_default());
            unit.accepted.iter().for_each(|(attempt, _)| self.set_attempt(*attempt, AttemptState::Dead));
        }
        self.plan.findings = Some(findings);
        (self.phase, self.outages, self.last_commit_ms) = (Phase::Idle, 0, now_ms);
    }

    /// Returns the findings that the next commit is to mend without a worker.
    pub(super) fn edits(&self) -> Vec<Finding> {
        let found = self.plan.findings.iter().flat_map(|own| &own.verification).flat_map(|own| &own.findings);
        found.filter(|finding| finding.awaits_edit()).cloned().collect()
    }

    /// Marks the edits, and the findings about the inputs of the batch, as mended.
    pub(super) fn mark_mended(&mut self) {
        let Some(found) = self.plan.findings.as_mut().and_then(|own| own.verification.as_mut()) else {
            return;
        };
        let inputs = self.batch.iter().flat_map(|id| self.units[id].group.task().inputs);
        let inputs: BTreeSet<_> = inputs.map(|input| input.path).collect();
        for finding in &mut found.findings {
            finding.is_mended |=
                finding.awaits_edit() || (finding.is_planned && inputs.contains(&finding.path));
        }
    }
}

impl Unit {
    /// Counts what the unit's commit has taken out of the table.
    pub(super) fn count_dropped(&self, tally: &mut Tally) {
        let (outline, inputs) = (&self.group.outline, self.group.inputs);
        tally.split_files += if outline.age_limit.is_some() { inputs.files } else { 0 };
        let Some((_, report)) = self.accepted.as_ref().filter(|_| outline.loses_rows()) else { return };
        let dropped = tally.dropped.get_or_insert_default();
        dropped.rows += report.lost_rows;
        if outline.drops_inputs {
            (dropped.files, dropped.bytes) = (dropped.files + inputs.files, dropped.bytes + inputs.bytes);
        }
        tally.may_overcount_dropped |= !self.group.task().equality_deletes.is_empty();
    }
}
