//! Holds an entry's metrics and partition values against a file's content, or against an age.

use std::collections::{BTreeMap, HashMap};

use sinter_common::deletes::position_file::PATH_ID;
use sinter_proto::{ColumnStats, Output};

use crate::api::ages::{AgeRule, FileAge};
use crate::api::{Comparison, FileStatistics};
use crate::filter::evaluate::ColumnBounds;
use crate::iceberg::commit::fits_partition;
use crate::iceberg::manifest::{DataFile, FileContent};
use crate::iceberg::model::{Metadata, Primitive, Spec, Transform, Value};
use crate::iceberg::plan;

/// The name and the type of each column that workers measure, and whether it is at the top level.
pub(super) struct ComparedColumns(BTreeMap<i32, (String, Primitive, bool)>);

impl ComparedColumns {
    pub(super) fn of(metadata: &Metadata) -> Self {
        let schema = metadata.schema();
        let scalars = if plan::stored_fields(metadata).is_ok() { schema.scalars() } else { Vec::new() };
        let is_top_level = |id| schema.fields.iter().any(|own| own.id == id);
        let columns =
            scalars.into_iter().map(|(name, field, kind)| (field.id, (name, kind, is_top_level(field.id))));
        Self(columns.chain([(PATH_ID, ("file_path".to_owned(), Primitive::String, true))]).collect())
    }
}

pub(super) struct EntryStatistics<'a> {
    pub(super) file: &'a DataFile,
    pub(super) spec: &'a Spec,
    pub(super) columns: &'a ComparedColumns,
}

fn exact_bounds(stats: &ColumnStats, kind: Primitive) -> Option<(Value, Value)> {
    let bound = |bytes: &Option<Vec<u8>>| Value::from_bytes(bytes.as_deref().filter(|_| stats.exact)?, kind);
    bound(&stats.min).zip(bound(&stats.max))
}

impl FileStatistics for EntryStatistics<'_> {
    fn compare(&self, measured: &Output) -> Comparison {
        let (file, metrics, mut found) = (self.file, self.file.metrics(), Comparison::default());
        if file.is_deletion_vector() {
            return found;
        }
        let [values, nulls, nans] = [&metrics.values, &metrics.nulls, &metrics.nans].map(|counts| {
            HashMap::<_, _>::from_iter(
                counts.pairs().into_iter().filter_map(|(id, n)| Some((id, u64::try_from(n).ok()?))),
            )
        });
        let [mut lower, mut upper] =
            [&metrics.lower, &metrics.upper].map(|own| HashMap::<_, _>::from_iter(own.pairs()));
        let holds_positions = file.content == FileContent::PositionDeletes;
        if let Some(path) = file.referenced_data_file.as_deref().filter(|_| holds_positions) {
            lower.insert(PATH_ID, path.as_bytes());
            upper.insert(PATH_ID, path.as_bytes());
        }
        let by_id: HashMap<_, _> = measured.columns.iter().map(|stats| (stats.field_id, stats)).collect();
        for (id, (name, kind, is_top_level)) in
            self.columns.0.iter().filter(|(id, _)| (**id == PATH_ID) == holds_positions)
        {
            let partition = self.spec.fields.iter().zip(&file.partition.values);
            let mut partition =
                partition.filter(|(field, _)| field.source_id == *id && file.content == FileContent::Data);
            let Some(stats) = by_id.get(id) else {
                let has_values =
                    values.get(id).zip(nulls.get(id)).is_some_and(|(values, nulls)| values > nulls);
                if has_values && partition.next().is_none() {
                    found.reject(name, "is missing, although the metadata counts values in it");
                }
                continue;
            };
            let bounds = exact_bounds(stats, *kind);
            if !partition
                .all(|(field, value)| fits_partition(field, value.as_ref(), stats, bounds.as_ref(), *kind))
            {
                found.reject(name, "has values that do not belong to the file's partition");
            }
            // Writers have miscounted the values of nested fields. A wrong number of rows is reported as such.
            if *is_top_level && nulls.get(id).is_some_and(|count| *count != stats.nulls) {
                found.contradict(name, "has another number of nulls than the metadata says");
            }
            if *is_top_level
                && measured.rows == file.records
                && values.get(id).is_some_and(|count| *count != stats.values)
            {
                found.contradict(name, "has another number of values than the metadata says");
            }
            if nans.get(id).zip(stats.nans).is_some_and(|(stated, count)| *stated != count) {
                found.contradict(name, "has another number of NaNs than the metadata says");
            }
            // Writers disagree on the order of UUIDs, and have recorded times in the file's own unit.
            let Some((min, max)) = bounds.filter(|_| *kind != Primitive::Uuid && !stats.rescaled) else {
                continue;
            };
            let [lower, upper] = [&lower, &upper].map(|all| Value::from_bytes(all.get(id)?, *kind));
            if lower.as_ref() == Some(&min) && upper.as_ref() == Some(&max) {
                found.confirm(min == max);
            }
            if lower.is_some_and(|lower| min < lower) || upper.is_some_and(|upper| max > upper) {
                found.contradict(name, "has values outside the bounds in the metadata");
            }
        }
        found
    }

    fn age(&self, rule: &AgeRule) -> FileAge {
        let (id, kind, before) = (rule.column.id, rule.column.kind, rule.limit.before);
        for (field, value) in self.spec.fields.iter().zip(&self.file.partition.values) {
            let of = |time: i64| field.transform.apply(&Value::Integer(time), kind);
            match (&field.transform, value) {
                _ if field.source_id != id => {}
                (Transform::Void | Transform::Unknown(_), _) => {}
                (Transform::Identity, _) | (_, None) => return rule.of_value(value.as_ref()),
                // Writers have put times before 1970 into a neighbouring partition.
                (transform, Some(_))
                    if transform.keeps_order()
                        && rule.is_numeric()
                        && of(before) > Some(Value::Integer(0)) =>
                {
                    if *value < of(before) {
                        return FileAge::Expired;
                    } else if of(before - 1).is_some() && *value > of(before - 1) {
                        return FileAge::Young;
                    }
                }
                _ => {}
            }
        }
        let metrics = self.file.metrics();
        let nulls = metrics.nulls.get(id);
        let [lower, mut upper] =
            [&metrics.lower, &metrics.upper].map(|bounds| Value::from_bytes(bounds.get(id)?, kind));
        upper.take_if(|upper| lower.as_ref().is_none_or(|lower| lower > upper));
        let is_all_null =
            nulls.is_some_and(|nulls| nulls as u64 == self.file.records) && !self.file.is_uncounted;
        rule.of_bounds(&ColumnBounds { lower, upper, has_no_null: nulls == Some(0), is_all_null })
    }
}
