"""All that a recipe imports. docs/recipes.md is the manual."""

from hpcbuild.errors import BadInput
from hpcbuild.quoting import Shell, command, quote
from hpcbuild.spec.build import BUILD_DIR, JOBS, PYTHON_DIR, Build
from hpcbuild.spec.manifest import Waiver
from hpcbuild.spec.recipe import USUAL_PATHS, Check, Choice, Option, Packages, Recipe
from hpcbuild.spec.sources import AptSource, Conda, FromBase, Git, Inline, Local, Pypi, Source, Url, Wheels

__all__ = [
    "BUILD_DIR",
    "JOBS",
    "PYTHON_DIR",
    "USUAL_PATHS",
    "AptSource",
    "BadInput",
    "Build",
    "Check",
    "Choice",
    "Conda",
    "FromBase",
    "Git",
    "Inline",
    "Local",
    "Option",
    "Packages",
    "Pypi",
    "Recipe",
    "Shell",
    "Source",
    "Url",
    "Waiver",
    "Wheels",
    "command",
    "quote",
]
