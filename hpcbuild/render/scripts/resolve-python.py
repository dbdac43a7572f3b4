"""Usage: resolve-python.py REQUEST OUTPUT [--download]. Resolves an image's Python packages to OUTPUT/pins.json.

uv does the resolving. It ignores installed packages, so each one is offered to it as a preferred wheel that contains
only metadata. This script runs on the image's interpreter, which may be Python 3.6.
"""

import configparser
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any, Dict, Iterable, List, NamedTuple, Optional, Sequence, Tuple
from urllib.parse import unquote, urlsplit

import requests
import tomli
import tomli_w
from importlib_metadata import Distribution, distributions
from packaging.requirements import InvalidRequirement, Requirement
from packaging.tags import parse_tag, sys_tags
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

Json = Dict[str, Any]
BACKENDS = ("packaging", "pip", "setuptools", "wheel")  # a build gets current ones, and not the distribution's
TAG_RANKS = {tag: rank for rank, tag in enumerate(sys_tags())}

# Prints a project's metadata. A setup.py that imports torch or looks for CUDA cannot run here, so `setup.py` as the
# backend reads the arguments of setup() with every missing module replaced by a mock.
DESCRIBE = """
import json, runpy, sys, tempfile
from importlib.machinery import ModuleSpec
from unittest.mock import MagicMock, Mock
def from_backend(build):
    builder = build.ProjectBuilder(".")
    tools = [*builder.get_requires_for_build("wheel")]
    return {"tools": tools, "metadata": sys.argv[2] == "dynamic" and builder.prepare("wheel", tempfile.mkdtemp())}
def from_setup_py(setuptools):
    loader = Mock(create_module=lambda spec: MagicMock(__path__=[], __spec__=spec))
    sys.meta_path.append(Mock(spec=["find_spec"], find_spec=lambda name, *_: ModuleSpec(name, loader)))
    setuptools.setup = setup = Mock()
    runpy.run_path("setup.py", run_name="__main__")
    keys = {key: setup.call_args[1].get(key) for key in ("name", "version", "install_requires", "setup_requires")}
    return {"tools": keys.pop("setup_requires") or [], **keys}
result = from_backend(__import__("build")) if sys.argv[3] == "backend" else from_setup_py(__import__("setuptools"))
json.dump(result, open(sys.argv[1], "w"), default=lambda value: None)
"""


class Package(NamedTuple):
    name: str
    version: str
    requires: Optional[Sequence[str]] = None  # None if the index provides the metadata


def fail(message: str, hint: str) -> None:
    sys.exit(f"error: {message.strip()}\nhint: {hint}")


def temporary_directory() -> Path:
    return Path(tempfile.mkdtemp())


def from_distribution(found: Any) -> Package:
    return Package(canonicalize_name(found.metadata["Name"] or ""), found.version, found.requires or [])


def installed(paths: Iterable[str]) -> Dict[str, Package]:
    found = [from_distribution(each) for each in distributions(path=[*paths]) if each.metadata.get("Name")]
    return {package.name: package for package in reversed(found)}


def metadata_wheel(package: Package, directory: Path, local: Iterable[str] = ()) -> Path:
    stem = f"{package.name.replace('-', '_')}-{Version(package.version or '')}"
    lines = ["Metadata-Version: 2.1", f"Name: {package.name}", f"Version: {package.version}"]
    for text in package.requires or ():
        with suppress(InvalidRequirement):  # pip ignores these too
            requirement = Requirement(text)
            requirement.url = None if canonicalize_name(requirement.name) in local else requirement.url
            lines.append(f"Requires-Dist: {requirement}")
            lines += [f"Provides-Extra: {extra}" for extra in re.findall(r"extra *== *.([\w.-]+)", text)]
    with zipfile.ZipFile(directory / f"{stem}-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{stem}.dist-info/METADATA", "\n".join(lines) + "\n")
    return directory / f"{stem}-py3-none-any.whl"


def uv_inputs(requirements: Sequence[str], rules: Json, directory: Path) -> List[str]:
    """Write the input files of `uv pip compile`, and return its arguments."""
    indexes: List[Json] = []
    sources: Dict[str, List[Json]] = {}
    for number, (key, url) in enumerate(rules.get("package_indexes", {}).items()):
        name, _, marker = key.partition(";")
        indexes.append({"name": f"index-{number}", "url": url, "explicit": True})
        source = {"index": f"index-{number}", **({"marker": marker.strip()} if marker else {})}
        sources.setdefault(name, []).append(source)
    project = {"name": "the-image", "version": "0", "dependencies": requirements}
    text = tomli_w.dumps({"project": project, "tool": {"uv": {"index": indexes, "sources": sources}}})
    input_file = directory / ("pyproject.toml" if sources else "requirements.txt")  # only the former has sources
    input_file.write_text(text if sources else "\n".join(requirements), encoding="utf-8")
    arguments = [str(input_file), *rules.get("options", ())]
    for kind in (kind for kind in ("constraints", "overrides", "excludes") if kind in rules):
        (directory / kind).write_text("\n".join(rules[kind]), encoding="utf-8")
        arguments.append(f"--{kind}={directory / kind}")
    return arguments


