//! Evaluates a filter's predicates on the partition values and column bounds of a table of any format.

use std::collections::HashSet;

use sinter_common::values::did_you_mean;
use sinter_common::{Error, Result};

use super::{Operator, Test};
use crate::value::{Primitive, Value};

const NAMES_SHOWN: usize = 30;

/// The ways to match a column name, best first: exactly, and then ignoring case.
pub(crate) const NAME_TESTS: [fn(&str, &str) -> bool; 2] = [|a, b| a == b, str::eq_ignore_ascii_case];

/// Builds the error for an unknown column. `what` is the kind of thing that a filter may name in this table.
pub(crate) fn unknown_column<'a>(what: &str, column: &str, names: impl Iterator<Item = &'a str>) -> Error {
    let mut seen = HashSet::new();
    let names: Vec<_> = names.filter(|name| seen.insert(*name)).collect();
    let remedy = match names.is_empty() {
        true => "leave --where out".to_owned(),
        false => {
            let all = format!("use one of: {}", names[..names.len().min(NAMES_SHOWN)].join(", "));
            did_you_mean(column, names, &all)
        }
    };
    Error::usage(format!("the table has no {what} `{column}` to compare; {remedy}"))
}

/// The statistics of one column in one file. Any part may be unknown.
pub(crate) struct ColumnBounds {
    pub(crate) lower: Option<Value>,
    pub(crate) upper: Option<Value>,
    pub(crate) has_no_null: bool,
    pub(crate) is_all_null: bool,
}

impl ColumnBounds {
    pub(crate) fn may_match(&self, test: &Test<Value>) -> bool {
        match test {
            Test::IsNull => !self.has_no_null,
            Test::IsNotNull => !self.is_all_null,
            Test::Compare(operator, literal) => {
                !self.is_all_null
                    && range_may_match(self.lower.as_ref(), self.upper.as_ref(), *operator, literal)
            }
        }
    }
}

pub(crate) fn typed(
    test: &Test<String>,
    column: &str,
    kind: Primitive,
    parse: impl Fn(&str) -> Option<Value>,
) -> Result<Test<Value>> {
    let expected = match kind {
        Primitive::Boolean => "true or false",
        Primitive::Int | Primitive::Long => "a whole number in its range",
        Primitive::Float | Primitive::Double | Primitive::Decimal { .. } => {
            "a number with no more decimals than it has"
        }
        Primitive::Date => "a date like '2025-01-31'",
        Primitive::Time => "a time like '13:45:00'",
        Primitive::Timestamp { .. } => "a time like '2025-01-31 13:45:00'",
        Primitive::String | Primitive::Uuid => "a UUID",
        Primitive::Fixed(_) | Primitive::Binary => "hexadecimal digits",
    };
    Ok(match test {
        Test::IsNull => Test::IsNull,
        Test::IsNotNull => Test::IsNotNull,
        Test::Compare(operator, text) => {
            let unparsable =
                || Error::usage(format!("`{text}` is not a value of `{column}`; write {expected}"));
            Test::Compare(*operator, parse(text).ok_or_else(unparsable)?)
        }
    })
}

/// Whether some value from `lower` to `upper` satisfies the comparison. A missing bound sets no limit.
pub(crate) fn range_may_match(
    lower: Option<&Value>,
    upper: Option<&Value>,
    operator: Operator,
    literal: &Value,
) -> bool {
    let low = lower.and_then(|lower| lower.partial_cmp(literal));
    let high = upper.and_then(|upper| upper.partial_cmp(literal));
    match operator {
        Operator::Eq => low.is_none_or(|low| low.is_le()) && high.is_none_or(|high| high.is_ge()),
        Operator::Ne => !low.zip(high).is_some_and(|(low, high)| low.is_eq() && high.is_eq()),
        Operator::Lt => low.is_none_or(|low| low.is_lt()),
        Operator::Le => low.is_none_or(|low| low.is_le()),
        Operator::Gt => high.is_none_or(|high| high.is_gt()),
        Operator::Ge => high.is_none_or(|high| high.is_ge()),
    }
}

pub(crate) fn value_matches(value: Option<&Value>, test: &Test<Value>) -> bool {
    match test {
        Test::IsNull => value.is_none(),
        Test::IsNotNull => value.is_some(),
        Test::Compare(operator, literal) => {
            value.is_some() && range_may_match(value, value, *operator, literal)
        }
    }
}
