"""Tracks what each thread is doing, so that the CLI can report it when there has been no output for a while."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# Maps a thread ID to the function that describes the thread's innermost activity, and to that activity's start time.
_activities: dict[int, tuple[Callable[[], str], float]] = {}


@contextmanager
def activity(description: str | Callable[[], str]) -> Iterator[None]:
    """Record this thread's activity. The description, such as "fetching ucx", is printed after the word "still"."""
    thread = threading.get_ident()
    outer = _activities.get(thread)
    _activities[thread] = (description if callable(description) else lambda: description, time.monotonic())
    try:
        yield
    finally:
        if outer:
            _activities[thread] = outer
        else:
            del _activities[thread]


def current_activities() -> list[tuple[str, float]]:
    """Return the description and the elapsed seconds of each thread's activity."""
    return [(describe(), time.monotonic() - start) for describe, start in list(_activities.values())]
