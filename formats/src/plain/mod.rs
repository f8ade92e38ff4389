//! Plain Parquet folders. Such a folder has no transactions, so Sinter never writes to it. It
//! publishes numbered versions in an output folder, and each lists the files that readers should use.

mod deduplicate;
mod duckdb_view;
mod folders;
#[cfg(feature = "fuzzing")]
pub(crate) mod fuzz;
mod head;
mod history;
mod inventory;
mod listing;
mod maintenance;
mod plan;
mod publish;
mod roots;
mod source_changes;
mod stated;
mod stream_log;
mod version;
mod views;

use std::sync::Arc;

use async_trait::async_trait;
use head::FolderHead;
use roots::FolderRoots;
use sinter_common::storage::{Listed, Storage};
use sinter_common::{Error, JobId, Properties, Result};
use sinter_proto::{Intent, Publishing};
use tokio::sync::OnceCell;
use twox_hash::XxHash3_64;
use version::{Version, VersionHistory};

use crate::api::{AccessCheck, Capabilities, CompleteFolders, Head, ProbeLocations, Publisher, Table};
use crate::commit::PreparedCommit;
use crate::detect;
use crate::footer_schema::{FooterRules, Inspector};
use crate::shared::hive_paths::{SIBLING_SUFFIX, is_hidden};

/// Returns false for the names of hidden folders, and of those that hold Sinter's outputs.
pub(crate) fn may_be_table(name: &str) -> bool {
    !is_hidden(name) && !name.ends_with(SIBLING_SUFFIX)
}

#[derive(Clone)]
pub(crate) struct PlainTable(Arc<FolderContext>);

struct FolderContext {
    name: String,
    storage: Storage,
    roots: FolderRoots,
    history: VersionHistory,
    inspector: Inspector,
    /// This is set once the store has been seen to honour conditional puts.
    probed: OnceCell<()>,
}

impl PlainTable {
    pub(crate) async fn open(storage: &Storage, location: &str, output: Option<&str>) -> Result<Self> {
        let source = roots::canonical_root(storage, location)?;
        detect::check_outside_tables(storage, &source).await?;
        Ok(Self::new(storage, location, FolderRoots::new(storage, source, output)?))
    }

    /// Opens the table whose output folder is `location`.
    pub(crate) async fn of_output(storage: &Storage, location: &str) -> Result<Self> {
        let output = roots::canonical_root(storage, location)?;
        let newest = VersionHistory::new(storage, &output).newest().await?;
        let source = newest.as_ref().and_then(|(newest, _)| newest.source.clone());
        Ok(Self::new(storage, location, FolderRoots::of_output(output, source)?))
    }

    fn new(storage: &Storage, name: &str, roots: FolderRoots) -> Self {
        Self(Arc::new(FolderContext {
            name: name.to_owned(),
            storage: storage.clone(),
            history: VersionHistory::new(storage, &roots.output),
            roots,
            inspector: Inspector::new(storage, FooterRules::STANDARD),
            probed: OnceCell::new(),
        }))
    }
}

impl FolderContext {
    /// Returns the newest version and its ETag. Fails if its file was lost, since an older one must not be
    /// used.
    async fn newest(&self) -> Result<Option<(Arc<Version>, String)>> {
        // Views are written after their version is published, so they must be read before it.
        let in_views = views::version_in_views(self).await?;
        let newest = self.history.newest().await?;
        if let Some((newest, _)) = &newest {
            self.roots.check_source(&self.storage, newest.source.as_deref())?;
        }
        if in_views > newest.as_ref().map_or(0, |(newest, _)| newest.version) {
            return Err(Error::invalid(format!(
                "{} is missing, although readers have been given that version; {}",
                self.history.log.path(in_views),
                version::REMEDY
            )));
        }
        Ok(newest)
    }

    async fn check_conditional_puts(&self) -> Result<()> {
        self.probed.get_or_try_init(|| self.storage.check_create(&self.roots.output)).await.copied()
    }
}

#[async_trait]
impl Table for PlainTable {
    fn name(&self) -> &str {
        &self.0.name
    }

    async fn head(&self) -> Result<Box<dyn Head>> {
        self.head_to_publish(Publishing::default()).await
    }

    async fn version(&self, known: Option<&str>) -> Result<String> {
        let known = known.and_then(|known| known.split(' ').next()?.parse().ok());
        let newest = self.0.history.log.since(known.unwrap_or(0)).await?.newest.unwrap_or(0);
        let files = self.0.storage.list(&format!("{}/", self.0.roots.source), None).await?;
        let hash = |file: &Listed| XxHash3_64::oneshot(format!("{}\n{}", file.path, file.etag).as_bytes());
        Ok(format!("{newest} {:x}", files.iter().map(hash).fold(0, u64::wrapping_add)))
    }

    /// Any folder opens as a plain one. Footers are read only if no name shows that it holds Parquet files.
    async fn check_exists(&self) -> Result<()> {
        let listing = listing::Listing::of(&self.0.storage, &self.0.roots.source).await?;
        if listing.files.keys().any(|path| path.ends_with(".parquet")) {
            return Ok(());
        }
        self.head().await?.data_files().await.map(drop)
    }

    fn capabilities(&self) -> Capabilities<'_> {
        Capabilities {
            maintenance: Some(self),
            access_check: Some(self),
            publisher: Some(self),
            reservations: None,
        }
    }

    async fn properties(&self) -> Result<Properties> {
        self.0.newest().await.map(|_| Properties::new())
    }

    async fn clear_caches(&self) {}

    async fn resume(&self, intent: &Intent) -> Result<Arc<dyn PreparedCommit>> {
        Ok(self.0.history.log.commit(intent.clone()))
    }

    async fn commits_of(&self, job: JobId, base: Option<i64>) -> Result<Vec<i64>> {
        let (log, base) = (&self.0.history.log, base.unwrap_or(0));
        log.commits_of(job, base + 1..=log.since(base).await?.newest.unwrap_or(base)).await
    }
}

#[async_trait]
impl Publisher for PlainTable {
    async fn head_to_publish(&self, publishing: Publishing) -> Result<Box<dyn Head>> {
        Ok(Box::new(FolderHead::load(self.0.clone(), publishing).await?))
    }

    async fn complete_folders(&self, snapshot: Option<i64>) -> Result<CompleteFolders> {
        let newest = folders::newest(&self.0).await?;
        Ok(CompleteFolders {
            newest_ms: newest.map(|(_, completed_ms)| completed_ms),
            is_behind: newest.is_none_or(|(number, _)| number < snapshot.unwrap_or(0)),
            are_linked: folders::are_linked(&self.0)?,
        })
    }

    async fn update_views(&self) -> Result<Properties> {
        views::update_views(&self.0).await
    }
}

#[async_trait]
impl AccessCheck for PlainTable {
    async fn probe_locations(&self) -> Result<ProbeLocations> {
        Ok(ProbeLocations::new(&self.0.roots.source, &self.0.roots.output))
    }

    async fn probe_commit(&self) -> Result<Option<String>> {
        Ok(None)
    }
}
