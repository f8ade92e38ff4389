//! Reads the files that a journal points to, for a new leader.

use std::collections::BTreeMap;

use futures::{StreamExt, TryStreamExt, stream};
use sinter_common::{AttemptId, Error, GroupId, Result};
use sinter_proto::{AttemptState, ReportList};

use super::{REQUESTS_IN_FLIGHT, Runner};
use crate::core::{JobFiles, Journal};

impl Runner {
    pub(super) async fn resume(&mut self, journal: &Journal) -> Result<JobFiles> {
        if let Some(damage) = &journal.damage {
            return Err(Error::proof(damage));
        }
        let (id, mut files) = (self.id, JobFiles::default());
        let intent = journal.progress.intent.as_ref();
        let base = journal.plan.facts.as_ref().and_then(|facts| facts.snapshot);
        self.base = base;
        let (Some(work), None) = (self.work.clone(), &journal.progress.ending) else {
            // The job only has to clean up. It takes its marker over so that it can remove it.
            let _ = self.resume_protection(base).await;
            return Ok(files);
        };

        // State from a backup would take committed files for those of dead attempts.
        let known: Vec<_> = journal
            .commits
            .iter()
            .map(|commit| commit.snapshot)
            .chain(intent.map(|intent| intent.snapshot))
            .collect();
        if let Some(snapshot) =
            self.table().await?.commits_of(id, base).await?.iter().find(|id| !known.contains(id))
        {
            return Err(Error::proof(format!(
                "the table has its commit {snapshot} and the stored state does not, as when etcd is restored from a backup"
            )));
        }

        let mut by_file: BTreeMap<&str, BTreeMap<usize, GroupId>> = BTreeMap::new();
        for (unit, record) in journal.units.iter().filter(|(_, record)| record.members.is_empty()) {
            by_file.entry(&record.file).or_default().insert(record.index as usize, *unit);
        }
        for (file, units) in by_file {
            let groups = work.get_groups(id, file).await?.into_iter().enumerate();
            files.groups.extend(groups.filter_map(|(index, group)| Some((*units.get(&index)?, group))));
        }
        // An attempt that reported twice may be in two files, and only the accepted report counts.
        let mut by_file: BTreeMap<String, Vec<AttemptId>> = BTreeMap::new();
        for (attempt, record) in
            journal.attempts.iter().filter(|(_, record)| record.state() == AttemptState::Accepted)
        {
            by_file.entry(record.reports.clone()).or_default().push(*attempt);
        }
        let work = &work;
        let read = |(file, attempts): (String, Vec<AttemptId>)| async move {
            let mut list: ReportList = work.get(id, &file).await?;
            let found = |attempt: AttemptId| Some((attempt, list.by_attempt.remove(&attempt.to_string())?));
            Ok::<_, Error>(attempts.into_iter().filter_map(found).collect::<Vec<_>>())
        };
        let reports = stream::iter(by_file).map(read).buffered(REQUESTS_IN_FLIGHT);
        files.reports.extend(reports.try_concat().await?);
        if let Some(intent) = intent {
            files.intent = Some(work.get_intent(id, &intent.file).await?);
        }
        if let Some(new_sources) = &journal.plan.new_sources {
            self.new_sources = Some(work.get(id, &new_sources.file).await?);
        }
        self.resume_protection(base).await?;
        Ok(files)
    }
}
