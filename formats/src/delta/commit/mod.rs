//! Checks verified rewrites against the head, and turns them into one commit.

mod content;
mod deletion_vectors;
mod edits;
mod inputs;
mod null_check;
mod stats;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use serde_json::{Value as Json, json};
use sinter_common::deletes::Positions;
use sinter_common::{Group, Result, Rewrite, now_ms};
use sinter_proto::{Input, Intent, Totals};

use self::null_check::InputNulls;
pub(super) use self::{content::CommitContent, inputs::StoredInputsCache, stats::has_early_values};
use super::kernel::Projection;
use super::log::DeltaLog;
use super::plan;
use super::protocol::clustering::Clustering;
use super::protocol::{
    Add, CHANGES_ROWS, DvDescriptor, ICEBERG_COMPAT_TAG, LiveFile, ORIGINS, REPAIRED, Schema, StringMap,
    TARGET_SIZE_TAG, TableState, VERSION_TAG, difference, partition, paths, sum, totals,
};
use crate::api::{Conflict, Preparation, Proposal};
use crate::commit::{CommitOutcome, PreparedCommit, Settlement};
use crate::shared::by_path::ByPath;
use crate::shared::concurrent_deletes::{ConcurrentDeletes, SnapshotDeletes};
use crate::shared::rewrites::{self, ProofSummary};

/// What the check of all groups against the head has found.
#[derive(Default)]
struct Checked {
    conflicts: Vec<Conflict>,
    removed: Totals,
    /// One input of each rewrite.
    samples: Vec<Option<Arc<Add>>>,
    /// The positions to delete in each output, for the rows that other writers have deleted from the inputs.
    deleted: Positions,
}

/// Checks one group at a time, so that only one group's files are in memory, and adds their `remove` actions.
async fn check(
    log: &DeltaLog,
    (concurrent_deletes, stored_inputs): (&ConcurrentDeletes, &StoredInputsCache),
    state: &TableState,
    schema: &Arc<Schema>,
    rewrites: &[Rewrite],
    content: &mut CommitContent,
) -> Result<Checked> {
    let stored = stored_inputs.find(log, state, schema, rewrites).await?;
    let (mut checked, mut next_number) = (Checked::default(), 0);
    concurrent_deletes.start_try();
    for rewrite in rewrites {
        let (mut nulls, mut concurrent, mut sample) = (InputNulls::default(), Positions::new(), None);
        let earlier_conflicts = checked.conflicts.len();
        for (id, group) in &rewrite.groups {
            let group = group.unpack();
            let files = stored.of_group(state, next_number, &group)?;
            next_number += 1;
            let deleted_since = match current_inputs(state, schema, &group, &files) {
                Ok(now) => {
                    let [then, now] =
                        [&group.task.inputs, &now].map(|inputs| SnapshotDeletes { inputs, files: &[] });
                    concurrent_deletes.since(&log.commits.storage, then, now).await?
                }
                Err(reason) => Err(reason.to_owned()),
            };
            match deleted_since {
                Ok(positions) => concurrent.extend(positions),
                Err(reason) => checked.conflicts.push(Conflict { group: *id, reason, is_final: false }),
            }
            for file in group.task.inputs.iter().filter_map(|input| files.only(&input.path)) {
                nulls.add(file);
                content.remove(&file.add, group.task.loses_rows())?;
                checked.removed = sum(checked.removed, totals(std::iter::once(&*file.add)));
                sample.get_or_insert_with(|| file.add.clone());
            }
        }
        checked.samples.push(sample);
        if checked.conflicts.len() > earlier_conflicts {
            continue;
        }
        let remapped = deletion_vectors::remap(&log.commits.storage, state, rewrite, concurrent).await?;
        match (nulls.check(schema, rewrite), remapped) {
            (Err(reason), _) => checked.conflicts.extend(rewrites::refused(rewrite, &reason, true)),
            (_, Err(reason)) => checked.conflicts.extend(rewrites::refused(rewrite, reason, false)),
            (Ok(()), Ok(positions)) => checked.deleted.extend(positions),
        }
    }
    Ok(checked)
}

