//! Sorted runs on disk, and their merging.
//!
//! A run is a series of blocks. Blocks of all runs are loaded in the order of their first rows and
//! sorted together. Whatever comes before the last block's first row is then final, and the rest,
//! at most a block of each run, stays for the next round.

use std::collections::VecDeque;
use std::sync::Arc;

use rayon::prelude::*;
use sinter_common::Result;

use super::Sorting;
use super::column::Column;
use super::table::{ROW_BYTES, Table};
use crate::engine::column::hybrid::padded;
use crate::engine::scratch::{Extent, Scratch};

/// A block of each of this many runs leaves most of the memory for new blocks.
const MOST_RUNS: usize = 48;
const BLOCKS_IN_MEMORY: usize = 128;
const FEWEST_BLOCKS: usize = 8;
/// A block is stored in parts, each with some of the columns.
const MOST_PARTS: usize = 16;

struct Run {
    scratch: Arc<Scratch>,
    blocks: Vec<Block>,
    /// The keys of each block's first row.
    firsts: Table,
}

struct Block {
    scratch: Arc<Scratch>,
    parts: Vec<Extent>,
    rows: usize,
    memory: usize,
}

/// Call its methods on the thread pool.
#[derive(Default)]
pub(super) struct Runs(Vec<Run>);

/// Rows in order, a table at a time. Call its methods on the thread pool.
pub(super) struct Merge {
    pub(super) table: Table,
    /// The table's rows in order. Those before `ready` are final, and those before `taken` are used.
    sorted: Vec<u32>,
    ready: usize,
    taken: usize,
    blocks: VecDeque<Block>,
    round_bytes: usize,
}

impl Run {
    fn new(sorting: &Sorting<'_>) -> Result<Self> {
        let scratch = Arc::new(Scratch::new(sorting.attempt.spill_folder)?);
        Ok(Self { scratch, blocks: Vec::new(), firsts: sorting.key_table() })
    }

    fn append(&mut self, sorting: &Sorting<'_>, table: &Table, mut rows: &[u32]) -> Result<()> {
        let fitting = || rows.split_off(..table.fitting(rows, sorting.memory / BLOCKS_IN_MEMORY));
        let pieces: Vec<_> = std::iter::from_fn(fitting).collect();
        let firsts: Vec<_> = pieces.iter().map(|rows| rows[0]).collect();
        self.firsts.extend(&sorting.keys_of(table), &firsts)?;
        let block = |rows: &&[u32]| Block {
            scratch: self.scratch.clone(),
            parts: Vec::new(),
            rows: rows.len(),
            memory: ROW_BYTES * rows.len(),
        };
        let mut blocks: Vec<_> = pieces.iter().map(block).collect();
        // The rows are scattered, and a few columns at a time stay in the processor's cache.
        for columns in table.columns.chunks(part_columns(table)) {
            blocks.par_iter_mut().zip(&pieces).try_for_each(|(block, rows)| {
                sorting.attempt.progress.check().and_then(|()| block.add_part(columns, rows))
            })?;
        }
        self.blocks.extend(blocks);
        Ok(())
    }
}

impl Block {
    fn add_part(&mut self, columns: &[Column], rows: &[u32]) -> Result<()> {
        let mut bytes = Vec::new();
        for source in columns {
            let start = bytes.len() + 8;
            bytes.resize(start, 0);
            self.memory += source.store(rows, &mut bytes)?;
            let length = (bytes.len() - start) as u64;
            bytes[start - 8..start].copy_from_slice(&length.to_le_bytes());
        }
        self.scratch.put(&bytes).map(|extent| self.parts.push(extent))
    }
}

fn part_columns(table: &Table) -> usize {
    table.columns.len().div_ceil(MOST_PARTS).max(1)
}

impl Runs {
    /// Leaves the table empty.
    pub(super) fn spill(&mut self, sorting: &Sorting<'_>, table: &mut Table) -> Result<()> {
        let mut run = Run::new(sorting)?;
        run.append(sorting, table, &sorting.order.sort(&sorting.keys_of(table), table.rows))?;
        self.0.push(run);
        table.clear();
        if self.0.len() >= MOST_RUNS {
            *table = table.emptied();
            self.0.sort_by_key(|run| std::cmp::Reverse(run.scratch.len()));
            let shortest = self.0.split_off(MOST_RUNS / 3);
            self.0.push(Merge::of_runs(sorting, shortest, table.emptied())?.into_run(sorting)?);
        }
        Ok(())
    }

