"""uv.lock. `uv export` selects what `uv sync --no-default-groups` would install, and the lock adds each index."""

import os
import re
from collections.abc import Collection
from dataclasses import replace
from optparse import Values
from pathlib import Path

from packaging.version import Version
from uv import find_uv_bin

from hpcbuild.config.documents import Document, read_document
from hpcbuild.config.requirements.collector import Collector
from hpcbuild.config.requirements.entries import Entry, Location
from hpcbuild.config.requirements.requirements_txt import logical_lines, parse_requirement_line
from hpcbuild.config.requirements.toml_files import LockedPackage, Pyproject, UvLock, location_of, sibling
from hpcbuild.config.requirements.urls import strip_credentials
from hpcbuild.util import process
from hpcbuild.util.errors import ConfigError
from hpcbuild.util.temporary import temporary_directory

# The pylock.toml format would name each index, but needs the network if an index publishes no hashes.
_EXPORT = ("export", "--frozen", "--offline", "--no-cache", "--no-config", "--no-default-groups", "--color=never")
_NAME = re.compile(r'name = "(.+)"')


def read(path: Path, collector: Collector) -> None:
    document = read_document(path)
    pyproject = read_document(file) if (file := sibling(path, "pyproject.toml")) else None
    exported = _export(document, pyproject)
    lock = document.validate(UvLock)
    if lock.requires_python:
        collector.require_python(lock.requires_python, location_of(document, ["requires-python"]))
    settings = (pyproject.validate(Pyproject) if pyproject else Pyproject()).tool.uv
    flat_urls = [*settings.find_links, *(index.url for index in settings.index if index.format == "flat")]
    flat_indexes = {strip_credentials(url).rstrip("/"): strip_credentials(url) for url in flat_urls}
    collector.options |= {f"--allow-insecure-host={host}" for host in settings.allow_insecure_host}
    lines = {match[1]: n for n, line in enumerate(document.text.split("\n"), 1) if (match := _NAME.match(line))}
    overridden = {override["name"] for override in lock.manifest.overrides if "name" in override}
    installed = set()
    for _, line in logical_lines(strip_credentials(exported)):
        with collector.at(Location(document.name)):
            parsed = parse_requirement_line(line)
            if isinstance(parsed, Values):
                continue
            entry, hashes = parsed
            package = _package(lock, entry, hashes)
            entry = replace(entry, name=package.name)
            with collector.at(location := Location(f"{document.name}:{lines.get(package.name, 1)}", path.parent)):
                if registry := package.source.get("registry"):
                    registry = collector.without_credentials(registry, location)
                    if flat_index := flat_indexes.get(registry.rstrip("/")):
                        collector.add_find_links(flat_index)
                    else:
                        collector.set_package_index(entry, registry)
                # If an index publishes no hash for a wheel, the other files' hashes would reject it.
                has_all_hashes = all(text and text.startswith("sha256:") for text in package.hashes)
                collector.add(entry, location, hashes if has_all_hashes else ())
                installed.add(package.name)
                if package.name in overridden and not entry.url:  # the pin may conflict with a package's metadata
                    collector.overrides.add(str(entry))
    collector.excludes |= overridden - installed
    collector.excludes |= {name for name in lock.manifest.excludes if isinstance(name, str)}


def _export(lock: Document, pyproject: Document | None) -> str:
    """Run uv on copies, because it accepts only these names, and only UTF-8."""
    with temporary_directory() as directory:
        (directory / "uv.lock").write_text(lock.text, encoding="utf-8")
        if pyproject:
            (directory / "pyproject.toml").write_text(pyproject.text, encoding="utf-8")
        env = {name: None for name in os.environ if name.startswith("UV_")}
        result = process.run_unchecked([find_uv_bin(), *_EXPORT], cwd=directory, env=env)
    if result.returncode:
        message = " ".join(result.stderr.rpartition("error: ")[2].replace(f"{directory}/", "").split())
        raise ConfigError(f"{lock.name}: uv cannot export it: {message}", "Run `uv lock` again.")
    return result.stdout


def _package(lock: UvLock, entry: Entry, hashes: Collection[str]) -> LockedPackage:
    """Return the package that a line of the export stands for. The line of a local package has no name."""

    def matches(package: LockedPackage) -> bool:
        if not entry.name:
            return Path(entry.url or "") in map(Path, package.source.values())
        if package.name != entry.name or bool(entry.url) == ("registry" in package.source):
            return False
        return bool(entry.url) or Version(package.version or "0") == Version(entry.specifier.lstrip("="))

    packages = [package for package in lock.package if matches(package)]
    if not packages:
        raise ConfigError(f"cannot find the package for {entry.name or entry.url}", "Run `uv lock` again.")
    return max(packages, key=lambda package: package.hashes - {None} == {*hashes})
