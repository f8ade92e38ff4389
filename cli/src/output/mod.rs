//! What the commands print: text for people, or one JSON document.

mod all_stages;
mod bar;
mod checks;
mod cluster;
mod damage;
mod inspection;
mod maintenance;
mod retention;
mod tables;
mod text;

use std::io::{self, Write};

use maintenance::MaintenanceText;
use sinter::{Outcome, documents};
use sinter_common::storage::Location;
use sinter_common::{Error, Result};
use sinter_proto::job_request::Stage;
use sinter_proto::{Inspections, JobRequest, JobStatus, TableList, TableStatus, WorkerList};

pub use all_stages::MaintainReport;
pub use bar::Bar;
pub use checks::checks;

/// Prints a line. A reader that has gone away, such as `head`, is no failure.
pub fn line(text: impl std::fmt::Display) -> Result<()> {
    match writeln!(io::stdout().lock(), "{text}") {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::invalid(format!("cannot write the output: {cause}")))
        }
        _ => Ok(()),
    }
}

pub fn failure(error: &Error, json: bool) {
    if json {
        // The message below is printed even if this one cannot be.
        let _ = line(documents::failure(error));
    }
    eprintln!("error: {}", text::printable(&error.to_string()));
}

/// Prints local files as plain paths, which every tool can open.
pub fn files(paths: &[String], json: bool) -> Result<()> {
    let plain =
        |path: &String| Location::parse(path).ok()?.local_path().map(|path| path.display().to_string());
    let paths: Vec<String> = paths.iter().map(|path| plain(path).unwrap_or_else(|| path.clone())).collect();
    match (json, paths.is_empty()) {
        (true, _) => line(serde_json::json!({ "files": paths })),
        (false, true) => Ok(()),
        (false, false) => line(paths.join("\n")),
    }
}

/// Prints a job's outcome, or returns why the job failed.
pub fn outcome(outcome: &Outcome, json: bool) -> Result<()> {
    outcome.check()?;
    if json { line(outcome.document()) } else { line(outcome_text(outcome)) }
}

fn outcome_text(outcome: &Outcome) -> String {
    match outcome {
        Outcome::Planned(preview, request) => match &preview.upkeep {
            Some(report) => {
                let groups = &preview.groups;
                MaintenanceText { table: &preview.table, request: Some(request), report, job: None, groups }
                    .text()
            }
            None if let Some(ages) = preview.plan.as_ref().and_then(|plan| plan.ages.as_ref()) => {
                retention::planned_expiry(&preview.table, ages)
            }
            None => text::plan(preview, is_deletes_only(Some(request))),
        },
        Outcome::Detached(job) => job.id().to_owned(),
        Outcome::Ended(job, _) => text::summary(job),
    }
}

pub fn job(job: &JobStatus, json: bool) -> Result<()> {
    if json { line(documents::job(job, true)) } else { line(cluster::job(job)) }
}

pub fn jobs(jobs: &[JobStatus], json: bool) -> Result<()> {
    if json { line(documents::jobs(jobs)) } else { line(cluster::jobs(jobs)) }
}

pub fn workers(list: &WorkerList, json: bool) -> Result<()> {
    if json { line(documents::workers(list)) } else { line(cluster::workers(list)) }
}

pub fn tables(list: &TableList, json: bool) -> Result<()> {
    if json { line(documents::tables(list)) } else { line(tables::list(list)) }
}

pub fn table(table: &TableStatus, json: bool) -> Result<()> {
    if json { line(serde_json::json!(table)) } else { line(tables::show(table)) }
}

pub fn table_state(table: &TableStatus, json: bool) -> Result<()> {
    if json { line(serde_json::json!(table)) } else { line(text::printable(&tables::state(table))) }
}

pub fn inspections(found: &Inspections, json: bool) -> Result<()> {
    match &found.tables[..] {
        _ if json => line(documents::inspections(found)),
        [one] if !found.is_ranking => line(inspection::report(one, sinter_common::now_ms())),
        all => line(inspection::ranking(all)),
    }
}

fn is_deletes_only(request: Option<&JobRequest>) -> bool {
    request.is_some_and(|request| matches!(request.stage, Some(Stage::CompactDeletes(_))))
}
