//! A table frozen at one version.

use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use sinter_common::units::MIB;
use sinter_common::{Error, Properties, Result};
use sinter_proto::Totals;

use super::kernel::Projection;
use super::log::{history, log_store};
use super::protocol::clustering::Clustering;
use super::protocol::{Add, Schema, TableState};
use super::{DeltaTable, commit, plan};
use crate::api::{
    Activity, Diagnostics, Head, History, MetadataCost, PartitionHandling, Preparation, Proposal,
    ProposedPartitioning, Survey, SurveyScope, TableSettings,
};
use crate::commit::CommitRetries;
use crate::shared::{rewrites, settings};

pub(super) struct DeltaHead {
    pub(super) table: DeltaTable,
    pub(super) state: Arc<TableState>,
    /// Whether only the newest commits had to be read.
    pub(super) was_cached: bool,
    /// The reason why Sinter may not commit beside the table's other writers, if there is one.
    pub(super) refusal: Option<Error>,
}

impl DeltaHead {
    /// Refuses a table whose rows a task could not describe in full.
    pub(super) fn schema(&self) -> Result<Schema> {
        self.state.check_supported()?;
        Schema::of(&self.state)
    }
}

#[async_trait]
impl Head for DeltaHead {
    fn snapshot(&self) -> Option<i64> {
        Some(self.state.version)
    }

    fn totals(&self) -> Totals {
        self.state.totals()
    }

    fn properties(&self) -> Properties {
        self.state.metadata.configuration.clone()
    }

    fn column_paths(&self, columns: &[String]) -> Result<Vec<Vec<String>>> {
        let leaves = self.schema()?.leaves;
        let physical = |names: Vec<String>| {
            leaves.iter().find(|leaf| leaf.logical == names).map_or(names, |leaf| leaf.physical.clone())
        };
        Ok(settings::column_paths(columns)?.into_iter().map(physical).collect())
    }

    async fn data_files(&self) -> Result<Vec<String>> {
        let list = |paths: &Mutex<Vec<_>>, files: &[(&str, &Add)]| {
            paths.lock().extend(files.iter().map(|(path, _)| (*path).to_owned()));
            Ok(())
        };
        let mut paths = self.table.log.scan(&self.state, Projection::Identities, list).await?;
        paths.sort_unstable();
        Ok(paths)
    }

    fn check_writable(&self) -> Result<()> {
        self.state.check_supported()?;
        self.refusal.clone().map_or(Ok(()), Err)
    }

    fn check_supported(&self) -> Result<()> {
        Ok(())
    }

    fn settings(&self) -> TableSettings {
        let properties = &self.state.metadata.configuration;
        TableSettings {
            target_size: settings::size(properties, "target-size", "delta.targetFileSize", 1024 * MIB),
            min_input_files: 2,
            delete_ratio: 0.05,
            retries: Ok(CommitRetries::default()),
            writer: Ok(vec![plan::codec(&self.state)]),
            sort_order: Ok(self
                .schema()
                .ok()
                .and_then(|schema| Some(Clustering::of(&self.state, &schema)?.order))),
            can_roll_back: true,
            has_log_files: false,
            partitioning: PartitionHandling::Fixed,
        }
    }

    async fn survey<'a>(&'a self, scope: SurveyScope<'_>) -> Result<Survey<'a>> {
        plan::survey(&self.table.log, &self.table.footers, &self.state, self.schema()?, scope).await
    }

    async fn prepare(&self, proposal: Proposal<'_>) -> Result<Preparation> {
        self.check_writable()?;
        if let Some(planned) =
            rewrites::groups(proposal.rewrites).map(|group| group.base.snapshot).min().or(proposal.job_base)
        {
            log_store::check_spark_is_idle(&self.state, planned)?;
        }
        self.table.log.probe_store().await?;
        let (DeltaTable { log, deletes, inputs, .. }, schema) = (&self.table, Arc::new(self.schema()?));
        commit::prepare(log, (deletes, inputs), &self.state, &schema, proposal).await
    }

    fn inventory(&self) -> &dyn crate::api::Inventory {
        self
    }

    fn diagnostics(&self) -> Option<&dyn Diagnostics> {
        Some(self)
    }
}

#[async_trait]
impl Diagnostics for DeltaHead {
    async fn activity(&self) -> Result<Activity> {
        self.table.commit_infos.activity(&self.table.log.commits, self.state.version).await
    }

    async fn history(&self) -> Result<History> {
        history::of(&self.table.log.commits, &self.state).await
    }

    async fn coarser_partitioning(&self, _: &str, _: u64) -> Result<Option<ProposedPartitioning>> {
        Ok(None)
    }

    fn metadata_cost(&self) -> MetadataCost {
        MetadataCost {
            cached_share: if self.was_cached && self.state.is_whole() { 1.0 } else { 0.0 },
            spare_manifests: (self.state.version - self.state.checkpoint.unwrap_or(0)).max(0) as u64,
        }
    }
}
