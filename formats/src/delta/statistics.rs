//! Holds an `add` action's statistics and partition values against a file's content, or against an age.

use std::collections::HashMap;

use sinter_proto::Output;

use super::commit::has_early_values;
use super::protocol::stats::Stats;
use super::protocol::{Add, Schema, partition};
use crate::api::ages::{AgeRule, FileAge};
use crate::api::{Comparison, FileStatistics};
use crate::value::{Primitive, Value};

/// Writers cut a string's bounds to at least this many characters.
const STRING_PREFIX: usize = 32;

pub(super) struct AddStatistics<'a> {
    pub(super) add: &'a Add,
    pub(super) schema: &'a Schema,
}

/// Whether two values differ by no more than writers lose when they put a bound into JSON.
fn is_close(a: &Value, b: &Value, kind: Primitive) -> bool {
    match (a, b) {
        (Value::Float(a), Value::Float(b)) => (a - b).abs() <= 1e-6 * a.abs().max(b.abs()),
        (Value::Decimal(a), Value::Decimal(b)) => a.abs_diff(*b) <= a.unsigned_abs() / 10_u128.pow(14),
        (Value::Integer(a), Value::Integer(b)) if matches!(kind, Primitive::Timestamp { .. }) => {
            a.abs_diff(*b) < 2000
        }
        (Value::Bytes(a), Value::Bytes(b)) => {
            a == b || a.get(..STRING_PREFIX).is_some_and(|start| b.starts_with(start))
        }
        _ => a == b,
    }
}

impl FileStatistics for AddStatistics<'_> {
    fn compare(&self, measured: &Output) -> Comparison {
        let (stated, mut found) = (Stats::of(self.add), Comparison::default());
        // Beside a deletion vector, statistics may describe only the rows that are left.
        let has_vector = self.add.deletion_vector.is_some();
        if has_vector && stated.tight_bounds != Some(false) {
            return found;
        }
        let by_id: HashMap<_, _> = measured.columns.iter().map(|stats| (stats.field_id, stats)).collect();
        for (leaf, kind) in self.schema.leaves.iter().filter_map(|leaf| Some((leaf, leaf.kind?))) {
            let (name, span) = (leaf.logical.join("."), stated.span(leaf, kind));
            // Older releases of delta-rs record the figures of a map's parts under these names.
            if ["key", "value"].contains(&&leaf.physical[0][..])
                && self.schema.leaves.iter().any(|own| own.kind.is_none())
            {
                continue;
            }
            let Some(stats) = by_id.get(&leaf.id) else {
                if span.lower.is_some() {
                    found.reject(&name, "is missing, although the log has bounds for it");
                }
                continue;
            };
            let is_counted = leaf.physical.len() == 1 && !has_vector;
            if is_counted && stated.nulls(leaf).is_some_and(|count| count != stats.nulls) {
                found.contradict(&name, "has another number of nulls than the log says");
            }
            let bound =
                |bytes: &Option<Vec<u8>>| Value::from_bytes(bytes.as_deref().filter(|_| stats.exact)?, kind);
            let Some((min, max)) = bound(&stats.min).zip(bound(&stats.max)) else { continue };
            if has_early_values(stats, kind) {
                continue;
            }
            let [is_min, is_max] = [(&span.lower, &min), (&span.upper, &max)]
                .map(|(bound, value)| bound.as_ref().is_some_and(|bound| is_close(bound, value, kind)));
            if is_min && is_max {
                found.confirm(min == max);
            }
            if (!is_min && span.lower.is_some_and(|lower| min < lower))
                || (!is_max && span.upper.is_some_and(|upper| max > upper))
            {
                found.contradict(&name, "has values outside the bounds in the log");
            }
        }
        found
    }

    fn age(&self, rule: &AgeRule) -> FileAge {
        let (id, kind) = (rule.column.id, rule.column.kind);
        let Some(leaf) = self.schema.partition.iter().find(|leaf| leaf.id == id) else {
            let leaf = self.schema.leaves.iter().find(|leaf| leaf.id == id);
            return leaf
                .map_or(FileAge::Undecided, |leaf| rule.of_bounds(&Stats::of(self.add).span(leaf, kind)));
        };
        let is_local =
            self.add.partition_value(&leaf.physical[0]).is_some_and(|text| !partition::has_zone(text));
        match (partition::value(leaf, self.add), kind) {
            // Spark reads such a value in the zone of its session.
            (Some(Value::Integer(local)), Primitive::Timestamp { utc: true, .. }) if is_local => {
                rule.of_value(Some(&Value::Integer(rule.zone.instant_micros(local))))
            }
            (value, _) => rule.of_value(value.as_ref()),
        }
    }
}
