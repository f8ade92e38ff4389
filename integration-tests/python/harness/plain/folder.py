"""A plain Parquet folder, a model of its rows, and what every run on it must leave alone."""

import itertools
import json
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from harness.sinter import Finished, Report, Sinter

NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"

Record = dict[str, Any]
# By relative path: a file's inode, time and content, or None for a directory.
State = dict[str, tuple[int, int, bytes] | None]


def state(folder: Path) -> State:
    """Returns a value that differs after any write under the folder, even a write of the same
    bytes.
    """
    return {
        str(path.relative_to(folder)): (
            (path.stat().st_ino, path.stat().st_mtime_ns, path.read_bytes())
            if path.is_file()
            else None
        )
        for path in folder.rglob("*")
    }


def files_of(found: State) -> State:
    return {name: file for name, file in found.items() if file}


def partition_of(directory: str | Path) -> Record:
    """Returns the partition values that a relative directory gives its rows, by Hive's rules."""
    pairs = (part.split("=", 1) for part in Path(directory).parts if "=" in part)
    return {key: None if value == NULL_PARTITION else unquote(value) for key, value in pairs}


def numbered(ids: range | list[int]) -> pa.Table:
    return pa.table({"id": pa.array(ids, pa.int64()), "text": [f"row {id}" for id in ids]})


def parquet_bytes(table: pa.Table, **options: Any) -> bytes:
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, **options)
    return bytes(sink.getvalue())


def reasons(report: Report, key: str = "skipped") -> str:
    return "\n".join(entry["reason"] for entry in report[key])


def counted(report: Report, key: str = "skipped") -> int:
    return sum(entry["files"] for entry in report[key])


class Folder:
    def __init__(self, sinter: Sinter, path: Path, output: Path | None = None) -> None:
        self.sinter = sinter
        self.path = path
        self.output = output or path.with_name(f"{path.name}_sinter")
        self.flags = ["--output", output] if output else []
        # What `write` and `add` have written, with the partition values.
        self.rows: list[Record] = []
        self._ids = itertools.count()
        self._names = itertools.count()
        path.mkdir(parents=True, exist_ok=True)

    def fresh(self, rows: int = 4) -> pa.Table:
        """Returns rows that no other file has."""
        return numbered(list(itertools.islice(self._ids, rows)))

    def put(self, name: str, content: bytes) -> Path:
        """Writes a file without adding its rows to the model."""
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        return path

    def write(self, name: str, table: pa.Table | None = None, **options: Any) -> Path:
        table = self.fresh() if table is None else table
        self.expect(table, Path(name).parent)
        return self.put(name, parquet_bytes(table, **options))

    def expect(self, table: pa.Table, directory: str | Path = ".") -> None:
        self.rows += [row | partition_of(directory) for row in table.to_pylist()]

    def add(self, *directories: str, files: int = 3, rows: int = 4) -> list[Path]:
        return [
            self.write(f"{directory}/part-{next(self._names):04}.parquet", self.fresh(rows))
            for directory in directories or ["."]
            for _ in range(files)
        ]

    def arguments(self, *flags: object) -> list[object]:
        return ["compact", self.path, "--json", *self.flags, *flags]

    def compact(self, *flags: object) -> Finished:
        """Runs a compaction, which must not change the sources or any file that earlier versions
        need.
        """
        sources, published = state(self.path), self._published()
        finished = self.sinter.run(*self.arguments(*flags))
        assert "panicked" not in finished.stderr, str(finished)
        assert state(self.path) == sources, "the source folder was written to"
        assert self._published().items() >= published.items(), "an earlier version was changed"
        return finished

    def publish(self, *flags: object) -> Report:
        before = self.versions()
        report = self.compact(*flags).report()
        assert report["outcome"] == "committed", report
        assert self.versions() == [*before, len(before) + 1]
        self.sinter.check_sound(self.path, *self.flags)
        return report

    def check_settled(self, *flags: object) -> None:
        before = state(self.output)
        assert self.compact(*flags).report()["outcome"] == "nothing-to-do"
        assert state(self.output) == before

    def refusal(self, *flags: object, code: int = 1) -> str:
        """Runs a command that must fail and leave no file behind, and returns its message."""
        before = files_of(state(self.output))
        message = self.compact(*flags).error(code)
        assert files_of(state(self.output)) == before
        return message

    def files(self) -> list[str]:
        return self.sinter.files(self.path, *self.flags)

    def outputs(self) -> list[str]:
        return [path for path in self.files() if Path(path).is_relative_to(self.output)]

    def versions(self) -> list[int]:
        return sorted(int(path.stem) for path in self.output.glob("_versions/[0-9]*.json"))

    def version_file(self, number: int) -> Path:
        return self.output / f"_versions/{number:020}.json"

    def version(self, number: int | None = None) -> Record:
        document: Record = json.loads(self.version_file(number or self.versions()[-1]).read_text())
        return document

    def paths_in(self, version: Record) -> list[str]:
        return sorted(
            str((self.output if file["is_output"] else self.path) / file["path"])
            for file in version["files"]
        )

    def current(self) -> Record:
        document: Record = json.loads((self.output / "current.json").read_text())
        return document

    def _published(self) -> State:
        return {
            name: file
            for name, file in files_of(state(self.output)).items()
            if name.startswith(("_versions/", "data/", "folders/"))
        }
