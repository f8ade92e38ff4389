//! From proved rewrites to one `replace` snapshot.

mod conflict;
mod outputs;
mod plausibility;
mod prepared;
mod settle;
mod stage;
mod summary;

use std::collections::HashSet;
use std::sync::Arc;

pub(super) use outputs::OutputDescriber;
pub(super) use prepared::IcebergPrepared;
#[cfg(feature = "simulation")]
pub(super) use settle::{by_files, by_history};
pub(super) use settle::{commits_since, commits_with_files, settle};
use sinter_common::{JobId, Result, Rewrite};
pub(super) use stage::{Change, stage};
pub(super) use summary::TARGET_SIZE;
use uuid::Uuid;

use super::head::IcebergHead;
use super::live::identity;
use super::manifest::Entry;
use crate::rewrites::check_disjoint;
use crate::{Conflict, Preparation};

pub(super) async fn prepare(
    head: &IcebergHead,
    job: JobId,
    commit: Uuid,
    rewrites: &[Rewrite],
) -> Result<Preparation> {
    Ok(match decide(head, job, commit, rewrites)? {
        Ok(change) => Preparation::Ready(Arc::new(stage(head, change).await?)),
        Err(conflicts) => Preparation::Conflicts(conflicts),
    })
}

/// What the rewrites do to the head's live files, or why some of them no longer fit.
pub(super) fn decide(
    head: &IcebergHead,
    job: JobId,
    commit: Uuid,
    rewrites: &[Rewrite],
) -> Result<Result<Change, Vec<Conflict>>> {
    let describer = OutputDescriber::new(head.metadata())?;
    check_disjoint(rewrites)?;
    let (mut conflicts, mut inputs, mut added): (_, Vec<&Entry>, _) = (Vec::new(), Vec::new(), Vec::new());
    for rewrite in rewrites {
        let (first_input, earlier_conflicts) = (inputs.len(), conflicts.len());
        for (id, group) in &rewrite.groups {
            match conflict::check(head, group) {
                Ok(entries) => inputs.extend(entries),
                Err(reason) => {
                    conflicts.push(Conflict { group: *id, reason: reason.to_owned(), is_final: false })
                }
            }
        }
        let (Some((_, group)), Some(input)) = (rewrite.groups.first(), inputs.get(first_input)) else {
            continue;
        };
        if conflicts.len() > earlier_conflicts {
            continue;
        }
        if let Err(error) = plausibility::check(head.metadata(), &inputs[first_input..], &rewrite.outputs) {
            conflicts.extend(rewrite.groups.iter().map(|(id, _)| Conflict {
                group: *id,
                reason: error.to_string(),
                is_final: true,
            }));
        }
        // Under the commit's own number, outputs would escape the deletes that landed meanwhile.
        let entry = |file| Entry { sequence: group.base.sequence, file, ..Entry::default() };
        added.extend(
            rewrite.outputs.iter().map(|output| entry(describer.describe(output, &input.file.partition))),
        );
    }
    if !conflicts.is_empty() {
        return Ok(Err(conflicts));
    }
    let mut removed: HashSet<usize> = inputs.iter().copied().map(identity).collect();
    let can_rewrite = |delete: &&Entry| {
        head.metadata().spec(delete.file.partition.spec_id).is_ok_and(|spec| spec.result_types().is_ok())
    };
    let dead_deletes = head.live.dead_deletes(&removed, &added);
    removed.extend(dead_deletes.into_iter().filter(can_rewrite).map(identity));
    let notes = summary::proof_notes(job, commit, rewrites);
    Ok(Ok(Change { commit, operation: "replace", added, removed, notes }))
}
