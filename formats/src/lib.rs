//! Table formats behind one trait: what files a table has, and how to swap some for others.

mod filter;
pub mod iceberg;
mod table;

use std::sync::Arc;

pub use filter::Filter;
use sinter_common::storage::Storage;
use sinter_common::{Properties, Result};
pub use table::*;

/// Where a table is.
#[derive(Clone)]
pub enum Address {
    /// A table that is found by its folder alone.
    Path {
        /// An absolute path or a URL.
        location: String,
        /// The operator declares that every writer commits with conditional puts.
        conditional_puts: bool,
    },
    /// A table that a catalog keeps.
    Catalog {
        /// The catalog's name.
        catalog: String,
        /// How to reach the catalog.
        properties: Properties,
        /// The levels of the namespace.
        namespace: Vec<String>,
        /// The table's name within it.
        table: String,
    },
}

/// Finds a table's format, and opens it at `branch` or its main line.
pub async fn open(address: &Address, storage: &Storage, branch: Option<&str>) -> Result<Arc<dyn Table>> {
    Ok(Arc::new(iceberg::IcebergTable::open(address, storage, branch).await?))
}
