"""The stage that fetches and verifies each source, and the commands that unpack it."""

import re
from dataclasses import dataclass, field, replace
from urllib.parse import unquote, urlsplit

from packaging.version import Version

from hpcbuild.model.build import LOCAL_SOURCE_TOOL, WORK_DIR
from hpcbuild.model.distros import Distro, find_distro
from hpcbuild.model.sources import AptSource, Conda, Git, Inline, Local, Pypi, Source, Url, Wheels
from hpcbuild.model.stages import (
    CLIENT_SECRETS,
    PINS,
    SOURCE_DIR,
    TOOLCHAIN,
    CopyFromContext,
    Download,
    Env,
    Run,
    Stage,
    Step,
    Write,
    context_directory,
)
from hpcbuild.plan.model import Plan
from hpcbuild.render.graph.packages import install
from hpcbuild.render.graph.scripts import script
from hpcbuild.sources.filetypes import archive_format
from hpcbuild.util.errors import ConfigError
from hpcbuild.util.quoting import Shell, command, quote

CONDA_SUBDIRS = {"linux/amd64": "linux-64", "linux/arm64": "linux-aarch64"}
_TRUST = (
    "if [ -s /run/secrets/ca-bundle ]; then "
    "export PIP_CERT=/run/secrets/ca-bundle SSL_CERT_FILE=/run/secrets/ca-bundle; fi"
)
_PIP = Shell(f"python3 {WORK_DIR}/tools/pip")
_PIP_SETTINGS = Env(
    {"NETRC": "/run/secrets/netrc", "PIP_CONFIG_FILE": "/run/secrets/pip.conf", "PIP_NO_CACHE_DIR": "1"}
)
_RATTLER_PYTHON = Version("3.10")


def file_name(source: Url | Pypi) -> str:
    """What a download is called in its stage."""
    if isinstance(source, Pypi):
        return "package"
    return re.sub(r"[^\w.+-]", "_", unquote(urlsplit(source.url).path).rpartition("/")[2], flags=re.A) or "file"


@dataclass
class SourceStages:
    """Collects the stages of sources, after those of the clients that they share."""

    plan: Plan
    can_download: bool  # whether the format itself fetches a URL and checks its hash
    clients: dict[str, Stage] = field(default_factory=dict)

    def stage(self, name: str, source: Source, prefix: str = "") -> Stage:
        parent, steps = self._fetch(name, source, prefix)
        comment = "Files from the build context." if isinstance(source, Local) else f"Fetch {source}"
        install_at = prefix if isinstance(source, Conda) else ""
        return Stage(name, comment, steps, parent=parent, source=source, install_at=install_at)

    def _fetch(self, name: str, source: Source, prefix: str) -> tuple[str | None, list[Step]]:
        match source:
            case Local():
                return None, [CopyFromContext(context_directory(name), SOURCE_DIR)]
            case Inline():
                return None, [Write(f"{SOURCE_DIR}/{file}", text) for file, text in source.files.items()]
            case Url() if self.can_download:
                return None, [Download(source.url, source.sha256, f"{SOURCE_DIR}/{file_name(source)}")]
            case Url():
                path = f"{SOURCE_DIR}/{file_name(source)}"
                get = command("curl", "-fsSL", "--retry", "3", "--create-dirs", "-o", path, source.url)
                return self._client("curl"), [Run([get, *_verify(source.sha256, path)], network=True)]
            case Git():
                return self._client("git"), [Run(_clone(source), network=True)]
            case AptSource():
                get = command("apt-get", "source", "--download-only", "--only-source", *source.wanted)
                tarball = f"{SOURCE_DIR}/{source.tarball}"
                commands = [f"mkdir {SOURCE_DIR}", f"cd {SOURCE_DIR}", get, f"ls {SOURCE_DIR}/{source.of_this_version}"]
                pinned = [line for pin in source.pins for line in _verify(pin.sha256, f"{SOURCE_DIR}/{pin.file}")]
                run = Run([*commands, *(pinned or _verify(source.sha256, tarball))], network=True)
                return self._apt_client(source), [run]
            case Pypi():
                kind = "--only-binary=:all:" if source.wheel else f"--no-binary={source.name}"
                release = f"{source.name}=={source.version}"
                get = command(_PIP, "download", "--no-deps", kind, f"--dest={SOURCE_DIR}", release)
                path = f"{SOURCE_DIR}/{file_name(source)}"
                rename = f"mv {SOURCE_DIR}/* {path}"
                return self._client("pip"), [_with_index(get, rename, *_verify(source.sha256, path))]
            case Wheels():
                return self._client("pip"), _wheels(source)
            case Conda():
                subdir = CONDA_SUBDIRS[self.plan.table.platform]
                python = Shell(f"PYTHONPATH={WORK_DIR}/rattler python3")
                get = command(python, f"{WORK_DIR}/conda.py", SOURCE_DIR, prefix, subdir, *source.wanted)
                return self._client("conda"), [_with_index(get)]
        raise ConfigError(f"{source!r} cannot be fetched", "Use one of the sources in hpcbuild.recipe.")

    def _client(self, client: str) -> str:
        name = f"base.{client}"
        distro = self.plan.base.distro
        stage = Stage(name, f"The {client} client, for sources.", [], parent=TOOLCHAIN)
        steps: list[Step] = []
        if client == "pip":
            packages = ["python3-pip", distro.pick(apt="python3-dev", dnf="python3-devel")]
            # A distro's own pip may be too old to know today's wheels.
            steps = [_PIP_SETTINGS, _with_index(f"python3 -m pip install --target={WORK_DIR}/tools pip")]
        elif client == "conda":
            if Version(distro.python) < _RATTLER_PYTHON:
                distro, stage = find_distro("debian12"), replace(stage, parent=None, image="debian:12")
            packages = ["python3-pip"]
            get = f"python3 -m pip install --target={WORK_DIR}/rattler 'py-rattler==0.30.*'"
            steps = [_PIP_SETTINGS, _with_index(get), script("conda.py")]
        else:
            # Red Hat's images have a curl of their own, which the full package conflicts with.
            packages = [client] if client != "curl" or distro.uses_apt else []
        self.clients[name] = replace(stage, steps=[*install(distro, ["ca-certificates", *packages]), *steps])
        return name

    def _apt_client(self, source: AptSource) -> str:
        distro = apt_distro(source, self.plan.base.distro)
        name = f"base.apt-{distro.name}"
        own = distro == self.plan.base.distro
        enable = [
            "if [ -f /etc/apt/sources.list ]; then sed -i 'p; s/^deb /deb-src /; t; d' /etc/apt/sources.list; fi",
            "find /etc/apt -name '*.sources' -exec sed -i 's/^Types: deb$/Types: deb deb-src/' {} +",
            "apt-get update -qq",
        ]
        self.clients[name] = Stage(
            name,
            f"The apt of {distro.name}, for source packages.",
            [Run(enable, network=True)],
            image=self.plan.base.image if own else f"{distro.id}:{distro.version}",
        )
        return name