pub(super) async fn prepare(
    log: &Arc<DeltaLog>,
    caches: (&ConcurrentDeletes, &StoredInputsCache),
    state: &Arc<TableState>,
    schema: &Arc<Schema>,
    proposal: Proposal<'_>,
) -> Result<Preparation> {
    let (storage, rewrites, now_ms) = (&log.commits.storage, proposal.rewrites, now_ms());
    let mut content = CommitContent::new(now_ms);
    if proposal.loses_rows() {
        state.check_deletable()?;
    }
    let Checked { conflicts, removed: mut gone, samples, mut deleted } =
        check(log, caches, state, schema, rewrites, &mut content).await?;
    if !conflicts.is_empty() {
        return Ok(Preparation::Conflicts(conflicts));
    }
    let mut edits = edits::Edits::of(log, state, schema, proposal.edits).await?;
    if rewrites.is_empty() && edits.removed.is_empty() && edits.added.is_empty() {
        return Ok(Preparation::Needless);
    }
    edits.removed.iter().try_for_each(|add| content.remove(add, false))?;
    gone = sum(gone, totals(edits.removed.iter()));
    deleted.extend(std::mem::take(&mut edits.merged_vectors));
    let (vector_file, vectors) = deletion_vectors::encode(deleted, proposal.commit);
    let mut highest_row_id = state.assigns_row_ids()?.then(|| state.highest_row_id.unwrap_or(-1));
    let mut added = adds(state, schema, (proposal, &samples), &vectors, now_ms, &mut highest_row_id)?;
    for (path, mut add) in edits.added {
        add.deletion_vector = vectors.get(&path).cloned().or(add.deletion_vector);
        added.push(add);
    }
    added.iter().try_for_each(|add| content.add(add))?;
    let new = totals(added.iter());

    // A rollback looks for the job's other commits back to this version, and a drop leaves no output to show them.
    let job_base = proposal.job_base.filter(|_| proposal.loses_rows() || rewrites.is_empty());
    let planned = rewrites::groups(rewrites).map(|group| group.base.snapshot).chain(job_base).min();
    let mut own = json!({
        "operation": "OPTIMIZE",
        "operationParameters": {"predicate": "[]", "zOrderBy": z_order(schema, rewrites), "auto": "false"},
        "operationMetrics": {
            "numRemovedFiles": gone.data_files.to_string(),
            "numRemovedBytes": gone.data_bytes.to_string(),
            "numDeletionVectorsRemoved": gone.delete_files.to_string(),
            "numAddedFiles": new.data_files.to_string(),
            "numAddedBytes": new.data_bytes.to_string(),
        },
        "txnId": proposal.commit,
        "sinter": {"jobId": proposal.job.to_string(), "plannedVersion": planned, "proof": ProofSummary::of(rewrites)},
    });
    if proposal.is_repair() || proposal.loses_rows() {
        own["operation"] = if proposal.is_repair() { "FSCK" } else { "DELETE" }.into();
        own["operationParameters"] = json!({"predicate": "[]"});
    }
    for (key, is_so) in [(REPAIRED, proposal.is_repair()), (CHANGES_ROWS, proposal.loses_rows())] {
        if is_so {
            own["sinter"][key] = true.into();
        }
    }
    if let Some(origins) = sinter_common::origins::encode(rewrites) {
        own["sinter"][ORIGINS] = origins.into();
    }
    if let Some(clustering) =
        Clustering::of(state, schema).filter(|_| added.iter().any(|add| add.clustering_provider.is_some()))
    {
        own["operationParameters"]["clusterBy"] = clustering.columns_text().into();
    }
    let after = sum(difference(state.totals(), sum(gone, edits.replaced)), new);
    let mut intent = content.into_intent((&log.commits, state), proposal, own, highest_row_id, after)?;
    if !vectors.is_empty() {
        let path = format!("{}/deletion_vector_{}.bin", state.root, proposal.commit);
        if let Err(error) = rewrites::put_checked(storage, &path, vector_file.into()).await {
            storage.discard(&path).await;
            return Err(error);
        }
        intent.staged.push(path);
    }
    Ok(Preparation::Ready(intent.clone(), prepared(log, intent)))
}

/// Returns the Z-order columns as a JSON list in a string, which is how `zOrderBy` holds them.
fn z_order(schema: &Schema, rewrites: &[Rewrite]) -> String {
    let order = rewrites::groups(rewrites).find_map(|group| group.outline.order.as_ref());
    let keys = order.iter().filter(|order| order.is_z_order).flat_map(|order| &order.keys);
    let leaves = keys.filter_map(|key| schema.leaves.iter().find(|leaf| leaf.physical == key.path));
    Json::from_iter(leaves.map(|leaf| leaf.logical.join("."))).to_string()
}

