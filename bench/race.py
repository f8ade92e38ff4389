"""Races Sinter against Spark's rewrite_data_files and delta-rs's optimize, and prints Markdown.

Spark compacts an Iceberg table, delta-rs a Delta twin of the same files, and Sinter both. Every
run starts from the same table and must leave its rows unchanged. Spark's time leaves out JVM start
and a warm-up run, and delta-rs's leaves out Python's start. Sinter's is its whole process, with
the proof on.
"""

import argparse
import os
import platform
import shutil
import sys
import time
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path

import pyarrow as pa
from deltalake import DeltaTable

from harness.rows import arrow_digest
from harness.spark import digest, start_spark
from harness.table import Table
from measure import Layout, Result, Run, disposable, measure, restore, run_process
from workloads import WORKLOADS, delta_folder, ensure, target_bytes

DELTA_RS = """
import sys, time
from deltalake import DeltaTable, WriterProperties
zstd = WriterProperties(compression="ZSTD", compression_level=3)
start = time.perf_counter()
DeltaTable(sys.argv[1]).optimize.compact(target_size=int(sys.argv[2]), writer_properties=zstd)
print(time.perf_counter() - start)
"""


class IcebergSubject:
    """Read by Spark."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self.folder = table.folder

    def rows(self) -> object:
        return digest(self.table.spark, f"lake.db.{self.table.name}")

    def layout(self) -> Layout:
        [row] = self.table.sql(
            "SELECT count_if(content = 0), sum(if(content = 0, file_size_in_bytes, 0)), "
            "count_if(content > 0) FROM {t}.files"
        )
        return Layout(*row)


@dataclass
class DeltaSubject:
    """Read by delta-rs."""

    folder: Path

    def rows(self) -> object:
        return arrow_digest(pa.RecordBatchReader.from_stream(DeltaTable(self.folder).scan()))

    def layout(self) -> Layout:
        paths = DeltaTable(self.folder).file_uris()
        return Layout(len(paths), sum(Path(path).stat().st_size for path in paths), 0)


@dataclass
class Race:
    case: str
    before: Layout
    # By format and tool.
    results: dict[tuple[str, str], Result]


def say(message: str) -> None:
    print(f"==> {message}", file=sys.stderr, flush=True)


def race(table: Table, sinter: str, runs: int, target: int, has_spark: bool) -> Race:
    iceberg, delta = IcebergSubject(table), DeltaSubject(delta_folder(table))

    def with_spark() -> Run:
        start = time.perf_counter()
        table.call("rewrite_data_files")
        return Run(time.perf_counter() - start)

    def with_delta_rs() -> Run:
        run, seconds = run_process([sys.executable, "-c", DELTA_RS, str(delta.folder), str(target)])
        return Run(float(seconds), run.peak_bytes)

    def with_sinter(folder: Path) -> Run:
        return run_process([sinter, "compact", str(folder), "--target-size", str(target)])[0]

    rows, results = iceberg.rows(), {}
    if has_spark:
        say(f"{table.name}: Spark")
        with disposable(table.folder):
            with_spark()
        results["Iceberg", "Spark"] = measure(iceberg, rows, with_spark, runs)
    say(f"{table.name}: Sinter on Iceberg")
    results["Iceberg", "Sinter"] = measure(iceberg, rows, partial(with_sinter, table.folder), runs)
    if delta.folder.exists():
        rows = delta.rows()
        say(f"{table.name}: delta-rs")
        results["Delta", "delta-rs"] = measure(delta, rows, with_delta_rs, runs)
        say(f"{table.name}: Sinter on Delta")
        results["Delta", "Sinter"] = measure(delta, rows, partial(with_sinter, delta.folder), runs)
    return Race(table.name, iceberg.layout(), results)


def describe(layout: Layout) -> str:
    deletes = f" + {layout.delete_files:,} delete files" if layout.delete_files else ""
    return f"{layout.data_files:,} ({layout.data_bytes / 1e6:,.1f} MB){deletes}"


def markdown(races: list[Race]) -> str:
    lines = [
        "| Case | Files before | Format | Tool | Seconds | Time / Sinter's | Peak memory "
        "| Files after | Size / Spark's |",
        "|---|---|---|---|--:|--:|--:|---|--:|",
    ]
    for each in races:
        heading = [f"`{each.case}`", describe(each.before)]
        sparks = each.results.get(("Iceberg", "Spark"))
        for (table_format, tool), result in each.results.items():
            cells = [
                *heading,
                table_format,
                tool,
                f"{result.seconds:.2f}",
                f"{result.seconds / each.results[table_format, 'Sinter'].seconds:.2f}",
                f"{result.peak_bytes / 2**20:,.0f} MiB" if result.peak_bytes else "",
                describe(result.layout),
                f"{result.layout.data_bytes / sparks.layout.data_bytes:.3f}" if sparks else "",
            ]
            lines.append(f"| {' | '.join(cells)} |")
            heading = ["", ""]
    return "\n".join(lines)


def usual_warehouse(scale: float) -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return cache / f"sinter/bench/scale-{scale:g}"


def parse_arguments() -> argparse.Namespace:
    cases = "\n".join(f"  {name:<10} {fill.__doc__}" for name, fill in WORKLOADS.items())
    parser = argparse.ArgumentParser(
        prog="bench/run",
        description=__doc__,
        epilog=f"cases:\n{cases}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("cases", nargs="*", metavar="CASE", help="default: all")
    parser.add_argument("--runs", type=int, default=3, metavar="N", help="timed runs (default: 3)")
    parser.add_argument("--scale", type=float, default=1.0, metavar="F", help="shrinks the tables")
    parser.add_argument(
        "--warehouse",
        type=Path,
        metavar="DIR",
        help="where the tables are kept and reused (default: under ~/.cache/sinter/bench)",
    )
    parser.add_argument("--sinter", metavar="PATH", help="a ready binary, in place of a build")
    parser.add_argument("--no-spark", action="store_true", help="Spark only checks the rows")
    options = parser.parse_intermixed_args()
    if unknown := set(options.cases) - set(WORKLOADS):
        parser.error(f"no case is named {', '.join(sorted(unknown))}")
    if options.runs < 1 or options.scale <= 0:
        parser.error("--runs and --scale must be above zero")
    if not shutil.which(options.sinter or ""):
        parser.error(f"--sinter is not a program: {options.sinter}")
    return options


def main() -> None:
    options = parse_arguments()
    warehouse = (options.warehouse or usual_warehouse(options.scale)).resolve()
    spark = start_spark(
        warehouse, {"spark.driver.memory": "8g", "spark.sql.shuffle.partitions": "4"}
    )
    races = []
    for case in options.cases or WORKLOADS:
        table = Table(spark, warehouse, case)
        restore(table.folder)
        restore(delta_folder(table))
        say(f"{case}: preparing {table.folder}")
        ensure(table, options.scale)
        target = target_bytes(options.scale)
        races.append(race(table, options.sinter, options.runs, target, not options.no_spark))

    iceberg = table.api.IcebergBuild.version()
    print(markdown(races))
    print(
        f"\nMedian of {options.runs} at scale {options.scale:g}, on {os.cpu_count()} cores "
        f"({platform.machine()}). Spark {version('pyspark')} with Iceberg {iceberg}; "
        f"delta-rs {version('deltalake')}."
    )


if __name__ == "__main__":
    main()
