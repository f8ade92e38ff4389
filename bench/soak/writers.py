"""Loops that commit once a second: Iceberg's Java API for appends and upserts, Spark for MERGE."""

import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from py4j.protocol import Py4JJavaError

from soak.lake import Lake
from soak.model import PAYLOAD_SQL, Batch
from soak.workload import Kind, Scale, Table

STATEMENT_TRIES = 10
RACES = ("exceptions.ValidationException", "exceptions.CommitFailedException")


@dataclass
class Clock:
    """The time in which the writers run. It ends early if a part of the soak breaks."""

    scale: Scale
    start: float = field(default_factory=time.monotonic)
    aborted: threading.Event = field(default_factory=threading.Event)

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self.start

    def sleep_until(self, elapsed: float) -> bool:
        """Whether the run is still on then."""
        wait = min(elapsed, self.scale.seconds) - self.elapsed
        return not self.aborted.wait(max(0, wait)) and self.elapsed < self.scale.seconds

    def ticks(self, period: float, phase: float = 0) -> Iterator[int]:
        """The event time, once a period. Time that a slow step loses is not made up for."""
        due = phase
        while self.sleep_until(due):
            yield self.scale.event_time(self.elapsed)
            due = max(due + period, self.elapsed)


def cause(error: Py4JJavaError) -> str:
    root = error.java_exception
    while root.getCause() is not None:
        root = root.getCause()
    return str(root.toString())[:300]


def write_with_java(lake: Lake, table: Table, clock: Clock, phase: float) -> None:
    writer = lake.writer(table.name)
    for now in clock.ticks(1, phase):
        batch = table.next_batch(now)
        try:
            if table.kind is Kind.APPEND:
                writer.append(batch.lines())
            else:
                writer.upsert(batch.lines(), batch.deleted_lines())
        except Py4JJavaError as error:
            table.failures.append(cause(error))
        else:
            table.committed.append(batch)


def write_with_spark(lake: Lake, tables: list[Table], clock: Clock) -> None:
    """The tables take turns, because a statement costs most of a second of a core."""
    for turn, now in enumerate(clock.ticks(1)):
        run_statement(lake, tables[turn % len(tables)], now)


def run_statement(lake: Lake, table: Table, now: int) -> None:
    batch = table.next_batch(now)
    for _ in range(STATEMENT_TRIES):
        try:
            lake.spark.sql(statement(f"lake.db.{table.name}", batch, now))
        except Py4JJavaError as error:
            if not any(race in str(error) for race in RACES):
                raise
            table.failures.append(cause(error))
        else:
            table.committed.append(batch)
            return
    raise RuntimeError(f"{table.name} lost {STATEMENT_TRIES} races in a row: {table.failures[-1]}")


def statement(table: str, batch: Batch, now: int) -> str:
    if batch.deleted:
        return f"DELETE FROM {table} WHERE id IN ({', '.join(map(str, batch.deleted))})"
    keys = f"SELECT explode(cast(split('{' '.join(map(str, batch.rows))}', ' ') AS array<bigint>))"
    rows = f"{keys} AS id, {batch.version} AS version, timestamp_seconds({now}) AS ts"
    return (
        f"MERGE INTO {table} t USING (SELECT *, {PAYLOAD_SQL} AS payload FROM ({rows})) s "
        "ON t.id = s.id WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *"
    )
