//! `VACUUM` as two stages. Expiry deletes files that have tombstones, and orphan removal deletes files that the
//! log does not name.

use std::collections::HashMap;
use std::sync::Arc;

use futures::TryStreamExt;
use parking_lot::Mutex;
use sinter_common::{Error, Result};
use sinter_proto::{Hold, MaintenanceReport};

use crate::delta::kernel::{self, Projection};
use crate::delta::log::{DeltaLog, commits};
use crate::delta::protocol::{Add, DvDescriptor, Remove, Schema, TableState, interval, paths};
use crate::detect::Format;
use crate::maintenance::ownership::shared;
use crate::maintenance::{
    Cutoff, DAY_MS, ListedFiles, MaintenanceRun, Markers, OrphanScan, Orphans, OwnershipGuard, PathSet,
    SinterFolder, file_to_delete, unknown_pin,
};

/// When a file was last needed.
#[derive(Clone, Copy)]
struct Tombstone {
    ms: i64,
    /// The version that removed the file, or a later one.
    version: i64,
    kind: &'static str,
}

/// Every file that the log names.
struct ReferencedFiles<'a> {
    log: &'a DeltaLog,
    live: PathSet,
    removed: HashMap<u64, Tombstone>,
    /// The version up to which the commits have been read.
    version: i64,
    /// The newest version whose commit has been cleaned up, or -1.
    newest_missing: i64,
}

/// Returns the paths of a data file and of its deletion vector's file, each with its kind.
fn files_of(root: &str, uri: &str, vector: Option<&DvDescriptor>) -> Result<Vec<(String, &'static str)>> {
    let path = paths::absolute(root, uri);
    let vector = vector.map(|vector| paths::vector(root, &path, vector)).transpose()?;
    let vector = vector.filter(|vector| !vector.path.is_empty()).map(|vector| (vector.path, "delete"));
    Ok(vector.into_iter().chain([(path, "data")]).collect())
}

impl<'a> ReferencedFiles<'a> {
    /// Adds a tombstone. A file that was removed more than once keeps the latest time and version.
    fn add_tombstone(&mut self, path: &str, new: Tombstone) {
        let known = self.removed.entry(self.live.key(path)).or_insert(new);
        known.ms = known.ms.max(new.ms);
        known.version = known.version.max(new.version);
    }

    /// If the `remove` has no time, only the age of the file counts, as in Delta's own `VACUUM`.
    fn add_remove(&mut self, root: &str, remove: &Remove, version: i64) -> Result<()> {
        for (path, kind) in files_of(root, &remove.path, remove.deletion_vector.as_ref())? {
            self.add_tombstone(
                &path,
                Tombstone { ms: remove.deletion_timestamp.unwrap_or(0), version, kind },
            );
        }
        Ok(())
    }

    /// Adds the files that the log names up to `state`. A file that was live at an earlier call stays live.
    async fn catch_up(&mut self, state: &Arc<TableState>) -> Result<()> {
        let (log, root) = (&self.log.commits, &state.root);
        state.check_supported()?;
        if self.version == state.version {
            return Ok(());
        }
        let live = Arc::new(Mutex::new(std::mem::take(&mut self.live)));
        let filled = live.clone();
        find_live_files(self.log, state, move |path| {
            filled.lock().insert(path);
            false
        })
        .await?;
        self.live = std::mem::take(&mut *live.lock());
        // A checkpoint drops tombstones that the rollback window may still need, so all commits are read.
        let listed = log.since(self.version + 1).await?.commits;
        let versions: Vec<_> = listed.into_keys().filter(|version| *version <= state.version).collect();
        let mut commits = commits::open_each(log, versions);
        let mut newest_missing = None;
        let mut expected = self.version + 1;
        while let Some((version, commit)) = commits.try_next().await? {
            let Some(mut commit) = commit else { continue };
            if version > expected {
                newest_missing = Some(version - 1);
            }
            expected = version + 1;
            while let Some(actions) = commit.next().await? {
                for action in actions {
                    if let Some(remove) = action.remove {
                        self.add_remove(root, &remove, version)?;
                    }
                    if let Some(change_file) = action.cdc {
                        let tombstone = Tombstone { ms: 0, version: version + 1, kind: "data" };
                        self.add_tombstone(&paths::absolute(root, &change_file.path), tombstone);
                    }
                }
            }
        }
        if expected <= state.version {
            newest_missing = Some(state.version);
        }
        // Only the checkpoint still has the tombstones of commits that were cleaned up.
        if let Some(version) = newest_missing {
            self.newest_missing = version;
            for remove in kernel::tombstones(&log.storage, root, state.version).await? {
                self.add_remove(root, &remove, version)?;
            }
        }
        self.version = state.version;
        Ok(())
    }

