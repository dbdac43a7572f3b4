"""Usage: conda.py FOLDER PREFIX SUBDIR SPEC... Puts conda-forge packages in FOLDER, for use at PREFIX."""

import asyncio
import shutil
import sys
from pathlib import Path

import rattler


async def install(folder: str, prefix: str, subdir: str, *specs: str) -> None:
    target = rattler.Subdir(subdir)
    system = [rattler.PackageName(name) for name in ("__glibc", "__linux", "__unix")]
    version, build = rattler.Version("2.28"), rattler.BuildString("0")  # the glibc of Rocky 8
    virtual = [rattler.GenericVirtualPackage(name, version, build) for name in system]
    # The driver comes with the host, whichever it is, so GPU builds are never ruled out.
    virtual.append(rattler.GenericVirtualPackage(rattler.PackageName("__cuda"), rattler.Version("99"), build))
    records = await rattler.solve(["conda-forge"], specs, platforms=[target, "noarch"], virtual_packages=virtual)
    await rattler.install(
        records,
        folder,
        alternative_target_prefix=prefix,
        platform=target,
        execute_link_scripts=False,
        show_progress=False,
    )
    shutil.rmtree(Path(folder, "conda-meta"))  # it names this machine's cache


try:
    asyncio.run(install(*sys.argv[1:]))
except Exception as error:
    sys.exit(f"conda-forge: {error}")
