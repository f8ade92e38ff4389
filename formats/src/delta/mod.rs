//! Delta Lake. `delta_kernel` reads the log; the checks and the commit are Sinter's own, because the
//! kernel has no conflict check and refuses to write to many ordinary tables.
//!
//! Each folder imports only those before it: `protocol/`, `kernel/`, `log/`, `plan/`, `commit/`, `maintenance/`.
//! The files beside this one implement the format interface with them.

mod commit;
mod head;
mod inventory;
mod kernel;
mod log;
mod maintenance;
mod plan;
mod protocol;
mod statistics;

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use kernel::Projection;
use log::{DeltaLog, history, log_store};
use parking_lot::Mutex;
use protocol::{Add, VERSION_TAG};
use sinter_common::storage::Storage;
use sinter_common::{JobId, Properties, Result};
use sinter_proto::Intent;

use crate::api::{AccessCheck, Capabilities, Head, ProbeLocations, Table};
use crate::commit::PreparedCommit;
use crate::shared::concurrent_deletes::ConcurrentDeletes;

/// Clones share their caches.
#[derive(Clone)]
pub(crate) struct DeltaTable {
    log: Arc<DeltaLog>,
    deletes: Arc<ConcurrentDeletes>,
    commit_infos: Arc<history::CommitInfoCache>,
    footers: Arc<plan::FooterCache>,
    inputs: Arc<commit::StoredInputsCache>,
}

impl DeltaTable {
    pub(crate) fn new(storage: &Storage, name: &str, location: &str, conditional_puts: bool) -> Self {
        let log = Arc::new(DeltaLog::new(storage, name, location, conditional_puts));
        Self {
            log,
            deletes: Arc::default(),
            commit_infos: Arc::default(),
            footers: Arc::default(),
            inputs: Arc::default(),
        }
    }
}

#[async_trait]
impl Table for DeltaTable {
    fn name(&self) -> &str {
        &self.log.name
    }

    async fn head(&self) -> Result<Box<dyn Head>> {
        let was_cached = self.log.cached_state.lock().await.is_some();
        let state = self.log.newest().await?;
        let refusal = log_store::refusal(&self.log, state.version).await?;
        Ok(Box::new(head::DeltaHead { table: self.clone(), state, was_cached, refusal }))
    }

    async fn version(&self, known: Option<&str>) -> Result<String> {
        let known = known.and_then(|known| known.split(' ').next()?.parse().ok());
        let tail = self.log.commits.since(known.unwrap_or(0)).await?;
        let etag = tail.newest.and_then(|newest| tail.commits.get(&newest));
        Ok(format!("{} {}", tail.newest.unwrap_or(0), etag.map_or("", String::as_str)))
    }

    async fn clear_caches(&self) {
        *self.log.cached_state.lock().await = None;
        self.deletes.clear();
        self.inputs.clear();
    }

    fn capabilities(&self) -> Capabilities<'_> {
        Capabilities { maintenance: Some(&self.log), access_check: Some(self), ..Capabilities::default() }
    }

    async fn properties(&self) -> Result<Properties> {
        Ok(self.log.newest().await?.metadata.configuration.clone())
    }

    async fn resume(&self, intent: &Intent) -> Result<Arc<dyn PreparedCommit>> {
        Ok(commit::prepared(&self.log, intent.clone()))
    }

    async fn commits_of(&self, job: JobId, base: Option<i64>) -> Result<Vec<i64>> {
        let state = self.log.newest().await?;
        let versions = base.unwrap_or(0) + 1..=state.version;
        // The tags of live outputs show their commits even after the log was cleaned up.
        let folder = format!("/sinter-{job}/");
        let tagged = move |found: &Mutex<BTreeSet<i64>>, files: &[(&str, &Add)]| {
            let outputs = files.iter().filter(|(path, _)| path.contains(&folder));
            found.lock().extend(outputs.filter_map(|(_, add)| add.tag::<i64>(VERSION_TAG)));
            Ok(())
        };
        let mut commits = self.log.scan(&state, Projection::Details(None), tagged).await?;
        commits.retain(|version| versions.contains(version));
        commits.extend(self.log.commits.commits_of(job, versions).await?);
        Ok(commits.into_iter().collect())
    }
}

#[async_trait]
impl AccessCheck for DeltaTable {
    async fn probe_locations(&self) -> Result<ProbeLocations> {
        let mut locations = ProbeLocations::new(&self.log.root, &self.log.root);
        let folder = &self.log.commits.folder;
        locations.probes.push(format!("{folder}/.sinter-check-{}.tmp", uuid::Uuid::new_v4()));
        Ok(locations)
    }

    async fn probe_commit(&self) -> Result<Option<String>> {
        Ok(None)
    }
}
