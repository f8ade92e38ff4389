"""The types of what the functions return. A dry run and a pattern give other keys, as with `--json`."""

# scripts/generate writes this file from the Rust code.

from __future__ import annotations

from typing import Any

from sinter_lake._document import Document as Document


class Job(Document):
    """A job of a cluster."""

    job: str
    table: str
    argument: str | None
    """The table's name as commands take it."""
    stage: str
    state: str
    requested_by: str
    cancelled_by: str | None
    paused_by: str | None
    submitted_at: str
    ended_at: str | None
    """This is null until the job has ended."""
    progress: Progress
    attempts: int
    commits: list[str]
    given_up: list[GivenUp]
    error: str | None
    exit_code: int | None
    """The code with which the job's command would exit. This is null until the job has ended."""
    savings: Savings
    result: JobResult | None
    """This is set once the job has succeeded."""
    running: list[Attempt]
    groups: list[GroupStatus]
    proof: Proof


class Progress(Document):
    groups_waiting: int
    groups_running: int
    groups_done: int
    bytes_done: int
    bytes_total: int


class GivenUp(Document):
    """A group that will not be committed."""

    partition: str
    reason: str
    """The group's last failure or conflict."""


class Savings(Document):
    """What some jobs have achieved."""

    jobs: int
    """The jobs that changed a table or freed storage."""
    files_removed: int
    """How many fewer data and delete files a scan must open. A rollback or a split makes this negative."""
    bytes_rewritten: int
    """The size of the files that were read and written again."""
    bytes_freed: int
    """The size of the files that were deleted from storage."""
    rows_dropped: int
    """The rows that `expire-data` and `repair` took out of tables."""


class Compaction(Document):
    """What a compaction has done."""

    table: str
    job: str
    outcome: str
    """This is `committed` or `nothing-to-do`."""
    snapshot_before: str | None
    """The parent of the job's first commit."""
    snapshot_after: str | None
    """The job's last commit."""
    commits: list[str]
    """The job's snapshots, oldest first."""
    before: Totals
    """The files of the whole branch when the job was planned."""
    after: Totals
    """The files of the whole branch after the job's last commit."""
    groups: GroupCounts
    given_up: list[GivenUp]
    attempts: int
    """The tasks that were handed to workers, including retries and merges of undersized outputs."""
    rows: Rows
    duplicate_keys: int | None
    """This is null without `unique-key`."""
    bytes_by_way: BytesByWay
    skipped: list[Skipped]
    """The files that were left alone for another reason than their size."""
    kept_apart: list[Skipped]
    """The files that can be merged with only some others of their partition."""
    new_files: int
    """The files of a plain folder that no version had yet."""
    clustering: list[KeyOverlap]
    """The overlap of each key, if the job sorts."""
    published: dict[str, str]
    """Where readers find a new version of a plain folder."""
    rollback: Rollback | None
    seconds: float


class Totals(Document):
    """Counts of live files."""

    data_files: int
    data_bytes: int
    delete_files: int
    """The number of delete files, including deletion vectors."""


class GroupCounts(Document):
    planned: int
    committed: int
    replanned: int


class Rows(Document):
    read: int
    """The rows in the inputs."""
    deleted: int
    """The rows of the inputs that deletes removed."""
    written: int
    """The rows that were read back from the outputs."""


class BytesByWay(Document):
    """The bytes of the output pages, by the way in which they were made."""

    copied: int
    spliced: int
    recoded: int
    remapped: int


class Skipped(Document):
    """Files that were left alone for one reason."""

    reason: str
    files: int
    bytes: int
    example: str
    """The path of one of the files."""


class KeyOverlap(Document):
    """How well the files of a partition are clustered by one key. With several partitions, each figure is their mean, weighted by size."""

    key: str
    overlap: float
    """The share of the rows whose key lies within the bounds of more than one file."""
    files_per_lookup: float
    """How many files a lookup of one value reads now, and about how many it would read after a compaction."""
    files_per_lookup_after: float


