//! Finds out from a table's history what became of a commit whose answer was lost.

use std::collections::HashSet;

use sinter_common::Result;

use crate::iceberg::IcebergTable;
use crate::iceberg::catalog::Loaded;
use crate::iceberg::head::IcebergHead;
use crate::{Intent, Settlement};

pub(crate) async fn settle(table: &IcebergTable, intent: &Intent) -> Result<Settlement> {
    let loaded = table.load().await?;
    if let Some(settlement) = by_history(&loaded, &table.0.branch, intent)? {
        return Ok(settlement);
    }
    let outputs: HashSet<&str> = intent.outputs.iter().map(String::as_str).collect();
    let head = IcebergHead::new(table.clone(), loaded).await?;
    let is_live = head.live.data().any(|entry| outputs.contains(&entry.file.path[..]));
    let is_listed =
        head.manifests.iter().any(|manifest| manifest.listed.added_snapshot_id == Some(intent.snapshot));
    Ok(if is_live || is_listed { Settlement::Committed } else { Settlement::Unknowable })
}

/// `None` if the snapshots that would tell are gone.
pub(crate) fn by_history(loaded: &Loaded, branch: &str, intent: &Intent) -> Result<Option<Settlement>> {
    let metadata = &loaded.metadata;
    if metadata.snapshot(intent.snapshot).is_some() {
        return Ok(Some(Settlement::Committed));
    }
    let tip = metadata.tip(branch)?;
    if tip.map(|tip| tip.id) == intent.parent {
        // A change of properties, or a commit to another branch, can also take the commit's place.
        let is_number_taken =
            metadata.version > 1 && metadata.number("last-sequence-number") >= intent.sequence;
        let is_superseded = loaded.version != intent.base_version || is_number_taken;
        return Ok(Some(if is_superseded { Settlement::Lost } else { Settlement::Pending }));
    }
    // Only another commit as the base's successor proves that this one failed.
    Ok(metadata.ancestry(tip).any(|snapshot| snapshot.parent == intent.parent).then_some(Settlement::Lost))
}
