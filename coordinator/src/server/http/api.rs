//! Answers the calls of the JSON API, each with the document that its command prints.

use std::cmp::Reverse;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Serialize;
use sinter_common::options::{Command, Options, Place};
use sinter_common::units::parse_duration;
use sinter_common::values::{count, switch};
use sinter_common::{Error, Result, table_name};
use sinter_proto::control_server::Control;
use sinter_proto::{
    AccessQuery, AccessReport, Drain, DrainRequest, FileList, InspectRequest, JobQuery, JobRequest, JobState,
    JobStatus, ListRequest, PauseRequest, TableName, TablePattern, TableStatus,
};

use super::ApiBackend;
use super::call::{ApiCall, Reply};
use super::job_request::{self, with_table_options};
use crate::documents::{
    Achievements, Caller, InspectionResult, Job, JobResult, Jobs, SubmittedJobs, TableDetails, Tables,
    Workers,
};

type Backend = Arc<ApiBackend>;

fn parse_table(table: &str) -> Result<TableName> {
    if table.ends_with(".*") || table.ends_with("/*") {
        return Err(Error::usage(
            "this call is for one table; only /bulk-jobs and /inspection take a pattern",
        ));
    }
    table_name::require_table(table_name::parse(table)?, table)
}

fn named_table(call: &ApiCall) -> Result<TableName> {
    with_table_options(parse_table(&call.require("table")?)?, call)
}

fn limit(call: &ApiCall) -> Result<usize> {
    Ok(call.parse("limit", count)?.map_or(usize::MAX, |most| most as usize))
}

pub(super) async fn caller(backend: Backend, call: ApiCall) -> Reply<Caller> {
    let (name, is_operator) = backend.caller(&call.to_grpc(()))?;
    Ok(Caller { name, is_operator, version: env!("CARGO_PKG_VERSION") })
}

pub(super) async fn tables(backend: Backend, call: ApiCall) -> Reply<Tables> {
    Ok(backend.control().list_tables(call.to_grpc(ListRequest {})).await?.into_inner().into())
}

pub(super) async fn table(backend: Backend, call: ApiCall) -> Reply<TableDetails> {
    let (name, most) = (named_table(&call)?, limit(&call)?);
    let mut status = backend.control().get_table(call.to_grpc(name)).await?.into_inner();
    let partition_count = status.partitions.len();
    status.partitions.sort_by_key(|own| (own.due.is_none(), Reverse(own.small_files + own.delete_files)));
    status.partitions.truncate(most);
    Ok(TableDetails { status, partition_count })
}

pub(super) async fn inspection(backend: Backend, call: ApiCall) -> Reply<InspectionResult> {
    let (name, mut options) = (call.require("table")?, Options::default());
    for key in ["target-size", "sort-by"] {
        call.get(key)?
            .map(|text| options.set(Place::Command(Command::Compact), key, &text, key))
            .transpose()?;
    }
    let pattern = name.contains('*').then(|| name.clone());
    let table = if pattern.is_some() { TableName::default() } else { table_name::parse(&name)? };
    let (table, compact) = (Some(with_table_options(table, &call)?), Some(options.compact_request(true)?));
    let request = call.to_grpc(InspectRequest { table, compact, queries: None, pattern });
    Ok(backend.control().inspect(request).await?.into_inner().into())
}

pub(super) async fn files(backend: Backend, call: ApiCall) -> Reply<FileList> {
    Ok(backend.control().list_files(call.to_grpc(named_table(&call)?)).await?.into_inner())
}

pub(super) async fn check(backend: Backend, call: ApiCall) -> Reply<AccessReport> {
    let query = AccessQuery {
        table: Some(named_table(&call)?),
        stage: call.get("stage")?.unwrap_or("compact".to_owned()),
    };
    Ok(backend.control().check_access(call.to_grpc(query)).await?.into_inner())
}

pub(super) async fn savings(backend: Backend, call: ApiCall) -> Reply<Achievements> {
    Ok(backend.control().get_savings(call.to_grpc(ListRequest {})).await?.into_inner().into())
}

/// The named table, or all tables.
#[derive(JsonSchema, Serialize)]
#[serde(untagged)]
pub(super) enum PauseResult {
    One(Box<TableStatus>),
    All(Tables),
}

pub(super) async fn set_paused(backend: Backend, call: ApiCall, is_paused: bool) -> Reply<PauseResult> {
    let table = call.get("table")?.as_deref().map(parse_table).transpose()?;
    let (is_for_one, request) = (table.is_some(), call.to_grpc(PauseRequest { table }));
    let control = backend.control();
    let mut list =
        if is_paused { control.pause(request) } else { control.resume(request) }.await?.into_inner();
    Ok(match list.tables.pop_if(|_| is_for_one) {
        Some(one) => PauseResult::One(Box::new(one)),
        None => PauseResult::All(list.into()),
    })
}

fn one_of(call: &ApiCall, key: &str, names: Vec<&str>) -> Result<Option<String>> {
    match call.get(key)? {
        Some(name) if !names.contains(&name.as_str()) => {
            Err(Error::usage(format!("there is no {key} `{name}`; use one of: {}", names.join(", "))))
        }
        name => Ok(name),
    }
}

