"""`expire-data` leaves the rows that Spark's `DELETE` with the same condition leaves."""

import random
import threading
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pyarrow as pa
import pytest

from harness.damage import stamps
from harness.delta.table import Delta
from harness.engines.either_format import KINDS, SparkTable
from harness.matrix import combinations
from harness.storage.table_files import Disk

START = datetime(2024, 3, 1, tzinfo=UTC)
ZONES = ["UTC", "America/Los_Angeles", "Asia/Kathmandu", "Pacific/Kiritimati"]
ANY_SHARE = ["--max-delete-share", 1]
# Each column has its type, its value for the instant `at`, its --format, Spark's condition for the
# instant `cut`, and the transforms that can partition it.
TIMES = ["years(ts)", "months(ts)", "days(ts)", "bucket(2, ts)"]
COLUMNS = {
    "instant": ("timestamp", "at", None, "ts < cut", [*TIMES, "hours(ts)"]),
    "local": (
        "timestamp_ntz",
        "cast(at AS timestamp_ntz)",
        None,
        "ts < cast(cut AS timestamp_ntz)",
        TIMES,
    ),
    "date": ("date", "date(at)", None, "ts < date(cut)", [*TIMES, "ts"]),
    "millis": (
        "bigint",
        "unix_millis(at)",
        "epoch-millis",
        "ts < unix_millis(cut)",
        ["truncate(500000000, ts)"],
    ),
    "digits": (
        "int",
        "int(date_format(at, 'yyyyMMdd'))",
        "yyyyMMdd",
        "ts < int(date_format(cut, 'yyyyMMdd'))",
        ["ts"],
    ),
    "text": (
        "string",
        "date_format(at, 'dd.MM.yyyy')",
        "dd.MM.yyyy",
        "to_date(ts, 'dd.MM.yyyy') < date(cut)",
        ["ts"],
    ),
    "iso": (
        "string",
        "date_format(at, \"yyyy-MM-dd'T'HH:mm:ssXXX\")",
        "iso",
        "timestamp(ts) < cut",
        ["truncate(7, ts)"],
    ),
}


@pytest.mark.spark_releases
@pytest.mark.parametrize("seed", combinations(range(14), short=[(seed,) for seed in range(7)]))
def test_random_tables_zones_and_specs(engines, sinter, tmp_path, seed):
    chance, kind = random.Random(seed), list(KINDS)[seed % len(KINDS)]
    column, value, form, condition, transforms = list(COLUMNS.values())[seed % len(COLUMNS)]
    table, zone = SparkTable(engines, sinter, kind, tmp_path), chance.choice(ZONES)
    specs = [own for own in ["", "part", *transforms] if not (table.is_delta and "(" in own)]
    # The times are whole hours and a half apart, so some of them are exactly the cutoff.
    cutoff = START + timedelta(minutes=90 * chance.randrange(60, 260))
    condition = condition.replace("cut", f"timestamp_seconds({cutoff.timestamp():.0f})")
    with table.spark.configured({"spark.sql.session.timeZone": zone}):
        table.create(f"id bigint, part int, ts {column}", chance.choice(specs))
        for batch in range(3):
            steps = f"{chance.randrange(0, 200)} + pmod(hash(id), {chance.choice([5, 40, 120])})"
            at = f"timestamp_seconds({START.timestamp():.0f} + 5400 * ({steps}))"
            at = f"if(id % {chance.choice([9, 999])} = 8, null, {at})"
            rows = f"SELECT id, {at} AS at FROM range({batch * 30}, {batch * 30 + 30}, 1, 1)"
            table.sql(f"INSERT INTO {{t}} SELECT id, int(id % 2), {value} FROM ({rows})")
        table.sql("DELETE FROM {t} WHERE id % 7 = 0")
        before = table.rows("SELECT id FROM {t}")
        local = cutoff.astimezone(ZoneInfo(zone)).replace(tzinfo=None).isoformat()
        flags = ["--column", "ts", "--older-than", local, "--timezone", zone, *ANY_SHARE]
        flags += ["--format", form] if form else []

        report = table.run("expire-data", *flags)

        left = table.rows()
        assert len(before) - len(left) == report["dropped"]["rows"]
        assert table.run("expire-data", *flags)["outcome"] == "nothing-to-do"
        sinter.check_sound(table.folder)
        if report["commits"]:
            table.run("rollback")
            assert table.rows("SELECT id FROM {t}") == before
        # Without the first test, Iceberg's delete by metadata also takes the partition of nulls.
        table.sql(f"DELETE FROM {{t}} WHERE ts IS NOT NULL AND {condition}")
        assert table.rows() == left
    table.spark.session.conf().set("spark.sql.session.timeZone", "UTC")


