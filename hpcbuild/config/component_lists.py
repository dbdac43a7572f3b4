"""Extends the lists of a component that the schema does not describe, or whose default is not empty."""

from collections.abc import Iterator

from hpcbuild.blocks.catalog import SUPPORTED
from hpcbuild.blocks.default_lists import default_list, list_options
from hpcbuild.config.build_systems import BUILD_SYSTEMS, build_requirements
from hpcbuild.config.image_file import BLOCK, BLOCK_OPTIONS, SOURCE_SELECTORS, ComponentTable
from hpcbuild.config.lists import Data, Extension, merge, without_extensions
from hpcbuild.util.errors import ConfigError


def with_plain_options(component: Data, inherited: Data) -> Data:
    """Append each `extend_OPTION` of a block to OPTION, or make it an Extension. The planner rejects the others."""
    block, options = _block_name(inherited | component), component.get(BLOCK_OPTIONS)
    if not block or not isinstance(options, dict):
        return component
    plain = dict(options)
    for name in list_options(block):
        if (items := plain.pop(f"extend_{name}", None)) is not None:
            plain[name] = merge(plain.get(name), Extension(items) if isinstance(items, list) else items)
    return component | {BLOCK_OPTIONS: plain}


def extend_defaults(component: Data) -> Iterator[tuple[tuple[str, ...], str]]:
    """Append each remaining Extension to its default, in place. Yield the key and the problem if that is impossible."""
    for key, value in (component.get("source") or {}).items():
        if key in SOURCE_SELECTORS and isinstance(value, Extension):
            yield ("source", key), f"there is no inherited list to extend. Set `{key}` to the whole list."
    system = BUILD_SYSTEMS.get(component.get("build", ""))
    if system and system.accepts_build_requires and isinstance(extension := component.get("build-requires"), Extension):
        table = ComponentTable.model_validate(without_extensions(component | {"build-requires": None}))
        try:
            component["build-requires"] = merge([*build_requirements(table)], extension)
        except ConfigError as error:
            yield ("build-requires",), error.message
    block, options = _block_name(component), component.get(BLOCK_OPTIONS)
    for name, value in options.items() if block and isinstance(options, dict) else ():
        if isinstance(value, Extension):
            if (default := default_list(block, name)) is None:
                other_key = {"ospackages": "packages", "configure_opts": "args"}.get(name)
                remedy = f"Set `{name}` to the whole list" + (
                    f", or use the component's `{other_key}`." if other_key else "."
                )
                yield (
                    (BLOCK_OPTIONS, name),
                    f"the {block} block computes its default, so it cannot be extended. {remedy}",
                )
            component[BLOCK_OPTIONS][name] = merge(default, value)


def _block_name(component: Data) -> str:
    name = str(component.get(BLOCK)).lower().replace("-", "_")
    return name if name in SUPPORTED else ""
