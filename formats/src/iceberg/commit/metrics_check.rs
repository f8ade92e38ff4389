//! Checks the outputs' statistics against the metrics that the table's manifests hold for the inputs.
//!
//! The proof cannot catch a fault in Sinter's reader, which takes both of its fingerprints. These
//! checks rest on figures that the inputs' writer recorded, so they can.

use std::collections::{BTreeMap, HashMap};

use sinter_common::parquet::footer::TRUST_FILES_REMEDY;
use sinter_common::{Error, Result};
use sinter_proto::{ColumnStats, Output};

use crate::iceberg::manifest::{DataFile, Entry};
use crate::iceberg::model::{Metadata, Partition, PartitionField, Primitive, Transform, Value};

/// The name and the type of each scalar column, by its id.
pub(super) type ScalarColumns = HashMap<i32, (String, Primitive)>;

pub(super) fn scalar_columns(metadata: &Metadata) -> ScalarColumns {
    metadata.schema().scalars().into_iter().map(|(name, field, kind)| (field.id, (name, kind))).collect()
}

/// The sum of the metrics of a rewrite's inputs, which are of one partition spec.
#[derive(Default)]
pub(super) struct InputMetrics {
    pub(super) first: Option<DataFile>,
    files: usize,
    columns: BTreeMap<i32, ColumnMetrics>,
}

#[derive(Default)]
struct ColumnMetrics {
    nulls: u64,
    files_with_null_count: usize,
    range: Option<(Value, Value)>,
    /// The files that have bounds, or only nulls.
    files_in_range: usize,
}

impl InputMetrics {
    pub(super) fn add(&mut self, Entry { file, .. }: &Entry, columns: &ScalarColumns) {
        self.first.get_or_insert_with(|| file.clone());
        self.files += 1;
        let metrics = file.metrics();
        let mut upper = metrics.upper.pairs();
        upper.sort_unstable_by_key(|(id, _)| *id);
        let upper_of = |id: i32| Some(upper[upper.binary_search_by_key(&id, |(id, _)| *id).ok()?].1);
        // PyIceberg and iceberg-rust leave a row group with very long values out of a file's bounds.
        let is_one_group = file.split_offsets.as_ref().is_some_and(|offsets| offsets.len() == 1);
        let is_trusted = |kind: &Primitive| {
            is_one_group || !matches!(kind, Primitive::String | Primitive::Binary | Primitive::Fixed(_))
        };
        for (id, lower) in metrics.lower.pairs() {
            let Some(kind) = columns.get(&id).map(|(_, kind)| *kind).filter(is_trusted) else { continue };
            let bounds = Value::from_bytes(lower, kind)
                .zip(upper_of(id).and_then(|upper| Value::from_bytes(upper, kind)));
            let Some((lower, upper)) = bounds.filter(|(lower, upper)| lower <= upper) else { continue };
            let column = self.columns.entry(id).or_default();
            column.files_in_range += 1;
            let (min, max) = column.range.get_or_insert_with(|| (lower.clone(), upper.clone()));
            if lower < *min {
                *min = lower;
            }
            if upper > *max {
                *max = upper;
            }
        }
        for (id, nulls) in metrics.nulls.pairs() {
            let Ok(nulls) = u64::try_from(nulls) else { continue };
            let column = self.columns.entry(id).or_default();
            column.files_with_null_count += 1;
            column.nulls = column.nulls.saturating_add(nulls);
            column.files_in_range += usize::from(nulls == file.records && upper_of(id).is_none());
        }
    }

    /// Returns a column's count of nulls, if every input has one.
    fn nulls(&self, id: i32) -> Option<u64> {
        self.columns.get(&id).filter(|own| own.files_with_null_count == self.files).map(|own| own.nulls)
    }

    /// Returns the union of a column's bounds, if every input has bounds or only nulls.
    fn range(&self, id: i32) -> Option<&(Value, Value)> {
        self.columns.get(&id).filter(|own| own.files_in_range == self.files)?.range.as_ref()
    }

