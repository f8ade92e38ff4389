//! All that the watcher knows of one table.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use sinter_common::options::{Command, Mode, Options};
use sinter_common::{Error, JobId, PartitionKey, Result};
use sinter_formats::Table;
use sinter_proto::{FailureStreak, MaintenanceStage, Retry, TableName, TableRecord};

use super::health::CommitHealth;
use super::scan::{MetadataScan, TableSummary};
use super::trend::Trend;
use super::triggers::{Assessor, Stage, StageWork};
use crate::settings::Policies;
use crate::settings::pattern::Pattern;

const MAX_RETRY_MS: u64 = 600_000;
const RECHECK_MS: u64 = 3_600_000;
/// After this long without a change, a table's cached metadata is released.
const IDLE_MS: u64 = 600_000;
/// A listing of up to this many tables has each checked at every `check-every`. In a larger one, the quiet tables
/// together get about this many checks in that time.
const CHECKS_PER_INTERVAL: u64 = 500;
/// The default of `folder-every` where each complete folder is a copy of the whole table.
const COPIED_FOLDER_EVERY_MS: u64 = 86_400_000;

#[derive(Default)]
pub(super) struct WatchedTable {
    pub(super) name: TableName,
    /// The catalogs and path patterns whose last listing included the table.
    pub(super) listed_by: BTreeSet<Pattern>,
    pub(super) table: Option<Arc<dyn Table>>,
    pub(super) configured: Options,
    /// The configured settings with the table's properties, or without them if `property_error` is set.
    pub(super) settings: Options,
    pub(super) property_error: Option<Error>,
    pub(super) scan: Option<Arc<MetadataScan>>,
    /// Why the last scan failed, and how many scans in a row have failed.
    pub(super) failure: Option<(Error, u32)>,
    pub(super) listed: Option<ListedVersion>,
    pub(super) scanning_since_ms: Option<u64>,
    last_scan_ms: u64,
    /// No job is chosen from a scan that began before this time.
    outdated_ms: Option<u64>,
    /// Whether the next scan reads the table even if its version has not changed.
    pub(super) must_read: bool,
    /// When the table last changed, if its metadata is still cached.
    changed_ms: Option<u64>,
    /// When the table was last written to, or seen to change.
    quiet_since_ms: u64,
    pub(super) due: Vec<DuePartition>,
    next_assessment_ms: u64,
    pub(super) job: Option<JobId>,
    pub(super) last_job_ms: Option<u64>,
    pub(super) last_stage: Option<Stage>,
    /// This is set if the table's last policy job was not a compaction.
    pub(super) last_maintenance: Option<Command>,
    pub(super) maintenance_due_ms: Option<u64>,
    pub(super) waits_for: String,
    pub(super) health: CommitHealth,
    pub(super) trend: Trend,
}

pub(super) struct ListedVersion {
    pub(super) version: String,
    pub(super) at_ms: u64,
    pub(super) every_ms: u64,
}

pub(super) struct DuePartition {
    pub(super) key: PartitionKey,
    pub(super) is_hot: bool,
    pub(super) work: StageWork,
    pub(super) since_ms: u64,
    /// When the partition became due, or a job last took it. The rank uses this time, so that a partition
    /// which is always due does not outrank the others for ever.
    pub(super) unserved_ms: u64,
}

/// Whether the maintenance stage has a reason to run when its schedule allows it.
fn has_work(stage: Command, settings: &Options, summary: &TableSummary) -> bool {
    stage != Command::Maintenance(MaintenanceStage::RewriteManifests)
        || summary.spare_manifests >= settings.spare_manifests
}

/// The stages that a policy runs by the clock, in the order in which they run.
const SCHEDULED: [Command; 7] = [
    Command::Verify,
    Command::ExpireData,
    Command::Maintenance(MaintenanceStage::RewriteManifests),
    Command::Maintenance(MaintenanceStage::Expire),
    Command::Maintenance(MaintenanceStage::RemoveOrphans),
    Command::Maintenance(MaintenanceStage::Purge),
    Command::Maintenance(MaintenanceStage::Analyze),
];

