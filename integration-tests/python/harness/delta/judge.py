"""Runs Sinter on a Delta table, and checks all that must hold after any run."""

import json
from dataclasses import dataclass

from harness.delta.deletion_vectors import deleted_positions, vector_file
from harness.delta.log import Commit, Json, State, commit_name, file_name, identity, is_output
from harness.delta.replay import open_file
from harness.delta.statistics import check_stats, stats_of
from harness.delta.table import Delta
from harness.sinter import Report, Sinter

PROBE = "_sinter_probe"


def check_removes(commit: Commit, before: State) -> None:
    removes = commit.all("remove")
    assert len({remove["path"] for remove in removes}) == len(removes)
    for remove in removes:
        add = before.files[identity(remove)]
        same = ["path", "size", "deletionVector", "baseRowId", "defaultRowCommitVersion"]
        assert {key: remove.get(key) for key in same} == {key: add.get(key) for key in same}
        assert partition_of(remove) == partition_of(add)
        assert (remove["dataChange"], remove["extendedFileMetadata"]) == (False, True)
        assert remove["deletionTimestamp"] > 10**12, "in milliseconds"


def partition_of(file: Json) -> str:
    values = {name: value or None for name, value in file["partitionValues"].items()}
    return json.dumps(values, sort_keys=True)


def check_adds(table: Delta, commit: Commit) -> None:
    adds = commit.all("add")
    assert len({add["path"] for add in adds}) == len(adds)
    assert set(map(partition_of, adds)) <= set(map(partition_of, commit.all("remove")))
    for add in adds:
        assert is_output(add)
        assert add["dataChange"] is False
        assert add["size"] == len(table.store.read(file_name(add)))
        assert add["modificationTime"] > 10**12, "in milliseconds"
        assert open_file(table.store, add).metadata.num_rows > 0
        check_stats(table.store, add)


def check_vectors(table: Delta, commit: Commit, before: State) -> None:
    for add in commit.all("add"):
        if vector := add.get("deletionVector"):
            assert before.properties.get("delta.enableDeletionVectors") == "true"
            positions, stats = deleted_positions(table.store, add), stats_of(add)
            assert len(positions) == vector["cardinality"] > 0
            assert max(positions) < stats["numRecords"]
            # Spark answers min and max from tight bounds, which a deleted row may have set.
            assert stats.get("tightBounds") is False


def check_row_ids(commit: Commit, before: State, after: State) -> None:
    taken = before.high_water_mark
    for add in sorted(commit.all("add"), key=lambda add: add["baseRowId"]):
        assert add["baseRowId"] > taken
        assert add["defaultRowCommitVersion"] == commit.version
        taken = add["baseRowId"] + stats_of(add)["numRecords"] - 1
    assert after.high_water_mark >= taken


def audit(table: Delta) -> None:
    """Checks each of Sinter's commits against the version before it."""
    for commit in table.log.compactions():
        check_commit(table, commit)
    adds = [add for version in table.log.versions() for add in table.log.commit(version).all("add")]
    vectors = [vector for add in adds if (vector := add.get("deletionVector"))]
    committed = {file_name(add) for add in adds if is_output(add)}
    committed |= {vector_file(vector) for vector in vectors if vector["storageType"] != "i"}
    stored = table.store.stamps()
    assert {n for n in stored if is_output({"path": n}) or "deletion_vector_" in n} == committed


def check_commit(table: Delta, commit: Commit) -> None:
    before, after = table.log.state(commit.version - 1), table.log.state(commit.version)
    kinds = [kind for action in commit.actions for kind in action]
    assert (kinds[0], len(kinds)) == ("commitInfo", len(commit.actions))
    assert set(kinds[1:]) <= {"add", "remove", *(["domainMetadata"] if before.tracks_rows else [])}
    assert (commit.info["operation"], commit.info["isBlindAppend"]) == ("OPTIMIZE", False)
    check_removes(commit, before)
    check_adds(table, commit)
    check_vectors(table, commit, before)
    if before.tracks_rows:
        check_row_ids(commit, before, after)
    lineage = before.properties.get("delta.enableRowTracking") == "true"
    assert table.replayed(commit.version, lineage) == table.replayed(commit.version - 1, lineage)


@dataclass
class DeltaJudge:
    sinter: Sinter

    def compact(
        self, table: Delta, *flags: object, delta_rs_reads: bool = True, is_sound: bool = True
    ) -> Report:
        """Runs a compaction, which must make one commit and change no row and no old file."""
        version, stamps = table.log.version(), table.store.stamps()
        rows = table.rows() if delta_rs_reads else None

        if is_sound and "--trust-files" not in flags:
            self.sinter.check_sound(table.location)
        report = self.sinter.compact(table.location, *flags).report()
        if is_sound:
            self.sinter.check_sound(table.location)

        assert (report["outcome"], report["commits"]) == ("committed", [str(version + 1)])
        commit = table.log.commit(version + 1)
        check_commit(table, commit)
        assert not any(add.get("deletionVector") for add in commit.all("add"))
        now = table.store.stamps()
        assert {name: now.get(name) for name in stamps} == stamps
        written = {commit_name(commit.version), *map(file_name, commit.all("add"))}
        assert now.keys() - stamps.keys() - {PROBE} == written
        assert report["after"]["data_files"] == len(table.adds())
        if delta_rs_reads:
            assert table.rows() == rows
            assert table.rows(version) == rows
        return report

    def leaves_alone(self, table: Delta, *flags: object) -> Report:
        stamps = table.store.stamps()
        report = self.sinter.compact(table.location, *flags).report()
        assert report["outcome"] == ("dry-run" if "--dry-run" in flags else "nothing-to-do")
        assert table.store.stamps() == stamps
        return report

    def refusal(self, table: Delta, *flags: object, code: int = 1) -> str:
        """Runs a command that must fail and change nothing, and returns its message without the
        table's location.
        """
        stamps = table.store.stamps()
        message = self.sinter.compact(table.location, *flags).error(code)
        assert table.store.stamps() == stamps
        # A test's folder is named after the test, and so may hold the word that it looks for.
        return message.replace(table.location, "<table>")
