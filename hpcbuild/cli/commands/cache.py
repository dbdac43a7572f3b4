from dataclasses import asdict
from enum import StrEnum
from typing import Annotated

import typer

from hpcbuild.cli import options as o
from hpcbuild.cli.output import print_json, print_status, print_table
from hpcbuild.sources.cache import Cache
from hpcbuild.sources.prune import disk_usage
from hpcbuild.util.units import format_size
from hpcbuild.workflows.prune import run_prune


class Action(StrEnum):
    show = "show"
    prune = "prune"


def main(
    action: Annotated[
        Action, typer.Argument(help="`prune` removes entries that were not used recently.")
    ] = Action.show,
    days: Annotated[
        float,
        typer.Option("--older-than", metavar="DAYS", min=0, help="Prune entries unused for this long. 0 prunes all."),
    ] = 30,
    as_json: o.Json = False,
) -> None:
    """Show or prune the cache of sources and logs. `prune` also removes the images that failed builds left.

    Example: hpcbuild cache prune --older-than 7
    """
    cache = Cache.locate()
    images, freed = run_prune(cache, days) if action == Action.prune else ([], 0)
    parts = disk_usage(cache)
    if as_json:
        print_json(folder=str(cache.root), parts=[*map(asdict, parts)], removed_bytes=freed, removed_images=images)
        return
    for name in images:
        print_status("removed", name)
    removed = f", {format_size(freed)} removed" if freed else ""
    print(f"{cache.root}: {format_size(sum(part.bytes for part in parts))}{removed}")
    if rows := [[part.holds, str(part.entries), format_size(part.bytes)] for part in parts if part.entries]:
        print_table(["CONTENT", "ENTRIES", "SIZE"], rows)
