"""Without flags, compaction keeps the order that a table declares, and says how well it is kept."""

import random
from itertools import pairwise

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.transforms import IdentityTransform

from harness.iceberg.lake import Lake

SCHEMA = pa.schema({"key": pa.int64(), "other": pa.int64(), "body": pa.binary()})
ROWS = 500


class OrderedTable:
    """A table sorted by `key`, in which five appends fill a file of the target size."""

    def __init__(self, sinter, folder):
        self.sinter, self.random, self.keys = sinter, random.Random(1), []
        catalog = Lake(sinter, folder, None).catalog
        catalog.create_namespace_if_not_exists("db")
        properties = {"write.target-file-size-bytes": "90000"}
        self.table = catalog.create_table("db.t", SCHEMA, properties=properties)
        with self.table.update_sort_order() as order:
            order.asc("key", IdentityTransform())

    def append(self, key=None, times=1):
        for _ in range(times):
            keys = [key() if key else self.random.randrange(10**6) for _ in range(ROWS)]
            others = [self.random.randrange(10**6) for _ in keys]
            bodies = [self.random.randbytes(28) for _ in keys]
            self.table.refresh().append(pa.table([keys, others, bodies], schema=SCHEMA))
            self.keys += keys

    def compact(self, *flags):
        report = self.sinter.compact("lake.db.t", *flags).report()
        assert self.sinter.compact("lake.db.t", *flags).report()["outcome"] == "nothing-to-do"
        assert sorted(key for keys in self.files().values() for key in keys) == sorted(self.keys)
        return report

    def inspect(self):
        return self.sinter.run("inspect", "lake.db.t", "--json").report()

    def files(self, column="key"):
        paths = (task.file.file_path for task in self.table.refresh().scan().plan_files())
        return {path: pq.read_table(path)[column].to_pylist() for path in paths}

    def files_for_a_lookup(self, column="key"):
        files = self.files(column).values()
        bounds, values = [(min(own), max(own)) for own in files], [v for own in files for v in own]
        return sum(low <= value <= high for low, high in bounds for value in values) / len(values)

    def is_one_run(self):
        return all(
            a <= b for a, b in pairwise(k for own in sorted(self.files().values()) for k in own)
        )


@pytest.fixture
def ordered(sinter, tmp_path):
    return OrderedTable(sinter, tmp_path)


def test_a_large_run_is_left_alone_until_the_partition_is_cold(ordered):
    ordered.append(times=20)
    ordered.compact()
    first_run = set(ordered.files())
    assert ordered.is_one_run()
    assert {task.file.sort_order_id for task in ordered.table.scan().plan_files()} == {1}

    ordered.append(times=5)
    ordered.compact()

    assert first_run < set(ordered.files())
    assert ordered.files_for_a_lookup() == pytest.approx(2, abs=0.05)
    assert ordered.compact("--cold-for", "0s")["outcome"] == "committed"
    assert ordered.is_one_run()


def test_late_rows_get_a_file_of_their_own(ordered):
    def key():
        now = len(ordered.keys) + ordered.random.randrange(ROWS)
        return now if ordered.random.random() > 0.02 else ordered.random.randrange(now + 1)

    ordered.append(lambda: len(ordered.keys) + ordered.random.randrange(ROWS), times=20)
    ordered.compact()
    earlier, first_new_key = set(ordered.files()), len(ordered.keys)
    ordered.append(key, times=5)

    ordered.compact()

    new = [keys for path, keys in ordered.files().items() if path not in earlier]
    late, recent = sorted(new)
    assert earlier < set(ordered.files())
    assert len(late) < 100
    assert min(recent) > 0.95 * first_new_key


def test_a_bin_packed_table_is_measured_and_mended(ordered, sinter):
    ordered.append(times=20)
    ordered.compact("--strategy", "binpack")
    before = ordered.files_for_a_lookup()
    assert before > 3

    found = ordered.inspect()

    [key] = found["clustering"]
    assert key == {
        "key": "key",
        "overlap": pytest.approx(1, abs=0.05),
        "files_per_lookup": pytest.approx(before, rel=0.05),
        "files_per_lookup_after": 1,
    }
    assert "overlapping-files" in [cause["cause"] for cause in found["causes"]]
    assert "files for a lookup" in sinter.run("inspect", "lake.db.t").stdout
    assert ordered.compact()["clustering"] == [key]
    assert ordered.is_one_run()
    assert ordered.inspect()["advice"] is None


def test_a_policys_curve_takes_the_place_of_the_declared_order(ordered):
    properties = {"sinter.cluster-by": "key,other", "write.target-file-size-bytes": "15000"}
    ordered.table.transaction().set_properties(properties).commit_transaction()
    ordered.append(times=20)

    report = ordered.compact()

    assert [own["key"] for own in report["clustering"]] == ["key", "other"]
    files = len(ordered.files())
    assert files > 16
    for column in ("key", "other"):
        assert ordered.files_for_a_lookup(column) < 1.6 * files**0.5


def test_maintain_rewrites_a_byte_once_although_its_sort_is_on(ordered, sinter):
    ordered.table.transaction().set_properties({"sinter.sort": "true"}).commit_transaction()
    ordered.append(times=10)

    stages = sinter.run("maintain", "lake.db.t", "--json").report()["stages"]

    assert sum(stage.get("rows", {}).get("written", 0) for stage in stages) == 10 * ROWS
    assert ordered.is_one_run()


@pytest.mark.parametrize("keys", ["missing", "missing,key"])
def test_a_policys_key_that_the_table_lacks_does_not_stop_a_compaction(ordered, sinter, keys):
    ordered.table.transaction().set_properties({"sinter.sort-by": keys}).commit_transaction()
    ordered.append(times=5)

    finished = sinter.compact("lake.db.t")

    assert finished.report()["outcome"] == "committed"
    assert "no column `missing`" in finished.stderr
    assert ordered.is_one_run() == ("key" in keys)