class Rollback(Document):
    """How to undo a job."""

    command: str
    until: str
    """The time until which the command works."""


class CompactionPlan(Document):
    """What a compaction would do."""

    table: str
    outcome: str
    """This is always `dry-run`."""
    snapshot_before: str | None
    before: Totals
    plan: list[GroupFacts]
    """The groups that would be rewritten."""
    matches_nothing: bool
    """Whether `where` matches no file."""
    skipped: list[Skipped]
    """The files that were left alone for another reason than their size."""
    kept_apart: list[Skipped]
    """The files that can be merged with only some others of their partition."""
    new_files: int
    """The files of a plain folder that no version had yet."""
    clustering: list[KeyOverlap]
    """The overlap of each key, if the job sorts."""
    settings: list[SettingFacts]
    """Each setting, with the place where it was given."""


class GroupFacts(Document):
    partition: str
    data_files: int
    data_bytes: int
    delete_files: int
    rows: int


class SettingFacts(Document):
    name: str
    value: str
    source: str


class Maintenance(Document):
    """What `expire`, `remove-orphans`, `purge`, `rewrite-manifests`, `analyze` or `rollback` has done, or would do."""

    table: str
    job: str | None
    """This is null in a dry run."""
    stage: str
    outcome: str
    """This is `done`, `nothing-to-do` or `dry-run`."""
    snapshot_before: str | None
    snapshot_after: str | None
    """The snapshot that the stage added, if it added one."""
    cutoff: str | None
    """The time before which things may be deleted."""
    expired_snapshots: int
    removed_refs: list[str]
    """The branches and tags that were removed."""
    holds: list[Hold]
    deleted: Deleted
    files: list[DeadFile]
    """In a dry run, the files that would be deleted."""
    spared: list[Skipped]
    """The unused files that were kept all the same."""
    record: str | None
    """The file that lists what was deleted."""
    warnings: list[str]
    """The checks that could not be made."""
    refusal: str | None
    """In a dry run, why the real run would refuse."""
    manifests: ManifestCounts
    checkpoint: str | None
    """The path of a checkpoint that was written."""
    analysis: Analysis | None
    rolled_back: str | None
    """The job that a rollback undid."""
    files_restored: int
    files_removed: int
    seconds: float | None
    receipt: Receipt | None
    rewrite: PurgeRewrite | None
    plan: list[GroupFacts] | None
    """The groups that a purge would rewrite."""


class Hold(Document):
    """Something that keeps snapshots from expiring."""

    reason: str
    snapshot: str
    snapshots: int
    """How many of the snapshots that it keeps are otherwise due."""
    writer: str | None
    """The name under which a streaming writer can be released."""


class Deleted(Document):
    files: int
    bytes: int
    by_kind: dict[str, Amount]


class Amount(Document):
    files: int
    bytes: int


class DeadFile(Document):
    path: str
    size: int
    kind: str


class ManifestCounts(Document):
    before: int
    after: int


class Analysis(Document):
    """The statistics that `analyze` wrote."""

    columns: int
    """How many columns got a distinct count. It is zero if the counts were up to date."""
    read: Amount | None
    """The data files that were read for the counts."""
    is_incremental: bool
    """Whether the counts extend those of an earlier snapshot."""
    partitions: int
    """How many partitions got statistics. It is zero if those were up to date."""


class Receipt(Document):
    """What a purge has erased."""

    is_complete: bool
    """Whether nothing holds a deleted row any longer."""
    erased_before: str | None
    """Every row that was deleted before this time has left storage."""
    held_by: list[Holder]
    path: str | None
    """Where the receipt is stored. This is null in a dry run."""


class Holder(Document):
    """Something that still holds deleted rows."""

    reason: str
    until: str | None
    """This is null if only a person can end it."""


class PurgeRewrite(Document):
    """What the workers of a purge did."""

    commits: list[str]
    groups: int
    given_up: list[GivenUp]


