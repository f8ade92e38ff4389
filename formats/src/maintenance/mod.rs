//! The stages that need no workers: rewriting manifests, statistics, expiry, orphan removal, the second half
//! of a purge, and rollback.
//! `docs/maintenance.md` is their manual. Each can be stopped anywhere and run again, even twice at once.

mod commit;
mod deletion;
mod hash_set;
mod markers;
mod orphan_deletion;
mod orphan_scan;
pub(crate) mod ownership;
mod path_set;
mod purge;
mod retention;
mod sinter_folder;

use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use parking_lot::Mutex;
use sinter_common::cancellation::{self, CancellationToken};
use sinter_common::{ColumnReader, Error, JobId, Result};
use sinter_proto::{MaintenanceReport, MaintenanceRequest, MaintenanceStage};

use crate::commit::{Committer, PreparedCommit};

pub(crate) use deletion::file_to_delete;
pub use markers::{MarkerGuard, commit_id};
pub(crate) use markers::{Markers, job_tag};
pub(crate) use orphan_deletion::Orphans;
pub(crate) use orphan_scan::{ListedFiles, OrphanScan};
pub(crate) use ownership::OwnershipGuard;
pub(crate) use path_set::PathSet;
pub use purge::{CleanPoint, Erasure, Rewritten, Scrubbed};
pub use retention::Cutoff;
pub(crate) use retention::DAY_MS;
pub use retention::{MIN_AGE_MS, ROLLBACK_WINDOW_MS};
pub(crate) use sinter_folder::Note;
pub use sinter_folder::SinterFolder;

/// What a format does for each maintenance stage.
#[async_trait]
pub trait Maintenance: Send + Sync {
    /// Returns the folder in which Sinter keeps its markers and notes for the table.
    async fn sinter_folder(&self) -> Result<SinterFolder>;

    /// Makes the table's metadata quicker to read.
    async fn rewrite_manifests(&self, run: &MaintenanceRun) -> Result<MaintenanceReport>;

    /// Brings the statistics that query planners use up to date.
    async fn analyze(&self, run: &MaintenanceRun) -> Result<MaintenanceReport>;

    /// Drops old history, and deletes the files that only it needs.
    async fn expire(&self, run: &MaintenanceRun) -> Result<MaintenanceReport>;

    /// Deletes old files that no snapshot references.
    async fn remove_orphans(&self, run: &MaintenanceRun) -> Result<MaintenanceReport>;

    /// Returns `None` if the format cannot be purged.
    fn erasure(&self) -> Option<&dyn Erasure> {
        None
    }

    /// Puts a job's inputs back in the place of its outputs.
    async fn rollback(&self, run: &MaintenanceRun) -> Result<MaintenanceReport>;
}

/// One run of a maintenance stage. Once its job is cancelled, it starts no commit and no further deletion.
pub struct MaintenanceRun {
    pub(crate) job: JobId,
    pub(crate) request: MaintenanceRequest,
    pub(crate) is_dry_run: bool,
    /// The time before anything was read, so that no file of a job which starts later is old enough to delete.
    pub(crate) now_ms: i64,
    pub(crate) reader: Option<Arc<dyn ColumnReader>>,
    rewritten: Rewritten,
    /// When the oldest of the orphans was written that were too young to delete.
    oldest_young_orphan_ms: OnceLock<i64>,
    cancellation: CancellationToken,
    marker: OnceLock<MarkerGuard>,
    committer: Mutex<Committer<Arc<dyn PreparedCommit>>>,
}

impl MaintenanceRun {
    pub fn new(job: JobId, request: MaintenanceRequest, is_dry_run: bool) -> Self {
        Self {
            job,
            request,
            is_dry_run,
            now_ms: sinter_common::now_ms(),
            reader: None,
            rewritten: Rewritten::default(),
            oldest_young_orphan_ms: OnceLock::new(),
            cancellation: cancellation::current(),
            marker: OnceLock::new(),
            committer: Mutex::default(),
        }
    }

    /// Lets the run read data files, which only `analyze` needs.
    pub fn with_reader(self, reader: Option<Arc<dyn ColumnReader>>) -> Self {
        Self { reader, ..self }
    }

