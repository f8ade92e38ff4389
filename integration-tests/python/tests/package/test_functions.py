"""The functions of the package `sinter_lake`, which run the binary under test."""

import os
import shlex
from datetime import datetime, timedelta

import pytest
from deltalake import DeltaTable

import sinter_lake
from harness.cluster.standalone import standalone
from harness.damage import zero
from harness.small_lake import check_files, delta_table, iceberg_table, live_files, make_unreadable


@pytest.fixture(autouse=True)
def environment(monkeypatch, sinter):
    """The package hands on this process's variables and folder, so they must be the test's own."""
    for name in [name for name in os.environ if name.startswith("SINTER_")]:
        monkeypatch.delenv(name)
    for name in ("http_proxy", "https_proxy", "no_proxy"):
        value = "127.0.0.1,localhost" if name == "no_proxy" else sinter.proxy
        monkeypatch.setenv(name, value)
        monkeypatch.setenv(name.upper(), value)
    monkeypatch.setenv("HOME", str(sinter.home))
    monkeypatch.setenv("SINTER_BIN", str(sinter.binary))
    monkeypatch.chdir(sinter.home)


@pytest.fixture
def recorded(environment, monkeypatch, sinter, tmp_path):
    """Returns a function that gives the arguments and the variables of the program's last run."""
    script, arguments, variables = (tmp_path / name for name in ("run", "arguments", "variables"))
    script.write_text(
        f'#!/bin/sh\necho "$@" > {shlex.quote(str(arguments))}\n'
        'echo "$SINTER_TOKEN $SINTER_CATALOG_URI $SINTER_CATALOG_PROPERTY $SINTER_STORAGE_PROPERTY"'
        f' > {shlex.quote(str(variables))}\nexec {shlex.quote(str(sinter.binary))} "$@"\n'
    )
    script.chmod(0o755)
    monkeypatch.setenv("SINTER_BIN", str(script))
    return lambda: (arguments.read_text(), variables.read_text())


def test_a_name_and_keywords(local_catalog, sqlite_uri):
    table, told = iceberg_table(local_catalog, "db.events", 3), []
    given = {"catalog_uri": sqlite_uri, "min_input_files": 3, "target_size": "64MB"}

    planned = sinter_lake.compact("lake.db.events", dry_run=True, **given)
    young = sinter_lake.compact("lake.db.events", cold_for=timedelta(hours=1), **given)

    assert (planned.outcome, [group.data_files for group in planned.plan]) == ("dry-run", [3])
    assert young.outcome == "nothing-to-do"
    check_files(table, 3, written=3)

    result = sinter_lake.compact(
        "lake.db.events", sort_by=["user_id", "id"], dry_run=False, progress=told.append, **given
    )

    assert isinstance(result, sinter_lake.results.Compaction)
    assert (result.before.data_files, result.after.data_files, result["rows"].written) == (3, 1, 30)
    assert {progress.table for progress in told} == {result.table}
    check_files(table, 1, written=3)
    users = table.scan().to_arrow()["user_id"].to_pylist()
    assert users == sorted(users)
    with pytest.raises(AttributeError, match=r"has no 'befor'; it has .*before"):
        _ = result.befor


def test_a_pyiceberg_table_brings_its_catalog(local_catalog):
    table = iceberg_table(local_catalog, "db.events")

    result = sinter_lake.compact(table)

    check_files(table, 1)
    assert result.snapshot_after == str(table.current_snapshot().snapshot_id)


def test_a_delta_table_and_a_path(tmp_path):
    folder = tmp_path / "my events"
    table = delta_table(folder)

    assert sinter_lake.compact(table.load()).outcome == "committed"
    check_files(table, 1)

    sinter_lake.rollback(folder)
    check_files(table, 6)


def test_false_wins_over_a_variable(monkeypatch, tmp_path):
    table = delta_table(tmp_path / "events")
    monkeypatch.setenv("SINTER_DRY_RUN", "true")

    assert sinter_lake.compact(table.location).outcome == "dry-run"
    assert sinter_lake.compact(table.location, dry_run=False).outcome == "committed"


