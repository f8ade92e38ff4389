//! Expiry, orphan removal and rollback for a plain Parquet folder.

mod expire;
mod old_folders;
mod preconditions;
mod rollback;

use async_trait::async_trait;
use sinter_common::{Error, Result};
use sinter_proto::MaintenanceReport;
use uuid::Uuid;

use super::PlainTable;
use super::roots::DATA;
use super::version::Version;
use crate::api::Proposal;
use crate::commit::CommitRetries;
use crate::detect::Format;
use crate::maintenance::{
    DAY_MS, Maintenance, MaintenanceRun, OrphanScan, Orphans, OwnershipGuard, PathSet, SinterFolder,
    keeps_no_statistics, ownership,
};
use crate::shared::hive_paths::SIBLING_SUFFIX;

impl PlainTable {
    /// Returns the numbers of the versions that exist, oldest first.
    async fn numbers(&self) -> Result<Vec<i64>> {
        let Some((newest, _)) = self.0.newest().await? else {
            let is_there = self.0.storage.has_folder(&self.0.roots.source).await?;
            let missing =
                || Error::not_found(format!("there is no table at {}; check the path", self.0.name));
            return is_there.then(Vec::new).ok_or_else(missing);
        };
        let commits = self.0.history.log.since(0).await?.commits;
        Ok(commits.into_keys().filter(|number| *number <= newest.version).collect())
    }

    /// Refuses an output folder that is another table's too. If the source has versions beside it as well
    /// as in this output folder, its files are kept for those.
    async fn guard(&self, sinter_folder: &SinterFolder) -> Result<OwnershipGuard> {
        let roots = &self.0.roots;
        let sources = std::slice::from_ref(&roots.source);
        let mut guard = OwnershipGuard::open(sinter_folder, Format::Versions, &roots.output, sources).await?;
        let sibling = format!("{}{SIBLING_SUFFIX}", roots.source);
        if ownership::place(&sibling) != ownership::place(&roots.output)
            && !ownership::visible_formats(&self.0.storage, &sibling, &[Format::Versions]).await?.is_empty()
        {
            guard.protect(&format!("the versions in {sibling}, which have their source"), &roots.source)?;
        }
        Ok(guard)
    }

    /// Returns false if another version took the number first.
    async fn publish(
        &self,
        run: &MaintenanceRun,
        commit: Uuid,
        base_etag: String,
        next: &Version,
    ) -> Result<bool> {
        let (log, content) = (&self.0.history.log, serde_json::to_vec(next).map_err(Error::invalid)?);
        self.0.check_conditional_puts().await?;
        let proposal = Proposal::new(run.job, commit, &[]);
        let intent = log.intent((Some(next.version - 1), Some(base_etag)), proposal, content, next.totals());
        run.commit(log.commit(intent), &CommitRetries::default()).await
    }
}

#[async_trait]
impl Maintenance for PlainTable {
    async fn sinter_folder(&self) -> Result<SinterFolder> {
        Ok(SinterFolder::new(&self.0.storage, &self.0.roots.output))
    }

    async fn rewrite_manifests(&self, _: &MaintenanceRun) -> Result<MaintenanceReport> {
        let snapshot_before = self.numbers().await?.last().copied();
        Ok(MaintenanceReport { snapshot_before, ..MaintenanceReport::default() })
    }

    async fn analyze(&self, _: &MaintenanceRun) -> Result<MaintenanceReport> {
        Ok(keeps_no_statistics())
    }

    async fn expire(&self, run: &MaintenanceRun) -> Result<MaintenanceReport> {
        expire::expire(self, run).await
    }

    async fn remove_orphans(&self, run: &MaintenanceRun) -> Result<MaintenanceReport> {
        let (cutoff, sinter_folder, roots) =
            (run.cutoff(3 * DAY_MS, 0)?, self.sinter_folder().await?, &self.0.roots);
        let (root, mut orphans) = (roots.output_url(DATA), Orphans::default());
        let guard = self.guard(&sinter_folder).await?;
        let mut scan = OrphanScan::new(run, &guard, &root, Vec::new())?;
        while let Some(file) = scan.next().await? {
            orphans.seen += 1;
            let is_output = file.path[root.len()..].contains("/sinter-");
            if is_output && file.modified_ms < cutoff.ms {
                orphans.files.push(file);
            }
        }
        let markers = sinter_folder.markers().await?;
        let numbers = self.numbers().await?;
        preconditions::check_no_gaps(&self.0, &sinter_folder, &numbers, 0).await?;
        preconditions::check_live_files(&self.0, &sinter_folder).await?;
        let mut listed = PathSet::new(&root);
        for number in &numbers {
            let version = match self.0.history.get(*number).await? {
                Some(version) => version,
                None if Some(number) != numbers.last() => continue,
                None => return Err(Error::unavailable("the newest version expired while it was read")),
            };
            for file in version.outputs() {
                listed.insert(&roots.url(file));
            }
        }
        let report = MaintenanceReport {
            snapshot_before: numbers.last().copied(),
            cutoff_ms: Some(cutoff.ms),
            ..MaintenanceReport::default()
        };
        orphans.delete(scan, markers, |path| listed.may_contain(path), report).await
    }

    async fn rollback(&self, run: &MaintenanceRun) -> Result<MaintenanceReport> {
        rollback::rollback(self, run).await
    }
}
