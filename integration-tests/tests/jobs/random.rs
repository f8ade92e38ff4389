//! Random schemas, random rows for them, and random ways to store those.

use std::sync::Arc;

use arrow_array::{
    ArrayRef, BooleanArray, Date32Array, Decimal128Array, FixedSizeBinaryArray, Float32Array, Float64Array,
    Int32Array, Int64Array, ListArray, MapArray, RecordBatch, StringArray, StructArray,
};
use arrow_buffer::{NullBuffer, OffsetBuffer};
use arrow_schema::{DataType, Field, Schema};
use fastrand::Rng;
use parquet::basic::{BrotliLevel, Compression, GzipLevel, ZstdLevel};
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterVersion};
use serde_json::{Value as Json, json};

use crate::fixture::field;

/// The fields as table metadata spells them, and the same as an Arrow schema.
pub fn schema(random: &mut Rng) -> (Json, Arc<Schema>) {
    let (json, fields) = Shapes { random, next_id: 0 }.fields(2);
    (json, Arc::new(Schema::new(fields)))
}

struct Shapes<'a> {
    random: &'a mut Rng,
    next_id: i32,
}

impl Shapes<'_> {
    fn fields(&mut self, depth: u32) -> (Json, Vec<Field>) {
        let one = |index| {
            let (name, required) = (format!("f{index}"), self.random.bool());
            let (id, kind, field) = self.field(&name, required, depth);
            (json!({"id": id, "name": name, "required": required, "type": kind}), field)
        };
        let (json, fields): (Vec<_>, _) = (0..=depth).map(one).unzip();
        (json.into(), fields)
    }

    fn field(&mut self, name: &str, required: bool, depth: u32) -> (i32, Json, Field) {
        self.next_id += 1;
        let (id, inner_required) = (self.next_id, self.random.bool());
        let (kind, data_type) = match self.random.u8(..if depth > 0 { 16 } else { 10 }) {
            0 => (json!("boolean"), DataType::Boolean),
            1 => (json!("int"), DataType::Int32),
            2 => (json!("long"), DataType::Int64),
            3 => (json!("float"), DataType::Float32),
            4 => (json!("double"), DataType::Float64),
            5 => (json!("date"), DataType::Date32),
            6 => (json!("fixed[3]"), DataType::FixedSizeBinary(3)),
            7 => {
                let digits = self.random.choice([9, 18, 30]).unwrap();
                (json!(format!("decimal({digits}, 2)")), DataType::Decimal128(digits, 2))
            }
            8 | 9 => (json!("string"), DataType::Utf8),
            10 | 11 => {
                let (json, fields) = self.fields(depth - 1);
                (json!({"type": "struct", "fields": json}), DataType::Struct(fields.into()))
            }
            12..15 => {
                let (id, kind, element) = self.field("element", inner_required, depth - 1);
                (
                    json!({"type": "list", "element-id": id, "element-required": inner_required, "element": kind}),
                    DataType::List(element.into()),
                )
            }
            _ => {
                let ((key_id, key_kind, key), (id, kind, value)) =
                    (self.field("key", true, 0), self.field("value", inner_required, depth - 1));
                let json = json!({"type": "map", "key-id": key_id, "key": key_kind, "value-id": id, "value-required": inner_required, "value": kind});
                (json, DataType::Map(Field::new_struct("key_value", vec![key, value], false).into(), false))
            }
        };
        (id, kind, field(id, name, data_type, !required))
    }
}

pub fn rows(random: &mut Rng, schema: &Arc<Schema>, count: usize) -> RecordBatch {
    RecordBatch::try_new(
        schema.clone(),
        schema.fields().iter().map(|field| array(random, field, count)).collect(),
    )
    .unwrap()
}

