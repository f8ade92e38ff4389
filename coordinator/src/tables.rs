//! How the coordinator gets from a table's name to the table.

use std::sync::Arc;

use async_trait::async_trait;
use sinter_common::storage::{Location, Storage};
use sinter_common::{ColumnReader, Error, Result};
use sinter_formats::{Address, Table};
use sinter_proto::{FileList, JobRequest, TableName};

use crate::settings::Policies;

/// A table that has been found by its name, and not yet been contacted. The simulator supplies its own.
#[async_trait]
pub trait TableHandle: Send + Sync {
    fn resolved(&self) -> &ResolvedTable;

    /// Connects to the table's catalog.
    async fn open(&self) -> Result<Arc<dyn Table>>;
}

/// Resolves the names of tables by a coordinator's configuration.
pub trait TableResolver: Send + Sync {
    /// Finds a table without contacting any server, and refuses one that jobs may not reach.
    fn find(&self, name: &TableName) -> Result<Arc<dyn TableHandle>>;

    /// Finds a table with the credentials of a stage, if the stage has its own.
    fn find_for(&self, name: &TableName, _stage: &str) -> Result<Arc<dyn TableHandle>> {
        self.find(name)
    }

    /// Returns the means to read data files in this process.
    fn column_reader(&self) -> Result<Arc<dyn ColumnReader>> {
        Err(Error::unsupported("this coordinator was set up without the means to read data files"))
    }

    fn policies(&self) -> Policies {
        Policies::default()
    }
}

/// Finds the table that a request names, with the credentials of the request's stage.
pub(crate) fn table_of(request: &JobRequest, tables: &dyn TableResolver) -> Result<Arc<dyn TableHandle>> {
    let name = request.table.as_ref().ok_or_else(|| Error::usage("the request names no table"))?;
    tables.find_for(name, request.stage_name())
}

/// A table's address, with the storage and the credentials that reach it.
#[derive(Clone)]
pub struct ResolvedTable {
    pub address: Address,
    pub storage: Storage,
    /// `None` means the main branch.
    pub branch: Option<String>,
}

impl ResolvedTable {
    /// Returns a key that is the same for every name of the table, and for all its branches.
    pub fn key(&self) -> String {
        match &self.address {
            Address::Path { location, .. } => match self.storage.locate(location) {
                Ok(located) => located.resolved().to_string(),
                Err(_) => location.clone(),
            },
            Address::Catalog { .. } => self.name().to_string(),
        }
    }

    /// Lists the live data files. Local ones are plain paths, which every tool can open.
    pub async fn files(&self) -> Result<FileList> {
        let plain = |path: &str| Some(Location::parse(path).ok()?.local_path()?.display().to_string());
        let paths = self.open().await?.head().await?.data_files().await?;
        Ok(FileList { files: paths.into_iter().map(|path| plain(&path).unwrap_or(path)).collect() })
    }

    /// Returns the table's name, which holds no setting or secret.
    pub fn name(&self) -> TableName {
        TableName { branch: self.branch.clone(), ..self.address.name() }
    }
}

#[async_trait]
impl TableHandle for ResolvedTable {
    fn resolved(&self) -> &ResolvedTable {
        self
    }

    async fn open(&self) -> Result<Arc<dyn Table>> {
        sinter_formats::open(&self.address, &self.storage, self.branch.as_deref()).await
    }
}

/// A resolved table resolves every name to itself.
impl TableResolver for ResolvedTable {
    fn find(&self, _: &TableName) -> Result<Arc<dyn TableHandle>> {
        Ok(Arc::new(self.clone()))
    }
}
