//! An operator's calls, each repeated until a leader answers.

use std::time::Duration;

use sinter_common::Result;
use sinter_common::rpc::Client;
use sinter_proto::{
    Drain, DrainRequest, InspectRequest, Inspections, JobQuery, JobRequest, JobStatus, ListRequest,
    PauseRequest, Preview, TableList, TableName, TableStatus, WorkerList,
};

use crate::args::{ClientArgs, Patience};

pub struct Remote {
    client: Client,
    patience: Patience,
}

/// Calls a method of the `Control` service.
macro_rules! call {
    ($remote:expr, $patience:ident, $method:ident, $request:expr) => {{
        let send = |to: sinter_common::rpc::Connection| async move { to.control().$method($request).await };
        $remote.client.call_within($remote.patience.$patience(), send).await
    }};
}

fn query(id: &str) -> JobQuery {
    JobQuery { id: id.to_owned(), ..JobQuery::default() }
}

impl Remote {
    pub fn new(args: &ClientArgs, patience: Patience) -> Result<Self> {
        Ok(Self { client: args.client()?, patience })
    }

    pub async fn submit(&self, request: &JobRequest) -> Result<JobStatus> {
        call!(self, at_first, submit, request.clone())
    }

    pub async fn dry_run(&self, request: &JobRequest) -> Result<Preview> {
        call!(self, at_first, dry_run, request.clone())
    }

    pub async fn inspect(&self, request: &InspectRequest) -> Result<Inspections> {
        call!(self, at_first, inspect, request.clone())
    }

    pub async fn show(&self, id: &str) -> Result<JobStatus> {
        call!(self, at_first, get_job, JobQuery { with_attempts: true, ..query(id) })
    }

    /// Waits up to `wait` for the job to end.
    pub async fn follow(&self, id: &str, wait: Duration) -> Result<JobStatus> {
        call!(self, while_following, get_job, JobQuery { wait_ms: wait.as_millis() as u64, ..query(id) })
            .map_err(|error| error.context(format!("cannot follow the job {id}")))
    }

    pub async fn cancel(&self, id: &str) -> Result<JobStatus> {
        call!(self, at_first, cancel, query(id))
    }

    pub async fn jobs(&self) -> Result<Vec<JobStatus>> {
        call!(self, at_first, list_jobs, ListRequest {}).map(|list| list.jobs)
    }

    pub async fn tables(&self) -> Result<TableList> {
        call!(self, at_first, list_tables, ListRequest {})
    }

    pub async fn table(&self, name: &TableName) -> Result<TableStatus> {
        call!(self, at_first, get_table, name.clone())
    }

    /// Without a table, for all.
    pub async fn set_paused(&self, table: Option<&TableName>, is_paused: bool) -> Result<TableList> {
        match is_paused {
            true => call!(self, at_first, pause, PauseRequest { table: table.cloned() }),
            false => call!(self, at_first, resume, PauseRequest { table: table.cloned() }),
        }
    }

    pub async fn workers(&self) -> Result<WorkerList> {
        call!(self, at_first, list_workers, ListRequest {})
    }

    pub async fn drain(&self, worker: &str, drain: Drain) -> Result<WorkerList> {
        call!(self, at_first, drain_worker, DrainRequest { worker: worker.to_owned(), drain: drain.into() })
    }
}
