//! Takes the metadata that holds deleted values out of an Iceberg table, and finds the snapshots that still have some.
//!
//! A manifest keeps the bounds and partition values of the files that its commit removed, and a delete file that no data
//! file needs keeps its keys. One more snapshot without those ends that, once the older snapshots have expired.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use sinter_common::{ErrorKind, Result, now_ms};
use sinter_proto::{Holder, MaintenanceReport};

use super::expire::holds_rows;
use super::reachable::ReachableFiles;
use super::retention::{self, WINDOW};
use crate::iceberg::commit::{Change, job_summary, stage};
use crate::iceberg::manifest::{Entry, EntrySet, ManifestFile, manifests_of};
use crate::iceberg::model::{MAIN, Metadata, Snapshot, commit_retries};
use crate::iceberg::operations::LoadedMetadata;
use crate::iceberg::table::{IcebergHead, IcebergTable, NeededDeletes};
use crate::maintenance::{
    CleanPoint, Cutoff, Erasure, Maintenance, MaintenanceRun, Scrubbed, file_to_delete,
};

/// With this property above zero, summaries name the partitions that their commits changed.
const PARTITION_SUMMARIES: &str = "write.summary.partition-limit";

async fn dangling_deletes(head: &IcebergHead) -> Result<Vec<&Entry>> {
    if head.deletes.all().next().is_none() {
        return Ok(Vec::new());
    }
    let deletes = head.deletes.clone();
    let add = move |needed: &Mutex<NeededDeletes>, entries: &[Arc<Entry>]| {
        entries.iter().for_each(|entry| needed.lock().add_kept(&deletes, entry));
        Ok(())
    };
    let needed = head.reader.fold(head.data_manifests().cloned().collect(), add).await?;
    Ok(needed.dangling(&head.deletes, |delete| head.metadata().can_write_spec(delete.file.partition.spec_id)))
}

/// Returns the snapshots of `main` from a point on, and those that were built on them.
fn clean_snapshots(metadata: &Metadata, point: &CleanPoint) -> Result<HashSet<i64>> {
    let main = Vec::from_iter(metadata.ancestry(metadata.tip(MAIN)?));
    let is_later = |own: &&&Snapshot| own.timestamp_ms >= point.at_ms;
    let count = main.iter().position(|own| Some(own.id) == point.snapshot).map(|place| place + 1);
    let mut clean: HashSet<_> = main[..count.unwrap_or_else(|| main.iter().take_while(is_later).count())]
        .iter()
        .map(|own| own.id)
        .collect();
    let mut others = Vec::from_iter(metadata.snapshots());
    // The rewrite covers only `main`, so a branch still holds the rows that were deleted on it.
    let on_main: HashSet<_> = main.iter().map(|own| own.id).collect();
    let has_deleted = |own: &&Snapshot| {
        let changes_rows = !own.is_rewrite() && own.summary["operation"] != "append";
        (changes_rows && own.timestamp_ms <= point.deleted_before_ms) || own.count("total-delete-files") > 0
    };
    if others.iter().filter(|own| !on_main.contains(&own.id)).any(has_deleted) {
        return Ok(clean);
    }
    others.sort_by_key(|own| (own.sequence_number, own.timestamp_ms));
    for own in others {
        if own.parent.is_some_and(|parent| clean.contains(&parent) || Some(parent) == point.snapshot) {
            clean.insert(own.id);
        }
    }
    Ok(clean)
}

