use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};
use sinter_common::Result;
use sinter_common::avro::{Decoder, Encoder};
use sinter_common::deletes::position_file::PATH_ID;
use sinter_proto::{FileFormat, Totals};

use super::ManifestFile;
use crate::iceberg::model::Partition;

#[derive(Clone, Copy, Debug, Default, Eq, Ord, PartialEq, PartialOrd)]
pub(crate) enum Status {
    Existing = 0,
    #[default]
    Added = 1,
    Deleted = 2,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
pub(crate) enum FileContent {
    #[default]
    Data = 0,
    PositionDeletes = 1,
    EqualityDeletes = 2,
}

/// Where an entry is stored. It tells entries apart even when two name the same file.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
pub(crate) struct EntryId {
    /// A hash of the manifest's path and sequence number.
    pub(super) manifest: u128,
    pub(super) position: u32,
}

/// A set of stored entries.
#[derive(Clone, Default)]
pub(crate) struct EntrySet(HashMap<u128, RoaringBitmap>);

impl EntrySet {
    pub(crate) fn contains(&self, id: EntryId) -> bool {
        self.0.get(&id.manifest).is_some_and(|positions| positions.contains(id.position))
    }

    pub(crate) fn has_entry_of(&self, manifest: &ManifestFile) -> bool {
        self.0.contains_key(&manifest.id())
    }

