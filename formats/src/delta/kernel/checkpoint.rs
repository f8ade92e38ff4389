//! Reads the tombstones of a checkpoint, and builds the content of a new checkpoint.

use std::sync::Arc;

use arrow_array::{Array, StructArray};
use bytes::Bytes;
use delta_kernel::actions::LOG_REMOVE_SCHEMA;
use delta_kernel::engine::arrow_data::EngineDataArrowExt;
use delta_kernel::table_configuration::TableConfiguration;
use delta_kernel::{DeltaResult, Engine, Error as KernelError, Snapshot};
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use serde_json::{Value as Json, json};
use sinter_common::storage::Storage;
use sinter_common::{Properties, Result, flag};

use super::{Row, deletion_vector, snapshot, with_engine};
use crate::delta::protocol::features::CLUSTERING;
use crate::delta::protocol::interval::{FILE_RETENTION, TRANSACTION_RETENTION};
use crate::delta::protocol::{Remove, TableState, interval};

/// The features that decide how a checkpoint is laid out.
const LAYOUT_FEATURES: [&str; 3] = ["timestampNtz", "v2Checkpoint", "variantType"];
const STATS_AS_JSON: &str = "delta.checkpoint.writeStatsAsJson";
const STATS_AS_STRUCT: &str = "delta.checkpoint.writeStatsAsStruct";

/// Reads the tombstones in the newest checkpoint up to `version`, and in the commits between the two.
pub(crate) async fn tombstones(storage: &Storage, root: &str, version: i64) -> Result<Vec<Remove>> {
    let read = move |engine: &dyn Engine| {
        let mut found = Vec::new();
        let (snapshot, _) = snapshot::open(engine, Some(version))?;
        for batch in snapshot.log_segment().read_actions(engine, LOG_REMOVE_SCHEMA.clone())? {
            let rows = StructArray::from(batch?.actions.try_into_record_batch()?);
            for row in Row::all(&rows).filter_map(|row| row.inner("remove")) {
                let malformed = || KernelError::generic("a `remove` action is malformed");
                let path = row.string("path").ok_or_else(malformed)?;
                let deletion_vector = deletion_vector(row).ok_or_else(malformed)?;
                let deletion_timestamp = row.number("deletionTimestamp");
                found.push(Remove {
                    path,
                    deletion_vector,
                    deletion_timestamp,
                    data_change: None,
                    size: None,
                });
            }
        }
        Ok(found)
    };
    with_engine(storage, root, read).await
}

pub(crate) struct Checkpoint {
    pub(crate) content: Bytes,
    pub(crate) actions: usize,
    pub(crate) adds: usize,
}

/// With `tombstones_since_ms`, the checkpoint has no older tombstones, whatever the table's retention is.
pub(crate) async fn checkpoint(
    storage: &Storage,
    state: &TableState,
    tombstones_since_ms: Option<i64>,
) -> Result<Checkpoint> {
    let mapping = state.protocol.has_column_mapping().then_some("columnMapping");
    let features: Vec<_> =
        LAYOUT_FEATURES.into_iter().filter(|feature| state.protocol.has(feature)).chain(mapping).collect();
    // Clustering columns have statistics even where the table indexes others.
    let clustering =
        if state.clustering_columns.is_empty() { &[][..] } else { &[CLUSTERING, "domainMetadata"] };
    let all_features = [&features[..], clustering].concat();
    let protocol = json!({
        "minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": features, "writerFeatures": all_features,
    });
    let mut properties = normalized(&state.metadata.configuration)?;
    if let Some(since_ms) = tombstones_since_ms {
        let kept_ms = (sinter_common::now_ms() - since_ms).max(0);
        properties.insert(FILE_RETENTION.to_owned(), format!("interval {kept_ms} milliseconds"));
    }
    let (version, properties) = (state.version, json!(properties));
    with_engine(storage, &state.root, move |engine| write(engine, version, protocol, properties)).await
}

/// Respells properties so that the kernel reads them as Spark does. The kernel silently uses its default for a
/// spelling that it does not know, and would then drop tombstones or statistics.
fn normalized(properties: &Properties) -> Result<Properties> {
    let mut normalized = properties.clone();
    for key in [FILE_RETENTION, TRANSACTION_RETENTION] {
        if let Some(ms) = interval::property_ms(properties, key)? {
            normalized.insert(key.to_owned(), format!("interval {ms} milliseconds"));
        }
    }
    let as_json = flag(properties, STATS_AS_JSON)?.unwrap_or(true);
    let as_struct = flag(properties, STATS_AS_STRUCT)?.unwrap_or(!as_json);
    normalized.insert(STATS_AS_JSON.to_owned(), as_json.to_string());
    normalized.insert(STATS_AS_STRUCT.to_owned(), as_struct.to_string());
    Ok(normalized)
}

fn write(engine: &dyn Engine, version: i64, protocol: Json, properties: Json) -> DeltaResult<Checkpoint> {
    // The kernel refuses tables whose rows it could not write, such as any with a legacy writer version
    // above 2. So it is told of fewer features. The checkpoint's own protocol and metadata are copied
    // from the log.
    let (real, _) = snapshot::open(engine, Some(version))?;
    let mut metadata = serde_json::to_value(real.table_configuration().metadata())?;
    metadata["configuration"] = properties;
    let (metadata, protocol) = (serde_json::from_value(metadata)?, serde_json::from_value(protocol)?);
    let table = TableConfiguration::try_new(metadata, protocol, real.table_root().clone(), real.version())?;
    let writer =
        Arc::new(Snapshot::new(real.log_segment().clone(), table)?).create_checkpoint_writer(engine)?;

    let (mut file, mut actions, mut adds) = (None, 0, 0);
    for batch in writer.checkpoint_data(engine)? {
        let batch = batch?.apply_selection_vector()?.try_into_record_batch()?;
        let properties = WriterProperties::builder().set_compression(Compression::SNAPPY);
        let file = match &mut file {
            Some(file) => file,
            None => file.insert(ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties.build()))?),
        };
        file.write(&batch)?;
        actions += batch.num_rows();
        adds += batch.column_by_name("add").map_or(0, |column| column.len() - column.null_count());
    }
    let content = file.ok_or_else(|| KernelError::generic("the log has no actions"))?.into_inner()?.into();
    Ok(Checkpoint { content, actions, adds })
}
