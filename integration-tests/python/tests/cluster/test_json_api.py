"""The JSON API: its documents, its guards, and the way from a standby to the leader."""

import uuid

from harness.cluster import stop_at
from harness.iceberg.catalog_table import CatalogTable, live_paths
from harness.waiting import wait_for


def test_a_job_takes_the_flags_of_its_command_and_gives_its_documents(cluster, table):
    # The coordinator's own variables must not reach a caller's job.
    cluster.settings["SINTER_WHERE"] = "part = 'a'"
    leader, job = cluster.start(), str(uuid.uuid4())
    request = {"table": table.name, "min-input-files": 2, "target-size": "1MB", "job-id": job}

    _, plan = leader.api("jobs", request | {"dry-run": True, "sort-by": ["id desc", "part"]})
    assert (plan["outcome"], len(plan["plan"])) == ("dry-run", 2)
    assert {"name": "sort-by", "value": "id desc, part", "source": "the request"} in plan[
        "settings"
    ]
    assert leader.api("jobs") == (200, {"jobs": []})

    assert [leader.api("jobs", request)[1]["job"] for _ in range(2)] == [job, job]
    _, ended = leader.api(f"jobs/{job[:8]}?wait=30s")
    assert ended == cluster.run("jobs", "show", job, "--json").report()
    assert table.commits() == ended["result"]["commits"]
    table.check_rows(table.load())
    assert [(group["state"], group["input"]["files"]) for group in ended["groups"]] == 2 * [
        ("committed", 3)
    ]
    assert sum(group["rows"]["written"] for group in ended["groups"]) == len(table.rows)
    assert leader.api("jobs")[1] == {"jobs": cluster.jobs()}
    assert leader.api("jobs?table=lake.db.other")[1] == {"jobs": []}

    _, expiry = leader.api("jobs", {"table": table.name, "stage": "expire", "dry-run": True})
    assert (expiry["stage"], expiry["outcome"]) == ("expire", "dry-run")
    _, inspected = leader.api(f"inspection?table={table.name}")
    remote = cluster.run("inspect", table.name, "--json").report()
    assert inspected["history"]["retained"] == remote["history"]["retained"]
    assert (remote["totals"]["data_files"], remote["history"]["retained"]["files"]) == (2, 6)


def test_bulk_jobs_start_once_on_each_table_of_a_pattern(cluster, local_catalog, sqlite_uri):
    tables = [CatalogTable(local_catalog) for _ in range(2)]
    other = CatalogTable(local_catalog, "other")
    cluster.config = f'[catalog.lake]\nuri = "{sqlite_uri}"\n'
    leader = cluster.start()
    request = {"table": "lake.db.*", "min-input-files": 2, "job-id": str(uuid.uuid4())}

    _, dry = leader.api("bulk-jobs", request | {"dry-run": True})
    assert [plan["outcome"] for plan in dry["plans"]] == ["dry-run", "dry-run"]
    assert dry["jobs"] == dry["errors"] == cluster.jobs() == []

    first, again = (leader.api("bulk-jobs", request)[1] for _ in range(2))
    ids = {job["table"]: job["job"] for job in first["jobs"]}
    assert {job["table"]: job["job"] for job in again["jobs"]} == ids
    assert first["errors"] == first["plans"] == []
    for table in tables:
        assert leader.api(f"jobs/{ids[table.name]}?wait=30s")[1]["state"] == "committed"
        assert len(live_paths(table.load())) == 2
        table.check_rows(table.load())
    assert len(cluster.jobs()) == 2
    other.check_untouched()

    status, answer = leader.api("bulk-jobs", {"table": "lake.db.absent*"})
    assert (status, "matches no table" in answer["error"]) == (404, True)


def test_only_bulk_jobs_take_maintain(cluster, table):
    leader = cluster.start()
    request = {"table": table.name, "stage": "maintain", "min-input-files": 2}

    status, answer = leader.api("jobs", request)
    assert (status, "/bulk-jobs" in answer["error"]) == (400, True)

    jobs = leader.api("bulk-jobs", request)[1]["jobs"]
    assert {"compact", "expire"} <= {job["stage"] for job in jobs}
    assert {leader.api(f"jobs/{job['job']}?wait=30s")[1]["exit_code"] for job in jobs} == {0}
    assert len(live_paths(table.load())) == 2
    table.check_rows(table.load())


def test_files_lists_the_live_files(cluster, table):
    leader = cluster.start()
    assert cluster.compact(table).report()["outcome"] == "committed"

    status, answer = leader.api(f"files?table={table.name}")

    assert (status, sorted(answer["files"])) == (200, live_paths(table.load()))
    assert leader.api("files")[0] == 400


def test_check_finds_a_permission_that_the_coordinator_lacks(cluster, table):
    leader, request = cluster.start(workers=0), {"table": table.name}

    def check():
        status, report = leader.api("check", request)
        assert status == 200, report
        return report["ok"], "failed" in {own["result"] for own in report["checks"]}

    assert check() == (True, False)
    cluster.coordinator_store.forbidden = "^PUT "
    assert check() == (False, True)
    assert leader.api("check", request | {"stage": "maintain"})[0] == 400
    table.check_untouched()


