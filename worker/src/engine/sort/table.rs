//! Rows in memory, leaf by leaf, in a form that can be read in any order.

use std::hint::select_unpredictable;

use rayon::prelude::*;
use sinter_common::Result;

use crate::engine::column::{Batch, Cells, Memo, Shape, Values, consecutive};

/// A null's slot is this plus its definition level.
const FIRST_NULL: u32 = u32::MAX - 255;
/// What sorting takes for each row.
pub(super) const ROW_BYTES: usize = 24;
/// With up to this many bytes in each column, one row is taken to be as large as another.
const EVEN_BYTES: usize = 256;
/// So few rows are gathered at a time that their values stay in the processor's cache.
const GATHER_ROWS: usize = 4096;

pub(super) struct Column {
    pub(super) shape: Shape,
    /// For each cell, its value's place or its kind of null.
    slots: Vec<u32>,
    /// These two are empty for a leaf outside lists and maps.
    repetition: Vec<u8>,
    row_starts: Vec<u32>,
    /// No row before the last has more cells.
    most_cells: u32,
    /// Whether each slot holds its own number, as where no value is null or repeats.
    is_direct: bool,
    values: Values,
    memo: Memo,
}

pub(super) struct Table {
    pub(super) columns: Vec<Column>,
    pub(super) rows: usize,
}

impl Column {
    pub(super) fn new(shape: Shape) -> Self {
        let (slots, repetition, row_starts, memo) = Default::default();
        Self {
            shape,
            slots,
            repetition,
            row_starts,
            most_cells: 0,
            is_direct: true,
            values: Values::new(shape.width),
            memo,
        }
    }

    pub(super) fn rows(&self) -> usize {
        if self.shape.max_repetition == 0 { self.slots.len() } else { self.row_starts.len() }
    }

    /// With the memo that a reader keeps of its values.
    pub(super) fn memory(&self) -> usize {
        4 * (self.slots.len() + self.row_starts.len() + self.values.len())
            + self.repetition.len()
            + self.values.memory()
    }

    pub(super) fn append(&mut self, cells: Cells<'_>) {
        let first = self.slots.len();
        self.memo.copy(cells.values, cells.picks, &mut self.values, &mut self.slots);
        self.add_levels(first, cells);
    }

    /// Keeps only the first bytes of each value.
    pub(super) fn append_cut(&mut self, cells: Cells<'_>, most_bytes: usize) {
        if self.shape.width.is_some() || cells.values.longest() <= most_bytes {
            return self.append(cells);
        }
        let (first, values) = (self.slots.len(), &mut self.values);
        let cut = |value: &[u8]| values.push(&value[..value.len().min(most_bytes)]);
        self.memo.translate(cells.values, cells.picks, &mut self.slots, cut);
        self.add_levels(first, cells);
    }

    /// The slots from `first` on hold the places of the cells that are not null.
    fn add_levels(&mut self, first: usize, cells: Cells<'_>) {
        if cells.picks.len() < cells.len() {
            let (places, mut next) = (self.slots.split_off(first), 0);
            self.slots.extend(cells.definition.iter().map(|level| {
                let (is_present, place) = (*level == self.shape.max_definition, places.get(next));
                next += usize::from(is_present);
                select_unpredictable(is_present, *place.unwrap_or(&0), FIRST_NULL + u32::from(*level))
            }));
        }
        let added = &self.slots[first..];
        self.is_direct = self.is_direct
            && (added.is_empty() || consecutive(added).is_some_and(|places| places.start == first));
        self.repetition.extend_from_slice(cells.repetition);
        let (known, mut rows) = (self.row_starts.len(), self.row_starts.len());
        // Without a branch, which the lengths of lists would make hard to predict.
        self.row_starts.resize(known + cells.repetition.len(), 0);
        for (cell, level) in (first as u32..).zip(cells.repetition) {
            self.row_starts[rows] = cell;
            rows += usize::from(*level == 0);
        }
        self.row_starts.truncate(rows);
        let lengths = self.row_starts[known.saturating_sub(1)..].windows(2).map(|pair| pair[1] - pair[0]);
        self.most_cells = lengths.fold(self.most_cells, u32::max);
    }

