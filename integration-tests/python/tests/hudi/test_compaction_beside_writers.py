"""Spark writes to a merge-on-read table on MinIO while jobs run, or after they were killed."""

import uuid

import pytest

from harness.catalogs.small_table import reach
from harness.hudi import s3_job as at
from harness.hudi.compaction import NO_CLUSTERING, merge_on_read
from harness.hudi.judge import ALONE, LOCKED
from harness.hudi.spark_table import METADATA_TABLE, READ_OPTIMIZED, storage_lock
from harness.matrix import combinations
from harness.servers.s3 import BUCKET
from harness.sinter import compact_arguments, finish
from harness.storage.table_files import Bucket

pytestmark = pytest.mark.spark_hudi

MOST_WRITES = 80


@pytest.fixture
def create(engines, minio):
    def run(writer, options=None):
        store = Bucket(minio, f"s3://{BUCKET}/hudi/{uuid.uuid4()}")
        table = merge_on_read(engines, store, writer, options)
        table.spark.reach(minio)
        table.insert()
        table.write("upsert", [0, 1])
        return table

    return run


def settle(sinter, table, *flags):
    sinter.compact(table.location, *flags).report()
    assert table.files.timeline.pending() == []
    assert table.rows(READ_OPTIMIZED) == table.rows()
    table.write("upsert", [0, 3])
    table.check_rows()


@pytest.mark.parametrize("writer", ["1.2", pytest.param("1.2-v6", marks=pytest.mark.matrix)])
def test_an_upsert_during_a_compaction_is_kept(create, sinter, proxy, minio, writer):
    table = create(writer, storage_lock(minio))
    upload = proxy.hold(at.UPLOAD)
    with sinter.start(*compact_arguments(table.location, LOCKED)) as job:
        reach(upload, job)
        table.write("upsert", [0, 2])
        table.write("delete", [1])
        upload.release()
        assert finish(job).report()["after"]["delete_files"] == 2

    table.check_rows()
    settle(sinter, table, LOCKED)


@pytest.mark.parametrize(
    ("writer", "finisher"),
    combinations(["0.15", "1.2"], ["sinter", "hudi"], short=[("0.15", "sinter")]),
)
def test_writers_go_on_after_a_kill(create, sinter, proxy, writer, finisher):
    """In version 6 their logs are then named after the plan, which must therefore be finished."""
    table = create(writer)
    copy = proxy.hold(r"^PUT (?!.*/\.temp/).*-746837-.*\.parquet$", answered=True)
    with sinter.start(*compact_arguments(table.location, ALONE)) as job:
        reach(copy, job)
        job.kill()
    copy.drop()
    [plan] = table.files.timeline.pending()

    table.options["hoodie.compact.inline"] = finisher == "hudi"
    table.write("upsert", [0, 2])
    table.options["hoodie.compact.inline"] = False

    table.check_rows()
    assert table.files.timeline.pending() == ([] if finisher == "hudi" else [plan])
    settle(sinter, table, ALONE)


def test_a_plan_that_must_stay_goes_once_its_file_groups_are_overwritten(create, sinter, proxy):
    table = create("0.15")
    with sinter.start(*compact_arguments(table.location, ALONE)) as job:
        reach(upload := proxy.hold(at.UPLOAD), job)
        job.kill()
    upload.drop()
    table.write("upsert", [0])
    table.write("insert_overwrite", range(10))
    table.write("upsert", [1])

    settle(sinter, table, ALONE)


@pytest.mark.matrix
@pytest.mark.parametrize("writer", ["0.15", "1.2"])
@pytest.mark.parametrize("service", ["compaction", "clustering"])
def test_a_kill_after_each_write(create, sinter, proxy, writer, service):
    options = METADATA_TABLE | {"hoodie.metadata.record.index.enable": True}
    table = create(writer, options | {"hoodie.index.type": "RECORD_INDEX"})
    flags = NO_CLUSTERING
    if service == "clustering":
        table.insert()
        sinter.compact(table.location, ALONE, *NO_CLUSTERING).report()
        flags = ()
    store, model = table.files.store, dict(table.model)
    files = {name: store.read(name) for name in store.stamps()}

    for spares in range(MOST_WRITES):
        for name in store.stamps().keys() - files.keys():
            store.delete(name)
        table.model = dict(model)
        arguments = compact_arguments(table.location, ALONE, *flags)
        if not at.kill_after_write(sinter, proxy, spares, *arguments):
            break
        table.check_rows()
        settle(sinter, table, ALONE)
    assert 15 < spares < MOST_WRITES - 1
