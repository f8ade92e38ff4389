//! The groups of a policy's job.

use std::collections::HashMap;

use sinter_formats::PartitionSurvey;
use sinter_proto::Scope;

use super::tier::Tiers;
use super::{Chosen, pack, select};
use crate::options::Rules;

/// Each entry is one group.
pub(super) fn choose<'a>(
    partitions: &'a [PartitionSurvey],
    scope: &Scope,
    rules: &Rules,
    now_ms: i64,
) -> Chosen<'a> {
    let by_key: HashMap<_, _> = partitions.iter().map(|partition| (&partition.key.0, partition)).collect();
    let mut tiers = Tiers {
        tiering: scope.tiering.unwrap_or_default(),
        sizes: rules.task.sizes,
        deleted_share: rules.delete_ratio,
        most_bytes: rules.max_bytes.unwrap_or(u64::MAX),
    };
    let mut groups = Vec::new();
    for partition in scope.partitions.iter().filter_map(|key| by_key.get(key).copied()) {
        let pick = tiers.pick(partition, now_ms);
        tiers.most_bytes -= pick.bytes();
        let mut packed = pack::pack(pick.files, rules);
        // A small file that is alone in its group gains only if the job takes its neighbours too.
        packed.sort_by_key(|files| (files.len() == 1, select::bytes(files)));
        groups.extend(packed.into_iter().map(|files| (partition, files)));
    }
    groups.truncate(scope.most_groups.map_or(usize::MAX, |most| most as usize));
    groups
}