    /// `last` holds the rows that are in no run.
    pub(super) fn merge(mut self, sorting: &Sorting<'_>, mut last: Table) -> Result<Merge> {
        if self.0.is_empty() {
            return Ok(Merge::of_table(sorting, last));
        }
        self.spill(sorting, &mut last)?;
        last = last.emptied();
        Merge::of_runs(sorting, self.0, last)
    }
}

impl Merge {
    fn of_table(sorting: &Sorting<'_>, table: Table) -> Self {
        let sorted = sorting.order.sort(&sorting.keys_of(&table), table.rows);
        Self { ready: sorted.len(), table, sorted, taken: 0, blocks: VecDeque::new(), round_bytes: 0 }
    }

    fn of_runs(sorting: &Sorting<'_>, runs: Vec<Run>, empty: Table) -> Result<Self> {
        // Small rounds stay in the processor's cache, and large ones sort fewer rows twice.
        let round_bytes =
            sorting.memory.min(sorting.memory / BLOCKS_IN_MEMORY * (6 * runs.len()).max(FEWEST_BLOCKS));
        let (mut firsts, mut blocks) = (sorting.key_table(), Vec::new());
        for run in runs {
            let all: Vec<_> = (0..run.firsts.rows as u32).collect();
            firsts.extend(&Vec::from_iter(&run.firsts.columns), &all)?;
            blocks.extend(run.blocks.into_iter().map(Some));
        }
        let sorted = sorting.order.sort(&Vec::from_iter(&firsts.columns), firsts.rows);
        let blocks = sorted.into_iter().filter_map(|block| blocks[block as usize].take()).collect();
        Ok(Self { blocks, round_bytes, ..Self::of_table(sorting, empty) })
    }

    fn into_run(mut self, sorting: &Sorting<'_>) -> Result<Run> {
        let mut run = Run::new(sorting)?;
        while self.fill(sorting)? {
            run.append(sorting, &self.table, self.next_rows())?;
            self.taken = self.ready;
        }
        Ok(run)
    }

    /// The next rows of `table`, in order.
    pub(super) fn next_rows(&self) -> &[u32] {
        &self.sorted[self.taken..self.ready]
    }

    pub(super) fn skip(&mut self, rows: usize) {
        self.taken += rows;
    }

    /// Makes sure that there are next rows. `false` at the end.
    pub(super) fn fill(&mut self, sorting: &Sorting<'_>) -> Result<bool> {
        if self.taken < self.ready || self.blocks.is_empty() {
            return Ok(self.taken < self.ready);
        }
        self.table.keep_only(&self.sorted[self.ready..])?;
        let (mut memory, mut round) = (self.table.memory(), Vec::new());
        while let Some(block) =
            self.blocks.pop_front_if(|next| round.is_empty() || memory + next.memory <= self.round_bytes)
        {
            memory += block.memory;
            round.push(block);
        }
        load(&round, &mut self.table)?;
        let bound = (self.table.rows - round.last().map_or(0, |last| last.rows)) as u32;
        self.sorted = sorting.order.sort(&sorting.keys_of(&self.table), self.table.rows);
        let place = self.sorted.iter().position(|row| *row == bound).filter(|_| !self.blocks.is_empty());
        (self.taken, self.ready) = (0, place.map_or(self.sorted.len(), |place| place + 1));
        sorting.attempt.progress.check().map(|()| true)
    }
}

fn load(blocks: &[Block], table: &mut Table) -> Result<()> {
    let (count, rows) = (part_columns(table), blocks.iter().map(|block| block.rows).sum::<usize>());
    table.rows += rows;
    table.columns.par_chunks_mut(count).with_max_len(1).enumerate().try_for_each(|(part, columns)| {
        let mut bytes = Vec::new();
        for block in blocks {
            bytes.resize(block.parts[part].len, 0);
            block.scratch.read(block.parts[part], &mut bytes)?;
            columns.iter_mut().zip(sections(&bytes)).for_each(|(column, stored)| column.load(stored));
        }
        Ok(())
    })
}

/// One for each column.
fn sections(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    let next = move || {
        let length = u64::from_le_bytes(padded(bytes.split_off(..8)?));
        bytes.split_off(..length as usize)
    };
    std::iter::from_fn(next)
}
