"""ORC and Avro files become Parquet with the rows that Spark read in them."""

import json
import shutil

import fastavro
import pytest

from harness.iceberg.writer import Writer

KINDS = ("orc", "avro")
COLUMNS = {
    "id bigint NOT NULL": "id",
    "part int": "int(id % 2)",
    "flag boolean": "nullif(id % 3, 0) = 1",
    "ratio float": "float(id) / -7",
    "score double": "id / 3",
    "small decimal(9, 2)": "CAST(id * 7.01 - 130 AS decimal(9, 2))",
    "large decimal(38, 10)": "CAST(id * -1e17 + 0.5 AS decimal(38, 10))",
    "day date": "date_add(DATE '1500-01-01', int(id * 1500))",
    "ts timestamp": "timestamp_micros(id * 7777777777777 - 300000000000123)",
    "local timestamp_ntz": "to_timestamp_ntz(timestamp_micros((id - 40) * 77777777777777))",
    "`odd text` string": "IF(id % 5 = 0, NULL, repeat('é', id % 19))",
    "raw binary": "binary(string(id))",
    "nested struct<a: int, b: array<string>>": "IF(id % 4 = 0, NULL, (int(id), array('x', NULL)))",
    "by_name map<string, int>": "IF(id % 3 = 0, map(), map('a', int(id), 'b', NULL))",
    "by_number map<int, struct<c: double>>": "IF(id % 7 = 0, NULL, map(int(id), struct(id / 2)))",
}
ROW = ", ".join(COLUMNS.values())


@pytest.mark.parametrize("version", [2, 3])
def test_a_mixed_table_with_deletes_becomes_parquet(table, judge, version):
    table.create(", ".join(COLUMNS), "part", version)
    for number, kind in enumerate((*KINDS, "parquet")):
        table.set_properties({"write.format.default": kind})
        table.insert(ROW, files=2)
        table.sql(f"DELETE FROM {{t}} WHERE id % 11 = {number}")
    Writer(table).delete({"id": [4, 48, 84]}, 0)
    table.alter(
        "RENAME COLUMN score TO points", "ALTER COLUMN ratio TYPE double", "ADD COLUMN more int"
    )
    assert {entry.format for entry in table.data_files()} == {"ORC", "AVRO", "PARQUET"}

    done = judge.compact(table)

    assert [entry.format for entry in done.after] == ["PARQUET"] * 2


@pytest.mark.parametrize("kind", KINDS)
def test_equality_deletes_of_that_format_are_applied(table, judge, kind):
    # A data file with the key column alone is also a sound equality delete file.
    table.create("id bigint", properties={"write.format.default": kind})
    table.insert("id * 10", files=1, rows=5)
    [keys] = table.data_files()
    table.set_properties({"write.format.default": "parquet"})
    table.insert("id")
    path = shutil.copy(keys.path, keys.path.with_name(f"deletes.{kind}"))
    java, ids = table.java(), table.spark.sparkContext._gateway.new_array(table.jvm.int, 1)
    ids[0] = 1
    builder = table.api.FileMetadata.deleteFileBuilder(java.spec()).ofEqualityDeletes(ids)
    builder.withPath(str(path)).withFileSizeInBytes(keys.size).withRecordCount(keys.records)
    java.newRowDelta().addDeletes(builder.build()).commit()

    done = judge.compact(table)

    assert [entry.records for entry in done.after] == [56]


@pytest.mark.parametrize("kind", KINDS)
def test_a_file_larger_than_the_memory_is_converted_although_it_is_well_sized(table, sinter, kind):
    table.create("id bigint, v string", properties={"write.format.default": kind})
    table.insert("id, sha2(string(id), 256)", files=1, rows=300_000)
    table.set_properties({"write.format.default": "parquet"})
    [file], digest = table.data_files(), "SELECT count(*), sum(hash(id, v)) FROM {t}"
    expected = table.sql(digest)

    sinter.compact(table.folder, "--memory-limit=128MiB", f"--target-size={file.size}").report()

    assert {entry.format for entry in table.data_files()} == {"PARQUET"}
    assert table.sql("REFRESH TABLE {t}", digest) == expected


