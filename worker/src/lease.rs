//! The lease loop: it takes a task, renews the lease while the engine runs, and reports the outcome.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use backon::Retryable;
use sinter_common::cancellation::CancellationToken;
use sinter_common::{Dispatcher, Error, ErrorKind, Result};
use sinter_proto::completion::Result as Outcome;
use sinter_proto::{
    AccessRequest, Completion, Done, Drain, Failure, Heartbeat, Lease, LeaseRequest, TASK_VERSION, Task,
};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use tracing::Instrument;
use uuid::Uuid;

use crate::access::LeaseVendor;
use crate::metrics::WorkerMetrics;
use crate::{Engine, Progress};

const RETRY_DELAY: Duration = Duration::from_millis(250);
/// How long a worker waits for a stopped attempt to clean up, and for its own last calls to the leader.
const GRACE_PERIOD: Duration = Duration::from_secs(2);
/// A worker that is stopping hands back an attempt that has made no progress for this long.
const STUCK_AFTER: Duration = Duration::from_secs(5);
const PROGRESS_POLL_INTERVAL: Duration = Duration::from_millis(250);

/// Works on as many tasks at once as its engine has slots.
pub struct Worker {
    engine: Engine,
    identity: sinter_proto::Worker,
    drain: watch::Sender<Drain>,
    stopping: CancellationToken,
    metrics: Arc<WorkerMetrics>,
    /// The leader to ask for storage access, or `None` if the engine already has the table's storage.
    cluster: Option<Arc<dyn Dispatcher>>,
}

struct ActiveAttempt<'a> {
    dispatcher: &'a dyn Dispatcher,
    lease: Lease,
    progress: Arc<Progress>,
}