    /// Tells a purge what its workers have done.
    pub fn after(self, rewritten: Rewritten) -> Self {
        Self { rewritten, ..self }
    }

    pub async fn run(self, table: &dyn Maintenance) -> Result<MaintenanceReport> {
        let result = match self.request.chore() {
            MaintenanceStage::RewriteManifests => table.rewrite_manifests(&self).await,
            MaintenanceStage::Analyze => table.analyze(&self).await,
            MaintenanceStage::Expire => purge::expire(&self, table).await,
            MaintenanceStage::RemoveOrphans => table.remove_orphans(&self).await,
            MaintenanceStage::Rollback => table.rollback(&self).await,
            MaintenanceStage::Purge => purge::run(&self, table).await,
            MaintenanceStage::Unknown => {
                Err(Error::usage("the request names no known stage; upgrade the coordinator"))
            }
        };
        self.end().await;
        result
    }

    async fn end(self) {
        // The marker of a commit in doubt must go on protecting its files until it lapses.
        if !self.is_in_doubt()
            && let Some(marker) = self.marker.into_inner()
        {
            marker.release().await;
        }
    }

    /// Fails if the run must stop, because its marker may have lapsed or its job was cancelled.
    pub(crate) fn check_may_continue(&self) -> Result<()> {
        if self.marker.get().is_some_and(MarkerGuard::may_have_lapsed) {
            return Err(Error::invalid(
                "the job's marker was not renewed for 10 minutes, so it stopped; run it again",
            ));
        }
        if self.cancellation.is_cancelled() { Err(Error::cancelled("the job was cancelled")) } else { Ok(()) }
    }

    /// Whether `id` is the job that the rollback request names. Returns `None` if the request names no job.
    pub(crate) fn is_requested_job(&self, id: &str) -> Option<bool> {
        let digits = |text: &str| text.trim().replace('-', "").to_ascii_lowercase();
        self.request.job.as_ref().map(|start| digits(id).starts_with(&digits(start)))
    }

    pub(crate) fn no_such_job(&self) -> Error {
        Error::not_found(match &self.request.job {
            Some(job) => format!(
                "the table's history has no compaction by the job {job}; check the id. A job cannot be undone once its \
                 snapshots have expired"
            ),
            None => "the table's history has no compaction of Sinter's to roll back".to_owned(),
        })
    }

    /// Refuses a rollback unless each of these files exists, with the given size if there is one.
    pub(crate) async fn check_restorable(
        &self,
        sinter_folder: &SinterFolder,
        job: &str,
        files: Vec<(String, Option<u64>)>,
    ) -> Result<()> {
        match sinter_folder.first_missing(files).await? {
            Some(path) => Err(refusal(job, format!("{path} is missing or has another size"))),
            None => Ok(()),
        }
    }
}

/// Returns what `analyze` reports for a format that has no place for its results.
pub(crate) fn keeps_no_statistics() -> MaintenanceReport {
    let warning = "only Iceberg tables have a place for distinct counts and partition statistics";
    MaintenanceReport { warnings: vec![warning.to_owned()], ..MaintenanceReport::default() }
}

/// Builds the error that says why a job cannot be rolled back.
pub(crate) fn refusal(job: &str, reason: impl std::fmt::Display) -> Error {
    Error::invalid(format!("the job {job} cannot be rolled back, because {reason}. The table is unchanged"))
}

/// Returns the warning for a rollback that puts these missing files back into the table.
pub(crate) fn still_missing(paths: &[String]) -> Vec<String> {
    let warning = |first| {
        let count = sinter_common::units::counted(paths.len() as u64, "missing file");
        format!("the table is damaged again, because it lists {count}, such as {first}")
    };
    paths.first().map(warning).into_iter().collect()
}

pub(crate) fn output_not_live(job: &str, path: &str) -> Error {
    refusal(job, format!("its output {path} is no longer live"))
}

pub(crate) fn has_deletes(job: &str, path: &str) -> Error {
    refusal(job, format!("its output {path} has position deletes, which cannot be moved back to the inputs"))
}

pub(crate) fn unknown_pin(snapshot: i64) -> Error {
    Error::invalid(format!(
        "the pinned snapshot {snapshot} is not in the table, so nothing was deleted; correct or remove the pin"
    ))
}