def fill(table):
    """The ids count days. One file is old, one straddles the tenth day, and one is young."""
    table.create("id bigint, ts timestamp")
    for start in (0, 5, 15):
        rows = f"range({start}, {start + (10 if start else 5)}, 1, 1)"
        at = f"timestamp_seconds({START.timestamp():.0f} + id * 86400)"
        table.sql(f"INSERT INTO {{t}} SELECT id, {at} FROM {rows}")


TEN_DAYS = ["--column", "ts", "--older-than", "2024-03-11"]


@pytest.mark.spark_releases
@pytest.mark.parametrize("kind", ["iceberg-positions", "delta-vectors"])
def test_a_change_feed_sees_exactly_the_dropped_rows(engines, sinter, tmp_path, kind):
    table = SparkTable(engines, sinter, kind, tmp_path)
    fill(table)
    before = stamps(table.folder)
    planned = table.run("expire-data", *TEN_DAYS, "--dry-run")
    assert (planned["expired"]["rows"], planned["undecided"]["rows"], stamps(table.folder)) == (
        5,
        10,
        before,
    )

    report = table.run("expire-data", *TEN_DAYS)

    assert (report["split_files"], report["dropped"]["files"]) == (1, 2)
    changes = table.changes(report["snapshot_before"])
    assert sorted((row["id"], row["kind"]) for row in changes) == [(n, "delete") for n in range(10)]


@pytest.mark.spark_releases
@pytest.mark.parametrize("kind", ["iceberg-vectors", "delta-vectors"])
def test_beside_a_writer_that_adds_and_deletes_rows(engines, sinter, tmp_path, kind):
    table = SparkTable(engines, sinter, kind, tmp_path)
    fill(table)
    done, has_begun = [], threading.Event()

    def write():
        for key in (12, 7, 13, 2):
            has_begun.set()
            try:
                table.sql(f"DELETE FROM {{t}} WHERE id = {key}")
                done.append(key)
            except Exception as refusal:
                # The writer may lose a race for a file, as it may beside a compaction.
                if "Concurrent" not in str(refusal) and "ValidationException" not in str(refusal):
                    raise
            table.sql(f"INSERT INTO {{t}} VALUES ({100 + key}, current_timestamp())")

    writer = threading.Thread(target=write)
    writer.start()
    has_begun.wait()
    for day in range(2, 12):
        sinter.run(
            "expire-data",
            table.folder,
            "--json",
            "--column",
            "ts",
            "--older-than",
            f"2024-03-{day:02}",
        ).report()
    writer.join()

    expected = {*range(10, 25), 102, 107, 112, 113} - set(done)
    assert sorted(row["id"] for row in table.rows()) == sorted(expected)


@pytest.fixture
def delta(tmp_path):
    table = Delta(Disk(tmp_path / "t"))
    times = [START + timedelta(days=day) for day in range(10)]
    table.append(
        {
            "id": range(10),
            "ts": pa.array(times, pa.timestamp("us", "UTC")),
            "v": ["x"] * 10,
            "x": [0.5] * 10,
        }
    )
    return table


def test_too_large_a_share_is_refused_before_anything_is_written(delta, sinter):
    flags = ["--column", "ts", "--older-than", "2024-03-07"]

    assert "6 of the table's 10 rows" in sinter.run("expire-data", delta.location, *flags).error()
    assert delta.log.version() == 0
    assert (
        "Dropped 6 rows"
        in sinter.run("expire-data", delta.location, *flags, "--max-delete-share", 0.6).stdout
    )


def test_an_append_only_table_is_refused(delta, sinter):
    delta.load().alter.set_table_properties({"delta.appendOnly": "true"})

    assert "delta.appendOnly" in sinter.run("expire-data", delta.location, *TEN_DAYS).error()


@pytest.mark.parametrize(
    ("flags", "hint"),
    [
        ("--column ts", "--older-than 90d"),
        ("--column tss --older-than 9d", "did you mean `ts`"),
        ("--column v --older-than 9d", "--format"),
        ("--column x --older-than 9d", "cannot hold times"),
        ("--column ts --older-than 9d --format iso", "leave --format out"),
        ("--column v --older-than 9d --format yy-MM-dd", "whole year"),
        ("--column ts --older-than 9d --timezone Mars", "not a time zone"),
        ("--column ts --older-than 2999-01-01", "in the future"),
    ],
)
def test_bad_options(delta, sinter, flags, hint):
    # A variable that is meant for `expire` must not drop rows.
    sinter.variables["SINTER_OLDER_THAN"] = "1d"

    assert hint in sinter.run("expire-data", delta.location, *flags.split()).error(2)
