"""`verify` names each kind of damage, and after `repair` Spark reads the rows that it reports."""

import pytest

from harness import damage
from harness.damage import KINDS, by_name
from harness.iceberg.judge import LINEAGE
from harness.iceberg.lake import until_now
from harness.iceberg.table import local_path
from harness.iceberg.writer import Writer

ROW = "id, int(id % 2), md5(string(id))"


def fill(table, version=2, rows=20):
    table.create("id bigint, part int, v string", "part", version)
    table.insert(ROW, files=3, rows=rows)


def outputs(table):
    return sorted((e for e in table.data_files() if e.is_output), key=lambda e: e.path)


@pytest.mark.parametrize(("version", "kind"), [(1, "zeroed"), (2, "missing"), (3, "cut")])
def test_an_output_is_restored_with_the_deletes_before_and_after_it(table, sinter, version, kind):
    fill(table, version, rows=2000)
    table.sql("DELETE FROM {t} WHERE id % 7 = 0")
    sinter.compact(table.folder, "--target-size", "16KB", "--rewrite-all").report()
    victims = outputs(table)[1:3]
    assert len(outputs(table)) > 4
    if version > 1:
        table.sql("DELETE FROM {t} WHERE id % 11 = 0")
        Writer(table).delete({"id": list(range(0, 6000, 26))}, 0)
    columns = LINEAGE if version == 3 else "*"
    rows = table.rows(columns)
    hurt, name = KINDS[kind]
    for victim in victims:
        hurt(victim.path)

    found = damage.find(sinter, table.folder)
    assert by_name(found) == {victim.path.name: name for victim in victims}
    report = damage.repair(sinter, table.folder)

    assert (set(by_name(report, "mend").values()), report["rows_lost"]) == ({"restore"}, 0)
    assert table.rows(columns) == rows
    assert table.history()[-1]["summary"]["operation"] == "replace"


@pytest.mark.parametrize("compactor", ["sort", "spark"])
def test_an_output_without_a_record_of_its_rows_is_what_the_others_lack(table, sinter, compactor):
    fill(table, rows=2000)
    table.insert("7, 1, 'twice'", files=1, rows=2)
    if compactor == "sort":
        sinter.compact(table.folder, "--sort-by", "v", "--target-size", "16KB").report()
    else:
        options = "map('rewrite-all', 'true', 'target-file-size-bytes', '30000')"
        table.call("rewrite_data_files", f"options => {options}")
    odd = [entry for entry in table.data_files() if entry.partition[1] == 1]
    assert len(odd) > 1
    Writer(table).delete({"id": [1, 3, 5]}, 1)
    rows = table.rows()
    odd[0].path.unlink()

    assert damage.repair(sinter, table.folder)["rows_lost"] == 0
    assert table.rows() == rows


def test_position_deletes_on_a_sorted_output_are_never_guessed(table, sinter):
    fill(table)
    sinter.compact(table.folder, "--sort-by", "v").report()
    table.sql("DELETE FROM {t} WHERE id < 4")
    outputs(table)[0].path.unlink()

    [finding] = damage.check_unrepairable(sinter, table.folder)["findings"]
    assert "deleted by position" in finding["remedy"]


@pytest.mark.parametrize("kind", KINDS)
def test_rows_are_given_up_only_on_request_and_counted(table, sinter, kind):
    fill(table)
    table.sql("DELETE FROM {t} WHERE id % 5 = 0")
    victim, rows = table.data_files()[0], table.rows()
    kept = table.rows("*", f"WHERE _file NOT LIKE '%{victim.path.name}'")
    content = victim.path.read_bytes()
    KINDS[kind][0](victim.path)

    [finding] = damage.find(sinter, table.folder)["findings"]
    assert (finding["rows"], finding["mend"]) == (len(rows) - len(kept), "drop")
    damage.check_unrepairable(sinter, table.folder)
    report = damage.repair(sinter, table.folder, "--drop-missing")

    assert (table.rows(), report["rows_lost"]) == (kept, len(rows) - len(kept))
    assert table.history()[-1]["summary"]["operation"] == "delete"
    damage.overwrite(victim.path, content)
    sinter.run("rollback", table.folder, "--json").report()
    assert table.rows() == rows


