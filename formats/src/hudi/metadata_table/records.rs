//! The keys and the Avro records of the indexes.
//!
//! Each release of Hudi has added fields, so records are written with the schema that the table's writers use.

use bytes::Bytes;
use serde_json::{Value as Json, json};
use sinter_common::avro::{Decoder, Encoder};
use sinter_common::hudi::index_keys;
use sinter_proto::{IndexKind, IndexLayout};

use super::column_stats::{Bound, ColumnStats, ValueType};
use crate::hudi::table::META_COLUMNS;

pub(super) const ALL_PARTITIONS: &str = "__all_partitions__";
/// These five are the values of a record's field `type`.
const PARTITIONS: i64 = 1;
const FILES: i64 = 2;
const COLUMN_STATS: i64 = 3;
const BLOOM_FILTER: i64 = 4;
const RECORD_INDEX: i64 = 5;
/// This says that a record of the record index has its file id as text.
const RAW_FILE_ID: i64 = 1;
/// Version 1 of `column_stats` stores every decimal with 30 digits, of which this many follow the point.
const DECIMAL_SCALE: i32 = 15;

pub(super) type Record = (String, Vec<u8>);

pub(super) fn partition_key(partition: &str) -> &str {
    if partition.is_empty() { "." } else { partition }
}

fn fields(record: &Json) -> impl Iterator<Item = (&str, &Json)> {
    let fields = record["fields"].as_array().into_iter().flatten();
    fields.map(|field| (field["name"].as_str().unwrap_or_default(), &field["type"]))
}

/// Returns `None` unless the type is a union that starts with null.
fn put_null(out: &mut Encoder, kind: &Json) -> Option<()> {
    (kind[0] == "null").then(|| out.long(0))
}

/// Returns the fewest bytes that hold a number in two's complement.
fn unscaled(value: i128) -> Vec<u8> {
    let spare_bits = if value < 0 { value.leading_ones() } else { value.leading_zeros() } - 1;
    value.to_be_bytes()[spare_bits as usize / 8..].to_vec()
}

/// Writes a bound in its wrapper. Returns `None` if the index cannot hold it.
fn put_bound(
    out: &mut Encoder,
    union: &Json,
    stats: &ColumnStats,
    bound: &Bound,
    is_typed: bool,
) -> Option<()> {
    use ValueType::*;
    let kind = stats.kind?;
    let wrapper = match kind {
        Date if !is_typed => "DateWrapper",
        Decimal if !is_typed => "DecimalWrapper",
        Boolean => "BooleanWrapper",
        Int | Date | TimeMillis => "IntWrapper",
        Float => "FloatWrapper",
        Double => "DoubleWrapper",
        String => "StringWrapper",
        ValueType::Bytes | Fixed | Decimal => "BytesWrapper",
        Long | TimeMicros | TimestampMillis | TimestampMicros | TimestampNanos => "LongWrapper",
        LocalTimestampMillis | LocalTimestampMicros | LocalTimestampNanos => "LongWrapper",
    };
    // A union defines each wrapper, or names one that an earlier union has defined.
    let is_wrapper = |branch: &Json| {
        branch.as_str().or(branch["name"].as_str()).and_then(|name| name.rsplit('.').next()) == Some(wrapper)
    };
    out.long(union.as_array()?.iter().position(is_wrapper)? as i64);
    match (bound, kind) {
        (Bound::Integer(value), Decimal) if is_typed => out.bytes(unscaled(*value)),
        (Bound::Integer(value), Decimal) => {
            let factor = 10_i128.pow(u32::try_from(DECIMAL_SCALE - stats.scale).ok()?);
            out.bytes(unscaled(value.checked_mul(factor).filter(|value| value.abs() < 10_i128.pow(30))?));
        }
        (Bound::Integer(value), Boolean) => out.boolean(*value != 0),
        (Bound::Integer(value), _) => out.long(*value as i64),
        (Bound::Real(value), Float) => out.raw(&(*value as f32).to_le_bytes()),
        (Bound::Real(value), _) => out.raw(&value.to_le_bytes()),
        (Bound::Bytes(value), _) => out.bytes(value),
    }
    Some(())
}

