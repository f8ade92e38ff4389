//! Packs a branch's live entries into few manifests.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;
use sinter_common::storage::Storage;
use sinter_common::{Error, Result};
use sinter_proto::MaintenanceReport;

use crate::api::Head;
use crate::iceberg::commit::{Change, job_summary, stage};
use crate::iceberg::manifest::{
    Entry, Manifest, ManifestFile, ManifestKey, Packer, Status, fingerprint, key, read_manifest, target_size,
};
use crate::iceberg::model::{commit_retries, metadata_folder};
use crate::iceberg::table::{IcebergHead, IcebergTable};
use crate::maintenance::{Maintenance, MaintenanceRun};
use crate::spill::Spool;

/// This marks the name of a manifest that Sinter has packed, and that is therefore sorted.
const SORTED_MARK: &str = "-sorted";

/// New manifests that are already stored, and the old ones that they replace.
#[derive(Default)]
struct ManifestRewrite {
    old: HashSet<ManifestKey>,
    new: Vec<ManifestFile>,
    format_version: u8,
}

/// Returns the manifests that are worth packing, in lists of those that can be merged with each other.
fn mergeable(head: &IcebergHead, target: u64) -> Vec<Vec<Arc<Manifest>>> {
    let mut alike = BTreeMap::<_, Vec<_>>::new();
    for manifest in head.manifests.iter().filter(|manifest| !manifest.is_empty()) {
        let (listed, keys) =
            (manifest.listed(), manifest.facts().and_then(|facts| facts.partitions.as_ref()));
        let is_sorted = || {
            listed.path.rsplit('/').next().is_some_and(|name| name.contains(SORTED_MARK))
                || keys.is_some_and(|(least, greatest)| least == greatest)
        };
        let is_done = listed.length as u64 >= target / 4 * 3 && is_sorted();
        if !is_done && head.metadata().can_write_spec(listed.spec_id) {
            alike.entry((listed.spec_id, listed.holds_deletes)).or_default().push(manifest.clone());
        }
    }
    alike.into_values().filter(|manifests| manifests.len() > 1).collect()
}

pub(crate) fn spare_manifests(head: &IcebergHead) -> u64 {
    let Ok(target) = target_size(head.metadata()) else { return 0 };
    let keep_referenced = |manifests: Vec<Arc<Manifest>>| {
        let bytes: u64 = manifests.iter().map(|manifest| manifest.listed().length as u64).sum();
        (manifests.len() as u64).saturating_sub(bytes.div_ceil(target))
    };
    mergeable(head, target).into_iter().map(keep_referenced).sum()
}

pub(super) async fn rewrite(table: &IcebergTable, run: &MaintenanceRun) -> Result<MaintenanceReport> {
    let mut rewrite = ManifestRewrite::default();
    let result = commit(table, run, &mut rewrite).await;
    if !run.is_in_doubt() && !result.as_ref().is_ok_and(|report| report.has_work) {
        rewrite.discard(run, &table.0.storage).await;
    }
    result
}

async fn commit(
    table: &IcebergTable,
    run: &MaintenanceRun,
    rewrite: &mut ManifestRewrite,
) -> Result<MaintenanceReport> {
    loop {
        let mut head = table.load_head().await?;
        head.check_writable()?;
        let retries = commit_retries(head.metadata())?;
        if !rewrite.fits(&head) {
            rewrite.discard(run, &table.0.storage).await;
            rewrite.fill(&head, run).await?;
            if !rewrite.old.is_empty() && !run.is_dry_run {
                // Packing takes long enough for writers to have moved on.
                head = table.load_head().await?;
            }
        }
        let count = head.manifests.len() as u64;
        let mut report = MaintenanceReport {
            snapshot_before: head.snapshot(),
            manifests_before: count,
            manifests_after: count,
            ..MaintenanceReport::default()
        };
        if rewrite.old.is_empty() {
            return Ok(report);
        }
        if rewrite.fits(&head) {
            let filled = head.manifests.iter().filter(|manifest| !manifest.is_empty()).count();
            report.has_work = true;
            report.manifests_after = (filled + rewrite.new.len() - rewrite.old.len()) as u64;
            if run.is_dry_run {
                return Ok(report);
            }
            let commit = run.commit_id();
            let old = rewrite.old.iter().map(|(path, ..)| path.clone()).collect();
            let (notes, repacked) = (job_summary(run.job, commit, []), (old, rewrite.new.clone()));
            let change = Change { commit, operation: "replace", notes, repacked, ..Change::default() };
            let prepared = stage(&head, change).await?;
            let snapshot = prepared.intent.snapshot;
            if run.commit(Arc::new(prepared), &retries).await? {
                return Ok(MaintenanceReport { snapshot_after: Some(snapshot), ..report });
            }
        }
        run.wait_to_retry(&retries).await?;
    }
}

