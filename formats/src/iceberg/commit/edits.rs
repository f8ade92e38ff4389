//! Adds to a repair's snapshot the entries that it corrects, and removes those that are there twice.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use roaring::RoaringTreemap;
use sinter_common::Result;
use sinter_common::deletes::vector;
use sinter_common::storage::Location;
use sinter_proto::{DeletionVector, FileFormat, Mend, Output};

use super::deletes::DeleteWriter;
use super::outputs::OutputDescriber;
use super::stage::Change;
use crate::api::Proposal;
use crate::iceberg::manifest::{DataFile, Entry, FileContent};
use crate::iceberg::model::{CHANGES_ROWS, data_folder};
use crate::iceberg::table::IcebergHead;

/// Returns a spelling that is the same for all paths of a file.
fn canonical(path: &str) -> String {
    Location::parse(path).map_or_else(|_| path.to_owned(), |location| location.to_string())
}

fn corrected(describer: &OutputDescriber, old: &DataFile, measured: &Output) -> DataFile {
    let new = describer.describe(measured, &old.partition);
    let mut file = DataFile { size: measured.size, ..old.clone() };
    if !old.is_deletion_vector() {
        (file.records, file.is_uncounted) = (measured.rows, false);
    }
    if old.content == FileContent::Data {
        file.metrics = new.metrics;
        // A worker measures an ORC or Avro file after it has converted it.
        match (old.file_format(), &mut file.metrics) {
            (Some(FileFormat::Parquet), _) | (_, None) => file.split_offsets = new.split_offsets,
            (_, Some(metrics)) => metrics.column_sizes = old.metrics().column_sizes.clone(),
        }
    }
    file
}

pub(super) async fn apply(head: &IcebergHead, proposal: Proposal<'_>, change: &mut Change) -> Result<()> {
    if proposal.edits.is_empty() {
        return Ok(());
    }
    let paths: HashSet<_> = proposal.edits.iter().map(|edit| canonical(&edit.path)).collect();
    let mut by_file = BTreeMap::<_, Vec<Arc<Entry>>>::new();
    for entry in head.entries(move |entry| paths.contains(&canonical(&entry.file.path))).await? {
        if !change.removed.contains(entry.id) {
            let file = &entry.file;
            let scope = (file.content != FileContent::Data).then(|| file.partition.key.clone());
            by_file.entry((canonical(&file.path), file.content_offset, scope)).or_default().push(entry);
        }
    }
    let measures = proposal.edits.iter().filter(|edit| edit.mend() == Mend::Correct);
    let measures: BTreeMap<_, _> =
        measures.filter_map(|edit| Some((canonical(&edit.path), edit.measured.as_deref()?))).collect();
    let describer = OutputDescriber::new(head.metadata())?;
    // The names of these files must differ from those of the deletes that the commit carries over.
    let mut vectors = DeleteWriter::new(
        proposal.job,
        crate::maintenance::commit_id(proposal.job, uuid::Uuid::new_v4()),
        head.metadata().version,
    );
    for ((path, ..), entries) in by_file {
        // Fewer deletes apply to the newest entry of a data file than to the others, so it has all their live rows.
        let Some(kept) = entries.iter().max_by_key(|entry| (entry.sequence, entry.file_sequence)) else {
            continue;
        };
        if kept.file.content == FileContent::Data {
            merge_vectors(head, (kept, &entries), change, &mut vectors).await?;
        }
        let file = measures.get(&path).map(|measured| corrected(&describer, &kept.file, measured));
        if file.is_none() && entries.len() == 1 {
            continue;
        }
        if entries.len() > 1 && kept.file.content == FileContent::Data {
            change.operation = "overwrite";
            change.notes.insert(CHANGES_ROWS.to_owned(), true.to_string());
        }
        change.removed.extend(entries.iter().map(|entry| entry.id));
        change.restored.push(Entry { file: file.unwrap_or_else(|| kept.file.clone()), ..(**kept).clone() });
    }
    change.added.extend(vectors.entries);
    change.files.extend(vectors.files);
    Ok(())
}

/// Replaces the deletion vectors of a data file with their union, if it has several, or one that only an older of its
/// entries has.
async fn merge_vectors(
    head: &IcebergHead,
    (data, entries): (&Entry, &[Arc<Entry>]),
    change: &mut Change,
    writer: &mut DeleteWriter,
) -> Result<()> {
    let oldest = entries.iter().min_by_key(|entry| entry.sequence).map_or(data, Arc::as_ref);
    let (metadata, mut all) = (head.metadata(), head.deletes.candidates(oldest).file_scoped);
    all.retain(|delete| delete.file.is_deletion_vector());
    if all.len() < 2 && all.iter().all(|delete| delete.sequence >= data.sequence) {
        return Ok(());
    }
    let mut positions = RoaringTreemap::new();
    for Entry { file, .. } in &all {
        let (offset, length) = (file.content_offset.unwrap_or(0), file.content_size.unwrap_or(0));
        let own = DeletionVector {
            path: file.path.clone(),
            offset,
            length,
            rows: file.records,
            inline: Vec::new(),
        };
        positions |= vector::read(&head.table.0.storage, &data.file.path, &own).await?;
    }
    let folder = data_folder(
        metadata,
        metadata.spec(data.file.partition.spec_id)?,
        &data.file.partition,
        &data.file.path,
    )?;
    change.removed.extend(all.iter().map(|delete| delete.id));
    change.operation = "overwrite";
    writer.add(&folder, &data.file, &positions, metadata.next_sequence())
}
