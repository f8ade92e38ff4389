//! Reads an Avro file, whose schema has Iceberg's field ids as attributes.

use std::io::BufReader;
use std::sync::Arc;

use arrow_avro::reader::ReaderBuilder;
use arrow_schema::{DataType, FieldRef, Fields};
use serde_json::Value as Json;
use sinter_common::avro::{Container, Decoder, malformed};
use sinter_common::{Error, Result};

use super::{BATCH_ROWS, Opened, refused, with_id};
use crate::engine::attempt::ByteWindow;

const LONGEST_HEADER: u64 = 16 << 20;

pub(super) fn open(file: ByteWindow) -> Result<Opened> {
    let builder = ReaderBuilder::new().with_batch_size(BATCH_ROWS);
    let reader =
        builder.build(BufReader::with_capacity(256 << 10, file.reader(0))).map_err(Error::invalid)?;
    // The reader takes any end of the file for the end of a block.
    if file.get(file.end().saturating_sub(16)..file.end())?[..] != reader.avro_header().sync() {
        return Err(Error::invalid("it is truncated"));
    }
    let schema: Json = serde_json::from_slice(reader.avro_header().get("avro.schema").unwrap_or_default())
        .map_err(Error::invalid)?;
    let fields = members(reader.schema().fields(), &schema)?;
    check_blocks(&file)?;
    Ok((Box::new(reader.map(|batch| batch.map_err(Error::invalid))), fields))
}

/// The reader never returns from a block that has bytes after the records which it counts.
fn check_blocks(file: &ByteWindow) -> Result<()> {
    let start = file.get(0..file.end().min(LONGEST_HEADER))?;
    let container = Container::open(&start)?;
    let mut offset = container.header_length() as u64;
    let block_at = |offset: &mut u64| {
        // A block has its count and its size, then its content, and then the sync marker.
        let numbers = file.get(*offset..file.end().min(*offset + 20))?;
        let mut numbers = Decoder::new(&numbers);
        let size: u64 = numbers.long().and_then(|_| numbers.long())?.try_into().map_err(|_| malformed())?;
        let end = Some(*offset + numbers.position() as u64 + size + 16).filter(|end| *end <= file.end());
        file.get(std::mem::replace(offset, end.ok_or_else(malformed)?)..*offset)
    };
    container.check_blocks(&mut std::iter::from_fn(|| (offset < file.end()).then(|| block_at(&mut offset))))
}

fn members(fields: &Fields, record: &Json) -> Result<Vec<FieldRef>> {
    // A record that is only named here has the ids of another column, or none that could be found.
    let stored = record["fields"].as_array().ok_or_else(|| refused("its schema uses one record twice"))?;
    let member = |(field, stored): (&FieldRef, &Json)| {
        let name = stored["iceberg-field-name"].as_str().unwrap_or(field.name());
        annotate(&Arc::new((**field).clone().with_name(name)), &stored["type"], &stored["field-id"])
    };
    fields.iter().zip(stored).map(member).collect()
}

fn annotate(field: &FieldRef, schema: &Json, id: &Json) -> Result<FieldRef> {
    let schema =
        schema.as_array().and_then(|union| union.iter().find(|own| *own != "null")).unwrap_or(schema);
    let data_type = match field.data_type() {
        DataType::Struct(fields) => DataType::Struct(members(fields, schema)?.into()),
        DataType::List(element) => {
            DataType::List(annotate(element, &schema["items"], &schema["element-id"])?)
        }
        DataType::Map(entry, is_sorted) if let DataType::Struct(pair) = entry.data_type() => {
            let key = annotate(&pair[0], &Json::Null, &schema["key-id"])?;
            let pair = vec![key, annotate(&pair[1], &schema["values"], &schema["value-id"])?];
            DataType::Map(
                Arc::new((**entry).clone().with_data_type(DataType::Struct(pair.into()))),
                *is_sorted,
            )
        }
        DataType::Union(..) => {
            return Err(refused(format!("its column `{}` is a union of several types", field.name())));
        }
        _ if schema["type"] == "string" && schema["logicalType"] == "uuid" => {
            return Err(refused(format!("its column `{}` holds UUIDs as text", field.name())));
        }
        leaf => leaf.clone(),
    };
    Ok(with_id((**field).clone().with_data_type(data_type), id.as_i64().map(|id| id.to_string())))
}
