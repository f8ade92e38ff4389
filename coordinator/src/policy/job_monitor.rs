//! The hooks of a policy's job. They time its commits to suit other writers, and trip the table's breaker.

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use sinter_common::cancellation::unless_cancelled;
use sinter_common::options::Options;
use sinter_common::{Error, JobId, Result, now_ms};
use sinter_formats::{CommitOutcome, Settlement, Table};
use sinter_proto::JobRequest;
use tokio::time::{sleep, timeout};

use super::health::CommitHealth;
use super::resume::last_rollback;
use super::scan::activity;
use super::{Watcher, check_command};
use crate::core::{Effect, Event, Scheduler};
use crate::shell::{JobHooks, Supervisor};

const MAX_COMMIT_DELAY: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(40);
/// A writer whose commits are further apart is seldom in the middle of a statement.
const RECENT_MS: i64 = 120_000;

struct JobMonitor {
    watcher: Arc<Watcher>,
    job: JobId,
    key: String,
    name: String,
    settings: Options,
    table: Option<Arc<dyn Table>>,
    /// When the current try at a commit began.
    started: Instant,
    is_retry: bool,
    /// The snapshot of the commit that is being sent.
    sent: Option<i64>,
    /// The snapshot of a commit that has landed, and for which the check command has not yet run.
    unchecked: Option<i64>,
}

impl Supervisor for Watcher {
    /// A job that was submitted by hand has no scope, and gets no hooks.
    fn hooks(self: Arc<Self>, job: JobId, request: &JobRequest) -> Option<Box<dyn JobHooks>> {
        let (name, _) = request.table.as_ref().zip(request.scope.as_ref())?;
        let key = self.leader.read(|scheduler, _| scheduler.table_key(job).map(str::to_owned))?;
        let state = self.state();
        let watched = state.tables.get(&key);
        let valid = watched.filter(|watched| watched.property_error.is_none());
        let settings = valid.map(|watched| watched.settings.clone());
        Some(Box::new(JobMonitor {
            settings: settings.or_else(|| Some(state.setup.as_ref()?.policies.settings(name)))?,
            table: watched.and_then(|watched| watched.table.clone()),
            name: name.to_string(),
            watcher: self.clone(),
            job,
            key,
            started: Instant::now(),
            is_retry: false,
            sent: None,
            unchecked: None,
        }))
    }
}

impl JobMonitor {
    /// Whether the last scan saw a statement such as `MERGE`. A new leader may have made no scan yet.
    fn may_have_row_changes(&self) -> bool {
        let state = self.watcher.state();
        let summary = state.tables.get(&self.key).and_then(|watched| watched.summary());
        summary.is_none_or(|summary| !summary.activity.row_changes_ms.is_empty())
    }

    /// A rollback leaves its note before it commits, so a plan that has seen the commit finds the note.
    async fn pause_if_rolled_back(&self, table: Option<Arc<dyn Table>>) {
        let Some(table) = table else { return };
        let leader = &self.watcher.leader;
        match last_rollback(&*table).await {
            Ok(Some(job)) => {
                leader.update(|scheduler, now_ms| scheduler.pause_for_rollback(now_ms, &self.key, job))
            }
            Ok(None) => {}
            Err(cause) => {
                tracing::warn!(table = self.name, %cause, "cannot tell whether the table was rolled back")
            }
        }
    }

    fn record_health(&self, record: impl FnOnce(&mut CommitHealth, &Options) -> Option<String>) {
        let mut state = self.watcher.state();
        let Some(watched) = state.tables.get_mut(&self.key) else { return };
        let Some(reason) = record(&mut watched.health, &self.settings) else { return };
        drop(state);
        self.trip(reason, Some(self.settings.back_off_ms));
    }

    fn trip(&self, reason: String, back_off_ms: Option<u64>) {
        self.watcher.leader.update(|scheduler, now_ms| scheduler.trip(now_ms, self.job, reason, back_off_ms));
        self.watcher.leader.notify(Scheduler::has_fresh_task);
    }
}

#[async_trait]
impl JobHooks for JobMonitor {
    fn open_table(&self) -> Option<Arc<dyn Table>> {
        self.table.clone()
    }

