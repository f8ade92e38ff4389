//! Sorts the live files into partitions, and those of each partition into classes that can be merged.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use sinter_common::storage::Storage;
use sinter_common::{Group, PartitionKey, Result};
use sinter_proto::{Skipped, SortKey};

use super::footer_cache::{FooterRule, RequiredCalendar};
use super::prune::SkippingFilter;
use super::{Calendar, FooterCache};
use crate::api::{
    FileFacts, GroupBuilder, KeyBounds, LeftOut, PartitionSurvey, Survey, SurveyScope, SurveyedPartition,
    TaskOptions,
};
use crate::delta::kernel::{PartitionTest, Projection};
use crate::delta::log::DeltaLog;
use crate::delta::protocol::clustering::{self, Clustering, Label};
use crate::delta::protocol::{
    Add, Leaf, LiveFile, Schema, StringMap, TARGET_SIZE_TAG, TableState, partition, stats,
};
use crate::shared::by_path::{ByPath, PathHashes};
use crate::spill::{Spool, in_batches};

const OTHER_CALENDAR: &str = "its early dates or times are in another calendar than those of other files";

/// What the pass over the live files collects.
#[derive(Default)]
struct Collected {
    /// Each matching file without its partition values and its statistics, and with its notes.
    matching: Spool<PartitionKey>,
    paths: PathHashes,
    /// Each partition's facts without its files, and a sample that has only its partition values.
    partitions: BTreeMap<PartitionKey, (PartitionSurvey, Arc<Add>)>,
}

/// What a plan needs to know of the parts of an `add` that it does not keep.
#[derive(Deserialize, Serialize)]
struct FileNotes {
    needs_footer: bool,
    key_bounds: Box<[Option<KeyBounds>]>,
    cube: Option<u64>,
}

/// As many files of a partition as fit in memory.
struct Part {
    survey: PartitionSurvey,
    sample: Arc<Add>,
    files: ByPath<LiveFile>,
    notes: Vec<FileNotes>,
}

struct Surveyor {
    state: Arc<TableState>,
    schema: Schema,
    filter: Option<SkippingFilter>,
    /// The wanted partitions' keys, without their classes.
    partitions: Option<HashSet<Vec<u8>>>,
    footer_rule: FooterRule,
    takes_all: bool,
    /// The column of each key of the survey's order, if statistics can describe it.
    keys: Vec<Option<Leaf>>,
    /// The table's clustering, and whether the survey's order keeps it.
    clustering: Option<(Clustering, bool)>,
    left_out: Arc<Mutex<LeftOut>>,
}

#[derive(Clone)]
struct PartBuilder<'a> {
    storage: &'a Storage,
    surveyor: Arc<Surveyor>,
    part: Arc<Part>,
}

#[async_trait]
impl GroupBuilder for PartBuilder<'_> {
    async fn group(&self, key: &PartitionKey, paths: &[&str], options: TaskOptions) -> Result<Group> {
        let (Surveyor { state, schema, .. }, Part { files, sample, .. }) = (&*self.surveyor, &*self.part);
        super::group(self.storage, state, schema, (files, sample), key, paths, options).await
    }
}

