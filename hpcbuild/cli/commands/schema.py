from enum import StrEnum
from typing import Annotated

import typer

from hpcbuild.cli import options as o
from hpcbuild.cli.arguments import find_project
from hpcbuild.cli.output import write_document
from hpcbuild.config.schemas import json_schema


class Kind(StrEnum):
    image = "image"
    settings = "settings"


def main(
    kind: Annotated[Kind, typer.Argument(help="The kind of file to describe.")] = Kind.image, output: o.Output = None
) -> None:
    """Print the JSON Schema of image files or of settings, which editors use for completion and validation.

    Example: hpcbuild schema -o image.schema.json
    """
    write_document(json_schema(find_project(), kind), output)
