//! Which files to merge so that a partition stays clustered by its order.
//!
//! The files that were sorted together form a *sorted run*, and a lookup reads one file of each run. New files are
//! merged into a new run. An older run joins them only once it is no longer much larger than the newer ones, so a
//! row is rewritten a number of times that grows with the logarithm of the partition's size. A cold partition is
//! *flattened* to a single run.

mod flatten;
mod overlap;
mod range_sums;
mod ranks;
#[cfg(test)]
mod tests;
mod tiers;

use std::collections::HashSet;

use sinter_formats::{FileFacts, KeyBounds, PartitionSurvey};
use sinter_proto::{FileSizes, Order};

pub(crate) use self::overlap::{OverlapMeter, picture};
use self::ranks::KeyRanks;
use super::lists::{bytes, count_fitting, split_evenly};

/// Files that are sorted together.
pub(crate) type Merge<'a> = Vec<&'a FileFacts>;

/// A merge that nothing else calls for must make queries this many times cheaper.
const MIN_GAIN: f64 = 1.1;

#[derive(Clone, Copy)]
pub(crate) struct Clustering<'o> {
    pub(crate) order: &'o Order,
    pub(crate) sizes: FileSizes,
    pub(crate) is_cold: bool,
    pub(crate) max_bytes: u64,
}

/// A set of a partition's files.
struct FileSet(HashSet<usize>);

impl FileSet {
    fn of<'a>(files: impl IntoIterator<Item = &'a FileFacts>) -> Self {
        Self(files.into_iter().map(|file| std::ptr::from_ref(file).addr()).collect())
    }

    fn has(&self, file: &FileFacts) -> bool {
        self.0.contains(&std::ptr::from_ref(file).addr())
    }
}

fn bounds(file: &FileFacts, key: usize) -> Option<KeyBounds> {
    *file.key_bounds.get(key)?
}

/// Returns the middle of a file's range of the first key.
pub(super) fn middle(file: &FileFacts) -> Option<i128> {
    bounds(file, 0).map(|[lower, upper]| lower.midpoint(upper))
}

fn live_rows(file: &FileFacts) -> f64 {
    file.rows.saturating_sub(file.deleted_rows).max(1) as f64
}

/// Sorts the files into their runs. A file that is in no run counts as one by itself.
fn runs<'a>(files: &[&'a FileFacts]) -> Vec<Merge<'a>> {
    let mut files = files.to_vec();
    files.sort_by_key(|file| file.sorted_run);
    files.chunk_by(|a, b| a.sorted_run.is_some() && a.sorted_run == b.sorted_run).map(Vec::from).collect()
}

/// Whether a file of the partition that is not in the group lies within the group's range of the first key.
pub(super) fn overlaps_others(partition: &PartitionSurvey, group: &[&FileFacts]) -> bool {
    let ranges = group.iter().filter_map(|file| bounds(file, 0));
    let Some([least, most]) = ranges.reduce(|a, b| [a[0].min(b[0]), a[1].max(b[1])]) else { return false };
    let group = FileSet::of(group.iter().copied());
    let is_within =
        |file: &&FileFacts| bounds(file, 0).is_some_and(|[lower, upper]| lower < most && least < upper);
    partition.files.iter().filter(is_within).any(|file| !group.has(file))
}

impl Clustering<'_> {
    /// Returns a partition's merges. `due` are the files that the rules for sizes and deletes take, and `is_free`
    /// says which others may join them.
    ///
    /// In a hot partition, only files that have yet to be sorted start a merge, so a second run finds nothing to do.
    pub(crate) fn merges<'a>(
        &self,
        partition: &'a PartitionSurvey,
        mut due: Merge<'a>,
        is_free: impl Fn(&FileFacts) -> bool,
    ) -> Vec<Merge<'a>> {
        let given = FileSet::of(due.iter().copied());
        let has_bounds = || partition.files.iter().filter(|file| bounds(file, 0).is_some());
        let files: Vec<_> = has_bounds().filter(|file| given.has(file) || is_free(file)).collect();
        let is_large_and_unsorted =
            |file: &&FileFacts| file.sorted_run.is_none() && file.size >= self.sizes.min;
        if files.len() < 2 || (due.is_empty() && !self.is_cold && !files.iter().any(is_large_and_unsorted)) {
            return Vec::from_iter((!due.is_empty()).then_some(due));
        }
        let keys = if self.order.is_curve() { self.order.keys.len() } else { 1 };
        let ranks: Vec<_> = (0..keys).map(|key| KeyRanks::new(&partition.files, key)).collect();
        if self.is_cold
            && let Some(mut merges) = self.flatten(&files, &given, &ranks)
        {
            let taken = FileSet::of(merges.iter().flatten().copied());
            due.retain(|file| !taken.has(file));
            let spent: u64 = merges.iter().map(|merge| bytes(merge)).sum();
            due.truncate(count_fitting(&due, self.max_bytes.saturating_sub(spent)));
            merges.extend((!due.is_empty()).then_some(due));
            return merges;
        }

        let others = files.into_iter().filter(|file| !given.has(file));
        let (sorted, mut unsorted): (Vec<_>, Vec<_>) = others.partition(|file| file.sorted_run.is_some());
        unsorted.retain(|file| {
            is_large_and_unsorted(file) && ranks.iter().any(|ranks| tiers::is_spread_thin(file, ranks))
        });
        unsorted.truncate(count_fitting(&unsorted, self.max_bytes.saturating_sub(bytes(&due))));
        due.extend(&unsorted);
        if due.is_empty() || (given.0.is_empty() && unsorted.len() < 2) {
            return Vec::new();
        }
        let joining = tiers::joining(&due, &sorted, &ranks, self.sizes);
        let room = self.max_bytes.saturating_sub(bytes(&due));
        due.extend(self.within(room, joining, &ranks));
        vec![due]
    }

    fn has_several_dimensions(&self) -> bool {
        self.order.is_curve() && self.order.keys.len() > 1
    }

    /// Returns all the files if they fit, and otherwise the range of keys that fits and gains the most.
    fn within<'a>(&self, max_bytes: u64, mut files: Merge<'a>, ranks: &[KeyRanks]) -> Merge<'a> {
        if bytes(&files) <= max_bytes {
            return files;
        }
        if self.has_several_dimensions() {
            // No range of one key holds a part of such a curve, so this takes the smallest runs.
            let mut runs = runs(&files);
            runs.sort_by_cached_key(|run| bytes(run));
            let fitting = runs.into_iter().scan(max_bytes, |room, run| {
                *room = room.checked_sub(bytes(&run))?;
                Some(run)
            });
            let files: Vec<_> = fitting.flatten().collect();
            return if self.gain(&files, ranks) >= MIN_GAIN { files } else { Vec::new() };
        }
        files.sort_by_key(|file| middle(file));
        let ranges = split_evenly(files, max_bytes, |file| file.size)
            .into_iter()
            .filter(|range| bytes(range) <= max_bytes);
        let with_gains =
            ranges.map(|range| (self.gain(&range, ranks), range)).filter(|(gain, _)| *gain >= MIN_GAIN);
        with_gains.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, range)| range).unwrap_or_default()
    }
}
