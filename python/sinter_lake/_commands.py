"""A function for each command, whose keyword arguments are its flags."""

# scripts/generate writes this file from the Rust code.

from collections.abc import Mapping, Sequence
from datetime import date, timedelta
from os import PathLike
from typing import TypedDict, Unpack
from uuid import UUID

from sinter_lake import results
from sinter_lake._invocation import keywords
from sinter_lake._progress import OnProgress
from sinter_lake._run import run
from sinter_lake._tables import TableLike

__all__ = ["demo", "init", "inspect", "check", "compact", "compact_deletes", "rewrite_manifests", "analyze", "expire", "remove_orphans", "verify", "repair", "expire_data", "purge", "rollback", "maintain", "files", "jobs_list", "jobs_show", "jobs_cancel", "tables_list", "tables_show", "pause", "resume", "workers_list", "workers_drain"]


class Settings(TypedDict, total=False):
    """The arguments that every function takes."""

    check: bool
    """With False, damage, failed tables of a pattern and unfinished work raise no exception"""
    progress: bool | OnProgress
    """Whether to draw a progress bar, or a callback for each Progress [default: in terminals and notebooks]"""
    coordinator: str | Sequence[str] | None
    """The coordinators' addresses, separated by commas"""
    token: str | None
    """The token to send; prefer the variable or a file"""
    token_file: str | PathLike[str] | None
    """A file that holds the token"""
    tls_ca: str | PathLike[str] | None
    """The authority that signed the coordinators' certificates [default: the system's]"""
    tls_cert: str | PathLike[str] | None
    """A client certificate"""
    tls_key: str | PathLike[str] | None
    """Its private key"""
    wait_for_leader: str | timedelta | None
    """How long to wait for a leader to answer [default: 5m while following a job, else 20s]"""
    config: str | PathLike[str] | None
    """The config file [default: ./sinter.toml, if there is one]"""
    catalog_uri: str | None
    """The address of the table's catalog: an HTTP URL, or a SQLite or PostgreSQL URI"""
    catalog_properties: Mapping[str, object] | None
    """A setting of the table's catalog, such as warehouse=lake; may be repeated"""
    storage_properties: Mapping[str, object] | None
    """A storage setting, such as s3.endpoint=https://host; may be repeated"""
    conditional_puts: bool | None
    """Declare that every writer commits with conditional puts: needed for Delta on S3, and for Iceberg without a catalog on any object storage"""
    verbose: int | None
    """Log conflicts and retries; twice for more"""
    no_other_writers: bool | None
    """Declare that nothing else writes to the table while a job runs"""
    storage_lock: bool | None
    """Declare that every writer takes Hudi's storage-based lock, and take it too"""
    timeline_timezone: str | None
    """The zone in which the writers stamp their commits, such as UTC, Europe/Paris or +05:30"""


def demo(
    dir: str | PathLike[str] | None = None,
    **settings: Unpack[Settings],
) -> results.Compaction:
    """Write a table of a few thousand tiny files, compact it, and show before and after.
    """
    return run(results.Compaction, ["demo"], dir, keywords({}, settings, Settings))


def init(
    table: str,
    *,
    dry_run: bool | None = None,
    **settings: Unpack[Settings],
) -> results.Document:
    """Look at a catalog or a folder of tables, and write a sinter.toml that observes them.

    dry_run: Print the file instead of writing it
    """
    return run(results.Document, ["init"], table, keywords({"dry_run": dry_run}, settings, Settings))


def inspect(
    table: TableLike,
    *,
    branch: str | None = None,
    output: str | PathLike[str] | None = None,
    queries: str | PathLike[str] | None = None,
    target_size: int | str | None = None,
    memory_limit: int | str | None = None,
    spill_dir: str | PathLike[str] | None = None,
    **settings: Unpack[Settings],
) -> results.Inspection:
    """Say whether a table needs compaction and what it would gain, or rank many tables.

    branch: A branch of an Iceberg table or, to read it, a tag [default: main]
    output: Where the versions of a plain Parquet folder are kept [default: TABLE_sinter, beside it]
    queries: Recommend an order for these queries: SQL statements, or Trino's query events as JSON lines
    target_size: The size of file to judge by [default: as for compact]
    memory_limit: The most memory to use [default: 3/4 of the cgroup's or the machine's]
    spill_dir: A local folder for what does not fit in memory [default: the system's temporary folder]
    """
    return run(results.Inspection, ["inspect"], table, keywords({"branch": branch, "output": output, "queries": queries, "target_size": target_size, "memory_limit": memory_limit, "spill_dir": spill_dir}, settings, Settings))


