//! Table formats behind one interface: which files a table has, and how to replace some with others.
//!
//! `api/` is that interface, and `commit/` is the protocol that every commit follows. Each format has
//! a folder of its own, and imports no other format.

mod api;
mod catalog;
pub mod check;
mod commit;
mod delta;
mod detect;
mod discover;
mod filter;
mod footer_schema;
#[cfg(feature = "fuzzing")]
pub mod fuzz;
mod hive;
mod hudi;
pub mod iceberg;
mod maintenance;
mod open;
mod plain;
pub mod queries;
mod shared;
pub mod spill;
mod table_options;
mod value;
pub mod verify;

pub use api::*;
pub use catalog::{CATALOG_KEYS, Discovered, DiscoveredKind, storage_of};
pub use commit::*;
pub use discover::{Finder, folders};
pub use filter::Filter;
pub use maintenance::{
    MIN_AGE_MS, Maintenance, MaintenanceRun, MarkerGuard, ROLLBACK_WINDOW_MS, Rewritten, SinterFolder,
    commit_id,
};
pub use open::open;
pub use shared::hive_paths::SIBLING_SUFFIX as OUTPUT_SUFFIX;
pub use table_options::{
    HUDI_OPTIONS, TABLE_OPTIONS, possible_declarations, set_table_option, with_default_declarations,
};

/// Adds the metrics that the formats keep for the whole process.
pub fn describe_metrics(metrics: &mut sinter_common::monitor::Metrics) {
    metrics.counter("manifest_reads", "Iceberg manifests and manifest lists read", iceberg::manifest_reads());
}
