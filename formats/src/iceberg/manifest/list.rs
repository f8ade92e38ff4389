use bytes::Bytes;
use serde_json::Value as Json;
use sinter_common::Result;
use sinter_common::avro::{Container, ContainerWriter, Decoder, Encoder, Schema, malformed};
use twox_hash::XxHash3_128;

use super::{Status, array, names, optional, record, required};

#[derive(Clone, Debug, Default)]
pub(crate) struct ManifestFile {
    pub(crate) path: String,
    /// The length is zero or less if the writer did not know it.
    pub(crate) length: i64,
    pub(crate) spec_id: i32,
    pub(crate) holds_deletes: bool,
    pub(crate) sequence: i64,
    pub(crate) min_sequence: i64,
    pub(crate) added_snapshot_id: Option<i64>,
    /// The number of files of each `Status`. Version 1 may lack these counts, and some writers give -1.
    pub(crate) files: [Option<i64>; 3],
    /// The number of rows in the files of each `Status`.
    pub(crate) rows: [Option<i64>; 3],
    pub(crate) partitions: Option<Vec<FieldSummary>>,
    pub(crate) key_metadata: Option<Vec<u8>>,
    pub(crate) first_row_id: Option<i64>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct FieldSummary {
    pub(crate) contains_null: bool,
    pub(crate) contains_nan: Option<bool>,
    pub(crate) lower: Option<Vec<u8>>,
    pub(crate) upper: Option<Vec<u8>>,
}

impl ManifestFile {
    pub(super) fn id(&self) -> u128 {
        XxHash3_128::oneshot_with_seed(self.sequence as u64, self.path.as_bytes())
    }

    /// Returns the numbers of live files and of their rows, if the list states them.
    pub(crate) fn stated_live(&self) -> Option<(u64, u64)> {
        let live = |counts: [Option<i64>; 3]| {
            Some(counts[Status::Existing as usize]? as u64 + counts[Status::Added as usize]? as u64)
        };
        live(self.files).zip(live(self.rows))
    }

    pub(crate) fn may_have_deleted_entries(&self) -> bool {
        self.files[Status::Deleted as usize] != Some(0)
    }

