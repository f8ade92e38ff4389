//! Sorts a snapshot's data files into those that can be rewritten and those that cannot.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use sinter_common::storage::has_odd_key;
use sinter_common::{Group, PartitionKey, Result};
use sinter_proto::{FileFormat, Partitioning, Skipped};

use super::order::KeyColumns;
use super::prune::Pruner;
use super::{repartition, task};
use crate::api::{
    FileFacts, GroupBuilder, LeftOut, PartitionSurvey, Survey, SurveyScope, SurveyedPartition, TaskOptions,
};
use crate::iceberg::manifest::{Entry, EntrySpool, FileContent, Manifest, WantedPartitions};
use crate::iceberg::model::{Metadata, Partition, TARGET_SIZE};
use crate::iceberg::table::{DeleteCandidates, DeleteIndex, IcebergHead};
use crate::shared::by_path::{ByPath, PathHashes};
use crate::spill::in_batches;

const DEFAULT_FORMAT: &str = "write.format.default";

/// Makes groups of the files in one part of a partition.
struct PartBuilder<'a> {
    head: &'a IcebergHead,
    files: ByPath<Entry>,
    /// This is set if the groups move their files to the current spec.
    partitioning: Option<Partitioning>,
}

#[async_trait]
impl GroupBuilder for PartBuilder<'_> {
    async fn group(&self, _: &PartitionKey, paths: &[&str], options: TaskOptions) -> Result<Group> {
        task::group(self.head, &self.files, paths, options, self.partitioning.clone()).await
    }
}

/// What the pass over the manifests collects.
#[derive(Default)]
struct Collected {
    matching: EntrySpool<()>,
    paths: PathHashes,
    partitions: HashMap<PartitionKey, PartitionActivity>,
}

/// What all data files of a partition show, whether or not they match the filter.
#[derive(Clone, Copy, Default)]
struct PartitionActivity {
    file_scoped_deletes: u64,
    last_write_ms: Option<i64>,
}

struct Surveyor {
    metadata: Arc<Metadata>,
    deletes: Arc<DeleteIndex>,
    pruner: Option<Pruner>,
    keys: KeyColumns,
    takes_all: bool,
    left_out: Arc<Mutex<LeftOut>>,
}

pub(crate) async fn survey<'a>(head: &'a IcebergHead, scope: SurveyScope<'_>) -> Result<Survey<'a>> {
    let metadata = head.metadata();
    let mut partitioning = None;
    if let Some(quiet_ms) = scope.repartition_quiet_ms
        && head
            .data_manifests()
            .any(|own| own.listed().spec_id != metadata.default_spec_id() && !own.is_empty())
    {
        repartition::check_no_old_upserts(head, quiet_ms).await?;
        partitioning = Some(repartition::partitioning(metadata)?);
    }
    let repartitions = scope.repartition_quiet_ms.is_some();
    let surveyor = Arc::new(Surveyor {
        metadata: head.loaded.metadata.clone(),
        deletes: head.deletes.clone(),
        pruner: scope.filter.map(|filter| Pruner::bind(filter, metadata)).transpose()?,
        keys: match repartitions {
            true => KeyColumns::of_spec(metadata.spec(metadata.default_spec_id())?),
            false => KeyColumns::new(metadata, scope.order),
        },
        takes_all: scope.takes_all,
        left_out: Arc::default(),
    });
    let wanted = scope.partitions.map(|keys| WantedPartitions::new(metadata, keys));
    let is_needed = |manifest: &&Arc<Manifest>| {
        let (listed, spec) = (manifest.listed(), metadata.spec(manifest.listed().spec_id).ok());
        let may_match = || {
            surveyor
                .pruner
                .as_ref()
                .zip(spec)
                .is_none_or(|(pruner, spec)| pruner.may_match_manifest(spec, listed))
        };
        if repartitions && listed.spec_id == metadata.default_spec_id() {
            return false;
        }
        manifest.is_cached()
            || (wanted.as_ref().is_none_or(|wanted| wanted.may_be_in(manifest)) && may_match())
    };
    let (manifests, collector) =
        (head.data_manifests().filter(is_needed).cloned().collect(), surveyor.clone());
    let Collected { matching, paths, mut partitions } =
        head.reader.fold(manifests, move |collected, entries| collector.collect(collected, entries)).await?;

    let (reads_ahead, left_out) = (matching.has_spilled(), surveyor.left_out.clone());
    let (mut buckets, mut repeated) = (matching.finish()?, paths.repeated()?);
    buckets.retain(|(_, bucket)| scope.partitions.is_none_or(|keys| keys.contains(&bucket.partition.key)));
    buckets.sort_by(|(_, a), (_, b)| a.partition.key.cmp(&b.partition.key));
    let parts = buckets.into_iter().flat_map(move |(_, bucket)| {
        let (surveyor, partition) = (surveyor.clone(), bucket.partition.clone());
        let activity = partitions.remove(&partition.key).unwrap_or_default();
        let repeated = repeated.remove(&partition.key).unwrap_or_default();
        bucket.parts().enumerate().map(move |(number, entries)| {
            let files = task::by_path(entries?).without(&repeated);
            Ok((surveyor.describe(&partition, activity, &files, number == 0)?, files))
        })
    });
    let parts: Box<dyn Iterator<Item = _> + Send> =
        if repartitions { Box::new(repartition::pooled(parts)) } else { Box::new(parts) };
    let surveyed = move |batch: Vec<(PartitionSurvey, ByPath<Entry>)>| {
        let partitioning = partitioning.clone();
        let with_files = batch.into_iter().filter(|(facts, _)| !facts.files.is_empty());
        stream::iter(with_files).map(move |(facts, files)| {
            let builder = Box::new(PartBuilder { head, files, partitioning: partitioning.clone() });
            Result::<_>::Ok(SurveyedPartition { facts, builder })
        })
    };
    let batches = in_batches(parts, |(_, files)| files.all().len(), reads_ahead);
    Ok(Survey {
        partitions: batches.map_ok(surveyed).try_flatten().fuse().boxed(),
        left_out,
        new_sources: None,
    })
}

