//! Which tables get a job now, and what each job takes.

use std::collections::{BTreeMap, HashSet};

use sinter_common::options::{Command, Mode};
use sinter_common::units::format_size;
use sinter_proto::job_request::Stage as RequestedStage;
use sinter_proto::{
    CompactRequest, ExpireDataRequest, JobRequest, Publishing, Scope, TableRecord, VerifyRequest,
};
use uuid::Uuid;

use super::triggers::{Assessor, Stage};
use super::watched::{DuePartition, WatchedTable};
use crate::core::Scheduler;
use crate::settings::Policies;

const WHO: &str = "policy";
/// A job may have 4 times the groups of the one before, until this many have succeeded.
const ROLL_OUT_JOBS: u64 = 4;
/// This limits the size of a job's record.
const MAX_PARTITIONS: usize = 500;
const HOT_TARGETS_PER_GROUP: u64 = 2;
/// A rank is a base-2 logarithm, so this bonus counts as two doublings.
const SLOW_TO_PLAN_BONUS: f64 = 2.0;

/// For how long a maintenance stage that is due lets compaction go first.
const MAINTENANCE_WAIT_MS: u64 = 15 * 60_000;
/// This is the rank of a compaction that removes one file for each MiB that it rewrites.
const MAINTENANCE_RANK: f64 = -20.0;

/// A table's next job, before the budget is applied.
enum NextJob {
    Compaction(Candidate),
    Maintenance(Command),
}

struct Candidate {
    stage: Stage,
    is_hot: bool,
    /// The key of each partition, with the bytes to rewrite in it.
    partitions: Vec<(Vec<u8>, u64)>,
    max_groups: Option<u64>,
}

/// A partition's priority doubles with each minute of waiting, so that none starves.
fn rank(due: &DuePartition, since_ms: u64, now_ms: u64) -> f64 {
    due.work.benefit() + now_ms.saturating_sub(since_ms) as f64 / 60_000.0
}

/// Returns the table's next job with its rank, or as an error what the table waits for.
fn next(
    key: &str,
    watched: &mut WatchedTable,
    scheduler: &Scheduler,
    now_ms: u64,
) -> Option<Result<(NextJob, f64), String>> {
    let stage = watched.due_maintenance(scheduler.table(key), now_ms).first().copied();
    watched.maintenance_due_ms =
        if stage.is_some() { watched.maintenance_due_ms.or(Some(now_ms)) } else { None };
    let (settings, summary) = watched.readable()?;
    let has_files = !watched.due.is_empty() || watched.is_to_publish(now_ms);
    let is_wanted =
        settings.mode == Mode::On && summary.write_error.is_none() && (has_files || stage.is_some());
    if !is_wanted || watched.job.is_some() || !watched.is_up_to_date() || scheduler.is_stopped(now_ms, key) {
        return None;
    }
    if !settings.windows.is_empty() && !settings.windows.iter().any(|window| window.is_open(now_ms)) {
        return Some(Err("none of its windows is open".to_owned()));
    }
    let compaction = if has_files { candidate(key, watched, scheduler, now_ms) } else { None };
    let waited_ms = now_ms.saturating_sub(watched.maintenance_due_ms.unwrap_or(now_ms));
    // Maintenance that is always due still alternates with compaction.
    let goes_first = waited_ms >= MAINTENANCE_WAIT_MS && watched.last_maintenance.is_none();
    if let Some(stage) = stage
        && (goes_first || !matches!(compaction, Some(Ok(_))))
    {
        return Some(Ok((NextJob::Maintenance(stage), MAINTENANCE_RANK + waited_ms as f64 / 60_000.0)));
    }
    compaction
}