/// Returns the time between two checks of a table that has not changed for `quiet_ms`.
pub(super) fn check_interval_ms(every_ms: u64, quiet_ms: u64, tables: u64) -> u64 {
    (quiet_ms / 2).min(every_ms.saturating_mul(tables) / CHECKS_PER_INTERVAL).max(every_ms)
}

impl WatchedTable {
    pub(super) fn new(name: TableName, policies: &Policies) -> Self {
        let configured = policies.settings(&name);
        Self { name, settings: configured.clone(), configured, outdated_ms: Some(0), ..Self::default() }
    }

    pub(super) fn summary(&self) -> Option<&TableSummary> {
        self.scan.as_ref()?.summary.as_ref()
    }

    /// Returns the settings and the summary, unless the table is switched off, misconfigured or unreadable.
    pub(super) fn readable(&self) -> Option<(&Options, &TableSummary)> {
        if self.settings.mode == Mode::Off || self.property_error.is_some() || self.failure.is_some() {
            return None;
        }
        Some((&self.settings, self.summary()?))
    }

    pub(super) fn is_up_to_date(&self) -> bool {
        self.outdated_ms.is_none()
    }

    /// Forces a full scan before any job is chosen.
    pub(super) fn invalidate(&mut self, now_ms: u64) {
        self.must_read = true;
        self.outdated_ms = Some(now_ms);
    }

    fn resolve_settings(&mut self) {
        self.settings = self.configured.clone();
        self.property_error = None;
        if let Some(scan) = &self.scan {
            match self.configured.clone().with_properties(&scan.properties) {
                Ok(settings) => self.settings = settings,
                Err(error) => self.property_error = Some(error),
            }
        }
        self.next_assessment_ms = 0;
    }

    /// Applies a new config, which may also change how the table is reached.
    pub(super) fn configure(&mut self, policies: &Policies, now_ms: u64) {
        let scan_inputs = |Self { settings, property_error, .. }: &Self| {
            let order = (settings.stages.sort.is_on, settings.kept_order());
            let inputs =
                (settings.mode == Mode::Off, settings.target_size, settings.publishing.as_folder, order);
            property_error.is_none().then_some(inputs)
        };
        let before = scan_inputs(self);
        self.configured = policies.settings(&self.name);
        self.table = None;
        self.resolve_settings();
        let has_error =
            self.failure.is_some() || self.summary().is_some_and(|summary| summary.write_error.is_some());
        if has_error || self.scanning_since_ms.is_some() || scan_inputs(self) != before {
            self.invalidate(now_ms);
        }
    }

    pub(super) fn set_job(&mut self, job: Option<JobId>, now_ms: u64) {
        if self.job.is_some() && self.job != job {
            self.last_job_ms = Some(now_ms);
            self.outdated_ms = Some(now_ms);
            // A checkpoint does not change the table's version.
            self.must_read |=
                self.last_maintenance == Some(Command::Maintenance(MaintenanceStage::RewriteManifests));
            // A complete folder is laid out after the commit, so it does not change the version either.
            self.must_read |= self.summary().is_some_and(|summary| summary.folders.is_some());
        }
        self.job = job;
    }

    /// Returns since when the table has needed a scan, if it needs one. Its listing has `tables` tables.
    pub(super) fn wants_scan(&self, now_ms: u64, tables: u64) -> Option<u64> {
        let every_ms = self.settings.check_every_ms;
        let is_known = |listed: &ListedVersion| {
            let is_same = self.scan.as_ref().is_some_and(|scan| scan.version == listed.version);
            listed.every_ms <= every_ms && (is_same || listed.at_ms < self.last_scan_ms)
        };
        let wait_ms = match &self.failure {
            _ if self.scanning_since_ms.is_some() => return None,
            _ if self.outdated_ms.is_some() => return self.outdated_ms,
            Some((_, tries)) => {
                Retry { tries: 0, first_ms: every_ms, most_ms: MAX_RETRY_MS }.pause_ms(*tries)
            }
            None if self.listed.as_ref().is_some_and(is_known) => return None,
            None if self.listed.is_some() => every_ms,
            None => {
                check_interval_ms(every_ms, self.last_scan_ms.saturating_sub(self.quiet_since_ms), tables)
            }
        };
        Some(self.last_scan_ms + wait_ms).filter(|then| *then <= now_ms)
    }

