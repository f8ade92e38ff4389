"""`sinter inspect` on tables of each kind of trouble, held against what its advice then does."""

import shlex
from datetime import timedelta
from pathlib import Path

import pytest
from pyiceberg.table.snapshots import Operation

from harness.delta.table import Delta, events
from harness.iceberg.policy_table import PolicyTable
from harness.plain.folder import Folder
from harness.sinter import listing
from harness.storage.table_files import Disk

MINUTE, DAY = timedelta(minutes=1), timedelta(days=1)


@pytest.fixture
def new(local_catalog, sinter, sqlite_uri):
    (sinter.home / "sinter.toml").write_text(f'[catalog.lake]\nuri = "{sqlite_uri}"')
    return lambda name="db.t": PolicyTable(local_catalog, name)


def inspect(sinter, table, *flags):
    return sinter.run("inspect", table, "--json", *flags).report()


def text(sinter, *arguments):
    finished = sinter.run("inspect", *arguments)
    assert (finished.code, finished.stderr) == (0, ""), str(finished)
    return finished.stdout


def causes(found):
    return [cause["cause"] for cause in found["causes"]]


def run(sinter, command):
    return sinter.run(*shlex.split(command[command.index("sinter ") :])[1:], "--json").report()


def follow(sinter, found):
    """Runs the advised commands, which must give the expected files and leave nothing to advise."""
    reports = [run(sinter, command) for command in found["advice"]["commands"]]
    assert reports[-1]["after"]["data_files"] == found["advice"]["expected"]["files"]
    after = inspect(sinter, found["table"], "--target-size", found["advice"]["target_size"])
    assert after["advice"] is None
    return after


def stream(table, partitions="ab"):
    for minutes in range(6, 0, -1):
        table.append(partitions, files=1, ago=minutes * MINUTE)
    return table


def test_a_streaming_table(new, sinter, tmp_path):
    table = new("db.it's")
    table.append("z", files=1, ago=2 * DAY)
    stream(table)
    before = listing(tmp_path / "warehouse")

    found, words = inspect(sinter, table.name), text(sinter, table.name)

    assert listing(tmp_path / "warehouse") == before
    assert causes(found) == ["streaming"]
    assert "about 60 seconds apart" in found["causes"][0]["evidence"]
    size = sum(file.file_size_in_bytes for file in table.live())
    assert found["sizes"][0] == {"from_bytes": 0, "files": 13, "bytes": size}
    assert (found["rows"], found["history"]["snapshots"], found["history"]["manifests"]) == (
        65,
        7,
        7,
    )
    assert (found["partitions"]["count"], found["partitions"]["hot"]) == (3, 2)
    assert found["advice"]["partitions"] == ["part=a", "part=b"]
    for part in ("tiny streaming commits", *found["advice"]["commands"], "a writer is active"):
        assert part in words

    after = follow(sinter, found)
    table.check_rows()
    held = {"files": 12, "bytes": found["advice"]["held_until_expiry_bytes"]}
    assert (causes(after), after["history"]["retained"]) == ([], held)
    run(sinter, found["advice"]["way_back"])
    assert inspect(sinter, table.name)["history"]["retained"]["files"] == 2


def test_a_cdc_table(new, sinter):
    table = new()
    for key in range(6):
        [file] = table.append("a", files=1)
        table.delete_by_equality(file, key)

    found = inspect(sinter, table.name)

    assert (causes(found)[0], found["equality_delete_files"]) == ("cdc", 6)
    assert follow(sinter, found)["totals"]["delete_files"] == 0
    table.check_rows()


def test_deletes_on_well_sized_files_need_no_rewrite(new, sinter):
    table = new()
    [file] = table.append("a", files=1, rows=100)
    for position in range(5):
        table.delete_by_position(file, [position])

    found = inspect(sinter, table.name)

    assert (causes(found), found["deleted_rows"]) == (["cdc"], 5)
    assert found["advice"]["commands"] == ["sinter compact-deletes lake.db.t"]
    assert follow(sinter, found)["totals"]["delete_files"] == 1


def test_partitions_in_which_rows_are_being_changed_are_left_out(new, sinter):
    table = new()
    table.append("a", files=5, ago=DAY)
    table.delete_by_position(table.append("b", files=5)[0], [0])

    advice = inspect(sinter, table.name)["advice"]

    assert advice["commands"] == ["sinter compact lake.db.t --target-size 512MiB --cold-for 1h"]
    run(sinter, advice["commands"][0])
    assert (table.counts(), advice["expected"]["files"]) == ({"a": 1, "b": 5}, 6)


def test_an_over_partitioned_table(new, sinter):
    table = new()
    for start in range(0, 50, 10):
        table.append(map(str, range(start, start + 10)), files=1)
    # Merging these few would not change the picture.
    table.append(["0"], files=1)

    found = inspect(sinter, table.name, "--target-size", "64MB")

    assert (causes(found), found["advice"]) == (["over-partitioned"], None)
    assert "compaction cannot mend this" in text(sinter, table.name)


