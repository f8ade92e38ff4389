//! The calls that an operator makes to a cluster. Each is repeated until a leader answers.

use std::time::Duration;

use sinter_common::rpc::Client;
use sinter_common::{Error, Result, table_name};
use sinter_coordinator::core::SchedulerConfig;
use sinter_coordinator::settings::Pattern;
use sinter_proto::{
    AccessQuery, AccessReport, Drain, DrainRequest, FileList, InspectRequest, Inspections, JobQuery,
    JobRequest, JobStatus, ListRequest, PauseRequest, Preview, TableList, TableName, TablePattern,
    TableStatus, Worker, WorkerList,
};

const LONG_WAIT: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_millis(200);

pub struct Cluster {
    client: Client,
    /// How long a call waits for a leader.
    leader_timeout: Duration,
    /// How long a call waits for a leader while it follows a job. This should outlast a failover.
    follow_timeout: Duration,
}

/// Calls a method of the `Control` service.
macro_rules! call {
    ($cluster:expr, $patience:ident, $method:ident, $request:expr) => {{
        let send = |to: sinter_common::rpc::Connection| async move { to.control().$method($request).await };
        $cluster.client.call_within($cluster.$patience, send).await
    }};
}

fn query(id: &str) -> JobQuery {
    JobQuery { id: id.to_owned(), ..JobQuery::default() }
}

impl Cluster {
    pub fn new(client: Client, wait_for_leader: Option<Duration>) -> Self {
        Self {
            client,
            leader_timeout: wait_for_leader.unwrap_or(Duration::from_secs(20)),
            follow_timeout: wait_for_leader.unwrap_or(Duration::from_secs(300)),
        }
    }

    pub(crate) async fn submit(&self, request: &JobRequest) -> Result<JobStatus> {
        call!(self, leader_timeout, submit, request.clone())
    }

    pub(crate) async fn dry_run(&self, request: &JobRequest) -> Result<Preview> {
        call!(self, leader_timeout, dry_run, request.clone())
    }

    pub(crate) async fn inspect(&self, request: &InspectRequest) -> Result<Inspections> {
        call!(self, leader_timeout, inspect, request.clone())
    }

    pub(crate) async fn find_tables(&self, pattern: &str) -> Result<Vec<TableName>> {
        call!(self, leader_timeout, find_tables, TablePattern { pattern: pattern.to_owned() })
            .map(|own| own.tables)
    }

    pub(crate) async fn files(&self, table: &TableName) -> Result<FileList> {
        call!(self, leader_timeout, list_files, table.clone())
    }

    pub(crate) async fn check(&self, query: &AccessQuery) -> Result<AccessReport> {
        call!(self, leader_timeout, check_access, query.clone())
    }

    /// Lists the watched tables that a pattern matches.
    pub async fn tables_matching(&self, pattern: &str) -> Result<TableList> {
        let (matching, mut list): (Pattern, _) = (pattern.parse()?, self.tables().await?);
        list.tables.retain(|own| {
            table_name::parse(&own.argument).is_ok_and(|name| matching.matches_location(&name))
        });
        if list.tables.is_empty() {
            return Err(Error::not_found(format!(
                "no table that a policy watches matches `{pattern}`; see `sinter tables list`"
            )));
        }
        Ok(list)
    }

    pub async fn show(&self, id: &str) -> Result<JobStatus> {
        call!(self, leader_timeout, get_job, JobQuery { with_attempts: true, ..query(id) })
    }

    /// Waits up to `wait` for the job to end.
    pub(crate) async fn follow(&self, id: &str, wait: Duration) -> Result<JobStatus> {
        call!(self, follow_timeout, get_job, JobQuery { wait_ms: wait.as_millis() as u64, ..query(id) })
            .map_err(|error| error.context(format!("cannot follow the job {id}")))
    }

    pub async fn cancel(&self, id: &str) -> Result<JobStatus> {
        call!(self, leader_timeout, cancel, query(id))
    }

    pub async fn cancel_and_wait(&self, id: &str) -> Result<JobStatus> {
        let mut job = self.cancel(id).await?;
        while !job.state().is_final() {
            job = self.follow(job.id(), LONG_WAIT).await?;
        }
        Ok(job)
    }

    pub async fn jobs(&self) -> Result<Vec<JobStatus>> {
        call!(self, leader_timeout, list_jobs, ListRequest {}).map(|list| list.jobs)
    }

    pub async fn tables(&self) -> Result<TableList> {
        call!(self, leader_timeout, list_tables, ListRequest {})
    }

    pub async fn table(&self, name: &TableName) -> Result<TableStatus> {
        call!(self, leader_timeout, get_table, name.clone())
    }

    /// Pauses or resumes one table, or all tables if none is given.
    pub async fn set_paused(&self, table: Option<&TableName>, is_paused: bool) -> Result<TableList> {
        match is_paused {
            true => call!(self, leader_timeout, pause, PauseRequest { table: table.cloned() }),
            false => call!(self, leader_timeout, resume, PauseRequest { table: table.cloned() }),
        }
    }

    pub async fn workers(&self) -> Result<WorkerList> {
        call!(self, leader_timeout, list_workers, ListRequest {})
    }

    async fn ask_to_drain(&self, worker: &str, drain: Drain) -> Result<WorkerList> {
        call!(
            self,
            leader_timeout,
            drain_worker,
            DrainRequest { worker: worker.to_owned(), drain: drain.into() }
        )
    }

    /// Drains the workers with these ids or names, waits until they have left, and returns those that remain.
    pub async fn drain(&self, names: &[String], how: Drain) -> Result<WorkerList> {
        // No worker is drained unless every name is right.
        let mut list = self.workers().await?;
        let is_known =
            |name: &&String| members(&list).any(|worker| [&worker.id, &worker.name].contains(name));
        if let Some(name) = names.iter().find(|name| !is_known(name)) {
            return Err(Error::not_found(format!(
                "no worker has the id or name `{name}`; see `sinter workers list`"
            )));
        }
        // Ids are used from here on, because a supervisor may start another worker under the same name.
        let mut ids = Vec::new();
        for name in names {
            ids.extend(members(&self.ask_to_drain(name, how).await?).map(|worker| worker.id.clone()));
        }
        loop {
            let epoch = list.epoch;
            list = self.workers().await?;
            if list.epoch != epoch {
                tokio::time::sleep(Duration::from_millis(SchedulerConfig::CLUSTER.failover_grace_ms)).await;
                continue;
            }
            let left: Vec<_> = members(&list).filter(|worker| ids.contains(&worker.id)).collect();
            if left.is_empty() {
                return Ok(list);
            }
            // A new leader knows of a drain only if the worker had been told of it.
            for worker in left.into_iter().filter(|worker| worker.drain() < how) {
                self.ask_to_drain(&worker.id, how).await?;
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }
}

fn members(list: &WorkerList) -> impl Iterator<Item = &Worker> {
    list.workers.iter().filter_map(|status| status.worker.as_ref())
}
