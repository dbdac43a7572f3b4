"""Folds an engine's steps into one state and one time for each component."""

import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Literal

from hpcbuild.engines.events import StepState
from hpcbuild.render.fetching import TOOLCHAIN
from hpcbuild.render.steps import owner_of

State = Literal["waiting", "running", "cached", "done", "failed", "stopped"]


@dataclass
class StageProgress:
    name: str
    state: State = "waiting"
    ended: float = 0.0  # by time.monotonic
    _steps: dict[str, StepState] = field(default_factory=dict)
    _since: float = 0.0
    _printed: dict[str, str] = field(default_factory=dict)

    @property
    def log(self) -> str:
        return "".join(self._printed.values())

    @property
    def seconds(self) -> float:
        finished = sum(step.seconds for step in list(self._steps.values()))
        return finished + (time.monotonic() - self._since if self.state == "running" else 0)

    @property
    def is_working(self) -> bool:
        """A COPY may be done again for its own sake; only a RUN is work that the cache failed to save."""
        return any(step.command.startswith("RUN ") and not step.cached for step in self._steps.values())

    def record(self, step: StepState, output: str = "") -> None:
        self._printed[step.id] = output or self._printed.get(step.id, "")
        earlier = self._steps.get(step.id)
        # BuildKit reports a cached step again when it loads its files.
        if step.command.startswith("FROM ") or (earlier and earlier.cached and earlier.finished):
            return
        self._steps[step.id] = step
        self._since = self.ended = time.monotonic()
        if step.error:
            self.state = "stopped" if is_cancelled(step) else "failed"
        elif self.state in ("waiting", "running"):
            if step.finished and step.is_last and step.stage in (self.name, TOOLCHAIN):
                self.finish()
            else:
                self.state = "waiting" if all(other.finished for other in self._steps.values()) else "running"
        elif self.state == "cached" and step.finished:
            self.finish()

    def finish(self) -> None:
        self.state = "done" if self.is_working else "cached"


def is_cancelled(step: StepState) -> bool:
    return step.error.lower().endswith(("context canceled", "canceled"))


class Progress:
    def __init__(self, stages: Iterable[str]) -> None:
        self.stages = {owner: StageProgress(owner) for owner in map(owner_of, stages)}

    def record(self, step: StepState, output: str = "") -> None:
        if stage := self.stages.get(owner_of(step.stage)):
            stage.record(step, output)

    def finish(self) -> None:
        for stage in self.stages.values():
            stage.finish()


def critical_path(stages: Sequence[StageProgress], uses: Mapping[str, Sequence[str]]) -> dict[str, float]:
    """The chain of stages that the build waited for, with the seconds that each added."""
    paths: dict[str, tuple[float, dict[str, float]]] = {}  # each with when it ended
    for stage in stages:
        needed = (paths[name] for name in uses.get(stage.name, ()) if name in paths)
        ended, before = paths[stage.name] = max(needed, key=itemgetter(0), default=(0.0, {}))
        if stage.state == "done":  # its OS packages may have been installed while it waited
            paths[stage.name] = (
                max(stage.ended, ended),
                {**before, stage.name: min(stage.seconds, max(stage.ended - ended, 0))},
            )
    return max(reversed(paths.values()), key=itemgetter(0), default=(0.0, {}))[1]
