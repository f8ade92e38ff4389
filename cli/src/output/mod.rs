//! What the commands print: text for people, or one JSON document.

mod all_stages;
mod all_tables;
mod bar;
mod checks;
mod cluster;
mod damage;
mod inspection;
mod maintenance;
mod ranking;
mod retention;
mod tables;
mod text;

use std::io::{self, Write};

use maintenance::MaintenanceText;
use serde_json::{Value, json};
use sinter::Outcome;
use sinter::documents::{Failure, InspectionResult, Job, Jobs, Tables, Workers};
use sinter_common::{Error, ErrorKind, Result};
use sinter_proto::job_request::Stage;
use sinter_proto::{
    EXIT_DONE, EXIT_FAILED, EXIT_USAGE, FileList, Inspections, JobRequest, JobStatus, Savings, TableList,
    TableStatus, WorkerList,
};

pub use all_stages::MaintainReport;
pub use all_tables::{Content, PatternReport};
pub use bar::Bar;
pub use checks::checks;

/// What a command has to say about one table.
pub struct TableReport {
    document: Value,
    text: String,
    exit_code: u8,
    savings: Savings,
}

impl TableReport {
    /// Returns the exit code.
    pub fn print(self, json: bool) -> Result<u8> {
        match (json, self.text.is_empty()) {
            (true, _) => line(self.document)?,
            (false, false) => line(self.text)?,
            (false, true) => {}
        }
        Ok(self.exit_code)
    }
}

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
        let _ = line(json!(Failure::from(error)));
    }
    eprintln!("error: {}", text::printable(&error.to_string()));
}

pub fn exit_code(error: &Error) -> u8 {
    if error.kind() == ErrorKind::Usage { EXIT_USAGE } else { EXIT_FAILED }
}

pub fn files(list: &FileList) -> TableReport {
    TableReport {
        document: json!(list),
        text: list.files.join("\n"),
        exit_code: EXIT_DONE,
        savings: Savings::default(),
    }
}

/// Describes a job's outcome, or returns why the job failed. `flags` are added to the command that undoes it.
pub fn outcome(outcome: &Outcome, flags: &str) -> Result<TableReport> {
    outcome.check()?;
    let with_flags =
        |line: &str| format!("{line}{}", if line.starts_with("  sinter rollback ") { flags } else { "" });
    let text = Vec::from_iter(outcome_text(outcome).lines().map(with_flags)).join("\n");
    Ok(TableReport {
        document: outcome.document(),
        text,
        exit_code: outcome.exit_code(),
        savings: outcome.savings(),
    })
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
    if json { line(json!(Job::detailed(job))) } else { line(cluster::job(job)) }
}

pub fn jobs(jobs: &[JobStatus], json: bool) -> Result<()> {
    if json { line(json!(Jobs::from(jobs))) } else { line(cluster::jobs(jobs)) }
}

pub fn workers(list: WorkerList, json: bool) -> Result<()> {
    if json { line(json!(Workers::from(list))) } else { line(cluster::workers(&list)) }
}

pub fn tables(list: TableList, json: bool) -> Result<()> {
    if json { line(json!(Tables::from(list))) } else { line(tables::list(&list)) }
}

pub fn table(table: &TableStatus, json: bool) -> Result<()> {
    if json { line(json!(table)) } else { line(tables::show(table)) }
}

pub fn table_state(table: &TableStatus, json: bool) -> Result<()> {
    if json { line(json!(table)) } else { line(text::printable(&tables::state(table))) }
}

/// `flags` are added to the command that shows one table of a ranking.
pub fn inspections(found: Inspections, flags: &str, json: bool) -> Result<()> {
    match InspectionResult::from(found) {
        found if json => line(json!(found)),
        InspectionResult::One(one) => line(inspection::report(&one, sinter_common::now_ms())),
        InspectionResult::Many(all) => line(ranking::text(&all, flags)),
    }
}

fn is_deletes_only(request: Option<&JobRequest>) -> bool {
    request.is_some_and(|request| matches!(request.stage, Some(Stage::CompactDeletes(_))))
}
