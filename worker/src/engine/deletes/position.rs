//! Deleted positions, from position delete files and deletion vectors.

use std::collections::HashMap;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use futures::{StreamExt, TryStreamExt, stream};
use roaring::RoaringTreemap;
use sinter_common::Result;
use sinter_common::deletes::position_file::{PATH_ID, POSITION_ID};
use sinter_common::deletes::vector;
use sinter_common::storage::Storage;
use sinter_proto::{Field, Input, Kind};

use super::each_slice;
use crate::engine::attempt::Attempt;
use crate::engine::read::{Slice, decode};

const VECTORS_IN_FLIGHT: usize = 16;

/// Returns the deleted positions of each input.
pub(crate) fn load(attempt: &Attempt<'_>) -> Result<Vec<RoaringTreemap>> {
    let inputs = &attempt.task.inputs;
    let vectors =
        stream::iter(inputs).map(|input| vector(attempt.storage, input)).buffered(VECTORS_IN_FLIGHT);
    let mut positions: Vec<RoaringTreemap> = attempt.runtime.block_on(vectors.try_collect())?;

    let without_vector = inputs.iter().enumerate().filter(|(_, input)| input.deletion_vector.is_none());
    let by_path: HashMap<&[u8], usize> =
        without_vector.map(|(index, input)| (input.path.as_bytes(), index)).collect();
    let field = |id, name: &str, kind: Kind| Field {
        id,
        name: name.into(),
        kind: kind.into(),
        required: true,
        ..Field::default()
    };
    let fields = vec![field(PATH_ID, "file_path", Kind::String), field(POSITION_ID, "pos", Kind::Long)];
    each_slice(attempt, &attempt.task.position_deletes, fields, |file, slice| {
        let (slice, no_series) = (std::slice::from_ref(slice), |_: &Slice| None);
        // A position delete applies only to a data file that is not newer than the delete.
        let input_at = |path: &[u8]| {
            let input = *by_path.get(path)?;
            (inputs[input].sequence <= file.sequence).then_some(input)
        };
        // Rows are sorted by path, so they form a few runs, each with its input, if any, and its length.
        let mut runs: Vec<(Option<usize>, usize)> = Vec::new();
        let mut last_path = Vec::new();
        decode(slice, 0, no_series, |paths| {
            for path in paths.as_binary_view().iter().flatten() {
                match runs.last_mut() {
                    Some((_, length)) if path == last_path => *length += 1,
                    _ => {
                        runs.push((input_at(path), 1));
                        last_path = path.to_vec();
                    }
                }
            }
            Ok(())
        })?;
        let mut targets = runs.into_iter().flat_map(|(input, length)| std::iter::repeat_n(input, length));
        decode(slice, 1, no_series, |array| {
            for (position, input) in array.as_primitive::<Int64Type>().values().iter().zip(&mut targets) {
                if let (Ok(position), Some(input)) = (u64::try_from(*position), input) {
                    positions[input].insert(position);
                }
            }
            Ok(())
        })
    })?;
    Ok(positions)
}

async fn vector(storage: &Storage, input: &Input) -> Result<RoaringTreemap> {
    match &input.deletion_vector {
        Some(own) => vector::read(storage, &input.path, own).await,
        None => Ok(RoaringTreemap::new()),
    }
}
