//! Writes the manifests and the manifest list of a new snapshot. Nothing refers to them yet.

use std::collections::HashSet;
use std::sync::Arc;

use bytes::Bytes;
use futures::stream::{self, FuturesUnordered, StreamExt};
use parking_lot::Mutex;
use serde_json::{Value as Json, json};
use sinter_common::storage::Storage;
use sinter_common::{Properties, Result, now_ms};
use sinter_proto::Totals;
use uuid::Uuid;

use super::prepared::IcebergPrepared;
use super::summary::{FileCounts, summarise};
use crate::iceberg::manifest::{Entry, EntrySet, Manifest, ManifestFile, Packer, Status, write_list};
use crate::iceberg::model::{CHANGES_ROWS, ORIGINS, metadata_folder};
use crate::iceberg::operations::SnapshotUpdate;
use crate::iceberg::table::IcebergHead;
use crate::maintenance::job_tag;
use crate::shared::rewrites::put_checked;

const WRITES_IN_FLIGHT: usize = 8;
/// Each manifest that is being written is in memory.
const MANIFESTS_IN_FLIGHT: usize = 3;

/// What a snapshot does to the head's live files.
#[derive(Default)]
pub(crate) struct Change {
    /// This id names the snapshot and its files.
    pub(crate) commit: Uuid,
    pub(crate) operation: &'static str,
    /// New files, each with its data sequence number.
    pub(crate) added: Vec<Entry>,
    /// Files that are added with the snapshot id and the sequence numbers that they once had.
    pub(crate) restored: Vec<Entry>,
    /// The paths of some of the head's manifests, and stored ones that hold the same entries.
    pub(crate) repacked: (HashSet<String>, Vec<ManifestFile>),
    /// The entries of the head to remove.
    pub(crate) removed: EntrySet,
    /// Properties to add to the snapshot's summary.
    pub(crate) notes: Properties,
    /// The contents of the added files that have yet to be written.
    pub(crate) files: Vec<(String, Bytes)>,
    /// The record of where the outputs' rows came from.
    pub(crate) origins: Option<String>,
    /// Whether the snapshot is to keep nothing about files that have left the table: no entry, and no statistics.
    pub(crate) scrubs: bool,
}

pub(crate) async fn stage(head: &IcebergHead, change: Change) -> Result<IcebergPrepared> {
    let mut written = Vec::new();
    let prepared = write(head, &change, &mut written).await;
    if prepared.is_err() {
        for path in &written {
            head.table.0.storage.discard(path).await;
        }
    }
    prepared
}

/// Adds each file to `written` before it is written. Every write has ended when this returns.
async fn write(head: &IcebergHead, change: &Change, written: &mut Vec<String>) -> Result<IcebergPrepared> {
    let (snapshot, totals) = write_snapshot(head, change, written).await?;
    written.extend(change.files.iter().map(|(path, _)| path.clone()));
    let storage = &head.table.0.storage;
    let writes: Vec<_> =
        change.files.iter().map(|(path, bytes)| put_checked(storage, path, bytes.clone())).collect();
    let results: Vec<_> = stream::iter(writes).buffer_unordered(WRITES_IN_FLIGHT).collect().await;
    results.into_iter().collect::<Result<()>>()?;
    let keeps_statistics = !change.scrubs && !change.notes.contains_key(CHANGES_ROWS);
    let statistics = carried_statistics(head, &snapshot).filter(|_| keeps_statistics);
    let update =
        SnapshotUpdate { commit: change.commit, branch: head.table.0.branch.clone(), snapshot, statistics };
    // A live output proves that the commit has landed, so a restored file counts only if this job has copied it.
    let restored = change.restored.iter().filter(|entry| entry.file.path.contains(&job_tag(change.commit)));
    let outputs = change.added.iter().chain(restored).map(|entry| entry.file.path.clone()).collect();
    IcebergPrepared::new(head, update, written.clone(), outputs, totals)
}

/// Returns an entry that gives the new snapshot the statistics file of the head's rows, if they have one. Spark uses
/// only the statistics of the snapshot that it scans.
fn carried_statistics(head: &IcebergHead, snapshot: &Json) -> Option<Json> {
    let metadata = head.metadata();
    for ancestor in metadata.ancestry(head.tip.as_ref()) {
        if let Some(entry) =
            metadata.list("statistics").iter().find(|entry| entry["snapshot-id"] == ancestor.id)
        {
            let mut entry = entry.clone();
            entry["snapshot-id"] = snapshot["snapshot-id"].clone();
            return Some(entry);
        }
        if !ancestor.is_rewrite() {
            break;
        }
    }
    None
}

/// Reads the manifests that have entries to remove. Returns all their entries, and the sums of the removed ones.
async fn remove(
    head: &IcebergHead,
    touched: Vec<Arc<Manifest>>,
    change: &Change,
) -> Result<(Packer, FileCounts)> {
    let (removed, scrubs) = (change.removed.clone(), change.scrubs);
    // Java's incremental expiry deletes the file of every removed entry, even one that holds live vectors.
    let live_vectors =
        head.deletes.all().filter(|entry| entry.file.is_deletion_vector() && !removed.contains(entry.id));
    let still_needed: HashSet<_> =
        live_vectors.chain(&change.restored).map(|entry| entry.file.path.clone()).collect();
    let sort = move |sorted: &Mutex<(Packer, FileCounts)>, entries: &[Arc<Entry>]| {
        let (packer, counts) = &mut *sorted.lock();
        for entry in entries {
            if !removed.contains(entry.id) {
                packer.push(Status::Existing, entry)?;
                continue;
            }
            counts.add(&entry.file);
            if !scrubs && !still_needed.contains(&entry.file.path) {
                packer.push(Status::Deleted, entry)?;
            }
        }
        Ok(())
    };
    head.reader.fold(touched, sort).await
}

