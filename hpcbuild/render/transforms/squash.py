"""Combines the steps of a long stage, because Docker cannot stack more than 125 layers."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from math import ceil

from hpcbuild.model.build import WORK_DIR
from hpcbuild.model.stages import (
    FINAL_STAGES,
    Copy,
    CopyFromContext,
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

# A stage within these limits keeps one layer per step, so that a change rebuilds and pushes as little as possible.
_MAX_STAGE_LAYERS = 24
_MAX_FINAL_STAGE_LAYERS = 44  # higher, because no other stage adds many layers on top of devel or runtime
_MAX_SEQUENCE_LAYERS = 6  # a longer sequence of similar steps is combined into about this many layers
_MAX_SCRIPT_BYTES = 100 << 10  # a RUN command is one argument to the shell, which Linux limits to 128 KiB


def squash_to_layer_limit(stages: Sequence[Stage]) -> list[Stage]:
    """Combine the steps of long stages. Raise ConfigError if a stage still has too many layers."""
    result, depths = [*map(_squash, stages)], {"": 0}
    for stage in result:
        depths[stage.name] = depths.get(stage.parent or "", 0) + _layer_count(stage)
        if depths[stage.name] > MAX_LAYERS:
            message = f"{component_of(stage.name)} needs {depths[stage.name]} layers, but the limit is {MAX_LAYERS}"
            raise ConfigError(
                message,
                "Combine the steps of its recipe. If it has many small Inline files, use a Local source instead.",
            )
    return result


def _squash(stage: Stage) -> Stage:
    limit = _MAX_FINAL_STAGE_LAYERS if stage.name in FINAL_STAGES else _MAX_STAGE_LAYERS
    if _layer_count(stage) <= limit or stage.source:  # a fetch stage may have no shell
        return stage
    steps: list[Step] = []
    for key, group in groupby(stage.steps, _merge_key):
        sequence = [*group]
        is_long = key and len(sequence) > _MAX_SEQUENCE_LAYERS
        steps += map(_combine_runs, _batches([*map(_as_run, sequence)])) if is_long else sequence
    return replace(stage, steps=steps)


def _layer_count(stage: Stage) -> int:
    return sum(isinstance(step, Run | Copy | Write | CopyFromContext) for step in stage.steps)


def _merge_key(step: Step) -> object:
    """Return a key that is equal for adjacent steps that can be combined, or False if the step cannot be combined."""
    if isinstance(step, Run) and not step.os_packages:
        return step.network, tuple(step.secrets), step.cache_mount, step.skips_bind_mounts
    return isinstance(step, Copy)


def _as_run(step: Step) -> Run:
    """Convert a Copy step to a Run step that copies from a bind mount."""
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
        if batch and (len(batch) == ceil(len(runs) / _MAX_SEQUENCE_LAYERS) or size + length > _MAX_SCRIPT_BYTES):
            yield batch
            batch, size = [], 0
        batch.append(run)
        size += length
    yield batch


def _combine_runs(runs: Sequence[Run]) -> Run:
    """Combine steps into one. Each runs in a subshell, so that its `cd` and `export` do not affect the next."""
    commands = ["( " + " && \\\n".join(run.commands) + " )" for run in runs]
    return replace(runs[0], commands=commands, mounts=[*dict.fromkeys(m for run in runs for m in run.mounts)])
