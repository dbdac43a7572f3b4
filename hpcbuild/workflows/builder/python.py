"""Resolves an image's Python packages in the engine, unless a lock file or bundle pins them."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from hpcbuild.lock.lockfile import LockedFile, LockedSource
from hpcbuild.model.sources import Pin
from hpcbuild.plan import pins
from hpcbuild.plan.model import Plan
from hpcbuild.render.graph.python_resolver import RESOLVE_STAGE
from hpcbuild.workflows.builder.image_build import ImageBuild
from hpcbuild.workflows.builder.inputs import BuildInputs

_LARGE_WHEEL_BYTES = 10_000_000
_MAX_WHEEL_LAYERS = 20  # an image can have 125 layers, and vendors' base images use more than half of them


def with_python_pins(build: ImageBuild, inputs: BuildInputs) -> ImageBuild:
    plan = build.plan
    return build.with_plan(resolve_python(plan, inputs)) if plan and plan.needs_resolution else build


def resolve_python(plan: Plan, inputs: BuildInputs, *, refresh: bool = False) -> Plan:
    """Return the plan with its Python packages pinned. The result is cached, like any source that is not locked."""
    if not (plan.python and plan.needs_resolution):
        return plan
    build = ImageBuild.from_plan(plan, inputs.engine.format)
    inputs.fetch_bases(build)
    stage = next(stage for stage in build.rendering.stages if stage.name == RESOLVE_STAGE)
    tree = inputs.fetch_sources(build, [stage], refresh=refresh)[RESOLVE_STAGE]
    resolved = json.loads((tree / "source/pins.json").read_bytes())
    entries = {}
    for component, key in plan.python.targets.items():
        files = resolved[component]
        layers = {} if component in plan.python.projects else _layers(files, plan.python.locked.get(component, ()))
        entries[f"{component}.{key}"] = LockedSource(
            asks=plan.python_packages[f"{component}.{key}"].request,
            files=[_locked_file(file, layers) for file in files],
        )
    pinned = pins.apply_pins(plan, pins.empty_lock(plan).model_copy(update={"sources": entries}))
    return replace(plan, components=pinned.components)


def _layers(files: Sequence[Mapping[str, Any]], locked: Sequence[Pin]) -> dict[str, int]:
    """Give a layer to each large wheel, largest first, and to each package that has to be built.

    Layers are installed in order, so new ones follow those of the lock file.
    """
    packages = sorted((file for file in files if "builds" not in file), key=lambda file: (-file["size"], file["name"]))
    sdists = [file["name"] for file in packages if not file["file"].endswith(".whl")]
    large = [file["name"] for file in packages if file["size"] >= _LARGE_WHEEL_BYTES and file["name"] not in sdists]
    names = [*large[:_MAX_WHEEL_LAYERS], *sdists]
    layers = {pin.name: pin.layer for pin in locked if pin.layer and not pin.builds and pin.name in names}
    new = [name for name in names if name not in layers]
    return layers | {name: number for number, name in enumerate(new, max(layers.values(), default=0) + 1)}


def _locked_file(file: Mapping[str, Any], layers: Mapping[str, int]) -> LockedFile:
    fields = {key: file[key] for key in ("name", "version", "file", "sha256", "builds") if key in file}
    return LockedFile(**fields, layer=layers.get(file.get("builds") or file["name"], 0))