/// Returns all that may keep some of the `old` snapshots, each with those that it keeps. `later` is what an expiry would
/// do once the point is old enough.
fn candidates(
    metadata: &Metadata,
    run: &MaintenanceRun,
    (point, cutoff): (&CleanPoint, Cutoff),
    later: &retention::ExpiryPlan,
    old: &mut BTreeSet<i64>,
) -> Result<Vec<(Holder, Vec<i64>)>> {
    let mut candidates = Vec::new();
    let main: BTreeSet<_> = metadata.ancestry(metadata.tip(MAIN)?).map(|own| own.id).collect();
    for (name, record, id) in metadata.refs().filter(|(name, ..)| *name != MAIN) {
        let (kind, tip) = (record["type"].as_str().unwrap_or("branch"), metadata.snapshot(id));
        let life_ms = record["max-ref-age-ms"]
            .as_i64()
            .or_else(|| metadata.properties.get("history.expire.max-ref-age-ms")?.parse().ok());
        let until_ms = life_ms.zip(tip).map(|(life_ms, tip)| tip.timestamp_ms.saturating_add(life_ms));
        let kept = metadata
            .ancestry(tip)
            .enumerate()
            .take_while(|(place, own)| *place == 0 || (kind != "tag" && !main.contains(&own.id)));
        candidates.push((
            Holder { reason: format!("the {kind} `{name}`"), until_ms },
            kept.map(|(_, own)| own.id).collect(),
        ));
    }
    let is_named = |reason: &str| {
        reason == WINDOW || candidates.iter().any(|(own, _): &(Holder, Vec<i64>)| own.reason == reason)
    };
    let holds =
        Vec::from_iter(later.holds.iter().filter(|hold| hold.snapshots > 0 && !is_named(&hold.reason)));
    for hold in holds {
        let since_ms = metadata.snapshot(hold.snapshot).map_or(0, |own| own.timestamp_ms);
        let kept =
            main.iter().filter_map(|id| metadata.snapshot(*id)).filter(|own| own.timestamp_ms >= since_ms);
        candidates.push((
            point.held_for(run, hold.reason.clone()),
            kept.map(|own| own.id).chain([hold.snapshot]).collect(),
        ));
    }
    let named: HashSet<_> = candidates.iter().flat_map(|(_, ids)| ids).copied().collect();
    let by_age = point.held_by_age(run, cutoff);
    candidates.extend(by_age.clone().map(|holder| (holder, Vec::from_iter(old.iter().copied()))));
    // In a dry run, the snapshots that are due have not expired.
    old.retain(|id| by_age.is_some() || !run.is_dry_run || !later.snapshots.contains(id));
    let is_other = |id: &i64| {
        !named.contains(id) && (by_age.is_none() || !later.snapshots.contains(id)) && point.snapshot.is_some()
    };
    let reason =
        "old snapshots that --retain-last or the retention settings of the table or a branch keep".to_owned();
    candidates.push((Holder { reason, until_ms: None }, old.iter().copied().filter(is_other).collect()));

    Ok(candidates)
}

#[async_trait]
impl Erasure for IcebergTable {
    async fn cutoff(&self, run: &MaintenanceRun) -> Result<Cutoff> {
        retention::cutoff(&self.load_to_delete().await?.metadata, run)
    }

    async fn scrub(&self, run: &MaintenanceRun, planned: Option<i64>) -> Result<Scrubbed> {
        loop {
            let head = self.load_head().await?;
            self.check_writable(&head.loaded)?;
            let Some(tip) = &head.tip else { return Ok(Scrubbed::default()) };
            let dangling = dangling_deletes(&head).await?;
            let removed: EntrySet = dangling.iter().map(|delete| delete.id).collect();
            let oldest = head
                .deletes
                .all()
                .filter(|delete| !removed.contains(delete.id))
                .map(|delete| delete.sequence)
                .min();
            let planned = planned
                .and_then(|id| head.metadata().snapshot(id))
                .map_or(i64::MAX, |own| own.sequence_number);
            let found = Scrubbed {
                snapshot: Some(tip.id),
                at_ms: tip.timestamp_ms,
                planned_sequence: Some(planned.min(tip.sequence_number)),
                is_new: false,
                has_deletes: oldest.is_some(),
                has_old_deletes: oldest.is_some_and(|oldest| oldest <= planned),
            };
            let names_partitions = tip
                .summary
                .as_object()
                .is_some_and(|own| own.keys().any(|key| key.starts_with("partitions.")));
            let has_deleted = head.manifests.iter().any(|own| own.listed().may_have_deleted_entries());
            let is_clean =
                dangling.is_empty() && !has_deleted && !(names_partitions && tip.removed_files() > 0);
            if run.is_dry_run && (found.has_deletes || !is_clean) {
                return Ok(Scrubbed { snapshot: None, at_ms: now_ms(), ..found });
            } else if is_clean {
                return Ok(found);
            }
            run.protect(&self.sinter_folder().await?, None).await?;
            let (commit, retries) = (run.commit_id(), commit_retries(head.metadata())?);
            let notes = job_summary(run.job, commit, []);
            let change =
                Change { commit, operation: "replace", removed, notes, scrubs: true, ..Change::default() };
            let prepared = stage(&head, change).await?;
            let snapshot = prepared.intent.snapshot;
            if run.commit(Arc::new(prepared), &retries).await? {
                let at_ms = self
                    .load()
                    .await?
                    .metadata
                    .snapshot(snapshot)
                    .map_or_else(now_ms, |own| own.timestamp_ms);
                return Ok(Scrubbed { snapshot: Some(snapshot), at_ms, is_new: true, ..found });
            }
            run.wait_to_retry(&retries).await?;
        }
    }

    async fn is_undone(&self, point: &CleanPoint) -> Result<bool> {
        let metadata = self.load().await?.metadata;
        let main = || Ok::<_, sinter_common::Error>(metadata.ancestry(metadata.tip(MAIN)?));
        let is_ancestor = main()?.any(|own| Some(own.id) == point.snapshot);
        let is_listed = point.snapshot.is_some_and(|id| metadata.snapshot(id).is_some());
        if is_ancestor || is_listed || main()?.any(|own| own.timestamp_ms < point.at_ms) {
            return Ok(!is_ancestor);
        }
        // The point's snapshot has expired, and only deletes from before it can show that the table was set back.
        let Some(oldest) = main()?.last() else { return Ok(false) };
        let is_old = |own: &ManifestFile| {
            let has_live_files = own.files[..2].iter().any(|count| *count != Some(0));
            own.holds_deletes && has_live_files && Some(own.min_sequence) <= point.planned_sequence
        };
        Ok(manifests_of(&self.0.storage, oldest).await?.iter().any(is_old))
    }

