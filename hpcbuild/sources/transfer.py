"""State shared by all fetch methods. It imports no HTTP client, so a fully cached build does not have to load one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event
from typing import ClassVar

from hpcbuild.sources.credentials import Credentials


class Interrupted(BaseException):
    """Raised in a worker thread when the user interrupts hpcbuild."""


@dataclass(frozen=True)
class Transfer:
    """The credentials, callbacks and state for fetching one source."""

    TIMEOUT: ClassVar[float] = 30  # seconds without data, or below the minimum rate
    RETRY_DELAYS: ClassVar[Sequence[float]] = (1, 2, 4)  # seconds to wait after each round that made no progress

    credentials: Credentials = field(default_factory=Credentials)
    info: Callable[[str], None] = lambda message: None
    on_progress: Callable[[int, int | None], None] = lambda received, total: None
    stop: Event = field(default_factory=Event)
    partial_file: Path | None = None  # where an incomplete download is kept, so that a later run can resume it
    etags: dict[str, str] = field(default_factory=dict)  # the ETag of each finished download, by URL

    def wait_to_retry(self, seconds: float, reason: str) -> None:
        self.info(f"{self.credentials.redact(reason)}; retrying in {seconds:g} s")
        if self.stop.wait(seconds):
            raise Interrupted


def checksum_mismatch(subject: str, expected: str, actual: str, *, kind: str = "sha256") -> str:
    """Return the error message for a download that does not match its checksum or commit."""
    return f"checksum mismatch for {subject}: expected {kind} {expected}, got {actual}"
