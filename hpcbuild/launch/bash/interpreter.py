"""Interprets the statements of a run config, and of the files that it sources."""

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

_COMPARISONS = {f"-{name}": getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
_UNSUPPORTED_HINT = (
    "hpcbuild reads run configs without executing them, and supports only the syntax listed in docs/clusters.md. "
    "Replace this code with the value that it produces."
)


@dataclass(frozen=True)
class RunConfig:
    """The variables that a run config sets or exports. Inherited variables that it only reads are excluded."""

    variables: Mapping[str, str]
    arrays: Mapping[str, Sequence[str]]
    exported: frozenset[str]  # exported by the files, rather than inherited from the environment
    warnings: Sequence[str]


def read_run_config(path: Path, environment: Mapping[str, str]) -> RunConfig:
    """Return the variables that bash would have after sourcing the file, without executing it."""
    shell = _Shell(environment)
    shell.source(path.absolute())
    values = {name: [*map(unmask_path, shell.expander.values.get(name, []))] for name in shell.expander.assigned}
    for name, items in values.items():
        if re.search("[\udc80-\udcff]", "".join(items)):
            raise ConfigError(
                f"{display_path(path)}: the value of {name} is not valid UTF-8", "Save the file as UTF-8."
            )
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
        self.warnings.append(
            f"{self._location}: {message}. Bash would also report this and continue. Check for an unset variable"
        )

    def source(self, path: Path) -> None:
        self._files_sourced += 1
        if len(self.expander.source_stack) >= MAX_NESTED_FILES or self._files_sourced > MAX_SOURCED_FILES:
            limits = f"more than {MAX_NESTED_FILES} levels deep or more than {MAX_SOURCED_FILES} times"
            raise ConfigError(
                f"{self._location}: files are sourced {limits}",
                "Check that the files do not source each other in a loop.",
            )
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
            construct = error if isinstance(error, UnsupportedSyntax) else "nesting that is too deep"
            raise ConfigError(
                f"{self._location}: unsupported syntax: {unmask_path(str(construct))}", _UNSUPPORTED_HINT
            ) from None
        self.expander.source_stack.pop()

    def _run(self, statements: Sequence[Statement]) -> None:
        for statement in statements:
            if isinstance(statement, If):
                taken = (body for test, body in statement.branches if not test or self._condition_is_true(test))
                self._run(next(taken, ()))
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
            raise UnsupportedSyntax("`source` without exactly one argument")
        if not (path := Path(unmask_path(arguments[0]))).is_file():
            raise ConfigError(
                f"{self._location}: the sourced file {path} does not exist",
                "Keep the run config together with the files that it sources.",
            )
        self.source(path)

    def _assign(self, statement: Assignments) -> None:
        values = ((assignment, self._value(assignment)) for assignment in statement.assignments)
        # `export` is a command, so all of its arguments are expanded before the first one is assigned.
        for assignment, value in [*values] if statement.exports else values:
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
            if test.name == "[":
                return self._single_bracket_test(self.expander.fields(test.words))
            return self._double_bracket_test(test)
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
            case [left, op, right] if op in _COMPARISONS:
                if not all(re.fullmatch(r"[ \t\n]*[-+]?[0-9]{1,18}[ \t]*", operand) for operand in (left, right)):
                    raise _TestError(f"`{left} {op} {right}` has an operand that is not an integer")
                return bool(_COMPARISONS[op](int(left), int(right)))
            case [left, right] if {left, right} & {*_COMPARISONS, "=", "==", "!="} and not re.fullmatch("-.|!", left):
                raise _TestError(f"`{left} {right}` is missing an operand")
        raise UnsupportedSyntax(f"the test `{' '.join(arguments)}`")

    def _double_bracket_test(self, test: Command) -> bool:
        """Evaluate `[[ ]]`, in which the operator must be a literal word and the operands are not split."""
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
            case [left, op, _] if op in _COMPARISONS and not re.fullmatch("-[A-Za-z]|!", left):
                operands = text(words[0]), text(words[2])
                try:
                    return bool(_COMPARISONS[op](*map(self.expander.number, operands)))
                except BashError as error:
                    raise _TestError(error) from None
        raise UnsupportedSyntax("this form of `[[ ]]` test")


class _TestError(Exception):
    """An error in a test. It makes the test false, but unlike BashError it does not abort the rest of the line."""
