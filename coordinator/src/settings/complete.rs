//! Fills in what a request leaves open from the table's policy settings, so that a command, the API and
//! a policy treat a table alike.

use std::time::Duration;

use sinter_common::options::{Mode, Options};
use sinter_common::units::format_duration;
use sinter_common::{Error, Properties, Result};
use sinter_formats::{MIN_AGE_MS, ROLLBACK_WINDOW_MS};
use sinter_proto::job_request::Stage;
use sinter_proto::upkeep_request::OlderThan;
use sinter_proto::{CompactRequest, JobRequest, MaintenanceRequest, MaintenanceStage, Sorting, TableName};

use super::Policies;

/// The stages that delete files, each with the policy key that sets its age.
pub(super) const AGE_KEYS: [(MaintenanceStage, &str); 2] = [
    (MaintenanceStage::Expire, "expire-older-than"),
    (MaintenanceStage::RemoveOrphans, "orphans-older-than"),
];

impl Policies {
    /// Returns a table's settings. If a property cannot be read, all its properties are left out.
    pub(crate) fn settings_with(&self, name: &TableName, properties: &Properties) -> Options {
        let configured = self.settings_of(|pattern| pattern.matches_location(name));
        configured.clone().with_properties(properties).unwrap_or(configured)
    }

    /// Returns the settings for a job, or `None` if they have it skipped. A property that cannot be read
    /// is an error here, because it may have been meant to protect something.
    pub(crate) fn settings_if_on(
        &self,
        request: &JobRequest,
        properties: &Properties,
    ) -> Result<Option<Options>> {
        let name = request.table.clone().unwrap_or_default();
        let configured = self.settings_of(|pattern| pattern.matches_location(&name));
        let settings = configured.with_properties(properties).map_err(Error::invalid)?;
        let is_policy_stopped = request.scope.is_some() && settings.mode != Mode::On;
        let is_off = !settings.stages.is_on(request.stage_name()) || is_policy_stopped;
        Ok(if request.only_if_on && is_off { None } else { Some(settings) })
    }
}

/// Completes the request of a job that workers carry out. A policy's own request is complete already.
pub(crate) fn complete_rewrite(request: &JobRequest, mut stage: Stage, settings: &Options) -> Stage {
    if let (Stage::Compact(options), None) = (&mut stage, &request.scope) {
        complete_compaction(options, settings);
        options.switch_locations |= settings.switch_locations;
        // The sort of `maintain` leaves hot partitions alone, as a policy's does.
        if request.only_if_on && options.is_sort() {
            options.cold_for_ms = options.cold_for_ms.or(settings.cold_for_ms);
        }
        if let Some(sorting) = &mut options.sorting {
            sorting.precedes_sort = request.only_if_on
                && sorting.is_default
                && settings.stages.sort.is_on
                && !options.rewrite_all;
        }
    }
    stage
}

/// Copies the policy's target size, deleted share and order, so that one job does not undo another's work.
pub(crate) fn complete_compaction(options: &mut CompactRequest, settings: &Options) {
    let mut note_source =
        |flag: &str, key| options.sources.insert(flag.to_owned(), settings.source_of(key).to_owned());
    if options.target_size.is_none() && settings.target_size.is_some() {
        options.target_size = settings.target_size;
        note_source("target-size", "target-size");
    }
    if options.delete_ratio_threshold.is_none() && settings.deleted_share.is_some() {
        options.delete_ratio_threshold = settings.deleted_share;
        note_source("delete-ratio-threshold", "deleted-share");
    }
    let Some(requested) = &mut options.sorting else { return };
    if requested.keys.is_empty() && !settings.sorting.keys.is_empty() {
        let (most_tasks, is_default, name) =
            (requested.most_tasks, requested.is_default, settings.sorting.option_name());
        *requested = Sorting { most_tasks, is_default, ..settings.sorting.clone() };
        note_source(name, name);
    }
    requested.flatten_after_ms = settings.cold_for_ms;
}

pub(crate) fn complete_maintenance(
    requested: MaintenanceRequest,
    settings: &Options,
    is_policy_job: bool,
) -> Result<MaintenanceRequest> {
    let policy = settings.maintenance_request(requested.chore());
    if is_policy_job {
        check_age(settings, requested.chore()).map_err(Error::invalid)?;
        return Ok(policy);
    }
    let is_purge = requested.chore() == MaintenanceStage::Purge;
    // A command must ask for `allow_recent` and `delete_sources` itself, so they are not taken over.
    Ok(MaintenanceRequest {
        older_than: requested.older_than.or(if is_purge {
            settings.expire_older_than
        } else {
            policy.older_than
        }),
        versions_kept_ms: requested.versions_kept_ms.or(policy.versions_kept_ms),
        orphan_age_ms: requested.orphan_age_ms.or(policy.orphan_age_ms),
        default_age_ms: None,
        rollback_window_ms: requested.rollback_window_ms.or(policy.rollback_window_ms),
        retain_last: requested.retain_last.or(policy.retain_last),
        max_delete_share: requested.max_delete_share.or(policy.max_delete_share),
        release_folders_before: requested.release_folders_before.or(policy.release_folders_before),
        pins: [&requested.pins[..], &policy.pins].concat(),
        released_writers: [&requested.released_writers[..], &policy.released_writers].concat(),
        ..requested
    })
}

/// Refuses an age with which no job of the policy could run that stage.
pub(super) fn check_age(settings: &Options, stage: MaintenanceStage) -> Result<()> {
    let Some((_, key)) = AGE_KEYS.into_iter().find(|(known, _)| *known == stage) else { return Ok(()) };
    let Some(OlderThan::AgeMs(age_ms)) = settings.maintenance_request(stage).older_than else {
        return Ok(());
    };
    let window_ms = settings.rollback_window_ms.unwrap_or(ROLLBACK_WINDOW_MS);
    let min_ms = window_ms.max(MIN_AGE_MS);
    if settings.allow_recent || age_ms >= min_ms {
        return Ok(());
    }
    let min = format_duration(Duration::from_millis(min_ms));
    let limit = match window_ms > MIN_AGE_MS {
        true => format!("the `rollback-window` of {min}"),
        false => format!("the minimum of {min}"),
    };
    let (source, age) = (settings.source_of(key), settings.text_of(key).unwrap_or_default());
    Err(Error::usage(format!(
        "{source}: `{key} = \"{age}\"` is shorter than {limit}; give at least \"{min}\", or set `allow-recent = true` in \
             the config file, which gives up rollbacks and can break running queries"
    )))
}