def check(
    table: TableLike,
    *,
    branch: str | None = None,
    output: str | PathLike[str] | None = None,
    stage: str | None = None,
    **settings: Unpack[Settings],
) -> results.AccessReport:
    """Try reading, writing and committing without changing the table, and say what is missing.

    branch: A branch of an Iceberg table or, to read it, a tag [default: main]
    output: Where the versions of a plain Parquet folder are kept [default: TABLE_sinter, beside it]
    stage: The stage whose credentials and needs are checked [default: compact]
    """
    return run(results.AccessReport, ["check"], table, keywords({"branch": branch, "output": output, "stage": stage}, settings, Settings))


def compact(
    table: TableLike,
    *,
    branch: str | None = None,
    output: str | PathLike[str] | None = None,
    detach: bool | None = None,
    spill_dir: str | PathLike[str] | None = None,
    where: str | None = None,
    target_size: int | str | None = None,
    min_file_size: int | str | None = None,
    max_file_size: int | str | None = None,
    min_input_files: int | None = None,
    delete_file_threshold: int | None = None,
    delete_ratio_threshold: float | str | None = None,
    max_group_size: int | str | None = None,
    rewrite_all: bool | None = None,
    repartition: bool | None = None,
    switch_locations: bool | None = None,
    max_bytes: int | str | None = None,
    cold_for: str | timedelta | None = None,
    recode_only: bool | None = None,
    trust_files: bool | None = None,
    commit_every: int | str | timedelta | None = None,
    as_folder: bool | None = None,
    rebuild: bool | None = None,
    drop_missing: bool | None = None,
    unique_key: bool | str | Sequence[str] | None = None,
    strategy: str | None = None,
    sort_by: str | Sequence[str] | None = None,
    zorder_by: str | Sequence[str] | None = None,
    cluster_by: str | Sequence[str] | None = None,
    sort_tasks: int | None = None,
    memory_limit: int | str | None = None,
    keep_going: bool | None = None,
    dry_run: bool | None = None,
    job_id: str | UUID | None = None,
    **settings: Unpack[Settings],
) -> results.Compaction:
    """Merge a table's small files and apply its deletes, in one commit.

    branch: A branch of an Iceberg table or, to read it, a tag [default: main]
    output: Where the versions of a plain Parquet folder are kept [default: TABLE_sinter, beside it]
    detach: Print the job's id and return, instead of following the job
    spill_dir: A local folder for what does not fit in memory [default: the system's temporary folder]
    where: Only files that may hold matching rows, such as \"ts >= '2025-01-01'\"
    target_size: The size of the new files [default: the policy's or the table's, or 512 MiB; 1 GiB in Delta and Hudi]
    min_file_size: Rewrite files smaller than this [default: 0.75 x target]
    max_file_size: Rewrite files larger than this [default: 1.8 x target]
    min_input_files: Merge a partition's small files from this many on, or once they exceed the target [default: 2; 5 in Iceberg]
    delete_file_threshold: Rewrite any file to which this many delete files apply
    delete_ratio_threshold: Rewrite any file with this share of its rows deleted [default: 0.3; 0.05 in Delta]
    max_group_size: The most input in one group [default: 4 x target; 64 x to sort or repartition]
    rewrite_all: Rewrite every file, whatever its size
    repartition: First move the Iceberg files of older partition specs to the current one
    switch_locations: Compact a plain Parquet table of a Hive Metastore or Glue, by moving its cold partitions to new folders
    max_bytes: Rewrite at most this much input, the smallest files first
    cold_for: Leave partitions alone that were written to within this time, such as 90m
    recode_only: Decode and encode every value, instead of copying, splicing or remapping pages
    trust_files: Where a whole file and the table's metadata disagree, rewrite what the file holds
    commit_every: Commit in batches: of this many groups, this much input (500GB), or this much time (15min)
    as_folder: Lay a plain Parquet version out as one complete Hive-style folder too
    rebuild: Publish a plain Parquet folder although consumed files were changed or removed, and lose no row
    drop_missing: With --rebuild, drop the rows that the folder no longer has
    unique_key: Count the rows whose key another has: these columns, or alone, Iceberg's identifier fields
    strategy: With binpack, keep the rows in the order of writing. With sort, sort every file that lacks the policy's or the table's order [default: keep that order in the files that are merged]
    sort_by: Sort by these columns, such as \"region, ts desc nulls last\"
    zorder_by: Cluster by all of these columns at once, along a Z-order curve
    cluster_by: Cluster by all of these columns at once, along a Hilbert curve, which skips more files
    sort_tasks: The most tasks that sort one group together [default: 8 in a cluster, and otherwise 1]
    memory_limit: The most memory to use [default: 3/4 of the cgroup's or the machine's]
    keep_going: When a group cannot be rewritten, commit the others instead of failing [default: on in a cluster]
    dry_run: Show what would be done, and change nothing
    job_id: A UUID for the job, which makes the command safe to repeat
    """
    return run(results.Compaction, ["compact"], table, keywords({"branch": branch, "output": output, "detach": detach, "spill_dir": spill_dir, "where": where, "target_size": target_size, "min_file_size": min_file_size, "max_file_size": max_file_size, "min_input_files": min_input_files, "delete_file_threshold": delete_file_threshold, "delete_ratio_threshold": delete_ratio_threshold, "max_group_size": max_group_size, "rewrite_all": rewrite_all, "repartition": repartition, "switch_locations": switch_locations, "max_bytes": max_bytes, "cold_for": cold_for, "recode_only": recode_only, "trust_files": trust_files, "commit_every": commit_every, "as_folder": as_folder, "rebuild": rebuild, "drop_missing": drop_missing, "unique_key": unique_key, "strategy": strategy, "sort_by": sort_by, "zorder_by": zorder_by, "cluster_by": cluster_by, "sort_tasks": sort_tasks, "memory_limit": memory_limit, "keep_going": keep_going, "dry_run": dry_run, "job_id": job_id}, settings, Settings))


