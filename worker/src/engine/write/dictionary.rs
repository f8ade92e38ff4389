//! Decides from a column's first values whether a dictionary pays. The `parquet` crate would keep
//! one until it overflows, which makes columns of mostly distinct values larger and slower.

use std::hash::BuildHasher;

use arrow_array::ArrayRef;
use arrow_array::cast::AsArray;
use foldhash::HashSet;
use foldhash::quality::FixedState;

use crate::engine::flatten::fixed_width;

const ENOUGH_VALUES: usize = 8192;
const ENOUGH_BYTES: usize = 2 << 20;
/// Ends the wait for values in a column that is nearly all null.
const ENOUGH_ROWS: usize = 65_536;

#[derive(Default)]
pub(super) struct Sample {
    rows: usize,
    values: usize,
    plain_bytes: usize,
    distinct: HashSet<u64>,
    distinct_bytes: usize,
}

impl Sample {
    /// `values` are those of `rows` rows that are not null.
    pub(super) fn add(&mut self, values: &ArrayRef, rows: usize) {
        self.rows += rows;
        if let Some((bytes, width)) = fixed_width(values) {
            bytes.chunks_exact(width.max(1)).for_each(|value| self.add_value(value, width));
        } else if let Some(strings) = values.as_binary_view_opt() {
            strings.iter().flatten().for_each(|value| self.add_value(value, 4 + value.len()));
        }
    }

    fn add_value(&mut self, value: &[u8], plain_size: usize) {
        self.values += 1;
        self.plain_bytes += plain_size;
        if self.distinct.insert(FixedState::default().hash_one(value)) {
            self.distinct_bytes += plain_size;
        }
    }

    pub(super) fn is_enough(&self) -> bool {
        self.values >= ENOUGH_VALUES || self.plain_bytes >= ENOUGH_BYTES || self.rows >= ENOUGH_ROWS
    }

    fn dictionary_bytes(&self) -> usize {
        let index_bits = self.distinct.len().next_power_of_two().ilog2() as usize;
        self.distinct_bytes + self.values * index_bits / 8
    }

    /// With no value seen yet, a dictionary is the better bet.
    pub(super) fn favours_dictionary(&self) -> bool {
        self.dictionary_bytes() < self.plain_bytes || (self.values == 0 && self.rows >= ENOUGH_ROWS)
    }

    /// About what the sampled values take once encoded.
    pub(super) fn encoded_bytes(&self) -> usize {
        self.dictionary_bytes().min(self.plain_bytes)
    }
}
