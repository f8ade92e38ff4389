//! Removes snapshots from the metadata, and only then deletes their files.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sinter_common::{Error, ErrorKind, Result, now_ms};
use sinter_proto::{DeadFile, MaintenanceReport};
use uuid::Uuid;

use super::reachable::ReachableFiles;
use super::retention::{ExpiryPlan, decide};
use super::{divergence, foreign_metadata, other_tables};
use crate::iceberg::commit::PreparedExpiry;
use crate::iceberg::manifest::NamedFile;
use crate::iceberg::model::{MAIN, Metadata, Snapshot, commit_retries};
use crate::iceberg::operations::{Expiry, LoadedMetadata};
use crate::iceberg::table::IcebergTable;
use crate::maintenance::{DAY_MS, Maintenance, MaintenanceRun, Note, SinterFolder};

const EXPIRING: &str = "expiring";

/// A note that is written before the commit, since afterwards nothing else names these files.
#[derive(Deserialize, Serialize)]
struct PendingDeletion {
    table_uuid: Option<String>,
    snapshots: Vec<i64>,
    files: Vec<DeadFile>,
}

pub(super) async fn expire(table: &IcebergTable, run: &MaintenanceRun) -> Result<MaintenanceReport> {
    let storage = &table.0.storage;
    let mut loaded = table.load_to_delete().await?;
    let sinter_folder = table.sinter_folder().await?;
    let metadata = loaded.metadata.clone();
    let ExpiryPlan { cutoff, snapshots, refs, holds } =
        decide(&metadata, run, &sinter_folder.markers().await?)?;
    let mut report = MaintenanceReport {
        snapshot_before: metadata.tip(MAIN)?.map(|tip| tip.id),
        cutoff_ms: Some(cutoff.ms),
        holds,
        ..MaintenanceReport::default()
    };
    let mut earlier: Vec<Note<PendingDeletion>> = sinter_folder.read_all(EXPIRING).await?;
    earlier.retain(|note| note.content.table_uuid.as_deref() == metadata.uuid());
    if snapshots.is_empty() && refs.is_empty() && earlier.is_empty() {
        return Ok(report);
    }
    let mut guard = table.guard(&sinter_folder, &metadata).await?;
    let mut foreign = other_tables::find(table, &metadata, &mut guard, &mut report.warnings).await?;
    let versions = divergence::metadata_files(storage, &metadata).await?;
    foreign.extend(divergence::check(storage, &table.load().await?, &versions).await?);
    let mut ids = Vec::from_iter(snapshots.clone());
    let mut reachable = ReachableFiles::new(storage, run, &metadata);
    reachable.add(&loaded, |id| !snapshots.contains(&id)).await?;
    let mut files = reachable.only_in(&metadata, &ids).await?;
    if files.iter().any(holds_rows) {
        let successors = successors(&metadata, &snapshots);
        if successors.is_empty() {
            check_none_vanished(&metadata, &snapshots, &files)?;
        }
        let is_successor = |file: &NamedFile| file.snapshot_id.is_some_and(|id| successors.contains(&id));
        guard.check_present(reachable.live_files(&metadata, is_successor).await?).await?;
    }
    let mut finished_notes = Vec::new();
    report.removed_refs.clone_from(&refs);
    if !run.is_dry_run {
        let pending =
            PendingDeletion { table_uuid: metadata.uuid().map(str::to_owned), snapshots: ids.clone(), files };
        if !pending.files.is_empty() {
            let name = format!("{EXPIRING}/{}", Uuid::new_v4().simple());
            finished_notes.push(sinter_folder.write(&name, &pending).await?);
        }
        files = pending.files;
        loaded = commit(table, run, &sinter_folder, &snapshots, &refs).await?;
        ids.retain(|id| loaded.metadata.snapshot(*id).is_none());
        report.removed_refs.retain(|name| loaded.metadata.json["refs"][name].is_null());
        reachable.add(&loaded, |_| true).await?;
    }
    for Note { url, file, content } in earlier {
        // The commit of an earlier run may still be on its way, so its note is kept for a day.
        let has_landed = content.snapshots.iter().all(|id| loaded.metadata.snapshot(*id).is_none());
        if has_landed || file.modified_ms < run.now_ms - DAY_MS {
            finished_notes.push(url);
        }
        let paths = content.files.iter().map(|file| (file.path.clone(), None)).collect();
        let noted = content.files.into_iter().zip(sinter_folder.files_exist(paths).await?);
        files.extend(noted.filter_map(|(file, is_there)| is_there.then_some(file)));
    }
    if files.iter().any(holds_rows) {
        reachable.open_manifests().await?;
    }
    let mut files = reachable.unreachable_among(files, &metadata);
    foreign_metadata::keep_referenced(
        (storage, run),
        &foreign,
        &mut files,
        |file| (&file.path, file.size),
        &mut report.spared,
    )
    .await?;
    report.has_work = !report.removed_refs.is_empty();
    let report = run.delete(&guard, files, &ids, report).await?;
    if !run.is_dry_run {
        for url in &finished_notes {
            storage.discard(url).await;
        }
    }
    Ok(report)
}

