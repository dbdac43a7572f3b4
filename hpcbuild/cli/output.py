"""Prints results to stdout and everything else to stderr. No text is ever interpreted as markup."""

import json
import re
import sys
import time
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from textwrap import TextWrapper
from typing import TYPE_CHECKING

from hpcbuild.util.errors import HpcbuildError
from hpcbuild.util.files import write_text

if TYPE_CHECKING:
    from rich.console import Console

STYLES = {
    **dict.fromkeys(("passed", "done", "ok", "built", "native", "tagged", "pushed", "wrote"), "green"),
    **dict.fromkeys(("fits", "completed"), "green"),
    **dict.fromkeys(("skipped", "limited", "rehearsed", "rendered", "stopped", "warning", "partial"), "yellow"),
    **dict.fromkeys(("failed", "missing", "broken", "error", "none", "unfit", "refused"), "bold red"),
    **dict.fromkeys(("running", "rebuild"), "bold cyan"),
    "maybe": "yellow",
    "setup": "cyan",
    **dict.fromkeys(("cached", "jit", "reused"), "blue"),
    **dict.fromkeys(("waiting", "queued", "waived"), "dim"),
}

_last_output = time.monotonic()


def record_output() -> None:
    global _last_output
    _last_output = time.monotonic()


def seconds_since_output() -> float:
    return time.monotonic() - _last_output


@cache
def console(*, stderr: bool = False) -> "Console":
    from rich.console import Console

    stream = sys.stderr if stderr else sys.stdout
    # A pipe gets whole lines, for grep.
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=None if stream.isatty() else 10_000)


def wrap(text: str, indent: str = "", *, stderr: bool = False) -> str:
    """Wrap at spaces on a terminal. `indent` starts each new line, and is as wide as what precedes the first."""
    if not (sys.stderr if stderr else sys.stdout).isatty():
        return text
    width = max(console(stderr=stderr).width - len(indent), 20)
    wrapper = TextWrapper(width, break_long_words=False, break_on_hyphens=False)
    return "\n".join(f"\n{indent}".join(wrapper.wrap(line)) for line in text.split("\n"))


def wrap_path(path: str, used_columns: int) -> str:
    """Wrap a path after its slashes, to fit the rest of the terminal."""
    if not sys.stdout.isatty() or (width := console().width - used_columns) < 15:
        return path
    return "\n".join(re.findall(rf".{{1,{width}}}(?:$|(?<=/))|.{{{width}}}", path))


def print_status(word: str, text: str, *, stderr: bool = True) -> None:
    """Print one line that starts with a coloured status word."""
    record_output()
    if not (sys.stderr if stderr else sys.stdout).isatty():
        print(f"{word} {text}\n", end="", file=sys.stderr if stderr else sys.stdout, flush=True)
        return
    from rich.text import Text

    if not word.endswith(":"):  # errors and warnings have commands to copy
        text = wrap(text, " " * (len(word) + 1), stderr=stderr)
    console(stderr=stderr).print(Text.assemble((word, STYLES.get(word.strip(" :"), "")), " ", text), soft_wrap=True)


def print_error(error: HpcbuildError) -> None:
    print_status("error:", str(error))


def with_schema(**result: object) -> dict[str, object]:
    return {"schema": 1, **result}


def print_json(**result: object) -> None:
    print(json.dumps(with_schema(**result), indent=2))


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]], *, stderr: bool = False) -> None:
    """Only the last column wraps on a narrow terminal. A cell's first word decides its colour."""
    stream, rows = sys.stderr if stderr else sys.stdout, [*rows]
    fixed = [max(map(len, "\n".join(column).split("\n"))) + 2 for column in zip(header, *rows, strict=True)][:-1]
    # Print whole lines to a pipe, which avoids importing rich, and wherever rich would truncate cells.
    if not stream.isatty() or sum(fixed) + 10 > console(stderr=stderr).width:
        lines = [header, *([cell.replace("\n", " ") for cell in row] for row in rows)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        print(*("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines), sep="\n", file=stream)
        return
    from rich.table import Column, Table
    from rich.text import Text

    columns = [Column(name, overflow="fold", no_wrap=True) for name in header]
    columns[-1].no_wrap = False
    table = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(cell, STYLES.get(cell.partition(" ")[0], "")) for cell in row))
    with console(stderr=stderr).capture() as capture:
        console(stderr=stderr).print(table)
    print("\n".join(line.rstrip() for line in capture.get().splitlines()), file=stream)


def write_document(text: str, file: Path | None) -> None:
    """Write to the file, or else to stdout."""
    if file:
        write_text(file, text)
    else:
        sys.stdout.buffer.write(text.encode())
        sys.stdout.flush()
