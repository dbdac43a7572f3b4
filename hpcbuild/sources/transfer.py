"""What all ways to fetch have in common. It imports no HTTP client, so a build with a full cache starts without one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event
from typing import ClassVar

from hpcbuild.sources.credentials import Credentials


class Interrupted(BaseException):
    """The user has stopped the run, and this is one of its threads."""


@dataclass(frozen=True)
class Transfer:
    """Of one source."""

    TIMEOUT: ClassVar[float] = 30  # seconds of silence, or of a trickle
    PAUSES: ClassVar[Sequence[float]] = (1, 2, 4)  # before each new round of tries that got no further

    credentials: Credentials = field(default_factory=Credentials)
    info: Callable[[str], None] = lambda message: None
    meter: Callable[[int, int | None], None] = lambda received, total: None
    stop: Event = field(default_factory=Event)
    partial: Path | None = None  # where the bytes wait, so that a later run can go on from them
    etags: dict[str, str] = field(default_factory=dict)  # a finished download adds its own, by URL

    def pause(self, seconds: float, reason: str) -> None:
        self.info(f"{self.credentials.redact(reason)}; trying again in {seconds:g} s")
        if self.stop.wait(seconds):
            raise Interrupted
