"""Shows the progress of jobs in terminals and notebooks."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from tqdm import tqdm


class Progress(NamedTuple):
    table: str
    state: str
    bytes_done: int
    bytes_total: int


OnProgress = Callable[[Progress], object]


@contextmanager
def listener(choice: bool | OnProgress | None) -> Iterator[OnProgress | None]:
    """Yields the function to tell, or None if nobody watches."""
    if choice is None:
        choice = "ipykernel" in sys.modules or sys.stderr.isatty()
    if choice is not True:
        yield choice or None
        return
    with tqdm(unit="B", unit_scale=True, unit_divisor=1024, leave=False) as bar:

        def draw(progress: Progress) -> None:
            bar.total, bar.n = progress.bytes_total or None, progress.bytes_done
            bar.set_description(f"{progress.table}, {progress.state}")

        yield draw