impl ManifestRewrite {
    /// Checks that the head has each of the old manifests exactly once.
    fn fits(&self, head: &IcebergHead) -> bool {
        let found: Vec<_> =
            head.manifests.iter().map(|own| key(own.listed())).filter(|own| self.old.contains(own)).collect();
        let is_whole = found.len() == self.old.len() && HashSet::from_iter(found) == self.old;
        is_whole && !self.old.is_empty() && self.format_version == head.metadata().version
    }

    async fn discard(&mut self, run: &MaintenanceRun, storage: &Storage) {
        let written = std::mem::take(self).new;
        if !run.is_dry_run {
            for listed in written {
                storage.discard(&listed.path).await;
            }
        }
    }

    async fn fill(&mut self, head: &IcebergHead, run: &MaintenanceRun) -> Result<()> {
        let (metadata, storage) = (head.metadata(), &head.table.0.storage);
        self.format_version = metadata.version;
        head.read_unread().await?;
        for old in mergeable(head, target_size(metadata)?) {
            let collect = |found: &Mutex<(Packer, u128)>, entries: &[Arc<Entry>]| {
                let own = fingerprint(entries)?;
                let (packer, sum) = &mut *found.lock();
                *sum = sum.wrapping_add(own);
                entries.iter().try_for_each(|entry| packer.push(Status::Existing, entry))
            };
            let (packer, expected) = head.reader.fold(old.clone(), collect).await?;
            let stem = format!("{}/{}{SORTED_MARK}", metadata_folder(metadata), run.commit_id());
            // The new manifests wait here, since they are stored only if they are fewer than the old ones.
            let (mut packed, mut contents) = (Vec::new(), Spool::default());
            // The commit assigns the real ids. This sequence number only caps each manifest's `min_sequence`.
            for manifest in
                packer.finish(metadata, (0, metadata.number("last-sequence-number")), stem.clone())?
            {
                let (listed, bytes) = manifest?;
                contents.push(&(), &&bytes[..])?;
                packed.push(listed);
            }
            if packed.len() >= old.len() {
                continue;
            }
            if !old.iter().all(|manifest| self.old.insert(key(manifest.listed()))) {
                return Err(Error::invalid("the snapshot lists a manifest twice; run `sinter repair`"));
            }
            run.protect(&head.table.sinter_folder().await?, None).await?;
            let contents = contents.finish()?.remove(&()).unwrap_or_default().records::<Vec<u8>>();
            let mut stored = 0_u128;
            for (listed, bytes) in packed.into_iter().zip(contents) {
                let mut bytes = bytes?.into();
                run.check_may_continue()?;
                self.new.push(listed.clone());
                if !run.is_dry_run {
                    storage.put(&listed.path, bytes).await?;
                    bytes = storage.get(&listed.path).await?;
                }
                let (path, spec) = (listed.path.clone(), metadata.spec(listed.spec_id)?);
                let add =
                    |entries: Vec<_>| fingerprint(&entries).map(|own| stored = stored.wrapping_add(own));
                read_manifest(&bytes, listed, spec, add).map_err(|cause| differs(&path, cause))?;
            }
            if stored != expected {
                return Err(differs(&stem, "an entry differs or is missing"));
            }
        }
        Ok(())
    }
}

fn differs(path: &str, how: impl std::fmt::Display) -> Error {
    Error::proof(format!(
        "{path} does not read back as the entries that it replaces: {how}. The table is unchanged"
    ))
}
