"""Finds the dependencies and the build requirements of source trees and source distributions."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Dict, List, Sequence, Tuple

import tomli
from importlib_metadata import Distribution
from packaging.utils import canonicalize_name

from .index import Index, Json, is_pure, temporary_directory
from .installed import Package, from_distribution


def describe(project: Json, index: Index, kept: Dict[str, Package], locked: List[Json]) -> Tuple[Package, List[str]]:
    """Return the metadata of a source tree or an unpacked wheel, and its build requirements."""
    directory = Path(project["directory"])
    for dist_info in directory.glob("*.dist-info") if project.get("is_wheel") else ():
        return from_distribution(Distribution.at(dist_info)), []
    pyproject: Json = {}
    with suppress(FileNotFoundError):
        pyproject = tomli.loads((directory / "pyproject.toml").read_text(encoding="utf-8-sig"))
    declared = pyproject.get("build-system", {}).get("requires") if project.get("reads_requires", True) else []
    tools = [*(declared or ()), *project.get("build_requires", ["setuptools", "wheel"] if declared is None else [])]
    table = pyproject.get("project", {})
    is_static = table and not {"dependencies", "optional-dependencies"} & {*table.get("dynamic", ())}
    pins = index.resolve(tools, kept, locked, index.build_rules, f"the build requirements of {project['name']}")
    found = ask_project(directory, pins, index, "static" if is_static else "dynamic")
    tools += (found.get("setup_requires") or ()) if project.get("reads_requires", True) else ()
    if found.get("dist_info"):
        return from_distribution(Distribution.at(found["dist_info"])), tools
    requires = [*table.get("dependencies", ()), *(found.get("install_requires") or ())]
    for extra, texts in table.get("optional-dependencies", {}).items():
        for text, _, marker in (text.partition(";") for text in texts):
            requires.append(f"{text} ; {f'({marker}) and ' if marker else ''}extra == '{extra}'")
    name, version = (table.get(key) or found.get(key) for key in ("name", "version"))
    return Package(canonicalize_name(name or project["name"]), version or "0", requires), tools


def ask_project(directory: Path, tools: Sequence[Json], index: Index, metadata: str) -> Json:
    """Return nothing if the project cannot run. The check before the tag then reports any missing dependency."""
    work = temporary_directory()
    small = [f"{pin['name']}=={pin['version']}" for pin in tools if is_pure(pin) or pin["size"] < 30e6]
    index.uv("install", "--no-deps", f"--target={work}", *small)
    env = dict(os.environ, PYTHONPATH=f"{work}:{os.environ.get('PYTHONPATH', '')}")
    for method in ("backend", "setup.py"):
        argv = [sys.executable, str(Path(__file__).with_name("describe.py")), method, metadata, f"{work}/result"]
        if not subprocess.call(argv, cwd=directory, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL):
            return dict(json.loads((work / "result").read_text()))
    return {}


def sdist_tools(pins: Sequence[Json], index: Index, locked: Sequence[Json]) -> List[Json]:
    """Return the build requirements of each source distribution, which is built in isolation as pip would build it."""
    tools: List[Json] = []
    for pin in (pin for pin in pins if not pin["file"].endswith(".whl")):
        directory = temporary_directory()
        shutil.unpack_archive(str(index.download(pin, temporary_directory())), str(directory))
        project = {"name": pin["name"], "directory": next(directory.iterdir())}
        own = [each for each in locked if each["builds"] == pin["name"]]
        own += [each for each in pins if not is_pure(each)]
        subject = f"the build requirements of {pin['name']}"
        resolved = index.resolve(describe(project, index, {}, own)[1], {}, own, index.build_rules, subject)
        tools += [dict(tool, builds=pin["name"]) for tool in resolved]
    return tools
