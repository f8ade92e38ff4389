"""A Spark streaming query, with default options, that keeps a hash of every row that it gets."""

import threading
from dataclasses import dataclass
from pathlib import Path

from pyspark.errors import StreamingQueryException

from soak.lake import Lake
from soak.model import HASH_SQL, Digest

CATCH_UP_SECONDS = 120


@dataclass
class Received:
    digest: Digest
    distinct_ids: int
    error: str | None


class Stream:
    def __init__(self, lake: Lake, table: str, folder: Path) -> None:
        self.spark = lake.spark
        self.sink = f"received_{table}"
        rows = self.spark.readStream.format("iceberg").load(f"lake.db.{table}")
        self.query = (
            rows.selectExpr("id", f"{HASH_SQL} AS hash")
            .writeStream.format("memory")
            .queryName(self.sink)
            .option("checkpointLocation", str(folder / self.sink))
            .trigger(processingTime="5 seconds")
            .start()
        )

    def finish(self) -> Received:
        """Reads to the table's end."""
        limit = threading.Timer(CATCH_UP_SECONDS, self.query.stop)
        limit.start()
        error = None
        try:
            self.query.processAllAvailable()
        except StreamingQueryException as failure:
            error = str(failure)[:300]
        finally:
            limit.cancel()
            self.query.stop()
        [(count, total, ids)] = self.spark.sql(
            f"SELECT count(*), sum(hash), count(DISTINCT id) FROM {self.sink}"
        ).collect()
        return Received((count, int(total or 0)), ids, error)
