//! Checks footers and page indexes before the `parquet` crate allocates the memory that they ask for.

mod field_types;

use std::borrow::Cow;
use std::ops::Range;

use bytes::Bytes;
use field_types::without_mistyped;
use parquet::file::metadata::{
    ColumnChunkMetaData, FileMetaData, PageIndexPolicy, ParquetMetaData, ParquetMetaDataOptions,
    ParquetMetaDataReader, RowGroupMetaData,
};
use parquet::schema::types::SchemaDescPtr;

use super::thrift::{LIST, STRUCT, Thrift};
use super::{guarded, invalid_file};
use crate::units::{MIB, format_size};
use crate::{Error, Result};

/// The largest size of a footer, or of the page indexes before it.
pub const MAX_FOOTER_BYTES: u64 = 256 * MIB;
/// The deepest that a file's schema may nest. A list or a map counts twice.
pub const MAX_NESTING: usize = 128;
/// The remedy for an undamaged file that contradicts the table's metadata.
pub const TRUST_FILES_REMEDY: &str = "some writers record wrong figures, but a file that was replaced looks the \
    same; if the files are as their writer left them, run `sinter compact --trust-files`, which rewrites what they \
    hold and records the right figures";
const NOT_PARQUET: &str = "it does not end like a Parquet file, so it is truncated or of another format";
/// The trailer holds the footer's length and the closing magic number.
const TRAILER_BYTES: usize = 8;
/// The header of a dictionary page is never longer than this.
const DICTIONARY_HEADER_BYTES: i64 = 100;

/// Returns how many bytes at the end of the file hold the footer and its trailer.
pub fn length(tail: &[u8], file_size: u64) -> Result<u64> {
    let length = match tail.last_chunk::<TRAILER_BYTES>() {
        Some(&[a, b, c, d, b'P', b'A', b'R', b'1']) => u64::from(u32::from_le_bytes([a, b, c, d])),
        Some([.., b'P', b'A', b'R', b'E']) => return Err(encrypted()),
        _ => return Err(Error::invalid(NOT_PARQUET)),
    };
    if length > MAX_FOOTER_BYTES {
        let error = if length < file_size { Error::unsupported } else { Error::invalid };
        let (length, limit) = (format_size(length), format_size(MAX_FOOTER_BYTES));
        return Err(error(format!("its footer takes {length}, and the limit is {limit}")));
    }
    if length + TRAILER_BYTES as u64 > file_size {
        return Err(Error::invalid("its footer is longer than the file"));
    }
    Ok(length + TRAILER_BYTES as u64)
}

fn encrypted() -> Error {
    Error::unsupported("it is encrypted, which Sinter cannot read")
}

/// Whether no reader could parse the footer, whatever its limits. `tail` is as for [`Footer::vet`].
pub fn is_garbled(tail: &[u8], file_size: u64) -> bool {
    let Some((rest, &[a, b, c, d, b'P', b'A', b'R', b'1'])) = tail.split_last_chunk() else { return false };
    let length = u32::from_le_bytes([a, b, c, d]) as usize;
    match rest.len().checked_sub(length) {
        Some(start) => Thrift::new(&rest[start..]).skip(STRUCT).is_err(),
        None => (length + TRAILER_BYTES) as u64 > file_size,
    }
}

/// A footer whose structure is sound and within the limits.
pub struct Footer<'a> {
    bytes: Cow<'a, [u8]>,
    schema_bytes: &'a [u8],
    /// The offset of the footer in the file.
    start: u64,
}

