"""conda's environment.yml. Its packages come from conda-forge, the only channel that hpcbuild uses."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import yaml
from rattler import MatchSpec
from rattler.exceptions import InvalidMatchSpecError

from hpcbuild.config.requirements.collector import Collector
from hpcbuild.config.requirements.entries import Location
from hpcbuild.util.errors import ConfigError, ErrorCollector, suggest
from hpcbuild.util.files import display_path, read_text

_KEYS = ("channels", "dependencies", "name", "prefix", "variables")
_CONDA_FORGE = "conda-forge"
_ANACONDA_CHANNELS = ("anaconda", "defaults", "main", "r")
_EXPORT_AGAIN = "Export it again with `conda env export --from-history`."


@dataclass
class Environment:
    path: Path
    specs: list[str] = field(default_factory=list)
    pip_lines: list[tuple[int, str]] = field(default_factory=list)
    variables: dict[str, str] = field(default_factory=dict)
    warnings: list[tuple[Location, str]] = field(default_factory=list)
    location: Location = field(init=False)  # of `dependencies`

    def at(self, node: yaml.Node) -> Location:
        return Location(f"{display_path(self.path)}:{node.start_mark.line + 1}", self.path.parent)


def read(path: Path, collector: Collector) -> None:
    """Read a file of the `requirements` key, whose conda packages become a new component."""
    environment = _collect(path, collector)
    table = {"source": {"conda": [str(path)]}, "env": environment.variables}
    collector.conda_components.append((table, environment.location))


def read_for_component(path: Path, collector: Collector) -> dict[str, str]:
    """Read the pip section of a file that a conda source names, and return the file's variables."""
    return _collect(path, collector).variables


def _collect(path: Path, collector: Collector) -> Environment:
    environment = read_environment(path)
    for warning in environment.warnings:
        collector.warn(*warning)
    if environment.pip_lines:
        from hpcbuild.config.requirements.requirements_txt import Reader, logical_lines

        # conda writes these items to a requirements file in the same directory, and runs pip there.
        lines = [(number, line) for number, text in environment.pip_lines for _, line in logical_lines(text)]
        Reader(collector, path.parent).read_lines(path, lines)
    return environment


def read_environment(path: Path) -> Environment:
    environment, errors = Environment(path), ErrorCollector()
    sections = _sections(environment)
    if "dependencies" not in sections or not (dependencies := _items(environment, sections["dependencies"])):
        raise ConfigError(f"{display_path(path)} has no dependencies", "List the packages under `dependencies:`.")
    environment.location = environment.at(dependencies[0])
    channels = set()
    for node in _items(environment, sections.get("channels")):
        with errors.collect(), environment.at(node).prefix_errors():
            channels.add(_check_channel(os.path.expandvars(_text(node)), environment, node))
    is_from_anaconda = _CONDA_FORGE not in channels and bool(channels & {*_ANACONDA_CHANNELS})
    names = set()
    for node in dependencies:
        with errors.collect():
            if isinstance(node, yaml.MappingNode) and [_text(key).lower() for key, _ in node.value] == ["pip"]:
                environment.pip_lines += _pip_lines(environment, node.value[0][1])
                continue
            with environment.at(node).prefix_errors():
                name, spec, build = _spec(environment, node)
                if build and "*" not in build and is_from_anaconda:
                    raise ConfigError("conda-forge lacks the exact builds of Anaconda's packages", _EXPORT_AGAIN)
                names.add(name)
                environment.specs.append(spec)
            continue
        if is_from_anaconda:  # every later line of an export would fail too
            break
    for key, node in _pairs(environment, sections.get("variables")):
        with errors.collect(), environment.at(key).prefix_errors():
            if not re.fullmatch(r"[A-Za-z_]\w*=[^\0\r\n]*", f"{_text(key)}={_text(node)}", re.ASCII):
                raise ConfigError(f"{_text(key)!r} is not a valid variable", "Use NAME: VALUE, on a single line.")
            environment.variables[_text(key)] = _text(node)
    errors.raise_if_any()
    if "pip" not in names and (environment.pip_lines or not names):  # as conda does
        environment.specs.append("pip")
    environment.specs = sorted({*environment.specs})
    return environment


