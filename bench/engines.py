"""Races Sinter against Delta's OPTIMIZE and Hudi's clustering, both on Spark, and prints Markdown.

The Delta tables are those of `bench/run`. Hudi writes a twin of each, file for file. Spark's time
leaves out JVM start and a warm-up run. Sinter's is its whole process, with the proof on.
"""

import argparse
import shutil
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from harness import spark_sql
from harness.delta_store import Disk
from harness.hudi import Hudi
from harness.hudi_judge import ALONE
from harness.spark import start_spark
from harness.spark_sql import Spark
from harness.table import Table
from measure import Layout, Result, Run, Subject, disposable, measure, restore, run_process
from race import (
    CASES,
    DeltaSubject,
    Race,
    markdown,
    parse_cases,
    say,
    scan_seconds,
    usual_warehouse,
)
from workloads import delta_folder, ensure, target_bytes

NAMES = ["tiny", "topup", "bulk_java", "zorder"]
# Hudi puts a filter of 430 KB in each file, which would make `tiny` 90 times as large.
HUDI_NAMES = ["topup", "bulk_java"]
HUDI_OPTIONS = {
    "hoodie.embed.timeline.server": "false",
    "hoodie.metadata.enable": "false",
    "hoodie.parquet.compression.codec": "zstd",
}


@dataclass
class HudiSubject:
    """Read by Spark."""

    spark: Spark
    folder: Path

    def rows(self) -> object:
        view = self.spark.view("hudi", self.folder, HUDI_OPTIONS)
        kept = f"SELECT * FROM {view}"
        names = [name for name in self.spark.session.sql(kept).columns() if "file_name" not in name]
        row_hash = f"cast(xxhash64({', '.join(names)}) AS decimal(38, 0))"
        return self.spark.rows(f"SELECT count(*), sum({row_hash}) FROM {view}")

    def layout(self) -> Layout:
        paths = [self.folder / file.path for file in Hudi(Disk(self.folder)).live()]
        size = sum(path.stat().st_size for path in paths)
        return Layout(len(paths), size, 0, scan_seconds(self.folder.name, list(map(str, paths))))


def hudi_twin(spark: Spark, delta: Path) -> HudiSubject:
    folder = delta.parents[1] / "hudi" / delta.name
    restore(folder)
    if not folder.exists():
        draft = folder.with_name(f".{folder.name}.unfinished")
        shutil.rmtree(draft, ignore_errors=True)
        options = HUDI_OPTIONS | {
            "hoodie.table.name": delta.name,
            "hoodie.datasource.write.operation": "bulk_insert",
            "hoodie.datasource.write.partitionpath.field": "hour",
            "hoodie.datasource.write.recordkey.field": "event_id",
            "hoodie.parquet.max.file.size": str(1 << 30),
        }
        # Each file is then a task of its own, and so becomes one file of Hudi's.
        apart = dict.fromkeys(["maxPartitionBytes", "openCostInBytes"], str(1 << 30))
        with spark.configured({f"spark.sql.files.{key}": size for key, size in apart.items()}):
            spark.append(f"SELECT * FROM {spark.view('parquet', delta)}", "hudi", draft, options)
        draft.rename(folder)
    return HudiSubject(spark, folder)


def optimize(spark: Spark, folder: Path, order: tuple[str, ...], target: int) -> None:
    spark.jvm.org.apache.spark.sql.delta.DeltaLog.clearCache()
    settings = {
        "spark.databricks.delta.optimize.maxFileSize": str(target),
        "spark.databricks.delta.optimize.minFileSize": str(target * 3 // 4),
        "spark.sql.parquet.compression.codec": "zstd",
    }
    with spark.configured(settings):
        spark.sql(f"OPTIMIZE delta.`{folder}`" + f" ZORDER BY ({', '.join(order)})" * bool(order))


def cluster(spark: Spark, folder: Path, target: int) -> None:
    options = HUDI_OPTIONS | {
        "hoodie.clustering.plan.strategy.small.file.limit": str(target * 3 // 4),
        "hoodie.clustering.plan.strategy.target.file.max.bytes": str(target),
    }
    pairs = ",".join(f"{key}={value}" for key, value in options.items())
    spark.sql(f"CALL run_clustering(path => '{folder}', options => '{pairs}')")


def race(
    subject: Subject, in_spark: Callable[[], None], flags: list[str], options: argparse.Namespace
) -> dict[str, Result]:
    def with_spark() -> Run:
        start = time.perf_counter()
        in_spark()
        return Run(time.perf_counter() - start)

    def with_sinter() -> Run:
        size = f"--target-size={target_bytes(options.scale)}"
        return run_process([options.sinter, "compact", str(subject.folder), size, *flags])[0]

    rows = subject.rows()
    with disposable(subject.folder):
        with_spark()
    tools = {"Spark": with_spark, "Sinter": with_sinter}
    return {name: measure(subject, rows, run, options.runs) for name, run in tools.items()}


def race_case(
    name: str, folder: Path, sparks: list[Spark], options: argparse.Namespace
) -> list[Race]:
    (with_delta, with_hudi), case, target = sparks, CASES[name], target_bytes(options.scale)
    say(f"{name}: Delta")
    delta = DeltaSubject(folder)
    results = race(
        delta, lambda: optimize(with_delta, folder, case.order, target), case.sinter_flags, options
    )
    races = [Race(name, delta.layout(), {("Delta", tool): own for tool, own in results.items()})]
    if name in HUDI_NAMES:
        say(f"{name}: Hudi")
        hudi = hudi_twin(with_hudi, folder)
        flags = [ALONE, "--timeline-timezone=UTC"]
        results = race(hudi, lambda: cluster(with_hudi, hudi.folder, target), flags, options)
        races.append(
            Race(name, hudi.layout(), {("Hudi", tool): own for tool, own in results.items()})
        )
    return races


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="bench/run engines",
        description=__doc__,
        epilog=f"cases: {', '.join(NAMES)}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    options = parse_cases(parser, NAMES)
    warehouse = (options.warehouse or usual_warehouse(options.scale)).resolve()
    session = start_spark(warehouse, {"spark.driver.memory": "4g"})
    tables = {name: Table(session, warehouse, CASES[name].table) for name in options.cases or NAMES}
    for name, table in tables.items():
        say(f"{name}: preparing {table.folder}")
        ensure(table, options.scale)
    session.stop()

    with ExitStack() as stack:
        sparks = []
        for start, release in [
            (spark_sql.with_iceberg_and_delta, "4.1"),
            (spark_sql.with_hudi, "1.2"),
        ]:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            sparks.append(stack.enter_context(start(folder, release, is_timed=True)))
        races = [
            own
            for name, table in tables.items()
            for own in race_case(name, delta_folder(table), sparks, options)
        ]
    print(markdown(races))
    print(f"\nMedian of {options.runs} at scale {options.scale:g}.")


if __name__ == "__main__":
    main()
