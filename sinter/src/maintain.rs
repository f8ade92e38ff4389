//! Runs every stage that a table's settings switch on, one after another.

use sinter_common::options::{Command, Options};
use sinter_common::{Error, ErrorKind, Result};
use sinter_coordinator::check_job;
use sinter_proto::{EXIT_PARTIAL, TableName};

use crate::{Client, Observer, Outcome};

/// How the stages ended as a whole. A later value outweighs an earlier one.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Maintained {
    Done,
    /// A stage committed without some of its groups.
    Partial,
    /// A stage failed, or the run was interrupted.
    Failed,
}

impl Client {
    /// Goes on past a stage that fails. Each stage gets a new observer, and `report` is told how it ended.
    pub async fn maintain<O: Observer>(
        &self,
        table: &TableName,
        options: &Options,
        new_observer: impl Fn() -> O,
        mut report: impl FnMut(&str, Result<&Outcome>) -> Result<()>,
    ) -> Result<Maintained> {
        let requests = options.job_requests(Command::Maintain, table, self.is_in_cluster())?;
        requests.iter().try_for_each(|request| check_job(request).map(drop))?;
        // A table that cannot be found would fail every stage in the same way.
        self.check_exists(table).await?;
        let mut maintained = Maintained::Done;
        for (index, request) in requests.into_iter().enumerate() {
            let (stage, observer) = (request.stage_name(), new_observer());
            let outcome = self.run_request(request, options, &observer).await;
            // Outside a dry run, an error here means that the cluster is out of reach or a job was left running.
            let must_stop = observer.is_interrupted()
                || outcome.as_ref().map_or(!options.dry_run, Outcome::was_cancelled);
            drop(observer);
            let result =
                outcome.as_ref().map_err(Error::clone).and_then(|outcome| outcome.check().map(|()| outcome));
            maintained = maintained.max(match &result {
                Err(error) if index == 0 && error.kind() == ErrorKind::Usage => return Err(error.clone()),
                Err(_) => Maintained::Failed,
                Ok(outcome) if outcome.exit_code() == EXIT_PARTIAL => Maintained::Partial,
                Ok(_) => Maintained::Done,
            });
            report(stage, result)?;
            if must_stop {
                return Ok(Maintained::Failed);
            }
        }
        Ok(maintained)
    }
}
