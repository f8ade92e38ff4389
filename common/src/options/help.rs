//! What each option means. The commands' help, the manual's lists, the OpenAPI file and the Python package are
//! generated from these texts.

use super::{Command, Options, Place, keys};

/// An option of a command.
#[derive(Clone, Copy)]
pub struct Flag {
    pub name: &'static str,
    /// This is empty for a switch.
    pub value_name: &'static str,
    pub help: &'static str,
    /// A variable that was set for another command must not make this one drop rows, so some flags have none.
    pub has_variable: bool,
}

impl Command {
    pub fn flags(self) -> impl Iterator<Item = Flag> {
        let own = FLAGS
            .iter()
            .filter(move |(name, ..)| Options::keys(Place::Command(self)).any(|key| key == *name));
        own.map(move |&(name, value_name, help)| {
            let special = OWN_HELP.iter().find(|(command, flag, _)| (*command, *flag) == (self, name));
            Flag {
                name,
                value_name,
                help: special.map_or(help, |(.., own)| own),
                has_variable: special.is_none(),
            }
        })
    }
}

/// A key of `[policy]` and of `[tables."PATTERN"]`.
pub struct PolicyKey {
    pub name: &'static str,
    /// The keys of one topic are adjacent.
    pub topic: &'static str,
    pub default: &'static str,
    pub help: &'static str,
    /// Whether a table property can set it too.
    pub is_property: bool,
}

impl PolicyKey {
    pub fn all() -> impl Iterator<Item = Self> {
        POLICY_KEYS.iter().flat_map(|(topic, keys)| {
            keys.iter().map(|&(name, help)| {
                let default =
                    keys::of(Place::Policy).find(|key| key.name == name).map_or("", |key| key.policy_default);
                Self {
                    name,
                    topic,
                    default,
                    help,
                    is_property: Options::keys(Place::Property).any(|key| key == name),
                }
            })
        })
    }
}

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