class DamageReport(Document):
    """What `verify` or `repair` has found, and what a repair has mended."""

    table: str
    job: str
    stage: str
    outcome: str
    verdict: str
    """This is `damaged` while damage remains, and otherwise `sound`."""
    snapshot_before: str | None
    checked: Amount
    """The live files whose existence and size were checked."""
    decoded: Amount
    skipped: list[Skipped]
    """The files that could not be decoded although they may be sound."""
    damaged_files: int
    findings: list[Finding]
    """A cluster lists only the first 1,000."""
    seconds: float
    mended_files: int
    rows_lost: int
    rows_lost_is_exact: bool
    commits: list[str]
    given_up: list[GivenUp]
    rollback: Rollback | None


class Finding(Document):
    """A damaged file."""

    path: str
    kind: str
    """This is `data` or `delete`."""
    damage: str
    detail: str
    rows: int | None
    """The rows at stake, if the metadata tells."""
    mend: str | None
    """What `repair` can do about it."""
    remedy: str
    mended: bool


class DataExpiry(Document):
    """What `expire-data` has done, or would do."""

    table: str
    job: str | None
    """This is null in a dry run."""
    stage: str
    outcome: str
    snapshot_before: str | None
    column: str
    cutoff: str
    table_rows: int
    """The table's live rows."""
    expired: FileRows
    """The files that the metadata shows to be too old."""
    undecided: FileRows
    """The files that must be read to tell."""
    refusal: str | None
    """In a dry run, why the real run would refuse."""
    dropped: FileRows
    dropped_is_exact: bool
    """This is false if equality deletes may have removed some of the dropped rows already."""
    split_files: int
    unfinished: str | None
    """Why some old rows remain."""
    commits: list[str]
    rollback: Rollback | None
    seconds: float | None


class FileRows(Document):
    files: int
    bytes: int
    rows: int


class StageOff(Document):
    """A stage of `maintain` that the table's settings switch off."""

    table: str
    stage: str
    outcome: str
    """This is always `off`."""


class Attempt(Document):
    attempt: str
    group: int
    partition: str
    worker: str
    seconds: float
    bytes_done: int
    bytes_total: int


class GroupStatus(Document):
    group: int
    partition: str
    state: str
    """The state is `waiting`, `running`, `proved`, `committed` or `dropped`."""
    input: Amount | None
    output: Amount | None
    """These three are set once the group is proved."""
    rows: Rows | None
    worker: str | None
    failed_on: list[str]
    """The worker of each attempt that failed, and the last cause."""
    failure: str | None


class Proof(Document):
    rows: Rows
    failure: str | None
    """The first proof that failed, even if another attempt made up for it."""


class Jobs(Document):
    jobs: list[Job]
    """The newest job comes first."""


class Tables(Document):
    """The tables that policies watch."""

    tables: list[TableSummary]
    paused_by: str | None
    """Who has paused all tables."""
    config_error: str | None
    """Why the config file is refused."""
    unmatched_patterns: list[str]
    """The config's patterns that match no table."""


class TableSummary(Document):
    """The keys of `TableStatus` that a list has."""

    table: str
    argument: str
    mode: str
    state: str
    reason: str
    totals: Totals | None
    backlog_files: int
    backlog_bytes: int
    backlog_ms: int
    plan_ms: int
    job: str | None
    paused_by: str | None
    other_compactor: str | None
    duplicate_keys: int | None
    breaker: Breaker | None
    successes: int
    trend: list[TrendPoint]
    target_size: int


class Breaker(Document):
    """A tripped circuit breaker, which keeps policies from starting jobs on a table."""

    reason: str
    at_ms: int
    until_ms: int | None
    """This is unset if the breaker stays open until an operator resumes the table."""


class TrendPoint(Document):
    """The number of data and delete files that a table had from this time on."""

    at_ms: int
    files: int


