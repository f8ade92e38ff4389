"""An Iceberg or a Delta table in Spark, for the tests that are the same for both."""

import uuid
from pathlib import Path

from harness.engines.pool import EnginePool
from harness.engines.spark_sql import Record
from harness.sinter import Report, Sinter

RELEASE = "4.1"
# Each kind of table has its format, and the properties that decide how it deletes rows.
KINDS: dict[str, tuple[str, dict[str, object]]] = {
    "iceberg-copies": ("iceberg", {"format-version": 1}),
    "iceberg-positions": ("iceberg", {"format-version": 2, "write.delete.mode": "merge-on-read"}),
    "iceberg-vectors": ("iceberg", {"format-version": 3, "write.delete.mode": "merge-on-read"}),
    "delta-copies": ("delta", {"delta.enableChangeDataFeed": "true"}),
    "delta-vectors": (
        "delta",
        {"delta.enableChangeDataFeed": "true", "delta.enableDeletionVectors": "true"},
    ),
}


class SparkTable:
    """In SQL, `{t}` stands for the table."""

    def __init__(self, engines: EnginePool, sinter: Sinter, kind: str, parent: Path) -> None:
        name = f"t{uuid.uuid4().hex[:12]}"
        self.spark, self.sinter = engines.spark(RELEASE), sinter
        self.format, self.properties = KINDS[kind]
        self.is_delta = self.format == "delta"
        self.folder = parent / name if self.is_delta else engines.warehouse(RELEASE) / "db" / name
        self.name = f"delta.`{self.folder}`" if self.is_delta else f"lake.db.{name}"

    def create(self, columns: str, partition_by: str = "", **more: object) -> None:
        pairs = ", ".join(f"'{k}' = '{v}'" for k, v in (self.properties | more).items())
        partitions = f"PARTITIONED BY ({partition_by})" if partition_by else ""
        layout = f"USING {self.format} {partitions} TBLPROPERTIES ({pairs})"
        self.sql(f"CREATE TABLE {{t}} ({columns}) {layout}")

    def sql(self, *statements: str) -> None:
        self.spark.sql(*(statement.replace("{t}", self.name) for statement in statements))

    def rows(self, query: str = "SELECT * FROM {t}") -> list[Record]:
        return self.spark.rows(query.replace("{t}", self.name))

    def run(self, command: str, *flags: object, code: int = 0) -> Report:
        """Runs Sinter, and then has Spark read the table anew."""
        report = self.sinter.run(command, self.folder, "--json", *flags).report(code)
        self.spark.jvm.org.apache.spark.sql.delta.DeltaLog.clearCache()
        return report

    def changes(self, after: str) -> list[Record]:
        """Returns the id and the kind of each change that Spark's feed has since a snapshot."""
        if self.is_delta:
            options = {"readChangeFeed": True, "startingVersion": int(after) + 1}
            view = self.spark.view("delta", self.folder, options)
        else:
            view = self.spark.view("iceberg", f"{self.name}.changes", {"start-snapshot-id": after})
        return self.spark.rows(f"SELECT id, lower(_change_type) AS kind FROM {view}")
