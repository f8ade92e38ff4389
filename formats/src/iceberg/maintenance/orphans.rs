//! Finds the files in a table's location that nothing reaches.

use std::collections::BTreeSet;

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value as Json;
use sinter_common::avro::{Container, malformed};
use sinter_common::storage::{Listed, Storage};
use sinter_common::{Error, ErrorKind, Result};
use sinter_proto::{MaintenanceReport, Skipped};

use super::reachable::ReachableFiles;
use super::{divergence, foreign_metadata, other_tables, writers};
use crate::detect::is_metadata_file;
use crate::iceberg::manifest::{ManifestFile, read_files};
use crate::iceberg::model::{MAIN, Metadata, metadata_folder};
use crate::iceberg::operations::LoadedMetadata;
use crate::iceberg::table::IcebergTable;
use crate::maintenance::ownership::shared;
use crate::maintenance::{DAY_MS, Maintenance, MaintenanceRun, OrphanScan, Orphans, PathSet};

const READS_IN_FLIGHT: usize = 32;
/// Writers put the table's id near the start of a metadata file.
const HEAD_BYTES: u64 = 4096;

pub(super) async fn remove(table: &IcebergTable, run: &MaintenanceRun) -> Result<MaintenanceReport> {
    let (storage, cutoff) = (&table.0.storage, run.cutoff(3 * DAY_MS, 0)?);
    let (loaded, sinter_folder) = (table.load_to_delete().await?, table.sinter_folder().await?);
    let metadata = &*loaded.metadata;
    let fields = metadata.specs().iter().flat_map(|spec| &spec.fields);
    let names = fields.map(|field| field.name.clone()).collect();
    let (mut guard, mut warnings) = (table.guard(&sinter_folder, metadata).await?, Vec::new());
    let mut foreign = other_tables::find(table, metadata, &mut guard, &mut warnings).await?;
    let mut scan = OrphanScan::new(run, &guard, &metadata.location, names)?;
    other_tables::check_none_inside(metadata, &foreign)?;
    let mut reachable = ReachableFiles::new(storage, run, metadata);
    reachable.add(&loaded, |_| true).await?;
    reachable.open_manifests().await?;

    let mut report = MaintenanceReport {
        snapshot_before: metadata.tip(MAIN)?.map(|tip| tip.id),
        cutoff_ms: Some(cutoff.ms),
        warnings,
        ..MaintenanceReport::default()
    };
    let markers = metadata.snapshots().flat_map(writers::markers);
    let known: BTreeSet<_> = markers.map(|marker| marker.writer).collect();
    let (mut orphans, mut versions, mut pending) = (Orphans::default(), Vec::new(), Vec::new());
    // The scan does not see a metadata folder that is a symbolic link, or lies outside the location.
    let mut all_versions = divergence::metadata_files(storage, metadata).await?;
    while let Some(file) = scan.next().await? {
        let name = file.path.rsplit('/').next().unwrap_or_default();
        all_versions.extend(is_metadata_file(name).then(|| file.clone()));
        if is_metadata_file(name) && !reachable.paths.contains(&file.path) {
            versions.push(file);
            continue;
        }
        orphans.seen += 1;
        if reachable.paths.may_contain(&file.path) {
            continue;
        }
        match writers::pending_for(name, known.iter()).filter(|writer| !writers::is_released(run, writer)) {
            Some(writer) => pending.push((writer, file)),
            None => orphans.add(file, cutoff),
        }
    }
    check_own(storage, &loaded, &versions).await?;
    // A catalog that does not name the current file leaves no way to tell it from the others.
    versions
        .retain(|file| loaded.file.is_some() && file.modified_ms < cutoff.ms && !scan.is_hidden(&file.path));
    orphans.old_metadata = versions;
    spare_pending(storage, metadata, pending, &mut orphans.files, &mut report.spared).await?;

    // A writer may have committed old files meanwhile.
    let (markers, now) = (sinter_folder.markers().await?, table.load_to_delete().await?);
    foreign.extend(divergence::check(storage, &now, &all_versions).await?);
    reachable.add(&now, |_| true).await?;
    reachable.open_manifests().await?;
    for files in [&mut orphans.files, &mut orphans.old_metadata] {
        files.retain(|file| !reachable.paths.may_contain(&file.path));
        foreign_metadata::keep_referenced(
            (storage, run),
            &foreign,
            files,
            |file| (&file.path, file.size),
            &mut report.spared,
        )
        .await?;
    }
    if !orphans.is_empty() {
        let listed = scan.listed();
        let unlisted = reachable.live_files(&now.metadata, |file| !listed.has(&file.path)).await?;
        guard.check_present(unlisted).await?;
    }
    orphans.delete(scan, markers, |path| reachable.paths.may_contain(path), report).await
}

