//! The gRPC services. They check who calls, and pass the call on to the leader.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use async_trait::async_trait;
use sinter_common::rpc::{LONG_DEADLINE, overloaded};
use sinter_common::units::format_duration;
use sinter_common::{Dispatcher, Error, ErrorKind, Result};
use sinter_proto::control_server::Control;
use sinter_proto::work_server::Work;
use sinter_proto::{
    AccessQuery, AccessReport, AccessRequest, Completion, Done, Drain, DrainRequest, FileList, Heartbeat,
    HeartbeatReply, InspectRequest, Inspections, JobList, JobQuery, JobRequest, JobStatus, LeaseReply,
    LeaseRequest, ListRequest, PauseRequest, Preview, SavingsHistory, StorageAccess, TableList, TableName,
    TableNames, TablePattern, TableStatus, Worker, WorkerList, WorkerStatus,
};
use tokio::sync::{Semaphore, oneshot};
use tonic::{Code, Request, Response, Status};

use super::Node;
use super::access::{Role, peer_address};
use crate::core::ALL_TABLES;
use crate::shell::Leader;
use crate::tables::TableResolver;

const MAX_WAIT: Duration = Duration::from_secs(30);
/// A subject in the audit log is cut to this length, because strangers can write to that log.
const MAX_SUBJECT_CHARS: usize = 500;
/// An inspection or a dry run holds the list of a table's files in memory, so few run at once.
const MAX_RUNNING_READS: usize = 2;
const MAX_WAITING_READS: usize = 30;

type Reply<T> = Result<Response<T>, Status>;

/// The JSON API calls this directly, so the limits on reads hold for both ports together.
#[derive(Clone)]
pub(crate) struct GrpcService {
    pub(crate) node: Arc<Node>,
    admitted_reads: Arc<Semaphore>,
    running_reads: Arc<Semaphore>,
}

/// A layer in front of this service checks each caller before its message is read.
#[async_trait]
impl Work for GrpcService {
    async fn lease(&self, request: Request<LeaseRequest>) -> Reply<LeaseReply> {
        Ok(self.node.lease(request.into_inner()).await?.into())
    }

    async fn renew(&self, request: Request<Heartbeat>) -> Reply<HeartbeatReply> {
        Ok(self.node.heartbeat(request.into_inner()).await?.into())
    }

    async fn complete(&self, request: Request<Completion>) -> Reply<Done> {
        Ok(self.node.complete(request.into_inner()).await.map(|()| Done {})?.into())
    }

    async fn leave(&self, request: Request<Worker>) -> Reply<Done> {
        Ok(self.node.leave(request.into_inner()).await.map(|()| Done {})?.into())
    }

    async fn access(&self, request: Request<AccessRequest>) -> Reply<StorageAccess> {
        let (leader, with_keys) = (self.node.leader()?, self.node.config.access().may_have_keys(&request));
        let ask = async move { leader.storage_access(request.into_inner(), with_keys).await };
        Ok(self.node.job_runtime.spawn(ask).await.map_err(Error::internal)??.into())
    }
}

impl GrpcService {
    pub(crate) fn new(node: Arc<Node>) -> Self {
        Self {
            node,
            admitted_reads: Arc::new(Semaphore::new(MAX_RUNNING_READS + MAX_WAITING_READS)),
            running_reads: Arc::new(Semaphore::new(MAX_RUNNING_READS)),
        }
    }

    fn leader_for<T>(&self, request: &Request<T>, role: Role) -> Result<Arc<Leader>, Status> {
        self.node.config.access().check(request, role)?;
        Ok(self.node.leader()?)
    }

