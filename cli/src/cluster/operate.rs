//! `sinter jobs` and `sinter workers`.

use std::time::Duration;

use sinter_common::{Error, Result};
use sinter_coordinator::Policy;
use sinter_proto::{Drain, Worker, WorkerList};

use super::Remote;
use crate::args::{JobsCommand, WorkersCommand};
use crate::output;

const LONG_WAIT: Duration = Duration::from_secs(10);
const BETWEEN_LOOKS: Duration = Duration::from_millis(200);

pub async fn jobs(cluster: &Remote, command: &JobsCommand, json: bool) -> Result<()> {
    match command {
        JobsCommand::List => output::jobs(&cluster.jobs().await?, json),
        JobsCommand::Show { id } => output::job(&cluster.show(id).await?, json),
        JobsCommand::Cancel { id } => {
            let mut job = cluster.cancel(id).await?;
            while !job.state().is_final() {
                job = cluster.follow(job.id(), LONG_WAIT).await?;
            }
            output::job(&job, json)
        }
    }
}

pub async fn workers(cluster: &Remote, command: &WorkersCommand, json: bool) -> Result<()> {
    let list = match command {
        WorkersCommand::List => cluster.workers().await?,
        WorkersCommand::Drain { workers, now: true } => drain(cluster, workers, Drain::HandBack).await?,
        WorkersCommand::Drain { workers, now: false } => drain(cluster, workers, Drain::Finish).await?,
    };
    output::workers(&list, json)
}

fn members(list: &WorkerList) -> impl Iterator<Item = &Worker> {
    list.workers.iter().filter_map(|status| status.worker.as_ref())
}

/// Returns the workers that remain.
async fn drain(cluster: &Remote, names: &[String], how: Drain) -> Result<WorkerList> {
    // No worker is drained unless every name is right.
    let mut list = cluster.workers().await?;
    let is_known = |name: &&String| members(&list).any(|worker| [&worker.id, &worker.name].contains(name));
    if let Some(name) = names.iter().find(|name| !is_known(name)) {
        return Err(Error::not_found(format!(
            "no worker has the id or name `{name}`; see `sinter workers list`"
        )));
    }
    // By id from here on, because a supervisor may start another under the same name.
    let mut ids = Vec::new();
    for name in names {
        ids.extend(members(&cluster.drain(name, how).await?).map(|worker| worker.id.clone()));
    }
    loop {
        let epoch = list.epoch;
        list = cluster.workers().await?;
        if list.epoch != epoch {
            tokio::time::sleep(Duration::from_millis(Policy::CLUSTER.reunion_ms)).await;
            continue;
        }
        let left: Vec<_> = members(&list).filter(|worker| ids.contains(&worker.id)).collect();
        if left.is_empty() {
            return Ok(list);
        }
        // A new leader knows of a drain only if the worker had heard of it.
        for worker in left.into_iter().filter(|worker| worker.drain() < how) {
            cluster.drain(&worker.id, how).await?;
        }
        tokio::time::sleep(BETWEEN_LOOKS).await;
    }
}
