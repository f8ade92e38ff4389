"""Follows each guide from top to bottom, and checks that the tables end up as it promises."""

import shlex
import sys
from contextlib import ExitStack
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from harness.cluster.standalone import standalone, watched_tables
from harness.markdown import ROOT, code_blocks
from harness.small_lake import batch, check_files, iceberg_table, ids_of, live_files
from harness.waiting import wait_for

GUIDES = ROOT / "docs" / "guides"


class Reader:
    """Someone with two tables, whose catalog is named in `.pyiceberg.yaml`."""

    def __init__(self, stack, sinter, catalog):
        self.stack, self.sinter, self.uri = stack, sinter, catalog.properties["uri"]
        self.events = iceberg_table(catalog, "db.events")
        self.users = iceberg_table(catalog, "db.users")
        self.coordinator = None
        (sinter.home / ".pyiceberg.yaml").write_text(f"catalog:\n  lake:\n    uri: {self.uri}\n")

    def follow(self, guide, failing=()):
        """Returns what each command has printed. Those in `failing` must exit with 1."""
        printed, program = {}, ""
        for language, text in code_blocks(GUIDES / f"{guide}.md"):
            assert language in ("sh", "toml", "python"), f"nothing runs this block:\n{text}"
            if language == "toml":
                self.configure(text)
            elif language == "python":
                program += "" if "airflow" in text else text
            else:
                for line in filter(None, text.replace("\\\n", "").splitlines()):
                    # The test of the operator has Airflow, and runs its command.
                    if not line.startswith("airflow "):
                        printed[line] = self.run(line, code=int(line in failing))
        if program:
            printed["python"] = self.run_python(program)
        assert printed.keys() >= set(failing)
        return printed

    def run(self, line, code):
        program, *arguments = shlex.split(line, comments=True)
        assert program == "sinter", f"nothing runs this command: {line}"
        if arguments[0] == "coordinator":
            self.coordinator = self.stack.enter_context(standalone(self.sinter, *arguments[1:]))
            # The guide counts on the default port, which tests cannot share.
            self.sinter.variables["SINTER_COORDINATOR"] = self.coordinator.address()
            watched_tables(self.sinter, self.coordinator, 2)
            return ""
        finished = self.sinter.run(*arguments)
        assert finished.code == code, str(finished)
        return finished.stdout

    def configure(self, text):
        """Makes the block the whole config file. A catalog's section gets the test's address."""
        draft = self.sinter.home / "draft.toml"
        draft.write_text(text.replace("jdbc:postgresql://db.example.com/catalog", self.uri))
        assert self.sinter.files("lake.db.events", "--config", draft)
        draft.replace(self.sinter.home / "sinter.toml")
        if self.coordinator:
            self.coordinator.wait_for_line("config reloaded")

    def run_python(self, program):
        variables = {"PYTHONPATH": str(ROOT / "python"), "SINTER_BIN": str(self.sinter.binary)}
        python = replace(self.sinter, binary=Path(sys.executable), variables=variables)
        finished = python.run("-c", program)
        assert finished.code == 0, str(finished)
        return finished.stdout


@pytest.fixture
def reader(local_catalog, sinter):
    with ExitStack() as stack:
        yield Reader(stack, sinter, local_catalog)


def test_every_guide_has_a_test():
    wanted = {f"test_{page.stem.replace('-', '_')}" for page in GUIDES.glob("*.md")}

    assert wanted
    assert wanted - globals().keys() == set()


def test_first_table(reader):
    printed = reader.follow("first-table")

    assert "Total of 2 tables: 2 succeeded." in printed["sinter compact 'lake.db.*'"]
    check_files(reader.events, 1)
    check_files(reader.users, 1)


def test_from_spark(reader):
    reader.follow("from-spark")

    check_files(reader.events, 1)
    check_files(reader.users, 6)


def test_clustering(reader, sinter):
    queries = [f"SELECT count(*) FROM db.events WHERE user_id = {user};\n" for user in range(4)]
    (sinter.home / "queries.sql").write_text("".join(queries))

    printed = reader.follow("clustering")

    assert "user_id" in printed["sinter inspect lake.db.events --queries queries.sql"]
    check_files(reader.events, 1)


def test_production_policy(reader, sinter):
    printed = reader.follow("production-policy")

    assert "lake.db.users" in printed["sinter tables list"]
    assert "observe" in printed["sinter tables show lake.db.events"]
    assert printed["sinter pause 'lake.db.*'"].count("paused") >= 2

    def is_on():
        tables = watched_tables(sinter, reader.coordinator, 2)
        return all((table["mode"], table["paused_by"]) == ("on", None) for table in tables)

    wait_for("both tables to be switched on and resumed", is_on)
    assert ids_of(reader.events) == list(range(60))


def test_python(reader):
    lost = live_files(reader.users)[0]
    lost.unlink()

    planned, compacted, damaged = reader.follow("python")["python"].splitlines()

    assert (planned, compacted) == ("1 groups would be rewritten", "6 files became 1")
    assert lost.name in damaged
    check_files(reader.events, 1)


def test_damage(reader, sinter):
    # The first lost file can be restored from its inputs, and the second cannot.
    sinter.compact("lake.db.events").report()
    reader.events.refresh().append(batch(6))
    lost = live_files(reader.events)
    for path in lost:
        path.unlink()
    verify, repair = "sinter verify lake.db.events", "sinter repair lake.db.events"

    printed = reader.follow("damage", [verify, f"{verify} --deep", f"{repair} --dry-run", repair])

    assert [path.name in printed[verify] for path in lost] == [True, True]
    assert ids_of(reader.events) == list(range(60))
    sinter.check_sound("lake.db.events")


def test_retention(reader):
    reader.events.append(batch(6, age=timedelta(days=100)))
    reader.users.delete("id = 3")

    reader.follow("retention")

    assert ids_of(reader.events) == list(range(60))
    stored = Path(reader.users.location().removeprefix("file://")).rglob("*.parquet")
    left = {key for path in stored for key in pq.read_table(path)["id"].to_pylist()}
    assert sorted(left) == ids_of(reader.users) == [key for key in range(60) if key != 3]
