"""Rearranges the stages so that a change rebuilds, stores and pushes as few layers as possible."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

from hpcbuild.config.build_systems import PIP
from hpcbuild.model.build import WHEELS
from hpcbuild.model.stages import Copy, Mount, Run, Stage, Step, component_of, rewrite_steps
from hpcbuild.render.graph.components import setup_stage
from hpcbuild.render.graph.layout import Layout
from hpcbuild.render.graph.python import layer_directory
from hpcbuild.render.graph.runtime import FILES_STAGE, library_steps, trim_commands
from hpcbuild.sources.kinds import handler_for
from hpcbuild.sources.kinds.python_packages import split_into_layers


def mount_dependencies(stages: Sequence[Stage]) -> list[Stage]:
    """Mount a component's dependencies in its build stage, instead of copying them into its setup stage.

    The setup stage then does not wait for them, and Docker's default image store does not keep a copy for each stage.
    """
    result, mounts = [], {}
    for stage in stages:
        if stage.name == setup_stage(name := component_of(stage.name)):
            copies = dict.fromkeys(step for step in stage.steps if isinstance(step, Copy) and not step.merge)
            mounts[name] = [Mount(copy.stage, copy.source, copy.target) for copy in copies]
            stage = replace(stage, steps=[s for s in stage.steps if not (isinstance(s, Copy) and s in copies)])
        result.append(replace(stage, bind_mounts=mounts[stage.name]) if stage.name in mounts else stage)
    return result


def trim_in_separate_stages(stages: Sequence[Stage], layout: Layout) -> list[Stage]:
    """Trim each component in its own stage, so that the others stay cached when one changes.

    Prefixes are mounted here, and copied only into the runtime stage. A second `COPY --link` of the same files would
    have the same cache key as its own ancestor, and BuildKit would then export an incomplete registry cache.
    """
    *earlier, runtime = (stage for stage in stages if stage.name != FILES_STAGE)
    if runtime.name != "runtime":
        return [*stages]
    trimmed = {
        c.name: Stage(
            f"{c.name}.runtime", f"{c.name}, without the files that only a build needs", [Run(commands)], c.name
        )
        for c in layout.runtime_components
        if (commands := trim_commands(layout, [c]))
    }
    copies = {
        copy.source: copy
        for c in layout.built_components
        for copy in layout.copies([c], trimmed[c.name].name if c.name in trimmed else None)
    }
    files = Stage(
        FILES_STAGE,
        "Collect the libraries that the components load",
        [
            *(copy for copy in copies.values() if copy.merge),
            *layout.file_conflict_check(),
            *library_steps(layout, trims=False),
        ],
        setup_stage("devel"),
        bind_mounts=[Mount(c.stage, c.source, c.source if c.merge else c.target) for c in copies.values()],
    )
    runtime_steps = [copies.get(step.source, step) if isinstance(step, Copy) else step for step in runtime.steps]
    return [*earlier, *trimmed.values(), files, replace(runtime, steps=runtime_steps)]


def copy_python_layers(stages: Sequence[Stage], layout: Layout) -> list[Stage]:
    """Give each large Python package a layer of the image, which stays the same when other requirements change.

    Each is copied from a stage that ends with it, so that the engine does not have to hash its files again.
    """
    source = layout.plan.python_packages.get(f"{PIP}.{WHEELS}")
    layers = [*split_into_layers(source)] if source else []
    if len(layers) < 2 or PIP in layout.with_shared_prefix:
        return [*stages]
    whole = next(stage for stage in stages if stage.name == PIP)
    prefix = layout.plan.components[PIP].prefix
    chain: list[Stage] = []
    for layer, step in zip(layers, whole.steps, strict=True):
        name, comment = (f"{PIP}.layer.{layer}", f"Install {layer}") if layer else (PIP, whole.comment)
        parent = chain[-1].name if chain else whole.parent
        chain.append(replace(whole, name=name, comment=comment, steps=[step], parent=parent))
    copies: list[Step] = [
        Copy(s.name, layer_directory(PIP, layer), prefix) for s, layer in zip(chain, layers, strict=True)
    ]
    *earlier, final = (each for stage in stages for each in (chain if stage is whole else [stage]))
    if (whole_copy := Copy(PIP, prefix, prefix)) not in final.steps:
        return [*earlier, final]
    # Docker's classic image store repeats every layer after a changed one, so only local code follows the shared layer.
    steps, start = [*final.steps], final.steps.index(whole_copy)
    local = {c.prefix for c in layout.built_components if handler_for(c.source).local_files}
    between = [*takewhile(lambda step: isinstance(step, Copy) and step.target not in local, steps[start + 1 :])]
    steps[start : start + 1 + len(between)] = [*copies[:-1], *between, copies[-1]]
    return [*earlier, replace(final, steps=steps)]


def link_copies(stages: Sequence[Stage]) -> list[Stage]:
    """Use COPY --link where possible, which keeps a layer cached when the layers below it change."""
    return rewrite_steps(stages, lambda step: [replace(step, link=not step.merge) if isinstance(step, Copy) else step])
