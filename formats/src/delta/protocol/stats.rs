//! Reads the statistics of an `add` action.

use std::collections::{BTreeMap, HashMap};

use serde::Deserialize;
use serde_json::value::RawValue;

use super::{Add, Leaf};
use crate::filter::evaluate::ColumnBounds;
use crate::value::{Primitive, Value};

/// A file's statistics. The parts stay as text until they are needed, which also keeps numbers exact.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Stats<'a> {
    num_records: Option<u64>,
    #[serde(borrow)]
    min_values: Option<&'a RawValue>,
    #[serde(borrow)]
    max_values: Option<&'a RawValue>,
    #[serde(borrow)]
    null_count: Option<&'a RawValue>,
    pub(crate) tight_bounds: Option<bool>,
}

/// Returns a file's row count, including deleted rows. Writers put it first, so the bounds need no parsing.
pub(crate) fn rows(add: &Add) -> Option<u64> {
    let first =
        || add.stats.as_deref()?.strip_prefix(r#"{"numRecords":"#)?.split_once([',', '}'])?.0.parse().ok();
    first().or_else(|| Stats::of(add).num_records)
}

/// Visits the physical name and null count of each top-level column that has a count.
pub(crate) fn null_counts(add: &Add, mut visit: impl FnMut(&str, u64)) {
    let text = add.stats.as_deref().unwrap_or_default();
    // Writers put `nullCount` last, so only the end is parsed. A column of that name makes that parse fail.
    let end = text.rfind(r#""nullCount":"#).map(|start| format!("{{{}", &text[start..])).unwrap_or_default();
    for (name, count) in members(serde_json::from_str(&end).unwrap_or_else(|_| Stats::of(add)).null_count) {
        count.get().parse().into_iter().for_each(|count| visit(&name, count));
    }
}

fn members(object: Option<&RawValue>) -> HashMap<String, &RawValue> {
    object.and_then(|object| serde_json::from_str(object.get()).ok()).unwrap_or_default()
}

/// Returns a column's entry in one part of the statistics.
fn text(part: Option<&RawValue>, leaf: &Leaf) -> Option<String> {
    let found = leaf.physical.iter().try_fold(part?.get(), |object, name| seek_member(object, name))?;
    unquoted(split_value(found)?.0)
}

/// Splits the first JSON value off a text.
fn split_value(text: &str) -> Option<(&str, &str)> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<&RawValue>();
    Some((values.next()?.ok()?.get(), text[values.byte_offset()..].trim_start()))
}

/// `text` starts with an object. Returns the text from the value of its member `name` on.
fn seek_member<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    let mut members = text.trim_start().strip_prefix('{')?;
    loop {
        let (key, rest) = split_value(members)?;
        let value = rest.strip_prefix(':')?;
        let is_named = match key.contains('\\') {
            true => serde_json::from_str::<String>(key).ok()? == name,
            false => key.strip_prefix('"')?.strip_suffix('"')? == name,
        };
        if is_named {
            return Some(value);
        }
        members = split_value(value)?.1.strip_prefix(',')?;
    }
}

/// Returns a column's lower bound. It parses only the text before that, since every file of a table is asked.
pub(crate) fn lower_bound(add: &Add, leaf: &Leaf, kind: Primitive) -> Option<Value> {
    let bounds = seek_member(add.stats.as_deref()?, "minValues")?;
    let (found, _) =
        split_value(leaf.physical.iter().try_fold(bounds, |object, name| seek_member(object, name))?)?;
    Value::parse(&unquoted(found)?, kind).filter(|_| kind != Primitive::Binary)
}

fn unquoted(value: &str) -> Option<String> {
    serde_json::from_str::<String>(value).ok().or_else(|| (value != "null").then(|| value.to_owned()))
}

impl<'a> Stats<'a> {
    pub(crate) fn of(add: &'a Add) -> Self {
        add.stats.as_deref().and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }

    fn bound(part: Option<&RawValue>, leaf: &Leaf, kind: Primitive) -> Option<Value> {
        Value::parse(&text(part, leaf)?, kind).filter(|_| kind != Primitive::Binary)
    }

    pub(crate) fn nulls(&self, leaf: &Leaf) -> Option<u64> {
        text(self.null_count, leaf)?.parse().ok()
    }

    fn lower(&self, leaf: &Leaf, kind: Primitive) -> Option<Value> {
        Self::bound(self.min_values, leaf, kind)
    }

    pub(crate) fn is_all_null(&self, leaf: &Leaf) -> bool {
        self.num_records.is_some() && self.nulls(leaf) == self.num_records
    }

    pub(crate) fn span(&self, leaf: &Leaf, kind: Primitive) -> ColumnBounds {
        let mut upper = Self::bound(self.max_values, leaf, kind);
        if let (Some(Value::Integer(micros)), Primitive::Timestamp { .. }) = (&mut upper, kind) {
            // Most writers round a timestamp's maximum down to a millisecond.
            *micros = micros.saturating_add(999);
        }
        let has_no_null = self.nulls(leaf) == Some(0);
        ColumnBounds {
            lower: self.lower(leaf, kind),
            upper,
            has_no_null,
            is_all_null: self.is_all_null(leaf),
        }
    }
}

/// Adds a row count to statistics that lack one. Nothing else is known, so the bounds are not marked tight.
pub(crate) fn with_rows(add: &Add, rows: u64) -> String {
    let stats = add.stats.as_deref().and_then(|text| serde_json::from_str(text).ok());
    let mut stats: BTreeMap<String, Box<RawValue>> = stats.unwrap_or_default();
    for (name, value) in [("numRecords", rows.to_string()), ("tightBounds", false.to_string())] {
        stats.extend(RawValue::from_string(value).map(|value| (name.to_owned(), value)));
    }
    serde_json::to_string(&stats).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lower_bound_is_found_past_other_members_and_escapes() {
        let leaf = Leaf { logical: Vec::new(), physical: vec!["s".into(), "é".into()], id: 1, kind: None };
        for (stats, expected) in [
            (r#"{"numRecords":7,"minValues":{"s":{"é":3}}}"#, Some(3)),
            (
                r#" { "maxValues": {"minValues":{"s":{"é":9}}} , "minValues": {"é":8, "s": {"x":"}", "\u00e9": 3 } } }"#,
                Some(3),
            ),
            (r#"{"minValues":{"s":{"é":null}}}"#, None),
            (r#"{"minValues":{"s":{}},"maxValues":{"s":{"é":3}}}"#, None),
        ] {
            let add = Add { stats: Some(stats.to_owned()), ..Add::default() };
            assert_eq!(lower_bound(&add, &leaf, Primitive::Long), expected.map(Value::Integer), "{stats}");
        }
    }

    #[test]
    fn counts_are_found_in_any_order_and_whatever_the_columns_are_called() {
        for (stats, nulls) in [
            (
                r#"{"numRecords":7,"minValues":{"a":"\"nullCount\":"},"nullCount":{"a":2},"tightBounds":true}"#,
                2,
            ),
            (r#"{"nullCount":{"a":2},"maxValues":{"nullCount":{"a":5},"numRecords":1},"numRecords":7}"#, 2),
            (r#"{"numRecords": 7, "nullCount":{"a":2,"nullCount":{"a":5}}}"#, 2),
            (r#"{"numRecords":7,"maxValues":{"nullCount":{"a":5}}}"#, 0),
        ] {
            let (add, mut sum) = (Add { stats: Some(stats.to_owned()), ..Add::default() }, 0);
            null_counts(&add, |_, count| sum += count);
            assert_eq!((rows(&add), sum), (Some(7), nulls), "{stats}");
        }
    }
}