    /// Runs an inspection or a dry run when its turn comes, and stops it if the caller goes away.
    async fn read_tables<R: Send + 'static>(
        &self,
        read: impl Future<Output = Result<R>> + Send + 'static,
    ) -> Reply<R> {
        let _admitted =
            self.admitted_reads.try_acquire().map_err(|_| overloaded("inspections and dry runs"))?;
        let run = async {
            let permit = self.running_reads.clone().acquire_owned().await.map_err(Error::internal)?;
            let (caller, result) = oneshot::channel();
            self.node.job_runtime.spawn(async move {
                let _permit = permit;
                let mut read = pin!(read);
                // An abandoned read stops only when the step that it waits for ends. Aborting it would
                // free the permit while a blocking thread still parses the table's metadata.
                let read = poll_fn(|context| match caller.is_closed() {
                    true => Poll::Ready(Err(Error::cancelled("the caller has gone"))),
                    false => read.as_mut().poll(context),
                });
                let outcome = read.await;
                let _ = caller.send(outcome);
            });
            result.await.map_err(|_| Error::internal("reading the tables panicked"))?
        };
        match tokio::time::timeout(LONG_DEADLINE, run).await {
            // `Unavailable` would send the caller to look for another leader.
            Ok(Err(error)) if error.is_retryable() => Err(Error::invalid(error).into()),
            Ok(result) => Ok(result?.into()),
            Err(_) => Err(Status::failed_precondition(format!(
                "the tables were not read within {}; name fewer, or run the command without a coordinator",
                format_duration(LONG_DEADLINE)
            ))),
        }
    }

    /// Makes a change for an operator, and logs who asked.
    async fn audited<T, R, F>(
        &self,
        action: &'static str,
        subject: String,
        request: Request<T>,
        change: impl FnOnce(Arc<Leader>, T, String) -> F,
    ) -> Reply<R>
    where
        F: Future<Output = Result<R>> + Send + 'static,
        R: Send + 'static,
    {
        let who = self.node.config.access().caller_name(&request);
        let peer = peer_address(&request).map(|peer| peer.to_string());
        let subject: String = subject.chars().take(MAX_SUBJECT_CHARS).collect();
        let change = match self.leader_for(&request, Role::Operator) {
            // The caller goes on to the leader, which writes the audit line.
            Err(status) if status.code() == Code::Unavailable => return Err(status),
            leader => leader.map(|leader| change(leader, request.into_inner(), who.clone())),
        };
        // A task of its own finishes the change and logs it, even if the caller hangs up.
        let logged = tokio::spawn(async move {
            let result = async { Ok::<_, Status>(change?.await?) }.await;
            let outcome = result.as_ref().map_or_else(Status::message, |_| "done");
            tracing::info!(action, subject, who, peer, outcome, "audit");
            result
        });
        logged.await.map_err(Error::unavailable)?.map(Response::new)
    }
}

fn list(node: &Node, leader: &Leader, workers: Vec<WorkerStatus>) -> WorkerList {
    WorkerList { leader: node.name.clone(), epoch: leader.epoch(), workers }
}

/// Pausing or resuming a mistyped name would seem to succeed, and leave the intended table as it was.
async fn check_table_exists(node: &Node, leader: &Leader, table: Option<&TableName>) -> Result<()> {
    let key = key_of(node, table)?;
    let is_known = node.watcher()?.is_watching(&key)
        || leader.read(|scheduler, _| {
            let is_stopped =
                scheduler.table(&key).is_some_and(|own| own.paused_by.is_some() || own.breaker.is_some());
            is_stopped || scheduler.open_jobs().contains_key(&key)
        });
    let Some(name) = table.filter(|_| !is_known) else { return Ok(()) };
    let source = node.config.find(name)?;
    match node.job_runtime.spawn(async move { source.open().await?.check_exists().await }).await {
        Ok(Err(error)) if error.kind() == ErrorKind::NotFound => Err(error),
        _ => Ok(()),
    }
}

fn key_of(node: &Node, table: Option<&TableName>) -> Result<String> {
    table.map_or(Ok(ALL_TABLES.to_owned()), |name| Ok(node.config.find(name)?.resolved().key()))
}

/// Returns the status of one table, or of all that policies watch.
fn tables(node: &Node, leader: &Leader, table: Option<&TableName>) -> Result<TableList> {
    Ok(TableList {
        tables: match table {
            Some(name) => {
                vec![node.watcher()?.status(&key_of(node, table)?, name, false)?]
            }
            None => node.watcher()?.statuses(),
        },
        paused_by: leader.read(|scheduler, _| scheduler.paused_by(ALL_TABLES).cloned()),
        config_error: node.config.refusal(),
        unmatched_patterns: node.watcher()?.unmatched_patterns(),
    })
}

fn subject(request: &Request<PauseRequest>) -> String {
    request.get_ref().table.as_ref().map_or_else(|| "all tables".to_owned(), ToString::to_string)
}

#[async_trait]
impl Control for GrpcService {
    async fn submit(&self, request: Request<JobRequest>) -> Reply<JobStatus> {
        let table = request.get_ref().table.as_ref().map(ToString::to_string).unwrap_or_default();
        self.audited("submit", table, request, |leader, job, who| async move {
            leader.submit(JobRequest { scope: None, ..job }, &who).await
        })
        .await
    }

    async fn dry_run(&self, request: Request<JobRequest>) -> Reply<Preview> {
        self.leader_for(&request, Role::Operator)?;
        let (tables, job) = (self.node.config.clone(), JobRequest { scope: None, ..request.into_inner() });
        self.read_tables(async move { crate::shell::dry_run(&job, &*tables).await }).await
    }

    async fn inspect(&self, request: Request<InspectRequest>) -> Reply<Inspections> {
        self.leader_for(&request, Role::Operator)?;
        let tables: Arc<dyn TableResolver> = self.node.config.clone();
        self.read_tables(async move { crate::inspect(request.get_ref(), &tables).await }).await
    }

