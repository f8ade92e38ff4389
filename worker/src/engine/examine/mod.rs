//! Runs a task that decodes files and reports what they hold. Damage is a result here, and not a failure.

mod logs;
mod row_group;
mod vectors;

use std::ops::Range;

use rayon::prelude::*;
use sinter_common::units::MIB;
use sinter_common::{Error, ErrorKind, Result};
use sinter_proto::examined::Fault;
use sinter_proto::{Examination, Examined, Field, Output, Report, RowRange, Task};

use super::attempt::{Attempt, is_spill_failure};
use super::parquet::schema::leaves;
use super::proof::PartitionCheck;
use super::read::{FetchedSlices, FileOpener, ListedFile, Prefetch, Slice};
use super::write::ColumnTotals;

/// A read that fails may have been for this many files.
const FILES_PER_READ: usize = 17;
/// This much is decoded at once, so that every core has work when one column holds most of a file.
const WAVE_BYTES: u64 = 16 * MIB;

pub(super) fn run(attempt: &Attempt<'_>, examination: &Examination) -> Result<Report> {
    // Text that is not UTF-8, or a column without an id, is as its writer left it.
    let task = &Task { trusts_files: true, ..attempt.task.clone() };
    let attempt = &Attempt { task, ..*attempt };
    let examined = match task.inputs.first() {
        _ if examination.is_of_vectors => vectors::examine(attempt)?,
        Some(first) if first.is_log() => logs::examine(attempt, examination)?,
        _ => Examiner { attempt, examination, bytes_done: 0 }.all()?,
    };
    Ok(Report { examined, ..Report::default() })
}

/// Says what an error shows of a file. An outage, a refusal or a full disk shows nothing, and stays an error.
fn fault(path: &str, error: Error) -> Result<Fault> {
    let text = error.to_string();
    let cause = text.strip_prefix(&format!("cannot read {path}: ")).unwrap_or(&text).to_owned();
    match error.kind() {
        _ if is_spill_failure(&error) => Err(error),
        ErrorKind::NotFound => Ok(Fault::IsMissing(true)),
        ErrorKind::Unreadable => Ok(Fault::Unreadable(cause)),
        ErrorKind::Unsupported => Ok(Fault::Unsupported(cause)),
        _ => Err(error),
    }
}

/// Returns the result for a file of which nothing was measured.
fn unmeasured(path: &str, size: u64, outcome: Result<()>) -> Result<Examined> {
    let file = Some(Output { path: path.to_owned(), size, ..Output::default() });
    let fault = outcome.err().map(|error| fault(path, error)).transpose()?;
    Ok(Examined { file, fault, ..Examined::default() })
}

struct Examiner<'a> {
    attempt: &'a Attempt<'a>,
    examination: &'a Examination,
    bytes_done: u64,
}

/// What the row groups of one file have shown so far.
struct OpenFile {
    index: usize,
    examined: Examined,
    /// There is one entry for each leaf of the task's fields, which is empty if the file lacks it.
    columns: Vec<Option<ColumnTotals>>,
    partition: Vec<PartitionCheck>,
}

