"""Adapts a block's commands to a source that hpcbuild has already unpacked."""

import re
from collections.abc import Iterator, Sequence

from hpcbuild.blocks.catalog import SUPPORTED
from hpcbuild.blocks.placeholders import Placeholders
from hpcbuild.blocks.request import Request
from hpcbuild.blocks.settings import Settings
from hpcbuild.blocks.signature import AUTOTOOLS, CMAKE, signature
from hpcbuild.blocks.traits import SOURCE
from hpcbuild.model.build import BUILD_DIR, GENERATE_CONFIGURE, LOCAL_SOURCE_TOOL
from hpcbuild.util.quoting import quote

# Each matches the command that configures the build, with the commands that enter its directory.
_CONFIGURE = (
    r"^(?P<enter>(?:mkdir -p \S+\n)?cd (?P<directory>\S+)\n(?:export.*\n)?)(?P<run>.*?(?P<source>\S+)/configure .*)"
)
_CMAKE = (
    r"^(?P<enter>mkdir -p \S+\ncd \S+\n)(?P<run>.*cmake -DCMAKE_INSTALL_PREFIX=\S+)(?P<options>.*) (?P<source>\S+)$"
)


def build_commands(
    request: Request, settings: Settings, placeholders: Placeholders, commands: Sequence[str], directory: str | None
) -> list[str]:
    """Return the commands of one part of a block. `directory` is None for the main source, where the step starts."""
    text = "\n".join(commands)
    for pattern, replacement in SUPPORTED[request.block].edits.items():
        text = re.sub(pattern, replacement, text, flags=re.MULTILINE)
    text = text.replace(f"cp -a {SOURCE} {request.prefix}", f"cp -a {SOURCE}/. {request.prefix}")  # it exists already
    flags = "".join(f" {placeholders.argument(flag)}" for flag in settings.flags)
    is_replaced = request.source is not None and directory is None
    is_local = is_replaced and request.is_local
    if (generic := signature(request.block).generic) == AUTOTOOLS:
        text = re.sub(_CONFIGURE, lambda match: _configure(match, flags, is_replaced, is_local), text, flags=re.M)
    elif generic == CMAKE:
        text = re.sub(_CMAKE, lambda match: _cmake(match, flags, is_local), text, flags=re.M)
    if directory:
        lines = [*_without_redundant_cd(text.replace(SOURCE, directory).splitlines(), None)]
    else:
        lines = _from_current_directory([*_without_redundant_cd(text.splitlines(), SOURCE)])
    return [*_exports(request, settings), *map(placeholders.expand, lines)]


def _configure(match: re.Match[str], flags: str, is_replaced: bool, is_local: bool) -> str:
    # A git checkout or a distribution's repacked tarball may have no configure script.
    source = match["directory"] if match["source"] == "." else match["source"]
    prepare = [f"cd {source}", *[f"{LOCAL_SOURCE_TOOL} autoreconf"] * is_local, GENERATE_CONFIGURE] * is_replaced
    return "\n".join([*prepare, match["enter"] + match["run"] + flags, *[f"{LOCAL_SOURCE_TOOL} clean"] * is_local])


def _cmake(match: re.Match[str], flags: str, is_local: bool) -> str:
    prepare = f"{LOCAL_SOURCE_TOOL} cmake {match['source']} {BUILD_DIR}\n" * is_local
    # On Red Hat's distributions, the default is lib64, which is not on the search paths.
    options = f"-DCMAKE_INSTALL_LIBDIR=lib{match['options']}{flags}"
    if "-DCMAKE_BUILD_TYPE=" not in options:
        options = f"-DCMAKE_BUILD_TYPE=Release {options}"
    return f"{prepare}{match['enter']}{match['run']} {options} {match['source']}"


def _exports(request: Request, settings: Settings) -> list[str]:
    """Return the variables for a build that receives them on no command line."""
    block = signature(request.block)
    variables = {} if block.configures else dict(settings.toolchain)
    if request.sm and block.generic != CMAKE:
        variables["NVCC_GENCODE"] = request.sm.gencode
    return [f"export {name}={quote(value)}" for name, value in variables.items()]


def _without_redundant_cd(commands: Sequence[str], current: str | None) -> Iterator[str]:
    for command in commands:
        if command != f"cd {current}":
            yield command
        if command.startswith("cd ") or Placeholders.is_code(command):  # the user's code may change the directory too
            current = command.removeprefix("cd ")


def _from_current_directory(commands: list[str]) -> list[str]:
    if not any(SOURCE in command for command in commands):
        return commands
    return ["source_dir=$PWD", *(command.replace(SOURCE, '"$source_dir"') for command in commands)]