class Index:
    """The package indexes: those in pip.conf, and those that the image names."""

    def __init__(self, settings: Json) -> None:
        parser = configparser.RawConfigParser(strict=False)
        parser.read(os.environ.get("PIP_CONFIG_FILE", ""))
        pip = {key.replace("_", "-"): value.split() for name in parser.sections() for key, value in parser.items(name)}
        urls = {
            "default-index": [settings["index"]] if settings.get("index") else pip.get("index-url", []),
            "index": [*settings.get("extra_indexes", ()), *pip.get("extra-index-url", ())],
            "find-links": settings.get("find_links", []),
            "allow-insecure-host": pip.get("trusted-host", []),
        }
        self.flags = [f"--{flag}={url}" for flag in urls for url in urls[flag]]
        self.flags.append(f"--index-strategy={settings.get('index_strategy', 'unsafe-best-match')}")  # as pip does
        self.build_rules = {"constraints": settings.get("build_constraints", ())}
        self.insecure_hosts = urls["allow-insecure-host"]
        logins = map(urlsplit, [*pip.get("index-url", ()), *pip.get("extra-index-url", ())])
        self.logins = {u.hostname: (unquote(u.username), unquote(u.password or "")) for u in logins if u.username}

    def uv(self, command: str, *arguments: str) -> "subprocess.CompletedProcess[str]":
        argv = ["uv", "pip", command, "--quiet", "--no-config", f"--python={sys.executable}", *self.flags, *arguments]
        return subprocess.run(argv, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, encoding="utf-8")

    def get(self, url: str) -> requests.Response:
        parts = urlsplit(url)
        verify = not {parts.hostname, parts.netloc} & {*self.insecure_hosts} and os.environ.get("SSL_CERT_FILE", True)
        response = requests.get(url, auth=self.logins.get(parts.hostname), verify=verify, stream=True, timeout=60)
        response.raise_for_status()
        return response

    def download(self, pin: Json, directory: Path) -> Path:
        directory.mkdir(parents=True, exist_ok=True)
        digest = hashlib.sha256()
        with (directory / pin["file"]).open("wb") as file:
            for chunk in self.get(pin["url"]).iter_content(1 << 20):
                digest.update(chunk)
                file.write(chunk)
        if pin["sha256"] not in (None, digest.hexdigest()):
            message = f"checksum mismatch for {pin['file']}: expected {pin['sha256']}, got {digest.hexdigest()}"
            fail(message, "Check the package index.")
        pin["sha256"] = digest.hexdigest()
        return directory / str(pin["file"])

    def resolve(
        self, requirements: Sequence[str], kept: Dict[str, Package], locked: Sequence[Json], rules: Json, subject: str
    ) -> List[Json]:
        """Return the pins to install in addition to `kept`. Neither those nor `locked` change unless they must."""
        directory, pinned = temporary_directory(), {pin["name"]: pin["version"] for pin in locked}
        preferred = dict(pinned)
        for package in kept.values():
            with suppress(InvalidVersion):
                preferred[package.name] = str(Version(package.version or ""))
                if package.requires is not None:
                    metadata_wheel(package, directory, kept)
        arguments = [*uv_inputs(requirements, rules, directory), f"--output-file={directory}/pylock.toml"]

        def compile() -> List[Json]:
            entries = [{"name": name, "version": version} for name, version in preferred.items()]
            earlier = {"lock-version": "1.0", "created-by": "hpcbuild", "packages": entries}
            (directory / "pylock.toml").write_text(tomli_w.dumps(earlier))  # uv prefers the versions in its output file
            result = self.uv("compile", *arguments, f"--find-links={directory}")
            if result.returncode:
                fail(f"cannot resolve {subject}:\n{result.stdout}", "Correct the requirements or the package index.")
            packages = tomli.loads((directory / "pylock.toml").read_text(encoding="utf-8")).get("packages", [])
            return [p for p in packages if p["name"] not in kept or preferred.get(p["name"]) != p.get("version")]

        packages = compile()
        # An installed package that has to be replaced gets the same version as in the lock file.
        replaced = {p["name"]: pinned[p["name"]] for p in packages if p["name"] in kept and p["name"] in pinned}
        if replaced:
            preferred.update(replaced)
            kept = {name: kept[name] for name in kept if name not in replaced}
            packages = compile()
        return [self.pin(package, locked, rules) for package in packages if "path" not in package.get("archive", ())]

    def pin(self, package: Json, locked: Sequence[Json], rules: Json) -> Json:
        """Select the file that the lock file has, or else the one that suits this interpreter best."""
        name, checksums = package["name"], {pin["file"]: [pin["sha256"]] for pin in locked}
        files = [*package.get("wheels", ()), *(package[key] for key in ("sdist", "archive") if key in package)]
        pins = [
            {
                "name": name,
                "version": package["version"],
                "file": file.get("name") or unquote(urlsplit(file["url"]).path.rpartition("/")[2]),
                "sha256": file.get("hashes", {}).get("sha256"),
                "url": file["url"],
                "size": file.get("size"),
            }
            for file in files
            if file.get("url", "").startswith("http")
        ]
        if not pins:
            fail(f"a dependency requires {name} from a repository or directory", "Add that requirement to `pip` too.")
        pins.sort(key=lambda pin: (pin["file"] not in checksums, rank(pin["file"])))
        allowed = rules.get("hashes", {}).get(name)
        pin = next((pin for pin in pins if pin["sha256"] in (allowed or ())), pins[0])
        if not pin["sha256"]:
            self.download(pin, temporary_directory())
        for expected in filter(None, [allowed, checksums.get(pin["file"])]):
            if pin["sha256"] not in expected:
                message = f"checksum mismatch for {pin['file']}: expected {' or '.join(expected)}, got {pin['sha256']}"
                fail(message, "Check the package index, or correct the checksum if the file has changed on purpose.")
        if pin["size"] is None:
            with self.get(pin["url"]) as response:
                pin["size"] = int(response.headers.get("Content-Length", 0))
        return pin


