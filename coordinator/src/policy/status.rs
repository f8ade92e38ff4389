//! Why each table and partition is, or is not, being compacted.

use std::cmp::Reverse;

use sinter_common::monitor::Metrics;
use sinter_common::options::{Command, Mode, Options, POLICY_STAGES};
use sinter_common::units::format_age;
use sinter_common::{Error, Result, table_name};
use sinter_proto::{FailureStreak, PartitionStatus, StageStatus, TableName, TableRecord, TableStatus};

use super::Watcher;
use super::scan::PartitionSummary;
use super::triggers::Assessor;
use super::watched::WatchedTable;
use crate::core::{ROLLBACK, Scheduler};

const STATES: [&str; 12] = [
    "healthy", "waiting", "working", "observed", "off", "paused", "stopped", "failing", "broken", "damaged",
    "at-risk", "new",
];
const NEED_A_LOOK: [&str; 5] = ["stopped", "failing", "broken", "damaged", "at-risk"];
/// One failure may be bad luck. After this many in a row, the table's state is `failing`.
const FAILING_AFTER_JOBS: u32 = 2;

impl Watcher {
    /// Returns the status of every table. A pattern whose tables cannot be listed appears as a broken table.
    pub(crate) fn statuses(&self) -> Vec<TableStatus> {
        let state = self.state();
        let unlisted = state.listings.iter().filter_map(|(pattern, listing)| {
            let reason = format!("its tables cannot be listed: {}", listing.failure.as_ref()?);
            let (table, state) = (pattern.to_string(), "broken".to_owned());
            Some(TableStatus { table, state, reason, ..TableStatus::default() })
        });
        self.leader.read(|scheduler, now_ms| {
            let tables = state.tables.iter().map(|(key, watched)| status(key, watched, scheduler, now_ms));
            unlisted.chain(tables).collect()
        })
    }

    pub(crate) fn unmatched_patterns(&self) -> Vec<String> {
        let state = self.state();
        state.listings.values().flat_map(|listing| &listing.unmatched).map(ToString::to_string).collect()
    }

    pub(crate) fn is_watching(&self, key: &str) -> bool {
        self.state().tables.contains_key(key)
    }

    /// A table that no policy watches can be paused all the same, and `must_be_watched` is then false.
    pub(crate) fn status(&self, key: &str, name: &TableName, must_be_watched: bool) -> Result<TableStatus> {
        let mut state = self.state();
        let Some(watched) = state.tables.get_mut(key) else {
            let paused_by = self.leader.read(|scheduler, _| scheduler.paused_by(key).cloned());
            if must_be_watched && paused_by.is_none() {
                return Err(Error::not_found(format!(
                    "no policy watches {name}; see `sinter tables list`, or add it under [tables] in the coordinator's sinter.toml"
                )));
            }
            return Ok(TableStatus {
                table: name.to_string(),
                argument: table_name::argument(name),
                mode: Mode::Off.name().to_owned(),
                state: if paused_by.is_some() { "paused" } else { "off" }.to_owned(),
                reason: "no policy watches it".to_owned(),
                paused_by,
                ..TableStatus::default()
            });
        };
        // Without a fresh assessment, the table's state could disagree with its partitions.
        watched.assess(self.leader.now_ms());
        let (mut status, backing_off, now_ms) = self.leader.read(|scheduler, now_ms| {
            let mut status = status(key, watched, scheduler, now_ms);
            status.stages = stages(watched, scheduler.table(key), now_ms);
            (status, Vec::from_iter(scheduler.back_offs(now_ms, key).cloned()), now_ms)
        });
        status.settings = watched.settings.facts();
        let Some((settings, summary)) = watched.readable() else { return Ok(status) };
        let assessor = Assessor::new(settings, summary, now_ms as i64);
        let describe = |partition: &PartitionSummary| {
            let (small_files, mut reason) = assessor.explain(partition);
            let survey = &partition.survey;
            if let Some(back_off) =
                backing_off.iter().find(|back_off| back_off.partitions.contains(&survey.key.0))
            {
                reason = format!("{reason}; it backs off, because {}", back_off.reason);
            }
            PartitionStatus {
                partition: survey.label.clone(),
                is_hot: assessor.is_hot(partition),
                data_files: partition.data_files,
                data_bytes: partition.data_bytes,
                small_files,
                delete_files: survey.delete_files,
                due: assessor.work(partition).first().map(|work| work.stage.name().to_owned()),
                reason,
            }
        };
        status.partitions = summary.partitions.iter().map(describe).collect();
        status.skipped = summary.skipped.clone();
        status.sizes = summary.bands.clone();
        status.clustering = summary.clustering.clone();
        Ok(status)
    }