def test_an_output_whose_inputs_have_expired_cannot_be_restored(table, sinter):
    fill(table)
    sinter.compact(table.folder).report()
    sinter.run("expire", table.folder, "--json", *until_now()).report()
    outputs(table)[0].path.unlink()

    quick = sinter.run("verify", table.folder)
    assert (quick.code, "30 rows" in quick.stdout, "--drop-missing" in quick.stdout) == (
        1,
        True,
        True,
    )
    assert damage.repair(sinter, table.folder, "--drop-missing")["rows_lost"] == 30
    assert len(table.rows()) == 30
    assert "damaged again" in sinter.run("rollback", table.folder).stdout


def test_the_sound_row_groups_of_a_file_are_kept(table, sinter):
    table.create("id bigint")
    Writer(table).append({"id": list(range(40))}, row_group_size=10)
    table.sql("DELETE FROM {t} WHERE id IN (3, 13, 33)")
    damage.zero_row_group(table.data_files()[0].path, 1)

    assert sinter.run("verify", table.folder).code == 0
    report = damage.repair(sinter, table.folder, "--drop-missing")

    assert (report["findings"][0]["mend"], report["rows_lost"]) == ("salvage", 9)
    assert table.rows() == sorted(
        [(n,) for n in range(40) if (n // 10 != 1 and n % 10 != 3) or n == 23], key=repr
    )


@pytest.mark.parametrize("rows", [5, 9], ids=["same-size", "other-size"])
def test_swapped_files_change_places_again(table, sinter, rows):
    table.create("id bigint, part int", "part")
    writer = Writer(table, compression="none")
    writer.append({"id": [1, 2, 3, 4, 5], "part": [0] * 5}, 0)
    writer.append({"id": list(range(11, 11 + rows)), "part": [0] * rows}, 0)
    table.sql("DELETE FROM {t} WHERE id IN (2, 14)")
    expected, (one, other) = table.rows(), table.data_files()
    damage.swap(one.path, other.path)

    assert set(by_name(damage.find(sinter, table.folder)).values()) == {"replaced"}
    assert damage.repair(sinter, table.folder)["rows_lost"] == 0
    assert table.rows() == expected


def test_a_file_that_was_overwritten_with_another_is_not_blessed(table, sinter):
    table.create("id bigint")
    writer = Writer(table, compression="none")
    for start in (0, 10):
        writer.append({"id": list(range(start, start + 5))})
    one, other = table.data_files()
    damage.overwrite(one.path, other.path.read_bytes())

    assert by_name(damage.check_unrepairable(sinter, table.folder)) == {one.path.name: "replaced"}


@pytest.mark.parametrize("kind", [*KINDS, "swapped"])
@pytest.mark.parametrize("form", ["positions", "vectors", "equality"])
def test_a_delete_file_is_named_and_never_dropped(table, sinter, form, kind):
    table.create("id bigint", version=3 if form == "vectors" else 2)
    writer = Writer(table)
    for start in (0, 10):
        writer.append({"id": list(range(start, start + 5))})
    for key in (1, 12):
        if form == "equality":
            writer.delete({"id": [key]})
        else:
            table.sql(f"DELETE FROM {{t}} WHERE id = {key}")
    one, other = table.delete_files()
    if kind == "swapped":
        damage.swap(one.path, other.path)
    else:
        KINDS[kind][0](one.path)

    report = damage.check_unrepairable(sinter, table.folder, "--drop-missing")

    assert by_name(report, "kind")[one.path.name] == "delete"
    assert len(report["findings"]) == 1 + (kind == "swapped")
    assert "never drops a delete file" in report["findings"][0]["remedy"]


def with_other_bounds(table, writer):
    other = writer.data({"id": [100, 101, 102]})
    figures = other.valueCounts(), other.nullValueCounts(), other.nanValueCounts()
    return table.api.Metrics(3, None, *figures, other.lowerBounds(), other.upperBounds())


@pytest.mark.parametrize("wrong", ["size", "rows", "bounds"])
def test_wrong_figures_are_corrected_and_that_can_be_undone(table, sinter, wrong):
    table.create("id bigint", version=3)
    writer = Writer(table)
    builder = table.api.DataFiles.builder(writer.spec).copy(writer.data({"id": [1, 2, 3]}))
    if wrong == "size":
        builder.withFileSizeInBytes(77)
    elif wrong == "rows":
        builder.withRecordCount(9)
    else:
        builder.withMetrics(with_other_bounds(table, writer))
    writer.commit([builder.build()])
    writer.delete({"id": [3]})
    [before] = table.data_files()

    expected = "wrong-size" if wrong == "size" else "wrong-metrics"
    assert by_name(damage.find(sinter, table.folder)) == {before.path.name: expected}
    damage.repair(sinter, table.folder)

    [after] = table.data_files()
    assert (after.path, after.records, after.size) == (before.path, 3, before.path.stat().st_size)
    assert table.rows("id, _row_id", "WHERE id < 50") == [(1, 0), (2, 1)]
    sinter.run("rollback", table.folder, "--json").report()
    assert table.data_files() == [before]
    damage.repair(sinter, table.folder)
    table.call("expire_snapshots", "older_than => TIMESTAMP '2999-01-01'")
    assert table.rows("id") == [(1,), (2,)]


def test_a_file_that_is_listed_twice_keeps_every_row_that_one_entry_shows(table, sinter):
    table.create("id bigint")
    writer = Writer(table)
    file = writer.data({"id": [1, 2]})
    writer.commit([file])
    writer.delete({"id": [1]})
    writer.commit([file])
    assert table.rows() == [(1,), (2,), (2,)]

    quick = sinter.run("verify", table.folder, "--json").report(1)
    assert by_name(quick) == {local_path(file.location()).name: "listed-twice"}
    damage.repair(sinter, table.folder)

    assert table.rows() == [(1,), (2,)]
    sinter.run("rollback", table.folder, "--json").report()
    assert table.rows() == [(1,), (2,), (2,)]


@pytest.mark.parametrize("spec", ["id", "bucket(16, id)", "truncate(10, id)"])
def test_rows_of_another_partition_are_found(table, sinter, spec):
    table.create("id int", spec)
    Writer(table).append({"id": [0, 25, 50]}, 0)

    [finding] = damage.check_unrepairable(sinter, table.folder, "--trust-files")["findings"]
    assert (finding["damage"], "partition" in finding["detail"]) == ("replaced", True)


def test_a_cut_manifest_is_named(table, sinter):
    fill(table)
    manifest = local_path(table.manifests()[0][0].path())
    damage.cut(manifest)

    assert manifest.name in sinter.run("verify", table.folder).error()


def test_no_row_returns_that_was_deleted_by_a_dropped_column(table, sinter):
    fill(table)
    sinter.compact(table.folder).report()
    Writer(table).delete({"id": [0, 2]}, 0)
    table.alter("DROP COLUMN id")
    next(entry for entry in outputs(table) if entry.partition[1] == 0).path.unlink()

    [finding] = damage.check_unrepairable(sinter, table.folder)["findings"]
    assert "has been dropped" in finding["remedy"]


def test_a_file_that_was_moved_over_another_never_doubles_its_rows(table, sinter):
    table.create("id bigint")
    for ids in ([1, 2, 3], [11, 12, 13, 14, 15]):
        Writer(table, compression="none").append({"id": ids})
    moved, covered = sorted(table.data_files(), key=lambda entry: entry.records)
    moved.path.rename(covered.path)

    damage.check_unrepairable(sinter, table.folder, "--trust-files")
    report = sinter.run("repair", table.folder, "--json", "--drop-missing").report()

    assert (table.rows(), report["rows_lost"]) == ([(1,), (2,), (3,)], 5)


def test_a_vector_of_an_older_entry_is_kept_for_the_newer(table, sinter):
    table.create("id bigint", version=3)
    writer = Writer(table)
    file = writer.data({"id": [1, 2]})
    writer.commit([file])
    table.sql("DELETE FROM {t} WHERE id = 1")
    writer.commit([file])

    damage.repair(sinter, table.folder)

    assert table.rows() == [(2,)]
