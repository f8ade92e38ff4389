"""Pytest hooks that mark each test with what it needs, and arrange the tests for a parallel run.

`scripts/test` collects the tests with `--write-needs`, and for each marker NAME that it finds there
it calls `need_NAME` of `scripts/setup.sh`. The fixtures are in `tests/conftest.py` and below it.
"""

from collections import Counter
from pathlib import Path

import pytest

pytest.register_assert_rewrite("harness")

# Each marker for something that must be installed or running, with what it stands for.
TOOLS = {
    "airflow": "Airflow",
    "azurite": "Azurite, the emulator of Azure's storage",
    "chromium": "Chromium",
    "docker": "a Docker engine",
    "duckdb_iceberg": "DuckDB with its Iceberg extension",
    "etcd": "etcd",
    "fake_gcs_server": "fake-gcs-server",
    "flink": "Flink",
    "grpcurl": "grpcurl",
    "helm": "Helm",
    "hive_4": "Hive Metastore 4",
    "iceberg_rest": "Iceberg's REST server",
    "java": "a JDK",
    "kubernetes": "a Kubernetes API server",
    "minio": "MinIO",
    "nessie": "Nessie",
    "openssl": "OpenSSL 3",
    "postgres": "PostgreSQL",
    "promtool": "Prometheus's promtool",
    "schemathesis": "Schemathesis",
    "seaweedfs": "SeaweedFS",
    "spark": "PySpark with Iceberg, in the test's own process",
    "spark_hudi": "Spark with Hudi 0.15 and 1.2, in JVMs of their own",
    "spark_releases": "Spark 3.5 and 4.1 with Iceberg and Delta, in JVMs of their own",
    "trino": "Trino",
}
# A fixture with the name of a tool needs that tool. These fixtures need tools of other names.
FIXTURE_TOOLS = {
    "authority": ["openssl"],
    "gcs": ["fake_gcs_server"],
    "members": ["etcd"],
    "metastore": ["java"],
    "metastore_4": ["hive_4", "postgres"],
    "own_etcd": ["etcd"],
    "stranger": ["openssl"],
}
# In a parallel run, one process takes all tests that use such a fixture, so that it starts once.
COSTLY_FIXTURES = (
    *("engines", "spark", "seaweedfs", "postgres", "members"),
    *("metastore", "metastore_4", "glue", "nessie", "kubernetes"),
)
# One process with all the tests of `spark` would still be at work long after the others.
SPARK_PROCESSES = 2
# Files whose tests use these fixtures or tools start first, in this order, so that no process is
# left to finish a long test alone. pytest-xdist starts the groups of costly fixtures before them.
LONGEST_FIRST = ("airflow", "flink", "docker", "helm", "cluster", "minio")


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--write-needs",
        type=Path,
        metavar="FILE",
        help="write what the selected tests need to FILE, one name a line",
    )
    parser.addoption(
        "--without",
        action="append",
        default=[],
        metavar="NEED",
        help="deselect the tests that need this tool, or the sample files of this variable",
    )


def pytest_configure(config: pytest.Config) -> None:
    for name, what in TOOLS.items():
        config.addinivalue_line("markers", f"{name}: needs {what}")


# The markers must be there before `-m` selects by them.
@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Function]) -> None:
    for item in items:
        for fixture in item.fixturenames:
            for tool in [fixture] if fixture in TOOLS else FIXTURE_TOOLS.get(fixture, []):
                item.add_marker(tool)

    missing = set(config.getoption("without"))
    config.hook.pytest_deselected(items=[item for item in items if needs(item) & missing])
    items[:] = [item for item in items if not needs(item) & missing]

    group_by_costly_fixture(items)
    put_longest_first(items)


def pytest_collection_finish(session: pytest.Session) -> None:
    if path := session.config.getoption("write_needs"):
        names = {name for item in session.items for name in needs(item)}
        path.write_text("".join(f"{name}\n" for name in sorted(names)))


def needs(item: pytest.Item) -> set[str]:
    """Returns the test's tools, and the variables that must name its sample files."""
    tools = {marker.name for marker in item.iter_markers() if marker.name in TOOLS}
    return tools | {marker.args[0] for marker in item.iter_markers("samples")}


def group_by_costly_fixture(items: list[pytest.Function]) -> None:
    spark_files = Counter(item.path for item in items if "spark" in item.fixturenames)
    process_of: dict[Path, int] = {}
    loads = [0] * SPARK_PROCESSES
    for path, tests in spark_files.most_common():
        process_of[path] = loads.index(min(loads))
        loads[process_of[path]] += tests

    for item in items:
        if costly := next((name for name in COSTLY_FIXTURES if name in item.fixturenames), None):
            process = process_of[item.path] if costly == "spark" else 0
            item.add_marker(pytest.mark.xdist_group(f"{costly}-{process}"))


def put_longest_first(items: list[pytest.Function]) -> None:
    """Moves whole files, so that a fixture with the scope of a module is still made once."""
    used: dict[Path, set[str]] = {}
    for item in items:
        used.setdefault(item.path, set()).update(item.fixturenames, needs(item))
    items.sort(key=lambda item: [name not in used[item.path] for name in LONGEST_FIRST])
