"""Parses the text of a run config into statements."""

import re
from collections.abc import Iterator, Sequence

from hpcbuild.launch.bash.commands import COMMANDS
from hpcbuild.launch.bash.syntax import (
    ArithmeticExpansion,
    Assignment,
    Assignments,
    Command,
    CommandSubstitution,
    If,
    LiteralText,
    ParameterExpansion,
    Statement,
    Tilde,
    UnsupportedSyntax,
    Word,
)

_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_WORD_END = " \t\n;&|<>()"
_TOKEN_END = r"(?=[ \t\n;]|\Z)"
_BLANKS = r"(?:[ \t]|\\\n)*(?:#[^\n]*)?"
_LINE_BREAKS = r"(?:[ \t\n]|\\\n|#[^\n]*)*"
_BRANCH_END = rf"(?:elif|else|fi){_TOKEN_END}"


class Parser:
    def __init__(self, text: str) -> None:
        self._text, self._position = text, 0
        self._line_cache = (0, 1)  # the last position whose line number was computed, and that number

    @property
    def line(self) -> int:
        position, line = self._line_cache
        self._line_cache = (self._position, line + self._text.count("\n", position, self._position))
        return self._line_cache[1]

    def lines(self) -> list[list[Statement]]:
        """Return the statements grouped by line, because an expansion error makes bash skip the rest of the line."""
        lines = []
        while self._accept(_LINE_BREAKS) and self._position < len(self._text):
            lines.append([self._statement()])
            while self._end_of_statement() == ";" and self._accept(_BLANKS) and not self._peek(r"\n|\Z"):
                lines[-1].append(self._statement())
        return lines

    def _peek(self, pattern: str) -> re.Match[str] | None:
        return re.compile(pattern).match(self._text, self._position)

    def _accept(self, pattern: str) -> re.Match[str] | None:
        if match := self._peek(pattern):
            self._position = match.end()
        return match

    def _unsupported(self, expected: str = "") -> UnsupportedSyntax:
        found = self._peek(r"[^\n]{1,40}")
        return UnsupportedSyntax(f"`{found[0].strip()}`" if found else f"a missing {expected or 'command'}")

    def _expect(self, pattern: str, expected: str) -> re.Match[str]:
        if not (match := self._accept(pattern)):
            raise self._unsupported(expected)
        return match

    def _end_of_statement(self) -> str:
        self._accept(_BLANKS)
        return self._expect(r";(?!;)|\n|\Z", "end of line")[0]

    def _statement(self) -> Statement:
        line = self.line
        if self._accept(rf"if{_TOKEN_END}"):
            return If([*self._branches()])
        if name := self._accept(rf"(?:source|\.|:){_TOKEN_END}"):
            return Command(line, ":" if name[0] == ":" else "source", self._words())
        exports, assignments = bool(self._accept(rf"export{_TOKEN_END}")), []
        while self._accept(_BLANKS) and (
            head := self._accept(rf"({_NAME})(\+?=" + (rf"|{_TOKEN_END})" if exports else ")"))
        ):
            if head[2] and not exports and self._accept(r"\("):
                assignments.append(Assignment(head[1], items=[*self._array_items()], appends=head[2] == "+="))
            else:
                assignments.append(
                    Assignment(head[1], self._word(is_value=True) if head[2] else None, None, head[2] == "+=")
                )
        if not assignments:
            raise self._unsupported()
        return Assignments(line, assignments, exports)

    def _array_items(self) -> Iterator[Word]:
        while self._accept(_LINE_BREAKS) and not self._accept(rf"\){_TOKEN_END}"):
            if not (words := self._words()):
                raise self._unsupported("`)`")
            yield from words

    def _branches(self) -> Iterator[tuple[Command | None, Sequence[Statement]]]:
        keyword = "elif"
        while keyword == "elif":
            yield self._condition(), [*self._body()]
            keyword = self._expect(_BRANCH_END, "`fi`")[0]
        if keyword == "else":
            yield None, [*self._body()]
            self._expect(rf"fi{_TOKEN_END}", "`fi`")

    def _condition(self) -> Command:
        self._accept(_LINE_BREAKS)
        line, opener = self.line, self._expect(r"\[\[?(?=[ \t])", "test")[0]
        words, closer = self._words(), "]" * len(opener)
        if not words or words[-1] != [LiteralText(closer, False)]:
            raise self._unsupported(f"`{closer}`")
        self._end_of_statement()
        self._accept(_LINE_BREAKS)
        self._expect(rf"then{_TOKEN_END}", "`then`")
        return Command(line, opener, words[:-1])

    def _body(self) -> Iterator[Statement]:
        self._accept(_LINE_BREAKS)
        while True:
            yield self._statement()
            self._end_of_statement()
            if self._accept(_LINE_BREAKS) and self._peek(rf"{_BRANCH_END}|\Z"):
                return

    def _words(self) -> list[Word]:
        words = []
        while self._accept(_BLANKS) and (word := self._word()):
            if any(
                isinstance(part, LiteralText) and not part.quoted and re.search(r"\{|=~|:~", part.text) for part in word
            ):
                raise UnsupportedSyntax("brace or tilde expansion inside a word")
            words.append(word)
        return words

    def _word(self, terminators: str = _WORD_END, *, quoted: bool = False, is_value: bool = False) -> Word:
        """Parse a word up to one of `terminators`. A tilde expands at the start, and after a colon in a value."""
        parts: list[LiteralText | ParameterExpansion | ArithmeticExpansion | CommandSubstitution | Tilde] = []
        plain = rf"[^{re.escape(terminators)}\\$`\"'~]+|[~']"
        while self._position < len(self._text) and self._text[self._position] not in terminators:
            last = parts[-1] if parts else None
            after_colon = is_value and isinstance(last, LiteralText) and not last.quoted and last.text.endswith(":")
            if self._accept(r"\\\n"):
                continue
            if escape := self._accept(rf"\\([\\$`\"{'}' * ('}' in terminators)}])" if quoted else r"\\(.)"):
                parts.append(LiteralText(escape[1], True))
            elif not quoted and self._accept("'"):
                parts.append(LiteralText(self._expect(r"([^']*)'", "quote")[1], True))
            elif self._accept('"'):
                parts += [LiteralText("", True), *self._word('"', quoted=True)]
                self._expect('"', "quote")
            elif not quoted and (not parts or after_colon) and self._peek("~"):
                self._expect(rf"~(?=[/{':' * is_value}{re.escape(terminators)}]|\Z)", "path")
                parts.append(Tilde())
            elif self._peek(r"\$"):
                parts.append(self._expansion(quoted, is_value))
            elif quoted and "}" in terminators and self._peek("'"):
                raise UnsupportedSyntax('a single quote inside "${...}"')
            else:
                parts.append(LiteralText(self._expect(plain + r"|\\" * quoted, "word")[0], quoted))
        return parts

    def _expansion(
        self, quoted: bool, is_value: bool
    ) -> LiteralText | ParameterExpansion | ArithmeticExpansion | CommandSubstitution:
        if self._accept(r"\$\(\("):
            return ArithmeticExpansion(self._expression())
        if self._accept(r"\$\("):
            return CommandSubstitution([*self._pipeline()], quoted)
        if name := self._accept(rf"\$({_NAME})"):
            return ParameterExpansion(name[1], quoted)
        if head := self._accept(rf"\$\{{({_NAME})(?:\[(0|[1-9][0-9]*)\])?(:?[-=+]|%%?|##?|(?=\}}))"):
            is_pattern = head[3].startswith(("%", "#"))
            if head[2] and head[3].endswith("="):
                raise UnsupportedSyntax("an assignment to an array element")
            operand = self._word("}", quoted=quoted and not is_pattern, is_value=is_value and head[3][-1:] in "-+")
            self._expect(r"\}", "`}`")
            return ParameterExpansion(head[1], quoted, int(head[2] or 0), head[3], operand)
        return LiteralText(self._expect(r"\$(?=[ \t\n/.,:;]|\Z" + '|"' * quoted + ")", "name")[0], quoted)

    def _expression(self) -> Word:
        parts: list[LiteralText | ParameterExpansion | ArithmeticExpansion | CommandSubstitution | Tilde] = []
        depth = 0
        while True:
            parts += self._word("()", quoted=True)
            if not depth and self._accept(r"\)\)"):
                return parts
            bracket = self._expect(r"[()]" if depth else r"\(", "`))`")[0]
            depth += 1 if bracket == "(" else -1
            parts.append(LiteralText(bracket, True))

    def _pipeline(self) -> Iterator[Sequence[Word]]:
        while True:
            self._accept(_BLANKS)
            if not self._peek(rf"(?:{'|'.join(COMMANDS)})[ \t]"):
                raise self._unsupported()
            yield self._words()
            if self._expect(r"\|(?!\|)|\)", "`)`")[0] == ")":
                return
