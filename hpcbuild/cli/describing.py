"""list, show, schema and render: they need no engine and no network, but to show a built image."""

from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hpcbuild.cli import options as o
from hpcbuild.cli.output import print_json, print_status, print_table, print_warnings, wrap, write_document
from hpcbuild.cli.proving import show_built
from hpcbuild.util.errors import ConfigError, ErrorCollector, HpcbuildError

if TYPE_CHECKING:
    from hpcbuild.config.project import Project
    from hpcbuild.plan.model import Component, Plan
    from hpcbuild.render.rendering import Rendering

_LEGEND = (
    "built: from its real sources; rehearsed: with stand-in sources; rendered: only as text.\n"
    "These hold for linux/amd64; linux/arm64 is rendered only. No shipped image has run on a GPU."
)


class Format(StrEnum):
    docker = "docker"
    singularity = "singularity"
    bake = "bake"


def list_all(as_json: o.Json = False) -> None:
    """List the images and components that this project can use.

    Example: hpcbuild list
    """
    project = o.find_project()
    images = [_image_row(project, name) for name in project.images()]
    components = [_recipe_row(project, name) for name in project.recipes()]
    if as_json:
        print_json(images=images, components=components)
        return
    print_table(["IMAGE", "STATUS", "DESCRIPTION"], [[i["name"], i["status"] or "", i["description"]] for i in images])
    print(f"\n{wrap(_LEGEND)}\n")
    print_table(["COMPONENT", "VERSION", "SUMMARY"], [[c["name"], c["version"], c["summary"]] for c in components])


def _image_row(project: "Project", name: str) -> dict[str, Any]:
    from hpcbuild.config.extends import load_image

    try:
        image = load_image(project, name)
        ErrorCollector(image.errors).raise_any()
    except HpcbuildError as error:
        return {"name": name, "status": "broken", "description": error.message}
    return {"name": name, "status": image.table.status, "description": image.table.description}


def _recipe_row(project: "Project", name: str) -> dict[str, Any]:
    try:
        recipe = project.recipe(name)
    except HpcbuildError as error:
        return {"name": name, "version": "broken", "summary": error.message, "options": {}}
    options = {key: {"default": option.default, "help": option.help} for key, option in recipe.options.items()}
    return {"name": name, "version": recipe.version, "summary": recipe.summary, "options": options}


def show(
    image: o.ImageOrReference,
    sm: o.Sm = None,
    on: o.On = None,
    overrides: o.Set = None,
    base: o.Base = None,
    platform: o.Platform = None,
    engine: o.EngineOption = None,
    as_json: o.Json = False,
) -> None:
    """Show an image's components in build order, and which compile device code; for a built one, their sizes.

    Example: hpcbuild show mpi-cuda --sm V100,A100
    """
    overrides = o.with_machines(overrides, on)
    selection = o.Selection(image, o.only_one(sm), overrides, base, platform)
    if selection.names_a_built_image():
        show_built(image, engine, as_json)
        return
    plan = selection.plan(o.find_project())
    if as_json:
        print_json(
            name=plan.name,
            platform=plan.table.platform,
            base={"image": plan.base.image, "runtime": plan.base.runtime, "distro": plan.base.distro.name},
            cuda=plan.cuda,
            sm=[*map(str, plan.sm)],
            components=[*map(_component_json, plan.components.values())],
            checks=[{"name": check.name, "gpu": check.gpu} for check in plan.checks],
        )
        return
    rendered_only = " (rendered only)" if plan.table.platform != "linux/amd64" else ""
    print(f"{plan.name}: {plan.base.image} ({plan.base.distro.name}), {plan.table.platform}{rendered_only}")
    print(f"CUDA {plan.cuda or 'none'}, SM {plan.sm or 'none'}")
    for number, component in enumerate(plan.components.values(), 1):
        head, *details = _component_lines(plan, component)
        branch, stem = ("└─", "  ") if number == len(plan.components) else ("├─", "│ ")
        print(f"{branch} {head}", *(f"{stem}   " + wrap(line, f"{stem}     ") for line in details), sep="\n")


