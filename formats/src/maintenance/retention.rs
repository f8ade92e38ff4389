//! Decides how old a snapshot or a file must be before it may be deleted.

use std::time::Duration;

use sinter_common::units::format_duration;
use sinter_common::{Error, Result};
use sinter_proto::upkeep_request::OlderThan;

use super::MaintenanceRun;

const HOUR_MS: i64 = 3_600_000;
pub(crate) const DAY_MS: i64 = 24 * HOUR_MS;
/// Nothing younger is deleted, however short the rollback window, except with `--allow-recent`.
pub const MIN_AGE_MS: u64 = DAY_MS as u64;
/// For how long a compaction can be rolled back, unless the operator says otherwise.
pub const ROLLBACK_WINDOW_MS: u64 = 3 * DAY_MS as u64;

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Cutoff {
    /// What is older than this time may be deleted.
    pub(crate) ms: i64,
    /// Whatever was current at this time or later stays. `None` if `--allow-recent` has lifted that limit.
    pub(crate) keep_since_ms: Option<i64>,
}

impl Cutoff {
    /// Returns the time before which something must have been superseded to be deleted.
    pub(crate) fn superseded_ms(self) -> i64 {
        self.keep_since_ms.map_or(self.ms, |keep_since_ms| keep_since_ms.min(self.ms))
    }
}

fn signed(ms: u64) -> i64 {
    ms.min(i64::MAX as u64 / 4) as i64
}

impl MaintenanceRun {
    fn window_ms(&self) -> i64 {
        signed(self.request.rollback_window_ms.unwrap_or(ROLLBACK_WINDOW_MS)).max(DAY_MS)
    }

    /// Returns a dry run with the same ages that takes place at another time.
    pub(crate) fn at(&self, now_ms: i64) -> Self {
        let mut request = self.request.clone();
        if let Some(OlderThan::TimeMs(ms)) = request.older_than {
            request.older_than = Some(OlderThan::AgeMs(self.now_ms.saturating_sub(ms).max(0) as u64));
        }
        Self { now_ms, ..Self::new(self.job, request, true) }
    }

    /// Returns the cutoff for an age. Without `--allow-recent`, the age is raised to the window and the
    /// retention.
    pub(crate) fn cutoff_at(&self, age_ms: i64, retention_ms: i64) -> Cutoff {
        let least_ms = self.window_ms().max(retention_ms);
        if age_ms < least_ms && self.request.allow_recent {
            return Cutoff { ms: self.now_ms - age_ms.max(0), keep_since_ms: None };
        }
        Cutoff {
            ms: self.now_ms.saturating_sub(age_ms.max(least_ms)),
            keep_since_ms: Some(self.now_ms - self.window_ms() - HOUR_MS),
        }
    }

    /// Returns the cutoff for `--older-than`, or else for `usual_ms`. Refuses an `--older-than` that is too
    /// recent.
    pub(crate) fn cutoff(&self, usual_ms: i64, retention_ms: i64) -> Result<Cutoff> {
        let age_ms = match self.request.older_than {
            None => {
                return Ok(self.cutoff_at(self.request.default_age_ms.map_or(usual_ms, signed), retention_ms));
            }
            Some(OlderThan::AgeMs(ms)) => signed(ms),
            Some(OlderThan::TimeMs(ms)) => self.now_ms.saturating_sub(ms),
        };
        if age_ms < 0 {
            return Err(Error::usage("--older-than is in the future; a time without a zone is taken as UTC"));
        }
        let limits = [
            (MIN_AGE_MS as i64, "24 hours, within which queries and commits may be under way"),
            (self.window_ms(), "the rollback window"),
            (retention_ms, "the table's retention"),
        ];
        // The longest limit is the one to name, and the first of equal ones.
        let longest = limits.into_iter().rev().max_by_key(|(least_ms, _)| *least_ms);
        if let Some((least_ms, what)) = longest
            && age_ms < least_ms
            && !self.request.allow_recent
        {
            let least = format_duration(Duration::from_millis(least_ms as u64));
            let remedy = format!("give at least {least}, or pass --allow-recent");
            return Err(Error::usage(format!("the age is less than {what}; {remedy}")));
        }
        Ok(self.cutoff_at(age_ms, retention_ms))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use sinter_common::JobId;
    use sinter_proto::MaintenanceRequest;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn nothing_recent_goes_unless_it_is_allowed(
            age in prop::option::of(prop_oneof![0..9 * DAY_MS as u64, any::<u64>()]),
            window in prop::option::of(prop_oneof![0..9 * DAY_MS as u64, any::<u64>()]),
            usual in -1..9 * DAY_MS,
            retention in 0..9 * DAY_MS,
        ) {
            let older_than = age.map(OlderThan::AgeMs);
            let request = MaintenanceRequest { older_than, rollback_window_ms: window, ..MaintenanceRequest::default() };
            let run = MaintenanceRun::new(JobId(uuid::Uuid::nil()), request, true);
            let window = signed(window.unwrap_or(ROLLBACK_WINDOW_MS));
            match run.cutoff(usual, retention) {
                Ok(cutoff) => {
                    prop_assert!(run.now_ms - cutoff.ms >= DAY_MS.max(window).max(retention));
                    prop_assert!(run.now_ms - cutoff.superseded_ms() >= window + HOUR_MS);
                }
                Err(_) => prop_assert!(signed(age.unwrap()) < DAY_MS.max(window).max(retention)),
            }
        }
    }
}