def test_jobs_are_filtered(cluster, new_table):
    leader, first, second = cluster.start(), new_table(), new_table()

    def start(table, **flags):
        return leader.api("jobs", {"table": table.name, **flags})[1]["job"]

    def ended(job):
        assert leader.api(f"jobs/{job}?wait=30s")[1]["exit_code"] == 0
        return job

    reads = cluster.worker_store.hold(
        rf"^GET .*{second.identifier.removeprefix('db.')}/", every=True
    )
    running = start(second, **{"min-input-files": 2})
    reads.wait()
    committed = ended(start(first, **{"min-input-files": 2}))
    idle = ended(start(first, stage="verify"))

    for query, expected in {
        "": [idle, committed, running],
        f"table={first.name}": [idle, committed],
        f"search={second.identifier.upper()}": [running],
        "stage=verify": [idle],
        "state=open": [running],
        "stage=compact&state=committed": [committed],
        "hide-idle=true": [committed, running],
        # A job that has not ended is listed beyond the limit.
        "limit=1": [idle, running],
    }.items():
        assert [job["job"] for job in leader.api(f"jobs?{query}")[1]["jobs"]] == expected, query
    for query in ("limit=few", "stat=open", "state=opened", "stage=optimize"):
        assert leader.api(f"jobs?{query}")[0] == 400, query


def test_mistakes_are_named_and_change_nothing(cluster, table):
    leader, named = cluster.start(), {"table": table.name}

    for route, body, status, words in [
        ("jobs", {}, 400, "`table` is missing"),
        ("jobs", [], 400, "not a JSON object"),
        ("jobs", named | {"target_size": "1GB"}, 400, "did you mean `target-size`?"),
        ("jobs", named | {"target-size": "big"}, 400, "`big` is not a size"),
        ("jobs", named | {"target-size": None}, 400, "must be a string"),
        ("jobs", named | {"dry-run": "perhaps"}, 400, "true or false"),
        ("jobs", named | {"spill-dir": "/"}, 400, "unknown key `spill-dir`"),
        ("jobs", named | {"stage": "worker"}, 400, "not a stage"),
        ("jobs", {"table": "./table"}, 400, "relative path"),
        ("jobs", {"table": "s3://key:word@bucket/t"}, 400, "must not hold a password"),
        ("pause", {"tabel": table.name}, 400, "did you mean `table`?"),
        ("pause", {"table": None}, 400, "must be a string"),
        ("pause", {"table": ""}, 404, "neither a folder"),
        ("jobs", {"table": "lake.db.*"}, 400, "/bulk-jobs"),
        (f"pause?table={table.name}", {}, 400, "takes no query"),
        ("jobs/0000/cancel", {}, 404, "knows no job"),
        ("jobs/0000?wait=long", None, 400, "not a duration"),
        ("workers/nobody/drain", {}, 404, "no worker"),
        (f"table?table={table.name}", None, 404, "no policy watches"),
        ("pause", None, 405, "no such call"),
        ("absent", None, 404, "no such call"),
    ]:
        found, answer = leader.api(route, body)
        assert (found, words in answer["error"]) == (status, True), (route, body, answer)

    assert cluster.jobs() == []
    assert leader.api("tables")[1]["paused_by"] is None


def test_reading_takes_a_token_and_changing_an_operators(cluster, etcd, table):
    cluster.use_etcd(etcd)
    tokens = cluster.use_tokens()
    leader = cluster.start(coordinators=2)
    job, _ = stop_at.rewriting(cluster, table)
    looks = ["caller", "tables", "jobs", f"jobs/{job.id}", "workers"]
    changes = {"jobs": {"table": table.name}, f"inspection?table={table.name}": None}
    changes |= {route: {} for route in ("pause", "resume", f"jobs/{job.id}/cancel")}
    changes |= {"workers/worker-1/drain": {"now": True}}

    def statuses(node, token):
        seen = {node.api(route, token=token)[0] for route in looks}
        return seen, {node.api(route, body, token)[0] for route, body in changes.items()}

    for node in cluster.coordinators:
        wait_for(
            "the way to the leader", lambda n=node: n.api("jobs", None, tokens["viewer"])[0] == 200
        )
        assert statuses(node, "") == statuses(node, "secret-of-nobody") == ({401}, {401})
        assert statuses(node, tokens["worker"]) == ({403}, {403})
        assert statuses(node, tokens["viewer"]) == ({200}, {403})
    assert (job.show()["state"], len(cluster.jobs())) == ("rewriting", 1)

    assert statuses(leader, tokens["operator"]) == ({200}, {200})
    assert job.wait_for("cancelled")["cancelled_by"] == "operator"
    line = leader.wait_for_line("audit", action="drain", who="operator", outcome="done")
    assert line["peer"].startswith("127.0.0.1:")


def test_without_tokens_it_refuses_what_another_sites_page_could_send(cluster):
    leader = cluster.start(workers=0)

    assert leader.api("pause", {}, **{"Content-Type": "text/plain"})[0] == 415
    assert leader.api("pause", {}, Sec_Fetch_Site="cross-site")[0] == 403
    assert leader.api("pause", {}, Host="site.example")[0] == 403
    assert leader.api("tables", Host="site.example")[0] == 403
    assert leader.api("tables", Host="localhost") == (
        200,
        cluster.run("tables", "list", "--json").report(),
    )
    assert leader.logged("audit") == []


def test_it_is_closed_where_grpc_asks_for_client_certificates(cluster, authority):
    own, tokens = authority.issue("coordinator"), cluster.use_tokens()
    flags = ["--tls-cert", own.certificate, "--tls-key", own.key]
    flags += ["--tls-client-ca", authority.certificate]

    closed = cluster.start(*flags, workers=0)
    status, answer = closed.api("jobs", token=tokens["operator"])
    assert (status, "--allow-plain-api" in answer["error"]) == (403, True)
    closed.kill()

    opened = cluster.start(*flags, "--allow-plain-api", workers=0)
    assert [opened.api("jobs", token=token)[0] for token in ("", tokens["viewer"])] == [401, 200]
