//! Writes manifests of one partition spec and one kind of content.

use bytes::Bytes;
use serde_json::{Value as Json, json};
use sinter_common::avro::{ContainerWriter, Encoder};
use sinter_common::{Error, Result};

use super::list::FieldSummary;
use super::{DataFile, Entry, ManifestFile, Metrics, Status, array, optional, record, required};
use crate::iceberg::model::{Metadata, PartitionField, Primitive, Spec, Value};

/// Version 1 requires this field, and readers ignore it.
const BLOCK_SIZE: i64 = 64 << 20;

pub(crate) struct ManifestWriter {
    version: u8,
    types: Vec<Primitive>,
    container: ContainerWriter,
    listed: ManifestFile,
    ranges: Vec<FieldRange>,
}

#[derive(Clone, Default)]
struct FieldRange {
    has_null: bool,
    has_nan: bool,
    bounds: Option<(Value, Value)>,
}

impl ManifestWriter {
    /// `snapshot_id` and `sequence` are those of the commit that will add the manifest.
    pub(crate) fn new(
        metadata: &Metadata,
        spec: &Spec,
        holds_deletes: bool,
        snapshot_id: i64,
        sequence: i64,
    ) -> Result<Self> {
        let (version, types, table_schema) =
            (metadata.version, spec.result_types()?, metadata.schema_for(spec));
        let header = [
            ("schema", table_schema.json.to_string()),
            ("schema-id", table_schema.id.to_string()),
            ("partition-spec", spec.json.to_string()),
            ("partition-spec-id", spec.id.to_string()),
            ("format-version", version.to_string()),
            ("content", if holds_deletes { "deletes" } else { "data" }.to_owned()),
        ];
        let listed = ManifestFile {
            spec_id: spec.id,
            holds_deletes,
            sequence,
            min_sequence: sequence,
            added_snapshot_id: Some(snapshot_id),
            files: [Some(0); 3],
            rows: [Some(0); 3],
            ..ManifestFile::default()
        };
        let container = ContainerWriter::new(&schema(version, &spec.fields, &types), &header);
        Ok(Self { version, ranges: vec![FieldRange::default(); types.len()], types, container, listed })
    }

    pub(crate) fn estimated_size(&self) -> u64 {
        self.container.size()
    }

    pub(crate) fn append(&mut self, status: Status, entry: &Entry) -> Result<()> {
        let (listed, index) = (&mut self.listed, status as usize);
        listed.files[index] = listed.files[index].map(|files| files + 1);
        listed.rows[index] = listed.rows[index].map(|rows| rows.saturating_add_unsigned(entry.file.records));
        if status != Status::Deleted {
            // Java drops delete files by this number, so it must be the true minimum.
            listed.min_sequence = listed.min_sequence.min(entry.sequence);
        }
        for (range, value) in self.ranges.iter_mut().zip(&entry.file.partition.values) {
            range.add(value.as_ref());
        }
        let snapshot_id = match listed.added_snapshot_id {
            Some(id) if status != Status::Existing => id,
            _ => entry.snapshot_id,
        };
        self.container.append(|encoder| {
            encoder.long(status as i64);
            if self.version == 1 {
                encoder.long(snapshot_id);
            } else {
                encoder.optional(Some(snapshot_id), Encoder::long);
                encoder.optional(Some(entry.sequence), Encoder::long);
                encoder.optional(entry.file_sequence, Encoder::long);
            }
            write_file(encoder, self.version, &self.types, &entry.file)
        })
    }

    pub(crate) fn finish(self, path: String) -> Result<(ManifestFile, Bytes)> {
        let bytes = self.container.finish()?;
        let summary = |(range, kind): (FieldRange, Primitive)| {
            let (lower, upper) =
                range.bounds.map(|(lower, upper)| (lower.to_bytes(kind), upper.to_bytes(kind))).unzip();
            FieldSummary { contains_null: range.has_null, contains_nan: Some(range.has_nan), lower, upper }
        };
        // Java orders UUIDs as signed numbers and PyIceberg as bytes, so no range suits both.
        let has_order = !self.types.contains(&Primitive::Uuid);
        let partitions = has_order.then(|| self.ranges.into_iter().zip(self.types).map(summary).collect());
        Ok((ManifestFile { path, length: bytes.len() as i64, partitions, ..self.listed }, bytes))
    }
}

