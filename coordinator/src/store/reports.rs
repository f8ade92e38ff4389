//! Lets reports that arrive together share a file. One for each would take most of a busy leader's
//! time, and most of the next leader's to read.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use sinter_common::{AttemptId, Error, JobId, Result};
use sinter_proto::{Report, ReportList};
use uuid::Uuid;

use super::WorkFolder;

const LINGER: Duration = Duration::from_millis(20);

/// Gives the file's name once it is stored.
type Stored = Shared<BoxFuture<'static, Result<String>>>;

pub(crate) struct ReportWriter {
    work: WorkFolder,
    open: Arc<Mutex<BTreeMap<JobId, (ReportList, Stored)>>>,
}

impl ReportWriter {
    pub(crate) fn new(work: WorkFolder) -> Self {
        Self { work, open: Arc::default() }
    }

    /// Returns the file that holds it.
    pub(crate) fn store(&self, job: JobId, attempt: AttemptId, report: Report) -> Stored {
        let mut open = self.open.lock().unwrap_or_else(PoisonError::into_inner);
        let (list, stored) = open.entry(job).or_insert_with(|| {
            let (work, open) = (self.work.clone(), self.open.clone());
            let write = tokio::spawn(async move {
                tokio::time::sleep(LINGER).await;
                let closed = open.lock().unwrap_or_else(PoisonError::into_inner).remove(&job);
                work.put_reports(job, Uuid::new_v4(), &closed.map(|(list, _)| list).unwrap_or_default()).await
            });
            (ReportList::default(), write.map(|ended| ended.map_err(Error::unavailable)?).boxed().shared())
        });
        list.by_attempt.insert(attempt.to_string(), report);
        stored.clone()
    }
}
