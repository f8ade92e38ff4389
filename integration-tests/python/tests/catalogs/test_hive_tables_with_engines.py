"""Spark and Trino share a metastore, in which Sinter moves the partitions of plain tables."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from harness.iceberg.lake import until_now
from harness.proxies.thrift import ThriftProxy
from harness.waiting import wait_for

pytestmark = [pytest.mark.spark_releases, pytest.mark.trino]

SWITCH = ["--switch-locations", "--cold-for=0s"]
MOST_POLLS = 2000
numbers = itertools.count()


class SharedTable:
    def __init__(self, engines, folder, storage):
        self.spark, self.trino = engines.spark_beside_trino(), engines.trino()
        self.name = f"default.shared_{next(numbers)}"
        self.arguments = [f"lake.{self.name}", "--catalog-uri", self.trino.metastore.uri]
        self.ids = []
        self.spark.sql(f"CREATE TABLE {self.name} {storage} LOCATION '{folder}'")
        self.insert("a")
        self.insert("b")

    def insert(self, part):
        first = len(self.ids)
        self.ids += range(first, first + 6)
        source = f"SELECT id FROM range({first}, {first + 6}, 1, 3)"
        self.spark.sql(f"INSERT INTO {self.name} PARTITION (part = '{part}') {source}")

    def check_spark(self):
        rows = self.spark.rows(f"SELECT id FROM {self.name}")
        assert sorted(row["id"] for row in rows) == self.ids

    def check_trino(self):
        assert sorted(id for [id] in self.trino.sql(f"SELECT id FROM hive.{self.name}")) == self.ids

    def check(self):
        self.check_spark()
        self.check_trino()

    def files(self):
        return self.trino.sql(f'SELECT count(DISTINCT "$path") FROM hive.{self.name}')[0][0]


BY_HIVE = "(id bigint) PARTITIONED BY (part string) STORED AS PARQUET"
BY_SPARK = "(id bigint, part string) USING parquet PARTITIONED BY (part)"


@contextmanager
def polling(*checks):
    """Repeats each check in a thread of its own until the block ends."""
    stop = threading.Event()

    def poll(check):
        for count in range(MOST_POLLS):
            check()
            if stop.wait(0.1):
                return count
        return 0

    with ThreadPoolExecutor(len(checks)) as pool:
        pollers = [pool.submit(poll, check) for check in checks]
        try:
            yield
        finally:
            stop.set()
    assert all(poller.result() for poller in pollers)


@pytest.mark.matrix
def test_every_row_is_seen_once_while_sinter_is_killed_at_each_request(engines, sinter, tmp_path):
    table = SharedTable(engines, tmp_path / "table", BY_HIVE)

    def is_killed_at(step):
        with ThriftProxy(table.trino.metastore) as proxy:
            hold = proxy.hold(".", answered=True)
            hold.spares = step
            command = ["compact", table.arguments[0], "--catalog-uri", proxy.uri, "--rewrite-all"]
            with sinter.start(*command, *SWITCH) as process:
                wait_for("the request", lambda: hold.statuses or process.poll() is not None)
                assert process.returncode in (None, 0), process.communicate()
                return bool(hold.statuses)

    with polling(table.check_spark, table.check_trino):
        steps = len([table.check() for _ in itertools.takewhile(is_killed_at, range(100))])

    assert 10 < steps < 100
    table.check()
    assert table.files() == 2


@pytest.mark.parametrize("storage", [BY_HIVE, BY_SPARK], ids=["hive", "spark"])
def test_spark_writes_after_every_stage(engines, sinter, tmp_path, storage):
    table = SharedTable(engines, tmp_path / "table", storage)

    def run(stage, *flags):
        report = sinter.run(stage, *table.arguments, "--json", *flags).report()
        assert report["outcome"] in ("committed", "done")
        table.check()

    run("compact", *SWITCH)
    assert table.files() == 2
    run("rollback")
    assert table.files() == 6
    run("compact", *SWITCH)
    table.insert("a")
    table.insert("c")
    table.check()
    run("compact", *SWITCH)
    run("expire", "--delete-sources", *until_now())
    assert (table.files(), [*(tmp_path / "table").rglob("*.parquet")]) == (3, [])
    table.spark.sql(f"INSERT OVERWRITE {table.name} PARTITION (part = 'a') SELECT 0")
    table.ids = [0, *range(6, 12), *range(18, 24)]
    table.check()
    assert sinter.compact(*table.arguments, *SWITCH).report()["outcome"] == "nothing-to-do"


def test_a_delta_table_is_named_through_the_metastore(engines, sinter, tmp_path):
    table = SharedTable(engines, tmp_path / "table", BY_SPARK.replace("parquet", "delta"))

    report = sinter.compact(*table.arguments).report()

    assert (report["table"], report["after"]["data_files"]) == (table.arguments[0], 2)
    table.check_spark()