def _sections(environment: Environment) -> dict[str, yaml.Node]:
    try:
        root = yaml.compose(read_text(environment.path), yaml.SafeLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        raise ConfigError(
            f"{display_path(environment.path)}{f':{mark.line + 1}' if mark else ''}: "
            f"invalid YAML: {getattr(error, 'problem', 'it cannot be parsed')}",
            "Indent with spaces, and start each item of a list with '- '.",
        ) from None
    sections = {}
    for key, node in _pairs(environment, root):
        with environment.at(key).prefix_errors():
            if (name := _text(key).lower()) in sections:
                raise ConfigError(f"`{name}` appears twice", "Merge the two sections.")
        sections[name] = node
        if name not in _KEYS:
            environment.warnings.append((environment.at(key), f"`{name}` is ignored. {suggest(name, _KEYS)}"))
    return sections


def _is_empty(node: yaml.Node) -> bool:
    return node.tag == "tag:yaml.org,2002:null"


def _items(environment: Environment, node: yaml.Node | None) -> list[yaml.Node]:
    if node is None or _is_empty(node):
        return []
    if not isinstance(node, yaml.SequenceNode):
        raise ConfigError(f"{environment.at(node)}: expected a list", "Start each item with '- '.")
    return [item for item in node.value if not _is_empty(item)]


def _pairs(environment: Environment, node: yaml.Node | None) -> list[tuple[yaml.Node, yaml.Node]]:
    if node is None or _is_empty(node):
        return []
    if not isinstance(node, yaml.MappingNode):
        raise ConfigError(f"{environment.at(node)}: expected keys with values", "Use the form KEY: VALUE.")
    return list(node.value)


def _text(node: yaml.Node) -> str:
    if not isinstance(node, yaml.ScalarNode):
        raise ConfigError("expected a single value", "Among the dependencies, only `pip:` can have a nested list.")
    return str(node.value).strip()


def _pip_lines(environment: Environment, section: yaml.Node) -> Iterator[tuple[int, str]]:
    for node in _items(environment, section):
        with environment.at(node).prefix_errors():
            yield node.start_mark.line + 1, _text(node)


def _check_channel(channel: str, environment: Environment, node: yaml.Node) -> str:
    """Return a channel's name. Only that is shown, because its URL may contain a token."""
    name = channel.rstrip("/").lower()
    name = name.rpartition("/")[2] if "://" in name else name
    if name in _ANACONDA_CHANNELS:
        message = f"conda-forge is used instead of the channel {name}. To confirm that, replace it with conda-forge"
        environment.warnings.append((environment.at(node), message))
    elif name not in (_CONDA_FORGE, "nodefaults"):
        raise ConfigError(
            f"the channel {name.rpartition('@')[2]} is not supported, because packages come only from conda-forge",
            "Remove the channel. If conda-forge lacks one of its packages, list that package under `pip:`.",
        )
    return name


def _spec(environment: Environment, node: yaml.Node) -> tuple[str, str, str | None]:
    """Return a dependency's name, its spec without a channel, and its build string."""
    channel, _, text = _text(node).rpartition("::")
    if channel:
        _check_channel(re.sub(r"/(linux-\w+|noarch)$", "", channel), environment, node)
    if "://" in text:
        raise ConfigError("a conda package cannot be given by its URL", "Use the form NAME=VERSION=BUILD.")
    try:
        spec = MatchSpec(text)
    except InvalidMatchSpecError:
        hint = "Use a form such as numpy=2.1. Put pip's requirements under `pip:`."
        raise ConfigError(f"{text!r} is not a conda package spec", hint) from None
    if spec.channel and spec.channel.name != _CONDA_FORGE:
        raise ConfigError("packages come only from conda-forge", "Remove the channel from this spec.")
    name = str(spec.name.normalized)
    return name, name + text[len(name) :], spec.build
