from typing import TYPE_CHECKING, Any

from hpcbuild.cli import options as o
from hpcbuild.cli.arguments import find_project, select
from hpcbuild.cli.output import print_json, print_table, wrap
from hpcbuild.cli.reporter import ConsoleReporter
from hpcbuild.model.manifest import Manifest
from hpcbuild.plan.model import Component, Plan
from hpcbuild.util.units import format_size

if TYPE_CHECKING:
    from hpcbuild.checks.sizes import Sizes


def main(
    image: o.ImageOrReference,
    sm: o.Sm = None,
    on: o.On = None,
    overrides: o.Set = None,
    base: o.Base = None,
    platform: o.Platform = None,
    engine: o.Engine = None,
    as_json: o.Json = False,
) -> None:
    """Show an image's components in build order, and which compile device code. For a built image, show their sizes.

    Example: hpcbuild show mpi-cuda --sm V100,A100
    """
    selection = select(image, sm, on, overrides, base, platform)
    if selection.is_built_image():
        from hpcbuild.workflows.built_image import measure_image  # slow to import, and an image file needs no engine

        (_print_sizes_json if as_json else _print_sizes)(*measure_image(image, engine))
    else:
        (_print_plan_json if as_json else _print_plan)(selection.plan(find_project(), ConsoleReporter()))


def _print_plan_json(plan: Plan) -> None:
    print_json(
        name=plan.name,
        platform=plan.table.platform,
        base={"image": plan.base.image, "runtime": plan.base.runtime, "distro": plan.base.distro.name},
        cuda=plan.cuda,
        sm=[*map(str, plan.sm)],
        components=[*map(_component_json, plan.components.values())],
        checks=[{"name": check.name, "gpu": check.gpu} for check in plan.checks],
    )


def _component_json(component: Component) -> dict[str, Any]:
    return {
        "name": component.name,
        "version": component.version,
        "source": str(component.source or ""),
        "prefix": component.prefix,
        "needs": [*component.needs],
        "device_code": component.device_code,
        "options": dict(component.spec.options),
    }


def _print_plan(plan: Plan) -> None:
    caveat = " (rendered only)" if plan.table.platform != "linux/amd64" else ""
    print(f"{plan.name}: {plan.base.image} ({plan.base.distro.name}), {plan.table.platform}{caveat}")
    print(f"CUDA {plan.cuda or 'none'}, SM {plan.sm or 'none'}")
    for number, component in enumerate(plan.components.values(), 1):
        head, *details = _component_lines(plan, component)
        branch, stem = ("└─", "  ") if number == len(plan.components) else ("├─", "│ ")
        print(f"{branch} {head}", *(f"{stem}   " + wrap(line, f"{stem}     ") for line in details), sep="\n")


def _component_lines(plan: Plan, component: Component) -> list[str]:
    options = [f"{key}={str(v).lower() if isinstance(v, bool) else v}" for key, v in component.spec.options.items()]
    lines = [
        f"{component} in {component.prefix}" + (f", device code for SM {plan.sm}" if component.device_code else ""),
        f"from {component.source}" if component.source else "",
        f"needs {', '.join(component.needs)}" if component.needs else "",
        f"with {', '.join(options)}" if options else "",
    ]
    return [line for line in lines if line]


def _print_sizes_json(manifest: Manifest, sizes: "Sizes") -> None:
    components = [
        {"name": c.name, "version": c.version, "prefix": c.prefix, "device_code": c.device_code}
        | {"bytes": sizes.components[c.name]}
        for c in manifest.components
    ]
    facts = {"name": manifest.name, "stage": manifest.stage, "cuda": manifest.cuda, "sm": manifest.sm}
    print_json(**facts, bytes=sizes.total, components=components)


def _print_sizes(manifest: Manifest, sizes: "Sizes") -> None:
    def row(name: str, version: str, size: int | None) -> list[str]:
        if not size:
            return [name, version, "", "in the base image" if size is None else "not in this stage"]
        return [name, version, f"{format_size(size):>7}", "█" * round(40 * size / sizes.total)]

    print(f"{manifest.name} ({manifest.stage}): CUDA {manifest.cuda or 'none'}, SM {','.join(manifest.sm) or 'none'}")
    largest_first = sorted(manifest.components, key=lambda c: -(sizes.components[c.name] or 0))
    rows = [row(c.name, c.version, sizes.components[c.name]) for c in largest_first]
    rows += [row("base and packages", "", sizes.rest), ["total", "", f"{format_size(sizes.total):>7}", ""]]
    print_table(["COMPONENT", "VERSION", "SIZE", ""], rows)
