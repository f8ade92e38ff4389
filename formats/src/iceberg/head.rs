use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use sinter_common::{Properties, Result};
use sinter_proto::Totals;

use super::manifest::{Entry, Manifest};
use super::table::IcebergHead;
use super::{commit, model, plan};
use crate::api::{
    Diagnostics, Head, PartitionHandling, Preparation, Proposal, Survey, SurveyScope, TableSettings,
};
use crate::shared::settings;

#[async_trait]
impl Head for IcebergHead {
    fn snapshot(&self) -> Option<i64> {
        self.tip.as_ref().map(|tip| tip.id)
    }

    fn totals(&self) -> Totals {
        self.count().0
    }

    fn properties(&self) -> Properties {
        self.metadata().properties.clone()
    }

    fn column_paths(&self, columns: &[String]) -> Result<Vec<Vec<String>>> {
        let schema = self.metadata().schema();
        let ids = schema.json["identifier-field-ids"].as_array().into_iter().flatten();
        let paths = ids.filter_map(|id| schema.path_to(id.as_i64()? as i32));
        let names: Vec<_> = paths.map(|path| path.iter().map(|field| field.name.clone()).collect()).collect();
        if columns.is_empty() && !names.is_empty() { Ok(names) } else { settings::column_paths(columns) }
    }

    async fn data_files(&self) -> Result<Vec<String>> {
        let list = |paths: &Mutex<Vec<_>>, entries: &[Arc<Entry>]| {
            paths.lock().extend(entries.iter().map(|entry| entry.file.path.clone()));
            Ok(())
        };
        let mut paths = self.reader.fold(self.data_manifests().cloned().collect(), list).await?;
        paths.sort_unstable();
        Ok(paths)
    }

    fn settings(&self) -> TableSettings {
        let metadata = self.metadata();
        // The first commit after an upgrade to version 3 gives the rows ids, which its inputs then lack.
        let lacks_row_ids = |manifest: &Arc<Manifest>| {
            manifest.facts().map_or(manifest.listed().first_row_id.is_none(), |facts| facts.lacks_row_ids)
        };
        let gives_row_ids = metadata.version >= 3 && self.data_manifests().any(lacks_row_ids);
        TableSettings {
            target_size: model::target_file_size(&metadata.properties),
            min_input_files: 5,
            delete_ratio: 0.3,
            retries: model::commit_retries(metadata),
            writer: model::describe_writer(metadata),
            sort_order: plan::declared_order(metadata),
            can_roll_back: !gives_row_ids && !self.table.hides_history(&self.loaded),
            has_log_files: false,
            partitioning: PartitionHandling::Evolving,
        }
    }

    fn check_supported(&self) -> Result<()> {
        Ok(())
    }

    fn check_writable(&self) -> Result<()> {
        self.table.check_writable(&self.loaded)
    }

    async fn survey<'a>(&'a self, scope: SurveyScope<'_>) -> Result<Survey<'a>> {
        plan::survey(self, scope).await
    }

    async fn prepare(&self, proposal: Proposal<'_>) -> Result<Preparation> {
        self.check_writable()?;
        commit::prepare(self, proposal).await
    }

    fn inventory(&self) -> &dyn crate::api::Inventory {
        self
    }

    fn diagnostics(&self) -> Option<&dyn Diagnostics> {
        Some(self)
    }
}
