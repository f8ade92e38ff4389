"""Policies that check tables, drop rows by age and purge, and those commands in a cluster."""

import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pyarrow as pa

from harness import damage
from harness.cluster.stages import AgedTable, history, stages
from harness.delta.table import Delta
from harness.planted import holders
from harness.storage.table_files import Disk
from harness.waiting import wait_for


def local(path):
    return Path(path.removeprefix("file://"))


def test_a_table_is_checked_by_default_and_is_damaged_until_it_is_repaired(deployment):
    table = AgedTable(deployment, "lake.db.events")
    local(table.paths()[0]).unlink()
    deployment.start(verify=None, expire=True)

    shown = deployment.wait_for(table, "damaged")

    assert local(table.paths()[0]).name in shown["reason"]
    assert deployment.metric('tables{state="damaged"}') == 1
    deployment.let_it_look()
    assert history(deployment, table) == [("verify", "done")]
    report = deployment.ask("repair", table.name, "--drop-missing")
    assert (report["verdict"], report["rows_lost"]) == ("sound", 5)
    assert stages(deployment.wait_for(table, "healthy"))["expire"]["last_ms"]


def test_deep_checks_go_round_the_table_within_their_budget(deployment):
    table = deployment.filled("lake.db.events", "abc")
    victim = local(table.paths()[4])
    content = victim.read_bytes()
    damage.zero_row_group(victim)
    deployment.start(
        compact=False, verify=True, verify_every="100ms", verify_bytes=2 * len(content) + 100
    )

    deployment.wait_for(table, "damaged")

    results = [
        deployment.ask("jobs", "show", job["job"])["result"] for job in deployment.jobs(table)
    ]
    assert max(result["decoded"]["files"] for result in results if result) <= 3
    victim.write_bytes(content)
    wait_for("the damage to be gone", lambda: deployment.tables()[table.name]["state"] != "damaged")


def aged_delta(folder):
    table, now = Delta(Disk(folder)), datetime.now(UTC)
    times = pa.array(
        [now - timedelta(days=days) for days in (100, 2, 1)], pa.timestamp("us", "UTC")
    )
    table.append({"mail": ["zz@example.org", "a", "b"], "ts": times})
    return table


def test_old_rows_are_dropped_and_leave_storage_within_the_deadline(deployment, tmp_path):
    table, started = aged_delta(tmp_path / "delta"), time.time()
    keys = 'expire-data-column = "ts"\nexpire-data-older-than = "90d"\npurge-within = "4s"'
    deployment.start(f'[tables."{table.location}"]\n{keys}', allow_recent=True)

    def erased_before():
        jobs = [job for job in deployment.jobs(table.location) if job["stage"] == "purge"]
        times = [job["result"]["receipt"]["erased_before"] for job in jobs if job["result"]]
        return any(datetime.fromisoformat(own).timestamp() > started for own in times if own)

    wait_for("a receipt", erased_before)
    deployment.ask("pause", table.location)
    assert (len(table.rows()), holders(tmp_path / "delta", "zz@example")) == (2, [])


def test_a_deadline_that_retention_would_miss_is_known_at_once(deployment, tmp_path):
    table = aged_delta(tmp_path / "delta")
    deployment.start(f'[tables."{table.location}"]\npurge-within = "5d"')

    assert "keeps them for" in deployment.wait_for(table.location, "at-risk")["reason"]
    assert deployment.metric('tables{state="at-risk"}') == 1


def test_no_table_property_can_drop_rows(deployment):
    table = deployment.filled("lake.db.events")
    table.set(expire_data_column="id", expire_data_older_than="1d")
    deployment.start()

    assert "only in the config file" in deployment.wait_for(table, "broken")["reason"]
    table.check_rows()
