//! A catalog's tables, and the namespaces that could not be listed.

use sinter_common::{Error, Result};

use super::{TableEntry, TableName};

#[derive(Clone, Debug)]
pub struct Discovered {
    pub namespace: Vec<String>,
    pub table: String,
    /// The token that [`crate::Table::version`] would return, if the listing shows it.
    pub version: Option<String>,
    pub kind: DiscoveredKind,
}

/// Says when a pattern of names takes a table in.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum DiscoveredKind {
    /// The catalog takes the table's commits, and any pattern takes it in.
    Managed,
    /// The catalog only says where the table is. A policy must name it in full.
    Located,
    /// The catalog has the locations of the table's partitions. It needs `switch-locations`.
    Partitioned,
}

/// Up to this many failures may each have a cause of its own, however small the catalog is.
const SINGLE_FAILURES: usize = 2;

/// Checks whether so many requests have failed that the catalog must be down, and not just some entries broken.
pub(crate) fn is_outage(failed: usize, answered: usize) -> bool {
    failed > SINGLE_FAILURES.max(answered)
}

/// Says whether a namespace is worth listing.
pub(crate) type NamespaceFilter<'a> = &'a (dyn Fn(&[String]) -> bool + Sync);

#[derive(Default)]
pub(crate) struct Listing {
    /// The Iceberg tables.
    pub(crate) tables: Vec<Discovered>,
    /// The Delta tables and the plain Parquet ones.
    pub(crate) other_tables: Vec<Discovered>,
    /// The `namespace.table` and the folder of tables of any format, where the listing shows them.
    pub(crate) folders: Vec<(String, String)>,
    /// The namespaces that could not be listed, each with the cause.
    pub(crate) unlisted: Vec<(String, Error)>,
    pub(crate) listed: usize,
}

impl Listing {
    pub(crate) fn add(&mut self, name: TableName, entry: TableEntry, folders: Vec<String>) {
        let folders = folders.into_iter().filter(|folder| !folder.is_empty());
        self.folders.extend(folders.map(|folder| (name.to_string(), folder)));
        let TableName { namespace, table } = name;
        let (tables, kind, version) = match entry {
            TableEntry::Iceberg { metadata_location } => {
                (&mut self.tables, DiscoveredKind::Managed, Some(metadata_location))
            }
            TableEntry::Other(record) if record.is_delta() => {
                (&mut self.other_tables, DiscoveredKind::Located, None)
            }
            TableEntry::Other(record) if record.is_parquet() => {
                (&mut self.other_tables, DiscoveredKind::Partitioned, None)
            }
            TableEntry::Other(_) => return,
        };
        tables.push(Discovered { namespace: vec![namespace], table, version, kind });
    }

    /// Records a namespace that could not be listed. Fails once the failures show that the catalog is down.
    pub(crate) fn add_unlisted(&mut self, namespace: &str, cause: Error) -> Result<()> {
        self.unlisted.push((namespace.to_owned(), cause.clone()));
        let failed = self.unlisted.iter().filter(|(_, cause)| cause.is_retryable()).count();
        if cause.is_retryable() && is_outage(failed, self.listed) { Err(cause) } else { Ok(()) }
    }

    /// Fails if a namespace could not be listed for a transient cause, since its tables would look dropped.
    pub(crate) fn check_no_transient_failure(&self) -> Result<()> {
        let transient = self.unlisted.iter().find(|(_, cause)| cause.is_retryable());
        transient.map_or(Ok(()), |(_, cause)| Err(cause.clone()))
    }
}