impl Worker {
    /// The worker's id is its name with a random suffix.
    pub fn new(engine: Engine, name: &str) -> Self {
        let identity = sinter_proto::Worker {
            id: format!("{name}-{}", &Uuid::new_v4().simple().to_string()[..8]),
            name: name.to_owned(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            slots: engine.slots() as u32,
            task_version: TASK_VERSION,
            drain: Drain::None.into(),
        };
        let drain = watch::Sender::new(Drain::None);
        let metrics = Arc::new(WorkerMetrics::new(engine.slots(), drain.clone()));
        Self { metrics, engine, identity, drain, stopping: CancellationToken::new(), cluster: None }
    }

    /// Makes each attempt ask the leader for its table's encryption settings and vended credentials.
    #[must_use]
    pub fn with_storage_access(self, cluster: Arc<dyn Dispatcher>) -> Self {
        Self { cluster: Some(cluster), ..self }
    }

    /// Vended credentials last no longer than the attempt, and its outputs get the KMS key of its inputs.
    fn engine_for(&self, Lease { job, attempt, .. }: &Lease, task: &Task) -> Engine {
        let mut storage = self.engine.storage().clone();
        if let Some(leader) = self.cluster.clone() {
            let (job, attempt, worker) = (job.clone(), attempt.clone(), self.identity.id.clone());
            let request = AccessRequest { job, attempt, worker, refused: None };
            storage = storage.vended_by(Arc::new(LeaseVendor { leader, request }));
        }
        self.engine.with_storage(storage.inheriting_from(task.inputs.iter().map(|input| &input.path[..])))
    }

    pub fn metrics(&self) -> Arc<WorkerMetrics> {
        self.metrics.clone()
    }

    /// Makes [`Worker::serve`] return once the running tasks are finished or handed back.
    pub fn drain(&self, how: Drain) {
        self.drain.send_if_modified(|drain| {
            let before = *drain;
            *drain = before.max(how);
            *drain != before
        });
    }

    /// Drains the worker before its process ends. It finishes running tasks, but hands back stuck ones.
    pub fn stop(&self) {
        self.stopping.cancel();
        self.drain(Drain::Finish);
    }

    /// Returns once the worker is stopping and the attempt makes no progress, as on a frozen store.
    async fn stuck(&self, progress: &Progress) {
        self.stopping.cancelled().await;
        let (mut steps, mut since) = (progress.steps(), Instant::now());
        while since.elapsed() < STUCK_AFTER {
            sleep(PROGRESS_POLL_INTERVAL).await;
            if steps != progress.steps() {
                (steps, since) = (progress.steps(), Instant::now());
            }
        }
    }

    async fn drained(&self, how: Drain) {
        // The sender lives as long as `self`.
        let _ = self.drain.subscribe().wait_for(|drain| *drain >= how).await;
    }

    fn identity(&self) -> Option<sinter_proto::Worker> {
        Some(sinter_proto::Worker { drain: (*self.drain.borrow()).into(), ..self.identity.clone() })
    }

    /// Takes tasks until the worker is drained, or the leader refuses it for a permanent reason.
    pub async fn serve(&self, dispatcher: &dyn Dispatcher) -> Result<()> {
        let slot = |_| async { self.run_slot(dispatcher).await.inspect_err(|_| self.drain(Drain::HandBack)) };
        let ended = futures::future::join_all((0..self.engine.slots()).map(slot)).await;
        // This releases any lease whose reply was lost, which would otherwise have to expire.
        let _ = timeout(GRACE_PERIOD, dispatcher.leave(self.identity.clone())).await;
        ended.into_iter().collect()
    }

    async fn run_slot(&self, dispatcher: &dyn Dispatcher) -> Result<()> {
        loop {
            let request = LeaseRequest { worker: self.identity(), id: Uuid::new_v4().to_string() };
            let reply = tokio::select! {
                biased;
                () = self.drained(Drain::Finish) => return Ok(()),
                reply = self.call_leader(|| dispatcher.lease(request.clone())) => reply?,
            };
            self.drain(reply.drain());
            if let Some(lease) = reply.lease {
                let span = tracing::debug_span!("attempt", job = lease.job, attempt = lease.attempt);
                self.run_attempt(dispatcher, lease).instrument(span).await?;
            }
        }
    }

    /// Repeats a call until a leader answers it. That is safe because every call is idempotent.
    async fn call_leader<T, F: Future<Output = Result<T>>>(&self, call: impl Fn() -> F) -> Result<T> {
        call.retry(std::iter::repeat(RETRY_DELAY))
            .when(|error| error.kind() == ErrorKind::Unavailable)
            .notify(|error, _| self.metrics.record_leader_unreachable(error))
            .await
            .inspect(|_| self.metrics.record_leader_reachable())
    }

    /// Renews the lease, and returns whether the attempt is still wanted.
    async fn heartbeat(&self, active: &ActiveAttempt<'_>) -> Result<bool> {
        let ActiveAttempt { dispatcher, lease, progress } = active;
        let heartbeat = || Heartbeat {
            attempt: lease.attempt.clone(),
            bytes_done: progress.bytes_done(),
            job: lease.job.clone(),
            worker: self.identity(),
            steps: progress.steps(),
        };
        let reply = self.call_leader(|| dispatcher.heartbeat(heartbeat())).await?;
        self.drain(reply.drain());
        Ok(reply.wanted)
    }

    /// Returns once the leader no longer wants the attempt. While no leader answers, the attempt goes on.
    async fn heartbeat_until_revoked(&self, active: &ActiveAttempt<'_>) {
        loop {
            sleep(Duration::from_millis(active.lease.heartbeat_ms.max(10))).await;
            if self.heartbeat(active).await != Ok(true) {
                return;
            }
        }
    }

    async fn with_heartbeats<T>(&self, active: &ActiveAttempt<'_>, work: impl Future<Output = T>) -> T {
        let mut work = std::pin::pin!(work);
        tokio::select! {
            done = &mut work => done,
            () = self.heartbeat_until_revoked(active) => work.await,
        }
    }

    async fn run_attempt(&self, dispatcher: &dyn Dispatcher, mut lease: Lease) -> Result<()> {
        let task = lease.task.take().unwrap_or_default();
        let bytes = task.input_bytes();
        let active = ActiveAttempt { dispatcher, lease, progress: Arc::default() };
        let (Lease { job, group, attempt, .. }, worker) = (&active.lease, &self.identity.id);
        tracing::info!(job, group, attempt, worker, files = task.inputs.len(), bytes, "attempt started");
        self.metrics.busy.fetch_add(1, Ordering::Relaxed);
        let result = self.rewrite(&active, task).await;
        let (outcome, counter, cause) = match &result {
            Outcome::Report(_) => ("reported", &self.metrics.reported, None),
            Outcome::Failure(failure) => ("failed", &self.metrics.failed, Some(&failure.message)),
            Outcome::HandedBack(_) => ("handed-back", &self.metrics.handed_back, None),
        };
        tracing::info!(job, group, attempt, worker, outcome, cause, "attempt ended");
        counter.fetch_add(1, Ordering::Relaxed);
        if matches!(result, Outcome::Report(_)) {
            self.metrics.rewritten_bytes.fetch_add(bytes, Ordering::Relaxed);
        }

        let completion = Completion { attempt: attempt.clone(), job: job.clone(), result: Some(result) };
        let send = self.call_leader(|| dispatcher.complete(completion.clone()));
        let sent = tokio::select! {
            sent = self.with_heartbeats(&active, send) => sent,
            () = async {
                self.drained(Drain::HandBack).await;
                sleep(GRACE_PERIOD).await;
            } => Ok(()),
        };
        self.metrics.busy.fetch_sub(1, Ordering::Relaxed);
        sent
    }

    /// Unless this returns a report, the attempt's files are deleted. That is safe because nothing
    /// can refer to files that were never reported.
    async fn rewrite(&self, active: &ActiveAttempt<'_>, task: Task) -> Outcome {
        let (engine, prefix) = (self.engine_for(&active.lease, &task), active.lease.output_prefix.clone());
        let may_write = !task.writes_nothing();
        let mut run = tokio::spawn({
            let (engine, prefix, progress) = (engine.clone(), prefix.clone(), active.progress.clone());
            async move { engine.run(task, prefix, progress).await }.in_current_span()
        });
        let ran = tokio::select! {
            ran = &mut run => Some(ran.map_err(Error::invalid).flatten()),
            () = self.heartbeat_until_revoked(active) => None,
            () = self.stuck(&active.progress) => None,
            () = self.drained(Drain::HandBack) => None,
        };
        let discard = async move {
            if may_write {
                engine.storage().discard_folder(&prefix).await;
            }
        }
        .in_current_span();
        match ran {
            // A job that has ended would never delete a late report's files, so the leader is asked again.
            Some(Ok(report)) => {
                let is_wanted = tokio::select! {
                    is_wanted = self.heartbeat(active) => is_wanted == Ok(true),
                    () = self.drained(Drain::HandBack) => false,
                };
                if is_wanted {
                    return Outcome::Report(report);
                }
                let _ = timeout(GRACE_PERIOD, tokio::spawn(discard)).await;
            }
            Some(Err(error)) => {
                let _ = timeout(GRACE_PERIOD, self.with_heartbeats(active, tokio::spawn(discard))).await;
                return Outcome::Failure(Failure {
                    message: error.to_string(),
                    retryable: error.is_retryable(),
                    is_proof: error.kind() == ErrorKind::Proof,
                });
            }
            // The engine may be stuck in a request. Its files are then deleted when that request ends.
            None => {
                active.progress.cancel();
                let stopped = tokio::spawn(async move {
                    let _ = run.await;
                    discard.await;
                });
                let _ = timeout(GRACE_PERIOD, stopped).await;
            }
        }
        Outcome::HandedBack(Done {})
    }
}
