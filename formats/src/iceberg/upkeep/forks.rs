//! Finds a second history in a table's folder, as when it is registered in another catalog and written there.
//!
//! A commit that failed leaves a metadata file too, but none is ever built on that one.

use std::collections::HashMap;

use sinter_common::storage::Storage;
use sinter_common::{ErrorKind, Result};

use crate::iceberg::catalog::Loaded;
use crate::iceberg::is_metadata_file;
use crate::iceberg::model::Metadata;
use crate::upkeep::Sweep;

fn name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// Of `00012-<uuid>.metadata.json` or `v12.metadata.json`.
fn number(path: &str) -> Option<u64> {
    name(path).trim_start_matches('v').split(['-', '.']).next()?.parse().ok()
}

/// `paths` must have been listed before the table was loaded.
pub(super) async fn check(storage: &Storage, loaded: &Loaded, paths: Vec<String>) -> Result<()> {
    let known: Vec<_> = loaded.files().collect();
    let Some(oldest) = known.iter().filter_map(|path| number(path)).min().filter(|_| loaded.file.is_some())
    else {
        return Ok(());
    };
    let is_stray = |path: &&String| {
        is_metadata_file(path)
            && number(path) >= Some(oldest)
            && !known.iter().any(|own| name(own) == name(path))
    };
    let strays: HashMap<_, _> = paths.iter().filter(is_stray).map(|path| (name(path), path)).collect();
    let mut newest_first = Vec::from_iter(strays.values());
    newest_first.sort_by_key(|path| std::cmp::Reverse(number(path)));
    for path in newest_first {
        let json = match storage.get(path).await {
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            bytes => Metadata::json_of(&bytes?).unwrap_or_default(),
        };
        let parent = json["metadata-log"].as_array().and_then(|log| log.last()?["metadata-file"].as_str());
        let is_twin = json["table-uuid"].as_str() == loaded.metadata.uuid();
        if is_twin && parent.is_some_and(|parent| strays.contains_key(name(parent))) {
            let how = format!(
                "{path} ends a history that this catalog does not know, so another has the table too"
            );
            return Err(Sweep::shared(&loaded.metadata.location, how));
        }
    }
    Ok(())
}
