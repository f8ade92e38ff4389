//! Carries out one job's effects against its table and the work folder. It decides nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use sinter_common::{AttemptId, Error, ErrorKind, Group, GroupId, JobId, Result, Rewrite};
use sinter_formats::{CommitOutcome, Conflict, Head, Intake, Intent, Preparation, Prepared, Proposal, Table};
use sinter_proto::{AttemptState, JobRequest, Preview, ReportList, Rules};
use tokio::sync::watch;
use uuid::Uuid;

use crate::planner::{Plan, replan};
use crate::{Effect, Event, Files, Journal, Recalled, Source, Tables, WorkFolder, options};

const REQUESTS_IN_FLIGHT: usize = 32;

/// What a job's effects share.
pub struct Runner {
    id: JobId,
    request: JobRequest,
    source: Result<Arc<dyn Source>>,
    /// `None` when nothing is to outlive the process.
    work: Option<WorkFolder>,
    interrupted: watch::Receiver<bool>,
    table: Option<Arc<dyn Table>>,
    prepared: Option<Arc<dyn Prepared>>,
    intake: Option<Intake>,
    /// Outputs that were seen in the store.
    seen: BTreeSet<String>,
}

/// The table that a request names.
pub(crate) fn source_of(request: &JobRequest, tables: &dyn Tables) -> Result<Arc<dyn Source>> {
    tables.find(request.table.as_ref().ok_or_else(|| Error::usage("the request names no table"))?)
}

/// What a job would do. It changes nothing.
pub async fn preview(request: &JobRequest, tables: &dyn Tables) -> Result<Preview> {
    let source = source_of(request, tables)?;
    let table = source.open().await?;
    let plan = plan(request, &*table.head().await?, source.files(), sinter_common::now_ms()).await?;
    Ok(plan.preview(table.name().to_owned()))
}

async fn plan(request: &JobRequest, head: &dyn Head, files: &dyn Files, now_ms: i64) -> Result<Plan> {
    let Some(stage) = &request.stage else {
        return Err(Error::usage("the request names no known stage; upgrade the coordinator"));
    };
    options::check(stage.options())?;
    let plan = Plan::new(head, stage, request.scope.as_ref(), now_ms).await?;
    plan.groups.iter().try_for_each(|group| admit(group, files)).map(|()| plan)
}

/// Workers go wherever a task sends them, so a task must name nothing out of bounds.
fn admit(Group { folder, task, .. }: &Group, files: &dyn Files) -> Result<()> {
    task.paths().chain([&folder[..]]).try_for_each(|url| files.admit(url))
}

fn intent_file(intent: &Intent) -> String {
    format!("run/intent-{}{}", intent.snapshot, intent.id)
}

impl Runner {
    /// Once `interrupted` is true, it no longer waits for the table to load.
    pub fn new(
        id: JobId,
        request: JobRequest,
        tables: &dyn Tables,
        work: Option<WorkFolder>,
        interrupted: watch::Receiver<bool>,
    ) -> Self {
        let source = source_of(&request, tables);
        Self {
            id,
            request,
            source,
            work,
            interrupted,
            table: None,
            prepared: None,
            intake: None,
            seen: BTreeSet::new(),
        }
    }

    /// Uses a table that is open already, with all that it has read.
    pub(crate) fn share(&mut self, table: Option<Arc<dyn Table>>) {
        self.table = table;
    }

    /// Returns the answer, for the effects that have one. `unique` must be new for each call.
    pub async fn perform(&mut self, effect: Effect, now_ms: i64, unique: Uuid) -> Option<Event> {
        // One odd table must not bring down this leader, and then each that takes its job over.
        let on_fault = effect.on_fault();
        let answer = AssertUnwindSafe(self.answer(effect, now_ms, unique)).catch_unwind().await;
        answer.unwrap_or_else(|_| {
            on_fault(Error::proof("the coordinator met a fault of its own; report it with its log"))
        })
    }

