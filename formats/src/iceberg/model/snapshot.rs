//! A snapshot, and what its summary says of the commit that made it.

use serde::Deserialize;
use serde_json::Value as Json;
use sinter_common::{Error, Result};

/// The key under which a summary has the size that its job aimed for.
pub(crate) const TARGET_SIZE: &str = "sinter.target-size";
pub(crate) const JOB_ID: &str = "sinter.job-id";
pub(crate) const FINGERPRINT: &str = "sinter.proof.fingerprint";
/// A summary has this key if its commit moved files to another partition spec.
pub(crate) const REPARTITIONED: &str = "sinter.repartitioned";
pub(crate) const ROLLED_BACK: &str = "sinter.rolled-back";
pub(crate) const REPAIRED: &str = "sinter.repaired";
/// A summary has this key if rows left the table or came back to it, which no other commit of Sinter's causes.
pub(crate) const CHANGES_ROWS: &str = "sinter.changes-rows";
/// The key under which the header of a manifest list has the origins of a compaction's outputs.
pub(crate) const ORIGINS: &str = "sinter.origins";

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct Snapshot {
    #[serde(rename = "snapshot-id")]
    pub(crate) id: i64,
    #[serde(rename = "parent-snapshot-id")]
    pub(crate) parent: Option<i64>,
    #[serde(default)]
    pub(crate) sequence_number: i64,
    pub(crate) timestamp_ms: i64,
    pub(crate) manifest_list: Option<String>,
    /// The earliest tables of format version 1 have these paths instead of a list.
    pub(crate) manifests: Option<Vec<String>>,
    #[serde(default)]
    pub(crate) summary: Json,
    pub(crate) key_id: Option<Json>,
}

impl Snapshot {
    /// Returns a counter of the summary, such as `total-data-files`, or zero if it is absent.
    pub(crate) fn count(&self, counter: &str) -> u64 {
        self.summary[counter].as_str().and_then(|count| count.parse().ok()).unwrap_or(0)
    }

    /// Returns `None` if the snapshot has [`Snapshot::manifests`] instead of a list.
    pub(crate) fn list_path(&self) -> Result<Option<&str>> {
        match (&self.manifest_list, &self.manifests) {
            _ if self.key_id.is_some() => Err(encrypted()),
            (None, None) => Err(Error::invalid(format!(
                "snapshot {} names neither a manifest list nor manifests",
                self.id
            ))
            .remedy("restore the table's metadata file from a copy")),
            (path, _) => Ok(path.as_deref()),
        }
    }

    pub(crate) fn is_sinters(&self) -> bool {
        self.summary[JOB_ID].is_string()
    }

    pub(crate) fn has(&self, counter: &str) -> bool {
        self.summary[counter].as_str().is_some_and(|count| count != "0")
    }

    pub(crate) fn added_files(&self) -> u64 {
        self.count("added-data-files").saturating_add(self.count("added-delete-files"))
    }

    pub(crate) fn removed_files(&self) -> u64 {
        self.count("deleted-data-files").saturating_add(self.count("removed-delete-files"))
    }

    /// Checks whether the snapshot changed no row.
    pub(crate) fn is_rewrite(&self) -> bool {
        self.summary["operation"] == "replace" || (self.is_sinters() && !self.has(CHANGES_ROWS))
    }

    /// Checks whether the snapshot depended on files that were there before it. A stream of upserts does not,
    /// because its position deletes name only the files that it adds.
    pub(crate) fn is_row_change(&self) -> bool {
        let has_read = self.has("added-position-deletes") || self.has("deleted-data-files");
        has_read && !self.is_rewrite() && !self.is_sinters() && !self.has("added-equality-deletes")
    }
}
pub(crate) fn encrypted() -> Error {
    Error::unsupported("the table's manifests are encrypted, which Sinter does not support")
}
