"""moto's Glue and STS, behind a proxy that checks each request as AWS documents it."""

from datetime import UTC, datetime

import pytest

from harness.catalogs.glue import ACCOUNT, KEY_ID, ROLE, SECRET, access_denied, failure, reply
from harness.catalogs.small_table import SmallTable, reach
from harness.iceberg.catalog_table import flags
from harness.iceberg.table import local_path
from harness.servers.s3 import REGION
from harness.sinter import compact_arguments, finish, listing

THROTTLED = failure("ThrottlingException", "Rate exceeded")


@pytest.fixture
def table(glue, tmp_path):
    return SmallTable(glue.catalog(), location=f"file://{tmp_path}/table")


@pytest.fixture
def at(glue_proxy):
    return flags("catalog", glue_proxy.properties)


def test_all_that_is_not_sinters_is_kept(glue, glue_proxy, table, sinter, at):
    def annotate(record):
        record |= {"Owner": "finance", "Description": "Umsätze", "Retention": 7}
        record["LastAccessTime"] = datetime(2025, 1, 2, 3, 4, 5, tzinfo=UTC)
        record["FederatedTable"] = {"Identifier": "elsewhere", "ConnectionName": "link"}
        record["PartitionKeys"] = [{"Name": "day", "Type": "date"}]
        record["Parameters"] |= {"steward": "Zoë", "empty": ""}
        columns = record["StorageDescriptor"]["Columns"]
        columns[0] |= {"Comment": "the key", "Parameters": {"pii": "no"}}
        columns.append({"Name": "only_in_glue", "Type": "int"})

    glue.edit(table.identifier, annotate)
    before = glue.table(table.identifier)
    # AWS returns these too, and refuses them in an update.
    read_only = {"CreatedBy": ROLE, "IsRegisteredWithLakeFormation": False, "NewIn2040": 1}
    glue_proxy.edits["GetTable"] = lambda answer: answer["Table"].update(read_only)

    table.check_compacted(sinter.compact(table.name, *at, f"--catalog-property=glue.id={ACCOUNT}"))

    after = glue.table(table.identifier)
    before["Parameters"]["metadata_location"] = table.refresh()
    before["Parameters"]["previous_metadata_location"] = table.metadata_location
    assert after == before | {name: after[name] for name in ("UpdateTime", "VersionId")}
    [update] = glue_proxy.calls("UpdateTable")
    assert (update.content["VersionId"], update.content["SkipArchive"]) == (
        before["VersionId"],
        True,
    )
    calls = [update, *glue_proxy.calls("GetTable")]
    assert {call.content["CatalogId"] for call in calls} == {ACCOUNT}


def test_a_change_to_the_record_alone_is_not_overwritten(glue, glue_proxy, table, sinter, at):
    update = glue_proxy.hold("UpdateTable")

    with sinter.start(*compact_arguments(table.name, *at)) as process:
        reach(update, process)
        glue.edit(table.identifier, lambda record: record["Parameters"].update(steward="late"))
        assert update.deliver() == 400
        table.check_compacted(finish(process))

    assert glue.table(table.identifier)["Parameters"]["steward"] == "late"
    table.check_no_strays()


def test_throttling_and_a_failing_service(glue_proxy, table, sinter, at):
    glue_proxy.faults["GetTable"] = [THROTTLED, failure("InternalServiceException", "oops", 500)]
    glue_proxy.faults["UpdateTable"] = [THROTTLED, failure("TooManyRequestsException", "", 429)]

    table.check_compacted(sinter.compact(table.name, *at))

    first, *repeats = [call.content for call in glue_proxy.calls("UpdateTable")]
    assert repeats == [first, first]


def test_an_update_that_lands_and_is_answered_with_a_timeout(glue_proxy, table, sinter, at):
    """Glue reports its own timeout with status 400, as it does a refusal."""
    glue_proxy.late_faults["UpdateTable"] = [failure("OperationTimeoutException", "Timed out")]

    table.check_compacted(sinter.compact(table.name, *at))

    table.check_no_strays()


def test_access_denied_names_the_action(glue_proxy, table, sinter, at):
    files = table.stored()

    for action in ("GetTable", "UpdateTable"):
        glue_proxy.faults[action] = [access_denied()]
        assert f"glue:{action}" in sinter.compact(table.name, *at).error()
    glue_proxy.faults["GetTables"] = [access_denied()]
    assert "glue:GetTables" in sinter.run("inspect", "lake.db", *at).error()

    table.check_untouched()
    assert table.stored() == files