    fn contains(&mut self, path: &str) -> bool {
        self.live.may_contain(path) || self.removed.contains_key(&self.live.key(path))
    }

    /// Returns a file's tombstone if the file was removed before the cutoff, and cannot be live.
    fn expired_tombstone(&mut self, path: &str, cutoff: Cutoff) -> Option<Tombstone> {
        let tombstone = *self.removed.get(&self.live.key(path))?;
        (tombstone.ms < cutoff.ms && !self.live.may_contain(path)).then_some(tombstone)
    }
}

/// Returns the paths of the live data files and deletion vectors that `is_wanted` accepts.
async fn find_live_files(
    log: &DeltaLog,
    state: &Arc<TableState>,
    is_wanted: impl Fn(&str) -> bool + Send + Sync + 'static,
) -> Result<Vec<String>> {
    let root = state.root.clone();
    let look = move |found: &Mutex<Vec<String>>, files: &[(&str, &Add)]| {
        let mut found = found.lock();
        for (_, add) in files {
            let paths =
                files_of(&root, &add.path, add.deletion_vector.as_ref())?.into_iter().map(|(path, _)| path);
            found.extend(paths.filter(|path| is_wanted(path)));
        }
        Ok(())
    };
    log.scan(state, Projection::Identities, look).await
}

/// Refuses while a live file is missing. Call it once the scan has ended.
async fn check_live_files(
    log: &DeltaLog,
    guard: &OwnershipGuard,
    listed: ListedFiles,
    state: &Arc<TableState>,
) -> Result<()> {
    guard.check_present(find_live_files(log, state, move |path| !listed.has(path)).await?).await
}

pub(super) fn retention_ms(state: &TableState) -> Result<i64> {
    Ok(interval::property_ms(&state.metadata.configuration, interval::FILE_RETENTION)?.unwrap_or(7 * DAY_MS))
}

/// Reads the log and starts the listing, which both stages do first.
async fn begin<'a>(
    log: &'a DeltaLog,
    guard: &'a OwnershipGuard,
    run: &'a MaintenanceRun,
) -> Result<(Cutoff, ReferencedFiles<'a>, OrphanScan<'a>, MaintenanceReport)> {
    let state = log.newest().await?;
    state.check_supported()?;
    if guard.converted_version.is_some() && !state.has_iceberg_view() {
        return Err(shared(
            &log.root,
            "it is also an Iceberg table, which UniForm no longer keeps up to date",
        ));
    }
    let retention_ms = retention_ms(&state)?;
    let cutoff = run.cutoff(retention_ms, retention_ms)?;
    let leaves = Schema::of(&state)?.partition;
    let names = leaves.iter().flat_map(|leaf| [&leaf.logical[0], &leaf.physical[0]]).cloned().collect();
    let scan = OrphanScan::new(run, guard, &log.root, names)?;
    let live = PathSet::new(&state.root);
    let mut referenced =
        ReferencedFiles { log, live, removed: HashMap::new(), version: -1, newest_missing: -1 };
    referenced.catch_up(&state).await?;
    let (snapshot_before, cutoff_ms) = (Some(state.version), Some(cutoff.ms));
    let report = MaintenanceReport { snapshot_before, cutoff_ms, ..MaintenanceReport::default() };
    Ok((cutoff, referenced, scan, report))
}

/// Lists the versions that must stay readable together with all later ones, each with the reason.
pub(super) fn pins(run: &MaintenanceRun, markers: &Markers, newest: i64) -> Result<Vec<(i64, String)>> {
    if let Some(pin) = run.request.pins.iter().find(|pin| !(0..=newest).contains(pin)) {
        return Err(unknown_pin(*pin));
    }
    let mut pins: Vec<_> = run.request.pins.iter().map(|pin| (*pin, "a pin".to_owned())).collect();
    if let Some(count) = run.request.retain_last {
        pins.push(((newest + 1).saturating_sub_unsigned(count).max(0), format!("the last {count} versions")));
    }
    pins.extend(markers.bases());
    Ok(pins)
}

