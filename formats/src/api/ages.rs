//! Decides from a file's metadata whether its rows are too old for `expire-data`.

use chrono::DateTime;
use sinter_common::age::{self, AgeTest, ISO, TimeFormat};
use sinter_common::zone::Zone;
use sinter_common::{Error, Result};
use sinter_proto::{AgeLimit, Field};

use crate::filter::evaluate::ColumnBounds;
use crate::value::{Primitive, Value};

const MICROS_PER_DAY: i64 = 86_400_000_000;
/// Writers have recorded bounds in the file's own unit, which puts them before 1971 or after 3000.
const PLAUSIBLE_SECONDS: std::ops::Range<i64> = 31_536_000..32_503_680_000;
/// Longer bounds of text may have been truncated.
const WHOLE_TEXT_BYTES: usize = 15;
/// Times whose patterns start like this sort by their dates.
const SORTING_DATES: [&str; 3] = ["%Y-%m-%d", "%Y/%m/%d", "%Y%m%d"];

/// The column that says how old a row is.
pub struct AgeColumn {
    pub name: String,
    /// The top-level field with only this leaf, unless the files do not store the column.
    pub(crate) field: Option<Field>,
    pub(crate) id: i32,
    pub(crate) kind: Primitive,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum FileAge {
    /// Every row is too old.
    Expired,
    /// No row is too old.
    Young,
    Undecided,
}

pub struct AgeRule {
    pub(crate) column: AgeColumn,
    pub limit: AgeLimit,
    pub(crate) zone: Zone,
    test: AgeTest,
    /// No time that is spelled out is too old if it sorts after this date.
    young_from: Option<String>,
}

impl AgeRule {
    /// A date, a month or any other period is too old only once all of it lies before the cutoff.
    pub fn new(column: AgeColumn, format: Option<&str>, zone: Option<&str>, cutoff_ms: i64) -> Result<Self> {
        let (format, zone) = (format.map(str::parse).transpose()?, Zone::parse(zone.unwrap_or("UTC"))?);
        let cutoff = DateTime::from_timestamp_millis(cutoff_ms)
            .ok_or_else(|| Error::usage("--older-than is out of range; give a shorter age"))?;
        let cutoff = cutoff.with_timezone(&zone.offset_at(cutoff));
        let (instant, local) = (cutoff.timestamp_micros(), cutoff.naive_local().and_utc().timestamp_micros());
        let mut limit = AgeLimit { field: column.field.clone(), ..AgeLimit::default() };
        let (name, mut young_from) = (&column.name, None);
        let is_encoded = matches!(column.kind, Primitive::Int | Primitive::Long | Primitive::String);
        limit.before = match (column.kind, format) {
            (Primitive::Timestamp { nanos, utc }, None) => {
                (if utc { instant } else { local }).saturating_mul(if nanos { 1000 } else { 1 })
            }
            (Primitive::Date, None) => local.div_euclid(MICROS_PER_DAY),
            (_, Some(TimeFormat::Epoch(units))) if is_encoded => (i128::from(cutoff_ms) * i128::from(units))
                .div_euclid(1000)
                .clamp(i64::MIN.into(), i64::MAX.into())
                as i64,
            (_, Some(TimeFormat::Pattern(pattern))) if is_encoded => {
                let lost = if pattern == ISO { 0 } else { age::truncation(&pattern, cutoff).unwrap_or(0) };
                let start = if pattern == ISO { SORTING_DATES[0] } else { &pattern };
                // Two days make up for any offset from UTC that a value may have.
                let later = cutoff + chrono::Duration::days(2);
                young_from = SORTING_DATES
                    .iter()
                    .find(|date| start.starts_with(*date))
                    .and_then(|date| age::spell(date, later));
                (limit.pattern, limit.before_instant) = (pattern, instant - lost);
                local - lost
            }
            (Primitive::Timestamp { .. } | Primitive::Date, Some(_)) => {
                return Err(Error::usage(format!("`{name}` holds times already; leave --format out")));
            }
            (_, None) if is_encoded => {
                return Err(Error::usage(format!(
                    "`{name}` is not a timestamp or a date; say with --format how it holds its times: iso, \
                     epoch-seconds, epoch-millis, epoch-micros, epoch-nanos, or a pattern such as yyyy-MM-dd"
                )));
            }
            _ => {
                return Err(Error::usage(format!(
                    "`{name}` cannot hold times; name a timestamp, date, text or integer column"
                )));
            }
        };
        let kind = if column.kind == Primitive::String {
            sinter_proto::Kind::String
        } else {
            sinter_proto::Kind::Long
        };
        let tested =
            AgeLimit { field: Some(Field { kind: kind.into(), ..Field::default() }), ..limit.clone() };
        Ok(Self { test: AgeTest::new(&tested)?, column, limit, zone, young_from })
    }

