//! Undoes a job with a commit that removes its outputs and adds its inputs again as they were.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::json;
use sinter_common::deletes::vector;
use sinter_common::storage::Storage;
use sinter_common::{Result, now_ms};
use sinter_proto::{Input, MaintenanceReport};

use crate::api::Proposal;
use crate::commit::CommitRetries;
use crate::delta::log::{DeltaLog, log_store};
use crate::delta::protocol::{
    Action, Add, CHANGES_ROWS, DvDescriptor, PURGED, Protocol, REPAIRED, TableState, parse_actions, paths,
    sinter_info, stats,
};
use crate::delta::{commit, kernel};
use crate::maintenance::{
    MaintenanceRun, SinterFolder, has_deletes, output_not_live, refusal, still_missing,
};
use crate::shared::footers;
use crate::shared::numbered_log::{NumberedLog, READS_IN_FLIGHT};

/// What the log says of the job that is to be rolled back.
#[derive(Default)]
struct JobCommits {
    job: String,
    /// The job's commits with their versions, newest first.
    commits: Vec<(i64, Bytes)>,
    is_rolled_back: bool,
    /// The version in which an earlier run of this same rollback job undid the job.
    own_rollback: Option<i64>,
}

/// The files to add again and the files to remove, by absolute path.
#[derive(Default)]
struct RestorePlan {
    inputs: BTreeMap<String, Add>,
    outputs: BTreeMap<String, Add>,
    /// The rules for data files before the job's first commit.
    rules: Option<FileRules>,
    /// The earlier actions of the files that a repair corrected or deduplicated, and the vector that it left them with.
    edited: BTreeMap<String, (Vec<Add>, Option<DvDescriptor>)>,
    /// Whether the job was a repair, whose inputs may be missing or damaged.
    is_repair: bool,
}

/// The protocol, the partition columns and the `icebergCompat` version.
type FileRules = (Protocol, Vec<String>, u8);

fn file_rules(state: &TableState) -> Result<FileRules> {
    Ok((state.protocol.clone(), state.metadata.partition_columns.clone(), state.iceberg_compatibility()?))
}

/// Finds the job's commits by reading the log backwards, as far as the version that the job was planned from.
async fn find(log: &NumberedLog, run: &MaintenanceRun, state: &TableState) -> Result<JobCommits> {
    let (mut found, mut earliest, mut rolled_back) = (JobCommits::default(), i64::MAX, BTreeSet::new());
    let mut commits = log.read_each((0..=state.version).rev());
    while let Some((version, content)) = commits.try_next().await? {
        let Some(content) = content else {
            let gone = || refusal(&found.job, "the log no longer reaches back to its start");
            return Err(if found.commits.is_empty() { run.no_such_job() } else { gone() });
        };
        let info = sinter_info(&content);
        let is_first_match = |job| found.commits.is_empty() && run.is_requested_job(job).unwrap_or(true);
        match (info["jobId"].as_str(), info["rolledBack"].as_str()) {
            (Some(author), Some(job)) if author == run.job.to_string() => {
                let job = job.to_owned();
                return Ok(JobCommits { job, is_rolled_back: true, own_rollback: Some(version), ..found });
            }
            _ if info[PURGED] == true => {}
            (_, Some(job)) => _ = rolled_back.insert(job.to_owned()),
            (Some(job), None) if job == found.job || is_first_match(job) => {
                let after_base = info["plannedVersion"].as_i64().map(|base| base + 1);
                earliest = state.versions_of_outputs(job).chain(after_base).fold(earliest, i64::min);
                found.job = job.to_owned();
                found.is_rolled_back = rolled_back.contains(job);
                found.commits.push((version, content));
            }
            _ => {}
        }
        if !found.commits.is_empty() && (found.is_rolled_back || version <= earliest) {
            return Ok(found);
        }
    }
    Err(run.no_such_job())
}

