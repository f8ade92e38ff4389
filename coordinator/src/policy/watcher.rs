//! The loop that lists catalogs and folders, scans tables and submits jobs. Each listing and each scan is a
//! separate task, so that one which hangs delays no other.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use parking_lot::{Mutex, MutexGuard};
use sinter_common::{Error, Result};
use sinter_formats::Table;
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::choose;
use super::scan::MetadataScan;
use super::watched::{ListedVersion, WatchedTable};
use crate::core::Scheduler;
use crate::discovery::{ListedTable, Purpose, TableLister};
use crate::settings::Policies;
use crate::settings::pattern::Pattern;
use crate::shell::Leader;
use crate::tables::TableResolver;

const TICK: Duration = Duration::from_millis(200);
/// This limit applies to each catalog or path pattern.
const SCANS_AT_ONCE: usize = 8;
/// A scan that has taken this long no longer counts against that limit.
const SLOW_SCAN_MS: u64 = 5000;
/// A pass over all tables is followed by a pause of a millisecond for each this many of them.
const TABLES_PER_PAUSE_MS: u64 = 10;
/// Choosing jobs locks the scheduler, so it is followed by a pause this many times as long.
const CHOICE_PAUSE_FACTOR: u32 = 20;
const TIMEOUT: Duration = Duration::from_secs(1800);

pub(crate) struct WatcherConfig {
    pub(crate) tables: Arc<dyn TableResolver>,
    pub(crate) policies: Policies,
}

pub(crate) struct Watcher {
    pub(crate) leader: Arc<Leader>,
    state: Mutex<WatcherState>,
}

/// The lock on this state is taken before the scheduler's, never after it.
#[derive(Default)]
pub(super) struct WatcherState {
    pub(super) setup: Option<Arc<WatcherConfig>>,
    pub(super) listings: BTreeMap<Pattern, Listing>,
    /// The keys are the table keys that the scheduler uses.
    pub(super) tables: BTreeMap<String, WatchedTable>,
    next_pass_ms: u64,
    next_choice_ms: u64,
}

pub(super) struct Listing {
    lister: Arc<TableLister>,
    every_ms: u64,
    /// This is `None` while a listing is under way.
    next_ms: Option<u64>,
    pub(super) failure: Option<Error>,
    pub(super) unmatched: BTreeSet<Pattern>,
    /// How many tables the last listing found.
    tables: u64,
    /// The keys of the tables that needed a scan at the last pass, the most urgent first.
    waiting: VecDeque<String>,
    /// When each of the running scans began, by the table's key.
    scanning_since_ms: HashMap<String, u64>,
}

/// The scan is `None` if the table has not changed.
type ScannedTable = (Arc<dyn Table>, Option<Box<MetadataScan>>);

enum TaskResult {
    Listed(Arc<TableLister>, u64, Result<Vec<ListedTable>>),
    Scanned(String, Arc<TableLister>, Result<ScannedTable>),
    None,
}

/// Adds a timeout and catches panics, so that one odd table can neither hang nor bring the leader down.
async fn bounded<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    match tokio::time::timeout(TIMEOUT, AssertUnwindSafe(work).catch_unwind()).await {
        Ok(Ok(result)) => result,
        Ok(Err(_)) => Err(Error::internal("the coordinator panicked")),
        Err(_) => Err(Error::unavailable("reading it took over 30 minutes")),
    }
}

fn scan(
    key: String,
    watched: &WatchedTable,
    lister: Arc<TableLister>,
) -> impl Future<Output = TaskResult> + use<> {
    let (name, open) = (watched.name.clone(), watched.table.clone());
    let (configured, last, must_read) = (watched.configured.clone(), watched.scan.clone(), watched.must_read);
    async move {
        let scan = async {
            let table = match open {
                Some(table) => table,
                None => lister.open(&name).await?,
            };
            let scan = MetadataScan::take(&*table, configured, last.as_deref(), must_read).await?;
            Ok((table, scan.map(Box::new)))
        };
        let scan = bounded(scan).await;
        TaskResult::Scanned(key, lister, scan)
    }
}

impl Watcher {
    /// The watcher has no tables until it is configured.
    pub(crate) fn new(leader: Arc<Leader>) -> Arc<Self> {
        Arc::new(Self { leader, state: Mutex::default() })
    }