    async fn answer(&mut self, effect: Effect, now_ms: i64, unique: Uuid) -> Option<Event> {
        let answer = match effect {
            Effect::Plan => self.plan(now_ms, unique).await,
            Effect::Resume(journal) => self.recall(&journal).await.map(Event::Resumed),
            Effect::Prepare(rewrites) => self.prepare(&rewrites, unique).await,
            Effect::Replan(groups, rules) => self.replan(&groups, rules, unique).await,
            Effect::Send(intent) => Ok(Event::Sent(match self.prepared(&intent).await {
                Ok(prepared) => prepared.commit().await,
                Err(error) => CommitOutcome::Unknown(error),
            })),
            Effect::Settle(intent) => {
                Ok(Event::Settled(async { self.table().await?.settle(&intent).await }.await))
            }
            Effect::Derive => async { self.table().await?.derive().await }.await.map(Event::Derived),
            Effect::Sweep { folders, files } => {
                self.discard(folders, files).await;
                Ok(Event::Swept)
            }
            other => {
                self.tidy(other).await;
                return None;
            }
        };
        Some(answer.unwrap_or_else(Event::Failed))
    }

    async fn tidy(&mut self, effect: Effect) {
        match (effect, &self.work) {
            // Jitter keeps rival committers from meeting again.
            (Effect::Pause(most_ms), _) => {
                tokio::time::sleep(Duration::from_millis(fastrand::u64(most_ms / 2..=most_ms))).await
            }
            (Effect::DiscardIntent(intent), work) => {
                // This first, so that state from a backup cannot send a commit whose files are gone.
                if let Some(work) = work {
                    work.discard(self.id, &intent_file(&intent)).await;
                }
                match self.prepared(&intent).await {
                    Ok(prepared) => prepared.discard().await,
                    Err(error) => tracing::warn!(job = %self.id, "left unused metadata behind: {error}"),
                }
            }
            (Effect::DiscardFolder(folder), _) => self.discard(vec![folder], Vec::new()).await,
            (Effect::Close, Some(work)) => work.close(self.id).await,
            (Effect::Forget, Some(work)) => work.forget(self.id).await,
            _ => {}
        }
    }

    async fn discard(&self, folders: Vec<String>, files: Vec<String>) {
        let store = match &self.source {
            Ok(source) => source.files(),
            Err(error) => return tracing::warn!(job = %self.id, "left unused files behind: {error}"),
        };
        let folder = |folder: String| async move { store.discard_folder(&folder).await };
        stream::iter(folders).for_each_concurrent(REQUESTS_IN_FLIGHT, folder).await;
        let file = |file: String| async move { store.discard(&file).await };
        stream::iter(files).for_each_concurrent(REQUESTS_IN_FLIGHT, file).await;
    }

    async fn table(&mut self) -> Result<Arc<dyn Table>> {
        if let Some(table) = &self.table {
            return Ok(table.clone());
        }
        Ok(self.table.insert(self.source.clone()?.open().await?).clone())
    }

    /// Loading writes nothing, so a cancelled job need not wait for it.
    async fn head(&mut self) -> Result<Box<dyn Head>> {
        let mut interrupted = self.interrupted.clone();
        tokio::select! {
            biased;
            true = async { interrupted.wait_for(|is_set| *is_set).await.is_ok() } => {
                Err(Error::unavailable("the job was cancelled"))
            }
            head = async { self.table().await?.head().await } => head,
        }
    }

    async fn prepared(&mut self, intent: &Intent) -> Result<Arc<dyn Prepared>> {
        match self.prepared.clone().filter(|prepared| intent_file(&prepared.intent()) == intent_file(intent))
        {
            Some(prepared) => Ok(prepared),
            None => self.table().await?.resume(intent).await,
        }
    }

    /// Returns the file's name.
    async fn store_groups(&self, groups: Vec<&Group>, unique: Uuid) -> Result<String> {
        let file = format!("run/groups-{}", unique.simple());
        if let Some(work) = &self.work {
            work.put_groups(self.id, &file, groups.into_iter()).await?;
        }
        Ok(file)
    }

    async fn plan(&mut self, now_ms: i64, unique: Uuid) -> Result<Event> {
        let head = self.head().await?;
        head.check_writable()?;
        let Plan { mut record, groups, intake, .. } =
            plan(&self.request, &*head, self.source.clone()?.files(), now_ms).await?;
        if let (Some(work), Some(record), Some(intake)) = (&self.work, &mut record.intake, &intake) {
            record.file = format!("run/intake-{}", unique.simple());
            work.put(self.id, &record.file, intake).await?;
        }
        self.intake = intake;
        let file = self.store_groups(groups.iter().collect(), unique).await?;
        Ok(Event::Planned(record, groups, file))
    }

