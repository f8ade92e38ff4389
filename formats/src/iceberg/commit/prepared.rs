//! A staged snapshot, bound to the metadata that it was checked against.

use async_trait::async_trait;

use super::settle;
use crate::iceberg::IcebergTable;
use crate::iceberg::catalog::{Loaded, Update};
use crate::{CommitOutcome, Intent, Prepared, Settlement, Totals};

pub(crate) struct IcebergPrepared {
    pub(super) table: IcebergTable,
    pub(super) base: Loaded,
    pub(super) update: Update,
    /// Its manifests and their list.
    pub(super) written: Vec<String>,
    pub(super) outputs: Vec<String>,
    pub(super) totals: Totals,
}

#[async_trait]
impl Prepared for IcebergPrepared {
    fn intent(&self) -> Intent {
        Intent {
            snapshot: self.update.snapshot_id(),
            sequence: self.update.snapshot["sequence-number"].as_i64().unwrap_or(0),
            parent: self.update.parent(),
            base_version: self.base.version.clone(),
            outputs: self.outputs.clone(),
        }
    }

    fn totals(&self) -> Totals {
        self.totals
    }

    async fn commit(&self) -> CommitOutcome {
        let outcome = self.table.0.catalog.commit(&self.base, &self.update).await;
        if !matches!(outcome, CommitOutcome::Lost | CommitOutcome::Rejected(_)) {
            return outcome;
        }
        // A proxy that retries can turn a success into a refusal, and believing that would get
        // live files deleted.
        match settle(&self.table, &self.intent()).await {
            Ok(Settlement::Committed) => CommitOutcome::Committed,
            Ok(_) => outcome,
            Err(error) => CommitOutcome::Unknown(error),
        }
    }

    async fn discard(&self) {
        let shared = &self.table.0;
        for path in self.written.iter().chain(&shared.catalog.staged_file(&self.base, &self.update)) {
            shared.storage.discard(path).await;
        }
    }
}
