"""Runs Sinter on a Hudi table, and checks all that must hold after any run."""

import json
import re
from dataclasses import dataclass

import pyarrow.parquet as pq

from harness.hudi.base_files import AVRO_SCHEMA
from harness.hudi.bloom_filter import FILTER, FILTER_TYPE, MAX_KEY, MIN_KEY, footer_of
from harness.hudi.table import (
    BEGINNING,
    COMMIT_TIME,
    FILE_NAME,
    RECORD_KEY,
    BaseFile,
    Hudi,
    comparable,
    replaced_by,
)
from harness.hudi.timeline import AVRO_MAGIC, Instant, Json
from harness.sinter import Finished, Report, Sinter

ALONE = "--no-other-writers"
LOCKED = "--storage-lock"
LOCK = ".hoodie/.locks/table_lock.json"
PROBE = ".hoodie/.aux/_sinter_probe"
NOTES = ".hoodie/.aux/_sinter/outcomes/"
# A job keeps files in these folders only while it runs.
TEMPORARY_FOLDERS = (".hoodie/.temp/", ".hoodie/.heartbeat/", NOTES)
NEW_FILE_ID = r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}-0"


def has_meta_fields(table: Hudi) -> bool:
    return table.properties().get("hoodie.populate.meta.fields") != "false"


def layout_of(parquet: pq.ParquetFile) -> set[tuple[object, ...]]:
    return {
        (c.path, c.physical_type, c.length, c.max_definition_level, str(c.logical_type))
        for c in parquet.schema
    }


def check_output(table: Hudi, file: BaseFile, inputs: list[BaseFile]) -> None:
    assert re.fullmatch(NEW_FILE_ID, file.file_id)
    parquet = table.open(file)
    footer = parquet.metadata.metadata or {}
    assert AVRO_SCHEMA not in footer
    assert layout_of(parquet) >= set.union(*(layout_of(table.open(old)) for old in inputs))
    keys = {key: footer[key] for key in (FILTER, FILTER_TYPE, MIN_KEY, MAX_KEY) if key in footer}
    if not has_meta_fields(table):
        assert keys == {}
        return
    stored = parquet.read([RECORD_KEY, FILE_NAME])
    assert stored[FILE_NAME].unique().to_pylist() == [file.name]
    expected = footer_of(stored[RECORD_KEY].to_pylist())
    # By name, because a failure would print both filters.
    assert [key for key in expected if keys.get(key) != expected[key]] == []


def check_write_stats(table: Hudi, commit: Json, outputs: list[BaseFile]) -> None:
    by_partition = commit["partitionToWriteStats"]
    stats = {(p, stat["fileId"]): stat for p in by_partition for stat in by_partition[p]}
    assert sorted(stats) == [file.group for file in outputs]
    for file in outputs:
        rows, size = table.open(file).metadata.num_rows, len(table.store.read(file.path))
        expected = {
            "path": file.path,
            "partitionPath": file.partition,
            "prevCommit": "null",
            **dict.fromkeys(["numWrites", "numInserts"], rows),
            **dict.fromkeys(["totalWriteBytes", "fileSizeInBytes"], size),
            **dict.fromkeys(["numDeletes", "numUpdateWrites", "totalWriteErrors"], 0),
        }
        assert {key: stats[file.group][key] for key in expected} == expected


def planned_inputs(table: Hudi, time: str) -> list[BaseFile]:
    request = table.timeline.plan(time)
    assert request["operationType"] == "CLUSTER"
    assert request["clusteringPlan"]["preserveHoodieMetadata"] is True
    stored = {(*file.group, file.name): file for file in table.base_files()}
    return [
        stored[piece["partitionPath"], piece["fileId"], piece["dataFilePath"].rpartition("/")[2]]
        for group in request["clusteringPlan"]["inputGroups"]
        for piece in group["slices"]
    ]


def check_commit(table: Hudi, instant: Instant) -> None:
    timeline = table.timeline
    files = {(i.action, i.state): i for i in timeline.instants() if i.time == instant.time}
    assert set(files) == {
        (timeline.clustering, "requested"),
        (timeline.clustering, "inflight"),
        ("replacecommit", "completed"),
    }
    assert [i for i in timeline.completed() if i.time == instant.time] == [instant]
    assert table.store.read(files[timeline.clustering, "inflight"].name) == b""
    is_avro = table.store.read(instant.name).startswith(AVRO_MAGIC)
    assert is_avro == (instant.completed_at > instant.time) == (timeline.version > 6)

    commit, inputs = timeline.read(instant), planned_inputs(table, instant.time)
    outputs = [file for file in table.outputs() if file.time == instant.time]
    assert (commit["operationType"], commit["compacted"]) == ("CLUSTER", False)
    # A group that met a conflict stays in the plan, and is not replaced.
    inputs = [file for file in inputs if file.group in set(replaced_by(commit))]
    assert sorted(replaced_by(commit)) == sorted(file.group for file in inputs)
    check_write_stats(table, commit, outputs)
    for file in outputs:
        check_output(table, file, [old for old in inputs if old.partition == file.partition])
    for partition in {file.partition for file in inputs + outputs}:
        old, new = ([f for f in side if f.partition == partition] for side in (inputs, outputs))
        assert comparable(table.stored_rows(new)) == comparable(table.stored_rows(old))


