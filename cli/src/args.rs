//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::BoolishValueParser;
use clap::parser::ValueSource;
use clap::{ArgAction, ArgMatches, Args, Parser, Subcommand};
use sinter_common::units::{MIB, parse_duration, parse_size};
use sinter_common::{Error, Result};
use sinter_coordinator::{CompactOptions, Given};

use crate::compact::Request;
use crate::config::Config;

/// Merges the small files of lakehouse tables, and proves each rewrite before it commits.
#[derive(Parser)]
#[command(name = "sinter", version, max_term_width = 100)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub global: Global,
}

#[derive(Subcommand)]
pub enum Command {
    /// Write a table of a few thousand tiny files, compact it, and show before and after
    Demo {
        /// A new or empty folder to keep the table in [default: a temporary one, removed afterwards]
        dir: Option<PathBuf>,
    },
    /// Merge a table's small files and apply its deletes, in one commit
    #[command(
        after_help = "Exit codes: 0 done or nothing to do, 1 failed, 2 bad usage, 3 committed but some groups gave up."
    )]
    Compact(Box<CompactArgs>),
    /// Print a table's live data files, one path a line
    Files {
        /// A table's folder or URL, or catalog.namespace.table
        table: String,
        /// A branch or tag [default: main]
        #[arg(long, env = "SINTER_BRANCH", value_name = "NAME")]
        branch: Option<String>,
    },
}

#[derive(Args)]
#[command(next_help_heading = "Global options")]
pub struct Global {
    /// Print one JSON document
    #[arg(long, global = true, env = "SINTER_JSON", value_parser = BoolishValueParser::new())]
    pub json: bool,
    /// The config file [default: ./sinter.toml, if there is one]
    #[arg(long, global = true, env = "SINTER_CONFIG", value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// The address of the table's catalog: an HTTP URL, or a SQLite or PostgreSQL URI
    #[arg(long, global = true, env = "SINTER_CATALOG_URI", hide_env_values = true, value_name = "URI")]
    pub catalog_uri: Option<String>,
    /// A setting of the table's catalog, such as warehouse=lake; may be repeated
    #[arg(
        long,
        global = true,
        env = "SINTER_CATALOG_PROPERTY",
        hide_env_values = true,
        value_name = "KEY=VALUE"
    )]
    pub catalog_property: Vec<String>,
    /// A storage setting, such as s3.endpoint=https://host; may be repeated
    #[arg(
        long,
        global = true,
        env = "SINTER_STORAGE_PROPERTY",
        hide_env_values = true,
        value_name = "KEY=VALUE"
    )]
    pub storage_property: Vec<String>,
    /// Declare that every writer of a file-system table on object storage commits with conditional puts
    #[arg(long, global = true, env = "SINTER_CONDITIONAL_PUTS", value_parser = BoolishValueParser::new())]
    pub conditional_puts: bool,
    /// Log conflicts and retries; twice for more
    #[arg(short, long, global = true, env = "SINTER_VERBOSE", action = ArgAction::Count)]
    pub verbose: u8,
}

#[derive(Args)]
pub struct CompactArgs {
    /// A table's folder or URL, or catalog.namespace.table
    pub table: String,
    /// Show the plan and where each setting came from, and change nothing
    #[arg(long, env = "SINTER_DRY_RUN", value_parser = BoolishValueParser::new())]
    dry_run: bool,
    /// Only files that may hold matching rows, such as "ts >= '2025-01-01'"
    #[arg(long = "where", env = "SINTER_WHERE", value_name = "FILTER", allow_hyphen_values = true)]
    filter: Option<String>,
    /// The branch to compact [default: main]
    #[arg(long, env = "SINTER_BRANCH", value_name = "NAME")]
    branch: Option<String>,
    /// The size of the new files [default: the table's, or 512 MiB]
    #[arg(long, env = "SINTER_TARGET_SIZE", value_name = "SIZE", value_parser = positive_size)]
    target_size: Option<u64>,
    /// Rewrite files smaller than this [default: 0.75 x target]
    #[arg(long, env = "SINTER_MIN_FILE_SIZE", value_name = "SIZE", value_parser = parse_size)]
    min_file_size: Option<u64>,
    /// Rewrite files larger than this [default: 1.8 x target]
    #[arg(long, env = "SINTER_MAX_FILE_SIZE", value_name = "SIZE", value_parser = positive_size)]
    max_file_size: Option<u64>,
    /// Merge a partition's small files from this many on, or once they exceed the target [default: 5]
    #[arg(long, env = "SINTER_MIN_INPUT_FILES", value_name = "N", value_parser = count)]
    min_input_files: Option<u64>,
    /// Rewrite any file to which this many delete files apply
    #[arg(long, env = "SINTER_DELETE_FILE_THRESHOLD", value_name = "N", value_parser = count)]
    delete_file_threshold: Option<u64>,
    /// Rewrite any file with this share of its rows deleted [default: 0.3]
    #[arg(long, env = "SINTER_DELETE_RATIO_THRESHOLD", value_name = "SHARE", value_parser = share)]
    delete_ratio_threshold: Option<f64>,
    /// The most input in one group [default: 4 x target]
    #[arg(long, env = "SINTER_MAX_GROUP_SIZE", value_name = "SIZE", value_parser = positive_size)]
    max_group_size: Option<u64>,
    /// Rewrite every file, whatever its size
    #[arg(long, env = "SINTER_REWRITE_ALL", value_parser = BoolishValueParser::new())]
    rewrite_all: bool,
    /// Leave partitions alone that were written to within this time, such as 90m
    #[arg(long, env = "SINTER_COLD_FOR", value_name = "AGE", value_parser = parse_duration)]
    cold_for: Option<Duration>,
    /// Rewrite at most this much input, the smallest files first
    #[arg(long, env = "SINTER_MAX_BYTES", value_name = "SIZE", value_parser = parse_size)]
    max_bytes: Option<u64>,
    /// The memory to size buffers and parallel groups for [default: 512 MiB for each core]
    #[arg(long, env = "SINTER_MEMORY_LIMIT", value_name = "SIZE", value_parser = memory)]
    memory_limit: Option<u64>,
    /// Decode and encode every value, instead of copying or splicing pages
    #[arg(long, env = "SINTER_RECODE_ONLY", value_parser = BoolishValueParser::new())]
    recode_only: bool,
    /// When a group cannot be rewritten, commit the others instead of failing
    #[arg(long, env = "SINTER_KEEP_GOING", value_parser = BoolishValueParser::new())]
    keep_going: bool,
}

