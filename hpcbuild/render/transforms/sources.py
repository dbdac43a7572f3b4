"""Changes where the stages get their sources from."""

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from hpcbuild.lock.lockfile import Lock
from hpcbuild.model.manifest import EMBEDDED_LOCK
from hpcbuild.model.stages import (
    PINS_FILE,
    SOURCE_DIR,
    TOOLCHAIN_STAGE,
    Copy,
    CopyFromContext,
    Run,
    Stage,
    Step,
    Write,
    component_of,
    context_directory,
    required_stages,
    rewrite_steps,
    source_mount,
)
from hpcbuild.sources.kinds import handler_for, path_sources


def mount_context_sources(stages: Sequence[Stage], context_stages: Collection[str]) -> list[Stage]:
    """Copy the sources that the build context provides from a mount, and leave out the pins that `fetch` added."""
    with_pins = {stage.name for stage in stages if handler_for(stage.source).has_pins_file}

    def rewrite(step: Step) -> list[Step]:
        if not (isinstance(step, Copy) and step.stage in context_stages):
            return [step]
        mount = source_mount(step.stage)
        remove_pins = [f"rm -f {step.target}/{PINS_FILE}"] if step.stage in with_pins else []
        return [Run([f"mkdir -p {step.target}", f"cp -a {mount.target}/. {step.target}", *remove_pins], [mount])]

    return rewrite_steps(stages, rewrite)


def omit_fetch_steps(stages: Iterable[Stage], context_stages: Collection[str], target: str = "") -> list[Stage]:
    """Empty the fetch stages that named contexts replace, because BuildKit would still resolve their base images."""
    emptied = [replace(stage, parent=None, steps=[]) if stage.name in context_stages else stage for stage in stages]
    return required_stages(target or emptied[-1].name, emptied)


def embed_lock(stages: Sequence[Stage], resolved: Lock) -> list[Stage]:
    """Record in the image what its sources resolved to."""
    *earlier, final = stages
    *steps, config = final.steps
    return [*earlier, replace(final, steps=[*steps, Write(EMBEDDED_LOCK, resolved.text()), config])]


def write_inline_sources(stages: Sequence[Stage], limit: float = math.inf) -> list[Stage]:
    """Write the files of an Inline source directly into the stage that builds them, unless there are over `limit`."""
    inline = {s.name: s.steps for s in stages if handler_for(s.source).is_inline and len(s.steps) <= limit}

    def writes(stage: str, target: str) -> list[Step]:
        steps = (write for write in inline[stage] if isinstance(write, Write))
        return [replace(write, path=write.path.replace(SOURCE_DIR, target, 1)) for write in steps]

    def rewrite(step: Step) -> list[Step]:
        if isinstance(step, Run) and (mounts := [mount for mount in step.mounts if mount.stage in inline]):
            unmounted = replace(step, mounts=[mount for mount in step.mounts if mount not in mounts])
            return [*(write for mount in mounts for write in writes(mount.stage, mount.target)), unmounted]
        return writes(step.stage, step.target) if isinstance(step, Copy) and step.stage in inline else [step]

    return rewrite_steps((stage for stage in stages if stage.name not in inline), rewrite)


def copy_local_sources(stages: Sequence[Stage]) -> list[Stage]:
    """Copy a component's local source from the build context directly into the stage that builds it."""
    local = {name for name in path_sources(stages) if ".source" in name}

    def rewrite(step: Step) -> list[Step]:
        if isinstance(step, Copy) and step.stage in local:
            return [CopyFromContext(context_directory(step.stage), step.target)]
        if isinstance(step, Run) and (mounts := [mount for mount in step.mounts if mount.stage in local]):
            unmounted = replace(step, mounts=[mount for mount in step.mounts if mount not in mounts])
            return [*(CopyFromContext(context_directory(mount.stage), mount.target) for mount in mounts), unmounted]
        return [step]

    return rewrite_steps((stage for stage in stages if stage.name not in local), rewrite)


def merge_fetch_stages(stages: Sequence[Stage], limit: float) -> list[Stage]:
    """Fetch all the sources of a client in the stage that installs it, unless that would merge over `limit` stages."""
    clients = {stage.name for stage in stages if component_of(stage.name) == "base"} - {TOOLCHAIN_STAGE}
    roots: dict[str, str] = {}
    groups: dict[str, list[Stage]] = {}  # each client stage, and the client and fetch stages that descend from it
    for stage in stages:
        if stage.name in clients or stage.parent in clients:
            # A stage that reads other files stays separate, since they may come from a stage that uses the client.
            reads_files = stage.uses - {stage.parent} or any(isinstance(step, CopyFromContext) for step in stage.steps)
            roots[stage.name] = stage.name if reads_files else roots.get(stage.parent or "", stage.name)
            groups.setdefault(roots[stage.name], []).append(stage)
    roots = {name: root for name, root in roots.items() if len(groups[root]) <= limit}

    def redirect(step: Step) -> list[Step]:
        if isinstance(step, Copy):
            return [replace(step, stage=roots[step.stage]) if step.stage in roots else step]
        if isinstance(step, Run) and step.mounts:
            return [replace(step, mounts=[replace(m, stage=roots.get(m.stage, m.stage)) for m in step.mounts])]
        return [step]

    remaining = (stage for stage in stages if roots.get(stage.name, stage.name) == stage.name)
    merged = (_merge(groups[stage.name]) if stage.name in roots else stage for stage in remaining)
    return rewrite_steps((replace(s, parent=roots.get(s.parent or "", s.parent)) for s in merged), redirect)


def _merge(group: Sequence[Stage]) -> Stage:
    """Merge stages. The steps that use secrets become one, so that the secrets are mounted and set up only once."""
    steps = [step for stage in group for step in stage.steps]
    with_secrets = [step for step in steps if isinstance(step, Run) and step.secrets]
    if with_secrets and not any(isinstance(step, Run) and step.mounts for step in steps) and len(group) > 1:
        commands = [with_secrets[0].commands[0], *(line for step in with_secrets for line in step.commands[1:])]
        steps = [*(step for step in steps if step not in with_secrets), replace(with_secrets[0], commands=commands)]
    other_clients = [stage.name.partition(".")[2] for stage in group[1:] if not stage.source]
    return replace(group[0], comment=" and ".join([group[0].comment, *other_clients]), steps=steps)