def _component_json(component: "Component") -> dict[str, Any]:
    return {
        "name": component.name,
        "version": component.version,
        "source": str(component.source or ""),
        "prefix": component.prefix,
        "needs": [*component.needs],
        "device_code": component.device_code,
        "options": dict(component.spec.options),
    }


def _component_lines(plan: "Plan", component: "Component") -> list[str]:
    options = [f"{key}={str(v).lower() if isinstance(v, bool) else v}" for key, v in component.spec.options.items()]
    lines = [
        f"{component} in {component.prefix}" + (f", device code for SM {plan.sm}" if component.device_code else ""),
        f"from {component.source}" if component.source else "",
        f"needs {', '.join(component.needs)}" if component.needs else "",
        f"with {', '.join(options)}" if options else "",
    ]
    return [line for line in lines if line]


class Kind(StrEnum):
    image = "image"
    settings = "settings"


def schema(kind: Annotated[Kind, typer.Argument(help="Of which file.")] = Kind.image, output: o.Output = None) -> None:
    """Print the JSON Schema of image files or of settings, by which an editor completes and checks them.

    Example: hpcbuild schema -o image.schema.json
    """
    from hpcbuild.config.schemas import json_schema

    write_document(json_schema(o.find_project(), kind), output)


def render(
    image: o.Image,
    format: Annotated[Format, typer.Option("--format", help="What to write.")] = Format.docker,
    sm: o.Sm = None,
    stage: o.Stage = o.FinalStage.runtime,
    on: o.On = None,
    overrides: o.Set = None,
    base: o.Base = None,
    platform: o.Platform = None,
    userargs: o.Userarg = None,
    output: o.Output = None,
    context: Annotated[
        Path | None, typer.Option("--context", help="Write a new folder that builds without hpcbuild.")
    ] = None,
) -> None:
    """Print a Dockerfile, a Singularity definition, or a file for `docker buildx bake`.

    Example: hpcbuild render hugectr-2.3 --sm 70,80 -o Dockerfile
    """
    if output and context:
        raise ConfigError("-o and --context both say where to write", "Give one of them.")
    overrides = o.with_machines(overrides, on)
    selection = o.Selection(image, None, overrides, base, platform, userargs)
    if format == Format.bake:
        rendering, bake = _for_bake([replace(selection, sm=each) for each in sm or ()] or [selection], stage)
    else:
        rendering, bake = _rendering(replace(selection, sm=o.only_one(sm)), format, stage), {}
    if context:
        from hpcbuild.workflows.context import write_context

        beside = Path(image).resolve().parent if selection.is_hpccm_recipe else None
        write_context(rendering, context, beside, bake, lambda message: print_status("warning:", message))
        return
    if rendering.needs_context:
        print_status("warning:", "the text copies local files from a build context, which --context DIR writes")
    write_document(next(iter(bake.values()), rendering.text), output)


def _rendering(selection: o.Selection, format: str, stage: str) -> "Rendering":
    from hpcbuild.render.rendering import render as render_plan

    if not selection.is_hpccm_recipe:
        return render_plan(selection.plan(o.find_project()), format, stage)
    foreign = selection.recipe(stage).render(format)
    print_warnings(foreign.warnings)
    return foreign.rendering


def _for_bake(selections: list[o.Selection], stage: str) -> tuple["Rendering", dict[str, str]]:
    """One of the renderings, since all take the same local sources; and the bake file, by its name."""
    from hpcbuild.render import bake
    from hpcbuild.render.rendering import render as render_plan
    from hpcbuild.workflows.builder.export import OutputOptions
    from hpcbuild.workflows.builder.image_build import ImageBuild
    from hpcbuild.workflows.builder.tags import HASH

    project, images = o.find_project(), {}
    for plan in (selection.plan(project) for selection in selections):
        [tag] = OutputOptions(project).tags_of(ImageBuild.from_plan(plan, "docker", stage))
        if HASH in tag:
            raise ConfigError(f"the tag has {HASH}, which only `hpcbuild build` knows", "Take it out of the settings.")
        images[tag] = render_plan(plan, "docker", stage)
    return images[tag], {bake.FILE_NAME: bake.bake_file(images, plan.table.platform)}
