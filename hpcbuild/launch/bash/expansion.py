"""Shell variables and word expansion."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from hpcbuild.launch.bash.arithmetic import evaluate
from hpcbuild.launch.bash.commands import COMMANDS, unmask_path
from hpcbuild.launch.bash.syntax import (
    ArithmeticExpansion,
    BashError,
    CommandSubstitution,
    LiteralText,
    ParameterExpansion,
    Tilde,
    UnsupportedSyntax,
    Word,
)
from hpcbuild.util.limits import MAX_VALUE_BYTES

# Word splitting applies only to "expanded" text. Glob characters are special in all but "quoted" text.
Piece = tuple[str, Literal["quoted", "literal", "expanded"]]

_BASH_VARIABLES = re.compile(
    r"BASH\w*|COMP_\w+|EPOCH\w+|HIST\w+|(HOST|MACH|OS)TYPE|E?UID|S?RANDOM|(OLD)?PWD|OPT(ARG|ERR|IND)|PS[0-4]|_"
    r"|DIRSTACK|FUNCNAME|GROUPS|HOSTNAME|IFS|LINENO|PIPESTATUS|POSIXLY_CORRECT|PPID|SECONDS|SHELLOPTS|SHLVL"
)
_MAX_VARIABLE_LOOKUPS = 1000  # per arithmetic expression, including indirect lookups
_MAX_TRIM_LENGTH = 4096


@dataclass
class Expander:
    """Stores the shell variables, and expands words with them."""

    values: dict[str, list[str]]  # a scalar is stored as an array with one item
    assigned: dict[str, None]  # an ordered set of the names that the files assign or export
    source_stack: list[str]
    warn: Callable[[str], None]

    def items(self, name: str) -> list[str]:
        if name == "BASH_SOURCE":
            return self.source_stack[::-1]
        _reject_bash_variable(name)
        return self.values.get(name, [])

    def assign(self, name: str, items: list[str]) -> None:
        _reject_bash_variable(name)
        _check_size(sum(map(len, items)) + len(items))
        self.values[name], self.assigned[name] = items, None

    def text(self, word: Word) -> str:
        """Expand a word without word splitting, as in an assignment."""
        return "".join(text for text, _ in self._pieces(word))

    def fields(self, words: Sequence[Word]) -> list[str]:
        """Expand words with word splitting, as for a command's arguments."""
        fields: list[str] = []
        for word in words:
            pieces, in_field = self._pieces(word), False
            if any(kind != "quoted" and re.search(r"[*?\[]", text) for text, kind in pieces):
                raise UnsupportedSyntax(f"the glob pattern `{''.join(text for text, _ in pieces)}`")
            for text, kind in pieces:
                for index, part in enumerate(re.split(r"[ \t\n]+", text) if kind == "expanded" else [text]):
                    in_field &= not index
                    if part or kind == "quoted":
                        fields.append((fields.pop() if in_field else "") + part)
                        in_field = True
        return fields

    def pattern(self, word: Word) -> re.Pattern[str]:
        """Expand a word as a glob pattern, and return the equivalent regular expression."""
        chars = [(char, kind != "quoted") for text, kind in self._pieces(word) for char in text]
        if any(is_active and char in "[(\\" for char, is_active in chars) or chars.count(("*", True)) > 2:
            raise UnsupportedSyntax("a pattern with `[`, `(`, a backslash or more than two `*`")
        wildcards = {"*": ".*", "?": "."}
        regex = "".join((is_active and wildcards.get(char)) or re.escape(char) for char, is_active in chars)
        return re.compile(regex, re.DOTALL)

    def number(self, expression: str) -> int:
        """Evaluate an arithmetic expression, in which the value of a variable is itself an expression."""
        budget = iter(range(_MAX_VARIABLE_LOOKUPS))

        def value_of(name: str, chain: tuple[str, ...] = ()) -> int:
            if name in chain:
                raise BashError(f"{name} is defined in terms of itself")
            if next(budget, None) is None:
                raise UnsupportedSyntax(f"arithmetic on more than {_MAX_VARIABLE_LOOKUPS} variables")
            return evaluate("".join(self.items(name)[:1]), lambda other: value_of(other, (*chain, name)))

        return evaluate(expression, value_of)

    def _pieces(self, word: Word) -> list[Piece]:
        pieces, size = [], 0
        for piece in self._expand(word):
            pieces.append(piece)
            size += len(piece[0])
            _check_size(size)
        return pieces

    def _expand(self, word: Word) -> Iterator[Piece]:
        for part in word:
            match part:
                case LiteralText():
                    yield part.text, "quoted" if part.quoted else "literal"
                case Tilde():
                    yield (self.items("HOME") or [str(Path.home())])[0], "quoted"
                case ArithmeticExpansion():
                    yield str(self.number(self.text(part.expression))), "quoted"
                case CommandSubstitution():
                    yield self._command_output(part), "quoted" if part.quoted else "expanded"
                case ParameterExpansion():
                    for text, kind in self._parameter(part):
                        yield text, "quoted" if part.quoted or kind == "quoted" else "expanded"

    def _parameter(self, part: ParameterExpansion) -> list[Piece]:
        selected = self.items(part.name)[part.index : part.index + 1]
        value, operator = "".join(selected), part.operator[-1:]
        has_value = bool(value if part.operator.startswith(":") else selected)
        if operator == "=" and not has_value:
            value = self.text(part.operand)
            self.assign(part.name, [value, *self.items(part.name)[1:]])
        elif operator == ("+" if has_value else "-"):
            return self._pieces(part.operand)
        elif operator in ("%", "#") and value:
            value = _trim(value, part.operator, self.pattern(part.operand))
        return [(value, "expanded")]

    def _command_output(self, substitution: CommandSubstitution) -> str:
        """Return the output of a pipeline. Each command has a subshell, so assignments and errors stay local."""
        output = ""
        for words in substitution.pipeline:
            try:
                command, *arguments = replace(self, values=dict(self.values), assigned={}).fields(words)
                output = COMMANDS[command](arguments, output)
            except BashError as error:
                self.warn(unmask_path(str(error)))
                output = ""
        return output.rstrip("\n")


def _reject_bash_variable(name: str) -> None:
    if _BASH_VARIABLES.fullmatch(name):
        raise UnsupportedSyntax(f"the special bash variable {name}")


def _check_size(size: int) -> None:
    if size > MAX_VALUE_BYTES:
        raise UnsupportedSyntax(f"a value of more than {MAX_VALUE_BYTES} bytes")


def _trim(value: str, operator: str, pattern: re.Pattern[str]) -> str:
    """Remove a matching prefix or suffix, as ${A#x}, ${A##x}, ${A%x} and ${A%%x} do."""
    if len(value) > _MAX_TRIM_LENGTH:
        raise UnsupportedSyntax(f"{operator} on a value of more than {_MAX_TRIM_LENGTH} bytes")
    positions = range(len(value) + 1)
    for position in positions if operator in ("#", "%%") else reversed(positions):
        head, tail = value[:position], value[position:]
        if pattern.fullmatch(head if operator[0] == "#" else tail):
            return tail if operator[0] == "#" else head
    return value
