//! The actions of the log, as plain data.

use std::collections::BTreeMap;
use std::str::FromStr;

use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value as Json;
use sinter_common::Properties;

/// An action's tags, or its partition values by physical column name.
pub(crate) type StringMap = BTreeMap<String, Option<String>>;

/// One line of a commit.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Action {
    pub(crate) add: Option<Add>,
    pub(crate) remove: Option<Remove>,
    pub(crate) cdc: Option<ChangeFile>,
    pub(crate) meta_data: Option<IgnoredAny>,
    pub(crate) protocol: Option<IgnoredAny>,
    pub(crate) domain_metadata: Option<DomainMetadata>,
    pub(crate) commit_info: Option<CommitInfo>,
    pub(crate) txn: Option<Json>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Add {
    /// The file's URI, as the log spells it.
    pub(crate) path: String,
    #[serde(default, deserialize_with = "or_default")]
    pub(crate) partition_values: StringMap,
    pub(crate) size: u64,
    pub(crate) modification_time: i64,
    pub(crate) data_change: bool,
    pub(crate) stats: Option<String>,
    #[serde(default, deserialize_with = "or_default")]
    pub(crate) tags: StringMap,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) deletion_vector: Option<DvDescriptor>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) base_row_id: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) default_row_commit_version: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) clustering_provider: Option<String>,
    /// When a statement such as `MERGE` added the file or deleted rows from it, if that is known.
    #[serde(skip)]
    pub(crate) changed_ms: Option<i64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Remove {
    pub(crate) path: String,
    pub(crate) deletion_vector: Option<DvDescriptor>,
    pub(crate) deletion_timestamp: Option<i64>,
    pub(crate) data_change: Option<bool>,
    pub(crate) size: Option<u64>,
}

#[derive(Deserialize)]
pub(crate) struct ChangeFile {
    pub(crate) path: String,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct DvDescriptor {
    pub(crate) storage_type: String,
    pub(crate) path_or_inline_dv: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) offset: Option<u64>,
    pub(crate) size_in_bytes: u64,
    pub(crate) cardinality: u64,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Metadata {
    pub(crate) id: String,
    pub(crate) format: Format,
    pub(crate) schema_string: String,
    pub(crate) partition_columns: Vec<String>,
    pub(crate) configuration: Properties,
}

#[derive(Clone, Debug, Default, Deserialize)]
pub(crate) struct Format {
    pub(crate) provider: String,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Protocol {
    pub(crate) min_reader_version: u32,
    pub(crate) min_writer_version: u32,
    #[serde(default, deserialize_with = "or_default")]
    pub(crate) reader_features: Vec<String>,
    #[serde(default, deserialize_with = "or_default")]
    pub(crate) writer_features: Vec<String>,
}

#[derive(Deserialize, Serialize)]
pub(crate) struct DomainMetadata {
    pub(crate) domain: String,
    pub(crate) configuration: String,
    pub(crate) removed: bool,
}

/// The tags on an output's `add`: the size that its job aimed for, and the version that added it.
pub(crate) const TARGET_SIZE_TAG: &str = "sinter.targetSize";
pub(crate) const VERSION_TAG: &str = "sinter.version";
/// Spark's `REORG` takes a file without this tag to be unfit for Iceberg's readers.
pub(crate) const ICEBERG_COMPAT_TAG: &str = "ICEBERG_COMPAT_VERSION";
pub(crate) const CLUSTERING_DOMAIN: &str = "delta.clustering";
pub(crate) const ROW_TRACKING_DOMAIN: &str = "delta.rowTracking";

/// The configuration of [`ROW_TRACKING_DOMAIN`].
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct RowTracking {
    pub(crate) row_id_high_water_mark: i64,
}

/// The `commitInfo` action. Writers may put any JSON here, so most fields have no fixed type.
#[derive(Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct CommitInfo {
    pub(crate) in_commit_timestamp: Option<i64>,
    timestamp: Json,
    operation: Json,
    operation_metrics: Json,
    is_blind_append: Json,
    engine_info: Json,
    sinter: Option<IgnoredAny>,
}

impl Action {
    pub(crate) fn is_by_spark(&self) -> bool {
        let engine = self.commit_info.as_ref().and_then(|info| info.engine_info.as_str());
        engine.is_some_and(|engine| engine.starts_with("Apache-Spark"))
    }

