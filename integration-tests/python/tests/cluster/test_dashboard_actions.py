"""Chromium diagnoses tables, runs each stage after its dry run, filters jobs and reads savings."""

from datetime import UTC, datetime, timedelta
from itertools import pairwise
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from playwright.sync_api import expect
from pyiceberg.manifest import DataFileContent

from harness.cluster import dashboard as browser
from harness.cluster.stages import AgedTable, history
from harness.delta.table import Delta
from harness.storage.table_files import Disk

pytestmark = pytest.mark.chromium

EARLIER = timedelta(minutes=10)


@pytest.fixture
def board(closed_address):
    with browser.dashboard(closed_address) as opened:
        yield opened


def ended(leader, job):
    status, shown = leader.api(f"jobs/{job}?wait=30s")
    assert status == 200, shown
    assert shown["ended_at"], shown
    return shown


def run_by_api(leader, table, **flags):
    status, job = leader.api("jobs", {"table": table, **flags})
    assert status == 200, job
    return ended(leader, job["job"])


def choose_stage(board, leader, table, stage):
    board.visit(leader, "table", table)
    board.choose("Stage", stage)


def dry_run(board, text, button="Dry run"):
    board.button(button).click()
    expect(board.page.locator(".preview", has_text="Nothing has been changed")).to_contain_text(
        text
    )


def confirm(board, leader, text, button="Confirm"):
    """Starts the job, and returns it once its page shows `text`."""
    job = ended(leader, board.start(button))
    assert job["error"] is None
    board.refresh()
    board.shows(f"Job {job['job'][:8]}", text)
    return job


def streamed(deployment, name):
    """Creates a table with six commits of one file, whose ids do not overlap."""
    table = deployment.table(name)
    for _ in range(6):
        table.append("a", files=1)
    return table


def test_a_table_is_diagnosed_and_its_overlap_is_drawn_for_operators(board, cluster, deployment):
    tokens = cluster.use_tokens()
    table = streamed(deployment, "lake.db.events")
    deployment.table("lake.db.tidy").append("a", files=1)
    leader = deployment.start(mode="observe")
    deployment.wait_for(table, "observed")
    diagnosis, lines = board.card("Diagnosis"), board.page.locator("svg.overlap rect")

    board.open(leader, tokens["viewer"])
    board.follow(table.name)
    expect(diagnosis).to_contain_text("This needs an operator's token")
    expect(board.button("Dry run")).to_be_disabled()
    assert [url for url in board.requests if "/inspection" in url] == []

    board.button("Sign out").click()
    board.sign_in(tokens["operator"])
    expect(diagnosis).to_contain_text("Commits come")
    expect(diagnosis).to_contain_text("Data files6 → 1")
    expect(diagnosis).to_contain_text("A query opens6 → 1")
    advice = deployment.ask("inspect", table.name)["advice"]
    expect(diagnosis.locator("pre")).to_have_text(advice["commands"][0].split(" --coordinator")[0])
    board.shows("The table has no order with bounds")

    board.fill("Order to judge by", "id")
    board.button("Diagnose again").click()
    expect(lines).to_have_count(6)
    board.shows("one of 6 files in part=a", "least id")
    starts = lines.evaluate_all("all => all.map(own => Number(own.getAttribute('x')))")
    assert all(0 <= left < right < 1 for left, right in pairwise(starts)), starts
    board.look_at("table-diagnosis")

    board.visit(leader, "table", "lake.db.tidy")
    expect(diagnosis).to_contain_text("Compaction would gain little or nothing")
    assert cluster.jobs() == []