    /// Whether the column's values sort like their times, so that `limit.before` can be compared with them.
    pub(crate) fn is_numeric(&self) -> bool {
        self.limit.pattern.is_empty() && self.column.kind != Primitive::String
    }

    /// Returns the age of a file whose rows all have this value.
    pub(crate) fn of_value(&self, value: Option<&Value>) -> FileAge {
        let is_expired = match value {
            Some(Value::Integer(number)) => self.test.is_number_expired(*number),
            Some(Value::Bytes(text)) => self.test.is_expired(text),
            _ => false,
        };
        if is_expired { FileAge::Expired } else { FileAge::Young }
    }

    pub(crate) fn of_bounds(&self, bounds: &ColumnBounds) -> FileAge {
        let is_plausible = |bound: &&Value| match (bound, self.column.kind) {
            (Value::Integer(time), kind @ Primitive::Timestamp { .. }) => {
                PLAUSIBLE_SECONDS.contains(&(time / kind.units_per_second()))
            }
            _ => true,
        };
        let [lower, upper] = [&bounds.lower, &bounds.upper].map(|bound| bound.as_ref().filter(is_plausible));
        let is_whole = |bound: &Value| !matches!(bound, Value::Bytes(text) if text.len() > WHOLE_TEXT_BYTES);
        let is_constant = lower == upper && lower.is_some_and(is_whole);
        let keeps_order = self.is_numeric() || is_constant;
        // Writers have miscounted the nulls of nested fields.
        let is_top_level = self.column.field.as_ref().is_none_or(|field| field.children.is_empty());
        let sorts_late = || {
            let text = lower.map(|lower| lower.display(self.column.kind));
            text.zip(self.young_from.as_ref())
                .is_some_and(|(text, first)| text >= *first && self.has_equal_widths(bounds))
        };
        let starts_young =
            lower.is_some() && self.of_value(lower) == FileAge::Young && (keeps_order || sorts_late());
        if starts_young || (bounds.is_all_null && is_top_level) {
            FileAge::Young
        } else if keeps_order
            && is_top_level
            && bounds.has_no_null
            && self.of_value(upper) == FileAge::Expired
        {
            FileAge::Expired
        } else {
            FileAge::Undecided
        }
    }

    /// Integers sort like their digits only if they have equally many.
    fn has_equal_widths(&self, bounds: &ColumnBounds) -> bool {
        match (&bounds.lower, &bounds.upper) {
            (Some(Value::Integer(lower)), Some(Value::Integer(upper))) => {
                lower.checked_ilog10() == upper.checked_ilog10()
            }
            _ => self.column.kind == Primitive::String,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whatever the bounds decide must hold for each row.
    #[test]
    fn bounds_never_contradict_the_rows() {
        let mut random = fastrand::Rng::with_seed(22);
        let formats = [
            (Primitive::Timestamp { nanos: false, utc: false }, None),
            (Primitive::Date, None),
            (Primitive::Long, Some("epoch-seconds")),
            (Primitive::Long, Some("%Y%m%d")),
            (Primitive::String, Some("%Y-%m-%d %H:%M:%S")),
            (Primitive::String, Some("%d.%m.%Y")),
        ];
        let mut decided = 0;
        for _ in 0..3000 {
            let (kind, format) = formats[random.usize(..formats.len())];
            let column = AgeColumn { name: "ts".to_owned(), field: None, id: 1, kind };
            let zone = ["UTC", "Asia/Kathmandu", "-08:00"][random.usize(..3)];
            let cutoff = 1_700_000_000 + random.i64(..).rem_euclid(86_400 * 60);
            let rule = AgeRule::new(column, format, Some(zone), cutoff * 1000).unwrap();
            let start = cutoff + random.i64(-40..40) * 86_400;
            let value = |seconds: i64| {
                let time = DateTime::from_timestamp(seconds, 0).unwrap().fixed_offset();
                match (kind, format) {
                    (Primitive::Date, _) => Value::Integer(seconds / 86_400),
                    (_, None) => Value::Integer(seconds * 1_000_000),
                    (_, Some("epoch-seconds")) => Value::Integer(seconds),
                    (_, Some(pattern)) => Value::parse(&age::spell(pattern, time).unwrap(), kind).unwrap(),
                }
            };
            let mut rows =
                Vec::from_iter((0..random.usize(1..5)).map(|_| value(start + random.i64(0..86_400 * 20))));
            rows.sort_by(|a, b| a.partial_cmp(b).unwrap());
            let has_no_null = random.bool();
            let bounds = ColumnBounds {
                lower: rows.first().cloned(),
                upper: rows.last().cloned(),
                has_no_null,
                is_all_null: false,
            };
            let age = rule.of_bounds(&bounds);
            if age != FileAge::Undecided {
                decided += 1;
                assert!(rows.iter().all(|row| rule.of_value(Some(row)) == age), "{format:?} {rows:?}");
                assert!(has_no_null || age == FileAge::Young);
            }
        }
        assert!(decided > 1000);
    }
}
