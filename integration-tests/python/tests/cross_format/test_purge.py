"""After `purge`, a deleted value is nowhere under the table, or the receipt says what holds it."""

import json
import time
from datetime import datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from harness.damage import stamps
from harness.delta.table import Delta
from harness.engines.either_format import KINDS, SparkTable
from harness.iceberg.table import Table
from harness.iceberg.writer import Writer
from harness.matrix import combinations
from harness.planted import holders
from harness.servers.s3 import BUCKET
from harness.storage.table_files import Bucket, Disk

# It is the greatest value of its column, and short enough to be a whole bound.
SECRET = "zz@example.org"
NOW = ["--older-than", "0s", "--allow-recent"]
ROWS = f"SELECT id, if(id % 100 = 42, '{SECRET}', concat('a', id % 3)) FROM range({{}}, {{}}, 1, 1)"


def seconds(text):
    return datetime.fromisoformat(text).timestamp()


def check_erased(report, folder, started):
    receipt = report["receipt"]
    assert (receipt["is_complete"], receipt["held_by"]) == (True, [])
    assert started - 0.001 <= seconds(receipt["erased_before"]) <= time.time()
    assert holders(folder, SECRET) == []
    stored = json.loads(Path(receipt["path"].removeprefix("file:")).read_text())
    assert stored["erased_before"] == receipt["erased_before"]


def plant(table, partition_by="", **properties):
    table.create("id bigint, mail string", partition_by, **properties)
    table.sql(*(f"INSERT INTO {{t}} {ROWS.format(start, start + 100)}" for start in (0, 100)))


WAYS = ("update", "compacted", "partition")


@pytest.mark.spark_releases
@pytest.mark.parametrize(
    ("kind", "way"),
    [(kind, "delete") for kind in KINDS]
    + combinations(
        ["iceberg-vectors", "delta-vectors"],
        WAYS,
        short=[("iceberg-vectors", "partition"), ("delta-vectors", "compacted")],
    ),
)
def test_a_deleted_value_is_nowhere(engines, sinter, tmp_path, kind, way):
    table = SparkTable(engines, sinter, kind, tmp_path)
    more = (
        {"delta.checkpointInterval": 2} if table.is_delta else {"write.summary.partition-limit": 9}
    )
    more |= {"delta.checkpointPolicy": "v2"} if table.is_delta and way == "update" else {}
    plant(table, "mail" if way == "partition" else "", **more)
    change = "UPDATE {t} SET mail = 'b'" if way == "update" else "DELETE FROM {t}"
    table.sql(f"{change} WHERE mail = '{SECRET}'", "INSERT INTO {t} VALUES (999, 'c')")
    if way == "compacted":
        table.run("compact", "--min-input-files", 2)
    if not table.is_delta:
        table.run("analyze")
    text, rows, started = SECRET.partition("@")[2], table.rows(), time.time()
    assert holders(table.folder, text)

    check_erased(table.run("purge", *NOW), table.folder, started)

    assert (holders(table.folder, text), table.rows()) == ([], rows)
    table.sql(*["INSERT INTO {t} VALUES (1000, 'd')"] * 2)
    assert (holders(table.folder, text), len(table.rows())) == ([], len(rows) + 2)
    sinter.check_sound(table.folder)


@pytest.fixture
def keyed(spark, warehouse, tmp_path):
    """The value is the key of an equality delete, which applies to a file without it too."""
    table = Table(spark, warehouse, tmp_path.name.lower())
    table.create("id bigint, mail string")
    writer = Writer(table)
    writer.append({"id": range(3000), "mail": ["a", "b", SECRET] * 1000})
    writer.append({"id": [-1], "mail": ["a"]})
    table.alter("CREATE TAG audit")
    writer.delete({"mail": [SECRET]})
    return table


