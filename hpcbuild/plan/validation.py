"""What must hold between components, the toolkit and the SM list, before anything is built."""

from collections.abc import Iterable, Mapping

from packaging.version import InvalidVersion

from hpcbuild.config.extends import Image
from hpcbuild.config.project import recipe_errors
from hpcbuild.cuda.sm import Sm, SmList
from hpcbuild.cuda.toolkits import TOOLKIT, TOOLKITS, Toolkit, require_support
from hpcbuild.plan.model import Base, Component
from hpcbuild.util.errors import ConfigError


def check_versions(image: Image, components: Mapping[str, Component]) -> None:
    for component in components.values():
        for name, versions in component.needs.items():
            need = components[name]
            with recipe_errors(component.recipe_file), image.at("components", name, "version"):
                if versions and not _is_within(need, versions):
                    raise ConfigError(
                        f"{component} needs {name} {versions}, and the image has {need}",
                        f"Set components.{name}.version to match, or take another {component.name}.",
                    )


def _is_within(component: Component, versions: str) -> bool:
    try:
        return component.spec.matches(versions)
    except InvalidVersion:
        return False


def check_sm(sms: SmList, base: Base, components: Mapping[str, Component]) -> None:
    compilers = [component for component in components.values() if component.device_code]
    if compilers and not sms:
        raise ConfigError(
            f"{compilers[0].name} compiles device code, and there is no SM list",
            "Pass --sm 70,80, or set `sm` in the image file.",
        )
    if TOOLKIT not in components:
        return
    toolkit = TOOLKITS[components[TOOLKIT].spec.cuda]
    # Components go first: another toolkit is no remedy for what they cannot take.
    for component in components.values():
        _check_component(component, sms, toolkit)
    require_support(toolkit, sms)
    if compilers and not base.cuda and base.distro.gcc > (toolkit.newest_gcc or base.distro.gcc):
        first = next(other for other in TOOLKITS.values() if (other.newest_gcc or 0) >= base.distro.gcc)
        raise ConfigError(
            f"CUDA {toolkit.version} takes GCC {toolkit.newest_gcc} at most, "
            f"and {base.distro.name} has GCC {base.distro.gcc}",
            f"Use CUDA {first.version} or later, or an older distro.",
        )


def any_usable_sm(components: Mapping[str, Component]) -> SmList:
    """One that the toolkit and every component take, if any of them compiles device code."""
    if not any(component.device_code for component in components.values()):
        return SmList()
    sms = TOOLKITS[components[TOOLKIT].spec.cuda].sms
    return SmList([min(set(sms).intersection(*(_taken(each, sms) for each in components.values())) or sms)])


def _taken(component: Component, sms: Iterable[Sm]) -> set[Sm]:
    with recipe_errors(component.recipe_file):
        return {sm for sm in sms if component.recipe.takes_sm(component.spec, str(sm))}


def _check_component(component: Component, sms: SmList, toolkit: Toolkit) -> None:
    taken = _taken(component, (*sms, *toolkit.sms))
    if refused := SmList(set(sms) - taken):
        usable = SmList(toolkit.sms & taken)
        raise ConfigError(
            f"{component} cannot build for SM {refused}",
            f"With CUDA {toolkit.version} it takes {usable}.",
        )
