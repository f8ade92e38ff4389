//! Collects the bounds, null count and NaN count of a column chunk.

use parquet::basic::Type as Physical;
use sinter_proto::{Field, Kind};

use super::geo_stats::GeoStats;
use super::stats::{Bounds, FloatStats, Stats, compare, float};
use crate::engine::column::{Values, consecutive};
use crate::engine::parquet::schema::{is_geospatial, is_ordered, is_unsigned, physical};

pub(super) struct StatsCollector<'a> {
    pub(super) field: &'a Field,
    pub(super) stats: Stats,
    pub(super) floats: FloatStats,
    pub(super) geo: GeoStats,
}

impl<'a> StatsCollector<'a> {
    pub(super) fn new(field: &'a Field) -> Self {
        Self { field, stats: Stats::default(), floats: FloatStats::default(), geo: GeoStats::default() }
    }

    pub(super) fn merge(&mut self, other: &Self) {
        self.stats.merge(&other.stats, self.field);
        self.floats.merge(&other.floats);
        self.geo.merge(&other.geo);
    }

    /// Adds the values at `indices`, and returns the statistics of those values alone.
    pub(super) fn add_indexed(&mut self, values: &Values, indices: &[u32], nulls: usize) -> Stats {
        let widened = |index: &u32| *index as usize;
        // Numbers are as quick to compare as to look up. NaNs are counted, so each must be seen as often as it occurs.
        let is_number = matches!(
            physical(self.field).0,
            Physical::INT32 | Physical::INT64 | Physical::FLOAT | Physical::DOUBLE
        );
        match consecutive(indices) {
            Some(places) => self.add(values, places, nulls),
            None if !is_number && values.len() <= 2 * indices.len() => {
                self.add(values, values.distinct(indices).iter().map(widened), nulls)
            }
            None => self.add(values, indices.iter().map(widened), nulls),
        }
    }

    /// Adds all the values, and returns their statistics.
    pub(super) fn add_all(&mut self, values: &Values, nulls: usize) -> Stats {
        self.add(values, 0..values.len(), nulls)
    }

    fn add(&mut self, values: &Values, places: impl Iterator<Item = usize> + Clone, nulls: usize) -> Stats {
        let field = self.field;
        let strings = places.clone().map(|place| values.get(place as u32));
        let bounds = match (physical(field).0, is_unsigned(field)) {
            _ if is_geospatial(field) => {
                self.geo.merge(&GeoStats::of(strings));
                None
            }
            _ if !is_ordered(field) => None,
            (Physical::DOUBLE, _) => self.add_floats(fixed(values, places).map(f64::from_le_bytes)),
            (Physical::FLOAT, _) => {
                self.add_floats(fixed(values, places).map(|bytes| f32::from_le_bytes(bytes).into()))
            }
            (Physical::INT32, false) => ends(fixed(values, places).map(i32::from_le_bytes), i32::to_le_bytes),
            (Physical::INT32, true) => ends(fixed(values, places).map(u32::from_le_bytes), u32::to_le_bytes),
            (Physical::INT64, false) => ends(fixed(values, places).map(i64::from_le_bytes), i64::to_le_bytes),
            (Physical::INT64, true) => ends(fixed(values, places).map(u64::from_le_bytes), u64::to_le_bytes),
            _ if field.kind() == Kind::Decimal => {
                let order = |a: &&[u8], b: &&[u8]| compare(field, a, b);
                strings.clone().min_by(order).map(Vec::from).zip(strings.max_by(order).map(Vec::from))
            }
            _ => string_ends(strings),
        };
        let stats = Stats { nulls: nulls as u64, bounds, exact: true };
        self.stats.merge(&stats, field);
        stats
    }

    fn add_floats(&mut self, values: impl Iterator<Item = f64>) -> Option<Bounds> {
        let mut floats = FloatStats::default();
        values.for_each(|value| floats.add(value));
        self.floats.merge(&floats);
        floats.bounds(self.field).map(|bounds| with_outer_zeros(self.field, bounds))
    }
}

/// Looks up values of `N` bytes.
fn fixed<const N: usize>(
    values: &Values,
    places: impl Iterator<Item = usize>,
) -> impl Iterator<Item = [u8; N]> {
    let all = values.plain().as_chunks().0;
    places.map(|place| all[place])
}

/// Returns the least and the greatest of some integers.
fn ends<const N: usize, T: Copy + Ord>(
    mut numbers: impl Iterator<Item = T>,
    encode: impl Fn(T) -> [u8; N],
) -> Option<Bounds> {
    let first = numbers.next()?;
    let [min, max] = numbers.fold([first; 2], |[min, max], number| [min.min(number), max.max(number)]);
    Some((encode(min).into(), encode(max).into()))
}

/// Returns a number that orders values as their first 8 bytes do.
fn first_bytes(value: &[u8]) -> u64 {
    match value.first_chunk() {
        Some(first) => u64::from_be_bytes(*first),
        None => value.iter().rfold(0, |number, byte| number >> 8 | u64::from(*byte) << 56),
    }
}

/// Returns the least and the greatest of some strings.
fn string_ends<'v>(mut values: impl Iterator<Item = &'v [u8]>) -> Option<Bounds> {
    let first = values.next()?;
    let mut range = StringRange::new(first, first);
    values.for_each(|value| {
        if !range.surely_holds(value) && (value < range.min || value > range.max) {
            range = StringRange::new(range.min.min(value), range.max.max(value));
        }
    });
    Some((range.min.to_vec(), range.max.to_vec()))
}

/// Most values lie between the bounds found so far. For those, the 8 bytes after the bounds' common prefix
/// usually show it, and they compare faster as a number.
struct StringRange<'v> {
    min: &'v [u8],
    max: &'v [u8],
    prefix: &'v [u8],
    after_prefix: [u64; 2],
}

impl<'v> StringRange<'v> {
    fn new(min: &'v [u8], max: &'v [u8]) -> Self {
        let shared = min.iter().zip(max).take_while(|(a, b)| a == b).count();
        Self {
            min,
            max,
            prefix: &min[..shared],
            after_prefix: [min, max].map(|end| first_bytes(&end[shared..])),
        }
    }

    #[inline]
    fn surely_holds(&self, value: &[u8]) -> bool {
        let rest = if self.prefix.is_empty() { Some(value) } else { value.strip_prefix(self.prefix) };
        rest.map(first_bytes).is_some_and(|own| self.after_prefix[0] < own && own < self.after_prefix[1])
    }
}

/// Parquet requires -0.0 for a lower bound of zero, and +0.0 for an upper bound of zero.
fn with_outer_zeros(field: &Field, (mut min, mut max): Bounds) -> Bounds {
    for (bound, sign) in [(&mut min, 0x80), (&mut max, 0)] {
        if float(field, bound) == Some(0.0) {
            bound.last_mut().into_iter().for_each(|last| *last = sign);
        }
    }
    (min, max)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn strings_with_any_common_prefix_get_their_least_and_greatest() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let (prefix, count) = (random.usize(..20), random.usize(..40));
            let string = |_| {
                let (shared, own) =
                    (if random.u8(..20) == 0 { random.usize(..=prefix) } else { prefix }, random.usize(..12));
                [vec![1; shared], (0..own).map(|_| random.choice([0, 1, 255]).unwrap()).collect()].concat()
            };
            let strings: Vec<Vec<u8>> = (0..count).map(string).collect();
            let expected = strings.iter().min().cloned().zip(strings.iter().max().cloned());
            assert_eq!(string_ends(strings.iter().map(Vec::as_slice)), expected);
        }
    }
}
