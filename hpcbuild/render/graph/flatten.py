"""Reshapes stages for Singularity, where none can start from another and all run one after another."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from hpcbuild.model.build import WORK_DIR
from hpcbuild.model.stages import SOURCE_DIR, Copy, Mount, Run, Stage, Step, Write, context_directory
from hpcbuild.sources.kinds import handler_for

_SCRIPTS = "base.scripts"
_FETCHED = "/sources"


def flatten(stages: Sequence[Stage], from_host: Collection[str]) -> list[Stage]:
    """Stages without parents. Each repeats its ancestors' steps, but no script is written out twice."""
    inline = {stage.name: stage for stage in stages if handler_for(stage.source).is_inline}
    needed = [stage for stage in stages if stage.name not in (*from_host, *inline)]
    by_name = {stage.name: stage for stage in _with_shared_fetching(needed)}
    flat = [_with_ancestors(stage, by_name) for stage in by_name.values()]
    scripts = {step: None for stage in flat for step in stage.steps if _is_script(step)}
    holder = Stage(_SCRIPTS, "Scripts that the other stages use.", [*scripts], image=flat[0].image)

    def steps_of(stage: Stage) -> list[Step]:
        return [part for step in _with_copied_scripts(stage.steps) for part in _unstaged(step, inline, from_host)]

    return [holder, *(replace(stage, steps=steps_of(stage)) for stage in flat)]


def _unstaged(step: Step, inline: Mapping[str, Stage], from_host: Collection[str]) -> Iterator[Step]:
    """A source that is not fetched needs no stage, which would cost one more copy of the base."""
    mount = step.mounts[0] if isinstance(step, Run) and step.mounts else None
    if isinstance(step, Run) and mount and mount.stage in from_host:
        # As an archive, since %files follows links and drops times.
        yield replace(step, mounts=[Mount("", f"{context_directory(mount.stage)}.tar", mount.target)])
    elif isinstance(step, Run) and mount and mount.stage in inline:
        writes = [write for write in inline[mount.stage].steps if isinstance(write, Write)]
        yield from (replace(write, path=write.path.replace(SOURCE_DIR, mount.target, 1)) for write in writes)
        yield replace(step, commands=[*step.commands, f"rm -r {mount.target}"], mounts=())
    else:
        yield step


def _with_shared_fetching(stages: Sequence[Stage]) -> Iterator[Stage]:
    """A client's stage fetches all of its sources, or the client would be installed once for each."""
    clients = {stage.name: stage.parent for stage in stages if stage.source and stage.parent}
    for stage in stages:
        if stage.name in clients:
            continue
        steps = [_mounting_from(clients, step) if isinstance(step, Run) else step for step in stage.steps]
        for source in stages:
            if clients.get(source.name) == stage.name:
                steps += [*source.steps, Run([f"mkdir -p {_FETCHED}", f"mv {SOURCE_DIR} {_FETCHED}/{source.name}"])]
        yield replace(stage, steps=steps)


def _mounting_from(clients: Mapping[str, str], step: Run) -> Run:
    mounts = [
        replace(mount, stage=clients[mount.stage], source=f"{_FETCHED}/{mount.stage}")
        if mount.stage in clients
        else mount
        for mount in step.mounts
    ]
    return replace(step, mounts=mounts)


def _with_ancestors(stage: Stage, by_name: Mapping[str, Stage]) -> Stage:
    if stage.parent is None:
        return stage
    parent = _with_ancestors(by_name[stage.parent], by_name)
    steps = [*stage.bind_mounts_as_copies, *parent.steps, *stage.steps]
    return replace(stage, parent=None, image=parent.image, bind_mounts=(), steps=steps)


def _is_script(step: Step) -> bool:
    return isinstance(step, Write) and step.path.startswith(f"{WORK_DIR}/")


def _with_copied_scripts(steps: Sequence[Step]) -> Iterator[Step]:
    if any(map(_is_script, steps)):
        yield Copy(_SCRIPTS, WORK_DIR, WORK_DIR, merge=True)
    yield from (step for step in steps if not _is_script(step))
