"""Resolves conda-forge package specs, and prints each package as SUBDIR/FILE#SHA256."""

import argparse
import asyncio
import os

import rattler

parser = argparse.ArgumentParser()
parser.add_argument("subdir")
parser.add_argument("specs", nargs="+")
parser.add_argument("--constraint", action="append", default=[])
parser.add_argument("--provided", action="append", default=[], help="Resolve this spec too, but do not print it.")
parser.add_argument("--prefer", action="append", default=[], help="Keep this SUBDIR/FILE if it still fits.")
parser.add_argument("--glibc", default="2.28")
args = parser.parse_args()


def name_of(spec: str) -> str:
    return str(rattler.MatchSpec(spec).name.normalized)


# The default is the glibc of Rocky Linux 8. The host provides the driver, so GPU builds are never excluded.
versions = {"__glibc": args.glibc, "__linux": "2.28", "__unix": "2.28", "__cuda": "99"}
virtual_packages = [
    rattler.GenericVirtualPackage(rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0"))
    for name, version in versions.items()
]
channels = [rattler.Channel(os.environ.get("HPCBUILD_CONDA_FORGE", "conda-forge"))]
subdirs = [rattler.Subdir(args.subdir), rattler.Subdir("noarch")]
names = [file.split("/")[1].rsplit("-", 2)[0] for file in args.prefer]
found = asyncio.run(rattler.Gateway().query(channels, subdirs, names, recursive=False)) if names else []
solve = rattler.solve(
    channels,
    [*args.specs, *args.provided],
    platforms=subdirs,
    locked_packages=[r for records in found for r in records if f"{r.subdir}/{r.file_name}" in args.prefer],
    virtual_packages=virtual_packages,
    constraints=args.constraint,
)
unvisited = {record.name.normalized: record for record in asyncio.run(solve)}
for spec in args.provided:
    unvisited.pop(name_of(spec), None)
while args.specs:
    if record := unvisited.pop(name_of(args.specs.pop()), None):
        print(f"{record.subdir}/{record.file_name}#{(record.sha256 or b'').hex()}", flush=True)
        args.specs += record.depends
os._exit(0)  # Python's shutdown aborts if one of rattler's threads has not released the GIL yet
