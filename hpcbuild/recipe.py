"""The public API for recipes, which docs/recipes.md documents."""

from hpcbuild.model.build import BUILD_DIR, JOBS, PYTHON_DIR, Build
from hpcbuild.model.manifest import Waiver
from hpcbuild.model.recipe import DEFAULT_PATHS, Check, Option, Packages, Recipe, Spec
from hpcbuild.model.sources import AptSource, Conda, FromBase, Git, Inline, Local, Pypi, Source, Url, Wheels
from hpcbuild.util.errors import ConfigError
from hpcbuild.util.quoting import Shell, command, quote

# Aliases that existing recipes use.
BadInput = ConfigError
Choice = Spec
USUAL_PATHS = DEFAULT_PATHS

__all__ = [
    "BUILD_DIR",
    "DEFAULT_PATHS",
    "JOBS",
    "PYTHON_DIR",
    "USUAL_PATHS",
    "AptSource",
    "BadInput",
    "Build",
    "Check",
    "Choice",
    "Conda",
    "ConfigError",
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
    "Spec",
    "Url",
    "Waiver",
    "Wheels",
    "command",
    "quote",
]
