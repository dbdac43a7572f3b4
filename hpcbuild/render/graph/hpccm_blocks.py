"""Calls a recipe's `build` function, and converts the HPCCM blocks that it returns to steps."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from hpccm import primitives
from hpccm.building_blocks import apt_get, yum
from hpccm.building_blocks.base import bb_instructions

from hpcbuild.config.project import recipe_errors
from hpcbuild.model.build import WORK_DIR, Build, Files
from hpcbuild.model.hpccm_scope import hpccm_scope
from hpcbuild.model.stages import Env, Run, Write
from hpcbuild.plan.model import Component, Plan
from hpcbuild.render.graph.environment import SEARCH_PATHS
from hpcbuild.render.graph.recipe_checks import check_steps
from hpcbuild.util.errors import ConfigError
from hpcbuild.util.quoting import command, shell_words, wrap

CONFIGURE_COMMAND = re.compile(r"""(?:\w+=(?:[^\s'"]|'[^']*'|"[^"]*")*[\s\\]+)*\S*/configure(?:\s|$)""")
_BUILD_SYSTEM = re.compile(r"/configure |\bcmake -[BDS]|^make .* install && find ")
# The shell variables that a recipe's commands can use, by a pattern that matches a use. `quote` relies on NL.
_VARIABLES = {r"\$\{?JOBS\b|\(\(.*\bJOBS\b": "JOBS=$(nproc)", r'"\$NL"': "NL=$(printf '\\n.') && NL=${NL%.}"}


@dataclass
class RecipeSteps:
    """A recipe's build steps, and the environment that its blocks export to dependent components and the image."""

    steps: list[Run | Env | Write] = field(default_factory=list)
    exported_env: list[Env] = field(default_factory=list)


def recipe_steps(plan: Plan, component: Component, extra_directories: Mapping[str, str], format: str) -> RecipeSteps:
    """Call a component's recipe and return its steps. `extra_directories` has the directory of each extra source."""
    build = Build(
        **vars(component.spec),
        name=component.name,
        prefix=component.prefix,
        args=component.args,
        _prefixes={name: c.prefix for c in plan.dependencies(component) for name in (c.name, *c.provides)},
        _directories=extra_directories,
        _paths=component.paths,
        _sm=plan.sm if component.device_code else None,
        _is_local=component.has_local_directory,
    )
    result = RecipeSteps()
    try:
        with recipe_errors(component.recipe_file), hpccm_scope(plan.base.distro.name, plan.table.platform):
            for primitive, installs_packages in _primitives_in([component.recipe.build(build)]):
                _add_primitive(primitive, result, component.network or installs_packages)
        check_steps([step for step in result.steps if isinstance(step, Run)], component, plan, format)
    except ConfigError as error:
        raise ConfigError(f"{component}: {error.message}", error.hint) from None
    return result


def _primitives_in(blocks: Iterable[Any], installs_packages: bool = False) -> Iterator[tuple[Any, bool]]:
    """Yield each primitive in the blocks, and whether it is part of a block that installs OS packages."""
    for block in blocks:
        if isinstance(block, list | tuple | bb_instructions):
            yield from _primitives_in(block, installs_packages or isinstance(block, apt_get | yum))
        else:
            yield block, installs_packages


def _add_primitive(primitive: Any, result: RecipeSteps, network: bool) -> None:
    # Read the private attributes, because primitives have no accessors and their output has the defects that
    # docs/recipes.md lists.
    attributes = {key.rpartition("__")[2]: value for key, value in getattr(primitive, "__dict__", {}).items()}
    # Every generic block ends with a label, which is empty unless `annotate` is set.
    is_empty_label = isinstance(primitive, primitives.label) and not attributes["metadata"]
    if isinstance(primitive, primitives.comment) or is_empty_label:
        return
    if isinstance(primitive, primitives.shell):
        if attributes["_arguments"] or attributes["_app"] or attributes["_test"]:
            raise ConfigError(
                "shell() has an argument that only one output format supports",
                "Remove `_arguments`, `_app` and `_test` from the call to shell().",
            )
        commands = [
            part for line in attributes["commands"] if line not in (None, "", "cd .") for part in _split_and_wrap(line)
        ]
        if not network and any(re.search(r"(^|&& )(wget|curl|git clone) ", line) for line in commands):
            raise ConfigError(
                "a build step downloads a file, but build steps have no network access",
                "Add the download to the recipe's sources so that it is verified, or set network=True in the recipe.",
            )
        result.steps += [Run([*_variable_definitions(commands), *commands], network=network)] if commands else []
    elif isinstance(primitive, Files):
        result.steps += [Write(f"{primitive.directory}/{name}", text) for name, text in primitive.content.files.items()]
    elif isinstance(primitive, primitives.environment):
        env = _expand_environment(attributes["variables"], result.exported_env)
        result.steps.append(env)
        result.exported_env.append(env)
    elif isinstance(primitive, primitives.copy) and str(attributes["src"]).startswith(f"{WORK_DIR}/"):
        # generic_autotools(package=...) and similar blocks use this primitive to copy their archive.
        directory = attributes["dest"].rpartition("/")[0] or "/"
        result.steps.append(
            Run([command("mkdir", "-p", directory), command("cp", "-a", attributes["src"], attributes["dest"])])
        )
    else:
        raise ConfigError(
            f"its build function returns an object of type {type(primitive).__name__}, "
            "which is not a supported build step",
            "Return only shell(), environment() and building blocks. Add files through the recipe's sources. "
            "Set the user, labels and entrypoint in the image file.",
        )


def _split_and_wrap(line: str) -> list[str]:
    """Split a line that runs a build system into its commands, and wrap them. HPCCM puts it all on one line."""
    words = shell_words(line) if "\n" not in line and _BUILD_SYSTEM.search(line) else None
    if not words or any(word.startswith("#") for word in words):
        return [line]
    return [wrap([*group]) for is_operator, group in groupby(words, "&&".__eq__) if not is_operator]


def _variable_definitions(commands: Sequence[str]) -> list[str]:
    text = "\n".join(commands)
    return [definition for reference, definition in _VARIABLES.items() if re.search(reference, text)]


def _expand_environment(variables: Mapping[str, object], earlier: list[Env]) -> Env:
    """Convert HPCCM's variables to an Env step: expand `$NAME`, and turn `dir:$PATH` into a search path entry."""
    known = {name: value for env in earlier for name, value in env.values.items()}
    values: dict[str, str] = {}
    paths: dict[str, list[str]] = {}

    def expand(text: str, in_progress: tuple[str, ...]) -> str:
        def look_up(match: re.Match[str]) -> str:
            name = match[1] or match[2]
            if name in variables and name not in in_progress:
                return expand(str(variables[name]), (*in_progress, name))
            return known.get(name, match[0])  # keep unknown names such as $ORIGIN, which the loader expands

        unquoted = text[1:-1] if re.fullmatch(r"""(["']).*\1""", text) else text
        return re.sub(r"\$(?:(\w+)|\{(\w+)\})", look_up, unquoted)

    for name, value in variables.items():
        entries = str(value).split(":")
        new_entries = [entry for entry in entries if entry not in (f"${name}", f"${{{name}}}")]
        if name in SEARCH_PATHS or new_entries != entries:
            paths[name] = [expand(entry, (name,)) for entry in new_entries if entry]
        else:
            values[name] = expand(str(value), (name,))
    return Env(values, paths)
