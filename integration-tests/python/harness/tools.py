"""Finds what `scripts/setup.sh` has installed for the tests."""

import os
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "sinter"


def installed(name: str) -> Path:
    path = CACHE / name
    if not path.exists():
        raise FileNotFoundError(f"{path} is missing; `scripts/test` installs it")
    return path