def compact_deletes(
    table: TableLike,
    *,
    branch: str | None = None,
    output: str | PathLike[str] | None = None,
    detach: bool | None = None,
    spill_dir: str | PathLike[str] | None = None,
    where: str | None = None,
    cold_for: str | timedelta | None = None,
    memory_limit: int | str | None = None,
    keep_going: bool | None = None,
    dry_run: bool | None = None,
    job_id: str | UUID | None = None,
    **settings: Unpack[Settings],
) -> results.Compaction:
    """Convert an Iceberg table's equality deletes and merge its position deletes, and rewrite no data.

    branch: A branch of an Iceberg table or, to read it, a tag [default: main]
    output: Where the versions of a plain Parquet folder are kept [default: TABLE_sinter, beside it]
    detach: Print the job's id and return, instead of following the job
    spill_dir: A local folder for what does not fit in memory [default: the system's temporary folder]
    where: Only files that may hold matching rows, such as \"ts >= '2025-01-01'\"
    cold_for: Leave partitions alone that were written to within this time, such as 90m
    memory_limit: The most memory to use [default: 3/4 of the cgroup's or the machine's]
    keep_going: When a group cannot be rewritten, commit the others instead of failing [default: on in a cluster]
    dry_run: Show what would be done, and change nothing
    job_id: A UUID for the job, which makes the command safe to repeat
    """
    return run(results.Compaction, ["compact-deletes"], table, keywords({"branch": branch, "output": output, "detach": detach, "spill_dir": spill_dir, "where": where, "cold_for": cold_for, "memory_limit": memory_limit, "keep_going": keep_going, "dry_run": dry_run, "job_id": job_id}, settings, Settings))


def rewrite_manifests(
    table: TableLike,
    *,
    branch: str | None = None,
    output: str | PathLike[str] | None = None,
    detach: bool | None = None,
    spill_dir: str | PathLike[str] | None = None,
    memory_limit: int | str | None = None,
    dry_run: bool | None = None,
    job_id: str | UUID | None = None,
    **settings: Unpack[Settings],
) -> results.Maintenance:
    """Pack an Iceberg table's entries into few manifests, or write a Delta checkpoint.

    branch: A branch of an Iceberg table or, to read it, a tag [default: main]
    output: Where the versions of a plain Parquet folder are kept [default: TABLE_sinter, beside it]
    detach: Print the job's id and return, instead of following the job
    spill_dir: A local folder for what does not fit in memory [default: the system's temporary folder]
    memory_limit: The most memory to use [default: 3/4 of the cgroup's or the machine's]
    dry_run: Show what would be done, and change nothing
    job_id: A UUID for the job, which makes the command safe to repeat
    """
    return run(results.Maintenance, ["rewrite-manifests"], table, keywords({"branch": branch, "output": output, "detach": detach, "spill_dir": spill_dir, "memory_limit": memory_limit, "dry_run": dry_run, "job_id": job_id}, settings, Settings))


