"""Usage: conda.py FOLDER PREFIX SUBDIR SPEC... Puts conda-forge packages in FOLDER, for use at PREFIX.

Specs of the form SUBDIR/FILE#SHA256 are taken as they are, so a later change to the channel's index cannot move them.
"""

import asyncio
import os
import shutil
import sys
from pathlib import Path

import rattler

CHANNEL = rattler.Channel(os.environ.get("HPCBUILD_CONDA_FORGE") or "conda-forge")


async def solve(target: rattler.Subdir, specs: tuple[str, ...]) -> list[str]:
    system = [rattler.PackageName(name) for name in ("__glibc", "__linux", "__unix")]
    version, build = rattler.Version("2.28"), rattler.BuildString("0")  # the glibc of Rocky 8
    virtual = [rattler.GenericVirtualPackage(name, version, build) for name in system]
    # The driver comes with the host, whichever it is, so GPU builds are never ruled out.
    virtual.append(rattler.GenericVirtualPackage(rattler.PackageName("__cuda"), rattler.Version("99"), build))
    records = await rattler.solve([CHANNEL], specs, platforms=[target, "noarch"], virtual_packages=virtual)
    return [f"{record.subdir}/{record.file_name}#{(record.sha256 or b'').hex()}" for record in records]


def record_of(path: str, sha256: str) -> rattler.RepoDataRecord:
    subdir, file = path.split("/")
    name, version, build = file.removesuffix(".conda").removesuffix(".tar.bz2").rsplit("-", 2)
    package = rattler.PackageRecord(name, version, rattler.BuildString(build), 0, subdir, sha256=bytes.fromhex(sha256))
    return rattler.RepoDataRecord(package, file, f"{CHANNEL.base_url}{path}", CHANNEL.base_url)


async def install(folder: str, prefix: str, subdir: str, *specs: str) -> None:
    target = rattler.Subdir(subdir)
    pins = sorted(pin.split("#") for pin in (specs if "#" in specs[0] else await solve(target, specs)))
    await rattler.install(
        [record_of(*pin) for pin in pins],
        folder,
        alternative_target_prefix=prefix,
        platform=target,
        execute_link_scripts=False,
        show_progress=False,
    )
    shutil.rmtree(Path(folder, "conda-meta"))  # it names this machine's cache
    Path(folder, ".hpcbuild-pins").write_text("".join(f"{sha256}  {path}\n" for path, sha256 in pins))


try:
    asyncio.run(install(*sys.argv[1:]))
except Exception as error:
    sys.exit(f"conda-forge: {error}")
