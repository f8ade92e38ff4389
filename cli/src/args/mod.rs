//! The command line.

mod carried;
mod cluster;
mod examples;
mod options;
mod spark;
mod values;

use std::path::PathBuf;

pub use carried::{carried_flags, is_secret, typed_flags};
use clap::builder::BoolishValueParser;
use clap::{ArgAction, Args, CommandFactory, Parser, Subcommand, ValueEnum};
pub use cluster::{
    ClusterArgs, CoordinatorArgs, JobsCommand, PauseArgs, TablesCommand, WorkerArgs, WorkersCommand, listed,
};
pub use options::read_flags;
use sinter::{Config, Overrides, Resolver, Resources, Result};
use sinter_common::values::positive_size;
use sinter_proto::{HudiTerms, TableName};
pub use spark::with_hint;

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
    /// Look at a catalog or a folder of tables, and write a sinter.toml that observes them
    Init(InitArgs),
    /// Say whether a table needs compaction and what it would gain, or rank many tables
    Inspect(Box<InspectArgs>),
    /// Try reading, writing and committing without changing the table, and say what is missing
    Check(Box<CheckArgs>),
    /// Merge a table's small files and apply its deletes, in one commit
    Compact(Box<JobArgs>),
    /// Convert an Iceberg table's equality deletes and merge its position deletes, and rewrite no data
    CompactDeletes(Box<JobArgs>),
    /// Pack an Iceberg table's entries into few manifests, or write a Delta checkpoint
    RewriteManifests(Box<JobArgs>),
    /// Bring an Iceberg table's distinct counts and partition statistics up to date
    Analyze(Box<JobArgs>),
    /// Drop old snapshots, and delete the files that only they reach
    Expire(Box<JobArgs>),
    /// Delete old files that no metadata reaches
    RemoveOrphans(Box<JobArgs>),
    /// Look for missing and damaged files, and change nothing
    Verify(Box<JobArgs>),
    /// Restore damaged files and correct the metadata of an Iceberg or Delta table, in one commit
    Repair(Box<JobArgs>),
    /// Drop the rows that are older than an age
    ExpireData(Box<JobArgs>),
    /// Make deleted rows leave storage, and write a receipt
    Purge(Box<JobArgs>),
    /// Undo a compaction, a repair or an expiry of data, keep later writes, and pause the table's policy
    Rollback(Box<JobArgs>),
    /// Compact data and deletes, rewrite manifests and, where switched on, expire, remove orphans and analyze
    Maintain(Box<JobArgs>),
    /// Print a table's live data files, one path a line
    Files(Box<FilesArgs>),
    /// Plan and commit a cluster's jobs
    Coordinator(Box<CoordinatorArgs>),
    /// Rewrite files for a cluster
    Worker(Box<WorkerArgs>),
    /// List, show and cancel a cluster's jobs
    Jobs {
        #[command(subcommand)]
        command: JobsCommand,
        #[command(flatten)]
        cluster: ClusterArgs,
    },
    /// Say why the tables that a cluster watches are or are not being compacted
    Tables {
        #[command(subcommand)]
        command: TablesCommand,
        #[command(flatten)]
        cluster: ClusterArgs,
    },
    /// Stop a cluster's commits to one table or to all, and wait for any that is under way
    Pause(Box<PauseArgs>),
    /// End a pause, and restart a table that Sinter has stopped after a failure or a rollback
    Resume(Box<PauseArgs>),
    /// List and drain a cluster's workers
    Workers {
        #[command(subcommand)]
        command: WorkersCommand,
        #[command(flatten)]
        cluster: ClusterArgs,
    },
    /// Exit with 0 if a URL answers 200, for health checks in an image that has no curl
    Probe {
        /// Such as http://127.0.0.1:7451/readyz
        url: String,
    },
    /// Print a script that completes commands and flags in a shell
    Completions { shell: clap_complete::Shell },
}

/// Builds the whole command line, with the flags of the jobs' options and with the examples.
pub fn command() -> clap::Command {
    let add_flags = |parser: clap::Command| match job_command(parser.get_name()) {
        Some(command) => options::add_flags(parser, command),
        None => parser,
    };
    examples::add(Cli::command().mut_subcommands(add_flags).mut_subcommands(examples::add))
}

/// Returns the command with this name, if it runs jobs.
pub fn job_command(name: &str) -> Option<sinter::Command> {
    sinter::Command::named(name).ok()
}

// Every command that runs jobs takes these, and the flags in `options.rs`.
#[derive(Args)]
pub struct JobArgs {
    #[command(flatten)]
    pub table: TableArgs,
    /// Print the job's id and return, instead of following the job
    #[arg(long, env = "SINTER_DETACH", value_parser = BoolishValueParser::new())]
    pub detach: bool,
    #[command(flatten)]
    pub spill: SpillArgs,
    #[command(flatten)]
    pub cluster: ClusterArgs,
}

#[derive(Args)]
#[command(mut_arg("table", |table| table.help("A table's folder or URL, catalog[.namespace[.table]], or a pattern such as 'lake.db.*'")))]
pub struct InspectArgs {
    #[command(flatten)]
    pub table: TableArgs,
    /// Recommend an order for these queries: SQL statements, or Trino's query events as JSON lines
    #[arg(long, env = "SINTER_QUERIES", value_name = "FILE")]
    pub queries: Option<PathBuf>,
    /// The size of file to judge by [default: as for compact]
    #[arg(long, env = "SINTER_TARGET_SIZE", value_name = "SIZE", value_parser = positive_size)]
    pub target_size: Option<u64>,
    /// The most memory to use [default: 3/4 of the cgroup's or the machine's]
    #[arg(long, env = "SINTER_MEMORY_LIMIT", value_name = "SIZE", value_parser = sinter_common::values::memory)]
    pub memory_limit: Option<u64>,
    #[command(flatten)]
    pub spill: SpillArgs,
    #[command(flatten)]
    pub cluster: ClusterArgs,
}

