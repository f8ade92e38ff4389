//! Apache Iceberg, format versions 1 to 3.
//!
//! Each folder imports only those before it: `model`, `manifest`, `operations`, `table`, `plan`, `commit`,
//! `inventory` and `maintenance`. The files beside this one implement the traits of `api`.

mod commit;
mod diagnostics;
#[cfg(feature = "fuzzing")]
pub(crate) mod fuzz;
mod head;
mod inventory;
mod maintenance;
mod manifest;
mod model;
mod operations;
mod plan;
pub mod sample;
mod table;

use std::sync::Arc;

use async_trait::async_trait;
use sinter_common::{JobId, Properties, Result};
use sinter_proto::Intent;
use table::IcebergHead;

use crate::api::{AccessCheck, Capabilities, Head, ProbeLocations, Table};
use crate::commit::PreparedCommit;

pub use manifest::manifest_reads;
pub(crate) use operations::table_operations;
pub(crate) use table::IcebergTable;

#[async_trait]
impl Table for IcebergTable {
    fn name(&self) -> &str {
        &self.0.name
    }

    async fn head(&self) -> Result<Box<dyn Head>> {
        Ok(Box::new(self.load_head().await?))
    }

    async fn version(&self, _: Option<&str>) -> Result<String> {
        self.0.operations.version().await
    }

    async fn properties(&self) -> Result<Properties> {
        Ok(self.load().await?.metadata.properties.clone())
    }

    async fn clear_caches(&self) {
        self.0.manifests.clear();
        self.0.new_deletes.clear();
    }

    fn capabilities(&self) -> Capabilities<'_> {
        Capabilities { maintenance: Some(self), access_check: Some(self), ..Capabilities::default() }
    }

    async fn resume(&self, intent: &Intent) -> Result<Arc<dyn PreparedCommit>> {
        Ok(Arc::new(commit::IcebergPrepared::resume(self, intent).await?))
    }

    async fn commits_of(&self, job: JobId, base: Option<i64>) -> Result<Vec<i64>> {
        let loaded = self.load().await?;
        match commit::commits_since(&loaded, &self.0.branch, job, base)? {
            Some(commits) => Ok(commits),
            None => commit::commits_with_files(&IcebergHead::new(self.clone(), loaded).await?, job).await,
        }
    }
}

#[async_trait]
impl AccessCheck for IcebergTable {
    async fn probe_locations(&self) -> Result<ProbeLocations> {
        let (metadata, id) = (self.load().await?.metadata, uuid::Uuid::new_v4());
        // Table buckets allow only Iceberg's own kinds of name in `metadata`.
        let manifest = format!("{}/{id}-m0.avro", model::metadata_folder(&metadata));
        let [location, data_folder, _] = model::folders(&metadata);
        let mut probe_locations = ProbeLocations::new(&location, &data_folder);
        probe_locations.probes.push(manifest);
        Ok(probe_locations)
    }

    async fn probe_commit(&self) -> Result<Option<String>> {
        self.0.operations.probe_commit(&self.load().await?).await
    }
}
