//! Decides whether each partition is hot, and whether it is due. It does no I/O and reads no clock.

use std::time::Duration;

use sinter_common::options::Options;
use sinter_common::units::{MIB, format_duration, format_size};
use sinter_formats::{FileFacts, SliceFacts};
use sinter_proto::Tiering;

use super::scan::{PartitionSummary, TableSummary};
use crate::planner::tier::{Selection, Tiers};
use crate::planner::{deletes, lists, logs, select};

/// The hot thresholds are divided by this in a table that is slow to plan.
const SLOW_PLAN_DIVISOR: u64 = 4;
/// What a commit costs, as bytes that could be rewritten instead.
const FIXED_COST: u64 = MIB;

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) enum Stage {
    Compact,
    CompactDeletes,
    Sort,
    /// This is a part of the stage `compact`, and follows its schedule.
    Repartition,
}

/// What one stage would do in one partition.
#[derive(Clone, Copy, Debug)]
pub(super) struct StageWork {
    pub(super) stage: Stage,
    pub(super) files: u64,
    pub(super) bytes: u64,
}

pub(super) struct Assessor<'a> {
    settings: &'a Options,
    summary: &'a TableSummary,
    now_ms: i64,
    watermark_ms: i64,
}

impl Stage {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Compact | Self::Repartition => "compact",
            Self::CompactDeletes => "compact-deletes",
            Self::Sort => "sort",
        }
    }
}

impl StageWork {
    /// Returns the logarithm of the files removed for each byte rewritten.
    pub(super) fn benefit(&self) -> f64 {
        (self.files as f64 / (self.bytes + FIXED_COST) as f64).log2()
    }
}

fn shown(ms: u64) -> String {
    format_duration(Duration::from_millis(ms))
}

impl<'a> Assessor<'a> {
    pub(super) fn new(settings: &'a Options, summary: &'a TableSummary, now_ms: i64) -> Self {
        let mut assessor = Self { settings, summary, now_ms, watermark_ms: now_ms };
        // One row with a date far ahead must not move event time.
        let dated =
            summary.partitions.iter().filter_map(|partition| Some((partition.period.as_ref()?, partition)));
        let begun = dated.filter(|(period, _)| period.start <= now_ms);
        let newest = begun.max_by_key(|(period, partition)| (period.start, partition.survey.last_write_ms));
        let backfill =
            newest.filter(|(period, partition)| period.end <= now_ms && assessor.is_written_to(partition));
        assessor.watermark_ms =
            backfill.map_or(now_ms, |(period, _)| period.start) - settings.lateness_ms as i64;
        assessor
    }

    fn is_written_to(&self, partition: &PartitionSummary) -> bool {
        select::is_within(partition.survey.last_write_ms, self.settings.cold_for_ms.unwrap_or(0), self.now_ms)
    }

    pub(super) fn is_hot(&self, partition: &PartitionSummary) -> bool {
        self.is_written_to(partition)
            || partition.period.as_ref().is_some_and(|period| period.end > self.watermark_ms)
    }

    pub(super) fn is_slow_to_plan(&self) -> bool {
        self.summary.plan_ms > self.settings.plan_time_ms
    }

    fn threshold(&self, is_hot: bool, configured: u64) -> u64 {
        if is_hot && self.is_slow_to_plan() { configured.div_ceil(SLOW_PLAN_DIVISOR) } else { configured }
    }

    pub(super) fn tiers(&self, is_hot: bool) -> Tiers {
        let (settings, thresholds) = (self.settings, self.settings.thresholds(is_hot));
        Tiers {
            tiering: Tiering {
                is_hot,
                small_files: self.threshold(is_hot, thresholds.small_files).max(2),
                max_small_age_ms: settings.max_small_age_ms,
                quiet_ms: settings.quiet_for_ms,
                max_log_files: settings.max_log_files,
                max_log_bytes: settings.max_log_bytes,
                max_log_age_ms: settings.max_log_age_ms,
            },
            sizes: self.summary.sizes,
            deleted_share: thresholds.deleted_share.unwrap_or(self.summary.default_deleted_share),
            max_bytes: thresholds.max_bytes,
        }
    }

