//! The JSON documents that the commands print and the API answers with.
//!
//! Snapshot ids are strings, because many parsers round numbers that large.

mod damage;
mod retention;

use chrono::{DateTime, SecondsFormat};
use serde_json::{Value, json};
use sinter_common::{Error, table_name};
use sinter_proto::job_request::Stage;
use sinter_proto::{
    Drain, Hold, Inspections, JobRequest, JobStatus, MaintenanceReport, Preview, RunningAttempt, TableList,
    Tally, Worker, WorkerList, WorkerStatus,
};

pub fn failure(error: &Error) -> Value {
    json!({"outcome": "failed", "error": error.to_string()})
}

pub fn dry_run(preview: &Preview, request: &JobRequest) -> Value {
    let plan = preview.plan.clone().unwrap_or_default();
    if let Some(report) = &preview.upkeep {
        let mut document = maintenance(&preview.table, request.stage_name(), report, None);
        if let Some(receipt) = &report.receipt {
            (document["receipt"], document["plan"]) = (retention::receipt(receipt), json!(preview.groups));
        }
        return document;
    }
    if let Some(ages) = &plan.ages {
        return retention::expiry(&preview.table, &plan, ages, None);
    }
    json!({
        "table": preview.table,
        "outcome": "dry-run",
        "snapshot_before": plan.snapshot.map(|id| id.to_string()),
        "before": plan.before,
        "plan": preview.groups,
        "skipped": plan.skipped,
        "kept_apart": plan.kept_apart,
        "new_files": plan.new_files,
        "clustering": plan.clustering,
        "settings": preview.settings,
    })
}

fn commits(tally: &Tally) -> Value {
    tally.commits.iter().map(|commit| commit.snapshot.to_string()).collect()
}

pub fn summary(job: &JobStatus) -> Value {
    if let Some(report) = &job.upkeep {
        let stage = job.request.as_ref().map_or("", JobRequest::stage_name);
        let mut document = maintenance(&job.table, stage, report, Some(job));
        if let Some(receipt) = &report.receipt {
            (document["receipt"], document["rewrite"]) =
                (retention::receipt(receipt), retention::rewrite(job));
        }
        return document;
    }
    let (plan, tally) = (job.plan.clone().unwrap_or_default(), job.tally.clone().unwrap_or_default());
    if let Some(found) = &job.verification {
        return damage::verification(job, found);
    }
    if let Some(ages) = &plan.ages {
        return retention::expiry(&job.table, &plan, ages, Some(job));
    }
    let (first, last) = (tally.commits.first(), tally.commits.last());
    json!({
        "table": job.table,
        "job": job.id(),
        "outcome": job.state().name(),
        "snapshot_before": first.map_or(plan.snapshot, |commit| commit.parent).map(|id| id.to_string()),
        "snapshot_after": last.map(|commit| commit.snapshot.to_string()),
        "commits": commits(&tally),
        "before": plan.before,
        "after": last.map_or(plan.before, |commit| commit.after),
        "groups": {"planned": plan.groups, "committed": tally.groups_committed, "replanned": tally.replans},
        "given_up": tally.given_up,
        "attempts": tally.attempts,
        "rows": tally.rows.unwrap_or_default(),
        "duplicate_keys": tally.duplicate_keys,
        "bytes_by_way": tally.bytes_by_way.unwrap_or_default(),
        "skipped": plan.skipped,
        "kept_apart": plan.kept_apart,
        "new_files": plan.new_files,
        "clustering": plan.clustering,
        "published": tally.published,
        "rollback": rollback(job),
        "seconds": seconds(job),
    })
}

/// `job` is `None` in a dry run.
fn maintenance(table: &str, stage: &str, report: &MaintenanceReport, job: Option<&JobStatus>) -> Value {
    let total = report.total_deleted();
    if report.is_off {
        return json!({"table": table, "stage": stage, "outcome": "off"});
    }
    let hold = |Hold { reason, snapshot, snapshots, writer }: &Hold| json!({"reason": reason, "snapshot": snapshot.to_string(), "snapshots": snapshots, "writer": writer});
    json!({
        "table": table,
        "job": job.map(JobStatus::id),
        "stage": stage,
        "outcome": job.map_or("dry-run", |job| job.state().name()),
        "snapshot_before": report.snapshot_before.map(|id| id.to_string()),
        "snapshot_after": report.snapshot_after.map(|id| id.to_string()),
        "cutoff": report.cutoff_ms.map(|ms| time(ms.max(0) as u64)),
        "expired_snapshots": report.expired_snapshots,
        "removed_refs": report.removed_refs,
        "holds": report.holds.iter().map(hold).collect::<Value>(),
        "deleted": {"files": total.files, "bytes": total.bytes, "by_kind": report.deleted},
        "files": report.files,
        "spared": report.spared,
        "record": report.record,
        "warnings": report.warnings,
        "refusal": report.refusal,
        "manifests": {"before": report.manifests_before, "after": report.manifests_after},
        "checkpoint": report.checkpoint,
        "analysis": report.analysis,
        "rolled_back": report.rolled_back,
        "files_restored": report.files_restored,
        "files_removed": report.files_removed,
        "seconds": job.map(seconds),
    })
}