impl Examiner<'_> {
    fn all(&mut self) -> Result<Vec<Examined>> {
        let (task, mut done) = (self.attempt.task, Vec::new());
        let count = task.inputs.len();
        while done.len() < count {
            if self.read(done.len()..count, &task.fields, &mut done).is_err() {
                for index in done.len()..count.min(done.len() + FILES_PER_READ) {
                    done.push(self.alone(index)?);
                }
            }
        }
        Ok(done)
    }

    fn alone(&mut self, index: usize) -> Result<Examined> {
        let (task, mut done) = (self.attempt.task, Vec::new());
        let Err(error) = self.read(index..index + 1, &task.fields, &mut done) else {
            return Ok(done.remove(0));
        };
        let mut examined = unmeasured(&task.inputs[index].path, task.inputs[index].size, Err(error))?;
        // If the file opens without the table's columns, those are what does not fit.
        if let Some(Fault::Unreadable(cause)) = examined.fault.clone()
            && self.read(index..index + 1, &[], &mut done).is_ok()
        {
            examined = done.remove(0);
            examined.fault.get_or_insert(Fault::Mismatch(cause));
        }
        Ok(examined)
    }

    /// Adds a result for each of these inputs to `done`, up to the first that cannot be opened.
    fn read(&mut self, inputs: Range<usize>, fields: &[Field], done: &mut Vec<Examined>) -> Result<()> {
        let attempt = self.attempt;
        let keys = if fields.is_empty() { &[][..] } else { &self.examination.partition_keys };
        let leaves: Vec<_> = fields.iter().flat_map(leaves).collect();
        let open = |index: usize| {
            let input = &attempt.task.inputs[index];
            let examined = unmeasured(&input.path, input.size, Ok(()))?;
            let partition = PartitionCheck::of_keys(attempt.task, keys)?;
            Ok::<_, Error>(OpenFile {
                index,
                examined,
                columns: leaves.iter().map(|_| None).collect(),
                partition,
            })
        };
        let mut file = open(inputs.start)?;
        let opened = fields.iter().chain(file.partition.iter().map(|check| &check.field)).cloned().collect();
        let listed = ListedFile::inputs(attempt.task).skip(inputs.start).take(inputs.len());
        let listed = listed.map(|file| ListedFile { rows: None, ..file }).collect();
        let mut prefetch = Prefetch::start(attempt, FileOpener::new(attempt, opened), listed);
        let mut move_to = |index: usize, file: &mut OpenFile| {
            while file.index < index {
                let next = open((file.index + 1).min(inputs.end - 1))?;
                done.push(
                    std::mem::replace(file, OpenFile { index: file.index + 1, ..next }).finish(&leaves),
                );
            }
            Ok::<_, Error>(())
        };
        loop {
            let (wave, has_more) = next_wave(&mut prefetch, attempt.budget.wave_bytes.min(WAVE_BYTES));
            attempt.progress.check()?;
            let slices = wave.slices.par_iter().with_max_len(1);
            let measure = |slice| row_group::measure(slice, fields);
            let measured: Vec<_> = attempt.pool.install(|| slices.map(measure).collect());
            for (slice, measured) in wave.slices.iter().zip(measured) {
                move_to(slice.file.index, &mut file)?;
                file.add(slice, measured?, (fields.len(), &leaves));
            }
            self.bytes_done += wave.bytes;
            attempt.progress.set_bytes_done(self.bytes_done);
            if !has_more? {
                break;
            }
        }
        move_to(inputs.end, &mut file)
    }
}

/// Joins reads until they take `memory`. A failed read is returned beside those before it, which still count.
fn next_wave(prefetch: &mut Prefetch, memory: u64) -> (FetchedSlices, Result<bool>) {
    let mut wave = FetchedSlices { slices: Vec::new(), bytes: 0, memory: 0 };
    loop {
        match prefetch.next() {
            Ok(Some(fetched)) => {
                wave.slices.extend(fetched.slices);
                wave.bytes += fetched.bytes;
                wave.memory += fetched.memory;
            }
            end => return (wave, end.map(|_| false)),
        }
        if wave.memory >= memory {
            return (wave, Ok(true));
        }
    }
}

impl OpenFile {
    fn add(&mut self, slice: &Slice, measured: row_group::Measured, (fields, leaves): (usize, &[&Field])) {
        let (rows, file) = (slice.rows.len() as u64, self.examined.file.get_or_insert_default());
        file.rows += rows;
        file.split_offsets.extend(slice.file.byte_range(slice.row_group).map(|range| range.start));
        let columns = match measured {
            Ok(columns) => columns,
            Err(fault @ Fault::Unreadable(_)) => {
                self.examined
                    .damaged_rows
                    .push(RowRange { start: slice.position, end: slice.position + rows });
                self.examined.fault = Some(fault);
                return;
            }
            Err(fault) => {
                self.examined.fault.get_or_insert(fault);
                return;
            }
        };
        for ((all, own), leaf) in self.columns.iter_mut().zip(columns).zip(leaves) {
            own.iter().for_each(|own| all.get_or_insert_default().merge(own, leaf));
        }
        for (check, field) in self.partition.iter_mut().zip(fields..) {
            if let Err(error) = check.add(slice, field) {
                self.examined.fault.get_or_insert(Fault::Mismatch(error.to_string()));
            }
        }
    }

    fn finish(mut self, leaves: &[&Field]) -> Examined {
        let file = self.examined.file.get_or_insert_default();
        let report = |(totals, leaf): (&Option<ColumnTotals>, &&Field)| Some(totals.as_ref()?.report(leaf));
        file.columns = self.columns.iter().zip(leaves).filter_map(report).collect();
        self.examined
    }
}
