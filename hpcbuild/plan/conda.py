"""Joins the conda sources of a group, so that one solve serves them all and the image has each package once."""

from collections.abc import Mapping
from dataclasses import replace

from hpcbuild.config.extends import Image
from hpcbuild.model.recipe import Packages, evaluate
from hpcbuild.model.sources import Conda
from hpcbuild.plan.model import Component
from hpcbuild.sources.kinds.conda import as_group_member, package_name
from hpcbuild.util.errors import ConfigError


def conda_groups(components: Mapping[str, Component]) -> list[dict[str, Conda]]:
    """The sources of each group, by component."""
    groups: dict[str | None, dict[str, Conda]] = {}
    for name, component in components.items():
        if source := as_group_member(component.source):
            groups.setdefault(source.group, {})[name] = source
    return list(groups.values())


def solved_together(image: Image, components: Mapping[str, Component]) -> dict[str, Component]:
    joined = dict(components)
    for group in conda_groups(components):
        constraints = tuple(sorted({spec for source in group.values() for spec in source.constraints}))
        for name, source in group.items():
            for need in sorted(components[name].needs.keys() - group.keys()):
                with image.at("components", name, "source"):
                    _refuse_a_second_copy(components[name], components[need], source.group)
            others = {spec for other in group.values() for spec in other.specs} - {*source.specs}
            source = replace(source, solved_with=tuple(sorted(others)), constraints=constraints)
            joined[name] = replace(components[name], source=source)
    return joined | _provided_by_conda(components)


def _provided_by_conda(components: Mapping[str, Component]) -> dict[str, Component]:
    """Components of OS packages that a conda package of the same name replaces, so that only one copy is installed."""
    return {
        name: replace(components[name], packages=Packages(), needs={**components[name].needs, provider: ""})
        for group in conda_groups(components)
        for provider, source in group.items()
        for name in map(package_name, source.specs)
        if name in components and components[name].source is None
    }


def _refuse_a_second_copy(member: Component, need: Component, group: str | None) -> None:
    for name, source in evaluate(need.recipe.sources, need.spec).items():
        if (offered := as_group_member(source)) and offered.group == group:
            raise ConfigError(
                f"conda-forge's {member.name} is linked with conda-forge's {need.name}, "
                f"but the image takes {need.name} from another source",
                f'Set components.{need.name}.source = "{name}" too, or build {member.name} from source.',
            )
