//! Sinter as a library: all that the `sinter` command does, without flags, signals or printing.
//!
//! Load a [`Config`], make a [`Resolver`] of it, and give that to a [`Client`]. A job's [`Options`] are
//! the same whether flags, the config file or a program fills them. The calls need a multi-threaded Tokio
//! runtime.

mod client;
mod cluster;
mod config;
mod job;
mod locate;
mod maintain;
mod patterns;
mod queries;
mod reader;
mod resolver;
pub mod serve;

pub use client::Client;
pub use cluster::Cluster;
pub use config::{Config, catalog_keys, read_secret};
pub use job::{Interrupt, Observer, Outcome, Unattended};
pub use locate::{absolute, table_name, table_or_namespace};
pub use maintain::Maintained;
pub use patterns::pattern;
pub use queries::read_queries;
pub use resolver::{Overrides, Resolver};
pub use sinter_common::options::{Command, Options, Place};
pub use sinter_common::{Error, ErrorKind, Result};
pub use sinter_coordinator::documents;
pub use sinter_coordinator::server::openapi;
pub use sinter_worker::Resources;
