//! Rows that the table already holds and that an input may repeat, counted by a hash of all values.

use std::sync::{Mutex, PoisonError};

use arrow_array::Array;
use arrow_buffer::BooleanBuffer;
use arrow_row::{RowConverter, SortField};
use foldhash::HashMap;
use sinter_common::{Error, Result};
use sinter_proto::{Field, Series};
use twox_hash::XxHash3_128;

use super::each_slice;
use crate::engine::attempt::Attempt;
use crate::engine::read::{Slice, decode};

/// A 128-bit hash in two halves, because a `u128` would be padded beside its count.
type RowHash = [u64; 2];

#[derive(Default)]
pub(super) struct ExistingRows(Mutex<HashMap<RowHash, u64>>);

impl ExistingRows {
    pub(super) fn load(attempt: &Attempt<'_>) -> Result<Self> {
        let Some(held) = &attempt.task.held else { return Ok(Self::default()) };
        let mut counts = HashMap::default();
        for (files, step) in [(&held.files, 1), (&held.except, -1)] {
            each_slice(attempt, files, attempt.task.fields.clone(), |_, slice| {
                for hash in row_hashes(attempt, slice, &[])? {
                    let count: &mut u64 = counts.entry(hash).or_default();
                    *count = count.saturating_add_signed(step);
                }
                Ok(())
            })?;
        }
        Ok(Self(Mutex::new(counts)))
    }

    /// Marks each live row that repeats an existing row as deleted. An existing row cancels only one row.
    pub(super) fn cancel(&self, attempt: &Attempt<'_>, slice: &mut Slice) -> Result<()> {
        let input = &attempt.task.inputs[slice.file.index];
        if !input.may_repeat {
            return Ok(());
        }
        let was_live = slice.keep.take();
        let hashes = row_hashes(attempt, slice, &input.series)?;
        let mut counts = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let mut cancels = |hash| counts.get_mut(hash).filter(|count| **count > 0).map(|count| *count -= 1);
        let stays =
            |row| was_live.as_ref().is_none_or(|live| live.value(row)) && cancels(&hashes[row]).is_none();
        let keep = BooleanBuffer::collect_bool(hashes.len(), stays);
        slice.keep = (keep.count_set_bits() < keep.len()).then_some(keep);
        Ok(())
    }
}

/// Rows are compared in the task's schema, so a missing column equals a null one.
fn row_hashes(attempt: &Attempt<'_>, slice: &Slice, series: &[Series]) -> Result<Vec<RowHash>> {
    let (mut hashes, mut bytes) = (vec![RowHash::default(); slice.rows.len()], Vec::new());
    for (field, Field { id, .. }) in attempt.task.fields.iter().enumerate() {
        let series = |_: &Slice| series.iter().find(|own| own.field_id == *id).copied();
        let mut left = hashes.iter_mut();
        decode(std::slice::from_ref(slice), field, series, |array| {
            let converter = RowConverter::new(vec![SortField::new(array.data_type().clone())]);
            let values = converter.and_then(|converter| converter.convert_columns(&[array]));
            for (value, hash) in values.map_err(Error::invalid)?.iter().zip(&mut left) {
                bytes.clear();
                bytes.extend(hash.iter().flat_map(|half| half.to_le_bytes()));
                bytes.extend_from_slice(value.data());
                let whole = XxHash3_128::oneshot(&bytes);
                *hash = [whole as u64, (whole >> 64) as u64];
            }
            Ok(())
        })?;
    }
    Ok(hashes)
}
