"""What an engine is asked to build, and what it reports while it does."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

from hpcbuild.util import process


@dataclass(frozen=True, kw_only=True)
class BuildRequest:
    text: str
    target: str
    platform: str
    network: str | None = None
    context: Path | None = None  # the folder that the text copies files from
    contexts: Mapping[str, Path] = field(default_factory=dict)  # folders that stand in for stages
    secrets: Mapping[str, bytes] = field(default_factory=dict)
    bases: Sequence[str] = ()  # the images that it starts from, all of which the engine has
    labels: Mapping[str, str] = field(default_factory=dict)
    caches: Sequence[str] = ()  # references in a registry, to read stages from and write them to
    no_cache: bool = False
    tag: str | None = None
    export_to: Path | None = None  # a folder for the target's files, in place of an image


@dataclass(frozen=True, kw_only=True)
class StepState:
    id: str
    stage: str
    command: str
    is_last: bool  # of its stage
    finished: bool
    cached: bool
    seconds: float
    error: str = ""
    queued: bool = False  # it has started, and waits for job slots


@dataclass(frozen=True)
class StepOutput:
    id: str
    text: str


@dataclass(frozen=True)
class EngineTask:
    """Work outside any step, such as loading a source or exporting the image."""

    id: str
    name: str
    finished: bool


@dataclass(frozen=True)
class CacheExportFailed:
    cause: str


@dataclass(frozen=True)
class BuildEnded:
    ok: bool
    message: str  # what the engine said outside any step


Update = StepState | StepOutput | EngineTask | CacheExportFailed
Event = Update | BuildEnded


class ProgressReader(Protocol):
    def read(self, line: str) -> Sequence[Update] | None:
        """The events in one line, or None for what the engine says outside any step."""


def follow(
    argv: process.Argv, reader: ProgressReader, *, cwd: Path | None = None, env: process.Env | None = None
) -> Iterator[Event]:
    plain = []
    with process.start(argv, cwd=cwd, env=env, merge_errors=True) as engine:
        try:
            for line in engine.stdout or ():
                if (events := reader.read(line)) is None:
                    plain.append(line)
                yield from events or ()
            engine.wait()
        finally:
            engine.terminate()
    yield BuildEnded(engine.returncode == 0, "".join(plain))


class Steps:
    """For reading an engine that does one step at a time, and prints no times."""

    def __init__(self) -> None:
        self.current: StepState | None = None
        self._count, self._since = 0, 0.0

    def start(self, stage: str, command: str, *, is_last: bool) -> list[StepState]:
        ended = self.finish()
        self._count, self._since = self._count + 1, time.monotonic()
        self.current = StepState(
            id=str(self._count), stage=stage, command=command, is_last=is_last, finished=False, cached=False, seconds=0
        )
        return [*ended, self.current]

    def finish(self, *, cached: bool = False, error: str = "") -> list[StepState]:
        step, self.current = self.current, None
        seconds = time.monotonic() - self._since
        return [replace(step, finished=True, cached=cached, seconds=seconds, error=error)] if step else []

    def output(self, line: str) -> list[StepOutput] | None:
        return [StepOutput(self.current.id, line)] if self.current else None
