"""Small local tables of events, for tests that are about commands and not about formats."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

import pyarrow as pa
from pyiceberg.catalog import Catalog
from pyiceberg.table import Table

from harness.delta.table import Delta
from harness.iceberg.catalog_table import live_paths
from harness.storage.table_files import Disk

ROWS_PER_FILE = 10


def batch(number: int, age: timedelta = timedelta(days=3)) -> pa.Table:
    ids = range(number * ROWS_PER_FILE, (number + 1) * ROWS_PER_FILE)
    times = [datetime.now(UTC) - age - timedelta(seconds=key) for key in ids]
    return pa.table({"id": list(ids), "user_id": [key % 7 for key in ids], "ts": times})


def iceberg_table(catalog: Catalog, identifier: str, files: int = 6) -> Table:
    catalog.create_namespace_if_not_exists(identifier.partition(".")[0])
    table = catalog.create_table(identifier, batch(0).schema)
    for number in range(files):
        table.append(batch(number))
    return table


def delta_table(folder: Path, files: int = 6) -> Delta:
    table = Delta(Disk(folder))
    for number in range(files):
        table.append(batch(number))
    return table


def live_files(table: Table | Delta) -> list[Path]:
    paths = table.load().file_uris() if isinstance(table, Delta) else live_paths(table.refresh())
    return [Path(path.removeprefix("file://")) for path in paths]


def ids_of(table: Table | Delta) -> list[int]:
    rows = table.arrow() if isinstance(table, Delta) else table.refresh().scan().to_arrow()
    return sorted(rows["id"].to_pylist())


def check_files(table: Table | Delta, files: int, written: int = 6) -> None:
    """Requires this many live files, which hold the rows of all the files that were written."""
    assert len(live_files(table)) == files
    assert ids_of(table) == list(range(written * ROWS_PER_FILE))


def make_unreadable(table: Table | Delta) -> None:
    """Spoils the metadata, and leaves the table where a listing finds it."""
    if isinstance(table, Delta):
        path = max(Path(table.location).glob("_delta_log/*.json"))
    else:
        path = Path(table.refresh().metadata_location.removeprefix("file://"))
    path.write_text("{ not JSON\n")
