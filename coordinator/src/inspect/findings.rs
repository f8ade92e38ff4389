//! Reduces a table's files to the sums that an inspection needs, a batch of partitions at a time.

use std::collections::{HashMap, HashSet};

use sinter_common::{PartitionKey, Result};
use sinter_formats::{FileFacts, PartitionSurvey, Survey};
use sinter_proto::{Amount, LogFacts, Order, OverlapPicture, PartitionFacts, Rules};

use super::statistics::SizeBands;
use crate::planner::batch::Batch;
use crate::planner::clustering::{OverlapMeter, picture};
use crate::planner::{logs, pack, select};

/// This many small files are enough to tell their typical size and pace.
const SAMPLED_FILES: usize = 100_000;

#[derive(Default)]
pub(super) struct Findings {
    pub(super) partitions: Vec<PartitionFindings>,
    indexes: HashMap<PartitionKey, usize>,
    /// The first index of each label.
    labels: HashMap<String, usize>,
    pub(super) sizes: SizeBands,
    pub(super) overlap: OverlapMeter,
    pub(super) picture: Option<OverlapPicture>,
    /// The files that were written under an older partition spec.
    pub(super) of_old_specs: Amount,
    pub(super) logs: Option<LogFacts>,
    pub(super) rows: u64,
    pub(super) deleted_rows: u64,
    pub(super) last_write_ms: Option<i64>,
    /// The size and the time of some small files that Sinter did not write.
    pub(super) new_files: Vec<(u64, Option<i64>)>,
}

#[derive(Default)]
pub(super) struct PartitionFindings {
    pub(super) facts: PartitionFacts,
    /// The files whose deletes could be compacted.
    pub(super) loose_files: usize,
    pub(super) compaction: Compaction,
}

/// What a compaction would do to some partitions.
#[derive(Clone, Copy, Default)]
pub(super) struct Compaction {
    pub(super) rewritten: Amount,
    pub(super) written: Amount,
    pub(super) applies_deletes: bool,
    pub(super) loose_files: usize,
}

impl Compaction {
    fn of(files: Vec<&FileFacts>, rules: &Rules) -> Self {
        let mut own = Self {
            rewritten: files.iter().map(|file| file.size).fold(Amount::default(), Amount::with),
            written: Amount::default(),
            applies_deletes: files.iter().any(|file| file.delete_files > 0),
            loose_files: files.iter().filter(|file| file.has_loose_deletes).count(),
        };
        for group in pack::pack(files, rules) {
            let bytes: u64 = group.into_iter().map(live_bytes).sum();
            own.written.files += rules.sizes().files_for(bytes as f64) as u64;
            own.written.bytes += bytes;
        }
        own
    }

    pub(super) fn plus(self, other: Self) -> Self {
        let sum = |a: Amount, b: Amount| Amount {
            files: a.files + b.files,
            bytes: a.bytes.saturating_add(b.bytes),
        };
        Self {
            rewritten: sum(self.rewritten, other.rewritten),
            written: sum(self.written, other.written),
            applies_deletes: self.applies_deletes || other.applies_deletes,
            loose_files: self.loose_files + other.loose_files,
        }
    }
}

fn live_bytes(file: &FileFacts) -> u64 {
    let deleted = file.deleted_rows as f64 / file.rows.max(1) as f64;
    (file.size as f64 * (1.0 - deleted).max(0.0)) as u64
}

impl Findings {
    /// A partition counts as hot for `hot_for_ms` after a write.
    pub(super) async fn of(
        survey: &mut Survey<'_>,
        order: Option<&Order>,
        mut rules: Rules,
        hot_for_ms: u64,
        now_ms: i64,
    ) -> Result<Self> {
        let mut found = Self::default();
        while let Some(batch) = Batch::next(survey, order, &rules, |_| true).await? {
            for partition in &batch.partitions {
                found.add(partition, &rules, select::is_within(partition.last_write_ms, hot_for_ms, now_ms));
            }
            let chosen = select::choose(&batch.partitions, order, &rules, now_ms, &mut Vec::new());
            select::spend(&mut rules, &chosen);
            if let Some(order) = order {
                found.overlap.add_chosen(order, rules.sizes(), &chosen);
                let largest = batch.partitions.iter().max_by_key(|own| own.files.len());
                let drawn =
                    largest.and_then(|own| picture(order, own)).into_iter().chain(found.picture.take());
                found.picture = drawn.max_by_key(|own| own.files);
                let changed: HashSet<_> =
                    chosen.iter().map(|(partition, _)| std::ptr::from_ref(*partition)).collect();
                for partition in
                    batch.partitions.iter().filter(|own| !changed.contains(&std::ptr::from_ref(*own)))
                {
                    found.overlap.add(order, rules.sizes(), partition, &[]);
                }
            }
            for (partition, files) in chosen {
                let own = found.partition(&partition.key);
                own.compaction = own.compaction.plus(Compaction::of(files, &rules));
            }
        }
        Ok(found)
    }