    async fn release(
        &self,
        run: &MaintenanceRun,
        point: &CleanPoint,
        report: &mut MaintenanceReport,
    ) -> Result<Vec<Holder>> {
        let loaded = self.load_to_delete().await?;
        let cutoff = retention::cutoff(&loaded.metadata, run)?;
        let mut holders = self.holding_snapshots(run, (&loaded, cutoff), point).await?;
        let oldest = self.delete_old_metadata(run, (&loaded, cutoff), report).await?;
        if let Some(path) = oldest
            .filter(|_| loaded.metadata.properties.get(PARTITION_SUMMARIES).is_some_and(|limit| limit != "0"))
            && let Some(content) = self.0.storage.get_if_exists(&path).await?
            && Metadata::parse(&content)?
                .snapshots()
                .any(|own| own.timestamp_ms < point.at_ms && own.removed_files() > 0)
        {
            let reason = "old metadata files, whose summaries name partitions".to_owned();
            let last_ms = holders.iter().filter_map(|own| own.until_ms).fold(run.now_ms, i64::max);
            holders.push(Holder { reason, until_ms: Some(last_ms + (run.now_ms - cutoff.superseded_ms())) });
        }
        Ok(holders)
    }
}

impl IcebergTable {
    /// Names what keeps the snapshots from before a point, as far as they reach rows that later ones do not.
    async fn holding_snapshots(
        &self,
        run: &MaintenanceRun,
        (loaded, cutoff): (&LoadedMetadata, Cutoff),
        point: &CleanPoint,
    ) -> Result<Vec<Holder>> {
        let metadata = &*loaded.metadata;
        let clean = clean_snapshots(metadata, point)?;
        let mut old: BTreeSet<_> =
            metadata.snapshots().map(|own| own.id).filter(|id| !clean.contains(id)).collect();
        if old.is_empty() {
            return Ok(Vec::new());
        }
        let mut reachable = ReachableFiles::new(&self.0.storage, run, metadata);
        reachable.add(loaded, |id| clean.contains(&id)).await?;
        let markers = self.sinter_folder().await?.markers().await?;
        let later =
            retention::decide(metadata, &run.at(point.ripe_ms(run, cutoff).max(run.now_ms)), &markers)?;

        let candidates = candidates(metadata, run, (point, cutoff), &later, &mut old)?;
        let may_have_deleted =
            metadata.snapshots().any(|own| !own.is_rewrite() && own.summary["operation"] != "append");
        let mut holders = Vec::new();
        for (holder, ids) in candidates {
            let ids = Vec::from_iter(BTreeSet::from_iter(ids).intersection(&old).copied());
            let files = reachable.only_in(metadata, &ids).await?;
            if reachable.met_deleted_entries
                || files
                    .iter()
                    .any(|file| holds_rows(file) || (file.kind == "statistics" && may_have_deleted))
            {
                holders.push(holder);
            }
        }
        Ok(holders)
    }

    /// Deletes the metadata files in the log that were replaced before the cutoff. Returns the oldest one that stays.
    async fn delete_old_metadata(
        &self,
        run: &MaintenanceRun,
        (loaded, cutoff): (&LoadedMetadata, Cutoff),
        report: &mut MaintenanceReport,
    ) -> Result<Option<String>> {
        let (metadata, mut files) = (&*loaded.metadata, Vec::new());
        let times = metadata
            .list("metadata-log")
            .iter()
            .skip(1)
            .map(|entry| entry["timestamp-ms"].as_i64().unwrap_or(i64::MAX));
        let mut logged =
            Vec::from_iter(metadata.previous_files().zip(times.chain([metadata.number("last-updated-ms")])))
                .into_iter()
                .peekable();
        // The expiry of this very run has replaced a file too.
        let limit_ms = if cutoff.superseded_ms() >= run.now_ms { i64::MAX } else { cutoff.superseded_ms() };
        while let Some((path, _)) = logged.next_if(|(_, replaced_ms)| *replaced_ms < limit_ms) {
            match self.0.storage.size(path).await {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                size => files.push(file_to_delete(path.to_owned(), size?, "metadata")),
            }
        }
        files.retain(|file| {
            loaded.file.as_ref().is_some_and(|current| *current != file.path)
                && report.files.iter().all(|own| own.path != file.path)
        });
        if !files.is_empty() {
            let guard = self.guard(&self.sinter_folder().await?, metadata).await?;
            report.absorb(run.delete(&guard, files, &[], MaintenanceReport::default()).await?);
        }
        Ok(logged.next().map(|(path, _)| path.to_owned()))
    }
}