@pytest.mark.parametrize("is_compacted", [False, True])
def test_an_equality_key_is_nowhere_once_a_tag_is_out_of_the_way(keyed, sinter, is_compacted):
    rows, untouched = keyed.rows(), min(keyed.data_files(), key=lambda entry: entry.records)
    if is_compacted:
        sinter.compact(keyed.folder).report()

    receipt = sinter.run("purge", keyed.folder, "--json", *NOW).report(3)["receipt"]

    assert receipt["held_by"] == [{"reason": "the tag `audit`", "until": None}]
    assert (receipt["erased_before"], len(holders(keyed.folder, SECRET)) > 0) == (None, True)
    assert is_compacted or untouched.path in [entry.path for entry in keyed.data_files()]
    keyed.alter("DROP TAG audit")
    started = time.time()
    check_erased(sinter.run("purge", keyed.folder, "--json", *NOW).report(), keyed.folder, started)
    assert (keyed.rows(), keyed.delete_files()) == (rows, [])


def test_a_branch_and_a_pin_are_named(keyed, sinter):
    keyed.alter("DROP TAG audit", "CREATE BRANCH staging")
    pin = keyed.history()[0]["snapshot-id"]

    report = sinter.run("purge", keyed.folder, "--json", "--pin", pin, *NOW).report(3)

    assert {holder["reason"] for holder in report["receipt"]["held_by"]} == {
        "the branch `staging`",
        "a pin",
    }


@pytest.fixture(params=["delta", "iceberg"])
def deleted(request, tmp_path):
    """Returns the folder of a table from which the value has just been deleted."""
    if request.param == "iceberg":
        table = request.getfixturevalue("keyed")
        table.alter("DROP TAG audit")
        return table.folder
    table = Delta(Disk(tmp_path / "t"))
    table.append({"id": [1, 2], "mail": ["a", SECRET]})
    table.load().delete(f"mail = '{SECRET}'")
    return tmp_path / "t"


def test_by_default_the_history_is_kept_and_the_receipt_says_until_when(spark, deleted, sinter):
    before = stamps(deleted)
    planned = sinter.run("purge", deleted, "--json", "--dry-run").report()
    assert (planned["receipt"]["is_complete"], stamps(deleted)) == (False, before)
    assert "--allow-recent" in sinter.run("purge", deleted, "--older-than", "1h").error(2)
    assert stamps(deleted) == before

    receipt = sinter.run("purge", deleted, "--json").report()["receipt"]

    [holder] = receipt["held_by"]
    assert round((seconds(holder["until"]) - time.time()) / 86400) in (5, 7)
    gone = [path.name for path in before.keys() - stamps(deleted).keys() if path.suffix != ".crc"]
    assert (receipt["erased_before"], gone) == (None, [])


def test_a_later_purge_completes_an_earlier_one(spark, deleted, sinter):
    flags, started = ["--json", "--older-than", "2s", "--allow-recent"], time.time()
    [holder] = sinter.run("purge", deleted, *flags).report()["receipt"]["held_by"]
    time.sleep(max(0, seconds(holder["until"]) - time.time()))

    receipt = sinter.run("purge", deleted, *flags).report()["receipt"]

    assert seconds(receipt["erased_before"]) >= started - 0.001
    assert holders(deleted, SECRET) == []


def test_a_young_orphan_keeps_the_receipt_open(sinter, tmp_path):
    table = Delta(Disk(tmp_path / "t"))
    table.fill()
    (tmp_path / "t/failed.parquet").write_bytes(SECRET.encode())

    receipt = sinter.run("purge", table.location, "--json").report()["receipt"]

    assert any("orphans" in holder["reason"] for holder in receipt["held_by"])


