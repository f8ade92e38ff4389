"""Measures `verify`, and prints Markdown.

The case `quick` checks tables of 100,000 files on MinIO. The other cases race `--deep` against
DuckDB, which counts the values of every column in the same files. DuckDB's time leaves out its
start, and Sinter's is its whole process.
"""

import argparse
import io
import json
import os
import statistics
import tarfile
import tempfile
from pathlib import Path

import pyarrow as pa
from deltalake import Schema
from deltalake.transaction import AddAction, create_table_with_add_actions
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.typedef import Record

import defaults
from arguments import parse_cases, usual_warehouse
from harness.plain.folder import parquet_bytes
from harness.servers.s3 import BUCKET, S3, start_minio
from measure import run_process, run_script, say

FILES, PARTITIONS = 100_000, 100
ROW = pa.table({"id": [1], "part": [0]})
CONTENT = parquet_bytes(ROW)
DUCKDB = """
import sys, time
import duckdb
connection = duckdb.connect(config={"autoinstall_known_extensions": False})
connection.execute("SET enable_progress_bar = false")
start = time.perf_counter()
query = "SELECT count(COLUMNS(*)) FROM read_parquet(?, hive_partitioning = false)"
connection.execute(query, [sys.argv[1:]]).fetchall()
print(time.perf_counter() - start)
"""


def store(s3: S3, keys: list[str]) -> None:
    """MinIO unpacks an archive into objects, which is much faster than a request for each."""
    for start in range(0, len(keys), 5000):
        packed = io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w") as archive:
            for key in keys[start : start + 5000]:
                (member := tarfile.TarInfo(key)).size = len(CONTENT)
                archive.addfile(member, io.BytesIO(CONTENT))
        unpack = {"Snowball-Auto-Extract": "true"}
        s3.client().put_object(
            Bucket=BUCKET, Key="all.tar", Body=packed.getvalue(), Metadata=unpack
        )


def iceberg_table(s3: S3, folder: Path, files: int) -> list[str]:
    """Returns the arguments that name a table with one commit for each partition."""
    uri = f"sqlite:///{folder}/catalog.db"
    catalog = SqlCatalog("lake", uri=uri, warehouse=f"s3://{BUCKET}", **s3.properties)
    catalog.create_namespace("db")
    table = catalog.create_table("db.t", ROW.schema, location=f"s3://{BUCKET}/iceberg")
    table.update_spec().add_identity("part").commit()
    for part in range(PARTITIONS):
        keys = [f"iceberg/data/part={part}/{n}.parquet" for n in range(files // PARTITIONS)]
        store(s3, keys)
        with table.transaction() as change, change.update_snapshot().fast_append() as append:
            for key in keys:
                file = DataFile.from_args(
                    content=DataFileContent.DATA,
                    file_path=f"s3://{BUCKET}/{key}",
                    file_format=FileFormat.PARQUET,
                    partition=Record(part),
                    record_count=1,
                    file_size_in_bytes=len(CONTENT),
                )
                file.spec_id = table.spec().spec_id
                append.append_data_file(file)
    return ["lake.db.t", "--catalog-uri", uri]


def delta_table(s3: S3, files: int) -> list[str]:
    """Returns the argument that names a table whose files are all in one folder."""
    names, url = [f"{n}.parquet" for n in range(files)], f"s3://{BUCKET}/delta"
    store(s3, [f"delta/{name}" for name in names])
    create_table_with_add_actions(
        url,
        Schema.from_arrow(ROW.schema),
        [AddAction(name, len(CONTENT), {}, 0, True, '{"numRecords":1}') for name in names],
        storage_options=s3.variables | {"AWS_ALLOW_HTTP": "true"},
    )
    return [url]


def verify(options: argparse.Namespace, arguments: list[str], key: str, files: int) -> float:
    """Returns the median time of a check, whose report must count all the files under `key`."""
    command = [options.sinter, "verify", "--json", *arguments]
    runs = [run_process(command) for _ in range(options.runs)]
    if (counted := json.loads(runs[-1][1])[key]["files"]) != files:
        raise SystemExit(f"error: {counted} of {files} files were {key}")
    return statistics.median(run.seconds for run, _ in runs)


def quick(options: argparse.Namespace) -> list[str]:
    files = max(int(FILES * options.scale) // PARTITIONS, 1) * PARTITIONS
    with tempfile.TemporaryDirectory() as scratch, start_minio(Path(scratch)) as s3:
        os.environ.update(s3.variables)
        tables = {
            f"Iceberg in {PARTITIONS} partitions": iceberg_table(s3, Path(scratch), files),
            "Delta in one folder": delta_table(s3, files),
        }
        return [
            f"| Quick, {name} | {files:,} | {verify(options, table, 'checked', files):.2f} | |"
            for name, table in tables.items()
        ]


def deep(options: argparse.Namespace, name: str) -> list[str]:
    warehouse = (options.warehouse or usual_warehouse(options.scale)).resolve()
    delta, iceberg = defaults.ensure_default(warehouse, name, options.scale)
    table, paths = [str(delta)], defaults.delta_files(delta)
    if defaults.DEFAULTS[name].is_iceberg:
        uri, paths = defaults.catalog_uri(iceberg), defaults.iceberg_files(iceberg)
        table = [f"{defaults.CATALOG}.{defaults.TABLE}", "--catalog-uri", uri]
    theirs = statistics.median(run_script(DUCKDB, *paths).seconds for _ in range(options.runs))
    ours = verify(options, [*table, "--deep"], "decoded", len(paths))
    return [f"| Deep, `{name}` | {len(paths):,} | {ours:.2f} | {theirs:.2f} |"]


def main() -> None:
    cases = ["quick", *defaults.DEFAULTS]
    parser = argparse.ArgumentParser(
        prog="bench/run verify",
        description=__doc__,
        epilog=f"cases: {', '.join(cases)}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    options = parse_cases(parser, cases)
    print("| Check | Files | Sinter, s | DuckDB, s |\n|---|--:|--:|--:|")
    for name in options.cases or cases:
        say(name)
        print(*(quick(options) if name == "quick" else deep(options, name)), sep="\n", flush=True)


if __name__ == "__main__":
    main()