@pytest.mark.parametrize("kind", KINDS)
def test_they_are_skipped_while_the_table_writes_them(table, sinter, kind):
    table.create("id bigint", properties={"write.format.default": kind})
    table.insert("id")

    report = sinter.compact(table.folder).report()

    [skipped] = report["skipped"]
    assert (report["outcome"], skipped["files"]) == ("nothing-to-do", 3)
    assert "set `write.format.default` to `parquet`" in skipped["reason"]


@pytest.mark.parametrize("kind", KINDS)
def test_a_file_that_is_cut_anywhere_fails_the_job(table, sinter, kind):
    table.create("id bigint, v string", properties={"write.format.default": kind})
    table.insert("id, string(id)", files=1, rows=20_000)
    table.set_properties({"write.format.default": "parquet"})
    [file], before = table.data_files(), table.metadata()
    content = file.path.read_bytes()

    for length in (0, 3, 300, len(content) // 2, len(content) - 17):
        file.path.write_bytes(content[:length])
        message = sinter.compact(table.folder, "--trust-files").error()
        assert f"{file.path.name}: it is truncated" in message

    assert table.metadata() == before


def import_file(table, path, rows):
    names = [{"field-id": 1, "names": ["v"]}]
    table.set_properties({"schema.name-mapping.default": json.dumps(names)})
    java = table.java()
    builder = table.api.DataFiles.builder(java.spec()).withPath(str(path)).withRecordCount(rows)
    java.newAppend().appendFile(builder.withFileSizeInBytes(path.stat().st_size).build()).commit()


def import_orc(table, folder, select, zone="UTC"):
    """Has Spark's own writer make an ORC file without ids, in a JVM of that time zone."""
    zones = table.jvm.java.util.TimeZone
    usual = zones.getDefault()
    zones.setDefault(zones.getTimeZone(zone))
    try:
        table.spark.sql(f"SELECT {select}").write.orc(str(folder / "orc"))
    finally:
        zones.setDefault(usual)
    [path] = folder.glob("orc/*.orc")
    import_file(table, path, 1)


def test_an_imported_time_of_another_zone_is_kept(table, sinter, tmp_path):
    table.create("v timestamp_ntz")
    import_orc(table, tmp_path, "TIMESTAMP '2024-07-01 12:00:00.5' AS v", "America/Los_Angeles")
    expected = table.rows()

    assert sinter.compact(table.folder).report()["outcome"] == "committed"
    assert table.rows() == expected


@pytest.mark.parametrize(
    ("kind", "select", "zone", "reason"),
    [
        ("int", "1 AS _col0", "UTC", "a file of Hive's"),
        ("timestamp_ntz", "TIMESTAMP '2150-07-01' AS v", "America/Los_Angeles", "after 2099"),
    ],
)
def test_an_orc_file_that_java_could_read_otherwise_is_refused(
    table, sinter, tmp_path, kind, select, zone, reason
):
    table.create(f"v {kind}")
    import_orc(table, tmp_path, select, zone)

    assert reason in sinter.compact(table.folder).error()


def test_an_avro_file_with_uuids_as_text_is_refused(table, sinter, tmp_path):
    table.create("v string")
    field = {"name": "v", "type": {"type": "string", "logicalType": "uuid"}}
    with (tmp_path / "f.avro").open("wb") as file:
        schema = {"type": "record", "name": "r", "fields": [field]}
        fastavro.writer(file, schema, [{"v": "00000000-0000-4000-8000-000000000000"}])
    import_file(table, tmp_path / "f.avro", 1)

    assert "UUIDs as text" in sinter.compact(table.folder).error()


@pytest.mark.parametrize("count", [0, 1, 2, 4])
def test_an_avro_block_with_a_wrong_count_is_damage(table, sinter, tmp_path, count):
    table.create("v string")
    path = tmp_path / "f.avro"
    with path.open("wb") as file:
        schema = {"type": "record", "name": "r", "fields": [{"name": "v", "type": "string"}]}
        fastavro.writer(file, schema, [{"v": "a"}] * 3, sync_marker=b"S" * 16)
    # The block follows the header's sync marker, and starts with its count in zigzag form.
    path.write_bytes(path.read_bytes().replace(b"S\x06", b"S" + bytes([2 * count])))
    import_file(table, path, 3)

    assert "cannot read" in sinter.compact(table.folder).error()
    [finding] = sinter.run("verify", table.folder, "--deep", "--json").report(1)["findings"]
    assert finding["damage"] == "unreadable"