impl Surveyor {
    fn collect(&self, collected: &Mutex<Collected>, entries: &[Arc<Entry>]) -> Result<()> {
        let Some(first) = entries.first() else { return Ok(()) };
        let spec = self.metadata.spec(first.file.partition.spec_id)?;
        let examine = |entry: &Arc<Entry>| {
            let deletes = self.deletes.candidates(entry).file_scoped;
            let last_write_ms =
                deletes.iter().copied().chain([&**entry]).filter_map(|own| self.written_at(own)).max();
            let is_match = self.pruner.as_ref().is_none_or(|pruner| pruner.may_match(spec, &entry.file));
            (
                deletes.len() as u64,
                last_write_ms,
                is_match.then(|| self.keys.needed_metrics(entry.file.metrics())),
            )
        };
        let examined: Vec<_> = entries.iter().map(examine).collect();
        let Collected { matching, paths, partitions } = &mut *collected.lock();
        for (entry, (deletes, last_write_ms, found)) in entries.iter().zip(examined) {
            let key = &entry.file.partition.key;
            let activity = match partitions.get_mut(key) {
                Some(activity) => activity,
                None => partitions.entry(key.clone()).or_default(),
            };
            activity.file_scoped_deletes += deletes;
            activity.last_write_ms = activity.last_write_ms.max(last_write_ms);
            if let Some(metrics) = found {
                matching.push_for_planning((), entry, metrics.as_ref())?;
                paths.add(key, &entry.file.path)?;
            }
        }
        Ok(())
    }

    fn describe(
        &self,
        partition: &Partition,
        activity: PartitionActivity,
        files: &ByPath<Entry>,
        is_first_part: bool,
    ) -> Result<PartitionSurvey> {
        let spec = self.metadata.spec(partition.spec_id)?;
        let unwritable = spec.result_types().err().map(|error| error.to_string());
        let shared = || self.deletes.shared(&partition.key);
        let unreadable_deletes: Vec<&Entry> =
            shared().filter(|delete| delete.file.unreadable_as().is_some()).collect();
        let mut survey = PartitionSurvey {
            slices: Vec::new(),
            key: partition.key.clone(),
            label: spec.label(partition),
            delete_files: if is_first_part {
                shared().count() as u64 + activity.file_scoped_deletes
            } else {
                0
            },
            last_write_ms: shared()
                .filter_map(|delete| self.written_at(delete))
                .max()
                .max(activity.last_write_ms),
            files: Vec::with_capacity(files.all().len()),
        };
        for entry in files.all() {
            let deletes = self.deletes.candidates(entry);
            match unwritable
                .clone()
                .or_else(|| skip_reason(self, files, entry, &deletes, &unreadable_deletes))
            {
                Some(reason) => Skipped::add(
                    &mut self.left_out.lock().skipped,
                    &reason,
                    &entry.file.path,
                    entry.file.size,
                ),
                None => survey.files.push(facts(&self.metadata, &self.keys, entry, &deletes)),
            }
        }
        Ok(survey)
    }

