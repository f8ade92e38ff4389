//! The inputs as a queue of slices: deletes marked, weighed, and cut to a workable size.

use std::collections::VecDeque;

use rayon::prelude::*;
use roaring::RoaringTreemap;
use sinter_common::{Result, deletes};
use sinter_proto::InputRows;

use super::deletes::Deletes;
use super::keys::Duplicates;
use super::read::{Opener, PageIndexes, Prefetch, Slice};
use super::sizing::Sizing;
use super::write::{OutputSpec, Way};
use super::{Attempt, calendar};

/// The most slices in one wave. Footers, not bytes, are what tiny files hold in memory.
const WAVE_SLICES: usize = 2048;

/// Slices to write together, and the sum of their weights.
pub(super) struct Wave {
    pub(super) slices: Vec<Slice>,
    pub(super) weight: u64,
}

struct Queued {
    slice: Slice,
    weight: u64,
    way: Way,
}

pub(super) struct Feed<'a> {
    attempt: &'a Attempt<'a>,
    spec: &'a OutputSpec<'a>,
    sizing: Sizing,
    deletes: Deletes,
    prefetch: Prefetch,
    queue: VecDeque<Queued>,
    duplicates: Option<Duplicates>,
    /// For each input, how many rows were read and which were left out.
    rows: Vec<(u64, RoaringTreemap)>,
    bytes_total: u64,
    bytes_seen: u64,
    weight_seen: u64,
    weight_taken: u64,
}

impl<'a> Feed<'a> {
    pub(super) fn start(attempt: &'a Attempt<'a>, spec: &'a OutputSpec<'a>, sizing: Sizing) -> Result<Self> {
        let task = attempt.task;
        let indexes = if task.recode_only { PageIndexes::Skip } else { PageIndexes::Read };
        let unique_key = task.unique_key.as_ref().map_or(&[][..], |key| &key.fields);
        let fields = [&task.fields[..], &task.key_fields, unique_key].concat();
        Ok(Self {
            attempt,
            spec,
            sizing,
            prefetch: attempt
                .prefetch(Opener::new(fields, &task.name_mapping, indexes), attempt.inputs().collect()),
            deletes: Deletes::load(attempt)?,
            queue: VecDeque::new(),
            duplicates: Duplicates::new(task)?,
            rows: vec![Default::default(); task.inputs.len()],
            bytes_total: task.input_bytes(),
            bytes_seen: 0,
            weight_seen: 0,
            weight_taken: 0,
        })
    }

    /// The way and weight of the next slice, or `None` at the end.
    pub(super) fn peek(&mut self) -> Result<Option<(Way, u64)>> {
        while self.queue.is_empty() && self.refill()? {}
        Ok(self.queue.front().map(|next| (next.way, next.weight)))
    }

    /// The next slice and, unless it is to be copied, those after it that fit within `weight`.
    pub(super) fn take(&mut self, weight: u64) -> Wave {
        let mut wave = Wave { slices: Vec::new(), weight: 0 };
        while let Some(next) = self.queue.pop_front_if(|next| {
            wave.slices.is_empty() || (next.way == Way::Merge && wave.weight + next.weight <= weight)
        }) {
            wave.weight += next.weight;
            wave.slices.push(next.slice);
            if next.way == Way::Copy {
                break;
            }
        }
        self.weight_taken += wave.weight;
        wave
    }

    /// The weight still to come, judging unread files by those read so far.
    pub(super) fn weight_left(&self) -> f64 {
        let unread = self.bytes_total.saturating_sub(self.bytes_seen) as f64;
        (self.weight_seen - self.weight_taken) as f64
            + unread * self.weight_seen as f64 / self.bytes_seen.max(1) as f64
    }

    /// The input bytes that the slices taken so far stand for.
    pub(super) fn bytes_taken(&self) -> u64 {
        (self.bytes_seen as f64 * self.weight_taken as f64 / self.weight_seen.max(1) as f64) as u64
    }

    /// What became of each input's rows, and the count of duplicate keys.
    pub(super) fn finish(self) -> (Vec<InputRows>, Option<u64>) {
        let counts = |(read, mut dropped): (u64, RoaringTreemap)| {
            dropped.optimize();
            let bytes = if dropped.is_empty() { Vec::new() } else { deletes::to_bytes(&dropped) };
            InputRows { read, deleted: dropped.len(), dropped: bytes }
        };
        (self.rows.into_iter().map(counts).collect(), self.duplicates.map(Duplicates::count))
    }

    /// Queues about a wave of input. `false` at the end.
    fn refill(&mut self) -> Result<bool> {
        self.attempt.progress.check()?;
        let (mut slices, mut bytes, mut more) = (Vec::new(), 0, true);
        while more && bytes < self.attempt.budget.wave_bytes && slices.len() < WAVE_SLICES {
            let fetched = self.prefetch.next()?;
            more = fetched.is_some();
            if let Some(fetched) = fetched {
                slices.extend(fetched.slices);
                bytes += fetched.bytes;
            }
        }
        self.bytes_seen += bytes;
        let task = self.attempt.task;
        let mark = |slice: &mut Slice| {
            self.deletes.mark(self.attempt, slice)?;
            self.duplicates.iter().try_for_each(|duplicates| duplicates.add(slice))?;
            if task.refuses_legacy_calendar { calendar::check(&task.fields, slice) } else { Ok(()) }
        };
        self.attempt.pool.install(|| slices.par_iter_mut().try_for_each(mark))?;
        slices.into_iter().for_each(|slice| self.enqueue(slice));
        Ok(more)
    }

    fn enqueue(&mut self, slice: Slice) {
        let (rows, weight) = (slice.rows.len(), self.spec.weight(&slice));
        let (read, dropped) = &mut self.rows[slice.file.index];
        *read += rows as u64;
        slice.add_deleted(dropped);
        if self.sizing.suits_copying(weight) && self.spec.is_worth_copying(&slice) {
            return self.push(slice, weight, Way::Copy);
        }
        let parts = (weight.div_ceil(self.sizing.largest_slice()) as usize).clamp(1, rows);
        if parts == 1 {
            return self.push(slice, weight, Way::Merge);
        }
        let part_rows = rows.div_ceil(parts);
        for offset in (0..rows).step_by(part_rows) {
            let part = slice.part(offset, part_rows.min(rows - offset));
            let weight = self.spec.weight(&part);
            self.push(part, weight, Way::Merge);
        }
    }

    fn push(&mut self, slice: Slice, weight: u64, way: Way) {
        if slice.live_rows() > 0 {
            self.weight_seen += weight;
            self.queue.push_back(Queued { slice, weight, way });
        }
    }
}
