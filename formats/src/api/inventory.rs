//! The capabilities that `verify`, `repair` and `expire-data` need: all that the metadata states about each live file,
//! and the table's earlier snapshots.

use std::collections::HashSet;
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use sinter_common::storage::Storage;
use sinter_common::{Error, Result};
use sinter_proto::{DeletionVector, FileFormat, Origin, Output, Task};

use super::Head;
use super::ages::{AgeColumn, AgeRule, FileAge};
use crate::filter::Filter;

/// Several threads may call a visitor at once, in no certain order.
pub type FileVisitor = Arc<dyn Fn(&StatedFile<'_>) -> Result<()> + Send + Sync>;

#[async_trait]
pub trait Inventory: Send + Sync {
    fn storage(&self) -> &Storage;

    /// Returns the folders that hold the table's files, with the table's own first.
    fn folders(&self) -> Vec<String>;

    /// Reads the metadata that loading the head has left unread, and fails if it does not add up.
    async fn check_metadata(&self) -> Result<()>;

    /// Visits each entry of a live file. A file with several deletion vectors is visited for each of them.
    async fn each_file(&self, filter: Option<&Filter>, visit: FileVisitor) -> Result<()>;

    /// Returns the task that examines files of a class, without its inputs.
    fn examination(&self, class: FileClass) -> Result<Task>;

    /// The error says how else to mend a damaged file of this format.
    fn editor(&self) -> Result<&dyn Editor, &'static str>;
}

impl dyn Inventory + '_ {
    pub fn editor_to_repair(&self) -> Result<&dyn Editor> {
        self.editor().map_err(|remedy| {
            Error::unsupported(format!(
                "only Iceberg and Delta tables can be repaired; restore a damaged file from a copy, or {remedy}"
            ))
        })
    }

    /// Also refuses a table from which no row may be deleted.
    pub fn editor_to_drop_rows(&self) -> Result<&dyn Editor> {
        let refusal = "only Iceberg and Delta tables can have rows dropped by age; use the engine that writes this table";
        let editor = self.editor().map_err(|_| Error::unsupported(refusal))?;
        editor.check_deletable().map(|()| editor)
    }
}

/// A format whose commits can correct entries and drop files.
#[async_trait]
pub trait Editor: Send + Sync {
    /// Finds the compactions that wrote some of these live data files, as far as the history shows them.
    async fn past_rewrites(&self, paths: HashSet<String>) -> Result<Vec<PastRewrite>>;

    /// Returns the files of an earlier snapshot with today's schema, or `None` if that snapshot has expired.
    async fn at(&self, snapshot: i64) -> Result<Option<Box<dyn Head>>>;

    fn age_column(&self, name: &str) -> Result<AgeColumn>;

    /// Refuses a table from which no row may be deleted.
    fn check_deletable(&self) -> Result<()>;
}

/// A commit that replaced data files and changed no row.
pub struct PastRewrite {
    /// Those of the requested files that it added.
    pub paths: Vec<String>,
    pub snapshot: i64,
    pub parent: i64,
    /// The snapshot whose live rows it most likely read.
    pub base: i64,
    /// Only Sinter records these, and only for outputs that it did not sort.
    pub origins: Vec<Origin>,
}

/// Files of one class are examined in the same way.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum FileClass {
    /// The number is the id of the file's partition spec, if the format has those.
    Data(i32),
    Log,
    PositionDeletes,
    EqualityDeletes,
    Vectors,
}

impl FileClass {
    pub fn holds_deletes(self) -> bool {
        !matches!(self, Self::Data(_) | Self::Log)
    }
}

/// What the metadata says of a live file.
pub struct StatedFile<'a> {
    pub path: &'a str,
    pub size: u64,
    /// Whether the file may be larger than `size`.
    pub may_be_larger: bool,
    /// The rows in the file, including deleted ones.
    pub rows: Option<u64>,
    /// The rows that are known to be deleted.
    pub deleted_rows: u64,
    pub class: FileClass,
    pub format: FileFormat,
    /// A deletion vector comes with the path of its data file.
    pub vector: Option<(&'a str, DeletionVector)>,
    /// A delete file may be listed once for each partition that it applies to.
    pub delete_scope: &'a [u8],
    pub matches_filter: bool,
    /// Why Sinter cannot decode the file, although it may be sound.
    pub unsupported: Option<String>,
    /// The format has found that the file has no footer.
    pub lacks_footer: bool,
    pub statistics: Option<&'a dyn FileStatistics>,
}

impl<'a> StatedFile<'a> {
    /// Describes a Parquet data file of which nothing else is known.
    pub(crate) fn new(path: &'a str, size: u64) -> Self {
        Self {
            path,
            size,
            may_be_larger: false,
            rows: None,
            deleted_rows: 0,
            class: FileClass::Data(0),
            format: FileFormat::Parquet,
            vector: None,
            delete_scope: &[],
            matches_filter: true,
            unsupported: None,
            lacks_footer: false,
            statistics: None,
        }
    }

    pub fn live_rows(&self) -> Option<u64> {
        Some(self.rows?.saturating_sub(self.deleted_rows))
    }

    pub(crate) fn allows_size(&self, size: u64) -> bool {
        size == self.size || (self.may_be_larger && size > self.size)
    }

    pub(crate) fn compare(&self, measured: &Output) -> Comparison {
        self.statistics.map(|statistics| statistics.compare(measured)).unwrap_or_default()
    }
}

/// A file's partition values, and the counts and bounds of its columns.
pub trait FileStatistics {
    fn compare(&self, measured: &Output) -> Comparison;

    fn age(&self, rule: &AgeRule) -> FileAge;
}

/// How a file's statistics fit what a worker has measured.
#[derive(Default)]
pub struct Comparison {
    /// The first figure that is wrong. The text holds no row value.
    pub(crate) contradiction: Option<String>,
    /// Whether the rows are of another partition, or lack a column. New statistics would not put that right.
    pub(crate) is_foreign: bool,
    /// Whether some column has exactly the stated bounds.
    pub(crate) is_tight: bool,
    /// Whether such a column has more than one value, which a part of the rows would hardly match.
    pub(crate) has_same_range: bool,
}

impl Comparison {
    pub(crate) fn contradict(&mut self, column: &str, fault: &str) {
        self.contradiction.get_or_insert_with(|| format!("its column `{column}` {fault}"));
    }

    /// Notes that a column has exactly the stated bounds.
    pub(crate) fn confirm(&mut self, is_constant: bool) {
        self.is_tight = true;
        self.has_same_range |= !is_constant;
    }

    pub(crate) fn reject(&mut self, column: &str, fault: &str) {
        (self.contradiction, self.is_foreign) = (None, true);
        self.contradict(column, fault);
    }
}

impl dyn Inventory + '_ {
    /// Visits each file, one at a time, and returns the state that the visits leave.
    pub async fn fold<S: Send + 'static>(
        &self,
        filter: Option<&Filter>,
        state: S,
        visit: impl Fn(&mut S, &StatedFile<'_>) -> Result<()> + Send + Sync + 'static,
    ) -> Result<S> {
        let state = Arc::new(Mutex::new(Some(state)));
        let shared = state.clone();
        self.each_file(
            filter,
            Arc::new(move |file| shared.lock().as_mut().map_or(Ok(()), |own| visit(own, file))),
        )
        .await?;
        let left = state.lock().take();
        left.ok_or_else(|| Error::internal("the state of a scan was taken twice"))
    }
}