/// Returns a group's inputs as the head has them, or why the group conflicts with it. Its outputs are right if the
/// head would plan the same task, apart from deletion vectors. This check needs no history, which may be gone.
fn current_inputs(
    state: &TableState,
    schema: &Schema,
    group: &Group,
    files: &ByPath<LiveFile>,
) -> Result<Vec<Input>, &'static str> {
    let first = group.task.inputs.iter().find_map(|input| files.only(&input.path));
    if first.is_some_and(|first| group.task.fields != plan::fields(schema, &group.partition, &first.add)) {
        return Err("another writer changed the table's schema");
    }
    let current = |planned: &Input| {
        let add = &files.only(&planned.path).ok_or("another writer removed an input")?.add;
        let is_same_partition = partition::key(schema, add).0 == partition::split(&group.partition).0;
        let is_same = |now: &Input| {
            let Input { deletion_vector, skipped, stand_in, .. } = planned.clone();
            Input { deletion_vector, skipped, stand_in, ..now.clone() } == *planned
        };
        let now = plan::input(state, schema, &planned.path, add, planned.rows).ok();
        now.filter(|now| is_same_partition && is_same(now)).ok_or("another writer added an input anew")
    };
    group.task.inputs.iter().map(current).collect()
}

/// Builds the outputs' `add` actions. If `highest_row_id` is set, assigns row ids after it and advances it.
fn adds(
    state: &TableState,
    schema: &Schema,
    (Proposal { job, rewrites, .. }, samples): (Proposal<'_>, &[Option<Arc<Add>>]),
    vectors: &HashMap<String, DvDescriptor>,
    now_ms: i64,
    highest_row_id: &mut Option<i64>,
) -> Result<Vec<Add>> {
    let stats_writer = stats::StatsWriter::new(state, schema)?;
    let (version, clustering, mut added) = (state.version + 1, Clustering::of(state, schema), Vec::new());
    let tags =
        [(TARGET_SIZE_TAG, rewrites::target_size(rewrites).to_string()), (VERSION_TAG, version.to_string())];
    let mut tags = StringMap::from(tags.map(|(key, value)| (key.to_owned(), Some(value))));
    if let version @ 1.. = state.iceberg_compatibility()? {
        tags.insert(ICEBERG_COMPAT_TAG.to_owned(), Some(version.to_string()));
    }
    for (rewrite, sample) in rewrites.iter().zip(samples) {
        let Some(input) = sample else { continue };
        let calendar = plan::Calendar::of_key(&rewrite.groups[0].1.partition);
        // If the clustering columns have changed since the plan, the outputs get no label.
        let kept =
            clustering.as_ref().filter(|own| own.is_kept_by(rewrite.groups[0].1.outline.order.as_ref()));
        for output in &rewrite.outputs {
            let mut add = Add {
                path: paths::uri(&state.root, &output.path)?,
                partition_values: partition::output_values(schema, input),
                size: output.size,
                modification_time: now_ms,
                data_change: rewrite.groups[0].1.outline.loses_rows(),
                stats: Some(stats_writer.describe(output, &calendar, vectors.contains_key(&output.path))),
                tags: tags.clone(),
                deletion_vector: vectors.get(&output.path).cloned(),
                base_row_id: highest_row_id.map(|highest| highest + 1),
                default_row_commit_version: highest_row_id.map(|_| version),
                ..Add::default()
            };
            kept.iter().for_each(|clustering| clustering.write_label(&mut add, job.to_string()));
            added.push(add);
            *highest_row_id = highest_row_id.map(|highest| highest + output.rows as i64);
        }
    }
    Ok(added)
}

pub(super) fn prepared(log: &Arc<DeltaLog>, intent: Intent) -> Arc<dyn PreparedCommit> {
    let outputs = intent.outputs.iter().cloned().collect();
    Arc::new(DeltaCommit { log: log.clone(), outputs, entry: log.commits.commit(intent) })
}

/// The next commit of the log. A live output proves that it landed, even after the log has been cleaned up.
struct DeltaCommit {
    log: Arc<DeltaLog>,
    outputs: HashSet<String>,
    entry: Arc<dyn PreparedCommit>,
}

#[async_trait]
impl PreparedCommit for DeltaCommit {
    async fn send(&self) -> CommitOutcome {
        self.entry.send().await
    }

    async fn settle(&self) -> Result<Settlement> {
        let found = self.entry.settle().await?;
        if found != Settlement::Unknowable {
            return Ok(found);
        }
        let outputs = self.outputs.clone();
        let look = move |is_found: &Mutex<bool>, files: &[(&str, &Add)]| {
            *is_found.lock() |= files.iter().any(|(path, _)| outputs.contains(*path));
            Ok(())
        };
        let has_live_output = self.log.scan(&self.log.newest().await?, Projection::Identities, look).await?;
        Ok(if has_live_output { Settlement::Committed } else { found })
    }

    async fn discard(&self) {
        self.entry.discard().await;
    }
}