def schema_in(table: Hudi, instant: Instant) -> object:
    return json.loads(table.timeline.read(instant)["extraMetadata"]["schema"])


def leftovers(table: Hudi) -> list[str]:
    """Returns what Sinter has stored outside its commits, except the notes of aborted jobs, which
    stay so that late copies are deleted.
    """
    committed = {instant.time for instant in table.timeline.sinters()}
    files = [file.path for file in table.outputs() if file.time not in committed]
    files += [name for name in table.store.stamps() if name.startswith(TEMPORARY_FOLDERS)]
    return [name for name in files if outcome_in(table, name) != "aborted"]


def outcome_in(table: Hudi, name: str) -> str | None:
    return json.loads(table.store.read(name))["outcome"] if name.startswith(NOTES) else None


def audit(table: Hudi) -> None:
    """Requires Sinter's commits to be sound, no instant to be pending, and nothing else of Sinter's
    to be left.
    """
    for instant in table.timeline.sinters():
        check_commit(table, instant)
    assert (table.timeline.pending(), leftovers(table)) == ([], [])


def reasons(report: Report) -> dict[str, int]:
    return {skipped["reason"]: skipped["files"] for skipped in report["skipped"]}


@dataclass
class HudiJudge:
    sinter: Sinter
    # What every run declares about other writers and the timeline's zone.
    declared: tuple[str, ...] = (ALONE,)

    def run(self, table: Hudi, *flags: object) -> Finished:
        return self.sinter.compact(table.location, *self.declared, *flags)

    def compact(self, table: Hudi, *flags: object, times: int = 3) -> Report:
        """A run that must make one commit, and change neither an answer nor an old file.

        Queries are made at up to `times` of the earlier commits, among them the last.
        """
        timeline, stamps, live = table.timeline, table.store.stamps(), table.live()
        newest = timeline.newest_stamp()
        commits = [i for i in timeline.completed() if i.action.endswith("commit")]
        asked = [i.time for i in commits[:: -max(1, len(commits) // times)][:times]]
        answers = table.answers(asked)
        # Incremental queries need commit times, and hudi-rs makes them of the active timeline only.
        if not has_meta_fields(table):
            answers = {name: rows for name, rows in answers.items() if "since" not in name}
        elif any(row[COMMIT_TIME] < commits[0].time for row in answers["snapshot"]):
            del answers[f"since {BEGINNING}"]

        self.sinter.check_sound(table.location)
        report = self.run(table, *flags).report()
        self.sinter.check_sound(table.location)

        instant = timeline.sinters()[-1]
        assert (report["outcome"], report["commits"]) == ("committed", [instant.time])
        assert instant.time > newest
        assert timeline.plan(instant.time)["extraMetadata"]["sinter.job"] == report["job"]
        check_commit(table, instant)
        assert set(planned_inputs(table, instant.time)) == set(live) - set(table.live())
        last = max(commits, key=lambda commit: commit.completed_at or commit.time)
        assert schema_in(table, instant) == schema_in(table, last)
        check_stored(table, instant, stamps)
        counts = report["before"]["data_files"], report["after"]["data_files"]
        assert counts == (len(live), len(table.live()))
        now = table.answers([*asked, instant.time])
        assert {name: now[name] for name in answers} == answers
        assert now[f"as of {instant.time}"] == answers["snapshot"] == table.replayed()
        return report

    def leaves_alone(self, table: Hudi, *flags: object) -> Report:
        stamps = unlocked(table.store.stamps())
        report = self.run(table, *flags).report()
        assert report["outcome"] == ("dry-run" if "--dry-run" in flags else "nothing-to-do")
        assert unlocked(table.store.stamps()) == stamps
        return report

    def refusal(self, table: Hudi, *flags: object, code: int = 1) -> str:
        """Runs a command that must fail and change nothing, and returns its message without the
        table's location.
        """
        stamps = table.store.stamps()
        message = self.run(table, *flags).error(code)
        assert table.store.stamps() == stamps
        # A test's folder is named after the test, and so may hold the word that it looks for.
        return message.replace(table.location, "<table>")


def unlocked(stamps: dict[str, object]) -> dict[str, object]:
    return {name: stamp for name, stamp in stamps.items() if name not in (LOCK, PROBE)}


def check_stored(table: Hudi, instant: Instant, before: dict[str, object]) -> None:
    """Requires the commit's files to be the only change."""
    before, now = unlocked(before), unlocked(table.store.stamps())
    assert {name: now.get(name) for name in before} == before
    written = {i.name for i in table.timeline.instants() if i.time == instant.time}
    written |= {file.path for file in table.outputs() if file.time == instant.time}
    assert now.keys() - before.keys() == written
