//! Sorts the live files into partitions, and turns chosen ones into a group.

use std::collections::BTreeMap;

use sinter_common::parquet::footer;
use sinter_common::storage::Storage;
use sinter_common::{Base, Error, Group, PartitionKey, Properties, Result};
use sinter_proto::{Input, Series, TASK_VERSION, Task};

use super::actions::Add;
use super::commit::TARGET_SIZE_TAG;
use super::prune::Pruner;
use super::schema::{Leaf, Schema};
use super::state::State;
use super::{paths, stats};
use crate::hive::{self, UNPARTITIONED};
use crate::{FileFacts, Filter, PartitionSurvey, Setting, Skipped, Survey, TaskOptions, footers, settings};

const CODEC: &str = "delta.parquet.compression.codec";
/// File systems refuse longer names. The log, not the path, holds a file's partition.
const LONGEST_FOLDER_NAME: usize = 200;
/// Without this in the footer, Spark 3 refuses early dates as ambiguous. It says that they are Gregorian.
const CALENDAR_MARK: (&str, &str) = ("org.apache.spark.version", "3.5.0");

pub(super) fn codec(state: &State) -> Setting<String> {
    settings::setting(&state.metadata.configuration, "codec", &[CODEC], "zstd")
}

/// Values are compared as the log spells them, since a timestamp's text depends on its writer's zone.
pub(super) fn partition_key(add: &Add) -> PartitionKey {
    let values = add.partition_values.keys().filter_map(|name| Some([name, add.partition_value(name)?]));
    PartitionKey(values.flatten().flat_map(|text| text.bytes().chain([0xFF])).collect())
}

fn segments(schema: &Schema, add: &Add) -> Vec<String> {
    let segment = |leaf: &Leaf| hive::segment(&leaf.logical[0], add.partition_value(&leaf.physical[0]));
    schema.partition.iter().map(segment).collect()
}

fn label(segments: &[String]) -> String {
    if segments.is_empty() { UNPARTITIONED.to_owned() } else { segments.join("/") }
}

pub(super) fn survey(state: &State, schema: &Schema, filter: Option<&Filter>) -> Result<Survey> {
    let pruner = filter.map(|filter| Pruner::bind(filter, schema)).transpose()?;
    let (mut survey, mut partitions) = (Survey::default(), BTreeMap::<_, PartitionSurvey>::new());
    for (path, add) in state.live() {
        let (partition, target) =
            (partitions.entry(partition_key(add)).or_default(), add.tag(TARGET_SIZE_TAG));
        if partition.label.is_empty() {
            partition.label = label(&segments(schema, add));
        }
        partition.delete_files += u64::from(add.deletion_vector.is_some());
        // A rewrite of ours is not a write.
        partition.last_write_ms = partition
            .last_write_ms
            .max(target.is_none().then_some(add.modification_time))
            .max(add.changed_ms);
        if pruner.as_ref().is_some_and(|pruner| !pruner.may_match(add)) {
            continue;
        }
        let has_row_ids = add.base_row_id.is_some() && add.default_row_commit_version.is_some();
        if state.only(path).is_none() {
            Skipped::add(&mut survey.skipped, "listed more than once in the log", path, add.size);
        } else if schema.row_tracking.is_some() && !has_row_ids {
            Skipped::add(
                &mut survey.skipped,
                "has no row ids, although the table tracks rows",
                path,
                add.size,
            );
        } else {
            partition.files.push(FileFacts {
                path: path.clone(),
                size: add.size,
                rows: stats::rows(add).unwrap_or(0),
                sequence: add.modification_time,
                delete_files: add.deletion_vector.is_some().into(),
                deleted_rows: add.deletion_vector.as_ref().map_or(0, |vector| vector.cardinality),
                written_for_target: target,
                written_ms: Some(add.modification_time),
                changed_ms: add.changed_ms,
                ..FileFacts::default()
            });
        }
    }
    let filled = partitions.into_iter().filter(|(_, partition)| !partition.files.is_empty());
    survey.partitions = filled.map(|(key, partition)| PartitionSurvey { key, ..partition }).collect();
    Ok(survey)
}

/// What the log says must be read to get a file's live rows. The check for conflicts asks the head
/// the same question, and compares the answers.
pub(super) fn input(state: &State, schema: &Schema, path: &str, add: &Add, rows: u64) -> Result<Input> {
    let series = schema.row_tracking.zip(add.base_row_id.zip(add.default_row_commit_version)).map(
        |([id, version], (first_id, commit))| {
            vec![
                Series { field_id: id, start: first_id, step: 1 },
                Series { field_id: version, start: commit, step: 0 },
            ]
        },
    );
    Ok(Input {
        path: path.to_owned(),
        size: add.size,
        rows,
        deletion_vector: add
            .deletion_vector
            .as_ref()
            .map(|vector| paths::vector(&state.root, path, vector).map(Box::new))
            .transpose()?,
        series: series.unwrap_or_default(),
        ..Input::default()
    })
}

pub(super) async fn group(
    storage: &Storage,
    state: &State,
    schema: Schema,
    key: &PartitionKey,
    paths: &[&str],
    options: TaskOptions,
) -> Result<Group> {
    let not_live = || Error::invalid("a file was chosen that is not live in the snapshot");
    let (mut inputs, mut uncounted) = (Vec::new(), Vec::new());
    for path in paths {
        let add = state.only(path).ok_or_else(not_live)?;
        let rows = stats::rows(add);
        uncounted.extend(rows.is_none().then_some(inputs.len()));
        inputs.push(input(state, &schema, path, add, rows.unwrap_or(0))?);
    }
    count_rows(storage, &mut inputs, &uncounted).await?;

    let first = paths.first().and_then(|path| state.only(path)).ok_or_else(not_live)?;
    let segments = segments(&schema, first);
    let short: Vec<_> = segments.iter().filter(|name| name.len() <= LONGEST_FOLDER_NAME).cloned().collect();
    let footer = Properties::from([(CALENDAR_MARK.0.to_owned(), CALENDAR_MARK.1.to_owned())]);
    Ok(Group {
        partition: key.clone(),
        label: label(&segments),
        folder: hive::join(&state.root, &short.join("/")),
        base: Base { snapshot: state.version, sequence: state.version },
        task: Task {
            version: TASK_VERSION,
            fields: schema.fields,
            inputs,
            writer: Some(settings::usual_writer(settings::codec(CODEC, &codec(state).value)?, footer)),
            sizes: Some(options.sizes),
            recode_only: options.recode_only,
            refuses_legacy_calendar: true,
            ..Task::default()
        },
    })
}

/// Statistics are optional, so some files are counted by their footers. One that has none to read
/// keeps the count 0, and its worker says what is wrong with it.
async fn count_rows(storage: &Storage, inputs: &mut [Input], uncounted: &[usize]) -> Result<()> {
    let files = uncounted.iter().map(|index| (inputs[*index].path.clone(), inputs[*index].size)).collect();
    let counts = footers::read(storage, files, |footer| footer::rows(&footer.ok()?.metadata)).await?;
    uncounted.iter().zip(counts).for_each(|(index, rows)| inputs[*index].rows = rows.unwrap_or(0));
    Ok(())
}
