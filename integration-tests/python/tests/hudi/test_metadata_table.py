"""Hudi's own Spark bundle reads, skips files and writes through a metadata table after Sinter."""

import uuid

import pytest

from harness.catalogs.small_table import reach
from harness.hudi import s3_job as at
from harness.hudi.judge import ALONE
from harness.hudi.metadata_table import check_listings, column_stats
from harness.hudi.spark_table import METADATA_TABLE, SHORT_MEMORY, WRITERS, SparkHudi
from harness.hudi.table import Hudi
from harness.matrix import combinations
from harness.servers.s3 import BUCKET
from harness.sinter import compact_arguments
from harness.storage.table_files import Bucket, Disk

pytestmark = pytest.mark.spark_hudi

TYPES = ["COPY_ON_WRITE", "MERGE_ON_READ"]
# For each column: its value, and a filter that only a part of the rows pass.
COLUMNS = {
    "flag": ("id = 21", "flag"),
    "small": ("smallint(-id)", "small = -29"),
    "real": ("float(id)", "real > 28"),
    "x": ("if(id = 3, double('NaN'), id / 4)", "x > 7.1 AND x < 8"),
    # Hudi 1.2 fails on a comparison with a binary column's bounds, whoever wrote them.
    "bin": ("unhex(concat('FF', 10 + id))", "hex(bin) = 'FF39'"),
    "debt": ("cast(-id * 1000.5 AS decimal(20, 3))", "debt < -28999"),
    "long": ("concat(repeat('é', 300), id)", "long = concat(repeat('é', 300), 9)"),
    "nothing": ("cast(null AS string)", "nothing IS NULL AND id = 0"),
}


def create(engines, store, writer, kind=TYPES[0]):
    release, version = WRITERS[writer]
    table = SparkHudi(engines.hudi(release), Hudi(store), version)
    table.options |= METADATA_TABLE | {"hoodie.datasource.write.table.type": kind}
    return table


@pytest.mark.parametrize(
    ("writer", "kind", "commits"),
    [
        *combinations(WRITERS, TYPES, [6], short=[("1.2", TYPES[1], 6)]),
        pytest.param("1.2", TYPES[0], 30, marks=pytest.mark.matrix),
    ],
)
def test_hudi_reads_and_goes_on_writing(engines, sinter, tmp_path, writer, kind, commits):
    table = create(engines, Disk(tmp_path / "table"), writer, kind)
    table.more_columns = "".join(f", {value} AS {name}" for name, (value, _) in COLUMNS.items())
    for _ in range(3):
        table.insert()
    table.write("upsert", [12])
    times = [table.files.timeline.completed()[1].time]
    answers, inputs = table.answers(times), table.files.live()

    report = sinter.compact(table.location, ALONE).report()

    assert (report["after"]["data_files"], report["after"]["delete_files"]) == (2, 0)
    assert table.answers(times) == answers
    check_listings(table)
    for file in table.files.live():
        stats, ids = column_stats(table, file, "id"), table.files.open(file).read()["id"]
        bounds = [stats.getMinValue().getValue(), stats.getMaxValue().getValue()]
        assert bounds == [min(ids.to_pylist()), max(ids.to_pylist())]
    assert table.matches([where for _, where in COLUMNS.values()]) == [21, 29, 29, 29, 29, 29, 9, 0]

    table.options |= SHORT_MEMORY | {"hoodie.metadata.compact.max.delta.commits": 3}
    table.options |= {"hoodie.compact.inline": kind == TYPES[1]}
    for number in range(commits):
        table.write("upsert", [number, 100 + number])
    table.check_rows()
    assert table.matches(["id = 29", "amount = 3.5", "day = DATE'2024-01-28'"]) == [29, 28, 27]
    assert len(set(inputs) & set(table.files.base_files())) <= 1, "Hudi has not cleaned"
    assert [*(tmp_path / "table/.hoodie/metadata/files").glob("*_2*.hfile")], "it has not compacted"

    assert sinter.compact(table.location, ALONE).report()["outcome"] == "committed"
    table.check_rows()
    check_listings(table)


@pytest.mark.matrix
@pytest.mark.parametrize("writer", ["0.15", "1.2"])
@pytest.mark.parametrize("folder", ["", "Z" * 200], ids=["unpartitioned", "long-name"])
def test_the_keys_of_partitions(engines, sinter, tmp_path, writer, folder):
    table = create(engines, Disk(tmp_path / "table"), writer)
    table.more_columns = f", '{folder}' AS place"
    table.options["hoodie.datasource.write.partitionpath.field"] = "place" if folder else ""
    table.insert()
    table.insert()

    sinter.compact(table.location, ALONE).report()

    table.check_rows()
    assert column_stats(table, *table.files.outputs(), "id").getValueCount() == 20


STEPS = {
    "note": at.NOTE,
    "request": r"^PUT .*\.deltacommit\.requested$",
    "inflight": r"^PUT .*\.deltacommit\.inflight$",
    "log": r"^PUT .*\.log\.",
    "deltacommit": r"^PUT .*\.deltacommit$",
    "commit": at.COMMIT,
}


@pytest.fixture
def killed_at(engines, minio, sinter, proxy):
    def run(writer, step):
        table = create(engines, Bucket(minio, f"s3://{BUCKET}/hudi/{uuid.uuid4()}"), writer)
        table.spark.reach(minio)
        table.options["hoodie.metadata.compact.max.delta.commits"] = 2
        table.insert()
        table.insert()
        hold = proxy.hold(STEPS[step], answered=True)
        with sinter.start(*compact_arguments(table.location, ALONE)) as job:
            reach(hold, job)
            job.kill()
        hold.drop()
        table.check_rows()
        return table

    return run


@pytest.mark.parametrize(
    ("writer", "step"), combinations(["0.15", "1.2"], STEPS, short=[("1.2", "log")])
)
def test_hudi_goes_on_after_a_job_is_killed(killed_at, sinter, writer, step):
    table = killed_at(writer, step)
    table.insert()
    table.insert()

    sinter.compact(table.location, ALONE).report()

    assert table.files.timeline.pending() == []
    table.write("upsert", [0, 11, 22])
    table.check_rows()
    check_listings(table)


@pytest.mark.parametrize("writer", ["0.15", pytest.param("1.2", marks=pytest.mark.matrix)])
def test_a_withdrawn_plan_leaves_nothing_in_the_metadata_table(killed_at, sinter, writer):
    table = killed_at(writer, "deltacommit")
    table.files.store.delete(table.files.outputs()[0].path)

    report = sinter.compact(table.location, ALONE, "--min-input-files", 9).report()

    assert (report["outcome"], table.files.timeline.pending()) == ("nothing-to-do", [])
    assert [name for name in table.files.store.stamps() if "746837" in name] == []
    table.check_rows()
    check_listings(table)
