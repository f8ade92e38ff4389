//! A Z-order curve through the ranks of the keys, which neither skew nor a shared prefix distorts.

use super::key::{Key, Ordered};
use super::table::Column;

const RANK_BITS: usize = 12;
const POINT_BITS: usize = 96;

pub(super) struct Curve {
    axes: Vec<Axis>,
}

/// The distinct values of one key in a sample, ascending. One of the two lists is empty.
#[derive(Default)]
struct Axis {
    numbers: Vec<i128>,
    strings: Vec<Vec<u8>>,
    /// Of null, then in turn of each gap and each value. They are spread out to be interleaved.
    ranks: Vec<u128>,
}

impl Curve {
    pub(super) fn new(keys: &[Key<'_>], sample: &[&Column], rows: usize) -> Self {
        let bits = RANK_BITS.min(POINT_BITS / keys.len().max(1));
        let axis = |(place, (key, column)): (usize, (&Key<'_>, &&Column))| {
            // The middle of the rows from `start` to `end`.
            let rank = |start: usize, end: usize| {
                let rank = (((start + end) << bits) / (2 * rows).max(1)).min((1 << bits) - 1) as u128;
                (0..bits)
                    .fold(0, |spread, bit| spread | (rank >> bit & 1) << ((bit + 1) * keys.len() - 1 - place))
            };
            let mut values: Vec<_> =
                (0..rows as u32).filter_map(|row| Some(key.ordered(column.value(row)?))).collect();
            values.sort_unstable();
            let mut below = rows - values.len();
            let mut axis = Axis { ranks: vec![rank(0, below), rank(below, below)], ..Axis::default() };
            for equal in values.chunk_by(|a, b| a == b) {
                match equal[0] {
                    Ordered::Number(number) => axis.numbers.push(number),
                    Ordered::Bytes(bytes) => axis.strings.push(bytes.to_vec()),
                }
                let end = below + equal.len();
                axis.ranks.extend([rank(below, end), rank(end, end)]);
                below = end;
            }
            axis
        };
        Self { axes: keys.iter().zip(sample).enumerate().map(axis).collect() }
    }

    #[inline]
    pub(super) fn point(&self, keys: &[Key<'_>], columns: &[&Column], row: u32) -> u128 {
        let rank = |((axis, key), column): ((&Axis, &Key<'_>), &&Column)| {
            let found = column.value(row).map(|value| match key.ordered(value) {
                Ordered::Number(number) => axis.numbers.binary_search(&number),
                Ordered::Bytes(bytes) => axis.strings.binary_search_by(|own| own[..].cmp(bytes)),
            });
            axis.ranks[found.map_or(0, |found| found.map_or_else(|gap| 1 + 2 * gap, |value| 2 + 2 * value))]
        };
        self.axes.iter().zip(keys).zip(columns).map(rank).fold(0, |point, rank| point | rank)
    }
}
