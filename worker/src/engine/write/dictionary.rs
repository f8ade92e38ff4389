//! The dictionary of an output column chunk.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use crate::engine::column::{Cells, Memo, Values, digest, hybrid};

pub(super) struct Dictionary {
    pub(super) entries: Values,
    hasher: RandomState,
    /// The digest and the index of each entry.
    table: HashTable<(u64, u32)>,
    memo: Memo,
}

impl Dictionary {
    pub(super) fn new(width: Option<usize>) -> Self {
        Self {
            entries: Values::new(width),
            hasher: RandomState::default(),
            table: HashTable::new(),
            memo: Memo::default(),
        }
    }

    pub(super) fn index_bits(&self) -> usize {
        hybrid::width(self.entries.len().saturating_sub(1) as u32).max(1)
    }

    /// Adds the index of each of the cells' values to `indices`. Only values that occur become entries.
    pub(super) fn translate(&mut self, cells: Cells<'_>, indices: &mut Vec<u32>) {
        let Self { entries, hasher, table, memo } = self;
        let width = entries.width();
        let is_digest_enough = matches!(width, Some(..=8));
        memo.translate(cells.values, cells.picks, indices, |value| {
            let own = digest(value, width);
            let is_same = |(other, index): &(u64, u32)| {
                *other == own && (is_digest_enough || entries.get(*index) == value)
            };
            let entry = table.entry(hasher.hash_one(own), is_same, |(digest, _)| hasher.hash_one(digest));
            entry.or_insert_with(|| (own, entries.push(value))).get().1
        });
    }

    /// The entries that `indices` name, each once.
    pub(super) fn distinct(&self, indices: &[u32]) -> Vec<u32> {
        let mut is_used = vec![false; self.entries.len()];
        indices.iter().for_each(|index| is_used[*index as usize] = true);
        (0..).zip(is_used).filter_map(|(index, is_used)| is_used.then_some(index)).collect()
    }

    /// Frees all but the entries.
    pub(super) fn close(&mut self) {
        (self.table, self.memo) = Default::default();
    }
}
