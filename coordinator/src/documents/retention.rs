//! The document of `expire-data`, and the parts that only that of `purge` has.

use chrono::{DateTime, SecondsFormat};
use schemars::JsonSchema;
use serde::Serialize;
use sinter_proto::{AgeFacts, FileRows, GivenUp, JobStatus, PlanFacts};

use super::{Rollback, commits, seconds, snapshot};

fn exact_time(ms: i64) -> String {
    DateTime::from_timestamp_millis(ms).unwrap_or_default().to_rfc3339_opts(SecondsFormat::Millis, true)
}

/// What `expire-data` has done, or would do.
#[derive(JsonSchema, Serialize)]
pub struct DataExpiry {
    table: String,
    /// This is null in a dry run.
    job: Option<String>,
    stage: &'static str,
    outcome: &'static str,
    snapshot_before: Option<String>,
    column: String,
    cutoff: String,
    /// The table's live rows.
    table_rows: u64,
    /// The files that the metadata shows to be too old.
    expired: FileRows,
    /// The files that must be read to tell.
    undecided: FileRows,
    /// In a dry run, why the real run would refuse.
    refusal: Option<String>,
    dropped: FileRows,
    /// This is false if equality deletes may have removed some of the dropped rows already.
    dropped_is_exact: bool,
    split_files: u64,
    /// Why some old rows remain.
    unfinished: Option<String>,
    commits: Vec<String>,
    rollback: Option<Rollback>,
    seconds: Option<f64>,
}

impl DataExpiry {
    /// `job` is `None` in a dry run.
    pub(super) fn new(table: &str, plan: &PlanFacts, ages: &AgeFacts, job: Option<&JobStatus>) -> Self {
        let tally = job.and_then(|job| job.tally.clone()).unwrap_or_default();
        Self {
            table: table.to_owned(),
            job: job.map(|job| job.id().to_owned()),
            stage: "expire-data",
            outcome: job.map_or("dry-run", |job| job.state().name()),
            snapshot_before: snapshot(plan.snapshot),
            column: ages.column.clone(),
            cutoff: exact_time(ages.cutoff_ms),
            table_rows: ages.table_rows,
            expired: ages.expired.unwrap_or_default(),
            undecided: ages.undecided.unwrap_or_default(),
            refusal: ages.refusal.clone(),
            dropped: tally.dropped.unwrap_or_default(),
            dropped_is_exact: !tally.may_overcount_dropped,
            split_files: tally.split_files,
            unfinished: plan.unfinished.clone(),
            commits: commits(&tally),
            rollback: job.and_then(Rollback::of),
            seconds: job.map(seconds),
        }
    }
}

/// What a purge has erased.
#[derive(JsonSchema, Serialize)]
pub(super) struct Receipt {
    /// Whether nothing holds a deleted row any longer.
    is_complete: bool,
    /// Every row that was deleted before this time has left storage.
    erased_before: Option<String>,
    held_by: Vec<Holder>,
    /// Where the receipt is stored. This is null in a dry run.
    path: Option<String>,
}

/// Something that still holds deleted rows.
#[derive(JsonSchema, Serialize)]
struct Holder {
    reason: String,
    /// This is null if only a person can end it.
    until: Option<String>,
}

impl From<sinter_proto::Receipt> for Receipt {
    fn from(receipt: sinter_proto::Receipt) -> Self {
        let holder =
            |own: sinter_proto::Holder| Holder { reason: own.reason, until: own.until_ms.map(exact_time) };
        Self {
            is_complete: receipt.holders.is_empty(),
            erased_before: receipt.erased_before_ms.map(exact_time),
            held_by: receipt.holders.into_iter().map(holder).collect(),
            path: receipt.path,
        }
    }
}

/// What the workers of a purge did.
#[derive(JsonSchema, Serialize)]
pub(super) struct PurgeRewrite {
    commits: Vec<String>,
    groups: u64,
    given_up: Vec<GivenUp>,
}

impl From<&JobStatus> for PurgeRewrite {
    fn from(job: &JobStatus) -> Self {
        let tally = job.tally.clone().unwrap_or_default();
        Self { commits: commits(&tally), groups: tally.groups_committed, given_up: tally.given_up }
    }
}