/// Each of its methods returns `None` if the schema cannot hold the record.
pub(super) struct RecordSchema(Json);

impl RecordSchema {
    /// Takes the schema of a commit. That of a log file has Hudi's meta columns before those fields.
    pub(super) fn parse(text: &str) -> Option<Self> {
        let mut schema: Json = serde_json::from_str(text).ok()?;
        let own = schema.get_mut("fields")?.as_array_mut()?;
        own.retain(|field| META_COLUMNS.iter().all(|name| field["name"] != *name));
        own.splice(
            ..0,
            META_COLUMNS.map(|name| json!({"name": name, "type": ["null", "string"], "default": null})),
        );
        Some(Self(schema))
    }

    pub(super) fn text(&self) -> String {
        self.0.to_string()
    }

    /// Writes a record in which only one of the optional fields is set. The key is stored outside the record.
    fn encode(
        &self,
        kind: i64,
        set: &str,
        mut put: impl FnMut(&mut Encoder, &Json) -> Option<()>,
    ) -> Option<Vec<u8>> {
        let mut out = Encoder(Vec::new());
        fields(&self.0).find(|(name, union)| *name == set && union[0] == "null")?;
        for (name, union) in fields(&self.0) {
            match name {
                "key" => out.bytes(""),
                "type" => out.long(kind),
                _ if name == set => {
                    out.long(1);
                    put(&mut out, &union[1])?;
                }
                _ => put_null(&mut out, union)?,
            }
        }
        Some(out.0)
    }

    fn listing(&self, key: &str, kind: i64, sizes: &[(&str, u64)]) -> Option<Record> {
        let put = |out: &mut Encoder, map: &Json| {
            out.items(sizes, |out, (name, size)| {
                out.bytes(name);
                out.long(*size as i64);
                out.boolean(false);
            });
            fields(&map["values"]).map(|(name, _)| name).eq(["size", "isDeleted"]).then_some(())
        };
        Some((key.to_owned(), self.encode(kind, "filesystemMetadata", put)?))
    }

