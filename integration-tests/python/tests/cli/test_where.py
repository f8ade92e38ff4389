"""`--where` with Spark's dates, intervals and casts, judged by the partitions that it picks."""

from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pytest
from pyiceberg.catalog.sql import SqlCatalog

from harness.delta.table import Delta
from harness.storage.table_files import Disk

# These lie around the first day of 2024.
FIXED = {
    "eve": "2023-12-31 23:59",
    "start": "2024-01-01 00:00",
    "end": "2024-01-01 23:59",
    "next": "2024-01-02 00:00",
}
# These are ages in days, far enough from each bound that midnight may pass during a test.
AGES = {"month": 45, "week": 10, "now": 0}
OLD = "eve start end next"

PICKS = {
    "ts < now()": f"{OLD} month week now",
    "ts > current_timestamp + INTERVAL 1 HOUR": "",
    "ts >= now() - INTERVAL '5 hours'": "now",
    "ts < current_date - INTERVAL 1 DAY": f"{OLD} month week",
    "ts >= current_date() - interval '2' week": "week now",
    "current_date - INTERVAL 1 MONTH > ts": f"{OLD} month",
    "date(ts) < current_date - 20": f"{OLD} month",
    "date(ts) BETWEEN date_sub(current_date, 50) AND date_add(current_date, -5)": "month week",
    "date(ts) = '2024-01-01'": "start end",
    "date(ts) <> '2024-01-01'": "eve next month week now",
    "date(ts) < DATE '2024-01-01'": "eve",
    "to_date(ts) <= '2024-01-01'": "eve start end",
    "NOT date(ts) <= '2024-01-01'": "next month week now",
    "date(ts) IN ('2023-12-31', '2024-01-02')": "eve next",
    "year(ts) = 2023": "eve",
    "CAST(ts AS DATE) = CAST('2024-01-02 10:00' AS DATE)": "next",
    "CAST(ts AS TIMESTAMP) < TIMESTAMP '2024-01-01 12:00:00'": "eve start",
    "ts < date_trunc('YEAR', DATE '2024-06-15')": "eve",
    "date(ts) < TIMESTAMP '2023-12-31 01:00:00'": "eve",
    "CAST(id AS STRING) = '1'": "start",
}
REFUSALS = {
    "CAST(id AS INT) = 1": "compare it without one",
    "CAST(id AS STRING) < '10'": "compare it without one",
    "month(ts) = 1": "is not a column, its date(), its year() or a cast of it",
    "date(ts) = 'soon'": "`soon` is not a date",
    "year(ts) = 'last'": "`last` is not a year",
    "ts < next_day(current_date, 'MON')": "is not a number or a quoted value",
}


@pytest.fixture(scope="module", params=["iceberg", "delta"])
def table(request, tmp_path_factory):
    """The arguments that name a table with two files for each of the times."""
    folder, now = tmp_path_factory.mktemp("where"), datetime.now(UTC) - timedelta(minutes=1)
    times = {part: datetime.fromisoformat(f"{time}Z") for part, time in FIXED.items()}
    times |= {part: now - timedelta(days) for part, days in AGES.items()}
    rows = pa.table({"id": range(len(times)), "part": list(times), "ts": list(times.values())})
    if request.param == "delta":
        for _ in range(2):
            Delta(Disk(folder)).append(rows, partition_by=["part"])
        return [folder]
    uri = f"sqlite:///{folder}/catalog.db"
    catalog = SqlCatalog("lake", uri=uri, warehouse=f"file://{folder}")
    catalog.create_namespace("db")
    created = catalog.create_table("db.t", rows.schema)
    with created.update_spec() as spec:
        spec.add_identity("part")
    for _ in range(2):
        created.append(rows)
    return ["lake.db.t", "--catalog-uri", uri]


def test_the_partitions_that_a_filter_picks(sinter, table):
    def picked(where):
        plan = sinter.compact(*table, "--dry-run", "--where", where).report()["plan"]
        return {group["partition"].removeprefix("part=") for group in plan}

    expected = {where: set(parts.split()) for where, parts in PICKS.items()}

    assert {where: picked(where) for where in PICKS} == expected


def test_a_filter_that_cannot_be_followed_is_bad_usage(sinter, table):
    for where, cause in REFUSALS.items():
        assert cause in sinter.compact(*table, "--dry-run", "--where", where).error(2), where
