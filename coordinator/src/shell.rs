//! Runs a job's effects against its table and store, and serves its workers. It decides nothing.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use sinter_common::storage::Storage;
use sinter_common::{AttemptId, Dispatcher, Error, Group, GroupId, JobId, Result, Rewrite};
use sinter_formats::{CommitOutcome, Head, Preparation, Prepared, Table};
use sinter_proto::{Completion, Heartbeat, Lease};
use tokio::sync::Notify;
use uuid::Uuid;

use crate::job::{Effect, Event, Job, Outcome, Tally};
use crate::planner::replan;
use crate::{GroupCounts, Plan, Summary};

/// How often waiting ends without news, so that leases lapse and backoffs run out.
const TICK: Duration = Duration::from_millis(100);

/// One job with its state in memory. Workers reach it as a [`Dispatcher`].
pub struct Coordinator {
    id: JobId,
    table: Arc<dyn Table>,
    storage: Storage,
    /// Its groups have moved into the job.
    plan: Plan,
    planned: u64,
    job: Mutex<Job>,
    changed: Notify,
    started: Instant,
}

impl Coordinator {
    /// Nothing happens until [`Coordinator::run`] is polled and workers ask for leases.
    pub fn new(table: Arc<dyn Table>, storage: Storage, mut plan: Plan) -> Self {
        let (id, groups) = (JobId(Uuid::new_v4()), std::mem::take(&mut plan.groups));
        let planned = groups.len() as u64;
        let job = Mutex::new(Job::new(id, groups, plan.limits));
        Self { id, table, storage, plan, planned, job, changed: Notify::new(), started: Instant::now() }
    }

    /// Stops the job. A commit that has been sent is settled first.
    pub fn cancel(&self) {
        self.step(Event::Cancel);
    }

    /// The job's progress.
    pub fn tally(&self) -> Tally {
        self.job().tally()
    }

    /// Drives the job to its end, clean-up included.
    pub async fn run(&self) -> Summary {
        let mut prepared = None;
        let has_work = |job: &mut Job| {
            Some((job.take_effects(), job.is_over()))
                .filter(|(effects, is_over)| *is_over || !effects.is_empty())
        };
        loop {
            let (effects, _) = self.wait_for(has_work).await;
            if effects.is_empty() {
                return self.summary(prepared);
            }
            for effect in effects {
                if let Some(event) = self.perform(effect, &mut prepared).await {
                    self.step(event);
                }
            }
        }
    }

    fn job(&self) -> MutexGuard<'_, Job> {
        self.job.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn now_ms(&self) -> u64 {
        self.started.elapsed().as_millis() as u64
    }

    fn step(&self, event: Event) {
        self.job().step(self.now_ms(), event);
        self.changed.notify_waiters();
    }

    /// Waits until `look` finds something in the job.
    async fn wait_for<T>(&self, mut look: impl FnMut(&mut Job) -> Option<T>) -> T {
        loop {
            let changed = self.changed.notified();
            if let Some(found) = look(&mut self.job()) {
                return found;
            }
            if tokio::time::timeout(TICK, changed).await.is_err() {
                self.step(Event::Tick);
            }
        }
    }

    async fn perform(&self, effect: Effect, prepared: &mut Option<Arc<dyn Prepared>>) -> Option<Event> {
        match effect {
            // Jitter keeps rival committers from meeting again.
            Effect::Pause(most_ms) => {
                tokio::time::sleep(Duration::from_millis(fastrand::u64(most_ms / 2..=most_ms))).await
            }
            Effect::Prepare(rewrites) => {
                return Some(self.prepare(&rewrites, prepared).await.unwrap_or_else(Event::Failed));
            }
            Effect::Replan(groups) => return Some(self.replan(&groups).await.unwrap_or_else(Event::Failed)),
            Effect::Send => {
                let Some(prepared) = prepared else { return Some(Event::Sent(CommitOutcome::Lost)) };
                return Some(Event::Sent(prepared.commit().await));
            }
            Effect::Settle(intent) => return Some(Event::Settled(self.table.settle(&intent).await)),
            Effect::DiscardPrepared => prepared.take()?.discard().await,
            Effect::DiscardFolder(folder) => self.storage.discard_folder(&folder).await,
            Effect::DiscardFile(path) => self.storage.discard(&path).await,
        }
        None
    }

    /// Loading writes nothing, so a cancelled job need not wait for it.
    async fn head(&self) -> Result<Box<dyn Head>> {
        tokio::select! {
            head = self.table.head() => head,
            () = self.wait_for(|job| job.is_cancelled().then_some(())) => Err(Error::unavailable("the job was cancelled")),
        }
    }

    async fn prepare(&self, rewrites: &[Rewrite], slot: &mut Option<Arc<dyn Prepared>>) -> Result<Event> {
        Ok(match self.head().await?.prepare(self.id, Uuid::new_v4(), rewrites).await? {
            Preparation::Ready(prepared) => Event::Prepared(slot.insert(prepared).intent()),
            Preparation::Conflicts(conflicts) => Event::Conflicts(conflicts),
        })
    }

    async fn replan(&self, groups: &[(GroupId, Arc<Group>)]) -> Result<Event> {
        let replacements =
            replan(&*self.head().await?, groups.iter().map(|(_, group)| &**group), &self.plan.rules)?;
        Ok(Event::Replanned(groups.iter().map(|(id, _)| *id).zip(replacements).collect()))
    }

    fn summary(&self, prepared: Option<Arc<dyn Prepared>>) -> Summary {
        let job = self.job();
        let (outcome, tally) = (job.outcome().cloned().unwrap_or(Outcome::Cancelled), job.tally());
        let landed = prepared.filter(|_| matches!(outcome, Outcome::Committed(_)));
        Summary {
            job: self.id,
            outcome,
            snapshot_before: landed.as_ref().map_or(self.plan.snapshot, |prepared| prepared.intent().parent),
            before: self.plan.before,
            after: landed.as_ref().map_or(self.plan.before, |prepared| prepared.totals()),
            groups: GroupCounts {
                planned: self.planned,
                committed: landed.map_or(0, |_| tally.groups_done),
                replanned: tally.replans,
            },
            tally,
            skipped: self.plan.skipped.clone(),
        }
    }
}

#[async_trait]
impl Dispatcher for Coordinator {
    async fn lease(&self) -> Result<Option<Lease>> {
        let next = |job: &mut Job| match job.outcome() {
            Some(_) => Some(None),
            None => job.lease(self.now_ms(), AttemptId(Uuid::new_v4())).map(Some),
        };
        Ok(self.wait_for(next).await)
    }

    async fn heartbeat(&self, heartbeat: Heartbeat) -> Result<bool> {
        Ok(self.job().heartbeat(self.now_ms(), &heartbeat))
    }

    async fn complete(&self, completion: Completion) -> Result<()> {
        self.job().complete(self.now_ms(), completion);
        self.changed.notify_waiters();
        Ok(())
    }
}
