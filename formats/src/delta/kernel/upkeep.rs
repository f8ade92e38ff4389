//! The tombstones that a checkpoint holds, and the content of a new one.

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
use serde_json::json;
use sinter_common::Result;
use sinter_common::storage::Storage;

use super::{Row, deletion_vector, snapshot, with_engine};
use crate::delta::actions::Remove;
use crate::delta::state::State;

/// The features that decide how a checkpoint is laid out.
const SHAPING: [&str; 3] = ["timestampNtz", "v2Checkpoint", "variantType"];

/// Those of the newest checkpoint up to `version`, and of the commits between the two.
pub(in crate::delta) async fn tombstones(storage: &Storage, root: &str, version: i64) -> Result<Vec<Remove>> {
    let read = move |engine: &dyn Engine| {
        let mut found = Vec::new();
        for batch in
            snapshot(engine, Some(version))?.log_segment().read_actions(engine, LOG_REMOVE_SCHEMA.clone())?
        {
            let rows = StructArray::from(batch?.actions.try_into_record_batch()?);
            for row in (0..rows.len()).filter_map(|row| Row(&rows, row).inner("remove")) {
                let parts = row.string("path").zip(deletion_vector(row));
                let (path, deletion_vector) =
                    parts.ok_or_else(|| KernelError::generic("a `remove` action is malformed"))?;
                found.push(Remove {
                    size: None,
                    path,
                    deletion_vector,
                    deletion_timestamp: row.number("deletionTimestamp"),
                });
            }
        }
        Ok(found)
    };
    with_engine(storage, root, read).await
}

/// A checkpoint in one file.
pub(in crate::delta) struct Checkpoint {
    pub(in crate::delta) content: Bytes,
    pub(in crate::delta) actions: usize,
    pub(in crate::delta) adds: usize,
}

pub(in crate::delta) async fn checkpoint(storage: &Storage, state: &State) -> Result<Checkpoint> {
    let mapping = state.protocol.has_column_mapping().then_some("columnMapping");
    let features: Vec<_> =
        SHAPING.into_iter().filter(|feature| state.protocol.has(feature)).chain(mapping).collect();
    let version = state.version;
    with_engine(storage, &state.root, move |engine| write(engine, version, &features)).await
}

fn write(engine: &dyn Engine, version: i64, features: &[&str]) -> DeltaResult<Checkpoint> {
    // The kernel refuses tables whose rows it could not write, such as any with a legacy writer version
    // above 2. So it is told of fewer features. The checkpoint's own protocol is copied from the log.
    let real = snapshot(engine, Some(version))?;
    let protocol = json!({"minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": features, "writerFeatures": features});
    let (metadata, root) = (real.table_configuration().metadata().clone(), real.table_root().clone());
    let table =
        TableConfiguration::try_new(metadata, serde_json::from_value(protocol)?, root, real.version())?;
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
