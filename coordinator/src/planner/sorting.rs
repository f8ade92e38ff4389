//! The order that a job sorts by, the files that lack it, and the tasks that share a group.

use sinter_common::values::sort_key;
use sinter_common::{Error, Group, Result};
use sinter_formats::{FileFacts, Head};
use sinter_proto::{Field, KeyRange, Order, Rules, Sorting};
use twox_hash::XxHash3_64;

use super::unique_key::{is_partition, no_column};
use crate::planner::rules::TARGETS_PER_GROUP;

/// Returns `None` if the default strategy finds no order to keep.
pub(crate) fn order(sorting: &Sorting, head: &dyn Head) -> Result<Option<Order>> {
    match find_order(sorting, head) {
        Err(error) if sorting.is_default => {
            tracing::warn!("files are merged without being sorted, because {error}");
            Ok(None)
        }
        found => found,
    }
}

fn find_order(sorting: &Sorting, head: &dyn Head) -> Result<Option<Order>> {
    let mut keys = sorting.keys.iter().map(|text| sort_key(text)).collect::<Result<Vec<_>>>()?;
    let order = match head.settings().sort_order {
        declared if !keys.is_empty() => {
            let names: Vec<_> = keys.iter().map(|key| key.path.join(".")).collect();
            for (key, path) in keys.iter_mut().zip(head.column_paths(&names)?) {
                key.path = path;
            }
            let Sorting { is_z_order, is_hilbert, .. } = *sorting;
            let is_same = |own: &Order| {
                own.keys == keys && (own.is_z_order, own.is_hilbert) == (is_z_order, is_hilbert)
            };
            let declared = declared.ok().flatten().filter(is_same);
            declared.unwrap_or(Order { keys, names, is_z_order, is_hilbert, ..Order::default() })
        }
        Ok(Some(declared)) => declared,
        Ok(None) if sorting.is_default => return Ok(None),
        Ok(None) => {
            return Err(Error::usage(
                "the table declares no sort order; name the columns with --sort-by or --cluster-by",
            ));
        }
        Err(error) => return Err(error),
    };
    Ok(Some(Order { mark: mark(&order), ..order }))
}

/// Returns the order's mark. The names of stored files contain it, so its computation must never change.
fn mark(order: &Order) -> String {
    let describe = |key: &sinter_proto::SortKey| {
        let numbers = [key.descending.into(), key.nulls_first.into(), key.transform as u32, key.width];
        format!("{} {}\n", key.path.join("."), numbers.map(|number| number.to_string()).join(" "))
    };
    let text: String = order.keys.iter().map(describe).collect();
    let seed = u64::from(order.is_z_order) + 2 * u64::from(order.is_hilbert);
    format!("-by-{:08x}", XxHash3_64::oneshot_with_seed(seed, text.as_bytes()) >> 32)
}

pub(crate) fn lacks(file: &FileFacts, order: &Order) -> bool {
    match order.declared_id {
        // Files that were sorted before the table declared the order are rewritten to get its id.
        Some(id) => file.sort_order_id != Some(id),
        None => !file.has_sort_mark(&order.mark),
    }
}

/// Notes which files Sinter has sorted together. Unless the strategy is the default, also notes which must be sorted.
pub(crate) fn mark_files(files: &mut [FileFacts], order: &Order, is_default: bool) {
    for file in files {
        file.needs_sorting = !is_default && lacks(file, order);
        // Outputs are in `sinter-<job>/<attempt>/`, and a job's outputs in one partition count as one run.
        let job = file.path.rsplit('/').nth(2).filter(|_| file.has_sort_mark(&order.mark));
        let run = file.sorted_run.or(job.map(|job| XxHash3_64::oneshot(job.as_bytes())));
        // Without bounds, a file cannot be placed among the others.
        file.sorted_run = run.filter(|_| matches!(file.key_bounds.first(), Some(Some(_))));
    }
}

/// Refuses a key that no group has.
pub(super) struct KeyCheck<'a> {
    unseen: Vec<&'a [String]>,
    /// The label and the fields of the first group.
    first: Option<(String, Vec<Field>)>,
}

impl<'a> KeyCheck<'a> {
    pub(super) fn new(order: &'a Order) -> Self {
        Self { unseen: order.keys.iter().map(|key| &key.path[..]).collect(), first: None }
    }

    pub(super) fn add(&mut self, group: &Group) {
        self.first.get_or_insert_with(|| (group.label.clone(), group.task.fields.clone()));
        self.unseen.retain(|path| Field::pruned(&group.task.fields, path).is_none());
    }

    pub(super) fn finish(self) -> Result<()> {
        let Some(((label, fields), name)) = self.first.zip(self.unseen.first().map(|path| path.join(".")))
        else {
            return Ok(());
        };
        Err(Error::usage(if is_partition(&label, &name) {
            format!(
                "`{name}` is a partition column, so all rows of a file agree in it; sort by other columns"
            )
        } else {
            format!("cannot sort: {}", no_column(&name, &fields))
        }))
    }
}

/// Returns the order without the keys that a group's files lack, since those are null in all their rows.
pub(super) fn present_in(group: &Group, order: &Order) -> Order {
    let mut present = order.clone();
    present.keys.retain(|key| Field::pruned(&group.task.fields, &key.path).is_some());
    // The column may instead have been renamed since the job began, so the declared order is not claimed.
    if present.keys != order.keys {
        present.declared_id = None;
    }
    present
}

/// Has a group sorted by `order`, and splits it into its ranges.
pub(super) fn split(mut group: Group, order: &Order, rules: &Rules) -> Vec<Group> {
    let present = present_in(&group, order);
    if present.keys.is_empty() && rules.is_default_strategy && group.task.partitioning.is_none() {
        return vec![group];
    }
    group.task.order = Some(present);
    into_ranges(group, rules)
}

/// Splits a group that sorts into one group for each range of keys, in order.
pub(super) fn into_ranges(group: Group, rules: &Rules) -> Vec<Group> {
    let task = &group.task;
    let count =
        (task.input_bytes() / (TARGETS_PER_GROUP * rules.sizes().target)).min(rules.sort_tasks.into()) as u32;
    // With held rows, each range could cancel a different one of several equal rows. A move to a spec without
    // partitions may have no key to divide its rows by.
    if count < 2 || task.held.is_some() || task.partitioning.as_ref().is_some_and(|own| own.fields.is_empty())
    {
        return vec![group];
    }
    let range = |index| {
        let mut range = group.clone();
        range.task.range = Some(KeyRange { index, count });
        if index > 0 {
            range.task.unique_key = None;
        }
        range
    };
    (0..count).map(range).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_order_has_a_mark_of_its_own_that_stays() {
        let of = |keys: &[&str], is_z_order| {
            mark(&Order {
                keys: keys.iter().map(|key| sort_key(key).unwrap()).collect(),
                is_z_order,
                ..Order::default()
            })
        };
        assert_eq!(of(&["a", "b"], false), "-by-59153663");
        for other in
            [of(&["a", "b"], true), of(&["b", "a"], false), of(&["a desc", "b"], false), of(&["a"], false)]
        {
            assert_ne!(other, of(&["a", "b"], false));
        }
    }
}
