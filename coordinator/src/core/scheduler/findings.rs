//! Keeps in a table's record what its checks and purges have found, whether a policy or a person asked for them.

use sinter_common::JobId;
use sinter_common::units::counted;
use sinter_proto::job_request::Stage;
use sinter_proto::{DamageRecord, PurgeRecord, Receipt, TableRecord, Verification, VerifyRequest};

use super::Scheduler;

/// This limits the size of a table's record.
const MOST_SUSPECTS: usize = 100;

fn note_damage(record: &mut TableRecord, request: &VerifyRequest, is_deep: bool, found: &Verification) {
    let damaged = || found.findings.iter().filter(|finding| !finding.is_mended);
    // Only a check that has decoded a damaged file again can tell that it is sound now.
    let has_read_all = is_deep && request.filter.is_none() && request.max_bytes.is_none();
    let mut earlier = record.damage.take().filter(|_| !has_read_all).unwrap_or_default();
    earlier.paths.retain(|path| {
        !request.suspects.contains(path) && found.findings.iter().all(|own| own.path != *path)
    });
    let summary = damaged().next().map_or(earlier.summary, |first| {
        format!(
            "it has {}, such as {}: {}",
            counted(found.damaged_files, "damaged file"),
            first.path,
            first.detail
        )
    });
    let paths =
        Vec::from_iter(damaged().map(|own| own.path.clone()).chain(earlier.paths).take(MOST_SUSPECTS));
    record.damage = (!paths.is_empty()).then_some(DamageRecord { summary, paths });
    if request.max_bytes.is_some() && request.start == record.verify_start {
        record.verify_start = found.next_start;
    }
}

fn note_purge(record: &mut TableRecord, receipt: &Receipt, now_ms: i64) {
    let known_ms = record.purge.as_ref().map(|purge| purge.erased_before_ms);
    let last_ms = receipt.holders.iter().filter_map(|holder| holder.until_ms).max();
    record.purge = Some(PurgeRecord {
        erased_before_ms: receipt.erased_before_ms.max(known_ms).unwrap_or(now_ms),
        lasting_hold: receipt
            .holders
            .iter()
            .find(|holder| holder.until_ms.is_none())
            .map(|holder| holder.reason.clone()),
        held_for_ms: last_ms.map_or(0, |last_ms| last_ms.saturating_sub(now_ms).max(0) as u64),
    });
}

impl Scheduler {
    pub(super) fn record_findings(&mut self, now_ms: u64, id: JobId) {
        let record = &self.records[&id];
        let Some(status) = record.status.as_ref().filter(|status| status.state().is_success()) else {
            return;
        };
        let (key, request) = (record.table_key.clone(), status.request.clone().unwrap_or_default());
        let receipt = status.upkeep.as_ref().and_then(|report| report.receipt.clone());
        match (request.stage, status.verification.clone(), receipt) {
            _ if request.table.is_some_and(|table| table.branch.is_some()) => {}
            (Some(Stage::Verify(own)), Some(found), _) => {
                note_damage(self.edit_table(&key), &own, own.deep, &found)
            }
            (Some(Stage::Repair(own)), Some(found), _) => {
                note_damage(self.edit_table(&key), &own, true, &found)
            }
            (_, _, Some(receipt)) => note_purge(self.edit_table(&key), &receipt, now_ms as i64),
            _ => {}
        }
    }
}
