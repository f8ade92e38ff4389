//! A queue of the inputs' slices in their stored order. Large slices are cut unless they are copied.

use std::collections::VecDeque;

use sinter_common::Result;
use sinter_proto::Report;

use super::Inputs;
use crate::engine::attempt::Attempt;
use crate::engine::read::Slice;
use crate::engine::write::{OutputSpec, RowGroupWriter, RowSource, Sizing, Way};

struct QueuedSlice {
    slice: Slice,
    weight: u64,
    way: Way,
}

/// Where a queue gets its slices from.
pub(crate) trait Waves {
    /// Returns the next whole row groups, or `None` at the end.
    fn next_wave(&mut self) -> Result<Option<Vec<Slice>>>;

    /// Returns the size of the input in the waves that were returned so far.
    fn bytes_seen(&self) -> u64;

    /// Returns the part of the report that describes the inputs.
    fn finish(self) -> Report;
}

pub(crate) struct InputQueue<'a, W = Inputs<'a>> {
    attempt: &'a Attempt<'a>,
    spec: &'a OutputSpec<'a>,
    sizing: Sizing,
    inputs: W,
    queue: VecDeque<QueuedSlice>,
    is_read: bool,
    bytes_total: u64,
    weight_seen: u64,
    weight_taken: u64,
}

impl<'a, W: Waves> InputQueue<'a, W> {
    /// `bytes_total` is the size of what `inputs` has yet to read.
    pub(crate) fn new(
        attempt: &'a Attempt<'a>,
        spec: &'a OutputSpec<'a>,
        sizing: Sizing,
        inputs: W,
        bytes_total: u64,
    ) -> Self {
        Self {
            attempt,
            spec,
            sizing,
            inputs,
            queue: VecDeque::new(),
            is_read: false,
            bytes_total,
            weight_seen: 0,
            weight_taken: 0,
        }
    }

    /// Returns the slice that [`RowSource::peek`] has described.
    pub(crate) fn next_slice(&self) -> Option<&Slice> {
        self.queue.front().map(|next| &next.slice)
    }

    /// Writes the next slice, and those after it that fit and that `may_follow` accepts. Returns them with their weight.
    pub(crate) fn write_slices(
        &mut self,
        row_group: &mut RowGroupWriter<'_>,
        (weight, way): (u64, Way),
        may_follow: impl Fn(&Slice) -> bool,
    ) -> Result<(Vec<Slice>, u64)> {
        let (mut slices, mut taken, progress) = (Vec::new(), 0, self.attempt.progress);
        let fits = |next: &QueuedSlice, taken| {
            way == Way::Merge && next.way == way && taken + next.weight <= weight && may_follow(&next.slice)
        };
        while let Some(next) = self.queue.pop_front_if(|next| slices.is_empty() || fits(next, taken)) {
            taken += next.weight;
            slices.push(next.slice);
        }
        self.weight_taken += taken;
        progress.check()?;
        self.attempt.pool.install(|| row_group.append(&slices, way, progress))?;
        let share = self.weight_taken as f64 / self.weight_seen.max(1) as f64;
        progress.set_bytes_done((self.inputs.bytes_seen() as f64 * share) as u64);
        Ok((slices, taken))
    }

    fn enqueue(&mut self, slice: Slice) {
        if slice.live_rows() == 0 {
            return;
        }
        let (rows, weight) = (slice.rows.len(), self.spec.weight(&slice));
        // A copied row group stays in memory whole until it is stored.
        let fits = weight <= self.attempt.budget.row_group_bytes / 4 * 5;
        if fits && self.sizing.suits_copying(weight) && self.spec.is_worth_copying(&slice) {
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
            self.queue.push_back(QueuedSlice { slice, weight, way });
        }
    }
}

impl<W: Waves> RowSource for InputQueue<'_, W> {
    fn peek(&mut self) -> Result<Option<(Way, u64)>> {
        while self.queue.is_empty() && !self.is_read {
            let slices = self.inputs.next_wave()?;
            self.is_read = slices.is_none();
            slices.into_iter().flatten().for_each(|slice| self.enqueue(slice));
        }
        Ok(self.queue.front().map(|next| (next.way, next.weight)))
    }

    /// Estimates the weight of the unread files from the files that were read so far.
    fn weight_left(&self) -> f64 {
        let (seen, unread) =
            (self.inputs.bytes_seen(), self.bytes_total.saturating_sub(self.inputs.bytes_seen()));
        (self.weight_seen - self.weight_taken) as f64
            + unread as f64 * self.weight_seen as f64 / seen.max(1) as f64
    }

    fn next_section(&mut self) -> Result<bool> {
        Ok(false)
    }

    fn write(&mut self, row_group: &mut RowGroupWriter<'_>, weight: u64, way: Way) -> Result<u64> {
        self.write_slices(row_group, (weight, way), |_| true).map(|(_, taken)| taken)
    }

    fn finish(self) -> Result<Report> {
        Ok(self.inputs.finish())
    }
}
