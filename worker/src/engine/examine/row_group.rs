//! Decodes every page of one row group, and measures the columns that the task knows.

use parquet::file::statistics::Statistics;
use rayon::prelude::*;
use sinter_common::{Error, Result};
use sinter_proto::examined::Fault;
use sinter_proto::{Field, Kind};

use super::fault;
use crate::engine::column::{FlatArray, shred};
use crate::engine::parquet::schema::leaves;
use crate::engine::read::{LeafOrigin, Selection, Slice, check_pages, decode, nesting, read_cells};
use crate::engine::write::ColumnTotals;

/// The totals of each leaf that the file has, or what is wrong with the row group.
pub(super) type Measured = Result<Vec<Option<ColumnTotals>>, Fault>;

pub(super) fn measure(slice: &Slice, fields: &[Field]) -> Result<Measured> {
    let projections = &slice.file.layout.projections[..fields.len()];
    let mut is_measured = vec![false; slice.metadata().num_columns()];
    for column in projections.iter().flat_map(|projection| &projection.columns) {
        is_measured.get_mut(*column).into_iter().for_each(|own| *own = true);
    }
    let of_field = |(top, field)| measure_field(slice, top, field);
    let measured = fields.par_iter().with_max_len(1).enumerate().map(of_field).collect::<Result<Vec<_>>>();
    // After an error, the stored columns alone show whether pages are damaged or only values do not fit the table.
    let checked = check(slice, |column| measured.is_err() || !is_measured[column]);
    let checked = checked.and_then(|()| (0..fields.len()).try_for_each(|top| nesting::check(slice, top)));
    Ok(match (checked, measured) {
        (Err(error), _) => Err(fault(&slice.file.path, error)?),
        (_, Err(error)) => Err(match fault(&slice.file.path, error)? {
            Fault::Unreadable(cause) => Fault::Mismatch(cause),
            other => other,
        }),
        (_, Ok(totals)) => {
            let totals: Vec<_> = totals.into_iter().flatten().collect();
            let origins = projections.iter().flat_map(|projection| &projection.origins);
            let mut all = fields.iter().flat_map(leaves).zip(origins).zip(&totals);
            match all
                .find(|((leaf, origin), totals)| contradicts_footer(slice, leaf, origin, totals.as_ref()))
            {
                Some(((Field { name, .. }, _), _)) => Err(Fault::Unreadable(format!(
                    "its column `{name}` has values outside the bounds in its footer"
                ))),
                None => Ok(totals),
            }
        }
    })
}

fn has_basic_encodings(slice: &Slice, column: usize) -> Result<bool> {
    Ok(slice.chunk(column).map_err(|error| slice.file.read_error(error))?.has_basic_encodings)
}

/// Decodes the stored columns that `is_wanted` accepts.
pub(super) fn check(slice: &Slice, is_wanted: impl Fn(usize) -> bool + Sync) -> Result<()> {
    let wanted = (0..slice.metadata().num_columns()).into_par_iter().filter(|column| is_wanted(*column));
    wanted.try_for_each(|column| check_column(slice, column))
}

fn check_column(slice: &Slice, column: usize) -> Result<()> {
    match has_basic_encodings(slice, column)? {
        true => read_cells(slice, column, &Selection::live(slice), &mut |_| Ok(())),
        false => check_pages(slice, column).map_err(|error| slice.file.read_error(error)),
    }
}

/// Leaves that are stored as the table has them are read directly, and any other field goes through Arrow.
fn measure_field(slice: &Slice, top: usize, field: &Field) -> Result<Vec<Option<ColumnTotals>>> {
    let (projection, leaves) = (&slice.file.layout.projections[top], leaves(field));
    let stored = || projection.origins.iter().filter_map(|origin| Some((origin.column?, origin.verbatim)));
    let mut is_direct = stored().count() == projection.columns.len();
    for (column, is_verbatim) in stored() {
        is_direct &= is_verbatim && has_basic_encodings(slice, column)?;
    }
    let mut totals = Vec::from_iter(leaves.iter().map(|_| ColumnTotals::default()));
    if is_direct {
        totals.par_iter_mut().zip(&projection.origins).zip(&leaves).try_for_each(
            |((totals, origin), leaf)| {
                let Some(column) = origin.column else { return Ok(()) };
                *totals = ColumnTotals::measure(leaf, |sink| {
                    read_cells(slice, column, &Selection::live(slice), sink)
                })?;
                Ok::<_, Error>(())
            },
        )?;
    } else {
        let mut add = |flat: &FlatArray| {
            shred(
                field,
                flat,
                |_| true,
                |leaf, cells| {
                    totals[leaf]
                        .merge(&ColumnTotals::measure(leaves[leaf], |sink| sink(cells))?, leaves[leaf]);
                    Ok(())
                },
            )
        };
        decode(std::slice::from_ref(slice), top, |_| None, |array| FlatArray::in_pieces(&array, &mut add))?;
    }
    let finish = |(mut totals, origin): (ColumnTotals, &LeafOrigin)| {
        totals.bytes = slice.metadata().columns().get(origin.column?)?.compressed_size() as u64;
        totals.rescaled = origin.rescaled;
        Some(totals)
    };
    Ok(totals.into_iter().zip(&projection.origins).map(finish).collect())
}

/// A page without a checksum can be overwritten and still decode. Only signed integers are compared, because writers
/// have got the bounds of all other types wrong.
fn contradicts_footer(
    slice: &Slice,
    leaf: &Field,
    origin: &LeafOrigin,
    totals: Option<&ColumnTotals>,
) -> bool {
    let is_signed = matches!(leaf.kind(), Kind::Int | Kind::Long | Kind::Date | Kind::TimestampMicros);
    let compare = || {
        let chunk = slice.metadata().column(origin.column.filter(|_| is_signed && origin.verbatim)?);
        let found = totals?.report(leaf);
        let (min, max) = found.min.zip(found.max)?;
        Some(match chunk.statistics()? {
            Statistics::Int32(stated) => {
                let [min, max] = [min, max].map(|own| own.try_into().map(i32::from_le_bytes));
                min.ok()? < *stated.min_opt()? || max.ok()? > *stated.max_opt()?
            }
            Statistics::Int64(stated) => {
                let [min, max] = [min, max].map(|own| own.try_into().map(i64::from_le_bytes));
                min.ok()? < *stated.min_opt()? || max.ok()? > *stated.max_opt()?
            }
            _ => false,
        })
    };
    compare() == Some(true)
}
