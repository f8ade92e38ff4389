"""Commands on all the tables that a pattern matches, and the ranking of `inspect`."""

import re
import shlex

import pytest

from harness.sinter import listing
from harness.small_lake import check_files, delta_table, iceberg_table, live_files, make_unreadable


class IcebergLake:
    pattern = "lake.db.*"

    def __init__(self, catalog, uri):
        self.catalog, self.flags = catalog, ["--catalog-uri", uri]

    def add(self, name, files=6):
        return iceberg_table(self.catalog, f"db.{name}", files)

    def add_outside(self):
        return iceberg_table(self.catalog, "other.outside")


class DeltaLake:
    def __init__(self, folder):
        self.folder, self.pattern, self.flags = folder, f"{folder}/*", []
        (folder / "no_table").mkdir(parents=True)

    def add(self, name, files=6):
        return delta_table(self.folder / name, files)

    def add_outside(self):
        return delta_table(self.folder.with_name("outside"))


@pytest.fixture(params=["iceberg", "delta"])
def lake(request, local_catalog, sqlite_uri, tmp_path):
    if request.param == "iceberg":
        return IcebergLake(local_catalog, sqlite_uri)
    return DeltaLake(tmp_path / "warehouse")


@pytest.fixture
def on_all(lake, sinter):
    return lambda command, *flags: sinter.run(command, lake.pattern, *lake.flags, *flags)


def last_name(table):
    return re.split(r"[./]", table.rstrip("/"))[-1]


def each(report, key):
    return [(last_name(table["table"]), table[key]) for table in report["tables"]]


def counts(report):
    return [report["totals"][key] for key in ("tables", "failed", "partial", "not_tried")]


def run_as_printed(sinter, command):
    finished = sinter.run(*shlex.split(command[command.index("sinter ") :])[1:])
    assert finished.code == 0, str(finished)
    return finished.stdout


def test_every_matching_table_is_compacted(lake, on_all, tmp_path):
    first, second, tidy = lake.add("a"), lake.add("b", 7), lake.add("c", 1)
    outside = lake.add_outside()
    size = sum(path.stat().st_size for path in live_files(first) + live_files(second))
    before = listing(tmp_path / "warehouse")

    planned = on_all("compact", "--json", "--dry-run").report()

    assert (planned["outcome"], planned["totals"]["bytes_rewritten"]) == ("dry-run", size)
    assert listing(tmp_path / "warehouse") == before

    report = on_all("compact", "--json").report()

    assert (report["pattern"], report["outcome"]) == (lake.pattern, "done")
    assert each(report, "outcome") == [
        ("a", "committed"),
        ("b", "committed"),
        ("c", "nothing-to-do"),
    ]
    assert counts(report) == [3, 0, 0, 0]
    totals = report["totals"]
    assert (totals["jobs"], totals["files_removed"], totals["bytes_rewritten"]) == (2, 11, size)
    check_files(first, 1)
    check_files(second, 1, written=7)
    check_files(tidy, 1, written=1)
    check_files(outside, 6)


def test_a_failing_table_does_not_stop_the_others(lake, on_all):
    first, broken, last = lake.add("a"), lake.add("b", 1), lake.add("c")
    make_unreadable(broken)

    finished = on_all("compact")

    assert last_name(finished.error().split(": ")[1]) == "b"
    headings = re.findall(r"^== (.*)$", finished.stdout, re.MULTILINE)
    assert list(map(last_name, headings)) == ["a", "b", "c"]
    total, achieved, look = finished.stdout.splitlines()[-3:]
    assert total == "Total of 3 tables: 2 succeeded and 1 failed or damaged."
    assert achieved.startswith("Sinter removed 10 files and rewrote ")
    assert look == f"Look at: {headings[1]}"
    check_files(first, 1)
    check_files(last, 1)

    report = on_all("compact", "--json").report(1)

    assert (report["outcome"], counts(report)) == ("failed", [3, 1, 0, 0])
    assert each(report, "outcome")[1:] == [("b", "failed"), ("c", "nothing-to-do")]
    assert report["tables"][1]["error"]


