"""Old files are cast up to the table's types. delta-rs cannot read these tables."""

from datetime import date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from harness.delta_craft import features
from harness.delta_replay import open_file
from harness.delta_schema import array_of, arrow_type, column, map_of, struct_of

# The old type, the new one, a value from before the change and one that needs the new type.
CHANGES = [
    ("byte", "short", -128, 2**15 - 1),
    ("byte", "long", -128, 2**40),
    ("short", "integer", -(2**15), 2**31 - 1),
    ("integer", "long", -(2**31), 2**63 - 1),
    ("float", "double", 0.10000000149011612, 0.1),
    ("short", "double", -7, 0.5),
    ("integer", "double", 2**31 - 1, 0.5),
    ("date", "timestamp_ntz", date(1969, 12, 31), datetime(2025, 1, 1, 0, 0, 0, 1)),
    ("decimal(5,2)", "decimal(12,2)", Decimal("-999.99"), Decimal("1234567890.12")),
    ("decimal(9,2)", "decimal(38,10)", Decimal("-9999999.99"), Decimal("0.0000000001")),
    ("byte", "decimal(11,1)", -128, Decimal("0.5")),
    ("integer", "decimal(12,2)", -(2**31), Decimal("0.01")),
    ("long", "decimal(22,2)", -(2**63), Decimal("0.01")),
]


def changed(name, kind, *changes):
    return column(name, kind, metadata={"delta.typeChanges": list(changes)})


def change(old, new, **keys):
    return {"fromType": old, "toType": new} | keys


@pytest.mark.parametrize("feature", ["typeWidening", "typeWidening-preview"])
def test_every_widening(table, craft, judge, feature):
    named = {f"c{index}": case for index, case in enumerate(CHANGES)}
    narrow = struct_of(**{name: case[0] for name, case in named.items()})
    craft.create(features(feature, "timestampNtz"), {"delta.enableTypeWidening": "true"}, narrow)
    old = {name: [case[2], None] for name, case in named.items()}
    craft.add(craft.file(old), craft.file(old, {"store_decimal_as_integer": True}))
    wide = struct_of(*(changed(name, case[1], change(*case[:2])) for name, case in named.items()))
    craft.alter(wide)
    craft.append({name: [case[3]] for name, case in named.items()})

    judge.compact(table, delta_rs_reads=False)

    [output] = table.adds()
    assert open_file(table.store, output).schema_arrow == pa.schema(arrow_type(wide))


def test_widening_inside_structs_arrays_and_maps(table, craft, judge):
    narrow = struct_of(s=struct_of(n="byte"), a=array_of("integer"), m=map_of("short", "float"))
    craft.create(features("typeWidening"), schema=narrow)
    craft.append({"s": [{"n": -1}], "a": [[-2, None]], "m": [[(-3, 0.5)]]})
    twice = changed("n", "long", change("byte", "integer"), change("integer", "long"))
    in_map = change("short", "long", fieldPath="key"), change("float", "double", fieldPath="value")
    craft.alter(
        struct_of(
            column("s", struct_of(twice)),
            changed("a", array_of("long"), change("integer", "long", fieldPath="element")),
            changed("m", map_of("long", "double"), *in_map),
        )
    )
    craft.append({"s": [{"n": 2**40}], "a": [[2**41]], "m": [[(2**42, 0.1)]]})

    judge.compact(table, delta_rs_reads=False)

    assert len(table.adds()) == 1


@pytest.mark.parametrize(
    ("old", "new"), [("long", "integer"), ("long", "double"), ("long", "string")]
)
def test_a_change_that_is_no_widening(table, craft, judge, old, new):
    craft.create(features("typeWidening"), schema=struct_of(amount=old))
    craft.append({"amount": [2**53 + 1]}, {"amount": [1]})
    craft.alter(struct_of(changed("amount", new, change(old, new))))

    assert "amount" in judge.refusal(table)
