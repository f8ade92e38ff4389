//! What a finished job has to tell.

use serde::Serialize;
use sinter_common::JobId;
use sinter_formats::{Skipped, Totals};

use crate::job::{Outcome, Tally};

/// A job from before to after.
#[derive(Clone, Debug)]
pub struct Summary {
    /// The job.
    pub job: JobId,
    /// How it ended.
    pub outcome: Outcome,
    /// The snapshot that the commit followed, or else the one that was planned from.
    pub snapshot_before: Option<i64>,
    /// What was live when the job was planned.
    pub before: Totals,
    /// What is live after the commit, other writers' files included. Without one, as before.
    pub after: Totals,
    /// How its groups fared.
    pub groups: GroupCounts,
    /// Its work.
    pub tally: Tally,
    /// The files that its plan left alone.
    pub skipped: Vec<Skipped>,
}

/// How a job's groups fared.
#[derive(Clone, Copy, Debug, Eq, PartialEq, Serialize)]
pub struct GroupCounts {
    /// In the first plan.
    pub planned: u64,
    /// In the commit.
    pub committed: u64,
    /// Times that one was planned again.
    pub replanned: u64,
}