    /// Returns the files that a query of one partition opens, once those that `is_compacted` accepts are compacted.
    pub(super) fn query_files(&self, is_compacted: impl Fn(&PartitionFindings) -> bool) -> f64 {
        let (mut sum, mut weights) = (0.0, 0.0);
        for own @ PartitionFindings { facts, compaction, .. } in &self.partitions {
            let files = match is_compacted(own) {
                true => {
                    let delete_files = if compaction.applies_deletes { 0 } else { facts.delete_files };
                    (facts.data_files + compaction.written.files).saturating_sub(compaction.rewritten.files)
                        + delete_files
                }
                false => facts.data_files + facts.delete_files,
            };
            sum += facts.data_bytes as f64 * files as f64;
            weights += facts.data_bytes as f64;
        }
        (10.0 * sum / weights.max(1.0)).round() / 10.0
    }

    fn partition(&mut self, key: &PartitionKey) -> &mut PartitionFindings {
        let index = *self.indexes.entry(key.clone()).or_insert(self.partitions.len());
        if index == self.partitions.len() {
            self.partitions.push(PartitionFindings::default());
        }
        &mut self.partitions[index]
    }

    /// Counts the slices with logs under the partition's other files, if it has any.
    fn add_slices(&mut self, partition: &PartitionSurvey) {
        if let Some(index) = self.labels.get(&partition.label) {
            self.indexes.insert(partition.key.clone(), *index);
        }
        for slice in &partition.slices {
            let logs = self.logs.get_or_insert(LogFacts { oldest_ms: i64::MAX, ..LogFacts::default() });
            *logs = LogFacts {
                slices: logs.slices + 1,
                files: logs.files + slice.logs.files,
                bytes: logs.bytes + slice.logs.bytes,
                most_in_a_slice: logs.most_in_a_slice.max(slice.logs.files),
                oldest_ms: logs.oldest_ms.min(slice.oldest_log_ms),
            };
            self.rows += slice.rows;
            let base = Amount { files: u64::from(slice.size > 0), bytes: slice.size };
            if base.files > 0 {
                self.sizes.add(&[FileFacts { size: slice.size, ..FileFacts::default() }]);
            }
            let PartitionFindings { facts, compaction, .. } = self.partition(&partition.key);
            facts.data_files += base.files;
            facts.data_bytes += base.bytes;
            facts.delete_files += slice.logs.files;
            let merge = Compaction {
                rewritten: Amount { files: base.files, bytes: logs::bytes(slice) },
                written: Amount { files: 1, bytes: logs::bytes(slice) },
                applies_deletes: true,
                loose_files: 0,
            };
            *compaction = compaction.plus(merge);
        }
    }

    fn add(&mut self, partition: &PartitionSurvey, rules: &Rules, is_hot: bool) {
        if partition.slices.is_empty() {
            self.partition(&partition.key);
            self.labels.entry(partition.label.clone()).or_insert(self.indexes[&partition.key]);
        } else {
            self.add_slices(partition);
        }
        let files = &partition.files;
        let small = || files.iter().filter(|file| file.size < rules.sizes().min);
        self.sizes.add(files);
        let of_old_spec = files.iter().filter(|file| file.has_old_spec);
        self.of_old_specs = of_old_spec.map(|file| file.size).fold(self.of_old_specs, Amount::with);
        self.rows = files.iter().map(|file| file.rows).fold(self.rows, u64::saturating_add);
        self.deleted_rows =
            files.iter().map(|file| file.deleted_rows).fold(self.deleted_rows, u64::saturating_add);
        self.last_write_ms = self.last_write_ms.max(partition.last_write_ms);
        let new = small()
            .filter(|file| file.written_for_target.is_none())
            .take(SAMPLED_FILES - self.new_files.len());
        self.new_files.extend(new.map(|file| (file.size, file.written_ms)));

        let PartitionFindings { facts, loose_files, .. } = self.partition(&partition.key);
        facts.partition.clone_from(&partition.label);
        facts.is_hot = is_hot;
        facts.data_files += files.len() as u64;
        facts.data_bytes += files.iter().map(|file| file.size).sum::<u64>();
        facts.small_files += small().count() as u64;
        facts.delete_files += partition.delete_files;
        *loose_files += files.iter().filter(|file| file.has_loose_deletes).count();
    }
}
