//! Reads a task's inputs a wave at a time, marks their deleted rows and counts their rows.

pub(super) mod calendar;
mod duplicate_keys;
mod queue;

use duplicate_keys::DuplicateKeys;
pub(super) use queue::{InputQueue, Waves};
use rayon::prelude::*;
use roaring::RoaringTreemap;
use sinter_common::{Result, deletes};
use sinter_proto::{InputRows, Report};

use super::attempt::Attempt;
use super::deletes::Deletes;
use super::read::{FileOpener, ListedFile, Prefetch, Slice, nesting};
use super::write::OutputSpec;

pub(super) struct Inputs<'a> {
    attempt: &'a Attempt<'a>,
    spec: &'a OutputSpec<'a>,
    deletes: Deletes,
    prefetch: Prefetch,
    duplicates: Option<DuplicateKeys>,
    /// For each input, how many rows were read and which were left out.
    rows: Vec<(u64, RoaringTreemap)>,
    /// The size of the input in the waves that were returned so far.
    pub(super) bytes_seen: u64,
}

impl<'a> Inputs<'a> {
    pub(super) fn open(
        attempt: &'a Attempt<'a>,
        spec: &'a OutputSpec<'a>,
        files: Vec<ListedFile>,
    ) -> Result<Self> {
        let task = attempt.task;
        Ok(Self {
            attempt,
            spec,
            prefetch: Self::prefetch(attempt, files),
            deletes: Deletes::load(attempt)?,
            duplicates: DuplicateKeys::new(task)?,
            rows: vec![Default::default(); task.inputs.len()],
            bytes_seen: 0,
        })
    }

    fn prefetch(attempt: &Attempt<'_>, files: Vec<ListedFile>) -> Prefetch {
        let task = attempt.task;
        let unique_key = task.unique_key.as_ref().map_or(&[][..], |key| &key.fields);
        let times = task.age_limit.as_ref().map_or(&[][..], |limit| limit.field.as_slice());
        let fields = [&task.fields[..], &task.key_fields, unique_key, times].concat();
        Prefetch::start(attempt, FileOpener::new(attempt, fields), files)
    }

    /// Goes on with other row groups of the inputs, once the earlier ones have all been read.
    pub(super) fn continue_with(&mut self, files: Vec<ListedFile>) {
        (self.prefetch, self.bytes_seen) = (Self::prefetch(self.attempt, files), 0);
    }
}

impl Waves for Inputs<'_> {
    fn next_wave(&mut self) -> Result<Option<Vec<Slice>>> {
        let Attempt { task, budget, pool, progress, .. } = self.attempt;
        progress.check()?;
        let (mut slices, mut memory) = (Vec::new(), 0);
        while memory < budget.wave_bytes || slices.is_empty() {
            let Some(fetched) = self.prefetch.next()? else { break };
            slices.extend(fetched.slices);
            memory += fetched.memory;
            self.bytes_seen += fetched.bytes;
        }
        let mark = |slice: &mut Slice| {
            if Deletes::skip(self.attempt, slice) {
                return Ok(());
            }
            (0..task.fields.len()).into_par_iter().try_for_each(|field| nesting::check(slice, field))?;
            self.spec.inherit_bloom_filters(slice);
            self.deletes.mark(self.attempt, slice)?;
            self.duplicates.iter().try_for_each(|duplicates| duplicates.add(slice))?;
            if task.refuses_legacy_calendar { calendar::check(task, slice) } else { Ok(()) }
        };
        pool.install(|| slices.par_iter_mut().try_for_each(mark))?;
        for slice in &slices {
            let (read, dropped) = &mut self.rows[slice.file.index];
            *read += slice.rows.len() as u64;
            slice.add_deleted(dropped);
        }
        Ok((!slices.is_empty()).then_some(slices))
    }

    fn bytes_seen(&self) -> u64 {
        self.bytes_seen
    }

    /// Reports the rows that were read and deleted in each input, and the number of duplicate keys.
    fn finish(self) -> Report {
        // A sort maps concurrent deletes to its outputs through its row map instead.
        let keeps_order = self.attempt.task.order.is_none();
        let counts = |(read, mut dropped): (u64, RoaringTreemap)| {
            dropped.optimize();
            let bytes =
                if keeps_order && !dropped.is_empty() { deletes::to_bytes(&dropped) } else { Vec::new() };
            InputRows { read, deleted: dropped.len(), dropped: bytes, expired: Vec::new() }
        };
        let inputs = self.rows.into_iter().map(counts).collect();
        Report { inputs, duplicate_keys: self.duplicates.map(DuplicateKeys::count), ..Report::default() }
    }
}
