//! Files on local disk, S3, GCS and Azure, addressed by the names that tables hold.

mod access;
mod atomic;
mod cleanup;
mod cloud;
mod disk;
mod failure;
mod listing;
mod location;
mod upload;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use location::Root;
use object_store::local::LocalFileSystem;
use object_store::prefix::PrefixStore;
use object_store::{ObjectStore, ObjectStoreExt};
use parking_lot::Mutex;

use crate::units::MIB;
use crate::{Error, ErrorKind, Result};

pub use atomic::Tag;
pub use cloud::{ENCRYPTION_KEYS, ENDPOINT_KEYS, GoogleTokens, Grants, StorageSettings, Vendor};
pub use failure::failure;
pub use listing::Listed;
pub use location::Location;
pub use location::odd_keys::has_odd_key;
pub use upload::{PART_BYTES, Upload};

/// Large reads are split into requests of this size, so that each has a timeout of its own.
const REQUEST_BYTES: u64 = 16 * MIB;
const REQUESTS_IN_FLIGHT: usize = 4;

/// Wraps every store as it is built, to add behaviour such as throttling or injected faults.
pub type Layer = Arc<dyn Fn(Arc<dyn ObjectStore>) -> Arc<dyn ObjectStore> + Send + Sync>;

/// Reads and writes files in any supported store. A write that returns is durable. Clients are built on first
/// use, so a local table needs no cloud settings, and clones share them.
#[derive(Clone, Default)]
pub struct Storage {
    buckets: cloud::Buckets,
    layer: Option<Layer>,
    /// The only folders that may be reached, if there is such a limit.
    allowed: Option<Arc<[Location]>>,
    inputs: Option<Arc<cloud::InputKeys>>,
    stores: Arc<Mutex<HashMap<Root, Arc<dyn ObjectStore>>>>,
}

impl Storage {
    pub fn new(settings: StorageSettings) -> Self {
        Self { buckets: cloud::Buckets::new(settings), ..Self::default() }
    }

    #[must_use]
    pub fn with_layer(self, layer: Layer) -> Self {
        Self { layer: Some(layer), stores: Arc::default(), ..self }
    }

    /// Returns a storage that refuses every location outside `folders`.
    #[must_use]
    pub fn confined_to(self, folders: &[Location]) -> Self {
        Self { allowed: Some(folders.iter().map(Location::resolved).collect()), ..self }
    }

    /// Parses a path or a URL, and refuses one outside the allowed folders.
    pub fn locate(&self, url: &str) -> Result<Location> {
        let location = Location::parse(url)?;
        let Some(folders) = &self.allowed else { return Ok(location) };
        let real = location.resolved();
        folders.iter().any(|folder| real.is_within(folder)).then_some(location).ok_or_else(|| {
            Error::invalid(format!("{url} is not in a location that the coordinator allows"))
                .remedy("add it to `locations` under [allow] in the coordinator's sinter.toml")
        })
    }

