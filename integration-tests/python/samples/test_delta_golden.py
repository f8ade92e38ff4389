"""The Delta Lake project's golden tables, which Spark wrote.

DELTA_GOLDEN_TABLES names a folder that has each table as `NAME.tar.gz`.
"""

import os
import tarfile
from pathlib import Path

import pytest
from deltalake.exceptions import DeltaError

from harness.delta import Delta
from harness.delta_judge import DeltaJudge
from harness.delta_store import Disk

VARIABLE = "DELTA_GOLDEN_TABLES"
ARCHIVES = sorted(Path(os.environ[VARIABLE]).glob("*.tar.gz")) if os.environ.get(VARIABLE) else []
REFUSED = ("catalog", "clustering", "iceberg", "materializePartitionColumns", "variantShredding")


def unpacked(archive, folder):
    if archive is None:
        pytest.fail(f"{VARIABLE} must name a folder of tables, as *.tar.gz", pytrace=False)
    with tarfile.open(archive) as tar:
        tar.extractall(folder, filter="data")
    [log] = folder.rglob("_delta_log")
    return Delta(Disk(log.parent))


def delta_rs_can(action, table):
    try:
        action(table)
    except DeltaError as error:
        if "Unsupported table features" not in str(error):
            raise
        return False
    return True


def append_a_row_again(table):
    table.append(table.arrow()[:1])


@pytest.mark.parametrize(
    "archive",
    ARCHIVES or [None],
    ids=lambda path: path.name.removesuffix(".tar.gz") if path else "no-tables",
)
def test_a_golden_table(archive, tmp_path, sinter):
    table, judge = unpacked(archive, tmp_path / "compacted"), DeltaJudge(sinter)
    features = table.log.state().protocol.get("writerFeatures", [])
    if refused := [name for name in features if name.startswith(REFUSED)]:
        message = judge.refusal(table, "--rewrite-all")
        assert any(name in message for name in refused)
        return
    readable = delta_rs_can(Delta.rows, table)
    writable = delta_rs_can(append_a_row_again, unpacked(archive, tmp_path / "untouched"))
    read, versions = table.rows if readable else table.replayed, table.log.versions()
    history = [read(version) for version in versions]

    judge.compact(table, "--rewrite-all", delta_rs_reads=readable)

    assert table.outputs() == table.adds()
    assert [read(version) for version in versions] == history
    judge.leaves_alone(table)
    if writable:
        append_a_row_again(table)
        table.load().create_checkpoint()
        assert len(table.rows()) == len(history[-1]) + 1