def test_bad_usage(closed_address, tmp_path):
    table = delta_table(tmp_path / "events", 2)
    causes = [
        ("lots", {"target_size": "lots"}),
        ("no argument `colour`", {"colour": False}),
        ("did you mean `storage_properties`", {"storage_property": {"s3.region": "a"}}),
        ("did you mean `user_id`", {"where": "usr_id = 1"}),
        ("line break", {"storage_properties": {"s3.region": "a\nb"}}),
        ("has no effect", {"coordinator": closed_address, "catalog_uri": "sqlite:///absent.db"}),
    ]

    for cause, given in causes:
        with pytest.raises(sinter_lake.UsageError, match=cause):
            sinter_lake.compact(table.location, **given)
    for other in (table.arrow(), [table.load()]):
        with pytest.raises(sinter_lake.UsageError, match="is not a table"):
            sinter_lake.compact(other)
    with pytest.raises(sinter_lake.UsageError, match="has no zone"):
        sinter_lake.expire(table.location, older_than=datetime(2025, 1, 1))


def test_a_table_object_never_acts_as_a_pattern(local_catalog):
    other = iceberg_table(local_catalog, "db.xyz")

    with pytest.raises(sinter_lake.UsageError, match="would be read as a pattern"):
        sinter_lake.compact(iceberg_table(local_catalog, "db.x*", 1))

    check_files(other, 6)


def test_false_turns_off_a_stage_that_the_policy_has_on(sinter, tmp_path):
    table = delta_table(tmp_path / "events", 1)
    (sinter.home / "sinter.toml").write_text("[policy]\nexpire = true\nremove-orphans = true\n")

    def stages(**given):
        result = sinter_lake.maintain(table.location, **given)
        return {own.stage for own in result.stages}

    assert stages() - stages(expire=False, remove_orphans=False) == {"expire", "remove-orphans"}


@pytest.mark.parametrize(
    ("theirs", "own"), [("AES256", "s3"), ("aws:kms", "kms"), ("aws:kms:dsse", "dsse-kms")]
)
def test_a_delta_tables_encryption_replaces_the_variables_settings(
    monkeypatch, recorded, tmp_path, theirs, own
):
    monkeypatch.setenv("SINTER_STORAGE_PROPERTY", "s3.session-token=of-another-key")
    location = delta_table(tmp_path / "events", 1).location
    table = DeltaTable(location, storage_options={"aws_server_side_encryption": theirs})

    sinter_lake.files(table, storage_properties={"s3.endpoint": None})

    assert recorded()[1].split() == [f"s3.sse.type={own}"]


def test_a_missing_table(tmp_path):
    with pytest.raises(sinter_lake.NotFoundError, match="there is no table at") as caught:
        sinter_lake.compact(tmp_path / "absent", check=False)

    assert isinstance(caught.value, sinter_lake.SinterError)
    assert caught.value.result.kind == "not-found"


def test_a_cluster_that_does_not_answer(closed_address):
    with pytest.raises(sinter_lake.UnavailableError):
        sinter_lake.jobs_list(coordinator=closed_address, wait_for_leader=timedelta(seconds=0.2))


def test_false_overrides_the_config_file(sinter, tmp_path):
    table = delta_table(tmp_path / "events", 3)
    files = set(live_files(table))
    zero(min(files))
    (sinter.home / "sinter.toml").write_text("[compact]\nkeep-going = true\n")
    one_file_each = {"rewrite_all": True, "max_group_size": "1KiB"}

    with pytest.raises(sinter_lake.SinterError, match="The table is unchanged"):
        sinter_lake.compact(table.location, keep_going=False, **one_file_each)
    assert set(live_files(table)) == files

    sinter_lake.compact(table.location, check=False, **one_file_each)
    assert set(live_files(table)) & files == {min(files)}


def test_a_catalog_that_a_cluster_would_ignore_is_refused(closed_address, monkeypatch, sqlite_uri):
    monkeypatch.setenv("SINTER_COORDINATOR", closed_address)

    with pytest.raises(sinter_lake.UsageError, match="catalog_uri has no effect"):
        sinter_lake.expire("lake.db.events", catalog_uri=sqlite_uri)


