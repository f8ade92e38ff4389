//! A table frozen at the tip of one branch.

use std::sync::Arc;

use async_trait::async_trait;
use sinter_common::{Error, Group, JobId, PartitionKey, Result, Rewrite, flag};
use uuid::Uuid;

use super::catalog::Loaded;
use super::live::LiveFiles;
use super::model::{Metadata, Snapshot};
use super::snapshot::Manifest;
use super::{IcebergTable, commit, plan, properties};
use crate::{Filter, Head, Preparation, Retry, Setting, Survey, TaskOptions, Totals};

pub(super) struct IcebergHead {
    pub(super) table: IcebergTable,
    pub(super) loaded: Loaded,
    pub(super) tip: Option<Snapshot>,
    pub(super) manifests: Vec<Arc<Manifest>>,
    pub(super) live: LiveFiles,
}

impl IcebergHead {
    pub(super) async fn new(table: IcebergTable, loaded: Loaded) -> Result<Self> {
        let metadata = &loaded.metadata;
        let tip = metadata.tip(&table.0.branch)?.cloned();
        let manifests = match &tip {
            Some(tip) => table.0.manifests.load(&table.0.storage, metadata, tip).await?,
            None => Vec::new(),
        };
        let live = LiveFiles::new(metadata, manifests.iter().flat_map(|manifest| &manifest.entries))?;
        Ok(Self { table, loaded, tip, manifests, live })
    }

    pub(super) fn metadata(&self) -> &Metadata {
        &self.loaded.metadata
    }
}

#[async_trait]
impl Head for IcebergHead {
    fn snapshot(&self) -> Option<i64> {
        self.tip.as_ref().map(|tip| tip.id)
    }

    fn totals(&self) -> Totals {
        self.live.totals
    }

    fn data_files(&self) -> Vec<String> {
        self.live.data().map(|entry| entry.file.path.clone()).collect()
    }

    fn check_writable(&self) -> Result<()> {
        let (metadata, branch) = (self.metadata(), &self.table.0.branch);
        if flag(&metadata.properties, "sinter.enabled")? == Some(false) {
            return Err(Error::invalid(
                "the table has the property `sinter.enabled=false`; remove it to let Sinter commit",
            ));
        }
        if metadata.json["refs"][branch]["type"] == "tag" {
            return Err(Error::invalid(format!(
                "`{branch}` is a tag, and only branches take commits; name a branch"
            )));
        }
        if metadata.properties.contains_key("encryption.key-id") {
            return Err(Error::invalid(
                "the table is encrypted, and Sinter would write plain files; compact it with an engine that has its keys",
            ));
        }
        self.table.0.catalog.check_writable(&self.loaded)
    }

    fn target_size(&self) -> Result<Setting<u64>> {
        properties::target_size(&self.metadata().properties)
    }

    fn retries(&self, commit: Retry, settle: Retry) -> Result<(Retry, Retry)> {
        let properties = &self.metadata().properties;
        Ok((
            properties::retry(properties, "commit.retry", commit)?,
            properties::retry(properties, "commit.status-check", settle)?,
        ))
    }

    fn writer_settings(&self) -> Result<Vec<Setting<String>>> {
        properties::describe(self.metadata())
    }

    fn survey(&self, filter: Option<&Filter>) -> Result<Survey> {
        plan::survey(self, filter)
    }

    fn group(&self, partition: &PartitionKey, paths: &[&str], options: TaskOptions) -> Result<Group> {
        plan::group(self, partition, paths, options)
    }

    async fn prepare(&self, job: JobId, commit: Uuid, rewrites: &[Rewrite]) -> Result<Preparation> {
        self.check_writable()?;
        commit::prepare(self, job, commit, rewrites).await
    }
}
