"""Aggregates an engine's steps into one state and one duration for each component."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Literal

from hpcbuild.engines.events import EngineTask, StepState
from hpcbuild.model.stages import TOOLCHAIN_STAGE, component_of
from hpcbuild.render.graph.components import setup_stage
from hpcbuild.render.rendering import Rendering

# setup: installing OS packages or unpacking sources. queued: its compilers wait for job slots that other stages hold.
State = Literal["waiting", "setup", "queued", "running", "cached", "done", "failed", "stopped"]
_UNFINISHED = ("waiting", "setup", "queued", "running")
_MAX_NAMES = 5


@dataclass
class StageProgress:
    name: str
    main: str  # the stage that runs the component's build steps
    inputs: Sequence["StageProgress"] = ()  # it is not running until these have finished
    state: State = "waiting"
    ended: float = 0.0  # as time.monotonic()
    changed: float = 0.0  # when the state last changed
    _steps: dict[str, StepState] = field(default_factory=dict)
    _since: float = 0.0
    _outputs: dict[str, str] = field(default_factory=dict)

    @property
    def log(self) -> str:
        return "".join(self._outputs.values())

    @property
    def seconds(self) -> float:
        finished = sum(step.seconds for step in list(self._steps.values()))
        return finished + (time.monotonic() - self._since if self.state in ("setup", "queued", "running") else 0)

    @property
    def has_run_steps(self) -> bool:
        """Whether a RUN step missed the cache. A COPY may run again even in a cached stage."""
        return any(step.command.startswith("RUN ") and not step.cached for step in list(self._steps.values()))

    def record(self, step: StepState, output: str = "") -> None:
        self._outputs[step.id] = output or self._outputs.get(step.id, "")
        earlier = self._steps.get(step.id)
        # BuildKit reports a cached step again when it loads its files.
        if step.command.startswith("FROM ") or (earlier and earlier.cached and earlier.finished):
            return
        self._steps[step.id] = step
        before, self.ended = self.state, time.monotonic()
        self._since = self._since if earlier and not step.finished else self.ended
        if step.error:
            self.state = "stopped" if is_cancelled(step) else "failed"
        elif self.state in _UNFINISHED:
            if step.finished and step.is_last and step.stage == self.main:
                self.finish()
            else:
                self.state = self._unfinished_state()
        elif self.state == "cached" and step.finished:
            self.finish()
        self.changed = self.changed if self.state == before else self.ended

    def _unfinished_state(self) -> State:
        active = [step for step in self._steps.values() if not step.finished]
        main_steps = [step for step in active if step.stage == self.main]
        if not main_steps or any(stage.state in _UNFINISHED for stage in self.inputs):
            return "setup" if active else "waiting"
        return "queued" if all(step.queued for step in main_steps) else "running"

    def finish(self) -> None:
        self.state = "done" if self.has_run_steps else "cached"


def is_cancelled(step: StepState) -> bool:
    return step.error.lower().endswith(("context canceled", "canceled"))


class Progress:
    def __init__(self, rendering: Rendering) -> None:
        empty = {stage.name for stage in rendering.stages if not stage.steps}
        mains = {*rendering.order} - empty
        self.stages: dict[str, StageProgress] = {}
        for component in dict.fromkeys(map(component_of, rendering.order)):
            main = next((name for name in (component, setup_stage(component)) if name in mains), TOOLCHAIN_STAGE)
            self.stages[component] = StageProgress(component, main)
        # Only the last stage runs steps of its own before it copies from other stages.
        last = self.stages[component_of(rendering.order[-1])]
        inputs = [self.stages[name] for name in rendering.dependencies.get(last.name, ()) if name in self.stages]
        last.inputs = [stage for stage in inputs if stage.main in mains]
        self._tasks: dict[str, str] = {}

    def record(self, step: StepState, output: str = "") -> None:
        if stage := self.stages.get(component_of(step.stage)):
            stage.record(step, output)

    def record_task(self, task: EngineTask) -> None:
        if task.finished:
            self._tasks.pop(task.id, None)
        else:
            self._tasks[task.id] = task.name

    def finish(self) -> None:
        for stage in self.stages.values():
            stage.finish()

    def summary(self) -> str:
        """Describe what the build is waiting for."""
        phrases = {"running": "building {}", "setup": "setting up {}", "queued": "waiting for job slots for {}"}
        by_state = {state: [stage.name for stage in self.stages.values() if stage.state == state] for state in phrases}
        parts = [phrases[state].format(_join_names(names)) for state, names in by_state.items() if names]
        tasks = _join_names([*self._tasks.values()])
        return "; ".join(parts) or f"waiting for the engine{tasks and ': '}{tasks}"


def _join_names(names: Sequence[str]) -> str:
    omitted = len(names) - _MAX_NAMES
    return ", ".join(names[:_MAX_NAMES]) + (f" and {omitted} more" if omitted > 0 else "")


def critical_path(stages: Sequence[StageProgress], uses: Mapping[str, Sequence[str]]) -> dict[str, float]:
    """Return the chain of stages that the build waited for, with the seconds that each added."""
    paths: dict[str, tuple[float, dict[str, float]]] = {}  # each with its end time
    for stage in stages:
        candidates = (paths[name] for name in uses.get(stage.name, ()) if name in paths)
        ended, before = paths[stage.name] = max(candidates, key=itemgetter(0), default=(0.0, {}))
        if stage.state == "done":  # its OS packages may have been installed while it waited
            paths[stage.name] = (
                max(stage.ended, ended),
                {**before, stage.name: min(stage.seconds, max(stage.ended - ended, 0))},
            )
    return max(reversed(paths.values()), key=itemgetter(0), default=(0.0, {}))[1]
