//! The document of `expire-data`, and the parts that only that of `purge` has.

use chrono::{DateTime, SecondsFormat};
use serde_json::{Value, json};
use sinter_proto::{AgeFacts, Holder, JobStatus, PlanFacts, Receipt};

use super::{commits, rollback, seconds};

fn exact_time(ms: i64) -> String {
    DateTime::from_timestamp_millis(ms).unwrap_or_default().to_rfc3339_opts(SecondsFormat::Millis, true)
}

/// `job` is `None` in a dry run.
pub(super) fn expiry(table: &str, plan: &PlanFacts, ages: &AgeFacts, job: Option<&JobStatus>) -> Value {
    let tally = job.and_then(|job| job.tally.clone()).unwrap_or_default();
    json!({
        "table": table,
        "job": job.map(JobStatus::id),
        "stage": "expire-data",
        "outcome": job.map_or("dry-run", |job| job.state().name()),
        "snapshot_before": plan.snapshot.map(|id| id.to_string()),
        "column": ages.column,
        "cutoff": exact_time(ages.cutoff_ms),
        "table_rows": ages.table_rows,
        "expired": ages.expired,
        "undecided": ages.undecided,
        "refusal": ages.refusal,
        "dropped": tally.dropped.unwrap_or_default(),
        "dropped_is_exact": !tally.may_overcount_dropped,
        "split_files": tally.split_files,
        "unfinished": plan.unfinished,
        "commits": commits(&tally),
        "rollback": job.and_then(rollback),
        "seconds": job.map(seconds),
    })
}

pub(super) fn receipt(receipt: &Receipt) -> Value {
    let holder = |holder: &Holder| json!({"reason": holder.reason, "until": holder.until_ms.map(exact_time)});
    json!({
        "is_complete": receipt.holders.is_empty(),
        "erased_before": receipt.erased_before_ms.map(exact_time),
        "held_by": receipt.holders.iter().map(holder).collect::<Value>(),
        "path": receipt.path,
    })
}

/// Describes what the workers of a purge did.
pub(super) fn rewrite(job: &JobStatus) -> Value {
    let tally = job.tally.clone().unwrap_or_default();
    json!({"commits": commits(&tally), "groups": tally.groups_committed, "given_up": tally.given_up})
}
