//! Removes snapshots from the metadata, and only then deletes their files.

use serde::{Deserialize, Serialize};
use sinter_common::storage::Location;
use sinter_common::{Error, Result, now_ms};
use sinter_proto::{DeadFile, Skipped, UpkeepReport};
use uuid::Uuid;

use super::reach::Reach;
use super::retention::{Verdict, decide};
use super::{forks, neighbours};
use crate::iceberg::IcebergTable;
use crate::iceberg::catalog::{Edit, Expiry, Loaded};
use crate::iceberg::model::{MAIN, Metadata};
use crate::iceberg::properties::{data_path, metadata_folder};
use crate::upkeep::{DAY_MS, Note};
use crate::{Address, CommitOutcome, Errand, Home, Upkeep};

const EXPIRING: &str = "expiring";
const MOST_UNANSWERED: u32 = 3;

/// Written before the commit, since afterwards nothing else names these files.
#[derive(Deserialize, Serialize)]
struct Pending {
    table_uuid: Option<String>,
    snapshots: Vec<i64>,
    files: Vec<DeadFile>,
}

pub(super) async fn expire(table: &IcebergTable, errand: &Errand) -> Result<UpkeepReport> {
    let (storage, mut loaded, home) = (&table.0.storage, table.load_to_delete().await?, table.home().await?);
    let metadata = loaded.metadata.clone();
    let Verdict { cutoff, snapshots, refs, holds } = decide(&metadata, errand, &home.claims().await?)?;
    let mut report = UpkeepReport {
        snapshot_before: metadata.tip(MAIN)?.map(|tip| tip.id),
        cutoff_ms: Some(cutoff.ms),
        holds,
        ..UpkeepReport::default()
    };
    let mut earlier: Vec<Note<Pending>> = home.read_all(EXPIRING).await?;
    earlier.retain(|note| note.content.table_uuid.as_deref() == metadata.uuid());
    if snapshots.is_empty() && refs.is_empty() && earlier.is_empty() {
        return Ok(report);
    }
    neighbours::check_registered_once(table, &metadata, &mut report.warnings).await?;
    // A file-system table has one line of names, and is refused if a catalog has written there.
    if matches!(table.0.address, Address::Catalog { .. }) {
        let folder = metadata_folder(&metadata);
        let paths =
            storage.list_names(&folder).await?.iter().map(|name| format!("{folder}/{name}")).collect();
        forks::check(storage, &table.load().await?, paths).await?;
    }
    let (mut reach, mut ids) = (Reach::new(storage, errand, &metadata), Vec::from_iter(snapshots.clone()));
    reach.add(&loaded, |id| !snapshots.contains(&id)).await?;
    let mut files = reach.only_in(&metadata, &ids).await?;
    let mut spent = Vec::new();
    report.removed_refs.clone_from(&refs);
    if !errand.is_dry_run {
        let pending =
            Pending { table_uuid: metadata.uuid().map(str::to_owned), snapshots: ids.clone(), files };
        if !pending.files.is_empty() {
            spent.push(home.write(&format!("{EXPIRING}/{}", Uuid::new_v4().simple()), &pending).await?);
        }
        files = pending.files;
        loaded =
            commit(table, errand, &home, Expiry { commit: Uuid::nil(), at_ms: 0, snapshots, refs }).await?;
        ids.retain(|id| loaded.metadata.snapshot(*id).is_none());
        report.removed_refs.retain(|name| loaded.metadata.json["refs"][name].is_null());
        reach.add(&loaded, |_| true).await?;
    }
    for Note { url, file, content } in earlier {
        // Its commit may still be on its way.
        let has_landed = content.snapshots.iter().all(|id| loaded.metadata.snapshot(*id).is_none());
        spent.extend((has_landed || file.modified_ms < errand.now_ms - DAY_MS).then_some(url));
        let are_there =
            home.are_there(content.files.iter().map(|file| (file.path.clone(), None)).collect()).await?;
        files.extend(
            content.files.into_iter().zip(are_there).filter(|(_, is_there)| *is_there).map(|(file, _)| file),
        );
    }
    if files.iter().any(|file| ["data", "delete"].contains(&&file.kind[..])) {
        reach.open_manifests().await?;
    }
    let files = own_files(&loaded.metadata, reach.without_reached(files, &metadata), &mut report.spared);
    report.has_work = !report.removed_refs.is_empty();
    let report = errand.delete(&home, files, &ids, report).await?;
    for url in spent.iter().filter(|_| !errand.is_dry_run) {
        storage.discard(url).await;
    }
    Ok(report)
}

/// Removes as much of `planned` as is still due. Returns metadata that was loaded afterwards.
async fn commit(table: &IcebergTable, errand: &Errand, home: &Home, planned: Expiry) -> Result<Loaded> {
    let (catalog, mut tries, mut unanswered, mut lost) = (&table.0.catalog, 0, 0, None::<String>);
    loop {
        let (claims, loaded) = (home.claims().await?, table.load_to_delete().await?);
        let Verdict { mut snapshots, mut refs, .. } = decide(&loaded.metadata, errand, &claims)?;
        let is_left_alone = |(name, _, _): &(&str, _, _)| !planned.refs.iter().any(|own| own == name);
        let still_named: Vec<_> = loaded.metadata.refs().filter(is_left_alone).map(|(_, _, id)| id).collect();
        snapshots.retain(|id| planned.snapshots.contains(id) && !still_named.contains(id));
        refs.retain(|name| planned.refs.contains(name));
        if snapshots.is_empty() && refs.is_empty() {
            return Ok(loaded);
        }
        // Only now is it certain that the last try did not land.
        if let Some(file) = lost.take() {
            table.0.storage.discard(&file).await;
        }
        errand.check_wanted()?;
        let expiry = Expiry { commit: errand.commit_id(), at_ms: now_ms(), snapshots, refs };
        match catalog.commit(&loaded, Edit::Expire(&expiry)).await {
            CommitOutcome::Committed => return table.load_to_delete().await,
            CommitOutcome::Lost => lost = catalog.staged_file(&loaded, Edit::Expire(&expiry)),
            CommitOutcome::Rejected(error) => return Err(error.remedy("nothing was deleted")),
            CommitOutcome::Unknown(_) if unanswered + 1 < MOST_UNANSWERED => unanswered += 1,
            CommitOutcome::Unknown(cause) => {
                return Err(Error::invalid(format!(
                    "the commit is in doubt: {cause}. Nothing was deleted, and the next run finishes the expiry"
                )));
            }
        }
        errand.try_again(&mut tries).await?;
    }
}

/// Those that lie where the table writes. Others were imported.
fn own_files(metadata: &Metadata, mut files: Vec<DeadFile>, spared: &mut Vec<Skipped>) -> Vec<DeadFile> {
    let folders = [metadata.location.clone(), data_path(metadata).value, metadata_folder(metadata)];
    let folders: Vec<_> =
        folders.iter().filter_map(|folder| Location::parse(&format!("{folder}/")).ok()).collect();
    let real: Vec<_> = folders.iter().map(Location::resolved).collect();
    let is_within =
        |file: &Location, folders: &[Location]| folders.iter().any(|folder| file.is_within(folder));
    let is_own = |path: &str| {
        Location::parse(path)
            .is_ok_and(|file| is_within(&file, &folders) || is_within(&file.resolved(), &real))
    };
    for file in files.extract_if(.., |file| !is_own(&file.path)) {
        Skipped::add(spared, "it lies outside the table's folders", &file.path, file.size);
    }
    files
}