fn positive_size(text: &str) -> Result<u64> {
    Some(parse_size(text)?)
        .filter(|size| *size >= 1024)
        .ok_or_else(|| Error::usage(format!("`{text}` is under 1 KiB; add a unit, as in 128MB")))
}

fn memory(text: &str) -> Result<u64> {
    Some(parse_size(text)?)
        .filter(|size| *size >= 32 * MIB)
        .ok_or_else(|| Error::usage(format!("`{text}` is too little memory; give at least 32 MiB")))
}

fn count(text: &str) -> Result<u64> {
    text.trim()
        .parse()
        .ok()
        .filter(|count| *count > 0)
        .ok_or_else(|| Error::usage(format!("`{text}` is not a whole number from 1 up")))
}

fn share(text: &str) -> Result<f64> {
    let number = |text: &str| text.trim().parse::<f64>().ok();
    let share = text.strip_suffix('%').map_or_else(|| number(text), |percent| Some(number(percent)? / 100.0));
    share.filter(|share| *share > 0.0 && *share <= 1.0).ok_or_else(|| {
        Error::usage(format!("`{text}` is not a share above 0 and up to 1; write it like 0.3 or 30%"))
    })
}

/// Takes each setting from its flag, or else its variable, or else the config file.
struct Sources<'a> {
    matches: &'a ArgMatches,
    config: &'a Config,
}

impl Sources<'_> {
    fn get<T>(&self, name: &str, flag: Option<T>, parse: fn(&str) -> Result<T>) -> Result<Option<Given<T>>> {
        let configured = self.config.compact_setting(name, parse)?;
        let id = name.replace('-', "_");
        let source = match self.matches.value_source(&id) {
            Some(ValueSource::EnvVariable) => format!("SINTER_{}", id.to_uppercase()),
            _ => format!("--{name}"),
        };
        Ok(flag.map(|value| Given { value, source }).or(configured))
    }

    fn switch(&self, name: &str, flag: bool) -> Result<bool> {
        let is_given = self.matches.value_source(&name.replace('-', "_")) != Some(ValueSource::DefaultValue);
        let parse = |text: &str| {
            text.to_lowercase().parse().map_err(|_| Error::usage(format!("`{text}` is not true or false")))
        };
        Ok(self.get(name, is_given.then_some(flag), parse)?.is_some_and(|given| given.value))
    }
}

/// The settings that `[compact]` in the config file may hold.
pub const COMPACT_KEYS: &[&str] = &[
    "target-size",
    "min-file-size",
    "max-file-size",
    "min-input-files",
    "delete-file-threshold",
    "delete-ratio-threshold",
    "max-group-size",
    "cold-for",
    "max-bytes",
    "memory-limit",
    "recode-only",
    "keep-going",
];

impl CompactArgs {
    pub fn request(&self, matches: &ArgMatches, config: &Config) -> Result<Request> {
        let sources = Sources { matches, config };
        let options = CompactOptions {
            filter: self.filter.as_deref().map(str::parse).transpose()?,
            target_size: sources.get("target-size", self.target_size, positive_size)?,
            min_file_size: sources.get("min-file-size", self.min_file_size, parse_size)?,
            max_file_size: sources.get("max-file-size", self.max_file_size, positive_size)?,
            min_input_files: sources.get("min-input-files", self.min_input_files, count)?,
            delete_file_threshold: sources.get("delete-file-threshold", self.delete_file_threshold, count)?,
            delete_ratio_threshold: sources.get(
                "delete-ratio-threshold",
                self.delete_ratio_threshold,
                share,
            )?,
            max_group_size: sources.get("max-group-size", self.max_group_size, positive_size)?,
            cold_for: sources.get("cold-for", self.cold_for, parse_duration)?,
            max_bytes: sources.get("max-bytes", self.max_bytes, parse_size)?,
            rewrite_all: self.rewrite_all,
            recode_only: sources.switch("recode-only", self.recode_only)?,
            keep_going: sources.switch("keep-going", self.keep_going)?,
        };
        let memory_limit = sources.get("memory-limit", self.memory_limit, memory)?;
        Ok(Request { options, branch: self.branch.clone(), dry_run: self.dry_run, memory_limit })
    }
}