def apt_distro(source: AptSource, images: Distro) -> Distro:
    distro = find_distro(source.distro) if source.distro else images
    if not distro.uses_apt:
        raise ConfigError(f"{distro.name} has no apt, to fetch {source} with", "Use a url or git source.")
    return distro


def _with_index(*commands: str) -> Run:
    return Run([_TRUST, *commands], secrets=CLIENT_SECRETS, network=True)


def _wheels(source: Wheels) -> list[Step]:
    """pip is one of the files, so that the pip which installs them is pinned too."""
    listed, files = f"{SOURCE_DIR}/{PINS}", f"{WORK_DIR}/files"
    pins = "".join(f"{pin.name}=={pin.version} --hash=sha256:{pin.sha256}\n" for pin in source.pins)
    wanted = ("--no-deps", "--require-hashes", f"--requirement={listed}") if pins else ("pip", *source.requirements)
    run = _with_index(
        f"mkdir -p {SOURCE_DIR} {files}",
        f"cd {files}",
        command(_PIP, "download", *wanted),
        f"sha256sum -- * >{listed}",
        f"python3 -m zipfile -e pip-*.whl {SOURCE_DIR}/.tools",
        f"{_PIP} wheel --no-deps --wheel-dir={SOURCE_DIR} ./*",
        f"rm -r {files}",
    )
    return [Write(listed, pins), run] if pins else [run]


def _verify(sha256: str | None, path: str) -> list[str]:
    return [f"sha256sum {path} >{SOURCE_DIR}.sum", f"grep ^{sha256} {SOURCE_DIR}.sum"] if sha256 else []


def _clone(source: Git) -> list[str]:
    git = Shell(f"git -C {SOURCE_DIR}")
    return [
        f"git init -q {SOURCE_DIR}",
        command(git, "remote", "add", "origin", source.url),
        command(git, "fetch", "--depth=1", "origin", source.wanted),
        command(git, "checkout", "-q", "FETCH_HEAD"),
        *([f'test "$({git} rev-parse HEAD)" = {source.commit}'] if source.commit else []),
        command(git, "submodule", "update", "--init", "--recursive"),
        f"find {SOURCE_DIR} -name .git -prune -exec rm -rf {{}} +",
    ]


def unpack(source: Source, mounted: str, directory: str) -> list[str]:
    """Commands that turn a source's stage, mounted at `mounted`, into a tree at `folder`."""
    if isinstance(source, Local) and source.path.is_dir():
        prebuilt = [command(LOCAL_SOURCE_TOOL, "prebuilt", directory, *source.prebuilt)] if source.prebuilt else []
        return [command(LOCAL_SOURCE_TOOL, "copy", mounted, directory), *prebuilt]
    if isinstance(source, AptSource) and source.patched:
        return [
            f"mkdir -p {directory.rpartition('/')[0]}",
            f"dpkg-source --no-check -x {mounted}/*.dsc {directory}",
        ]
    archive, format = _archive_of(source)
    if format:
        return [f"sh {WORK_DIR}/unpack.sh {format} {mounted}/{archive} {directory}"]
    tidy = [f"rm -f {directory}/{PINS}"] if isinstance(source, Git | Conda) else []
    return [f"mkdir -p {directory}", f"cp -a {mounted}/. {directory}", *tidy]


def _archive_of(source: Source) -> tuple[str, str | None]:
    """Its name as a shell word, and its format."""
    match source:
        case AptSource():
            return source.tarball, "tar"
        case Pypi():
            return file_name(source), "zip" if source.wheel else "tar"
        case Url():
            return file_name(source), archive_format(file_name(source))
        case Local():
            return quote(source.path.name), archive_format(source.path.name)
    return "", None
