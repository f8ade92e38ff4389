//! Finds tables by listing a catalog, or the folders that a pattern matches.

use std::collections::HashSet;
use std::sync::Arc;

use futures::{StreamExt, stream};
use parking_lot::Mutex;
use sinter_common::{ErrorKind, Result};
use sinter_formats::{Address, DiscoveredKind, Finder, Table};
use sinter_proto::TableName;
use tokio::sync::OnceCell;

use crate::settings::Policies;
use crate::settings::pattern::{Pattern, glob};
use crate::tables::{ResolvedTable, TableHandle, TableResolver};

const FOLDERS_AT_ONCE: usize = 8;

/// Lists and opens the tables of one catalog or one path pattern. Those tables share its clients.
pub(crate) struct TableLister {
    pub(crate) pattern: Pattern,
    /// A template for the listed tables, which gives their catalog settings and storage.
    target: Result<ResolvedTable>,
    tables: Arc<dyn TableResolver>,
    finder: OnceCell<Finder>,
    /// The namespace and the name of each listed table that the finder cannot open.
    unmanaged: Mutex<HashSet<(Vec<String>, String)>>,
}

pub(crate) struct ListedTable {
    pub(crate) key: String,
    pub(crate) name: TableName,
    pub(crate) version: Option<String>,
}

/// A policy must name a table in full if its catalog only says where it is, while a command takes every match.
#[derive(Clone, Copy, Eq, PartialEq)]
pub(crate) enum Purpose {
    Policy,
    Command,
}

impl TableLister {
    pub(crate) fn new(pattern: Pattern, tables: &Arc<dyn TableResolver>) -> Self {
        let name = match pattern.clone() {
            Pattern::Name { catalog, rest } => TableName { catalog, name: rest, ..TableName::default() },
            Pattern::Path { root, .. } => TableName { location: root, ..TableName::default() },
        };
        let target = tables.find(&name).map(|handle| handle.resolved().clone());
        Self { pattern, target, tables: tables.clone(), finder: OnceCell::new(), unmanaged: Mutex::default() }
    }

    fn target(&self, name: &TableName) -> Result<ResolvedTable> {
        let mut target = self.target.clone()?;
        match &mut target.address {
            Address::Path { location, .. } => location.clone_from(&name.location),
            Address::Catalog { namespace, table, .. } => {
                namespace.clone_from(&name.namespace);
                table.clone_from(&name.name);
            }
        }
        Ok(target)
    }

    /// Lists the tables that any of the patterns matches.
    pub(crate) async fn list(
        &self,
        patterns: Vec<&Pattern>,
        policies: &Policies,
        purpose: Purpose,
    ) -> Result<Vec<ListedTable>> {
        let ResolvedTable { address, storage, .. } = self.target.clone()?;
        let mut listed = Vec::new();
        if let Address::Catalog { catalog, properties, .. } = &address {
            let finder =
                self.finder.get_or_try_init(|| Finder::connect(catalog, properties, &storage)).await?;
            let may_match =
                |namespace: &[String]| patterns.iter().any(|pattern| pattern.may_reach(namespace));
            let mut unmanaged = HashSet::new();
            for found in finder.list(&may_match).await? {
                let (catalog, namespace) = (catalog.clone(), found.namespace);
                let name = TableName { catalog, namespace, name: found.table, ..TableName::default() };
                let is_taken_in = match found.kind {
                    DiscoveredKind::Managed => true,
                    DiscoveredKind::Located if purpose == Purpose::Command => true,
                    DiscoveredKind::Located => {
                        patterns.iter().any(|own| own.matches(&name) && !own.to_string().contains('*'))
                    }
                    DiscoveredKind::Partitioned => policies.settings(&name).switch_locations,
                };
                if is_taken_in && found.kind != DiscoveredKind::Managed {
                    unmanaged.insert((name.namespace.clone(), name.name.clone()));
                }
                listed.extend(is_taken_in.then_some((name, found.version)));
            }
            *self.unmanaged.lock() = unmanaged;
        } else if let Pattern::Path { root, levels } = &self.pattern {
            for location in sinter_formats::folders(&storage, root, levels, glob).await? {
                listed.push((TableName { location, ..TableName::default() }, None));
            }
        }
        listed.retain(|(name, _)| patterns.iter().any(|pattern| pattern.matches(name)));
        let with_key = |(name, version)| Ok(ListedTable { key: self.target(&name)?.key(), name, version });
        listed.into_iter().map(with_key).collect()
    }

    /// Lists the tables of the lister's own pattern in the order of their names, without the folders that hold no table.
    pub(crate) async fn names(&self) -> Result<Vec<TableName>> {
        let mut listed = self.list(vec![&self.pattern], &self.tables.policies(), Purpose::Command).await?;
        listed.sort_by(|a, b| a.key.cmp(&b.key));
        let if_table = |ListedTable { name, .. }| async move {
            let is_absent = !name.location.is_empty()
                && self.check_exists(&name).await.is_err_and(|error| error.kind() == ErrorKind::NotFound);
            (!is_absent).then_some(name)
        };
        let found: Vec<_> = stream::iter(listed).map(if_table).buffered(FOLDERS_AT_ONCE).collect().await;
        Ok(found.into_iter().flatten().collect())
    }

    async fn check_exists(&self, name: &TableName) -> Result<()> {
        self.open(name).await?.check_exists().await
    }

    pub(crate) async fn open(&self, name: &TableName) -> Result<Arc<dyn Table>> {
        let (handle, shared) = (self.tables.find(name)?, self.target(name)?);
        // A table with its own encryption settings cannot use the shared clients.
        if handle.resolved().storage.settings() != shared.storage.settings() {
            return handle.open().await;
        }
        let is_managed = !self.unmanaged.lock().contains(&(name.namespace.clone(), name.name.clone()));
        match self.finder.get().filter(|_| is_managed) {
            Some(finder) => Ok(finder.open(&name.namespace, &name.name)),
            None => shared.open().await,
        }
    }
}

/// Lists the tables that a pattern matches, in the order of their names.
pub async fn find_tables(pattern: &str, tables: &Arc<dyn TableResolver>) -> Result<Vec<TableName>> {
    TableLister::new(pattern.parse()?, tables).names().await
}
