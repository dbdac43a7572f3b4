from pathlib import Path
from typing import Annotated

import typer

from hpcbuild.cli import options as o
from hpcbuild.cli.output import print_json, print_status, print_table
from hpcbuild.pruner.marker import NOTICE
from hpcbuild.util.errors import ConfigError
from hpcbuild.util.terminal import printable
from hpcbuild.util.units import format_size
from hpcbuild.workflows.prune_sm import PrunedCopy, run_prune_sm


def main(
    path: Annotated[Path, typer.Argument(metavar="PATH", help="A shared library, a program, a wheel or a directory.")],
    output: Annotated[
        Path,
        typer.Option("--output", "-o", metavar="OUT", help="The path of the copy. For a file, it can be a directory."),
    ],
    sm: o.Sm = None,
    as_json: o.Json = False,
) -> None:
    """Write a copy without the GPU code that the SM list does not need. The input is never changed.

    The result is a modified copy. NVIDIA's license terms restrict the modification and redistribution of its
    closed-source libraries.

    Example: hpcbuild prune-sm libtorch_cuda.so --sm 90 -o pruned.so
    """
    if not sm:
        raise ConfigError("no GPUs were specified", "Pass the GPUs whose code to keep, for example --sm 90.")
    copy = run_prune_sm(path, ",".join(sm), output)
    if any(not file.reason for file in copy.files):
        print_status("warning:", NOTICE)
    if as_json:
        print_json(
            output=str(copy.path),
            sm=copy.sm,
            original_size=copy.original_size,
            size=copy.size,
            saved=copy.original_size - copy.size,
            files=[file._asdict() for file in copy.files],
        )
    else:
        _print_result(copy)


def _print_result(copy: PrunedCopy) -> None:
    rows = [
        [path, format_size(before), format_size(after), f"unchanged: {reason}" if reason else "pruned"]
        for path, before, after, reason in copy.files
    ]
    if rows:
        print_table(["FILE", "BEFORE", "AFTER", "RESULT"], [[*map(printable, row)] for row in rows])
    print("" if rows else "No GPU code was found.\n")
    sizes = f"{format_size(copy.original_size)} to {format_size(copy.size)}"
    saved = f"{copy.original_size - copy.size:,} bytes saved"
    print_status("wrote", f"{printable(str(copy.path))}: {saved}, from {sizes}", stderr=False)
