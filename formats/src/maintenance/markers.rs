//! Job markers: files by which a running job stops maintenance, in any process, from deleting what it needs.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use sinter_common::{JobId, Result, now_ms};
use sinter_proto::DeadFile;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use uuid::Uuid;

use super::{MaintenanceRun, SinterFolder, file_to_delete, refusal};

const JOBS: &str = "jobs";
pub(super) const RUNNING_JOB: &str = "the running job";
const RENEW_EVERY: Duration = Duration::from_secs(60);
const LAPSE_MS: i64 = 15 * 60_000;
/// A job stops relying on its marker well before other jobs treat the marker as lapsed.
const TRUST_MS: i64 = 10 * 60_000;
/// A commit id starts with this many bytes of its job's id, which take `TAG_LENGTH` characters as text.
const TAG_BYTES: usize = 6;
const TAG_LENGTH: usize = 13;

#[derive(Clone, Deserialize, Serialize)]
struct Marker {
    job: String,
    base: Option<i64>,
    /// Whether the job deletes files that a rollback could name again.
    #[serde(default)]
    deletes: bool,
    renewed_ms: i64,
}

/// A job's marker. Dropping it stops the renewal, and leaves the marker to lapse.
pub struct MarkerGuard {
    release: oneshot::Sender<()>,
    task: JoinHandle<()>,
    /// The time up to which the marker has been renewed without a gap.
    renewed_ms: Arc<AtomicI64>,
}

/// Returns an id for one try at a commit. It starts like the job's id, so the job's marker covers its files.
pub fn commit_id(job: JobId, unique: Uuid) -> Uuid {
    let mut bytes = unique.into_bytes();
    bytes[..TAG_BYTES].copy_from_slice(&job.0.as_bytes()[..TAG_BYTES]);
    Uuid::from_bytes(bytes)
}

/// Returns the text that the paths of all files of a commit's job contain.
pub(crate) fn job_tag(commit: Uuid) -> String {
    commit.to_string()[..TAG_LENGTH].to_owned()
}

impl MarkerGuard {
    /// Whether maintenance may at some time have ignored the marker, as after an outage or a frozen process.
    pub fn may_have_lapsed(&self) -> bool {
        now_ms() - self.renewed_ms.load(Ordering::Relaxed) > TRUST_MS
    }

    pub async fn release(self) {
        if self.release.send(()).is_ok() {
            let _ = self.task.await;
        }
    }
}

#[derive(Default)]
pub(crate) struct Markers {
    running: Vec<Marker>,
    /// The files of lapsed markers, each with its modification time.
    pub(super) lapsed: Vec<(DeadFile, i64)>,
}

impl Markers {
    pub(crate) fn owns(&self, path: &str) -> bool {
        self.running.iter().any(|marker| path.contains(marker.job.get(..TAG_LENGTH).unwrap_or(&marker.job)))
    }

    /// Lists each running job's base snapshot, with the reason to keep it.
    pub(crate) fn bases(&self) -> impl Iterator<Item = (i64, String)> {
        let base = |marker: &Marker| Some((marker.base?, format!("{RUNNING_JOB} {}", marker.job)));
        self.running.iter().filter_map(base)
    }
}

impl SinterFolder {
    /// Writes a marker that protects the job's files, and the history from `base` on.
    pub async fn protect_job(&self, job: JobId, base: Option<i64>) -> Result<MarkerGuard> {
        let marker = Marker { job: job.to_string(), base, deletes: false, renewed_ms: now_ms() };
        self.write_marker(&job.to_string(), marker).await
    }

    async fn write_marker(&self, stem: &str, marker: Marker) -> Result<MarkerGuard> {
        let name = format!("{JOBS}/{stem}");
        let renewed_ms = Arc::new(AtomicI64::new(marker.renewed_ms));
        let last_ms = renewed_ms.clone();
        let url = self.write(&name, &marker).await?;
        let sinter_folder = self.clone();
        let (release, mut released) = oneshot::channel();
        let keep = async move {
            let end = loop {
                if let Ok(end) = tokio::time::timeout(RENEW_EVERY, &mut released).await {
                    break end;
                }
                let renewal = Marker { renewed_ms: now_ms(), ..marker.clone() };
                match sinter_folder.write(&name, &renewal).await {
                    // After a gap, files may already have been deleted, so the marker is never trusted again.
                    Ok(_) if now_ms() - last_ms.load(Ordering::Relaxed) > TRUST_MS => {}
                    Ok(_) => last_ms.store(renewal.renewed_ms, Ordering::Relaxed),
                    Err(cause) => {
                        tracing::warn!(job = marker.job, %cause, "the job's marker was not renewed")
                    }
                }
            };
            // If the marker cannot be deleted, it is overwritten with one that has lapsed.
            if end.is_ok() && sinter_folder.storage.delete_all(&[&url]).await.1.is_some() {
                let _ = sinter_folder.write(&name, &Marker { renewed_ms: 0, ..marker }).await;
            }
        };
        Ok(MarkerGuard { release, task: tokio::spawn(keep), renewed_ms })
    }

