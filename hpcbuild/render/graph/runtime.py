"""Trims components to the files that are needed at run time, and collects the CUDA libraries that they load."""

from collections.abc import Sequence
from pathlib import PurePosixPath

from hpcbuild.cuda.toolkits import TOOLKIT_COMPONENT
from hpcbuild.model.build import WORK_DIR
from hpcbuild.model.stages import Copy, Mount, Run, Stage, Step
from hpcbuild.plan.model import Component, Plan
from hpcbuild.render.graph.layout import Layout
from hpcbuild.util.quoting import Shell, command

FILES_STAGE = "runtime.files"
_RUNTIME_DIR = f"{WORK_DIR}/runtime"
RUNTIME_SCRIPT = f"{_RUNTIME_DIR}/runtime.sh"

# The stages that trim the components, ending with FILES_STAGE, and the steps that copy them into the runtime stage.
TrimResult = tuple[list[Stage], list[Copy]]


def trim_in_separate_stages(
    layout: Layout, components: Sequence[Component], parent: str, extra_steps: Sequence[Step]
) -> TrimResult:
    """Trim each component in its own stage, so that the others stay cached when one changes.

    Prefixes are mounted here, and copied only into the runtime stage. A second `COPY --link` of the same files would
    have the same cache key as its own ancestor, and BuildKit would then export an incomplete registry cache.
    """
    stages = {
        c.name: Stage(f"{c.name}.runtime", f"{c.name}, less all that only a build needs.", [Run(commands)], c.name)
        for c in components
        if (commands := _trim_commands(layout, c))
    }
    copies = {
        c.name: layout.copies([c], stages[c.name].name if c.name in stages else None)[0]
        for c in layout.built_components
    }
    bind_mounts = [Mount(c.stage, c.source, c.source if c.merge else c.target) for c in copies.values()]
    merged = [copy for copy in copies.values() if copy.merge]
    steps = [*merged, *layout.file_conflict_check(), *_collect_libraries(layout, components), *extra_steps]
    files_stage = Stage(FILES_STAGE, "The libraries that they load.", steps, parent, bind_mounts=bind_mounts)
    return [*stages.values(), files_stage], [copies[c.name] for c in components]


def trim_in_one_stage(layout: Layout, components: Sequence[Component], extra_steps: Sequence[Step]) -> TrimResult:
    """Trim all components in one stage. Singularity has no layer cache, and copies the base image for each stage."""
    steps: list[Step] = [
        Copy(c.name, layout.output_directory(c), layout.output_directory(c))
        for c in components
        if c.name in layout.with_shared_prefix
    ]
    steps += [Run(commands) for c in components if (commands := _trim_commands(layout, c))]
    steps += [*_collect_libraries(layout, components), *extra_steps]
    files_stage = Stage(FILES_STAGE, "The same, less all that only a build needs.", steps, "devel")
    return [files_stage], layout.copies(components, FILES_STAGE)


def _trim_commands(layout: Layout, component: Component) -> list[str]:
    directory = layout.output_directory(component)
    trim = command(Shell(f"sh {RUNTIME_SCRIPT} trim {directory}"), *component.devel_only)
    return [trim] * component.trim + [f"sh {RUNTIME_SCRIPT} strip {directory}"] * component.strip


def _collect_libraries(layout: Layout, components: Sequence[Component]) -> list[Run]:
    """Return the step that collects the libraries that the components link or load from build-only components.

    Of the CUDA toolkit and similar components, only these libraries are copied into the runtime stage.
    """
    all_components = layout.plan.components
    if TOOLKIT_COMPONENT not in all_components:
        return []
    providers = [c for c in all_components.values() if not c.runtime and "LD_LIBRARY_PATH" in c.paths]
    directories = dict.fromkeys(directory for c in providers for directory in c.paths["LD_LIBRARY_PATH"])
    loaded = dict.fromkeys(glob for c in all_components.values() for glob in c.loads)
    globs = dict.fromkeys(str(PurePosixPath(directory, glob)) for glob in loaded for directory in directories)
    outputs = map(layout.output_directory, components)
    return [Run([command(Shell(f"sh {RUNTIME_SCRIPT} gather"), " ".join(directories), " ".join(globs), *outputs)])]


def install_cuda_libraries(plan: Plan) -> list[Run]:
    """Return the step that installs the collected libraries that the runtime base image does not have."""
    if TOOLKIT_COMPONENT not in plan.components:
        return []
    mount = Mount(FILES_STAGE, _RUNTIME_DIR, _RUNTIME_DIR)
    return [Run([f"sh {RUNTIME_SCRIPT} supply {plan.components[TOOLKIT_COMPONENT].prefix}/lib64"], [mount])]
