//! Snapshot expiry, orphan removal, manifest rewriting, statistics, purges and rollback for Iceberg.

mod analyze;
mod divergence;
mod expire;
mod foreign_metadata;
mod job_changes;
mod manifests;
mod orphans;
mod other_tables;
mod purge;
mod reachable;
mod retention;
mod rollback;
mod writers;

use async_trait::async_trait;
use sinter_common::{Error, Result, flag};
use sinter_proto::MaintenanceReport;

use super::model::{MAIN, Metadata, folders, sinter_folder_parent};
use super::operations::LoadedMetadata;
use super::table::IcebergTable;
use crate::detect::Format;
use crate::maintenance::{Maintenance, MaintenanceRun, OwnershipGuard, SinterFolder};

pub(super) use manifests::spare_manifests;
pub(super) use writers::markers;

impl IcebergTable {
    /// Loads the newest metadata, provided that Sinter may delete files of the table.
    async fn load_to_delete(&self) -> Result<LoadedMetadata> {
        let loaded = self.load_to_write().await?;
        self.check_writable(&loaded)?;
        self.check_history_is_shown(&loaded)?;
        if flag(&loaded.metadata.properties, "gc.enabled")? == Some(false) {
            return Err(Error::invalid(
                "the table has `gc.enabled=false`, which says that other tables may use its files, so nothing was \
                 deleted; remove the property if none does",
            ));
        }
        loaded.metadata.tip(MAIN)?;
        Ok(loaded)
    }

    /// Refuses a table whose location is another's too.
    async fn guard(&self, sinter_folder: &SinterFolder, metadata: &Metadata) -> Result<OwnershipGuard> {
        OwnershipGuard::open(sinter_folder, Format::Iceberg, &metadata.location, &folders(metadata)[1..])
            .await
    }
}

#[async_trait]
impl Maintenance for IcebergTable {
    async fn sinter_folder(&self) -> Result<SinterFolder> {
        let known = self.0.sinter_folder_parent.lock().clone();
        let folder = match known {
            Some(folder) => folder,
            None => sinter_folder_parent(&self.load().await?.metadata),
        };
        Ok(SinterFolder::new(&self.0.storage, &folder))
    }

    async fn rewrite_manifests(&self, run: &MaintenanceRun) -> Result<MaintenanceReport> {
        manifests::rewrite(self, run).await
    }

    async fn analyze(&self, run: &MaintenanceRun) -> Result<MaintenanceReport> {
        analyze::analyze(self, run).await
    }

    async fn expire(&self, run: &MaintenanceRun) -> Result<MaintenanceReport> {
        expire::expire(self, run).await
    }

    async fn remove_orphans(&self, run: &MaintenanceRun) -> Result<MaintenanceReport> {
        orphans::remove(self, run).await
    }

    fn erasure(&self) -> Option<&dyn crate::maintenance::Erasure> {
        Some(self)
    }

    async fn rollback(&self, run: &MaintenanceRun) -> Result<MaintenanceReport> {
        rollback::rollback(self, run).await
    }
}