    /// Returns the time of a commit, from its `commitInfo` or else from its file actions.
    pub(crate) fn time_of(commit: &[Self]) -> Option<i64> {
        let stated = commit.iter().find_map(|action| action.commit_info.as_ref()?.ms());
        let removed = commit.iter().filter_map(|action| action.remove.as_ref()?.deletion_timestamp);
        let written = commit.iter().filter_map(|action| Some(action.add.as_ref()?.modification_time));
        stated.or_else(|| removed.chain(written).max())
    }
}

impl CommitInfo {
    /// Spark writes its metrics as strings, and delta-rs as numbers.
    fn metric(&self, name: &str) -> Option<u64> {
        let value = &self.operation_metrics[name];
        value.as_u64().or_else(|| value.as_str()?.parse().ok())
    }

    /// Returns lower bounds for the numbers of files that the commit added and removed.
    pub(crate) fn file_counts(&self) -> (u64, u64) {
        let names: &[[&str; 2]] = match self.operation.as_str() {
            Some("OPTIMIZE") => &[["numAddedFiles", "numRemovedFiles"], ["numFilesAdded", "numFilesRemoved"]],
            Some("DELETE" | "FSCK") if self.sinter.is_some() => &[["numAddedFiles", "numRemovedFiles"]],
            Some("WRITE") => &[["num_added_files", "num_removed_files"]],
            _ => &[],
        };
        let count = |side: usize| names.iter().find_map(|pair| self.metric(pair[side])).unwrap_or(0);
        (count(0), count(1))
    }

    /// Returns the number of rows written, if the commit is a blind append by Spark.
    pub(crate) fn appended_rows(&self) -> Option<u64> {
        let is_write = matches!(self.operation.as_str(), Some("WRITE" | "STREAMING UPDATE"));
        if is_write && self.is_blind_append == true { self.metric("numOutputRows") } else { None }
    }

    pub(crate) fn ms(&self) -> Option<i64> {
        self.in_commit_timestamp.or(self.timestamp.as_i64())
    }

    /// Returns the commit's time, if the commit is a statement that depends on the files that it read.
    pub(crate) fn row_change_ms(&self) -> Option<i64> {
        let changes_rows = matches!(self.operation.as_str(), Some("MERGE" | "UPDATE" | "DELETE"));
        if changes_rows && self.sinter.is_none() { self.timestamp.as_i64() } else { None }
    }

    pub(crate) fn is_restore(&self) -> bool {
        self.operation == "RESTORE"
    }

    /// Returns the engine's name, if the commit is a compaction that Sinter did not make.
    pub(crate) fn other_compactor(&self) -> Option<&str> {
        let is_other = self.operation == "OPTIMIZE" && self.sinter.is_none();
        is_other.then(|| self.engine_info.as_str().unwrap_or("an unnamed engine"))
    }
}

fn or_default<'de, D: Deserializer<'de>, T: Default + Deserialize<'de>>(from: D) -> Result<T, D::Error> {
    Option::deserialize(from).map(Option::unwrap_or_default)
}

/// Returns the id of a deletion vector. A file's path and this id together identify it in the log.
pub(crate) fn vector_id(vector: &Option<DvDescriptor>) -> Option<(&str, &str, Option<u64>)> {
    vector.as_ref().map(|vector| (&vector.storage_type[..], &vector.path_or_inline_dv[..], vector.offset))
}

impl Add {
    /// Whether this action deletes rows by giving the file a new deletion vector.
    pub(crate) fn deletes_rows(&self) -> bool {
        self.data_change && self.deletion_vector.is_some()
    }

    pub(crate) fn tag<T: FromStr>(&self, key: &str) -> Option<T> {
        self.tags.get(key)?.as_ref()?.parse().ok()
    }

    pub(crate) fn partition_value(&self, physical_name: &str) -> Option<&str> {
        self.partition_values.get(physical_name)?.as_deref().filter(|value| !value.is_empty())
    }
}