impl RestorePlan {
    async fn of(log: &NumberedLog, root: &str, JobCommits { job, commits, .. }: &JobCommits) -> Result<Self> {
        let mut plan = Self::default();
        // The other commits of `expire-data` only split files, and need not be undone.
        let changes_rows = |content: &Bytes| sinter_info(content)[CHANGES_ROWS] == true;
        let has_drops = commits.iter().any(|(_, content)| changes_rows(content));
        for (version, content) in
            commits.iter().rev().filter(|(_, content)| !has_drops || changes_rows(content))
        {
            plan.is_repair |= sinter_info(content)[REPAIRED] == true;
            let expired =
                |error| refusal(job, format!("the version before its commit {version} has expired: {error}"));
            let before = match kernel::load(&log.storage, root, Some(version - 1)).await {
                Err(error) if !error.is_retryable() => return Err(expired(error)),
                before => before?,
            };
            plan.rules.get_or_insert(file_rules(&before)?);
            let mut actions = parse_actions(&log.path(*version), content)?;
            if plan.is_repair {
                plan.take_edits(
                    &mut actions,
                    &before,
                    &kernel::load(&log.storage, root, Some(*version)).await?,
                );
            }
            for action in actions {
                plan.outputs.extend(action.add.map(|add| (paths::absolute(root, &add.path), add)));
                let Some(remove) = action.remove else { continue };
                let path = paths::absolute(root, &remove.path);
                let unknown = || refusal(job, format!("the log does not describe {path}"));
                let input = before.live_file(&path).ok_or_else(unknown)?;
                // A later commit of the job may have merged the output of an earlier one.
                let was_own_output = plan.outputs.remove(&path).is_some();
                if !was_own_output {
                    let data_change = remove.data_change == Some(true);
                    plan.inputs.insert(path, Add { data_change, ..input.clone() });
                } else if input.deletion_vector.is_some() {
                    return Err(has_deletes(job, &path));
                }
            }
        }
        Ok(plan)
    }

    /// Takes the actions about files that were live both before and after a repair's commit.
    fn take_edits(&mut self, actions: &mut Vec<Action>, before: &TableState, after: &TableState) {
        actions.retain(|Action { add, remove, .. }| {
            let uri = add.as_ref().map(|add| &add.path).or(remove.as_ref().map(|remove| &remove.path));
            let path = uri.map(|uri| paths::absolute(&before.root, uri)).unwrap_or_default();
            let Some((then, now)) = before.files.get(&path).zip(after.live_file(&path)) else { return true };
            let then = then.iter().map(|add| Add { data_change: false, ..(**add).clone() }).collect();
            self.edited.insert(path, (then, now.deletion_vector.clone()));
            false
        });
    }

    /// Refuses if the plan conflicts with the head. Otherwise returns the head's `add` for each output.
    fn check<'a>(&self, job: &str, state: &'a TableState) -> Result<Vec<&'a Add>> {
        let mut outputs = Vec::new();
        for (path, then) in &self.outputs {
            let now = state.live_file(path).ok_or_else(|| output_not_live(job, path))?;
            if now.deletion_vector.is_some() || then.deletion_vector.is_some() {
                return Err(has_deletes(job, path));
            }
            if now.base_row_id != then.base_row_id {
                return Err(refusal(job, "its outputs have been given row ids"));
            }
            outputs.push(now);
        }
        for (path, (before, vector)) in &self.edited {
            let now = state.live_file(path).filter(|now| now.deletion_vector == *vector);
            let now = now.ok_or_else(|| refusal(job, format!("{path} has changed since it was repaired")))?;
            outputs.extend(before.iter().all(|add| add.deletion_vector != *vector).then_some(now));
        }
        if self.rules != Some(file_rules(state)?) {
            return Err(refusal(job, "the table's protocol or partitioning has changed since"));
        }
        match self.inputs.keys().find(|path| state.files.contains_key(*path)) {
            Some(path) => Err(refusal(job, format!("its input {path} has been added again"))),
            None => Ok(outputs),
        }
    }

    /// Refuses unless the inputs' deletion vectors can be read.
    async fn check_vectors(&self, storage: &Storage, root: &str, job: &str) -> Result<()> {
        let with_vector = |(path, add): (&String, &Add)| Some((path.clone(), add.deletion_vector.clone()?));
        let read = |(path, own): (String, DvDescriptor)| async move {
            let read = vector::read(storage, &path, &paths::vector(root, &path, &own)?).await;
            read.map(drop).map_err(|error| {
                refusal(job, format!("a deletion vector is missing or damaged, or out of reach: {error}"))
            })
        };
        let vectors: Vec<_> = self.inputs.iter().filter_map(with_vector).collect();
        stream::iter(vectors).map(read).buffered(READS_IN_FLIGHT).try_collect().await
    }

    /// The protocol demands a count of rows beside a deletion vector, and a checkpoint may have dropped it.
    async fn count_rows(&mut self, storage: &Storage, job: &str) -> Result<()> {
        let mut uncounted = Vec::new();
        for (path, add) in &mut self.inputs {
            if add.deletion_vector.is_some() && stats::rows(add).is_none() {
                uncounted.push((Input { path: path.clone(), size: add.size, ..Input::default() }, add));
            }
        }
        footers::count_rows(storage, uncounted.iter_mut().map(|(input, _)| input).collect()).await?;
        for (Input { path, rows, .. }, add) in uncounted {
            if rows == 0 {
                return Err(refusal(job, format!("the footer of its input {path} cannot be read")));
            }
            add.stats = Some(stats::with_rows(add, rows));
        }
        Ok(())
    }
}

