//! What a folder's versions hold beside its live files.

use std::collections::HashSet;

use sinter_common::Result;
use sinter_proto::Amount;

use super::Shared;
use super::place::DATA;
use super::version::Version;
use crate::History;

/// `newest` is `None` before the first version.
pub(super) async fn of(
    Shared { storage, place, history, .. }: &Shared,
    newest: Option<&Version>,
) -> Result<History> {
    let mut found = History { format: "plain Parquet".to_owned(), ..History::default() };
    let Some(newest) = newest else { return Ok(found) };
    let numbers = history.log.since(0).await?.commits;
    if let Some(first) = numbers.keys().next() {
        found.oldest_ms = history.get(*first).await?.map(|version| version.published_ms());
    }
    let live: HashSet<_> = newest.files.iter().filter(|file| file.is_output).map(|file| &file.path).collect();
    let mut outputs = storage.list(&place.url(true, DATA), None).await?;
    outputs.retain(|file| !live.contains(&format!("{DATA}/{}", file.path)));
    let merged = newest.present_sources().filter(|source| source.is_merged && !source.is_deleted);
    let sizes = outputs.iter().map(|file| file.size).chain(merged.map(|source| source.size));
    Ok(History {
        snapshots: numbers.len() as u64,
        manifests: 1,
        retained: sizes.fold(Amount::default(), Amount::with),
        // Merged sources go only on request, so they are no sign that expiry is missing.
        retained_since_ms: found.oldest_ms.filter(|_| !outputs.is_empty()),
        ..found
    })
}
