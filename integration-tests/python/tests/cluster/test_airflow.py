"""Airflow itself runs `SinterOperator` against a cluster."""

import json
import os
import re
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from harness.iceberg.catalog_table import live_paths
from harness.proxies.http import Proxy
from harness.sinter import TIMEOUT_SECONDS
from harness.tools import installed
from harness.waiting import wait_for

pytestmark = pytest.mark.airflow

ROOT = Path(__file__).parents[4]
SUBMIT, FOLLOW = r"^POST /api/v1/bulk-jobs", r"^GET /api/v1/jobs/"
ONE_TASK = """
from airflow.sdk import DAG
from sinter_lake.airflow import SinterOperator

with DAG("one_task"):
    SinterOperator(task_id="compact", table={table!r}, options={{"min_input_files": 2}})
"""
KILL_TRIGGER = """
import asyncio, sys
from sinter_lake.airflow.trigger import SinterTrigger

asyncio.run(SinterTrigger("sinter_default", sys.argv[1:], []).on_kill())
"""


class Airflow:
    """An Airflow home. Its commands run tasks in their own process, and listen on no port."""

    def __init__(self, stack, home, closed_address):
        self.stack, self.home, self.log = stack, home, home / "output"
        (home / "dags").mkdir(parents=True)
        self.variables = {
            "AIRFLOW_HOME": str(home),
            "AIRFLOW__API__HOST": "127.0.0.1",
            "AIRFLOW__CORE__HOSTNAME_CALLABLE": "socket.gethostname",
            "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
            "AIRFLOW__METRICS__OTEL_ON": "false",
            "AIRFLOW__METRICS__STATSD_ON": "false",
            "AIRFLOW__SENTRY__SENTRY_ON": "false",
            "AIRFLOW__TRACES__OTEL_ON": "false",
            "HOME": str(home),
            "HTTP_PROXY": f"http://{closed_address}",
            "HTTPS_PROXY": f"http://{closed_address}",
            "NO_PROXY": "127.0.0.1,localhost",
            "PATH": f"{installed('airflow') / 'bin'}:{os.environ['PATH']}",
            "PYTHONPATH": str(ROOT / "python"),
            "PYTHONUNBUFFERED": "1",
        }

    def start(self, *command, **variables):
        with self.log.open("a") as log:
            process = subprocess.Popen(
                command,
                cwd=self.home,
                env=self.variables | variables,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        self.stack.enter_context(process)
        self.stack.callback(process.kill)
        return process

    def run(self, *command, **variables):
        code = self.start(*command, **variables).wait(TIMEOUT_SECONDS)
        assert code == 0, self.log.read_text()

    def connect(self, token, *urls):
        """Adds the connection with the guide's command."""
        guide = (ROOT / "docs/guides/python.md").read_text()
        [command] = re.findall(r"^airflow connections add .*", guide, re.MULTILINE)
        self.run("sh", "-c", f"exec {command}", COORDINATORS=",".join(urls), SINTER_TOKEN=token)


@pytest.fixture(scope="module")
def empty_database(tmp_path_factory, closed_address):
    home = tmp_path_factory.mktemp("airflow")
    with ExitStack() as stack:
        Airflow(stack, home, closed_address).run("airflow", "db", "migrate")
    return list(home.glob("airflow.db*"))


@pytest.fixture
def airflow(empty_database, tmp_path, closed_address):
    with ExitStack() as stack:
        own = Airflow(stack, tmp_path / "airflow", closed_address)
        for path in empty_database:
            shutil.copy(path, own.home)
        yield own
    print(f"--- airflow\n{own.log.read_text()[-30_000:]}")


def wait_during(run, what, look):
    def look_unless_ended():
        assert run.poll() is None, f"Airflow exited with {run.returncode} before {what}"
        return look()

    return wait_for(what, look_unless_ended)


def test_the_example_commits_once_through_a_retry_and_a_change_of_leader(
    airflow, cluster, etcd, table
):
    cluster.use_etcd(etcd)
    token = cluster.use_tokens()["operator"]
    leader = cluster.start(coordinators=2)
    [standby] = [node for node in cluster.coordinators if node is not leader]
    front = cluster.stack.enter_context(Proxy(f"http://{leader.address('http')}"))
    airflow.connect(token, front.endpoint, f"http://{standby.address('http')}")
    shutil.copy(ROOT / "deploy/airflow/maintain_lake.py", airflow.home / "dags")
    reads, answer = cluster.hold_reads(), front.hold(SUBMIT, answered=True)

    tables = json.dumps({"tables": table.name})
    run = airflow.start("airflow", "dags", "test", "maintain_lake", "--conf", tables)
    # The first try starts the job, and fails without learning of it.
    assert wait_during(run, "the first try", lambda: answer.statuses) == [200]
    answer.drop(403)
    [job] = cluster.jobs()
    wait_during(run, "the second try", lambda: front.seen(FOLLOW + job["job"]))
    assert len(front.seen(SUBMIT)) == 2
    reads.wait()
    leader.kill()
    standby.wait_for_line("leading")
    reads.release()

    assert run.wait(TIMEOUT_SECONDS) == 0
    expiry, compaction = cluster.jobs()
    assert (compaction["job"], compaction["state"]) == (job["job"], "committed")
    assert (expiry["stage"], expiry["exit_code"]) == ("expire", 0)
    assert compaction["commits"] == table.commits()
    assert (len(table.commits()), len(live_paths(table.load()))) == (1, 2)
    table.check_rows(table.load())
    assert token not in airflow.log.read_text()


def test_killing_a_task_cancels_its_job(airflow, cluster, table):
    token = cluster.use_tokens()["operator"]
    front = cluster.stack.enter_context(Proxy(f"http://{cluster.start().address('http')}"))
    airflow.connect(token, front.endpoint)
    (airflow.home / "dags/one_task.py").write_text(ONE_TASK.format(table=table.name))
    reads = cluster.hold_reads()
    run = airflow.start("airflow", "dags", "test", "one_task")
    wait_during(run, "the task to follow its job", lambda: front.seen(FOLLOW))
    reads.wait()

    run.terminate()

    wait_for("the job to be cancelled", lambda: cluster.jobs()[0]["cancelled_by"])
    reads.release()
    assert run.wait(TIMEOUT_SECONDS) == 1
    assert [job["state"] for job in cluster.jobs()] == ["cancelled"]
    assert f"compact on {table.name} is cancelled" in airflow.log.read_text()
    table.check_untouched()


def test_the_trigger_of_a_cleared_task_cancels_its_job(airflow, cluster, table):
    """`airflow dags test` has no triggerer, so this calls `on_kill` as the triggerer would."""
    token = cluster.use_tokens()["operator"]
    host = f"http://{cluster.start().address('http')}"
    connection = json.dumps({"conn_type": "http", "host": host, "password": token})
    reads, job = cluster.hold_reads(), cluster.submit(table)
    reads.wait()

    airflow.run("python", "-c", KILL_TRIGGER, job.id, AIRFLOW_CONN_SINTER_DEFAULT=connection)

    reads.release()
    assert job.wait_for("cancelled")["cancelled_by"] == "operator"
    table.check_untouched()
