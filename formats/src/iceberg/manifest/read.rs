//! Reads a manifest's live entries, and gives them what they inherit.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use sinter_common::avro::{Container, Decoder, Logical, Schema, malformed};
use sinter_common::{Error, PartitionKey, Result};

use super::{Bounds, Counts, DataFile, Entry, EntryId, FileContent, ManifestFile, Metrics, Status, names};
use crate::iceberg::model::{Partition, Spec, Value};

/// Entries are handed on in batches of this size, so that a manifest is never in memory in decoded form.
const BATCH_ENTRIES: usize = 512;

fn open(bytes: &Bytes) -> Result<Container<'_>> {
    Ok(Container::open(bytes)?.with_ids(&names::OF_MANIFEST))
}

/// What reading a manifest has shown of its live entries.
#[derive(Default)]
pub(crate) struct ManifestFacts {
    /// The list's record, with the manifest's true length and with any counts that the list left out.
    pub(crate) listed: ManifestFile,
    pub(crate) files: u64,
    pub(crate) rows: u64,
    pub(crate) bytes: u64,
    pub(crate) lacks_row_ids: bool,
    pub(crate) min_sequence: Option<i64>,
    /// The least and the greatest key of the entries' partitions.
    pub(crate) partitions: Option<(PartitionKey, PartitionKey)>,
}

impl ManifestFacts {
    fn add(&mut self, Entry { sequence, file, .. }: &Entry) {
        self.files += 1;
        self.rows = self.rows.saturating_add(file.records);
        self.bytes = self.bytes.saturating_add(file.size);
        self.lacks_row_ids |= file.first_row_id.is_none();
        self.min_sequence = Some(self.min_sequence.map_or(*sequence, |least| least.min(*sequence)));
        let key = &file.partition.key;
        let (least, greatest) = self.partitions.get_or_insert_with(|| (key.clone(), key.clone()));
        if key < least {
            least.clone_from(key);
        } else if key > greatest {
            greatest.clone_from(key);
        }
    }
}

/// Gives the live entries to `visit`, in batches. A manifest that is damaged may fail after some were given.
pub(crate) fn read_manifest(
    bytes: &Bytes,
    mut listed: ManifestFile,
    spec: &Spec,
    mut visit: impl FnMut(Vec<Arc<Entry>>) -> Result<()>,
) -> Result<ManifestFacts> {
    let mut reader = Reader {
        listed: &listed,
        spec,
        partitions: HashMap::new(),
        next_row_id: listed.first_row_id,
        next_id: EntryId { manifest: listed.id(), position: 0 },
    };
    let (mut facts, mut batch) = (ManifestFacts::default(), Vec::new());
    let (mut files, mut rows) = ([0; 3], [0_i64; 3]);
    // The last entry that a snapshot added or deleted, or else the last of all, names the manifest's snapshot.
    let mut last_change = None;
    let entries = open(bytes)?.records(|decoder, schema| {
        let (status, entry) = reader.entry(decoder, schema)?;
        files[status as usize] += 1;
        rows[status as usize] = rows[status as usize].saturating_add_unsigned(entry.file.records);
        if status != Status::Existing || last_change.is_none_or(|(last, _)| last == Status::Existing) {
            last_change = Some((status, entry.snapshot_id));
        }
        if status != Status::Deleted {
            facts.add(&entry);
            batch.push(entry);
        }
        if batch.len() == BATCH_ENTRIES { visit(std::mem::take(&mut batch)) } else { Ok(()) }
    })?;
    check_whole(bytes, &listed, entries.len())?;
    visit(batch)?;
    listed.length = bytes.len() as i64;
    for status in 0..3 {
        listed.files[status].get_or_insert(files[status]);
        listed.rows[status].get_or_insert(rows[status]);
    }
    listed.added_snapshot_id = listed.added_snapshot_id.or(last_change.map(|(_, id)| id));
    Ok(ManifestFacts { listed, ..facts })
}

/// A manifest that is cut between two blocks looks whole, but for its length and counts. Writers get
/// one of the two wrong now and then, so a manifest passes if either shows that it is whole.
fn check_whole(bytes: &Bytes, listed: &ManifestFile, entries: usize) -> Result<()> {
    let stated = listed.files.iter().flatten().fold(0_i64, |sum, count| sum.saturating_add(*count));
    let (has_fewer, has_counts) = (stated > entries as i64, listed.files.iter().any(Option::is_some));
    let is_cut = match listed.length {
        ..=0 => has_fewer,
        length => (bytes.len() as i64) < length && (has_fewer || !has_counts),
    };
    if is_cut { Err(Error::invalid("it is truncated")) } else { Ok(()) }
}