    /// Checks an output that is to join `partition`. With `trusts_files`, it is checked only against the schema.
    pub(super) fn check(
        &self,
        metadata: &Metadata,
        columns: &ScalarColumns,
        (output, partition): (&Output, &Partition),
        trusts_files: bool,
    ) -> Result<()> {
        let Some(DataFile { partition: of_inputs, path: example, .. }) = &self.first else { return Ok(()) };
        let (schema, spec) = (metadata.schema(), metadata.spec(partition.spec_id)?);
        let input_spec = metadata.spec(of_inputs.spec_id)?;
        for stats in &output.columns {
            let Some((name, kind)) = columns.get(&stats.field_id) else { continue };
            let refuse = |fault: &str| {
                Err(Error::proof(format!(
                    "the rewrite of {example} and the files grouped with it disagrees with the table's metadata: column `{name}` {fault}"
                )))
            };
            let blame_manifests =
                |fault: &str| refuse(fault).map_err(|error: Error| error.remedy(TRUST_FILES_REMEDY));
            if stats.values != output.rows {
                return refuse("does not have a value for every row");
            }
            if stats.nulls > 0
                && schema.path_to(stats.field_id).is_some_and(|path| path.iter().all(|field| field.required))
            {
                return refuse("is required, yet holds nulls");
            }
            if trusts_files {
                continue;
            }
            // Writers have miscounted the nulls of nested fields.
            if self.nulls(stats.field_id).is_some_and(|most| stats.nulls > most)
                && schema.fields.iter().any(|field| field.id == stats.field_id)
            {
                return blame_manifests("holds more nulls than the manifests count in the inputs");
            }
            let bound =
                |bytes: &Option<Vec<u8>>| Value::from_bytes(bytes.as_deref().filter(|_| stats.exact)?, *kind);
            let bounds = bound(&stats.min).zip(bound(&stats.max));
            let fields = || {
                spec.fields
                    .iter()
                    .zip(&partition.values)
                    .filter(|(field, _)| field.source_id == stats.field_id)
            };
            // Writers have recorded the bounds of times in the file's own unit, and an imported file's
            // bounds are of what it stores rather than of the partition's value.
            let is_identity = |field: &PartitionField| {
                field.source_id == stats.field_id && field.transform == Transform::Identity
            };
            let has_other_bounds = stats.rescaled || input_spec.fields.iter().any(is_identity);
            if let (Some((min, max)), Some((lower, upper)), false) =
                (&bounds, self.range(stats.field_id), has_other_bounds)
                && (min < lower || max > upper)
            {
                return blame_manifests(
                    "holds values outside the bounds that the manifests give for the inputs",
                );
            }
            if !fields()
                .all(|(field, value)| fits_partition(field, value.as_ref(), stats, bounds.as_ref(), *kind))
            {
                return blame_manifests(
                    "holds values that do not belong to the partition that the manifests give for the inputs",
                );
            }
        }
        Ok(())
    }
}

pub(crate) fn fits_partition(
    field: &PartitionField,
    value: Option<&Value>,
    stats: &ColumnStats,
    bounds: Option<&(Value, Value)>,
    kind: Primitive,
) -> bool {
    let transform = &field.transform;
    let a_second_earlier = |bound: &Value| match (bound, kind) {
        (Value::Integer(time), Primitive::Timestamp { .. }) => {
            transform.apply(&Value::Integer(time.saturating_sub(kind.units_per_second())), kind)
        }
        _ => None,
    };
    let belongs = |bound: &Value| match (transform.apply(bound, kind), value) {
        // Before 1970, early Java releases put times one partition too late, and later ones put the
        // last microsecond of a partition's first second one too early.
        (Some(Value::Integer(actual @ ..0)), Some(Value::Integer(stated))) if transform.is_temporal() => {
            (actual..=actual + 1).contains(stated) || a_second_earlier(bound).as_ref() == value
        }
        (actual, stated) => actual.is_none() || actual.as_ref() == stated,
    };
    match (transform, value) {
        (Transform::Void | Transform::Unknown(_), _) => true,
        (_, None) => stats.nulls == stats.values,
        // Exact bounds are values of the column, so even a hash of them must fit.
        (_, Some(_)) => stats.nulls == 0 && bounds.is_none_or(|(min, max)| belongs(min) && belongs(max)),
    }
}
