//! The flags that fill a job's [`Options`]. The options decide which command takes which flag, and how a
//! value is read. This file adds the help.

use clap::builder::{BoolishValueParser, PossibleValuesParser};
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches};
use sinter::{Command, Options, Place, Result};

/// Each flag has a name, a name for its value and a help text. A switch has no name for its value.
#[rustfmt::skip]
const FLAGS: &[(&str, &str, &str)] = &[
    ("deep", "", "Also decode every page, and hold counts, bounds and partition values against the metadata"),
    ("column", "NAME", "The column that says how old a row is [default: the policy's]"),
    ("format", "FORMAT", "How a text or integer column holds its times: iso, epoch-seconds, epoch-millis, epoch-micros, epoch-nanos, or a pattern such as yyyy-MM-dd"),
    ("timezone", "ZONE", "The zone of dates and of times that have none, such as Europe/Paris or +05:30 [default: UTC]"),
    ("where", "FILTER", "Only files that may hold matching rows, such as \"ts >= '2025-01-01'\""),
    ("target-size", "SIZE", "The size of the new files [default: the policy's or the table's, or 512 MiB; 1 GiB in Delta and Hudi]"),
    ("min-file-size", "SIZE", "Rewrite files smaller than this [default: 0.75 x target]"),
    ("max-file-size", "SIZE", "Rewrite files larger than this [default: 1.8 x target]"),
    ("min-input-files", "N", "Merge a partition's small files from this many on, or once they exceed the target [default: 2; 5 in Iceberg]"),
    ("delete-file-threshold", "N", "Rewrite any file to which this many delete files apply"),
    ("delete-ratio-threshold", "SHARE", "Rewrite any file with this share of its rows deleted [default: 0.3; 0.05 in Delta]"),
    ("max-group-size", "SIZE", "The most input in one group [default: 4 x target; 64 x to sort or repartition]"),
    ("rewrite-all", "", "Rewrite every file, whatever its size"),
    ("repartition", "", "First move the Iceberg files of older partition specs to the current one"),
    ("switch-locations", "", "Compact a plain Parquet table of a Hive Metastore or Glue, by moving its cold partitions to new folders"),
    ("max-bytes", "SIZE", "Rewrite at most this much input, the smallest files first"),
    ("cold-for", "AGE", "Leave partitions alone that were written to within this time, such as 90m"),
    ("recode-only", "", "Decode and encode every value, instead of copying, splicing or remapping pages"),
    ("trust-files", "", "Where a whole file and the table's metadata disagree, rewrite what the file holds"),
    ("commit-every", "N|SIZE|TIME", "Commit in batches: of this many groups, this much input (500GB), or this much time (15min)"),
    ("as-folder", "", "Lay a plain Parquet version out as one complete Hive-style folder too"),
    ("rebuild", "", "Publish a plain Parquet folder although consumed files were changed or removed, and lose no row"),
    ("drop-missing", "", "With --rebuild, drop the rows that the folder no longer has"),
    ("unique-key", "COLUMN,COLUMN", "Count the rows whose key another has: these columns, or alone, Iceberg's identifier fields"),
    ("strategy", "STRATEGY", "With binpack, keep the rows in the order of writing. With sort, sort every file that lacks the policy's or the table's order [default: keep that order in the files that are merged]"),
    ("sort-by", "COLUMN,COLUMN", "Sort by these columns, such as \"region, ts desc nulls last\""),
    ("zorder-by", "COLUMN,COLUMN", "Cluster by all of these columns at once, along a Z-order curve"),
    ("cluster-by", "COLUMN,COLUMN", "Cluster by all of these columns at once, along a Hilbert curve, which skips more files"),
    ("sort-tasks", "N", "The most tasks that sort one group together [default: 8 in a cluster, and otherwise 1]"),
    ("expire", "", "Expire snapshots, even if the table's policy settings do not switch that on"),
    ("remove-orphans", "", "Remove orphans, even if the table's policy settings do not switch that on"),
    ("older-than", "AGE|TIME", "An age such as 7d, or a time such as 2025-01-31T12:00:00Z [default: the table's]"),
    ("orphans-older-than", "AGE", "The age from which orphans are removed. A short one can delete the files of a write that is under way [default: the policy's, or at least 3d]"),
    ("allow-recent", "", "Accept an age under 24 hours or inside the rollback window, which can break running queries and commits"),
    ("rollback-window", "AGE", "For how long compactions can be rolled back [default: 3d]"),
    ("release", "WRITER,WRITER", "Keep nothing more for these retired streaming writers, named as a dry run names them"),
    ("retain-last", "N", "Keep at least this many snapshots on each branch [default: the table's, or 1]"),
    ("pin", "ID,ID", "Keep these snapshots and all that follow them, for readers that lag"),
    ("delete-sources", "", "Also delete a plain Parquet table's own files, once they have been merged for that long"),
    ("release-folders-before", "N", "Declare that every reader of a plain Parquet folder has moved on to folders/N or a later one, so that earlier complete folders may be deleted"),
    ("max-delete-share", "SHARE", "Refuse if more than this share of the table's files would go [default: 0.5]"),
    ("versions-kept-for", "AGE", "Declare that the bucket removes the old versions of a deleted file within this time"),
    ("job", "ID", "The job to undo: its id, or the first 8 characters or more [default: the last compaction]"),
    ("memory-limit", "SIZE", "The most memory to use [default: 3/4 of the cgroup's or the machine's]"),
    ("keep-going", "", "When a group cannot be rewritten, commit the others instead of failing [default: on in a cluster]"),
    ("dry-run", "", "Show what would be done, and change nothing"),
    ("job-id", "UUID", "A UUID for the job, which makes the command safe to repeat"),
];

