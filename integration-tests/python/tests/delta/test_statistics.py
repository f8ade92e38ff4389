"""Statistics never hide a row. The judge checks each bound against its file, too."""

import math
import operator
import random
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pyarrow as pa
import pytest

from harness.delta.log_writer import features, versions
from harness.delta.schema import array_of, map_of, struct_of
from harness.delta.statistics import columns_in, stats_of

LAST = "\U0010ffff"
LETTERS = ["a", "z", "~", "\x7f", "é", "日", "\ud7ff", "\uffff", "🦀", LAST]
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def text(generator):
    stem = generator.choice(LETTERS) * generator.choice([0, 7, 30, 31, 32, 70])
    return stem + "".join(generator.choices(LETTERS, k=generator.randrange(4)))


def moment(generator):
    seconds = generator.choice([0, -1, 1_735_689_600, -(10**9), -(10**10)])
    return EPOCH + timedelta(seconds=seconds, microseconds=generator.randrange(-2000, 2000))


def number(generator):
    special = [math.nan, math.inf, -math.inf, 0.0, -0.0, 5e-324, 1e38, 0.1]
    return generator.choice(special) if generator.random() < 0.3 else generator.uniform(-9, 9)


def decimal(generator):
    # Neighbours that a double cannot tell apart.
    digits = generator.choice([0, 10**20, 10**37]) + generator.randrange(3)
    return Decimal(f"{generator.choice('+-')}{digits}e-10")


GENERATORS = {
    "string": text,
    "timestamp": moment,
    "timestamp_ntz": lambda generator: moment(generator).replace(tzinfo=None),
    "date": lambda generator: moment(generator).date(),
    "double": number,
    "float": lambda generator: pa.scalar(number(generator), pa.float32()).as_py(),
    "decimal(38,10)": decimal,
    "long": lambda generator: generator.choice([-1, 1]) * (2**63 - generator.randrange(1, 4)),
}


COMPARISONS = {"=": operator.eq, ">=": operator.ge, "<=": operator.le}


def rank(value):
    """In SQL, NaN equals itself and is the largest number."""
    return (1, 0) if value != value else (0, value)


def literal(value, kind):
    if kind == "string":
        return f"'{value}'"
    arrow_name = {
        "timestamp": 'Timestamp(Microsecond, Some("UTC"))',
        "timestamp_ntz": "Timestamp(Microsecond, None)",
        "date": "Date32",
        "double": "Float64",
        "float": "Float32",
        "decimal(38,10)": "Decimal128(38, 10)",
        "long": "Int64",
    }[kind]
    spelled = f"{value:f}" if isinstance(value, Decimal) else value
    return f"arrow_cast('{spelled}', '{arrow_name}')"


