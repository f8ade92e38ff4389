"""Commands, the API, the dashboard and policies all go by the same settings of a table."""

import pytest

from harness.cluster import dashboard as browser


def target_size(plan):
    [setting] = [setting for setting in plan["settings"] if setting["name"] == "target-size"]
    return setting["value"], setting["source"]


def test_every_way_to_start_a_job_takes_the_policys_target_size(deployment):
    table = deployment.table("lake.db.events")
    table.append("a", files=6)
    table.set(target_size="3MiB")
    leader = deployment.start(mode="observe")
    expected = ("3 MiB", "table property sinter.target-size")

    assert target_size(deployment.ask("compact", table.name, "--dry-run")) == expected
    assert target_size(deployment.ask("maintain", table.name, "--dry-run")["stages"][0]) == expected
    assert target_size(leader.api("jobs", {"table": table.name, "dry-run": True})[1]) == expected
    advice = deployment.ask("inspect", table.name)["advice"]
    assert (advice["target_size"], advice["target_source"]) == (3 << 20, expected[1])
    assert deployment.wait_for(table, "observed")["target_size"] == 3 << 20

    own = deployment.ask("compact", table.name, "--dry-run", "--target-size", "5MiB")
    assert target_size(own) == ("5 MiB", "--target-size")


@pytest.mark.chromium
def test_the_dashboard_sorts_a_table_whose_policy_sorts(deployment, closed_address):
    table = deployment.filled("lake.db.events")
    table.set(sort="true", sort_by="id desc")
    leader = deployment.start(mode="observe")
    deployment.wait_for(table, "observed")

    with browser.dashboard(closed_address) as board:
        board.open(leader)
        board.follow(table.name)
        board.compact_now()
        board.shows("sinter rollback lake.db.events")

    assert [(job["stage"], job["state"]) for job in deployment.jobs(table)] == [
        ("sort", "committed")
    ]
    table.check_rows()


@pytest.mark.parametrize("command", ["compact", "rewrite-manifests", "expire", "rollback"])
def test_every_commit_is_tried_as_often_as_the_table_asks(deployment, command):
    retries = {"commit.retry.num-retries": "1", "commit.retry.min-wait-ms": "1"}
    table = deployment.table("rest.db.events", properties=retries)
    for _ in range(5):
        table.append("a", files=1)
    leader = deployment.start(mode="off")

    def run(stage, **options):
        _, job = leader.api("jobs", {"table": table.name, "stage": stage, **options})
        return leader.api(f"jobs/{job['job']}?wait=30s")[1]

    if command == "rollback":
        assert run("compact")["state"] == "committed"
    options = {"older-than": "0s", "allow-recent": True} if command == "expire" else {}
    for _ in range(2):
        deployment.hold_commit(table).drop(409)

    assert "other writers committed first on each of 2 tries" in run(command, **options)["error"]
    assert run(command, **options)["error"] is None
    table.check_rows()