    /// Returns how many delete files a compaction of deletes would remove, and how many make that due.
    fn loose_deletes(&self, PartitionSummary { survey, .. }: &PartitionSummary, is_hot: bool) -> (u64, u64) {
        let remaining = survey.files.iter().filter(|file| file.deleted_rows > 0).count() as u64;
        let removable = survey.delete_files.saturating_sub(remaining).max(1);
        let loose = if deletes::has_loose_deletes(survey) { removable } else { 0 };
        (loose, self.threshold(is_hot, self.settings.thresholds(is_hot).delete_files))
    }

    fn files_to_merge<'p>(
        &self,
        PartitionSummary { survey, .. }: &'p PartitionSummary,
        is_hot: bool,
    ) -> Vec<&'p FileFacts> {
        let tiers = self.tiers(is_hot);
        tiers
            .merges(survey, tiers.pick(survey, self.now_ms).files, self.summary.order.as_ref(), self.now_ms)
            .concat()
    }

    fn due_slices<'p>(&self, partition: &'p PartitionSummary) -> Vec<&'p SliceFacts> {
        let tiering = self.tiers(false).tiering;
        partition.survey.slices.iter().filter(|slice| logs::is_due(slice, &tiering, self.now_ms)).collect()
    }

    /// Returns the stages that are due, in the order in which they should run.
    pub(super) fn work(&self, partition: &PartitionSummary) -> Vec<StageWork> {
        let (is_hot, mut work) = (self.is_hot(partition), Vec::new());
        // A file that readers cannot see yet is taken in at once.
        if is_hot
            && self.summary.takes_only_cold
            && !partition.survey.files.iter().any(|file| file.is_required)
        {
            return work;
        }
        let files = self.files_to_merge(partition, is_hot);
        if !files.is_empty() {
            work.push(StageWork {
                stage: Stage::Compact,
                files: files.len() as u64,
                bytes: lists::bytes(&files),
            });
        }
        let slices = self.due_slices(partition);
        if !slices.is_empty() {
            let bytes = slices
                .iter()
                .copied()
                .map(logs::bytes)
                .sum::<u64>()
                .min(self.settings.thresholds(is_hot).max_bytes);
            work.push(StageWork {
                stage: Stage::Compact,
                files: slices.iter().map(|slice| slice.logs.files).sum(),
                bytes,
            });
        }
        let (loose, threshold) = self.loose_deletes(partition, is_hot);
        if loose >= threshold {
            let bytes = lists::bytes(&deletes::files(&partition.survey));
            work.push(StageWork { stage: Stage::CompactDeletes, files: loose, bytes });
        }
        if partition.unsorted.files > 0 && !is_hot {
            // A sort merges files too, so compaction is left out unless the sort has a schedule.
            work.retain(|work| work.stage != Stage::Compact || self.settings.stages.sort.every_ms > 0);
            let bytes = partition.unsorted.bytes.min(self.settings.thresholds(false).max_bytes);
            work.push(StageWork { stage: Stage::Sort, files: partition.unsorted.files, bytes });
        }
        if partition.to_move.files > 0 && !is_hot {
            let bytes = partition.to_move.bytes.min(self.settings.thresholds(false).max_bytes);
            work = vec![StageWork { stage: Stage::Repartition, files: partition.to_move.files, bytes }];
        }
        work.retain(|work| self.settings.stages.is_on(work.stage.name()));
        work
    }

    /// Returns how many of the partition's files are small, and the reasons why it is due or not.
    pub(super) fn explain(&self, partition: &PartitionSummary) -> (u64, String) {
        let (is_hot, settings) = (self.is_hot(partition), self.settings);
        let tiers = self.tiers(is_hot);
        let Selection { files, small, mergeable, alone, busy, beyond, is_overdue } =
            tiers.pick(&partition.survey, self.now_ms);
        let (loose, threshold) = self.loose_deletes(partition, is_hot);
        let overlapping = self.files_to_merge(partition, is_hot).len().saturating_sub(files.len());
        let (wanted, hot) = (tiers.tiering.small_files, if is_hot { "hot-" } else { "" });
        let slices = partition.survey.slices.len();
        let facts = [
            match self.is_written_to(partition) {
                true => Some(format!("hot: written to within {}", shown(settings.cold_for_ms.unwrap_or(0)))),
                false => Some(if is_hot { "hot: not behind the watermark" } else { "cold" }.to_owned()),
            },
            (small > 1).then(|| match mergeable as u64 {
                0 if (small as u64) < wanted => format!("{small} small files, and compaction starts at {wanted}"),
                0 => format!("merging would not make any of its {small} small files much larger"),
                count if count < wanted && is_overdue && files.len() >= mergeable => {
                    let age = shown(settings.max_small_age_ms);
                    format!("{count} small files can be merged, and one is older than {age}")
                }
                count if count == small as u64 => format!("{count} small files, and compaction starts at {wanted}"),
                count => format!("{count} of {small} small files can be merged, and compaction starts at {wanted}"),
            }),
            (slices > 0).then(|| {
                let (files, size) = (settings.max_log_files, format_size(settings.max_log_bytes));
                let (due, age) = (self.due_slices(partition).len(), shown(settings.max_log_age_ms));
                format!("{due} of {slices} file slices with logs have reached {files} log files, {size} or an age of {age}")
            }),
            (alone > 0).then(|| format!("files to rewrite for their deletes or their size: {alone}")),
            (overlapping > 0).then(|| format!("files to merge to keep the table's order: {overlapping}")),
            (busy > 0).then(|| {
                format!("files that writers changed within {}: {busy}", shown(settings.quiet_for_ms))
            }),
            (beyond > 0).then(|| format!("files beyond {hot}max-bytes: {beyond}")),
            (loose > 0).then(|| match settings.stages.is_on(Stage::CompactDeletes.name()) {
                true => format!("delete files to compact: {loose}, and their compaction starts at {threshold}"),
                false => format!("delete files that stay, because compact-deletes is off: {loose}"),
            }),
            (partition.unsorted.files > 0).then(|| {
                let when = if is_hot { " once it is cold" } else { "" };
                format!("files to sort{when}: {}", partition.unsorted.files)
            }),
            (partition.to_move.files > 0).then(|| {
                let when = if is_hot { " once it is cold" } else { "" };
                format!("files to move to the current partition spec{when}: {}", partition.to_move.files)
            }),
            self.summary.order_error.as_ref().map(|cause| format!("it cannot be sorted: {cause}")),
            (small <= 1
                && alone + overlapping + busy + beyond + slices == 0
                && loose + partition.unsorted.files + partition.to_move.files == 0)
                .then(|| "nothing to gain".to_owned()),
        ];
        (small as u64, facts.into_iter().flatten().collect::<Vec<_>>().join("; "))
    }
}

