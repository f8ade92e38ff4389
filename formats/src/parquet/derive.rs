//! The files through which readers get the newest version. Each follows from the version file alone,
//! and is replaced whole, so any run can repair what an interrupted one left.

use std::collections::BTreeMap;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::json;
use sinter_common::storage::Storage;
use sinter_common::{Error, ErrorKind, Properties, Result};

use super::listing::Listing;
use super::version::{FORMAT, Version};
use super::{Shared, view};
use crate::hive;
use crate::numbered::READS_IN_FLIGHT;

const MANIFESTS: &str = "_symlink_format_manifest";
const MANIFEST: &str = "manifest";

pub(super) async fn derive(folder: &Shared) -> Result<Properties> {
    let (mut derived, mut published) = (0, Properties::new());
    // A run that published meanwhile may have had its files overwritten by this one's older ones.
    while let Some((version, _)) = folder.newest().await?.filter(|(version, _)| version.version != derived) {
        (derived, published) = (version.version, derive_from(folder, &version).await?);
    }
    Ok(published)
}

async fn derive_from(folder: &Shared, version: &Version) -> Result<Properties> {
    let Shared { storage, place, history, .. } = folder;
    let complete = version.as_folder.then(|| place.url(true, &format!("folders/{}", version.version)));
    // The slow step comes first, so that the others are not written from a version that is long out of date.
    let laid_out = match &complete {
        Some(location) => lay_out(folder, version, location).await,
        None => Ok(()),
    };
    if folder.newest().await?.is_some_and(|(newest, _)| newest.version != version.version) {
        return Ok(Properties::new());
    }
    let (version_file, manifests, view) =
        (history.log.path(version.version), place.url(true, MANIFESTS), place.url(true, "view.sql"));
    write_manifests(folder, version, &manifests).await?;
    ensure(storage, view.clone(), view::definition(place, version)).await?;
    laid_out?;
    let current = json!({"format": FORMAT, "version": version.version, "version_file": version_file, "folder": complete});
    ensure(storage, place.url(true, "current.json"), format!("{current:#}\n")).await?;
    let always = [("version_file", version_file), ("symlink_manifest", manifests), ("duckdb_view", view)];
    let all = always.into_iter().chain(complete.map(|location| ("folder", location)));
    Ok(all.map(|(kind, location)| (kind.to_owned(), location)).collect())
}

async fn ensure(storage: &Storage, url: String, content: String) -> Result<()> {
    match storage.get(&url).await {
        Ok(stored) if stored == content => Ok(()),
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
        _ => storage.replace(&url, content.into()).await,
    }
}

/// One manifest for each partition. Directories below the last `key=value` belong to that partition.
async fn write_manifests(
    Shared { storage, place, .. }: &Shared,
    version: &Version,
    root: &str,
) -> Result<()> {
    // That of a partition without files is emptied, since a catalog may still point to it.
    let old = storage.list(root, None).await?.into_iter().map(|file| file.path);
    let is_manifest = |path: &String| path.rsplit('/').next() == Some(MANIFEST);
    let mut manifests: BTreeMap<_, _> = old.filter(is_manifest).map(|path| (path, String::new())).collect();
    for file in &version.files {
        let segments: Vec<_> = file.directory().split('/').collect();
        let depth = segments.iter().rposition(|segment| segment.contains('=')).map_or(0, |last| last + 1);
        let lines = manifests.entry(hive::join(&segments[..depth].join("/"), MANIFEST)).or_default();
        lines.extend([&place.url(file.is_output, &file.path), "\n"]);
    }
    let write = |(path, content)| ensure(storage, format!("{root}/{path}"), content);
    stream::iter(manifests).map(write).buffer_unordered(READS_IN_FLIGHT).try_collect().await
}

/// Gives every live file a name in one Hive-style folder, and marks that as complete.
async fn lay_out(folder: &Shared, version: &Version, location: &str) -> Result<()> {
    let (storage, marker) = (&folder.storage, format!("{location}/_SUCCESS"));
    match storage.size(&marker).await {
        Err(error) if error.kind() == ErrorKind::NotFound => {}
        found => return found.map(drop),
    }
    let mut copies = Vec::new();
    for (number, file) in version.files.iter().enumerate() {
        let name = hive::join(file.directory(), &format!("part-{number:05}.parquet"));
        let (from, to) = (folder.place.url(file.is_output, &file.path), format!("{location}/{name}"));
        copies.push(async move { storage.copy(&from, &to, file.size, file.is_output).await });
    }
    check_sources(folder, version).await?;
    stream::iter(copies).buffer_unordered(READS_IN_FLIGHT).try_collect::<()>().await?;
    check_sources(folder, version).await?;
    storage.replace(&marker, Bytes::new()).await
}

/// The sources that are live must still be the ones that the version means.
async fn check_sources(Shared { storage, place, .. }: &Shared, version: &Version) -> Result<()> {
    if version.files.iter().all(|file| file.is_output) {
        return Ok(());
    }
    let listing = Listing::of(storage, &place.source).await?;
    let mut live = version.present_sources().filter(|source| !source.is_merged);
    match live.find(|source| listing.unchanged(&source.path, source.size, &source.etag).is_none()) {
        Some(source) => Err(Error::invalid(format!(
            "{} was changed or removed before it could be copied into version {}'s folder; pass --rebuild",
            place.url(false, &source.path),
            version.version
        ))),
        None => Ok(()),
    }
}