    /// For a leaf outside lists and maps.
    #[inline]
    pub(super) fn value(&self, row: u32) -> Option<&[u8]> {
        Some(self.slots[row as usize]).filter(|slot| *slot < FIRST_NULL).map(|slot| self.values.get(slot))
    }

    fn cells_of(&self, row: u32) -> std::ops::Range<usize> {
        let start = |row: usize| self.row_starts.get(row).map_or(self.slots.len(), |start| *start as usize);
        let row = row as usize;
        if self.shape.max_repetition == 0 { row..row + 1 } else { start(row)..start(row + 1) }
    }

    /// Fills the empty `cells` with the numbers of these rows' cells.
    fn list_cells(&self, rows: &[u32], cells: &mut Vec<u32>) {
        let ranges: Vec<_> = rows.iter().map(|row| self.cells_of(*row)).collect();
        // Each number is one more than the last, but where a row begins. So no branch depends on a length.
        cells.resize(ranges.iter().map(|range| range.len()).sum(), 1);
        let (mut place, mut last) = (0, 0);
        for range in ranges {
            cells[place] = (range.start as u32).wrapping_sub(last);
            (place, last) = (place + range.len(), range.end as u32 - 1);
        }
        cells.iter_mut().fold(0_u32, |last, cell| {
            *cell = cell.wrapping_add(last);
            *cell
        });
    }

    /// Gives `sink` the cells of these rows.
    pub(super) fn gather(&self, rows: &[u32], mut sink: impl FnMut(Cells<'_>) -> Result<()>) -> Result<()> {
        let mut batch = Batch::default();
        for rows in rows.chunks(GATHER_ROWS) {
            batch.clear();
            // Each step is a loop of its own, whose look-ups wait for memory all at once.
            if self.shape.max_repetition == 0 {
                batch.picks.extend_from_slice(rows);
            } else {
                self.list_cells(rows, &mut batch.picks);
                batch.repetition.extend(batch.picks.iter().map(|cell| self.repetition[*cell as usize]));
            }
            if !self.is_direct {
                let slots = &self.slots[..];
                batch.picks.iter_mut().for_each(|cell| *cell = slots[*cell as usize]);
            }
            let present = self.shape.max_definition;
            let level = |slot: &u32| if *slot < FIRST_NULL { present } else { *slot as u8 };
            batch.definition.extend(batch.picks.iter().map(level));
            if batch.definition.iter().fold(present, |lowest, level| lowest.min(*level)) < present {
                let mut kept = 0;
                for cell in 0..batch.picks.len() {
                    let slot = batch.picks[cell];
                    batch.picks[kept] = slot;
                    kept += usize::from(slot < FIRST_NULL);
                }
                batch.picks.truncate(kept);
            }
            sink(batch.cells(&self.values))?;
        }
        Ok(())
    }

    /// Adds some rows of another column.
    pub(super) fn extend(&mut self, source: &Self, rows: &[u32]) -> Result<()> {
        // A memo of many values costs more than the few repeats that it would find.
        let has_repeats = source.values.len() <= 4 * rows.len();
        source.gather(rows, |cells| {
            let first = self.slots.len();
            if has_repeats {
                self.append(cells);
            } else {
                self.slots.extend(self.values.len() as u32..(self.values.len() + cells.picks.len()) as u32);
                self.values.extend(cells.values, cells.picks);
                self.add_levels(first, cells);
            }
            Ok(())
        })?;
        self.memo = Memo::default();
        Ok(())
    }

    /// How many cells, rows and values it has, for [`Self::go_back`].
    pub(super) fn mark(&self) -> [usize; 3] {
        [self.slots.len(), self.row_starts.len(), self.values.len()]
    }

    pub(super) fn go_back(&mut self, [cells, rows, values]: [usize; 3]) {
        self.slots.truncate(cells);
        self.repetition.truncate(cells);
        self.row_starts.truncate(rows);
        self.values.truncate(values);
        self.memo = Memo::default();
    }

    /// It keeps about as much room as it had filled.
    fn clear(&mut self) {
        let has_spare = |filled: usize, room: usize| room > 2 * filled;
        if has_spare(self.slots.len(), self.slots.capacity())
            || has_spare(self.values.plain().len(), self.values.room())
        {
            *self = Self::new(self.shape);
        }
        self.go_back([0; 3]);
        (self.most_cells, self.is_direct) = (0, true);
    }

    /// Adds what [`Self::load`] takes to `bytes`.
    pub(super) fn store(&self, bytes: &mut Vec<u8>) {
        for number in [self.slots.len(), self.values.len()] {
            bytes.extend_from_slice(&(number as u32).to_le_bytes());
        }
        bytes.extend(self.slots.iter().flat_map(|slot| slot.to_le_bytes()));
        bytes.extend_from_slice(&self.repetition);
        bytes.extend_from_slice(self.values.plain());
    }

    pub(super) fn load(&mut self, stored: &[u8]) {
        let (numbers, first, earlier) =
            (stored.as_chunks::<4>().0, self.slots.len(), self.values.len() as u32);
        let [cells, values] = [numbers[0], numbers[1]].map(|number| u32::from_le_bytes(number) as usize);
        let slots = numbers[2..2 + cells].iter().map(|slot| u32::from_le_bytes(*slot));
        self.slots.extend(slots.map(|slot| if slot < FIRST_NULL { earlier + slot } else { slot }));
        let (repetition, plain) =
            stored[8 + 4 * cells..].split_at(if self.shape.max_repetition > 0 { cells } else { 0 });
        self.add_levels(first, Cells { repetition, definition: &[], picks: &[], values: &Values::new(None) });
        self.values.extend_plain(plain, values);
    }

    fn is_even(&self) -> bool {
        let last = self.row_starts.last().map_or(1, |start| self.slots.len() - *start as usize);
        last.max(self.most_cells as usize) * self.values.longest().max(4) <= EVEN_BYTES
    }

    fn row_bytes(&self, row: u32) -> usize {
        let size = |slot: &u32| if *slot < FIRST_NULL { 24 + self.values.get(*slot).len() } else { 5 };
        self.slots[self.cells_of(row)].iter().map(size).sum()
    }
}

impl Table {
    pub(super) fn new(shapes: impl IntoIterator<Item = Shape>) -> Self {
        Self { columns: shapes.into_iter().map(Column::new).collect(), rows: 0 }
    }

