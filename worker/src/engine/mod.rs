//! The engine: read, apply deletes, project, write, verify.
//!
//! Each task has threads that direct it and wait for storage. All decoding, encoding and hashing runs on
//! one pool that the tasks share, so a single task can use every core.

mod attempt;
mod column;
mod compact_deletes;
mod deletes;
mod examine;
#[cfg(feature = "fuzzing")]
pub mod fuzz;
mod inputs;
mod log_merge;
mod outputs;
mod parquet;
mod proof;
mod read;
mod repair;
mod rewrite;
mod scan;
mod sort;
mod split;
mod table_formats;
mod write;

use std::path::Path;
use std::sync::Arc;

use attempt::{Attempt, Budget};
pub use attempt::{Progress, Resources};
use rayon::{ThreadPool, ThreadPoolBuilder};
use sinter_common::storage::Storage;
use sinter_common::threads::{STACK_BYTES, on_own_thread};
use sinter_common::{Error, ErrorKind, Result, ValueSink};
use sinter_proto::{Report, TASK_VERSION, Task};
use tokio::runtime::Handle;

/// Runs tasks. Clones share the threads.
#[derive(Clone)]
pub struct Engine {
    storage: Storage,
    pool: Arc<ThreadPool>,
    slots: usize,
    budget: Budget,
    spill_folder: Arc<Path>,
}

impl Engine {
    /// Starts the thread pool.
    pub fn new(storage: Storage, resources: Resources) -> Result<Self> {
        let threads = resources.threads.max(1);
        let builder = ThreadPoolBuilder::new().num_threads(threads).stack_size(STACK_BYTES);
        let pool = builder
            .thread_name(|index| format!("sinter-engine-{index}"))
            .build()
            .map_err(Error::unavailable)?;
        let (slots, budget) = resources.divide_into_slots();
        Ok(Self { storage, pool: Arc::new(pool), slots, budget, spill_folder: resources.spill_folder.into() })
    }

    /// Returns how many tasks the engine runs at once.
    pub fn slots(&self) -> usize {
        self.slots
    }

    pub fn storage(&self) -> &Storage {
        &self.storage
    }

    /// Returns an engine that shares these threads and this memory, and uses another storage.
    pub fn with_storage(&self, storage: Storage) -> Self {
        Self { storage, ..self.clone() }
    }

    /// Rewrites a task's inputs into proved files under `output_prefix`. After an error, files may
    /// be left there, but nothing is still writing.
    pub async fn run(&self, task: Task, output_prefix: String, progress: Arc<Progress>) -> Result<Report> {
        self.attempt(task, output_prefix, progress, run_attempt).await
    }

    /// Gives `sink` the values of a task's live rows. Dropping the future stops the reading.
    pub async fn scan(&self, task: Task, sink: Arc<dyn ValueSink>) -> Result<()> {
        self.read_only(task, move |attempt| scan::run(attempt, &*sink)).await
    }

    /// Returns about how large the outputs of a task that sorts would be, and stores nothing.
    pub async fn sorted_size(&self, task: Task) -> Result<u64> {
        self.read_only(Task { takes_position_deletes: false, ..task }, rewrite::sorted_size).await
    }

    async fn read_only<T: Send + 'static>(
        &self,
        task: Task,
        work: impl FnOnce(&Attempt<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        struct CancelOnDrop(Arc<Progress>);
        impl Drop for CancelOnDrop {
            fn drop(&mut self) {
                self.0.cancel();
            }
        }
        let progress = CancelOnDrop(Arc::default());
        self.attempt(task, String::new(), progress.0.clone(), work).await
    }

    async fn attempt<T: Send + 'static>(
        &self,
        task: Task,
        output_prefix: String,
        progress: Arc<Progress>,
        work: impl FnOnce(&Attempt<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (engine, runtime) = (self.clone(), Handle::current());
        let steer = move || {
            let Self { storage, pool, budget, spill_folder, .. } = &engine;
            let (task, output_prefix, runtime, progress) = (&task, &output_prefix[..], &runtime, &*progress);
            let budget = *budget;
            work(&Attempt { task, output_prefix, storage, runtime, pool, budget, spill_folder, progress })
                .map_err(with_remedy)
        };
        on_own_thread("sinter-task", steer).await
    }
}

fn with_remedy(error: Error) -> Error {
    match error.kind() {
        ErrorKind::NotFound => error.remedy("restore the file from a copy or an older object version, or run `sinter verify`"),
        // The file may be sound, and only hold something that Sinter cannot rewrite.
        ErrorKind::Unreadable => error.remedy(
            "if other engines cannot read the file either, restore it from a copy or run `sinter verify --deep`; `--keep-going` compacts the other \
             groups meanwhile",
        ),
        _ => error,
    }
}

fn run_attempt(attempt: &Attempt<'_>) -> Result<Report> {
    let version = attempt.task.version;
    if version > TASK_VERSION {
        let message = format!("the task has version {version}, and this worker knows up to {TASK_VERSION}");
        return Err(Error::invalid(message).remedy("upgrade the worker"));
    }
    let task = attempt.task;
    match (&task.examination, &task.age_limit) {
        (Some(_), Some(limit)) => split::count(attempt, limit),
        (Some(examination), None) => examine::run(attempt, examination),
        _ if task.drops_inputs => repair::drop_inputs(attempt),
        (None, Some(limit)) => split::run(attempt, limit),
        _ if task.repair.is_some() => repair::run(attempt),
        _ if task.is_deletes_only() => compact_deletes::run(attempt),
        _ => rewrite::run(attempt),
    }
}
