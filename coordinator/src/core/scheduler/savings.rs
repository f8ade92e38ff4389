//! Sums up what jobs have achieved on each of the last 30 days. The sums are stored, so they survive a failover.

use std::collections::BTreeMap;

use sinter_common::JobId;
use sinter_proto::{JobStatus, Savings};

use super::{ALL_TABLES, Scheduler};

const DAY_MS: u64 = 86_400_000;
const DAYS_KEPT: u64 = 30;

fn first_day(now_ms: u64) -> u64 {
    (now_ms / DAY_MS + 1).saturating_sub(DAYS_KEPT)
}

impl Scheduler {
    pub(super) fn record_savings(&mut self, now_ms: u64, id: JobId) {
        let savings = self.records[&id].status.as_ref().map(JobStatus::savings);
        let Some(savings) = savings.filter(|own| own.jobs > 0) else { return };
        let days = &mut self.edit_table(ALL_TABLES).savings;
        days.retain(|day, _| *day >= first_day(now_ms));
        *days.entry(now_ms / DAY_MS).or_default() += savings;
    }

    /// Returns each day's sums, by the day's number since the Unix epoch.
    pub(crate) fn savings(&self, now_ms: u64) -> BTreeMap<u64, Savings> {
        let of_day = |day| self.table(ALL_TABLES).and_then(|record| record.savings.get(&day).copied());
        (first_day(now_ms)..=now_ms / DAY_MS).map(|day| (day, of_day(day).unwrap_or_default())).collect()
    }
}
