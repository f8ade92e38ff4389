//! Takes the log entries that hold deleted values out of a Delta table.
//!
//! Old commits have them in statistics and in the predicates of `DELETE`. So a purge makes an empty commit, and once
//! that is old enough, it writes a checkpoint of it without tombstones and deletes all of the log before it.

use std::sync::Arc;

use async_trait::async_trait;
use futures::TryStreamExt;
use serde_json::json;
use sinter_common::storage::Listed;
use sinter_common::{Result, now_ms};
use sinter_proto::{Holder, MaintenanceReport};

use super::{checkpoint, vacuum};
use crate::api::Proposal;
use crate::commit::CommitRetries;
use crate::delta::log::{DeltaLog, commits, log_store};
use crate::delta::protocol::{Action, PURGED, TableState, readable_actions, sinter_info};
use crate::delta::{commit, kernel};
use crate::detect::Format;
use crate::maintenance::{
    CleanPoint, Cutoff, DAY_MS, Erasure, MaintenanceRun, OwnershipGuard, Scrubbed, SinterFolder,
    file_to_delete,
};

const PROTECTED_BEFORE: &str = "delta.requireCheckpointProtectionBeforeVersion";

/// Returns the first version that a file of the log is about. Temporary files have a dot or a folder before it.
fn version_of(file: &Listed) -> Option<i64> {
    let name = file.path.rsplit('/').next()?.trim_start_matches('.');
    name.get(..20).filter(|_| !is_sidecar(file) && name[20..].starts_with('.'))?.parse().ok()
}

fn is_sidecar(file: &Listed) -> bool {
    file.path.starts_with("_sidecars/")
}

fn is_checkpoint(file: &Listed) -> bool {
    !file.path.contains('/') && file.path.get(20..).is_some_and(|rest| rest.starts_with(".checkpoint."))
}

async fn writable(log: &DeltaLog) -> Result<Arc<TableState>> {
    let state = log.newest().await?;
    state.check_supported()?;
    log_store::refusal(log, state.version).await?.map_or(Ok(state), Err)
}

#[async_trait]
impl Erasure for Arc<DeltaLog> {
    async fn cutoff(&self, run: &MaintenanceRun) -> Result<Cutoff> {
        let retention_ms = vacuum::retention_ms(&*self.newest().await?)?;
        run.cutoff(retention_ms, retention_ms)
    }

    async fn scrub(&self, run: &MaintenanceRun, planned: Option<i64>) -> Result<Scrubbed> {
        loop {
            let state = writable(self).await?;
            let has_deletes = state.totals().delete_files > 0;
            let mut found = Scrubbed {
                snapshot: Some(state.version),
                at_ms: now_ms(),
                has_deletes,
                ..Scrubbed::default()
            };
            let last = self.commits.get(state.version).await?.unwrap_or_default();
            if sinter_info(&last)[PURGED] == true {
                let at_ms = Action::time_of(&Vec::from_iter(readable_actions(&last)));
                return Ok(Scrubbed { at_ms: at_ms.unwrap_or(found.at_ms), ..found });
            }
            if run.is_dry_run {
                return Ok(found);
            }
            planned.into_iter().try_for_each(|planned| log_store::check_spark_is_idle(&state, planned))?;
            self.probe_store().await?;
            let proposal = Proposal::new(run.job, run.commit_id(), &[]);
            let info = json!({
                "operation": "PURGE",
                "operationParameters": {},
                "txnId": proposal.commit,
                "sinter": {"jobId": run.job.to_string(), PURGED: true},
            });
            let content = commit::CommitContent::new(found.at_ms);
            let intent =
                content.into_intent((&self.commits, &state), proposal, info, None, state.totals())?;
            if run.commit(commit::prepared(self, intent), &CommitRetries::default()).await? {
                (found.snapshot, found.is_new) = (Some(state.version + 1), true);
                return Ok(found);
            }
            run.wait_to_retry(&CommitRetries::default()).await?;
        }
    }

    async fn is_undone(&self, point: &CleanPoint) -> Result<bool> {
        let (first, newest) = (point.snapshot.unwrap_or(0), self.newest().await?.version);
        let mut commits = commits::open_each(&self.commits, first + 1..=newest);
        while let Some((_, commit)) = commits.try_next().await? {
            let Some(mut commit) = commit else { continue };
            let actions = commit.next().await?.unwrap_or_default();
            if actions.iter().any(|action| action.commit_info.as_ref().is_some_and(|info| info.is_restore()))
            {
                return Ok(true);
            }
        }
        Ok(first > newest)
    }

