//! Makes the last checks on unreferenced files, and deletes them.

use sinter_common::storage::Listed;
use sinter_common::{Error, Result};
use sinter_proto::{MaintenanceReport, Skipped};

use super::{Markers, OrphanScan, file_to_delete};

const DEFAULT_MAX_DELETE_SHARE: f64 = 0.5;

/// The old files to which no reference was found.
#[derive(Default)]
pub(crate) struct Orphans {
    /// The number of listed files of any age, against which `--max-delete-share` is measured.
    pub(crate) seen: u64,
    pub(crate) files: Vec<Listed>,
    /// Old versions of the table's own metadata, which pile up in a healthy table too.
    pub(crate) old_metadata: Vec<Listed>,
    /// The files without a reference that are too young to delete.
    young: Vec<Listed>,
}

impl Orphans {
    /// Adds a file to which no reference was found.
    pub(crate) fn add(&mut self, file: Listed, cutoff: super::Cutoff) {
        if file.modified_ms < cutoff.ms { &mut self.files } else { &mut self.young }.push(file);
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.files.is_empty() && self.old_metadata.is_empty()
    }

    /// Deletes the orphans. After the listing ends, first read `markers`, and then the table for `is_referenced`.
    pub(crate) async fn delete(
        mut self,
        scan: OrphanScan<'_>,
        markers: Markers,
        mut is_referenced: impl FnMut(&str) -> bool,
        mut report: MaintenanceReport,
    ) -> Result<MaintenanceReport> {
        let (run, guard) = (scan.run, scan.guard);
        let young = self
            .young
            .iter()
            .filter(|file| !is_referenced(&file.path) && scan.reason_to_spare(&file.path).is_none());
        if let Some(oldest_ms) = young.map(|file| file.modified_ms).min() {
            let _ = run.oldest_young_orphan_ms.set(oldest_ms);
        }
        for files in [&mut self.files, &mut self.old_metadata] {
            files.retain(|file| !is_referenced(&file.path));
            for file in files.extract_if(.., |file| markers.owns(&file.path)) {
                Skipped::add(&mut report.spared, "a running job owns it", &file.path, file.size);
            }
        }
        guard.check_no_nested_table(self.files.iter().map(|file| &file.path[..]).collect()).await?;
        for file in std::mem::take(&mut self.files) {
            match scan.reason_to_spare(&file.path) {
                Some(reason) => {
                    Skipped::add(&mut report.spared, reason, &file.path, file.size);
                    self.seen = self.seen.saturating_sub(1);
                }
                None => self.files.push(file),
            }
        }
        let count = self.files.len();
        let most = run.request.max_delete_share.unwrap_or(DEFAULT_MAX_DELETE_SHARE);
        if count as f64 > most * self.seen as f64 {
            let message = format!(
                "{count} of the table's {} files would go, which is an implausible share, so nothing was deleted; check \
                 the list that --dry-run gives, and raise --max-delete-share above {most}",
                self.seen
            );
            if !run.is_dry_run {
                return Err(Error::invalid(message));
            }
            report.refusal = Some(message);
        }
        self.files.sort_by(|a, b| a.path.cmp(&b.path));
        // The commits of a file-system table rely on its oldest metadata being deleted first.
        self.old_metadata.sort_by_key(|file| file.modified_ms);
        let mut files =
            Vec::from_iter(self.files.into_iter().map(|file| file_to_delete(file.path, file.size, "orphan")));
        for (marker, modified_ms) in markers.lapsed {
            if report.cutoff_ms.is_some_and(|cutoff_ms| modified_ms < cutoff_ms) {
                files.push(marker);
            }
        }
        files.extend(
            self.old_metadata.into_iter().map(|file| file_to_delete(file.path, file.size, "metadata")),
        );
        run.delete(guard, files, &[], report).await
    }
}
