//! What the core asks of the shell, and what the shell answers.

use std::collections::BTreeMap;
use std::sync::Arc;

use sinter_common::{AttemptId, Error, GroupId, JobId, PackedGroup, Properties, Rewrite};
use sinter_formats::{CommitOutcome, Conflict, Failed, Rewritten, Settlement};
use sinter_proto::{
    Examined, Finding, Findings, Intent, JobRecord, JournalEntry, MaintenanceReport, Pass, PlanRecord,
    Report, Rules, TableRecord,
};

use super::{Garbage, Journal, RecordedIntent};

/// A change of the stored state.
#[derive(Clone, Debug)]
pub enum Write {
    Job(JobId, Box<JobRecord>),
    /// Adds the entry with this number to a job's journal.
    Entry(JobId, u64, Box<JournalEntry>),
    DropJournal(JobId),
    DropJob(JobId),
    Table(Box<TableRecord>),
}

/// A job's effects are carried out in order, and each only after the state that led to it is stored.
#[derive(Debug)]
pub enum Effect {
    /// Freeze a snapshot, and store its groups.
    Plan,
    /// Plan the pass that follows a finished one, and store its groups.
    PlanNextPass(Pass, Box<Findings>),
    /// Run a maintenance stage from start to end.
    Maintain,
    /// Run the second half of a purge.
    Purge(Rewritten),
    /// Add what workers have examined to these findings.
    Assess(Vec<Examined>, Box<Findings>),
    /// Read the files that a journal points to, and check the journal against the table's history.
    Resume(Arc<Journal>),
    /// Wait for up to this many milliseconds.
    Sleep(u64),
    /// Load the head, check these rewrites against it, prepare a commit of them and these edits, and store its intent.
    Prepare(Vec<Rewrite>, Vec<Finding>),
    /// Plan these groups again from the head, and store the new ones.
    Replan(Vec<(GroupId, Arc<PackedGroup>)>, Rules),
    Send(RecordedIntent),
    /// Look for this commit in the table's history.
    Settle(RecordedIntent),
    /// Delete the metadata of a commit that can never land.
    DiscardIntent(Failed<RecordedIntent>),
    /// Bring the files that readers use in place of the newest commit up to date.
    UpdateViews,
    /// Delete the folder of an attempt that has just failed or been dropped.
    DiscardFolder(Garbage),
    /// Delete all that the job wrote and no commit names. With `release`, also remove the job's marker
    /// and reservation.
    Sweep {
        garbage: Garbage,
        release: bool,
    },
    /// Cancel the job's token. Only this effect overtakes the job's other effects.
    Interrupt,
    /// The job has ended, so delete its groups, reports and intents. `release` is as in `Sweep`.
    Close {
        release: bool,
    },
    /// The job is forgotten, so delete its part of the work folder.
    Forget,
}

/// The answer to an [`Effect`]. Each `String` names the file in the work folder that holds the value.
#[derive(Debug)]
pub enum Event {
    Planned(Box<PlanRecord>, Vec<StoredGroup>),
    /// The table's settings switch the stage off, so nothing was done.
    StageOff,
    Maintained(Box<MaintenanceReport>),
    Resumed(JobFiles),
    Assessed(Box<Findings>),
    /// A commit is ready, on a head that no group conflicts with.
    Prepared(Arc<Intent>, String),
    /// These groups do not fit the head.
    Conflicts(Vec<Conflict>),
    /// The commit would change nothing.
    Needless,
    /// For each group that was in conflict, these groups take its place.
    Replanned(Vec<(GroupId, Vec<StoredGroup>)>),
    /// The views are at these paths, by kind.
    ViewsUpdated(Properties),
    /// An effect other than `Send`, `Settle` and `Sweep` could not be carried out.
    Failed(Error),
    Sent(CommitOutcome),
    /// What the history says of the commit, if it could be read.
    Settled(Result<Settlement, Error>),
    Swept,
}

/// A planned group, and its place in the work folder.
#[derive(Debug)]
pub struct StoredGroup {
    pub group: PackedGroup,
    pub file: String,
    pub index: u32,
}

/// The parts of a job that are too large for its journal, as a new leader reads them from the work folder.
#[derive(Debug, Default)]
pub struct JobFiles {
    pub groups: BTreeMap<GroupId, PackedGroup>,
    /// The reports of the accepted attempts.
    pub reports: BTreeMap<AttemptId, Report>,
    /// The intent of the commit in doubt.
    pub intent: Option<Intent>,
}
