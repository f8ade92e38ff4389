//! Which jobs run, and which worker gets which task.

mod failure_streaks;
mod findings;
mod lifecycle;
mod maintenance;
mod savings;
mod status;
mod tables;
mod workers;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use sinter_common::JobId;
use sinter_proto::{Fault, JobRecord, TableRecord};

use crate::core::counters::Counter;
use crate::core::job::Job;
use crate::core::worker_pool::Pool;
use crate::core::{Batch, Effect, Journal, SchedulerConfig, Write};

pub(crate) use self::tables::{ALL_TABLES, ROLLBACK};

/// Ticks further apart than this mean that the leader itself was suspended.
const MAX_TICK_GAP_MS: u64 = 1000;

#[derive(Clone, Debug, Default)]
pub struct Recovered {
    pub records: BTreeMap<JobId, JobRecord>,
    /// The journals of the jobs that were planned and have not ended.
    pub journals: BTreeMap<JobId, Journal>,
    pub tables: BTreeMap<String, TableRecord>,
}

pub struct Scheduler {
    config: SchedulerConfig,
    records: BTreeMap<JobId, JobRecord>,
    /// Each job is in `queue`, `active` or `ended`.
    queue: VecDeque<JobId>,
    active: BTreeMap<JobId, ActiveJob>,
    ended: VecDeque<JobId>,
    /// Jobs are numbered in the order of their submission. Those below this number are an earlier leader's.
    first_new_number: u64,
    next_number: u64,
    tables: BTreeMap<String, TableRecord>,
    changed_tables: BTreeSet<String>,
    pool: Pool,
    last_tick_ms: u64,
    counts: BTreeMap<Counter, u64>,
    changed_records: BTreeSet<JobId>,
    journals_to_drop: Vec<JobId>,
    effects: Vec<(JobId, Effect)>,
}

enum ActiveJob {
    Planning(FailedTries),
    /// A maintenance stage is one effect and has no journal, so a new leader runs it again from its start.
    Maintaining(FailedTries),
    Resuming(Arc<Journal>, FailedTries),
    Running {
        job: Box<Job>,
        entries: u64,
    },
}

/// How often a job's first effect has failed so far, and why it last did.
#[derive(Default)]
struct FailedTries {
    count: u32,
    last: Option<Fault>,
}

impl Scheduler {
    pub fn new(config: SchedulerConfig, now_ms: u64, recovered: Recovered) -> Self {
        let Recovered { records, mut journals, tables } = recovered;
        let next_number = records.values().map(|record| record.number + 1).max().unwrap_or(0);
        let mut scheduler = Self {
            config,
            records: BTreeMap::new(),
            queue: VecDeque::new(),
            active: BTreeMap::new(),
            ended: VecDeque::new(),
            first_new_number: next_number,
            next_number,
            tables,
            changed_tables: BTreeSet::new(),
            pool: Pool::new(&config, now_ms),
            last_tick_ms: now_ms,
            counts: BTreeMap::new(),
            changed_records: BTreeSet::new(),
            journals_to_drop: Vec::new(),
            effects: Vec::new(),
        };
        let mut in_order: Vec<_> =
            records.iter().map(|(id, record)| (ended_ms(record), record.number, *id)).collect();
        in_order.sort_unstable();
        for (ended_ms, _, id) in in_order {
            if ended_ms.is_some() {
                scheduler.ended.push_back(id);
            } else if let Some(journal) = journals.remove(&id).map(Arc::new) {
                scheduler.effects.push((id, Effect::Resume(journal.clone())));
                scheduler.active.insert(id, ActiveJob::Resuming(journal, FailedTries::default()));
            } else {
                scheduler.queue.push_back(id);
            }
        }
        scheduler.journals_to_drop.extend(journals.into_keys());
        scheduler.records = records;
        scheduler.start_queued(now_ms);
        scheduler
    }

    /// Expires leases, workers and finished jobs. Call it several times a second.
    pub fn tick(&mut self, now_ms: u64) {
        let since_ms = now_ms.saturating_sub(std::mem::replace(&mut self.last_tick_ms, now_ms));
        let suspended_ms = if since_ms > MAX_TICK_GAP_MS { since_ms } else { 0 };
        self.pool.tick(now_ms, suspended_ms);
        for active in self.active.values_mut() {
            if let ActiveJob::Running { job, .. } = active {
                job.tick(now_ms, suspended_ms, &self.pool);
            }
        }
        self.prune(now_ms);
    }

    /// Takes the writes and effects that have come up since the last call.
    pub fn take_batch(&mut self) -> Batch {
        let record = |id| match self.records.get(&id) {
            Some(record) => Write::Job(id, Box::new(record.clone())),
            None => Write::DropJob(id),
        };
        // A trip of the breaker must be stored no later than the end of the job that caused it.
        let mut tables = std::mem::take(&mut self.changed_tables);
        let table = |key: String| Write::Table(Box::new(self.tables[&key].clone()));
        // The savings must be stored no earlier than a job's end, or a new leader would count the job again.
        let of_all = tables.take(ALL_TABLES);
        let mut writes = Vec::from_iter(tables.into_iter().map(table));
        writes.extend(std::mem::take(&mut self.changed_records).into_iter().map(record));
        writes.extend(of_all.map(table));
        writes.extend(self.journals_to_drop.drain(..).map(Write::DropJournal));
        for (id, active) in &mut self.active {
            let ActiveJob::Running { job, entries } = active else { continue };
            if let Some(entry) = job.take_entry() {
                writes.push(Write::Entry(*id, *entries, Box::new(entry)));
                *entries += 1;
            }
            self.effects.extend(job.take_effects().into_iter().map(|effect| (*id, effect)));
            job.drain_counts(&mut self.counts);
        }
        Batch::new(writes, std::mem::take(&mut self.effects))
    }

    fn jobs(&self) -> impl Iterator<Item = (JobId, &Job)> {
        self.active.iter().filter_map(|(id, active)| match active {
            ActiveJob::Running { job, .. } => Some((*id, &**job)),
            _ => None,
        })
    }
}

fn ended_ms(record: &JobRecord) -> Option<u64> {
    record.status.as_ref()?.ended_ms
}
