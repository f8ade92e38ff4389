//! The second half of a purge, which follows the rewrite of all files that held deleted rows.
//!
//! That rewrite leaves a snapshot without any row that was deleted before the job began, which is a clean point. Those
//! rows have left storage once all that is older than the point has been deleted. Retention usually forbids that for
//! some days, so the points wait in a note, and a later purge finds out which of them have come true.

use std::collections::BTreeMap;
use std::time::Duration;

use async_trait::async_trait;
use chrono::{DateTime, SecondsFormat};
use serde::{Deserialize, Serialize};
use serde_json::json;
use sinter_common::{Error, ErrorKind, Result};
use sinter_proto::upkeep_request::OlderThan;
use sinter_proto::{Holder, MaintenanceReport, MaintenanceRequest, MaintenanceStage, Receipt};
use twox_hash::XxHash3_64;

use super::{Cutoff, DAY_MS, Maintenance, MaintenanceRun, SinterFolder};

const NOTE: &str = "purge";
const SPARED: &str = "spared";
const RECEIPTS: &str = "receipts";
/// If more points wait, every other one is forgotten, which only makes a receipt's time earlier than it could be.
const MOST_POINTS: usize = 200;

/// What a format does for a purge.
#[async_trait]
pub trait Erasure: Send + Sync {
    /// Refuses a table whose files may not be deleted, and an age that is too recent.
    async fn cutoff(&self, run: &MaintenanceRun) -> Result<Cutoff>;

    /// Makes sure that the newest snapshot's own metadata says nothing about files that have left the table. The
    /// rewrite was planned from the snapshot `planned`.
    async fn scrub(&self, run: &MaintenanceRun, planned: Option<i64>) -> Result<Scrubbed>;

    /// Whether the table may have been set back to files from before a point.
    async fn is_undone(&self, point: &CleanPoint) -> Result<bool>;

    /// Deletes the metadata from before a point that expiry leaves, and returns what else is still kept from then.
    async fn release(
        &self,
        run: &MaintenanceRun,
        point: &CleanPoint,
        report: &mut MaintenanceReport,
    ) -> Result<Vec<Holder>>;
}

/// What the workers of a purge have done.
#[derive(Clone, Debug, Default)]
pub struct Rewritten {
    /// A time before the job read the table, and the snapshot that it read.
    pub planned_ms: i64,
    pub snapshot: Option<i64>,
    /// Why a file that holds deleted rows was not rewritten.
    pub failure: Option<String>,
    /// Why some files were not even considered.
    pub skipped: Option<String>,
}

#[derive(Default)]
pub struct Scrubbed {
    pub(crate) snapshot: Option<i64>,
    pub(crate) at_ms: i64,
    pub(crate) planned_sequence: Option<i64>,
    /// Whether the snapshot was committed just now.
    pub(crate) is_new: bool,
    /// Whether the snapshot has delete files, and whether one of them is from before the rewrite.
    pub(crate) has_deletes: bool,
    pub(crate) has_old_deletes: bool,
}

/// A snapshot that holds no row which was deleted before a time.
#[derive(Clone, Deserialize, Serialize)]
pub struct CleanPoint {
    pub(crate) deleted_before_ms: i64,
    /// The sequence number of the snapshot that the rewrite read, in a format that has those.
    pub(crate) planned_sequence: Option<i64>,
    pub(crate) snapshot: Option<i64>,
    /// When the snapshot was committed.
    pub(crate) at_ms: i64,
    /// The last rollback at that time.
    rollback: Option<String>,
    /// When the last file from before the snapshot was deleted.
    cleaned_ms: Option<i64>,
}

impl CleanPoint {
    /// Returns when a run with the same options may delete all that was replaced at the point.
    pub(crate) fn ripe_ms(&self, run: &MaintenanceRun, cutoff: Cutoff) -> i64 {
        self.at_ms + (run.now_ms - cutoff.superseded_ms()) + 1
    }

    pub(crate) fn held_by_age(&self, run: &MaintenanceRun, cutoff: Cutoff) -> Option<Holder> {
        let reason = match cutoff.superseded_ms() < cutoff.ms {
            true => "the rollback window",
            false => "the history that --older-than or the table's retention keeps",
        };
        let ripe_ms = self.ripe_ms(run, cutoff);
        (ripe_ms > run.now_ms).then(|| Holder { reason: reason.to_owned(), until_ms: Some(ripe_ms) })
    }

