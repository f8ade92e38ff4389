//! Measures for each key of an order how many files a lookup reads.

use sinter_formats::{FileFacts, PartitionSurvey};
use sinter_proto::{FileRange, FileSizes, KeyOverlap, Order, OverlapPicture};

use super::ranks::KeyRanks;
use super::{FileSet, Merge, bounds};
use crate::planner::lists::{Chosen, bytes};

const FILES_PICTURED: usize = 100;

/// Places a partition's files along the order's first key. Returns `None` if none has bounds for it.
pub(crate) fn picture(order: &Order, partition: &PartitionSurvey) -> Option<OverlapPicture> {
    let ranks = KeyRanks::new(&partition.files, 0);
    let probes = Some(ranks.len()).filter(|count| *count > 0)?;
    // Every lookup reads a file without bounds.
    let span = |file| bounds(file, 0).map_or(0..probes, |_| ranks.span(file));
    let mut spans = Vec::from_iter(partition.files.iter().map(span));
    spans.sort_by_key(|span| (span.start, span.end));
    let share = |probe: usize| (1000.0 * probe as f64 / probes as f64).round() / 1000.0;
    let sample = spans.iter().step_by(spans.len().div_ceil(FILES_PICTURED));
    Some(OverlapPicture {
        partition: partition.label.clone(),
        key: order.names.first()?.clone(),
        files: spans.len() as u64,
        ranges: sample.map(|span| FileRange { start: share(span.start), end: share(span.end) }).collect(),
    })
}

/// Sums the figures of partitions, weighted by their bytes.
#[derive(Default)]
pub(crate) struct OverlapMeter(Vec<(f64, KeyOverlap)>);

impl OverlapMeter {
    /// `merges` are those of the compaction whose effect is estimated.
    pub(crate) fn add(
        &mut self,
        order: &Order,
        sizes: FileSizes,
        partition: &PartitionSurvey,
        merges: &[Merge<'_>],
    ) {
        let (all, merged) = (Vec::from_iter(&partition.files), FileSet::of(merges.iter().flatten().copied()));
        let named = |name: &String| (0.0, KeyOverlap { key: name.clone(), ..KeyOverlap::default() });
        if self.0.is_empty() {
            self.0 = order.names.iter().map(named).collect();
        }
        for (key, (total_weight, sums)) in self.0.iter_mut().enumerate() {
            let ranks = KeyRanks::new(&partition.files, key);
            let probes @ 1.0.. = ranks.len() as f64 else { continue };
            // Every lookup reads a file without bounds.
            let share =
                |file: &&FileFacts| bounds(file, key).map_or(1.0, |_| ranks.span(file).len() as f64 / probes);
            // This is the power of a run's number of files that gives those which hold one value of the key.
            let power = match (order.is_curve(), key) {
                (true, _) => 1.0 - 1.0 / order.keys.len() as f64,
                (false, 0) => 0.0,
                (false, _) => 1.0,
            };
            let of_outputs = |merge: &Merge<'_>| {
                ranks.covered_by(merge) as f64 / probes
                    * sizes.files_for(bytes(merge) as f64).max(1.0).powf(power)
            };
            let left_alone: f64 = all.iter().filter(|file| !merged.has(file)).map(share).sum();
            let overlapping = ranks.covered_twice(&partition.files);
            let weight = bytes(&all).max(1) as f64;
            *total_weight += weight;
            sums.overlap += weight * overlapping as f64 / probes;
            sums.files_per_lookup += weight * all.iter().map(share).sum::<f64>();
            sums.files_per_lookup_after += weight * (left_alone + merges.iter().map(of_outputs).sum::<f64>());
        }
    }

    /// Adds the partitions in which files were chosen. The entries of each must be adjacent.
    pub(crate) fn add_chosen(&mut self, order: &Order, sizes: FileSizes, chosen: &Chosen<'_>) {
        for entries in chosen.chunk_by(|a, b| std::ptr::eq(a.0, b.0)) {
            self.add(
                order,
                sizes,
                entries[0].0,
                &Vec::from_iter(entries.iter().map(|(_, files)| files.clone())),
            );
        }
    }

    pub(crate) fn finish(&self) -> Vec<KeyOverlap> {
        let means = |(weight, sums): &(f64, KeyOverlap)| {
            let mean = |sum: f64| (100.0 * sum / weight).round() / 100.0;
            KeyOverlap {
                key: sums.key.clone(),
                overlap: mean(sums.overlap),
                files_per_lookup: mean(sums.files_per_lookup),
                files_per_lookup_after: mean(sums.files_per_lookup_after),
            }
        };
        self.0.iter().filter(|(weight, _)| *weight > 0.0).map(means).collect()
    }
}
