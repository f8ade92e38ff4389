//! Reads an output back from the store and holds it against the evidence.

use std::ops::Range;
use std::sync::Arc;

use parquet::file::page_index::offset_index::PageLocation;
use rayon::prelude::*;
use sinter_common::{Error, ErrorKind, Result};
use sinter_proto::{Output, Proof};
use twox_hash::XxHash3_128;

use super::{FieldEvidence, FileEvidence, Fingerprinter, Moved, RowGroupEvidence, checksum, summarise};
use crate::engine::Attempt;
use crate::engine::flatten::Flat;
use crate::engine::parquet::footer::chunk_range;
use crate::engine::parquet::page::{self, PageKind};
use crate::engine::read::{Opener, PageIndexes, Slice, SourceFile, Wanted, Window, decode_rows};

pub(crate) fn verify(attempt: &Attempt<'_>, output: &Output, evidence: &FileEvidence) -> Result<Proof> {
    read_back(attempt, output, evidence).map_err(|error| match error.kind() {
        ErrorKind::Unavailable => error,
        _ => Error::proof(format!("the proof of {} failed: {error}", output.path)),
    })
}

fn read_back(attempt: &Attempt<'_>, output: &Output, evidence: &FileEvidence) -> Result<Proof> {
    let read = |range| attempt.runtime.block_on(attempt.storage.get_range(&output.path, range));
    // The size is the store's, so that a changed file is judged by its content first.
    let size = attempt.runtime.block_on(attempt.storage.size(&output.path))?;
    let wanted = Wanted { index: 0, path: output.path.clone(), size, rows: output.rows };
    let opener = Opener::new(attempt.task.fields.clone(), &[], PageIndexes::Read);
    let file: Arc<SourceFile> = attempt.runtime.block_on(opener.open_by_tail(attempt.storage, &wanted))?;
    let counts = file.metadata.row_groups().iter().map(|group| group.num_rows() as usize);
    if !counts.eq(evidence.row_groups.iter().map(|group| group.rows)) {
        return Err(Error::proof("its row groups do not hold the rows that were written to them"));
    }

    let (mut stored, mut whole_file, mut start) = (Vec::new(), XxHash3_128::new(), 0);
    for (group, expected) in file.row_groups().zip(&evidence.row_groups) {
        attempt.progress.check()?;
        let end = file.byte_range(group.0)?.end.clamp(start, size);
        let window = Window { start, bytes: read(start..end)? };
        let slice = Slice::new(file.clone(), group, window.clone());
        let fields = || {
            (0..expected.fields.len())
                .into_par_iter()
                .map(|index| field(attempt, &slice, index, expected))
                .collect()
        };
        let (fields, ()): (Result<_>, ()) = attempt.pool.join(fields, || whole_file.write(&window.bytes));
        stored.push(RowGroupEvidence { rows: slice.rows.len(), fields: fields? });
        start = end;
    }
    whole_file.write(&read(start..size)?);
    if size != output.size || whole_file.finish_128() != evidence.checksum {
        return Err(Error::proof("the store holds other bytes than were sent to it"));
    }
    Ok(Proof {
        rows_read_back: stored.iter().map(|group| group.rows as u64).sum(),
        source_fingerprint: summarise(&evidence.row_groups),
        stored_fingerprint: summarise(&stored),
    })
}

/// Takes a field's evidence again from the stored row group, and compares the two.
fn field(
    attempt: &Attempt<'_>,
    slice: &Slice,
    index: usize,
    row_group: &RowGroupEvidence,
) -> Result<FieldEvidence> {
    let (expected, name) = (&row_group.fields[index], &attempt.task.fields[index].name);
    let failed = |what: &str| Error::proof(format!("in column `{name}`, {what}"));
    let mut fingerprinter = Fingerprinter::default();
    if !expected.recoded.is_empty() {
        decode_rows(slice, index, &expected.recoded, |array| {
            Flat::new(&array).map(|flat| fingerprinter.update(&flat))
        })?;
    }
    let mut stored = FieldEvidence {
        recoded: expected.recoded.clone(),
        fingerprint: fingerprinter.finish(),
        moved: Vec::new(),
    };
    if stored.fingerprint != expected.fingerprint {
        return Err(failed("the values read back differ from those of the inputs"));
    }
    for (origin, moved) in slice.file.layout.projections[index].origins.iter().zip(&expected.moved) {
        let column = origin
            .column
            .filter(|_| origin.verbatim)
            .ok_or_else(|| failed("the schema is not the table's"))?;
        if !covers(expected.recoded.iter().chain(moved.iter().map(|moved| &moved.rows)), row_group.rows) {
            return Err(failed("the evidence does not cover the same rows as in the other columns"));
        }
        let locations = page_locations(slice, column)?
            .ok_or_else(|| failed("the page index does not match the pages"))?;
        let found = moved
            .iter()
            .map(|moved| find_pages(slice, column, locations, &moved.rows))
            .collect::<Result<Option<Vec<_>>>>()?;
        stored.moved.push(
            found
                .filter(|found| found == moved)
                .ok_or_else(|| failed("moved pages differ from those of the inputs"))?,
        );
    }
    Ok(stored)
}

fn covers<'a>(ranges: impl Iterator<Item = &'a Range<usize>>, rows: usize) -> bool {
    let mut ranges: Vec<_> = ranges.collect();
    ranges.sort_by_key(|range| range.start);
    ranges.iter().try_fold(0, |end, range| (range.start <= end).then_some(end.max(range.end))) == Some(rows)
}

/// A column's page index, if it says exactly where each page lies and which row opens it.
fn page_locations(slice: &Slice, column: usize) -> Result<Option<&[PageLocation]>> {
    let Some(index) = slice.file.metadata.offset_index() else { return Ok(None) };
    let (chunk, bytes) = slice.chunk(column)?;
    let (start, mut first_row, mut actual) = (chunk_range(chunk)?.start as i64, 0, Vec::new());
    for page in
        page::scan(&bytes, chunk.num_values())?.iter().filter(|page| page.kind != PageKind::Dictionary)
    {
        let (offset, size) = (start + page.range.start as i64, page.range.len() as i32);
        actual.push(PageLocation { offset, compressed_page_size: size, first_row_index: first_row as i64 });
        let Some(rows) = page.rows(chunk.compression(), chunk.column_descr().max_rep_level())? else {
            return Ok(None);
        };
        first_row += rows;
    }
    let locations = index[slice.row_group][column].page_locations();
    let opens_right = actual.first().is_some_and(|first| first.offset == chunk.data_page_offset());
    Ok((*locations == actual && opens_right && first_row == slice.rows.len()).then_some(locations))
}

/// The pages that hold exactly `rows`, with the dictionary if they are the first.
fn find_pages(
    slice: &Slice,
    column: usize,
    locations: &[PageLocation],
    rows: &Range<usize>,
) -> Result<Option<Moved>> {
    let (chunk, bytes) = slice.chunk(column)?;
    let chunk_start = chunk_range(chunk)?.start as i64;
    let offset_of = |row: usize| match row {
        0 => Some(0),
        _ if row == slice.rows.len() => Some(bytes.len()),
        _ => {
            let page =
                locations.binary_search_by_key(&(row as i64), |location| location.first_row_index).ok()?;
            Some((locations[page].offset - chunk_start) as usize)
        }
    };
    let span = offset_of(rows.start).zip(offset_of(rows.end));
    Ok(span.map(|(start, end)| Moved { rows: rows.clone(), checksum: checksum(&bytes[start..end]) }))
}