def test_a_compaction_and_a_sort_are_confirmed_and_rolled_back(board, deployment):
    table = deployment.table("lake.db.events")
    table.append("ab", files=6)
    leader = deployment.start(mode="observe")
    deployment.wait_for(table, "observed")

    choose_stage(board, leader, table.name, "compact")
    dry_run(board, "Would rewrite 12 files", "Compact now")
    board.button("Discard").click()
    expect(board.button("Confirm")).to_have_count(0)
    board.fill("Only where", "part = 'z'")
    dry_run(board, "The filter matches no file")
    expect(board.button("Confirm")).to_have_attribute("title", "The dry run found nothing to do")
    expect(board.button("Confirm")).to_be_disabled()
    board.fill("Only where", "part = 'a'")
    # What was planned is no longer what would be sent.
    expect(board.button("Confirm")).to_have_count(0)
    dry_run(board, "Would rewrite 6 files")
    expect(board.page.locator(".preview td.name")).to_have_text(["part=a"])
    board.look_at("table-dry-run")
    assert deployment.jobs(table) == []
    compaction = confirm(board, leader, "12 → 7")["job"][:8]
    table.wait_for_counts(a=1, b=6)

    dry_run(board, f"Would undo job {compaction}, restoring 6 files", "Roll back")
    board.look_at("job-roll-back")
    assert table.counts() == {"a": 1, "b": 6}
    confirm(board, leader, f"Undid job {compaction}")
    table.wait_for_counts(a=6, b=6)
    deployment.wait_for(table, "paused")
    deployment.ask("resume", table.name)

    choose_stage(board, leader, table.name, "sort")
    board.fill("By columns", "id desc")
    dry_run(board, "Would rewrite 12 files")
    sort = confirm(board, leader, "12 → 2")["job"][:8]
    for path in table.paths():
        ids = pq.read_table(path.removeprefix("file://"), columns=["id"], partitioning=None)["id"]
        assert ids.to_pylist() == sorted(ids.to_pylist(), reverse=True)

    choose_stage(board, leader, table.name, "rollback")
    dry_run(board, f"Would undo job {sort}, restoring 12 files")
    confirm(board, leader, f"Undid job {sort}")
    table.wait_for_counts(a=6, b=6)
    undone = ("rollback", "done")
    wanted = [("compact", "committed"), undone, ("sort", "committed"), undone]
    assert history(deployment, table) == wanted


def test_each_maintenance_stage_changes_the_table_only_once_confirmed(board, deployment):
    table = AgedTable(deployment, "lake.db.events")
    orphan = table.add_orphan()
    leader = deployment.start(mode="observe")
    deployment.wait_for(table, "healthy")

    choose_stage(board, leader, table.name, "expire")
    board.fill("Older than", "1h")
    board.button("Dry run").click()
    expect(board.page.locator(".preview .notice.bad")).to_contain_text("--allow-recent")
    expect(board.button("Confirm")).to_have_count(0)
    board.fill("Older than", "")

    for stage, planned, done in [
        ("expire", "Would expire 2 snapshots and would delete", "Expired 2 snapshots and deleted"),
        ("remove-orphans", "Would delete 1 file, 6 B", "Deleted 1 file, 6 B"),
        ("rewrite-manifests", "2 → 1 manifests", "2 → 1 manifests"),
        ("analyze", "Would write statistics", "Wrote statistics"),
    ]:
        before, jobs = table.stored(), leader.api("jobs")[1]
        choose_stage(board, leader, table.name, stage)
        dry_run(board, planned)
        assert (table.stored(), leader.api("jobs")[1]) == (before, jobs), stage
        job = confirm(board, leader, done)
        assert (job["stage"], job["state"]) == (stage, "done")
        assert table.stored() != before, stage
        board.look_at(f"job-{stage}")

    assert (table.is_expired(), orphan.exists()) == (True, False)
    table.check_rows()


