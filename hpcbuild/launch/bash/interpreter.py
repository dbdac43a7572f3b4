"""Goes through a file's statements, and those of the files that it sources."""

import operator
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from hpcbuild.launch.bash.commands import mask_path, unmask_path
from hpcbuild.launch.bash.expansion import Expander
from hpcbuild.launch.bash.parser import Parser
from hpcbuild.launch.bash.syntax import (
    Assignment,
    Assignments,
    BashError,
    Command,
    If,
    LiteralText,
    Statement,
    UnsupportedSyntax,
)
from hpcbuild.util.errors import ConfigError
from hpcbuild.util.files import display_path, read_text
from hpcbuild.util.limits import MAX_NESTED_FILES, MAX_SOURCED_FILES

_INTEGER_COMPARISONS = {f"-{name}": getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
_UNSUPPORTED_HINT = (
    "A run config is read, and never run. docs/clusters.md lists what it may have; set the value outright."
)


@dataclass(frozen=True)
class RunConfig:
    """Only what the files set or export."""

    variables: Mapping[str, str]
    arrays: Mapping[str, Sequence[str]]
    exported: frozenset[str]  # by the files themselves
    warnings: Sequence[str]


def read_run_config(path: Path, environment: Mapping[str, str]) -> RunConfig:
    shell = _Shell(environment)
    shell.source(path.absolute())
    values = {name: [*map(unmask_path, shell.expander.values.get(name, []))] for name in shell.expander.assigned}
    for name, items in values.items():
        if re.search("[\udc80-\udcff]", "".join(items)):
            raise ConfigError(f"{display_path(path)}: the value of {name} is not UTF-8 text", "Save the file as UTF-8.")
    return RunConfig(
        {name: items[0] for name, items in values.items() if items and name not in shell.arrays},
        {name: items for name, items in values.items() if name in shell.arrays},
        frozenset(shell.exported),
        shell.warnings,
    )


class _Shell:
    def __init__(self, environment: Mapping[str, str]) -> None:
        self.expander = Expander({name: [value] for name, value in environment.items()}, {}, [], self._warn)
        self.exported: set[str] = set()
        self.arrays: set[str] = set()
        self.warnings: list[str] = []
        self._line, self._files_sourced = 0, 0

    @property
    def _location(self) -> str:
        return f"{display_path(Path(unmask_path(self.expander.source_stack[-1])))}:{self._line}"

    def _warn(self, message: str) -> None:
        self.warnings.append(f"{self._location}: {message}. Bash says so too, and goes on. Is a variable unset?")

    def source(self, path: Path) -> None:
        self._files_sourced += 1
        if len(self.expander.source_stack) >= MAX_NESTED_FILES or self._files_sourced > MAX_SOURCED_FILES:
            limits = f"more than {MAX_NESTED_FILES} deep, or more than {MAX_SOURCED_FILES} times"
            raise ConfigError(f"{self._location}: files are sourced {limits}", "Do they source each other?")
        parser = Parser(read_text(path, errors="surrogateescape"))  # a comment may be in any encoding
        self.expander.source_stack.append(mask_path(str(path)))
        try:
            try:
                lines = parser.lines()
            finally:
                self._line = parser.line
            for statements in lines:
                try:
                    self._run(statements)
                except BashError as error:
                    self._warn(str(error))
        except (UnsupportedSyntax, RecursionError) as error:
            construct = error if isinstance(error, UnsupportedSyntax) else "nesting this deep"
            raise ConfigError(
                f"{self._location}: cannot read {unmask_path(str(construct))}", _UNSUPPORTED_HINT
            ) from None
        self.expander.source_stack.pop()

    def _run(self, statements: Sequence[Statement]) -> None:
        for statement in statements:
            if isinstance(statement, If):
                self._run(
                    next((body for test, body in statement.branches if not test or self._condition_is_true(test)), ())
                )
                continue
            self._line = statement.line
            if isinstance(statement, Assignments):
                self._assign(statement)
            elif statement.name == ":":
                for word in statement.words:
                    self.expander.text(word)
            else:
                self._source_command(self.expander.fields(statement.words))

    def _source_command(self, arguments: Sequence[str]) -> None:
        if len(arguments) != 1:
            raise UnsupportedSyntax("`source` with anything but one file")
        if not (path := Path(unmask_path(arguments[0]))).is_file():
            raise ConfigError(
                f"{self._location}: there is no file {path} to source", "Keep the config with its siblings."
            )
        self.source(path)

    def _assign(self, statement: Assignments) -> None:
        values = ((assignment, self._value(assignment)) for assignment in statement.assignments)
        for assignment, value in [*values] if statement.exports else values:  # a command's words are all expanded first
            current = self.expander.items(assignment.name)
            if assignment.items is not None:
                self.arrays.add(assignment.name)
                self.expander.assign(assignment.name, [*(current if assignment.appends else ()), *value])
            elif value:
                self.expander.assign(assignment.name, ["".join(current[: assignment.appends]) + value[0], *current[1:]])
            if statement.exports:
                self.exported.add(assignment.name)
                self.expander.assigned[assignment.name] = None

    def _value(self, assignment: Assignment) -> list[str]:
        if assignment.items is not None:
            return self.expander.fields(assignment.items)
        return [] if assignment.value is None else [self.expander.text(assignment.value)]

    def _condition_is_true(self, test: Command) -> bool:
        self._line = test.line
        try:
            return (
                self._single_bracket_test(self.expander.fields(test.words))
                if test.name == "["
                else self._double_bracket_test(test)
            )
        except _TestError as error:
            self._warn(str(error))
            return False

    def _single_bracket_test(self, arguments: Sequence[str]) -> bool:
        match arguments:
            case [] | [_]:
                return any(arguments)
            case ["-z" | "-n" as op, text]:
                return bool(text) == (op == "-n")
            case [left, "=" | "==" | "!=" as op, right]:
                return (left == right) != (op == "!=")
            case [left, op, right] if op in _INTEGER_COMPARISONS:
                if not all(re.fullmatch(r"[ \t\n]*[-+]?[0-9]{1,18}[ \t]*", operand) for operand in (left, right)):
                    raise _TestError(f"`{left} {op} {right}` does not compare whole numbers")
                return bool(_INTEGER_COMPARISONS[op](int(left), int(right)))
            case [left, right] if {left, right} & {*_INTEGER_COMPARISONS, "=", "==", "!="} and not re.fullmatch(
                "-.|!", left
            ):
                raise _TestError(f"`{left} {right}` lacks one side")
        raise UnsupportedSyntax(f"the test `{' '.join(arguments)}`")

    def _double_bracket_test(self, test: Command) -> bool:
        """Its operator is written out, and its operands are not split."""
        text, words = self.expander.text, test.words
        literals = [
            word[0].text if len(word) == 1 and isinstance(word[0], LiteralText) and not word[0].quoted else ""
            for word in words
        ]
        match literals:
            case [only] if not only.startswith(("-", "!")):
                return bool(text(words[0]))
            case ["-z" | "-n" as op, _]:
                return bool(text(words[1])) == (op == "-n")
            case [left, "=" | "==" | "!=" as op, _] if not re.fullmatch("-.|!", left):
                value = text(words[0])
                return bool(self.expander.pattern(words[2]).fullmatch(value)) != (op == "!=")
            case [left, op, _] if op in _INTEGER_COMPARISONS and not re.fullmatch("-[A-Za-z]|!", left):
                operands = text(words[0]), text(words[2])
                try:
                    return bool(_INTEGER_COMPARISONS[op](*map(self.expander.number, operands)))
                except BashError as error:
                    raise _TestError(error) from None
        raise UnsupportedSyntax("this kind of test")


class _TestError(Exception):
    """It makes the test false, and drops nothing."""
