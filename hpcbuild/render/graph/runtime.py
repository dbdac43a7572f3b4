"""Cuts components down to what running needs, and finds the CUDA libraries that they load."""

from collections.abc import Sequence
from pathlib import PurePosixPath

from hpcbuild.cuda.toolkits import TOOLKIT
from hpcbuild.model.build import WORK_DIR
from hpcbuild.model.stages import Copy, Mount, Run, Stage, Step
from hpcbuild.plan.model import Component, Plan
from hpcbuild.render.graph.layout import Layout
from hpcbuild.util.quoting import Shell, command

FILES = "runtime.files"
_DIRECTORY = f"{WORK_DIR}/runtime"
TOOL = f"{_DIRECTORY}/runtime.sh"

Cut = tuple[list[Stage], list[Copy]]  # the last stage is FILES; the copies fill the runtime stage


def cut_apart(layout: Layout, kept: Sequence[Component], parent: str, more: Sequence[Step]) -> Cut:
    """A stage for each, so that a change to one leaves the others in the cache.

    Prefixes are mounted here, and copied only into the runtime stage. A second `COPY --link` of the same files would
    have the same cache key as its own ancestor, and BuildKit would then export an incomplete registry cache.
    """
    stages = {
        c.name: Stage(f"{c.name}.runtime", f"{c.name}, less all that only a build needs.", [Run(commands)], c.name)
        for c in kept
        if (commands := _cutting(layout, c))
    }
    copies = {c.name: layout.copies([c], stages[c.name].name if c.name in stages else None)[0] for c in layout.built}
    bind_mounts = [Mount(c.stage, c.source, c.source if c.merge else c.target) for c in copies.values()]
    merged = [copy for copy in copies.values() if copy.merge]
    steps = [*merged, *layout.refusing_clashes(), *_gathering(layout, kept), *more]
    files = Stage(FILES, "The libraries that they load.", steps, parent, bind_mounts=bind_mounts)
    return [*stages.values(), files], [copies[c.name] for c in kept]


def cut_together(layout: Layout, kept: Sequence[Component], more: Sequence[Step]) -> Cut:
    """For a format that has no cache, and pays for each stage with a copy of the base."""
    steps: list[Step] = [Copy(c.name, layout.output(c), layout.output(c)) for c in kept if c.name in layout.sharing]
    steps += [Run(commands) for c in kept if (commands := _cutting(layout, c))]
    steps += [*_gathering(layout, kept), *more]
    return [Stage(FILES, "The same, less all that only a build needs.", steps, "devel")], layout.copies(kept, FILES)


def _cutting(layout: Layout, component: Component) -> list[str]:
    trim = command(Shell(f"sh {TOOL} trim {layout.output(component)}"), *component.devel_only)
    return [trim] * component.trim + [f"sh {TOOL} strip {layout.output(component)}"] * component.strip


def _gathering(layout: Layout, kept: Sequence[Component]) -> list[Run]:
    """The toolkit, and libraries like it, come into the runtime stage only as far as they are used."""
    components = layout.plan.components
    if TOOLKIT not in components:
        return []
    suppliers = [c for c in components.values() if not c.runtime and "LD_LIBRARY_PATH" in c.paths]
    directories = dict.fromkeys(directory for c in suppliers for directory in c.paths["LD_LIBRARY_PATH"])
    loaded = dict.fromkeys(glob for c in components.values() for glob in c.loads)
    globs = dict.fromkeys(str(PurePosixPath(directory, glob)) for glob in loaded for directory in directories)
    return [
        Run([command(Shell(f"sh {TOOL} gather"), " ".join(directories), " ".join(globs), *map(layout.output, kept))])
    ]


def supply_libraries(plan: Plan) -> list[Run]:
    if TOOLKIT not in plan.components:
        return []
    return [Run([f"sh {TOOL} supply {plan.components[TOOLKIT].prefix}/lib64"], [Mount(FILES, _DIRECTORY, _DIRECTORY)])]
