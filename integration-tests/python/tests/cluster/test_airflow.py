"""Airflow itself runs `SinterOperator` against a cluster."""

import json
import os
import re
import shutil
import signal
import subprocess
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from harness.iceberg.catalog_table import live_paths
from harness.proxies.http import Proxy
from harness.servers.ports import free_ports
from harness.sinter import TIMEOUT_SECONDS
from harness.tools import installed
from harness.waiting import wait_for

pytestmark = pytest.mark.airflow

ROOT = Path(__file__).parents[4]
SUBMIT, FOLLOW = r"^POST /api/v1/bulk-jobs", r"^GET /api/v1/jobs/"
ONE_TASK = """
from datetime import timedelta
from airflow.sdk import DAG
from sinter_lake.airflow import SinterOperator

with DAG("one_task", is_paused_upon_creation=False):
    SinterOperator(task_id="compact", table={table!r}, options={{"min_input_files": 2}}, {more})
"""
KILL_TRIGGER = """
import asyncio, sys
from sinter_lake.airflow.trigger import SinterTrigger

asyncio.run(SinterTrigger("sinter_default", sys.argv[1:], []).on_kill())
"""


def kill_with_children(process):
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)


class Airflow:
    """An Airflow home, in which only the API server listens on a port, and only on loopback."""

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
                start_new_session=True,
            )
        self.stack.enter_context(process)
        self.stack.callback(kill_with_children, process)
        return process

    def run(self, *command, **variables):
        code = self.start(*command, **variables).wait(TIMEOUT_SECONDS)
        assert code == 0, self.log.read_text()

    def add_task(self, table, more=""):
        (self.home / "dags/one_task.py").write_text(ONE_TASK.format(table=table.name, more=more))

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
    airflow.add_task(table)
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


def test_a_deferred_task_cancels_its_job_at_its_timeout(airflow, cluster, table):
    airflow.connect(cluster.use_tokens()["operator"], f"http://{cluster.start().address('http')}")
    airflow.add_task(table, "deferrable=True, execution_timeout=timedelta(seconds=10)")
    reads = cluster.hold_reads()

    code = airflow.start("airflow", "dags", "test", "one_task").wait(TIMEOUT_SECONDS)

    reads.release()
    assert (code, [job["cancelled_by"] for job in cluster.jobs()]) == (1, ["operator"])
    assert "cancelled at the task's execution_timeout" in airflow.log.read_text()
    table.check_untouched()


@pytest.mark.matrix
def test_a_submission_to_a_frozen_leader_goes_to_its_successor(airflow, cluster, etcd, table):
    cluster.use_etcd(etcd)
    token = cluster.use_tokens()["operator"]
    leader = cluster.start(coordinators=2)
    [standby] = [node for node in cluster.coordinators if node is not leader]
    airflow.connect(token, *(f"http://{node.address('http')}" for node in (leader, standby)))
    airflow.add_task(table)

    leader.freeze()
    airflow.run("airflow", "dags", "test", "one_task")

    leader.kill()
    assert len(table.commits()) == 1


@pytest.mark.matrix
def test_clearing_a_task_that_a_real_triggerer_holds_replaces_its_job(airflow, cluster, table):
    token = cluster.use_tokens()["operator"]
    front = cluster.stack.enter_context(Proxy(f"http://{cluster.start().address('http')}"))
    airflow.connect(token, front.endpoint)
    airflow.add_task(table, "deferrable=True")
    [port] = free_ports(1)
    airflow.variables |= {
        "AIRFLOW__API__BASE_URL": f"http://127.0.0.1:{port}",
        "AIRFLOW__API__PORT": str(port),
        "AIRFLOW__CORE__PARALLELISM": "1",
    }
    airflow.run("airflow", "dags", "reserialize")
    airflow.start("airflow", "api-server", "--apps=execution")
    wait_for("Airflow's API", lambda: "Application startup complete" in airflow.log.read_text())
    for service in ("scheduler", "triggerer"):
        airflow.start("airflow", service, "--skip-serve-logs")
    reads = cluster.hold_reads()
    airflow.run("airflow", "dags", "trigger", "one_task", "--logical-date=2025-01-01")
    wait_for("the trigger to follow the job", lambda: front.seen(FOLLOW))

    airflow.run("airflow", "tasks", "clear", "one_task", "--yes")

    wait_for("the job to be cancelled", lambda: cluster.jobs()[-1]["cancelled_by"])
    reads.release()
    wait_for("a new job to commit", lambda: cluster.jobs()[0]["state"] == "committed")
    assert [job["state"] for job in cluster.jobs()] == ["committed", "cancelled"]
    assert len(table.commits()) == 1
