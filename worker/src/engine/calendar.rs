//! Spark 2, and later ones on request, write early dates in the Julian calendar and say so only in
//! the footer. Under another footer the same numbers would be other dates.

use arrow_array::ArrayRef;
use arrow_array::cast::AsArray;
use arrow_array::types::{Int32Type, Int64Type};
use parquet::basic::Type as Physical;
use sinter_common::{Error, Result};
use sinter_proto::{Field, Kind};

use super::flatten::Flat;
use super::read::{Origin, Slice, decode};
use super::schema::leaves;

/// From 1582-10-15 the calendars agree on dates, and from 1900 on times.
const FIRST_SHARED_DAY: i32 = -141_427;
const FIRST_SHARED_MICROS: i64 = -2_208_988_800_000_000;

/// Refuses a slice with a live value that the two calendars read differently.
pub(super) fn check(fields: &[Field], slice: &Slice) -> Result<()> {
    let footer = slice.file.metadata.file_metadata().key_value_metadata().map_or(&[][..], Vec::as_slice);
    let value = |key: &str| footer.iter().find(|pair| pair.key == key).map(|pair| pair.value.as_deref());
    let is_legacy = |marker, since| {
        value(marker).is_some()
            || value("org.apache.spark.version").flatten().is_some_and(|version| version < since)
    };
    for (top, field) in fields.iter().enumerate() {
        let is_affected = |(leaf, origin): (&&Field, &Origin)| {
            let stored = origin.column.map(|column| slice.metadata().column(column).column_type());
            match (leaf.kind(), stored?) {
                (Kind::TimestampMicros, Physical::INT96) => {
                    Some(is_legacy("org.apache.spark.legacyINT96", "3.1"))
                }
                // Spark rebases no timestamp without a zone, unless it was stored as a date.
                (Kind::TimestampMicros, Physical::INT64) if !leaf.utc => None,
                (Kind::Date | Kind::TimestampMicros, _) => {
                    Some(is_legacy("org.apache.spark.legacyDateTime", "3.0"))
                }
                _ => None,
            }
        };
        let origins = &slice.file.layout.projections[top].origins;
        let affected: Vec<_> =
            leaves(field).iter().zip(origins).map(|leaf| is_affected(leaf) == Some(true)).collect();
        if affected.contains(&true) {
            decode(
                std::slice::from_ref(slice),
                top,
                |_| None,
                |array| {
                    let is_early = |(values, _): (&ArrayRef, _)| match values.as_primitive_opt::<Int32Type>()
                    {
                        Some(days) => days.values().iter().any(|day| *day < FIRST_SHARED_DAY),
                        None => values
                            .as_primitive::<Int64Type>()
                            .values()
                            .iter()
                            .any(|time| *time < FIRST_SHARED_MICROS),
                    };
                    match Flat::new(&array)?.leaves().zip(&affected).filter(|(_, is)| **is).any(is_early) {
                        true => Err(refusal(slice, field)),
                        false => Ok(()),
                    }
                },
            )?;
        }
    }
    Ok(())
}

fn refusal(slice: &Slice, field: &Field) -> Error {
    Error::invalid(format!(
        "{} has dates before 1582 or times before 1900 in column `{}`, in Spark's legacy calendar, which Sinter does not \
         convert; rewrite it with Spark and the rebase modes for writing set to CORRECTED",
        slice.file.path, field.name
    ))
}
