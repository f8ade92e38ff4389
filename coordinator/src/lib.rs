//! The coordinator: it plans a job, leases its tasks to workers, and makes one commit.
//!
//! [`job`] decides everything and does no I/O. [`Coordinator`] is the thin shell that carries out
//! its effects against a table and a store.

pub mod job;
mod options;
mod planner;
mod shell;
mod summary;

pub use options::{CompactOptions, Given};
pub use planner::Plan;
pub use shell::Coordinator;
pub use summary::{GroupCounts, Summary};