@pytest.mark.parametrize("jobs", [1, 4])
def test_many_writers(new, sinter, jobs):
    table = new()
    for turn in range(8):
        files = [table.write("a") for _ in range(4 // jobs)]
        summary = {"spark.app.id": str(turn % jobs), "changed-partition-count": "1"}
        table.commit(files, Operation.APPEND, summary=summary)

    found = inspect(sinter, table.name)

    assert (causes(found)[0], found["history"]["concurrent_writers"]) == ("many-writers", jobs)


def test_a_healthy_table_and_an_empty_one(new, sinter):
    table, empty = new(), new("db.empty")
    for _ in range(6):
        table.append("ab", files=1, rows=60, row_bytes=1000)

    for arguments in ([table.name, "--target-size", "64KB"], [empty.name]):
        found = inspect(sinter, *arguments)
        assert (causes(found), found["advice"], found["warnings"]) == ([], None, [])
        assert "Nothing is worth doing" in text(sinter, *arguments)


def test_the_estimate_follows_the_target_size(new, sinter):
    table = new()
    table.append("ab", files=12, rows=50, row_bytes=1000)
    with (sinter.home / "sinter.toml").open("a") as config:
        config.write("\n[compact]\ntarget-size = '200KB'")

    found = inspect(sinter, table.name)

    assert found["advice"]["target_source"] == "sinter.toml line 4"
    after = follow(sinter, found)["totals"]
    assert after["data_files"] == 6
    assert after["data_bytes"] == pytest.approx(found["advice"]["expected"]["bytes"], rel=0.1)


def test_it_warns_of_old_files_that_nothing_expires(new, sinter):
    table = new()
    table.append("a", ago=30 * DAY)
    summary = {"deleted-data-files": "3", "removed-files-size": "3072", "engine-name": "spark"}
    table.commit([table.write("a")], Operation.REPLACE, 20 * DAY, summary)

    expiry, rival = inspect(sinter, table.name)["warnings"]

    assert "3 KiB has been held for up to 20 days" in expiry
    assert rival.startswith("spark compacts this table too")
    run(sinter, expiry.removesuffix(" --dry-run"))
    after = inspect(sinter, table.name)
    assert (after["history"]["retained"]["files"], after["warnings"]) == (0, [rival])


def test_a_catalog_or_a_namespace_is_ranked(new, sinter):
    stream(new("db.some"), "a")
    stream(new("db.deep.most"))
    new("db.fine").append("a", files=1)
    new("other.t")
    Path(new("db.broken").load().metadata_location.removeprefix("file://")).unlink()

    for namesake in ("lake", "lake.db"):
        (sinter.home / namesake).touch()

    def ranked(place):
        return [own["table"].removeprefix("lake.") for own in inspect(sinter, place)["tables"]]

    assert ranked("lake") == ["db.deep.most", "db.some", "db.fine", "other.t", "db.broken"]
    assert ranked("lake.db") == ["db.deep.most", "db.some", "db.fine", "db.broken"]
    assert ranked("lake.db.deep") == ["db.deep.most"]
    words = text(sinter, "lake")
    assert "Cannot read lake.db.broken" in words
    assert words.endswith("sinter inspect lake.db.deep.most\n")
    assert "no table in a namespace `absent`" in sinter.run("inspect", "lake.absent").error()
    assert "db.absent" in sinter.run("inspect", "lake.db.absent").error()
    assert "neither a folder" in sinter.run("inspect", "pond").error()


def test_the_command_repeats_the_flags_that_find_the_table(local_catalog, sinter, sqlite_uri):
    table = stream(PolicyTable(local_catalog, "db.t"))
    flags = ["--catalog-uri", sqlite_uri]

    hidden = text(sinter, table.name, *flags, "--catalog-property", "s3.secret-access-key=word")
    [command] = inspect(sinter, table.name, *flags)["advice"]["commands"]

    assert "--catalog-property s3.secret-access-key=..." in hidden
    assert "=word" not in hidden
    assert run(sinter, command)["outcome"] == "committed"


def test_delta(sinter, tmp_path):
    table = Delta(Disk(tmp_path / "table"))
    for start in range(0, 60, 10):
        table.append(events(range(start, start + 10)), partition_by=["part"])

    found = inspect(sinter, table.location)
    assert (found["format"], causes(found), found["rows"]) == ("Delta", ["streaming"], 60)
    held = follow(sinter, found)["history"]["retained"]
    assert held == {"files": 12, "bytes": found["totals"]["data_bytes"]}

    table.load().vacuum(0, dry_run=False, enforce_retention_duration=False)
    assert inspect(sinter, table.location)["history"]["retained"]["files"] == 0
    for key in range(100, 112, 2):
        table.upsert(events([0, key]))
        table.append(events([key + 100]))
    assert causes(inspect(sinter, table.location))[0] == "cdc"


def test_plain_parquet(sinter, tmp_path):
    folder = Folder(sinter, tmp_path / "events")
    folder.add("day=1", "day=2")

    found = inspect(sinter, tmp_path / "events")

    assert not (tmp_path / "events_sinter").exists()
    assert (found["format"], causes(found), found["rows"]) == ("plain Parquet", ["streaming"], 24)
    held = follow(sinter, found)["history"]["retained"]
    assert held == {"files": 6, "bytes": found["totals"]["data_bytes"]}
