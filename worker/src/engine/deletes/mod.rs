//! Decides which rows of the inputs are deleted. Each delete file is read once for a task.

mod age;
mod equality;
mod existing_rows;
mod key_table;
mod position;

pub(super) use age::each_age;
use arrow_buffer::{BooleanBuffer, BooleanBufferBuilder};
use equality::EqualityDeletes;
use existing_rows::ExistingRows;
pub(super) use position::load as deleted_positions;
use roaring::RoaringTreemap;
use sinter_common::Result;
use sinter_common::age::AgeTest;
use sinter_proto::{DeleteFile, Field, Input};

use super::attempt::Attempt;
use super::read::{FileOpener, ListedFile, Prefetch, Slice};

pub(super) struct Deletes {
    positions: Vec<RoaringTreemap>,
    equality: EqualityDeletes,
    existing: ExistingRows,
    age: Option<AgeTest>,
}

/// Returns the positions of the rows that a task leaves out although they may be live.
pub(super) fn skipped_positions(input: &Input) -> RoaringTreemap {
    let mut positions = RoaringTreemap::new();
    input.skipped.iter().for_each(|rows| _ = positions.insert_range(rows.start..rows.end));
    positions
}

impl Deletes {
    pub(super) fn load(attempt: &Attempt<'_>) -> Result<Self> {
        let mut positions = position::load(attempt)?;
        positions
            .iter_mut()
            .zip(&attempt.task.inputs)
            .for_each(|(own, input)| *own |= skipped_positions(input));
        Ok(Self {
            positions,
            age: attempt.task.age_limit.as_ref().map(AgeTest::new).transpose()?,
            equality: EqualityDeletes::load(attempt)?,
            existing: ExistingRows::load(attempt)?,
        })
    }

    /// Returns, for each input, the positions from position delete files and deletion vectors.
    pub(super) fn positions(&self) -> &[RoaringTreemap] {
        &self.positions
    }

    /// If the task skips all rows of a row group, marks them so and returns `true`. Its pages may be damaged.
    pub(super) fn skip(attempt: &Attempt<'_>, slice: &mut Slice) -> bool {
        let (skipped, rows) = (&attempt.task.inputs[slice.file.index].skipped, slice.rows.len());
        let is_skipped =
            skipped.iter().any(|own| own.start <= slice.position && slice.position + rows as u64 <= own.end);
        slice.keep = is_skipped.then(|| BooleanBuffer::new_unset(rows));
        is_skipped
    }

    /// Sets `slice.keep` to the rows that are not deleted. The slice must be a whole row group.
    pub(super) fn mark(&self, attempt: &Attempt<'_>, slice: &mut Slice) -> Result<()> {
        let rows = slice.rows.len();
        let mut keep: Option<BooleanBufferBuilder> = None;
        let mut delete = |row: usize| {
            let all = || {
                let mut keep = BooleanBufferBuilder::new(rows);
                keep.append_n(rows, true);
                keep
            };
            keep.get_or_insert_with(all).set_bit(row, false);
        };
        for positions in [&self.positions[slice.file.index], self.equality.joined(slice.file.index)] {
            let mut positions = positions.iter();
            positions.advance_to(slice.position);
            let own = positions.map(|position| (position - slice.position) as usize);
            own.take_while(|row| *row < rows).for_each(&mut delete);
        }
        self.equality.find(attempt, slice, &mut delete)?;
        if let Some((limit, test)) = attempt.task.age_limit.as_ref().zip(self.age.as_ref()) {
            // The opener has the column of times after all others.
            let field = slice.file.layout.projections.len() - 1;
            each_age(slice, (field, limit), test, |row, is_expired| {
                if is_expired != limit.keeps_old {
                    delete(row);
                }
            })?;
        }
        slice.keep = keep.map(|mut keep| keep.finish());
        self.existing.cancel(attempt, slice)
    }
}

/// Reads every row group of some delete files.
fn each_slice(
    attempt: &Attempt<'_>,
    files: &[DeleteFile],
    mut fields: Vec<Field>,
    mut visit: impl FnMut(&DeleteFile, &Slice) -> Result<()>,
) -> Result<()> {
    let listed = |(index, file): (usize, &DeleteFile)| ListedFile {
        row_groups: None,
        partition_values: Vec::new(),
        index,
        path: file.path.clone(),
        size: file.size,
        format: file.format(),
        rows: (!attempt.task.trusts_files).then_some(file.rows),
        has_exact_size: false,
    };
    fields.iter_mut().for_each(read_as_stored);
    let opener = FileOpener::new(attempt, fields);
    let mut prefetch = Prefetch::start(attempt, opener, files.iter().enumerate().map(listed).collect());
    while let Some(fetched) = prefetch.next()? {
        attempt.progress.check()?;
        fetched.slices.iter().try_for_each(|slice| visit(&files[slice.file.index], slice))?;
    }
    Ok(())
}

/// A delete file may apply to several partitions, so its keys are always those that it stores.
fn read_as_stored(field: &mut Field) {
    field.is_partition_value = false;
    field.children.iter_mut().for_each(read_as_stored);
}
