"""Plays a streaming job: appends a few rows at a time to lake.demo.events, one file a region.

Batch N holds the ids from N * ROWS on, and its snapshot names N. So after a restart, or a commit
whose answer was lost, the table itself says what comes next, and no row is written twice.
"""

import os
import signal
import sys
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pyarrow as pa
from pyarrow.fs import S3FileSystem
from pyiceberg.catalog import Catalog, load_catalog
from pyiceberg.exceptions import CommitFailedException
from pyiceberg.partitioning import PartitionField, PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.table import Table
from pyiceberg.transforms import IdentityTransform
from pyiceberg.types import LongType, NestedField, StringType, TimestamptzType

TABLE = "demo.events"
REGIONS = ["ap-east", "ap-south", "eu-north", "eu-west", "me-west", "sa-east", "us-east", "us-west"]
ROWS = 200
# These first batches come without a pause, so that there is soon something to compact.
HEAD_START = 25
TRIES = 20
READY = Path("/tmp/ready")

SCHEMA = Schema(
    NestedField(1, "id", LongType()),
    NestedField(2, "at", TimestamptzType()),
    NestedField(3, "region", StringType()),
    NestedField(4, "page", StringType()),
)
SPEC = PartitionSpec(PartitionField(3, 1000, IdentityTransform(), "region"))
PROPERTIES = {"write.metadata.delete-after-commit.enabled": "true"}


def rows(batch: int) -> pa.Table:
    ids = range(batch * ROWS, (batch + 1) * ROWS)
    start = datetime(2026, 1, 1, tzinfo=UTC)
    columns = {
        "id": list(ids),
        "at": [start + timedelta(seconds=n) for n in ids],
        "region": [REGIONS[n % len(REGIONS)] for n in ids],
        "page": [f"/products/{n % 997}" for n in ids],
    }
    return pa.table(columns, schema=SCHEMA.as_arrow())


def create(catalog: Catalog) -> None:
    bucket = catalog.properties["warehouse"].removeprefix("s3://").partition("/")[0]
    store = S3FileSystem(
        endpoint_override=catalog.properties["s3.endpoint"],
        region=catalog.properties["s3.region"],
        allow_bucket_creation=True,
    )
    store.create_dir(bucket)
    catalog.create_namespace_if_not_exists(TABLE.partition(".")[0])
    catalog.create_table_if_not_exists(TABLE, SCHEMA, partition_spec=SPEC, properties=PROPERTIES)


def batches_in(table: Table) -> int:
    named = (snapshot.summary["batch"] for snapshot in table.snapshots() if snapshot.summary)
    return max((int(batch) + 1 for batch in named if batch), default=0)


def append(catalog: Catalog, batch: int) -> None:
    for _ in range(TRIES):
        table = catalog.load_table(TABLE)
        if batches_in(table) > batch:
            return
        try:
            table.append(rows(batch), snapshot_properties={"batch": str(batch)})
        except CommitFailedException:
            print(f"batch {batch} lost to another commit; trying again")
        else:
            return
    sys.exit(f"batch {batch} lost to other commits {TRIES} times")


def main() -> None:
    # As a container's first process, it would otherwise ignore SIGTERM.
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    pause, limit = float(os.environ["WRITER_PAUSE"]), int(os.environ["WRITER_BATCHES"])
    catalog = load_catalog("lake")
    create(catalog)
    READY.touch()
    for batch in range(batches_in(catalog.load_table(TABLE)), limit):
        if batch >= HEAD_START:
            time.sleep(pause)
        append(catalog, batch)
        print(f"committed batch {batch}")
    print(f"the table has its {limit} batches; raise WRITER_BATCHES for more")
    # The coordinators start only while this container is healthy.
    signal.pause()


if __name__ == "__main__":
    main()