/// A negative size means that the writer did not know it.
fn size(decoder: &mut Decoder<'_>, schema: &Schema) -> Result<u64> {
    Ok(decoder.integer::<i64>(schema)?.max(0) as u64)
}

/// The little that clean-up needs to know of a file.
#[derive(Default)]
pub(crate) struct NamedFile {
    pub(crate) path: String,
    pub(crate) size: u64,
    pub(crate) holds_deletes: bool,
    /// The snapshot that added the file.
    pub(crate) snapshot_id: Option<i64>,
}

/// Reads only the names of the live files, which needs no partition spec and little time.
pub(crate) fn read_files(bytes: &Bytes, listed: &ManifestFile) -> Result<Vec<NamedFile>> {
    let entries = open(bytes)?.records(|decoder, schema| {
        let (mut status, mut file) =
            (0, NamedFile { snapshot_id: listed.added_snapshot_id, ..NamedFile::default() });
        decoder.record(schema, |decoder, _, id, schema| match id {
            Some(0) => decoder.integer(schema).map(|found| status = found),
            Some(1) => decoder.integer(schema).map(|id| file.snapshot_id = Some(id)),
            Some(2) => decoder.record(schema, |decoder, _, id, schema| match id {
                Some(100) => decoder.string(schema).map(|path| file.path = path),
                Some(104) => size(decoder, schema).map(|size| file.size = size),
                Some(134) => decoder.integer::<i32>(schema).map(|content| file.holds_deletes = content != 0),
                _ => decoder.skip(schema),
            }),
            _ => decoder.skip(schema),
        })?;
        if file.path.is_empty() {
            return Err(malformed());
        }
        Ok((status != Status::Deleted as i32).then_some(file))
    })?;
    check_whole(bytes, listed, entries.len())?;
    Ok(entries.into_iter().flatten().collect())
}

/// Takes a field of a file if it is a metric, and skips it otherwise.
fn metric(metrics: &mut Metrics, decoder: &mut Decoder<'_>, id: Option<i32>, schema: &Schema) -> Result<()> {
    let counts = |decoder: &mut Decoder<'_>| {
        decoder.raw_map(schema, |value| *value == Schema::Integer).map(|raw| Counts(Some(raw)))
    };
    let bounds = |decoder: &mut Decoder<'_>| {
        decoder.raw_map(schema, |value| matches!(value, Schema::Bytes(_))).map(|raw| Bounds(Some(raw)))
    };
    match id {
        Some(108) => metrics.column_sizes = counts(decoder)?,
        Some(109) => metrics.values = counts(decoder)?,
        Some(110) => metrics.nulls = counts(decoder)?,
        Some(137) => metrics.nans = counts(decoder)?,
        Some(125) => metrics.lower = bounds(decoder)?,
        Some(128) => metrics.upper = bounds(decoder)?,
        _ => decoder.skip(schema)?,
    }
    Ok(())
}

struct Reader<'a> {
    listed: &'a ManifestFile,
    spec: &'a Spec,
    /// Files of one partition share its tuple.
    partitions: HashMap<PartitionKey, Arc<Partition>>,
    next_row_id: Option<i64>,
    next_id: EntryId,
}

