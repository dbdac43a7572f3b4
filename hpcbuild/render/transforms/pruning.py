"""Makes the final stage copy pruned files, so that no layer of the image has the originals.

Pruning comes last, in stages of its own. Components are therefore built against the original files, and are not rebuilt
when the SM list or `prune-sm` changes.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from hpcbuild import pruner
from hpcbuild.config.build_systems import PIP
from hpcbuild.cuda.toolkits import TOOLKIT_COMPONENT
from hpcbuild.model.build import WHEELS, WORK_DIR
from hpcbuild.model.manifest import METADATA_DIR
from hpcbuild.model.stages import TOOLCHAIN_STAGE, Copy, Mount, Run, Stage, Step, Write
from hpcbuild.plan.model import Plan
from hpcbuild.plan.pruning import KEY, Scope, scope_of, unconfirmed_names, unmatched_message, validate_names
from hpcbuild.pruner.marker import NOTICE
from hpcbuild.render.graph.layout import Layout
from hpcbuild.render.graph.packages import install, pruner_packages
from hpcbuild.render.graph.python import layer_directory
from hpcbuild.render.graph.runtime import install_cuda_libraries
from hpcbuild.render.graph.scripts import script
from hpcbuild.sources.kinds.python_packages import split_into_layers
from hpcbuild.util.quoting import command, quote

# The pruner's report. It goes into the image, because a stage that comes from a cache prints nothing.
RECORD = f"{METADATA_DIR}/pruning"
_SCRIPT = "prune-directory"
_INPUT_DIR, _OUTPUT_DIR, _RECORDS_DIR = (f"{WORK_DIR}/{name}" for name in ("unpruned", "pruned", "records"))
_LIBRARIES = "libraries.collected"  # no component has a dot in its name


def prune_final_stage(stages: Sequence[Stage], layout: Layout) -> list[Stage]:
    plan = layout.plan
    if not plan.pruning:
        return [*stages]
    validate_names(plan)
    *earlier, final = stages
    tool, scopes = _pruner_stage(f"{final.name}.pruner", plan), _scopes_by_directory(layout)
    pruned: dict[str, list[Step]] = {}  # by the name of the stage
    records: list[Mount] = []

    def add(name: str, run: Run) -> str:
        # Singularity caches no stage, and would install the toolchain again for each.
        stage = f"{final.name}.pruned" + (f".{name}" if layout.format == "docker" else "")
        pruned.setdefault(stage, []).append(run)
        records.append(Mount(stage, f"{_RECORDS_DIR}/{name}", f"{_RECORDS_DIR}/{name}"))
        return stage

    def redirect(step: Step) -> Step:
        if isinstance(step, Copy) and step.source in scopes:
            name, scope = scopes[step.source]
            return replace(step, stage=add(name, _prune_copy(plan, name, step, scope)), source=_output(name))
        if isinstance(step, Run) and step in install_cuda_libraries(plan) and (run := _prune_libraries(layout, step)):
            return replace(step, mounts=[Mount(add(_LIBRARIES, run), _output(_LIBRARIES), step.mounts[0].target)])
        return step

    *steps, config = map(redirect, final.steps)
    if not pruned:  # the names select only components that are not in this stage
        return [*stages]
    comment = f"Prune to SM {plan.sm}\n{NOTICE}"
    added = [Stage(name, comment, runs, tool.name) for name, runs in pruned.items()]
    return [*earlier, tool, *added, replace(final, steps=[*steps, _write_record(plan, records), config])]


def _pruner_stage(name: str, plan: Plan) -> Stage:
    modules = sorted(Path(pruner.__file__).parent.glob("*.py"))
    writes = [Write(f"{WORK_DIR}/pruner/{path.name}", path.read_text(encoding="utf-8")) for path in modules]
    steps: list[Step] = [*install(plan.base.distro, pruner_packages(plan)), *writes, script(_SCRIPT)]
    return Stage(name, "The pruner, which removes the code for other GPUs from linked files", steps, TOOLCHAIN_STAGE)


def _scopes_by_directory(layout: Layout) -> dict[str, tuple[str, Scope]]:
    """Return a name and a scope for each directory that a final stage may copy, if it has something to prune."""
    plan = layout.plan
    scopes = {layout.output_directory(c): (c.name, scope_of(plan, c)) for c in layout.built_components}
    if source := plan.python_packages.get(f"{PIP}.{WHEELS}"):
        for layer, packages in split_into_layers(source).items():
            scope = scope_of(plan, plan.components[PIP]).limited_to(pin.name for pin in packages.pins or ())
            scopes[layer_directory(PIP, layer)] = f"{PIP}.{layer}".rstrip("."), scope
    return {directory: (name, scope) for directory, (name, scope) in scopes.items() if scope}


def _output(name: str) -> str:
    return f"{_OUTPUT_DIR}/{name}"


def _copy_command(name: str) -> str:
    return f"mkdir -p {_OUTPUT_DIR} && cp -aT {_INPUT_DIR} {_output(name)}"


def _prune_command(plan: Plan, name: str, directory: str, target: str, packages: Sequence[str] = ()) -> str:
    return command(f"{WORK_DIR}/{_SCRIPT}", str(plan.sm), directory, target, f"{_RECORDS_DIR}/{name}", *packages)


def _prune_copy(plan: Plan, name: str, copy: Copy, scope: Scope) -> Run:
    """Copy and prune in one step, so that the engine's cache gets no second copy of the originals."""
    commands = [_copy_command(name), _prune_command(plan, name, _output(name), copy.target, scope.packages)]
    return Run(commands, [Mount(copy.stage, copy.source, _INPUT_DIR)])


def _prune_libraries(layout: Layout, install_step: Run) -> Run | None:
    """Of the libraries that the runtime stage collects from build-only components, prune those of the named ones."""
    plan, output, named = layout.plan, _output(_LIBRARIES), f"{WORK_DIR}/named"
    owners = [c for c in layout.built_components if not c.runtime and scope_of(plan, c).is_whole]
    if not (owners := [c for c in owners if "LD_LIBRARY_PATH" in c.paths]):
        return None
    mounts = [Mount(c.name, layout.output_directory(c), f"{_INPUT_DIR}.{c.name}") for c in owners]
    is_named = f'[ -n "$(find {_INPUT_DIR}.* -type f -name "${{file##*/}}")" ]'
    commands = [
        _copy_command(_LIBRARIES),
        f'mkdir {named} && for file in {output}/*; do \\\nif {is_named}; then mv "$file" {named} || exit; fi; done',
        _prune_command(plan, _LIBRARIES, named, f"{plan.components[TOOLKIT_COMPONENT].prefix}/lib64"),
        f"cp -al {named}/. {output} && rm -r {named}",
    ]
    return Run(commands, [replace(install_step.mounts[0], target=_INPUT_DIR), *mounts])


def _write_record(plan: Plan, records: Sequence[Mount]) -> Run:
    """Also check the names that the plan could not, because it does not know every package."""
    commands = [f"cat {_RECORDS_DIR}/*/files >{RECORD}"]
    for name in unconfirmed_names(plan):
        pattern, error = name.replace("*", ".*").replace("?", "."), f"hpcbuild: error: {KEY}: {unmatched_message(name)}"
        commands.append(
            f"if ! grep -qx -- {quote(pattern)} {_RECORDS_DIR}/*/packages; then \\\n"
            f"echo {quote(f'{error}. Correct the name')} && exit 1; fi"
        )
    return Run(commands, records)