/// Removes those planned snapshots and refs that are still due. Returns metadata that was loaded afterwards.
async fn commit(
    table: &IcebergTable,
    run: &MaintenanceRun,
    sinter_folder: &SinterFolder,
    planned_snapshots: &BTreeSet<i64>,
    planned_refs: &[String],
) -> Result<LoadedMetadata> {
    loop {
        let (markers, loaded) = (sinter_folder.markers().await?, table.load_to_delete().await?);
        let ExpiryPlan { mut snapshots, mut refs, .. } = decide(&loaded.metadata, run, &markers)?;
        let is_left_alone = |(name, _, _): &(&str, _, _)| !planned_refs.iter().any(|own| own == name);
        let still_named: Vec<_> = loaded.metadata.refs().filter(is_left_alone).map(|(_, _, id)| id).collect();
        snapshots.retain(|id| planned_snapshots.contains(id) && !still_named.contains(id));
        refs.retain(|name| planned_refs.contains(name));
        if snapshots.is_empty() && refs.is_empty() {
            return Ok(loaded);
        }
        let retries = commit_retries(&loaded.metadata)?;
        let expiry = Expiry { commit: run.commit_id(), at_ms: now_ms(), snapshots, refs };
        let prepared = PreparedExpiry { table: table.clone(), base: loaded, expiry };
        match run.commit(Arc::new(prepared), &retries).await {
            Ok(true) => return table.load_to_delete().await,
            Ok(false) => run.wait_to_retry(&retries).await?,
            Err(error) if error.kind() == ErrorKind::InDoubt => return Err(error),
            Err(error) => return Err(error.remedy("nothing was deleted")),
        }
    }
}

pub(super) fn holds_rows(file: &DeadFile) -> bool {
    ["data", "delete"].contains(&&file.kind[..])
}

/// Where only appends follow the `expiring` snapshots, none of their data files can have left the table. This
/// finds a cut manifest list even if its writer keeps no totals.
fn check_none_vanished(metadata: &Metadata, expiring: &BTreeSet<i64>, files: &[DeadFile]) -> Result<()> {
    let parents: HashSet<_> = metadata.snapshots().filter_map(|snapshot| snapshot.parent).collect();
    match files.iter().find(|file| file.kind == "data") {
        Some(file) if expiring.iter().all(|id| parents.contains(id)) => Err(Error::invalid(format!(
            "{} has left the table although only appends followed it, so a later snapshot's manifest list is \
             truncated. Nothing was deleted; restore that list from a copy, or set the table back to an earlier snapshot",
            file.path
        ))),
        _ => Ok(()),
    }
}

/// Returns the snapshots whose files replaced those that go with the `expiring` ones.
fn successors(metadata: &Metadata, expiring: &BTreeSet<i64>) -> HashSet<i64> {
    let has_replaced = |snapshot: &&Snapshot| {
        snapshot.summary["operation"] != "append"
            && snapshot.parent.is_some_and(|parent| expiring.contains(&parent))
    };
    metadata.snapshots().filter(has_replaced).map(|snapshot| snapshot.id).collect()
}
