"""Plain Parquet tables in a Hive Metastore or Glue, whose partitions move to new folders."""

import itertools
import shutil
import tomllib
import uuid
from pathlib import Path

import pytest
from pyarrow.fs import LocalFileSystem
from pyiceberg.io.pyarrow import PyArrowFileIO

from harness.catalogs.hive_table import InGlue, InMetastore
from harness.catalogs.small_table import reach
from harness.cluster.watcher import watching
from harness.delta.table import Delta
from harness.iceberg.catalog_table import flags
from harness.iceberg.lake import key, until_now
from harness.servers.s3 import BUCKET
from harness.sinter import finish, listing
from harness.storage.table_files import Disk
from harness.waiting import wait_for

SWITCH = ["--switch-locations", "--cold-for=0s"]


@pytest.fixture
def table(metastore, tmp_path):
    return InMetastore(metastore, LocalFileSystem(), f"file://{tmp_path}/lake/t")


@pytest.fixture
def run(sinter, table, thrift_proxy):
    at = ["--catalog-uri", thrift_proxy.uri, "--json"]
    return lambda command, *more: sinter.run(command, table.name, *at, *more)


def check_life_cycle(table, run):
    table.fill()
    sources = table.live_files()

    assert run("compact", *SWITCH).report()["after"]["data_files"] == 2
    assert (table.read(), len(table.live_files())) == (table.ids, 2)
    assert run("compact", *SWITCH).report()["outcome"] == "nothing-to-do"
    run("rollback").report()
    assert table.live_files() == sources
    run("compact", *SWITCH).report()

    unchanged, late = table.folder("b"), table.write(table.first_folder("a"))
    run("expire", *until_now()).report()
    assert sorted(table.data_files(table.location)) == sorted([*sources, late])
    run("expire", "--delete-sources", *until_now()).report()
    assert run("remove-orphans", *until_now()).report()["deleted"]["files"] == 2
    assert table.data_files(table.location) == [late]

    run("compact", *SWITCH).report()
    assert (table.read(), table.folder("b")) == (table.ids, unchanged)


def test_the_life_cycle_in_hive_2(table, run):
    check_life_cycle(table, run)


def test_the_life_cycle_in_hive_4(metastore_4, sinter, tmp_path):
    table = InMetastore(metastore_4, LocalFileSystem(), f"file://{tmp_path}/t")
    at = [table.name, "--json", "--catalog-uri", metastore_4.uri]

    check_life_cycle(table, lambda command, *more: sinter.run(command, *at, *more))


@pytest.fixture
def in_glue(glue, minio):
    files = PyArrowFileIO(minio.properties).fs_by_scheme("s3", None)
    return InGlue(glue, files, f"s3://{BUCKET}/{uuid.uuid4().hex[:8]}/t")


def test_the_life_cycle_in_glue(in_glue, glue_proxy, proxy, sinter):
    at = [in_glue.name, "--json", *flags("catalog", glue_proxy.properties)]

    check_life_cycle(in_glue, lambda command, *more: sinter.run(command, *at, *more))


def test_sinter_is_killed_after_each_write_to_the_store(in_glue, glue_proxy, proxy, sinter):
    in_glue.fill()
    at = [in_glue.name, *flags("catalog", glue_proxy.properties)]

    def is_killed_at(step):
        hold = proxy.hold("^(PUT|POST|DELETE) ", answered=True)
        hold.spares = step
        with sinter.start("compact", *at, *SWITCH, "--rewrite-all") as process:
            wait_for("the write", lambda: hold.statuses or process.poll() is not None)
            assert process.returncode in (None, 0), process.communicate()
        hold.pattern = "^$"
        hold.drop()
        return bool(hold.statuses)

    reads = [in_glue.read() for _ in itertools.takewhile(is_killed_at, range(100))]

    assert 8 < len(reads) < 100
    assert all(ids == in_glue.ids for ids in reads)
    for stage in (["expire", "--delete-sources"], ["remove-orphans"]):
        sinter.run(*stage, *at, "--json", *until_now()).report()
    assert (in_glue.read(), len(in_glue.live_files())) == (in_glue.ids, 2)


def test_a_delta_table_is_named_through_glue(glue, glue_proxy, sinter, tmp_path):
    (delta := Delta(Disk(tmp_path / "t"))).fill()
    rows, table = delta.rows(), InGlue(glue, LocalFileSystem(), f"file://{tmp_path}/t")
    table.create({"table_type": "delta"})

    report = sinter.compact(table.name, *flags("catalog", glue_proxy.properties)).report()

    assert (report["outcome"], delta.rows()) == ("committed", rows)


