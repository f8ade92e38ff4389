//! The real Iceberg table, inside a wrapper that counts what happens to its commits. The wrapper can
//! also add reservations, or take away the check before the commit.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::TryStreamExt;
use sinter_common::{JobId, Properties, Result, Rewrite};
use sinter_coordinator::{ResolvedTable, TableHandle, TableResolver};
use sinter_formats::{
    Address, Capabilities, CommitOutcome, Diagnostics, Head, Preparation, PreparedCommit, Proposal,
    Settlement, Survey, SurveyScope, Table, TableSettings, TaskOptions,
};
use sinter_proto::{Intent, TableName, Totals};

use crate::lake::{Actor, SharedLake, TABLE};
use crate::reservations::SimulatedReservations;
use crate::store::{SimulatedStore, outage};

/// The table as the leader of one epoch finds it.
#[derive(Clone)]
pub struct SimulatedHandle {
    resolved: ResolvedTable,
    pub store: SimulatedStore,
    pub epoch: u64,
}

struct WrappedTable {
    inner: Arc<dyn Table>,
    lake: SharedLake,
    reservations: Option<SimulatedReservations>,
}

struct WrappedHead {
    inner: Box<dyn Head>,
    lake: SharedLake,
    reservations: Option<SimulatedReservations>,
}

struct WrappedCommit {
    inner: Arc<dyn PreparedCommit>,
    lake: SharedLake,
    snapshot: i64,
}

pub async fn open_iceberg(store: &SimulatedStore) -> Result<Arc<dyn Table>> {
    sinter_formats::open(&address(), &store.storage(), None).await
}

fn address() -> Address {
    Address::Path { location: TABLE.to_owned(), conditional_puts: true, output: None, hudi: None }
}

impl SimulatedHandle {
    pub fn new(store: SimulatedStore, epoch: u64) -> Self {
        Self {
            resolved: ResolvedTable { address: address(), storage: store.storage(), branch: None },
            store,
            epoch,
        }
    }
}

impl TableResolver for SimulatedHandle {
    fn find(&self, _: &TableName) -> Result<Arc<dyn TableHandle>> {
        Ok(Arc::new(self.clone()))
    }

    fn find_for(&self, _: &TableName, stage: &str) -> Result<Arc<dyn TableHandle>> {
        let actor = if stage == "compact" { Actor::Compaction } else { Actor::Maintenance };
        Ok(Arc::new(Self::new(SimulatedStore { actor, ..self.store.clone() }, self.epoch)))
    }
}

#[async_trait]
impl TableHandle for SimulatedHandle {
    fn resolved(&self) -> &ResolvedTable {
        &self.resolved
    }

    async fn open(&self) -> Result<Arc<dyn Table>> {
        let lake = self.store.lake.clone();
        let has_reservations = lake.lock().reservations.is_some();
        let mut opened = open_iceberg(&self.store).await;
        // A job that cannot open its table cannot release its reservation, and the audit would blame it.
        for _ in 0..10 {
            if has_reservations && opened.is_err() {
                opened = open_iceberg(&self.store).await;
            }
        }
        let reservations =
            has_reservations.then(|| SimulatedReservations { lake: lake.clone(), epoch: self.epoch });
        Ok(Arc::new(WrappedTable { inner: opened?, lake, reservations }))
    }
}

#[async_trait]
impl Table for WrappedTable {
    fn name(&self) -> &str {
        self.inner.name()
    }

    async fn head(&self) -> Result<Box<dyn Head>> {
        let inner = self.inner.head().await?;
        Ok(Box::new(WrappedHead { inner, lake: self.lake.clone(), reservations: self.reservations.clone() }))
    }

    async fn version(&self, known: Option<&str>) -> Result<String> {
        self.inner.version(known).await
    }

    /// Expiry reads the real clock right after this call, and compares it with the times of snapshots.
    /// The pause makes every snapshot so far count as older, however fast the simulation runs.
    async fn properties(&self) -> Result<Properties> {
        let properties = self.inner.properties().await;
        std::thread::sleep(Duration::from_millis(1));
        properties
    }

    async fn resume(&self, intent: &Intent) -> Result<Arc<dyn PreparedCommit>> {
        let inner = self.inner.resume(intent).await?;
        self.lake.lock().note("an earlier leader's commit taken up");
        Ok(Arc::new(WrappedCommit { inner, lake: self.lake.clone(), snapshot: intent.snapshot }))
    }

    async fn commits_of(&self, job: JobId, base: Option<i64>) -> Result<Vec<i64>> {
        self.inner.commits_of(job, base).await
    }

    async fn clear_caches(&self) {
        self.inner.clear_caches().await;
    }