def analyze(
    table: TableLike,
    *,
    branch: str | None = None,
    output: str | PathLike[str] | None = None,
    detach: bool | None = None,
    spill_dir: str | PathLike[str] | None = None,
    memory_limit: int | str | None = None,
    dry_run: bool | None = None,
    job_id: str | UUID | None = None,
    **settings: Unpack[Settings],
) -> results.Maintenance:
    """Bring an Iceberg table's distinct counts and partition statistics up to date.

    branch: A branch of an Iceberg table or, to read it, a tag [default: main]
    output: Where the versions of a plain Parquet folder are kept [default: TABLE_sinter, beside it]
    detach: Print the job's id and return, instead of following the job
    spill_dir: A local folder for what does not fit in memory [default: the system's temporary folder]
    memory_limit: The most memory to use [default: 3/4 of the cgroup's or the machine's]
    dry_run: Show what would be done, and change nothing
    job_id: A UUID for the job, which makes the command safe to repeat
    """
    return run(results.Maintenance, ["analyze"], table, keywords({"branch": branch, "output": output, "detach": detach, "spill_dir": spill_dir, "memory_limit": memory_limit, "dry_run": dry_run, "job_id": job_id}, settings, Settings))


def expire(
    table: TableLike,
    *,
    branch: str | None = None,
    output: str | PathLike[str] | None = None,
    detach: bool | None = None,
    spill_dir: str | PathLike[str] | None = None,
    older_than: str | timedelta | date | None = None,
    allow_recent: bool | None = None,
    rollback_window: str | timedelta | None = None,
    release: str | Sequence[str] | None = None,
    retain_last: int | None = None,
    pin: int | str | Sequence[int | str] | None = None,
    delete_sources: bool | None = None,
    release_folders_before: int | None = None,
    memory_limit: int | str | None = None,
    dry_run: bool | None = None,
    job_id: str | UUID | None = None,
    **settings: Unpack[Settings],
) -> results.Maintenance:
    """Drop old snapshots, and delete the files that only they reach.

    branch: A branch of an Iceberg table or, to read it, a tag [default: main]
    output: Where the versions of a plain Parquet folder are kept [default: TABLE_sinter, beside it]
    detach: Print the job's id and return, instead of following the job
    spill_dir: A local folder for what does not fit in memory [default: the system's temporary folder]
    older_than: An age such as 7d, or a time such as 2025-01-31T12:00:00Z [default: the table's]
    allow_recent: Accept an age under 24 hours or inside the rollback window, which can break running queries and commits
    rollback_window: For how long compactions can be rolled back [default: 3d]
    release: Keep nothing more for these retired streaming writers, named as a dry run names them
    retain_last: Keep at least this many snapshots on each branch [default: the table's, or 1]
    pin: Keep these snapshots and all that follow them, for readers that lag
    delete_sources: Also delete a plain Parquet table's own files, once they have been merged for that long
    release_folders_before: Declare that every reader of a plain Parquet folder has moved on to folders/N or a later one, so that earlier complete folders may be deleted
    memory_limit: The most memory to use [default: 3/4 of the cgroup's or the machine's]
    dry_run: Show what would be done, and change nothing
    job_id: A UUID for the job, which makes the command safe to repeat
    """
    return run(results.Maintenance, ["expire"], table, keywords({"branch": branch, "output": output, "detach": detach, "spill_dir": spill_dir, "older_than": older_than, "allow_recent": allow_recent, "rollback_window": rollback_window, "release": release, "retain_last": retain_last, "pin": pin, "delete_sources": delete_sources, "release_folders_before": release_folders_before, "memory_limit": memory_limit, "dry_run": dry_run, "job_id": job_id}, settings, Settings))


def remove_orphans(
    table: TableLike,
    *,
    branch: str | None = None,
    output: str | PathLike[str] | None = None,
    detach: bool | None = None,
    spill_dir: str | PathLike[str] | None = None,
    older_than: str | timedelta | date | None = None,
    allow_recent: bool | None = None,
    rollback_window: str | timedelta | None = None,
    release: str | Sequence[str] | None = None,
    max_delete_share: float | str | None = None,
    memory_limit: int | str | None = None,
    dry_run: bool | None = None,
    job_id: str | UUID | None = None,
    **settings: Unpack[Settings],
) -> results.Maintenance:
    """Delete old files that no metadata reaches.

    branch: A branch of an Iceberg table or, to read it, a tag [default: main]
    output: Where the versions of a plain Parquet folder are kept [default: TABLE_sinter, beside it]
    detach: Print the job's id and return, instead of following the job
    spill_dir: A local folder for what does not fit in memory [default: the system's temporary folder]
    older_than: An age such as 7d, or a time such as 2025-01-31T12:00:00Z [default: the table's]
    allow_recent: Accept an age under 24 hours or inside the rollback window, which can break running queries and commits
    rollback_window: For how long compactions can be rolled back [default: 3d]
    release: Keep nothing more for these retired streaming writers, named as a dry run names them
    max_delete_share: Refuse if more than this share of the table's files would go [default: 0.5]
    memory_limit: The most memory to use [default: 3/4 of the cgroup's or the machine's]
    dry_run: Show what would be done, and change nothing
    job_id: A UUID for the job, which makes the command safe to repeat
    """
    return run(results.Maintenance, ["remove-orphans"], table, keywords({"branch": branch, "output": output, "detach": detach, "spill_dir": spill_dir, "older_than": older_than, "allow_recent": allow_recent, "rollback_window": rollback_window, "release": release, "max_delete_share": max_delete_share, "memory_limit": memory_limit, "dry_run": dry_run, "job_id": job_id}, settings, Settings))


