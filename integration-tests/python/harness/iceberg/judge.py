"""Compacts a file-system table, and checks all that must hold after any compaction."""

from collections.abc import Sequence
from dataclasses import dataclass

from harness.engines.spark import digest
from harness.iceberg.audit import audit, stored_bytes
from harness.iceberg.table import Entry, Json, Table
from harness.rows import Rows, arrow_digest, arrow_rows, duckdb_table, empty_as_null, in_order
from harness.sinter import Report, Sinter, listing

# With these, a second run has work to do by design.
REPEATING_FLAGS = {"--max-bytes", "--rewrite-all"}
LINEAGE = "*, _row_id, _last_updated_sequence_number"


@dataclass
class Compaction:
    report: Report
    snapshot: Json
    before: list[Entry]
    after: list[Entry]

    @property
    def outputs(self) -> list[Entry]:
        return difference(self.after, self.before)

    @property
    def removed(self) -> list[Entry]:
        return difference(self.before, self.after)

    @property
    def inputs(self) -> list[Entry]:
        return [entry for entry in self.removed if entry.is_data]

    @property
    def deletes_left(self) -> list[Entry]:
        return [entry for entry in self.after if not entry.is_data]


def difference(entries: list[Entry], others: list[Entry]) -> list[Entry]:
    def identity(entry: Entry) -> object:
        return entry.path, entry.fields.get("content-offset")

    known = set(map(identity, others))
    return [entry for entry in entries if identity(entry) not in known]


class Judge:
    def __init__(self, sinter: Sinter) -> None:
        self.sinter = sinter

    def compact(
        self,
        table: Table,
        *flags: object,
        filters: Sequence[str] = (),
        columns: str = "*",
        branch: str = "main",
    ) -> Compaction:
        """Runs `commit`, and requires Spark, PyIceberg and DuckDB to read the same rows as before.

        `filters` are predicates whose answers depend on right bounds and partition values.
        """
        expected = spark_answers(table, columns, filters, branch)
        assert all(expected.values()), "a filter that matches no row shows nothing"
        done = self.commit(table, *flags, branch=branch)
        assert spark_answers(table, columns, filters, branch) == expected
        names = [field.name for field in table.pyiceberg().schema().fields]
        rows = in_order(row[: len(names)] for row in expected["true"])
        # PyIceberg reads neither equality deletes, ORC nor Avro.
        if all(
            e.kind != "EQUALITY_DELETES" and e.format not in ("AVRO", "ORC") for e in done.after
        ):
            # It also reads a null list of structs as an empty one.
            assert empty_as_null(table.pyiceberg_rows(branch)) == empty_as_null(rows)
        # DuckDB is given bare files, so they alone must hold the table.
        if all(entry.is_output for entry in done.after):
            assert arrow_rows(duckdb_table([entry.path for entry in done.after], names)) == rows
        return done

    def compact_large(self, table: Table, *flags: object, columns: str = "*") -> Compaction:
        """Works as `compact` does, for tables with too many rows to compare one by one.

        The job must rewrite every file.
        """
        source = f"(SELECT {columns} FROM lake.db.{table.name})"
        expected = digest(table.spark, source)
        done = self.commit(table, *flags)
        assert digest(table.spark, source) == expected
        assert done.outputs == done.after
        rows = table.pyiceberg().scan().to_arrow()
        assert rows.num_rows == expected[0]
        paths = [entry.path for entry in done.after]
        assert arrow_digest(duckdb_table(paths, rows.column_names)) == arrow_digest(rows)
        return done

    def commit(self, table: Table, *flags: object, branch: str = "main") -> Compaction:
        """Requires one `replace` with true metadata, after which a second run changes nothing."""
        on_branch = () if branch == "main" else ("--branch", branch)
        before, history = table.entries(branch), table.history(branch)
        settings = untouched(table.metadata(), branch)
        if "--trust-files" not in flags:
            self.sinter.check_sound(table.folder, *on_branch)
        report = self.sinter.compact(table.folder, *on_branch, *flags).report()
        assert report["outcome"] == "committed", report
        self.sinter.check_sound(table.folder, *on_branch)

        *older, snapshot = table.history(branch)
        assert older == history
        assert untouched(table.metadata(), branch) == settings
        assert report["snapshot_before"] == str(history[-1]["snapshot-id"])
        assert report["snapshot_after"] == str(snapshot["snapshot-id"])
        done = Compaction(report, snapshot, before, audit(table, branch))
        check_files(done)
        check_summary(done)
        check_report(done)
        data = sorted(str(entry.path) for entry in done.after if entry.is_data)
        assert self.sinter.files(table.folder, *on_branch) == data

        if not REPEATING_FLAGS & set(flags):
            self.nothing_to_do(table, *on_branch, *flags)
        return done

    def nothing_to_do(self, table: Table, *flags: object) -> Report:
        folder = listing(table.folder)
        report = self.sinter.compact(table.folder, *flags).report()
        assert (report["outcome"], report["snapshot_after"]) == ("nothing-to-do", None), report
        assert listing(table.folder) == folder
        return report