    async fn find_tables(&self, request: Request<TablePattern>) -> Reply<TableNames> {
        self.leader_for(&request, Role::Operator)?;
        let (tables, pattern): (Arc<dyn TableResolver>, _) =
            (self.node.config.clone(), request.into_inner().pattern);
        self.read_tables(
            async move { Ok(TableNames { tables: crate::find_tables(&pattern, &tables).await? }) },
        )
        .await
    }

    async fn check_access(&self, request: Request<AccessQuery>) -> Reply<AccessReport> {
        self.leader_for(&request, Role::Operator)?;
        let (tables, AccessQuery { table, stage }) = (self.node.config.clone(), request.into_inner());
        self.read_tables(
            async move { crate::check_access(&table.unwrap_or_default(), &stage, &*tables).await },
        )
        .await
    }

    async fn list_files(&self, request: Request<TableName>) -> Reply<FileList> {
        self.leader_for(&request, Role::Operator)?;
        let handle = self.node.config.find(request.get_ref())?;
        self.read_tables(async move { handle.resolved().files().await }).await
    }

    async fn get_savings(&self, request: Request<ListRequest>) -> Reply<SavingsHistory> {
        let days =
            self.leader_for(&request, Role::Viewer)?.read(|scheduler, now_ms| scheduler.savings(now_ms));
        let totals = self.node.watcher()?.statuses().into_iter().filter_map(|table| table.totals);
        Ok(SavingsHistory { days, watched_files: totals.map(|own| own.data_files + own.delete_files).sum() }
            .into())
    }

    async fn get_job(&self, request: Request<JobQuery>) -> Reply<JobStatus> {
        let JobQuery { id, wait_ms, with_attempts } = request.get_ref();
        let wait = Duration::from_millis(*wait_ms).min(MAX_WAIT);
        Ok(self.leader_for(&request, Role::Viewer)?.status(id, wait, *with_attempts).await?.into())
    }

    async fn list_jobs(&self, request: Request<ListRequest>) -> Reply<JobList> {
        Ok(JobList { jobs: self.leader_for(&request, Role::Viewer)?.statuses().await? }.into())
    }

    async fn cancel(&self, request: Request<JobQuery>) -> Reply<JobStatus> {
        let job = request.get_ref().id.clone();
        self.audited(
            "cancel",
            job,
            request,
            |leader, job, who| async move { leader.cancel(&job.id, &who).await },
        )
        .await
    }

    async fn list_workers(&self, request: Request<ListRequest>) -> Reply<WorkerList> {
        let leader = self.leader_for(&request, Role::Viewer)?;
        Ok(list(&self.node, &leader, leader.workers()).into())
    }

    async fn drain_worker(&self, request: Request<DrainRequest>) -> Reply<WorkerList> {
        let (node, worker) = (self.node.clone(), request.get_ref().worker.clone());
        let drain = |leader: Arc<Leader>, request: DrainRequest, _| async move {
            Ok(list(&node, &leader, leader.drain(&request.worker, request.drain().max(Drain::Finish))))
        };
        self.audited("drain", worker, request, drain).await
    }

    async fn list_tables(&self, request: Request<ListRequest>) -> Reply<TableList> {
        Ok(tables(&self.node, &*self.leader_for(&request, Role::Viewer)?, None)?.into())
    }

    async fn get_table(&self, request: Request<TableName>) -> Reply<TableStatus> {
        self.leader_for(&request, Role::Viewer)?;
        let name = request.get_ref();
        Ok(self.node.watcher()?.status(&key_of(&self.node, Some(name))?, name, true)?.into())
    }

    async fn pause(&self, request: Request<PauseRequest>) -> Reply<TableList> {
        let node = self.node.clone();
        let pause = |leader: Arc<Leader>, PauseRequest { table }, who: String| async move {
            let key = key_of(&node, table.as_ref())?;
            check_table_exists(&node, &leader, table.as_ref()).await?;
            leader.pause(&key, &who).await?;
            tables(&node, &leader, table.as_ref())
        };
        self.audited("pause", subject(&request), request, pause).await
    }

    async fn resume(&self, request: Request<PauseRequest>) -> Reply<TableList> {
        let node = self.node.clone();
        let resume = |leader: Arc<Leader>, PauseRequest { table }, _| async move {
            check_table_exists(&node, &leader, table.as_ref()).await?;
            match table.clone() {
                Some(name) => {
                    let watcher = node.watcher()?;
                    let resume = async move { watcher.resume(&name).await };
                    node.job_runtime.spawn(resume).await.map_err(Error::internal)??
                }
                None => leader.decide(|scheduler, now_ms| scheduler.resume(now_ms, ALL_TABLES)).await?,
            }
            tables(&node, &leader, table.as_ref())
        };
        self.audited("resume", subject(&request), request, resume).await
    }
}
