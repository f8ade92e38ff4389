//! Merges the undersized outputs of a job before it commits.
//!
//! How far rows shrink is known only once they are written. When they shrink a lot, every group
//! leaves a small file, and the next run would rewrite them all. So these become the inputs of one
//! more task, and are never committed themselves.

use std::collections::BTreeMap;

use sinter_common::{Group, GroupId};
use sinter_proto::{Input, Output, Task};

use super::pack::split_evenly;
use crate::options::TARGETS_PER_GROUP;

/// A finished group with its undersized outputs.
type Member<'a> = (GroupId, &'a Group, Vec<&'a Output>);

/// The merges that finished groups call for, each with the groups whose outputs it reads.
pub(crate) fn merges<'a>(
    finished: impl Iterator<Item = (GroupId, &'a Group, &'a [Output])>,
) -> Vec<(Vec<GroupId>, Group)> {
    // Outputs of different bases differ in the deletes that still apply to them.
    let mut alike: BTreeMap<_, Vec<Member<'a>>> = BTreeMap::new();
    for (id, group, outputs) in finished {
        let tails: Vec<_> =
            outputs.iter().filter(|output| output.size < group.task.sizes.unwrap_or_default().min).collect();
        if !tails.is_empty() {
            alike.entry((&group.partition, group.base)).or_default().push((id, group, tails));
        }
    }
    let split = |members: Vec<Member<'a>>| {
        let limit = TARGETS_PER_GROUP * members[0].1.task.sizes.unwrap_or_default().target;
        split_evenly(members, limit, |(.., tails)| tails.iter().map(|tail| tail.size).sum())
    };
    alike.into_values().flat_map(split).filter_map(merge).collect()
}

fn merge(members: Vec<Member<'_>>) -> Option<(Vec<GroupId>, Group)> {
    let Group { partition, label, folder, base, task } = members.first()?.1;
    let input = |output: &&Output| Input {
        path: output.path.clone(),
        size: output.size,
        rows: output.rows,
        sequence: base.sequence,
        nan_free_fields: output
            .columns
            .iter()
            .filter(|column| column.nans == Some(0))
            .map(|column| column.field_id)
            .collect(),
        ..Input::default()
    };
    let inputs: Vec<_> = members.iter().flat_map(|(.., tails)| tails).map(input).collect();
    let task = Task {
        version: task.version,
        fields: task.fields.clone(),
        inputs: (inputs.len() > 1).then_some(inputs)?,
        writer: task.writer.clone(),
        sizes: task.sizes,
        recode_only: task.recode_only,
        ..Task::default()
    };
    let group = Group {
        partition: partition.clone(),
        label: label.clone(),
        folder: folder.clone(),
        base: *base,
        task,
    };
    Some((members.iter().map(|(id, ..)| *id).collect(), group))
}