class TableStatus(Document):
    table: str
    mode: str
    state: str
    reason: str
    totals: Totals | None
    """The totals when the policy last read the table."""
    backlog_files: int
    """The files and bytes that are due for work, and how long the oldest due partition has waited."""
    backlog_bytes: int
    backlog_ms: int
    plan_ms: int
    """How long it takes to read all of the table's metadata."""
    job: str | None
    paused_by: str | None
    other_compactor: str | None
    duplicate_keys: int | None
    breaker: Breaker | None
    successes: int
    partitions: list[PartitionStatus]
    settings: list[SettingFacts]
    skipped: list[Skipped]
    stages: list[StageStatus]
    argument: str
    """The table's name as commands take it."""
    trend: list[TrendPoint]
    """The oldest point comes first. A new leader starts with an empty trend."""
    sizes: list[SizeBand]
    target_size: int
    clustering: list[KeyOverlap]


class PartitionStatus(Document):
    partition: str
    is_hot: bool
    data_files: int
    data_bytes: int
    small_files: int
    delete_files: int
    due: str | None
    """The stage that the partition needs."""
    reason: str


class StageStatus(Document):
    stage: str
    is_on: bool
    is_due: bool
    last_ms: int | None
    """When the stage's last job ended, and its error if it failed."""
    error: str | None


class SizeBand(Document):
    """The data files whose size is at least `from_bytes`, and under that of the next band."""

    from_bytes: int
    files: int
    bytes: int


class Workers(Document):
    leader: Leader
    workers: list[Worker]


class Leader(Document):
    name: str
    epoch: int


class Worker(Document):
    id: str
    name: str
    version: str
    slots: int
    running: int
    state: str
    """This is `active` or `draining`."""
    last_seen_seconds: float


class Ranking(Document):
    tables: list[Inspection]
    """The tables that gain most for what they cost to rewrite come first."""
    totals: RankingTotals


class Inspection(Document):
    table: str
    error: str | None
    """In a ranking, the reason why this table cannot be read. The fields below are then unset."""
    format: str
    totals: Totals | None
    rows: int
    """The rows in the data files, including deleted rows."""
    deleted_rows: int
    """The rows that are deleted by deletion vectors and by position deletes that belong to one data file."""
    equality_delete_files: int
    sizes: list[SizeBand]
    partitions: PartitionSpread | None
    history: HistoryFacts | None
    plan_ms: int
    causes: list[Cause]
    """The causes of the table's problems, the likeliest first. A healthy table has none."""
    advice: Advice | None
    """This is unset if nothing is worth doing."""
    warnings: list[str]
    skipped: list[Skipped]
    clustering: list[KeyOverlap]
    """There is one entry for each key of the table's order that has bounds."""
    queries: QueryAdvice | None
    """This is set if the request has queries."""
    logs: LogFacts | None
    """This is set if the table has log files that could be merged into base files."""
    query_files: float
    """The data and delete files that a query of one partition opens. Partitions are weighted by their size."""
    overlap: OverlapPicture | None
    """This is set if the table has an order whose first key has bounds."""


class PartitionSpread(Document):
    count: int
    hot: int
    """The number of partitions that were written to within `hot_for_ms`."""
    hot_for_ms: int
    median_files: int
    median_bytes: int
    worst: list[PartitionFacts]
    """The partitions with the most files."""


class PartitionFacts(Document):
    partition: str
    is_hot: bool
    data_files: int
    data_bytes: int
    small_files: int
    delete_files: int


class HistoryFacts(Document):
    snapshots: int
    oldest_ms: int | None
    manifests: int
    """The number of Iceberg's manifests, or of Delta's commits since the last checkpoint."""
    retained: Amount | None
    """The files that only old snapshots refer to."""
    recent_commits: int
    """The number of the writers' latest commits from which the next three fields are computed."""
    commits_per_hour: float | None
    last_write_ms: int | None
    concurrent_writers: int
    folders: int
    """The number of a plain Parquet table's complete folders, and the storage that they take in addition to the outputs."""
    folder_bytes: int


