//! Surveys the live files, and turns chosen ones into a group.

mod calendar;
mod footer_cache;
mod int96;
mod prune;
mod survey;

use sinter_common::storage::Storage;
use sinter_common::{Base, Error, Group, PartitionKey, Result};
use sinter_proto::{Codec, Field, Input, Series, TASK_VERSION, Task};

pub(super) use self::{calendar::Calendar, footer_cache::FooterCache, prune::SkippingFilter, survey::survey};
use super::protocol::{Add, LiveFile, Schema, TableState, partition, paths, stats};
use crate::api::{Setting, TaskOptions};
use crate::shared::by_path::ByPath;
use crate::shared::settings::CodecRule;
use crate::shared::{footers, hive_paths};

/// Snappy is what Delta's writers leave by default, and Zstandard makes their files about a quarter smaller.
const CODEC: CodecRule = CodecRule {
    key: "delta.parquet.compression.codec",
    kept: &[Codec::Gzip, Codec::Brotli],
    default: "zstd, unless the inputs have gzip or brotli",
};
/// File systems refuse longer names. The log, not the path, holds a file's partition.
const LONGEST_FOLDER_NAME: usize = 200;

pub(super) fn codec(state: &TableState) -> Setting<String> {
    CODEC.setting(&state.metadata.configuration)
}

/// Returns the columns of a group's outputs. `input` is any of the group's files.
pub(super) fn fields(schema: &Schema, key: &PartitionKey, input: &Add) -> Vec<Field> {
    let mut fields = schema.fields.clone();
    // Files from before the table began to store its partition columns lack them.
    for leaf in &schema.partition {
        if let Some(field) = fields.iter_mut().find(|field| field.id == leaf.id) {
            field.fallback =
                partition::value(leaf, input).zip(leaf.kind).map(|(value, kind)| value.to_bytes(kind));
        }
    }
    Calendar::of_key(key).adapt(&mut fields);
    fields
}

/// Describes how to read a file's live rows. The conflict check compares this at the base and at the head.
pub(super) fn input(state: &TableState, schema: &Schema, path: &str, add: &Add, rows: u64) -> Result<Input> {
    let mut input = Input { path: path.to_owned(), size: add.size, rows, ..Input::default() };
    if let Some(vector) = &add.deletion_vector {
        input.deletion_vector = Some(Box::new(paths::vector(&state.root, path, vector)?));
    }
    if let Some([id, version]) = schema.row_tracking
        && let Some((first_id, commit)) = add.base_row_id.zip(add.default_row_commit_version)
    {
        let row_ids = Series { field_id: id, start: first_id, step: 1 };
        input.series = vec![row_ids, Series { field_id: version, start: commit, step: 0 }];
    }
    Ok(input)
}

/// `files` are live files of one partition, and `sample` has its partition values.
async fn group(
    storage: &Storage,
    state: &TableState,
    schema: &Schema,
    (files, sample): (&ByPath<LiveFile>, &Add),
    key: &PartitionKey,
    paths: &[&str],
    options: TaskOptions,
) -> Result<Group> {
    let output_not_live = || Error::internal("a file was chosen that is not live in the snapshot");
    let (mut inputs, mut needs_count) = (Vec::new(), Vec::new());
    for path in paths {
        let add = &files.only(path).ok_or_else(output_not_live)?.add;
        let rows = stats::rows(add);
        needs_count.push(rows.is_none() || options.trusts_files);
        inputs.push(input(state, schema, path, add, rows.unwrap_or(0))?);
    }
    let uncounted =
        inputs.iter_mut().zip(needs_count).filter_map(|(input, needs_count)| needs_count.then_some(input));
    footers::count_rows(storage, uncounted.collect()).await?;

    let segments = partition::segments(schema, sample);
    let short: Vec<_> = segments.iter().filter(|name| name.len() <= LONGEST_FOLDER_NAME).cloned().collect();
    let footer = Calendar::of_key(key).marks.footer();
    Ok(Group {
        partition: key.clone(),
        label: partition::label(&segments),
        folder: hive_paths::join(&state.root, &short.join("/")),
        base: Base { snapshot: state.version, sequence: state.version },
        task: Task {
            version: TASK_VERSION,
            fields: fields(schema, key, sample),
            inputs,
            writer: Some(CODEC.writer(&state.metadata.configuration, footer)?),
            sizes: Some(options.sizes),
            recode_only: options.recode_only,
            refuses_legacy_calendar: true,
            takes_position_deletes: state.has_deletion_vectors_enabled().unwrap_or(false),
            ..Task::default()
        },
    })
}