def verify(
    table: TableLike,
    *,
    branch: str | None = None,
    output: str | PathLike[str] | None = None,
    detach: bool | None = None,
    spill_dir: str | PathLike[str] | None = None,
    deep: bool | None = None,
    where: str | None = None,
    memory_limit: int | str | None = None,
    job_id: str | UUID | None = None,
    **settings: Unpack[Settings],
) -> results.DamageReport:
    """Look for missing and damaged files, and change nothing.

    branch: A branch of an Iceberg table or, to read it, a tag [default: main]
    output: Where the versions of a plain Parquet folder are kept [default: TABLE_sinter, beside it]
    detach: Print the job's id and return, instead of following the job
    spill_dir: A local folder for what does not fit in memory [default: the system's temporary folder]
    deep: Also decode every page, and hold counts, bounds and partition values against the metadata
    where: Decode only the data files that may hold matching rows
    memory_limit: The most memory to use [default: 3/4 of the cgroup's or the machine's]
    job_id: A UUID for the job, which makes the command safe to repeat
    """
    return run(results.DamageReport, ["verify"], table, keywords({"branch": branch, "output": output, "detach": detach, "spill_dir": spill_dir, "deep": deep, "where": where, "memory_limit": memory_limit, "job_id": job_id}, settings, Settings))


def repair(
    table: TableLike,
    *,
    branch: str | None = None,
    output: str | PathLike[str] | None = None,
    detach: bool | None = None,
    spill_dir: str | PathLike[str] | None = None,
    where: str | None = None,
    trust_files: bool | None = None,
    drop_missing: bool | None = None,
    memory_limit: int | str | None = None,
    dry_run: bool | None = None,
    job_id: str | UUID | None = None,
    **settings: Unpack[Settings],
) -> results.DamageReport:
    """Restore damaged files and correct the metadata of an Iceberg or Delta table, in one commit.

    branch: A branch of an Iceberg table or, to read it, a tag [default: main]
    output: Where the versions of a plain Parquet folder are kept [default: TABLE_sinter, beside it]
    detach: Print the job's id and return, instead of following the job
    spill_dir: A local folder for what does not fit in memory [default: the system's temporary folder]
    where: Of the files that look sound, decode only those that may hold matching rows
    trust_files: Take a sound file that seems to have been replaced for the right one
    drop_missing: Also give up the rows that cannot be restored, and keep a damaged file's sound row groups
    memory_limit: The most memory to use [default: 3/4 of the cgroup's or the machine's]
    dry_run: Show what would be done, and change nothing
    job_id: A UUID for the job, which makes the command safe to repeat
    """
    return run(results.DamageReport, ["repair"], table, keywords({"branch": branch, "output": output, "detach": detach, "spill_dir": spill_dir, "where": where, "trust_files": trust_files, "drop_missing": drop_missing, "memory_limit": memory_limit, "dry_run": dry_run, "job_id": job_id}, settings, Settings))


