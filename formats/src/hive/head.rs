//! A table's partitions and their files, as one pass over the catalog and the folders found them.

use std::collections::HashSet;
use std::sync::Arc;

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};
use sinter_common::units::MIB;
use sinter_common::{Properties, Result};
use sinter_proto::Totals;

use super::partition::{NoteIndex, Partition};
use super::switch_note::SwitchNote;
use super::{TableContext, commit, plan, refusals};
use crate::api::{
    Activity, Diagnostics, Head, History, MetadataCost, PartitionHandling, Preparation, Proposal,
    ProposedPartitioning, Setting, Survey, SurveyScope, TableSettings,
};
use crate::catalog::HiveTableRecord;
use crate::commit::CommitRetries;
use crate::detect::{self, Format};
use crate::shared::settings;

pub(super) const PARTITIONS_AT_ONCE: usize = 16;

pub(super) struct HiveHead {
    pub(super) table: Arc<TableContext>,
    record: HiveTableRecord,
    /// These are sorted by their labels.
    pub(super) partitions: Vec<Partition>,
    /// The ids of the switches whose old files an expiry has deleted, or has begun to.
    pub(super) expired: HashSet<i64>,
    /// The format whose metadata is in the table's folder, and decides which files there are live.
    owner: Option<Format>,
}

impl HiveHead {
    pub(super) async fn load(table: &Arc<TableContext>) -> Result<Self> {
        let record = table.record().await?;
        let records = table.catalog()?.partitions(&table.name).await?;
        // A note is written before its folder is switched to, so the notes are read after the catalog.
        let notes = SwitchNote::read_all(table).await?;
        let notes = NoteIndex::new(table, &notes, table.sinter_folder().expired_snapshots().await?)?;
        let loads = Vec::from_iter(
            records.into_iter().map(|own| Partition::load(table, &record.partition_keys, own, &notes)),
        );
        let mut partitions: Vec<_> = stream::iter(loads).buffered(PARTITIONS_AT_ONCE).try_collect().await?;
        partitions.sort_by(|a, b| a.label.cmp(&b.label));
        let owner = detect::marks(&table.storage, &table.location, &Format::ALL).await?.pop();
        Ok(Self { table: table.clone(), record, partitions, expired: notes.expired, owner })
    }

    pub(super) fn partition(&self, label: &str) -> Option<&Partition> {
        Some(&self.partitions[self.partitions.binary_search_by(|own| own.label[..].cmp(label)).ok()?])
    }

    /// Lists the switches that led to the partitions' current folders.
    pub(super) fn switches(&self) -> impl Iterator<Item = &SwitchNote> {
        self.partitions.iter().flat_map(|partition| &partition.switches)
    }

    pub(super) fn digest(&self) -> u64 {
        let settings = twox_hash::XxHash3_64::oneshot(format!("{:?}", self.record.parameters).as_bytes());
        self.partitions.iter().map(Partition::digest).fold(settings, u64::wrapping_add)
    }

    /// Refuses a table whose files are not simply those in its partitions' folders.
    pub(super) fn check_plain(&self) -> Result<()> {
        settings::check_enabled(&self.record.parameters)?;
        let Some(owner) = self.owner else { return Ok(()) };
        Err(refusals::refusal(format!(
            "its folder is {owner}, whose writers go by path; name that folder instead"
        )))
    }
}

#[async_trait]
impl Head for HiveHead {
    fn snapshot(&self) -> Option<i64> {
        self.switches().map(|note| note.at_ms).max()
    }

    fn totals(&self) -> Totals {
        let files = || self.partitions.iter().flat_map(Partition::files);
        Totals {
            data_files: files().count() as u64,
            data_bytes: files().map(|(_, file)| file.size).sum(),
            delete_files: 0,
        }
    }

    fn properties(&self) -> Properties {
        self.record.parameters.clone()
    }

    fn settings(&self) -> TableSettings {
        TableSettings {
            target_size: Ok(Setting {
                name: "target-size".to_owned(),
                value: 512 * MIB,
                source: "default".to_owned(),
            }),
            min_input_files: 2,
            delete_ratio: 1.0,
            retries: Ok(CommitRetries::default()),
            writer: Ok(vec![settings::codec_of_inputs()]),
            sort_order: Ok(None),
            can_roll_back: true,
            has_log_files: false,
            partitioning: PartitionHandling::Relocating,
        }
    }

    fn column_paths(&self, columns: &[String]) -> Result<Vec<Vec<String>>> {
        settings::column_paths(columns)
    }

    fn check_supported(&self) -> Result<()> {
        self.check_writable()
    }

    fn check_writable(&self) -> Result<()> {
        refusals::check(&self.record)?;
        self.check_plain()?;
        self.partitions.iter().try_for_each(Partition::check_not_overwritten)
    }

    async fn data_files(&self) -> Result<Vec<String>> {
        let paths = self
            .partitions
            .iter()
            .flat_map(|own| own.current.files.keys().map(|name| format!("{}/{name}", own.folder())));
        Ok(paths.collect())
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

#[async_trait]
impl Diagnostics for HiveHead {
    async fn activity(&self) -> Result<Activity> {
        Ok(Activity::default())
    }

    async fn history(&self) -> Result<History> {
        Ok(History { format: "Parquet in a metastore".to_owned(), ..History::default() })
    }

    async fn coarser_partitioning(&self, _: &str, _: u64) -> Result<Option<ProposedPartitioning>> {
        Ok(None)
    }

    fn metadata_cost(&self) -> MetadataCost {
        MetadataCost::default()
    }
}
