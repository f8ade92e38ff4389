//! The coordinator: it plans jobs, leases their tasks to workers, and commits them.
//!
//! [`Scheduler`] decides everything and does no I/O, and [`Runner`] carries out its effects.
//! [`InProcess`] and [`server`] put the same thin shell around them, and differ only in where the
//! state is kept and how workers call.

mod bounds;
mod chore;
mod effect;
mod in_process;
mod inspect;
mod job;
mod lane;
mod leader;
mod options;
mod planner;
pub mod policy;
mod pool;
mod request;
mod runner;
mod scheduler;
pub mod server;
mod source;
pub mod store;
mod vending;

pub use bounds::Bounds;
pub use effect::{Effect, Event, Recalled};
pub use in_process::InProcess;
pub use inspect::inspect;
pub use job::{Grant, Journal};
pub use request::preview;
pub use runner::Runner;
pub use scheduler::{Batch, Recovered, Scheduler, Write};
pub use source::{Files, Source, Tables, Target};
pub use store::WorkFolder;
