"""Looks for a text in everything that is stored under a folder, however it is compressed."""

import gzip
from pathlib import Path

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq


def parquet_text(path: Path) -> str:
    """Returns all values, and all entries of the dictionaries whether or not a row uses them."""
    names = [field.name for field in pq.read_schema(path) if field.type == pa.string()]
    file = pq.ParquetFile(path, read_dictionary=names)
    groups = [file.read_row_group(index) for index in range(file.num_row_groups)]
    chunks = [chunk for group in groups for name in names for chunk in group[name].chunks]
    return repr([[own.to_pylist() for own in groups], [c.dictionary.to_pylist() for c in chunks]])


def decompressed(path: Path) -> bytes:
    content = path.read_bytes()
    if content.startswith(b"PAR1"):
        return content + parquet_text(path).encode()
    if content.startswith(b"Obj\x01"):
        with path.open("rb") as file:
            return content + repr(list(fastavro.reader(file))).encode()
    return gzip.decompress(content) if content.startswith(b"\x1f\x8b") else content


def holders(folder: Path, text: str) -> list[str]:
    """Returns the files and folders that have the text in their names or their contents."""
    return [
        str(path.relative_to(folder))
        for path in sorted(folder.rglob("*"))
        if text in path.name or (path.is_file() and text.encode() in decompressed(path))
    ]