def test_damage_counts_as_a_failure(lake, on_all):
    live_files(lake.add("a", 2))[0].unlink()
    lake.add("b", 1)

    report = on_all("verify", "--json").report(1)

    assert each(report, "verdict") == [("a", "damaged"), ("b", "sound")]
    assert counts(report) == [2, 1, 0, 0]


def test_a_flag_that_fits_no_table_is_bad_usage(lake, on_all):
    lake.add("a", 1)
    lake.add("b", 1)

    report = on_all("compact", "--json", "--where", "absent = 1").report(2)

    assert each(report, "kind") == [("a", "usage"), ("b", "usage")]


def test_files_prints_nothing_but_paths(lake, on_all):
    sound = [lake.add("a", 2), lake.add("c", 1)]
    make_unreadable(lake.add("b", 1))

    finished = on_all("files")

    names = sorted(line.rpartition("/")[2] for line in finished.stdout.splitlines())
    assert names == sorted(path.name for table in sound for path in live_files(table))
    assert (finished.code, "Total of 3 tables" in finished.stderr) == (1, True)


def test_a_pattern_that_matches_nothing_fails(lake, sinter):
    lake.add("events", 1)
    pattern = lake.pattern.replace("*", "nothing_*")

    for command in ("compact", "inspect", "expire", "files"):
        finished = sinter.run(command, pattern, "--json", *lake.flags)

        assert f"`{pattern}` matches no table" in finished.error()
        assert finished.report(1)["kind"] == "not-found"


def test_the_ranking_puts_the_greatest_gain_first_and_failures_last(lake, on_all):
    make_unreadable(lake.add("a_broken", 1))
    for name, files in [("b_tidy", 1), ("c_few", 6), ("d_many", 9)]:
        lake.add(name, files)

    ranking, text = on_all("inspect", "--json").report(1), on_all("inspect")

    ranked = [(name, bool(advice)) for name, advice in each(ranking, "advice")]
    assert ranked == [("d_many", True), ("c_few", True), ("b_tidy", False), ("a_broken", False)]
    assert (ranking["totals"]["data_files"], ranking["totals"]["data_files_after"]) == (16, 3)
    assert text.code == 1
    rows = (r"d_many/? +compact .* 9 -> 1", r"c_few/? +compact .* 6 -> 1", r"b_tidy/? +nothing")
    lines = (*rows, r"total +16 -> 3", r"Cannot read \S*a_broken")
    assert re.search(r"[\s\S]*".join(lines), text.stdout), str(text)


def test_each_printed_command_runs_as_printed(lake, on_all, sinter):
    # The name needs quotes, and only a flag names the catalog.
    table = lake.add("it's")
    lake.add("tidy", 1)
    advice = on_all("inspect", "--json").report()["tables"][0]["advice"]
    (command,) = advice["commands"]

    details = run_as_printed(sinter, on_all("inspect").stdout.splitlines()[-1])
    assert command in details

    summary = run_as_printed(sinter, command)
    check_files(table, 1)
    (undo,) = re.findall(r"sinter rollback .*", summary)
    run_as_printed(sinter, undo)
    check_files(table, 6)

    run_as_printed(sinter, command)
    assert on_all("inspect").stdout.splitlines()[-1] == "No table needs compaction."
    run_as_printed(sinter, advice["way_back"])
    check_files(table, 6)


def test_printed_commands_hold_no_secret(lake, on_all):
    lake.add("a")
    keys = ["s3.access-key-id=hidden-id", "s3.region=us-east-1\ns3.secret-access-key=hidden-word"]

    for form in ([], ["--json"]):
        finished = on_all("inspect", *form, *(f"--storage-property={key}" for key in keys))

        assert "s3.secret-access-key=..." in finished.stdout, str(finished)
        assert "hidden-" not in finished.stdout + finished.stderr
