//! Advises which commands to run, what they would gain, and what they would cost.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::time::Duration;

use sinter_common::table_name::command;
use sinter_common::units::{MIB, counted, format_age, format_duration, format_size};
use sinter_formats::{Diagnostics, Head, PartitionHandling};
use sinter_proto::{Advice, Amount, Inspection};

use super::Inspector;
use super::findings::{Compaction, PartitionFindings};
use crate::planner::select;

/// A writer that has committed within this time counts as active.
const ACTIVE_MS: u64 = 600_000;
/// A day more than the longest of the formats' default retentions.
const UNEXPIRED_MS: u64 = 8 * 86_400_000;
/// Fewer delete files are not worth a job of their own.
const LOOSE_DELETE_FILES: u64 = 5;
/// A compaction must remove at least one in this many files to be advised, unless it also applies deletes.
const MIN_GAIN: u64 = 20;

/// Formats a size for a flag, without rounding.
pub(super) fn exact(size: u64) -> String {
    if size.is_multiple_of(MIB) { format!("{}MiB", size / MIB) } else { size.to_string() }
}

impl Inspector<'_> {
    /// Whether a statement such as `MERGE` ran lately. It is the one kind of write that can lose to a compaction.
    fn has_row_changes(&self) -> bool {
        select::is_within(self.activity.row_changes_ms.first().copied(), ACTIVE_MS, self.now_ms)
    }

    /// A policy can start on fewer small files than `sinter compact` does by default.
    fn min_input_files(&self) -> Option<u64> {
        self.follows_policy.then_some(self.rules.min_input_files)
    }

    /// Returns the partitions to compact, and the flags that make `sinter compact` choose the same ones.
    fn choose(&self) -> (Vec<&PartitionFindings>, String) {
        let mut chosen: Vec<_> = self
            .files
            .partitions
            .iter()
            .filter(|own| own.compaction.rewritten != Amount::default())
            .collect();
        let mut flags = format!(" --target-size {}", exact(self.rules.sizes().target));
        if let Some(fewest) = self.min_input_files() {
            flags += &format!(" --min-input-files {fewest}");
        }
        if self.settings.partitioning == PartitionHandling::Relocating {
            flags += " --switch-locations";
        }
        let hot = chosen.iter().filter(|partition| partition.facts.is_hot).count();
        if self.has_row_changes() && (1..chosen.len()).contains(&hot) {
            chosen.retain(|partition| !partition.facts.is_hot);
            let cold_for = Duration::from_millis(self.policy.cold_for_ms.unwrap_or(0));
            flags += &format!(" --cold-for {}", format_duration(cold_for));
        }
        chosen.sort_by_key(|partition| Reverse(partition.compaction.rewritten.files));
        (chosen, flags)
    }

    pub(super) fn advise(
        &self,
        head: &dyn Head,
        found: &Inspection,
        target_source: String,
    ) -> Option<Advice> {
        head.check_supported().ok()?;
        let totals = found.totals.unwrap_or_default();
        let (mut chosen, flags) = self.choose();
        let mut work =
            chosen.iter().map(|partition| partition.compaction).fold(Compaction::default(), Compaction::plus);
        let is_slight = MIN_GAIN * work.rewritten.files.abs_diff(work.written.files) < totals.data_files;
        if is_slight && !work.applies_deletes && found.badly_clustered_key().is_none() {
            (chosen, work) = Default::default();
        }
        let Compaction { rewritten, written, loose_files: loose_chosen, .. } = work;
        let mut commands = Vec::from_iter(chosen.first().map(|_| command("compact", self.name, &flags)));
        let with_loose_deletes =
            || self.files.partitions.iter().filter(|partition| partition.loose_files > 0);
        let delete_files: u64 = with_loose_deletes().map(|partition| partition.facts.delete_files).sum();
        let loose: usize = with_loose_deletes().map(|partition| partition.loose_files).sum();
        if loose > loose_chosen && delete_files >= LOOSE_DELETE_FILES {
            commands.push(command("compact-deletes", self.name, ""));
        }
        let way_back = self.way_back().filter(|_| !commands.is_empty());
        let cost = head.diagnostics().map(Diagnostics::metadata_cost).unwrap_or_default();
        if commands.is_empty() && cost.spare_manifests >= self.policy.spare_manifests {
            commands.push(command("rewrite-manifests", self.name, ""));
        }
        commands.first()?;
        let is_chosen: HashSet<_> = chosen.iter().map(|own| std::ptr::from_ref(*own)).collect();
        Some(Advice {
            commands,
            partitions: chosen.iter().map(|partition| partition.facts.partition.clone()).collect(),
            target_size: self.rules.sizes().target,
            target_source,
            rewritten: Some(rewritten),
            expected: Some(Amount {
                files: (totals.data_files + written.files).saturating_sub(rewritten.files),
                bytes: (totals.data_bytes + written.bytes).saturating_sub(rewritten.bytes),
            }),
            held_until_expiry_bytes: rewritten.bytes,
            risks: if chosen.is_empty() { Vec::new() } else { self.risks(&chosen, found) },
            way_back,
            min_input_files: self.min_input_files(),
            query_files: self.files.query_files(|own| is_chosen.contains(&std::ptr::from_ref(own))),
        })
    }

    /// Advises moving the files of older partition specs. How many partitions they will fill is not known, so the
    /// expected count of files is the least possible.
    pub(super) fn advise_moves(&self, found: &Inspection, target_source: String) -> Advice {
        let (totals, moved, sizes) =
            (found.totals.unwrap_or_default(), self.files.of_old_specs, self.rules.sizes());
        let flags = format!(" --target-size {} --repartition", exact(sizes.target));
        let risks = [
            "Writers: restart any writer that upserts first, so that it takes the current spec",
            "Selective queries: a query that filters by a dropped partition column reads more, unless the table is sorted by it",
        ];
        let files =
            totals.data_files.saturating_sub(moved.files) + sizes.files_for(moved.bytes as f64) as u64;
        Advice {
            commands: vec![command("compact", self.name, &flags)],
            partitions: Vec::new(),
            target_size: sizes.target,
            target_source,
            rewritten: Some(moved),
            expected: Some(Amount { files, bytes: totals.data_bytes }),
            held_until_expiry_bytes: moved.bytes,
            risks: risks.map(str::to_owned).into(),
            way_back: self.way_back(),
            query_files: found.query_files,
            min_input_files: None,
        }
    }

    fn way_back(&self) -> Option<String> {
        let window = format_age(self.policy.rollback_window_ms.unwrap_or(0));
        let later_writes = match self.settings.partitioning {
            PartitionHandling::Relocating => ", unless a writer has changed those partitions",
            PartitionHandling::Fixed | PartitionHandling::Evolving => " and keep later writes",
        };
        let rollback = command("rollback", self.name, "");
        self.settings.can_roll_back.then(|| format!("within {window}{later_writes}: {rollback}"))
    }

    fn risks(&self, chosen: &[&PartitionFindings], found: &Inspection) -> Vec<String> {
        let last_write_ms = found.history.and_then(|history| history.last_write_ms);
        let hot = chosen.iter().filter(|partition| partition.facts.is_hot).count() as u64;
        let writers = match select::is_within(last_write_ms, ACTIVE_MS, self.now_ms) {
            true if self.has_reservations => {
                "Writers: a writer is active. While the job runs, an upsert into one of its files fails, and must be run again".to_owned()
            }
            true if self.has_row_changes() && hot > 0 => format!(
                "Writers: statements such as MERGE are running. A statement that overlaps the commit in {} may fail, and must be run again",
                counted(hot, "hot partition")
            ),
            true if self.has_row_changes() => {
                "Writers: statements such as MERGE are running, so their partitions are left alone".to_owned()
            }
            true => {
                "Writers: a writer is active. It is not blocked, and its new files are merged by the next run".to_owned()
            }
            false => format!("Writers: no writer has committed for {}", format_age(ACTIVE_MS)),
        };
        let queries = match self.order {
            Some(order) => format!("merged files are sorted by {}", order.names.join(", ")),
            None => {
                "rows stay in the order of writing. If queries filter by another column, add --sort-by COLUMN"
                    .to_owned()
            }
        };
        let waits = (self.is_watched && hot > 0).then(|| {
            let (hot, cold_for) = (counted(hot, "hot partition"), format_age(self.policy.cold_for_ms.unwrap_or(0)));
            format!(
                "Policy: in {hot}, it waits for {} small files, or until nothing has been written for {cold_for}",
                self.policy.hot.small_files
            )
        });
        [writers, format!("Selective queries: {queries}")].into_iter().chain(waits).collect()
    }

    pub(super) fn warnings(&self, head: &dyn Head) -> Vec<String> {
        let history = self.history;
        let age_ms = |ms: i64| self.now_ms.saturating_sub(ms).max(0) as u64;
        let retained = history.retained_since_ms.map(age_ms).filter(|ms| *ms > UNEXPIRED_MS).map(|ms| {
            format!("{} has been held for up to {}", format_size(history.retained.bytes), format_age(ms))
        });
        let is_long = history.commits_list_snapshots && history.snapshots > 100;
        let oldest_age_ms = history.oldest_ms.map(age_ms).filter(|ms| is_long && *ms > UNEXPIRED_MS);
        let snapshots = counted(history.snapshots, "snapshot");
        let piled = oldest_age_ms.map(|ms| format!("{snapshots} go back {}", format_age(ms)));
        let whole = sinter_proto::TableName { branch: None, ..self.name.clone() };
        let unexpired = retained.or(piled).map(|sign| {
            let expire = command("expire", &whole, " --dry-run");
            format!("nothing seems to expire old snapshots: {sign}. See {expire}")
        });
        let other_compactor = self.activity.other_compactor.as_ref().map(|engine| {
            format!(
                "{engine} compacts this table too; stop one of the two, or they will undo each other's work"
            )
        });
        let write_error =
            head.check_writable().err().map(|error| format!("Sinter cannot commit to it: {error}"));
        // Readers need the folder that they use and the one that they are to move to.
        let unreleased = (history.folders > 2).then(|| {
            format!(
                "{} take {}, and expiry deletes none until you say which one readers use. See {}",
                counted(history.folders, "complete folder"),
                format_size(history.folder_bytes),
                command("expire", &whole, " --release-folders-before N --dry-run")
            )
        });
        [unexpired, unreleased, other_compactor, write_error].into_iter().flatten().collect()
    }
}
