//! Checks verified rewrites against the head, and turns them into one snapshot.

mod compact_deletes;
mod conflict;
mod deletes;
mod edits;
mod inputs;
mod metrics_check;
mod outputs;
mod prepared;
mod repartition;
mod replace;
mod settle;
mod stage;
mod summary;

use std::sync::Arc;

use compact_deletes::CompactedDeletes;
use inputs::LiveInputs;
use replace::Replacement;
use settle::settle;
use sinter_common::deletes::Positions;
use sinter_common::{Group, Result};

use super::manifest::Entry;
use super::plan::GroupFiles;
use super::table::IcebergHead;
use crate::api::{Conflict, Preparation, Proposal};
use crate::shared::by_path::ByPath;
use crate::shared::concurrent_deletes::SnapshotDeletes;
use crate::shared::rewrites::groups;

pub(super) use deletes::DeleteWriter;
pub(super) use metrics_check::fits_partition;
pub(super) use outputs::OutputDescriber;
pub(super) use prepared::{IcebergPrepared, PreparedExpiry, PreparedStatistics};
pub(super) use settle::{commits_since, commits_with_files};
pub(super) use stage::{Change, stage};
pub(super) use summary::job_summary;

/// Groups are checked one at a time, so that only one group's entries are in memory.
pub(super) async fn prepare(head: &IcebergHead, proposal: Proposal<'_>) -> Result<Preparation> {
    let mut inputs = LiveInputs::find(head, proposal.rewrites).await?;
    let is_deletes_only = groups(proposal.rewrites).any(|group| group.outline.is_deletes_only());
    let mut compacted = CompactedDeletes::new(head, proposal);
    let mut replacement = if is_deletes_only { None } else { Some(Replacement::new(head, proposal)?) };
    let mut conflicts = Vec::new();
    head.table.0.new_deletes.start_try();
    for rewrite in proposal.rewrites {
        for (id, group) in &rewrite.groups {
            let (group, files) = (group.unpack(), inputs.next_group()?);
            match (check(head, &group, &files).await?, &mut replacement) {
                (Err(reason), _) => conflicts.push(Conflict { group: *id, reason, is_final: false }),
                _ if !conflicts.is_empty() => {}
                (Ok((now, new_deletes)), Some(replacement)) => replacement.add_group(&now, new_deletes),
                (Ok((now, new_deletes)), None) => {
                    compacted.add(&group, &rewrite.outputs, &now, &new_deletes).await?
                }
            }
        }
        if let Some(replacement) = replacement.as_mut().filter(|_| conflicts.is_empty()) {
            replacement.end_rewrite(&head.table.0.storage, rewrite).await?;
        }
    }
    if !conflicts.is_empty() {
        return Ok(Preparation::Conflicts(conflicts));
    }
    let change = match replacement {
        Some(replacement) => match replacement.into_change(inputs) {
            Ok(mut change) => {
                edits::apply(head, proposal, &mut change).await?;
                if change.removed.count() == 0 && proposal.rewrites.is_empty() {
                    return Ok(Preparation::Needless);
                }
                change
            }
            Err(conflicts) => return Ok(Preparation::Conflicts(conflicts)),
        },
        None => match compacted.into_change(inputs) {
            Some(change) => change,
            None => return Ok(Preparation::Needless),
        },
    };
    let prepared = stage(head, change).await?;
    Ok(Preparation::Ready(prepared.intent.clone(), Arc::new(prepared)))
}

/// Returns a group's files as the head has them, and the rows that have been deleted from them by position since
/// the group was planned. The inner error says why the group is in conflict.
async fn check<'a>(
    head: &'a IcebergHead,
    group: &Group,
    files: &'a ByPath<Entry>,
) -> Result<Result<(GroupFiles<'a>, Positions), String>> {
    let conflict::CheckedGroup { now, has_other_positions } = match conflict::check(head, group, files) {
        Ok(checked) => checked,
        Err(reason) => return Ok(Err(reason.to_owned())),
    };
    if !has_other_positions {
        return Ok(Ok((now, Positions::new())));
    }
    let table = &*head.table.0;
    let planned = SnapshotDeletes { inputs: &group.task.inputs, files: &group.task.position_deletes };
    let current = SnapshotDeletes { inputs: &now.inputs, files: &now.position_deletes };
    let new_deletes = table.new_deletes.since(&table.storage, planned, current).await?;
    Ok(new_deletes.map(|new_deletes| (now, new_deletes)))
}