def test_damage(tmp_path):
    table = delta_table(tmp_path / "events", 2)
    path = live_files(table)[0]
    zero(path)

    with pytest.raises(sinter_lake.DamageError, match=path.name) as caught:
        sinter_lake.verify(table.location, deep=True)

    assert [finding.damage for finding in caught.value.result.findings] == ["unreadable"]
    assert sinter_lake.verify(table.location, deep=True, check=False).verdict == "damaged"
    with pytest.raises(sinter_lake.DamageError, match=path.name):
        sinter_lake.verify(tmp_path / "ev*", deep=True)


def test_a_pattern_with_a_failing_table(tmp_path):
    make_unreadable(delta_table(tmp_path / "lake" / "broken", 1))
    sound = delta_table(tmp_path / "lake" / "sound")

    with pytest.raises(sinter_lake.IncompleteError, match="lake/broken") as caught:
        sinter_lake.compact(tmp_path / "lake" / "*")

    assert [table.outcome for table in caught.value.result.tables] == ["failed", "committed"]
    check_files(sound, 1)
    assert sinter_lake.compact(tmp_path / "lake" / "*", check=False).totals.failed == 1
    for command in (sinter_lake.inspect, sinter_lake.check, sinter_lake.maintain):
        with pytest.raises(sinter_lake.IncompleteError, match=r"remains: \S+lake/broken"):
            command(tmp_path / "lake" / "*")


def test_no_secret_is_on_the_command_line(
    closed_address, local_catalog, recorded, sqlite_uri, tmp_path
):
    endpoint = f"http://{closed_address}"
    keys = {"s3.endpoint": endpoint, "s3.access-key-id": "id", "s3.secret-access-key": "hidden"}
    options = {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_REGION": "us-east-1",
        "AWS_ACCESS_KEY_ID": "id",
        "AWS_SECRET_ACCESS_KEY": "hidden",
    }
    delta, iceberg = delta_table(tmp_path / "events", 1), iceberg_table(local_catalog, "db.t", 1)
    local_catalog.properties |= keys

    for table, given in [
        (delta.location, {"storage_properties": keys}),
        (DeltaTable(delta.location, storage_options=options), {}),
        ("lake.db.t", {"catalog_uri": sqlite_uri, "catalog_properties": keys}),
        (iceberg, {}),
    ]:
        assert len(sinter_lake.files(table, **given).files) == 1

        arguments, variables = recorded()
        assert "s3.secret-access-key=hidden" in variables
        assert "hidden" not in arguments
        assert sqlite_uri not in arguments


def test_a_coordinator_runs_the_job(local_catalog, recorded, sinter, sqlite_uri, tmp_path):
    table, config = iceberg_table(local_catalog, "db.events"), tmp_path / "cluster.toml"
    # Only the coordinator knows the catalog.
    config.write_text(f'[catalog.lake]\nuri = "{sqlite_uri}"\n')
    roles = ("worker", "operator", "viewer")
    tokens = {f"SINTER_{role.upper()}_TOKEN": f"secret-of-the-{role}" for role in roles}

    with standalone(sinter, "--local-workers", 1, "--config", config, **tokens) as node:
        cluster = {"coordinator": node.address(), "token": tokens["SINTER_OPERATOR_TOKEN"]}
        with pytest.raises(sinter_lake.SinterError, match="token"):
            sinter_lake.compact("lake.db.events", coordinator=node.address())

        result = sinter_lake.compact("lake.db.events", **cluster)

        assert cluster["token"] not in recorded()[0]
        assert node.logged("job submitted", job=result.job)
        assert [job.state for job in sinter_lake.jobs_list(**cluster).jobs] == ["committed"]
        assert sinter_lake.compact(table, **cluster).outcome == "nothing-to-do"
        with pytest.raises(sinter_lake.NotFoundError):
            sinter_lake.compact("lake.db.absent", **cluster)
    check_files(table, 1)
