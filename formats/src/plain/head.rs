//! A folder frozen at one version.

use std::sync::Arc;

use async_trait::async_trait;
use sinter_common::units::MIB;
use sinter_common::{Properties, Result};
use sinter_proto::{Publishing, Totals};

use super::listing::Listing;
use super::version::Version;
use super::{FolderContext, history, inventory, plan, publish};
use crate::api::{
    Activity, Diagnostics, Head, History, MetadataCost, PartitionHandling, Preparation, Proposal,
    ProposedPartitioning, Setting, Survey, SurveyScope, TableSettings,
};
use crate::commit::CommitRetries;
use crate::shared::settings;

pub(super) struct FolderHead {
    pub(super) folder: Arc<FolderContext>,
    pub(super) version: Arc<Version>,
    /// The ETag of the version file, or `None` before the first version.
    etag: Option<String>,
    publishing: Publishing,
}

impl FolderHead {
    pub(super) async fn load(folder: Arc<FolderContext>, publishing: Publishing) -> Result<Self> {
        let (version, etag) = folder.newest().await?.unzip();
        Ok(Self { folder, version: version.unwrap_or_default(), etag, publishing })
    }
}

#[async_trait]
impl Head for FolderHead {
    fn snapshot(&self) -> Option<i64> {
        self.etag.is_some().then_some(self.version.version)
    }

    fn totals(&self) -> Totals {
        self.version.totals()
    }

    fn properties(&self) -> Properties {
        Properties::new()
    }

    fn column_paths(&self, columns: &[String]) -> Result<Vec<Vec<String>>> {
        settings::column_paths(columns)
    }

    /// Before the first version, returns the files that it would take in.
    async fn data_files(&self) -> Result<Vec<String>> {
        let FolderContext { storage, roots, .. } = &*self.folder;
        if self.etag.is_some() {
            return Ok(self.version.files.iter().map(|file| roots.url(file)).collect());
        }
        let listing = Listing::of(storage, &roots.source).await?;
        let found =
            inventory::new_files(&self.folder, &self.version, &listing, &mut inventory::LeftOut::default())
                .await?;
        Ok(found.iter().map(|new| roots.url(&new.file)).collect())
    }

    fn check_writable(&self) -> Result<()> {
        Ok(())
    }

    fn check_supported(&self) -> Result<()> {
        Ok(())
    }

    fn settings(&self) -> TableSettings {
        let size = Setting { name: "target-size".to_owned(), value: 512 * MIB, source: "default".to_owned() };
        TableSettings {
            target_size: Ok(size),
            min_input_files: 2,
            delete_ratio: 1.0,
            retries: Ok(CommitRetries::default()),
            writer: Ok(vec![settings::codec_of_inputs()]),
            sort_order: Ok(None),
            can_roll_back: true,
            has_log_files: false,
            partitioning: PartitionHandling::Fixed,
        }
    }

    async fn survey<'a>(&'a self, scope: SurveyScope<'_>) -> Result<Survey<'a>> {
        let survey = plan::survey(&self.folder, &self.version, scope.filter, self.publishing).await?;
        if self.etag.is_none() {
            self.folder.roots.check_unused(&self.folder.storage).await?;
        }
        Ok(survey)
    }

    async fn prepare(&self, proposal: Proposal<'_>) -> Result<Preparation> {
        publish::prepare(&self.folder, &self.version, self.etag.clone(), proposal).await
    }

    fn inventory(&self) -> &dyn crate::api::Inventory {
        self
    }

    fn diagnostics(&self) -> Option<&dyn Diagnostics> {
        Some(self)
    }
}

#[async_trait]
impl Diagnostics for FolderHead {
    async fn activity(&self) -> Result<Activity> {
        Ok(Activity::default())
    }

    async fn history(&self) -> Result<History> {
        history::of(&self.folder, self.etag.as_ref().map(|_| &*self.version)).await
    }

    async fn coarser_partitioning(&self, _: &str, _: u64) -> Result<Option<ProposedPartitioning>> {
        Ok(None)
    }

    fn metadata_cost(&self) -> MetadataCost {
        MetadataCost::default()
    }
}
