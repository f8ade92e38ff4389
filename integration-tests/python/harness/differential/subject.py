"""What the differential test needs of a format, and the ways to ask an engine for its answers."""

import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path
from random import Random
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from harness.engine_pool import EnginePool
from harness.folder_readers import exact_rows
from harness.random_table import Filter, RandomTable, hive_type, uuids_as_text, with_uuids_as
from harness.sinter import Sinter
from harness.spark_sql import Spark
from harness.trino import Trino

# Gives the rows, or with filters the ids under each.
Reader = Callable[[Sequence[Filter]], object]

SPARKS = ["3.5", "4.1"]
DELETED = "id < 3 OR id = 13"
DELETED_IDS = {0, 1, 2, 13}


class Subject(ABC):
    # What names it to Sinter, with the flags that it always needs.
    arguments: list[object]
    data: RandomTable
    # The engine that writes it. A release number stands for Spark or, in Hudi, for its bundle.
    writer: str
    # What may follow a compaction, or with `compact-deletes` take its place.
    stages: Sequence[str]
    compact_flags: Sequence[str] = ()

    def __init__(self, random: Random, engines: EnginePool, sinter: Sinter, folder: Path) -> None:
        self.random = random
        self.engines = engines
        self.sinter = sinter
        self.folder = folder
        # What the seed chose, to be shown when it fails.
        self.choices: dict[str, Any] = {}
        # One release of Spark reads each table, whichever wrote it.
        self.reading_spark = self.choose("reading Spark", SPARKS)

    @abstractmethod
    def fill(self) -> None: ...

    @abstractmethod
    def readers(self) -> dict[str, Reader]:
        """For the table as it is now."""

    @abstractmethod
    def go_on_writing(self) -> None:
        """Makes more writes, and requires the writer to find the right ids afterwards."""

    def choose(self, name: str, options: Sequence[Any]) -> Any:
        self.choices[name] = self.random.choice(options)
        return self.choices[name]

    def staged(self, spark: Spark, rows: pa.Table) -> str:
        """A view of the rows in two files, from which Spark writes with two tasks."""
        kind = pa.struct(list(rows.schema))
        if (plain := with_uuids_as(pa.string(), kind)) != kind:
            values = [uuids_as_text(row, kind) for row in rows.to_pylist()]
            rows = pa.Table.from_pylist(values, pa.schema(list(plain)))
        folder = Path(tempfile.mkdtemp(prefix="staged-", dir=self.folder))
        for number, half in enumerate([rows[: len(rows) // 2], rows[len(rows) // 2 :]]):
            pq.write_table(half, folder / f"{number}.parquet")
        return spark.view("parquet", folder)

    def spark_settings(self) -> dict[str, str]:
        """The ways in which Spark's own Parquet writer can store the same values."""
        calendar = self.choose("calendar", ["CORRECTED", "CORRECTED", "LEGACY"])
        times = self.choose("timestamps", ["INT96", "TIMESTAMP_MICROS"])
        return {
            "spark.sql.parquet.datetimeRebaseModeInWrite": calendar,
            "spark.sql.parquet.int96RebaseModeInWrite": calendar,
            "spark.sql.parquet.outputTimestampType": times,
            "spark.sql.parquet.writeLegacyFormat": self.choose("legacy", ["false"] * 3 + ["true"]),
        }

    def hive_columns(self) -> dict[str, str]:
        return {f.name: hive_type(f.type) for f in self.data.schema if f.name != "part"}


def query(name: str, filters: Sequence[Filter], columns: str = "*") -> str:
    scans = [f"SELECT {n} AS f, id FROM {name} WHERE {f.sql}" for n, f in enumerate(filters)]
    return " UNION ALL ".join(scans) or f"SELECT {columns} FROM {name}"


def in_spark(
    spark: Spark,
    source: str,
    path: Path,
    options: Mapping[str, object] | None = None,
    columns: str = "*",
) -> Reader:
    view = cache(lambda: spark.view(source, path, options))
    return lambda filters: spark.rows(query(view(), filters, columns))


def in_trino(trino: Trino, enter: Callable[[], str]) -> Reader:
    """`enter` puts the table in Trino's catalog, and returns its name there."""
    name = cache(enter)
    return lambda filters: sorted(trino.sql(query(name(), filters)), key=repr)


def in_arrow(scan: Callable[[Filter | None], pa.Table]) -> Reader:
    def read(filters: Sequence[Filter]) -> object:
        if filters:
            return [sorted(scan(own)["id"].to_pylist()) for own in filters]
        rows = scan(None)
        return exact_rows(rows.select(sorted(rows.column_names)))

    return read
