"""Prints checks with their figures, and keeps the files of a run that missed one."""

import argparse
import shutil
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Check:
    goal: str
    figure: str
    # None where the run is too short to tell.
    is_met: bool | None


def say(message: str) -> None:
    print(f"==> {message}", file=sys.stderr, flush=True)


def with_examples(figure: str, faults: list[str]) -> str:
    return f"{figure}: {'; '.join(faults[:3])}" if faults else figure


def print_table(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    for cells in (headings, ["---"] * len(headings), *rows):
        print(f"| {' | '.join(map(str, cells))} |")
    print(flush=True)


def print_checks(checks: list[Check]) -> bool:
    """Whether none was missed."""
    words = {True: "met", False: "MISSED", None: "too short to judge"}
    print_table(["Goal", "Found", ""], [[c.goal, c.figure, words[c.is_met]] for c in checks])
    return all(check.is_met is not False for check in checks)


def program(parser: argparse.ArgumentParser, name: str | None) -> Path:
    """The value of `--sinter`."""
    if not (binary := shutil.which(name or "")):
        parser.error(f"--sinter is not a program: {name}")
    return Path(binary).resolve()


def run_in_folder(run: Callable[[Path], bool], keep: bool) -> None:
    """Exits with 1 unless `run` returns true."""
    folder, passed = Path(tempfile.mkdtemp(prefix="sinter-soak-")).resolve(), False
    try:
        passed = run(folder)
    finally:
        if passed and not keep:
            shutil.rmtree(folder)
        else:
            say(f"The tables and logs are kept in {folder}")
    sys.exit(0 if passed else 1)