    /// Refuses unless [`Storage::locate`] accepts each of the files. It is quick for files that share a folder.
    pub fn check_reachable<'a>(&self, urls: impl Iterator<Item = &'a str>) -> Result<()> {
        let mut checked_folder = None;
        for url in urls {
            let (folder, name) = url.rsplit_once('/').unzip();
            let is_plain = name.is_some_and(|name| {
                !name.starts_with('.') && name.bytes().all(|byte| byte.is_ascii_graphic())
            });
            // Where folders are limited, any file could be a link to one outside them.
            if !(self.allowed.is_none() && is_plain && folder == checked_folder) {
                self.locate(url)?;
                checked_folder = folder;
            }
        }
        Ok(())
    }

    pub fn settings(&self) -> &StorageSettings {
        &self.buckets.settings
    }

    fn open(&self, url: &str) -> Result<(Arc<dyn ObjectStore>, Location)> {
        let location = self.locate(url)?;
        let mut stores = self.stores.lock();
        if let Some(store) = stores.get(&location.root) {
            return Ok((store.clone(), location));
        }
        let mut store = match &location.root {
            Root::Local => Arc::new(LocalFileSystem::new()) as Arc<dyn ObjectStore>,
            root => Arc::new(self.buckets.store(root, self.inputs.clone())),
        };
        if let Some(layer) = &self.layer {
            store = layer(store);
        }
        stores.insert(location.root.clone(), store.clone());
        Ok((store, location))
    }

    /// Returns a folder as a store of its own, for libraries that take one.
    pub fn folder_store(&self, folder: &str) -> Result<Arc<dyn ObjectStore>> {
        let (store, location) = self.open(folder)?;
        Ok(Arc::new(PrefixStore::new(store, location.key)))
    }

    /// Reads a whole file in one request.
    pub async fn get(&self, url: &str) -> Result<Bytes> {
        let (store, location) = self.open(url)?;
        let read = async { store.get(&location.key).await?.bytes().await };
        read.await.map_err(|cause| failure("read", url, &cause))
    }

    pub async fn get_all(&self, urls: &[&str]) -> Result<Vec<Bytes>> {
        let locations = urls.iter().map(|url| self.locate(url)).collect::<Result<Vec<_>>>()?;
        match locations.iter().map(Location::local_path).collect::<Option<Vec<_>>>() {
            // The local store switches threads twice for each file, which costs more than a tiny read.
            Some(paths) if self.layer.is_none() => {
                let contents = disk::read_all(paths).await.map_err(Error::unavailable)?.into_iter().zip(urls);
                contents.map(|(content, url)| content.map_err(|cause| failure("read", url, &cause))).collect()
            }
            _ => futures::future::try_join_all(urls.iter().map(|url| self.get(url))).await,
        }
    }

    pub async fn get_if_exists(&self, url: &str) -> Result<Option<Bytes>> {
        match self.get(url).await {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            content => content.map(Some),
        }
    }

    /// Returns a file's size, and its content unless it is larger than `limit`.
    pub async fn get_if_small(&self, url: &str, limit: u64) -> Result<(u64, Option<Bytes>)> {
        let (store, location) = self.open(url)?;
        let read = async {
            let found = store.get(&location.key).await?;
            let size = found.meta.size;
            Ok::<_, object_store::Error>((
                size,
                if size <= limit { Some(found.bytes().await?) } else { None },
            ))
        };
        read.await.map_err(|cause| failure("read", url, &cause))
    }

    /// Reads exactly `range`, or fails.
    pub async fn get_range(&self, url: &str, range: Range<u64>) -> Result<Bytes> {
        let (store, location) = self.open(url)?;
        let step = if location.root == Root::Local { u64::MAX } else { REQUEST_BYTES };
        let starts = std::iter::successors(Some(range.start), |start| start.checked_add(step));
        let requests: Vec<_> = starts
            .take_while(|start| *start < range.end)
            .map(|start| start..range.end.min(start.saturating_add(step)))
            .collect();
        let mut parts: Vec<Bytes> = stream::iter(requests)
            .map(|request| store.get_range(&location.key, request))
            .buffered(REQUESTS_IN_FLIGHT)
            .try_collect()
            .await
            .map_err(|cause| failure("read", url, &cause))?;
        let bytes = if parts.len() == 1 { parts.swap_remove(0) } else { parts.concat().into() };
        if bytes.len() as u64 != range.end.saturating_sub(range.start) {
            return Err(Error::invalid(format!("{url} is truncated: it ends before byte {}", range.end)));
        }
        Ok(bytes)
    }

    /// Like [`Storage::get_range`], for a new file that is read once from start to end. On local disk the system
    /// does not keep it in its cache, where it would take the place of other files.
    pub async fn read_back(&self, url: &str, range: Range<u64>) -> Result<Bytes> {
        let bytes = self.get_range(url, range.clone()).await?;
        if let Some(path) =
            self.locate(url)?.local_path().filter(|_| self.layer.is_none() && range.end > PART_BYTES as u64)
        {
            disk::uncache(path, range.end).await;
        }
        Ok(bytes)
    }

    pub async fn size(&self, url: &str) -> Result<u64> {
        let (store, location) = self.open(url)?;
        Ok(store.head(&location.key).await.map_err(|cause| failure("read", url, &cause))?.size)
    }

    /// Whether the store keeps a file's content after it is deleted, as far as that file shows. Google's store does
    /// so by default, and does not show it.
    pub async fn may_keep_versions(&self, url: &str) -> Result<bool> {
        let (store, location) = self.open(url)?;
        let found = store.head(&location.key).await.map_err(|cause| failure("read", url, &cause))?;
        Ok(matches!(location.root, Root::Gcs { .. })
            || found.version.is_some_and(|version| version != "null"))
    }

    /// Writes a whole file, and replaces any file of that name.
    pub async fn put(&self, url: &str, content: Bytes) -> Result<()> {
        let (store, location) = self.open(url)?;
        store.put(&location.key, content.into()).await.map_err(|cause| failure("write", url, &cause))?;
        sync(url, &location).await
    }

    /// Deletes a file that nothing refers to. A failure leaves an orphan, so it is only logged.
    pub async fn discard(&self, url: &str) {
        let delete = async {
            let (store, location) = self.open(url)?;
            store.delete(&location.key).await.map_err(|cause| failure("delete", url, &cause))?;
            Ok(location)
        };
        finish_discard(delete.await);
    }

    /// Works like [`Storage::discard`], for everything under a folder.
    pub async fn discard_folder(&self, folder: &str) {
        let delete = async {
            let (store, location) = self.open(folder)?;
            if let Some(path) = location.local_path() {
                disk::remove_folder(path).await.map_err(|cause| failure("delete", folder, &cause))?;
            } else {
                let keys = store.list(Some(&location.key)).map_ok(|object| object.location).boxed();
                let deleted = store.delete_stream(keys).try_for_each(|_| async { Ok(()) });
                deleted.await.map_err(|cause| failure("delete", folder, &cause))?;
            }
            Ok(location)
        };
        finish_discard(delete.await);
    }
}

