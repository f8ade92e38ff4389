//! Writes an output's statistics. A missing bound costs speed and a wrong one hides rows, so a doubtful
//! bound is left out.

use std::collections::{HashMap, HashSet};

use chrono::{DateTime, Datelike};
use serde_json::Value as Json;
use sinter_common::parquet::calendar::{FIRST_SHARED_DAY, FIRST_SHARED_MICROS};
use sinter_common::{Properties, Result};
use sinter_proto::{ColumnStats, Output};

use crate::delta::plan::Calendar;
use crate::delta::protocol::{Leaf, Schema, TableState, features};
use crate::shared::settings;
use crate::value::bounds::{Side, shorten};
use crate::value::{Primitive, Value};

const STRING_CHARACTERS: usize = 32;
const DOUBLE_DIGITS: u32 = 15;
const USUAL_COLUMNS: i64 = 32;

pub(crate) struct StatsWriter<'a> {
    columns: Vec<(&'a Leaf, Primitive)>,
    has_vectors: bool,
}

impl<'a> StatsWriter<'a> {
    pub(super) fn new(state: &TableState, schema: &'a Schema) -> Result<Self> {
        let indexed: HashSet<_> = indexed_columns(&state.metadata.configuration, &schema.leaves)?
            .iter()
            .map(|leaf| leaf.id)
            .collect();
        let is_described =
            |leaf: &&Leaf| indexed.contains(&leaf.id) || state.clustering_columns.contains(&leaf.physical);
        let columns =
            schema.leaves.iter().filter(is_described).filter_map(|leaf| Some((leaf, leaf.kind?))).collect();
        Ok(Self { columns, has_vectors: state.protocol.has(features::DELETION_VECTORS) })
    }

    /// Returns the statistics as JSON. The bounds of an output with a deletion vector are not marked tight.
    pub(super) fn describe(&self, output: &Output, calendar: &Calendar, has_vector: bool) -> String {
        let bounds = |column: &ColumnStats, kind| {
            bounds(column, kind).filter(|_| calendar.is_gregorian() || !has_early_values(column, kind))
        };
        let by_id: HashMap<_, _> = output.columns.iter().map(|column| (column.field_id, column)).collect();
        let part = |value: &dyn Fn(&ColumnStats, Primitive) -> Option<String>| {
            let entry = |(leaf, kind): &(&'a Leaf, Primitive)| {
                Some((&leaf.physical[..], value(by_id.get(&leaf.id)?, *kind)?))
            };
            object(&self.columns.iter().filter_map(entry).collect::<Vec<_>>())
        };
        format!(
            r#"{{"numRecords":{},"minValues":{},"maxValues":{},"nullCount":{}{}}}"#,
            output.rows,
            part(&|column, kind| Some(bounds(column, kind)?.0)),
            part(&|column, kind| Some(bounds(column, kind)?.1)),
            part(&|column, _| Some(column.nulls.to_string())),
            if self.has_vectors { format!(r#","tightBounds":{}"#, !has_vector) } else { String::new() },
        )
    }
}

fn indexed_columns<'a>(properties: &Properties, leaves: &'a [Leaf]) -> Result<Vec<&'a Leaf>> {
    let Some(list) = properties.get("delta.dataSkippingStatsColumns") else {
        let count =
            settings::number(properties, "delta.dataSkippingNumIndexedCols")?.unwrap_or(USUAL_COLUMNS);
        return Ok(leaves.iter().take(count.try_into().unwrap_or(usize::MAX)).collect());
    };
    let split = |text: &str, separator: char| -> Vec<String> {
        let mut is_quoted = false;
        let at_separator = |c: char| {
            is_quoted ^= c == '`';
            c == separator && !is_quoted
        };
        text.split(at_separator).map(|part| part.trim().to_owned()).collect()
    };
    let paths: Vec<_> = split(list, ',').iter().map(|column| split(column, '.')).collect();
    let is_name = |(given, name): (&String, &String)| given.trim_matches('`').eq_ignore_ascii_case(name);
    let is_under = |leaf: &Leaf, path: &Vec<String>| {
        path.len() <= leaf.logical.len() && path.iter().zip(&leaf.logical).all(is_name)
    };
    Ok(leaves.iter().filter(|leaf| paths.iter().any(|path| is_under(leaf, path))).collect())
}

/// Builds nested JSON objects from paths and JSON values. The entries of one struct must be adjacent.
fn object(entries: &[(&[String], String)]) -> String {
    let member = |siblings: &[(&[String], String)]| {
        let children = siblings.iter().map(|(path, value)| (&path[1..], value.clone()));
        let value = match siblings {
            [([_], value)] => value.clone(),
            _ => object(&Vec::from_iter(children)),
        };
        format!("{}:{value}", Json::from(&siblings[0].0[0][..]))
    };
    let is_sibling =
        |a: &(&[String], String), b: &(&[String], String)| a.0.len() > 1 && b.0.len() > 1 && a.0[0] == b.0[0];
    format!("{{{}}}", entries.chunk_by(is_sibling).map(member).collect::<Vec<_>>().join(","))
}

/// Whether Spark may rebase a value. Spark compares bounds with rebased values, which differ from the stored ones
/// outside the Gregorian calendar.
pub(crate) fn has_early_values(column: &ColumnStats, kind: Primitive) -> bool {
    let first_shared = match kind {
        Primitive::Date => FIRST_SHARED_DAY.into(),
        Primitive::Timestamp { utc: true, .. } => FIRST_SHARED_MICROS,
        _ => return false,
    };
    let least = column.min.as_deref().and_then(|least| Value::from_bytes(least, kind));
    least.is_some_and(|least| least < Value::Integer(first_shared))
}

