//! Unattended compaction. `docs/policies.md` is its manual.
//!
//! The watcher finds tables, scans those that change, and submits jobs where they are due. Its state is only
//! in memory: everything that must outlive a leader is in the scheduler's records.

mod check_command;
mod choose;
mod health;
mod job_monitor;
mod resume;
mod scan;
mod status;
#[cfg(test)]
mod tests;
mod trend;
mod triggers;
mod watched;
mod watcher;

pub(crate) use watcher::{Watcher, WatcherConfig};
