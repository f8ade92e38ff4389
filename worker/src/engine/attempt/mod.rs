//! What every part of the engine needs during one attempt: its task, limits, progress and spill files.

mod buckets;
mod budget;
mod spill_file;
mod upload_sink;
mod window;

use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

pub(super) use buckets::Buckets;
pub(super) use budget::Budget;
pub use budget::Resources;
use rayon::ThreadPool;
use sinter_common::storage::Storage;
use sinter_common::{Error, Result};
use sinter_proto::Task;
pub(super) use spill_file::{Extent, SpillFile, is_spill_failure};
use tokio::runtime::Handle;
pub(super) use upload_sink::UploadSink;
pub(super) use window::{ByteWindow, Spool, WindowReader};

pub(super) struct Attempt<'a> {
    pub(super) task: &'a Task,
    pub(super) output_prefix: &'a str,
    pub(super) storage: &'a Storage,
    pub(super) runtime: &'a Handle,
    pub(super) pool: &'a ThreadPool,
    pub(super) budget: Budget,
    pub(super) spill_folder: &'a Path,
    pub(super) progress: &'a Progress,
}

/// The progress of an attempt, and the flag that cancels it.
#[derive(Debug, Default)]
pub struct Progress {
    bytes_done: AtomicU64,
    steps: AtomicU64,
    cancelled: AtomicBool,
}

impl Progress {
    /// Returns how many bytes of input have been rewritten so far.
    pub fn bytes_done(&self) -> u64 {
        self.bytes_done.load(Ordering::Relaxed)
    }

    /// Returns a count that grows with all work, including loading deletes and reading outputs back.
    pub fn steps(&self) -> u64 {
        self.steps.load(Ordering::Relaxed)
    }

    /// Makes the attempt fail at its next step.
    pub fn cancel(&self) {
        self.cancelled.store(true, Ordering::Relaxed);
    }

    pub(super) fn set_bytes_done(&self, bytes: u64) {
        self.bytes_done.fetch_max(bytes, Ordering::Relaxed);
    }

    /// Counts a step, and fails if the attempt was cancelled. Call it before each piece of work.
    pub(super) fn check(&self) -> Result<()> {
        self.steps.fetch_add(1, Ordering::Relaxed);
        if self.cancelled.load(Ordering::Relaxed) {
            return Err(Error::unavailable("the attempt was cancelled"));
        }
        Ok(())
    }
}