    pub(super) fn finish_scan(&mut self, result: Result<Option<MetadataScan>>, now_ms: u64) {
        self.last_scan_ms = self.scanning_since_ms.take().unwrap_or(now_ms);
        self.outdated_ms = self.outdated_ms.filter(|then| *then > self.last_scan_ms);
        match result {
            Ok(scan) => {
                self.failure = None;
                self.must_read &= self.outdated_ms.is_some();
                if let Some(scan) = scan {
                    if let Some(TableSummary { totals, .. }) = &scan.summary {
                        self.trend.note(now_ms, totals.data_files + totals.delete_files);
                    }
                    let partitions = scan.summary.iter().flat_map(|summary| &summary.partitions);
                    let last_write_ms =
                        partitions.filter_map(|partition| partition.survey.last_write_ms).max();
                    // A new leader goes by the table's history, and so need not watch it fall quiet again.
                    let known_ms = last_write_ms.filter(|_| self.scan.is_none());
                    self.quiet_since_ms = known_ms.map_or(now_ms, |ms| ms.max(0) as u64);
                    self.scan = Some(Arc::new(scan));
                    self.changed_ms = Some(now_ms);
                    self.resolve_settings();
                }
            }
            Err(error) => {
                let tries = self.failure.take().map_or(0, |(_, tries)| tries);
                if tries == 0 {
                    tracing::warn!(table = %self.name, cause = %error, "table cannot be read");
                }
                // The table may have been created again, even in another format.
                self.failure = Some((error, tries + 1));
                self.table = None;
                self.must_read = true;
                self.next_assessment_ms = 0;
            }
        }
    }

    /// Returns the table if its caches should be cleared, which happens once in each idle period.
    pub(super) fn take_idle(&mut self, now_ms: u64) -> Option<Arc<dyn Table>> {
        self.changed_ms.take_if(|then| *then + IDLE_MS <= now_ms && self.job.is_none())?;
        self.table.clone()
    }

    /// Partitions turn cold and files grow old without any change of the table.
    pub(super) fn assess_if_due(&mut self, now_ms: u64) {
        if now_ms >= self.next_assessment_ms {
            self.assess(now_ms);
        }
    }

    pub(super) fn assess(&mut self, now_ms: u64) {
        self.next_assessment_ms = now_ms + self.settings.check_every_ms;
        let before: HashMap<_, _> =
            self.due.drain(..).map(|due| (due.key, (due.since_ms, due.unserved_ms))).collect();
        let Some((settings, summary)) = self.readable() else { return };
        let (assessor, mut due) = (Assessor::new(settings, summary, now_ms as i64), Vec::new());
        for partition in &summary.partitions {
            if partition.survey.files.is_empty()
                && partition.survey.slices.is_empty()
                && partition.unsorted.files == 0
            {
                continue;
            }
            let key = &partition.survey.key;
            let (since_ms, unserved_ms) = before.get(key).copied().unwrap_or((now_ms, now_ms));
            due.extend(assessor.work(partition).into_iter().map(|work| DuePartition {
                key: key.clone(),
                is_hot: assessor.is_hot(partition),
                work,
                since_ms,
                unserved_ms,
            }));
        }
        let is_newly_due = settings.mode == Mode::Observe && before.is_empty() && !due.is_empty();
        self.due = due;
        if is_newly_due {
            let (files, bytes) = self.backlog();
            tracing::info!(table = %self.name, files, bytes, "would compact");
        }
    }