    async fn release(
        &self,
        run: &MaintenanceRun,
        point: &CleanPoint,
        report: &mut MaintenanceReport,
    ) -> Result<Vec<Holder>> {
        let (storage, version) = (&self.commits.storage, point.snapshot.unwrap_or(0));
        let sinter_folder = SinterFolder::new(storage, &self.root);
        let guard = OwnershipGuard::open(&sinter_folder, Format::Delta, &self.root, &[]).await?;
        let lasting = |reason: String| Holder { reason, until_ms: None };
        let uniform = "the Iceberg metadata that UniForm writes, which Sinter does not change";
        let mut holders = Vec::from_iter(guard.converted_version.map(|_| lasting(uniform.to_owned())));
        let files = storage.list(&self.commits.folder, None).await?;
        if files.iter().all(|file| version_of(file).is_none_or(|own| own >= version)) {
            return Ok(holders);
        }
        let (markers, state) = (run.announce_deletion(&sinter_folder).await?, self.newest().await?);
        let protected = state.metadata.configuration.get(PROTECTED_BEFORE).and_then(|own| own.parse().ok());
        if protected.is_some_and(|before: i64| version < before) {
            holders.push(lasting(format!("the checkpoints that `{PROTECTED_BEFORE}` protects")));
        }
        holders.extend(point.held_by_age(run, self.cutoff(run).await?));
        for (_, reason) in
            vacuum::pins(run, &markers, state.version)?.into_iter().filter(|(first, _)| *first < version)
        {
            holders.push(point.held_for(run, reason));
        }
        if holders.is_empty() {
            *report = cut_log(self, run, (&guard, &state), (point, files), std::mem::take(report)).await?;
        }
        Ok(holders)
    }
}

/// Deletes the log before a point, and the later checkpoints that may have tombstones from before it.
async fn cut_log(
    log: &DeltaLog,
    run: &MaintenanceRun,
    (guard, state): (&OwnershipGuard, &TableState),
    (point, mut files): (&CleanPoint, Vec<Listed>),
    mut report: MaintenanceReport,
) -> Result<MaintenanceReport> {
    let (version, clean_from_ms) =
        (point.snapshot.unwrap_or(0), point.at_ms + vacuum::retention_ms(state)? + DAY_MS);
    // Checkpoints may share sidecars, so an old sidecar can go only together with all of them.
    let has_sidecars = files.iter().any(|file| is_sidecar(file) && file.modified_ms < clean_from_ms);
    let is_stale = |file: &Listed| {
        is_checkpoint(file)
            && (has_sidecars || file.modified_ms < clean_from_ms || version_of(file) <= Some(version))
    };
    let newest = files.iter().filter(|file| is_checkpoint(file)).max_by_key(|file| version_of(file));
    let newest = newest.filter(|file| is_stale(file)).and_then(version_of).filter(|newest| *newest > version);
    let sidecars_before_ms =
        files.iter().filter(|file| is_stale(file)).map(|file| file.modified_ms).fold(point.at_ms, i64::max);
    let fresh = Vec::from_iter([Some(version), newest].into_iter().flatten());
    for own in fresh.iter().filter(|_| !run.is_dry_run) {
        let then = kernel::load(&log.commits.storage, &log.root, Some(*own)).await?;
        checkpoint::store(log, run, &then, Some(if *own == version { now_ms() } else { point.at_ms }))
            .await?;
    }
    report.checkpoint = Some(checkpoint::path(log, version));
    files.retain(|file| {
        let is_old = version_of(file).is_some_and(|own| own < version);
        is_old || is_stale(file) || (is_sidecar(file) && file.modified_ms <= sidecars_before_ms)
    });
    // The old commits go last, because they tell the next run that an interrupted one has left work.
    let kind = |file: &Listed| match (is_checkpoint(file), is_sidecar(file)) {
        (true, _) => (0, "checkpoint"),
        (_, true) => (1, "sidecar"),
        _ => (2, "log"),
    };
    files.sort_by_key(|file| (kind(file), version_of(file)));
    let to_delete = |file: Listed| {
        file_to_delete(format!("{}/{}", log.commits.folder, file.path), file.size, kind(&file).1)
    };
    let mut files = Vec::from_iter(files.into_iter().map(to_delete));
    files.retain(|file| fresh.iter().all(|own| checkpoint::path(log, *own) != file.path));
    let deleted = run.delete(guard, files, &[], MaintenanceReport::default()).await;
    *log.cached_state.lock().await = None;
    report.absorb(deleted?);
    Ok(report)
}
