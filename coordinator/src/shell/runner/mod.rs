//! Carries out one job's effects against its table and the work folder.

mod assess;
mod commit;
pub(super) mod maintenance;
mod plan;
mod protection;
mod resume;

use std::collections::BTreeSet;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::{FutureExt, StreamExt, stream};
use sinter_common::cancellation::unless_cancelled;
use sinter_common::storage::Storage;
use sinter_common::{ColumnReader, Error, JobId, Result};
use sinter_formats::{CommitOutcome, Head, Heartbeat, MarkerGuard, PreparedCommit, Rewritten, Table};
use sinter_proto::{JobRequest, NewSourceFiles};
use uuid::Uuid;

use crate::core::{Effect, Event, Garbage};
use crate::planner::request::PassToPlan;
use crate::settings::Policies;
use crate::store::WorkFolder;
use crate::tables::{TableHandle, TableResolver, table_of};

const REQUESTS_IN_FLIGHT: usize = 32;

/// What a job's effects share.
pub(super) struct Runner {
    id: JobId,
    request: JobRequest,
    handle: Result<Arc<dyn TableHandle>>,
    table: Option<Arc<dyn Table>>,
    policies: Policies,
    reader: Option<Arc<dyn ColumnReader>>,
    /// This is `None` when nothing is to outlive the process.
    work: Option<WorkFolder>,
    new_sources: Option<NewSourceFiles>,
    /// The snapshot that the job's first pass was planned from.
    base: Option<i64>,
    /// The last commit that this runner prepared, with the name of its intent's file.
    prepared: Option<(String, Arc<dyn PreparedCommit>)>,
    /// The outputs that were seen in the store.
    seen_outputs: BTreeSet<String>,
    marker: Option<MarkerGuard>,
    heartbeat: Option<Heartbeat>,
    /// Whether this leader or an earlier one may have reserved files for the job.
    may_have_reservation: bool,
}

impl Runner {
    /// `table` is given if it is open already. `is_inherited` says whether an earlier leader had the job.
    pub(super) fn new(
        id: JobId,
        request: JobRequest,
        (tables, table): (&dyn TableResolver, Option<Arc<dyn Table>>),
        work: Option<WorkFolder>,
        is_inherited: bool,
    ) -> Self {
        Self {
            id,
            handle: table_of(&request, tables),
            reader: tables.column_reader().ok(),
            table,
            policies: tables.policies(),
            work,
            new_sources: None,
            base: None,
            prepared: None,
            seen_outputs: BTreeSet::new(),
            marker: None,
            heartbeat: None,
            // A job can be cancelled after one leader has made its reservation, and before the next plans it.
            may_have_reservation: is_inherited
                && request.maintenance_stage().is_none()
                && !request.only_reads(),
            request,
        }
    }

    pub(super) fn storage(&self) -> Option<Storage> {
        Some(self.handle.as_ref().ok()?.resolved().storage.clone())
    }

    pub(super) fn open_table(&self) -> Option<Arc<dyn Table>> {
        self.table.clone()
    }

    /// Opens the table ahead of a maintenance stage. If that fails, the effect itself will say why.
    pub(super) async fn table_for(&mut self, effect: &Effect) -> Option<Arc<dyn Table>> {
        if matches!(effect, Effect::Maintain | Effect::Purge(_)) {
            self.table().await.ok()
        } else {
            self.open_table()
        }
    }

    /// Returns the answer, for the effects that have one. `unique` must be new for each call.
    pub(super) async fn perform(&mut self, effect: Effect, unique: Uuid) -> Option<Event> {
        let on_error = answer_on_error(&effect);
        // One odd table must not bring down this leader, and then each leader that takes its job over.
        match AssertUnwindSafe(self.carry_out(effect, unique)).catch_unwind().await {
            Ok(Ok(event)) => event,
            Ok(Err(error)) => on_error(error),
            Err(_) => on_error(Error::internal("the coordinator panicked")),
        }
    }

