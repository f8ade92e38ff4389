//! What a column chunk's values add up to: bounds, nulls, NaNs and the bloom filter.

use parquet::basic::Type as Physical;
use parquet::bloom_filter::Sbbf;
use sinter_common::{Error, Result};
use sinter_proto::{Field, Kind};

use super::stats::{Bounds, FloatStats, Stats, compare, float};
use crate::engine::column::hybrid::padded;
use crate::engine::schema::{is_ordered, is_unsigned, physical};

pub(super) struct Survey<'a> {
    field: &'a Field,
    /// Of the pages that were encoded. Moved ones bring their own.
    pub(super) stats: Stats,
    pub(super) floats: FloatStats,
    bloom_filter: Option<Sbbf>,
}

impl<'a> Survey<'a> {
    pub(super) fn new(field: &'a Field) -> Result<Self> {
        let bloom_filter = field
            .bloom_filter
            .map(|filter| Sbbf::new_with_ndv_fpp(filter.distinct_values.max(1), filter.false_positive_rate))
            .transpose()
            .map_err(|cause| {
                Error::invalid(format!("the bloom filter of `{}` is unusable: {cause}", field.name))
            })?;
        Ok(Self { field, stats: Stats::default(), floats: FloatStats::default(), bloom_filter })
    }

    /// Whether it must see a value as often as it occurs, to count NaNs.
    pub(super) fn needs_repeats(&self) -> bool {
        matches!(self.field.kind(), Kind::Float | Kind::Double)
    }

    /// Takes in values for all but the bounds, and returns what they hold of floats.
    pub(super) fn note<'v>(&mut self, values: impl Iterator<Item = &'v [u8]> + Clone) -> FloatStats {
        if let Some(filter) = &mut self.bloom_filter {
            values.clone().for_each(|value| filter.insert(value));
        }
        let mut floats = FloatStats::default();
        match self.field.kind() {
            Kind::Double => values.for_each(|value| floats.add(f64::from_le_bytes(padded(value)))),
            Kind::Float => values.for_each(|value| floats.add(f32::from_le_bytes(padded(value)).into())),
            _ => {}
        }
        self.floats.merge(&floats);
        floats
    }

    /// Takes in a page's values, and returns their bounds.
    pub(super) fn page<'v>(
        &mut self,
        values: impl Iterator<Item = &'v [u8]> + Clone,
        nulls: usize,
    ) -> Option<Bounds> {
        let (field, floats) = (self.field, self.note(values.clone()));
        let bounds = match physical(field).0 {
            _ if !is_ordered(field) => None,
            Physical::FLOAT | Physical::DOUBLE => {
                floats.bounds(field).map(|bounds| with_outer_zeros(field, bounds))
            }
            _ if is_unsigned(field) => extremes(values, |value| u64::from_le_bytes(padded(value))),
            Physical::INT32 => extremes(values, |value| i32::from_le_bytes(padded(value))),
            Physical::INT64 => extremes(values, |value| i64::from_le_bytes(padded(value))),
            _ if field.kind() == Kind::Decimal => {
                let order = |a: &&[u8], b: &&[u8]| compare(field, a, b);
                values.clone().min_by(order).map(Vec::from).zip(values.max_by(order).map(Vec::from))
            }
            // Most comparisons end with the first bytes.
            _ => extremes(values, |value| (u64::from_be_bytes(padded(value)), value)),
        };
        let stats = Stats { nulls: nulls as u64, bounds, exact: true };
        self.stats.merge(&stats, field);
        stats.bounds
    }

    pub(super) fn take_bloom_filter(&mut self) -> Option<Sbbf> {
        let mut filter = self.bloom_filter.take()?;
        filter.fold_to_target_fpp(self.field.bloom_filter?.false_positive_rate);
        Some(filter)
    }
}

fn extremes<'v, K: Copy + Ord>(
    mut values: impl Iterator<Item = &'v [u8]>,
    key: impl Fn(&'v [u8]) -> K,
) -> Option<Bounds> {
    let first = values.next()?;
    let (mut min, mut max) = ((key(first), first), (key(first), first));
    values.for_each(|value| match key(value) {
        own if own < min.0 => min = (own, value),
        own if own > max.0 => max = (own, value),
        _ => {}
    });
    Some((min.1.to_vec(), max.1.to_vec()))
}

/// The format wants -0.0 for a lower bound of zero, and +0.0 for an upper one.
fn with_outer_zeros(field: &Field, (mut min, mut max): Bounds) -> Bounds {
    for (bound, sign) in [(&mut min, 0x80), (&mut max, 0)] {
        if float(field, bound) == Some(0.0) {
            bound.last_mut().into_iter().for_each(|last| *last = sign);
        }
    }
    (min, max)
}
