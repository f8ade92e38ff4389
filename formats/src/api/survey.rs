//! The files that a planner chooses from, one partition at a time.

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use futures::stream::{self, BoxStream, StreamExt};
use parking_lot::Mutex;
use sinter_common::{Group, PartitionKey, Result};
use sinter_proto::{Amount, FileSizes, NewSourceFiles, Order, Skipped};

use crate::filter::Filter;

/// The files that a survey is for. The default is all files.
#[derive(Clone, Copy, Default)]
pub struct SurveyScope<'a> {
    /// Only files that may hold matching rows are listed.
    pub filter: Option<&'a Filter>,
    /// Only these partitions are needed. A format uses this to read less, and may still list others.
    pub partitions: Option<&'a BTreeSet<PartitionKey>>,
    /// The order that the files would be sorted by. They get its keys' bounds, where the table records any.
    pub order: Option<&'a Order>,
    /// The caller will make no group of a file from `min` to `max` bytes, and needs only its size and its time.
    pub well_sized: Option<FileSizes>,
    /// If this is set, only the files of older partition specs are listed, and those of one spec count as one
    /// partition. Their groups move them to the current spec, and their key bounds are those of the new partitions.
    /// The survey fails if a writer has upserted under an older spec within this many milliseconds.
    pub repartition_quiet_ms: Option<u64>,
    /// Whether to list the files that a compaction leaves alone for their format, calendar or clustering too.
    /// No data file is opened for that.
    pub takes_all: bool,
}

/// The least and the greatest value of a key in a file, as numbers in the same order and at similar distances.
/// Different values can have the same number, so it is good for choosing files and not for skipping them.
pub type KeyBounds = [i128; 2];

pub struct Survey<'a> {
    /// The partitions that have files which can be rewritten. One that is too large for memory comes in several
    /// parts with the same key, of which only the first counts its delete files.
    pub partitions: BoxStream<'a, Result<SurveyedPartition<'a>>>,
    /// This is complete once `partitions` has ended.
    pub left_out: Arc<Mutex<LeftOut>>,
    /// Only a table with a [`super::Publisher`] has these.
    pub new_sources: Option<NewSourceFiles>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct LeftOut {
    /// The files that cannot be rewritten, by reason.
    pub skipped: Vec<Skipped>,
    /// The files that are surveyed as a partition of their own, because they cannot join their neighbours.
    pub kept_apart: Vec<Skipped>,
}

/// A partition's files, and the means to make groups of them.
pub struct SurveyedPartition<'a> {
    pub facts: PartitionSurvey,
    pub builder: Box<dyn GroupBuilder + 'a>,
}

#[async_trait]
pub trait GroupBuilder: Send + Sync {
    /// Makes a group of surveyed files, in the given order, with the surveyed snapshot as its base.
    async fn group(&self, partition: &PartitionKey, paths: &[&str], options: TaskOptions) -> Result<Group>;
}

/// The survey of a format that finds all its partitions in one pass.
#[derive(Default)]
pub(crate) struct SurveyedFiles {
    pub(crate) partitions: Vec<PartitionSurvey>,
    pub(crate) skipped: Vec<Skipped>,
    pub(crate) kept_apart: Vec<Skipped>,
    pub(crate) new_sources: Option<NewSourceFiles>,
}

impl SurveyedFiles {
    pub(crate) fn into_survey<'a, B: GroupBuilder + 'a>(
        self,
        mut builder_of: impl FnMut(&PartitionKey) -> B + Send + 'a,
    ) -> Survey<'a> {
        let Self { partitions, skipped, kept_apart, new_sources } = self;
        let partitions = stream::iter(partitions)
            .map(move |facts| Ok(SurveyedPartition { builder: Box::new(builder_of(&facts.key)), facts }));
        let left_out = Arc::new(Mutex::new(LeftOut { skipped, kept_apart }));
        Survey { partitions: partitions.boxed(), left_out, new_sources }
    }
}

