//! Builds the snapshot that replaces data files with others, or drops them.

use std::sync::Arc;

use sinter_common::deletes::Positions;
use sinter_common::storage::Storage;
use sinter_common::{Result, Rewrite};

use super::deletes::DeleteWriter;
use super::inputs::LiveInputs;
use super::metrics_check::{self, InputMetrics, ScalarColumns};
use super::{Change, OutputDescriber, repartition, summary};
use crate::api::{Conflict, Proposal};
use crate::iceberg::manifest::{Entry, EntrySet};
use crate::iceberg::model::{CHANGES_ROWS, REPAIRED, REPARTITIONED};
use crate::iceberg::plan::GroupFiles;
use crate::iceberg::table::IcebergHead;
use crate::shared::concurrent_deletes::UNMAPPED;
use crate::shared::rewrites::{groups, refused};

pub(super) struct Replacement<'a> {
    head: &'a IcebergHead,
    proposal: Proposal<'a>,
    describer: OutputDescriber,
    columns: ScalarColumns,
    /// These two are of the groups that have been added since the last rewrite ended.
    metrics: InputMetrics,
    new_deletes: Positions,
    carried: DeleteWriter,
    added: Vec<Entry>,
    removed: EntrySet,
    conflicts: Vec<Conflict>,
}

impl<'a> Replacement<'a> {
    pub(super) fn new(head: &'a IcebergHead, proposal: Proposal<'a>) -> Result<Self> {
        let metadata = head.metadata();
        Ok(Self {
            head,
            proposal,
            describer: OutputDescriber::new(metadata)?,
            columns: metrics_check::scalar_columns(metadata),
            metrics: InputMetrics::default(),
            new_deletes: Positions::new(),
            carried: DeleteWriter::new(proposal.job, proposal.commit, metadata.version),
            added: Vec::new(),
            removed: EntrySet::default(),
            conflicts: Vec::new(),
        })
    }

    pub(super) fn add_group(&mut self, now: &GroupFiles<'_>, new_deletes: Positions) {
        now.entries.iter().for_each(|input| self.metrics.add(input, &self.columns));
        self.removed.extend(now.entries.iter().map(|input| input.id));
        self.new_deletes.extend(new_deletes);
    }

    /// Adds the outputs of a rewrite, once all its groups have been added.
    pub(super) async fn end_rewrite(&mut self, storage: &Storage, rewrite: &Rewrite) -> Result<()> {
        let (metrics, new_deletes) =
            (std::mem::take(&mut self.metrics), std::mem::take(&mut self.new_deletes));
        let (Some((_, group)), Some(input)) = (rewrite.groups.first(), &metrics.first) else { return Ok(()) };
        let (metadata, task) = (self.head.metadata(), &group.outline);
        let checked_partition = |output| {
            let partition = match &task.partitioning {
                Some(partitioning) => {
                    Arc::new(repartition::partition_of(metadata.spec(partitioning.spec_id)?, output)?)
                }
                None => input.partition.clone(),
            };
            metrics
                .check(metadata, &self.columns, (output, &partition), task.trusts_files)
                .map(|()| partition)
        };
        let partitions = match rewrite.outputs.iter().map(checked_partition).collect::<Result<Vec<_>>>() {
            Ok(partitions) => partitions,
            Err(error) => {
                self.conflicts.extend(refused(rewrite, &error.to_string(), true));
                return Ok(());
            }
        };
        let Some(deleted) = rewrite.follow(storage, new_deletes).await? else {
            self.conflicts.extend(refused(rewrite, UNMAPPED, false));
            return Ok(());
        };
        for (output, partition) in rewrite.outputs.iter().zip(&partitions) {
            // With the commit's own sequence number, outputs would escape the equality deletes that landed
            // meanwhile.
            let mut sequence = group.base.sequence;
            if task.partitioning.is_some() {
                let Some(found) = repartition::sequence_in(self.head, partition, sequence) else {
                    self.conflicts.extend(refused(rewrite, repartition::MIXED_DELETES, false));
                    return Ok(());
                };
                sequence = found;
            }
            let mut file = self.describer.describe(output, partition);
            file.sort_order_id =
                group.outline.order.as_ref().and_then(|order| order.declared_id).or(file.sort_order_id);
            if let Some(positions) = deleted.get(&output.path) {
                self.carried.add(&group.folder, &file, positions, metadata.next_sequence())?;
            }
            self.added.push(Entry { sequence, file, ..Entry::default() });
        }
        Ok(())
    }

    /// Returns what the rewrites do to the head's live files, or why some of them cannot be committed.
    pub(super) fn into_change(self, inputs: LiveInputs<'_>) -> Result<Change, Vec<Conflict>> {
        let Self {
            proposal: proposal @ Proposal { job, commit, rewrites, .. },
            carried,
            mut added,
            mut removed,
            conflicts,
            ..
        } = self;
        if !conflicts.is_empty() {
            return Err(conflicts);
        }
        removed.extend(inputs.dangling_deletes(&added).into_iter().map(|delete| delete.id));
        added.extend(carried.entries);
        let (mut notes, files) = (summary::proof_summary(job, commit, rewrites), carried.files);
        if groups(rewrites).any(|group| group.outline.partitioning.is_some()) {
            notes.insert(REPARTITIONED.to_owned(), true.to_string());
        }
        let marks = [(REPAIRED, proposal.is_repair()), (CHANGES_ROWS, proposal.loses_rows())];
        notes.extend(
            marks.into_iter().filter(|(_, is_so)| *is_so).map(|(key, _)| (key.to_owned(), true.to_string())),
        );
        let operation = match proposal.loses_rows() {
            false => "replace",
            true if added.is_empty() && proposal.edits.is_empty() => "delete",
            true => "overwrite",
        };
        let origins = sinter_common::origins::encode(rewrites);
        Ok(Change { commit, operation, added, removed, notes, files, origins, ..Change::default() })
    }
}
