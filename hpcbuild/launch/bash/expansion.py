"""Variables, and the words that are made from them."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from hpcbuild.launch.bash.arithmetic import calculate
from hpcbuild.launch.bash.programs import PROGRAMS, unveil
from hpcbuild.launch.bash.syntax import Arithmetic, BashError, Home, Parameter, Refused, Substitution, Text, Word
from hpcbuild.util.limits import MAX_VALUE_BYTES

# Only `loose` text is split into words, and only `quoted` text is never a pattern.
Piece = tuple[str, Literal["quoted", "bare", "loose"]]

_BASHS_OWN = re.compile(
    r"BASH\w*|COMP_\w+|EPOCH\w+|HIST\w+|(HOST|MACH|OS)TYPE|E?UID|S?RANDOM|(OLD)?PWD|OPT(ARG|ERR|IND)|PS[0-4]|_"
    r"|DIRSTACK|FUNCNAME|GROUPS|HOSTNAME|IFS|LINENO|PIPESTATUS|POSIXLY_CORRECT|PPID|SECONDS|SHELLOPTS|SHLVL"
)
_MOST_NAMES = 1000  # that one expression may look up, through one another
_LONGEST_TO_TRIM = 4096


@dataclass
class Expander:
    values: dict[str, list[str]]  # a plain variable is an array of one
    assigned: dict[str, None]
    sources: list[str]
    complain: Callable[[str], None]

    def items(self, name: str) -> list[str]:
        if name == "BASH_SOURCE":
            return self.sources[::-1]
        _refuse_bashs_own(name)
        return self.values.get(name, [])

    def assign(self, name: str, items: list[str]) -> None:
        _refuse_bashs_own(name)
        _refuse_oversize(sum(map(len, items)) + len(items))
        self.values[name], self.assigned[name] = items, None

    def text(self, word: Word) -> str:
        return "".join(text for text, _ in self._pieces(word))

    def fields(self, words: Sequence[Word]) -> list[str]:
        """As a command's arguments."""
        fields: list[str] = []
        for word in words:
            pieces, is_open = self._pieces(word), False
            if any(kind != "quoted" and re.search(r"[*?\[]", text) for text, kind in pieces):
                raise Refused(f"the file pattern `{''.join(text for text, _ in pieces)}`")
            for text, kind in pieces:
                for number, part in enumerate(re.split(r"[ \t\n]+", text) if kind == "loose" else [text]):
                    is_open &= not number
                    if part or kind == "quoted":
                        fields.append((fields.pop() if is_open else "") + part)
                        is_open = True
        return fields

    def pattern(self, word: Word) -> re.Pattern[str]:
        signs = [(sign, kind != "quoted") for text, kind in self._pieces(word) for sign in text]
        if any(is_active and sign in "[(\\" for sign, is_active in signs) or signs.count(("*", True)) > 2:
            raise Refused("a pattern with more than ? and two *")
        wild = {"*": ".*", "?": "."}
        return re.compile("".join((on and wild.get(sign)) or re.escape(sign) for sign, on in signs), re.DOTALL)

    def number(self, expression: str) -> int:
        budget = iter(range(_MOST_NAMES))

        def value_of(name: str, trail: tuple[str, ...] = ()) -> int:
            if name in trail:
                raise BashError(f"{name} is worked out from itself")
            if next(budget, None) is None:
                raise Refused(f"arithmetic on more than {_MOST_NAMES} variables")
            return calculate("".join(self.items(name)[:1]), lambda other: value_of(other, (*trail, name)))

        return calculate(expression, value_of)

    def _pieces(self, word: Word) -> list[Piece]:
        pieces, size = [], 0
        for piece in self._expand(word):
            pieces.append(piece)
            size += len(piece[0])
            _refuse_oversize(size)
        return pieces

    def _expand(self, word: Word) -> Iterator[Piece]:
        for part in word:
            match part:
                case Text():
                    yield part.text, "quoted" if part.quoted else "bare"
                case Home():
                    yield (self.items("HOME") or [str(Path.home())])[0], "quoted"
                case Arithmetic():
                    yield str(self.number(self.text(part.expression))), "quoted"
                case Substitution():
                    yield self._output(part), "quoted" if part.quoted else "loose"
                case Parameter():
                    for text, kind in self._parameter(part):
                        yield text, "quoted" if part.quoted or kind == "quoted" else "loose"

    def _parameter(self, part: Parameter) -> list[Piece]:
        found = self.items(part.name)[part.index : part.index + 1]
        value, sign = "".join(found), part.operator[-1:]
        has_value = bool(value if part.operator.startswith(":") else found)
        if sign == "=" and not has_value:
            value = self.text(part.operand)
            self.assign(part.name, [value, *self.items(part.name)[1:]])
        elif sign == ("+" if has_value else "-"):
            return self._pieces(part.operand)
        elif sign in ("%", "#") and value:
            value = _trimmed(value, part.operator, self.pattern(part.operand))
        return [(value, "loose")]

    def _output(self, substitution: Substitution) -> str:
        """Each program runs in a shell of its own, so its assignments and errors stay there."""
        piped = ""
        for words in substitution.pipeline:
            try:
                program, *arguments = replace(self, values=dict(self.values), assigned={}).fields(words)
                piped = PROGRAMS[program](arguments, piped)
            except BashError as error:
                self.complain(unveil(str(error)))
                piped = ""
        return piped.rstrip("\n")


def _refuse_bashs_own(name: str) -> None:
    if _BASHS_OWN.fullmatch(name):
        raise Refused(f"bash's own variable {name}")


def _refuse_oversize(size: int) -> None:
    if size > MAX_VALUE_BYTES:
        raise Refused(f"a value of more than {MAX_VALUE_BYTES} bytes")


def _trimmed(value: str, operator: str, pattern: re.Pattern[str]) -> str:
    if len(value) > _LONGEST_TO_TRIM:
        raise Refused(f"{operator} on a value of more than {_LONGEST_TO_TRIM} bytes")
    cuts = range(len(value) + 1)
    for cut in cuts if operator in ("#", "%%") else reversed(cuts):
        head, tail = value[:cut], value[cut:]
        if pattern.fullmatch(head if operator[0] == "#" else tail):
            return tail if operator[0] == "#" else head
    return value
