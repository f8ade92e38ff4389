"""Tests wait for conditions and never for fixed times, so a slow machine only makes them slower."""

import time
from collections.abc import Callable
from typing import TypeVar

# A policy may delay its commit by up to a minute, to let a writer go first.
PATIENCE_SECONDS = 120

T = TypeVar("T")


def wait_for(what: str, look: Callable[[], T | None]) -> T:
    """Calls `look` until it returns a true value, and returns that value."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (found := look()):
        assert time.monotonic() < deadline, f"waited {PATIENCE_SECONDS} s for {what}"
        time.sleep(0.05)
    return found