    /// Returns the holder for a reason that an expiry gives. Only a running job ends by itself.
    pub(crate) fn held_for(&self, run: &MaintenanceRun, reason: String) -> Holder {
        Holder {
            until_ms: reason.starts_with(super::markers::RUNNING_JOB).then_some(run.now_ms.max(self.at_ms)),
            reason,
        }
    }
}

#[derive(Default, Deserialize, Serialize)]
struct PurgeNote {
    erased_before_ms: Option<i64>,
    /// The points that have not come true, oldest first.
    points: Vec<CleanPoint>,
    last_run_ms: i64,
}

/// One of the files that have left the table, and that an expiry did not delete for this reason.
#[derive(Deserialize, Serialize)]
struct SparedFile {
    path: String,
    reason: String,
}

/// Runs an expiry, and notes for later purges what it has spared, since no metadata names those files any longer.
pub(super) async fn expire(run: &MaintenanceRun, table: &dyn Maintenance) -> Result<MaintenanceReport> {
    let report = table.expire(run).await?;
    for spared in report.spared.iter().filter(|_| !run.is_dry_run && table.erasure().is_some()) {
        let file = SparedFile { path: spared.example.clone(), reason: spared.reason.clone() };
        let name = format!("{SPARED}/{:016x}", XxHash3_64::oneshot(file.path.as_bytes()));
        table.sinter_folder().await?.write(&name, &file).await?;
    }
    Ok(report)
}

fn lasting(reason: String) -> Holder {
    Holder { reason, until_ms: None }
}

impl MaintenanceRun {
    /// Refuses a purge that could rewrite files but not delete them.
    pub async fn check_purge(&self, table: &dyn Maintenance) -> Result<()> {
        erasure(table)?.cutoff(self).await.map(drop)
    }

    fn step(&self, stage: MaintenanceStage, now_ms: i64) -> Self {
        let request = MaintenanceRequest { chore: stage.into(), ..self.request.clone() };
        Self { now_ms, ..Self::new(self.job, request, self.is_dry_run) }
    }
}

fn erasure(table: &dyn Maintenance) -> Result<&dyn Erasure> {
    table.erasure().ok_or_else(|| {
        Error::unsupported("only Iceberg and Delta tables can be purged; use the cleaning of the engine that writes this table")
    })
}

pub(super) async fn run(run: &MaintenanceRun, table: &dyn Maintenance) -> Result<MaintenanceReport> {
    let (erasure, sinter_folder) = (erasure(table)?, table.sinter_folder().await?);
    erasure.cutoff(run).await?;
    let Rewritten { planned_ms, snapshot, failure, skipped } = run.rewritten.clone();
    let mut note: PurgeNote = sinter_folder.read_note(NOTE).await?.unwrap_or_default();
    let scrubbed = erasure.scrub(run, snapshot).await?;
    let rollback = sinter_folder.last_rollback().await?;
    note.points.retain(|point| point.rollback == rollback || point.cleaned_ms.is_some());
    let left = (scrubbed.has_old_deletes && !run.is_dry_run)
        .then(|| "other writers changed them during the job".to_owned());
    let failure = failure.or(skipped.filter(|_| scrubbed.has_deletes)).or(left);
    let point = CleanPoint {
        deleted_before_ms: planned_ms,
        planned_sequence: scrubbed.planned_sequence,
        snapshot: scrubbed.snapshot,
        at_ms: scrubbed.at_ms,
        rollback,
        cleaned_ms: None,
    };
    let snapshot_after = scrubbed.snapshot.filter(|_| scrubbed.is_new);
    let mut report = MaintenanceReport {
        has_work: scrubbed.is_new,
        snapshot_before: snapshot,
        snapshot_after,
        ..Default::default()
    };

    // With an age of zero, the commit that was just made must lie before the cutoff.
    tokio::time::sleep(Duration::from_millis(2)).await;
    let late = run.step(MaintenanceStage::Purge, sinter_common::now_ms());
    let mut purge = Purge { run: &late, table, erasure, sinter_folder, note };
    let result = purge.clean(point, failure, &mut report).await;
    late.end().await;
    result.map(|receipt| MaintenanceReport { receipt: Some(receipt), ..report })
}