def test_deletes_are_compacted_and_damage_is_found_and_repaired(board, deployment):
    table = deployment.table("lake.db.events")
    [kept, lost] = table.append("ab", files=1, ago=2 * EARLIER)
    for position in range(2):
        table.delete_by_position(kept, [position], EARLIER)
    leader = deployment.start(mode="observe")
    deployment.wait_for(table, "observed")

    choose_stage(board, leader, table.name, "compact-deletes")
    dry_run(board, "Would compact 2 delete files")
    confirm(board, leader, "Read back 2 deleted positions")
    assert len(table.paths(DataFileContent.POSITION_DELETES)) == 1
    table.check_rows()

    file = Path(lost.file_path.removeprefix("file://"))
    file.unlink()
    choose_stage(board, leader, table.name, "verify")
    assert confirm(board, leader, "Found 1 damaged file", "Run")["exit_code"] == 1
    expect(board.card("Details").locator("tr", has_text=file.name)).to_contain_text("missing")
    board.look_at("job-verify")

    choose_stage(board, leader, table.name, "repair")
    board.page.get_by_label("Give up lost rows").check()
    dry_run(board, "Found 1 damaged file, of which a repair can mend 0 without losing a row")
    board.look_at("table-repair")
    assert table.counts() == {"a": 1, "b": 1}
    confirm(board, leader, "Mended 1 file, and lost 5 rows")
    table.rows = [row for row in table.rows if row[1] == "a"]
    table.wait_for_counts(a=1)


def test_old_rows_are_dropped_and_a_purge_says_what_still_holds_them(board, deployment, tmp_path):
    table, now = Delta(Disk(tmp_path / "delta")), datetime.now(UTC)
    times = [now - timedelta(days=days) for days in (100, 2, 1)]
    table.append({"name": ["old", "a", "b"], "ts": pa.array(times, pa.timestamp("us", "UTC"))})
    leader = deployment.start(f'[tables."{table.location}"]', mode="observe")
    deployment.wait_for(table.location, "healthy")

    choose_stage(board, leader, table.location, "expire-data")
    board.fill("Column", "ts")
    board.fill("Older than", "90d")
    dry_run(board, "Would drop the old ones among 3 rows")
    assert len(table.rows()) == 3
    confirm(board, leader, "Dropped 1 row")
    assert len(table.rows()) == 2

    choose_stage(board, leader, table.location, "purge")
    dry_run(board, "Would write a receipt")
    receipt = confirm(board, leader, "Wrote a receipt")["result"]["receipt"]
    assert not receipt["is_complete"]
    board.shows(f"Deleted rows are still held by {receipt['held_by'][0]['reason']}")
    board.look_at("job-purge")


def test_jobs_are_filtered_and_their_savings_are_summed(board, deployment):
    events = streamed(deployment, "lake.db.events")
    deployment.table("lake.db.tidy").append("a", files=1)
    leader = deployment.start(mode="observe")
    jobs = [
        run_by_api(leader, events.name, stage="rewrite-manifests"),
        run_by_api(leader, events.name),
        run_by_api(leader, "lake.db.tidy"),
        run_by_api(leader, "lake.db.absent"),
    ]
    assert [job["state"] for job in jobs] == ["done", "committed", "nothing-to-do", "failed"]
    done, committed, idle, failed = (job["job"][:8] for job in jobs)
    ids = board.page.locator("td.id")

    board.open(leader)
    board.follow("Jobs")
    expect(ids).to_have_text([failed, committed, done])
    board.page.get_by_label("Show jobs that did nothing").check()
    expect(ids).to_have_text([failed, idle, committed, done])
    board.choose("Stage", "compact")
    expect(ids).to_have_text([failed, idle, committed])
    board.fill("Table", "EVENTS")
    expect(ids).to_have_text([committed])
    board.look_at("jobs-filtered")
    board.choose("State", "failed")
    board.shows("No job matches")
    board.fill("Table", "")
    expect(ids).to_have_text([failed])

    deployment.wait_for(events, "healthy", data_files=1)
    board.follow("Savings")
    board.shows("Files removed5by 2 jobs", "A full scan opens2 files7 without these jobs")
    days = board.card("Files removed")
    expect(days.locator("rect")).to_have_count(30)
    expect(days.locator("rect.fill")).to_have_count(1)
    expect(days).to_contain_text("Most in a day: 5")
    board.look_at("savings")
