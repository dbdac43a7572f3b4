"""Flattens the stage graph for Singularity, where stages run in sequence and cannot start from another stage."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from hpcbuild.model.build import WORK_DIR
from hpcbuild.model.stages import SOURCE_DIR, Copy, Mount, Run, Stage, Step, Write, context_directory
from hpcbuild.sources.kinds import handler_for

_SCRIPTS_STAGE = "base.scripts"
_FETCHED_DIR = "/sources"


def flatten(stages: Sequence[Stage], context_stages: Collection[str]) -> list[Stage]:
    """Return stages that have no parents.

    Each stage repeats its ancestors' steps. Helper scripts are written once, in a stage that the others copy from.
    `context_stages` names the fetch stages whose files come from the build context.
    """
    inline = {stage.name: stage for stage in stages if handler_for(stage.source).is_inline}
    remaining = [stage for stage in stages if stage.name not in (*context_stages, *inline)]
    by_name = {stage.name: stage for stage in _merge_fetch_stages(remaining)}
    flat = [_with_ancestor_steps(stage, by_name) for stage in by_name.values()]
    scripts = {step: None for stage in flat for step in stage.steps if _is_script(step)}
    scripts_stage = Stage(_SCRIPTS_STAGE, "Scripts that the other stages use.", [*scripts], image=flat[0].image)

    def rewrite_steps(stage: Stage) -> list[Step]:
        return [
            part
            for step in _with_copied_scripts(stage.steps)
            for part in _without_fetch_stage(step, inline, context_stages)
        ]

    return [scripts_stage, *(replace(stage, steps=rewrite_steps(stage)) for stage in flat)]


def _without_fetch_stage(step: Step, inline: Mapping[str, Stage], context_stages: Collection[str]) -> Iterator[Step]:
    """Rewrite a step that mounts a source from the build context or an inline source, so that it needs no fetch stage.

    Each stage costs one more copy of the base image.
    """
    mount = step.mounts[0] if isinstance(step, Run) and step.mounts else None
    if isinstance(step, Run) and mount and mount.stage in context_stages:
        # Use an archive, because %files follows symlinks and does not preserve modification times.
        yield replace(step, mounts=[Mount("", f"{context_directory(mount.stage)}.tar", mount.target)])
    elif isinstance(step, Run) and mount and mount.stage in inline:
        writes = [write for write in inline[mount.stage].steps if isinstance(write, Write)]
        yield from (replace(write, path=write.path.replace(SOURCE_DIR, mount.target, 1)) for write in writes)
        yield replace(step, commands=[*step.commands, f"rm -r {mount.target}"], mounts=())
    else:
        yield step


def _merge_fetch_stages(stages: Sequence[Stage]) -> Iterator[Stage]:
    """Merge fetch stages into their client stage, so that the client is installed once and not for every source."""
    clients = {stage.name: stage.parent for stage in stages if stage.source and stage.parent}
    for stage in stages:
        if stage.name in clients:
            continue
        steps = [_redirect_mounts(clients, step) if isinstance(step, Run) else step for step in stage.steps]
        for source in stages:
            if clients.get(source.name) == stage.name:
                steps += [
                    *source.steps,
                    Run([f"mkdir -p {_FETCHED_DIR}", f"mv {SOURCE_DIR} {_FETCHED_DIR}/{source.name}"]),
                ]
        yield replace(stage, steps=steps)


def _redirect_mounts(clients: Mapping[str, str], step: Run) -> Run:
    """Redirect a step's mounts from fetch stages to the client stages that they were merged into."""
    mounts = [
        replace(mount, stage=clients[mount.stage], source=f"{_FETCHED_DIR}/{mount.stage}")
        if mount.stage in clients
        else mount
        for mount in step.mounts
    ]
    return replace(step, mounts=mounts)


def _with_ancestor_steps(stage: Stage, by_name: Mapping[str, Stage]) -> Stage:
    if stage.parent is None:
        return stage
    parent = _with_ancestor_steps(by_name[stage.parent], by_name)
    steps = [*stage.bind_mounts_as_copies, *parent.steps, *stage.steps]
    return replace(stage, parent=None, image=parent.image, bind_mounts=(), steps=steps)


def _is_script(step: Step) -> bool:
    return isinstance(step, Write) and step.path.startswith(f"{WORK_DIR}/")


def _with_copied_scripts(steps: Sequence[Step]) -> Iterator[Step]:
    """Replace the steps that write helper scripts with one copy from the scripts stage."""
    if any(map(_is_script, steps)):
        yield Copy(_SCRIPTS_STAGE, WORK_DIR, WORK_DIR, merge=True)
    yield from (step for step in steps if not _is_script(step))