async fn writable_state(log: &DeltaLog) -> Result<Arc<TableState>> {
    let state = log.newest_whole().await?;
    let refusal = log_store::refusal(log, state.version).await?;
    state.check_supported()?;
    refusal.map_or(Ok(state), Err)
}

pub(super) async fn rollback(log: &Arc<DeltaLog>, run: &MaintenanceRun) -> Result<MaintenanceReport> {
    let (commits, storage) = (&log.commits, &log.commits.storage);
    let (sinter_folder, state) = (SinterFolder::new(storage, &log.root), writable_state(log).await?);
    let found = find(commits, run, &state).await?;
    let job = &found.job;
    let mut report = MaintenanceReport { snapshot_before: Some(state.version), ..Default::default() };
    report.rolled_back = Some(job.clone());
    if found.is_rolled_back {
        let snapshot_after = found.own_rollback;
        return Ok(MaintenanceReport { has_work: snapshot_after.is_some(), snapshot_after, ..report });
    }
    run.announce_restore(&sinter_folder, job, found.commits.last().map_or(0, |(first, _)| first - 1)).await?;
    let mut plan = RestorePlan::of(commits, &log.root, &found).await?;
    plan.check(job, &state)?;
    if plan.is_repair {
        let is_there =
            sinter_folder.files_exist(plan.inputs.keys().map(|path| (path.clone(), None)).collect()).await?;
        let missing = plan.inputs.keys().zip(is_there).filter(|(_, is_there)| !is_there);
        report.warnings = still_missing(&Vec::from_iter(missing.map(|(path, _)| path.clone())));
    } else {
        let sized = plan.inputs.iter().map(|(path, add)| (path.clone(), Some(add.size))).collect();
        run.check_restorable(&sinter_folder, job, sized).await?;
    }
    plan.check_vectors(storage, &log.root, job).await?;
    plan.count_rows(storage, job).await?;
    let added: Vec<_> =
        plan.inputs.values().chain(plan.edited.values().flat_map(|(adds, _)| adds)).cloned().collect();
    report.has_work = true;
    report.files_restored = added.len() as u64;
    report.files_removed = (plan.outputs.len() + plan.edited.len()) as u64;
    if run.is_dry_run {
        return Ok(report);
    }
    log.probe_store().await?;
    sinter_folder.note_rollback(run, job).await?;
    loop {
        let state = writable_state(log).await?;
        let removed = plan.check(job, &state)?;
        let proposal = Proposal::new(run.job, run.commit_id(), &[]);
        let info = json!({
            "operation": "RESTORE",
            "operationParameters": {},
            "operationMetrics": {"numRemovedFiles": removed.len().to_string(), "numRestoredFiles": added.len().to_string()},
            "txnId": proposal.commit,
            "sinter": {"jobId": run.job.to_string(), "rolledBack": job},
        });
        let mut content = commit::CommitContent::new(now_ms());
        let was_change = |add: &Add| {
            plan.outputs.get(&paths::absolute(&log.root, &add.path)).is_some_and(|own| own.data_change)
        };
        removed.iter().try_for_each(|add| content.remove(add, was_change(add)))?;
        added.iter().try_for_each(|add| content.add(add))?;
        let base = Some(state.version);
        let intent = content.into_intent((commits, &state), proposal, info, None, state.totals())?;
        if run.commit(commit::prepared(log, intent), &CommitRetries::default()).await? {
            let snapshot_after = Some(state.version + 1);
            return Ok(MaintenanceReport { snapshot_before: base, snapshot_after, ..report });
        }
        run.wait_to_retry(&CommitRetries::default()).await?;
    }
}
