//! Runs the tasks whose inputs cannot or need not be read in full: those that restore, salvage or drop files.

use roaring::RoaringTreemap;
use sinter_common::{Error, ErrorKind, Result, RowMapping, deletes};
use sinter_proto::{FileSizes, Input, InputRows, Report, StandIn, Task};

use super::attempt::Attempt;
use super::deletes::{deleted_positions, skipped_positions};
use super::rewrite;

/// Each row of the other outputs of a compaction takes up to this much memory while a lost output is made again.
const BYTES_PER_HELD_ROW: u64 = 64;

fn counts(read: u64, dropped: &RoaringTreemap) -> InputRows {
    let bytes = if dropped.is_empty() { Vec::new() } else { deletes::to_bytes(dropped) };
    InputRows { read, deleted: dropped.len(), dropped: bytes, expired: Vec::new() }
}

/// Counts the rows in `lost` that no position delete had removed.
fn count_lost(attempt: &Attempt<'_>, lost: impl Iterator<Item = RoaringTreemap>) -> Result<u64> {
    let deleted = match deleted_positions(attempt) {
        // The deletes of a lost file may be lost too, and they only make the count more exact.
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Unreadable) => {
            vec![RoaringTreemap::new(); attempt.task.inputs.len()]
        }
        deleted => deleted?,
    };
    Ok(lost.zip(deleted).map(|(lost, deleted)| lost.difference_len(&deleted)).sum())
}

pub(super) fn drop_inputs(attempt: &Attempt<'_>) -> Result<Report> {
    let all = |input: &Input| {
        let mut positions = RoaringTreemap::new();
        positions.insert_range(0..input.rows);
        positions
    };
    let inputs = attempt.task.inputs.iter();
    let lost_rows = count_lost(attempt, inputs.clone().map(all))?;
    Ok(Report {
        inputs: inputs.map(|own| counts(own.rows, &all(own))).collect(),
        lost_rows,
        ..Report::default()
    })
}

pub(super) fn run(attempt: &Attempt<'_>) -> Result<Report> {
    let task = attempt.task;
    let Some(source) = task.source() else {
        let lost_rows = count_lost(attempt, task.inputs.iter().map(skipped_positions))?;
        return Ok(Report { lost_rows, ..rewrite::run(attempt)? });
    };
    let rows = task.input_rows();
    let stand_in = write_again(attempt, source, rows)?;
    // The inputs have the same deletes and no positions that matter, unless there is only one.
    let first = task.inputs.first().cloned().unwrap_or_default();
    let joined = Input { rows, stand_in: Some(stand_in.clone().into()), ..first };
    let report = rewrite::run(&Attempt { task: &Task { inputs: vec![joined], ..task.clone() }, ..*attempt });
    attempt.runtime.block_on(attempt.storage.discard(&stand_in.path));
    let report = report?;
    let (dropped, mut start) = (RowMapping::dropped(&report.inputs[0]).unwrap_or_default(), 0);
    let share = |input: &Input| {
        let first = start;
        start += input.rows;
        let positions = dropped.iter().filter_map(|row| row.checked_sub(first));
        counts(input.rows, &positions.take_while(|row| *row < input.rows).collect())
    };
    Ok(Report { inputs: task.inputs.iter().map(share).collect(), ..report })
}

/// Writes the rows of the lost files to one file, from the inputs of the compaction that made them.
fn write_again(attempt: &Attempt<'_>, source: &Task, rows: u64) -> Result<StandIn> {
    let held_rows: u64 = source.held.iter().flat_map(|held| &held.files).map(|file| file.rows).sum();
    if held_rows.saturating_mul(BYTES_PER_HELD_ROW) > 2 * attempt.budget.delete_bytes {
        let message = format!("the {held_rows} rows of the compaction's other outputs do not fit in memory");
        return Err(Error::invalid(message).remedy("raise --memory-limit"));
    }
    let task = Task { sizes: Some(FileSizes::ONE_FILE), ..source.clone() };
    let prefix = attempt.output_prefix.to_owned() + "source-";
    let outputs = rewrite::run(&Attempt { task: &task, output_prefix: &prefix, ..*attempt })?.outputs;
    match &outputs[..] {
        [file] if file.rows == rows => Ok(StandIn { path: file.path.clone(), size: file.size }),
        _ => Err(Error::invalid(format!(
            "the compaction's inputs give {} rows for the files to restore, which had {rows}",
            outputs.iter().map(|file| file.rows).sum::<u64>()
        ))
        .remedy("to give up those rows, move one of the inputs away and run `sinter repair --drop-missing`")),
    }
}
