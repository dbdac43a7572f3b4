"""From text to statements."""

import re
from collections.abc import Iterator, Sequence

from hpcbuild.launch.bash.programs import PROGRAMS
from hpcbuild.launch.bash.syntax import (
    Arithmetic,
    Assignment,
    Assignments,
    Command,
    Home,
    If,
    Parameter,
    Refused,
    Statement,
    Substitution,
    Text,
    Word,
)

_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_WORD_END = " \t\n;&|<>()"
_ALONE = r"(?=[ \t\n;]|\Z)"
_BLANKS = r"(?:[ \t]|\\\n)*(?:#[^\n]*)?"
_BREAKS = r"(?:[ \t\n]|\\\n|#[^\n]*)*"
_CLOSERS = rf"(?:elif|else|fi){_ALONE}"


class Parser:
    def __init__(self, text: str) -> None:
        self._text, self._at = text, 0
        self._counted = (0, 1)

    @property
    def line(self) -> int:
        at, line = self._counted
        self._counted = (self._at, line + self._text.count("\n", at, self._at))
        return self._counted[1]

    def lines(self) -> list[list[Statement]]:
        """Statements that share a line stay together, since an error makes bash drop the rest of them."""
        lines = []
        while self._take(_BREAKS) and self._at < len(self._text):
            lines.append([self._statement()])
            while self._end_of_statement() == ";" and self._take(_BLANKS) and not self._sees(r"\n|\Z"):
                lines[-1].append(self._statement())
        return lines

    def _sees(self, pattern: str) -> re.Match[str] | None:
        return re.compile(pattern).match(self._text, self._at)

    def _take(self, pattern: str) -> re.Match[str] | None:
        if match := self._sees(pattern):
            self._at = match.end()
        return match

    def _refusal(self, wanted: str = "") -> Refused:
        found = self._sees(r"[^\n]{1,40}")
        return Refused(f"`{found[0].strip()}`" if found else f"a missing {wanted or 'command'}")

    def _expect(self, pattern: str, wanted: str) -> re.Match[str]:
        if not (match := self._take(pattern)):
            raise self._refusal(wanted)
        return match

    def _end_of_statement(self) -> str:
        self._take(_BLANKS)
        return self._expect(r";(?!;)|\n|\Z", "end of line")[0]

    def _statement(self) -> Statement:
        line = self.line
        if self._take(rf"if{_ALONE}"):
            return If([*self._branches()])
        if name := self._take(rf"(?:source|\.|:){_ALONE}"):
            return Command(line, ":" if name[0] == ":" else "source", self._words())
        exports, each = bool(self._take(rf"export{_ALONE}")), []
        while self._take(_BLANKS) and (head := self._take(rf"({_NAME})(\+?=" + (rf"|{_ALONE})" if exports else ")"))):
            if head[2] and not exports and self._take(r"\("):
                each.append(Assignment(head[1], items=[*self._items()], appends=head[2] == "+="))
            else:
                each.append(Assignment(head[1], self._word(is_value=True) if head[2] else None, None, head[2] == "+="))
        if not each:
            raise self._refusal()
        return Assignments(line, each, exports)

    def _items(self) -> Iterator[Word]:
        while self._take(_BREAKS) and not self._take(rf"\){_ALONE}"):
            if not (words := self._words()):
                raise self._refusal("`)`")
            yield from words

    def _branches(self) -> Iterator[tuple[Command | None, Sequence[Statement]]]:
        keyword = "elif"
        while keyword == "elif":
            yield self._condition(), [*self._body()]
            keyword = self._expect(_CLOSERS, "`fi`")[0]
        if keyword == "else":
            yield None, [*self._body()]
            self._expect(rf"fi{_ALONE}", "`fi`")

    def _condition(self) -> Command:
        self._take(_BREAKS)
        line, opener = self.line, self._expect(r"\[\[?(?=[ \t])", "test")[0]
        words, closer = self._words(), "]" * len(opener)
        if not words or words[-1] != [Text(closer, False)]:
            raise self._refusal(f"`{closer}`")
        self._end_of_statement()
        self._take(_BREAKS)
        self._expect(rf"then{_ALONE}", "`then`")
        return Command(line, opener, words[:-1])

    def _body(self) -> Iterator[Statement]:
        self._take(_BREAKS)
        while True:
            yield self._statement()
            self._end_of_statement()
            if self._take(_BREAKS) and self._sees(rf"{_CLOSERS}|\Z"):
                return

    def _words(self) -> list[Word]:
        words = []
        while self._take(_BLANKS) and (word := self._word()):
            if any(isinstance(part, Text) and not part.quoted and re.search(r"\{|=~|:~", part.text) for part in word):
                raise Refused("brace or tilde expansion inside a word")
            words.append(word)
        return words

    def _word(self, ends: str = _WORD_END, *, quoted: bool = False, is_value: bool = False) -> Word:
        """Up to one of `ends`. A tilde counts at the start, and in a value after a colon too."""
        parts: list[Text | Parameter | Arithmetic | Substitution | Home] = []
        plain = rf"[^{re.escape(ends)}\\$`\"'~]+|[~']"
        while self._at < len(self._text) and self._text[self._at] not in ends:
            last = parts[-1] if parts else None
            after_colon = is_value and isinstance(last, Text) and not last.quoted and last.text.endswith(":")
            if self._take(r"\\\n"):
                continue
            if escape := self._take(rf"\\([\\$`\"{'}' * ('}' in ends)}])" if quoted else r"\\(.)"):
                parts.append(Text(escape[1], True))
            elif not quoted and self._take("'"):
                parts.append(Text(self._expect(r"([^']*)'", "quote")[1], True))
            elif self._take('"'):
                parts += [Text("", True), *self._word('"', quoted=True)]
                self._expect('"', "quote")
            elif not quoted and (not parts or after_colon) and self._sees("~"):
                self._expect(rf"~(?=[/{':' * is_value}{re.escape(ends)}]|\Z)", "path")
                parts.append(Home())
            elif self._sees(r"\$"):
                parts.append(self._expansion(quoted, is_value))
            elif quoted and "}" in ends and self._sees("'"):
                raise Refused('a single quote inside "${...}"')
            else:
                parts.append(Text(self._expect(plain + r"|\\" * quoted, "word")[0], quoted))
        return parts

    def _expansion(self, quoted: bool, is_value: bool) -> Text | Parameter | Arithmetic | Substitution:
        if self._take(r"\$\(\("):
            return Arithmetic(self._expression())
        if self._take(r"\$\("):
            return Substitution([*self._pipeline()], quoted)
        if name := self._take(rf"\$({_NAME})"):
            return Parameter(name[1], quoted)
        if head := self._take(rf"\$\{{({_NAME})(?:\[(0|[1-9][0-9]*)\])?(:?[-=+]|%%?|##?|(?=\}}))"):
            is_pattern = head[3].startswith(("%", "#"))
            if head[2] and head[3].endswith("="):
                raise Refused("an assignment to an array's item")
            operand = self._word("}", quoted=quoted and not is_pattern, is_value=is_value and head[3][-1:] in "-+")
            self._expect(r"\}", "`}`")
            return Parameter(head[1], quoted, int(head[2] or 0), head[3], operand)
        return Text(self._expect(r"\$(?=[ \t\n/.,:;]|\Z" + '|"' * quoted + ")", "name")[0], quoted)

    def _expression(self) -> Word:
        parts: list[Text | Parameter | Arithmetic | Substitution | Home] = []
        depth = 0
        while True:
            parts += self._word("()", quoted=True)
            if not depth and self._take(r"\)\)"):
                return parts
            bracket = self._expect(r"[()]" if depth else r"\(", "`))`")[0]
            depth += 1 if bracket == "(" else -1
            parts.append(Text(bracket, True))

    def _pipeline(self) -> Iterator[Sequence[Word]]:
        while True:
            self._take(_BLANKS)
            if not self._sees(rf"(?:{'|'.join(PROGRAMS)})[ \t]"):
                raise self._refusal()
            yield self._words()
            if self._expect(r"\|(?!\|)|\)", "`)`")[0] == ")":
                return
