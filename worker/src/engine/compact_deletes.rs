//! Runs a task that only compacts deletes: all deletes of an input become one set of positions.

use futures::{StreamExt, stream};
use rayon::prelude::*;
use roaring::RoaringTreemap;
use sinter_common::Result;
use sinter_proto::{DeleteForm, InputRows, Report};

use super::attempt::Attempt;
use super::deletes::Deletes;
use super::read::{FileOpener, ListedFile, Prefetch};
use super::table_formats::iceberg_deletes::{InputDeletes, write_position_file, write_vector};

const WRITES_IN_FLIGHT: usize = 16;

pub(super) fn run(attempt: &Attempt<'_>) -> Result<Report> {
    let (task, deletes) = (attempt.task, Deletes::load(attempt)?);
    let positions = deleted_positions(attempt, &deletes)?;
    let is_new = |(index, positions): &InputDeletes<'_>| {
        let is_settled =
            task.inputs[*index].settled_deletes() > 0 && positions.is_subset(&deletes.positions()[*index]);
        !positions.is_empty() && !is_settled
    };
    let changed: Vec<InputDeletes<'_>> = positions.iter().enumerate().filter(is_new).collect();
    let write = async |deletes_of_input| match task.writes_deletes() {
        DeleteForm::Vectors => write_vector(attempt, deletes_of_input).await,
        _ => write_position_file(attempt, deletes_of_input).await,
    };
    // All writes finish before an error is returned, so that nothing is still writing afterwards.
    let writes = stream::iter(changed).map(&write).buffered(WRITES_IN_FLIGHT);
    let outputs = attempt.runtime.block_on(writes.collect::<Vec<_>>()).into_iter().collect::<Result<_>>()?;
    let counts = task.inputs.iter().zip(&positions).map(|(input, positions)| InputRows {
        read: input.rows,
        deleted: positions.len(),
        ..InputRows::default()
    });
    Ok(Report { inputs: counts.collect(), outputs, ..Report::default() })
}

/// Reads an input only if an equality delete applies to it, or if it has a deleted position beyond its listed
/// rows. Such a position is dropped, so the listed row count must first be checked.
fn deleted_positions(attempt: &Attempt<'_>, deletes: &Deletes) -> Result<Vec<RoaringTreemap>> {
    let (task, mut positions) = (attempt.task, deletes.positions().to_vec());
    let newest = task.equality_deletes.iter().map(|file| file.sequence).max();
    let is_needed = |listed: &ListedFile| {
        let input = &task.inputs[listed.index];
        let has_newer_equality_delete = newest.is_some_and(|newest| input.sequence < newest);
        has_newer_equality_delete || positions[listed.index].max().is_some_and(|last| last >= input.rows)
    };
    let opener = FileOpener::narrow(attempt, [&task.fields[..], &task.key_fields].concat());
    let needed = ListedFile::inputs(task).filter(is_needed).collect();
    let mut prefetch = Prefetch::start(attempt, opener, needed);
    let mut bytes = 0;
    while let Some(mut fetched) = prefetch.next()? {
        attempt.progress.check()?;
        let slices = fetched.slices.par_iter_mut();
        attempt.pool.install(|| slices.try_for_each(|slice| deletes.mark(attempt, slice)))?;
        fetched.slices.iter().for_each(|slice| slice.add_deleted(&mut positions[slice.file.index]));
        bytes += fetched.bytes;
        attempt.progress.set_bytes_done(bytes);
    }
    for (positions, input) in positions.iter_mut().zip(&task.inputs) {
        positions.remove_range(input.rows..);
    }
    Ok(positions)
}
