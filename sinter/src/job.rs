//! Follows one job to its end, in this process or in a cluster.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use sinter_common::storage::Storage;
use sinter_common::{Error, ErrorKind, Result};
use sinter_coordinator::TableResolver;
use sinter_coordinator::core::SchedulerConfig;
use sinter_coordinator::documents::{Job, JobResult};
use sinter_coordinator::shell::InProcess;
use sinter_proto::{Drain, EXIT_DONE, JobRequest, JobState, JobStatus, Preview, Savings};
use sinter_worker::{Engine, Resources, Worker};

use crate::Cluster;

/// A wish to stop the job.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Interrupt {
    /// A person wants the job cancelled, as with Ctrl-C.
    Cancel,
    /// This process is being shut down. A job in this process is cancelled, and one in a cluster goes on.
    Shutdown,
}

/// Watches a job on behalf of the caller.
pub trait Observer {
    /// Returns how long to wait at most between two calls of [`Observer::progress`].
    fn interval(&self) -> Duration;

    fn progress(&self, job: &JobStatus);

    /// Waits for the next interrupt. After the first, the job winds down. After the second, it is abandoned.
    fn interrupt(&self) -> impl Future<Output = Interrupt>;

    /// Whether any interrupt has come.
    fn is_interrupted(&self) -> bool;
}

/// An observer that shows nothing, and never interrupts.
pub struct Unattended;

impl Observer for Unattended {
    fn interval(&self) -> Duration {
        Duration::from_secs(5)
    }

    fn progress(&self, _: &JobStatus) {}

    fn interrupt(&self) -> impl Future<Output = Interrupt> {
        std::future::pending()
    }

    fn is_interrupted(&self) -> bool {
        false
    }
}

/// What came of a request.
pub enum Outcome {
    Planned(Box<Preview>, JobRequest),
    Detached(JobStatus),
    /// The text is what to say if the job was cancelled.
    Ended(JobStatus, String),
}

impl Outcome {
    /// Returns why the job failed, if it did.
    pub fn check(&self) -> Result<()> {
        let Self::Ended(job, cancelled) = self else { return Ok(()) };
        let commits = job.tally.as_ref().map_or(0, |tally| tally.commits.len());
        Err(match (job.state(), &job.error) {
            (JobState::Cancelled, Some(fault)) => Error::cancelled(format!("{cancelled}: {}", fault.message)),
            (JobState::Cancelled, None) if commits == 0 => Error::cancelled(format!(
                "{cancelled}; the table is unchanged, and what the job wrote was removed"
            )),
            (JobState::Cancelled, None) => Error::cancelled(format!(
                "{cancelled}; the table keeps the batches that were committed ({commits}), and the job's other files were removed"
            )),
            (JobState::InDoubt, Some(fault)) => Error::new(ErrorKind::InDoubt, &fault.message),
            (_, Some(fault)) => fault.into(),
            (_, None) => return Ok(()),
        })
    }

    pub fn exit_code(&self) -> u8 {
        if let Self::Ended(job, _) = self { job.exit_code().unwrap_or(EXIT_DONE) } else { EXIT_DONE }
    }

    /// Returns what the job has achieved, or what the dry run has planned.
    pub fn savings(&self) -> Savings {
        match self {
            Self::Planned(preview, _) => preview.savings(),
            Self::Detached(_) => Savings::default(),
            Self::Ended(job, _) => job.savings(),
        }
    }

    pub(crate) fn was_cancelled(&self) -> bool {
        matches!(self, Self::Ended(job, _) if job.cancelled_by.is_some())
    }

    /// Returns the document that `--json` prints.
    pub fn document(&self) -> Value {
        match self {
            Self::Planned(preview, request) => json!(JobResult::of_dry_run(preview, request)),
            Self::Detached(job) => json!(Job::detailed(job)),
            Self::Ended(job, _) => json!(JobResult::of_job(job)),
        }
    }
}

pub(crate) async fn submit(
    cluster: &Cluster,
    request: &JobRequest,
    observer: &impl Observer,
) -> Result<JobStatus> {
    let submitted = tokio::select! {
        submitted = cluster.submit(request) => submitted,
        _ = observer.interrupt() => Err(Error::unavailable("interrupted")),
    };
    submitted.map_err(|error| match error.kind() {
        ErrorKind::Unavailable => {
            error.remedy(format!("if the job reached the cluster, it has the id {}", request.id))
        }
        _ => error,
    })
}

pub(crate) async fn run_in_cluster(
    cluster: &Cluster,
    request: &JobRequest,
    observer: &impl Observer,
) -> Result<Outcome> {
    submit(cluster, request, observer).await?;
    let id = &request.id;
    let left = format!("`sinter jobs show {id}` tells how the job ends");
    let stop = async |interrupt| match interrupt {
        Interrupt::Cancel => cluster.cancel(id).await.map(drop),
        Interrupt::Shutdown => {
            Err(Error::cancelled(format!("stopped following the job, which goes on; {left}")))
        }
    };
    let status = follow(|wait| cluster.follow(id, wait), stop, &left, observer).await?;
    let cancelled = format!("the job was cancelled by {}", status.cancelled_by());
    Ok(Outcome::Ended(status, cancelled))
}

/// Runs a job with a coordinator of its own, and with a worker that uses `storage`.
pub(crate) async fn run_here(
    request: JobRequest,
    tables: Arc<dyn TableResolver>,
    storage: Storage,
    resources: Resources,
    observer: &impl Observer,
) -> Result<Outcome> {
    let worker = Worker::new(Engine::new(storage, resources)?, "local");
    let job = InProcess::start(request, tables, SchedulerConfig::IN_PROCESS).await?;
    let followed = async {
        let left = "the table is sound, but files of the job may be left in it";
        let status = follow(|wait| job.status(wait), |_| job.cancel(), left, observer).await?;
        worker.drain(Drain::HandBack);
        Ok(status)
    };
    let (status, ()) = tokio::try_join!(followed, worker.serve(job.dispatcher()))?;
    Ok(Outcome::Ended(status, "interrupted".to_owned()))
}

/// Reports a job's progress until it has ended, and calls `stop` at the first interrupt. `left` says what
/// a second interrupt leaves behind.
async fn follow<F: Future<Output = Result<JobStatus>>>(
    status: impl Fn(Duration) -> F,
    stop: impl AsyncFnOnce(Interrupt) -> Result<()>,
    left: &str,
    observer: &impl Observer,
) -> Result<JobStatus> {
    let watch = async {
        loop {
            let job = status(observer.interval()).await?;
            observer.progress(&job);
            if job.state().is_final() {
                return Ok(job);
            }
        }
    };
    let interrupted = async {
        let first = observer.interrupt().await;
        let quit = async {
            observer.interrupt().await;
            Err::<(), _>(Error::cancelled(format!("stopped at once; {left}")))
        };
        tokio::try_join!(stop(first), quit)
    };
    tokio::select! {
        job = watch => job,
        Err(error) = interrupted => Err(error),
    }
}