class Cause(Document):
    cause: str
    evidence: str
    remedy: str


class Advice(Document):
    commands: list[str]
    """The commands to run, in this order. There are none while Sinter cannot commit to the table."""
    partitions: list[str]
    """The partitions that would be rewritten, the worst first."""
    target_size: int
    target_source: str
    rewritten: Amount | None
    expected: Amount | None
    """The data files that the table would have afterwards."""
    held_until_expiry_bytes: int
    risks: list[str]
    way_back: str | None
    """How to undo the commands, if they can be undone."""
    query_files: float
    """The files that a query of one partition would open afterwards."""
    min_input_files: int | None
    """The `--min-input-files` of the compaction, if a policy sets it."""


class QueryAdvice(Document):
    """What some queries scan. A query scans the bytes of each data file that its filter does not rule out."""

    statements: int
    unparsed: int
    scans: int
    bytes_now: int
    bytes_unfiltered: int
    """What they would scan if no file were ruled out."""
    orders: list[OrderEstimate]
    """The best orders that were tried, the recommended one first."""
    command: str | None
    """The command that applies the first order. It is unset if that would save less than a tenth."""
    rewritten: Amount | None
    """The files that the command would rewrite."""


class OrderEstimate(Document):
    option: str
    """The flag of `compact` that gives the order: `sort-by` or `cluster-by`."""
    columns: list[str]
    bytes: int
    """What the queries are predicted to scan."""


class LogFacts(Document):
    slices: int
    """The number of file slices that have log files."""
    files: int
    bytes: int
    most_in_a_slice: int
    oldest_ms: int


class OverlapPicture(Document):
    """Where the files of the partition with the most files lie along the first key of the order."""

    partition: str
    key: str
    files: int
    """The number of the partition's files. If there are many, `ranges` is an even sample of them."""
    ranges: list[FileRange]


class FileRange(Document):
    """A file's bounds as shares of the partition's rows, from 0 to 1. It holds no row value."""

    start: float
    end: float


class RankingTotals(Document):
    data_files: int
    data_files_after: int
    """The data files that would be left if all advice were followed."""
    delete_files: int
    data_bytes: int
    bytes_to_rewrite: int
    bytes_to_free: int
    """The storage that only old snapshots hold."""


class AccessReport(Document):
    """Whether Sinter has the permissions that it needs on a table."""

    table: str
    ok: bool
    checks: list[AccessCheck]


class AccessCheck(Document):
    name: str
    result: str
    """The result is `ok`, `failed`, `warning` or `not-tried`."""
    detail: str
    remedy: str | None


class FileList(Document):
    """The paths of a table's live data files."""

    files: list[str]


class AllStages(Document):
    """What `maintain` has done."""

    table: str
    outcome: str
    """This is `done`, `dry-run` or `failed`."""
    stages: list[Any]
    """Each stage's own document, with its `stage`."""


class PatternResult(Document):
    """What a command has done on the tables that a pattern matches."""

    pattern: str
    outcome: str
    """This is `done`, `dry-run`, `partial` or `failed`."""
    tables: list[Any]
    """Each table's own document. That of a failure also has its `table`."""
    totals: LakeTotals


class LakeTotals(Document):
    """What some jobs have achieved."""

    tables: int
    failed: int
    """The tables on which the command failed or found damage."""
    partial: int
    """The tables on which some work remains."""
    not_tried: int
    """The tables that were left out after an interrupt."""
    jobs: int
    """The jobs that changed a table or freed storage."""
    files_removed: int
    """How many fewer data and delete files a scan must open. A rollback or a split makes this negative."""
    bytes_rewritten: int
    """The size of the files that were read and written again."""
    bytes_freed: int
    """The size of the files that were deleted from storage."""
    rows_dropped: int
    """The rows that `expire-data` and `repair` took out of tables."""


JobResult = Compaction | CompactionPlan | Maintenance | DamageReport | DataExpiry | StageOff
