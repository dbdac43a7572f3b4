"""Creates the steps that install the image's Python packages."""

from collections.abc import Iterator

from hpcbuild.model.build import INSTALL_WHEELS, WORK_DIR
from hpcbuild.model.stages import TOOLCHAIN_STAGE, Run, Step
from hpcbuild.plan.model import Component, Plan
from hpcbuild.plan.python import UV
from hpcbuild.render.graph.layout import Layout
from hpcbuild.render.graph.python_resolver import add_resolver
from hpcbuild.render.graph.scripts import script
from hpcbuild.sources.kinds.python_packages import split_into_layers
from hpcbuild.util.quoting import command


def add_python_stages(layout: Layout) -> None:
    """Add the stages that the components with Python packages share."""
    if not (environment := layout.plan.python):
        return
    if layout.plan.needs_resolution:
        add_resolver(layout, environment)
    if layout.is_standalone:  # download the installer only once
        first, *others = environment.targets
        mount = layout.mount(f"{first}.source.{UV}", layout.plan.components[first].extra_sources[UV])
        for name in others:
            layout.redirect(f"{name}.source.{UV}", mount)


def install_script(layout: Layout, stage: str) -> list[Step]:
    """A standalone file has the script once. In a build, it must not invalidate the stages that do not use it."""
    targets = layout.plan.python.targets if layout.plan.python else {}
    is_here = targets and (stage == TOOLCHAIN_STAGE if layout.is_standalone else stage in targets)
    return [script("install-wheels")] if is_here else []


def layer_directory(component: str, layer: str) -> str:
    return f"{WORK_DIR}/out/{component}.layer.{layer}".rstrip(".")


def installed_source(plan: Plan, component: Component) -> str | None:
    """Return the name of the extra source whose packages are installed in the component's prefix."""
    environment = plan.python
    if not environment or component.name in environment.projects:
        return None
    return environment.targets.get(component.name)


def install_steps(layout: Layout, component: Component, key: str) -> Iterator[Run]:
    """Yield one step for each layer. With several, each also leaves its files in a directory of its own."""
    source = layout.plan.python_packages[f"{component.name}.{key}"]
    layers = {"": source} if layout.is_standalone or source.pins is None else split_into_layers(source)
    for layer, packages in layers.items():
        mount = layout.mount(f"{component.name}.source.{key}.{layer}".rstrip("."), packages)
        directory = layer_directory(component.name, layer) if len(layers) > 1 else component.prefix
        commands = [command(INSTALL_WHEELS, f"{WORK_DIR}/src/{component.name}.{UV}", directory, mount.target)]
        commands += [f"cp -alf {directory}/. {component.prefix}"] if len(layers) > 1 else []
        yield Run(commands, [mount])
