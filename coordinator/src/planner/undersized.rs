//! Merges the undersized outputs of a job before it commits.
//!
//! How far rows shrink is known only once they are written. When they shrink a lot, every group
//! leaves a small file, and the next run would rewrite them all. So these become the inputs of one
//! more task, and are never committed themselves.

use std::collections::BTreeMap;

use sinter_common::{Group, GroupId, PackedGroup};
use sinter_proto::{Input, Output, Task};

use super::lists::split_evenly;
use crate::planner::rules::TARGETS_PER_GROUP;

pub(crate) fn outputs_of<'a>(group: &PackedGroup, outputs: &'a [Output]) -> Vec<&'a Output> {
    // Sorted outputs are never merged, because sorted files joined end to end are not sorted.
    let min_size = if group.outline.only_merges() { group.outline.sizes.unwrap_or_default().min } else { 0 };
    outputs.iter().filter(|output| output.size < min_size).collect()
}

/// Returns the merges that one partition's finished groups need, each with the groups that it reads.
pub(crate) fn plan_merges<'a>(
    finished: impl Iterator<Item = (GroupId, &'a PackedGroup, &'a [Output])>,
) -> Vec<(Vec<GroupId>, PackedGroup)> {
    // Outputs of different bases differ in the deletes that still apply to them.
    let mut by_base: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (id, group, outputs) in finished.filter(|(_, group, outputs)| !outputs_of(group, outputs).is_empty())
    {
        by_base.entry(group.base).or_default().push((id, (group, outputs)));
    }
    let split = |members: Vec<(GroupId, (&'a PackedGroup, &'a [Output]))>| {
        let limit = TARGETS_PER_GROUP * members[0].1.0.outline.sizes.unwrap_or_default().target;
        split_evenly(members, limit, |(_, (group, outputs))| {
            outputs_of(group, outputs).iter().map(|output| output.size).sum()
        })
    };
    let merged = |members: Vec<_>| {
        let (ids, members): (Vec<_>, Vec<_>) = members.into_iter().unzip();
        Some((ids, merge_group(&members)?))
    };
    by_base.into_values().flat_map(split).filter_map(merged).collect()
}

/// Returns the group that merges the undersized outputs of these groups, if they have more than one.
pub(crate) fn merge_group(members: &[(&PackedGroup, &[Output])]) -> Option<PackedGroup> {
    let (first, _) = members.first()?;
    let PackedGroup { base, outline: task, .. } = first;
    let input = |output: &Output| Input {
        path: output.path.clone(),
        size: output.size,
        rows: output.rows,
        sequence: base.sequence,
        ..Input::default()
    };
    let inputs: Vec<_> =
        members.iter().flat_map(|(group, outputs)| outputs_of(group, outputs)).map(input).collect();
    if inputs.len() < 2 {
        return None;
    }
    let task = Task {
        version: task.version,
        fields: task.fields.clone(),
        inputs,
        writer: task.writer.clone(),
        sizes: task.sizes,
        recode_only: task.recode_only,
        base_files: task.base_files.clone(),
        ..Task::default()
    };
    let (partition, label, folder) = (first.partition.clone(), first.label.clone(), first.folder.clone());
    Some(Group { partition, label, folder, base: *base, task }.into())
}