/// Some flags mean something else for these commands.
#[rustfmt::skip]
const OWN_HELP: &[(Command, &str, &str)] = &[
    (Command::Verify, "where", "Decode only the data files that may hold matching rows"),
    (Command::Repair, "where", "Of the files that look sound, decode only those that may hold matching rows"),
    (Command::Repair, "drop-missing", "Also give up the rows that cannot be restored, and keep a damaged file's sound row groups"),
    (Command::Repair, "trust-files", "Take a sound file that seems to have been replaced for the right one"),
    (Command::ExpireData, "older-than", "An age such as 90d, or a time such as 2025-01-31 [default: the policy's]"),
    (Command::ExpireData, "max-delete-share", "Refuse if more than this share of the table's rows would go [default: 0.5]"),
];

fn flags_of(command: Command) -> impl Iterator<Item = &'static (&'static str, &'static str, &'static str)> {
    FLAGS.iter().filter(move |(name, ..)| Options::keys(Place::Command(command)).any(|key| key == *name))
}

fn variable(flag: &str) -> String {
    format!("SINTER_{}", flag.to_uppercase().replace('-', "_"))
}

/// Gives a subcommand the flags of `command`.
pub fn add_flags(parser: clap::Command, command: Command) -> clap::Command {
    let flag = |&(name, value_name, help): &(&'static str, &'static str, &'static str)| {
        let flag = match OWN_HELP.iter().find(|(own, flag, _)| (*own, *flag) == (command, name)) {
            // A variable that was set for another command must not make these drop rows.
            Some((.., help)) => Arg::new(name).long(name).help(help),
            None => Arg::new(name).long(name).env(variable(name)).help(help),
        };
        if value_name.is_empty() {
            return flag.action(ArgAction::SetTrue).value_parser(BoolishValueParser::new());
        }
        let check =
            move |text: &str| Options::check(Place::Command(command), name, text).map(|()| text.to_owned());
        let flag = flag.value_name(value_name).value_parser(check);
        match name {
            "where" | "timezone" => flag.allow_hyphen_values(true),
            "strategy" => flag.value_parser(PossibleValuesParser::new(["binpack", "sort"])),
            "unique-key" => flag.action(ArgAction::Append).num_args(0..=1),
            "pin" => flag.action(ArgAction::Append).allow_negative_numbers(true).value_delimiter(','),
            "sort-by" | "zorder-by" | "cluster-by" | "release" => flag.action(ArgAction::Append),
            _ => flag,
        }
    };
    parser.next_help_heading(None).args(flags_of(command).map(flag))
}

/// Applies each flag that was given, or else its variable, over `options`.
pub fn read_flags(matches: &ArgMatches, command: Command, mut options: Options) -> Result<Options> {
    for (name, value_name, _) in flags_of(command) {
        let source = match matches.value_source(name) {
            Some(ValueSource::CommandLine) => format!("--{name}"),
            Some(ValueSource::EnvVariable) => variable(name),
            _ => continue,
        };
        let text = match value_name.is_empty() {
            true => matches.get_flag(name).to_string(),
            false => {
                Vec::from_iter(matches.get_many::<String>(name).into_iter().flatten().cloned()).join(",")
            }
        };
        options.set(Place::Command(command), name, &text, &source)?;
    }
    Ok(options)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_option_of_a_command_has_a_flag() {
        for command in Command::stages().chain([Command::Maintain]) {
            assert_eq!(
                flags_of(command).count(),
                Options::keys(Place::Command(command)).count(),
                "{command:?}"
            );
        }
    }
}
