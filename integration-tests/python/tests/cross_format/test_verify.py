"""`verify` on the formats that cannot be repaired, and on stores that fail."""

import pytest

from harness import damage
from harness.damage import KINDS, by_name
from harness.delta.log import file_name
from harness.delta.log_writer import LogWriter, versions
from harness.delta.table import Delta
from harness.hudi.log_writer import commit_log
from harness.hudi.table import Hudi
from harness.hudi.writer import HudiWriter
from harness.plain.folder import Folder
from harness.servers.s3 import BUCKET
from harness.storage.table_files import Bucket, Disk

GROUP = "0f0e0d0c-0000-4000-8000-000000000000-0"


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("victim", ["base", "log"])
def test_hudi(sinter, tmp_path, kind, victim):
    table = Hudi(Disk(tmp_path / "t"))
    writer = HudiWriter(table, properties={"hoodie.table.type": "MERGE_ON_READ"})
    writer.fill()
    commit_log(writer, GROUP, {"id": "long"}, [{"id": 1000}])
    sinter.check_sound(table.location)
    [path, *_] = (tmp_path / "t").glob("*/*.parquet" if victim == "base" else "*/.*.log.*")
    KINDS[kind][0](path)

    assert list(by_name(damage.find(sinter, tmp_path / "t"))) == [path.name]
    assert "only Iceberg and Delta" in sinter.run("repair", table.location).error()


@pytest.mark.parametrize("kind", KINDS)
def test_a_published_folder(sinter, tmp_path, kind):
    folder = Folder(sinter, tmp_path / "events")
    folder.add("day=1", "day=2")
    folder.publish()
    [path, _] = (tmp_path / "events_sinter").glob("data/**/*.parquet")
    KINDS[kind][0](path)

    [finding] = damage.find(sinter, folder.path)["findings"]
    assert (finding["path"], finding["damage"], finding["rows"]) == (str(path), KINDS[kind][1], 12)
    assert "--rebuild" in finding["remedy"]


@pytest.mark.parametrize("hurt", [damage.cut, damage.zero, damage.zero_row_group])
def test_a_folder_that_sinter_has_never_written_to(sinter, tmp_path, hurt):
    folder = Folder(sinter, tmp_path / "events")
    [path, *_] = folder.add("day=1", "day=2")
    folder.put("README", b"These are events.")
    sinter.check_sound(folder.path)
    hurt(path)

    assert by_name(damage.find(sinter, folder.path)) == {path.name: "unreadable"}
    assert not (tmp_path / "events_sinter").exists()


def test_a_filter_limits_what_is_decoded(sinter, tmp_path):
    table = Delta(Disk(tmp_path / "t"))
    table.fill()

    report = sinter.run(
        "verify", table.location, "--deep", "--where", "part = 1", "--json"
    ).report()

    assert (report["checked"]["files"], report["decoded"]["files"]) == (6, 3)
    assert "add --deep" in sinter.run("verify", table.location, "--where", "part = 1").error(2)


def test_a_file_on_a_disk_that_is_not_mounted_is_not_missing(sinter, tmp_path):
    writer = LogWriter(Delta(Disk(tmp_path / "t")))
    writer.create(versions(1, 2))
    writer.add(writer.file({"id": [1]}) | {"path": f"file://{tmp_path}/mount/imported/a.parquet"})

    assert "cannot tell" in sinter.run("repair", tmp_path / "t", "--drop-missing").error()
    (tmp_path / "mount/imported").mkdir(parents=True)
    assert damage.repair(sinter, tmp_path / "t", "--drop-missing")["rows_lost"] == 1


@pytest.mark.parametrize("method", ["HEAD", "GET"])
def test_a_refusal_or_an_outage_is_never_taken_for_damage(sinter, minio, proxy, tmp_path, method):
    table = Delta(Bucket(minio, f"s3://{BUCKET}/{tmp_path.name}"))
    table.fill()
    name = file_name(table.adds()[0]).rpartition("/")[2]
    command = ["repair", table.location, "--drop-missing", "--conditional-puts"]
    outage = [proxy.hold(rf"^{method} .*{name}") for _ in range(2)]
    for hold in outage:
        hold.drop(503)

    assert sinter.run(*command, "--json").report()["verdict"] == "sound"
    assert [hold.caught for hold in outage] == [1, 1]
    proxy.forbidden = rf"^{method} .*{name}"
    assert name in sinter.run(*command).error()
    assert table.log.version() == 2
