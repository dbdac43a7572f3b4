"""The syntax tree of a run config, and the errors that interpreting it can raise."""

from collections.abc import Sequence
from dataclasses import dataclass


class UnsupportedSyntax(Exception):
    """A construct outside the supported subset of bash. The message names the construct."""


class BashError(Exception):
    """An error that bash itself would report before it continues with the next line."""


@dataclass(frozen=True)
class LiteralText:
    text: str
    quoted: bool


@dataclass(frozen=True)
class ParameterExpansion:
    name: str
    quoted: bool
    index: int = 0
    operator: str = ""
    operand: "Word" = ()


@dataclass(frozen=True)
class ArithmeticExpansion:
    expression: "Word"


@dataclass(frozen=True)
class CommandSubstitution:
    pipeline: "Sequence[Sequence[Word]]"
    quoted: bool


@dataclass(frozen=True)
class Tilde:
    """A `~` that expands to the home directory."""


Word = Sequence[LiteralText | ParameterExpansion | ArithmeticExpansion | CommandSubstitution | Tilde]


@dataclass(frozen=True)
class Assignment:
    name: str
    value: Word | None = None  # None for an array, and for `export NAME` without a value
    items: Sequence[Word] | None = None
    appends: bool = False


@dataclass(frozen=True)
class Assignments:
    line: int
    assignments: Sequence[Assignment]
    exports: bool


@dataclass(frozen=True)
class Command:
    line: int
    name: str  # source, :, [ or [[
    words: Sequence[Word]


@dataclass(frozen=True)
class If:
    branches: "Sequence[tuple[Command | None, Sequence[Statement]]]"


Statement = Assignments | Command | If
