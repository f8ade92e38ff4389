//! Whole jobs on local tables, with nothing but Rust installed. The `parquet` crate's own reader
//! judges the rows. The suites in `python/` do the same with other engines and real servers.

#![allow(clippy::unwrap_used, clippy::panic, reason = "a failing helper should fail its test")]

mod bad_input;
mod conflicts;
mod deletes;
mod faults;
mod fixture;
mod large;
mod memory;
mod proof;
mod random;
mod sizes;
mod sorting;
mod ways;
