//! The document of `verify` and `repair`.

use schemars::JsonSchema;
use serde::Serialize;
use sinter_proto::job_request::Stage;
use sinter_proto::{Amount, GivenUp, JobStatus, Skipped, Verification};

use super::{Rollback, commits, seconds, snapshot, stage};

/// What `verify` or `repair` has found, and what a repair has mended.
#[derive(JsonSchema, Serialize)]
pub struct DamageReport {
    table: String,
    job: String,
    stage: &'static str,
    outcome: &'static str,
    /// This is `damaged` while damage remains, and otherwise `sound`.
    verdict: &'static str,
    snapshot_before: Option<String>,
    /// The live files whose existence and size were checked.
    checked: Amount,
    decoded: Amount,
    /// The files that could not be decoded although they may be sound.
    skipped: Vec<Skipped>,
    damaged_files: u64,
    /// A cluster lists only the first 1,000.
    findings: Vec<Finding>,
    seconds: f64,
    #[serde(flatten)]
    repair: Option<Repair>,
}

/// A damaged file.
#[derive(JsonSchema, Serialize)]
struct Finding {
    path: String,
    /// This is `data` or `delete`.
    kind: &'static str,
    damage: &'static str,
    detail: String,
    /// The rows at stake, if the metadata tells.
    rows: Option<u64>,
    /// What `repair` can do about it.
    mend: Option<&'static str>,
    remedy: String,
    mended: bool,
}

#[derive(JsonSchema, Serialize)]
struct Repair {
    mended_files: u64,
    rows_lost: u64,
    rows_lost_is_exact: bool,
    commits: Vec<String>,
    given_up: Vec<GivenUp>,
    rollback: Option<Rollback>,
}

impl DamageReport {
    pub(super) fn new(job: &JobStatus, found: &Verification) -> Self {
        let tally = job.tally.clone().unwrap_or_default();
        let repair = match job.request.as_ref().and_then(|request| request.stage.as_ref()) {
            Some(Stage::Repair(request)) => Some(request),
            _ => None,
        };
        let finding = |own: &sinter_proto::Finding| Finding {
            path: own.path.clone(),
            kind: if own.holds_deletes { "delete" } else { "data" },
            damage: own.damage().name(),
            detail: own.detail.clone(),
            rows: own.rows,
            mend: own.mend().name(),
            remedy: own.remedy.clone(),
            mended: own.is_mended,
        };
        Self {
            table: job.table.clone(),
            job: job.id().to_owned(),
            stage: stage(job),
            outcome: if repair.is_some_and(|own| own.is_dry_run) { "dry-run" } else { job.state().name() },
            verdict: if found.damaged_files > 0 { "damaged" } else { "sound" },
            snapshot_before: snapshot(job.plan.as_ref().and_then(|plan| plan.snapshot)),
            checked: found.checked.unwrap_or_default(),
            decoded: found.decoded.unwrap_or_default(),
            skipped: found.skipped.clone(),
            damaged_files: found.damaged_files,
            findings: found.findings.iter().map(finding).collect(),
            seconds: seconds(job),
            repair: repair.map(|_| Repair {
                mended_files: found.mended_files,
                rows_lost: tally.dropped.unwrap_or_default().rows,
                rows_lost_is_exact: !tally.may_overcount_dropped && !found.has_uncounted_loss(),
                commits: commits(&tally),
                given_up: tally.given_up.clone(),
                rollback: Rollback::of(job),
            }),
        }
    }
}