pub(super) async fn jobs(backend: Backend, call: ApiCall) -> Reply<Jobs> {
    let table = call.get("table")?.as_deref().map(parse_table).transpose()?.map(|name| name.to_string());
    let (most, search) = (limit(&call)?, call.get("search")?.unwrap_or_default().to_lowercase());
    let stage = one_of(&call, "stage", Command::stages().map(Command::name).chain(["sort"]).collect())?;
    let state = one_of(&call, "state", JobState::all().map(JobState::name).chain(["open"]).collect())?;
    let hides_idle = call.parse("hide-idle", switch)?;
    let is_wanted = |job: &JobStatus| {
        let is_in_state =
            |state: &str| state == job.state().name() || (state == "open" && job.ended_ms.is_none());
        table.as_ref().is_none_or(|table| *table == job.table)
            && job.table.to_lowercase().contains(&search)
            && stage
                .as_deref()
                .is_none_or(|stage| Some(stage) == job.request.as_ref().map(JobRequest::stage_name))
            && state.as_deref().is_none_or(is_in_state)
            && !(hides_idle == Some(true) && job.did_nothing())
    };
    let mut jobs = backend.control().list_jobs(call.to_grpc(ListRequest {})).await?.into_inner().jobs;
    jobs.retain(is_wanted);
    let older = jobs.split_off(most.min(jobs.len()));
    jobs.extend(older.into_iter().filter(|job| job.ended_ms.is_none()));
    Ok(jobs[..].into())
}

/// The new job, or in a dry run what it would do.
#[derive(JsonSchema, Serialize)]
#[serde(untagged)]
pub(super) enum Submission {
    Job(Box<Job>),
    Plan(JobResult),
}

/// The dry run of a repair needs workers, so it is a job of its own.
async fn start(
    backend: &Backend,
    call: &ApiCall,
    request: JobRequest,
    is_dry_run: bool,
) -> Reply<Submission> {
    let sent = call.to_grpc(request.clone());
    Ok(match is_dry_run && !request.only_reads() {
        true => Submission::Plan(JobResult::of_dry_run(
            backend.control().dry_run(sent).await?.get_ref(),
            &request,
        )),
        false => Submission::Job(Box::new(Job::detailed(backend.control().submit(sent).await?.get_ref()))),
    })
}

pub(super) async fn submit(backend: Backend, call: ApiCall) -> Reply<Submission> {
    let (command, options) = job_request::read(&call)?;
    if command == Command::Maintain {
        return Err(Error::usage("`maintain` is not a stage, but runs several; send it to /bulk-jobs").into());
    }
    start(&backend, &call, options.job_request(command, named_table(&call)?, true)?, options.dry_run).await
}

pub(super) async fn submit_all(backend: Backend, call: ApiCall) -> Reply<SubmittedJobs> {
    let ((command, options), pattern) = (job_request::read(&call)?, call.require("table")?);
    let is_pattern = pattern.contains('*');
    let names = match is_pattern {
        true if call.get("output")?.is_some() => {
            return Err(Error::usage("`output` is for one table; leave it out").into());
        }
        true => {
            backend
                .control()
                .find_tables(call.to_grpc(TablePattern { pattern: pattern.clone() }))
                .await?
                .into_inner()
                .tables
        }
        false => vec![parse_table(&pattern)?],
    };
    if names.is_empty() {
        return Err(table_name::no_match(&pattern).into());
    }
    let mut all = SubmittedJobs::default();
    for name in names {
        for request in options.job_requests(command, &with_table_options(name.clone(), &call)?, true)? {
            match start(&backend, &call, request, options.dry_run).await {
                Ok(Submission::Job(job)) => all.jobs.push(*job),
                Ok(Submission::Plan(plan)) => all.plans.push(plan),
                Err(error) if is_pattern && error.0.is_client_error() => {
                    all.errors.push(format!("{name}: {}", error.1))
                }
                Err(error) => return Err(error),
            }
        }
    }
    Ok(all)
}

pub(super) async fn job(backend: Backend, call: ApiCall) -> Reply<Job> {
    let wait_ms =
        call.parse("wait", parse_duration)?.unwrap_or_default().as_millis().try_into().unwrap_or(u64::MAX);
    let query = JobQuery { id: call.id.clone(), wait_ms, with_attempts: true };
    Ok(Job::detailed(backend.control().get_job(call.to_grpc(query)).await?.get_ref()))
}

pub(super) async fn cancel(backend: Backend, call: ApiCall) -> Reply<Job> {
    let query = JobQuery { id: call.id.clone(), ..JobQuery::default() };
    Ok(Job::brief(backend.control().cancel(call.to_grpc(query)).await?.get_ref()))
}

pub(super) async fn workers(backend: Backend, call: ApiCall) -> Reply<Workers> {
    Ok(backend.control().list_workers(call.to_grpc(ListRequest {})).await?.into_inner().into())
}

pub(super) async fn drain(backend: Backend, call: ApiCall) -> Reply<Workers> {
    let drain = if call.parse("now", switch)? == Some(true) { Drain::HandBack } else { Drain::Finish }.into();
    let request = call.to_grpc(DrainRequest { worker: call.id.clone(), drain });
    let list = backend.control().drain_worker(request).await?.into_inner();
    if list.workers.is_empty() {
        return Err(Error::not_found(format!(
            "no worker has the id or name `{}`; list the workers",
            call.id
        ))
        .into());
    }
    Ok(list.into())
}