    async fn carry_out(&mut self, effect: Effect, unique: Uuid) -> Result<Option<Event>> {
        match effect {
            Effect::Plan => return self.plan(None, unique).await.map(Some),
            Effect::PlanNextPass(pass, findings) => {
                return self
                    .plan(Some(PassToPlan { pass, findings: *findings, is_dry_run: false }), unique)
                    .await
                    .map(Some);
            }
            Effect::Assess(examined, findings) => return self.assess(examined, findings).await.map(Some),
            Effect::Purge(rewritten) => return self.maintain(rewritten).await.map(Some),
            Effect::Maintain => return self.maintain(Rewritten::default()).await.map(Some),
            Effect::Resume(journal) => return Ok(Some(Event::Resumed(self.resume(&journal).await?))),
            Effect::Prepare(rewrites, edits) => {
                return self.prepare(&rewrites, &edits, unique).await.map(Some);
            }
            Effect::Replan(groups, rules) => return self.replan(&groups, rules, unique).await.map(Some),
            Effect::Send(commit) => return Ok(Some(Event::Sent(self.send(commit.intent()).await?))),
            Effect::Settle(commit) => {
                return Ok(Some(Event::Settled(self.commit_of(commit.intent()).await?.settle().await)));
            }
            Effect::UpdateViews => return self.update_views().await.map(Some),
            Effect::Sweep { garbage, release } => {
                self.delete(&garbage).await;
                self.end_protection(release).await;
                return Ok(Some(Event::Swept));
            }
            // The jitter keeps rival committers from colliding again.
            Effect::Sleep(most_ms) => {
                tokio::time::sleep(Duration::from_millis(fastrand::u64(most_ms / 2..=most_ms))).await;
            }
            Effect::DiscardIntent(failed) => self.discard_commit(failed.commit().intent()).await,
            Effect::DiscardFolder(garbage) => self.delete(&garbage).await,
            Effect::Close { release } => {
                self.end_protection(release).await;
                if let Some(work) = &self.work {
                    work.close(self.id).await;
                }
            }
            Effect::Forget => {
                if let Some(work) = &self.work {
                    work.forget(self.id).await;
                }
            }
            // The job's queue has already cancelled the token.
            Effect::Interrupt => {}
        }
        Ok(None)
    }

    async fn maintain(&mut self, rewritten: Rewritten) -> Result<Event> {
        let table = unless_cancelled(self.table()).await??;
        let report = maintenance::run(
            self.id,
            &self.request,
            &*table,
            &self.policies,
            (self.reader.clone(), rewritten),
            false,
        )
        .await?;
        Ok(report.map_or(Event::StageOff, |report| Event::Maintained(Box::new(report))))
    }

    async fn update_views(&mut self) -> Result<Event> {
        let table = self.table().await?;
        let publisher = table.capabilities().publisher;
        let publisher =
            publisher.ok_or_else(|| Error::invalid("the table changed its format during the job"))?;
        publisher.update_views().await.map(Event::ViewsUpdated)
    }

    async fn delete(&self, garbage: &Garbage) {
        let store = match &self.handle {
            Ok(handle) => &handle.resolved().storage,
            Err(error) => return tracing::warn!(job = %self.id, "left unused files behind: {error}"),
        };
        let folders = stream::iter(garbage.folders());
        folders.for_each_concurrent(REQUESTS_IN_FLIGHT, |folder| store.discard_folder(folder)).await;
        stream::iter(garbage.files())
            .for_each_concurrent(REQUESTS_IN_FLIGHT, |file| store.discard(file))
            .await;
    }

    async fn table(&mut self) -> Result<Arc<dyn Table>> {
        if let Some(table) = &self.table {
            return Ok(table.clone());
        }
        Ok(self.table.insert(self.handle.clone()?.open().await?).clone())
    }

    async fn head(&mut self) -> Result<Box<dyn Head>> {
        unless_cancelled(async { self.table().await?.head().await }).await?
    }
}

/// Returns the answer to give when an effect cannot be carried out to its end.
fn answer_on_error(effect: &Effect) -> fn(Error) -> Option<Event> {
    match effect {
        Effect::Plan
        | Effect::PlanNextPass(..)
        | Effect::Assess(..)
        | Effect::Purge(_)
        | Effect::Maintain
        | Effect::Resume(_)
        | Effect::Prepare(..)
        | Effect::Replan(..)
        | Effect::UpdateViews => |error| Some(Event::Failed(error)),
        // This leader or an earlier one may have sent the commit all the same.
        Effect::Send(_) => |error| Some(Event::Sent(CommitOutcome::Unknown(error))),
        Effect::Settle(_) => |error| Some(Event::Settled(Err(error))),
        Effect::Sweep { .. } => |_| Some(Event::Swept),
        Effect::Sleep(_)
        | Effect::DiscardIntent(_)
        | Effect::DiscardFolder(_)
        | Effect::Interrupt
        | Effect::Close { .. }
        | Effect::Forget => |_| None,
    }
}
