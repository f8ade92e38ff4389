//! Puts rows in order by their keys, which are given as one column for each.

use std::cmp::Ordering;

use rayon::prelude::*;

use super::curve::Curve;
use super::key::{Key, Ordered, WORD_BYTES};
use super::table::Column;

/// Strings that agree in this many bytes, and this few rows, are simply compared.
const DEEPEST_BYTES: usize = 12 * WORD_BYTES;
const FEW_ROWS: usize = 3;
const POINTS_AT_ONCE: usize = 4 << 10;
const ROWS_FOR_A_THREAD: usize = 16 << 10;

pub(super) struct Order<'a> {
    pub(super) keys: Vec<Key<'a>>,
    /// For a Z-order. The keys then decide among the rows of one point.
    pub(super) curve: Option<Curve>,
}

/// A word of a key above the number of a row.
type Entry = u128;

impl Order<'_> {
    /// Rows with equal keys keep their order. Call it on the thread pool.
    pub(super) fn sort(&self, columns: &[&Column], rows: usize) -> Vec<u32> {
        let mut entries: Vec<Entry> = (0..rows as u128).collect();
        if self.curve.is_some() {
            entries.par_chunks_mut(POINTS_AT_ONCE).for_each(|entries| {
                let points = self.points(columns, entries[0] as u32, entries.len());
                entries.iter_mut().zip(points).for_each(|(entry, point)| *entry |= point << 32);
            });
            sort_entries(&mut entries, |tie| self.refine(columns, tie, 0, 0));
        } else {
            self.refine(columns, &mut entries, 0, 0);
        }
        entries.iter().map(|entry| *entry as u32).collect()
    }

    /// Sorts rows that agree in the keys before `place`, and in the first bytes of that one.
    fn refine(&self, columns: &[&Column], entries: &mut [Entry], place: usize, skipped: usize) {
        let Some((key, column)) = self.keys.get(place).zip(columns.get(place)) else { return };
        if entries.len() <= FEW_ROWS || skipped >= DEEPEST_BYTES {
            return entries.sort_by(|a, b| self.compare(place, (columns, *a as u32), (columns, *b as u32)));
        }
        let next = |tie: &mut [Entry]| {
            let value = column.value(tie[0] as u32);
            match (key.word(value, skipped).1, value.map(|value| key.ordered(value))) {
                (false, _) => self.refine(columns, tie, place + 1, 0),
                (true, Some(Ordered::Bytes(_))) => self.refine(columns, tie, place, skipped + WORD_BYTES),
                (true, _) => self.refine(columns, tie, place, DEEPEST_BYTES),
            }
        };
        set_words(entries, |row| key.word(column.value(row), skipped).0);
        sort_entries(entries, next);
    }

    /// Where consecutive rows are on the curve, which counts before their keys do.
    pub(super) fn points(&self, columns: &[&Column], first: u32, rows: usize) -> Vec<u128> {
        let mut points = vec![0; rows];
        self.curve.iter().for_each(|curve| curve.place(&self.keys, columns, first, &mut points));
        points
    }

    /// By the keys from `place` on.
    pub(super) fn compare(&self, place: usize, a: (&[&Column], u32), b: (&[&Column], u32)) -> Ordering {
        let by_key = |place: usize| self.keys[place].compare(a.0[place].value(a.1), b.0[place].value(b.1));
        (place..self.keys.len()).map(by_key).find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
    }
}

fn set_words(entries: &mut [Entry], word: impl Fn(u32) -> u128 + Sync) {
    let set = |entry: &mut Entry| *entry = word(*entry as u32) << 32 | u128::from(*entry as u32);
    if entries.len() < ROWS_FOR_A_THREAD {
        entries.iter_mut().for_each(set);
    } else {
        entries.par_iter_mut().with_min_len(ROWS_FOR_A_THREAD / 2).for_each(set);
    }
}

/// Hands each run of equal words to `tie`.
fn sort_entries(entries: &mut [Entry], tie: impl Fn(&mut [Entry]) + Sync) {
    let is_tied = |a: &Entry, b: &Entry| (a ^ b) >> 32 == 0;
    if entries.len() < ROWS_FOR_A_THREAD {
        entries.sort_unstable();
        entries.chunk_by_mut(is_tied).filter(|run| run.len() > 1).for_each(tie);
    } else {
        entries.par_sort_unstable();
        entries.par_chunk_by_mut(is_tied).filter(|run| run.len() > 1).for_each(&tie);
    }
}