#[cfg(test)]
mod tests {
    use sinter_formats::PartitionSurvey;

    use super::*;

    const HOUR: i64 = 3_600_000;

    /// Each partition is an hour, with the hour at which it was last written to. The clock is at 100.
    fn heat<const N: usize>(partitions: [(i64, i64); N]) -> [bool; N] {
        let partition = |(hour, written): (i64, i64)| PartitionSummary {
            survey: PartitionSurvey { last_write_ms: Some(written * HOUR), ..PartitionSurvey::default() },
            period: Some(hour * HOUR..(hour + 1) * HOUR),
            ..PartitionSummary::default()
        };
        let summary =
            TableSummary { partitions: partitions.map(partition).into(), ..TableSummary::default() };
        let settings = Options::policy_defaults();
        let assessor = Assessor::new(&settings, &summary, 100 * HOUR);
        std::array::from_fn(|index| assessor.is_hot(&summary.partitions[index]))
    }

    #[test]
    fn cold_is_quiet_and_behind_the_watermark() {
        assert_eq!(heat([(5, 100), (98, 98), (99, 99), (100, 100)]), [true, false, true, true]);
        // A backfill holds event time back until it stops, and a stray future row does not move it.
        assert_eq!(heat([(8, 90), (9, 90), (10, 100), (999, 90)]), [false, true, true, true]);
        assert_eq!(heat([(8, 90), (9, 90), (10, 90)]), [false; 3]);
    }
}
