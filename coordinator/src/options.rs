//! What the user asks of a compaction, and the rules that follow once the table has its say.

use std::fmt::Display;
use std::time::Duration;

use sinter_common::units::{format_duration, format_size};
use sinter_common::{Error, Result};
use sinter_formats::{Filter, Head, Setting, TaskOptions};
use sinter_proto::FileSizes;

/// A group this many times the target gives well-sized files even if its rows shrink five-fold.
pub(crate) const TARGETS_PER_GROUP: u64 = 4;

/// A value that the user gave, and where.
#[derive(Clone, Debug)]
pub struct Given<T> {
    /// The value.
    pub value: T,
    /// Such as `--target-size`.
    pub source: String,
}

/// What is not given comes from the table, or else is Spark's default.
#[derive(Clone, Debug, Default)]
pub struct CompactOptions {
    /// Limits the job to files that may hold matching rows.
    pub filter: Option<Filter>,
    /// The size of the outputs.
    pub target_size: Option<Given<u64>>,
    /// Smaller files are rewritten.
    pub min_file_size: Option<Given<u64>>,
    /// Larger files are rewritten.
    pub max_file_size: Option<Given<u64>>,
    /// This many files make a partition worth rewriting, however small they are.
    pub min_input_files: Option<Given<u64>>,
    /// A file with this many delete files is rewritten.
    pub delete_file_threshold: Option<Given<u64>>,
    /// A file with this share of its rows deleted is rewritten.
    pub delete_ratio_threshold: Option<Given<f64>>,
    /// The most input bytes in one group.
    pub max_group_size: Option<Given<u64>>,
    /// Partitions written to more recently are left alone.
    pub cold_for: Option<Given<Duration>>,
    /// The most input bytes in the job.
    pub max_bytes: Option<Given<u64>>,
    /// Rewrites every file, whatever its size.
    pub rewrite_all: bool,
    /// Turns copying and splicing off.
    pub recode_only: bool,
    /// Commits the other groups when one cannot be rewritten, instead of failing the job.
    pub keep_going: bool,
}

/// The options in force.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Rules {
    pub(crate) task: TaskOptions,
    pub(crate) min_input_files: u64,
    pub(crate) delete_files: Option<u64>,
    pub(crate) delete_ratio: f64,
    pub(crate) group_bytes: u64,
    pub(crate) cold_for: Duration,
    pub(crate) max_bytes: Option<u64>,
    pub(crate) rewrite_all: bool,
}

/// Collects each value in force with its source.
#[derive(Default)]
struct Settings(Vec<Setting<String>>);

impl Settings {
    fn note(&mut self, name: &str, value: impl Display, source: &str) {
        self.0.push(Setting { name: name.to_owned(), value: value.to_string(), source: source.to_owned() });
    }

    fn pick<T: Copy, S: Display>(
        &mut self,
        name: &str,
        given: &Option<Given<T>>,
        default: (T, &str),
        show: impl Fn(T) -> S,
    ) -> T {
        let (value, source) = given.as_ref().map_or(default, |given| (given.value, &given.source));
        self.note(name, show(value), source);
        value
    }

    fn limit(&mut self, name: &str, given: &Option<Given<u64>>, show: impl Fn(u64) -> String) -> Option<u64> {
        match given {
            Some(given) => self.note(name, show(given.value), &given.source),
            None => self.note(name, "none", "default"),
        }
        given.as_ref().map(|given| given.value)
    }
}

impl CompactOptions {
    pub(crate) fn resolve(&self, head: &dyn Head) -> Result<(Rules, Vec<Setting<String>>)> {
        let mut settings = Settings::default();
        let table = match &self.target_size {
            Some(given) => (given.value, given.source.clone()),
            None => head.target_size().map(|setting| (setting.value, setting.source))?,
        };
        let target = settings.pick("target-size", &None, (table.0, &table.1), format_size);
        let min = settings.pick(
            "min-file-size",
            &self.min_file_size,
            (target / 4 * 3, "default: 0.75 x target"),
            format_size,
        );
        let max = settings.pick(
            "max-file-size",
            &self.max_file_size,
            (target + target / 5 * 4, "default: 1.8 x target"),
            format_size,
        );
        if !(min < target && target < max) {
            let [min, target, max] = [min, target, max].map(format_size);
            return Err(Error::usage(format!(
                "the target size ({target}) must lie between the minimum file size ({min}) and the maximum ({max}); change one of them"
            )));
        }
        let group_default =
            (TARGETS_PER_GROUP * target, &format!("default: {TARGETS_PER_GROUP} x target")[..]);
        let rules = Rules {
            task: TaskOptions { sizes: FileSizes { target, min, max }, recode_only: self.recode_only },
            min_input_files: settings.pick(
                "min-input-files",
                &self.min_input_files,
                (5, "default"),
                |count| count,
            ),
            delete_files: settings
                .limit("delete-file-threshold", &self.delete_file_threshold, |count| count.to_string()),
            delete_ratio: settings.pick(
                "delete-ratio-threshold",
                &self.delete_ratio_threshold,
                (0.3, "default"),
                |ratio| ratio,
            ),
            group_bytes: settings.pick("max-group-size", &self.max_group_size, group_default, format_size),
            cold_for: settings.pick("cold-for", &self.cold_for, (Duration::ZERO, "default"), format_duration),
            max_bytes: settings.limit("max-bytes", &self.max_bytes, format_size),
            rewrite_all: self.rewrite_all,
        };
        settings.0.extend(head.writer_settings()?);
        Ok((rules, settings.0))
    }
}