/// Returns the minimum and the maximum as JSON, or neither if one of them cannot be written.
fn bounds(column: &ColumnStats, kind: Primitive) -> Option<(String, String)> {
    // To Spark, NaN is greater than every number.
    if column.nans.is_some_and(|nans| nans > 0) {
        return None;
    }
    bound(column.min.as_deref()?, kind, Side::Lower).zip(bound(column.max.as_deref()?, kind, Side::Upper))
}

fn bound(bytes: &[u8], kind: Primitive, side: Side) -> Option<String> {
    let time = |ms: i64, format: &str| {
        let time = DateTime::from_timestamp_millis(ms).filter(|time| (1..=9999).contains(&time.year()))?;
        Some(format!("\"{}\"", time.format(format)))
    };
    match (Value::from_bytes(bytes, kind)?, kind) {
        (Value::Integer(days), Primitive::Date) => time(days * 86_400_000, "%Y-%m-%d"),
        (Value::Integer(micros), Primitive::Timestamp { utc, .. }) => {
            // The maximum is rounded up, since not every reader makes up for one that was rounded down.
            let ms = micros.div_euclid(1000) + i64::from(side == Side::Upper && micros % 1000 != 0);
            time(ms, if utc { "%Y-%m-%dT%H:%M:%S%.3fZ" } else { "%Y-%m-%dT%H:%M:%S%.3f" })
        }
        // A float is given as the double that it equals, which stays a bound if the column is widened.
        (Value::Float(number), _) => number.is_finite().then(|| Json::from(number).to_string()),
        (Value::Decimal(digits), Primitive::Decimal { precision, .. }) => {
            let digits = widen_for_doubles(digits, side)?;
            (digits.unsigned_abs() < 10_u128.checked_pow(precision)?)
                .then(|| Value::Decimal(digits).display(kind))
        }
        (number @ Value::Integer(_), _) => Some(number.display(kind)),
        (Value::Bytes(text), Primitive::String) => Some(
            Json::from(String::from_utf8(shorten(&text, kind, STRING_CHARACTERS, side)?).ok()?).to_string(),
        ),
        _ => None,
    }
}

/// Trino reads a bound as a double, and would skip the file if that rounded inwards. So a decimal with
/// more digits than a double holds is rounded outwards, with one more unit to spare.
fn widen_for_doubles(digits: i128, side: Side) -> Option<i128> {
    let count = digits.unsigned_abs().checked_ilog10().map_or(1, |log| log + 1);
    if count <= DOUBLE_DIGITS {
        return Some(digits);
    }
    let unit = 10_i128.pow(count - DOUBLE_DIGITS);
    (digits.div_euclid(unit) + if side == Side::Upper { 2 } else { -1 }).checked_mul(unit)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// The bounds that are written for a column of one value, as a reader takes them.
    fn written(value: &Value, kind: Primitive) -> Option<[Value; 2]> {
        let bytes = Some(value.to_bytes(kind));
        let (min, max) =
            bounds(&ColumnStats { min: bytes.clone(), max: bytes, ..ColumnStats::default() }, kind)?;
        Some(
            [min, max].map(|json| {
                Value::parse(&serde_json::from_str::<String>(&json).unwrap_or(json), kind).unwrap()
            }),
        )
    }

    fn values() -> impl Strategy<Value = (Value, Primitive)> {
        prop_oneof![
            (any::<i64>(), 0..60_u32, any::<bool>()).prop_map(|(micros, shift, utc)| (
                Value::Integer(micros >> shift),
                Primitive::Timestamp { nanos: false, utc }
            )),
            (any::<i32>(), 0..30_u32)
                .prop_map(|(days, shift)| (Value::Integer((days >> shift).into()), Primitive::Date)),
            prop::num::f32::ANY.prop_map(|number| (Value::Float(number.into()), Primitive::Float)),
            (any::<i128>(), 0..38_u32).prop_map(|(number, scale)| (
                Value::Decimal(number >> 2),
                Primitive::Decimal { precision: 38, scale }
            )),
            "[a\"é\u{10FFFF}]{28,36}".prop_map(|text| (Value::Bytes(text.into()), Primitive::String)),
        ]
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..ProptestConfig::default() })]

        #[test]
        fn written_bounds_enclose_the_value((value, kind) in values()) {
            prop_assert!(written(&value, kind).is_none_or(|[min, max]| min <= value && value <= max));
        }

        #[test]
        fn decimal_bounds_enclose_the_value_when_read_as_doubles(
            digits in any::<i128>(), shift in 2..127_u32, scale in 0..38_u32,
        ) {
            let (value, kind) = (Value::Decimal(digits >> shift), Primitive::Decimal { precision: 38, scale });
            let through_double = |bound: Value| {
                let double: f64 = bound.display(kind).parse().unwrap();
                Value::parse(&format!("{double:.0$}", scale as usize), kind).unwrap()
            };
            let [min, max] = written(&value, kind).unwrap().map(through_double);
            prop_assert!(min <= value && value <= max);
        }
    }

    #[test]
    fn values_nest_like_the_schema() {
        let paths = [&["a"][..], &["s", "x"], &["s", "t", "y"], &["z"]]
            .map(|path| Vec::from_iter(path.iter().map(|name| name.to_string())));
        let entries: Vec<_> = paths.iter().map(|path| (&path[..], "1".to_owned())).collect();
        assert_eq!(object(&entries), r#"{"a":1,"s":{"x":1,"t":{"y":1}},"z":1}"#);
    }
}
