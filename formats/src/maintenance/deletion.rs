//! The one place where maintenance deletes a table's files, and records what it deleted.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashSet};

use chrono::{DateTime, SecondsFormat};
use serde::{Deserialize, Serialize};
use sinter_common::storage::Storage;
use sinter_common::{Error, Result};
use sinter_proto::{DeadFile, MaintenanceReport, Skipped};
use uuid::Uuid;

use super::{MaintenanceRun, OwnershipGuard, SinterFolder};

/// The number of files that are deleted between two checks that the job may go on.
const BATCH_FILES: usize = 16_000;
const RECORDS: &str = "deleted";

#[derive(Deserialize, Serialize)]
struct DeletionRecord<'a> {
    stage: Cow<'a, str>,
    job: String,
    at: String,
    snapshots: Vec<String>,
    files: Cow<'a, [DeadFile]>,
}

pub(crate) fn file_to_delete(path: String, size: u64, kind: &str) -> DeadFile {
    DeadFile { path, size, kind: kind.to_owned() }
}

impl SinterFolder {
    /// A partition's folder is named after values of its rows. This takes such names out of the records since a time,
    /// and removes those folders from local disk if they are empty.
    pub(super) async fn forget_partitions(&self, since_ms: i64) -> Result<()> {
        for mut note in self.read_since::<DeletionRecord<'static>>(RECORDS, since_ms).await? {
            let mut folders = BTreeSet::new();
            for file in note.content.files.to_mut().iter_mut().filter(|file| file.path.contains('=')) {
                folders.extend(file.path.rsplit_once('/').map(|(folder, _)| folder.to_owned()));
                let without_value =
                    |name: &'_ str| name.split_once('=').map_or(name, |(key, _)| key).to_owned();
                file.path = Vec::from_iter(file.path.split('/').map(without_value)).join("/");
            }
            for folder in
                folders.iter().rev().filter_map(|folder| self.storage.locate(folder).ok()?.local_path())
            {
                let named = folder.ancestors().take_while(|own| own.to_string_lossy().contains('='));
                named.for_each(|own| _ = std::fs::remove_dir(own));
            }
            if !folders.is_empty() {
                self.write(&format!("{RECORDS}/{}", note.file.path), &note.content).await?;
            }
        }
        Ok(())
    }

    /// Reads the ids of the snapshots whose files an expiry has deleted, or has begun to delete.
    pub(crate) async fn expired_snapshots(&self) -> Result<HashSet<i64>> {
        #[derive(Deserialize)]
        struct Expired {
            snapshots: Vec<String>,
        }
        let records = self.read_all::<Expired>(RECORDS).await?.into_iter();
        Ok(records.flat_map(|record| record.content.snapshots).filter_map(|id| id.parse().ok()).collect())
    }
}

impl MaintenanceRun {
    /// Deletes the files that the guard allows, in order and one kind at a time, and adds them to the report.
    /// `snapshots` are the snapshots that expired.
    pub(crate) async fn delete(
        &self,
        guard: &OwnershipGuard,
        mut files: Vec<DeadFile>,
        snapshots: &[i64],
        mut report: MaintenanceReport,
    ) -> Result<MaintenanceReport> {
        let objections = guard.reasons_to_spare(files.iter().map(|file| &file.path[..]).collect()).await?;
        for file in files.extract_if(.., |file| objections.contains_key(&file.path)) {
            Skipped::add(&mut report.spared, &objections[&file.path], &file.path, file.size);
        }
        for file in &files {
            let amount = report.deleted.entry(file.kind.clone()).or_default();
            amount.files += 1;
            amount.bytes = amount.bytes.saturating_add(file.size);
        }
        report.expired_snapshots = snapshots.len() as u64;
        report.has_work |= !files.is_empty() || !snapshots.is_empty();
        if self.is_dry_run || files.is_empty() {
            return Ok(MaintenanceReport { files, ..report });
        }
        self.check_may_continue()?;
        let at = DateTime::from_timestamp_millis(self.now_ms).unwrap_or_default();
        let stage = self.request.chore().name();
        let name = format!("{RECORDS}/{}-{stage}-{}", at.format("%Y%m%dT%H%M%SZ"), Uuid::new_v4().simple());
        let mut record = DeletionRecord {
            stage: stage.into(),
            job: self.job.to_string(),
            at: at.to_rfc3339_opts(SecondsFormat::Millis, true),
            snapshots: snapshots.iter().map(i64::to_string).collect(),
            files: Cow::Borrowed(&files),
        };
        // The record is written first, so that no file is deleted without one.
        let url = guard.sinter_folder.write(&name, &record).await?;
        let Err((deleted, error)) = self.delete_each(&guard.sinter_folder.storage, &files).await else {
            return Ok(MaintenanceReport { record: Some(url), ..report });
        };
        record.files = Cow::Borrowed(&deleted);
        let corrected = guard.sinter_folder.write(&name, &record).await;
        let listed = corrected.map(|url| format!(", which {url} lists")).unwrap_or_default();
        let summary = format!("{} of {} files were deleted{listed}", deleted.len(), files.len());
        Err(Error::invalid(format!("{error}. {summary}; the next run deletes the others")))
    }

    /// Deletes files in batches. An error comes with the files that were deleted before it.
    async fn delete_each(&self, storage: &Storage, files: &[DeadFile]) -> Result<(), (Vec<DeadFile>, Error)> {
        let mut done = 0;
        for batch in files.chunk_by(|a, b| a.kind == b.kind).flat_map(|alike| alike.chunks(BATCH_FILES)) {
            let urls: Vec<_> = batch.iter().map(|file| &file.path[..]).collect();
            let (is_gone, error) = match self.check_may_continue() {
                Ok(()) => storage.delete_all(&urls).await,
                Err(error) => (Vec::new(), Some(error)),
            };
            if let Some(error) = error {
                let gone = batch.iter().zip(is_gone).filter(|(_, is_gone)| *is_gone).map(|(file, _)| file);
                return Err((files[..done].iter().chain(gone).cloned().collect(), error));
            }
            done += batch.len();
        }
        Ok(())
    }
}
