//! Decides from metadata whether a file may hold rows that match a filter.

use sinter_common::{Error, Result};

use crate::Filter;
use crate::filter::{Comparison, Condition, Operator, Test};
use crate::iceberg::manifest::DataFile;
use crate::iceberg::model::{Metadata, PartitionField, Primitive, Spec, Transform, Value};

pub(super) struct Pruner(Condition<Bound>);

struct Bound {
    subject: Subject,
    test: Test<Value>,
}

enum Subject {
    Column { id: i32, kind: Primitive },
    PartitionField { id: i32 },
}

impl Pruner {
    pub(super) fn bind(filter: &Filter, metadata: &Metadata) -> Result<Self> {
        filter
            .0
            .try_map(&|comparison| bind(comparison, metadata))
            .map(Self)
            .map_err(|error| error.context("the filter is unusable"))
    }

    pub(super) fn may_match(&self, spec: &Spec, file: &DataFile) -> bool {
        self.0.holds(&|Bound { subject, test }| {
            let mut partition = spec.fields.iter().zip(&file.partition.values);
            match *subject {
                Subject::PartitionField { id } => {
                    partition.any(|(field, value)| field.id == id && value_matches(value.as_ref(), test))
                }
                Subject::Column { id, kind } => {
                    partition.all(|(field, value)| {
                        field.source_id != id || partition_may_match(field, value.as_ref(), test, kind)
                    }) && metrics_may_match(file, id, kind, test)
                }
            }
        })
    }
}

/// An exact name wins over one that differs in case, and a column over a partition field.
fn bind(Comparison { column, test }: &Comparison, metadata: &Metadata) -> Result<Bound> {
    let columns = metadata.schema().scalars();
    let partition_fields = || metadata.specs().iter().rev().flat_map(|spec| &spec.fields);
    for is_named in [|a: &str, b: &str| a == b, str::eq_ignore_ascii_case] {
        if let Some((_, field, kind)) = columns.iter().find(|(name, ..)| is_named(name, column)) {
            let test = typed(test, column, *kind, |text| Value::parse(text, *kind))?;
            return Ok(Bound { subject: Subject::Column { id: field.id, kind: *kind }, test });
        }
        if let Some(field) = partition_fields().find(|field| is_named(&field.name, column)) {
            let source = field.source.unwrap_or(Primitive::Int);
            let test = typed(test, column, field.transform.result_type(source), |text| {
                field.transform.parse(text, source)
            })?;
            return Ok(Bound { subject: Subject::PartitionField { id: field.id }, test });
        }
    }
    let mut names: Vec<&str> = partition_fields()
        .map(|field| &field.name[..])
        .chain(columns.iter().map(|(name, ..)| &name[..]))
        .collect();
    let mut seen = std::collections::HashSet::new();
    names.retain(|name| seen.len() < 30 && seen.insert(*name));
    Err(Error::usage(format!(
        "the table has no column or partition field `{column}` to compare; use one of: {}",
        names.join(", ")
    )))
}

fn typed(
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
        Test::Compare(operator, text) => Test::Compare(
            *operator,
            parse(text).ok_or_else(|| {
                Error::usage(format!("`{text}` is not a value of `{column}`; write {expected}"))
            })?,
        ),
    })
}

/// Whether some value from `lower` to `upper` passes. A missing bound is open.
fn range_may_match(
    lower: Option<&Value>,
    upper: Option<&Value>,
    operator: Operator,
    literal: &Value,
) -> bool {
    let (low, high) = (
        lower.and_then(|lower| lower.partial_cmp(literal)),
        upper.and_then(|upper| upper.partial_cmp(literal)),
    );
    match operator {
        Operator::Eq => low.is_none_or(|low| low.is_le()) && high.is_none_or(|high| high.is_ge()),
        Operator::Ne => !low.zip(high).is_some_and(|(low, high)| low.is_eq() && high.is_eq()),
        Operator::Lt => low.is_none_or(|low| low.is_lt()),
        Operator::Le => low.is_none_or(|low| low.is_le()),
        Operator::Gt => high.is_none_or(|high| high.is_gt()),
        Operator::Ge => high.is_none_or(|high| high.is_ge()),
    }
}

fn value_matches(value: Option<&Value>, test: &Test<Value>) -> bool {
    match test {
        Test::IsNull => value.is_none(),
        Test::IsNotNull => value.is_some(),
        Test::Compare(operator, literal) => {
            value.is_some() && range_may_match(value, value, *operator, literal)
        }
    }
}

fn partition_may_match(
    field: &PartitionField,
    value: Option<&Value>,
    test: &Test<Value>,
    kind: Primitive,
) -> bool {
    let (transform, (operator, literal)) = match (&field.transform, test) {
        (Transform::Void | Transform::Unknown(_), _) => return true,
        (transform, Test::Compare(operator, literal))
            if *transform != Transform::Identity && value.is_some() =>
        {
            (transform, (operator, literal))
        }
        _ => return value_matches(value, test),
    };
    // Stepping inside a strict limit keeps `ts < midnight` from taking in the next day.
    let inside = |step: i64| match literal {
        Value::Integer(number) => Value::Integer(number.saturating_add(step)),
        other => other.clone(),
    };
    let (operator, limit) = match operator {
        Operator::Eq => (Operator::Eq, literal.clone()),
        _ if !transform.keeps_order() => return true,
        Operator::Ne => return true,
        Operator::Lt => (Operator::Le, inside(-1)),
        Operator::Gt => (Operator::Ge, inside(1)),
        inclusive => (*inclusive, literal.clone()),
    };
    transform.apply(&limit, kind).is_none_or(|limit| range_may_match(value, value, operator, &limit))
}

fn metrics_may_match(file: &DataFile, id: i32, kind: Primitive, test: &Test<Value>) -> bool {
    let metrics = &file.metrics;
    let nulls = metrics.nulls.get(id);
    let is_all_null = nulls.is_some() && nulls == metrics.values.get(id);
    match test {
        Test::IsNull => nulls != Some(0),
        Test::IsNotNull => !is_all_null,
        Test::Compare(operator, literal) => {
            let [lower, upper] =
                [&metrics.lower, &metrics.upper].map(|bounds| Value::from_bytes(bounds.get(id)?, kind));
            !is_all_null && range_may_match(lower.as_ref(), upper.as_ref(), *operator, literal)
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..ProptestConfig::default() })]

        #[test]
        fn no_partition_with_a_matching_row_is_pruned(
            row in -400_i64..400,
            literal in -400_i64..400,
            operator in prop::sample::select(vec![Operator::Eq, Operator::Ne, Operator::Lt, Operator::Le, Operator::Gt, Operator::Ge]),
            transform in prop::sample::select(vec!["identity", "bucket[3]", "truncate[50]", "year", "month", "day", "void"]),
        ) {
            let (row, test) = (Value::Integer(row), Test::Compare(operator, Value::Integer(literal)));
            let transform = Transform::from(transform.to_owned());
            let value = transform.apply(&row, Primitive::Date);
            let field = PartitionField { id: 1000, name: String::new(), source_id: 1, transform, source: Some(Primitive::Date) };
            prop_assert!(!value_matches(Some(&row), &test) || partition_may_match(&field, value.as_ref(), &test, Primitive::Date));
        }
    }
}
