//! Passes over the live entries of manifests, in parallel and in bounded memory.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use sinter_common::avro::Container;
use sinter_common::storage::Storage;
use sinter_common::threads::on_own_thread;
use sinter_common::units::MIB;
use sinter_common::{Error, Result};
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;

use super::{Entry, Manifest, ManifestFile, read_list, read_manifest};
use crate::iceberg::model::{Metadata, Snapshot, Spec, encrypted};
use crate::spill::{self, Reservation};

const MANIFESTS_IN_FLIGHT: usize = 16;
/// The allocator keeps about this much for each thread that decodes manifests and fills a spool.
const BYTES_PER_THREAD: u64 = 12 * MIB;
/// Manifests with up to this many entries in all are read as soon as their snapshot is loaded, which checks them.
const ENTRIES_READ_AT_LOAD: u64 = 50_000;

static READS: AtomicU64 = AtomicU64::new(0);

pub fn manifest_reads() -> u64 {
    READS.load(Ordering::Relaxed)
}

pub(crate) async fn fetch(storage: &Storage, path: &str) -> Result<Bytes> {
    READS.fetch_add(1, Ordering::Relaxed);
    storage.get(path).await
}

/// Reads a snapshot's manifest list. In the earliest tables, the snapshot names its manifests itself.
pub(crate) async fn manifests_of(storage: &Storage, snapshot: &Snapshot) -> Result<Vec<ManifestFile>> {
    let unreadable = |path: &str, error: Error| error.context(format!("cannot read {path}"));
    if let Some(path) = snapshot.list_path()? {
        return read_list(&fetch(storage, path).await?).map_err(|error| unreadable(path, error));
    }
    let describe = |path: String| async move {
        let bytes = fetch(storage, &path).await?;
        let header =
            Container::open(&bytes).map_err(|error| unreadable(&path, error))?.header("partition-spec-id");
        let spec_id = header.and_then(|id| str::from_utf8(id).ok()?.parse().ok()).unwrap_or(0);
        Ok(ManifestFile { length: bytes.len() as i64, spec_id, path, ..ManifestFile::default() })
    };
    stream::iter(snapshot.manifests.clone().unwrap_or_default())
        .map(describe)
        .buffered(MANIFESTS_IN_FLIGHT)
        .try_collect()
        .await
}

/// Returns how many manifests may be read at once, up to `most`, if each takes `growth` times its size.
pub(crate) fn reads_in_flight<'a>(
    list: impl Iterator<Item = &'a ManifestFile>,
    growth: u64,
    most: usize,
) -> usize {
    let largest = list.map(|listed| listed.length).max().unwrap_or(0).max(1) as u64;
    ((spill::share() / growth / largest) as usize).clamp(2, most)
}

/// Reads the manifests of one snapshot.
pub(crate) struct ManifestReader {
    storage: Storage,
    metadata: Arc<Metadata>,
    /// Whether the entries of the whole snapshot would fit in the caches. A part of them would save little.
    fits_in_cache: bool,
}

type Visitor = Arc<dyn Fn(&[Arc<Entry>]) -> Result<()> + Send + Sync>;

impl ManifestReader {
    pub(crate) fn new(storage: &Storage, metadata: &Arc<Metadata>, manifests: &[Arc<Manifest>]) -> Self {
        let bytes = manifests.iter().map(|manifest| manifest.estimated_bytes()).fold(0, u64::saturating_add);
        Self { storage: storage.clone(), metadata: metadata.clone(), fits_in_cache: bytes <= spill::share() }
    }

    /// Whether manifests that have never been read may stay so, with the list and the summary standing for them.
    pub(crate) fn may_leave_unread(&self, snapshot: &Snapshot, unread: &[Arc<Manifest>]) -> bool {
        let entries = unread.iter().map(|manifest| manifest.estimated_entries()).fold(0, u64::saturating_add);
        let are_few = entries <= ENTRIES_READ_AT_LOAD && self.fits_in_cache;
        !are_few && snapshot.has("total-files-size") && unread.iter().all(|own| own.listed().is_complete())
    }

    /// Gives the live entries of the manifests to `visit` in batches, and returns the state that it leaves.
    /// Several threads may call it at once, in no certain order.
    pub(crate) async fn fold<S: Default + Send + 'static>(
        &self,
        manifests: Vec<Arc<Manifest>>,
        visit: impl Fn(&Mutex<S>, &[Arc<Entry>]) -> Result<()> + Send + Sync + 'static,
    ) -> Result<S> {
        let state = Arc::new(Mutex::new(S::default()));
        let shared = state.clone();
        let visit: Visitor = Arc::new(move |entries| visit(&shared, entries));
        let in_flight = reads_in_flight(manifests.iter().map(|own| own.listed()), 1, MANIFESTS_IN_FLIGHT);
        let threads = Semaphore::new((spill::share() / BYTES_PER_THREAD).clamp(2, in_flight as u64) as usize);
        let scans: Vec<_> =
            manifests.into_iter().map(|manifest| self.scan(manifest, visit.clone(), &threads)).collect();
        stream::iter(scans).buffered(in_flight).try_collect::<()>().await?;
        Ok(std::mem::take(&mut *state.lock()))
    }

    async fn scan(&self, manifest: Arc<Manifest>, visit: Visitor, threads: &Semaphore) -> Result<()> {
        let listed = manifest.listed();
        if let Some((entries, _)) = manifest.entries.get() {
            return visit(entries);
        }
        if manifest.is_empty() {
            return Ok(());
        }
        if listed.key_metadata.as_ref().is_some_and(|key| !key.is_empty()) {
            return Err(encrypted());
        }
        let spec = self.metadata.spec(listed.spec_id)?.clone();
        let bytes = fetch(&self.storage, &listed.path).await?;
        let reservation = self.fits_in_cache.then(|| Reservation::new(manifest.estimated_bytes())).flatten();
        let decode = move || decode(&manifest, &bytes, &spec, reservation, &visit);
        let _thread = threads.acquire().await.map_err(Error::internal)?;
        // The blocking pool would take each of its threads in turn, and each would hold on to the pages that it freed.
        // One of them still waits for the result, because that is how a runtime with a paused clock knows of the work.
        let (decoded, runtime) = (on_own_thread("sinter-manifest", decode), Handle::current());
        spawn_blocking(move || runtime.block_on(decoded)).await.map_err(Error::internal)?
    }
}

/// With a reservation, the manifest keeps its entries.
fn decode(
    manifest: &Manifest,
    bytes: &Bytes,
    spec: &Spec,
    reservation: Option<Reservation>,
    visit: &Visitor,
) -> Result<()> {
    let (mut kept, mut visitor_failed) = (Vec::new(), false);
    let read = read_manifest(bytes, manifest.listed().clone(), spec, |entries| {
        visit(&entries).inspect_err(|_| visitor_failed = true)?;
        kept.extend(reservation.as_ref().map(|_| entries).unwrap_or_default());
        Ok(())
    });
    let facts = read.map_err(|error| {
        if visitor_failed {
            error
        } else {
            Error::invalid(format!("cannot read {}: {error}", manifest.listed().path))
        }
    })?;
    // Setting fails only if another scan has read the same manifest meanwhile.
    let _ = manifest.facts.set(facts);
    if let Some(reservation) = reservation {
        let _ = manifest.entries.set((kept, reservation));
    }
    Ok(())
}
