//! The order of durable writes, and what may be deleted.
//!
//! A lease in etcd is not a lock: a deposed leader can still reach the store and the catalog. What it
//! cannot do is write to etcd. So a table is safe as long as these five rules hold, and the types in
//! this file are the only way to get the effects that the rules are about.
//!
//! 1. A decision is stored before its effects run, and before any call that led to it is answered.
//! 2. A commit is sent only once its intent is stored. A new leader settles that intent first.
//! 3. An attempt's files are deleted only once it is stored as dead, which is final. An attempt that a
//!    stored intent names cannot become dead.
//! 4. A commit's own metadata is deleted only once the commit can never land.
//! 5. A job whose commit is in doubt keeps its marker and its reservation.

use std::sync::Arc;

use sinter_common::{JobId, Result};
use sinter_formats::Failed;
use sinter_proto::{AttemptRecord, AttemptState, Ending, Intent, IntentRecord, JobState, ProgressRecord};

use super::{Effect, Write};

/// Rule 1: the writes and effects that have come up since the last batch.
#[must_use]
pub struct Batch {
    writes: Vec<Write>,
    effects: Vec<(JobId, Effect)>,
}

impl Batch {
    pub(super) fn new(writes: Vec<Write>, effects: Vec<(JobId, Effect)>) -> Self {
        Self { writes, effects }
    }

    /// Hands the writes to `store`, and gives out the effects only if that succeeds. `store` must keep
    /// their order, and must fail once another leader has been elected.
    pub async fn store<F>(self, store: impl FnOnce(Vec<Write>) -> F) -> Result<Vec<(JobId, Effect)>>
    where
        F: Future<Output = Result<()>>,
    {
        store(self.writes).await?;
        Ok(self.effects)
    }
}

/// Rule 2: an intent that the job's journal names. Only such an intent can be sent.
#[derive(Clone, Debug)]
pub struct RecordedIntent(Arc<Intent>);

impl RecordedIntent {
    /// `file` must already hold the intent in the work folder. `units` are in ascending order.
    pub(super) fn record(
        progress: &mut ProgressRecord,
        intent: Arc<Intent>,
        file: String,
        units: Vec<u32>,
    ) -> Self {
        progress.intent = Some(IntentRecord { file, snapshot: intent.snapshot, units });
        Self(intent)
    }

    /// Returns the intent that an earlier leader recorded, if `intent` is that one.
    pub(super) fn restore(progress: &ProgressRecord, intent: Intent) -> Option<Self> {
        (progress.intent.as_ref()?.snapshot == intent.snapshot).then(|| Self(Arc::new(intent)))
    }

    pub fn intent(&self) -> &Intent {
        &self.0
    }
}

/// Rule 3: whether an attempt may go into the state `next`.
pub(super) fn may_change(attempt: &AttemptRecord, next: AttemptState, progress: &ProgressRecord) -> bool {
    let intent = progress.intent.as_ref();
    let is_in_commit = intent.is_some_and(|intent| intent.units.binary_search(&attempt.unit).is_ok());
    match attempt.state() {
        AttemptState::Running => next != AttemptState::Committed,
        AttemptState::Revoked | AttemptState::Dead => next == AttemptState::Dead,
        AttemptState::Accepted if is_in_commit => next == AttemptState::Committed,
        AttemptState::Accepted => next == AttemptState::Dead,
        AttemptState::Committed => false,
    }
}

/// Rule 3: files that no commit names, and that none ever will.
#[derive(Debug, Default)]
pub struct Garbage {
    folders: Vec<String>,
    files: Vec<String>,
}

impl Garbage {
    /// Takes the folders of dead attempts, and the outputs that a landed commit did not use.
    pub(super) fn of<'a>(attempts: impl IntoIterator<Item = &'a AttemptRecord>) -> Self {
        let mut garbage = Self::default();
        for attempt in attempts.into_iter().filter(|attempt| !attempt.writes_nothing) {
            match attempt.state() {
                AttemptState::Dead => garbage.folders.push(attempt.prefix.clone()),
                AttemptState::Committed => {
                    garbage
                        .files
                        .extend(attempt.unused.iter().map(|name| format!("{}{name}", attempt.prefix)));
                }
                AttemptState::Running | AttemptState::Revoked | AttemptState::Accepted => {}
            }
        }
        garbage
    }

    pub fn folders(&self) -> &[String] {
        &self.folders
    }

    pub fn files(&self) -> &[String] {
        &self.files
    }
}

/// Rule 4: takes a failed commit out of the journal, and returns the effect that deletes its metadata.
pub(super) fn discard_intent(progress: &mut ProgressRecord, failed: Failed<RecordedIntent>) -> Effect {
    progress.intent = None;
    Effect::DiscardIntent(failed)
}

/// Rule 5: whether a job that ends in this way may remove its marker and its reservation.
pub(super) fn may_release(ending: &Ending) -> bool {
    ending.state() != JobState::InDoubt
}
