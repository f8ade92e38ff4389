//! Collects the files that some snapshots reach. The set only grows, and each manifest is read once.

use std::collections::{BTreeSet, HashMap, HashSet};

use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use sinter_common::storage::Storage;
use sinter_common::{Error, ErrorKind, Result};
use sinter_proto::DeadFile;

use crate::iceberg::manifest::{
    ManifestFile, NamedFile, TotalsCheck, fetch, read_files, read_list, reads_in_flight,
};
use crate::iceberg::model::{Metadata, STATISTICS, Snapshot, metadata_folder};
use crate::iceberg::operations::LoadedMetadata;
use crate::maintenance::{MaintenanceRun, PathSet, file_to_delete};

const READS_IN_FLIGHT: usize = 32;
/// The names in a manifest take up to about this many times its stored size.
const NAMES_GROWTH: u64 = 5;

pub(super) struct ReachableFiles<'a> {
    storage: &'a Storage,
    run: &'a MaintenanceRun,
    pub(super) paths: PathSet,
    /// The paths of the lists and manifests that have been seen, exactly as they were spelled.
    met: HashSet<String>,
    unopened: Vec<ManifestFile>,
    audit: TotalsCheck,
    /// Whether the last call of [`Self::only_in`] met a manifest that may describe files which had left the table.
    pub(super) met_deleted_entries: bool,
}

/// A file's path with its size and content, or with `None` if it is missing.
type Read<T> = (String, Option<(u64, T)>);

/// Reads and parses files in parallel.
fn read_each<K: Send + 'static, T: Send + 'static>(
    storage: &Storage,
    files: Vec<(String, K)>,
    in_flight: usize,
    parse: fn(&Bytes, &K) -> Result<T>,
) -> impl Stream<Item = Result<Read<T>>> + Send + use<K, T> {
    let storage = storage.clone();
    let read = move |(path, known): (String, K)| {
        let storage = storage.clone();
        async move {
            let bytes = match fetch(&storage, &path).await {
                Err(error) if error.kind() == ErrorKind::NotFound => return Ok((path, None)),
                bytes => bytes?,
            };
            let parsed =
                tokio::task::spawn_blocking(move || Ok((bytes.len() as u64, parse(&bytes, &known)?))).await;
            match parsed.map_err(Error::invalid).flatten() {
                Ok(parsed) => Ok((path, Some(parsed))),
                Err(error) => Err(unreadable(&path, error)),
            }
        }
    };
    stream::iter(files).map(read).buffered(in_flight)
}

fn read_manifests(
    storage: &Storage,
    manifests: Vec<(String, ManifestFile)>,
    parse: fn(&Bytes, &ManifestFile) -> Result<Vec<NamedFile>>,
) -> impl Stream<Item = Result<Read<Vec<NamedFile>>>> + Send + use<> {
    let in_flight =
        reads_in_flight(manifests.iter().map(|(_, listed)| listed), NAMES_GROWTH, READS_IN_FLIGHT);
    read_each(storage, manifests, in_flight, parse)
}

fn unreadable(path: &str, cause: Error) -> Error {
    cause
        .context(format!("cannot read {path}"))
        .remedy("nothing was deleted. Unless another expiry was at work, restore it or expire its snapshots")
}

/// Returns the content of a file that must exist.
fn required<T>(path: &str, read: Option<(u64, T)>) -> Result<T> {
    read.map(|(_, content)| content).ok_or_else(|| unreadable(path, Error::not_found("it does not exist")))
}

fn lists_of<'a>(snapshots: impl Iterator<Item = &'a Snapshot>) -> Vec<(String, ())> {
    snapshots.filter_map(|snapshot| Some((snapshot.list_path().ok()??.to_owned(), ()))).collect()
}

/// Returns the manifests that snapshots name themselves, because they have no list.
fn unlisted_manifests<'a>(
    snapshots: impl Iterator<Item = &'a Snapshot>,
) -> impl Iterator<Item = ManifestFile> {
    let paths =
        snapshots.filter(|own| own.manifest_list.is_none()).flat_map(|own| own.manifests.iter().flatten());
    paths.map(|path| ManifestFile { path: path.clone(), ..ManifestFile::default() })
}

