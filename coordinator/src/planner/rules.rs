//! The rules of one compaction: the request's options, completed by the table's settings and the defaults.

use std::convert::identity;
use std::fmt::Display;
use std::time::Duration;

use sinter_common::units::{format_duration, format_size};
use sinter_common::{Error, Result};
use sinter_formats::{Filter, PartitionHandling, Setting, TableSettings};
use sinter_proto::{CompactRequest, FileSizes, Order, Rules, SettingFacts};

/// A group of this many times the target size gives well-sized files even if its rows shrink five-fold.
pub(crate) const TARGETS_PER_GROUP: u64 = 4;
/// Rows are sorted only within a group, so the groups of a sort are larger.
const TARGETS_PER_SORT: u64 = 64;
/// Without `--cold-for`, a writer counts as being at work for this long after a commit, where that matters for safety.
const WRITER_QUIET: Duration = Duration::from_secs(3600);
/// The default number of tasks that sort one group. It is small because each task reads the whole group.
const SORT_TASKS: u32 = 8;

pub(crate) fn sizes_for(target: u64) -> FileSizes {
    FileSizes { target, min: target / 4 * 3, max: target + target / 5 * 4 }
}

pub(crate) fn filter(request: &CompactRequest) -> Result<Option<Filter>> {
    request.filter.as_deref().map(str::parse).transpose()
}

/// Returns the rules of a stage that has no options for the sizes of its files.
pub(super) fn of_table(table: &TableSettings, settings: &sinter_common::options::Options) -> Result<Rules> {
    let request = CompactRequest { target_size: settings.target_size, ..CompactRequest::default() };
    resolve(&request, table, None).map(|(rules, _)| rules)
}

pub(super) fn task_options(rules: &Rules) -> sinter_formats::TaskOptions {
    let Rules { recode_only, trusts_files, deletes_only, .. } = *rules;
    sinter_formats::TaskOptions { sizes: rules.sizes(), recode_only, trusts_files, deletes_only }
}

/// Collects each value in force with its source.
struct Settings<'a> {
    request: &'a CompactRequest,
    found: Vec<SettingFacts>,
}

impl Settings<'_> {
    fn note(&mut self, name: &str, value: impl Display, is_given: bool, default: &str) {
        let given = self.request.sources.get(name).map_or("the request", String::as_str);
        let source = if is_given { given } else { default }.to_owned();
        self.found.push(SettingFacts { name: name.to_owned(), value: value.to_string(), source });
    }

    fn pick<T: Copy, S: Display>(
        &mut self,
        name: &str,
        given: Option<T>,
        (default, source): (T, &str),
        show: impl Fn(T) -> S,
    ) -> T {
        self.note(name, show(given.unwrap_or(default)), given.is_some(), source);
        given.unwrap_or(default)
    }

    fn limit(&mut self, name: &str, given: Option<u64>, show: impl Fn(u64) -> String) -> Option<u64> {
        self.note(name, given.map_or_else(|| "none".to_owned(), show), given.is_some(), "default");
        given
    }
}

/// An option that the request omits comes from the table, or else is Spark's default.
pub(crate) fn resolve(
    request: &CompactRequest,
    table: &TableSettings,
    order: Option<&Order>,
) -> Result<(Rules, Vec<SettingFacts>)> {
    let mut settings = Settings { request, found: Vec::new() };
    let (default_size, size_source) = match request.target_size {
        Some(size) => (size, String::new()),
        None => table.target_size.clone().map(|setting| (setting.value, setting.source))?,
    };
    let target = settings.pick("target-size", request.target_size, (default_size, &size_source), format_size);
    let default_min = (sizes_for(target).min, "default: 0.75 x target");
    let min = settings.pick("min-file-size", request.min_file_size, default_min, format_size);
    let default_max = (sizes_for(target).max, "default: 1.8 x target");
    let max = settings.pick("max-file-size", request.max_file_size, default_max, format_size);
    if !(min < target && target < max) {
        let [min, target, max] = [min, target, max].map(format_size);
        return Err(Error::usage(format!(
            "the target size ({target}) must lie between the minimum file size ({min}) and the maximum ({max}); change one of them"
        )));
    }
    let sorting = request.sorting.as_ref().filter(|_| order.is_some());
    let is_relocating = table.partitioning == PartitionHandling::Relocating;
    let targets = if sorting.is_some() || request.repartition { TARGETS_PER_SORT } else { TARGETS_PER_GROUP };
    let group = (target.saturating_mul(targets), &format!("default: {targets} x target")[..]);
    let cold_for = request.cold_for_ms.map(Duration::from_millis);
    let (min_files, ratio) = ((table.min_input_files, "default"), (table.delete_ratio, "default"));
    let mut rules = Rules {
        sizes: Some(FileSizes { target, min, max }),
        recode_only: request.recode_only,
        trusts_files: request.trust_files,
        deletes_only: false,
        min_input_files: settings.pick("min-input-files", request.min_input_files, min_files, identity),
        delete_files: settings
            .limit("delete-file-threshold", request.delete_file_threshold, |count| count.to_string()),
        delete_ratio: settings.pick(
            "delete-ratio-threshold",
            request.delete_ratio_threshold,
            ratio,
            identity,
        ),
        group_bytes: settings.pick("max-group-size", request.max_group_size, group, format_size),
        cold_for_ms: settings
            .pick(
                "cold-for",
                cold_for,
                (if is_relocating { WRITER_QUIET } else { Duration::ZERO }, "default"),
                format_duration,
            )
            .as_millis() as u64,
        max_bytes: settings.limit("max-bytes", request.max_bytes, format_size),
        rewrite_all: request.rewrite_all,
        is_default_strategy: sorting.is_some_and(|sorting| sorting.is_default),
        flatten_after_ms: request
            .cold_for_ms
            .or(sorting.and_then(|sorting| sorting.flatten_after_ms))
            .unwrap_or(u64::MAX),
        precedes_sort: sorting.is_some_and(|sorting| sorting.precedes_sort),
        repartition_quiet_ms: request
            .repartition
            .then(|| cold_for.unwrap_or(WRITER_QUIET).as_millis() as u64),
        sort_tasks: sorting.map_or(0, |sorting| {
            let keys = if sorting.keys.is_empty() {
                "the table's order".to_owned()
            } else {
                sorting.keys.join(", ")
            };
            let is_given = !sorting.is_default || !sorting.keys.is_empty();
            settings.note(sorting.option_name(), keys, is_given, "default");
            sorting.most_tasks.unwrap_or(SORT_TASKS)
        }),
    };
    if request.repartition {
        rules.sort_tasks =
            request.sorting.as_ref().map_or(1, |sorting| sorting.most_tasks.unwrap_or(SORT_TASKS));
    }
    let facts = |Setting { name, value, source }| SettingFacts { name, value, source };
    settings.found.extend(table.writer.clone()?.into_iter().map(facts));
    Ok((rules, settings.found))
}