/// Removes from `orphans` the files that streaming writers have yet to commit.
async fn spare_pending(
    storage: &Storage,
    metadata: &Metadata,
    manifests: Vec<(String, Listed)>,
    orphans: &mut Vec<Listed>,
    spared: &mut Vec<Skipped>,
) -> Result<()> {
    let mut named = PathSet::new(&metadata.location);
    for (writer, manifest) in manifests {
        let bytes = match storage.get(&manifest.path).await {
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            bytes => bytes?,
        };
        Skipped::add(spared, &format!("it is a pending manifest of {writer}"), &manifest.path, manifest.size);
        let files = match read_files(&bytes, &ManifestFile::default()) {
            // A manifest that was not written to its end is in no checkpoint.
            Err(error) if error == malformed() || Container::open(&bytes).is_err() => Vec::new(),
            files => files.map_err(|error| {
                error.context(format!("nothing was deleted: cannot read {}", manifest.path))
            })?,
        };
        for file in files {
            named.insert(&file.path);
        }
    }
    for file in orphans.extract_if(.., |file| named.may_contain(&file.path)) {
        Skipped::add(spared, "a pending manifest names it", &file.path, file.size);
    }
    Ok(())
}

/// Refuses unless each of these metadata files is an earlier or a failed version of this table.
async fn check_own(storage: &Storage, loaded: &LoadedMetadata, files: &[Listed]) -> Result<()> {
    let metadata = &*loaded.metadata;
    let in_folder_of = |path: &str| format!("{}/any", path.rsplit_once('/').unwrap_or_default().0);
    let mut folders = PathSet::new(&metadata.location);
    let usual = [format!("{}/", metadata_folder(metadata)), format!("{}/metadata/", metadata.location)];
    for path in loaded.files().chain(usual.iter().map(String::as_str)) {
        folders.insert(&in_folder_of(path));
    }
    let foreign = |file: &Listed| shared(&metadata.location, format!("{} is not this table's", file.path));
    if let Some(file) = files.iter().find(|file| !folders.contains(&in_folder_of(&file.path))) {
        return Err(foreign(file));
    }
    let check = |file: Listed| async move {
        match is_own(storage, metadata, &file).await {
            Ok(false) => Err(foreign(&file)),
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
            _ => Ok::<_, Error>(()),
        }
    };
    stream::iter(files.to_vec()).map(check).buffer_unordered(READS_IN_FLIGHT).try_collect().await
}

async fn is_own(storage: &Storage, metadata: &Metadata, file: &Listed) -> Result<bool> {
    let head = storage.get_range(&file.path, 0..file.size.min(HEAD_BYTES)).await?;
    let head = String::from_utf8_lossy(&head);
    let stated = head.split_once(r#""table-uuid""#).and_then(|(_, rest)| rest.split('"').nth(1));
    if stated.is_some() && stated == metadata.uuid() {
        return Ok(true);
    }
    // A file that is not even JSON was left half written, and belongs to no table.
    let Ok(json) = Metadata::json_of(&storage.get(&file.path).await?) else { return Ok(stated.is_none()) };
    let id = [&json["table-uuid"], &json["view-uuid"]].into_iter().find_map(Json::as_str);
    Ok(id.is_none() || id == metadata.uuid())
}
