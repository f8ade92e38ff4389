//! The interface between the coordinator and a table format.
//!
//! `table.rs`, `survey.rs` and [`Inventory`] are required, and have no default methods. The other files, and
//! [`crate::maintenance::Maintenance`], are capabilities that a format may leave out.

mod access_check;
mod address;
pub mod ages;
mod diagnostics;
mod inventory;
mod publisher;
mod reservations;
mod survey;
mod table;

pub use access_check::*;
pub use address::*;
pub use diagnostics::*;
pub use inventory::*;
pub use publisher::*;
pub use reservations::*;
pub use survey::*;
pub use table::*;
