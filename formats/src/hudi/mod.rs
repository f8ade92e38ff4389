//! Apache Hudi. Each commit of a job is a compaction or a clustering: it announces a plan on the timeline, its
//! workers write in the instant's temporary folder, and the instant's completion makes their files live.
//! `docs/hudi.md` gives the protocol.

#[cfg(feature = "fuzzing")]
pub(crate) mod fuzz;
mod head;
mod maintenance;
mod metadata_table;
mod plan;
mod stated;
mod table;
mod table_service;

use std::sync::Arc;

use async_trait::async_trait;
use head::HudiHead;
use sinter_common::storage::Storage;
use sinter_common::{Group, JobId, Properties, Result};
use sinter_proto::{HudiTerms, Intent};
use table::{AUXILIARY, InstantState, TableConfig, TableContext, heartbeat, names};
use table_service::{Scope, prepare, recover, reserve};

use crate::api::{AccessCheck, Capabilities, Head, Heartbeat, ProbeLocations, Reservations, Reserved, Table};
use crate::commit::PreparedCommit;

pub(crate) struct HudiTable(Arc<TableContext>);

impl HudiTable {
    pub(crate) fn new(storage: &Storage, location: &str, terms: HudiTerms) -> Self {
        Self(Arc::new(TableContext::new(storage, location, terms)))
    }
}

#[async_trait]
impl Table for HudiTable {
    fn name(&self) -> &str {
        &self.0.name
    }

    async fn head(&self) -> Result<Box<dyn Head>> {
        Ok(Box::new(HudiHead::load(&self.0).await?))
    }

    async fn version(&self, _: Option<&str>) -> Result<String> {
        Ok(self.0.timeline().await?.digest())
    }

    async fn properties(&self) -> Result<Properties> {
        Ok(TableConfig::load(&self.0).await?.properties)
    }

    async fn clear_caches(&self) {
        self.0.metadata.keep(|_| false);
        *self.0.footers.lock() = Default::default();
    }

    async fn resume(&self, intent: &Intent) -> Result<Arc<dyn PreparedCommit>> {
        prepare::resume(&self.0, intent)
    }

    async fn commits_of(&self, job: JobId, base: Option<i64>) -> Result<Vec<i64>> {
        let (timeline, mut commits) = (self.0.timeline().await?, Vec::new());
        for (time, write) in timeline.writes.iter().filter(|(time, _)| Some(names::number(time)) > base) {
            if let InstantState::Completed(file) = timeline.state_of(time)
                && self.0.read_plan(write).await?.is_of(job)
                && self.0.read_commit(file).await?.is_sinters(time)
            {
                commits.push(names::number(time));
            }
        }
        Ok(commits)
    }

    fn capabilities(&self) -> Capabilities<'_> {
        Capabilities {
            maintenance: Some(self),
            access_check: Some(self),
            reservations: Some(self),
            publisher: None,
        }
    }
}

#[async_trait]
impl Reservations for HudiTable {
    fn has_other_writers(&self) -> bool {
        self.0.terms.storage_lock
    }

    async fn recover(&self, job: JobId) -> Result<()> {
        recover::end_plans(&self.0, job, Scope::OwnAndDeadJobs).await
    }

    async fn reserve(&self, job: JobId, groups: Vec<Group>) -> Result<Reserved> {
        reserve::reserve(&self.0, job, groups).await
    }

    async fn resume(&self, job: JobId) -> Result<Option<Heartbeat>> {
        let plans = self.0.pending_plans(&self.0.timeline().await?).await?;
        match plans.iter().rfind(|(_, plan)| plan.is_of(job)) {
            Some((time, _)) => heartbeat::start(&self.0, time, job).await.map(Some),
            None => Ok(None),
        }
    }

    async fn release(&self, job: JobId) -> Result<()> {
        recover::end_plans(&self.0, job, Scope::OwnJob).await
    }
}

#[async_trait]
impl AccessCheck for HudiTable {
    async fn probe_locations(&self) -> Result<ProbeLocations> {
        Ok(ProbeLocations::new(&self.0.root, &self.0.meta(AUXILIARY)))
    }

    async fn probe_commit(&self) -> Result<Option<String>> {
        Ok(None)
    }
}
