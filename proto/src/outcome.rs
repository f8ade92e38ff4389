//! Works out how a job has ended and what it has achieved, or what a dry run would.

use crate::*;

pub const EXIT_DONE: u8 = 0;
/// The job failed, or the table is damaged.
pub const EXIT_FAILED: u8 = 1;
pub const EXIT_USAGE: u8 = 2;
/// The job has left a part of its work undone.
pub const EXIT_PARTIAL: u8 = 3;

impl std::ops::AddAssign for Savings {
    fn add_assign(&mut self, other: Self) {
        self.jobs += other.jobs;
        self.files_removed += other.files_removed;
        self.bytes_rewritten += other.bytes_rewritten;
        self.bytes_freed += other.bytes_freed;
        self.rows_dropped += other.rows_dropped;
    }
}

impl std::iter::Sum for Savings {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |mut sum, own| {
            sum += own;
            sum
        })
    }
}

impl JobStatus {
    pub fn savings(&self) -> Savings {
        let (tally, report) =
            (self.tally.clone().unwrap_or_default(), self.upkeep.clone().unwrap_or_default());
        let delete_files = |totals: Option<Totals>| Some(totals?.delete_files);
        let before = delete_files(self.plan.as_ref().and_then(|plan| plan.before));
        let after = delete_files(tally.commits.last().and_then(|commit| commit.after));
        // Writers may have added delete files meanwhile, so this can be too low.
        let applied = before.zip(after).map_or(0, |(before, after)| before.saturating_sub(after));
        let has_committed = !tally.commits.is_empty();
        Savings {
            jobs: u64::from(has_committed || report.has_work),
            files_removed: (tally.files_in + applied + report.files_removed) as i64
                - (tally.files_out + report.files_restored) as i64,
            bytes_rewritten: tally.bytes_in,
            bytes_freed: report.total_deleted().bytes,
            rows_dropped: tally.dropped.unwrap_or_default().rows,
        }
    }

    /// Returns the code with which the job's command exits, once the job has ended.
    pub fn exit_code(&self) -> Option<u8> {
        let mut holders =
            self.upkeep.iter().flat_map(|report| &report.receipt).flat_map(|receipt| &receipt.holders);
        // The job gave up on some groups, left old rows, or met a hold that only a person can end.
        let is_partial = self.tally.as_ref().is_some_and(|tally| !tally.given_up.is_empty())
            || self.plan.as_ref().is_some_and(|plan| plan.unfinished.is_some())
            || holders.any(|holder| holder.until_ms.is_none());
        let has_damage = self.verification.as_ref().is_some_and(|found| found.damaged_files > 0);
        self.state().is_final().then(|| match &self.error {
            Some(fault) if fault.is_usage => EXIT_USAGE,
            _ if has_damage || !self.state().is_success() => EXIT_FAILED,
            _ if is_partial => EXIT_PARTIAL,
            _ => EXIT_DONE,
        })
    }

    /// Whether the job has ended well without changing anything or finding any damage.
    pub fn did_nothing(&self) -> bool {
        self.exit_code() == Some(EXIT_DONE) && self.savings().jobs == 0
    }
}

impl Preview {
    /// A plan does not tell how many files it would leave, so `files_removed` is zero.
    pub fn savings(&self) -> Savings {
        let (report, ages) = (self.upkeep.as_ref(), self.plan.as_ref().and_then(|plan| plan.ages.as_ref()));
        let rows_dropped = ages.and_then(|ages| ages.expired).unwrap_or_default().rows;
        let may_drop =
            rows_dropped > 0 || ages.and_then(|ages| ages.undecided).is_some_and(|own| own.files > 0);
        Savings {
            jobs: u64::from(!self.groups.is_empty() || may_drop || report.is_some_and(|own| own.has_work)),
            files_removed: 0,
            bytes_rewritten: self.groups.iter().map(|group| group.data_bytes).sum(),
            bytes_freed: report.map_or(0, |report| report.total_deleted().bytes),
            rows_dropped,
        }
    }
}