pub(crate) async fn survey<'a>(
    log: &'a DeltaLog,
    footer_cache: &'a FooterCache,
    state: &Arc<TableState>,
    schema: Schema,
    scope: SurveyScope<'_>,
) -> Result<Survey<'a>> {
    let leaf = |key: &SortKey| schema.leaves.iter().find(|leaf| leaf.physical == key.path).cloned();
    let with_verdict = |clustering: Clustering| {
        let is_kept = clustering.is_kept_by(scope.order);
        (clustering, is_kept)
    };
    let surveyor = Arc::new(Surveyor {
        keys: scope.order.iter().flat_map(|order| &order.keys).map(leaf).collect(),
        clustering: Clustering::of(state, &schema).filter(|_| !scope.takes_all).map(with_verdict),
        state: state.clone(),
        filter: scope.filter.map(|filter| SkippingFilter::bind(filter, &schema)).transpose()?,
        partitions: scope
            .partitions
            .map(|keys| keys.iter().map(|key| partition::split(key).0.to_vec()).collect()),
        footer_rule: FooterRule::of(state, &schema),
        takes_all: scope.takes_all,
        schema,
        left_out: Arc::default(),
    });
    let (tester, collector) = (surveyor.clone(), surveyor.clone());
    let test: PartitionTest = Arc::new(move |values| tester.may_want(values));
    let projection =
        Projection::Details((scope.filter.is_some() || scope.partitions.is_some()).then_some(test));
    let Collected { matching, paths, mut partitions } =
        log.scan(state, projection, move |collected, files| collector.collect(collected, files)).await?;
    footer_cache.forget_unneeded(state).await;

    let (reads_ahead, left_out) = (matching.has_spilled(), surveyor.left_out.clone());
    let mut repeated = paths.repeated()?;
    let parts = matching.finish()?.into_iter().flat_map(move |(key, bucket)| {
        let (mut survey, sample) = partitions.remove(&key).unwrap_or_default();
        let repeated = repeated.remove(&key).unwrap_or_default();
        bucket.parts::<(LiveFile, FileNotes)>().map(move |part| {
            let (files, notes) = part?.into_iter().unzip();
            let own =
                PartitionSurvey { delete_files: std::mem::take(&mut survey.delete_files), ..survey.clone() };
            Ok(Part {
                survey: own,
                sample: sample.clone(),
                files: LiveFile::by_path(files).without(&repeated),
                notes,
            })
        })
    });
    let storage = &log.commits.storage;
    // The footers of a whole batch are read at once, since its partitions may have only a few files each.
    let classify = move |batch: Vec<Part>| {
        let surveyor = surveyor.clone();
        async move {
            let files = batch.iter().flat_map(|part| {
                part.files.all().iter().zip(part.notes.iter().map(|notes| notes.needs_footer))
            });
            let files: Vec<_> = files.collect();
            let mut needs =
                footer_cache.required_calendars(storage, &surveyor.footer_rule, &files).await?.into_iter();
            let mut surveyed = Vec::new();
            for part in batch {
                let classes = surveyor.classify(&part, &mut needs);
                let builder = PartBuilder { storage, surveyor: surveyor.clone(), part: Arc::new(part) };
                let with_builder =
                    |facts| Result::<_>::Ok(SurveyedPartition { facts, builder: Box::new(builder.clone()) });
                surveyed.extend(classes.into_iter().map(with_builder));
            }
            Ok(stream::iter(surveyed))
        }
    };
    let batches = in_batches(parts, |part| part.files.all().len(), reads_ahead);
    Ok(Survey {
        partitions: batches.and_then(classify).try_flatten().fuse().boxed(),
        left_out,
        new_sources: None,
    })
}

impl Surveyor {
    fn is_wanted(&self, key: &PartitionKey) -> bool {
        self.partitions.as_ref().is_none_or(|keys| keys.contains(&key.0))
    }

    fn may_want(&self, values: &StringMap) -> bool {
        let sample = Add { partition_values: values.clone(), ..Add::default() };
        self.is_wanted(&partition::key(&self.schema, &sample))
            && self.filter.as_ref().is_none_or(|filter| filter.may_match(&sample))
    }

    fn collect(&self, collected: &Mutex<Collected>, files: &[(&str, &Add)]) -> Result<()> {
        // The slow steps come before the lock is taken.
        let (mut keys, mut examined) = (BTreeMap::new(), Vec::with_capacity(files.len()));
        for (_, add) in files {
            let key = keys
                .entry(&add.partition_values)
                .or_insert_with(|| Arc::new(partition::key(&self.schema, add)));
            let is_match =
                self.is_wanted(key) && self.filter.as_ref().is_none_or(|filter| filter.may_match(add));
            let matching = is_match.then(|| self.notes(add).map(|notes| (for_planning(add), notes)));
            examined.push((key.clone(), matching));
        }
        let Collected { matching, paths, partitions } = &mut *collected.lock();
        for ((path, add), (key, found)) in files.iter().zip(&examined) {
            let (partition, _) = match partitions.get_mut(&**key) {
                Some(known) => known,
                None => partitions.entry((**key).clone()).or_insert(self.new_partition(key, add)),
            };
            partition.delete_files += u64::from(add.deletion_vector.is_some());
            // Sinter's own output does not count as a write, unless rows have been deleted from it.
            let is_write = add.tag::<u64>(TARGET_SIZE_TAG).is_none() || add.deletion_vector.is_some();
            partition.last_write_ms =
                partition.last_write_ms.max(is_write.then_some(add.modification_time)).max(add.changed_ms);
            match found {
                Some(Ok((add, notes))) => {
                    matching.push(key, &(LiveFile::record(path, add), notes))?;
                    paths.add(key, path)?;
                }
                Some(Err(reason)) => Skipped::add(&mut self.left_out.lock().skipped, reason, path, add.size),
                None => {}
            }
        }
        Ok(())
    }

