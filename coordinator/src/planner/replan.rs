//! Plans the groups that are in conflict again, from a newer head.

use std::collections::{BTreeSet, HashMap, HashSet};

use futures::TryStreamExt;
use sinter_common::{PackedGroup, Result, now_ms};
use sinter_formats::{Head, PartitionHandling, PartitionSurvey, SurveyScope};
use sinter_proto::Rules;

use super::batch::Batch;
use super::{logs, pack, select, sorting};

/// For each group in conflict, returns the groups that take what is left of its inputs.
pub(crate) async fn replan(
    head: &dyn Head,
    conflicted: &[&PackedGroup],
    rules: &Rules,
) -> Result<Vec<Vec<PackedGroup>>> {
    // `expire-data` finds such files again in its next pass, and a repair reports them as not mended.
    if conflicted.iter().any(|group| !group.outline.is_compaction()) {
        return Ok(vec![Vec::new(); conflicted.len()]);
    }
    let order = conflicted.iter().find_map(|group| group.outline.order.as_ref());
    let keys: BTreeSet<_> = conflicted.iter().map(|group| group.partition.clone()).collect();
    let repartition_quiet_ms = rules.repartition_quiet_ms;
    // The groups of a repartitioning span many partitions, and are sorted by the new ones.
    let (partitions, order) =
        if repartition_quiet_ms.is_some() { (None, None) } else { (Some(&keys), order) };
    let mut survey = head
        .survey(SurveyScope { partitions, order, repartition_quiet_ms, ..SurveyScope::default() })
        .await?;
    let takes_only_cold = head.settings().partitioning == PartitionHandling::Relocating;
    // The partition as a whole was worth rewriting, so a few files of it still are.
    let rules = Rules { min_input_files: rules.min_input_files.min(2), ..*rules };
    let mut again = vec![Vec::new(); conflicted.len()];
    let mut by_partition = HashMap::<_, Vec<_>>::new();
    for (index, group) in conflicted.iter().enumerate() {
        by_partition.entry(&group.partition).or_default().push(index);
    }
    if conflicted.iter().any(|group| group.outline.log_merge.is_some()) {
        while let Some(partition) = survey.partitions.try_next().await? {
            for &index in by_partition.get(&partition.facts.key).into_iter().flatten() {
                let (old, inputs) = (conflicted[index], conflicted[index].task().inputs);
                if let Some(slice) = partition.facts.slices.iter().find(|slice| slice.path == inputs[0].path)
                {
                    again[index]
                        .push(PackedGroup::new(logs::group(&partition, slice, &rules).await?, Some(old)));
                }
            }
        }
        return Ok(again);
    }
    let is_wanted = |partition: &PartitionSurvey| {
        keys.contains(&partition.key) && !(takes_only_cold && select::is_hot(partition, &rules, now_ms()))
    };
    while let Some(batch) = Batch::next(&mut survey, order, &rules, is_wanted).await? {
        for partition in &batch.partitions {
            for &index in &by_partition[&partition.key] {
                let old = conflicted[index];
                let inputs: HashSet<_> = old.task().inputs.into_iter().map(|input| input.path).collect();
                let mut files: Vec<_> =
                    partition.files.iter().filter(|file| inputs.contains(&file.path)).collect();
                if rules.deletes_only {
                    files.retain(|file| file.delete_files > 0);
                } else if repartition_quiet_ms.is_none()
                    && files.len() < inputs.len()
                    && !select::is_worthwhile(&files, &rules)
                {
                    files.clear();
                }
                for files in pack::pack(files, &rules) {
                    let mut group = batch.group(partition, &files, &rules).await?;
                    group.task.unique_key.clone_from(&old.outline.unique_key);
                    let ranges = match &old.outline.order {
                        // If the table's spec has changed again, the order is no longer that of its partitions.
                        Some(_) if group.task.partitioning != old.outline.partitioning => vec![group],
                        Some(order) => sorting::split(group, order, &rules),
                        None => vec![group],
                    };
                    again[index].extend(ranges.into_iter().map(|range| PackedGroup::new(range, Some(old))));
                }
            }
        }
    }
    Ok(again)
}
