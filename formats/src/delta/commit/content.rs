//! Encodes a commit. The actions of a very large one are kept compressed.

use serde::Serialize;
use serde_json::{Value as Json, json};
use sinter_common::units::MIB;
use sinter_common::{Error, Result};
use sinter_proto::{Intent, Totals};

use crate::api::Proposal;
use crate::delta::protocol::{
    Add, DomainMetadata, DvDescriptor, ROW_TRACKING_DOMAIN, RowTracking, StringMap, TableState,
};
use crate::shared::numbered_log::NumberedLog;
use crate::spill;

/// Compression starts when the actions take this much, or sooner under a small memory limit.
const MAX_PLAIN_BYTES: u64 = 32 * MIB;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
enum NewAction<'a> {
    CommitInfo(Json),
    DomainMetadata(DomainMetadata),
    Add(&'a Add),
    #[serde(rename_all = "camelCase")]
    Remove {
        path: &'a str,
        deletion_timestamp: i64,
        data_change: bool,
        extended_file_metadata: bool,
        partition_values: &'a StringMap,
        size: u64,
        /// The vector is part of the file's identity. A `remove` without it would leave the file live.
        #[serde(skip_serializing_if = "Option::is_none")]
        deletion_vector: Option<&'a DvDescriptor>,
        #[serde(skip_serializing_if = "Option::is_none")]
        base_row_id: Option<i64>,
        #[serde(skip_serializing_if = "Option::is_none")]
        default_row_commit_version: Option<i64>,
    },
}

/// The file actions of a commit.
pub(crate) struct CommitContent {
    now_ms: i64,
    /// The earlier actions, as Zstandard frames.
    compressed: Vec<u8>,
    plain: Vec<u8>,
}

fn write(action: &NewAction<'_>, lines: &mut Vec<u8>) -> Result<()> {
    serde_json::to_writer(&mut *lines, action).map_err(Error::internal)?;
    lines.push(b'\n');
    Ok(())
}

fn compress(lines: &[u8]) -> Result<Vec<u8>> {
    zstd::bulk::compress(lines, 1).map_err(Error::internal)
}

impl CommitContent {
    pub(crate) fn new(now_ms: i64) -> Self {
        Self { now_ms, compressed: Vec::new(), plain: Vec::new() }
    }

    pub(crate) fn remove(&mut self, add: &Add, data_change: bool) -> Result<()> {
        self.push(&NewAction::Remove {
            path: &add.path,
            deletion_timestamp: self.now_ms,
            data_change,
            extended_file_metadata: true,
            partition_values: &add.partition_values,
            size: add.size,
            deletion_vector: add.deletion_vector.as_ref(),
            base_row_id: add.base_row_id,
            default_row_commit_version: add.default_row_commit_version,
        })
    }

    pub(crate) fn add(&mut self, add: &Add) -> Result<()> {
        self.push(&NewAction::Add(add))
    }

    fn push(&mut self, action: &NewAction<'_>) -> Result<()> {
        write(action, &mut self.plain)?;
        if self.plain.len() as u64 > MAX_PLAIN_BYTES.min(spill::share() / 8) {
            self.compressed.extend(compress(&self.plain)?);
            self.plain.clear();
        }
        Ok(())
    }

    /// Returns the intent to commit after `state`. `info` is the part of `commitInfo` that describes the operation.
    pub(crate) fn into_intent(
        self,
        (log, state): (&NumberedLog, &TableState),
        proposal: Proposal<'_>,
        mut info: Json,
        highest_row_id: Option<i64>,
        after: Totals,
    ) -> Result<Intent> {
        let Self { now_ms, compressed, plain } = self;
        info["timestamp"] = now_ms.into();
        info["readVersion"] = state.version.into();
        info["isolationLevel"] =
            if proposal.loses_rows() { "Serializable" } else { "SnapshotIsolation" }.into();
        info["isBlindAppend"] = false.into();
        info["engineInfo"] = concat!("sinter/", env!("CARGO_PKG_VERSION")).into();
        if state.has_in_commit_timestamps()? {
            let after_previous =
                state.in_commit_timestamp.map_or(now_ms, |previous| previous.saturating_add(1));
            info["inCommitTimestamp"] = now_ms.max(after_previous).into();
        }
        if state.keeps_row_ids()? {
            info["tags"] = json!({"delta.rowTracking.preserved": "true"});
        }
        let mut start = Vec::new();
        write(&NewAction::CommitInfo(info), &mut start)?;
        if let Some(row_id_high_water_mark) = highest_row_id {
            let configuration = json!(RowTracking { row_id_high_water_mark }).to_string();
            let domain = ROW_TRACKING_DOMAIN.to_owned();
            write(
                &NewAction::DomainMetadata(DomainMetadata { domain, configuration, removed: false }),
                &mut start,
            )?;
        }
        let is_compressed = !compressed.is_empty();
        let content = if is_compressed {
            [compress(&start)?, compressed, compress(&plain)?].concat()
        } else {
            [start, plain].concat()
        };
        Ok(Intent {
            is_compressed,
            ..log.intent((Some(state.version), state.etag.clone()), proposal, content, after)
        })
    }
}
