//! Partition values, and the keys that group files by them however the log spells the values.

use sinter_common::PartitionKey;

use super::actions::{Add, StringMap};
use super::schema::{Leaf, Schema};
use crate::shared::hive_paths::{self, UNPARTITIONED};
use crate::value::{Primitive, Value};

/// Separators in a key. Neither byte occurs in UTF-8.
const END_OF_TEXT: u8 = 0xFF;
const END_OF_VALUES: u8 = 0xFE;

/// Returns a key that is equal for files whose partition values every reader treats as equal.
pub(crate) fn key(schema: &Schema, add: &Add) -> PartitionKey {
    let mut bytes = Vec::new();
    for (name, text) in &add.partition_values {
        let leaf = schema.partition.iter().find(|leaf| leaf.physical[0] == *name);
        let kind = leaf.and_then(|leaf| leaf.kind).unwrap_or(Primitive::String);
        if let Some(value) = text.as_deref().and_then(|text| canonical(text, kind)) {
            bytes.extend([name, &value].into_iter().flat_map(|text| text.bytes().chain([END_OF_TEXT])));
        }
    }
    PartitionKey(bytes)
}

/// Returns the canonical spelling of a partition value, or `None` for null.
fn canonical(text: &str, kind: Primitive) -> Option<String> {
    match kind {
        // Spark reads an empty string as null and delta-rs does not, so the two stay apart.
        Primitive::String | Primitive::Binary => Some(text.to_owned()),
        _ if text.is_empty() => None,
        _ => {
            // A timestamp without a zone is in the reader's session zone, so it equals no zoned one.
            let kind = match kind {
                Primitive::Timestamp { nanos, .. } => Primitive::Timestamp { nanos, utc: has_zone(text) },
                other => other,
            };
            Some(Value::parse(text, kind).map_or_else(|| text.to_owned(), |value| value.display(kind)))
        }
    }
}

pub(crate) fn has_zone(timestamp: &str) -> bool {
    let time = timestamp.split_once(':').map_or("", |(_, rest)| rest);
    timestamp.ends_with("UTC") || time.contains(|c: char| !c.is_ascii_digit() && !":.".contains(c))
}

/// Appends a class to a key. Only files of the same class may be merged with each other.
pub(crate) fn with_class(PartitionKey(mut bytes): PartitionKey, class: &str) -> PartitionKey {
    if !class.is_empty() {
        bytes.push(END_OF_VALUES);
        bytes.extend(class.bytes());
    }
    PartitionKey(bytes)
}

/// Undoes [`with_class`].
pub(crate) fn split(PartitionKey(bytes): &PartitionKey) -> (&[u8], &str) {
    let mut parts = bytes.splitn(2, |byte| *byte == END_OF_VALUES);
    let values = parts.next().unwrap_or_default();
    (values, parts.next().and_then(|class| str::from_utf8(class).ok()).unwrap_or_default())
}

/// Returns an output's partition values: those of an input, with null for any that the input omits.
pub(crate) fn output_values(schema: &Schema, input: &Add) -> StringMap {
    let nulls = schema.partition.iter().map(|leaf| (leaf.physical[0].clone(), None));
    nulls.chain(input.partition_values.clone()).collect()
}

/// Returns a file's value of a partition column, or `None` if it is null or cannot be parsed.
pub(crate) fn value(leaf: &Leaf, add: &Add) -> Option<Value> {
    let text = add.partition_value(&leaf.physical[0])?;
    match leaf.kind? {
        Primitive::Binary => Some(Value::Bytes(text.into())),
        kind => Value::parse(text, kind),
    }
}

/// Returns the Hive-style folder names of a file's partition.
pub(crate) fn segments(schema: &Schema, add: &Add) -> Vec<String> {
    let segment = |leaf: &Leaf| hive_paths::segment(&leaf.logical[0], add.partition_value(&leaf.physical[0]));
    schema.partition.iter().map(segment).collect()
}

pub(crate) fn label(segments: &[String]) -> String {
    if segments.is_empty() { UNPARTITIONED.to_owned() } else { segments.join("/") }
}
