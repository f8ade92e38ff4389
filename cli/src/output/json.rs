//! The JSON documents. Snapshot ids are strings, because many parsers round numbers that large.

use std::time::Duration;

use serde_json::{Value, json};
use sinter_common::{Error, Group};
use sinter_coordinator::job::Outcome;
use sinter_coordinator::{Plan, Summary};

pub fn failure(error: &Error) -> Value {
    json!({"outcome": "failed", "error": error.to_string()})
}

pub fn plan(table: &str, plan: &Plan) -> Value {
    let group = |Group { label, task, .. }: &Group| {
        json!({
            "partition": label,
            "data_files": task.inputs.len(),
            "data_bytes": task.input_bytes(),
            "delete_files": task.delete_files(),
            "rows": task.input_rows(),
        })
    };
    json!({
        "table": table,
        "outcome": "dry-run",
        "snapshot_before": plan.snapshot.map(|id| id.to_string()),
        "before": plan.before,
        "plan": plan.groups.iter().map(group).collect::<Value>(),
        "skipped": plan.skipped,
        "settings": plan.settings,
    })
}

pub fn summary(table: &str, summary: &Summary, elapsed: Duration) -> Value {
    let snapshot_after =
        if let Outcome::Committed(id) = summary.outcome { Some(id.to_string()) } else { None };
    let (tally, ways) = (&summary.tally, summary.tally.bytes_by_way);
    json!({
        "table": table,
        "job": summary.job.to_string(),
        "outcome": if snapshot_after.is_some() { "committed" } else { "nothing-to-do" },
        "snapshot_before": summary.snapshot_before.map(|id| id.to_string()),
        "snapshot_after": snapshot_after,
        "before": summary.before,
        "after": summary.after,
        "groups": summary.groups,
        "given_up": tally.given_up,
        "attempts": tally.attempts,
        "rows": tally.rows,
        "bytes_by_way": {"copied": ways.copied, "spliced": ways.spliced, "recoded": ways.recoded},
        "skipped": summary.skipped,
        "seconds": elapsed.as_millis() as f64 / 1000.0,
    })
}
