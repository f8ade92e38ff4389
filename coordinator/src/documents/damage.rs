//! The document of `verify` and `repair`.

use serde_json::{Value, json};
use sinter_proto::job_request::Stage;
use sinter_proto::{Finding, JobRequest, JobStatus, Verification};

use super::{commits, rollback, seconds};

fn finding(finding: &Finding) -> Value {
    json!({
        "path": finding.path,
        "kind": if finding.holds_deletes { "delete" } else { "data" },
        "damage": finding.damage().name(),
        "detail": finding.detail,
        "rows": finding.rows,
        "mend": finding.mend().name(),
        "remedy": finding.remedy,
        "mended": finding.is_mended,
    })
}

pub(super) fn verification(job: &JobStatus, found: &Verification) -> Value {
    let (plan, tally) = (job.plan.clone().unwrap_or_default(), job.tally.clone().unwrap_or_default());
    let mut document = json!({
        "table": job.table,
        "job": job.id(),
        "stage": job.request.as_ref().map(JobRequest::stage_name),
        "outcome": job.state().name(),
        "verdict": if found.damaged_files > 0 { "damaged" } else { "sound" },
        "snapshot_before": plan.snapshot.map(|id| id.to_string()),
        "checked": found.checked.unwrap_or_default(),
        "decoded": found.decoded.unwrap_or_default(),
        "skipped": found.skipped,
        "damaged_files": found.damaged_files,
        "findings": found.findings.iter().map(finding).collect::<Value>(),
        "seconds": seconds(job),
    });
    if let Some(Stage::Repair(request)) = job.request.as_ref().and_then(|request| request.stage.as_ref()) {
        if request.is_dry_run {
            document["outcome"] = "dry-run".into();
        }
        document["mended_files"] = found.mended_files.into();
        document["rows_lost"] = tally.dropped.unwrap_or_default().rows.into();
        document["rows_lost_is_exact"] = (!tally.may_overcount_dropped && !found.has_uncounted_loss()).into();
        document["commits"] = commits(&tally);
        document["given_up"] = json!(tally.given_up);
        document["rollback"] = json!(rollback(job));
    }
    document
}