    async fn before_effect(&mut self, effect: &Effect, table: Option<Arc<dyn Table>>) -> Result<()> {
        match effect {
            Effect::Maintain | Effect::Purge(_) => {
                self.pause_if_rolled_back(table).await;
                if self.watcher.leader.update(|scheduler, now_ms| scheduler.is_stopped(now_ms, &self.key)) {
                    return Err(Error::invalid("the table was paused"));
                }
            }
            Effect::Prepare(..) => {
                if !self.is_retry
                    && self.may_have_row_changes()
                    && let Some(table) = table.as_deref()
                {
                    // An error is ignored here, because the commit will meet the same one and handle it.
                    let _ = unless_cancelled(timeout(MAX_COMMIT_DELAY, wait_for_row_change(table))).await;
                }
                self.started = Instant::now();
            }
            Effect::Send(commit) | Effect::Settle(commit) => self.sent = Some(commit.intent().snapshot),
            // The last leader may have died before it ran the check.
            Effect::Resume(journal) => self.unchecked = journal.commits.last().map(|commit| commit.snapshot),
            Effect::Plan
            | Effect::Sleep(_)
            | Effect::PlanNextPass(..)
            | Effect::Assess(..)
            | Effect::Replan(..)
            | Effect::DiscardIntent(_)
            | Effect::UpdateViews
            | Effect::DiscardFolder(_)
            | Effect::Sweep { .. }
            | Effect::Interrupt
            | Effect::Close { .. }
            | Effect::Forget => {}
        }
        Ok(())
    }

    async fn before_event(&mut self, event: &Event, table: Option<Arc<dyn Table>>) {
        let took_ms = self.started.elapsed().as_millis() as u64;
        self.is_retry =
            matches!(event, Event::Sent(CommitOutcome::Lost) | Event::Settled(Ok(Settlement::Lost)));
        match event {
            Event::Sent(CommitOutcome::Committed) | Event::Settled(Ok(Settlement::Committed)) => {
                self.unchecked = self.sent;
                self.record_health(|health, settings| health.commit(took_ms, settings));
            }
            Event::Conflicts(conflicts) if conflicts.iter().all(|conflict| !conflict.is_final) => {
                self.record_health(CommitHealth::conflict)
            }
            Event::Planned(..) => self.pause_if_rolled_back(table).await,
            Event::Maintained(report) if report.has_work => {
                self.unchecked = report.snapshot_after.or(report.snapshot_before)
            }
            _ if self.is_retry => self.record_health(CommitHealth::lost_race),
            _ => {}
        }
    }

    /// Runs the operator's check command, if a commit has landed since it last ran.
    async fn after_event(&mut self) {
        let Some(snapshot) = self.unchecked.take() else { return };
        let Some(script) = &self.settings.check_command else { return };
        let variables = [
            ("SINTER_TABLE", self.name.clone()),
            ("SINTER_SNAPSHOT", snapshot.to_string()),
            ("SINTER_JOB", self.job.to_string()),
        ];
        match check_command::run(script, variables, Duration::from_millis(self.settings.check_timeout_ms))
            .await
        {
            Ok(took) => {
                self.record_health(|health, settings| health.check(took.as_millis() as u64, settings))
            }
            Err(cause) => {
                self.trip(format!("the check-command failed after snapshot {snapshot}: {cause}"), None)
            }
        }
    }
}

/// Returns just after the next commit of a writer that changes rows regularly, or once that is overdue.
async fn wait_for_row_change(table: &dyn Table) -> Result<()> {
    let row_changes = async || Ok::<_, Error>(activity(&*table.head().await?).await?.row_changes_ms);
    let (mut version, mut times) = (table.version(None).await?, row_changes().await?);
    times.retain(|then| now_ms() - then < RECENT_MS);
    let Some(longest_gap_ms) = times.windows(2).map(|pair| pair[0] - pair[1]).max() else { return Ok(()) };
    while now_ms() < times[0] + 3 * longest_gap_ms {
        let asked = Instant::now();
        let now = table.version(Some(&version)).await?;
        if now == version {
            sleep(POLL_INTERVAL.max(asked.elapsed())).await;
        } else if row_changes().await?.first() != times.first() {
            break;
        }
        version = now;
    }
    Ok(())
}
