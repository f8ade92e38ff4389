//! The documents of `compact` and `compact-deletes`.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;
use sinter_proto::{
    BytesByWay, GivenUp, GroupFacts, JobStatus, KeyOverlap, PlanFacts, Preview, Rows, SettingFacts, Skipped,
    Totals,
};

use super::{Rollback, commits, seconds, snapshot};

/// What a compaction has done.
#[derive(JsonSchema, Serialize)]
pub struct Compaction {
    table: String,
    job: String,
    /// This is `committed` or `nothing-to-do`.
    outcome: &'static str,
    /// The parent of the job's first commit.
    snapshot_before: Option<String>,
    /// The job's last commit.
    snapshot_after: Option<String>,
    /// The job's snapshots, oldest first.
    commits: Vec<String>,
    /// The files of the whole branch when the job was planned.
    before: Totals,
    /// The files of the whole branch after the job's last commit.
    after: Totals,
    groups: GroupCounts,
    given_up: Vec<GivenUp>,
    /// The tasks that were handed to workers, including retries and merges of undersized outputs.
    attempts: u64,
    rows: Rows,
    /// This is null without `unique-key`.
    duplicate_keys: Option<u64>,
    bytes_by_way: BytesByWay,
    #[serde(flatten)]
    choice: Choice,
    /// Where readers find a new version of a plain folder.
    published: BTreeMap<String, String>,
    rollback: Option<Rollback>,
    seconds: f64,
}

#[derive(JsonSchema, Serialize)]
struct GroupCounts {
    planned: u64,
    committed: u64,
    replanned: u64,
}

#[derive(JsonSchema, Serialize)]
struct Choice {
    /// The files that were left alone for another reason than their size.
    skipped: Vec<Skipped>,
    /// The files that can be merged with only some others of their partition.
    kept_apart: Vec<Skipped>,
    /// The files of a plain folder that no version had yet.
    new_files: u64,
    /// The overlap of each key, if the job sorts.
    clustering: Vec<KeyOverlap>,
}

impl From<PlanFacts> for Choice {
    fn from(PlanFacts { skipped, kept_apart, new_files, clustering, .. }: PlanFacts) -> Self {
        Self { skipped, kept_apart, new_files, clustering }
    }
}

impl Compaction {
    pub(super) fn new(job: &JobStatus, plan: PlanFacts) -> Self {
        let tally = job.tally.clone().unwrap_or_default();
        let (first, last) = (tally.commits.first(), tally.commits.last());
        Self {
            table: job.table.clone(),
            job: job.id().to_owned(),
            outcome: job.state().name(),
            snapshot_before: snapshot(first.map_or(plan.snapshot, |commit| commit.parent)),
            snapshot_after: snapshot(last.map(|commit| commit.snapshot)),
            commits: commits(&tally),
            before: plan.before.unwrap_or_default(),
            after: last.map_or(plan.before, |commit| commit.after).unwrap_or_default(),
            groups: GroupCounts {
                planned: plan.groups,
                committed: tally.groups_committed,
                replanned: tally.replans,
            },
            given_up: tally.given_up,
            attempts: tally.attempts,
            rows: tally.rows.unwrap_or_default(),
            duplicate_keys: tally.duplicate_keys,
            bytes_by_way: tally.bytes_by_way.unwrap_or_default(),
            choice: plan.into(),
            published: tally.published,
            rollback: Rollback::of(job),
            seconds: seconds(job),
        }
    }
}

/// What a compaction would do.
#[derive(JsonSchema, Serialize)]
pub struct CompactionPlan {
    table: String,
    /// This is always `dry-run`.
    outcome: &'static str,
    snapshot_before: Option<String>,
    before: Totals,
    /// The groups that would be rewritten.
    plan: Vec<GroupFacts>,
    /// Whether `where` matches no file.
    matches_nothing: bool,
    #[serde(flatten)]
    choice: Choice,
    /// Each setting, with the place where it was given.
    settings: Vec<SettingFacts>,
}

impl CompactionPlan {
    pub(super) fn new(preview: &Preview, plan: PlanFacts) -> Self {
        Self {
            table: preview.table.clone(),
            outcome: "dry-run",
            snapshot_before: snapshot(plan.snapshot),
            before: plan.before.unwrap_or_default(),
            plan: preview.groups.clone(),
            matches_nothing: plan.matches_nothing,
            choice: plan.into(),
            settings: preview.settings.clone(),
        }
    }
}
