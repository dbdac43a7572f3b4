"""What each thread is doing now, so that the command line can say what a long silence is for."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# By thread: what describes its innermost activity, and when that began.
_current: dict[int, tuple[Callable[[], str], float]] = {}


@contextmanager
def activity(description: str | Callable[[], str]) -> Iterator[None]:
    """The description follows the word "still", as in "fetching ucx"."""
    thread = threading.get_ident()
    outer = _current.get(thread)
    _current[thread] = (description if callable(description) else lambda: description, time.monotonic())
    try:
        yield
    finally:
        if outer:
            _current[thread] = outer
        else:
            del _current[thread]


def current_activities() -> list[tuple[str, float]]:
    """Each with its seconds so far."""
    return [(describe(), time.monotonic() - since) for describe, since in list(_current.values())]