@pytest.mark.parametrize("kind", GENERATORS)
def test_filtered_reads_find_every_row(table, log_writer, judge, kind):
    generator = random.Random(kind)
    schema = struct_of(id="long", part="long", v=kind, s=struct_of(inner=struct_of(v=kind)))
    log_writer.create(features("timestampNtz"), schema=schema, partition_by=["part"])
    values = [None if key % 7 == 0 else GENERATORS[kind](generator) for key in range(36)]
    nested = [
        generator.choice([None, {"inner": None}]) if value is None else {"inner": {"v": value}}
        for value in values
    ]
    # Three rows to an output, so that most values are a bound.
    log_writer.add(
        *(
            log_writer.file(
                {"id": [key], "v": [values[key]], "s": [nested[key]]}, part=str(key // 3)
            )
            for key in range(36)
        )
    )

    judge.compact(table)

    assert any("s.inner.v" in columns_in(add, "maxValues") for add in table.adds())
    loaded = table.load()

    def found(where):
        return sorted(pa.table(loaded.scan(["id"], where).read_all())["id"].to_pylist())

    assert found("v IS NULL") == found("s.inner.v IS NULL") == list(range(0, 36, 7))
    present = {key: value for key, value in enumerate(values) if value is not None}
    # Engines differ on whether the two zeros are equal.
    for probe in generator.sample([value for value in present.values() if value != 0], 20):
        sign, holds = generator.choice(list(COMPARISONS.items()))
        where = f"{generator.choice(['v', 's.inner.v'])} {sign} {literal(probe, kind)}"
        matching = [key for key, value in present.items() if holds(rank(value), rank(probe))]
        assert found(where) == matching, where


def compacted(log_writer, judge, schema, columns, properties=None):
    log_writer.create(features("timestampNtz"), properties, schema)
    log_writer.append(columns, columns)
    judge.compact(log_writer.table)
    [output] = log_writer.table.adds()
    return output


def test_the_bounds_of_each_type(log_writer, judge):
    wide = Decimal("1234567890123456789012345678.0123456789")
    cases = {
        "long": ([2**63 - 1, -(2**63)], -(2**63), 2**63 - 1),
        "double": ([0.1, -1e300], Decimal("-1e300"), Decimal("0.1")),
        "decimal(38,10)": (
            [wide, Decimal("-1e-10")],
            Decimal("-1e-10"),
            Decimal("1.23456789012347e27"),
        ),
        "decimal(16,0)": ([Decimal(10**16 - 1), Decimal(0)], None, None),
        "string": (['b"\\\n', ""], "", 'b"\\\n'),
        "date": ([date.max, date(1582, 10, 15)], "1582-10-15", "9999-12-31"),
        "timestamp": ([1001, -1], "1969-12-31T23:59:59.999Z", "1970-01-01T00:00:00.002Z"),
        "timestamp_ntz": ([-2000, -2001], "1969-12-31T23:59:59.997", "1969-12-31T23:59:59.998"),
        "boolean": ([True, False], None, None),
        "binary": ([b"a", b"b"], None, None),
    }
    names = {kind: f"c{index}" for index, kind in enumerate(cases)}
    schema = struct_of(**{name: kind for kind, name in names.items()})
    columns = {names[kind]: [*values, None] for kind, (values, *_) in cases.items()}

    stats = stats_of(compacted(log_writer, judge, schema, columns))

    for kind, (_, low, high) in cases.items():
        name = names[kind]
        assert (stats["minValues"].get(name), stats["maxValues"].get(name)) == (low, high), kind
    assert stats["nullCount"] == dict.fromkeys(columns, 2)


def test_long_strings_are_cut(log_writer, judge):
    columns = {"plain": ["a" * 100], "wide": ["🦀" * 100], "highest": [LAST * 100]}

    output = compacted(log_writer, judge, struct_of(**dict.fromkeys(columns, "string")), columns)

    stats = stats_of(output)
    assert (stats["minValues"]["plain"], stats["minValues"]["wide"]) == ("a" * 32, "🦀" * 32)
    assert all(len(stats["maxValues"][name]) <= 33 for name in ("plain", "wide"))


def test_columns_that_have_no_bounds(log_writer, judge):
    columns = {"nan": [1.0, math.nan], "high": [1.0, math.inf], "nulls": [None, None]}
    schema = struct_of(**dict.fromkeys(columns, "double"))

    output = compacted(log_writer, judge, schema, columns)

    assert columns_in(output, "maxValues") == set()
    assert stats_of(output)["nullCount"] == {"nan": 0, "high": 0, "nulls": 4}


def test_years_that_readers_cannot_parse_are_no_bounds(table, log_writer, sinter):
    schema = struct_of(far="date", early="timestamp", last="timestamp")
    log_writer.create(versions(1, 2), schema=schema)
    # The last microsecond of 9999 rounds up into the next year.
    columns = {"far": [3_000_000], "early": [-(10**17)], "last": [253_402_300_799_999_999]}
    log_writer.append(columns, columns)

    sinter.compact(table.location).report()

    [output] = table.adds()
    assert columns_in(output, "minValues") <= {"last"}
    assert columns_in(output, "maxValues") == set()
    assert table.arrow().equals(table.arrow(1))


def test_nothing_inside_arrays_and_maps_has_bounds(log_writer, judge):
    schema = struct_of(a=array_of("long"), m=map_of("long", "long"), id="long")
    columns = {"a": [[None, None, 1], [], None], "m": [[(1, None)], [], None], "id": [1, 2, 3]}

    assert columns_in(compacted(log_writer, judge, schema, columns), "minValues") == {"id"}


@pytest.mark.parametrize(
    ("properties", "expected"),
    [
        ({}, {"s.a", "s.b", *(f"c{n}" for n in range(30))}),
        ({"delta.dataSkippingNumIndexedCols": "1"}, {"s.a"}),
        ({"delta.dataSkippingNumIndexedCols": "0"}, set()),
        ({"delta.dataSkippingNumIndexedCols": "-1"}, {"s.a", "s.b", *(f"c{n}" for n in range(33))}),
        ({"delta.dataSkippingStatsColumns": "`s`.b, C32"}, {"s.b", "c32"}),
        (
            {"delta.dataSkippingStatsColumns": "s", "delta.dataSkippingNumIndexedCols": "5"},
            {"s.a", "s.b"},
        ),
    ],
    ids=["default", "one", "none", "all", "named", "struct"],
)
def test_the_table_chooses_the_columns(log_writer, judge, properties, expected):
    flat = [f"c{n}" for n in range(33)]
    schema = struct_of(s=struct_of(a="long", b="long"), **dict.fromkeys(flat, "long"))
    columns = {"s": [{"a": 1, "b": 2}]} | {name: [3] for name in flat}

    output = compacted(log_writer, judge, schema, columns, properties)

    assert columns_in(output, "minValues") == columns_in(output, "nullCount") == expected


def test_a_maps_null_counts_that_old_delta_rs_put_at_the_top(table, log_writer, judge):
    log_writer.create(versions(1, 2), schema=struct_of(value="long"))
    stats = {"stats": '{"numRecords": 2, "nullCount": {"key": 0, "value": 0}}'}
    log_writer.add(*(log_writer.file({"value": [key, None]}) | stats for key in (1, 2)))

    judge.compact(table, is_sound=False)