impl<'a> Footer<'a> {
    /// Checks the footer in `tail`, which must hold at least the last [`length`] bytes of the file.
    pub fn vet(tail: &'a [u8], file_size: u64) -> Result<Self> {
        let length = length(tail, file_size)?;
        let bytes = &tail[tail.len() - length as usize..tail.len() - TRAILER_BYTES];
        let mut schema = 0..0;
        Thrift::new(bytes).fields(|thrift, id, kind| {
            // Field 8 is `encryption_algorithm`, which a plain-text footer has if columns are encrypted.
            if id == 8 {
                return Err(encrypted());
            }
            if (id, kind) != (2, LIST) {
                return thrift.skip(kind);
            }
            if !schema.is_empty() {
                return Err(Error::invalid("its footer has two schemas"));
            }
            let start = thrift.position();
            check_schema(thrift)?;
            schema = start..thrift.position();
            Ok(())
        })?;
        let cleaned = without_mistyped(bytes, &schema)?;
        Ok(Self { bytes: cleaned, schema_bytes: &bytes[schema], start: file_size - length })
    }

    /// Files with equal bytes here have the same schema.
    pub fn schema_bytes(&self) -> &'a [u8] {
        self.schema_bytes
    }

    pub fn schema(&self) -> Result<SchemaDescPtr> {
        guarded(|| ParquetMetaDataReader::decode_schema(&self.bytes).map_err(invalid_file))
    }

    /// Decodes the metadata. `schema` is that of this file, or of one with equal schema bytes.
    pub fn decode(&self, schema: SchemaDescPtr) -> Result<ParquetMetaData> {
        let options = ParquetMetaDataOptions::new().with_schema(schema);
        guarded(|| {
            let metadata = ParquetMetaDataReader::decode_metadata_with_options(&self.bytes, Some(&options));
            let metadata = metadata.map_err(invalid_file)?;
            let is_undercounted = metadata.file_metadata().created_by().is_some_and(undercounts_chunks);
            if is_undercounted { with_longer_chunks(metadata, self.start as i64) } else { Ok(metadata) }
        })
    }
}

/// Whether Hive and Spark take the file for one of Parquet's Java writer, which decides the time
/// zone that they read its INT96 times in.
pub fn has_java_writer(file: &FileMetaData) -> bool {
    file.created_by().is_some_and(|writer| writer.starts_with("parquet-mr"))
}

/// Before version 1.2.9, Parquet's Java writer left a dictionary page's header out of its chunk's size.
fn undercounts_chunks(writer: &str) -> bool {
    let Some(rest) = writer.strip_prefix("parquet-mr") else { return false };
    let version = rest.strip_prefix(" version ").unwrap_or_default().split(['.', ' ', '-']);
    version.map_while(|number| number.parse::<u32>().ok()).lt([1, 2, 9])
}

/// Gives each chunk room for one more header. The chunks then overlap, which does no harm, because readers
/// stop at the page that completes a chunk's values.
fn with_longer_chunks(metadata: ParquetMetaData, footer_start: i64) -> Result<ParquetMetaData> {
    let mut builder = metadata.into_builder();
    let mut row_groups = builder.take_row_groups();
    for chunk in row_groups.iter_mut().flat_map(RowGroupMetaData::columns_mut) {
        let Ok(range) = chunk_range(chunk) else { continue };
        let room = footer_start.saturating_sub(range.end as i64).clamp(0, DICTIONARY_HEADER_BYTES);
        let longer = chunk.clone().into_builder().set_total_compressed_size(chunk.compressed_size() + room);
        *chunk = longer.build().map_err(invalid_file)?;
    }
    Ok(builder.set_row_groups(row_groups).build())
}

/// Returns the rows in all row groups, or `None` if a count is negative or the sum overflows.
pub fn rows(metadata: &ParquetMetaData) -> Option<u64> {
    let mut counts = metadata.row_groups().iter().map(RowGroupMetaData::num_rows);
    counts.try_fold(0_u64, |sum, rows| sum.checked_add(rows.try_into().ok()?))
}