/// The orphans that had to stay.
#[derive(Clone, Copy)]
struct YoungOrphans {
    oldest_ms: i64,
    /// The age from which they can be removed.
    age_ms: i64,
}

struct Purge<'a> {
    run: &'a MaintenanceRun,
    table: &'a dyn Maintenance,
    erasure: &'a dyn Erasure,
    sinter_folder: SinterFolder,
    note: PurgeNote,
}

impl Purge<'_> {
    async fn clean(
        &mut self,
        point: CleanPoint,
        failure: Option<String>,
        report: &mut MaintenanceReport,
    ) -> Result<Receipt> {
        let (run, cutoff) = (self.run, self.erasure.cutoff(self.run).await?);
        let expired = Box::pin(run.step(MaintenanceStage::Expire, run.now_ms).run(self.table)).await?;
        report.cutoff_ms = Some(cutoff.ms);
        report.absorb(expired);

        let mut holders =
            Vec::from_iter(failure.map(|why| lasting(format!("live files that were not rewritten: {why}"))));
        let is_clean = holders.is_empty();
        holders.extend(self.erasure.release(run, &point, report).await?);
        let released_ms =
            if holders.is_empty() { Some(point.at_ms) } else { self.release_earlier(cutoff, report).await? };
        let (mut general, young_orphans) = self.remove_orphans(cutoff, report).await?;
        let oldest_orphan_ms = young_orphans.map(|own| own.oldest_ms);
        general.extend(self.spared_files().await?);
        if let Some(orphans) = young_orphans.filter(|own| own.oldest_ms <= point.at_ms) {
            let reason =
                "files that no snapshot uses, and that are too young to be removed as orphans".to_owned();
            holders.push(Holder { reason, until_ms: Some(point.at_ms + orphans.age_ms + 1) });
        }

        self.note.points.extend(is_clean.then_some(point));
        let is_free = |point: &&mut CleanPoint| {
            general.is_empty()
                && Some(point.at_ms) <= released_ms
                && oldest_orphan_ms.is_none_or(|oldest_ms| oldest_ms > point.at_ms)
        };
        for point in self.note.points.iter_mut().filter(is_free) {
            point.cleaned_ms.get_or_insert_with(sinter_common::now_ms);
        }
        holders.extend(general);
        self.finish(holders).await
    }

    /// Returns the time of the newest earlier point from before which nothing is kept.
    async fn release_earlier(
        &mut self,
        cutoff: Cutoff,
        report: &mut MaintenanceReport,
    ) -> Result<Option<i64>> {
        for index in (0..self.note.points.len()).rev() {
            let point = &self.note.points[index];
            if point.cleaned_ms.is_some() || point.held_by_age(self.run, cutoff).is_some() {
                continue;
            }
            if self.erasure.is_undone(point).await? {
                self.note.points.remove(index);
            } else if self.erasure.release(self.run, point, report).await?.is_empty() {
                return Ok(Some(point.at_ms));
            }
        }
        Ok(None)
    }

    /// A refusal is a holder, and not a failure.
    async fn remove_orphans(
        &self,
        cutoff: Cutoff,
        report: &mut MaintenanceReport,
    ) -> Result<(Vec<Holder>, Option<YoungOrphans>)> {
        let mut step = self.run.step(MaintenanceStage::RemoveOrphans, self.run.now_ms);
        // A young orphan may belong to a write that is under way, so a short history does not shorten this age.
        step.request.older_than = step.request.orphan_age_ms.map(OlderThan::AgeMs);
        step.request.allow_recent &= step.request.orphan_age_ms.is_some();
        step.request.default_age_ms = Some((step.now_ms - cutoff.ms).max(0) as u64);
        let removed = self.table.remove_orphans(&step).await;
        let age_ms = removed.as_ref().ok().and_then(|own| Some(step.now_ms - own.cutoff_ms?)).unwrap_or(0);
        let young =
            step.oldest_young_orphan_ms.get().map(|oldest_ms| YoungOrphans { oldest_ms: *oldest_ms, age_ms });
        step.end().await;
        let refusal = match removed {
            Ok(mut removed) => {
                let refusal = removed.refusal.take();
                report.absorb(removed);
                refusal
            }
            Err(error) if error.kind() == ErrorKind::Invalid => Some(error.to_string()),
            Err(error) => return Err(error),
        };
        Ok((Vec::from_iter(refusal.map(|why| lasting(format!("files that no snapshot uses: {why}")))), young))
    }

    async fn spared_files(&self) -> Result<Vec<Holder>> {
        let notes = self.sinter_folder.read_all::<SparedFile>(SPARED).await?;
        let paths = notes.iter().map(|note| (note.content.path.clone(), None)).collect();
        let mut by_reason = BTreeMap::new();
        for (note, is_there) in notes.into_iter().zip(self.sinter_folder.files_exist(paths).await?) {
            if is_there {
                by_reason.insert(note.content.reason, note.content.path);
            } else if !self.run.is_dry_run {
                self.sinter_folder.storage.discard(&note.url).await;
            }
        }
        let holder = |(reason, path): (String, String)| {
            let name = path.rsplit('/').next().unwrap_or(&path);
            lasting(format!(
                "files that left the table but that Sinter may not delete, such as {name}, because {reason}"
            ))
        };
        Ok(by_reason.into_iter().map(holder).collect())
    }

    /// Takes the bucket's old versions into account, and stores the note and the receipt.
    async fn finish(&mut self, mut holders: Vec<Holder>) -> Result<Receipt> {
        let (run, note, now_ms) = (self.run, &mut self.note, sinter_common::now_ms());
        if run.is_dry_run {
            return Ok(Receipt { erased_before_ms: note.erased_before_ms, holders, path: None });
        }
        self.sinter_folder.forget_partitions(note.last_run_ms - DAY_MS).await?;
        note.last_run_ms = run.now_ms;
        let url = self.sinter_folder.write(NOTE, note).await?;
        let kept_ms = match run.request.versions_kept_ms {
            None if self.sinter_folder.storage.may_keep_versions(&url).await? => None,
            declared => Some(declared.unwrap_or(0).min(i64::MAX as u64 / 4) as i64),
        };
        let gone_ms = |point: &CleanPoint| Some(point.cleaned_ms? + kept_ms?);
        if kept_ms != Some(0) {
            let last_ms = holders.iter().try_fold(now_ms, |last, own| Some(last.max(own.until_ms?)));
            let until_ms = kept_ms.map(|kept_ms| last_ms.unwrap_or(now_ms) + kept_ms);
            let reason = match kept_ms {
                Some(_) => "the old versions that the bucket keeps of deleted files",
                None => {
                    "the old versions that the bucket keeps of deleted files; have a lifecycle rule remove them, and \
                         declare its delay with --versions-kept-for"
                }
            };
            holders.push(Holder { reason: reason.to_owned(), until_ms });
        }
        let come_true =
            note.points.iter().filter(|point| gone_ms(point).is_some_and(|gone_ms| gone_ms <= now_ms));
        note.erased_before_ms =
            come_true.map(|point| point.deleted_before_ms).chain(note.erased_before_ms).max();
        let (mut index, is_long) = (0, note.points.len() > MOST_POINTS);
        note.points.retain(|point| {
            index += 1;
            Some(point.deleted_before_ms) > note.erased_before_ms && (!is_long || index % 2 == 1)
        });
        self.sinter_folder.write(NOTE, note).await?;

        let time = |ms: i64| DateTime::from_timestamp_millis(ms).unwrap_or_default();
        let text = |ms: i64| time(ms).to_rfc3339_opts(SecondsFormat::Millis, true);
        let held_by = Vec::from_iter(
            holders.iter().map(|own| json!({"reason": own.reason, "until": own.until_ms.map(text)})),
        );
        let receipt = json!({"job": run.job.to_string(), "at": text(now_ms), "erased_before": note.erased_before_ms.map(text), "held_by": held_by});
        let name = format!("{RECEIPTS}/{}-{}", time(now_ms).format("%Y%m%dT%H%M%SZ"), run.job);
        let path = Some(self.sinter_folder.write(&name, &receipt).await?);
        Ok(Receipt { erased_before_ms: note.erased_before_ms, holders, path })
    }
}
