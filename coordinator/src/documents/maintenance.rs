//! The documents of the maintenance stages, and of `maintain`.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;
use sinter_proto::{Amount, Analysis, DeadFile, GroupFacts, JobStatus, MaintenanceReport, Skipped};

use super::retention::{PurgeRewrite, Receipt};
use super::{JobResult, seconds, snapshot, time};

/// What `expire`, `remove-orphans`, `purge`, `rewrite-manifests`, `analyze` or `rollback` has done, or would do.
#[derive(JsonSchema, Serialize)]
pub struct Maintenance {
    table: String,
    /// This is null in a dry run.
    job: Option<String>,
    stage: &'static str,
    /// This is `done`, `nothing-to-do` or `dry-run`.
    outcome: &'static str,
    snapshot_before: Option<String>,
    /// The snapshot that the stage added, if it added one.
    snapshot_after: Option<String>,
    /// The time before which things may be deleted.
    cutoff: Option<String>,
    expired_snapshots: u64,
    /// The branches and tags that were removed.
    removed_refs: Vec<String>,
    holds: Vec<Hold>,
    deleted: Deleted,
    /// In a dry run, the files that would be deleted.
    files: Vec<DeadFile>,
    /// The unused files that were kept all the same.
    spared: Vec<Skipped>,
    /// The file that lists what was deleted.
    record: Option<String>,
    /// The checks that could not be made.
    warnings: Vec<String>,
    /// In a dry run, why the real run would refuse.
    refusal: Option<String>,
    manifests: ManifestCounts,
    /// The path of a checkpoint that was written.
    checkpoint: Option<String>,
    analysis: Option<Analysis>,
    /// The job that a rollback undid.
    rolled_back: Option<String>,
    files_restored: u64,
    files_removed: u64,
    seconds: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    receipt: Option<Receipt>,
    #[serde(skip_serializing_if = "Option::is_none")]
    rewrite: Option<PurgeRewrite>,
    /// The groups that a purge would rewrite.
    #[serde(skip_serializing_if = "Option::is_none")]
    plan: Option<Vec<GroupFacts>>,
}

/// Something that keeps snapshots from expiring.
#[derive(JsonSchema, Serialize)]
struct Hold {
    reason: String,
    snapshot: String,
    /// How many of the snapshots that it keeps are otherwise due.
    snapshots: u64,
    /// The name under which a streaming writer can be released.
    writer: Option<String>,
}

#[derive(JsonSchema, Serialize)]
struct Deleted {
    files: u64,
    bytes: u64,
    by_kind: BTreeMap<String, Amount>,
}

#[derive(JsonSchema, Serialize)]
struct ManifestCounts {
    before: u64,
    after: u64,
}

/// A stage of `maintain` that the table's settings switch off.
#[derive(JsonSchema, Serialize)]
pub struct StageOff {
    table: String,
    stage: &'static str,
    /// This is always `off`.
    outcome: &'static str,
}

/// What `maintain` has done.
#[derive(JsonSchema, Serialize)]
pub struct AllStages {
    pub table: String,
    /// This is `done`, `dry-run` or `failed`.
    pub outcome: &'static str,
    /// Each stage's own document, with its `stage`.
    pub stages: Vec<Value>,
}

/// A dry run has no `job`, and that of a purge has `groups`.
pub(super) fn result(
    table: &str,
    stage: &'static str,
    report: &MaintenanceReport,
    job: Option<&JobStatus>,
    groups: &[GroupFacts],
) -> JobResult {
    let (table, total, report) = (table.to_owned(), report.total_deleted(), report.clone());
    if report.is_off {
        return JobResult::StageOff(StageOff { table, stage, outcome: "off" });
    }
    let hold = |sinter_proto::Hold { reason, snapshot, snapshots, writer }| Hold {
        reason,
        snapshot: snapshot.to_string(),
        snapshots,
        writer,
    };
    let is_purge = report.receipt.is_some();
    JobResult::Maintenance(Box::new(Maintenance {
        table,
        job: job.map(|job| job.id().to_owned()),
        stage,
        outcome: job.map_or("dry-run", |job| job.state().name()),
        snapshot_before: snapshot(report.snapshot_before),
        snapshot_after: snapshot(report.snapshot_after),
        cutoff: report.cutoff_ms.map(|ms| time(ms.max(0) as u64)),
        expired_snapshots: report.expired_snapshots,
        removed_refs: report.removed_refs,
        holds: report.holds.into_iter().map(hold).collect(),
        deleted: Deleted { files: total.files, bytes: total.bytes, by_kind: report.deleted },
        files: report.files,
        spared: report.spared,
        record: report.record,
        warnings: report.warnings,
        refusal: report.refusal,
        manifests: ManifestCounts { before: report.manifests_before, after: report.manifests_after },
        checkpoint: report.checkpoint,
        analysis: report.analysis,
        rolled_back: report.rolled_back,
        files_restored: report.files_restored,
        files_removed: report.files_removed,
        seconds: job.map(seconds),
        receipt: report.receipt.map(Receipt::from),
        rewrite: job.filter(|_| is_purge).map(PurgeRewrite::from),
        plan: (is_purge && job.is_none()).then(|| groups.to_vec()),
    }))
}