    pub(super) fn state(&self) -> MutexGuard<'_, WatcherState> {
        self.state.lock()
    }

    /// Call it before the leader runs, so that resumed jobs have their settings.
    pub(crate) fn configure(&self, setup: Arc<WatcherConfig>, now_ms: u64) {
        let WatcherState { setup: current, listings, tables, .. } = &mut *self.state();
        let listing = |pattern: Pattern| Listing {
            every_ms: setup.policies.list_every_ms(&pattern),
            lister: Arc::new(TableLister::new(pattern, &setup.tables)),
            next_ms: Some(0),
            failure: None,
            unmatched: BTreeSet::new(),
            tables: 0,
            waiting: VecDeque::new(),
            scanning_since_ms: HashMap::new(),
        };
        let scopes = setup.policies.patterns().map(Pattern::listing_scope);
        *listings = scopes.map(|scope| (scope.clone(), listing(scope))).collect();
        tables.retain(|_, watched| {
            let matching = setup.policies.patterns().filter(|pattern| pattern.matches(&watched.name));
            watched.listed_by = matching.map(Pattern::listing_scope).collect();
            watched.configure(&setup.policies, now_ms);
            !watched.listed_by.is_empty()
        });
        *current = Some(setup);
    }

    /// Has the table scanned again, and returns when that is done or the timeout has passed.
    pub(super) async fn rescan(&self, key: &str, now_ms: u64, timeout: Duration) {
        if let Some(watched) = self.state().tables.get_mut(key) {
            watched.invalidate(now_ms);
        }
        let started = Instant::now();
        let is_awaited = || self.state().tables.get(key).is_some_and(|watched| !watched.is_up_to_date());
        while is_awaited() && started.elapsed() < timeout {
            tokio::time::sleep(TICK / 4).await;
        }
    }

    pub(crate) async fn run(self: Arc<Self>, mut setups: watch::Receiver<Arc<WatcherConfig>>) {
        let (leader, mut tasks) = (&*self.leader, JoinSet::new());
        loop {
            if setups.has_changed().unwrap_or(false) {
                self.configure(setups.borrow_and_update().clone(), leader.now_ms());
            }
            self.state().tick(leader, &mut tasks);
            leader.notify(Scheduler::has_fresh_task);
            let first = tokio::select! {
                Some(result) = tasks.join_next() => Some(result),
                () = tokio::time::sleep(TICK) => None,
            };
            for result in first.into_iter().chain(std::iter::from_fn(|| tasks.try_join_next())).flatten() {
                self.state().handle_result(result, leader);
            }
        }
    }
}

impl WatcherState {
    fn tick(&mut self, leader: &Leader, tasks: &mut JoinSet<TaskResult>) {
        if leader.now_ms() >= self.next_pass_ms {
            self.pass_over_tables(leader, tasks);
            self.next_pass_ms = leader.now_ms() + self.tables.len() as u64 / TABLES_PER_PAUSE_MS;
        }
        self.start_scans(leader.now_ms(), tasks);
    }

    fn pass_over_tables(&mut self, leader: &Leader, tasks: &mut JoinSet<TaskResult>) {
        let Some(setup) = self.setup.clone() else { return };
        let (now_ms, jobs) = leader.update(|scheduler, now_ms| (now_ms, scheduler.open_jobs()));
        for listing in self.listings.values_mut() {
            if listing.next_ms.take_if(|next_ms| *next_ms <= now_ms).is_some() {
                let (lister, setup) = (listing.lister.clone(), setup.clone());
                tasks.spawn(async move {
                    let patterns = setup
                        .policies
                        .patterns()
                        .filter(|own| own.listing_scope() == lister.pattern)
                        .collect();
                    let found = bounded(lister.list(patterns, &setup.policies, Purpose::Policy)).await;
                    TaskResult::Listed(lister, now_ms, found)
                });
            }
        }
        for (key, watched) in &mut self.tables {
            watched.set_job(jobs.get(key).copied(), now_ms);
            watched.assess_if_due(now_ms);
            if let Some(table) = watched.take_idle(now_ms) {
                tasks.spawn(async move { table.clear_caches().map(|()| TaskResult::None).await });
            }
        }
        self.queue_scans(now_ms);
        if now_ms >= self.next_choice_ms {
            let started = Instant::now();
            leader.update(|scheduler, now_ms| {
                choose::submit(&mut self.tables, &setup.policies, scheduler, now_ms)
            });
            self.next_choice_ms = now_ms + (CHOICE_PAUSE_FACTOR * started.elapsed()).as_millis() as u64;
        }
    }