def expire_data(
    table: TableLike,
    *,
    branch: str | None = None,
    output: str | PathLike[str] | None = None,
    detach: bool | None = None,
    spill_dir: str | PathLike[str] | None = None,
    column: str | None = None,
    format: str | None = None,
    timezone: str | None = None,
    older_than: str | timedelta | date | None = None,
    max_delete_share: float | str | None = None,
    memory_limit: int | str | None = None,
    dry_run: bool | None = None,
    job_id: str | UUID | None = None,
    **settings: Unpack[Settings],
) -> results.DataExpiry:
    """Drop the rows that are older than an age.

    branch: A branch of an Iceberg table or, to read it, a tag [default: main]
    output: Where the versions of a plain Parquet folder are kept [default: TABLE_sinter, beside it]
    detach: Print the job's id and return, instead of following the job
    spill_dir: A local folder for what does not fit in memory [default: the system's temporary folder]
    column: The column that says how old a row is [default: the policy's]
    format: How a text or integer column holds its times: iso, epoch-seconds, epoch-millis, epoch-micros, epoch-nanos, or a pattern such as yyyy-MM-dd
    timezone: The zone of dates and of times that have none, such as Europe/Paris or +05:30 [default: UTC]
    older_than: An age such as 90d, or a time such as 2025-01-31 [default: the policy's]
    max_delete_share: Refuse if more than this share of the table's rows would go [default: 0.5]
    memory_limit: The most memory to use [default: 3/4 of the cgroup's or the machine's]
    dry_run: Show what would be done, and change nothing
    job_id: A UUID for the job, which makes the command safe to repeat
    """
    return run(results.DataExpiry, ["expire-data"], table, keywords({"branch": branch, "output": output, "detach": detach, "spill_dir": spill_dir, "column": column, "format": format, "timezone": timezone, "older_than": older_than, "max_delete_share": max_delete_share, "memory_limit": memory_limit, "dry_run": dry_run, "job_id": job_id}, settings, Settings))


def purge(
    table: TableLike,
    *,
    branch: str | None = None,
    output: str | PathLike[str] | None = None,
    detach: bool | None = None,
    spill_dir: str | PathLike[str] | None = None,
    older_than: str | timedelta | date | None = None,
    orphans_older_than: str | timedelta | None = None,
    allow_recent: bool | None = None,
    rollback_window: str | timedelta | None = None,
    release: str | Sequence[str] | None = None,
    retain_last: int | None = None,
    pin: int | str | Sequence[int | str] | None = None,
    max_delete_share: float | str | None = None,
    versions_kept_for: str | timedelta | None = None,
    memory_limit: int | str | None = None,
    dry_run: bool | None = None,
    job_id: str | UUID | None = None,
    **settings: Unpack[Settings],
) -> results.Maintenance:
    """Make deleted rows leave storage, and write a receipt.

    branch: A branch of an Iceberg table or, to read it, a tag [default: main]
    output: Where the versions of a plain Parquet folder are kept [default: TABLE_sinter, beside it]
    detach: Print the job's id and return, instead of following the job
    spill_dir: A local folder for what does not fit in memory [default: the system's temporary folder]
    older_than: An age such as 7d, or a time such as 2025-01-31T12:00:00Z [default: the table's]
    orphans_older_than: The age from which orphans are removed. A short one can delete the files of a write that is under way [default: the policy's, or at least 3d]
    allow_recent: Accept an age under 24 hours or inside the rollback window, which can break running queries and commits
    rollback_window: For how long compactions can be rolled back [default: 3d]
    release: Keep nothing more for these retired streaming writers, named as a dry run names them
    retain_last: Keep at least this many snapshots on each branch [default: the table's, or 1]
    pin: Keep these snapshots and all that follow them, for readers that lag
    max_delete_share: Refuse if more than this share of the table's files would go [default: 0.5]
    versions_kept_for: Declare that the bucket removes the old versions of a deleted file within this time
    memory_limit: The most memory to use [default: 3/4 of the cgroup's or the machine's]
    dry_run: Show what would be done, and change nothing
    job_id: A UUID for the job, which makes the command safe to repeat
    """
    return run(results.Maintenance, ["purge"], table, keywords({"branch": branch, "output": output, "detach": detach, "spill_dir": spill_dir, "older_than": older_than, "orphans_older_than": orphans_older_than, "allow_recent": allow_recent, "rollback_window": rollback_window, "release": release, "retain_last": retain_last, "pin": pin, "max_delete_share": max_delete_share, "versions_kept_for": versions_kept_for, "memory_limit": memory_limit, "dry_run": dry_run, "job_id": job_id}, settings, Settings))


def rollback(
    table: TableLike,
    *,
    branch: str | None = None,
    output: str | PathLike[str] | None = None,
    detach: bool | None = None,
    spill_dir: str | PathLike[str] | None = None,
    job: str | None = None,
    memory_limit: int | str | None = None,
    dry_run: bool | None = None,
    job_id: str | UUID | None = None,
    **settings: Unpack[Settings],
) -> results.Maintenance:
    """Undo a compaction, a repair or an expiry of data, keep later writes, and pause the table's policy.

    branch: A branch of an Iceberg table or, to read it, a tag [default: main]
    output: Where the versions of a plain Parquet folder are kept [default: TABLE_sinter, beside it]
    detach: Print the job's id and return, instead of following the job
    spill_dir: A local folder for what does not fit in memory [default: the system's temporary folder]
    job: The job to undo: its id, or the first 8 characters or more [default: the last compaction]
    memory_limit: The most memory to use [default: 3/4 of the cgroup's or the machine's]
    dry_run: Show what would be done, and change nothing
    job_id: A UUID for the job, which makes the command safe to repeat
    """
    return run(results.Maintenance, ["rollback"], table, keywords({"branch": branch, "output": output, "detach": detach, "spill_dir": spill_dir, "job": job, "memory_limit": memory_limit, "dry_run": dry_run, "job_id": job_id}, settings, Settings))