impl FieldRange {
    fn add(&mut self, value: Option<&Value>) {
        let is_less = |a: &Value, b: &Value| match (a, b) {
            (Value::Float(a), Value::Float(b)) => a.total_cmp(b).is_lt(),
            _ => a < b,
        };
        match (value, &mut self.bounds) {
            (None, _) => self.has_null = true,
            (Some(Value::Float(value)), _) if value.is_nan() => self.has_nan = true,
            (Some(value), None) => self.bounds = Some((value.clone(), value.clone())),
            (Some(value), Some((lower, _))) if is_less(value, lower) => *lower = value.clone(),
            (Some(value), Some((_, upper))) if is_less(upper, value) => *upper = value.clone(),
            _ => {}
        }
    }
}

fn write_file(encoder: &mut Encoder, version: u8, types: &[Primitive], file: &DataFile) -> Result<()> {
    if version > 1 {
        encoder.long(file.content as i64);
    }
    encoder.bytes(&file.path);
    encoder.bytes(&*file.format);
    for (value, kind) in file.partition.values.iter().zip(types) {
        encoder.long(value.is_some().into());
        if let Some(value) = value {
            write_value(encoder, value, *kind).ok_or_else(|| {
                Error::invalid(format!("the partition of {} does not fit its spec", file.path))
            })?;
        }
    }
    encoder.long(if file.is_uncounted { -1 } else { file.records as i64 });
    encoder.long(file.size as i64);
    if version == 1 {
        encoder.long(BLOCK_SIZE);
    }
    let Metrics { column_sizes, values, nulls, nans, lower, upper } = file.metrics();
    for raw in [&column_sizes.0, &values.0, &nulls.0, &nans.0, &lower.0, &upper.0] {
        encoder.optional(raw.as_deref(), Encoder::raw);
    }
    encoder.optional(file.key_metadata.as_deref(), Encoder::bytes);
    encoder.optional(file.split_offsets.as_deref(), |encoder, offsets| {
        encoder.items(offsets, |encoder, offset| encoder.long(*offset))
    });
    if version > 1 {
        encoder.optional(file.equality_ids.as_deref(), |encoder, ids| {
            encoder.items(ids, |encoder, id| encoder.long((*id).into()))
        });
    }
    encoder.optional(file.sort_order_id.map(i64::from), Encoder::long);
    if version > 2 {
        encoder.optional(file.first_row_id, Encoder::long);
    }
    if version > 1 {
        encoder.optional(file.referenced_data_file.as_deref(), Encoder::bytes);
    }
    if version > 2 {
        encoder.optional(file.content_offset.map(|offset| offset as i64), Encoder::long);
        encoder.optional(file.content_size.map(|size| size as i64), Encoder::long);
    }
    Ok(())
}

fn write_value(encoder: &mut Encoder, value: &Value, kind: Primitive) -> Option<()> {
    use Primitive::{Binary, Boolean, Date, Decimal, Double, Fixed, Float, Int, Long, Time, Timestamp, Uuid};
    match (value, kind) {
        (Value::Boolean(value), Boolean) => encoder.boolean(*value),
        (Value::Integer(value), Int | Long | Date | Time | Timestamp { .. }) => encoder.long(*value),
        (Value::Float(_), Float | Double) => encoder.raw(&value.to_bytes(kind)),
        (Value::Decimal(value), Decimal { precision, .. }) => {
            encoder.raw(&value.to_be_bytes()[16 - decimal_bytes(precision)..])
        }
        (Value::Bytes(bytes), Primitive::String | Binary) => encoder.bytes(bytes),
        (Value::Bytes(bytes), Uuid) if bytes.len() == 16 => encoder.raw(bytes),
        (Value::Bytes(bytes), Fixed(length)) if bytes.len() == length as usize => encoder.bytes(bytes),
        _ => return None,
    }
    Some(())
}

fn decimal_bytes(precision: u32) -> usize {
    (10_u128.pow(precision).ilog2() + 2).div_ceil(8) as usize
}

