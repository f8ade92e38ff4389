"""A damaged table gives one clear message, and stays as it was."""

import json

import pyarrow as pa
import pytest

from harness.delta.deletion_vectors import vector_file
from harness.delta.log import commit_name, file_name
from harness.delta.log_writer import features, versions
from harness.delta.schema import column, struct_of

DAMAGE = {
    "missing": lambda path: path.unlink(),
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:-12]),
    "zeroed": lambda path: path.write_bytes(bytes(path.stat().st_size)),
}
VECTORS = features("deletionVectors")


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_data_file(log_writer, table, folder, judge, damage):
    victim = file_name(log_writer.fill(versions(1, 2))[4])
    DAMAGE[damage](folder / victim)

    assert victim in judge.refusal(table)


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_commit(table, folder, judge, damage):
    table.fill()
    DAMAGE[damage](folder / commit_name(1))

    message = judge.refusal(table)

    assert "_delta_log" in message or "log" in message.split()


def test_a_newest_commit_that_is_cut_short(table, folder, judge):
    table.fill()
    DAMAGE["truncated"](folder / commit_name(2))

    assert commit_name(2).split("/")[1] in judge.refusal(table)


def test_a_damaged_checkpoint_is_not_read_as_an_empty_table(table, folder, judge):
    table.fill()
    table.load().create_checkpoint()
    (folder / commit_name(0)).unlink()
    [checkpoint] = folder.glob("_delta_log/*.checkpoint.parquet")
    DAMAGE["truncated"](checkpoint)

    assert checkpoint.name in judge.refusal(table)


def test_a_log_without_its_start(table, folder, judge):
    table.fill()
    (folder / commit_name(0)).unlink()

    assert judge.refusal(table)


def test_an_empty_log_does_not_make_it_a_plain_folder(table, folder, tmp_path, judge):
    table.fill()
    for name in table.log.names():
        (folder / name).unlink()

    assert "_delta_log" in judge.refusal(table)
    assert list(tmp_path.glob("*_sinter")) == []


def test_stray_files_in_the_log_are_ignored(table, judge):
    table.fill()
    for name in [f".{3:020}.json.tmp", f"{3:020}.json#1", f".{2:020}.json.crc", "notes.txt"]:
        table.store.write(f"_delta_log/{name}", b"{")

    judge.compact(table)


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_of_vectors(log_writer, table, folder, judge, damage):
    [add] = log_writer.delete((log_writer.fill(VECTORS)[0], [1]))
    victim = vector_file(add["deletionVector"])
    DAMAGE[damage](folder / victim)

    assert victim in judge.refusal(table)


def test_a_flipped_bit_in_a_vector(log_writer, table, judge):
    [add] = log_writer.delete((log_writer.fill(VECTORS)[0], [1]))
    victim = vector_file(add["deletionVector"])
    content = bytearray(table.store.read(victim))
    # The last position, just before the checksum.
    content[-6] ^= 1
    table.store.write(victim, content)

    assert victim in judge.refusal(table)


@pytest.mark.parametrize(
    ("positions", "edit"),
    [
        ([1], {"cardinality": 2}),
        ([5], {}),
        ([1], {"storageType": "x"}),
        ([1], {"pathOrInlineDv": "~~~"}),
        ([1], {"sizeInBytes": 2**31 - 1}),
    ],
    ids=["cardinality", "past-the-end", "kind", "not-z85", "size"],
)
def test_a_vector_that_makes_no_sense(log_writer, table, judge, positions, edit):
    [add] = log_writer.delete((log_writer.fill(VECTORS)[0], positions), kind="i")
    *others, _ = table.log.commit(2).actions
    table.log.write(2, [*others, {"add": add | {"deletionVector": add["deletionVector"] | edit}}])

    assert add["path"] in judge.refusal(table)


def test_a_file_that_is_live_twice(log_writer, table, judge):
    # A writer added it with a vector, and did not remove it as it was.
    [add] = log_writer.delete((log_writer.fill(VECTORS)[0], [1]))
    table.log.write(2, [{"add": add}])

    [skipped] = judge.compact(table, delta_rs_reads=False, is_sound=False)["skipped"]

    assert "more than once" in skipped["reason"]
    assert skipped["example"].endswith(add["path"])


@pytest.mark.parametrize(
    "edit",
    [{"stats": json.dumps({"numRecords": 3})}, {"size": 10}, {"size": -1}],
    ids=["rows", "size", "negative-size"],
)
def test_an_add_that_is_wrong_about_its_file(log_writer, table, judge, edit):
    log_writer.create(versions(1, 2))
    _, lying = log_writer.add(log_writer.file({"id": [1]}), log_writer.file({"id": [2, 3]}) | edit)

    assert lying["path"] in judge.refusal(table)


@pytest.mark.parametrize(
    "stats", [{"numRecords": 1}, {"numRecords": 2, "nullCount": {"id": 0}}], ids=["rows", "nulls"]
)
def test_wrong_statistics_of_a_whole_file_need_the_flag(log_writer, table, judge, sinter, stats):
    log_writer.create(versions(1, 2))
    honest = {"numRecords": 1, "nullCount": {"id": 0}}
    log_writer.add(
        log_writer.file({"id": [1]}) | {"stats": json.dumps(honest)},
        log_writer.file({"id": [2, None]}) | {"stats": json.dumps(stats)},
    )

    assert "--trust-files" in judge.refusal(table)

    sinter.compact(table.location, "--trust-files").report()
    [output] = table.adds()
    assert json.loads(output["stats"])["numRecords"] == len(table.rows()) == 3


def test_statistics_that_are_not_json_count_as_none(log_writer, table, judge):
    log_writer.create(versions(1, 2))
    log_writer.add(
        log_writer.file({"id": [1]}), log_writer.file({"id": [2]}) | {"stats": '{"numRec'}
    )

    judge.compact(table, delta_rs_reads=False)

    assert len(table.rows()) == 2


def test_a_null_in_a_required_column(log_writer, table, judge):
    log_writer.create(versions(1, 2), schema=struct_of(column("amount", "long", nullable=False)))
    log_writer.append({"amount": [1]}, pa.table({"amount": [2, None]}))

    assert "amount" in judge.refusal(table)


def test_a_column_of_another_type(log_writer, table, judge):
    log_writer.create(versions(1, 2), schema=struct_of(amount="long"))
    log_writer.append({"amount": [1]}, pa.table({"amount": ["2"]}))

    assert "amount" in judge.refusal(table)


def test_keep_going_commits_the_groups_that_can_be_read(log_writer, table, folder, sinter):
    victim = folder / file_name(log_writer.fill(versions(1, 2))[4])
    expected, content = table.rows(), victim.read_bytes()
    victim.unlink()

    report = sinter.compact(table.location, "--keep-going").report(code=3)

    [given_up] = report["given_up"]
    assert given_up["partition"] == "part=1"
    assert victim.name in given_up["reason"]
    victim.write_bytes(content)
    assert table.rows() == expected
    assert [add["partitionValues"] for add in table.outputs()] == [{"part": "0"}]
