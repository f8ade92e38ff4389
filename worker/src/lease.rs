//! The lease loop: take a task, renew its lease while the engine runs, and say how it ended.

use std::sync::Arc;
use std::time::Duration;

use sinter_common::{Dispatcher, Error, Result};
use sinter_proto::{Completion, Failure, Heartbeat, Lease, Report, completion};

use crate::{Engine, Progress};

/// Heartbeats also carry progress and bring back cancellation, so they come well within any TTL.
const LONGEST_BEAT: Duration = Duration::from_millis(100);

/// Works on as many tasks at once as the engine has slots, until the dispatcher has no more.
pub async fn serve(engine: &Engine, dispatcher: &dyn Dispatcher) -> Result<()> {
    let slots = (0..engine.slots()).map(|_| async {
        while let Some(lease) = dispatcher.lease().await? {
            attempt(engine, dispatcher, lease).await?;
        }
        Ok(())
    });
    // Every slot ends its attempt, even when another has failed.
    futures::future::join_all(slots).await.into_iter().collect()
}

async fn attempt(engine: &Engine, dispatcher: &dyn Dispatcher, lease: Lease) -> Result<()> {
    let (attempt, prefix) = (lease.attempt.clone(), lease.output_prefix.clone());
    tracing::debug!(job = lease.job, group = lease.group, attempt, "attempt started");
    let result = match run_leased(engine, dispatcher, lease).await {
        Ok(report) => completion::Result::Report(report),
        Err(error) => {
            // No report was sent, so nothing can refer to these files.
            engine.storage().discard_folder(&prefix).await;
            completion::Result::Failure(Failure {
                message: error.to_string(),
                retryable: error.is_retryable(),
            })
        }
    };
    dispatcher.complete(Completion { attempt, result: Some(result) }).await
}

async fn run_leased(engine: &Engine, dispatcher: &dyn Dispatcher, lease: Lease) -> Result<Report> {
    let task = lease.task.ok_or_else(|| Error::invalid("the lease holds no task"))?;
    let progress = Arc::new(Progress::default());
    let mut run = std::pin::pin!(engine.run(task, lease.output_prefix, progress.clone()));
    let pause = LONGEST_BEAT.min(Duration::from_millis(lease.ttl_ms / 3));
    loop {
        if let Ok(result) = tokio::time::timeout(pause, &mut run).await {
            return result;
        }
        let heartbeat = Heartbeat { attempt: lease.attempt.clone(), bytes_done: progress.bytes_done() };
        // An unanswered heartbeat is not a lost lease: the coordinator decides that.
        if dispatcher.heartbeat(heartbeat).await == Ok(false) {
            progress.cancel();
        }
    }
}
