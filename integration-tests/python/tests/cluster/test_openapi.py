"""Schemathesis makes calls from a coordinator's own OpenAPI file, and holds the answers to it."""

import json
from dataclasses import replace
from urllib.parse import urlencode
from xml.etree import ElementTree

import pytest

from harness.iceberg.catalog_table import CatalogTable
from harness.servers.s3 import BUCKET
from harness.tools import installed

pytestmark = pytest.mark.schemathesis

# Most generated names are no tables, so a call that fits the schema may still get a 400.
CONFIG = """
[checks.positive_data_acceptance]
expected-statuses = ["2xx", "400", "404", "409"]
"""


@pytest.fixture
def table(local_catalog):
    return CatalogTable(local_catalog)


@pytest.fixture
def token(cluster):
    return cluster.use_tokens()["operator"]


@pytest.fixture
def leader(cluster, table, token, sqlite_uri, tmp_path):
    """It can reach only one temporary folder, and knows one job that has committed."""
    cluster.config = f'[catalog.lake]\nuri = "{sqlite_uri}"\n'
    cluster.config += f'[allow]\ncatalogs = ["lake"]\nlocations = ["{tmp_path}/warehouse"]\n'
    leader = cluster.start()
    assert cluster.compact(table).report()["outcome"] == "committed"

    # No name is generated until the limits are seen to hold.
    (tmp_path / "outside").mkdir()
    for outside in (f"{tmp_path}/outside", f"s3://{BUCKET}/outside"):
        _, answer = leader.api(f"files?{urlencode({'table': outside})}", token=token)
        assert "[allow]" in answer["error"]
        assert not leader.api("check", {"table": outside}, token)[1].get("ok")
        assert leader.api("bulk-jobs", {"table": f"{outside}/*"}, token)[0] != 200
    assert cluster.coordinator_store.requests == []
    yield leader
    assert cluster.coordinator_store.requests == cluster.worker_store.requests == []


def run_schemathesis(sinter, leader, token, config, *flags):
    """Requires it to find no mismatch, and returns the calls that it tested."""
    url, report = f"http://{leader.address('http')}/api/v1", sinter.home / "junit.xml"
    (sinter.home / "schemathesis.toml").write_text(config)
    program = replace(sinter, binary=installed("schemathesis") / "bin/schemathesis", variables={})
    finished = program.run(
        *("--config-file", "schemathesis.toml", "run", f"{url}/openapi.json", "--url", url),
        *("--header", f"Authorization: Bearer {token}"),
        # The API wants this header even on a POST without a body.
        *("--header", "Content-Type: application/json"),
        # The other phases are not bounded by --max-examples.
        *("--checks", "all", "--phases", "fuzzing", "--max-examples", 15, "--seed", 1),
        *("--generation-database", "none", "--suppress-health-check", "all", "--no-shrink"),
        *("--report", "junit", "--report-junit-path", report, "--no-color", *flags),
    )
    assert finished.code == 0, str(finished)
    cases = ElementTree.parse(report).iter("testcase")
    return {case.get("name") for case in cases if case.find("skipped") is None}


def described_calls(leader, token):
    paths = leader.api("openapi.json", token=token)[1]["paths"]
    return {f"{method.upper()} {path}" for path, methods in paths.items() for method in methods}


def test_generated_calls_get_the_answers_that_are_described(sinter, leader, token):
    tested = run_schemathesis(sinter, leader, token, CONFIG)

    assert "POST /bulk-jobs" in tested
    assert tested == described_calls(leader, token)


def test_the_documents_of_a_real_table_and_job_are_as_described(
    sinter, cluster, leader, table, token
):
    [job] = cluster.jobs()
    names = f"[parameters]\ntable = {json.dumps(table.name)}\nid = {json.dumps(job['job'])}\n"
    flags = ["--include-method", "GET", "--mode", "positive"]

    tested = run_schemathesis(sinter, leader, token, CONFIG + names, *flags)

    assert "GET /jobs/{id}" in tested
    assert tested == {call for call in described_calls(leader, token) if call.startswith("GET ")}