    /// The error says why the file must be left alone.
    fn notes(&self, add: &Add) -> Result<FileNotes, &'static str> {
        let cube = match self
            .clustering
            .as_ref()
            .map(|(clustering, is_kept)| clustering.read_label(add, *is_kept))
        {
            Some(Label::Reserved(reason)) => return Err(reason),
            Some(Label::Cube(cube)) => Some(cube),
            Some(Label::Unclustered) | None => None,
        };
        let stats = std::cell::LazyCell::new(|| stats::Stats::of(add));
        let bounds = |leaf: &Option<Leaf>| {
            let span = stats.span(leaf.as_ref()?, leaf.as_ref()?.kind?);
            Some([span.lower?.position()?, span.upper?.position()?]).filter(|bounds| bounds.is_sorted())
        };
        let needs_footer = !self.takes_all && self.footer_rule.needs_footer(&self.schema, add);
        Ok(FileNotes { needs_footer, key_bounds: self.keys.iter().map(bounds).collect(), cube })
    }

    fn new_partition(&self, key: &PartitionKey, add: &Add) -> (PartitionSurvey, Arc<Add>) {
        let label = partition::label(&partition::segments(&self.schema, add));
        let sample = Add { partition_values: add.partition_values.clone(), ..Add::default() };
        (PartitionSurvey { key: key.clone(), label, ..PartitionSurvey::default() }, Arc::new(sample))
    }

    /// Returns one partition for each calendar. Files that need no calendar join the first one without INT96.
    /// `needs` has the next files' calendars, and this takes those of the part.
    fn classify(
        &self,
        part: &Part,
        needs: &mut impl Iterator<Item = RequiredCalendar>,
    ) -> Vec<PartitionSurvey> {
        let (mut left_out, mut classes) =
            (self.left_out.lock(), BTreeMap::<Option<Arc<Calendar>>, Vec<FileFacts>>::new());
        for ((file, notes), needs) in part.files.all().iter().zip(&part.notes).zip(needs) {
            match self.skip_reason(&part.files, file).map_or(needs, Err) {
                Err(reason) => Skipped::add(&mut left_out.skipped, reason, &file.path, file.add.size),
                Ok(calendar) => classes.entry(calendar).or_default().push(facts(file, notes)),
            }
        }
        if let Some(files) = classes.remove(&None) {
            let host = classes.keys().flatten().find(|calendar| !calendar.keeps_int96).cloned();
            classes.entry(Some(host.unwrap_or_default())).or_default().extend(files);
        }
        let class = |(place, (calendar, files)): (usize, (Option<Arc<Calendar>>, Vec<FileFacts>))| {
            for file in files.iter().filter(|_| place > 0) {
                Skipped::add(&mut left_out.kept_apart, OTHER_CALENDAR, &file.path, file.size);
            }
            let key = partition::with_class(part.survey.key.clone(), &calendar.unwrap_or_default().encode());
            let delete_files = if place == 0 { part.survey.delete_files } else { 0 };
            PartitionSurvey { key, files, delete_files, ..part.survey.clone() }
        };
        classes.into_iter().enumerate().map(class).collect()
    }

    /// Returns why a file cannot be rewritten, as far as the log shows.
    fn skip_reason(
        &self,
        files: &ByPath<LiveFile>,
        LiveFile { path, add }: &LiveFile,
    ) -> Option<&'static str> {
        if files.only(path).is_none() || self.state.files.get(path).is_some_and(|adds| adds.len() > 1) {
            return Some("listed more than once in the log");
        }
        let has_row_ids = add.base_row_id.is_some() && add.default_row_commit_version.is_some();
        (self.schema.row_tracking.is_some() && !has_row_ids)
            .then_some("has no row ids, although the table tracks rows")
    }
}

/// Returns the part of an `add` that a plan needs.
fn for_planning(add: &Add) -> Add {
    Add {
        size: add.size,
        modification_time: add.modification_time,
        stats: stats::rows(add).map(|rows| format!(r#"{{"numRecords":{rows}}}"#)),
        tags: add
            .tags
            .get_key_value(TARGET_SIZE_TAG)
            .map(|(key, value)| (key.clone(), value.clone()))
            .into_iter()
            .collect(),
        deletion_vector: add.deletion_vector.clone(),
        base_row_id: add.base_row_id,
        default_row_commit_version: add.default_row_commit_version,
        changed_ms: add.changed_ms,
        ..Add::default()
    }
}

fn facts(LiveFile { path, add }: &LiveFile, notes: &FileNotes) -> FileFacts {
    FileFacts {
        path: path.clone(),
        size: add.size,
        rows: stats::rows(add).unwrap_or(0),
        sequence: add.modification_time,
        delete_files: add.deletion_vector.is_some().into(),
        deleted_rows: add.deletion_vector.as_ref().map_or(0, |vector| vector.cardinality),
        written_for_target: add.tag(TARGET_SIZE_TAG),
        written_ms: Some(add.modification_time),
        changed_ms: add.changed_ms,
        key_bounds: notes.key_bounds.clone(),
        sorted_run: notes.cube,
        sort_order_id: notes.cube.map(|_| clustering::ORDER_ID),
        ..FileFacts::default()
    }
}
