//! Cuts a job into passes, each of which has a plan and a commit of its own.
//!
//! A repartitioning is followed by a compaction, and so is a merge of log files. Where a reservation holds other
//! writers up, a pass also ends at a certain size, and the next one takes the rest.

use futures::{StreamExt, TryStreamExt};
use sinter_common::Group;
use sinter_formats::Survey;
use sinter_proto::{Amount, Pass, PassKind, Rules};

/// A reservation beside other writers ends after about this many target sizes of input, or this many files.
const TARGETS_PER_RESERVATION: u64 = 64;
const FILES_PER_RESERVATION: u64 = 10_000;

/// What is left of a pass's limit.
pub(super) struct Room {
    left: Option<Amount>,
    has_refused: bool,
}

impl Room {
    pub(super) fn new(is_limited: bool, rules: &Rules) -> Self {
        let bytes = rules.sizes().target.saturating_mul(TARGETS_PER_RESERVATION);
        Self {
            left: is_limited.then_some(Amount { files: FILES_PER_RESERVATION, bytes }),
            has_refused: false,
        }
    }

    pub(super) fn takes(&mut self, Group { task, .. }: &Group) -> bool {
        let Some(Amount { files, bytes }) = &mut self.left else { return true };
        self.has_refused |= *files == 0 || *bytes == 0;
        (*files, *bytes) =
            (files.saturating_sub(task.inputs.len() as u64), bytes.saturating_sub(task.input_bytes()));
        !self.has_refused
    }

    /// Returns the pass that takes the groups which this one had no room for.
    pub(super) fn rest(&self, pass: Pass, snapshot: Option<i64>) -> Option<Pass> {
        let newest_sequence = pass.newest_sequence.or(snapshot);
        self.has_refused.then_some(Pass { newest_sequence, ..of_kind(PassKind::AfterLogs) })
    }
}

pub(super) fn of_kind(kind: PassKind) -> Pass {
    Pass { kind: kind.into(), ..Pass::default() }
}

/// Hides the files that were written after the job's earlier passes began and, in a purge, those without deleted rows.
pub(super) fn files_of_pass(survey: Survey<'_>, pass: Pass) -> Survey<'_> {
    let is_purge = pass.kind() == PassKind::Purge;
    if !is_purge && pass.newest_sequence.is_none() {
        return survey;
    }
    let partitions = survey.partitions.map_ok(move |mut partition| {
        partition.facts.files.retain(|file| {
            // The pass before has converted all shared deletes from before the job.
            let has_deleted_rows =
                file.deleted_rows > 0 || (file.delete_files > 0 && !file.has_loose_deletes);
            pass.newest_sequence.is_none_or(|newest| file.sequence <= newest)
                && (!is_purge || has_deleted_rows)
        });
        partition
    });
    Survey { partitions: partitions.boxed(), ..survey }
}