/// The schema is a flat list of elements that count their children.
fn check_schema(thrift: &mut Thrift<'_>) -> Result<()> {
    let mut children_left: Vec<usize> = Vec::new();
    for _ in 0..thrift.list()?.0 {
        let mut children = 0;
        thrift.fields(|thrift, id, kind| {
            if id == 5 { thrift.count().map(|count| children = count) } else { thrift.skip(kind) }
        })?;
        if let Some(left) = children_left.last_mut() {
            *left -= 1;
        }
        children_left.push(children);
        if children_left.len() > MAX_NESTING + 1 {
            return Err(Error::unsupported(format!(
                "its schema nests deeper than the limit of {MAX_NESTING} levels"
            )));
        }
        while children_left.last() == Some(&0) {
            children_left.pop();
        }
    }
    if children_left.is_empty() { Ok(()) } else { Err(Error::invalid("its schema is incomplete")) }
}

pub fn chunk_range(chunk: &ColumnChunkMetaData) -> Result<Range<u64>> {
    // Some writers put 0 for an offset that they have no page for.
    let offsets = [chunk.dictionary_page_offset().unwrap_or(0), chunk.data_page_offset()];
    let start = offsets.into_iter().filter(|offset| *offset > 0).min().unwrap_or(0);
    match start.checked_add(chunk.compressed_size()) {
        Some(end) if end >= start && chunk.file_path().is_none() => Ok(start as u64..end as u64),
        _ => Err(Error::invalid("its footer places a column outside the file")),
    }
}

pub fn row_group_range(row_group: &RowGroupMetaData) -> Result<Range<u64>> {
    let ranges = row_group.columns().iter().map(chunk_range).collect::<Result<Vec<_>>>()?;
    Ok(ranges.into_iter().reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or(0..0))
}

fn index_ranges(metadata: &ParquetMetaData) -> impl Iterator<Item = Range<u64>> {
    let range = |offset: Option<i64>, length: Option<i32>| {
        let start = u64::try_from(offset?).ok()?;
        Some(start..start + u64::try_from(length?).ok()?)
    };
    let chunks = metadata.row_groups().iter().flat_map(RowGroupMetaData::columns);
    chunks.flat_map(move |chunk| {
        let column_index = range(chunk.column_index_offset(), chunk.column_index_length());
        column_index.into_iter().chain(range(chunk.offset_index_offset(), chunk.offset_index_length()))
    })
}

/// Returns the offset of the page indexes, if the file has any and they are within the size limit.
pub fn index_start(metadata: &ParquetMetaData, file_size: u64) -> Option<u64> {
    let start = index_ranges(metadata).map(|range| range.start).min()?;
    (file_size.checked_sub(start)? <= 2 * MAX_FOOTER_BYTES).then_some(start)
}

/// Adds the page indexes to `metadata`. `tail` must reach back to [`index_start`].
pub fn with_indexes(metadata: ParquetMetaData, tail: &Bytes, file_size: u64) -> Result<ParquetMetaData> {
    let base = file_size - tail.len() as u64;
    for range in index_ranges(&metadata) {
        let start = range.start.checked_sub(base);
        let index = start.and_then(|start| tail.get(start as usize..(range.end - base) as usize));
        let index = index.ok_or_else(|| Error::invalid("its page index lies outside the file"))?;
        Thrift::new(index).skip(STRUCT)?;
    }
    guarded(|| {
        let mut reader = ParquetMetaDataReader::new_with_metadata(metadata)
            .with_page_index_policy(PageIndexPolicy::Optional);
        reader.read_page_indexes_sized(tail, file_size).and_then(|()| reader.finish()).map_err(invalid_file)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_early_releases_of_the_java_writer_undercount_chunks() {
        for early in
            ["parquet-mr", "parquet-mr version 1.2.8 (build 1a2b)", "parquet-mr version 1.0.0-SNAPSHOT"]
        {
            assert!(undercounts_chunks(early), "{early}");
        }
        for other in
            ["parquet-mr version 1.2.9", "parquet-mr version 1.13.1 (build 1a2b)", "impala version 1.0"]
        {
            assert!(!undercounts_chunks(other), "{other}");
        }
    }
}
