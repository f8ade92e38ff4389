"""Chromium drives the dashboard of a live cluster."""

import shutil

import pytest
from playwright.sync_api import expect

from harness.cluster import dashboard as browser
from harness.cluster.policy import EVERY_TABLE
from harness.delta.table import Delta
from harness.storage.table_files import Disk
from harness.waiting import wait_for

pytestmark = pytest.mark.chromium

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture
def board(closed_address):
    with browser.dashboard(closed_address) as opened:
        yield opened


def test_an_operator_steers_a_cluster_through_its_standby(board, cluster, etcd, deployment):
    cluster.use_etcd(etcd)
    cluster.settings["SINTER_ELECTION_TTL"] = "5s"
    tokens = cluster.use_tokens()
    events = deployment.table("lake.db.events", on_s3=True)
    events.append("abc", files=6)
    deployment.table("lake.db.customers").append("a", files=1)
    deployment.filled("lake.db.orders").set(cold_for="soon")
    deployment.configure(mode="observe")
    leader = cluster.start(coordinators=2, workers=2)
    [standby] = [node for node in cluster.coordinators if node is not leader]

    board.open(standby, "not-a-token-at-all")
    board.shows("does not know that token")
    board.look_at("sign-in")
    board.sign_in(tokens["viewer"])
    expect(board.row("events")).to_contain_text("Would compact 18 files")
    expect(board.row("customers")).to_contain_text("healthy")
    expect(board.page.locator("tbody tr").first).to_contain_text("`soon` is not a duration")
    expect(board.button("Pause all")).to_be_disabled()
    board.look_at("tables")
    board.button("Sign out").click()
    board.sign_in(tokens["operator"])

    board.follow("lake.db.events")
    expect(board.row("part=a")).to_contain_text("6 small files, and compaction starts at 2")
    expect(board.page.locator(".band").first).to_have_text("under 64 KiB18")
    board.button("Pause").click()
    board.shows("Paused by operator")
    assert deployment.tables()[events.name]["state"] == "paused"
    board.button("Resume").click()

    reads = cluster.hold_reads("b")
    board.compact_now()
    expect(board.group("part=a")).to_contain_text("proved")
    board.shows("Running attempts", "2 of 3", "read back 60 with the same fingerprints")
    board.look_at("job-running")
    board.button("Cancel job").click()
    board.shows("ancelled by operator")
    reads.release()
    expect(board.page.locator(".heading .badge")).to_have_text("cancelled")
    assert (events.counts(), deployment.outputs(events)) == (dict.fromkeys("abc", 6), set())

    board.follow("lake.db.events")
    failure = cluster.worker_store.hold(r"^PUT .*part=c/sinter-")
    board.compact_now()
    failure.wait()
    failure.drop(403)
    board.shows("18 → 3", "sinter rollback lake.db.events")
    expect(board.group("part=c")).to_contain_text("1 failure, the last on worker-")
    board.look_at("job-committed")
    events.wait_for_counts(a=1, b=1, c=1)
    board.follow("lake.db.events")
    expect(board.page.locator("figure title")).to_contain_text("to 3 now")
    expect(board.row("committed")).to_contain_text("18 → 3 files")
    board.page.get_by_text("Stages and settings").click()
    board.look_at("table")
    board.follow("Jobs")
    expect(board.page.locator("tbody tr")).to_have_count(2)
    board.look_at("jobs")

    board.follow("Workers")
    board.shows(leader.name, "worker-1", "worker-2")
    board.look_at("workers")
    board.row("worker-2").get_by_role("button").click()
    assert cluster.workers[1].exit_code() == 0
    leader.kill()
    board.shows("No leader answers")
    board.look_at("no-leader")
    board.shows(standby.name)
    expect(board.page.locator("tbody tr")).to_have_count(1)


