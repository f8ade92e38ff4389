"""A Hudi table of its own for each test, on a disk or, with `s3`, behind a gate."""

from collections.abc import Iterator
from pathlib import Path

import pytest

from harness.delta_store import Disk
from harness.gate import Gate
from harness.hudi import Hudi
from harness.hudi_judge import HudiJudge
from harness.hudi_on_s3 import HudiOnS3
from harness.hudi_writer import HudiWriter
from harness.servers import S3
from harness.sinter import Sinter


@pytest.fixture
def folder(tmp_path: Path) -> Path:
    return tmp_path / "table"


@pytest.fixture
def table(folder: Path) -> Hudi:
    return Hudi(Disk(folder))


@pytest.fixture
def writer(table: Hudi) -> HudiWriter:
    """Of version 9, with no commit yet."""
    return HudiWriter(table)


@pytest.fixture
def judge(sinter: Sinter) -> HudiJudge:
    return HudiJudge(sinter)


@pytest.fixture
def s3(sinter: Sinter, minio: S3) -> Iterator[HudiOnS3]:
    with Gate(minio.endpoint) as gate:
        sinter.variables = S3(gate.endpoint).variables
        yield HudiOnS3(sinter, minio, gate)
