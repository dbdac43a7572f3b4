"""Puts conda-forge packages in FOLDER, for use at PREFIX.

Specs of the form SUBDIR/FILE#SHA256 are taken as they are, so a later change to the channel's index cannot move them.
"""

import argparse
import asyncio
import os
import shutil
import sys
from pathlib import Path

import rattler

parser = argparse.ArgumentParser()
for positional in ("folder", "prefix", "subdir"):
    parser.add_argument(positional)
parser.add_argument("specs", nargs="+")
parser.add_argument("--constraint", action="append", default=[])
parser.add_argument("--provided", action="append", default=[], help="Solve for it too, but leave it out.")
parser.add_argument("--private", help="The subfolder for all packages but the --public ones.")
parser.add_argument("--public", action="append", default=[])
ARGS = parser.parse_args()
CHANNEL = rattler.Channel(os.environ.get("HPCBUILD_CONDA_FORGE") or "conda-forge")


async def solve(target: rattler.Subdir) -> list[str]:
    system = [rattler.PackageName(name) for name in ("__glibc", "__linux", "__unix")]
    version, build = rattler.Version("2.28"), rattler.BuildString("0")  # the glibc of Rocky 8
    virtual = [rattler.GenericVirtualPackage(name, version, build) for name in system]
    # The driver comes with the host, whichever it is, so GPU builds are never ruled out.
    virtual.append(rattler.GenericVirtualPackage(rattler.PackageName("__cuda"), rattler.Version("99"), build))
    specs = [*ARGS.specs, *(["patchelf"] if ARGS.private else [])]  # isolate.sh runs it, and then removes it
    platforms = [target, rattler.Subdir("noarch")]
    solution = await rattler.solve(
        [CHANNEL], [*specs, *ARGS.provided], platforms=platforms, virtual_packages=virtual, constraints=ARGS.constraint
    )
    unused = {record.name.normalized: record for record in solution}
    for spec in ARGS.provided:
        unused.pop(name_of(spec), None)
    records = []
    while specs:
        if record := unused.pop(name_of(specs.pop()), None):
            records.append(record)
            specs += record.depends
    return [f"{record.subdir}/{record.file_name}#{(record.sha256 or b'').hex()}" for record in records]


def name_of(spec: str) -> str:
    return str(rattler.MatchSpec(spec).name.normalized)


def record_of(path: str, sha256: str) -> rattler.RepoDataRecord:
    subdir, file = path.split("/")
    name, version, build = file.removesuffix(".conda").removesuffix(".tar.bz2").rsplit("-", 2)
    package = rattler.PackageRecord(name, version, rattler.BuildString(build), 0, subdir, sha256=bytes.fromhex(sha256))
    return rattler.RepoDataRecord(package, file, f"{CHANNEL.base_url}{path}", CHANNEL.base_url)


async def install() -> None:
    target = rattler.Subdir(ARGS.subdir)
    pins = sorted(pin.split("#") for pin in (ARGS.specs if "#" in ARGS.specs[0] else await solve(target)))
    subfolders: dict[str, list[rattler.RepoDataRecord]] = {}
    for record in (record_of(*pin) for pin in pins):
        is_private = ARGS.private and record.name.normalized not in ARGS.public
        subfolders.setdefault(ARGS.private if is_private else "", []).append(record)
    for subfolder, records in subfolders.items():
        await rattler.install(
            records,
            Path(ARGS.folder, subfolder),
            alternative_target_prefix=Path(ARGS.prefix, subfolder),
            platform=target,
            execute_link_scripts=False,
            show_progress=False,
        )
        shutil.rmtree(Path(ARGS.folder, subfolder, "conda-meta"))  # it names this machine's cache
    Path(ARGS.folder, ".hpcbuild-pins").write_text("".join(f"{sha256}  {path}\n" for path, sha256 in pins))


try:
    asyncio.run(install())
except Exception as error:
    print(f"conda-forge: {error}", file=sys.stderr, flush=True)
    os._exit(1)
os._exit(0)  # skips Python's shutdown, which aborts if one of rattler's threads has not yet released the GIL