fn candidate(
    key: &str,
    watched: &WatchedTable,
    scheduler: &Scheduler,
    now_ms: u64,
) -> Option<Result<(NextJob, f64), String>> {
    let (settings, summary) = watched.readable()?;
    let backing_off: HashSet<_> =
        scheduler.back_offs(now_ms, key).flat_map(|back_off| &back_off.partitions).collect();
    let mut due: Vec<_> = watched.due.iter().filter(|due| !backing_off.contains(&due.key.0)).collect();
    let is_any_due = !due.is_empty();
    due.retain(|due| watched.is_scheduled(due.work.stage.name(), scheduler.table(key), now_ms));
    if due.is_empty() && is_any_due {
        let reason = "`compact-every`, `compact-deletes-every` or `sort-every` has not passed";
        return Some(Err(reason.to_owned()));
    }
    if due.is_empty() {
        let publication =
            Candidate { stage: Stage::Compact, is_hot: true, partitions: Vec::new(), max_groups: None };
        return Some(match scheduler.back_offs(now_ms, key).next() {
            Some(back_off) if !watched.is_to_publish(now_ms) || back_off.partitions.is_empty() => {
                Err(format!("it backs off, because {}", back_off.reason))
            }
            _ => Ok((NextJob::Compaction(publication), 0.0)),
        });
    }
    let successes = scheduler.table(key).map_or(0, |record| record.successes);
    let canary_order =
        |entry: &DuePartition| (entry.work.stage != Stage::Compact, entry.is_hot, entry.work.bytes);
    due.sort_by(|a, b| match successes {
        0 => canary_order(a).cmp(&canary_order(b)),
        _ => rank(b, b.unserved_ms, now_ms).total_cmp(&rank(a, a.unserved_ms, now_ms)),
    });
    // Stages take turns. Merging goes first, since it leaves fewer files whose deletes are to be compacted.
    let merging = due.iter().filter(|entry| entry.work.stage != Stage::CompactDeletes);
    let merging: HashSet<_> = merging.map(|entry| &entry.key).collect();
    let is_merged_first = |entry: &DuePartition| {
        entry.work.stage == Stage::CompactDeletes
            && (!entry.is_hot || watched.last_stage != Some(Stage::Compact))
            && merging.contains(&entry.key)
    };
    let mut ready = due.iter().filter(|entry| !is_merged_first(entry));
    let other_stage =
        ready.clone().find(|entry| successes > 0 && Some(entry.work.stage) != watched.last_stage);
    let first = other_stage.or_else(|| ready.next())?;
    let max_groups = (successes < ROLL_OUT_JOBS).then(|| 1 << (2 * successes));
    let alike = due.iter().filter(|entry| {
        (entry.work.stage, entry.is_hot) == (first.work.stage, first.is_hot) && !is_merged_first(entry)
    });
    let partitions = alike.take(max_groups.map_or(MAX_PARTITIONS, |max| max as usize));
    let waited_since_ms =
        due.iter().map(|entry| entry.unserved_ms).min().max(watched.last_job_ms).unwrap_or(now_ms);
    let is_slow = Assessor::new(settings, summary, now_ms as i64).is_slow_to_plan();
    let rank = rank(first, waited_since_ms, now_ms) + if is_slow { SLOW_TO_PLAN_BONUS } else { 0.0 };
    let partitions = partitions.map(|entry| (entry.key.0.clone(), entry.work.bytes)).collect();
    let candidate = Candidate { stage: first.work.stage, is_hot: first.is_hot, partitions, max_groups };
    Some(Ok((NextJob::Compaction(candidate), rank)))
}

impl Candidate {
    fn request(self, watched: &WatchedTable, allowance: u64, now_ms: u64) -> Option<JobRequest> {
        let (settings, summary) = watched.readable()?;
        let thresholds = settings.thresholds(self.is_hot);
        let tiers = Assessor::new(settings, summary, now_ms as i64).tiers(self.is_hot);
        let max_bytes = thresholds.max_bytes.min(allowance);
        let (mut partitions, mut taken) = (Vec::new(), 0);
        for (key, bytes) in self.partitions {
            taken += bytes;
            // The first is taken whatever its size, since a partition's deletes cannot be done in parts.
            if taken > max_bytes && !partitions.is_empty() {
                break;
            }
            partitions.push(key);
        }
        // Readers stay on a copied folder for long, so the first one waits until the backlog has been merged.
        let is_first_copy =
            summary.folders.is_some_and(|folders| !folders.are_linked && folders.newest_ms.is_none());
        let may_leave_backlog =
            !partitions.is_empty() && (self.max_groups.is_some() || watched.backlog().1 > max_bytes);
        let is_folder = watched.may_lay_out(now_ms) && !(is_first_copy && may_leave_backlog);
        let unique_key = settings.unique_key.clone();
        let sorting = match self.stage {
            Stage::Compact | Stage::Repartition => Some(settings.kept_order()),
            Stage::Sort => settings.policy_order().cloned(),
            Stage::CompactDeletes => None,
        };
        let options = CompactRequest {
            target_size: Some(tiers.sizes.target),
            delete_ratio_threshold: Some(tiers.deleted_share),
            // Rows are sorted only within a group, so a table with an order keeps large groups.
            max_group_size: (self.is_hot && summary.order.is_none())
                .then_some(HOT_TARGETS_PER_GROUP * tiers.sizes.target),
            max_bytes: Some(max_bytes),
            commit_every: Some(thresholds.commit_every),
            publishing: is_folder.then(|| Publishing { as_folder: true, ..Publishing::default() }),
            unique_key: unique_key.filter(|key| summary.has_identifier || !key.columns.is_empty()),
            sorting,
            repartition: self.stage == Stage::Repartition,
            switch_locations: settings.switch_locations,
            cold_for_ms: settings
                .cold_for_ms
                .filter(|_| self.stage == Stage::Repartition || summary.takes_only_cold),
            ..CompactRequest::default()
        };
        Some(JobRequest {
            id: Uuid::new_v4().to_string(),
            table: Some(watched.name.clone()),
            stage: Some(match self.stage {
                Stage::Compact | Stage::Sort | Stage::Repartition => RequestedStage::Compact(options),
                Stage::CompactDeletes => RequestedStage::CompactDeletes(options),
            }),
            scope: Some(Scope {
                partitions,
                tiering: Some(tiers.tiering),
                most_groups: self.max_groups,
                back_off_ms: settings.back_off_ms,
            }),
            only_if_on: false,
        })
    }
}

