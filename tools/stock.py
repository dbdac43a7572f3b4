"""Installs stock GPU packages with pip, and puts them into Debian root file systems, for tests and benchmarks."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hpcbuild.model.distros import DISTROS
from hpcbuild.sources.host import apt_mirrors
from hpcbuild.util import process
from tools.testbed import TOOLS, say
from tools.testbed.programs import install_mmdebstrap

PYTHON_VERSION = "3.11"  # Debian 12's
SITE_PACKAGES = f"usr/local/lib/python{PYTHON_VERSION}/dist-packages"
_CACHE = TOOLS / "stock"


def installation(name: str) -> Path:
    """Return a directory with the packages that stock.toml lists under `name`, installing them on first use."""
    requirements = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())[name].split()
    directory, stamp = _CACHE / name, _CACHE / f"{name}.txt"
    if not stamp.exists() or stamp.read_text().split() != requirements:
        say(f"installing {name} into {directory}")
        stamp.unlink(missing_ok=True)
        shutil.rmtree(directory, ignore_errors=True)
        flags = ["--quiet", "--no-cache-dir", "--no-deps", "--only-binary=:all:", f"--python-version={PYTHON_VERSION}"]
        process.run([sys.executable, "-m", "pip", "install", *flags, "--target", directory, *requirements])
        stamp.write_text("\n".join(requirements))
    return directory


def debian_with_python() -> Path:
    """Return a tar archive of Debian 12 with Python and nothing else, creating it on first use."""
    archive, debian = _CACHE / "debian12.tar", DISTROS["debian12"]
    if not archive.exists():
        say(f"creating {archive}")
        install_mmdebstrap()
        _CACHE.mkdir(parents=True, exist_ok=True)
        mirrors = [f"deb {uri} {suite} main" for uri, suite in apt_mirrors(debian)]
        partial = archive.with_suffix(".partial.tar")
        process.run(["mmdebstrap", "--variant=apt", "--include=python3", debian.codename, partial, *mirrors])
        partial.rename(archive)
    return archive


@contextmanager
def root_file_system(name: str) -> Iterator[Path]:
    """Yield a directory with Debian, Python and an installation.

    The installation's files are hard links. To change one, remove it and write a new file.
    """
    packages = installation(name)
    with tempfile.TemporaryDirectory(dir=_CACHE) as directory:
        root = Path(directory)
        subprocess.run(["tar", "-xf", debian_with_python(), "-C", root, "--exclude=./dev/*"], check=True)
        shutil.copytree(packages, root / SITE_PACKAGES, symlinks=True, copy_function=os.link, dirs_exist_ok=True)
        # Without --target, pip would have put the scripts on PATH, and Debian's Python in their first line.
        for script in (root / SITE_PACKAGES).glob("bin/*"):
            moved = root / "usr/local/bin" / script.name
            moved.write_bytes(re.sub(rb"\A#!.*python.*", b"#!/usr/bin/python3", script.read_bytes()))
            shutil.copymode(script, moved)
            script.unlink()
        yield root