    pub(super) fn memory(&self) -> usize {
        ROW_BYTES * self.rows + self.columns.iter().map(Column::memory).sum::<usize>()
    }

    /// Call it on the thread pool.
    pub(super) fn keep_only(&mut self, rows: &[u32]) -> Result<()> {
        let all: Vec<_> = (0..rows.len() as u32).collect();
        self.rows = rows.len();
        self.columns.par_iter_mut().try_for_each(|column| {
            let mut kept = Column::new(column.shape);
            kept.extend(column, rows)?;
            column.clear();
            column.extend(&kept, &all)
        })
    }

    pub(super) fn clear(&mut self) {
        self.columns.iter_mut().for_each(Column::clear);
        self.rows = 0;
    }

    /// Adds some rows of columns like its own.
    pub(super) fn extend(&mut self, sources: &[&Column], rows: &[u32]) -> Result<()> {
        self.rows += rows.len();
        self.columns.iter_mut().zip(sources).try_for_each(|(column, source)| column.extend(source, rows))
    }

    /// How many of these rows, from the first, fit in about that much memory. At least one does.
    pub(super) fn fitting(&self, rows: &[u32], bytes: usize) -> usize {
        let (even, uneven): (Vec<_>, Vec<_>) = self.columns.iter().partition(|column| column.is_even());
        let each = ROW_BYTES + even.iter().map(|column| column.memory()).sum::<usize>() / self.rows.max(1);
        let (most, mut total) = (rows.len().min(bytes / each), 0);
        let overflows = |row: &u32| {
            total += each + uneven.iter().map(|column| column.row_bytes(*row)).sum::<usize>();
            total > bytes
        };
        let count = if uneven.is_empty() { None } else { rows[..most].iter().position(overflows) };
        count.unwrap_or(most).max(1)
    }
}
