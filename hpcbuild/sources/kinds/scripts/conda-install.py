"""Usage: conda-install.py DIRECTORY PREFIX SUBDIR PATH#SHA256... Installs conda-forge packages for use at PREFIX."""

import asyncio
import os
import shutil
import sys

import rattler

directory, prefix, platform, *pins = sys.argv[1:]
channel = rattler.Channel(os.environ.get("HPCBUILD_CONDA_FORGE", "conda-forge")).base_url
records = []
for path, sha256 in (pin.split("#") for pin in pins):
    subdir, file = path.split("/")
    name, version, build = file.removesuffix(".conda").removesuffix(".tar.bz2").rsplit("-", 2)
    package = rattler.PackageRecord(name, version, rattler.BuildString(build), 0, subdir, sha256=bytes.fromhex(sha256))
    records.append(rattler.RepoDataRecord(package, file, channel + path, channel))
asyncio.run(rattler.install(records, directory, platform=rattler.Subdir(platform), alternative_target_prefix=prefix))
shutil.rmtree(f"{directory}/conda-meta")  # it contains the path of the package cache
os._exit(0)  # Python's shutdown aborts if one of rattler's threads has not released the GIL yet
