"""Trino reads the output of each way. Only `scripts/test trino` collects this file."""

from collections.abc import Iterator

import pytest

from harness import trino as server
from harness.judge import Judge
from harness.table import Table
from harness.ways import FILTERS, ROWS, WAYS, arrow_rows, compact_by, expected_ids


@pytest.fixture(scope="module")
def trino(tmp_path_factory: pytest.TempPathFactory) -> Iterator[server.Trino]:
    with server.trino(tmp_path_factory.mktemp("trino")) as running:
        yield running


@pytest.mark.xdist_group("trino")
@pytest.mark.parametrize("way", WAYS)
def test_trino_reads_and_filters(table: Table, judge: Judge, trino: server.Trino, way: str) -> None:
    compact_by(way, table, judge)

    name = trino.register(table)

    written = [list(row.values()) for n in range(3) for row in arrow_rows(n * ROWS).to_pylist()]
    assert trino.sql(f"SELECT * FROM {name} ORDER BY id") == written
    for where in FILTERS:
        found = trino.sql(f"SELECT id FROM {name} WHERE {where} ORDER BY id")
        assert [key for (key,) in found] == expected_ids(where), where
