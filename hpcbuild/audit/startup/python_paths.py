"""Finds the directories from which an image's Pythons import."""

import posixpath
from collections.abc import Iterable, Iterator

from hpcbuild.audit.artifact import Artifact, ImageConfig
from hpcbuild.audit.formats.python_files import editable_sources
from hpcbuild.audit.startup.command import PYTHON
from hpcbuild.audit.tree import Tree


def import_directories(artifact: Artifact, programs: Iterable[str]) -> list[str]:
    """Return PYTHONPATH, and the libraries and editable installations of the Pythons among `programs`."""
    tree, config = artifact.tree, artifact.config or ImageConfig()
    pythons = [path for path in programs if PYTHON.fullmatch(posixpath.basename(path))]
    pythons += [found[0] for path in pythons if (found := tree.file(path))]  # the base of a virtual environment
    prefixes = [posixpath.dirname(posixpath.dirname(path)) for path in pythons]
    prefixes += ["/usr/local"] if "/usr" in prefixes else []
    libraries = [library for prefix in dict.fromkeys(prefixes) for library in _libraries(tree, prefix)]
    sites = [f"{library}/{name}" for library in libraries for name in ("site-packages", "dist-packages")]
    entries = [posixpath.join(config.workdir, entry) for entry in config.env.get("PYTHONPATH", "").split(":") if entry]
    paths = [*entries, *libraries, *(path for site in sites for path in _added_directories(tree, site))]
    return [*dict.fromkeys(real_path for real_path, _ in filter(None, map(tree.resolve, paths)))]


def user_sites(tree: Tree, base: str) -> list[str]:
    """Return the directories under a PYTHONUSERBASE that have packages."""
    sites = (f"{library}/site-packages" for library in _libraries(tree, base))
    return [site for site in sites if any(name.endswith((".dist-info", ".egg-info")) for name in tree.names(site))]


def _libraries(tree: Tree, prefix: str) -> list[str]:
    directories = (posixpath.join(prefix, name) for name in ("lib", "lib64"))
    return [f"{parent}/{name}" for parent in directories for name in tree.names(parent) if PYTHON.fullmatch(name)]


def _added_directories(tree: Tree, site: str) -> Iterator[str]:
    for name in tree.names(site):
        yield from editable_sources(tree.lines(f"{site}/{name}"))
