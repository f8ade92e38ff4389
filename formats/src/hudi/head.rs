//! A table as one reading of its timeline and folders shows it.

use std::sync::Arc;

use async_trait::async_trait;
use sinter_common::units::MIB;
use sinter_common::{Properties, Result};
use sinter_proto::Totals;

use super::metadata_table::MetadataTable;
use super::plan;
use super::table::{TableContext, TableState, history, indexes, listing};
use super::table_service::{clock, lock, prepare};
use crate::api::{
    Activity, Diagnostics, Head, History, MetadataCost, PartitionHandling, Preparation, Proposal,
    ProposedPartitioning, Survey, SurveyScope, TableSettings,
};
use crate::commit::CommitRetries;
use crate::shared::settings;

pub(super) struct HudiHead {
    pub(super) table: Arc<TableContext>,
    pub(super) state: TableState,
}

impl HudiHead {
    /// Takes the files from the metadata table if there is one, as Hudi's readers do.
    pub(super) async fn load(table: &Arc<TableContext>) -> Result<Self> {
        let state = TableState::without_files(table).await?;
        let files = match MetadataTable::find(table)
            .await?
            .filter(|_| state.config.indexes().contains(&indexes::FILES))
        {
            Some(metadata_table) => metadata_table.list_files(&state).await?,
            None => listing::list_all(table).await?,
        };
        Ok(Self { table: table.clone(), state: state.with_files(table, files).await? })
    }
}

#[async_trait]
impl Head for HudiHead {
    fn snapshot(&self) -> Option<i64> {
        self.state.snapshot()
    }

    fn totals(&self) -> Totals {
        self.state.totals()
    }

    fn properties(&self) -> Properties {
        self.state.config.properties.clone()
    }

    fn column_paths(&self, columns: &[String]) -> Result<Vec<Vec<String>>> {
        let own = self.state.config.list("hoodie.table.recordkey.fields");
        let own: Vec<_> = own.into_iter().map(str::to_owned).collect();
        settings::column_paths(if columns.is_empty() { &own } else { columns })
    }

    async fn data_files(&self) -> Result<Vec<String>> {
        Ok(self.state.files().map(|(partition, file)| self.table.url(partition, &file.name)).collect())
    }

    fn check_supported(&self) -> Result<()> {
        self.state.check_supported(self.state.main_service())
    }

    fn check_writable(&self) -> Result<()> {
        self.check_supported()?;
        settings::check_enabled(&self.state.config.properties)?;
        lock::check_declared(&self.table)?;
        self.state.check_committable(self.state.main_service())?;
        clock::next(&self.table, &self.state).map(drop)
    }

    fn settings(&self) -> TableSettings {
        let size_key = "hoodie.clustering.plan.strategy.target.file.max.bytes";
        TableSettings {
            target_size: settings::size(&self.state.config.properties, "target-size", size_key, 1024 * MIB),
            min_input_files: 2,
            delete_ratio: 1.0,
            retries: Ok(CommitRetries::default()),
            writer: Ok(vec![settings::codec_of_inputs()]),
            sort_order: Ok(None),
            can_roll_back: !self.table.terms.storage_lock,
            has_log_files: self.state.totals().delete_files > 0,
            partitioning: PartitionHandling::Fixed,
        }
    }

    async fn survey<'a>(&'a self, scope: SurveyScope<'_>) -> Result<Survey<'a>> {
        plan::survey(&self.table, &self.state, scope).await
    }

    async fn prepare(&self, proposal: Proposal<'_>) -> Result<Preparation> {
        self.check_writable()?;
        prepare::prepare(&self.table, &self.state, proposal).await
    }

    fn inventory(&self) -> &dyn crate::api::Inventory {
        self
    }

    fn diagnostics(&self) -> Option<&dyn Diagnostics> {
        Some(self)
    }
}

#[async_trait]
impl Diagnostics for HudiHead {
    async fn activity(&self) -> Result<Activity> {
        history::activity(&self.table, &self.state).await
    }

    async fn history(&self) -> Result<History> {
        history::of(&self.table, &self.state).await
    }

    async fn coarser_partitioning(&self, _: &str, _: u64) -> Result<Option<ProposedPartitioning>> {
        Ok(None)
    }

    fn metadata_cost(&self) -> MetadataCost {
        MetadataCost::default()
    }
}
