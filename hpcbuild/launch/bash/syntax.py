"""The parts of a run config."""

from collections.abc import Sequence
from dataclasses import dataclass


class UnsupportedSyntax(Exception):
    """Names a construct that is not read."""


class BashError(Exception):
    """What bash itself complains of before it goes on."""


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
    """A tilde."""


Word = Sequence[LiteralText | ParameterExpansion | ArithmeticExpansion | CommandSubstitution | Tilde]


@dataclass(frozen=True)
class Assignment:
    name: str
    value: Word | None = None  # none for a bare name after `export`, or for an array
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