fn array(random: &mut Rng, field: &Field, count: usize) -> ArrayRef {
    let null_share =
        if field.is_nullable() { random.choice([0.0, 0.0, 0.3, 0.3, 1.0]).unwrap() } else { 0.0 };
    let valid: Vec<bool> = (0..count).map(|_| random.f32() >= null_share).collect();
    let (range, has_nan) = (random.choice([3, 900_000_000]).unwrap(), random.u8(..4) == 0);
    let numbers: Vec<Option<i32>> =
        valid.iter().map(|valid| valid.then(|| random.i32(-range..range))).collect();
    let float = |number: i32| if has_nan && number % 3 == 1 { f32::NAN } else { number as f32 / -4.0 };
    let each = || numbers.iter().copied();
    let nulls = field.is_nullable().then(|| NullBuffer::from(valid.clone()));
    let offsets =
        OffsetBuffer::<i32>::from_lengths(each().map(|number| number.unwrap_or(0).rem_euclid(4) as usize));
    let items = offsets[count] as usize;
    match field.data_type() {
        DataType::Boolean => Arc::new(each().map(|number| Some(number? > 0)).collect::<BooleanArray>()),
        DataType::Int32 => Arc::new(each().collect::<Int32Array>()),
        DataType::Date32 => Arc::new(each().collect::<Date32Array>()),
        DataType::Int64 => {
            Arc::new(each().map(|number| Some(i64::from(number?) << 20)).collect::<Int64Array>())
        }
        DataType::Float32 => Arc::new(each().map(|number| number.map(float)).collect::<Float32Array>()),
        DataType::Float64 => {
            Arc::new(each().map(|number| Some(f64::from(float(number?)))).collect::<Float64Array>())
        }
        DataType::Utf8 => Arc::new(
            each()
                .map(|number| Some(format!("{}é", number?).repeat(number?.rem_euclid(9) as usize)))
                .collect::<StringArray>(),
        ),
        DataType::Decimal128(..) => Arc::new(
            each()
                .map(|number| number.map(i128::from))
                .collect::<Decimal128Array>()
                .with_data_type(field.data_type().clone()),
        ),
        DataType::FixedSizeBinary(_) => {
            let values = each().map(|number| Some(number?.to_le_bytes()[..3].to_vec()));
            Arc::new(FixedSizeBinaryArray::try_from_sparse_iter_with_size(values, 3).unwrap())
        }
        DataType::Struct(fields) => Arc::new(StructArray::new(
            fields.clone(),
            fields.iter().map(|field| array(random, field, count)).collect(),
            nulls,
        )),
        DataType::List(element) => {
            Arc::new(ListArray::new(element.clone(), offsets, array(random, element, items), nulls))
        }
        DataType::Map(entry, _) => {
            let entries = arrow_array::cast::as_struct_array(&array(random, entry, items)).clone();
            Arc::new(MapArray::new(entry.clone(), offsets, entries, nulls, false))
        }
        other => panic!("no values for {other}"),
    }
}

pub fn codecs() -> [(&'static str, Compression); 7] {
    [
        ("uncompressed", Compression::UNCOMPRESSED),
        ("snappy", Compression::SNAPPY),
        ("zstd", Compression::ZSTD(ZstdLevel::default())),
        ("gzip", Compression::GZIP(GzipLevel::default())),
        ("brotli", Compression::BROTLI(BrotliLevel::default())),
        ("lz4", Compression::LZ4),
        ("lz4_raw", Compression::LZ4_RAW),
    ]
}

pub fn writer_properties(random: &mut Rng, codec: Compression) -> WriterProperties {
    let statistics =
        [EnabledStatistics::None, EnabledStatistics::Chunk, EnabledStatistics::Page, EnabledStatistics::Page];
    let builder = WriterProperties::builder()
        .set_compression(if random.u8(..6) == 0 { random.choice(codecs()).unwrap().1 } else { codec })
        .set_dictionary_enabled(random.u8(..5) < 2)
        // With the smaller limit, a chunk falls back to plain pages.
        .set_dictionary_page_size_limit(random.choice([4 << 10, 1 << 20]).unwrap())
        .set_statistics_enabled(random.choice(statistics).unwrap())
        .set_offset_index_disabled(random.u8(..3) == 0)
        .set_write_page_header_statistics(random.bool())
        .set_data_page_row_count_limit(random.choice([100, 6000, 6000]).unwrap())
        .set_max_row_group_row_count(random.choice([Some(7000), None]).unwrap());
    match random.u8(..4) {
        0 => builder.set_writer_version(WriterVersion::PARQUET_2_0),
        1 => builder
            .set_writer_version(WriterVersion::PARQUET_2_0)
            .set_encoding(parquet::basic::Encoding::PLAIN),
        _ => builder,
    }
    .build()
}