    pub(crate) fn count(&self) -> u64 {
        self.0.values().map(RoaringBitmap::len).sum()
    }
}

impl Extend<EntryId> for EntrySet {
    fn extend<I: IntoIterator<Item = EntryId>>(&mut self, ids: I) {
        for EntryId { manifest, position } in ids {
            self.0.entry(manifest).or_default().insert(position);
        }
    }
}

impl FromIterator<EntryId> for EntrySet {
    fn from_iter<I: IntoIterator<Item = EntryId>>(ids: I) -> Self {
        let mut set = Self::default();
        set.extend(ids);
        set
    }
}

/// A live file, with all that it inherits from its manifest filled in.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub(crate) struct Entry {
    /// Only an entry that was read from a manifest has one.
    #[serde(skip)]
    pub(crate) id: EntryId,
    /// The snapshot that added the file.
    pub(crate) snapshot_id: i64,
    /// The data sequence number, which orders data against deletes.
    pub(crate) sequence: i64,
    pub(crate) file_sequence: Option<i64>,
    pub(crate) file: DataFile,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub(crate) struct DataFile {
    pub(crate) content: FileContent,
    pub(crate) path: String,
    pub(crate) format: Box<str>,
    #[serde(skip)]
    pub(crate) partition: Arc<Partition>,
    pub(crate) records: u64,
    /// The writer gave a negative count, which means that it did not know. `records` is then zero.
    pub(crate) is_uncounted: bool,
    pub(crate) size: u64,
    #[serde(skip)]
    pub(crate) metrics: Option<Box<Metrics>>,
    pub(crate) key_metadata: Option<Box<[u8]>>,
    pub(crate) split_offsets: Option<Box<[i64]>>,
    pub(crate) equality_ids: Option<Box<[i32]>>,
    pub(crate) sort_order_id: Option<i32>,
    pub(crate) first_row_id: Option<i64>,
    pub(crate) referenced_data_file: Option<Box<str>>,
    pub(crate) content_offset: Option<u64>,
    pub(crate) content_size: Option<u64>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub(crate) struct Metrics {
    pub(crate) column_sizes: Counts,
    pub(crate) values: Counts,
    pub(crate) nulls: Counts,
    pub(crate) nans: Counts,
    pub(crate) lower: Bounds,
    pub(crate) upper: Bounds,
}

/// A map from field ids to counts. It stays in Avro's encoding, because most are copied without being read.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub(crate) struct Counts(#[serde(with = "raw")] pub(super) Option<Bytes>);

/// A map from field ids to bounds, in Avro's encoding.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub(crate) struct Bounds(#[serde(with = "raw")] pub(super) Option<Bytes>);

/// Spills an encoded map as plain bytes.
mod raw {
    use bytes::Bytes;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub(super) fn serialize<S: Serializer>(raw: &Option<Bytes>, to: S) -> Result<S::Ok, S::Error> {
        raw.as_deref().serialize(to)
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Bytes>, D::Error> {
        Ok(Option::<&[u8]>::deserialize(from)?.map(Bytes::copy_from_slice))
    }
}

fn encode<T>(pairs: &[(i32, T)], write: impl Fn(&mut Encoder, &T)) -> Option<Bytes> {
    let mut encoder = Encoder::default();
    encoder.items(pairs, |encoder, (id, value)| {
        encoder.long((*id).into());
        write(encoder, value);
    });
    Some(encoder.0.into())
}

fn decode<'a, T>(raw: &'a Option<Bytes>, read: impl Fn(&mut Decoder<'a>) -> Result<T>) -> Vec<(i32, T)> {
    let mut pairs = Vec::new();
    let pair = |decoder: &mut Decoder<'a>| {
        pairs.push((decoder.long()? as i32, read(decoder)?));
        Ok(())
    };
    // The bytes were checked when their manifest was read.
    match raw.as_ref().map(|raw| Decoder::new(raw).items(pair)) {
        Some(Ok(())) => pairs,
        _ => Vec::new(),
    }
}

impl Counts {
    pub(crate) fn new(pairs: &[(i32, u64)]) -> Self {
        Self(encode(pairs, |encoder, count| encoder.long(*count as i64)))
    }

    pub(crate) fn pairs(&self) -> Vec<(i32, i64)> {
        decode(&self.0, Decoder::long)
    }

    pub(crate) fn get(&self, id: i32) -> Option<i64> {
        self.pairs().into_iter().find(|(key, _)| *key == id).map(|(_, count)| count).filter(|n| *n >= 0)
    }
}

impl Bounds {
    pub(crate) fn new(pairs: &[(i32, Vec<u8>)]) -> Self {
        Self(encode(pairs, |encoder, bound| encoder.bytes(bound)))
    }

    pub(crate) fn pairs(&self) -> Vec<(i32, &[u8])> {
        decode(&self.0, Decoder::bytes)
    }

    pub(crate) fn get(&self, id: i32) -> Option<&[u8]> {
        self.pairs().into_iter().find(|(key, _)| *key == id).map(|(_, bound)| bound)
    }
}

impl DataFile {
    pub(crate) fn metrics(&self) -> &Metrics {
        static NONE: Metrics = Metrics {
            column_sizes: Counts(None),
            values: Counts(None),
            nulls: Counts(None),
            nans: Counts(None),
            lower: Bounds(None),
            upper: Bounds(None),
        };
        self.metrics.as_deref().unwrap_or(&NONE)
    }

    pub(crate) fn count_in(&self, totals: &mut Totals) {
        if self.content == FileContent::Data {
            totals.data_files += 1;
            totals.data_bytes += self.size;
        } else {
            totals.delete_files += 1;
        }
    }

    pub(crate) fn is_deletion_vector(&self) -> bool {
        self.content == FileContent::PositionDeletes && self.format.eq_ignore_ascii_case("puffin")
    }

    /// Returns the bytes that count towards the table's size. For a deletion vector, those are only its own blob.
    pub(crate) fn content_bytes(&self) -> u64 {
        self.content_size.filter(|_| self.is_deletion_vector()).unwrap_or(self.size)
    }

    /// Returns the path of the data file, if these are position deletes of a single one.
    pub(crate) fn referenced_path(&self) -> Option<&str> {
        if let Some(path) = &self.referenced_data_file {
            return Some(path);
        }
        let Metrics { lower, upper, .. } = self.metrics();
        let (lower, upper) = (lower.get(PATH_ID)?, upper.get(PATH_ID)?);
        if lower == upper { std::str::from_utf8(lower).ok() } else { None }
    }

    /// Returns `None` for a deletion vector, and for a format that Sinter does not know.
    pub(crate) fn file_format(&self) -> Option<FileFormat> {
        let known = [("parquet", FileFormat::Parquet), ("orc", FileFormat::Orc), ("avro", FileFormat::Avro)];
        known.into_iter().find(|(name, _)| self.format.eq_ignore_ascii_case(name)).map(|(_, format)| format)
    }

    /// Returns the file's format or "encrypted", if that keeps Sinter from reading it.
    pub(crate) fn unreadable_as(&self) -> Option<String> {
        if self.key_metadata.as_ref().is_some_and(|key| !key.is_empty()) {
            return Some("encrypted".to_owned());
        }
        (self.file_format().is_none() && !self.is_deletion_vector()).then(|| self.format.to_uppercase())
    }
}
