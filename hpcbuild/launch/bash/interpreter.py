"""Goes through a file's statements, and those of the files that it sources."""

import operator
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from hpcbuild.launch.bash.expansion import Expander
from hpcbuild.launch.bash.parser import Parser
from hpcbuild.launch.bash.programs import unveil, veil
from hpcbuild.launch.bash.syntax import Assignment, Assignments, BashError, Command, If, Refused, Statement, Text
from hpcbuild.util.errors import ConfigError
from hpcbuild.util.files import display_path, read_text
from hpcbuild.util.limits import MAX_NESTED_FILES, MAX_SOURCED_FILES

_ORDERS = {f"-{name}": getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
_REMEDY = "A run config is read, and never run. docs/clusters.md lists what it may have; set the value outright."


@dataclass(frozen=True)
class Sourced:
    """Only what the files set or export."""

    variables: Mapping[str, str]
    arrays: Mapping[str, Sequence[str]]
    exported: frozenset[str]  # by the files themselves
    warnings: Sequence[str]


def source(path: Path, environment: Mapping[str, str]) -> Sourced:
    shell = _Shell(environment)
    shell.source(path.absolute())
    values = {name: [*map(unveil, shell.words.values.get(name, []))] for name in shell.words.assigned}
    for name, items in values.items():
        if re.search("[\udc80-\udcff]", "".join(items)):
            raise ConfigError(f"{display_path(path)}: the value of {name} is not UTF-8 text", "Save the file as UTF-8.")
    return Sourced(
        {name: items[0] for name, items in values.items() if items and name not in shell.arrays},
        {name: items for name, items in values.items() if name in shell.arrays},
        frozenset(shell.exported),
        shell.warnings,
    )


class _Shell:
    def __init__(self, environment: Mapping[str, str]) -> None:
        self.words = Expander({name: [value] for name, value in environment.items()}, {}, [], self._complain)
        self.exported: set[str] = set()
        self.arrays: set[str] = set()
        self.warnings: list[str] = []
        self._line, self._count = 0, 0

    @property
    def _place(self) -> str:
        return f"{display_path(Path(unveil(self.words.sources[-1])))}:{self._line}"

    def _complain(self, message: str) -> None:
        self.warnings.append(f"{self._place}: {message}. Bash says so too, and goes on. Is a variable unset?")

    def source(self, path: Path) -> None:
        self._count += 1
        if len(self.words.sources) >= MAX_NESTED_FILES or self._count > MAX_SOURCED_FILES:
            limits = f"more than {MAX_NESTED_FILES} deep, or more than {MAX_SOURCED_FILES} times"
            raise ConfigError(f"{self._place}: files are sourced {limits}", "Do they source each other?")
        parser = Parser(read_text(path, errors="surrogateescape"))  # a comment may be in any encoding
        self.words.sources.append(veil(str(path)))
        try:
            try:
                lines = parser.lines()
            finally:
                self._line = parser.line
            for statements in lines:
                try:
                    self._run(statements)
                except BashError as error:
                    self._complain(str(error))
        except (Refused, RecursionError) as refusal:
            what = refusal if isinstance(refusal, Refused) else "nesting this deep"
            raise ConfigError(f"{self._place}: cannot read {unveil(str(what))}", _REMEDY) from None
        self.words.sources.pop()

    def _run(self, statements: Sequence[Statement]) -> None:
        for statement in statements:
            if isinstance(statement, If):
                self._run(next((body for test, body in statement.branches if not test or self._holds(test)), ()))
                continue
            self._line = statement.line
            if isinstance(statement, Assignments):
                self._assign(statement)
            elif statement.name == ":":
                for word in statement.words:
                    self.words.text(word)
            else:
                self._source_sibling(self.words.fields(statement.words))

    def _source_sibling(self, arguments: Sequence[str]) -> None:
        if len(arguments) != 1:
            raise Refused("`source` with anything but one file")
        if not (path := Path(unveil(arguments[0]))).is_file():
            raise ConfigError(f"{self._place}: there is no file {path} to source", "Keep the config with its siblings.")
        self.source(path)

    def _assign(self, statement: Assignments) -> None:
        values = ((each, self._value(each)) for each in statement.each)
        for each, value in [*values] if statement.exports else values:  # a command's words are all expanded first
            old = self.words.items(each.name)
            if each.items is not None:
                self.arrays.add(each.name)
                self.words.assign(each.name, [*(old if each.appends else ()), *value])
            elif value:
                self.words.assign(each.name, ["".join(old[: each.appends]) + value[0], *old[1:]])
            if statement.exports:
                self.exported.add(each.name)
                self.words.assigned[each.name] = None

    def _value(self, assignment: Assignment) -> list[str]:
        if assignment.items is not None:
            return self.words.fields(assignment.items)
        return [] if assignment.value is None else [self.words.text(assignment.value)]

    def _holds(self, test: Command) -> bool:
        self._line = test.line
        try:
            return self._test(self.words.fields(test.words)) if test.name == "[" else self._keyword_test(test)
        except _TestError as error:
            self._complain(str(error))
            return False

    def _test(self, arguments: Sequence[str]) -> bool:
        match arguments:
            case [] | [_]:
                return any(arguments)
            case ["-z" | "-n" as sign, text]:
                return bool(text) == (sign == "-n")
            case [left, "=" | "==" | "!=" as sign, right]:
                return (left == right) != (sign == "!=")
            case [left, sign, right] if sign in _ORDERS:
                if not all(re.fullmatch(r"[ \t\n]*[-+]?[0-9]{1,18}[ \t]*", side) for side in (left, right)):
                    raise _TestError(f"`{left} {sign} {right}` does not compare whole numbers")
                return bool(_ORDERS[sign](int(left), int(right)))
            case [left, right] if {left, right} & {*_ORDERS, "=", "==", "!="} and not re.fullmatch("-.|!", left):
                raise _TestError(f"`{left} {right}` lacks one side")
        raise Refused(f"the test `{' '.join(arguments)}`")

    def _keyword_test(self, test: Command) -> bool:
        """Its operator is written out, and its operands are not split."""
        text, words = self.words.text, test.words
        literals = [w[0].text if len(w) == 1 and isinstance(w[0], Text) and not w[0].quoted else "" for w in words]
        match literals:
            case [only] if not only.startswith(("-", "!")):
                return bool(text(words[0]))
            case ["-z" | "-n" as sign, _]:
                return bool(text(words[1])) == (sign == "-n")
            case [left, "=" | "==" | "!=" as sign, _] if not re.fullmatch("-.|!", left):
                found = text(words[0])
                return bool(self.words.pattern(words[2]).fullmatch(found)) != (sign == "!=")
            case [left, sign, _] if sign in _ORDERS and not re.fullmatch("-[A-Za-z]|!", left):
                sides = text(words[0]), text(words[2])
                try:
                    return bool(_ORDERS[sign](*map(self.words.number, sides)))
                except BashError as error:
                    raise _TestError(error) from None
        raise Refused("this kind of test")


class _TestError(Exception):
    """It makes the test false, and drops nothing."""
