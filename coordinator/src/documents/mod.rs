//! The JSON documents that the commands print and the API answers with. The OpenAPI file and the Python package's
//! types are generated from them, with their comments.
//!
//! Snapshot ids are strings, because many parsers round numbers that large.

mod cluster;
mod compaction;
mod damage;
mod lake;
mod maintenance;
mod retention;

use chrono::{DateTime, SecondsFormat};
use schemars::JsonSchema;
use serde::Serialize;
use sinter_common::{Error, table_name};
use sinter_proto::{JobRequest, JobStatus, Preview, Tally};

pub use self::cluster::{Caller, Job, Jobs, SubmittedJobs, TableDetails, Tables, Workers, worker_state};
pub use self::compaction::{Compaction, CompactionPlan};
pub use self::damage::DamageReport;
pub use self::lake::{Achievements, InspectionResult, LakeTotals, PatternResult, Ranking};
pub use self::maintenance::{AllStages, Maintenance, StageOff};
pub use self::retention::DataExpiry;

/// What a command prints when it fails.
#[derive(JsonSchema, Serialize)]
pub struct Failure {
    /// This is always `failed`.
    outcome: &'static str,
    /// The cause and the remedy.
    error: String,
    /// The kind of error, such as `usage`, `not-found`, `unavailable` or `in-doubt`.
    kind: &'static str,
}

impl From<&Error> for Failure {
    fn from(error: &Error) -> Self {
        Self { outcome: "failed", error: error.to_string(), kind: error.kind().name() }
    }
}

/// What a job has done, or what a dry run would do. Its form depends on the stage.
#[derive(JsonSchema, Serialize)]
#[serde(untagged)]
pub enum JobResult {
    Compaction(Box<Compaction>),
    CompactionPlan(Box<CompactionPlan>),
    Maintenance(Box<Maintenance>),
    DamageReport(Box<DamageReport>),
    DataExpiry(Box<DataExpiry>),
    StageOff(StageOff),
}

impl JobResult {
    pub fn of_dry_run(preview: &Preview, request: &JobRequest) -> Self {
        let plan = preview.plan.clone().unwrap_or_default();
        match (&preview.upkeep, &plan.ages) {
            (Some(report), _) => {
                maintenance::result(&preview.table, request.stage_name(), report, None, &preview.groups)
            }
            (_, Some(ages)) => Self::DataExpiry(DataExpiry::new(&preview.table, &plan, ages, None).into()),
            _ => Self::CompactionPlan(CompactionPlan::new(preview, plan).into()),
        }
    }

    pub fn of_job(job: &JobStatus) -> Self {
        let plan = job.plan.clone().unwrap_or_default();
        match (&job.upkeep, &job.verification, &plan.ages) {
            (Some(report), ..) => maintenance::result(&job.table, stage(job), report, Some(job), &[]),
            (_, Some(found), _) => Self::DamageReport(DamageReport::new(job, found).into()),
            (.., Some(ages)) => Self::DataExpiry(DataExpiry::new(&job.table, &plan, ages, Some(job)).into()),
            _ => Self::Compaction(Compaction::new(job, plan).into()),
        }
    }
}

/// How to undo a job.
#[derive(JsonSchema, Serialize)]
pub struct Rollback {
    pub command: String,
    /// The time until which the command works.
    pub until: String,
}

impl Rollback {
    /// Returns `None` if the job cannot be undone.
    pub fn of(job: &JobStatus) -> Option<Self> {
        let table = job.request.as_ref()?.table.as_ref()?;
        job.tally.as_ref().filter(|tally| {
            (tally.groups_committed > 0 || job.verification.is_some()) && !tally.commits.is_empty()
        })?;
        let plan = job.plan.as_ref().filter(|plan| !plan.is_irreversible)?;
        let command = table_name::command("rollback", table, &format!(" --job {}", job.id()));
        // The job's first commit came no earlier than its submission.
        Some(Self { command, until: time(job.submitted_ms.saturating_add(plan.rollback_window_ms)) })
    }
}

fn stage(job: &JobStatus) -> &'static str {
    job.request.as_ref().map_or("", JobRequest::stage_name)
}

fn commits(tally: &Tally) -> Vec<String> {
    tally.commits.iter().map(|commit| commit.snapshot.to_string()).collect()
}

fn snapshot(id: Option<i64>) -> Option<String> {
    id.map(|id| id.to_string())
}

/// Formats a time as in RFC 3339.
pub fn time(ms: u64) -> String {
    DateTime::from_timestamp_millis(ms as i64).unwrap_or_default().to_rfc3339_opts(SecondsFormat::Secs, true)
}

/// Returns the time from a job's submission to its end.
pub fn seconds(job: &JobStatus) -> f64 {
    job.ended_ms.unwrap_or(0).saturating_sub(job.submitted_ms) as f64 / 1000.0
}