pub(super) async fn expire(log: &DeltaLog, run: &MaintenanceRun) -> Result<MaintenanceReport> {
    let sinter_folder = SinterFolder::new(&log.commits.storage, &log.root);
    let guard = OwnershipGuard::open(&sinter_folder, Format::Delta, &log.root, &[]).await?;
    let (cutoff, mut referenced, mut scan, mut report) = begin(log, &guard, run).await?;
    // An unknown pin is refused even if no file has expired.
    pins(run, &Markers::default(), referenced.version)?;
    let mut candidates = Vec::new();
    while let Some(file) = scan.next().await? {
        if file.modified_ms < cutoff.ms && referenced.expired_tombstone(&file.path, cutoff).is_some() {
            candidates.push(file);
        }
    }
    if candidates.is_empty() {
        return Ok(report);
    }
    let markers = run.announce_deletion(&sinter_folder).await?;
    // A rollback may have restored a candidate during the listing, so each is checked against the new head.
    let state = log.newest().await?;
    referenced.catch_up(&state).await?;
    check_live_files(log, &guard, scan.listed(), &state).await?;
    let mut expired = Vec::new();
    for file in candidates {
        expired.extend(referenced.expired_tombstone(&file.path, cutoff).map(|tombstone| (tombstone, file)));
    }
    let mut holds = pins(run, &markers, referenced.version)?;
    holds.extend(
        guard.converted_version.map(|version| (version, "the Iceberg metadata of UniForm".to_owned())),
    );
    let recent = expired.iter().filter(|(tombstone, _)| tombstone.ms >= cutoff.superseded_ms());
    if let Some(first) = recent.map(|(tombstone, _)| tombstone.version - 1).min() {
        holds.push((first, "the rollback window".to_owned()));
    }
    let last_needed = expired.iter().map(|(tombstone, _)| tombstone.version - 1).max().unwrap_or(0);
    for (snapshot, reason) in holds.into_iter().filter(|(first, _)| *first <= last_needed) {
        expired.retain(|(tombstone, _)| tombstone.version <= snapshot);
        let snapshots = (last_needed - snapshot + 1) as u64;
        report.holds.push(Hold { reason, snapshot, snapshots, writer: None });
    }
    let mut files: Vec<_> = expired
        .into_iter()
        .map(|(tombstone, file)| file_to_delete(file.path, file.size, tombstone.kind))
        .collect();
    files.sort_by(|a, b| (&a.kind, &a.path).cmp(&(&b.kind, &b.path)));
    run.delete(&guard, files, &[], report).await
}

pub(super) async fn remove_orphans(log: &DeltaLog, run: &MaintenanceRun) -> Result<MaintenanceReport> {
    let sinter_folder = SinterFolder::new(&log.commits.storage, &log.root);
    let guard = OwnershipGuard::open(&sinter_folder, Format::Delta, &log.root, &[]).await?;
    let (cutoff, mut referenced, mut scan, report) = begin(log, &guard, run).await?;
    let mut orphans = Orphans::default();
    while let Some(file) = scan.next().await? {
        orphans.seen += 1;
        if !referenced.contains(&file.path) {
            orphans.add(file, cutoff);
        }
    }
    let markers = sinter_folder.markers().await?;
    let state = log.newest().await?;
    // A checkpoint drops old tombstones, so a file that only the Iceberg metadata still names could look like an orphan.
    if let Some(version) = guard.converted_version.filter(|version| *version < referenced.newest_missing) {
        return Err(Error::invalid(format!(
            "the Iceberg metadata of UniForm is at version {version}, which the log no longer reaches, so nothing was \
             deleted; write to the table with Spark, which brings that metadata up to date"
        )));
    }
    referenced.catch_up(&state).await?;
    if !orphans.is_empty() {
        check_live_files(log, &guard, scan.listed(), &state).await?;
    }
    orphans.delete(scan, markers, |path| referenced.contains(path), report).await
}