/// Returns the statistics files, each with the id of its snapshot.
fn statistics(metadata: &Metadata) -> impl Iterator<Item = (i64, DeadFile)> {
    STATISTICS.into_iter().flat_map(|key| metadata.list(key)).filter_map(|item| {
        let (path, size) =
            (item["statistics-path"].as_str()?, item["file-size-in-bytes"].as_u64().unwrap_or(0));
        Some((
            item["snapshot-id"].as_i64().unwrap_or(-1),
            file_to_delete(path.to_owned(), size, "statistics"),
        ))
    })
}

impl<'a> ReachableFiles<'a> {
    pub(super) fn new(storage: &'a Storage, run: &'a MaintenanceRun, metadata: &Metadata) -> Self {
        let paths = PathSet::new(&metadata.location);
        Self {
            storage,
            run,
            paths,
            met: HashSet::new(),
            unopened: Vec::new(),
            audit: TotalsCheck::default(),
            met_deleted_entries: false,
        }
    }

    /// Adds the metadata files, and the kept snapshots' lists and manifests. It opens no manifest yet.
    pub(super) async fn add(
        &mut self,
        loaded: &LoadedMetadata,
        is_kept: impl Fn(i64) -> bool + Send,
    ) -> Result<()> {
        let metadata = &loaded.metadata;
        let hints = [format!("{}/metadata", metadata.location), metadata_folder(metadata)];
        let hints = hints.map(|folder| format!("{folder}/version-hint.text"));
        for path in loaded.files().chain(hints.iter().map(String::as_str)) {
            self.paths.insert(path);
        }
        for (_, file) in statistics(metadata).filter(|(id, _)| is_kept(*id)) {
            self.paths.insert(&file.path);
        }
        let mut snapshots = HashMap::new();
        for snapshot in metadata.snapshots().filter(|own| is_kept(own.id)) {
            if let Some(path) = snapshot.list_path()?
                && self.met.insert(path.to_owned())
            {
                snapshots.insert(path.to_owned(), snapshot);
            }
            self.meet(unlisted_manifests([snapshot].into_iter()));
        }
        let lists = snapshots.keys().map(|path| (path.clone(), ())).collect();
        let mut lists = read_each(self.storage, lists, READS_IN_FLIGHT, |bytes, ()| read_list(bytes));
        while let Some((path, list)) = lists.try_next().await? {
            self.run.check_may_continue()?;
            self.paths.insert(&path);
            let list = required(&path, list)?;
            self.audit.check(self.storage, metadata, snapshots[&path], &list).await?;
            self.meet(list);
        }
        Ok(())
    }

    fn meet(&mut self, manifests: impl IntoIterator<Item = ManifestFile>) {
        for listed in manifests {
            if !self.met.contains(&listed.path) {
                self.met.insert(listed.path.clone());
                self.paths.insert(&listed.path);
                self.unopened.push(listed);
            }
        }
    }

    /// Adds the live files of the manifests that have not been opened yet.
    pub(super) async fn open_manifests(&mut self) -> Result<()> {
        let manifests = self.unopened.drain(..).map(|listed| (listed.path.clone(), listed)).collect();
        let mut manifests = read_manifests(self.storage, manifests, read_files);
        while let Some((path, files)) = manifests.try_next().await? {
            self.run.check_may_continue()?;
            for file in required(&path, files)? {
                self.paths.insert(&file.path);
            }
        }
        Ok(())
    }

