//! Lists the files and folders in a folder.

use futures::{StreamExt, TryStreamExt};
use object_store::ObjectMeta;
use object_store::path::Path;

use super::location::odd_keys;
use super::{Storage, disk, failure};
use crate::Result;

#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Listed {
    /// The path relative to the folder that was listed.
    pub path: String,
    pub size: u64,
    /// The tag changes whenever the file does. On local disk it is made of the inode, time and size.
    pub etag: String,
    pub modified_ms: i64,
}

impl Listed {
    pub(super) fn new(folder: &Path, object: ObjectMeta) -> Self {
        let path = object.location.as_ref().strip_prefix(folder.as_ref()).unwrap_or_default();
        let modified_ms = object.last_modified.timestamp_millis();
        let etag =
            object.e_tag.map_or_else(|| modified_ms.to_string(), |etag| etag.trim_matches('"').to_owned());
        Self { path: path.trim_start_matches('/').to_owned(), size: object.size, etag, modified_ms }
    }
}

impl Storage {
    /// Lists the files directly in a folder. A missing folder has none.
    pub async fn list_level(&self, folder: &str) -> Result<Vec<Listed>> {
        Ok(self.list_with_folders(folder).await?.0)
    }

    /// Lists the files directly in a folder, and the names of its subfolders.
    pub async fn list_with_folders(&self, folder: &str) -> Result<(Vec<Listed>, Vec<String>)> {
        let (store, location) = self.open(folder)?;
        let listing = store.list_with_delimiter(Some(&location.key)).await;
        let listing = listing.map_err(|cause| failure("list", folder, &cause))?;
        let files = listing.objects.into_iter().map(|object| Listed::new(&location.key, object));
        let files = files.filter(|file| !file.path.is_empty() && !odd_keys::is_marked(&file.path));
        let names = listing
            .common_prefixes
            .iter()
            .filter_map(Path::filename)
            .filter(|name| !odd_keys::is_marked(name));
        Ok((files.collect(), names.map(str::to_owned).collect()))
    }

    pub async fn list_names(&self, folder: &str) -> Result<Vec<String>> {
        Ok(self.list_level(folder).await?.into_iter().map(|file| file.path).collect())
    }

    pub async fn list_folders(&self, folder: &str) -> Result<Vec<String>> {
        Ok(self.list_with_folders(folder).await?.1)
    }

    /// Lists the files under a folder at any depth, in no order, and only those that sort after `after`.
    pub async fn list(&self, folder: &str, after: Option<&str>) -> Result<Vec<Listed>> {
        let (store, location) = self.open(folder)?;
        if let Some(path) = location.local_path().filter(|_| after.is_none()) {
            return disk::list(path).await.map_err(|cause| failure("list", folder, &cause));
        }
        let objects = match after {
            Some(name) => store.list_with_offset(Some(&location.key), &location.key.clone().join(name)),
            None => store.list(Some(&location.key)),
        };
        let files = objects.map_ok(|object| Listed::new(&location.key, object)).try_collect().await;
        let mut files: Vec<_> = files.map_err(|cause| failure("list", folder, &cause))?;
        // An empty object is the placeholder of a folder. Leaving out any other could lose its rows.
        let odd_files = files.extract_if(.., |file| odd_keys::is_marked(&file.path));
        match odd_files.filter(|file| file.size > 0).last() {
            Some(odd) => Err(odd_keys::refusal(&format!("{}/{}", folder.trim_end_matches('/'), odd.path))),
            None => Ok(files),
        }
    }

    /// Whether a folder exists, which on object storage means that it holds a file.
    pub async fn has_folder(&self, folder: &str) -> Result<bool> {
        let (store, location) = self.open(folder)?;
        if let Some(path) = location.local_path() {
            return Ok(path.is_dir());
        }
        let first = store.list(Some(&location.key)).next().await.transpose();
        first.map(|first| first.is_some()).map_err(|cause| failure("list", folder, &cause))
    }
}
