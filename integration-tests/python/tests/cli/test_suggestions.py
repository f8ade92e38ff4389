"""What Sinter answers to a misspelled name, and to the names and keys of Spark."""

import shlex
import uuid

import pytest

from harness.cluster.standalone import standalone, watched_tables
from harness.delta.table import Delta
from harness.servers.s3 import ACCESS_KEY, BUCKET, REGION, SECRET_KEY
from harness.small_lake import batch, check_files, delta_table, iceberg_table
from harness.storage.table_files import Bucket


@pytest.fixture
def events(local_catalog, sinter, sqlite_uri):
    (sinter.home / "sinter.toml").write_text(f'[catalog.lake]\nuri = "{sqlite_uri}"\n')
    return iceberg_table(local_catalog, "db.events", 2)


def test_a_misspelled_table(events, sinter, tmp_path):
    folder = delta_table(tmp_path / "delta" / "orders", 1).location
    meant = {
        "lake.db.evnets": "lake.db.events",
        "lake.bd.events": "lake.db.events",
        "lake.bd.*": "lake.db.*",
        "laek.db.events": "lake",
        folder.replace("orders", "odrers"): folder,
    }

    for command in ("compact", "inspect"):
        for typed, name in meant.items():
            assert f"did you mean `{name}`?" in sinter.run(command, typed).error(), typed
        assert "did you mean" not in sinter.run(command, "lake.db.customers").error()


def test_a_misspelled_table_of_a_policy(events, sinter):
    with (sinter.home / "sinter.toml").open("a") as config:
        config.write('[tables."lake.db.*"]\nmode = "observe"\n')

    with standalone(sinter) as node:
        watched_tables(sinter, node, 1)
        for command in (["pause"], ["resume"], ["tables", "show"]):
            finished = sinter.run(*command, "lake.db.evnets", "--coordinator", node.address())
            assert "did you mean `lake.db.events`?" in finished.error(), command
        assert sinter.run("pause", "--coordinator", node.address()).code == 0
        for command in ("pause", "resume"):
            finished = sinter.run(command, "lake.db.evnets", "--coordinator", node.address())
            assert "did you mean `lake.db.events`?" in finished.error(), command


def test_a_misspelled_column(events, sinter, tmp_path):
    for table in ("lake.db.events", delta_table(tmp_path / "delta", 2).location):
        for flag in ("--where=usr_id = 1", "--sort-by=usr_id", "--unique-key=usr_id"):
            finished = sinter.compact(table, flag)
            assert finished.code != 0, str(finished)
            assert "did you mean `user_id`?" in finished.stderr, str(finished)
        assert "use one of: " in sinter.compact(table, "--where", "colour = 1").error(2)
    check_files(events, 2, written=2)


@pytest.mark.parametrize(
    ("typed", "hint"),
    [
        ("rewrite_data_files t", "Sinter has `sinter compact`"),
        ("system.expire_snapshots t", "Sinter has `sinter expire`"),
        ("OPTIMIZE t", "Sinter has `sinter compact`"),
        ("rewrite_position_delete_files t", "Sinter has `sinter compact-deletes`"),
        ("vacuum t", "Sinter has `sinter expire` and `sinter remove-orphans`"),
        ("compact t --target-file-size-bytes 1000", "Sinter has --target-size"),
        ("compact t --max-file-group-size-bytes=1000", "Sinter has --max-group-size"),
        ("compact t --sort_order id", "Sinter has --sort-by"),
        ("compact t --partial-progress.enabled", "Sinter has --commit-every and --keep-going"),
        ("expire t --retention-hours 168", "Sinter has --older-than"),
        ("compact delta/a delta/b", "put a pattern in quotes"),
    ],
)
def test_sparks_procedures_and_options(sinter, typed, hint):
    assert hint in " ".join(sinter.run(*shlex.split(typed)).error(2).split())


def test_sparks_catalog_keys(events, sinter, sqlite_uri):
    keys = {
        "catalog-impl": "org.apache.iceberg.jdbc.JdbcCatalog",
        "uri": sqlite_uri.replace("sqlite:///", "jdbc:sqlite:"),
        "io-impl": "org.apache.iceberg.aws.s3.S3FileIO",
        "cache-enabled": "false",
    }
    lines = [f'{key} = "{value}"' for key, value in keys.items()]
    (sinter.home / "sinter.toml").write_text("\n".join(["[catalog.lake]", *lines]))

    assert sinter.compact("lake.db.events").report()["outcome"] == "committed"
    check_files(events, 1, written=2)


@pytest.mark.parametrize(
    ("key", "remedy"),
    [
        ("catalog-impl=com.example.OwnCatalog", "set `type` to rest, sql, hive or glue"),
        ("catalog-impl=org.apache.iceberg.hadoop.HadoopCatalog", "give the table's folder"),
        ("spark.sql.catalog.lake.warehouse=w", "write it as `warehouse` under [catalog.lake]"),
        ("s3.path-style-access=maybe", "is not true or false"),
    ],
)
def test_a_key_of_sparks_that_cannot_be_followed(sinter, sqlite_uri, key, remedy):
    flags = ["--catalog-uri", sqlite_uri, "--catalog-property", key]

    assert remedy in sinter.run("files", "lake.db.events", *flags).error(2)


def test_the_keys_of_s3a_reach_the_store(closed_address, minio, sinter):
    table = Delta(Bucket(minio, f"s3://{BUCKET}/delta/{uuid.uuid4()}"))
    table.append(batch(0))
    keys = {
        "fs.s3a.endpoint": minio.endpoint,
        "fs.s3a.endpoint.region": REGION,
        "fs.s3a.path.style.access": "true",
        "fs.s3a.impl": "org.apache.hadoop.fs.s3a.S3AFileSystem",
        "spark.hadoop.fs.s3a.access.key": ACCESS_KEY,
        "spark.hadoop.fs.s3a.secret.key": SECRET_KEY,
    }
    # Sinter's own key wins over Spark's.
    both = keys | {"fs.s3a.endpoint": f"http://{closed_address}", "s3.endpoint": minio.endpoint}

    for given in (keys, both):
        lines = [f'"{key}" = "{value}"' for key, value in given.items()]
        (sinter.home / "sinter.toml").write_text("\n".join(["[storage]", *lines]))

        assert sinter.files(table.location) == table.load().file_uris()
