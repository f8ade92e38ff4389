//! A task's fields as Parquet and Arrow types.
//!
//! Inside the engine, values keep their physical form: a date is an `Int32`, a string is bytes,
//! and a map is a list of structs. Nothing is validated or normalised on the way through, so
//! every value is written exactly as it was read.

use std::sync::Arc;

use arrow_schema::{DataType, Field as ArrowField, FieldRef};
use parquet::basic::{ConvertedType, LogicalType, Repetition, TimeUnit, Type as Physical};
use parquet::schema::types::{Type, TypePtr};
use sinter_common::{Error, Result};
use sinter_proto::{Field, Kind};

/// How a leaf is stored: its Parquet type, and the length of a fixed one.
pub(super) fn physical(leaf: &Field) -> (Physical, i32) {
    let fixed = |length: u32| (Physical::FIXED_LEN_BYTE_ARRAY, length as i32);
    match leaf.kind() {
        Kind::Boolean => (Physical::BOOLEAN, -1),
        Kind::Byte | Kind::Short | Kind::Int => (Physical::INT32, -1),
        Kind::UnsignedByte | Kind::UnsignedShort | Kind::UnsignedInt => (Physical::INT32, -1),
        Kind::Date | Kind::TimeMillis | Kind::Null => (Physical::INT32, -1),
        Kind::Long | Kind::UnsignedLong | Kind::TimeMicros | Kind::TimeNanos => (Physical::INT64, -1),
        Kind::TimestampMillis | Kind::TimestampMicros | Kind::TimestampNanos => (Physical::INT64, -1),
        Kind::Int96 => (Physical::INT96, -1),
        Kind::Half => fixed(2),
        Kind::Interval => fixed(12),
        Kind::Float => (Physical::FLOAT, -1),
        Kind::Double => (Physical::DOUBLE, -1),
        Kind::Decimal if leaf.length > 0 => fixed(leaf.length),
        Kind::Decimal if leaf.width <= 9 => (Physical::INT32, -1),
        Kind::Decimal if leaf.width <= 18 => (Physical::INT64, -1),
        // The digits, and a bit for the sign.
        Kind::Decimal => fixed((10_u128.pow(leaf.width.min(38)).ilog2() + 2).div_ceil(8)),
        Kind::Uuid => fixed(16),
        Kind::Fixed => fixed(leaf.width),
        _ => (Physical::BYTE_ARRAY, -1),
    }
}

pub(super) fn is_unsigned(leaf: &Field) -> bool {
    matches!(leaf.kind(), Kind::UnsignedByte | Kind::UnsignedShort | Kind::UnsignedInt | Kind::UnsignedLong)
}

/// Whether the outputs get bounds for it.
pub(super) fn is_ordered(leaf: &Field) -> bool {
    !matches!(leaf.kind(), Kind::Int96 | Kind::Half | Kind::Interval | Kind::Null)
}

pub(super) fn physical_arrow_type((physical, length): (Physical, i32)) -> DataType {
    match physical {
        Physical::BOOLEAN => DataType::Boolean,
        Physical::INT32 => DataType::Int32,
        Physical::INT64 => DataType::Int64,
        Physical::INT96 => DataType::FixedSizeBinary(12),
        Physical::FLOAT => DataType::Float32,
        Physical::DOUBLE => DataType::Float64,
        Physical::BYTE_ARRAY => DataType::BinaryView,
        Physical::FIXED_LEN_BYTE_ARRAY => DataType::FixedSizeBinary(length),
    }
}

/// What a list holds, or the key-value struct that a map is a list of.
pub(super) fn element(repeated: &Field) -> Field {
    match &repeated.children[..] {
        [element] => element.clone(),
        pair => Field {
            name: "entry".into(),
            kind: Kind::Struct.into(),
            required: true,
            children: pair.to_vec(),
            ..Field::default()
        },
    }
}

pub(super) fn arrow_field(field: &Field) -> FieldRef {
    let data_type = match field.kind() {
        Kind::Struct => DataType::Struct(field.children.iter().map(arrow_field).collect()),
        Kind::List | Kind::Map => DataType::List(arrow_field(&element(field))),
        _ => physical_arrow_type(physical(field)),
    };
    Arc::new(ArrowField::new(&field.name, data_type, !field.required))
}

pub(super) fn leaves(field: &Field) -> Vec<&Field> {
    field.walk().into_iter().filter(|field| field.is_leaf()).collect()
}

/// `field` with nothing under it but the path to one leaf.
pub(super) fn only_leaf(field: &Field, leaf_id: i32) -> Field {
    let on_path = field.children.iter().filter(|child| child.walk().iter().any(|field| field.id == leaf_id));
    Field { children: on_path.map(|child| only_leaf(child, leaf_id)).collect(), ..field.clone() }
}

pub(super) fn repetition(required: bool) -> Repetition {
    if required { Repetition::REQUIRED } else { Repetition::OPTIONAL }
}

