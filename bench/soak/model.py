"""What a table must hold, worked out from the batches that its writer was told had committed."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from hashlib import md5, sha256

# The number of rows, and the sum of their hashes.
Digest = tuple[int, int]

# Spark's forms of `line` and `row_hash`.
PAYLOAD_SQL = "sha2(concat(id, ':', version), 256)"
LINE_SQL = "concat_ws(',', id, version, unix_seconds(ts), payload)"
HASH_SQL = f"cast(conv(substr(md5({LINE_SQL}), 1, 15), 16, 10) AS decimal(38, 0))"


@dataclass
class Batch:
    """One commit. It deletes ids, and then writes rows in place of any with the same id."""

    version: int
    # Event times in seconds, by id.
    rows: dict[int, int] = field(default_factory=dict)
    deleted: list[int] = field(default_factory=list)

    def lines(self) -> str:
        return "\n".join(line(key, self.version, seconds) for key, seconds in self.rows.items())

    def deleted_lines(self) -> str:
        return "\n".join(line(key, self.version, 0) for key in self.deleted)


def line(key: int, version: int, seconds: int) -> str:
    """The payload does not compress below 32 bytes, so that rows outweigh a file's footer."""
    payload = sha256(f"{key}:{version}".encode()).hexdigest()
    return f"{key},{version},{seconds},{payload}"


def row_hash(text: str) -> int:
    return int(md5(text.encode()).hexdigest()[:15], 16)


def digests(batches: Iterable[Batch]) -> Iterator[Digest]:
    """The table before any batch, and after each."""
    hashes: dict[int, int] = {}
    total = 0
    yield 0, 0
    for batch in batches:
        for key in (*batch.deleted, *batch.rows):
            total -= hashes.pop(key, 0)
        for key, seconds in batch.rows.items():
            hashes[key] = row_hash(line(key, batch.version, seconds))
            total += hashes[key]
        yield len(hashes), total
