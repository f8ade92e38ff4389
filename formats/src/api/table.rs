//! What every format must provide: a [`Table`], and a [`Head`] that is one snapshot of it.
//!
//! Checking and committing cannot use different bases, because only a [`Head`] prepares a commit,
//! and that commit lands on the same head or not at all.

use std::sync::Arc;

use async_trait::async_trait;
use sinter_common::{GroupId, JobId, Properties, Result, Rewrite};
use sinter_proto::{Intent, NewSourceFiles, Order, Totals};
use uuid::Uuid;

use super::{AccessCheck, Diagnostics, Publisher, Reservations, Survey, SurveyScope};
use crate::commit::{CommitRetries, PreparedCommit};
use crate::maintenance::Maintenance;

/// One branch of a table.
#[async_trait]
pub trait Table: Send + Sync {
    /// Returns the table's name as the user gave it.
    fn name(&self) -> &str;

    /// Loads the newest snapshot.
    async fn head(&self) -> Result<Box<dyn Head>>;

    /// Returns a token that changes whenever the table does, and costs less than [`Table::head`].
    /// `known` is an earlier answer, which may save work.
    async fn version(&self, known: Option<&str>) -> Result<String>;

    /// Fails with `NotFound` if there is no table at this address.
    async fn check_exists(&self) -> Result<()> {
        self.version(None).await.map(drop)
    }

    /// Reads the table's properties, and as little else as the format allows.
    async fn properties(&self) -> Result<Properties>;

    /// Rebuilds the commit that an intent records. It can still land on its own base only.
    async fn resume(&self, intent: &Intent) -> Result<Arc<dyn PreparedCommit>>;

    /// Lists the snapshots that a job has committed since `base`, as far as the table still shows them.
    async fn commits_of(&self, job: JobId, base: Option<i64>) -> Result<Vec<i64>>;

    /// Frees the metadata that was kept to make the next [`Table::head`] quick.
    async fn clear_caches(&self);

    fn capabilities(&self) -> Capabilities<'_>;
}

/// The parts of the interface that a format may leave out.
#[derive(Clone, Copy, Default)]
pub struct Capabilities<'a> {
    pub maintenance: Option<&'a dyn Maintenance>,
    pub reservations: Option<&'a dyn Reservations>,
    pub publisher: Option<&'a dyn Publisher>,
    pub access_check: Option<&'a dyn AccessCheck>,
}

/// A table frozen at one snapshot.
#[async_trait]
pub trait Head: Send + Sync {
    /// Returns `None` for a table that was never written to.
    fn snapshot(&self) -> Option<i64>;

    /// Counts the live files.
    fn totals(&self) -> Totals;

    fn properties(&self) -> Properties;

    fn settings(&self) -> TableSettings;

    /// Translates column names into the paths that tasks use. With no names, returns the paths of the
    /// table's identifier columns.
    fn column_paths(&self, columns: &[String]) -> Result<Vec<Vec<String>>>;

    /// Refuses a table whose files can be listed, but for which not even a dry run makes sense.
    fn check_supported(&self) -> Result<()>;

    /// Refuses, with the remedy, a table that Sinter must not or cannot commit to.
    fn check_writable(&self) -> Result<()>;

    /// Lists the paths of the live data files.
    async fn data_files(&self) -> Result<Vec<String>>;

    /// Lists by partition the data files that are in `scope`.
    async fn survey<'a>(&'a self, scope: SurveyScope<'_>) -> Result<Survey<'a>>;

    /// Checks every rewrite against this head. If none conflicts, writes all that a commit needs
    /// without making it visible.
    async fn prepare(&self, proposal: Proposal<'_>) -> Result<Preparation>;

    fn inventory(&self) -> &dyn super::Inventory;

    fn diagnostics(&self) -> Option<&dyn Diagnostics>;
}

/// What a table asks of a compaction. A mistake in a property fails only the jobs that need its value.
pub struct TableSettings {
    pub target_size: Result<Setting<u64>>,
    /// The format's own compaction merges a partition's small files from this many on.
    pub min_input_files: u64,
    /// The format's own compaction rewrites a file once this share of its rows is deleted.
    pub delete_ratio: f64,
    pub retries: Result<CommitRetries>,
    /// How outputs would be written, for people to read.
    pub writer: Result<Vec<Setting<String>>>,
    /// The sort order that the table declares.
    pub sort_order: Result<Option<Order>>,
    /// Whether a compaction that is committed on this head could be rolled back.
    pub can_roll_back: bool,
    /// Whether a survey may have [`super::SliceFacts`].
    pub has_log_files: bool,
    pub partitioning: PartitionHandling,
}

/// What is special about a format's partitions.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum PartitionHandling {
    /// All files are partitioned in the same way.
    Fixed,
    /// Files can have an older partition spec, and can be moved to the current one.
    Evolving,
    /// A commit gives each of its partitions a new folder. Only cold partitions are taken, and only on request.
    Relocating,
}

/// A value in force, and where it came from.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Setting<T> {
    pub name: String,
    pub value: T,
    /// For example `table property write.target-file-size-bytes`, or `default`.
    pub source: String,
}

/// What a job wants to commit.
#[derive(Clone, Copy)]
pub struct Proposal<'a> {
    pub job: JobId,
    /// An id that is new for each try.
    pub commit: Uuid,
    /// This is empty only if the job commits nothing but new source files or edits.
    pub rewrites: &'a [Rewrite],
    /// The new source files of the survey that the job was planned from.
    pub new_sources: Option<&'a NewSourceFiles>,
    /// The files whose entries a repair corrects or deduplicates.
    pub edits: &'a [sinter_proto::Finding],
    /// The snapshot that the job's first pass was planned from.
    pub job_base: Option<i64>,
}

impl<'a> Proposal<'a> {
    pub fn new(job: JobId, commit: Uuid, rewrites: &'a [Rewrite]) -> Self {
        Self { job, commit, rewrites, new_sources: None, edits: &[], job_base: None }
    }

    fn has_task(&self, is_meant: impl Fn(&sinter_proto::Task) -> bool) -> bool {
        self.rewrites.iter().flat_map(|rewrite| &rewrite.groups).any(|(_, group)| is_meant(&group.outline))
    }

    pub(crate) fn is_repair(&self) -> bool {
        !self.edits.is_empty() || self.has_task(|task| task.repair.is_some())
    }

    pub(crate) fn loses_rows(&self) -> bool {
        self.has_task(sinter_proto::Task::loses_rows)
    }
}

/// The result of checking rewrites against a head.
pub enum Preparation {
    /// No group conflicts. The intent must be stored before the commit is sent.
    Ready(Intent, Arc<dyn PreparedCommit>),
    /// These groups cannot commit as they are. Nothing was written.
    Conflicts(Vec<Conflict>),
    /// The commit would change nothing, as when another job has committed the new source files.
    Needless,
}

/// Why a group no longer fits the table.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Conflict {
    pub group: GroupId,
    /// What another writer did, or what is wrong with the outputs.
    pub reason: String,
    /// Whether planning the group again would end the same way.
    pub is_final: bool,
}
