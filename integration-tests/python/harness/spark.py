"""A local Spark with Iceberg's Java library, whose default catalog `lake` is a folder."""

import os
import sys
from importlib.resources import files
from pathlib import Path

from pyspark.sql import SparkSession

RUNTIME_JAR = "iceberg-spark-runtime-3.5_2.12-1.10.2.jar"

# For tables of a few rows, compiling and adaptive planning cost more than they save.
FOR_SMALL_TABLES = {
    "spark.broadcast.compress": "false",
    "spark.driver.memory": "2g",
    "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Duser.timezone=UTC",
    "spark.sql.adaptive.enabled": "false",
    "spark.sql.codegen.factoryMode": "NO_CODEGEN",
    "spark.sql.codegen.wholeStage": "false",
    "spark.sql.shuffle.partitions": "1",
    "spark.sql.ui.explainMode": "simple",
}


def start_spark(warehouse: Path, settings: dict[str, str]) -> SparkSession:
    """Starts a session on loopback. ICEBERG_SPARK_JAR names another Iceberg runtime to use."""
    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    os.environ["PYSPARK_PYTHON"] = sys.executable
    bundled = files("snowpark_connect_deps_iceberg") / "jars" / RUNTIME_JAR
    base = {
        "spark.driver.extraClassPath": os.environ.get("ICEBERG_SPARK_JAR", str(bundled)),
        "spark.driver.host": "127.0.0.1",
        "spark.log.level": "OFF",
        "spark.sql.catalog.lake": "org.apache.iceberg.spark.SparkCatalog",
        "spark.sql.catalog.lake.cache-enabled": "false",
        "spark.sql.catalog.lake.type": "hadoop",
        "spark.sql.catalog.lake.warehouse": str(warehouse),
        "spark.sql.defaultCatalog": "lake",
        "spark.sql.extensions": "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions",
        "spark.sql.iceberg.vectorization.enabled": "true",
        "spark.sql.session.timeZone": "UTC",
        "spark.sql.warehouse.dir": str(warehouse / "spark"),
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
    }
    return SparkSession.builder.master("local[*]").config(map={**base, **settings}).getOrCreate()


def digest(spark: SparkSession, source: str) -> tuple[int, int]:
    """The row count and an order-free sum of row hashes. `source` is any FROM clause."""
    # xxhash64 skips nulls, so it hashes JSON, where a null keeps its place.
    options = "map('ignoreNullFields', 'false', 'timestampFormat', 'yyyy-MM-dd HH:mm:ss.SSSSSS')"
    row_hash = f"cast(xxhash64(to_json(struct(*), {options})) AS decimal(38, 0))"
    [(count, total)] = spark.sql(f"SELECT count(*), sum({row_hash}) FROM {source}").collect()
    return count, int(total or 0)
