//! Writes a checkpoint of the newest version, so that readers can skip the commits before it.

use bytes::Bytes;
use serde_json::{Value as Json, json};
use sinter_common::{Error, Result};
use sinter_proto::MaintenanceReport;

use crate::delta::kernel;
use crate::delta::log::{DeltaLog, LAST_CHECKPOINT};
use crate::delta::protocol::{Metadata, TableState};
use crate::maintenance::MaintenanceRun;

pub(super) async fn write(log: &DeltaLog, run: &MaintenanceRun) -> Result<MaintenanceReport> {
    let state = log.newest_whole().await?;
    state.check_supported()?;
    let version = state.version;
    let report = MaintenanceReport { snapshot_before: Some(version), ..MaintenanceReport::default() };
    if version == 0 || state.checkpoint == Some(version) {
        return Ok(report);
    }
    let is_written = run.is_dry_run || store(log, run, &state, None).await?;
    Ok(MaintenanceReport {
        has_work: is_written,
        checkpoint: is_written.then(|| path(log, version)),
        ..report
    })
}

pub(super) fn path(log: &DeltaLog, version: i64) -> String {
    format!("{}/{version:020}.checkpoint.parquet", log.commits.folder)
}

/// Hadoop keeps a checksum beside each local file, and would take new content for damage.
async fn replace(log: &DeltaLog, path: &str, content: Bytes) -> Result<()> {
    let (storage, (folder, name)) = (&log.commits.storage, path.rsplit_once('/').unwrap_or_default());
    if storage.locate(path)?.local_path().is_some() {
        storage.discard(&format!("{folder}/.{name}.crc")).await;
    }
    storage.replace(path, content).await
}

/// Writes the checkpoint of a state, and returns `false` if another writer was first. With `tombstones_since_ms`, it
/// leaves older tombstones out, and replaces an existing checkpoint.
pub(super) async fn store(
    log: &DeltaLog,
    run: &MaintenanceRun,
    state: &TableState,
    tombstones_since_ms: Option<i64>,
) -> Result<bool> {
    let (storage, version, path) = (&log.commits.storage, state.version, path(log, state.version));
    let checkpoint = kernel::checkpoint(storage, state, tombstones_since_ms).await?;
    if checkpoint.adds != state.held().count() {
        return Err(Error::proof(
            "the log removes a file under another spelling of its path, so a checkpoint would bring it back; write one \
             with the engine that wrote the table",
        ));
    }
    run.check_may_continue()?;
    if !storage.create(&path, checkpoint.content.clone()).await? {
        if tombstones_since_ms.is_none() {
            return Ok(false);
        }
        replace(log, &path, checkpoint.content.clone()).await?;
    }
    let fault = match kernel::load(storage, &state.root, Some(version)).await {
        Ok(stored) if is_same(&stored, state) => None,
        Ok(_) => Some("its files or settings differ".to_owned()),
        Err(error) if error.is_retryable() => return Err(error),
        Err(error) => Some(error.to_string()),
    };
    // Another writer may have replaced the file with its own checkpoint, which must not be deleted.
    if let Some(cause) = fault
        && storage.get(&path).await? == checkpoint.content
    {
        storage.discard(&path).await;
        return Err(Error::proof(format!(
            "the checkpoint {path} did not read back, and was removed: {cause}"
        )));
    }
    let pointer = format!("{}/{LAST_CHECKPOINT}", log.commits.folder);
    let last = storage.get(&pointer).await.ok().and_then(|last| serde_json::from_slice::<Json>(&last).ok());
    if last.and_then(|last| last["version"].as_i64()) <= Some(version) {
        let (size, bytes) = (checkpoint.actions, checkpoint.content.len());
        let last =
            json!({"version": version, "size": size, "sizeInBytes": bytes, "numOfAddFiles": checkpoint.adds});
        replace(log, &pointer, last.to_string().into()).await?;
    }
    Ok(true)
}

fn is_same(stored: &TableState, replayed: &TableState) -> bool {
    fn files(state: &TableState) -> impl Iterator<Item = impl PartialEq> {
        state.held().map(|(path, add)| {
            let values: Vec<_> = add.partition_values.iter().filter(|(_, value)| value.is_some()).collect();
            (path, add.size, values, &add.deletion_vector, add.base_row_id, add.default_row_commit_version)
        })
    }
    fn settings(TableState { protocol, metadata, highest_row_id, .. }: &TableState) -> impl PartialEq {
        let Metadata { schema_string, partition_columns, configuration, .. } = metadata;
        (protocol, schema_string, partition_columns, configuration, highest_row_id)
    }
    settings(stored) == settings(replayed) && files(stored).eq(files(replayed))
}
