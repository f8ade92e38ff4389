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
use super::table::{Column, Table};
use crate::engine::column::hybrid::padded;
use crate::engine::scratch::{Extent, Scratch};

/// A block of each of this many runs leaves most of the memory for new blocks.
const MOST_RUNS: usize = 48;
const BLOCKS_IN_MEMORY: usize = 128;
const BLOCKS_AT_ONCE: usize = 8;

struct Run {
    scratch: Arc<Scratch>,
    blocks: Vec<Block>,
    /// The keys of each block's first row.
    firsts: Table,
}

struct Block {
    scratch: Arc<Scratch>,
    extent: Extent,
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
        let store = |rows: &[u32]| {
            sorting.attempt.progress.check()?;
            let (mut bytes, mut memory) = (Vec::new(), super::table::ROW_BYTES * rows.len());
            for source in &table.columns {
                let (mut column, start) = (Column::new(source.shape), bytes.len() + 8);
                column.extend(source, rows)?;
                bytes.resize(start, 0);
                column.store(&mut bytes);
                let length = (bytes.len() - start) as u64;
                bytes[start - 8..start].copy_from_slice(&length.to_le_bytes());
                memory += column.memory();
            }
            Ok(Block {
                scratch: self.scratch.clone(),
                extent: self.scratch.put(&bytes)?,
                rows: rows.len(),
                memory,
            })
        };
        let blocks = pieces.into_par_iter().map(store).collect::<Result<Vec<_>>>()?;
        self.blocks.extend(blocks);
        Ok(())
    }
}

impl Runs {
    pub(super) fn spill(&mut self, sorting: &Sorting<'_>, table: Table) -> Result<()> {
        self.0.push(Merge::of_table(sorting, table).into_run(sorting)?);
        if self.0.len() >= MOST_RUNS {
            self.0.sort_by_key(|run| std::cmp::Reverse(run.scratch.len()));
            let shortest = self.0.split_off(MOST_RUNS / 3);
            self.0.push(Merge::of_runs(sorting, shortest)?.into_run(sorting)?);
        }
        Ok(())
    }

    /// `last` holds the rows that are in no run.
    pub(super) fn merge(mut self, sorting: &Sorting<'_>, last: Table) -> Result<Merge> {
        if self.0.is_empty() {
            return Ok(Merge::of_table(sorting, last));
        }
        self.spill(sorting, last)?;
        Merge::of_runs(sorting, self.0)
    }
}

impl Merge {
    fn of_table(sorting: &Sorting<'_>, table: Table) -> Self {
        let sorted = sorting.order.sort(&sorting.keys_of(&table), table.rows);
        Self { ready: sorted.len(), table, sorted, taken: 0, blocks: VecDeque::new(), round_bytes: 0 }
    }

    fn of_runs(sorting: &Sorting<'_>, runs: Vec<Run>) -> Result<Self> {
        // Small rounds stay in the processor's cache, and large ones sort fewer rows twice.
        let round_bytes =
            sorting.memory.min(sorting.memory / BLOCKS_IN_MEMORY * (6 * runs.len()).max(BLOCKS_AT_ONCE));
        let (mut firsts, mut blocks) = (sorting.key_table(), Vec::new());
        for run in runs {
            let all: Vec<_> = (0..run.firsts.rows as u32).collect();
            firsts.extend(&Vec::from_iter(&run.firsts.columns), &all)?;
            blocks.extend(run.blocks.into_iter().map(Some));
        }
        let sorted = sorting.order.sort(&Vec::from_iter(&firsts.columns), firsts.rows);
        let blocks = sorted.into_iter().filter_map(|block| blocks[block as usize].take()).collect();
        Ok(Self { blocks, round_bytes, ..Self::of_table(sorting, sorting.table()) })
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
        self.table = self.table.select(&self.sorted[self.ready..])?;
        let (mut memory, mut round) = (self.table.memory(), Vec::new());
        while let Some(block) =
            self.blocks.pop_front_if(|next| round.is_empty() || memory + next.memory <= self.round_bytes)
        {
            memory += block.memory;
            round.push(block);
        }
        round.chunks(BLOCKS_AT_ONCE).try_for_each(|blocks| load(blocks, &mut self.table))?;
        let bound = (self.table.rows - round.last().map_or(0, |last| last.rows)) as u32;
        self.sorted = sorting.order.sort(&sorting.keys_of(&self.table), self.table.rows);
        let place = self.sorted.iter().position(|row| *row == bound).filter(|_| !self.blocks.is_empty());
        (self.taken, self.ready) = (0, place.map_or(self.sorted.len(), |place| place + 1));
        sorting.attempt.progress.check().map(|()| true)
    }
}

fn load(blocks: &[Block], table: &mut Table) -> Result<()> {
    let stored =
        blocks.par_iter().map(|block| block.scratch.get(block.extent)).collect::<Result<Vec<_>>>()?;
    let sections: Vec<_> = stored.iter().map(|bytes| sections(bytes)).collect();
    let columns = table.columns.par_iter_mut().enumerate();
    columns.for_each(|(place, column)| sections.iter().for_each(|block| column.load(block[place])));
    table.rows += blocks.iter().map(|block| block.rows).sum::<usize>();
    Ok(())
}

/// One for each column.
fn sections(mut bytes: &[u8]) -> Vec<&[u8]> {
    let next = || {
        let length = u64::from_le_bytes(padded(bytes.split_off(..8)?));
        bytes.split_off(..length as usize)
    };
    std::iter::from_fn(next).collect()
}