def spark_answers(
    table: Table, columns: str, filters: Sequence[str], branch: str
) -> dict[str, Rows]:
    """Returns the rows under each filter and under `true`, from one query with a scan for each."""
    source = "{t}" if branch == "main" else f"{{t}}.branch_{branch}"
    predicates = ["true", *filters]
    scans = [f"SELECT {n}, {columns} FROM {source} WHERE {p}" for n, p in enumerate(predicates)]
    found = table.sql(" UNION ALL ".join(scans))
    answers = {
        predicate: in_order(row[1:] for row in found if row[0] == n)
        for n, predicate in enumerate(predicates)
    }
    # Iceberg's vectorised reader steps aside for a query with any nested column.
    fields = table.pyiceberg().schema().fields
    flat = [f"`{field.name}`" for field in fields if field.field_type.is_primitive]
    if 0 < len(flat) < len(fields):
        answers["vectorised"] = in_order(table.sql(f"SELECT {', '.join(flat)} FROM {source}"))
    return answers


def untouched(metadata: Json, branch: str) -> Json:
    """Returns the table metadata without the parts that a commit to the branch changes."""
    changing = {
        "last-sequence-number",
        "last-updated-ms",
        "metadata-log",
        "next-row-id",
        "snapshots",
    }
    if branch == "main":
        changing |= {"current-snapshot-id", "snapshot-log"}
    del metadata["refs"][branch]["snapshot-id"]
    # A new snapshot shares the statistics file of its parent.
    statistics = metadata.get("statistics", [])
    metadata["statistics"] = {own["statistics-path"]: own["blob-metadata"] for own in statistics}
    return {key: value for key, value in metadata.items() if key not in changing}


def check_files(done: Compaction) -> None:
    assert all(entry.path.exists() for entry in done.before), "compaction deletes no input"
    partitions = {entry.partition for entry in done.inputs}
    for output in done.outputs:
        assert f"/sinter-{done.report['job']}/" in str(output.path)
        assert output.partition in partitions or not output.is_data
    # Entries that stay keep their metrics and sequence numbers. A first commit in v3 adds row ids.
    kept = difference(done.after, done.outputs)
    originals = difference(done.before, done.removed)
    for old, new in zip(*(sorted(side, key=position) for side in (originals, kept)), strict=True):
        fields = dict(new.fields)
        if "first-row-id" not in old.fields:
            fields.pop("first-row-id", None)
        assert Entry(fields, new.sequence_number) == old


def position(entry: Entry) -> tuple[str, int]:
    return str(entry.path), entry.fields.get("content-offset", 0)


def check_summary(done: Compaction) -> None:
    summary, rows = done.snapshot["summary"], done.report["rows"]
    assert summary["operation"] == "replace"
    assert summary["sinter.job-id"] == done.report["job"]
    assert summary["sinter.commit-id"]
    assert summary["sinter.proof.fingerprint"]
    truth = {
        "added-data-files": len(done.outputs),
        "added-files-size": sum(entry.size for entry in done.outputs),
        "added-records": sum(entry.records for entry in done.outputs),
        "deleted-data-files": len(done.inputs),
        "deleted-records": sum(entry.records for entry in done.inputs),
        "removed-delete-files": len(done.removed) - len(done.inputs),
        "removed-files-size": sum(map(stored_bytes, done.removed)),
    }
    truth |= {f"sinter.proof.rows-{name}": count for name, count in rows.items()}
    assert {name: int(summary.get(name, 0)) for name in truth} == truth
    read, written = truth["deleted-records"], truth["added-records"]
    assert rows == {"read": read, "deleted": read - written, "written": written}


def check_report(done: Compaction) -> None:
    for side, entries in (("before", done.before), ("after", done.after)):
        data = [entry for entry in entries if entry.is_data]
        assert done.report[side] == {
            "data_files": len(data),
            "data_bytes": sum(entry.size for entry in data),
            "delete_files": len(entries) - len(data),
        }
    groups = done.report["groups"]
    assert (groups["committed"], groups["replanned"]) == (groups["planned"], 0)
    assert done.report["given_up"] == []