    async fn replan(
        &mut self,
        groups: &[(GroupId, Arc<Group>)],
        rules: Rules,
        unique: Uuid,
    ) -> Result<Event> {
        let (head, source) = (self.head().await?, self.source.clone()?);
        let conflicted: Vec<_> = groups.iter().map(|(_, group)| &**group).collect();
        let again = replan(&*head, &conflicted, &rules.into()).await?;
        again.iter().flatten().try_for_each(|group| admit(group, source.files()))?;
        let file = self.store_groups(again.iter().flatten().collect(), unique).await?;
        Ok(Event::Replanned(groups.iter().map(|(id, _)| *id).zip(again).collect(), file))
    }

    async fn prepare(&mut self, rewrites: &[Rewrite], commit: Uuid) -> Result<Event> {
        let missing = self.missing_outputs(rewrites).await?;
        if !missing.is_empty() {
            return Ok(Event::Conflicts(missing));
        }
        let head = self.head().await?;
        let prepared = match head
            .prepare(Proposal { job: self.id, commit, rewrites, intake: self.intake.as_ref() })
            .await?
        {
            Preparation::Ready(prepared) => prepared,
            Preparation::Conflicts(conflicts) => return Ok(Event::Conflicts(conflicts)),
            Preparation::Needless => return Ok(Event::Needless),
        };
        let intent = prepared.intent();
        let file = intent_file(&intent);
        if let Some(work) = &self.work
            && let Err(error) = work.put(self.id, &file, &intent).await
        {
            prepared.discard().await;
            return Err(error);
        }
        self.prepared = Some(prepared);
        Ok(Event::Prepared(Arc::new(intent), file))
    }

    /// A report can be hours old, or come from a worker that has another disk at the same path.
    async fn missing_outputs(&mut self, rewrites: &[Rewrite]) -> Result<Vec<Conflict>> {
        let source = &self.source.clone()?;
        let outputs = rewrites.iter().flat_map(|rewrite| &rewrite.outputs);
        let unseen: Vec<_> = outputs
            .filter(|output| !self.seen.contains(&output.path))
            .map(|output| (output.path.clone(), output.size))
            .collect();
        let look = |(path, size): (String, u64)| async move {
            match source.files().size(&path).await {
                Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
                found => Ok((found == Ok(size)).then_some(path)),
            }
        };
        let found: Vec<_> = stream::iter(unseen).map(look).buffered(REQUESTS_IN_FLIGHT).try_collect().await?;
        self.seen.extend(found.into_iter().flatten());
        let mut conflicts = Vec::new();
        for rewrite in rewrites {
            let Some(output) = rewrite.outputs.iter().find(|output| !self.seen.contains(&output.path)) else {
                continue;
            };
            let reason = format!("the coordinator does not find {} as its worker wrote it", output.path);
            let conflict = |(group, _): &(GroupId, _)| Conflict {
                group: *group,
                reason: reason.clone(),
                is_final: false,
            };
            conflicts.extend(rewrite.groups.iter().map(conflict));
        }
        Ok(conflicts)
    }

    async fn recall(&mut self, journal: &Journal) -> Result<Recalled> {
        journal.damage.as_ref().map_or(Ok(()), |damage| Err(Error::proof(damage)))?;
        let (id, mut recalled) = (self.id, Recalled::default());
        let Some(work) = self.work.clone().filter(|_| journal.progress.ending.is_none()) else {
            return Ok(recalled);
        };

        // State from a backup would take committed files for those of dead attempts.
        let (intent, base) =
            (journal.progress.intent.as_ref(), journal.plan.facts.as_ref().and_then(|facts| facts.snapshot));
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
            recalled.groups.extend(groups.filter_map(|(index, group)| Some((*units.get(&index)?, group))));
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
        recalled.reports.extend(reports.try_concat().await?);
        if let Some(intent) = intent {
            recalled.intent = Some(work.get(id, &intent.file).await?);
        }
        if let Some(intake) = &journal.plan.intake {
            self.intake = Some(work.get(id, &intake.file).await?);
        }
        Ok(recalled)
    }
}
