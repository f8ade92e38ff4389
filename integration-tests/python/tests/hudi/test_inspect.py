"""`inspect` and `files` need no flags, and read tables that `compact` refuses."""

import shlex

import pytest

from harness.hudi.writer import ZONE, HudiWriter


@pytest.mark.parametrize("version", [6, 8, 9])
def test_only_live_files_are_counted(table, sinter, version):
    writer = HudiWriter(table, version, properties={ZONE: None})
    writer.fill()
    writer.commit(writer.upsert(0))
    writer.commit(writer.overwrite("b"))
    writer.store(writer.begin(writer.upsert(1)))
    stamps = table.store.stamps()

    found = sinter.run("inspect", table.location, "--json").report()

    size = sum(len(table.store.read(file.path)) for file in table.live())
    assert found["totals"] == {"data_files": 4, "data_bytes": size, "delete_files": 0}
    assert (found["format"], found["rows"], found["partitions"]["count"]) == ("Hudi", 12, 2)
    assert [skipped["files"] for skipped in found["skipped"]] == [1]
    assert found["history"]["snapshots"] == 5
    assert sinter.files(table.location) == table.urls()
    assert table.store.stamps() == stamps


def test_the_advice_can_be_followed(table, writer, sinter):
    writer.fill("a", commits=6)

    advice = sinter.run("inspect", table.location, "--json").report()["advice"]

    [command] = advice["commands"]
    report = sinter.run(*shlex.split(command)[1:], "--json").report()
    assert report["after"]["data_files"] == advice["expected"]["files"] == len(table.live()) == 1


@pytest.mark.parametrize("version", [6, 9])
def test_the_log_files_of_a_merge_on_read_table(table, sinter, version):
    """Version 6 names a log file after its base file's instant, and later ones after its own."""
    writer = HudiWriter(table, version, properties={"hoodie.table.type": "MERGE_ON_READ"})
    writer.commit(writer.insert("aa"))

    def log_to(file):
        time, timeline = writer.next_time(), table.timeline
        name = f"part=a/.{file.file_id}_{file.time if version == 6 else time}.log.1_0-5-6"
        table.store.write(name, b"#HUDI#")
        stats = {"part=a": [{"fileId": file.file_id, "path": name, "prevCommit": file.time}]}
        commit = timeline.encoded({"partitionToWriteStats": stats, "operationType": "UPSERT"})
        timeline.complete(time, writer.next_time(), "deltacommit", commit)
        return name

    logs = {file: log_to(file) for file in table.live()}
    [compacted] = writer.commit(writer.upsert(0)).previous.values()
    del logs[compacted]

    names = [file.path for file in table.live()] + [*logs.values()]
    assert sinter.files(table.location) == sorted(f"{table.location}/{name}" for name in names)
    found = sinter.run("inspect", table.location, "--json").report()
    assert (found["totals"]["data_files"], found["advice"]) == (2, None)
