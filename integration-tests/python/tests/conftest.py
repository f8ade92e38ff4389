"""Fixtures for all suites. Each server or engine starts when a test first asks for it."""

import gc
import os
import socket
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import pytest
from pyiceberg.catalog.sql import SqlCatalog
from pyspark.sql import SparkSession

from harness.engines.pool import EnginePool
from harness.engines.spark import FOR_SMALL_TABLES, start_spark
from harness.proxies.http import Proxy
from harness.servers.etcd import Etcd
from harness.servers.s3 import S3, start_minio
from harness.sinter import Sinter

# PySpark turns timestamps into local time.
os.environ["TZ"] = "UTC"
time.tzset()
# The clients in this process get their endpoints and keys from the tests alone.
for name in [name for name in os.environ if name.startswith(("AWS_", "PYICEBERG_"))]:
    del os.environ[name]
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


def pytest_collection_finish() -> None:
    # The collector would otherwise walk through all imported libraries again and again.
    gc.freeze()


@pytest.fixture(scope="session")
def binary() -> Path:
    path = Path(os.environ.get("SINTER_BIN", "")).resolve()
    if not path.is_file():
        pytest.exit("SINTER_BIN must name the sinter binary; scripts/test sets it", returncode=1)
    return path


@pytest.fixture(scope="session")
def closed_address() -> Iterator[str]:
    """A loopback port that refuses connections, held so that nothing else takes it."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"


@pytest.fixture(scope="session")
def minio(tmp_path_factory: pytest.TempPathFactory) -> Iterator[S3]:
    with start_minio(tmp_path_factory.mktemp("minio")) as server:
        yield server


@pytest.fixture(scope="session")
def etcd(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Etcd]:
    with Etcd(tmp_path_factory.mktemp("etcd")) as running:
        yield running


@pytest.fixture(scope="session")
def warehouse(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return tmp_path_factory.mktemp("warehouse", numbered=False)


@pytest.fixture(scope="session")
def spark(warehouse: Path) -> Iterator[SparkSession]:
    session = start_spark(warehouse, FOR_SMALL_TABLES)
    yield session
    session.stop()


@pytest.fixture(scope="session")
def engines(tmp_path_factory: pytest.TempPathFactory) -> Iterator[EnginePool]:
    with ExitStack() as stack:
        yield EnginePool(stack, tmp_path_factory.mktemp("engines"))


@pytest.fixture
def sinter(binary: Path, tmp_path: Path, closed_address: str) -> Sinter:
    home = tmp_path / "home"
    home.mkdir()
    return Sinter(binary, home, proxy=f"http://{closed_address}", has_small_tables=True)


@pytest.fixture
def proxy(sinter: Sinter, minio: S3) -> Iterator[Proxy]:
    """Sinter reaches MinIO through it."""
    with Proxy(minio.endpoint) as running:
        sinter.variables = S3(running.endpoint).variables
        yield running


@pytest.fixture
def sqlite_uri(tmp_path: Path) -> str:
    return f"sqlite:///{tmp_path}/catalog.db"


@pytest.fixture
def local_catalog(sqlite_uri: str, tmp_path: Path) -> SqlCatalog:
    """A catalog in SQLite, with its tables on the local disk."""
    return SqlCatalog("lake", uri=sqlite_uri, warehouse=f"file://{tmp_path}/warehouse")
