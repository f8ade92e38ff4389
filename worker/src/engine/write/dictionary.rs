//! The dictionary of an output column chunk.

use crate::engine::column::{Cells, Interner, Memo, Values, hybrid};

pub(super) struct Dictionary {
    pub(super) entries: Values,
    interner: Interner,
    memo: Memo,
}

impl Dictionary {
    pub(super) fn new(width: Option<usize>) -> Self {
        Self { entries: Values::new(width), interner: Interner::default(), memo: Memo::default() }
    }

    pub(super) fn index_bits(&self) -> usize {
        hybrid::width(self.entries.len().saturating_sub(1) as u32).max(1)
    }

    /// Adds the index of each of the cells' values to `indices`. Only values that occur become entries.
    pub(super) fn translate(&mut self, cells: Cells<'_>, indices: &mut Vec<u32>) {
        let Self { entries, interner, memo } = self;
        memo.translate(cells.values, cells.picks, indices, |value| interner.place(entries, value));
    }

    /// The entries that `indices` name, each once.
    pub(super) fn distinct(&self, indices: &[u32]) -> Vec<u32> {
        let mut is_used = vec![false; self.entries.len()];
        indices.iter().for_each(|index| is_used[*index as usize] = true);
        (0..).zip(is_used).filter_map(|(index, is_used)| is_used.then_some(index)).collect()
    }

    /// Frees all but the entries.
    pub(super) fn close(&mut self) {
        (self.interner, self.memo) = Default::default();
    }
}
