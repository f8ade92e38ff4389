//! What local disk needs beyond an object store: syncing, batched reads, whole listings, and tidying.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use super::Listed;

/// Runs blocking file-system work off the async threads.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> io::Result<T> + Send + 'static) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(io::Error::other)?
}

pub(super) async fn read_all(paths: Vec<PathBuf>) -> io::Result<Vec<io::Result<Vec<u8>>>> {
    blocking(move || Ok(paths.iter().map(fs::read).collect())).await
}

/// Unlike the local store's listing, it neither hides a name such as `batch#1` nor fails on an odd one.
pub(super) async fn list(folder: PathBuf) -> io::Result<Vec<Listed>> {
    let describe = |entry: walkdir::Result<walkdir::DirEntry>, folder: &Path| {
        let entry = entry?;
        let (metadata, path) = (entry.metadata()?, entry.path().strip_prefix(folder).unwrap_or(entry.path()));
        let micros = metadata.mtime() * 1_000_000 + metadata.mtime_nsec() / 1000;
        Ok::<_, walkdir::Error>(metadata.is_file().then(|| Listed {
            path: path.to_string_lossy().into_owned(),
            size: metadata.len(),
            etag: format!("{:x}-{micros:x}-{:x}", metadata.ino(), metadata.len()),
            modified_ms: micros.div_euclid(1000),
        }))
    };
    blocking(move || {
        let mut files = Vec::new();
        for entry in WalkDir::new(&folder).min_depth(1).follow_links(true) {
            match describe(entry, &folder) {
                Err(error)
                    if error.io_error().is_some_and(|cause| cause.kind() == io::ErrorKind::NotFound) => {}
                file => files.extend(file?),
            }
        }
        Ok(files)
    })
    .await
}

/// Makes a file durable, with its name in each folder above it, since any of them may be new.
pub(super) async fn sync(path: PathBuf) -> io::Result<()> {
    blocking(move || {
        File::open(&path)?.sync_all()?;
        for folder in path.ancestors().skip(1) {
            use io::ErrorKind::{InvalidInput, PermissionDenied, ReadOnlyFilesystem, Unsupported};
            match File::open(folder).and_then(|folder| folder.sync_all()) {
                // Not a folder that we made, or a file system with no such notion.
                Err(error)
                    if matches!(
                        error.kind(),
                        PermissionDenied | InvalidInput | Unsupported | ReadOnlyFilesystem
                    ) => {}
                other => other?,
            }
        }
        Ok(())
    })
    .await
}

/// Removes a folder with all that it holds, half-written files included.
pub(super) async fn remove_folder(path: PathBuf) -> io::Result<()> {
    blocking(move || match fs::remove_dir_all(&path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
        _ => Ok(()),
    })
    .await
}

/// Removes the attempt, job and partition folders above `path` that are left empty.
pub(super) fn prune(path: &Path) {
    let named = |folder: &Path, test: fn(&str) -> bool| {
        folder.file_name().and_then(|name| name.to_str()).is_some_and(test)
    };
    let is_job = |folder: &Path| named(folder, |name| name.starts_with("sinter-"));
    for folder in path.ancestors().skip(1) {
        let ours =
            is_job(folder) || folder.parent().is_some_and(is_job) || named(folder, |name| name.contains('='));
        if !ours || fs::remove_dir(folder).is_err() {
            return;
        }
    }
}
