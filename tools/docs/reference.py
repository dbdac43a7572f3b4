"""Writes docs/reference.md."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import typer

from hpcbuild.cli.app import application
from hpcbuild.config.project import SHIPPED, Project, Settings
from hpcbuild.cuda.hardware import format_gib, shipped_hardware
from hpcbuild.util import limits

PAGE = Path(__file__).parents[2] / "docs/reference.md"


def commands() -> dict[str, Any]:
    group: Any = typer.main.get_command(application())
    return dict(group.commands)


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = ["| " + " | ".join(str(cell).replace("|", "\\|") for cell in row) + " |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def _usage(parameter: Any) -> str:
    value = parameter.metavar or "|".join(getattr(parameter.type, "choices", ()))
    if parameter.param_type_name == "argument":
        return str(value or parameter.name.upper())
    return ", ".join(parameter.opts) + ("" if parameter.is_flag else f" {value or 'VALUE'}")


def _row(parameter: Any) -> tuple[str, str]:
    return f"`{_usage(parameter)}`", parameter.help


def _commands() -> Iterator[str]:
    yield "## Commands"
    yield "`hpcbuild --install-completion` teaches your shell these, and the names of images and machines."
    uses = Counter(_row(each) for command in commands().values() for each in command.params)
    shared = [row for row, count in uses.items() if count > 1 and row[0].startswith("`--")]
    yield _table(["Shared flag", "Meaning"], shared)
    for name, command in commands().items():
        yield f"### {name}"
        flags = ", ".join(f"`{each.opts[0]}`" for each in command.params if _row(each) in shared)
        yield " ".join(command.help.partition("Example:")[0].split()) + (f"\nShared flags: {flags}." if flags else "")
        if own := [row for row in map(_row, command.params) if row not in shared]:
            yield _table(["Takes", "Meaning"], own)


def _components() -> Iterator[str]:
    project = Project(SHIPPED, Settings())
    recipes = {name: project.recipe(name) for name in project.recipes()}
    yield "## Components"
    yield _table(
        ["Component", "Default version", "Can build", "Is"],
        ([f"`{name}`", r.version, r.versions and f"`{r.versions}`", r.summary] for name, r in recipes.items()),
    )
    yield _table(
        ["Option", "Default", "Meaning"],
        (
            [f"`{name}.{key}`", f"`{json.dumps(option.default)}`", _with_choices(option.help, option.choices)]
            for name, recipe in recipes.items()
            for key, option in recipe.options.items()
        ),
    )


def _with_choices(text: str, choices: Sequence[str]) -> str:
    return f"{text}: {', '.join(f'`{choice}`' for choice in choices)}" if choices else text


def _machines() -> Iterator[str]:
    yield "## Machines"
    yield "Of a DGX that was sold with two sizes of GPU memory, this is the smaller."
    yield _table(
        ["Machine", "GPUs", "Memory of each", "SM", "Fabric"],
        (
            [f"`{m.name}`", f"{m.gpus} x {m.gpu}", format_gib(m.memory_mib or 0), m.sm, m.fabric or ""]
            for m in shipped_hardware().machines.values()
        ),
    )


def _limits() -> Iterator[str]:
    yield "## Limits"
    yield "Input past these is refused at once. A source's archive is unpacked in the build, on the engine's disk."
    rows = {
        "An image file, settings, a lock or a run config": f"{limits.MAX_FILE_BYTES >> 20} MiB",
        "Depth of `extends`, or of `source`": limits.MAX_NESTED_FILES,
        "Files that a run config sources": limits.MAX_SOURCED_FILES,
        "One value in a run config": f"{limits.MAX_VALUE_BYTES >> 10} KiB",
        "Components in an image": f"{limits.MAX_COMPONENTS:,}",
        "Layers of one stage, after its steps are combined": limits.MAX_LAYERS,
        "A bundle, or what is audited, unpacked": f"{limits.MAX_EXTRACTED_BYTES >> 30} GiB, "
        f"{limits.MAX_EXTRACTED_FILES:,} files",
    }
    yield _table(["Input", "At most"], rows.items())


def page() -> str:
    head = ["# Reference", "`make docs` writes this page from the code."]
    return "\n\n".join([*head, *_commands(), *_components(), *_machines(), *_limits()]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
