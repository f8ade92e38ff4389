//! The next metadata file, for catalogs whose clients write it themselves.

use std::io::Write;

use bytes::Bytes;
use serde_json::{Value as Json, json};
use sinter_common::storage::Storage;
use sinter_common::{Error, Result, flag};

use super::{Loaded, Update};
use crate::iceberg::model::{MAIN, Metadata};
use crate::iceberg::properties::number;

pub(super) struct NextMetadata {
    /// The same for the same base and update, so that a repeated write knows its own file.
    pub(super) content: Bytes,
    /// Files that fell off the metadata log, if the table asks for them to be deleted.
    obsolete: Vec<String>,
}

fn is_gzipped(metadata: &Metadata) -> bool {
    metadata
        .properties
        .get("write.metadata.compression-codec")
        .is_some_and(|codec| codec.eq_ignore_ascii_case("gzip"))
}

/// How the name of the next metadata file ends.
pub(super) fn extension(metadata: &Metadata) -> &'static str {
    if is_gzipped(metadata) { ".gz.metadata.json" } else { ".metadata.json" }
}

fn push(json: &mut Json, key: &str, item: Json) {
    match json[key].as_array_mut() {
        Some(items) => items.push(item),
        None => json[key] = json!([item]),
    }
}

impl NextMetadata {
    pub(super) fn new(base: &Loaded, update: &Update) -> Result<Self> {
        let (metadata, snapshot) = (&base.metadata, &update.snapshot);
        let mut json = metadata.json.clone();
        push(&mut json, "snapshots", snapshot.clone());
        json["refs"][&update.branch] = update.reference(metadata);
        json["last-updated-ms"] = snapshot["timestamp-ms"].clone();
        if update.branch == MAIN {
            json["current-snapshot-id"] = update.snapshot_id().into();
            push(
                &mut json,
                "snapshot-log",
                json!({"timestamp-ms": snapshot["timestamp-ms"], "snapshot-id": update.snapshot_id()}),
            );
        }
        if let Some(sequence) = snapshot.get("sequence-number") {
            json["last-sequence-number"] = sequence.clone();
        }
        if let Some(rows) = snapshot["added-rows"].as_i64() {
            json["next-row-id"] = (metadata.number("next-row-id") + rows).into();
        }

        push(
            &mut json,
            "metadata-log",
            json!({"timestamp-ms": metadata.number("last-updated-ms"), "metadata-file": base.version}),
        );
        let kept = number(&metadata.properties, "write.metadata.previous-versions-max")?
            .unwrap_or(100_i64)
            .max(1) as usize;
        let dropped = json["metadata-log"]
            .as_array_mut()
            .into_iter()
            .flat_map(|log| log.drain(..log.len().saturating_sub(kept)));
        let mut obsolete: Vec<_> =
            dropped.filter_map(|entry| entry["metadata-file"].as_str().map(str::to_owned)).collect();
        if flag(&metadata.properties, "write.metadata.delete-after-commit.enabled")? != Some(true) {
            obsolete.clear();
        }

        let mut content = json.to_string().into_bytes();
        if is_gzipped(metadata) {
            let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
            content = encoder.write_all(&content).and_then(|()| encoder.finish()).map_err(Error::invalid)?;
        }
        Ok(Self { content: content.into(), obsolete })
    }

    /// Call it once the commit has landed.
    pub(super) async fn delete_obsolete(&self, storage: &Storage) {
        for path in &self.obsolete {
            storage.discard(path).await;
        }
    }
}