def test_empty_pages_say_what_to_do_and_names_stay_text(board, cluster, deployment):
    deployment.configure("")
    leader = cluster.start(workers=0)
    board.open(leader)
    for tab, text in [
        ("Jobs", "No job has done anything yet"),
        ("Savings", "No job has changed a table yet"),
        ("Workers", "No worker has"),
        ("Tables", "No table is"),
    ]:
        board.follow(tab)
        board.shows(text)
        board.look_at(f"empty-{tab.lower()}")

    deployment.table("lake.db.unwritten")
    odd = deployment.table(f"lake.db.{MARKUP}%2F#?&'\"", location=f"file://{deployment.folder}/odd")
    odd.append([MARKUP], files=5)
    deployment.filled("lake.db.wrong").set(cold_for=MARKUP)
    deployment.reload(EVERY_TABLE, mode="observe")
    expect(board.row("wrong")).to_contain_text(f"`{MARKUP}` is not a duration")
    board.follow("lake.db.unwritten")
    board.shows("It has no data files", "No job has changed it yet")
    board.look_at("empty-table")
    board.follow("Tables")
    board.follow(odd.name)
    board.compact_now()
    board.shows(odd.name, "No worker has one of its tasks")
    board.look_at("job-waiting")
    cluster.add_worker()
    board.shows("5 → 1")
    assert [url for url in board.requests if url.endswith("/x")] == []

    _, job = leader.api("jobs", {"table": f"lake.db.{MARKUP}"})
    board.visit(leader, "job", job["job"])
    expect(board.page.locator(".notice.bad")).to_contain_text(MARKUP)
    board.look_at("job-failed")
    board.page.goto(f"http://{leader.address('http')}/#/job/%")
    board.shows("Not found")
    expect(board.page.locator("main img")).to_have_count(0)


def test_a_page_of_another_site_changes_nothing(board, cluster):
    leader = cluster.start()
    # A worker's port is another origin, and sets no policy on its pages.
    board.page.goto(f"http://{cluster.workers[0].address('http')}/healthz")
    send = """url => Promise.allSettled([
        fetch(url, {method: "POST", mode: "no-cors", body: "{}"}),
        fetch(url, {method: "POST", headers: {"Content-Type": "application/json"}, body: "{}"}),
    ]).then(all => all.map(one => one.status))"""

    outcomes = board.page.evaluate(send, f"http://{leader.address('http')}/api/v1/pause")

    assert outcomes == ["fulfilled", "rejected"]
    assert leader.api("tables")[1]["paused_by"] is None
    board.faults = [fault for fault in board.faults if "CORS" not in fault]
    board.open(leader)
    board.button("Pause all").click()
    board.shows("All tables are paused by anonymous")


def test_a_thousand_tables_are_shown_a_part_at_a_time(board, cluster, deployment, tmp_path):
    Delta(Disk(tmp_path / "model")).fill()
    for number in range(1000):
        shutil.copytree(tmp_path / "model/_delta_log", tmp_path / f"all/t{number:03}/_delta_log")
    shutil.copytree(tmp_path / "model", tmp_path / "all/t000", dirs_exist_ok=True)
    deployment.configure(f'[tables."{tmp_path}/all/*"]', mode="off", check_every="1h")
    leader = cluster.start()
    wait_for("all tables to be listed", lambda: len(leader.api("tables")[1]["tables"]) == 1000)

    board.open(leader)
    rows = board.page.locator("tbody tr")
    expect(rows).to_have_count(50)
    board.look_at("thousand-tables")
    board.button("Show more").click()
    expect(rows).to_have_count(100)
    search = board.page.get_by_label("Find a table")
    search.press_sequentially("ALL/t99")
    expect(rows).to_have_count(10)
    with board.page.expect_response("**/api/v1/tables?"):
        expect(search).to_be_focused()
    expect(search).to_have_value("ALL/t99")

    # A policy that is off does not read the table, and its page must work all the same.
    board.visit(leader, "table", f"{tmp_path}/all/t000")
    board.choose("Stage", "sort")
    board.fill("By columns", "id")
    board.button("Dry run").click()
    board.shows("Would rewrite")
    board.look_at("thousand-table")
    job = board.start()
    assert leader.api(f"jobs/{job}?wait=30s")[1]["state"] == "committed"
    board.refresh()
    board.shows("can be undone until")
    board.look_at("thousand-job")
    for tab, text in [("Jobs", "all/t000"), ("Savings", "by 1 job"), ("Workers", "worker-1")]:
        board.follow(tab)
        board.shows(text)
        board.look_at(f"thousand-{tab.lower()}")
