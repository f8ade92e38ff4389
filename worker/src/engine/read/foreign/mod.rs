//! Converts ORC and Avro files to Parquet with the same field ids, so that the rest of the engine reads one format.

mod avro;
mod orc;

use std::io::Write;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::{Field, FieldRef, Schema};
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::arrow::{ArrowWriter, PARQUET_FIELD_ID_META_KEY};
use parquet::basic::{Compression, ZstdLevel};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use sinter_common::parquet::guarded;
use sinter_common::{Error, Result};
use sinter_proto::FileFormat;

use crate::engine::attempt::ByteWindow;

/// Rows are decoded this many at a time.
const BATCH_ROWS: usize = 1024;

/// The rows of a file, and its fields with their ids.
type Opened = (Box<dyn Iterator<Item = Result<RecordBatch>>>, Vec<FieldRef>);

/// Builds the error for a sound file whose values Sinter could read otherwise than Iceberg's own readers do.
fn refused(reason: impl std::fmt::Display) -> Error {
    Error::unsupported(format!(
        "{reason}, which Sinter cannot convert (rewrite the file with the engine that reads it, or set \
         `write.format.default` to its format to have such files skipped)"
    ))
}

fn with_id(field: Field, id: Option<String>) -> FieldRef {
    Arc::new(
        field.with_metadata(id.map(|id| (PARQUET_FIELD_ID_META_KEY.to_owned(), id)).into_iter().collect()),
    )
}

/// Writes the rows of a whole file to `sink`, in their order. A row group ends when it takes `memory` bytes.
pub(super) fn convert(
    format: FileFormat,
    file: ByteWindow,
    memory: usize,
    sink: impl Write + Send,
) -> Result<()> {
    guarded(|| {
        let (batches, fields) = if format == FileFormat::Orc { orc::open(file)? } else { avro::open(file)? };
        let properties = WriterProperties::builder()
            .set_compression(Compression::ZSTD(ZstdLevel::default()))
            .set_statistics_enabled(EnabledStatistics::Chunk);
        let options =
            ArrowWriterOptions::new().with_properties(properties.build()).with_skip_arrow_metadata(true);
        let mut writer = ArrowWriter::try_new_with_options(sink, Arc::new(Schema::new(fields)), options)
            .map_err(Error::invalid)?;
        for batch in batches {
            writer.write(&batch?).map_err(Error::invalid)?;
            if writer.memory_size() > memory {
                writer.flush().map_err(Error::invalid)?;
            }
        }
        writer.close().map(drop).map_err(Error::invalid)
    })
}
