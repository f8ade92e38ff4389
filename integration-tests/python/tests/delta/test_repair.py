"""`verify` names each kind of damage, and after `repair` Spark reads the rows that it reports."""

import json

import pytest

from harness import damage
from harness.damage import KINDS, by_name
from harness.delta.deletion_vectors import vector_file, write_vectors
from harness.delta.log import file_name, is_output
from harness.delta.log_writer import features
from harness.delta.spark_table import FEATURES, SparkDelta
from harness.delta.table import Delta
from harness.storage.table_files import Disk

VECTORS = features("deletionVectors"), {"delta.enableDeletionVectors": "true"}

pytestmark = pytest.mark.spark_releases


@pytest.fixture(scope="module")
def template(engines, tmp_path_factory):
    folder = tmp_path_factory.mktemp("damage") / "table"
    built = SparkDelta(engines.spark("4.1"), folder, FEATURES["everything"])
    built.fill()
    return built


@pytest.fixture
def spark_ids(engines, folder):
    """Reads the ids in a table that a test has written itself."""
    reader = SparkDelta(engines.spark("4.1"), folder, {})

    def read(where="true"):
        reader.forget()
        return sorted(row["id"] for row in reader.query(f"SELECT id FROM {{t}} WHERE {where}"))

    return read


def live_paths(folder):
    return [(folder / file_name(add), add) for add in Delta(Disk(folder)).adds()]


@pytest.mark.parametrize("kind", KINDS)
def test_an_output_is_restored_with_later_deletes_and_its_row_ids(template, sinter, folder, kind):
    table = template.copy_to(folder)
    table.run_stages(sinter, "compact")
    table.sql("DELETE FROM {t} WHERE id IN (10, 11, 50)")
    rows = table.rows()
    victim = next(path for path, add in live_paths(folder) if is_output(add))
    KINDS[kind][0](victim)

    assert by_name(damage.find(sinter, folder)) == {victim.name: KINDS[kind][1]}
    assert damage.repair(sinter, folder)["rows_lost"] == 0

    table.forget()
    assert table.rows() == rows


def test_an_output_of_sparks_own_optimize_is_restored(template, sinter, folder):
    table = template.copy_to(folder)
    table.sql("OPTIMIZE {t}")
    rows = table.rows()
    live_paths(folder)[0][0].unlink()

    assert damage.repair(sinter, folder)["rows_lost"] == 0
    table.forget()
    assert table.rows() == rows


def test_rows_are_given_up_only_on_request_and_counted(template, sinter, folder):
    table = template.copy_to(folder)
    rows = table.rows()
    victim = next(path for path, add in live_paths(folder) if add.get("deletionVector"))
    content = victim.read_bytes()
    victim.unlink()

    damage.check_unrepairable(sinter, folder)
    lost = damage.repair(sinter, folder, "--drop-missing")["rows_lost"]

    table.forget()
    left = table.rows()
    assert (len(left), all(row in rows for row in left)) == (len(rows) - lost, True)
    victim.write_bytes(content)
    table.run_stages(sinter, "rollback")
    assert table.rows() == rows


def test_sound_row_groups_are_kept(log_writer, sinter, folder, spark_ids):
    log_writer.create(*VECTORS)
    rows = log_writer.physical({"id": range(40)})
    [add] = log_writer.add(log_writer.file(rows, {"row_group_size": 10}))
    log_writer.delete((add, [3, 13]))
    damage.zero_row_group(folder / add["path"], 1)

    assert damage.repair(sinter, folder, "--drop-missing")["rows_lost"] == 9
    assert spark_ids() == [n for n in range(40) if n // 10 != 1 and n != 3]


def test_swapped_files_change_places_again(table, sinter, folder, spark_ids):
    table.fill()
    first, second = sorted(live_paths(folder), key=lambda own: own[1]["partitionValues"]["part"])[
        2:4
    ]
    damage.swap(first[0], second[0])

    assert set(by_name(damage.find(sinter, folder)).values()) == {"replaced"}
    damage.repair(sinter, folder)
    assert spark_ids("id % 2 = part") == list(range(30))


@pytest.mark.parametrize("wrong", ["size", "rows", "bounds"])
def test_wrong_figures_are_corrected_and_that_can_be_undone(
    log_writer, table, sinter, folder, spark_ids, wrong
):
    log_writer.create(*VECTORS)
    stats = {"numRecords": 9 if wrong == "rows" else 3}
    least = 100 if wrong == "bounds" else 1
    stats |= {"minValues": {"id": least}, "maxValues": {"id": least + 2}}
    add = log_writer.file({"id": [1, 2, 3]}) | {"stats": json.dumps(stats)}
    log_writer.add(add | ({"size": 77} if wrong == "size" else {}))
    [before] = table.adds()

    expected = "wrong-size" if wrong == "size" else "wrong-metrics"
    assert by_name(damage.find(sinter, folder)) == {add["path"]: expected}
    damage.repair(sinter, folder)

    assert spark_ids("id < 50") == [1, 2, 3]
    sinter.run("rollback", folder, "--json").report()
    assert [(own["size"], own["stats"]) for own in table.adds()] == [
        (before["size"], before["stats"])
    ]


@pytest.mark.parametrize(("second", "left"), [([0, 1], [3, 4]), ([1], [3, 4]), ([0, 3], [2, 3])])
def test_a_file_that_is_listed_twice_keeps_the_deletes_of_both(
    log_writer, table, sinter, folder, spark_ids, second, left
):
    log_writer.create(*VECTORS)
    [add] = log_writer.append({"id": [1, 2, 3, 4]})
    log_writer.delete((add, [0]))
    [vector] = write_vectors(table.store, "u", [second], "")
    log_writer.commit({"add": add | {"deletionVector": vector}})

    assert by_name(sinter.run("verify", folder, "--json").report(1)) == {
        add["path"]: "listed-twice"
    }
    damage.repair(sinter, folder)

    assert spark_ids() == left
    sinter.run("rollback", folder, "--json").report()
    assert len(table.adds()) == 2


@pytest.mark.parametrize("kind", KINDS)
def test_a_deletion_vector_is_named_and_never_dropped(log_writer, sinter, folder, kind):
    log_writer.create(*VECTORS)
    [add] = log_writer.delete((log_writer.append({"id": [1, 2, 3]})[0], [0]))
    victim = folder / vector_file(add["deletionVector"])
    KINDS[kind][0](victim)

    assert by_name(damage.check_unrepairable(sinter, folder, "--drop-missing"), "kind") == {
        victim.name: "delete"
    }


def test_a_file_without_statistics_is_neither_trusted_nor_counted(log_writer, sinter, folder):
    log_writer.create(*VECTORS)
    adds = [log_writer.file({"id": ids}) | {"stats": None} for ids in ([1, 2, 3], [4])]
    log_writer.add(adds[0])
    (folder / adds[1]["path"]).rename(folder / adds[0]["path"])

    assert by_name(damage.check_unrepairable(sinter, folder)) == {adds[0]["path"]: "replaced"}
    assert not damage.repair(sinter, folder, "--drop-missing")["rows_lost_is_exact"]