    /// At most `named` tables get series of their own.
    pub(crate) fn describe(&self, metrics: &mut Metrics, named: usize) {
        let mut tables = self.statuses();
        let counts =
            STATES.map(|state| (state, tables.iter().filter(|table| table.state == state).count() as u64));
        metrics.gauges("tables", "The tables that policies watch", "state", &counts);
        let unmatched = self.unmatched_patterns().len() as u64;
        metrics.gauge("unmatched_patterns", "Patterns of the config that match no table", unmatched);
        let due_files = tables.iter().map(|table| table.backlog_files).sum();
        metrics.gauge("due_files", "Files that policies are due to compact", due_files);
        metrics.gauge("due_bytes", "Their size", tables.iter().map(|table| table.backlog_bytes).sum());
        let oldest_ms = tables.iter().map(|table| table.backlog_ms).max().unwrap_or(0);
        metrics.gauge("due_age_seconds", "How long the oldest partition has been due", oldest_ms / 1000);
        sinter_formats::describe_metrics(metrics);
        if named > 0 {
            tables.sort_by_key(|table| {
                (!NEED_A_LOOK.contains(&&table.state[..]), Reverse((table.backlog_files, files(table))))
            });
            describe_each(metrics, &tables[..named.min(tables.len())]);
        }
    }
}

fn files(table: &TableStatus) -> u64 {
    table.totals.map_or(0, |totals| totals.data_files + totals.delete_files)
}

fn describe_each(metrics: &mut Metrics, tables: &[TableStatus]) {
    let each = |value: fn(&TableStatus) -> u64| {
        tables.iter().map(move |own| ([("table", &own.table[..])], value(own)))
    };
    metrics.named_gauges("table_files", "A table's data and delete files", each(files));
    metrics.named_gauges(
        "table_bytes",
        "The size of a table's data files",
        each(|own| own.totals.unwrap_or_default().data_bytes),
    );
    metrics.named_gauges("table_due_files", "A table's files that are due", each(|own| own.backlog_files));
    let states = tables.iter().map(|own| ([("table", &own.table[..]), ("state", &own.state[..])], 1));
    metrics.named_gauges("table_state", "A table's state", states);
}

fn stages(watched: &WatchedTable, record: Option<&TableRecord>, now_ms: u64) -> Vec<StageStatus> {
    let maintenance = watched.due_maintenance(record, now_ms).into_iter().map(Command::name);
    let due: Vec<_> = watched.due.iter().map(|due| due.work.stage.name()).chain(maintenance).collect();
    let describe = |stage: &str| {
        let last = record.and_then(|record| record.stages.get(stage));
        let mut streaks = record.iter().flat_map(|record| &record.streaks);
        let streak = streaks.find(|streak| streak.stage == stage && watched.still_needs(streak));
        StageStatus {
            stage: stage.to_owned(),
            is_on: watched.settings.stages.is_on(stage),
            is_due: due.contains(&stage),
            last_ms: last.map(|last| last.ended_ms),
            error: last.and_then(|last| last.error.clone()).or(streak.map(|streak| streak.cause.clone())),
        }
    };
    POLICY_STAGES.map(describe).into()
}

fn status(key: &str, watched: &WatchedTable, scheduler: &Scheduler, now_ms: u64) -> TableStatus {
    let (record, summary) = (scheduler.table(key), watched.summary());
    let (backlog_files, backlog_bytes) = watched.backlog();
    // A rollback that ran outside the cluster is put on record by the next job, which it cancels.
    let rollback = summary.and_then(|summary| summary.rollback.as_ref());
    let is_rolled_back = rollback.is_some() && rollback != record.and_then(|record| record.rollback.as_ref());
    let status = TableStatus {
        table: watched.name.to_string(),
        argument: table_name::argument(&watched.name),
        trend: watched.trend.0.clone(),
        target_size: summary.map_or(0, |summary| summary.sizes.target),
        mode: watched.settings.mode.name().to_owned(),
        totals: summary.map(|summary| summary.totals),
        backlog_files,
        backlog_bytes,
        backlog_ms: watched.due.iter().map(|due| now_ms.saturating_sub(due.since_ms)).max().unwrap_or(0),
        plan_ms: summary.map_or(0, |summary| summary.plan_ms),
        job: watched.job.map(|job| job.to_string()),
        paused_by: scheduler.paused_by(key).cloned().or_else(|| is_rolled_back.then(|| ROLLBACK.to_owned())),
        other_compactor: summary.and_then(|summary| summary.activity.other_compactor.clone()),
        duplicate_keys: record.and_then(|record| record.duplicate_keys),
        breaker: scheduler.breaker(now_ms, key).cloned(),
        successes: record.map_or(0, |record| record.successes),
        ..TableStatus::default()
    };
    let (state, reason) = state(watched, record, &status, now_ms);
    TableStatus { state: state.to_owned(), reason, ..status }
}