    fn queue_scans(&mut self, now_ms: u64) {
        let mut waiting = Vec::new();
        for (key, watched) in &self.tables {
            let Some(scope) = watched.listed_by.first() else { continue };
            let tables = self.listings.get(scope).map_or(0, |listing| listing.tables);
            waiting
                .extend(watched.wants_scan(now_ms, tables).map(|since_ms| (since_ms, key, scope, watched)));
        }
        // Tables that have been read before go ahead of a new leader's long queue of first scans.
        waiting.sort_by_key(|(since_ms, .., watched)| {
            (watched.failure.is_some(), watched.scan.is_none() && *since_ms == 0, *since_ms)
        });
        self.listings.values_mut().for_each(|listing| listing.waiting.clear());
        for (_, key, scope, _) in waiting {
            if let Some(listing) = self.listings.get_mut(scope) {
                listing.waiting.push_back(key.clone());
            }
        }
    }

    fn start_scans(&mut self, now_ms: u64, tasks: &mut JoinSet<TaskResult>) {
        for listing in self.listings.values_mut() {
            listing.scanning_since_ms.retain(|_, since_ms| *since_ms + SLOW_SCAN_MS > now_ms);
            while listing.scanning_since_ms.len() < SCANS_AT_ONCE
                && let Some(key) = listing.waiting.pop_front()
            {
                let Some(watched) = self.tables.get_mut(&key) else { continue };
                watched.scanning_since_ms = Some(now_ms);
                listing.scanning_since_ms.insert(key.clone(), now_ms);
                tasks.spawn(scan(key, watched, listing.lister.clone()));
            }
        }
    }

    /// Returns the listing that uses this lister, unless a new config has replaced it.
    fn listing(&mut self, lister: &Arc<TableLister>) -> Option<&mut Listing> {
        self.listings.get_mut(&lister.pattern).filter(|listing| Arc::ptr_eq(&listing.lister, lister))
    }

    fn handle_result(&mut self, result: TaskResult, leader: &Leader) {
        match result {
            TaskResult::Listed(lister, at_ms, found) => self.listed(&lister, at_ms, found, leader),
            TaskResult::Scanned(key, lister, mut result) => {
                if let Ok((_, Some(scan))) = &mut result
                    && let Some(summary) = &mut scan.summary
                {
                    let writes =
                        leader.update(|scheduler, _| Some(scheduler.table(&key)?.last_writes.clone()));
                    summary.merge_last_writes(&writes.unwrap_or_default());
                }
                let is_current = self.listing(&lister).is_some();
                if let Some(listing) = self.listing(&lister) {
                    listing.scanning_since_ms.remove(&key);
                }
                let Some(watched) = self.tables.get_mut(&key) else { return };
                watched.table = match &result {
                    Ok((table, _)) if is_current => Some(table.clone()),
                    _ => None,
                };
                watched.finish_scan(result.map(|(_, scan)| scan.map(|scan| *scan)), leader.now_ms());
            }
            TaskResult::None => {}
        }
    }

    fn listed(
        &mut self,
        lister: &Arc<TableLister>,
        at_ms: u64,
        found: Result<Vec<ListedTable>>,
        leader: &Leader,
    ) {
        let (Some(setup), Some(listing)) = (self.setup.clone(), self.listing(lister)) else { return };
        let (every_ms, was_working) = (listing.every_ms, listing.failure.is_none());
        listing.next_ms = Some(at_ms + every_ms);
        listing.failure = found.as_ref().err().cloned();
        let found = match found {
            Ok(found) => found,
            Err(cause) if was_working => {
                return tracing::warn!(pattern = %lister.pattern, %cause, "tables cannot be listed");
            }
            Err(_) => return,
        };
        let patterns = setup.policies.patterns().filter(|pattern| pattern.listing_scope() == lister.pattern);
        let unmatched = patterns.filter(|pattern| !found.iter().any(|table| pattern.matches(&table.name)));
        let unmatched: BTreeSet<_> = unmatched.cloned().collect();
        for pattern in unmatched.difference(&listing.unmatched) {
            tracing::warn!(%pattern, "pattern matches no table");
        }
        listing.unmatched = unmatched;
        listing.tables = found.len() as u64;
        let keys: HashSet<_> = found.iter().map(|found| &found.key).collect();
        self.tables.retain(|key, watched| {
            if !keys.contains(key) {
                watched.listed_by.remove(&lister.pattern);
            }
            if watched.listed_by.is_empty() {
                leader.update(|scheduler, _| scheduler.forget_dropped(key));
            }
            !watched.listed_by.is_empty()
        });
        for ListedTable { key, name, version } in found {
            let watched = self.tables.entry(key).or_insert_with(|| WatchedTable::new(name, &setup.policies));
            watched.listed_by.insert(lister.pattern.clone());
            watched.listed = version.map(|version| ListedVersion { version, at_ms, every_ms });
        }
    }
}
