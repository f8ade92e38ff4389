//! Reads deletion vectors, and checks that each belongs to its data file.

use futures::{StreamExt, TryStreamExt, stream};
use sinter_common::deletes::{puffin, vector};
use sinter_common::storage::Storage;
use sinter_common::{Error, ErrorKind, Result};
use sinter_proto::examined::Fault;
use sinter_proto::{Examined, Input};

use super::unmeasured;
use crate::engine::attempt::Attempt;

const READS_IN_FLIGHT: usize = 16;
/// A Puffin footer that is longer than this is not read.
const TAIL_BYTES: u64 = 256 << 10;

/// Each input's size is that of its vector's file.
pub(super) fn examine(attempt: &Attempt<'_>) -> Result<Vec<Examined>> {
    let one = |input| async move {
        attempt.progress.check()?;
        examine_one(attempt.storage, input).await
    };
    attempt
        .runtime
        .block_on(stream::iter(&attempt.task.inputs).map(one).buffered(READS_IN_FLIGHT).try_collect())
}

async fn examine_one(storage: &Storage, input: &Input) -> Result<Examined> {
    let own = input.deletion_vector.as_deref().ok_or_else(|| Error::internal("an input has no vector"))?;
    let read = match own.offset.saturating_add(own.length) > input.size {
        true => Err(Error::new(ErrorKind::Unreadable, "it ends before one of its deletion vectors does")),
        false => vector::read(storage, &input.path, own).await.map(drop),
    };
    let mut examined = unmeasured(&own.path, input.size, read)?;
    if examined.fault.is_none() && !own.path.ends_with(".bin") {
        let tail = storage.get_range(&own.path, input.size.saturating_sub(TAIL_BYTES)..input.size).await?;
        let footer = puffin::read_footer(&tail).unwrap_or_default();
        let blob = footer["blobs"].as_array().into_iter().flatten().find(|blob| blob["offset"] == own.offset);
        // A table that was moved keeps the old folder in these footers.
        let name = |path: &str| path.rsplit('/').next().map(str::to_owned);
        let stated = blob.and_then(|blob| blob["properties"]["referenced-data-file"].as_str());
        if !tail.ends_with(puffin::MAGIC) {
            examined.fault = Some(Fault::Unreadable("it does not end with a Puffin footer".to_owned()));
        } else if stated.is_some_and(|stated| name(stated) != name(&input.path)) {
            examined.fault = Some(Fault::Mismatch("its deletion vector is for another data file".to_owned()));
        }
    }
    Ok(examined)
}
