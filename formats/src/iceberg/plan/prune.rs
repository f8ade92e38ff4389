//! Decides from metadata whether a file or a manifest may hold rows that match a filter.

use sinter_common::Result;

use crate::filter::evaluate::{ColumnBounds, NAME_TESTS, typed, unknown_column, value_matches};
use crate::filter::{Comparison, Condition, Filter, Operator, Test};
use crate::iceberg::manifest::{DataFile, ManifestFile};
use crate::iceberg::model::{Metadata, PartitionField, Primitive, Spec, Transform, Value};

pub(crate) struct Pruner(Condition<BoundPredicate>);

struct BoundPredicate {
    subject: Subject,
    test: Test<Value>,
}

enum Subject {
    Column { id: i32, kind: Primitive },
    PartitionField { id: i32 },
}

impl Pruner {
    pub(crate) fn bind(filter: &Filter, metadata: &Metadata) -> Result<Self> {
        filter.bind(|comparison| bind(comparison, metadata)).map(Self)
    }

    pub(crate) fn may_match(&self, spec: &Spec, file: &DataFile) -> bool {
        self.0.holds(&|BoundPredicate { subject, test }| {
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

    /// Decides by the ranges of partition values that the manifest list states.
    pub(super) fn may_match_manifest(&self, spec: &Spec, listed: &ManifestFile) -> bool {
        let Some(ranges) = listed.partition_ranges(spec) else { return true };
        self.0.holds(&|BoundPredicate { subject, test }| {
            let mut fields = spec.fields.iter().zip(&ranges);
            match *subject {
                Subject::PartitionField { id } => {
                    fields.any(|(field, range)| field.id == id && range.may_match(test))
                }
                Subject::Column { id, kind } => fields.all(|(field, range)| {
                    field.source_id != id
                        || project(field, test, kind).is_none_or(|test| range.may_match(&test))
                }),
            }
        })
    }
}

/// A name that both a column and a partition field have means the column.
fn bind(Comparison { column, test }: &Comparison, metadata: &Metadata) -> Result<BoundPredicate> {
    let columns = metadata.schema().scalars();
    let partition_fields = || metadata.specs().iter().rev().flat_map(|spec| &spec.fields);
    for is_named in NAME_TESTS {
        if let Some((_, field, kind)) = columns.iter().find(|(name, ..)| is_named(name, column)) {
            let test = typed(test, column, *kind, |text| Value::parse(text, *kind))?;
            return Ok(BoundPredicate { subject: Subject::Column { id: field.id, kind: *kind }, test });
        }
        if let Some(field) = partition_fields().find(|field| is_named(&field.name, column)) {
            let source = field.source.unwrap_or(Primitive::Int);
            let test = typed(test, column, field.transform.result_type(source), |text| {
                field.transform.parse(text, source)
            })?;
            return Ok(BoundPredicate { subject: Subject::PartitionField { id: field.id }, test });
        }
    }
    let names =
        partition_fields().map(|field| &field.name[..]).chain(columns.iter().map(|(name, ..)| &name[..]));
    Err(unknown_column("column or partition field", column, names))
}

fn partition_may_match(
    field: &PartitionField,
    value: Option<&Value>,
    test: &Test<Value>,
    kind: Primitive,
) -> bool {
    match (&field.transform, value) {
        (Transform::Void | Transform::Unknown(_), _) => true,
        (Transform::Identity, _) | (_, None) => value_matches(value, test),
        _ => project(field, test, kind).is_none_or(|test| value_matches(value, &test)),
    }
}

/// Returns a test that the partition value of every matching row passes, if there is one.
fn project(field: &PartitionField, test: &Test<Value>, kind: Primitive) -> Option<Test<Value>> {
    let transform = &field.transform;
    let (operator, literal) = match (transform, test) {
        (Transform::Void | Transform::Unknown(_), _) => return None,
        (_, Test::IsNull) => return Some(Test::IsNull),
        (_, Test::IsNotNull) => return Some(Test::IsNotNull),
        (Transform::Identity, Test::Compare(operator, literal)) => {
            return Some(Test::Compare(*operator, literal.clone()));
        }
        (_, Test::Compare(operator, literal)) => (operator, literal),
    };
    // Stepping inside a strict limit keeps `ts < midnight` from taking in the next day.
    let inside = |step: i64| match literal {
        Value::Integer(number) => Value::Integer(number.saturating_add(step)),
        other => other.clone(),
    };
    let (operator, limit) = match operator {
        Operator::Eq => (Operator::Eq, literal.clone()),
        _ if !transform.keeps_order() => return None,
        Operator::Ne => return None,
        Operator::Lt => (Operator::Le, inside(-1)),
        Operator::Gt => (Operator::Ge, inside(1)),
        inclusive => (*inclusive, literal.clone()),
    };
    Some(Test::Compare(operator, transform.apply(&limit, kind)?))
}

fn metrics_may_match(file: &DataFile, id: i32, kind: Primitive, test: &Test<Value>) -> bool {
    let metrics = file.metrics();
    let nulls = metrics.nulls.get(id);
    let is_all_null = nulls.is_some() && nulls == metrics.values.get(id);
    let [lower, upper] =
        [&metrics.lower, &metrics.upper].map(|bounds| Value::from_bytes(bounds.get(id)?, kind));
    ColumnBounds { lower, upper, has_no_null: nulls == Some(0), is_all_null }.may_match(test)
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
