"""Removes the components that another component includes, so that the image has one copy of each."""

from collections.abc import Mapping
from dataclasses import replace

from packaging.specifiers import SpecifierSet

from hpcbuild.config.extends import Image
from hpcbuild.config.image_file import ComponentTable
from hpcbuild.config.project import recipe_errors
from hpcbuild.plan.model import Component
from hpcbuild.util.errors import ConfigError


def without_provided(image: Image, components: Mapping[str, Component]) -> dict[str, Component]:
    """Return the components that no other provides. Their `needs` name the providers instead."""
    providers = {name: provider for provider in components.values() for name in provider.provides if name in components}
    for name, provider in providers.items():
        with image.at("components", name):
            _reject_own_settings(components[name], image.table.components.get(name) or ComponentTable(), provider)
    return {
        name: replace(component, needs=_redirected_needs(image, component, providers))
        for name, component in components.items()
        if name not in providers
    }


def _reject_own_settings(component: Component, table: ComponentTable, provider: Component) -> None:
    """Reject a table that asks for something that the provider's copy does not have."""
    name, version = component.name, provider.provides[component.name]
    keys = table.model_dump(by_alias=True, exclude_defaults=True)
    if table.version == version:
        del keys["version"]
    if table.source and table.source.name and component.is_built and not component.device_code:
        del keys["source"]  # another binary package of the same software
    if keys:
        setting = f'"{version}"' if version else "true"
        raise ConfigError(
            f"{provider} includes {f'{name} {version}'.rstrip()}, so {name} cannot have its own {', '.join(keys)}",
            f"To use that copy, set components.{name} = {setting}, with no other keys.",
        )


def _redirected_needs(image: Image, component: Component, providers: Mapping[str, Component]) -> dict[str, str]:
    needs = {name: specifier for name, specifier in component.needs.items() if name not in providers}
    for name in sorted(component.needs.keys() & providers.keys()):
        provider, specifier = providers[name], component.needs[name]
        with recipe_errors(component.recipe_file), image.at("components", provider.name):
            if (version := provider.provides[name]) and version not in SpecifierSet(specifier):
                raise ConfigError(
                    f"{component} requires {name} {specifier}, but {provider} includes {name} {version}",
                    f"Use another version of {component.name} or {provider.name}, or put them in separate images.",
                )
        if provider is not component:
            needs.setdefault(provider.name, "")
    return dict(sorted(needs.items()))