    pub(super) fn partitions<'a>(&self, partitions: impl Iterator<Item = &'a str>) -> Option<Record> {
        let names = Vec::from_iter(partitions.map(|partition| (partition_key(partition), 0)));
        self.listing(ALL_PARTITIONS, PARTITIONS, &names)
    }

    /// Adds files to a partition's listing. The replaced ones stay there until Hudi's cleaner deletes them.
    pub(super) fn files(&self, partition: &str, sizes: &[(&str, u64)]) -> Option<Record> {
        self.listing(partition_key(partition), FILES, sizes)
    }

    /// `is_typed` says whether the index has version 2, in which each record names the type of its values.
    pub(super) fn column_stats(
        &self,
        (partition, file): (&str, &str),
        stats: &ColumnStats,
        is_typed: bool,
    ) -> Option<Record> {
        let kind = stats.kind?;
        let put = |out: &mut Encoder, record: &Json| {
            for (name, union) in fields(record) {
                match (name, &stats.bounds) {
                    ("fileName", _) => out.optional(Some(file), Encoder::bytes),
                    ("columnName", _) => out.optional(Some(&stats.name), Encoder::bytes),
                    ("minValue", Some([min, _])) => put_bound(out, union, stats, min, is_typed)?,
                    ("maxValue", Some([_, max])) => put_bound(out, union, stats, max, is_typed)?,
                    ("valueCount", _) => out.optional(Some(stats.values), Encoder::long),
                    ("nullCount", _) => out.optional(Some(stats.nulls), Encoder::long),
                    ("totalSize", _) => out.optional(Some(stats.bytes), Encoder::long),
                    ("totalUncompressedSize", _) => {
                        out.optional(Some(stats.uncompressed_bytes), Encoder::long)
                    }
                    ("isDeleted" | "isTightBound", _) => out.boolean(false),
                    ("valueType", _) if is_typed => out.optional(Some(kind), |out, kind| {
                        out.long(kind as i64);
                        let digits = || format!("{},{}", stats.precision, stats.scale);
                        out.optional((kind == ValueType::Decimal).then(digits), Encoder::bytes);
                    }),
                    _ => put_null(out, union)?,
                }
            }
            Some(())
        };
        let key = [&stats.name, partition_key(partition)].map(index_keys::of_name).concat()
            + &index_keys::of_file(file);
        Some((key, self.encode(COLUMN_STATS, "ColumnStatsMetadata", put)?))
    }

    /// Returns the parts from which a worker makes the records of a partition's outputs, without the file groups.
    pub(super) fn layout(
        &self,
        kind: IndexKind,
        partition: &str,
        (time, epoch_ms): (&str, i64),
    ) -> Option<IndexLayout> {
        let mut gap = None;
        let put = |out: &mut Encoder, record: &Json| {
            for (name, union) in fields(record) {
                match name {
                    "partitionName" => out.optional(Some(partition), Encoder::bytes),
                    "fileIdHighBits" | "fileIdLowBits" | "fileIndex" => out.optional(Some(-1), Encoder::long),
                    "fileId" => {
                        out.long(1);
                        gap = Some(out.0.len());
                    }
                    "instantTime" => out.optional(Some(epoch_ms), Encoder::long),
                    "fileIdEncoding" => out.long(RAW_FILE_ID),
                    "type" => out.bytes("DYNAMIC_V0"),
                    "timestamp" => out.bytes(time),
                    "bloomFilter" => gap = Some(out.0.len()),
                    "isDeleted" => out.boolean(false),
                    _ => put_null(out, union)?,
                }
            }
            Some(())
        };
        let (mut record_start, key_start) = match kind {
            IndexKind::RecordIndex => (self.encode(RECORD_INDEX, "recordIndexMetadata", put)?, String::new()),
            IndexKind::BloomFilters => (
                self.encode(BLOOM_FILTER, "BloomFilterMetadata", put)?,
                index_keys::of_name(partition_key(partition)),
            ),
        };
        let (record_end, schema) = (record_start.split_off(gap?), self.text());
        Some(IndexLayout {
            kind: kind.into(),
            file_groups: Vec::new(),
            schema,
            record_start,
            record_end,
            key_start,
        })
    }
}

/// Reads a record of the index `files`. It visits each name with its size, or with `None` if it was deleted.
pub(super) fn read_listing(
    schema: &Json,
    record: &Bytes,
    mut visit: impl FnMut(&str, Option<u64>),
) -> Option<()> {
    let mut input = Decoder::new(record);
    for (name, kind) in fields(schema) {
        let is_set = !kind.is_array() || input.long().ok()? == 1;
        match name {
            "filesystemMetadata" if !is_set => return Some(()),
            "filesystemMetadata" => {
                let entry = |input: &mut Decoder<'_>| {
                    let name = str::from_utf8(input.bytes()?).map_err(sinter_common::Error::invalid)?;
                    let (size, is_deleted) = (input.long()?, input.take(1)? != [0]);
                    visit(name, (!is_deleted).then_some(size.unsigned_abs()));
                    Ok(())
                };
                return input.items(entry).ok();
            }
            "type" => _ = input.long().ok()?,
            // The key and the meta fields are text.
            _ if is_set => _ = input.bytes().ok()?,
            _ => {}
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decimals_are_as_short_as_javas() {
        for (value, bytes) in
            [(0, &[0][..]), (127, &[127]), (128, &[0, 128]), (-128, &[128]), (-129, &[255, 127])]
        {
            assert_eq!(unscaled(value), bytes, "{value}");
        }
    }
}