impl Reader<'_> {
    fn entry(&mut self, decoder: &mut Decoder<'_>, schema: &Schema) -> Result<(Status, Arc<Entry>)> {
        let (mut status, mut snapshot_id, mut sequence, mut file_sequence, mut file) =
            (None, None, None, None, None);
        let statuses = [Status::Existing, Status::Added, Status::Deleted];
        decoder.record(schema, |decoder, _, id, schema| {
            match id {
                Some(0) => status = statuses.get(decoder.integer::<usize>(schema)?).copied(),
                Some(1) => snapshot_id = Some(decoder.integer(schema)?),
                Some(3) => sequence = Some(decoder.integer(schema)?),
                Some(4) => file_sequence = Some(decoder.integer(schema)?),
                Some(2) => file = Some(self.file(decoder, schema)?),
                _ => decoder.skip(schema)?,
            }
            Ok(())
        })?;
        let (status, mut file) = status.zip(file).ok_or_else(malformed)?;
        let inherited =
            (status != Status::Existing || self.listed.sequence == 0).then_some(self.listed.sequence);
        let sequence = sequence
            .or(inherited)
            .ok_or_else(|| Error::invalid("an existing entry has no sequence number"))?;
        let snapshot_id = snapshot_id.or(self.listed.added_snapshot_id).ok_or_else(malformed)?;
        if let Some(next) = &mut self.next_row_id
            && file.first_row_id.is_none()
            && status != Status::Deleted
        {
            file.first_row_id = Some(*next);
            *next = next.saturating_add_unsigned(file.records);
        }
        let id = self.next_id;
        self.next_id.position += 1;
        let file_sequence = file_sequence.or(inherited);
        Ok((status, Arc::new(Entry { id, snapshot_id, sequence, file_sequence, file })))
    }

    fn file(&mut self, decoder: &mut Decoder<'_>, schema: &Schema) -> Result<DataFile> {
        let mut metrics = Metrics::default();
        let (mut file, mut values) = (DataFile::default(), vec![None; self.spec.fields.len()]);
        decoder.record(schema, |decoder, _, id, schema| {
            match id {
                Some(134) => {
                    let kinds =
                        [FileContent::Data, FileContent::PositionDeletes, FileContent::EqualityDeletes];
                    file.content = *kinds.get(decoder.integer::<usize>(schema)?).ok_or_else(malformed)?;
                }
                Some(100) => file.path = decoder.string(schema)?,
                Some(101) => file.format = decoder.string(schema)?.into(),
                Some(102) => decoder.record(schema, |decoder, position, id, schema| {
                    // Some old writers numbered partition fields otherwise, or not at all.
                    let place =
                        self.spec.fields.iter().position(|field| Some(field.id) == id).unwrap_or(position);
                    *values.get_mut(place).ok_or_else(malformed)? = Some(partition_value(decoder, schema)?);
                    Ok(())
                })?,
                Some(103) => {
                    let records = u64::try_from(decoder.integer::<i64>(schema)?);
                    (file.is_uncounted, file.records) = (records.is_err(), records.unwrap_or(0));
                }
                Some(104) => file.size = size(decoder, schema)?,
                Some(131) => file.key_metadata = Some(decoder.binary(schema)?.into()),
                Some(132) => file.split_offsets = Some(decoder.list(schema, Decoder::integer)?.into()),
                Some(135) => file.equality_ids = Some(decoder.list(schema, Decoder::integer)?.into()),
                Some(140) => file.sort_order_id = Some(decoder.integer(schema)?),
                Some(142) => file.first_row_id = Some(decoder.integer(schema)?),
                Some(143) => file.referenced_data_file = Some(decoder.string(schema)?.into()),
                Some(144) => file.content_offset = Some(decoder.integer(schema)?),
                Some(145) => file.content_size = Some(decoder.integer(schema)?),
                _ => metric(&mut metrics, decoder, id, schema)?,
            }
            Ok(())
        })?;
        if file.path.is_empty() || (file.content == FileContent::Data) == self.listed.holds_deletes {
            return Err(malformed());
        }
        file.metrics = Some(Box::new(metrics));
        let partition = Partition::new(self.spec.id, values);
        file.partition = match self.partitions.get(&partition.key) {
            Some(known) => known.clone(),
            None => self.partitions.entry(partition.key.clone()).or_insert(Arc::new(partition)).clone(),
        };
        Ok(file)
    }
}

/// Reads a partition value.
fn partition_value(decoder: &mut Decoder<'_>, schema: &Schema) -> Result<Value> {
    let (bytes, logical) = match schema {
        Schema::Boolean => return decoder.boolean(schema).map(Value::Boolean),
        Schema::Integer => return decoder.long().map(Value::Integer),
        Schema::Float => return Ok(Value::Float(f32::from_le_bytes(decoder.array_of()?).into())),
        Schema::Double => return Ok(Value::Float(f64::from_le_bytes(decoder.array_of()?))),
        Schema::Bytes(logical) => (decoder.bytes()?, logical),
        Schema::Fixed(size, logical) => (decoder.take(*size)?, logical),
        _ => return Err(malformed()),
    };
    match logical {
        Logical::Decimal => Value::decimal(bytes).ok_or_else(malformed),
        Logical::Uuid if bytes.len() != 16 => uuid::Uuid::try_parse_ascii(bytes)
            .map(|id| Value::Bytes(id.as_bytes().to_vec()))
            .map_err(|_| malformed()),
        _ => Ok(Value::Bytes(bytes.to_vec())),
    }
}