def rank(file: str) -> int:
    if not file.endswith(".whl"):
        return len(TAG_RANKS)
    return min(TAG_RANKS.get(tag, len(TAG_RANKS) + 1) for tag in parse_tag("-".join(file[:-4].split("-")[-3:])))


def is_pure(pin: Json) -> bool:
    return bool(pin["file"].endswith("-any.whl"))


def as_packages(pins: Iterable[Json]) -> Dict[str, Package]:
    return {pin["name"]: Package(pin["name"], pin["version"]) for pin in pins}


def describe(project: Json, index: Index, kept: Dict[str, Package], locked: List[Json]) -> Tuple[Package, List[str]]:
    """Return the metadata of a source tree or an unpacked wheel, and its build requirements."""
    directory, work = Path(project["directory"]), temporary_directory()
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
    small = [f"{pin['name']}=={pin['version']}" for pin in pins if is_pure(pin) or pin["size"] < 30e6]
    index.uv("install", "--no-deps", f"--target={work}", *small)
    env = dict(os.environ, PYTHONPATH=f"{work}:{os.environ.get('PYTHONPATH', '')}")
    found: Json = {}
    for method in ("backend", "setup.py"):
        argv = [sys.executable, "-c", DESCRIBE, f"{work}/result", "static" if is_static else "dynamic", method]
        if not found and not subprocess.call(argv, cwd=directory, env=env, stdout=-3, stderr=-3):
            found = json.loads((work / "result").read_text())
    tools = [*tools, *(found.get("tools", ()) if project.get("reads_requires", True) else ())]
    if found.get("metadata"):
        return from_distribution(Distribution.at(found["metadata"])), tools
    requires = [*table.get("dependencies", ()), *(found.get("install_requires") or ())]
    for extra, texts in table.get("optional-dependencies", {}).items():
        for text, _, marker in (text.partition(";") for text in texts):
            requires.append(f"{text} ; {f'({marker}) and ' if marker else ''}extra == '{extra}'")
    name, version = (table.get(key) or found.get(key) for key in ("name", "version"))
    return Package(canonicalize_name(name or project["name"]), version or "0", requires), tools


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


def resolve_all(request: Json, host_index: Index, index: Index) -> Dict[str, List[Json]]:
    """Resolve each component on top of the base image and of the components before it, and the image's list last."""
    kept = installed(sorted(map(str, Path(request["installed"]).iterdir())))
    kept.update({name: Package(name, version, []) for name, version in request["provided"].items()})
    own_paths = os.environ.get("PYTHONPATH", "").split(":")[:1]
    in_build = {name: p for name, p in installed(set(sys.path) - {*own_paths}).items() if name not in BACKENDS}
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
        add("pip", rules.get("packages", ()), index, rules)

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