#[rustfmt::skip]
const POLICY_KEYS: &[(&str, &[(&str, &str)])] = &[
    ("When a table is worked on", &[
        ("mode", "With `on`, jobs run. With `observe`, Sinter reports what it would do. With `off`, it ignores the table"),
        ("check-every", "How often Sinter looks for changes and for new tables"),
        ("windows", "When jobs may start, in UTC, such as `[\"22:00-06:00\", \"Sat-Sun 00:00-24:00\"]`"),
        ("cold-for", "A partition is hot for this long after a write"),
        ("lateness", "A time partition stays hot for this long after its end"),
        ("plan-time", "If reading the table's metadata takes longer, the hot thresholds fall to a quarter"),
    ]),
    ("Compaction", &[
        ("compact", "Merge data files, and keep their order"),
        ("compact-every", "The least time between two such jobs"),
        ("target-size", "The size of new files, by default the table's. Files under 0.75 times this are small"),
        ("small-files", "Merge a cold partition once it has this many small files"),
        ("hot-small-files", "Merge a hot partition once it has this many"),
        ("max-small-age", "Merge a hot partition with fewer, once its oldest small file is this old"),
        ("deleted-share", "Rewrite a file once this share of its rows is deleted, by default 0.3, or 0.05 in Delta"),
        ("hot-deleted-share", "That share in a hot partition"),
        ("quiet-for", "In a hot partition, leave a file alone for this long after a statement deleted rows of it"),
        ("max-bytes", "The most input of one job on cold partitions"),
        ("hot-max-bytes", "The most input of one job on hot partitions"),
        ("commit-every", "The size of a job's batches, as for `--commit-every`"),
        ("hot-commit-every", "That size on hot partitions"),
        ("unique-key", "Count duplicates of these columns, or with `true` of Iceberg's identifier fields"),
        ("repartition", "Move the cold Iceberg files of older partition specs to the current one"),
        ("compact-deletes", "Convert and merge Iceberg's delete files"),
        ("compact-deletes-every", "The least time between two such jobs"),
        ("delete-files", "Do so once a cold partition has this many delete files, not counting one for each data file"),
        ("hot-delete-files", "That number in a hot partition"),
        ("max-log-files", "Merge the logs of a Hudi file slice once it has this many"),
        ("max-log-size", "Merge them once they have this size"),
        ("max-log-age", "Merge them once the oldest is this old"),
    ]),
    ("Order", &[
        ("sort", "Also sort the files of cold partitions that lack the order"),
        ("sort-every", "The least time between two such jobs"),
        ("sort-by", "The columns to sort by, by default the table's order. Of the three orders, the last one given counts"),
        ("zorder-by", "The columns to cluster by, along a Z-order curve"),
        ("cluster-by", "The columns to cluster by, along a Hilbert curve"),
    ]),
    ("Metadata and storage", &[
        ("rewrite-manifests", "Rewrite Iceberg's manifests, or write a Delta checkpoint"),
        ("rewrite-manifests-every", "The least time between two such jobs"),
        ("spare-manifests", "Do so once it saves this many manifests, or this many commits follow the last checkpoint"),
        ("analyze", "Bring an Iceberg table's statistics up to date"),
        ("analyze-every", "How often to do so"),
        ("expire", "Expire snapshots, and delete the files that only they reach"),
        ("expire-every", "How often to do so"),
        ("expire-older-than", "The age from which snapshots expire, by default the table's"),
        ("retain-last", "Keep at least this many snapshots on each branch"),
        ("pinned-snapshots", "Keep these snapshots and all that follow them. Each place that sets the list adds to it"),
        ("released-writers", "Keep nothing more for these streaming writers. Each place that sets the list adds to it"),
        ("remove-orphans", "Delete old files that no metadata reaches"),
        ("remove-orphans-every", "How often to do so"),
        ("orphans-older-than", "The age from which orphans are deleted, by default 3 days or Delta's retention"),
        ("max-delete-share", "Refuse to remove orphans if more than this share of the table's files would go"),
        ("rollback-window", "For how long a job can be rolled back"),
        ("allow-recent", "Accept ages under 24 hours or inside the rollback window, which can break running queries"),
    ]),
    ("Damage, retention and erasure", &[
        ("verify", "Look for missing files and for metadata that does not add up"),
        ("verify-every", "How often to do so"),
        ("verify-bytes", "Also decode this much each time, taking the files in turn"),
        ("expire-data-older-than", "Drop the rows that are older than this"),
        ("expire-data-column", "The column that says how old a row is"),
        ("expire-data-format", "How a text or integer column holds its times, as for `--format`"),
        ("expire-data-timezone", "The zone of dates and of times that have none, by default UTC"),
        ("expire-data-max-share", "Refuse to drop more than this share of the table's rows"),
        ("expire-data-every", "How often to drop old rows"),
        ("purge-within", "Make deleted rows leave storage within this time"),
        ("versions-kept-for", "Declare that the bucket removes the old versions of a deleted file within this time"),
    ]),
    ("Plain Parquet", &[
        ("publish-every", "How often new files are published when nothing is to be merged"),
        ("as-folder", "Also lay versions out as complete folders"),
        ("folder-every", "The least time between two complete folders, by default 24 hours, or none on local disk"),
        ("release-folders-before", "Declare that readers have moved on to the complete folder with this number"),
        ("delete-sources", "Let expiry delete the source files that were merged"),
        ("switch-locations", "Take in the plain tables of Hive and Glue, and move their cold partitions to new folders"),
    ]),
    ("The breaker", &[
        ("back-off", "The first wait after a failure. It doubles with each failure in a row, up to 64 times"),
        ("max-conflicts", "Stop for a while once conflicts outnumber commits by this many"),
        ("slow-commit", "Stop for a while after two commits that take this long, and 3 times longer than usual"),
        ("check-command", "A shell command to run after each commit. If it fails, the table is stopped"),
        ("check-timeout", "After this time the command is killed, and has failed"),
        ("check-slowdown", "Stop for a while if the command takes this many times longer than usual"),
    ]),
];

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn every_option_is_explained() {
        for command in Command::all() {
            let flags = BTreeSet::from_iter(command.flags().map(|flag| flag.name));
            assert_eq!(flags, Options::keys(Place::Command(command)).collect(), "{command:?}");
        }
        let keys = BTreeSet::from_iter(PolicyKey::all().map(|key| key.name));
        assert_eq!(keys, Options::keys(Place::Policy).collect());
    }
}
