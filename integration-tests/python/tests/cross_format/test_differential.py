"""A real writer makes a random table, and Sinter runs a random stage on it.

Every engine that could read the table before must give the same answers afterwards, and the writer
must be able to go on. DIFFERENTIAL_SEEDS, as in `0..300`, chooses other seeds.
"""

import os
from functools import partial
from random import Random

import pytest

from harness.differential.delta import DeltaLake
from harness.differential.hudi import HudiLake
from harness.differential.iceberg import Iceberg
from harness.differential.parquet import ParquetFolder
from harness.iceberg.lake import until_now
from harness.matrix import combinations

pytestmark = [
    pytest.mark.duckdb_iceberg,
    pytest.mark.spark_hudi,
    pytest.mark.spark_releases,
    pytest.mark.trino,
]

CHOSEN = os.environ.get("DIFFERENTIAL_SEEDS")
SEEDS = range(*map(int, CHOSEN.split(".."))) if CHOSEN else combinations(range(3), short=[(0,)])
FORMATS = {"iceberg": Iceberg, "delta": DeltaLake, "hudi": HudiLake, "parquet": ParquetFolder}


def commands(subject):
    """A compaction in one of its ways, and often another stage after it."""
    random, sortable = subject.random, subject.data.sortable()
    keys = random.sample(sortable, min(2, len(sortable)))
    ways = [
        [],
        [],
        ["--recode-only"],
        [f"--sort-by={keys[0]} desc"],
        [f"--zorder-by={','.join(keys)}"],
    ]
    compact = ["compact", "--rewrite-all", *subject.compact_flags, *random.choice(ways)]
    match stage := random.choice([None, None, *subject.stages]):
        case None:
            return [compact]
        case "compact-deletes":
            return [[stage]]
        case "expire" | "remove-orphans":
            return [compact, [stage, "--allow-recent"]]
        case _:
            return [compact, [stage]]


def answers(subject, filters):
    """What each engine answers, and the error of each that cannot."""
    found, errors = {}, {}
    for engine, reader in subject.readers().items():
        queries = {"rows": reader.rows}
        if reader.ids:
            queries["ids"] = partial(reader.ids, filters)
        for name, run in queries.items():
            try:
                found[engine, name] = run()
            except Exception as error:
                errors[engine, name] = str(error)[:2000]
    return found, errors


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("table_format", FORMATS)
def test_engines_give_the_same_answers(engines, sinter, tmp_path, table_format, seed):
    subject = FORMATS[table_format](Random(f"{table_format} {seed}"), engines, sinter, tmp_path)
    try:
        subject.fill()
    finally:
        print(subject.choices, *subject.data.schema, sep="\n")
    filters = subject.data.filters(3)
    print(*(own.sql for own in filters), sep="\n")
    before, unable = answers(subject, filters)
    for key, text in unable.items():
        print(key, "failed before Sinter ran:", text[:300])
    assert any(name == "rows" for _, name in before), "no engine can read the table"

    for command, *flags in commands(subject):
        print(command, *flags)
        flags = until_now() if "--allow-recent" in flags else flags
        report = sinter.run(command, *subject.arguments, "--json", *flags).report()
        assert command != "compact" or report["outcome"] == "committed", report

    after, errors = answers(subject, filters)
    assert {key: errors[key] for key in before.keys() & errors.keys()} == {}
    for (engine, name), answer in before.items():
        if name == "rows":
            assert after[engine, name] == answer, engine
            continue
        # The writer's statistics can make an engine miss rows that it finds with Sinter's.
        for own, old, new in zip(filters, answer, after[engine, name], strict=True):
            assert new in (old, subject.true_ids(own)), (engine, own.sql)
    subject.go_on_writing()
