"""`sinter init` writes a config file with which a coordinator watches tables and changes none."""

import shlex
import tomllib

from harness.cluster.standalone import standalone, watched_tables
from harness.sinter import listing
from harness.small_lake import delta_table, iceberg_table, make_unreadable


def init(sinter, *arguments):
    finished = sinter.run("init", *arguments)
    assert finished.code == 0, str(finished)
    return finished.stdout


def check_observed(sinter, printed, folder, count):
    """Starts the coordinator with the command that `init` has printed last."""
    program, command, *flags = shlex.split(printed.splitlines()[-1])
    assert (program, command) == ("sinter", "coordinator")
    before = listing(folder)
    with standalone(sinter, *flags) as node:
        tables = watched_tables(sinter, node, count)
        jobs = sinter.run("jobs", "list", "--json", "--coordinator", node.address()).report()
    assert {table["mode"] for table in tables} == {"observe"}
    assert (jobs["jobs"], listing(folder)) == ([], before)


def test_a_catalog(local_catalog, sinter, sqlite_uri, tmp_path):
    for identifier, files in [("db.events", 6), ("db.tidy", 1), ("other.tidy", 1)]:
        iceberg_table(local_catalog, identifier, files)

    printed = init(sinter, "lake", "--catalog-uri", sqlite_uri)

    text = (sinter.home / "sinter.toml").read_text()
    assert tomllib.loads(text) == {
        "catalog": {"lake": {"uri": sqlite_uri}},
        "policy": {"mode": "observe"},
        "tables": {"lake.db.*": {}, "lake.other.*": {}},
    }
    assert "2 tables today, with work to do on 1." in text
    assert len(sinter.files("lake.db.events")) == 6
    check_observed(sinter, printed, tmp_path / "warehouse", 3)


def test_a_path_pattern_and_another_file(sinter, tmp_path):
    delta_table(tmp_path / "delta" / "a")
    delta_table(tmp_path / "delta" / "b", 1)
    path = tmp_path / "my config.toml"

    printed = init(sinter, "../delta/*", "--config", path)

    assert tomllib.loads(path.read_text()) == {
        "policy": {"mode": "observe"},
        "tables": {f"{tmp_path}/delta/*": {}},
    }
    check_observed(sinter, printed, tmp_path / "delta", 2)


def test_an_existing_file_stays(sinter, tmp_path):
    table, path = delta_table(tmp_path / "events", 1), sinter.home / "sinter.toml"
    path.write_text("# Mine.\n")

    assert "exists already" in sinter.run("init", table.location).error(2)
    drafted = tomllib.loads(init(sinter, table.location, "--dry-run"))

    assert drafted["tables"] == {table.location: {}}
    assert path.read_text() == "# Mine.\n"


def test_secrets_are_left_out(closed_address, sinter, tmp_path):
    table, endpoint = delta_table(tmp_path / "events", 1), f"http://{closed_address}"
    secrets = {"s3.access-key-id": "hidden-id", "s3.secret-access-key": "hidden-word"}
    given = {"s3.endpoint": endpoint} | secrets
    flags = [f"--storage-property={key}={value}" for key, value in given.items()]

    report = sinter.run("init", table.location, "--json", *flags).report()

    text = (sinter.home / "sinter.toml").read_text()
    assert (report["config"], report["secrets_left_out"]) == (text, list(secrets))
    assert tomllib.loads(text)["storage"] == {"s3.endpoint": endpoint}
    assert "hidden-" not in text


def test_no_file_is_written_without_a_table(sinter, tmp_path):
    (tmp_path / "empty").mkdir()

    assert "no table" in sinter.run("init", f"{tmp_path}/empty/*").error()
    assert not (sinter.home / "sinter.toml").exists()


def test_a_folder_of_tables_points_to_its_pattern(sinter, tmp_path):
    delta_table(tmp_path / "delta" / "a", 1)

    for command in ("init", "inspect", "compact"):
        assert f"'{tmp_path}/delta/*'" in sinter.run(command, tmp_path / "delta").error()
    assert not (sinter.home / "sinter.toml").exists()


def test_a_table_that_cannot_be_read_is_named(sinter, tmp_path):
    delta_table(tmp_path / "delta" / "sound", 1)
    make_unreadable(delta_table(tmp_path / "delta" / "broken", 1))

    finished = sinter.run("init", f"{tmp_path}/delta/*")

    assert (finished.code, f"{tmp_path}/delta/broken: " in finished.stderr) == (0, True)


def test_a_key_that_is_given_twice_is_written_once(local_catalog, sinter, sqlite_uri):
    iceberg_table(local_catalog, "db.events", 1)
    flags = ["--catalog-uri", sqlite_uri, "--catalog-property=uri=sqlite:///other.db"]

    drafted = tomllib.loads(init(sinter, "lake", "--dry-run", *flags))

    assert drafted["catalog"] == {"lake": {"uri": sqlite_uri}}