    /// Reads the markers. Call this before reading the table, so that a job which ends in between is seen in one.
    pub(crate) async fn markers(&self) -> Result<Markers> {
        let (mut markers, now_ms) = (Markers::default(), now_ms());
        for note in self.read_all::<Marker>(JOBS).await? {
            // The writer's clock or the store's may be behind, so the later time counts.
            let (renewed_ms, stored_ms) = (note.content.renewed_ms, note.file.modified_ms);
            match renewed_ms > 0 && renewed_ms.max(stored_ms) > now_ms - LAPSE_MS {
                true => markers.running.push(note.content),
                false => markers.lapsed.push((file_to_delete(note.url, note.file.size, "orphan"), stored_ms)),
            }
        }
        Ok(markers)
    }
}

impl MaintenanceRun {
    async fn write_marker(
        &self,
        sinter_folder: &SinterFolder,
        base: Option<i64>,
        deletes: bool,
    ) -> Result<()> {
        if !self.is_dry_run && self.marker.get().is_none() {
            let marker = Marker { job: self.job.to_string(), base, deletes, renewed_ms: now_ms() };
            // A deposed leader may be running the same job, and must not lose its marker to this run's end.
            let stem = format!("{}-{:08x}", self.job, Uuid::new_v4().as_fields().0);
            let _ = self.marker.set(sinter_folder.write_marker(&stem, marker).await?);
        }
        Ok(())
    }

    /// Writes a marker that protects this run's files, and the history from `base` on, until the stage ends.
    pub(crate) async fn protect(&self, sinter_folder: &SinterFolder, base: Option<i64>) -> Result<()> {
        self.write_marker(sinter_folder, base, false).await
    }

    /// Writes a marker that announces deletions, and then reads all markers. A rollback also writes its marker
    /// before it reads the others, so at least one of the two sees the other.
    pub(crate) async fn announce_deletion(&self, sinter_folder: &SinterFolder) -> Result<Markers> {
        self.write_marker(sinter_folder, None, true).await?;
        sinter_folder.markers().await
    }

    /// Writes a rollback's marker, and refuses if a job has called [`MaintenanceRun::announce_deletion`].
    pub(crate) async fn announce_restore(
        &self,
        sinter_folder: &SinterFolder,
        job: &str,
        base: i64,
    ) -> Result<()> {
        self.protect(sinter_folder, Some(base)).await?;
        let markers = sinter_folder.markers().await?;
        let Some(other) = markers.running.iter().find(|marker| marker.deletes) else { return Ok(()) };
        let remedy = "try again once it ends, or 15 minutes after it was killed";
        Err(refusal(job, format!("the job {} is deleting files; {remedy}", other.job)))
    }

    pub(crate) fn commit_id(&self) -> Uuid {
        commit_id(self.job, Uuid::new_v4())
    }
}

#[cfg(test)]
mod tests {
    use sinter_common::storage::Storage;

    use super::*;

    #[tokio::test]
    async fn a_marker_owns_the_files_of_its_job_and_commits_until_it_is_released() {
        let folder = tempfile::tempdir().unwrap();
        let (sinter_folder, job) =
            (SinterFolder::new(&Storage::default(), folder.path().to_str().unwrap()), JobId(Uuid::new_v4()));
        let paths = [
            format!("data/sinter-{job}/a/f"),
            format!("metadata/{}-m0.avro", commit_id(job, Uuid::new_v4())),
        ];
        let marker = sinter_folder.protect_job(job, Some(7)).await.unwrap();
        let markers = sinter_folder.markers().await.unwrap();
        assert!(paths.iter().all(|path| markers.owns(path)) && !markers.owns(&Uuid::new_v4().to_string()));
        assert_eq!(Vec::from_iter(markers.bases().map(|(base, _)| base)), [7]);
        marker.release().await;
        assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 0);
    }
}