    /// Returns the files that only the snapshots `ids` reach. The ids must be sorted. Whatever is missing or
    /// damaged in those snapshots is left to the removal of orphans.
    pub(super) async fn only_in(&mut self, metadata: &Metadata, ids: &[i64]) -> Result<Vec<DeadFile>> {
        let (mut found, mut new) = (Vec::new(), PathSet::new(&metadata.location));
        let snapshots = || ids.iter().filter_map(|id| metadata.snapshot(*id));
        let mut lists = read_each(self.storage, lists_of(snapshots()), READS_IN_FLIGHT, |bytes, _| {
            Ok(read_list(bytes).unwrap_or_default())
        });
        let (mut met, mut manifests) = (HashSet::new(), Vec::new());
        let mut meet = |listed: ManifestFile| {
            if !self.met.contains(&listed.path) && !met.contains(&listed.path) {
                met.insert(listed.path.clone());
                manifests.push((listed.path.clone(), listed));
            }
        };
        unlisted_manifests(snapshots()).for_each(&mut meet);
        while let Some((path, list)) = lists.try_next().await? {
            self.run.check_may_continue()?;
            let Some((size, list)) = list else { continue };
            found.push(file_to_delete(path, size, "manifest-list"));
            list.into_iter().for_each(&mut meet);
        }
        self.met_deleted_entries = manifests.iter().any(|(_, listed)| listed.may_have_deleted_entries());
        if !manifests.is_empty() {
            self.open_manifests().await?;
        }
        let parse = |bytes: &Bytes, listed: &_| Ok(read_files(bytes, listed).unwrap_or_default());
        let mut manifests = read_manifests(self.storage, manifests, parse);
        while let Some((path, files)) = manifests.try_next().await? {
            self.run.check_may_continue()?;
            let Some((size, files)) = files else { continue };
            for NamedFile { path, size, holds_deletes, .. } in files {
                if !self.paths.contains(&path) && new.insert(&path) {
                    found.push(file_to_delete(path, size, if holds_deletes { "delete" } else { "data" }));
                }
            }
            found.push(file_to_delete(path, size, "manifest"));
        }
        let of_ids = statistics(metadata).filter(|(id, _)| ids.binary_search(id).is_ok());
        found.extend(of_ids.map(|(_, file)| file));
        Ok(self.unreachable_among(found, metadata))
    }

    /// Adds all that can be read of another history, which may be damaged or partly deleted.
    pub(super) async fn add_foreign(&mut self, metadata: &Metadata) -> Result<()> {
        let ids = Vec::from_iter(BTreeSet::from_iter(metadata.snapshots().map(|snapshot| snapshot.id)));
        for file in self.only_in(metadata, &ids).await? {
            self.paths.insert(&file.path);
            self.met.extend((file.kind == "manifest").then_some(file.path));
        }
        Ok(())
    }

    /// Returns the paths of the files that are live on a branch or tag and that `is_wanted` accepts.
    pub(super) async fn live_files(
        &self,
        metadata: &Metadata,
        mut is_wanted: impl FnMut(&NamedFile) -> bool + Send,
    ) -> Result<Vec<String>> {
        let tips = || metadata.refs().filter_map(|(_, _, id)| metadata.snapshot(id));
        let mut lists =
            read_each(self.storage, lists_of(tips()), READS_IN_FLIGHT, |bytes, ()| read_list(bytes));
        let mut manifests: HashMap<_, _> =
            unlisted_manifests(tips()).map(|own| (own.path.clone(), own)).collect();
        while let Some((path, list)) = lists.try_next().await? {
            manifests.extend(required(&path, list)?.into_iter().map(|listed| (listed.path.clone(), listed)));
        }
        let (mut manifests, mut found) =
            (read_manifests(self.storage, Vec::from_iter(manifests), read_files), Vec::new());
        while let Some((path, files)) = manifests.try_next().await? {
            self.run.check_may_continue()?;
            found.extend(required(&path, files)?.into_iter().filter(&mut is_wanted).map(|file| file.path));
        }
        Ok(found)
    }

    /// Returns the files that are not reachable, sorted and without duplicates.
    pub(super) fn unreachable_among(
        &mut self,
        mut files: Vec<DeadFile>,
        metadata: &Metadata,
    ) -> Vec<DeadFile> {
        let mut new = PathSet::new(&metadata.location);
        files.retain(|file| !self.paths.contains(&file.path) && new.insert(&file.path));
        files.sort_by(|a, b| (&a.kind, &a.path).cmp(&(&b.kind, &b.path)));
        files
    }
}