/// What the job, rather than the table, decides about a task.
#[derive(Clone, Copy, Debug)]
pub struct TaskOptions {
    pub sizes: FileSizes,
    /// Whether every value is decoded and encoded, instead of moving pages.
    pub recode_only: bool,
    /// Whether the task goes by a sound file where the table's metadata disagrees with it.
    pub trusts_files: bool,
    /// Whether the task compacts the files' deletes, and rewrites no row.
    pub deletes_only: bool,
}

impl TaskOptions {
    /// The options of a task whose rows are only read.
    pub(crate) const FOR_READING: Self = Self {
        sizes: FileSizes { target: 0, min: 0, max: 0 },
        recode_only: false,
        trusts_files: false,
        deletes_only: false,
    };
}

/// How many tasks a [`sinter_common::ColumnReader`] is given at once.
pub const READS_AT_ONCE: usize = 4;

/// The files of one partition that can be rewritten.
#[derive(Clone, Debug, Default)]
pub struct PartitionSurvey {
    pub key: PartitionKey,
    /// The partition as people write it, such as `day=2025-01-01`.
    pub label: String,
    /// How many live delete files a reader of the partition may have to open.
    pub delete_files: u64,
    /// When rows were last written or deleted here, if the history still shows it.
    pub last_write_ms: Option<i64>,
    pub files: Vec<FileFacts>,
    /// A partition's slices with log files come under a key of their own, which has no `files`.
    pub slices: Vec<SliceFacts>,
}

/// A base file with the log files that change its rows. A group merges one such slice, and is made from its `path`.
#[derive(Clone, Debug, Default)]
pub struct SliceFacts {
    pub path: String,
    /// The size and the rows of the base file, which are zero if there is none yet.
    pub size: u64,
    pub rows: u64,
    /// This is as in [`FileFacts`], for the slice's first file.
    pub sequence: i64,
    pub logs: Amount,
    pub oldest_log_ms: i64,
    /// Whether an earlier job has planned it, so that all such slices must be merged before any other.
    pub is_required: bool,
}

/// What the table's metadata says of a data file.
#[derive(Clone, Debug, Default)]
pub struct FileFacts {
    pub path: String,
    pub size: u64,
    /// The rows in the file, including deleted ones.
    pub rows: u64,
    /// A number that is greater for newer data.
    pub sequence: i64,
    /// How many delete files a reader must apply to the file.
    pub delete_files: u64,
    /// The rows that are known to be deleted. Equality deletes and shared delete files are not counted.
    pub deleted_rows: u64,
    /// The target size of the job that wrote the file, if that was Sinter's and the history still shows it.
    pub written_for_target: Option<u64>,
    /// Whether a commit is right only if this file is rewritten, in one group with all such files of
    /// its partition.
    pub is_required: bool,
    /// When the file was written, if the history still shows it.
    pub written_ms: Option<i64>,
    /// When a statement such as `MERGE` last changed its rows, if the history still shows it.
    pub changed_ms: Option<i64>,
    /// Whether its deletes could be compacted.
    pub has_loose_deletes: bool,
    /// Whether one of its delete files applies to other partitions too.
    pub has_global_deletes: bool,
    /// The id of the declared sort order that its writer says it has.
    pub sort_order_id: Option<i32>,
    /// The mark of the order that Sinter sorted it by, in formats whose file names cannot hold that.
    pub sort_mark: Option<Arc<str>>,
    /// Whether it is in another file format than the one that the table now writes.
    pub has_other_format: bool,
    /// Whether it was written under another partition spec than the current one.
    pub has_old_spec: bool,
    /// A planner that sorts sets this if the file lacks the order.
    pub needs_sorting: bool,
    /// The bounds of each key of the survey's order. It is empty if the format has none.
    pub key_bounds: Box<[Option<KeyBounds>]>,
    /// The files that were sorted together by the survey's order share this number. A format sets it for those of
    /// other engines, and the planner for Sinter's own.
    pub sorted_run: Option<u64>,
}

impl FileFacts {
    /// Whether Sinter sorted the file by the order that has this mark.
    pub fn has_sort_mark(&self, mark: &str) -> bool {
        self.path.strip_suffix(".parquet").is_some_and(|stem| stem.ends_with(mark))
            || self.sort_mark.as_deref() == Some(mark)
    }
}