    fn capabilities(&self) -> Capabilities<'_> {
        match &self.reservations {
            Some(reservations) => {
                Capabilities { reservations: Some(reservations), ..Capabilities::default() }
            }
            None => self.inner.capabilities(),
        }
    }
}

impl WrappedHead {
    /// Makes the groups look as if they had been planned from this head, so that they pass its check.
    async fn rebase(&self, rewrites: &mut [Rewrite]) -> Result<()> {
        let partitions: Vec<_> =
            self.inner.survey(Default::default()).await?.partitions.try_collect().await?;
        for (_, group) in rewrites.iter_mut().flat_map(|rewrite| &mut rewrite.groups) {
            let Some(partition) = partitions.iter().find(|own| own.facts.key == group.partition) else {
                continue;
            };
            let task = group.task();
            let paths: Vec<_> = task.inputs.iter().map(|input| &input.path[..]).collect();
            let sizes = task.sizes.unwrap();
            let options = TaskOptions { sizes, recode_only: false, trusts_files: false, deletes_only: false };
            if let Ok(rebased) = partition.builder.group(&group.partition, &paths, options).await {
                *group = Arc::new(rebased.into());
            }
        }
        Ok(())
    }
}

#[async_trait]
impl Head for WrappedHead {
    fn snapshot(&self) -> Option<i64> {
        self.inner.snapshot()
    }

    fn totals(&self) -> Totals {
        self.inner.totals()
    }

    fn properties(&self) -> Properties {
        self.inner.properties()
    }

    fn settings(&self) -> TableSettings {
        self.inner.settings()
    }

    fn column_paths(&self, columns: &[String]) -> Result<Vec<Vec<String>>> {
        self.inner.column_paths(columns)
    }

    fn check_supported(&self) -> Result<()> {
        self.inner.check_supported()
    }

    fn check_writable(&self) -> Result<()> {
        self.inner.check_writable()
    }

    async fn data_files(&self) -> Result<Vec<String>> {
        self.inner.data_files().await
    }

    async fn survey<'a>(&'a self, scope: SurveyScope<'_>) -> Result<Survey<'a>> {
        self.inner.survey(scope).await
    }

    async fn prepare(&self, proposal: Proposal<'_>) -> Result<Preparation> {
        let conflicts = self.reservations.as_ref().map_or(Vec::new(), |own| own.conflicts(proposal));
        if !conflicts.is_empty() {
            return Ok(Preparation::Conflicts(conflicts));
        }
        let mut rewrites = proposal.rewrites.to_vec();
        if !self.lake.lock().safeguards.check {
            self.rebase(&mut rewrites).await?;
        }
        let (intent, inner) = match self.inner.prepare(Proposal { rewrites: &rewrites, ..proposal }).await? {
            Preparation::Ready(intent, inner) => (intent, inner),
            other => {
                self.lake.lock().note("conflict");
                return Ok(other);
            }
        };
        if let Some(reservations) = &self.reservations {
            reservations.bind(proposal, intent.snapshot);
        }
        let mut lake = self.lake.lock();
        if rewrites.iter().any(|rewrite| rewrite.groups.len() > 1) {
            lake.note("merged outputs");
        }
        if intent.outputs.iter().any(|path| path.ends_with("-deletes.parquet")) {
            lake.note("position deletes carried");
        }
        let commit = WrappedCommit { inner, lake: self.lake.clone(), snapshot: intent.snapshot };
        Ok(Preparation::Ready(intent, Arc::new(commit)))
    }

    fn inventory(&self) -> &dyn sinter_formats::Inventory {
        self.inner.inventory()
    }

    fn diagnostics(&self) -> Option<&dyn Diagnostics> {
        self.inner.diagnostics()
    }
}

impl WrappedCommit {
    fn is_aborted(&self) -> bool {
        self.lake.lock().reservations.as_ref().is_some_and(|book| book.aborted.contains(&self.snapshot))
    }
}

#[async_trait]
impl PreparedCommit for WrappedCommit {
    async fn send(&self) -> CommitOutcome {
        if self.is_aborted() { CommitOutcome::Lost } else { self.inner.send().await }
    }

    async fn settle(&self) -> Result<Settlement> {
        let rate = self.lake.lock().timeout_rate;
        if self.lake.lock().fails(rate) {
            return Err(outage());
        }
        let found = if self.is_aborted() { Settlement::Lost } else { self.inner.settle().await? };
        self.lake.lock().note(match found {
            Settlement::Committed => "settled as committed",
            Settlement::Lost => "settled as lost",
            Settlement::Pending => "sent again",
            Settlement::Unknowable => "history gone",
        });
        Ok(found)
    }

    async fn discard(&self) {
        self.inner.discard().await;
    }
}
