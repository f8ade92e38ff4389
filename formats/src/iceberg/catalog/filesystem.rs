//! File-system tables: the highest `metadata/vN.metadata.json` is current, and creating the next
//! one is the commit.

use async_trait::async_trait;
use sinter_common::storage::{Location, Storage};
use sinter_common::{Error, ErrorKind, Result};

use super::next::{NextMetadata, extension};
use super::{Catalog, Edit, Loaded, read_metadata};
use crate::CommitOutcome;

/// A writer that deletes old versions can remove the newest one listed before it is read.
const LOAD_TRIES: usize = 5;

pub(super) struct FileSystem {
    storage: Storage,
    /// The table's folder, or one of its metadata files, which can only be read.
    location: String,
    conditional_puts: bool,
}

/// A metadata file's name without its ending.
fn stem(name: &str) -> Option<&str> {
    [".gz.metadata.json", ".metadata.json", ".metadata.json.gz"]
        .into_iter()
        .find_map(|ending| name.strip_suffix(ending))
}

pub(crate) fn is_metadata_file(path: &str) -> bool {
    stem(path).is_some()
}

fn version_of(path: &str) -> Option<u64> {
    stem(path.rsplit('/').next()?)?.strip_prefix('v')?.parse().ok()
}

/// Catalogs name their files `00012-<uuid>`. A bare `<uuid>` is a Hadoop writer's staged file.
fn is_from_catalog(name: &str) -> bool {
    let stem = stem(name).filter(|stem| stem.parse::<uuid::Uuid>().is_err());
    stem.and_then(|stem| stem.split_once('-')).is_some_and(|(number, _)| number.parse::<u64>().is_ok())
}

impl FileSystem {
    pub(super) fn new(storage: &Storage, location: &str, conditional_puts: bool) -> Self {
        Self {
            storage: storage.clone(),
            location: location.trim_end_matches('/').to_owned(),
            conditional_puts,
        }
    }

    fn file(&self, name: &str) -> String {
        format!("{}/metadata/{name}", self.location)
    }

    /// The hint is not consulted: it is written after the commit, so it can be behind.
    async fn newest(&self) -> Result<String> {
        let location = &self.location;
        let names = self.storage.list_names(&self.file("")).await?;
        if names.iter().any(|name| is_from_catalog(name)) {
            return Err(Error::invalid(format!(
                "{location} belongs to a catalog, which alone knows its current state; name the table as catalog.namespace.table"
            )));
        }
        let newest = names.iter().filter_map(|name| Some((version_of(name)?, name))).max();
        newest.map(|(_, name)| self.file(name)).ok_or_else(|| {
            Error::not_found(format!("there is no Iceberg table at {location}; give the folder that holds `metadata`, or catalog.namespace.table"))
        })
    }

    /// Helps readers that do not list the folder. Failing to write it loses nothing.
    async fn write_hint(&self, version: u64) {
        // Hadoop's local file system would refuse the new hint for not matching the old checksum.
        self.storage.discard(&self.file(".version-hint.text.crc")).await;
        if let Err(error) =
            self.storage.put(&self.file("version-hint.text"), version.to_string().into()).await
        {
            tracing::warn!("the commit landed, but the version hint is behind: {error}");
        }
    }
}

#[async_trait]
impl Catalog for FileSystem {
    async fn load(&self) -> Result<Loaded> {
        if is_metadata_file(&self.location) {
            return read_metadata(&self.storage, self.location.clone()).await;
        }
        let mut tries = 1;
        loop {
            match read_metadata(&self.storage, self.newest().await?).await {
                Err(error) if error.kind() == ErrorKind::NotFound && tries < LOAD_TRIES => tries += 1,
                result => return result,
            }
        }
    }

    async fn version(&self) -> Result<String> {
        // The size tells a table from one that was made in its place.
        let newest = self.newest().await?;
        Ok(format!("{newest} {}", self.storage.size(&newest).await.unwrap_or(0)))
    }

    fn check_writable(&self, loaded: &Loaded) -> Result<()> {
        let (location, stated) = (Location::parse(&self.location)?, &loaded.metadata.location);
        if is_metadata_file(&self.location) {
            return Err(Error::invalid(
                "a metadata file can only be read; to commit, give the table's folder or its name in its catalog",
            ));
        }
        if !location.is_same_place(&Location::parse(stated)?) {
            return Err(Error::invalid(format!(
                "{} is a copy of the table at {stated}, and its metadata still names the files there; compact the original, or rewrite the copy's paths",
                self.location
            )));
        }
        if location.local_path().is_none() && !self.conditional_puts {
            return Err(Error::invalid(
                "a file-system table on object storage is safe only if every writer commits with conditional puts, and Hadoop's rename \
                 can overwrite another writer's commit; pass --conditional-puts if all writers do so or none is running, or use a catalog",
            ));
        }
        Ok(())
    }

    async fn commit(&self, base: &Loaded, edit: Edit<'_>) -> CommitOutcome {
        let base_file = base.version.as_deref().unwrap_or_default();
        let next =
            version_of(base_file).ok_or_else(|| Error::invalid(format!("{base_file} has no version number")));
        let (version, next) = match next.and_then(|version| Ok((version + 1, NextMetadata::new(base, edit)?)))
        {
            Ok(next) => next,
            Err(error) => return CommitOutcome::Rejected(error),
        };
        // Where old versions are deleted, the next name can be free again because it was taken long
        // ago. They are deleted oldest first, so that cannot be while the base exists.
        if self.storage.size(base_file).await.is_err() {
            return CommitOutcome::Lost;
        }
        let path = self.file(&format!("v{version}{}", extension(&base.metadata)));
        match self.storage.create(&path, next.content.clone()).await {
            Ok(true) => {}
            Ok(false) => return CommitOutcome::Lost,
            Err(error) if error.kind() == ErrorKind::Invalid => return CommitOutcome::Rejected(error),
            Err(error) => return CommitOutcome::Unknown(error),
        }
        if let Err(error) = self.storage.size(base_file).await {
            return CommitOutcome::Unknown(error);
        }
        self.write_hint(version).await;
        next.delete_obsolete(&self.storage).await;
        CommitOutcome::Committed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_numbered_names_mark_a_catalog() {
        assert!(is_from_catalog("00012-12345678-9abc-4def-8123-456789abcdef.gz.metadata.json"));
        assert!(!is_from_catalog("12345678-9abc-4def-8123-456789abcdef.metadata.json"));
        assert!(!is_from_catalog("v12.metadata.json"));
    }
}
