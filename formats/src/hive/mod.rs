//! Plain Parquet tables in a Hive Metastore or Glue. Readers ask the catalog for each partition's folder, so Sinter
//! writes a complete new folder and switches the partition to it. `docs/hive.md` is the manual.

mod commit;
mod head;
mod maintenance;
mod partition;
mod plan;
mod refusals;
mod stated;
mod switch_note;

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use head::HiveHead;
use sinter_common::storage::Storage;
use sinter_common::{Error, JobId, Properties, Result};
use sinter_proto::Intent;

use crate::api::{AccessCheck, Capabilities, Head, ProbeLocations, Table};
use crate::catalog::{HiveTableRecord, Metastore, PartitionCatalog, TableEntry, TableName};
use crate::commit::PreparedCommit;
use crate::footer_schema::{FooterRules, Inspector};
use crate::maintenance::SinterFolder;
use crate::shared::hive_paths::SIBLING_SUFFIX;

pub(crate) struct HiveTable(Arc<TableContext>);

struct TableContext {
    /// The name with its catalog's, as the user gave it.
    full_name: String,
    name: TableName,
    metastore: Arc<dyn Metastore>,
    storage: Storage,
    location: String,
    /// The folder of all that Sinter writes. It is beside the table's, so that no reader by path sees a row twice.
    root: String,
    inspector: Inspector,
}

impl HiveTable {
    pub(crate) fn new(
        storage: &Storage,
        metastore: Arc<dyn Metastore>,
        (full_name, name): (String, TableName),
        location: &str,
    ) -> Self {
        Self(Arc::new(TableContext {
            full_name,
            name,
            metastore,
            storage: storage.clone(),
            location: location.to_owned(),
            root: format!("{location}_partitions{SIBLING_SUFFIX}"),
            inspector: Inspector::new(storage, FooterRules::STANDARD),
        }))
    }
}

impl TableContext {
    fn catalog(&self) -> Result<&dyn PartitionCatalog> {
        self.metastore.partition_catalog().ok_or_else(|| Error::internal("the catalog has no partitions"))
    }

    async fn record(&self) -> Result<HiveTableRecord> {
        match self.metastore.find(&self.name).await? {
            TableEntry::Other(record)
                if record.is_parquet() && record.folder(&self.name)? == self.location =>
            {
                Ok(record)
            }
            _ => Err(Error::invalid(format!(
                "{} changed its format or location during the job; run it again",
                self.full_name
            ))),
        }
    }

    fn sinter_folder(&self) -> SinterFolder {
        SinterFolder::new(&self.storage, &self.root)
    }

    /// Returns one spelling for all the ways to write a folder's location.
    fn canonical(&self, folder: &str) -> Result<String> {
        Ok(self.storage.locate(&format!("{}/", folder.trim_end_matches('/')))?.to_string())
    }
}

#[async_trait]
impl Table for HiveTable {
    fn name(&self) -> &str {
        &self.0.full_name
    }

    async fn head(&self) -> Result<Box<dyn Head>> {
        Ok(Box::new(HiveHead::load(&self.0).await?))
    }

    async fn version(&self, _: Option<&str>) -> Result<String> {
        Ok(format!("{:x}", HiveHead::load(&self.0).await?.digest()))
    }

    async fn properties(&self) -> Result<Properties> {
        Ok(self.0.record().await?.parameters)
    }

    async fn resume(&self, intent: &Intent) -> Result<Arc<dyn PreparedCommit>> {
        Ok(Arc::new(commit::Switches::resume(&self.0, intent)?))
    }

    async fn commits_of(&self, job: JobId, _: Option<i64>) -> Result<Vec<i64>> {
        let head = HiveHead::load(&self.0).await?;
        let own = head.switches().filter(|note| note.job == job.to_string());
        Ok(Vec::from_iter(BTreeSet::from_iter(own.map(|note| note.at_ms))))
    }

    async fn clear_caches(&self) {}

    fn capabilities(&self) -> Capabilities<'_> {
        Capabilities { maintenance: Some(self), access_check: Some(self), ..Capabilities::default() }
    }
}

#[async_trait]
impl AccessCheck for HiveTable {
    async fn probe_locations(&self) -> Result<ProbeLocations> {
        Ok(ProbeLocations::new(&self.0.location, &self.0.root))
    }

    async fn probe_commit(&self) -> Result<Option<String>> {
        Ok(Some(
            "the catalog lists the table's partitions; a change of location cannot be rehearsed".to_owned(),
        ))
    }
}
