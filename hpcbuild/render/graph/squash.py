"""Combines the steps of a long stage, since Docker cannot stack more than 125 layers."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from math import ceil

from hpcbuild.model.build import WORK_DIR
from hpcbuild.model.stages import (
    FINAL_STAGES,
    Copy,
    CopyFromContext,
    Download,
    Mount,
    Run,
    Stage,
    Step,
    Write,
    component_of,
)
from hpcbuild.util.errors import ConfigError
from hpcbuild.util.limits import MAX_LAYERS
from hpcbuild.util.quoting import command

# A shorter stage keeps a layer for each step, so that a change repeats little work and little is pushed.
_STAGE_LAYERS = 24
_FINAL_STAGE_LAYERS = 44  # higher, since no other stage adds many layers on top of devel or runtime
_SEQUENCE_LAYERS = 6
_SCRIPT_BYTES = 100 << 10  # a RUN is one argument of the shell, and Linux allows 128 KiB


def within_layer_limit(stages: Sequence[Stage]) -> list[Stage]:
    result, depths = [*map(_squashed, stages)], {"": 0}
    for stage in result:
        depths[stage.name] = depths.get(stage.parent or "", 0) + _layers_of(stage)
        if depths[stage.name] > MAX_LAYERS:
            message = f"{component_of(stage.name)} needs {depths[stage.name]} layers, and the limit is {MAX_LAYERS}"
            raise ConfigError(message, "Combine the steps of its recipe, and use a Local source for many small files.")
    return result


def _squashed(stage: Stage) -> Stage:
    limit = _FINAL_STAGE_LAYERS if stage.name in FINAL_STAGES else _STAGE_LAYERS
    if _layers_of(stage) <= limit or stage.source:  # a source's stage has no shell
        return stage
    steps: list[Step] = []
    for kind, group in groupby(stage.steps, _kind):
        sequence = [*group]
        is_long = kind and len(sequence) > _SEQUENCE_LAYERS
        steps += map(_combined, _batches([*map(_as_run, sequence)])) if is_long else sequence
    return replace(stage, steps=steps)


def _layers_of(stage: Stage) -> int:
    return sum(isinstance(step, Run | Copy | Write | CopyFromContext | Download) for step in stage.steps)


def _kind(step: Step) -> object:
    """Neighbours of one kind can run as one step."""
    if isinstance(step, Run) and not step.installs:
        return step.network, tuple(step.secrets), step.cache_mount
    return isinstance(step, Copy)


def _as_run(step: Step) -> Run:
    if isinstance(step, Run):
        return step
    assert isinstance(step, Copy)
    mount = Mount(step.stage, step.source, f"{WORK_DIR}/from/{step.stage}{step.source}")
    return Run([command("mkdir", "-p", step.target), command("cp", "-aT", mount.target, step.target)], [mount])


def _batches(runs: Sequence[Run]) -> Iterator[list[Run]]:
    batch: list[Run] = []
    size = 0
    for run in runs:
        length = sum(len(line) + 16 for line in run.commands)
        if batch and (len(batch) == ceil(len(runs) / _SEQUENCE_LAYERS) or size + length > _SCRIPT_BYTES):
            yield batch
            batch, size = [], 0
        batch.append(run)
        size += length
    yield batch


def _combined(runs: Sequence[Run]) -> Run:
    """Each runs in a subshell, so that its `cd` and `export` end with it."""
    commands = ["( " + " && \\\n".join(run.commands) + " )" for run in runs]
    return replace(runs[0], commands=commands, mounts=[*dict.fromkeys(m for run in runs for m in run.mounts)])
