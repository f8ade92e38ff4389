//! The task that carries out one job's effects, in order.

use std::sync::Arc;

use async_trait::async_trait;
use sinter_common::cancellation::{self, CancellationToken};
use sinter_common::{JobId, Result};
use sinter_formats::Table;
use sinter_proto::JobRequest;
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::Leader;
use super::runner::Runner;
use crate::core::{Effect, Event, Scheduler};

/// Gives hooks to the jobs that it looks after.
pub trait Supervisor: Send + Sync {
    fn hooks(self: Arc<Self>, job: JobId, request: &JobRequest) -> Option<Box<dyn JobHooks>>;
}

/// Runs between a job's effects, so the next effect waits for it. Each `table` is the job's, if it is open.
#[async_trait]
pub trait JobHooks: Send {
    /// Returns a table that is open already, so that the job need not read its metadata again.
    fn open_table(&self) -> Option<Arc<dyn Table>>;

    /// An error takes the place of the effect and of its answer.
    async fn before_effect(&mut self, effect: &Effect, table: Option<Arc<dyn Table>>) -> Result<()>;

    /// Runs before the scheduler is told of the event.
    async fn before_event(&mut self, event: &Event, table: Option<Arc<dyn Table>>);

    async fn after_event(&mut self);
}

/// The task ends once this is dropped and its effects are done.
pub(super) struct EffectQueue {
    effects: mpsc::UnboundedSender<Effect>,
    cancellation: CancellationToken,
}

impl EffectQueue {
    pub(super) fn start(
        leader: Arc<Leader>,
        supervisor: Option<Arc<dyn Supervisor>>,
        job: JobId,
        tasks: &mut JoinSet<()>,
        runtime: &Handle,
    ) -> Self {
        let (effects, queue) = mpsc::unbounded_channel();
        let cancellation = CancellationToken::new();
        let request = leader.read(|scheduler, _| scheduler.request(job).cloned()).unwrap_or_default();
        let at_work = leader.queues.subscribe();
        let run = async move {
            let hooks = supervisor.and_then(|supervisor| supervisor.hooks(job, &request));
            run_effects(&leader, job, request, hooks, queue).await;
            drop(at_work);
        };
        tasks.spawn_on(cancellation::scope(cancellation.clone(), run), runtime);
        Self { effects, cancellation }
    }

    pub(super) fn send(&self, effect: Effect) {
        if matches!(effect, Effect::Interrupt) {
            self.cancellation.cancel();
        } else {
            // This fails only if the task has panicked, which ends the leadership.
            let _ = self.effects.send(effect);
        }
    }
}

async fn run_effects(
    leader: &Leader,
    job: JobId,
    request: JobRequest,
    mut hooks: Option<Box<dyn JobHooks>>,
    mut queue: mpsc::UnboundedReceiver<Effect>,
) {
    // Any stage but a compaction may have credentials of its own, so it opens the table itself.
    let is_maintenance = request.stage.as_ref().is_some_and(|stage| stage.options().is_none());
    let open_table = if is_maintenance { None } else { hooks.as_ref().and_then(|hooks| hooks.open_table()) };
    let is_inherited = leader.read(|scheduler, _| scheduler.is_inherited(job));
    let mut runner =
        Runner::new(job, request, (&*leader.tables, open_table), leader.work_folder(), is_inherited);
    leader.storages.lock().extend(runner.storage().map(|storage| (job, storage)));
    while let Some(effect) = queue.recv().await {
        let event = if let Some(hooks) = &mut hooks
            && let Err(error) = hooks.before_effect(&effect, runner.table_for(&effect).await).await
        {
            Some(Event::Failed(error))
        } else {
            runner.perform(effect, leader.new_id()).await
        };
        let Some(event) = event else { continue };
        if let Some(hooks) = &mut hooks {
            hooks.before_event(&event, runner.open_table()).await;
        }
        leader.update(|scheduler, now_ms| scheduler.step(now_ms, job, event));
        leader.notify(Scheduler::has_fresh_task);
        if let Some(hooks) = &mut hooks {
            hooks.after_event().await;
        }
    }
    leader.storages.lock().remove(&job);
}
