"""Resolves one list of requirements with uv, and selects a file for each package."""

import configparser
import hashlib
import os
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any, Dict, List, Sequence
from urllib.parse import unquote, urlsplit

import requests
import tomli
import tomli_w
from packaging.tags import parse_tag, sys_tags
from packaging.version import InvalidVersion, Version

from .installed import Package, metadata_wheel

Json = Dict[str, Any]
HINT = "Correct the requirements or the package index."
TAG_RANKS = {tag: rank for rank, tag in enumerate(sys_tags())}


def fail(message: str, hint: str) -> None:
    sys.exit(f"error: {message.strip()}\nhint: {hint}")


def temporary_directory() -> Path:
    return Path(tempfile.mkdtemp())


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
            "find-links": [
                *settings.get("find_links", ()),
                *(url for url in pip.get("find-links", ()) if "://" in url),
            ],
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
                preferred[package.name] = str(Version(package.version))
                if package.requires is not None:
                    metadata_wheel(package, directory, kept)
        arguments = [*uv_inputs(requirements, rules, directory), f"--output-file={directory}/pylock.toml"]

        def compile() -> List[Json]:
            entries = [{"name": name, "version": version} for name, version in preferred.items()]
            earlier = {"lock-version": "1.0", "created-by": "hpcbuild", "packages": entries}
            (directory / "pylock.toml").write_text(tomli_w.dumps(earlier))  # uv prefers the versions in its output file
            result = self.uv("compile", *arguments, f"--find-links={directory}")
            if result.returncode:
                fail(f"cannot resolve {subject}:\n{result.stdout}", rules.get("hint", HINT))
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