    /// Whether the list has every field that a new list needs, so that the manifest need not be opened.
    pub(super) fn is_complete(&self) -> bool {
        let has_counts = self.files.iter().chain(&self.rows).all(Option::is_some);
        has_counts && self.length > 0 && self.added_snapshot_id.is_some()
    }
}

/// A list has its counts in the order added, existing, deleted.
const STATUS_ORDER: [usize; 3] = [1, 0, 2];

pub(crate) fn read_list(bytes: &Bytes) -> Result<Vec<ManifestFile>> {
    Container::open(bytes)?.with_ids(&names::OF_LIST).records(|decoder, schema| {
        let mut manifest = ManifestFile::default();
        decoder.record(schema, |decoder, _, id, schema| {
            match id {
                Some(500) => manifest.path = decoder.string(schema)?,
                Some(501) => manifest.length = decoder.integer(schema)?,
                Some(502) => manifest.spec_id = decoder.integer(schema)?,
                Some(517) => manifest.holds_deletes = decoder.integer::<i32>(schema)? != 0,
                Some(515) => manifest.sequence = decoder.integer(schema)?,
                Some(516) => manifest.min_sequence = decoder.integer(schema)?,
                Some(503) => manifest.added_snapshot_id = Some(decoder.integer(schema)?),
                Some(id @ 504..=506) => {
                    manifest.files[STATUS_ORDER[id as usize - 504]] = read_count(decoder, schema)?
                }
                Some(id @ 512..=514) => {
                    manifest.rows[STATUS_ORDER[id as usize - 512]] = read_count(decoder, schema)?
                }
                Some(507) => manifest.partitions = Some(decoder.list(schema, read_summary)?),
                Some(519) => manifest.key_metadata = Some(decoder.binary(schema)?),
                Some(520) => manifest.first_row_id = Some(decoder.integer(schema)?),
                _ => decoder.skip(schema)?,
            }
            Ok(())
        })?;
        if manifest.path.is_empty() { Err(malformed()) } else { Ok(manifest) }
    })
}

fn read_count(decoder: &mut Decoder<'_>, schema: &Schema) -> Result<Option<i64>> {
    Ok(Some(decoder.integer::<i64>(schema)?).filter(|count| *count >= 0))
}

fn read_summary(decoder: &mut Decoder<'_>, schema: &Schema) -> Result<FieldSummary> {
    let mut summary = FieldSummary::default();
    decoder.record(schema, |decoder, _, id, schema| {
        match id {
            Some(509) => summary.contains_null = decoder.boolean(schema)?,
            Some(518) => summary.contains_nan = Some(decoder.boolean(schema)?),
            Some(510) => summary.lower = Some(decoder.binary(schema)?),
            Some(511) => summary.upper = Some(decoder.binary(schema)?),
            _ => decoder.skip(schema)?,
        }
        Ok(())
    })?;
    Ok(summary)
}

pub(super) fn schema(version: u8) -> Json {
    let count =
        |id, name, kind| if version == 1 { optional(id, name, kind) } else { required(id, name, kind) };
    let summary = vec![
        required(509, "contains_null", "boolean"),
        optional(518, "contains_nan", "boolean"),
        optional(510, "lower_bound", "bytes"),
        optional(511, "upper_bound", "bytes"),
    ];
    let mut fields = vec![
        required(500, "manifest_path", "string"),
        required(501, "manifest_length", "long"),
        required(502, "partition_spec_id", "int"),
    ];
    if version > 1 {
        fields.extend([
            required(517, "content", "int"),
            required(515, "sequence_number", "long"),
            required(516, "min_sequence_number", "long"),
        ]);
    }
    fields.extend([
        count(503, "added_snapshot_id", "long"),
        count(504, "added_files_count", "int"),
        count(505, "existing_files_count", "int"),
        count(506, "deleted_files_count", "int"),
        count(512, "added_rows_count", "long"),
        count(513, "existing_rows_count", "long"),
        count(514, "deleted_rows_count", "long"),
        optional(507, "partitions", array(508, record("r508", summary))),
        optional(519, "key_metadata", "bytes"),
    ]);
    fields.extend((version > 2).then(|| optional(520, "first_row_id", "long")));
    record("manifest_file", fields)
}

pub(crate) fn write_list(
    version: u8,
    header: &[(&str, String)],
    manifests: &[ManifestFile],
) -> Result<Bytes> {
    let mut writer = ContainerWriter::new(&schema(version), header);
    for manifest in manifests {
        writer.append(|encoder| write_manifest(encoder, version, manifest))?;
    }
    writer.finish()
}

fn write_manifest(encoder: &mut Encoder, version: u8, manifest: &ManifestFile) -> Result<()> {
    encoder.bytes(&manifest.path);
    encoder.long(manifest.length);
    encoder.long(manifest.spec_id.into());
    if version > 1 {
        encoder.long(manifest.holds_deletes.into());
        encoder.long(manifest.sequence);
        encoder.long(manifest.min_sequence);
    }
    let counts = [manifest.files, manifest.rows].map(|counts| STATUS_ORDER.map(|status| counts[status]));
    for count in std::iter::once(manifest.added_snapshot_id).chain(counts.into_iter().flatten()) {
        match version {
            1 => encoder.optional(count, Encoder::long),
            _ => encoder.long(count.ok_or_else(malformed)?),
        }
    }
    encoder.optional(manifest.partitions.as_deref(), |encoder, summaries| {
        encoder.items(summaries, |encoder, summary| {
            encoder.boolean(summary.contains_null);
            encoder.optional(summary.contains_nan, Encoder::boolean);
            encoder.optional(summary.lower.as_ref(), Encoder::bytes);
            encoder.optional(summary.upper.as_ref(), Encoder::bytes);
        });
    });
    encoder.optional(manifest.key_metadata.as_ref(), Encoder::bytes);
    if version > 2 {
        encoder.optional(manifest.first_row_id, Encoder::long);
    }
    Ok(())
}
