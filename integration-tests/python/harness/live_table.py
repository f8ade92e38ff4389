"""A table that other writers change while Sinter works, with a model of the rows it must hold."""

from harness.audit import audit
from harness.table import Table
from harness.writer import Writer

QUICK_RETRIES = {
    "commit.retry.num-retries": 4,
    "commit.retry.min-wait-ms": 10,
    "commit.retry.max-wait-ms": 50,
    "commit.status-check.num-retries": 3,
    "commit.status-check.min-wait-ms": 10,
    "commit.status-check.max-wait-ms": 50,
}


class LiveTable:
    """Starts with ids 0 to 59, in three files for each of the partitions `id % 2`."""

    def __init__(self, table: Table, version: int = 2) -> None:
        self.table = table
        table.create("id bigint, part int, v string", "part", version, QUICK_RETRIES)
        table.insert("id, int(id % 2), 'old'")
        self.model = dict.fromkeys(range(60), "old")
        self.writer = Writer(table)

    def append(self, key: int) -> None:
        self.writer.append({"id": [key], "part": [key % 2], "v": ["appended"]}, key % 2)
        self.model[key] = "appended"

    def upsert(self, value: str, *keys: int) -> None:
        for key in keys:
            self.writer.upsert({"id": [key], "part": [key % 2], "v": [value]}, key % 2)
            self.model[key] = value

    def delete_by_equality(self, key: int) -> None:
        self.writer.delete({"id": [key]}, key % 2)
        del self.model[key]

    def delete_by_position(self, key: int) -> None:
        """Writes a position delete file in v2, and a deletion vector in v3."""
        self.table.sql(f"DELETE FROM {{t}} WHERE id = {key}")
        del self.model[key]

    def expire_history(self) -> None:
        self.table.java().expireSnapshots().expireOlderThan(2**62).commit()

    def check(self) -> None:
        """The rows are the model's, the metadata is true, and Sinter left no file behind."""
        self.check_rows()
        outputs = {entry.path for entry in audit(self.table) if entry.is_output}
        assert self.table.outputs_on_disk() == outputs

    def check_rows(self) -> None:
        assert sorted(self.table.rows("id, v")) == sorted(self.model.items())
