"""What a cluster says about its gains, and about each of its tables."""

import re

import pytest

from harness.waiting import wait_for


def savings(node):
    def look():
        status, document = node.api("savings")
        return document if status == 200 else None

    return wait_for(f"the savings from {node.name}", look)


def busy_days(document):
    return [day for day in document["days"] if day["jobs"]]


def files_removed(report):
    return report["before"]["data_files"] - report["after"]["data_files"]


def test_savings_survive_a_resume_and_a_failover_and_go_on_growing(cluster, etcd, new_table):
    cluster.use_etcd(etcd)
    leader = cluster.start(coordinators=2)
    [standby] = [node for node in cluster.coordinators if node is not leader]
    assert set(savings(leader)["totals"].values()) == {0}

    first = cluster.compact(new_table()).report()

    before = savings(standby)
    assert (len(before["days"]), before["totals"]["jobs"]) == (30, 1)
    assert before["totals"]["files_removed"] == files_removed(first) > 0
    assert 0 < before["totals"]["bytes_rewritten"] <= first["before"]["data_bytes"]

    # The pause of all tables is stored in the same record as the savings.
    assert [leader.api(route, {})[0] for route in ("pause", "resume")] == [200, 200]
    leader.kill()
    assert cluster.leader() is standby

    after = savings(standby)
    assert (after["totals"], busy_days(after)) == (before["totals"], busy_days(before))
    second = cluster.compact(new_table()).report()
    totals = savings(standby)["totals"]
    assert totals["jobs"] == 2
    assert totals["files_removed"] == files_removed(first) + files_removed(second)


@pytest.mark.parametrize("most", [0, 2, 9])
def test_table_metrics_name_at_most_so_many_tables_and_the_worst_first(cluster, deployment, most):
    files = {"lake.db.a": 3, "lake.db.b": 5, "lake.db.c": 4}
    for name, count in files.items():
        deployment.table(name).append("a", files=count)
    broken = deployment.table("lake.db.wrong")
    broken.set(cold_for="soon")
    deployment.configure(mode="observe")
    leader = cluster.start(*(["--table-metrics", most] if most else []), workers=0)
    leader.wait_for_metric('sinter_tables{state="observed"}', 3)
    leader.wait_for_metric('sinter_tables{state="broken"}', 1)

    metrics = leader.metrics()

    worst = [broken.name, "lake.db.b", "lake.db.c", "lake.db.a"][:most]
    assert set(re.findall(r"lake\.db\.\w+", " ".join(metrics))) == set(worst)
    for name in worst:
        state = "broken" if name == broken.name else "observed"
        assert metrics[f'sinter_table_state{{table="{name}",state="{state}"}}'] == 1
        assert metrics[f'sinter_table_files{{table="{name}"}}'] == files.get(name, 0)
        assert metrics[f'sinter_table_due_files{{table="{name}"}}'] == files.get(name, 0)
        assert (metrics[f'sinter_table_bytes{{table="{name}"}}'] > 0) == (name in files)
