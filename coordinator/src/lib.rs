//! The coordinator: it plans jobs, leases their tasks to workers, and commits them.
//!
//! Each layer imports only those before it: `core` decides and does no I/O, `shell` carries its decisions
//! out, `policy` submits jobs unattended, and `server` adds the election, gRPC and HTTP.

// The futures of the AWS clients are nested more deeply than the default allows.
#![recursion_limit = "256"]

mod access_check;
pub mod core;
mod discovery;
pub mod documents;
mod inspect;
mod planner;
mod policy;
pub mod server;
pub mod settings;
pub mod shell;
pub mod store;
mod tables;

pub use access_check::check_access;
pub use discovery::find_tables;
pub use inspect::inspect;
pub use planner::validate::check_job;
pub use tables::{ResolvedTable, TableHandle, TableResolver};
