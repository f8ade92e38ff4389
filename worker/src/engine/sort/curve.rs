//! A Z-order curve through the ranks of the keys, which neither skew nor a shared prefix distorts.

use std::hint::select_unpredictable;

use super::column::Column;
use super::key::{Key, Ordered};

const RANK_BITS: usize = 12;
const POINT_BITS: usize = 96;
/// So many rows are looked up at once.
const LANES: usize = 32;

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

    /// Adds the bits of each axis to `points`, which are those of the rows from `first` on.
    pub(super) fn place(&self, keys: &[Key<'_>], columns: &[&Column], first: u32, points: &mut [u128]) {
        for ((axis, key), column) in self.axes.iter().zip(keys).zip(columns) {
            for (first, points) in (first..).step_by(LANES).zip(points.chunks_mut(LANES)) {
                let (mut numbers, mut places) = ([None; LANES], [0; LANES]);
                for lane in 0..points.len() {
                    match column.value(first + lane as u32).map(|value| key.ordered(value)) {
                        Some(Ordered::Number(number)) => numbers[lane] = Some(number),
                        Some(Ordered::Bytes(bytes)) => {
                            let found = axis.strings.binary_search_by(|own| own[..].cmp(bytes));
                            places[lane] = found.map_or_else(|gap| 1 + 2 * gap, |value| 2 + 2 * value);
                        }
                        None => {}
                    }
                }
                if numbers.iter().any(Option::is_some) {
                    let found = axis.find(numbers.map(Option::unwrap_or_default));
                    places = std::array::from_fn(|lane| numbers[lane].map_or(0, |_| found[lane]));
                }
                points.iter_mut().zip(places).for_each(|(point, place)| *point |= axis.ranks[place]);
            }
        }
    }
}

impl Axis {
    /// The places in `ranks`. The searches go in step, so that they wait for memory together.
    fn find(&self, wanted: [i128; LANES]) -> [usize; LANES] {
        let (mut starts, mut length) = ([0; LANES], self.numbers.len());
        while length > 1 {
            let half = length / 2;
            for (start, number) in starts.iter_mut().zip(&wanted) {
                *start = select_unpredictable(self.numbers[*start + half] <= *number, *start + half, *start);
            }
            length -= half;
        }
        std::array::from_fn(|lane| match self.numbers.get(starts[lane]) {
            Some(own) => (2 * starts[lane] + 2).wrapping_add_signed(wanted[lane].cmp(own) as isize),
            None => 1,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_placed_as_a_plain_search_places_them() {
        for count in 0..12 {
            let axis = Axis { numbers: (0..count).map(|number| 2 * number - 3).collect(), ..Axis::default() };
            let wanted = std::array::from_fn(|lane| lane as i128 - 6);
            let plain =
                |number| axis.numbers.binary_search(&number).map_or_else(|gap| 1 + 2 * gap, |at| 2 + 2 * at);
            assert_eq!(axis.find(wanted), wanted.map(plain));
        }
    }
}
