//! Column metrics are most of a manifest, and most are never looked at. So a data manifest stays in
//! memory as it was stored, compressed, and its metrics are decoded when one of them is first used.

use std::fmt;
use std::ops::Deref;
use std::sync::{Arc, LazyLock, OnceLock};

use bytes::Bytes;

use super::read::read_metrics;
use super::{Counts, Metrics};

static NO_METRICS: LazyLock<Metrics> = LazyLock::new(Metrics::default);

/// One file's metrics.
#[derive(Clone, Default)]
pub(crate) enum StoredMetrics {
    #[default]
    None,
    Here(Box<Metrics>),
    /// With the entry's place in its manifest.
    Shelved(Arc<Shelf>, u32),
}

/// The part of a manifest whose files have the same counts of NaN, which is usually all of it.
pub(crate) struct Shelf {
    manifest: Arc<Stored>,
    nans: Counts,
}

struct Stored {
    bytes: Bytes,
    decoded: OnceLock<Vec<Metrics>>,
}

/// Takes the metrics of a manifest's entries, each in turn.
pub(super) struct Shelver {
    last: Arc<Shelf>,
    next: u32,
}

impl Shelver {
    pub(super) fn new(manifest: &Bytes) -> Self {
        let manifest = Arc::new(Stored { bytes: manifest.clone(), decoded: OnceLock::new() });
        Self { last: Arc::new(Shelf { manifest, nans: Counts::default() }), next: 0 }
    }

    pub(super) fn put(&mut self, metrics: &Metrics) -> StoredMetrics {
        if self.last.nans != metrics.nans {
            // A slice would keep its whole block alive.
            let nans = Counts(metrics.nans.0.as_deref().map(Bytes::copy_from_slice));
            self.last = Arc::new(Shelf { manifest: self.last.manifest.clone(), nans });
        }
        self.next += 1;
        StoredMetrics::Shelved(self.last.clone(), self.next - 1)
    }
}

impl StoredMetrics {
    /// Every plan needs these, so they are at hand without decoding.
    pub(crate) fn nan_free_fields(&self) -> Vec<i32> {
        let nans = match self {
            Self::Shelved(shelf, _) => &shelf.nans,
            _ => &self.nans,
        };
        nans.pairs().into_iter().filter(|(_, nans)| *nans == 0).map(|(id, _)| id).collect()
    }
}

impl Deref for StoredMetrics {
    type Target = Metrics;

    fn deref(&self) -> &Metrics {
        match self {
            Self::None => &NO_METRICS,
            Self::Here(metrics) => metrics,
            Self::Shelved(shelf, place) => {
                let Stored { bytes, decoded } = &*shelf.manifest;
                // The same bytes were decoded without fault when the manifest was read.
                let all = decoded.get_or_init(|| read_metrics(bytes).unwrap_or_default());
                all.get(*place as usize).unwrap_or(&NO_METRICS)
            }
        }
    }
}

impl From<Metrics> for StoredMetrics {
    fn from(metrics: Metrics) -> Self {
        Self::Here(Box::new(metrics))
    }
}

impl PartialEq for StoredMetrics {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl fmt::Debug for StoredMetrics {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(formatter)
    }
}
