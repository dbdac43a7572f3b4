"""Usage: python3 -m resolver REQUEST OUTPUT [--download]. Writes the pins of each component to OUTPUT/pins.json."""

import json
import os
import sys
from pathlib import Path
from typing import Dict, Iterable, List, Sequence

import requests
import tomli

from .index import HINT, Index, Json, fail, is_pure, temporary_directory
from .installed import Package, installed, metadata_wheel
from .projects import describe, sdist_tools

BACKENDS = ("packaging", "pip", "setuptools", "wheel")  # a build gets current ones, and not the distribution's


def as_packages(pins: Iterable[Json]) -> Dict[str, Package]:
    return {pin["name"]: Package(pin["name"], pin["version"]) for pin in pins}


def resolve_all(request: Json, host_index: Index, index: Index) -> Dict[str, List[Json]]:
    """Resolve each component on top of the base image and of the components before it, and the image's list last."""
    kept = installed(sorted(map(str, Path(request["installed"]).iterdir())))
    kept.update({name: Package(name, version, []) for name, version in request["provided"].items()})
    paths = [path for path in sys.path[1:] if path not in os.environ.get("PYTHONPATH", "").split(":")]
    in_build = {name: p for name, p in installed(paths).items() if name not in BACKENDS}
    locked, rules = request["locked"], request["requirements"]
    result: Dict[str, List[Json]] = {}
    roots: List[str] = []

    def add(name: str, requirements: Sequence[str], index: Index, rules: Json) -> None:
        roots.extend(requirements)
        own = [pin for pin in locked.get(name, ()) if not pin["builds"]]
        if name in request["targets"]:
            result[name] = index.resolve(roots, kept, own, rules, "the image's Python requirements")
        else:  # its recipe installs these with pip, which adds every dependency
            result[name] = index.resolve(requirements, {}, own, rules, f"the requirements of {name}")
        kept.update(as_packages(result[name]))

    def visible(project: Json) -> Dict[str, Package]:
        return dict(in_build, **as_packages(pin for name in project["needs"] for pin in result.get(name, ())))

    for name, requirements in request["recipes"].items():
        add(name, requirements, host_index, {})
    projects = request["projects"]
    described = [describe(each, index, visible(each), locked.get(each["name"], [])) for each in projects]
    for project, (package, _) in zip(projects, described):
        wheel = metadata_wheel(package, temporary_directory(), [each.name for each, _ in described])
        roots.append(f"{package.name}[{','.join(project['extras'])}] @ {wheel.as_uri()}")
    if "pip" in request["targets"]:
        fixed = "".join(f" {name} requires {', '.join(texts)}." for name, texts in request["recipes"].items())
        hint = HINT + (fixed and f"{fixed} To change that, set the component's version.")
        add("pip", rules.get("packages", ()), index, dict(rules, hint=hint))

    # An extension must be compiled against the version of a binary package that it will run with.
    binaries = [pin for pins in result.values() for pin in pins if not is_pure(pin)]
    for project, (_, tools) in zip(projects, described):
        name = project["name"]
        preferred = [*locked.get(name, ()), *binaries]
        result[name] = index.resolve(
            tools, visible(project), preferred, index.build_rules, f"the build requirements of {name}"
        )
    return {n: [*result[n], *sdist_tools(result[n], index, locked.get(n, []))] for n in request["targets"]}


def main(request_file: str, output: str, *flags: str) -> None:
    request = json.loads(Path(request_file).read_text(encoding="utf-8"))
    index = Index(request["requirements"])
    result = resolve_all(request, Index({}), index)
    for name, pins in result.items() if "--download" in flags else ():
        Path(output, name).mkdir(parents=True)
        for pin in pins:
            index.download(pin, Path(output, name, "build" if "builds" in pin else ""))
    Path(output).mkdir(parents=True, exist_ok=True)
    without_urls = {name: [dict(pin, url=None) for pin in pins] for name, pins in result.items()}
    Path(output, "pins.json").write_text(json.dumps(without_urls))


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except (requests.RequestException, tomli.TOMLDecodeError) as error:
        fail(str(error), "Check the package index, and the pyproject.toml of each component.")
