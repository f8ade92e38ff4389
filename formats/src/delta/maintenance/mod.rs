//! Delta's maintenance stages: checkpoints, `VACUUM`, purges and rollback.

mod checkpoint;
mod purge;
mod rollback;
mod vacuum;

use std::sync::Arc;

use async_trait::async_trait;
use sinter_common::Result;
use sinter_proto::MaintenanceReport;

use super::log::DeltaLog;
use crate::maintenance::{Maintenance, MaintenanceRun, SinterFolder, keeps_no_statistics};

#[async_trait]
impl Maintenance for Arc<DeltaLog> {
    async fn sinter_folder(&self) -> Result<SinterFolder> {
        Ok(SinterFolder::new(&self.commits.storage, &self.root))
    }

    async fn rewrite_manifests(&self, run: &MaintenanceRun) -> Result<MaintenanceReport> {
        checkpoint::write(self, run).await
    }

    async fn analyze(&self, _: &MaintenanceRun) -> Result<MaintenanceReport> {
        Ok(keeps_no_statistics())
    }

    async fn expire(&self, run: &MaintenanceRun) -> Result<MaintenanceReport> {
        vacuum::expire(self, run).await
    }

    async fn remove_orphans(&self, run: &MaintenanceRun) -> Result<MaintenanceReport> {
        vacuum::remove_orphans(self, run).await
    }

    fn erasure(&self) -> Option<&dyn crate::maintenance::Erasure> {
        Some(self)
    }

    async fn rollback(&self, run: &MaintenanceRun) -> Result<MaintenanceReport> {
        rollback::rollback(self, run).await
    }
}
