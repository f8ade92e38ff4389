//! Tells the rows that are too old from the others.

use sinter_common::Result;
use sinter_common::age::AgeTest;
use sinter_proto::AgeLimit;

use crate::engine::parquet::schema::leaves;
use crate::engine::read::{Slice, decode_rows, in_binary_form, key_leaf};

/// Visits each row of a row group with whether it is too old. The opener has the limit's column at `field`.
pub(crate) fn each_age(
    slice: &Slice,
    (field, limit): (usize, &AgeLimit),
    test: &AgeTest,
    mut visit: impl FnMut(usize, bool),
) -> Result<()> {
    let (column, mut rows) = (limit.field.clone().unwrap_or_default(), 0..);
    decode_rows(slice, field, std::slice::from_ref(&slice.rows), |array| {
        in_binary_form(&key_leaf(array)?, leaves(&column)[0], |values| {
            // Parsing text is slow, and neighbouring rows often have the same time.
            for run in values.chunk_by(|a, b| a == b) {
                let is_expired = run[0].is_some_and(|value| test.is_expired(value));
                rows.by_ref().take(run.len()).for_each(|row| visit(row, is_expired));
            }
        });
        Ok(())
    })
}