/// Writes the snapshot's manifests and its manifest list, and returns its JSON and its totals.
async fn write_snapshot(
    head: &IcebergHead,
    change: &Change,
    written: &mut Vec<String>,
) -> Result<(Json, Totals)> {
    let Change { commit, added, restored, repacked: (old, new), .. } = change;
    let (metadata, storage) = (head.metadata(), &head.table.0.storage);
    let (folder, sequence) = (metadata_folder(metadata), metadata.next_sequence());
    let (high, low) = commit.as_u64_pair();
    let snapshot_id = ((high ^ low) >> 1) as i64;

    let remaining = head.manifests.iter().filter(|manifest| !old.contains(&manifest.listed().path));
    let (touched, untouched): (Vec<_>, Vec<_>) = remaining.cloned().partition(|manifest| {
        change.removed.has_entry_of(manifest.listed())
            || (change.scrubs && manifest.listed().may_have_deleted_entries())
    });
    let (mut packer, removed_counts) = remove(head, touched.clone(), change).await?;
    let mut added_counts = FileCounts::default();
    for (status, entries) in [(Status::Added, added), (Status::Existing, restored)] {
        for entry in entries {
            added_counts.add(&entry.file);
            packer.push(status, entry)?;
        }
    }
    let packed = packer.finish(metadata, (snapshot_id, sequence), format!("{folder}/{commit}-m"))?;
    let mut manifests = put_manifests(storage, packed, written).await?;
    let added_snapshot_id = Some(snapshot_id);
    manifests.extend(new.iter().map(|listed| ManifestFile { sequence, added_snapshot_id, ..listed.clone() }));
    let created = manifests.len();
    // A manifest without live files matters only to the snapshot that wrote it.
    let untouched = untouched.iter().filter(|manifest| !manifest.is_empty());
    manifests.extend(untouched.map(|manifest| manifest.listed().clone()));

    let (mut summary, totals) = summarise(head, &added_counts, &removed_counts);
    let counts =
        [("created", created), ("kept", manifests.len() - created), ("replaced", touched.len() + old.len())];
    summary.extend(counts.map(|(verb, count)| (format!("manifests-{verb}"), count.to_string())));
    summary.extend(change.notes.clone());
    let operation = ("operation".to_owned(), change.operation.to_owned());

    let list_path = format!("{folder}/snap-{snapshot_id}-1-{commit}.avro");
    let mut snapshot = json!({
        "snapshot-id": snapshot_id,
        // Readers refuse a history whose times run backwards.
        "timestamp-ms": now_ms().max(metadata.number("last-updated-ms")),
        "summary": Json::from_iter(std::iter::once(operation).chain(summary)),
        "manifest-list": list_path,
        "schema-id": metadata.schema().id,
    });
    if let Some(parent) = &head.tip {
        snapshot["parent-snapshot-id"] = parent.id.into();
    }
    if metadata.version >= 2 {
        snapshot["sequence-number"] = sequence.into();
    }
    if metadata.version >= 3 {
        let first = metadata.number("next-row-id");
        snapshot["first-row-id"] = first.into();
        snapshot["added-rows"] = (assign_row_ids(&mut manifests, first) - first).into();
    }
    let keys = ["snapshot-id", "parent-snapshot-id", "sequence-number", "first-row-id"];
    let mut header: Vec<_> =
        keys.into_iter().filter_map(|key| Some((key, snapshot.get(key)?.to_string()))).collect();
    header.push(("format-version", metadata.version.to_string()));
    header.extend(change.origins.clone().map(|origins| (ORIGINS, origins)));
    written.push(list_path.clone());
    storage.put(&list_path, write_list(metadata.version, &header, &manifests)?).await?;
    Ok((snapshot, totals))
}

async fn put_manifests(
    storage: &Storage,
    packed: impl Iterator<Item = Result<(ManifestFile, Bytes)>> + Send,
    written: &mut Vec<String>,
) -> Result<Vec<ManifestFile>> {
    let (mut puts, mut manifests, mut outcome) = (FuturesUnordered::new(), Vec::new(), Ok(()));
    for manifest in packed {
        match manifest {
            Ok((listed, bytes)) => {
                let path = listed.path.clone();
                written.push(path.clone());
                manifests.push(listed);
                puts.push(async move { storage.put(&path, bytes).await });
            }
            Err(error) => outcome = Err(error),
        }
        if puts.len() == MANIFESTS_IN_FLIGHT {
            outcome = outcome.and(puts.next().await.unwrap_or(Ok(())));
        }
        if outcome.is_err() {
            break;
        }
    }
    while let Some(result) = puts.next().await {
        outcome = outcome.and(result);
    }
    outcome.map(|()| manifests)
}

/// Gives a range of row ids to each data manifest that has none, and returns the next free id.
fn assign_row_ids(manifests: &mut [ManifestFile], mut next: i64) -> i64 {
    for manifest in manifests {
        if !manifest.holds_deletes && manifest.first_row_id.is_none() {
            manifest.first_row_id = Some(next);
            let rows = |status: Status| manifest.rows[status as usize].unwrap_or(0);
            next += rows(Status::Existing) + rows(Status::Added);
        }
    }
    next
}
