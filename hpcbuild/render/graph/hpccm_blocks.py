"""Calls a recipe's `build`, and turns the HPCCM blocks that it returns into steps.

HPCCM keeps the format, distro and CPU in module globals. This is the only module that touches them.
"""

import re
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import hpccm.config
from hpccm import primitives
from hpccm.building_blocks import apt_get, yum
from hpccm.building_blocks.base import bb_instructions

from hpcbuild.config.project import recipe_errors
from hpcbuild.model.build import WORK_DIR, Build, Files
from hpcbuild.model.platforms import PLATFORMS
from hpcbuild.model.stages import Env, Run, Write
from hpcbuild.plan.model import Component, Plan
from hpcbuild.render.graph.environment import SEARCH_PATHS
from hpcbuild.util.errors import ConfigError
from hpcbuild.util.quoting import command, quote

_LOCK = threading.RLock()
# HPCCM knows no Debian and no UBI. These have the same package names.
_HPCCM_DISTROS = {"debian12": "ubuntu22", "debian13": "ubuntu24", "ubi8": "rhel8", "ubi9": "rockylinux9"}


@contextmanager
def hpccm_scope(name: str = "debian12", platform: str = "linux/amd64") -> Iterator[None]:
    """Set every global for this distro and platform, whatever the host is, and put each back afterwards."""
    with _LOCK:
        saved = {key: value for key, value in vars(hpccm.config).items() if key.startswith("g_")}
        try:
            hpccm.config.set_container_format("docker")
            hpccm.config.set_cpu_architecture(PLATFORMS[platform])
            hpccm.config.set_linux_distro(
                _HPCCM_DISTROS.get(name, name.removesuffix(".04").replace("rocky", "rockylinux"))
            )
            hpccm.config.set_singularity_version("3.2")
            hpccm.config.set_working_directory(f"{WORK_DIR}/tmp")
            hpccm.config.g_cpu_target = None
            hpccm.config.g_singularity_tmp_fallback = False
            yield
        finally:
            vars(hpccm.config).update(saved)


@dataclass
class Lowered:
    """A recipe's steps, and the environment that its blocks leave to whatever uses the component."""

    steps: list[Run | Env | Write] = field(default_factory=list)
    exported: list[Env] = field(default_factory=list)


def lower(plan: Plan, component: Component, directories: Mapping[str, str]) -> Lowered:
    build = Build(
        **vars(component.spec),
        name=component.name,
        prefix=component.prefix,
        args=component.args,
        _prefixes={need.name: need.prefix for need in plan.dependencies(component)},
        _directories=directories,
        _paths=component.paths,
        _sm=plan.sm if component.device_code else None,
        _is_local=component.has_local_directory,
    )
    lowered = Lowered()
    try:
        with recipe_errors(component.recipe_file), hpccm_scope(plan.base.distro.name, plan.table.platform):
            for primitive, installs_packages in _flatten([component.recipe.build(build)]):
                _lower(primitive, lowered, component.network or installs_packages)
        text = "\n".join(line for step in lowered.steps if isinstance(step, Run) for line in step.commands)
        if any(quote(argument.partition("=")[0]).strip("'") not in text for argument in component.args):
            raise ConfigError("its recipe takes no args", "Remove them.")
    except ConfigError as error:
        raise ConfigError(f"{component}: {error.message}", error.hint) from None
    return lowered


def _flatten(blocks: Iterable[Any], installs_packages: bool = False) -> Iterator[tuple[Any, bool]]:
    for block in blocks:
        if isinstance(block, list | tuple | bb_instructions):
            yield from _flatten(block, installs_packages or isinstance(block, apt_get | yum))
        else:
            yield block, installs_packages


def _lower(primitive: Any, lowered: Lowered, network: bool) -> None:
    # Primitives have no accessors, and the text that they print has the faults that docs/recipes.md lists.
    data = {key.rpartition("__")[2]: value for key, value in getattr(primitive, "__dict__", {}).items()}
    # Every generic block ends with a label, which is empty unless it was asked to annotate.
    if isinstance(primitive, primitives.comment) or (isinstance(primitive, primitives.label) and not data["metadata"]):
        return
    if isinstance(primitive, primitives.shell):
        if data["_arguments"] or data["_app"] or data["_test"]:
            raise ConfigError("shell() has an argument that only one format can honour", "Remove it.")
        commands = [line.replace("$(nproc)", '"$JOBS"') for line in data["commands"] if line]
        if not network and any(re.search(r"(^|&& )(wget|curl|git clone) ", line) for line in commands):
            raise ConfigError(
                "a step downloads, and steps have no network",
                "List the download in the recipe's sources, where it is verified, or set network=True.",
            )
        lowered.steps += [Run(commands, network=network)] if commands else []
    elif isinstance(primitive, Files):
        lowered.steps += [
            Write(f"{primitive.directory}/{name}", text) for name, text in primitive.content.files.items()
        ]
    elif isinstance(primitive, primitives.environment):
        env = _environment(data["variables"], lowered.exported)
        lowered.steps.append(env)
        lowered.exported.append(env)
    elif isinstance(primitive, primitives.copy) and str(data["src"]).startswith(f"{WORK_DIR}/"):
        # How generic_autotools(package=...) and its kin take an archive.
        directory = data["dest"].rpartition("/")[0] or "/"
        lowered.steps.append(Run([command("mkdir", "-p", directory), command("cp", "-a", data["src"], data["dest"])]))
    else:
        raise ConfigError(
            f"its build returns a {type(primitive).__name__}, which has no place in a component's stage",
            "Return shell, environment and building blocks. Files come in through the recipe's sources; "
            "the user, labels and entrypoint are set in the image file.",
        )


def _environment(variables: Mapping[str, object], earlier: list[Env]) -> Env:
    """Whole values: `$NAME` is looked up now, and `dir:$PATH` becomes an entry for that search path."""
    known = {name: value for env in earlier for name, value in env.values.items()}
    values: dict[str, str] = {}
    paths: dict[str, list[str]] = {}

    def expand(text: str, trail: tuple[str, ...]) -> str:
        def look_up(match: re.Match[str]) -> str:
            name = match[1] or match[2]
            if name in variables and name not in trail:
                return expand(str(variables[name]), (*trail, name))
            return known.get(name, match[0])  # such as $ORIGIN, which is the loader's to expand

        unquoted = text[1:-1] if re.fullmatch(r"""(["']).*\1""", text) else text
        return re.sub(r"\$(?:(\w+)|\{(\w+)\})", look_up, unquoted)

    for name, value in variables.items():
        entries = str(value).split(":")
        own = [entry for entry in entries if entry not in (f"${name}", f"${{{name}}}")]
        if name in SEARCH_PATHS or own != entries:
            paths[name] = [expand(entry, (name,)) for entry in own if entry]
        else:
            values[name] = expand(str(value), (name,))
    return Env(values, paths)