fn finish_discard(deleted: Result<Location>) {
    match deleted.map(|location| location.local_path()) {
        Ok(Some(path)) => disk::prune(&path),
        Err(error) if error.kind() != ErrorKind::NotFound => {
            tracing::warn!("left an unused file behind: {error}")
        }
        _ => {}
    }
}

async fn sync(url: &str, location: &Location) -> Result<()> {
    let Some(path) = location.local_path() else { return Ok(()) };
    disk::sync(path).await.map_err(|cause| failure("sync", url, &cause))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_the_first_creator_wins_and_a_repeat_knows_its_own_file() {
        let folder = tempfile::tempdir().unwrap();
        let (storage, root) = (Storage::default(), folder.path().to_str().unwrap());
        let url = format!("{root}/v1");
        assert!(storage.create(&url, "first".into()).await.unwrap());
        assert!(!storage.create(&url, "second".into()).await.unwrap());
        assert!(storage.create(&url, "first".into()).await.unwrap());
        assert_eq!(storage.list_names(root).await.unwrap(), ["v1"]);
    }

    #[tokio::test]
    async fn short_and_missing_files_are_named() {
        let folder = tempfile::tempdir().unwrap();
        let (storage, url) = (Storage::default(), format!("{}/p=a%2Fb c/f", folder.path().display()));
        assert_eq!(storage.get(&url).await.unwrap_err().kind(), ErrorKind::NotFound);
        storage.put(&url, "abc".into()).await.unwrap();
        assert!(folder.path().join("p=a%2Fb c/f").exists());
        assert!(storage.get_range(&url, 1..9).await.unwrap_err().to_string().contains("truncated"));
    }

    #[tokio::test]
    async fn confined_storage_reaches_nothing_outside_its_folders() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().to_str().unwrap();
        Storage::default().put(&format!("{root}/lake2/f"), "abc".into()).await.unwrap();
        let storage = Storage::default().confined_to(&[Location::parse(&format!("{root}/lake")).unwrap()]);
        storage.put(&format!("file:{root}/lake/new/f"), "abc".into()).await.unwrap();
        std::os::unix::fs::symlink(format!("{root}/lake2"), format!("{root}/lake/link")).unwrap();
        for path in ["lake2/f", "lake/../lake2/f", "lake/link/f", "lake/link/new/f"] {
            let url = format!("{root}/{path}");
            for error in [storage.get(&url).await.err(), storage.get_all(&[&url]).await.err()] {
                assert!(error.unwrap().to_string().contains("[allow]"), "{path}");
            }
        }
    }

    #[tokio::test]
    async fn discarding_an_attempt_removes_only_the_folders_made_for_it() {
        let folder = tempfile::tempdir().unwrap();
        let (storage, attempt) =
            (Storage::default(), format!("{}/data/p=1/sinter-j/a/", folder.path().display()));
        storage.put(&format!("{attempt}f"), "abc".into()).await.unwrap();
        storage.discard_folder(&attempt).await;
        assert_eq!(std::fs::read_dir(folder.path().join("data")).unwrap().count(), 0);
    }
}