    /// Returns when a file was written. A rewrite is not a write, and an expired snapshot counts as long past.
    fn written_at(&self, entry: &Entry) -> Option<i64> {
        let snapshot = self.metadata.snapshot(entry.snapshot_id)?;
        (!snapshot.is_rewrite()).then_some(snapshot.timestamp_ms)
    }
}

fn skip_reason(
    Surveyor { metadata, takes_all, .. }: &Surveyor,
    files: &ByPath<Entry>,
    entry: &Entry,
    deletes: &DeleteCandidates<'_>,
    unreadable_shared: &[&Entry],
) -> Option<String> {
    if let Some(what) = entry.file.unreadable_as() {
        return Some(format!("{what} files cannot be read"));
    }
    let default =
        metadata.properties.get(DEFAULT_FORMAT).filter(|own| !own.trim().eq_ignore_ascii_case("parquet"));
    if entry.file.file_format() != Some(FileFormat::Parquet) && default.is_some() && !takes_all {
        let format = if entry.file.file_format() == Some(FileFormat::Orc) { "ORC" } else { "Avro" };
        return Some(format!(
            "{format} files can only be rewritten as Parquet; for that, set `{DEFAULT_FORMAT}` to `parquet`"
        ));
    }
    if entry.file.file_format() != Some(FileFormat::Parquet) && entry.file.is_uncounted {
        return Some("an ORC or Avro file whose rows the manifest does not count".to_owned());
    }
    if deletes.file_scoped.iter().copied().chain([entry]).any(|entry| has_odd_key(&entry.file.path)) {
        return Some("its path, or that of a delete file, has an empty, `.` or `..` segment".to_owned());
    }
    if files.only(&entry.file.path).is_none() {
        return Some("listed more than once in the snapshot".to_owned());
    }
    if deletes.file_scoped.len() > 1 && deletes.file_scoped[0].file.is_deletion_vector() {
        return Some("has more than one deletion vector".to_owned());
    }
    let applies = |delete: &&&Entry| match delete.file.content {
        FileContent::EqualityDeletes => delete.sequence > entry.sequence,
        _ => delete.sequence >= entry.sequence && !deletes.partition_scoped.is_empty(),
    };
    let mut all = deletes.file_scoped.iter().chain(unreadable_shared.iter().filter(applies));
    let what = all.find_map(|delete| delete.file.unreadable_as())?;
    Some(format!("{what} delete files apply, and cannot be read"))
}

fn facts(metadata: &Metadata, keys: &KeyColumns, entry: &Entry, deletes: &DeleteCandidates<'_>) -> FileFacts {
    // A rewritten file shares its base's number with deletes that were there before it, and
    // counting those would make every run rewrite it again.
    let is_older = |delete: &&Arc<Entry>| {
        delete.file_sequence < entry.file_sequence && delete.sequence == entry.sequence
    };
    let shared =
        deletes.partition_scoped.len() - deletes.partition_scoped.iter().take_while(is_older).count();
    let (snapshot, position) = (metadata.snapshot(entry.snapshot_id), deletes.file_scoped.len() + shared);
    let is_outdated = |own: &&Entry| metadata.version >= 3 && !own.file.is_deletion_vector();
    let changed_at = |delete: &Entry| {
        let snapshot = metadata.snapshot(delete.snapshot_id)?;
        snapshot.is_row_change().then_some(snapshot.timestamp_ms)
    };
    let changes = deletes.file_scoped.iter().copied().chain(deletes.partition_scoped.last().map(Arc::as_ref));
    FileFacts {
        path: entry.file.path.clone(),
        size: entry.file.size,
        rows: entry.file.records,
        sequence: entry.sequence,
        delete_files: (position + deletes.equality[0].len() + deletes.equality[1].len()) as u64,
        deleted_rows: deletes.file_scoped.iter().map(|delete| delete.file.records).sum(),
        written_for_target: snapshot
            .and_then(|snapshot| snapshot.summary[TARGET_SIZE].as_str()?.parse().ok()),
        is_required: false,
        written_ms: snapshot.map(|snapshot| snapshot.timestamp_ms),
        changed_ms: changes.chain([entry]).filter_map(changed_at).max(),
        has_loose_deletes: position > 1
            || shared > 0
            || deletes.equality.iter().any(|files| !files.is_empty())
            || deletes.file_scoped.iter().any(is_outdated),
        has_global_deletes: !deletes.equality[1].is_empty(),
        sort_order_id: entry.file.sort_order_id,
        sort_mark: None,
        has_other_format: entry.file.file_format() != Some(FileFormat::Parquet),
        has_old_spec: entry.file.partition.spec_id != metadata.default_spec_id(),
        needs_sorting: false,
        key_bounds: keys.bounds(entry.file.metrics()),
        sorted_run: None,
    }
}