def test_a_wrong_secret_is_reported_and_not_shown(table, sinter, at):
    finished = sinter.compact(table.name, *at, "--catalog-property=glue.secret-access-key=wrong-1")

    assert "signature" in finished.error()
    assert "wrong-1" not in finished.stdout + finished.stderr


def test_a_role_assumed_with_keys_from_the_environment(glue_proxy, table, sinter):
    sinter.variables = {
        "AWS_ACCESS_KEY_ID": KEY_ID,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_REGION": REGION,
        "AWS_ENDPOINT_URL_GLUE": glue_proxy.endpoint,
        "AWS_ENDPOINT_URL_STS": glue_proxy.endpoint,
    }
    role = {"role-arn": ROLE, "role-session-name": "nightly", "role-external-id": "tenant-4"}
    properties = {f"glue.{key}": value for key, value in role.items()}
    # These are for the store alone.
    properties |= {"s3.access-key-id": "store", "s3.secret-access-key": "store-secret"}
    properties |= {"type": "glue", "glue.skip-archive": "false"}

    table.check_compacted(sinter.compact(table.name, *flags("catalog", properties)))

    [assumed] = glue_proxy.calls("AssumeRole")
    sent = [assumed.content[name] for name in ("RoleArn", "RoleSessionName", "ExternalId")]
    assert (assumed.key_id, sent) == (KEY_ID, list(role.values()))
    [update] = glue_proxy.calls("UpdateTable")
    assert KEY_ID not in {call.key_id for call in (update, *glue_proxy.calls("GetTable"))}
    assert not update.content.get("SkipArchive")


def test_tables_on_which_a_commit_would_not_be_safe(glue, glue_proxy, table, sinter, at):
    files = table.stored()
    target = {"CatalogId": "210987654321", "DatabaseName": "shared", "Name": "t"}
    edits = {
        "VersionId": lambda answer: answer["Table"].pop("VersionId"),
        "resource link": lambda answer: answer["Table"].update(TargetTable=target),
        "not an Iceberg": lambda answer: answer["Table"]["Parameters"].pop("table_type"),
    }

    for reason, edit in edits.items():
        glue_proxy.edits["GetTable"] = edit
        assert reason in sinter.compact(table.name, *at).error()

    assert glue_proxy.calls("UpdateTable") == []
    assert table.stored() == files


def test_a_whole_catalog_is_listed_through_short_and_empty_pages(glue, glue_proxy, table, sinter):
    client = glue.client_in(region := "eu-west-1")
    iceberg = glue.table(table.identifier)["Parameters"]
    entries = {"first": iceberg, "plain": {}, "delta": {"table_type": "delta"}, "last": iceberg}
    for database in "abc":
        client.create_database(DatabaseInput={"Name": database})
        for name, parameters in entries.items():
            record = {"Name": name, "Parameters": parameters}
            client.create_table(DatabaseName=database, TableInput=record)
    glue_proxy.page_size = 2
    # Glue leaves out what the caller may not see, so a page can be empty and yet not the last.
    glue_proxy.faults["GetDatabases"] = [reply({"DatabaseList": [], "NextToken": "0"})]
    glue_proxy.faults["GetTables"] = [THROTTLED, reply({"TableList": [], "NextToken": "0"})]
    at = flags("catalog", glue_proxy.properties | {"glue.region": region})

    listed = sinter.run("inspect", "lake", "--json", *at).report()["tables"]

    names = ("delta", "first", "last")
    expected = [f"lake.{database}.{name}" for database in "abc" for name in names]
    assert sorted(own["table"] for own in listed) == expected


def test_check_changes_nothing(glue, glue_proxy, table, sinter, at):
    folder, record = local_path(table.location), glue.table(table.identifier)
    files = listing(folder)

    def commit_check(code):
        *others, commit = sinter.run("check", table.name, "--json", *at).report(code)["checks"]
        assert {other["result"] for other in others} == {"ok"}
        return commit

    assert commit_check(0)["result"] == "ok"
    assert len(glue_proxy.calls("UpdateTable")) == 1
    glue_proxy.faults["UpdateTable"] = [access_denied()]
    assert "glue:UpdateTable" in commit_check(1)["remedy"]
    assert glue.table(table.identifier) == record

    # A server that ignores the condition takes the probe, which must then do no harm.
    glue_proxy.checks_versions = False
    assert commit_check(1)["result"] == "failed"
    after = glue.table(table.identifier)
    assert after == record | {name: after[name] for name in ("UpdateTime", "VersionId")}
    assert listing(folder) == files
