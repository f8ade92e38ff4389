//! Validates a worker's report against its task before the report is accepted.

use std::collections::{BTreeMap, BTreeSet};

use sinter_common::{Error, Result, RowMapping};
use sinter_proto::{Input, InputRows, Output, Report, Task};

pub(super) fn check_report(task: &Task, prefix: &str, report: &Report) -> Result<()> {
    match find_fault(task, prefix, report) {
        Some(fault) => Err(Error::proof(format!("a worker's report was refused: {fault}"))),
        None => Ok(()),
    }
}

fn find_fault(task: &Task, prefix: &str, report: &Report) -> Option<String> {
    if let Some(examination) = &task.examination {
        let named = report.examined.iter().map(|own| own.file.as_ref().map(|file| &file.path));
        let asked = task.inputs.iter().map(|input| match examination.is_of_vectors {
            true => input.deletion_vector.as_ref().map(|vector| &vector.path),
            false => Some(&input.path),
        });
        let is_about_inputs = named.eq(asked) && report.outputs.is_empty();
        return (!is_about_inputs).then(|| "it is not about the files that were to be examined".into());
    }
    if report.inputs.len() != task.inputs.len() {
        return Some(format!(
            "it counts {} inputs, and the task has {}",
            report.inputs.len(),
            task.inputs.len()
        ));
    }
    for (input, rows) in task.inputs.iter().zip(&report.inputs) {
        if !is_plausible(task, input, rows) {
            return Some(format!(
                "it has {} rows read and {} deleted from {}, which holds {}",
                rows.read, rows.deleted, input.path, input.rows
            ));
        }
    }
    let mut paths = BTreeSet::new();
    for path in
        report.outputs.iter().map(|output| &output.path).chain(report.row_map.iter().map(|map| &map.path))
    {
        let is_in_folder =
            path.strip_prefix(prefix).is_some_and(|name| !name.is_empty() && !name.contains('/'));
        if !is_in_folder || !paths.insert(path) {
            return Some(format!("{path} is named twice, or lies outside the attempt's folder"));
        }
    }
    let mut blocks = report.outputs.iter().flat_map(|output| &output.index_blocks);
    if let Some(block) =
        blocks.find(|block| block.path.strip_prefix(prefix).is_none_or(|name| name.contains('/')))
    {
        return Some(format!("{} lies outside the attempt's folder", block.path));
    }
    if task.log_merge.is_some() && report.outputs.len() != 1 {
        return Some(format!("it has {} outputs for one file group", report.outputs.len()));
    }
    if let Some(output) = report.outputs.iter().find(|output| !is_proved(output)) {
        return Some(format!("{} was not read back with the rows that were written to it", output.path));
    }
    if task.is_deletes_only() {
        let lacks_deletes = !has_all_deletes(task, report);
        return lacks_deletes.then(|| "its outputs do not hold the deletes that it counts".into());
    }
    if report.inputs.iter().any(|rows| !rows.dropped.is_empty() && RowMapping::dropped(rows).is_none()) {
        return Some("the rows that it says it dropped are not those that it counts".into());
    }
    let has_bad_ages =
        |rows: &InputRows| RowMapping::expired(rows).is_none_or(|old| old.len() > rows.read - rows.deleted);
    if report.inputs.iter().any(has_bad_ages) || (task.drops_inputs && !report.outputs.is_empty()) {
        return Some("the rows that it says are too old are not among the live ones".into());
    }
    let live: u128 = report.inputs.iter().map(|rows| u128::from(rows.read - rows.deleted)).sum();
    let written: u128 = report.outputs.iter().map(|output| u128::from(output.rows)).sum();
    match (task.range, report.share) {
        (None, None) if written == live => None,
        (Some(_), Some(share)) if written == share.rows.into() && written <= live => None,
        _ => Some(format!("the inputs have {live} live rows, and the outputs {written}")),
    }
}

/// Whether every row was read, and no more rows were deleted than the task's deletes allow.
fn is_plausible(task: &Task, input: &Input, rows: &InputRows) -> bool {
    if task.log_merge.is_some() {
        return (rows.read == input.rows || input.is_log()) && rows.deleted <= rows.read;
    }
    let by_vector = input.deletion_vector.as_ref().map(|vector| vector.rows);
    let may_lose_more = input.may_repeat
        || task.loses_rows()
        || task.equality_deletes.iter().any(|file| file.sequence > input.sequence)
        || (by_vector.is_none() && !task.position_deletes.is_empty());
    let max_deleted = if may_lose_more { input.rows } else { by_vector.unwrap_or(0).min(input.rows) };
    rows.read == input.rows && (by_vector.unwrap_or(0)..=max_deleted).contains(&rows.deleted)
}

/// Whether each input's deletes were written as exactly one run. An input may have no run if it keeps the
/// deletion vector or the delete file that it already has.
fn has_all_deletes(task: &Task, report: &Report) -> bool {
    let mut written_by_input = BTreeMap::new();
    for output in &report.outputs {
        let mut rows_in_runs = 0;
        for run in &output.deletes {
            let is_repeat = written_by_input.insert(run.input as usize, run.rows).is_some();
            if is_repeat || run.offset.saturating_add(run.length) > output.size {
                return false;
            }
            rows_in_runs += u128::from(run.rows);
        }
        if rows_in_runs != u128::from(output.rows) {
            return false;
        }
    }
    for (index, (input, rows)) in task.inputs.iter().zip(&report.inputs).enumerate() {
        match written_by_input.remove(&index) {
            Some(written) if written == rows.deleted => {}
            None if rows.deleted <= input.settled_deletes() => {}
            _ => return false,
        }
    }
    // Any run that is left names an input that the task does not have.
    written_by_input.is_empty()
}

fn is_proved(output: &Output) -> bool {
    output.proof.as_ref().is_some_and(|proof| {
        proof.rows_read_back == output.rows
            && !proof.source_fingerprint.is_empty()
            && proof.source_fingerprint == proof.stored_fingerprint
    })
}