@pytest.mark.parametrize("is_versioned", [False, True])
def test_a_buckets_versioning_is_named(sinter, minio, tmp_path, is_versioned):
    bucket, sinter.variables = "versioned" if is_versioned else BUCKET, minio.variables
    if is_versioned:
        minio.client().create_bucket(Bucket=bucket)
        minio.client().put_bucket_versioning(
            Bucket=bucket, VersioningConfiguration={"Status": "Enabled"}
        )
    table = Delta(Bucket(minio, f"s3://{bucket}/{tmp_path.name}"))
    table.fill()
    table.load().delete("id = 3")
    command = ["purge", table.location, "--json", "--conditional-puts", *NOW]

    receipt = sinter.run(*command).report(3 if is_versioned else 0)["receipt"]

    assert (receipt["is_complete"], len(table.rows())) == (not is_versioned, 29)
    if is_versioned:
        assert "--versions-kept-for" in receipt["held_by"][0]["reason"]
        [holder] = sinter.run(*command, "--versions-kept-for", "2d").report()["receipt"]["held_by"]
        assert round((seconds(holder["until"]) - time.time()) / 86400) == 2


def test_a_short_history_leaves_the_files_of_a_write_under_way(deleted, sinter, spark):
    pending = deleted / ("data" if (deleted / "data").exists() else "") / "pending.parquet"
    pending.write_bytes(b"rows")

    [holder] = sinter.run("purge", deleted, "--json", *NOW).report()["receipt"]["held_by"]

    assert ("orphans" in holder["reason"], pending.exists()) == (True, True)
    report = sinter.run("purge", deleted, "--json", *NOW, "--orphans-older-than", "0s").report()
    assert (report["receipt"]["is_complete"], pending.exists()) == (True, False)


def test_a_row_that_was_deleted_on_a_branch_is_not_called_erased(spark, warehouse, sinter):
    table = Table(spark, warehouse, "branched")
    table.create("id bigint, mail string")
    table.sql("INSERT INTO {t} VALUES (1, 'a')")
    table.alter("CREATE BRANCH staging")
    table.sql(f"INSERT INTO {{t}}.branch_staging SELECT * FROM ({ROWS.format(40, 44)})")
    table.sql("DELETE FROM {t}.branch_staging WHERE id = 42")

    receipt = sinter.run("purge", table.folder, "--json", *NOW).report(3)["receipt"]

    assert receipt["held_by"] == [{"reason": "the branch `staging`", "until": None}]


def test_an_imported_file_that_an_earlier_expiry_spared_is_named(
    spark, warehouse, sinter, tmp_path
):
    table = Table(spark, warehouse, "imported")
    table.create("id bigint, mail string")
    (source := tmp_path / "source").mkdir()
    pq.write_table(pa.table({"id": [1, 2], "mail": ["a", SECRET]}), source / "f.parquet")
    table.call("add_files", f"source_table => '`parquet`.`{source}`'")
    table.sql("DELETE FROM {t} WHERE id = 2")
    sinter.compact(table.folder, "--rewrite-all").report()
    assert sinter.run("expire", table.folder, "--json", *NOW).report()["spared"]

    [holder] = sinter.run("purge", table.folder, "--json", *NOW).report(3)["receipt"]["held_by"]

    assert "f.parquet" in holder["reason"]
    (source / "f.parquet").unlink()
    assert sinter.run("purge", table.folder, "--json", *NOW).report()["receipt"]["is_complete"]


def test_a_purge_that_an_engine_has_undone_never_comes_true(keyed, sinter):
    keyed.alter("DROP TAG audit")
    before = keyed.history()[-1]["snapshot-id"]
    sinter.run("purge", keyed.folder, "--json").report()
    keyed.call("rollback_to_snapshot", f"snapshot_id => {before}")
    keyed.sql("INSERT INTO {t} VALUES (5, 'c')")
    time.sleep(2)
    keyed.call("expire_snapshots", "older_than => TIMESTAMP '2999-01-01'")

    flags = ["--json", "--older-than", "2s", "--allow-recent"]
    assert sinter.run("purge", keyed.folder, *flags).report()["receipt"]["erased_before"] is None
