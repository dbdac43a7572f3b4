"""Adds up the environment of components and image."""

from collections.abc import Iterable, Mapping

from hpcbuild.model.stages import Env
from hpcbuild.util.errors import ConfigError

BUILD_PATHS = ("CMAKE_PREFIX_PATH", "CPATH", "LIBRARY_PATH", "PKG_CONFIG_PATH")
SEARCH_PATHS = (*BUILD_PATHS, "LD_LIBRARY_PATH", "MANPATH", "PATH", "PYTHONPATH")


def from_table(variables: Mapping[str, str]) -> Env:
    """Values are literal. A search path's entries are added to it, so `$PATH` among them goes without saying."""
    return Env(
        {name: value for name, value in variables.items() if name not in SEARCH_PATHS},
        {
            name: [entry for entry in value.split(":") if entry not in ("", f"${name}", f"${{{name}}}")]
            for name, value in variables.items()
            if name in SEARCH_PATHS
        },
    )


def combine(parts: Iterable[Env], without: Iterable[str] = ()) -> Env:
    """A later part wins, and comes first on each search path."""
    values: dict[str, str] = {}
    paths: dict[str, list[str]] = {}
    for part in parts:
        values.update(part.values)
        for name, entries in part.paths.items():
            paths[name] = list(dict.fromkeys([*entries, *paths.get(name, [])]))
    for name, value in values.items():
        if "\n" in value:
            raise ConfigError(f"{name} has a newline, which a Dockerfile's ENV cannot hold", "Put it in a file.")
    return Env(
        dict(sorted(values.items())),
        {name: paths[name] for name in sorted(paths) if paths[name] and name not in without},
    )
