import shlex
from pathlib import Path
from typing import Annotated

import typer

from hpcbuild.cli.output import print_status
from hpcbuild.workflows.init import create_project


def main(
    directory: Annotated[Path, typer.Argument(help="The project's directory. It is created if necessary.")] = Path(),
) -> None:
    """Create a starter project, with a small CUDA program and its image file.

    Example: hpcbuild init solver
    """
    print(*create_project(directory), sep="\n")
    change_directory = "" if directory.samefile(".") else f"cd {shlex.quote(str(directory))} && "
    print_status("next:", f"{change_directory}hpcbuild build")