impl NextJob {
    /// Returns the input that the job needs from the budget in order to start.
    fn min_bytes(&self) -> u64 {
        let Self::Compaction(candidate) = self else { return 0 };
        candidate.partitions.first().map_or(0, |(_, bytes)| *bytes)
    }

    /// Builds the job's request, and records its stage so that the stages alternate.
    fn request(
        self,
        watched: &mut WatchedTable,
        record: Option<&TableRecord>,
        allowance: u64,
        now_ms: u64,
    ) -> Option<JobRequest> {
        let stage = match self {
            Self::Maintenance(stage) => stage,
            Self::Compaction(candidate) => {
                watched.last_stage = Some(candidate.stage);
                watched.last_maintenance = None;
                return candidate.request(watched, allowance, now_ms);
            }
        };
        watched.last_maintenance = Some(stage);
        let (settings, _) = watched.readable()?;
        let stage = match stage {
            Command::Maintenance(stage) => RequestedStage::Upkeep(stage.into()),
            // The planner takes the column and the age from the config, as it is when the job starts.
            Command::ExpireData => RequestedStage::ExpireData(ExpireDataRequest::default()),
            _ => RequestedStage::Verify(VerifyRequest {
                deep: settings.verify_bytes.is_some(),
                max_bytes: settings.verify_bytes,
                start: record.map_or(0, |record| record.verify_start),
                suspects: record.and_then(|record| record.damage.clone()).unwrap_or_default().paths,
                ..VerifyRequest::default()
            }),
        };
        Some(JobRequest {
            id: Uuid::new_v4().to_string(),
            table: Some(watched.name.clone()),
            stage: Some(stage),
            scope: Some(Scope { back_off_ms: settings.back_off_ms, ..Scope::default() }),
            // The stage may be switched off before a new leader runs the job.
            only_if_on: true,
        })
    }
}

/// Submits jobs for the tables that rank highest, within the budget, and records what the others wait for.
pub(super) fn submit(
    tables: &mut BTreeMap<String, WatchedTable>,
    policies: &Policies,
    scheduler: &mut Scheduler,
    now_ms: u64,
) {
    let mut candidates = Vec::new();
    for (key, watched) in tables {
        match next(key, watched, scheduler, now_ms) {
            Some(Ok((candidate, rank))) => candidates.push((rank, key, watched, candidate)),
            Some(Err(reason)) => watched.waits_for = reason,
            None => watched.waits_for.clear(),
        }
    }
    candidates.sort_by(|(a, ..), (b, ..)| b.total_cmp(a));
    let (max_jobs, hourly) = (policies.jobs(), policies.bytes_per_hour.unwrap_or(u64::MAX));
    // Once a job must wait, so do all that rank lower. Otherwise small jobs would starve a large one.
    let mut wait_reason = None;
    for (_, key, watched, candidate) in candidates {
        if wait_reason.is_none() {
            let (jobs, spent) = scheduler.policy_load(now_ms);
            let allowance = hourly.saturating_sub(spent);
            if jobs >= max_jobs {
                wait_reason = Some(format!("the budget's `jobs` is {max_jobs}, and that many are at work"));
            } else if allowance < candidate.min_bytes().min(hourly) {
                let size = format_size(hourly);
                wait_reason = Some(format!("the budget's `bytes-per-hour` of {size} is spent, or promised"));
            } else {
                let Some(request) = candidate.request(watched, scheduler.table(key), allowance, now_ms)
                else {
                    continue;
                };
                let taken: HashSet<_> = request.scope.iter().flat_map(|scope| &scope.partitions).collect();
                for due in watched.due.iter_mut().filter(|due| taken.contains(&due.key.0)) {
                    due.unserved_ms = now_ms;
                }
                if let Some((settings, summary)) = watched.readable() {
                    let mut writes =
                        summary.writes_since(now_ms as i64 - settings.cold_for_ms.unwrap_or(0) as i64);
                    writes.truncate(MAX_PARTITIONS);
                    scheduler.remember_writes(key, writes);
                }
                match scheduler.submit(now_ms, request, key.clone(), WHO) {
                    Ok(job) => watched.job = Some(job),
                    Err(error) => wait_reason = Some(error.to_string()),
                }
            }
        }
        watched.waits_for = wait_reason.clone().unwrap_or_default();
    }
}