#[derive(Args)]
pub struct CheckArgs {
    #[command(flatten)]
    pub table: TableArgs,
    /// The stage whose credentials and needs are checked
    #[arg(long, env = "SINTER_STAGE", default_value = "compact", value_parser = values::stages())]
    pub stage: String,
    #[command(flatten)]
    pub cluster: ClusterArgs,
}

#[derive(Args)]
pub struct FilesArgs {
    #[command(flatten)]
    pub table: TableArgs,
    #[command(flatten)]
    pub cluster: ClusterArgs,
}

#[derive(Args)]
pub struct InitArgs {
    /// A catalog, a namespace, or a pattern such as 's3://lake/delta/*'
    pub table: String,
    /// Print the file instead of writing it
    #[arg(long, env = "SINTER_DRY_RUN", value_parser = BoolishValueParser::new())]
    pub dry_run: bool,
}

#[derive(Args)]
pub struct TableArgs {
    /// A table's folder or URL, catalog.namespace.table, or a pattern such as 'lake.db.*'
    pub table: String,
    /// A branch of an Iceberg table or, to read it, a tag [default: main]
    #[arg(long, env = "SINTER_BRANCH", value_name = "NAME")]
    pub branch: Option<String>,
    /// Where the versions of a plain Parquet folder are kept [default: TABLE_sinter, beside it]
    #[arg(long, env = "SINTER_OUTPUT", value_name = "FOLDER")]
    pub output: Option<String>,
}

#[derive(Clone, Copy, Eq, PartialEq, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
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
    /// Declare that every writer commits with conditional puts: needed for Delta on S3, and for
    /// Iceberg without a catalog on any object storage
    #[arg(long, global = true, env = "SINTER_CONDITIONAL_PUTS", value_parser = BoolishValueParser::new())]
    pub conditional_puts: bool,
    /// Log conflicts and retries; twice for more
    #[arg(short, long, global = true, env = "SINTER_VERBOSE", action = ArgAction::Count)]
    pub verbose: u8,
    /// How log lines are written to standard error
    #[arg(long, global = true, env = "SINTER_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    pub log_format: LogFormat,
    /// Write a job's progress to standard error as JSON lines, for a program to show
    #[arg(long, global = true, env = "SINTER_PROGRESS_JSON", value_parser = BoolishValueParser::new())]
    pub progress_json: bool,
    #[command(flatten)]
    pub hudi: HudiArgs,
}

#[derive(Args)]
#[command(next_help_heading = "Hudi")]
pub struct HudiArgs {
    /// Declare that nothing else writes to the table while a job runs
    #[arg(long, global = true, env = "SINTER_NO_OTHER_WRITERS", value_parser = BoolishValueParser::new())]
    no_other_writers: bool,
    /// Declare that every writer takes Hudi's storage-based lock, and take it too
    #[arg(long, global = true, env = "SINTER_STORAGE_LOCK", value_parser = BoolishValueParser::new())]
    storage_lock: bool,
    /// The zone in which the writers stamp their commits, such as UTC, Europe/Paris or +05:30
    #[arg(
        long,
        global = true,
        env = "SINTER_TIMELINE_TIMEZONE",
        value_name = "ZONE",
        allow_hyphen_values = true,
        value_parser = values::timezone
    )]
    timeline_timezone: Option<String>,
}

impl Global {
    pub fn overrides(&self) -> Overrides {
        let HudiArgs { no_other_writers, storage_lock, ref timeline_timezone } = self.hudi;
        let terms =
            HudiTerms { no_other_writers, storage_lock, timeline_timezone: timeline_timezone.clone() };
        Overrides {
            catalog_uri: self.catalog_uri.clone(),
            catalog_properties: self.catalog_property.clone(),
            storage_properties: self.storage_property.clone(),
            declarations: TableName {
                conditional_puts: self.conditional_puts,
                hudi: (terms != HudiTerms::default()).then_some(terms),
                ..TableName::default()
            },
        }
    }

    pub fn config(&self) -> Result<Config> {
        Config::load(self.config.as_deref())
    }

    pub fn resolver(&self) -> Result<Resolver> {
        Resolver::new(self.config()?, &self.overrides())
    }
}

impl TableArgs {
    /// Returns what the flags add to the table's name.
    pub fn options(&self, global: &Global) -> TableName {
        TableName {
            branch: self.branch.clone(),
            output: self.output.clone(),
            ..global.overrides().declarations
        }
    }

    /// Returns `None` if the argument names a single table.
    pub fn pattern(&self) -> Result<Option<String>> {
        sinter::pattern(&self.table)
    }

    pub fn name(&self, global: &Global) -> Result<TableName> {
        sinter::table_name(&self.table, &self.options(global))
    }
}

#[derive(Args)]
pub struct SpillArgs {
    /// A local folder for what does not fit in memory [default: the system's temporary folder]
    #[arg(long, env = "SINTER_SPILL_DIR", value_name = "FOLDER", value_parser = values::folder)]
    spill_dir: Option<PathBuf>,
}

impl SpillArgs {
    /// Returns the resources that an engine gets unless other flags change them.
    pub fn resources(&self, threads: Option<usize>) -> Resources {
        let defaults = Resources::for_threads(threads);
        Resources { spill_folder: self.spill_dir.clone().unwrap_or(defaults.spill_folder), ..defaults }
    }
}
