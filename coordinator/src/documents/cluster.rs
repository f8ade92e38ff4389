//! The documents about a cluster's jobs, tables and workers.

use schemars::JsonSchema;
use serde::Serialize;
use sinter_common::table_name;
use sinter_proto::{
    Breaker, Drain, GivenUp, GroupStatus, JobStatus, Rows, RunningAttempt, Savings, TableList, TableStatus,
    Totals, TrendPoint, WorkerList, WorkerStatus,
};

use super::{JobResult, commits, stage, time};

/// A job of a cluster.
#[derive(JsonSchema, Serialize)]
pub struct Job {
    job: String,
    table: String,
    /// The table's name as commands take it.
    argument: Option<String>,
    stage: &'static str,
    state: &'static str,
    requested_by: String,
    cancelled_by: Option<String>,
    paused_by: Option<String>,
    submitted_at: String,
    /// This is null until the job has ended.
    ended_at: Option<String>,
    progress: Progress,
    attempts: u64,
    commits: Vec<String>,
    given_up: Vec<GivenUp>,
    error: Option<String>,
    /// The code with which the job's command would exit. This is null until the job has ended.
    exit_code: Option<u8>,
    savings: Savings,
    /// This is set once the job has succeeded.
    result: Option<JobResult>,
    #[serde(flatten)]
    details: Option<JobDetails>,
}

#[derive(JsonSchema, Serialize)]
struct Progress {
    groups_waiting: u64,
    groups_running: u64,
    groups_done: u64,
    bytes_done: u64,
    bytes_total: u64,
}

#[derive(JsonSchema, Serialize)]
struct JobDetails {
    running: Vec<Attempt>,
    groups: Vec<GroupStatus>,
    proof: Proof,
}

#[derive(JsonSchema, Serialize)]
struct Attempt {
    attempt: String,
    group: u32,
    partition: String,
    worker: String,
    seconds: f64,
    bytes_done: u64,
    bytes_total: u64,
}

#[derive(JsonSchema, Serialize)]
struct Proof {
    rows: Rows,
    /// The first proof that failed, even if another attempt made up for it.
    failure: Option<String>,
}

impl Job {
    pub fn brief(job: &JobStatus) -> Self {
        let tally = job.tally.clone().unwrap_or_default();
        Self {
            job: job.id().to_owned(),
            table: job.table.clone(),
            argument: job
                .request
                .as_ref()
                .and_then(|request| request.table.as_ref())
                .map(table_name::argument),
            stage: stage(job),
            state: job.state().name(),
            requested_by: job.requested_by.clone(),
            cancelled_by: job.cancelled_by.clone(),
            paused_by: job.paused_by.clone(),
            submitted_at: time(job.submitted_ms),
            ended_at: job.ended_ms.map(time),
            progress: Progress {
                groups_waiting: tally.groups_waiting,
                groups_running: tally.groups_running,
                groups_done: tally.groups_done,
                bytes_done: tally.bytes_done,
                bytes_total: tally.bytes_total,
            },
            attempts: tally.attempts,
            commits: commits(&tally),
            given_up: tally.given_up,
            error: job.error.as_ref().map(|fault| fault.message.clone()),
            exit_code: job.exit_code(),
            savings: job.savings(),
            result: job.state().is_success().then(|| JobResult::of_job(job)),
            details: None,
        }
    }

    /// Also has the job's running attempts, its groups and its proof.
    pub fn detailed(job: &JobStatus) -> Self {
        let attempt = |own: &RunningAttempt| Attempt {
            attempt: own.attempt.clone(),
            group: own.group,
            partition: own.partition.clone(),
            worker: own.worker.clone(),
            seconds: own.elapsed_ms as f64 / 1000.0,
            bytes_done: own.bytes_done,
            bytes_total: own.bytes_total,
        };
        let tally = job.tally.clone().unwrap_or_default();
        let proof = Proof { rows: tally.rows.unwrap_or_default(), failure: tally.proof_failure };
        let details = JobDetails {
            running: job.running.iter().map(attempt).collect(),
            groups: job.groups.clone(),
            proof,
        };
        Self { details: Some(details), ..Self::brief(job) }
    }
}

#[derive(JsonSchema, Serialize)]
pub struct Jobs {
    /// The newest job comes first.
    jobs: Vec<Job>,
}