pub fn job(job: &JobStatus, with_attempts: bool) -> Value {
    let tally = job.tally.clone().unwrap_or_default();
    let attempt = |attempt: &RunningAttempt| {
        json!({
            "attempt": attempt.attempt,
            "group": attempt.group,
            "partition": attempt.partition,
            "worker": attempt.worker,
            "seconds": attempt.elapsed_ms as f64 / 1000.0,
            "bytes_done": attempt.bytes_done,
            "bytes_total": attempt.bytes_total,
        })
    };
    let mut document = json!({
        "job": job.id(),
        "table": job.table,
        "argument": job.request.as_ref().and_then(|request| request.table.as_ref()).map(table_name::argument),
        "stage": job.request.as_ref().and_then(|request| request.stage.as_ref()).map(Stage::name),
        "state": job.state().name(),
        "requested_by": job.requested_by,
        "cancelled_by": job.cancelled_by,
        "paused_by": job.paused_by,
        "submitted_at": time(job.submitted_ms),
        "ended_at": job.ended_ms.map(time),
        "progress": {
            "groups_waiting": tally.groups_waiting,
            "groups_running": tally.groups_running,
            "groups_done": tally.groups_done,
            "bytes_done": tally.bytes_done,
            "bytes_total": tally.bytes_total,
        },
        "attempts": tally.attempts,
        "commits": commits(&tally),
        "given_up": tally.given_up,
        "error": job.error.as_ref().map(|fault| &fault.message),
        "result": job.state().is_success().then(|| summary(job)),
    });
    if with_attempts {
        document["running"] = job.running.iter().map(attempt).collect();
        document["groups"] = json!(job.groups);
        document["proof"] = json!({"rows": tally.rows.unwrap_or_default(), "failure": tally.proof_failure});
    }
    document
}

pub fn jobs(jobs: &[JobStatus]) -> Value {
    json!({"jobs": jobs.iter().map(|status| job(status, false)).collect::<Value>()})
}

pub fn tables(list: &TableList) -> Value {
    let mut document = json!(list);
    let tables = document["tables"].as_array_mut().into_iter().flatten().filter_map(Value::as_object_mut);
    for table in tables {
        table.retain(|key, _| {
            !["partitions", "stages", "settings", "sizes", "clustering", "skipped"].contains(&&key[..])
        });
    }
    if list.unmatched_patterns.is_empty()
        && let Some(keys) = document.as_object_mut()
    {
        keys.remove("unmatched_patterns");
    }
    document
}

pub fn inspections(found: &Inspections) -> Value {
    match &found.tables[..] {
        [one] if !found.is_ranking => json!(one),
        all => json!({"tables": all}),
    }
}

pub fn workers(list: &WorkerList) -> Value {
    let worker = |status: &WorkerStatus| {
        let worker = status.worker.clone().unwrap_or_default();
        json!({
            "id": worker.id,
            "name": worker.name,
            "version": worker.version,
            "slots": worker.slots,
            "running": status.running,
            "state": worker_state(&worker),
            "last_seen_seconds": status.silent_ms as f64 / 1000.0,
        })
    };
    json!({
        "leader": {"name": list.leader, "epoch": list.epoch},
        "workers": list.workers.iter().map(worker).collect::<Value>(),
    })
}

/// Formats a time as in RFC 3339.
pub fn time(ms: u64) -> String {
    DateTime::from_timestamp_millis(ms as i64).unwrap_or_default().to_rfc3339_opts(SecondsFormat::Secs, true)
}

/// Returns the time from a job's submission to its end.
pub fn seconds(job: &JobStatus) -> f64 {
    job.ended_ms.unwrap_or(0).saturating_sub(job.submitted_ms) as f64 / 1000.0
}

pub fn worker_state(worker: &Worker) -> &'static str {
    if worker.drain() == Drain::None { "active" } else { "draining" }
}

fn rollback(job: &JobStatus) -> Option<Value> {
    rollback_command(job).map(|(command, until)| json!({"command": command, "until": until}))
}

/// Returns the command that undoes a job and the time until which it works, if the job can be undone.
pub fn rollback_command(job: &JobStatus) -> Option<(String, String)> {
    let table = job.request.as_ref()?.table.as_ref()?;
    job.tally.as_ref().filter(|tally| {
        (tally.groups_committed > 0 || job.verification.is_some()) && !tally.commits.is_empty()
    })?;
    let plan = job.plan.as_ref().filter(|plan| !plan.is_irreversible)?;
    let command = table_name::command("rollback", table, &format!(" --job {}", job.id()));
    // The job's first commit came no earlier than its submission.
    Some((command, time(job.submitted_ms.saturating_add(plan.rollback_window_ms))))
}