/// Returns why deleted rows may stay in storage for longer than `purge-within`, if they may.
fn erasure_risk(settings: &Options, record: Option<&TableRecord>, now_ms: u64) -> Option<String> {
    let (within_ms, purge) = (settings.purge_within_ms?, record?.purge.as_ref()?);
    let lag_ms = now_ms.saturating_sub(purge.erased_before_ms.max(0) as u64);
    // A row waits for the next purge, then for what holds it, and then for the purge that deletes it.
    let cause = match &purge.lasting_hold {
        Some(holder) => format!("they are kept by {holder}"),
        None if purge.held_for_ms + 2 * settings.stages.purge.every_ms > within_ms => {
            format!(
                "the rollback window or the table's retention keeps them for {}",
                format_age(purge.held_for_ms)
            )
        }
        None if lag_ms > within_ms / 100 * 97 => {
            format!("some that were deleted {} ago may still be stored", format_age(lag_ms))
        }
        None => return None,
    };
    Some(format!("deleted rows may outlast `purge-within`: {cause}"))
}

fn state(
    watched: &WatchedTable,
    record: Option<&TableRecord>,
    status: &TableStatus,
    now_ms: u64,
) -> (&'static str, String) {
    if let Some(who) = &status.paused_by {
        let is_table_pause = who == ROLLBACK || record.is_some_and(|record| record.paused_by.is_some());
        let table = if is_table_pause { format!(" {}", status.argument) } else { String::new() };
        return ("paused", format!("paused by {who}, until `sinter resume{table}`"));
    }
    if let Some(damage) =
        record.and_then(|record| record.damage.as_ref()).filter(|_| watched.settings.mode != Mode::Off)
    {
        return ("damaged", format!("{}; run `sinter repair {} --dry-run`", damage.summary, status.argument));
    }
    if let Some(breaker) = &status.breaker {
        let until = match breaker.until_ms {
            Some(until_ms) => {
                format!("it is tried again in {} s", until_ms.saturating_sub(now_ms).div_ceil(1000))
            }
            None => format!("look into it, then run `sinter resume {}`", status.table),
        };
        return ("stopped", format!("{}; {until}", breaker.reason));
    }
    let scan_error = watched.failure.as_ref().map(|(error, _)| error);
    if let Some(error) = scan_error.or(watched.property_error.as_ref()) {
        return ("broken", error.to_string());
    }
    let settings = &watched.settings;
    let (is_due, files) = (!watched.due.is_empty() || watched.is_to_publish(now_ms), status.backlog_files);
    let mut due_stages = watched.due_maintenance(record, now_ms).into_iter();
    let stage = due_stages.find(|stage| settings.mode == Mode::On || *stage != Command::Verify);
    let last_jobs = record.iter().flat_map(|record| &record.stages);
    let mut last_jobs = last_jobs.filter(|(stage, _)| settings.stages.is_on(stage));
    let failure = last_jobs.find_map(|(stage, last)| Some((stage, last.error.as_ref()?)));
    let streaks = record.iter().flat_map(|record| &record.streaks);
    let mut streaks = streaks.filter(|streak| streak.jobs >= FAILING_AFTER_JOBS);
    let streak = streaks.find(|streak| watched.still_needs(streak));
    match (settings.mode, watched.summary()) {
        (Mode::Off, _) if watched.scan.is_some() => {
            ("off", format!("switched off by {}", settings.source_of("mode")))
        }
        (_, None) => ("new", "it has not been read yet".to_owned()),
        (Mode::On, Some(summary)) if let Some(error) = &summary.write_error => ("broken", error.to_string()),
        // The state stays during the next try, or an alert that waits for some minutes would never fire.
        (Mode::On, _) if let Some(FailureStreak { stage, jobs, cause, .. }) = streak => {
            ("failing", format!("{stage} has failed {jobs} times in a row: {cause}"))
        }
        (Mode::On, _) if let Some(reason) = erasure_risk(settings, record, now_ms) => ("at-risk", reason),
        _ if let Some(job) = &status.job => ("working", format!("job {job}")),
        (Mode::Observe, _) if is_due && files == 0 => ("observed", "would publish its new files".to_owned()),
        (Mode::Observe, _) if is_due => ("observed", format!("would compact {files} files")),
        (Mode::Observe, _) if let Some(stage) = stage => ("observed", format!("would run {}", stage.name())),
        _ if is_due || stage.is_some() => match &watched.waits_for[..] {
            "" => ("waiting", "it is being read".to_owned()),
            reason => ("waiting", reason.to_owned()),
        },
        (Mode::On, _) if let Some((stage, why)) = failure => {
            ("waiting", format!("{stage} backs off, because {why}"))
        }
        _ if !watched.is_up_to_date() => ("waiting", "it is being read".to_owned()),
        (_, Some(summary)) if summary.has_new_sources == Some(true) => {
            ("healthy", "its new files wait for `publish-every`".to_owned())
        }
        _ if watched.lacks_folder() => (
            "healthy",
            "no partition is due, and its next complete folder waits for `folder-every`".to_owned(),
        ),
        _ => ("healthy", "no partition is due".to_owned()),
    }
}
