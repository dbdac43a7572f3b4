"""Prints what the command is waiting for after a long silence, because CI services cancel a job with no output."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from hpcbuild.cli.output import print_status, seconds_since_output
from hpcbuild.util import process
from hpcbuild.util.activity import current_activities
from hpcbuild.util.units import format_duration

LONGEST_SILENCE = 20.0  # seconds
_TICK = 0.5


@contextmanager
def periodically(action: Callable[[], None]) -> Iterator[None]:
    def repeat() -> None:
        while not stopped.wait(_TICK):
            action()

    stopped = threading.Event()
    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopped.set()
        thread.join()


def beat() -> None:
    if seconds_since_output() < LONGEST_SILENCE:
        return
    activities = [f"{description} ({format_duration(seconds)})" for description, seconds in current_activities()]
    if activities := activities or [f"waiting for `{program}`" for program in process.running_commands()]:
        print_status("...", f"still {'; '.join(activities)}")