    /// Returns the numbers of files and bytes that are due.
    pub(super) fn backlog(&self) -> (u64, u64) {
        self.due.iter().fold((0, 0), |(files, bytes), due| (files + due.work.files, bytes + due.work.bytes))
    }

    pub(super) fn is_scheduled(&self, stage: &str, record: Option<&TableRecord>, now_ms: u64) -> bool {
        let last = record.and_then(|record| record.stages.get(stage));
        self.readable().is_some_and(|(settings, _)| settings.stages.is_scheduled(stage, last, now_ms))
    }

    /// Returns the maintenance stages that are due, in the order in which they run.
    pub(super) fn due_maintenance(&self, record: Option<&TableRecord>, now_ms: u64) -> Vec<Command> {
        let Some((settings, summary)) = self.readable() else { return Vec::new() };
        let is_damaged = record.is_some_and(|record| record.damage.is_some());
        let is_due = |stage: &Command| match stage {
            // What these stages delete may be what a repair needs.
            _ if is_damaged && stage.deletes() => false,
            // A table may be repaired from outside the cluster, so a damaged one is checked more often.
            Command::Verify
                if is_damaged
                    && record
                        .and_then(|own| own.stages.get(stage.name()))
                        .is_none_or(|last| last.error.is_none()) =>
            {
                self.is_scheduled(
                    stage.name(),
                    record,
                    now_ms + settings.stages.verify.every_ms.saturating_sub(RECHECK_MS),
                )
            }
            _ => has_work(*stage, settings, summary) && self.is_scheduled(stage.name(), record, now_ms),
        };
        SCHEDULED.into_iter().filter(is_due).collect()
    }

    /// Whether the policy lays out complete folders, and `folder-every` has passed since the last.
    pub(super) fn may_lay_out(&self, now_ms: u64) -> bool {
        let Some((settings, summary)) = self.readable() else { return false };
        let Some(folders) = summary.folders else { return false };
        let default_ms = if folders.are_linked { 0 } else { COPIED_FOLDER_EVERY_MS };
        let every_ms = settings.folder_every_ms.unwrap_or(default_ms);
        every_ms == 0 || folders.newest_ms.is_none_or(|then| then + every_ms as i64 <= now_ms as i64)
    }

    /// Whether the table's newest version lacks the complete folder that the policy asks for.
    pub(super) fn lacks_folder(&self) -> bool {
        self.summary().and_then(|summary| summary.folders).is_some_and(|folders| folders.is_behind)
    }

    /// Whether a folder's new files, or a complete folder, are to be published although nothing is to be merged.
    pub(super) fn is_to_publish(&self, now_ms: u64) -> bool {
        self.readable().is_some_and(|(settings, summary)| {
            let has_new_files = summary.has_new_sources == Some(true)
                && self.last_job_ms.is_none_or(|then| then + settings.publish_every_ms <= now_ms);
            settings.stages.is_on(Stage::Compact.name())
                && (has_new_files || (self.lacks_folder() && self.may_lay_out(now_ms)))
        })
    }

    /// Whether the work on which the streak's jobs failed is still to be done.
    pub(super) fn still_needs(&self, streak: &FailureStreak) -> bool {
        let Some((settings, summary)) = self.readable() else { return false };
        let FailureStreak { stage, partitions, .. } = streak;
        let is_due = self.due.iter().any(|due| {
            due.work.stage.name() == stage && (partitions.is_empty() || partitions.contains(&due.key.0))
        });
        let has_files_to_publish = summary.has_new_sources == Some(true) || self.lacks_folder();
        let has_other_work = match SCHEDULED.into_iter().find(|known| known.name() == stage) {
            Some(stage) => has_work(stage, settings, summary),
            None => stage == Stage::Compact.name() && has_files_to_publish,
        };
        settings.stages.is_on(stage) && (is_due || (partitions.is_empty() && has_other_work))
    }
}
