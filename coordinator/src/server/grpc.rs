//! The gRPC services. They check who calls, and pass the call on to the leader.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use sinter_common::{Dispatcher, Error, Result};
use sinter_proto::control_server::Control;
use sinter_proto::work_server::Work;
use sinter_proto::{
    Completion, Done, Drain, DrainRequest, Heartbeat, HeartbeatReply, JobList, JobQuery, JobRequest,
    JobStatus, LeaseReply, LeaseRequest, ListRequest, Preview, Worker, WorkerList, WorkerStatus,
};
use tonic::{Code, Request, Response, Status};

use super::Role;
use super::node::Node;
use crate::leader::Leader;

const LONGEST_WAIT: Duration = Duration::from_secs(30);
/// Of a subject in the audit log, which strangers can write to.
const LONGEST_SUBJECT: usize = 500;

type Reply<T> = Result<Response<T>, Status>;

#[derive(Clone)]
pub(super) struct Service(pub(super) Arc<Node>);

/// Its callers are checked before their messages are read, because those may be of any size.
#[async_trait]
impl Work for Service {
    async fn lease(&self, request: Request<LeaseRequest>) -> Reply<LeaseReply> {
        Ok(self.0.leader()?.lease(request.into_inner()).await?.into())
    }

    async fn renew(&self, request: Request<Heartbeat>) -> Reply<HeartbeatReply> {
        Ok(self.0.leader()?.heartbeat(request.into_inner()).await?.into())
    }

    async fn complete(&self, request: Request<Completion>) -> Reply<Done> {
        Ok(self.0.leader()?.complete(request.into_inner()).await.map(|()| Done {})?.into())
    }

    async fn leave(&self, request: Request<Worker>) -> Reply<Done> {
        Ok(self.0.leader()?.leave(request.into_inner()).await.map(|()| Done {})?.into())
    }
}

impl Service {
    fn leader_for<T>(&self, request: &Request<T>, role: Role) -> Result<Arc<Leader>, Status> {
        self.0.access.check(request, role)?;
        Ok(self.0.leader()?)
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
        let (who, peer) = (self.0.access.who(&request), request.remote_addr().map(|peer| peer.to_string()));
        let subject: String = subject.chars().take(LONGEST_SUBJECT).collect();
        let change = match self.leader_for(&request, Role::Operator) {
            // The leader will be asked too.
            Err(status) if status.code() == Code::Unavailable => return Err(status),
            leader => leader.map(|leader| change(leader, request.into_inner(), who.clone())),
        };
        // In a task of its own, so that a caller who hangs up is logged all the same.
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

#[async_trait]
impl Control for Service {
    async fn submit(&self, request: Request<JobRequest>) -> Reply<JobStatus> {
        let table = request.get_ref().table.as_ref().map(ToString::to_string).unwrap_or_default();
        self.audited(
            "submit",
            table,
            request,
            |leader, job, who| async move { leader.submit(job, &who).await },
        )
        .await
    }

    async fn dry_run(&self, request: Request<JobRequest>) -> Reply<Preview> {
        self.leader_for(&request, Role::Operator)?;
        let tables = self.0.tables.clone();
        let preview = self.0.heavy.spawn(async move { crate::preview(request.get_ref(), &*tables).await });
        // `Unavailable` would send the caller to look for another leader.
        let final_answer = |error: Error| if error.is_retryable() { Error::invalid(error) } else { error };
        Ok(preview.await.map_err(Error::invalid)?.map_err(final_answer)?.into())
    }

    async fn get_job(&self, request: Request<JobQuery>) -> Reply<JobStatus> {
        let JobQuery { id, wait_ms, with_attempts } = request.get_ref();
        let wait = Duration::from_millis(*wait_ms).min(LONGEST_WAIT);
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
        Ok(list(&self.0, &leader, leader.workers()).into())
    }

    async fn drain_worker(&self, request: Request<DrainRequest>) -> Reply<WorkerList> {
        let (node, worker) = (self.0.clone(), request.get_ref().worker.clone());
        let drain = |leader: Arc<Leader>, request: DrainRequest, _| async move {
            Ok(list(&node, &leader, leader.drain(&request.worker, request.drain().max(Drain::Finish))))
        };
        self.audited("drain", worker, request, drain).await
    }
}
