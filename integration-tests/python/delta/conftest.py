"""A Delta table of its own for each test, which the test has yet to create."""

from pathlib import Path

import pytest

from harness.delta import Delta
from harness.delta_craft import Craft
from harness.delta_judge import DeltaJudge
from harness.delta_store import Disk
from harness.sinter import Sinter


@pytest.fixture
def folder(tmp_path: Path) -> Path:
    return tmp_path / "table"


@pytest.fixture
def table(folder: Path) -> Delta:
    return Delta(Disk(folder))


@pytest.fixture
def craft(table: Delta) -> Craft:
    return Craft(table)


@pytest.fixture
def judge(sinter: Sinter) -> DeltaJudge:
    return DeltaJudge(sinter)