def test_commands_and_a_first_policy_find_a_delta_table_by_pattern(
    glue, glue_proxy, sinter, tmp_path
):
    (delta := Delta(Disk(tmp_path / "t"))).fill()
    rows, table = delta.rows(), InGlue(glue, LocalFileSystem(), f"file://{tmp_path}/t")
    table.create({"table_type": "delta"})
    at = [f"lake.{table.database}.*", "--json", *flags("catalog", glue_proxy.properties)]

    config = sinter.run("init", *at, "--dry-run").report()["config"]
    [report] = sinter.run("compact", *at).report()["tables"]

    assert list(tomllib.loads(config)["tables"]) == [table.name]
    assert (report["outcome"], delta.rows()) == ("committed", rows)


def test_nothing_moves_without_the_flag_or_while_the_files_are_new(table, run):
    table.fill()
    sources = table.live_files()

    assert "--switch-locations" in run("compact").error(code=2)
    assert run("compact", "--switch-locations").report()["outcome"] == "nothing-to-do"
    assert table.live_files() == sources


@pytest.mark.parametrize("change", ["file", "location"])
def test_a_partition_that_changes_just_before_its_switch(table, thrift_proxy, sinter, change):
    table.fill()
    check = thrift_proxy.hold("^get_partition$")
    at = [table.name, "--json", "--catalog-uri", thrift_proxy.uri]

    with sinter.start("compact", *at, *SWITCH) as process:
        reach(check, process)
        if change == "location":
            shutil.copytree(key(table.folder("b")), key(moved := f"{table.location}/moved"))
            table.set_folder("b", moved)
        table.write(table.folder("b"))
        check.release()
        finish(process).report()

    assert table.read() == table.ids
    sinter.run("compact", *at, *SWITCH).report()
    assert (table.read(), len(table.live_files())) == (table.ids, 2)


def test_a_switch_whose_answer_is_lost(table, thrift_proxy, run):
    table.fill()
    thrift_proxy.hold("^alter_partition", answered=True).drop()

    assert run("compact", *SWITCH).report()["outcome"] == "committed"
    assert (table.read(), len(table.live_files())) == (table.ids, 2)


def test_an_old_folder_that_a_writer_overwrites_is_neither_taken_in_nor_deleted(table, run):
    table.fill()
    run("compact", *SWITCH).report()
    shutil.rmtree(key(table.first_folder("a")))
    theirs = table.write(table.first_folder("a"))

    assert "overwritten" in run("compact", *SWITCH).error()
    run("expire", "--delete-sources", *until_now()).report()
    assert table.data_files(table.location) == [theirs]


def test_no_rollback_loses_a_later_write(table, run):
    table.fill()
    run("compact", *SWITCH).report()
    table.write(table.folder("a"))

    assert "a writer has changed" in run("rollback").error()
    assert table.read() == table.ids


def test_the_sources_stay_if_an_output_is_gone(table, run):
    table.fill()
    run("compact", *SWITCH).report()
    Path(table.live_files()[0]).unlink()

    run("expire", "--delete-sources", *until_now()).report()

    assert len(table.data_files(table.first_folder("a"))) == 3


@pytest.mark.parametrize(
    ("parameter", "value", "word"),
    [
        ("projection.enabled", "true", "Athena"),
        ("spark.sql.sources.provider", "parquet", "MSCK REPAIR"),
        ("spark.sql.sources.schema.numBuckets", "4", "bucketed"),
        ("UPDATED_BY_CRAWLER", "nightly", "crawler"),
        ("sinter.enabled", "false", "sinter.enabled"),
    ],
)
def test_a_table_that_must_stay_where_it_is(table, run, tmp_path, parameter, value, word):
    table.fill({parameter: value})
    before = listing(tmp_path / "lake")

    assert word in run("compact", *SWITCH).error()
    assert listing(tmp_path / "lake") == before


def test_only_the_policy_key_lets_a_pattern_take_a_table_in(table, metastore, sinter, tmp_path):
    other = InMetastore(metastore, LocalFileSystem(), f"file://{tmp_path}/other")
    other.fill({"sinter.switch-locations": "true"})
    table.fill()
    sections = [
        f'[catalog.lake]\nuri = "{metastore.uri}"',
        f'[tables."lake.{other.database}.*"]',
        f'[tables."lake.{table.database}.*"]\nswitch-locations = true',
    ]
    policy = {"check_every": "200ms", "quiet_for": "0s", "cold_for": "0s"}

    with watching(sinter, "\n".join(sections), **policy) as node:
        wait_for("the partitions to move", lambda: len(table.live_files()) == 2)
        watched = [own["table"] for own in node.api("tables")[1]["tables"]]

    assert (table.read(), watched) == (table.ids, [table.name])
