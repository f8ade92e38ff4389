"""Runs the binary under test as a user would, cut off from the developer's own settings."""

import json
import os
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

TIMEOUT_SECONDS = 120

Report = dict[str, Any]


@dataclass
class Finished:
    command: list[str]
    code: int
    stdout: str
    stderr: str

    def __str__(self) -> str:
        return f"{' '.join(self.command)}\nexit {self.code}\n{self.stdout}\n{self.stderr}"

    def report(self, code: int = 0) -> Report:
        assert self.code == code, str(self)
        report: Report = json.loads(self.stdout)
        return report

    def error(self, code: int = 1) -> str:
        """Requires a failure with one message and no panic, and returns that message."""
        assert self.code == code, str(self)
        assert "panicked" not in self.stderr, str(self)
        starts = [line for line in self.stderr.splitlines() if line.startswith("error: ")]
        assert len(starts) == 1, str(self)
        return self.stderr[self.stderr.index(starts[0]) :]


def finish(process: subprocess.Popen[str]) -> Finished:
    stdout, stderr = process.communicate(timeout=TIMEOUT_SECONDS)
    assert isinstance(process.args, list)
    return Finished(process.args, process.returncode, stdout, stderr)


@dataclass
class Sinter:
    binary: Path
    # Both the home and the current folder, where configuration files are looked for.
    home: Path
    # A loopback address that is given every request for another host, so that none leaves.
    proxy: str
    variables: dict[str, str] = field(default_factory=dict)
    has_small_tables: bool = False

    @contextmanager
    def start(
        self,
        *arguments: object,
        before_exec: Callable[[], None] | None = None,
        log: IO[str] | None = None,
    ) -> Iterator[subprocess.Popen[str]]:
        environment = {
            "AWS_EC2_METADATA_DISABLED": "true",
            "HOME": str(self.home),
            "HTTP_PROXY": self.proxy,
            "HTTPS_PROXY": self.proxy,
            "NO_PROXY": "127.0.0.1,localhost",
            "PATH": os.environ["PATH"],
        }
        if self.has_small_tables:
            # Clearing huge pages would take a fifth of the time of each run.
            environment["MIMALLOC_ALLOW_THP"] = "0"
        with subprocess.Popen(
            [str(self.binary), *map(str, arguments)],
            cwd=self.home,
            env=environment | self.variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=log or subprocess.PIPE,
            text=True,
            preexec_fn=before_exec,
        ) as process:
            try:
                yield process
            finally:
                process.kill()

    def run(self, *arguments: object) -> Finished:
        with self.start(*arguments) as process:
            return finish(process)

    def compact(self, table: object, *flags: object) -> Finished:
        return self.run(*compact_arguments(table, *flags))

    def compact_deletes(self, table: object, *flags: object) -> Finished:
        return self.run("compact-deletes", table, "--json", *flags)

    def check_sound(self, table: object, *flags: object) -> None:
        """Requires a deep check to find nothing."""
        report = self.run("verify", table, "--deep", "--json", *flags).report()
        assert (report["verdict"], report["findings"]) == ("sound", [])

    def files(self, table: object, *flags: object) -> list[str]:
        finished = self.run("files", table, *flags)
        assert finished.code == 0, str(finished)
        return sorted(finished.stdout.splitlines())


def compact_arguments(table: object, *flags: object) -> list[object]:
    """Asks for JSON, and lets two small files make a group unless `flags` say otherwise."""
    threshold = [] if "--min-input-files" in flags else ["--min-input-files", 2]
    return ["compact", table, "--json", *threshold, *flags]


def listing(folder: Path) -> dict[str, int | None]:
    """Returns everything under a folder, with the sizes of the files."""
    return {
        str(path.relative_to(folder)): path.stat().st_size if path.is_file() else None
        for path in folder.rglob("*")
    }