pub(super) fn group(
    name: &str,
    repetition: Repetition,
    logical: Option<LogicalType>,
    id: Option<i32>,
    fields: Vec<TypePtr>,
) -> Result<TypePtr> {
    let builder =
        Type::group_type_builder(name).with_repetition(repetition).with_logical_type(logical).with_id(id);
    builder.with_fields(fields).build().map(Arc::new).map_err(Error::invalid)
}

pub(super) fn message(fields: Vec<TypePtr>) -> Result<TypePtr> {
    Type::group_type_builder("table").with_fields(fields).build().map(Arc::new).map_err(Error::invalid)
}

/// The schema of an output file.
pub(super) fn parquet_schema(fields: &[Field]) -> Result<TypePtr> {
    message(fields.iter().map(parquet_type).collect::<Result<_>>()?)
}

fn parquet_type(field: &Field) -> Result<TypePtr> {
    named_type(field, &field.name, repetition(field.required))
}

fn named_type(field: &Field, name: &str, repetition: Repetition) -> Result<TypePtr> {
    let child = |child: &Field| match field.is_two_level {
        true => named_type(child, "array", Repetition::REPEATED),
        false => parquet_type(child),
    };
    let children = field.children.iter().map(child).collect::<Result<Vec<_>>>()?;
    let id = (!field.omits_id).then_some(field.id);
    let outer = |logical, fields| group(name, repetition, logical, id, fields);
    let repeated = |name, fields| group(name, Repetition::REPEATED, None, None, fields);
    let timestamp = |unit| Some(LogicalType::Timestamp { is_adjusted_to_u_t_c: field.utc, unit });
    let time = |unit| Some(LogicalType::Time { is_adjusted_to_u_t_c: field.utc, unit });
    let integer = |bit_width| Some(LogicalType::Integer { bit_width, is_signed: !is_unsigned(field) });
    let (mut precision, mut scale) = (-1, -1);
    let logical = match field.kind() {
        Kind::Unspecified => {
            return Err(Error::invalid(format!(
                "column `{}` has a type that this worker does not know",
                field.name
            )));
        }
        Kind::Struct => return outer(None, children),
        Kind::List if field.is_two_level => return outer(Some(LogicalType::List), children),
        Kind::List => return outer(Some(LogicalType::List), vec![repeated("list", children)?]),
        Kind::Map => return outer(Some(LogicalType::Map), vec![repeated("key_value", children)?]),
        Kind::Decimal => {
            (precision, scale) = (field.width as i32, field.scale as i32);
            Some(LogicalType::Decimal { scale, precision })
        }
        Kind::Date => Some(LogicalType::Date),
        Kind::Byte | Kind::UnsignedByte => integer(8),
        Kind::Short | Kind::UnsignedShort => integer(16),
        Kind::UnsignedInt => integer(32),
        Kind::UnsignedLong => integer(64),
        Kind::TimeMillis => time(TimeUnit::MILLIS),
        Kind::TimeMicros => time(TimeUnit::MICROS),
        Kind::TimeNanos => time(TimeUnit::NANOS),
        Kind::TimestampMillis => timestamp(TimeUnit::MILLIS),
        Kind::TimestampMicros => timestamp(TimeUnit::MICROS),
        Kind::TimestampNanos => timestamp(TimeUnit::NANOS),
        Kind::String => Some(LogicalType::String),
        Kind::Uuid => Some(LogicalType::Uuid),
        Kind::Json => Some(LogicalType::Json),
        Kind::Bson => Some(LogicalType::Bson),
        Kind::Enum => Some(LogicalType::Enum),
        Kind::Half => Some(LogicalType::Float16),
        Kind::Null => Some(LogicalType::Unknown),
        Kind::Boolean | Kind::Int | Kind::Long | Kind::Float | Kind::Double => None,
        Kind::Fixed | Kind::Binary | Kind::Int96 | Kind::Interval => None,
    };
    // The one annotation that has no logical type.
    let converted =
        if field.kind() == Kind::Interval { ConvertedType::INTERVAL } else { ConvertedType::NONE };
    let (physical, length) = physical(field);
    let leaf = Type::primitive_type_builder(name, physical)
        .with_repetition(repetition)
        .with_logical_type(logical)
        .with_converted_type(converted)
        .with_length(length)
        .with_precision(precision)
        .with_scale(scale)
        .with_id(id);
    leaf.build().map(Arc::new).map_err(Error::invalid)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wide_decimals_take_the_fewest_bytes_that_hold_them() {
        for digits in 19..=38 {
            let (_, bytes) =
                physical(&Field { kind: Kind::Decimal.into(), width: digits, ..Field::default() });
            let holds = |bytes: i32| 10_u128.pow(digits) <= 1 << (8 * bytes - 1);
            assert!(holds(bytes) && !holds(bytes - 1), "{digits} digits in {bytes} bytes");
        }
    }
}