fn value_schema(kind: Primitive, field_id: i32) -> Json {
    let name = format!("fixed_{field_id}");
    match kind {
        Primitive::Boolean => "boolean".into(),
        Primitive::Int => "int".into(),
        Primitive::Long => "long".into(),
        Primitive::Float => "float".into(),
        Primitive::Double => "double".into(),
        Primitive::String => "string".into(),
        Primitive::Binary => "bytes".into(),
        Primitive::Date => json!({"type": "int", "logicalType": "date"}),
        Primitive::Time => json!({"type": "long", "logicalType": "time-micros"}),
        Primitive::Timestamp { nanos, utc } => {
            json!({"type": "long", "logicalType": if nanos { "timestamp-nanos" } else { "timestamp-micros" }, "adjust-to-utc": utc})
        }
        Primitive::Uuid => json!({"type": "fixed", "name": name, "size": 16, "logicalType": "uuid"}),
        // Java expects a length before such a value whatever the schema says, so only `bytes` suits every reader.
        Primitive::Fixed(_) => "bytes".into(),
        Primitive::Decimal { precision, scale } => json!({
            "type": "fixed", "name": name, "size": decimal_bytes(precision),
            "logicalType": "decimal", "precision": precision, "scale": scale,
        }),
    }
}

/// Avro allows only letters, digits and underscores in a name. This escapes as Java does.
fn avro_name(name: &str) -> String {
    let escape = |(index, c): (usize, char)| match c {
        '0'..='9' if index == 0 => format!("_{c}"),
        _ if c.is_ascii_alphanumeric() || c == '_' => c.to_string(),
        _ => format!("_x{:X}", u32::from(c)),
    };
    name.chars().enumerate().map(escape).collect()
}

pub(super) fn schema(version: u8, fields: &[PartitionField], types: &[Primitive]) -> Json {
    let partition = fields.iter().zip(types).map(|(field, kind)| {
        let mut json = optional(field.id, &avro_name(&field.name), value_schema(*kind, field.id));
        if json["name"] != field.name {
            json["iceberg-field-name"] = field.name.clone().into();
        }
        json
    });
    let map = |id: i32, name: &str, key_id: i32, value: &str| {
        let fields = vec![required(key_id, "key", "int"), required(key_id + 1, "value", value)];
        let pair = record(&format!("k{key_id}_v{}", key_id + 1), fields);
        optional(id, name, json!({"type": "array", "logicalType": "map", "items": pair}))
    };
    let since = |first: u8, field: Json| (version >= first).then_some(field);
    let file = [
        since(2, required(134, "content", "int")),
        Some(required(100, "file_path", "string")),
        Some(required(101, "file_format", "string")),
        Some(required(102, "partition", record("r102", partition.collect()))),
        Some(required(103, "record_count", "long")),
        Some(required(104, "file_size_in_bytes", "long")),
        (version == 1).then(|| required(105, "block_size_in_bytes", "long")),
        Some(map(108, "column_sizes", 117, "long")),
        Some(map(109, "value_counts", 119, "long")),
        Some(map(110, "null_value_counts", 121, "long")),
        Some(map(137, "nan_value_counts", 138, "long")),
        Some(map(125, "lower_bounds", 126, "bytes")),
        Some(map(128, "upper_bounds", 129, "bytes")),
        Some(optional(131, "key_metadata", "bytes")),
        Some(optional(132, "split_offsets", array(133, "long"))),
        since(2, optional(135, "equality_ids", array(136, "int"))),
        Some(optional(140, "sort_order_id", "int")),
        since(3, optional(142, "first_row_id", "long")),
        since(2, optional(143, "referenced_data_file", "string")),
        since(3, optional(144, "content_offset", "long")),
        since(3, optional(145, "content_size_in_bytes", "long")),
    ];
    let entry = [
        Some(required(0, "status", "int")),
        (version == 1).then(|| required(1, "snapshot_id", "long")),
        since(2, optional(1, "snapshot_id", "long")),
        since(2, optional(3, "sequence_number", "long")),
        since(2, optional(4, "file_sequence_number", "long")),
        Some(required(2, "data_file", record("r2", file.into_iter().flatten().collect()))),
    ];
    record("manifest_entry", entry.into_iter().flatten().collect())
}