def maintain(
    table: TableLike,
    *,
    branch: str | None = None,
    output: str | PathLike[str] | None = None,
    detach: bool | None = None,
    spill_dir: str | PathLike[str] | None = None,
    where: str | None = None,
    target_size: int | str | None = None,
    min_file_size: int | str | None = None,
    max_file_size: int | str | None = None,
    min_input_files: int | None = None,
    delete_file_threshold: int | None = None,
    delete_ratio_threshold: float | str | None = None,
    max_group_size: int | str | None = None,
    rewrite_all: bool | None = None,
    repartition: bool | None = None,
    switch_locations: bool | None = None,
    max_bytes: int | str | None = None,
    cold_for: str | timedelta | None = None,
    recode_only: bool | None = None,
    trust_files: bool | None = None,
    commit_every: int | str | timedelta | None = None,
    as_folder: bool | None = None,
    rebuild: bool | None = None,
    drop_missing: bool | None = None,
    unique_key: bool | str | Sequence[str] | None = None,
    strategy: str | None = None,
    sort_by: str | Sequence[str] | None = None,
    zorder_by: str | Sequence[str] | None = None,
    cluster_by: str | Sequence[str] | None = None,
    sort_tasks: int | None = None,
    expire: bool | None = None,
    remove_orphans: bool | None = None,
    allow_recent: bool | None = None,
    memory_limit: int | str | None = None,
    keep_going: bool | None = None,
    dry_run: bool | None = None,
    job_id: str | UUID | None = None,
    **settings: Unpack[Settings],
) -> results.AllStages:
    """Compact data and deletes, rewrite manifests and, where switched on, expire, remove orphans and analyze.

    branch: A branch of an Iceberg table or, to read it, a tag [default: main]
    output: Where the versions of a plain Parquet folder are kept [default: TABLE_sinter, beside it]
    detach: Print the job's id and return, instead of following the job
    spill_dir: A local folder for what does not fit in memory [default: the system's temporary folder]
    where: Only files that may hold matching rows, such as \"ts >= '2025-01-01'\"
    target_size: The size of the new files [default: the policy's or the table's, or 512 MiB; 1 GiB in Delta and Hudi]
    min_file_size: Rewrite files smaller than this [default: 0.75 x target]
    max_file_size: Rewrite files larger than this [default: 1.8 x target]
    min_input_files: Merge a partition's small files from this many on, or once they exceed the target [default: 2; 5 in Iceberg]
    delete_file_threshold: Rewrite any file to which this many delete files apply
    delete_ratio_threshold: Rewrite any file with this share of its rows deleted [default: 0.3; 0.05 in Delta]
    max_group_size: The most input in one group [default: 4 x target; 64 x to sort or repartition]
    rewrite_all: Rewrite every file, whatever its size
    repartition: First move the Iceberg files of older partition specs to the current one
    switch_locations: Compact a plain Parquet table of a Hive Metastore or Glue, by moving its cold partitions to new folders
    max_bytes: Rewrite at most this much input, the smallest files first
    cold_for: Leave partitions alone that were written to within this time, such as 90m
    recode_only: Decode and encode every value, instead of copying, splicing or remapping pages
    trust_files: Where a whole file and the table's metadata disagree, rewrite what the file holds
    commit_every: Commit in batches: of this many groups, this much input (500GB), or this much time (15min)
    as_folder: Lay a plain Parquet version out as one complete Hive-style folder too
    rebuild: Publish a plain Parquet folder although consumed files were changed or removed, and lose no row
    drop_missing: With --rebuild, drop the rows that the folder no longer has
    unique_key: Count the rows whose key another has: these columns, or alone, Iceberg's identifier fields
    strategy: With binpack, keep the rows in the order of writing. With sort, sort every file that lacks the policy's or the table's order [default: keep that order in the files that are merged]
    sort_by: Sort by these columns, such as \"region, ts desc nulls last\"
    zorder_by: Cluster by all of these columns at once, along a Z-order curve
    cluster_by: Cluster by all of these columns at once, along a Hilbert curve, which skips more files
    sort_tasks: The most tasks that sort one group together [default: 8 in a cluster, and otherwise 1]
    expire: Expire snapshots, even if the table's policy settings do not switch that on
    remove_orphans: Remove orphans, even if the table's policy settings do not switch that on
    allow_recent: Accept an age under 24 hours or inside the rollback window, which can break running queries and commits
    memory_limit: The most memory to use [default: 3/4 of the cgroup's or the machine's]
    keep_going: When a group cannot be rewritten, commit the others instead of failing [default: on in a cluster]
    dry_run: Show what would be done, and change nothing
    job_id: A UUID for the job, which makes the command safe to repeat
    """
    return run(results.AllStages, ["maintain"], table, keywords({"branch": branch, "output": output, "detach": detach, "spill_dir": spill_dir, "where": where, "target_size": target_size, "min_file_size": min_file_size, "max_file_size": max_file_size, "min_input_files": min_input_files, "delete_file_threshold": delete_file_threshold, "delete_ratio_threshold": delete_ratio_threshold, "max_group_size": max_group_size, "rewrite_all": rewrite_all, "repartition": repartition, "switch_locations": switch_locations, "max_bytes": max_bytes, "cold_for": cold_for, "recode_only": recode_only, "trust_files": trust_files, "commit_every": commit_every, "as_folder": as_folder, "rebuild": rebuild, "drop_missing": drop_missing, "unique_key": unique_key, "strategy": strategy, "sort_by": sort_by, "zorder_by": zorder_by, "cluster_by": cluster_by, "sort_tasks": sort_tasks, "expire": expire, "remove_orphans": remove_orphans, "allow_recent": allow_recent, "memory_limit": memory_limit, "keep_going": keep_going, "dry_run": dry_run, "job_id": job_id}, settings, Settings))