impl From<&[JobStatus]> for Jobs {
    fn from(jobs: &[JobStatus]) -> Self {
        Self { jobs: jobs.iter().map(Job::brief).collect() }
    }
}

/// The jobs of one command on some tables.
#[derive(Default, JsonSchema, Serialize)]
pub struct SubmittedJobs {
    /// The jobs of one table run in this order.
    pub jobs: Vec<Job>,
    /// In a dry run, what each job would do.
    pub plans: Vec<JobResult>,
    /// Why a table has no job or no plan. Each text starts with the table's name.
    pub errors: Vec<String>,
}

/// The tables that policies watch.
#[derive(JsonSchema, Serialize)]
pub struct Tables {
    tables: Vec<TableSummary>,
    /// Who has paused all tables.
    paused_by: Option<String>,
    /// Why the config file is refused.
    config_error: Option<String>,
    /// The config's patterns that match no table.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    unmatched_patterns: Vec<String>,
}

/// The keys of `TableStatus` that a list has.
#[derive(JsonSchema, Serialize)]
struct TableSummary {
    table: String,
    argument: String,
    mode: String,
    state: String,
    reason: String,
    totals: Option<Totals>,
    backlog_files: u64,
    backlog_bytes: u64,
    backlog_ms: u64,
    plan_ms: u64,
    job: Option<String>,
    paused_by: Option<String>,
    other_compactor: Option<String>,
    duplicate_keys: Option<u64>,
    breaker: Option<Breaker>,
    successes: u64,
    trend: Vec<TrendPoint>,
    target_size: u64,
}

impl From<TableList> for Tables {
    fn from(TableList { tables, paused_by, config_error, unmatched_patterns }: TableList) -> Self {
        let summary = |own: TableStatus| TableSummary {
            table: own.table,
            argument: own.argument,
            mode: own.mode,
            state: own.state,
            reason: own.reason,
            totals: own.totals,
            backlog_files: own.backlog_files,
            backlog_bytes: own.backlog_bytes,
            backlog_ms: own.backlog_ms,
            plan_ms: own.plan_ms,
            job: own.job,
            paused_by: own.paused_by,
            other_compactor: own.other_compactor,
            duplicate_keys: own.duplicate_keys,
            breaker: own.breaker,
            successes: own.successes,
            trend: own.trend,
            target_size: own.target_size,
        };
        Self {
            tables: tables.into_iter().map(summary).collect(),
            paused_by,
            config_error,
            unmatched_patterns,
        }
    }
}

/// A table's status with its worst partitions.
#[derive(JsonSchema, Serialize)]
pub struct TableDetails {
    #[serde(flatten)]
    pub status: TableStatus,
    /// The number of all its partitions.
    pub partition_count: usize,
}

#[derive(JsonSchema, Serialize)]
pub struct Workers {
    leader: Leader,
    workers: Vec<Worker>,
}

#[derive(JsonSchema, Serialize)]
struct Leader {
    name: String,
    epoch: u64,
}

#[derive(JsonSchema, Serialize)]
struct Worker {
    id: String,
    name: String,
    version: String,
    slots: u32,
    running: u32,
    /// This is `active` or `draining`.
    state: &'static str,
    last_seen_seconds: f64,
}

pub fn worker_state(worker: &sinter_proto::Worker) -> &'static str {
    if worker.drain() == Drain::None { "active" } else { "draining" }
}

impl From<WorkerList> for Workers {
    fn from(list: WorkerList) -> Self {
        let worker = |status: WorkerStatus| {
            let own = status.worker.unwrap_or_default();
            Worker {
                state: worker_state(&own),
                id: own.id,
                name: own.name,
                version: own.version,
                slots: own.slots,
                running: status.running,
                last_seen_seconds: status.silent_ms as f64 / 1000.0,
            }
        };
        let leader = Leader { name: list.leader, epoch: list.epoch };
        Self { leader, workers: list.workers.into_iter().map(worker).collect() }
    }
}

/// Who has sent a token.
#[derive(JsonSchema, Serialize)]
pub struct Caller {
    pub name: String,
    pub is_operator: bool,
    /// The coordinator's version.
    pub version: &'static str,
}
