"""Each server starts once, when a test first asks for it. Each test has gates of its own."""

from collections.abc import Iterator

import pytest

from harness import servers
from harness.glue import Glue, GlueGate, moto
from harness.metastore import Metastore, metastore_process
from harness.thrift_gate import ThriftGate


@pytest.fixture(scope="session")
def metastore(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Metastore]:
    with metastore_process(tmp_path_factory.mktemp("metastore")) as server:
        yield server


@pytest.fixture(scope="session")
def glue(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Glue]:
    with moto(tmp_path_factory.mktemp("moto")) as server:
        yield server


@pytest.fixture(scope="session")
def postgres() -> Iterator[servers.Postgres]:
    with servers.postgres() as server:
        yield server


@pytest.fixture
def thrift_gate(metastore: Metastore) -> Iterator[ThriftGate]:
    with ThriftGate(metastore) as gate:
        yield gate


@pytest.fixture
def glue_gate(glue: Glue) -> Iterator[GlueGate]:
    with GlueGate(glue) as gate:
        yield gate