def files(
    table: TableLike,
    *,
    branch: str | None = None,
    output: str | PathLike[str] | None = None,
    **settings: Unpack[Settings],
) -> results.FileList:
    """Print a table's live data files, one path a line.

    branch: A branch of an Iceberg table or, to read it, a tag [default: main]
    output: Where the versions of a plain Parquet folder are kept [default: TABLE_sinter, beside it]
    """
    return run(results.FileList, ["files"], table, keywords({"branch": branch, "output": output}, settings, Settings))


def jobs_list(
    **settings: Unpack[Settings],
) -> results.Jobs:
    """List the jobs that the cluster remembers, newest first.
    """
    return run(results.Jobs, ["jobs", "list"], None, keywords({}, settings, Settings))


def jobs_show(
    id: str,
    **settings: Unpack[Settings],
) -> results.Job:
    """Show one job with its running attempts.
    """
    return run(results.Job, ["jobs", "show"], id, keywords({}, settings, Settings))


def jobs_cancel(
    id: str,
    **settings: Unpack[Settings],
) -> results.Job:
    """Stop a job, and wait until its files are removed.
    """
    return run(results.Job, ["jobs", "cancel"], id, keywords({}, settings, Settings))


def tables_list(
    **settings: Unpack[Settings],
) -> results.Tables:
    """List the tables that policies watch, each with its state.
    """
    return run(results.Tables, ["tables", "list"], None, keywords({}, settings, Settings))


def tables_show(
    table: TableLike,
    **settings: Unpack[Settings],
) -> results.TableStatus:
    """Show why each partition of a table is or is not being compacted.
    """
    return run(results.TableStatus, ["tables", "show"], table, keywords({}, settings, Settings))


def pause(
    table: TableLike | None = None,
    **settings: Unpack[Settings],
) -> results.TableStatus:
    """Stop a cluster's commits to one table or to all, and wait for any that is under way.
    """
    return run(results.TableStatus, ["pause"], table, keywords({}, settings, Settings))


def resume(
    table: TableLike | None = None,
    **settings: Unpack[Settings],
) -> results.TableStatus:
    """End a pause, and restart a table that Sinter has stopped after a failure or a rollback.
    """
    return run(results.TableStatus, ["resume"], table, keywords({}, settings, Settings))


def workers_list(
    **settings: Unpack[Settings],
) -> results.Workers:
    """List the leader's workers.
    """
    return run(results.Workers, ["workers", "list"], None, keywords({}, settings, Settings))


def workers_drain(
    workers: str | Sequence[str],
    *,
    now: bool | None = None,
    **settings: Unpack[Settings],
) -> results.Workers:
    """Have workers finish their tasks and exit, and wait until they have gone.

    now: Hand the tasks back instead of finishing them
    """
    return run(results.Workers, ["workers", "drain"], workers, keywords({"now": now}, settings, Settings))
