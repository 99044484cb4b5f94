"""How long work reports its progress, without knowing who is watching."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

Advance = Callable[[int], object]
Progress = Callable[[str, int | None], AbstractContextManager[Advance]]  # takes a label, and a total if known


@contextmanager
def no_progress(label: str, total: int | None) -> Iterator[Advance]:
    yield lambda done: None
