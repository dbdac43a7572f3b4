"""Parses the Dockerfile that a plain HPCCM recipe generates."""

import json
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from string import Template

from hpcbuild.hpccm_compat.outline import Copy, Outline, Stage

KEYWORDS = (
    *("ADD", "ARG", "CMD", "COPY", "ENTRYPOINT", "ENV", "EXPOSE", "FROM", "HEALTHCHECK", "LABEL", "MAINTAINER"),
    *("ONBUILD", "RUN", "SHELL", "STOPSIGNAL", "USER", "VOLUME", "WORKDIR"),
)
_COMMENT_OR_BLANK = re.compile(r"\s*(#.*)?")
_HEREDOC = re.compile(r"""(?<!\S)\d*<<-?\s*["']?([^\s"'<]+)""")


@dataclass(frozen=True)
class _Instruction:
    keyword: str
    flags: Sequence[str]
    arguments: str
    text: str
    line: int

    def flag_values(self, name: str) -> list[str]:
        return [flag.partition("=")[2].strip("\"'") for flag in self.flags if flag.startswith(f"--{name}=")]


def parse(text: str) -> Outline:
    lines = text.split("\n")
    instructions = list(_instructions(lines))
    starts = [index for index, each in enumerate(instructions) if each.keyword == "FROM" and each.arguments]
    early = instructions[: starts[0] if starts else None]
    defaults = {
        name: value
        for each in early
        if each.keyword == "ARG"
        for name, _, value in (word.partition("=") for word in _words(each.arguments))
    }
    stages: list[Stage] = []
    for start, end in pairwise([*starts, len(instructions)]):
        first, *steps = instructions[start:end]
        image, *alias = first.arguments.split()
        name = (alias[-1] if alias else f"stage{len(stages)}").lower()
        body = lines[first.line + first.text.count("\n") + 1 : instructions[end].line if instructions[end:] else None]
        base = Template(image).safe_substitute(defaults)
        parent = next((stage for stage in stages if stage.name == base.lower()), None)
        stages.append(
            Stage(
                name,
                "\n".join([" ".join(["FROM", *first.flags, image, "AS", name]), *body]).rstrip("\n"),
                parent.base if parent else None if base == "scratch" else base,
                parent.name if parent else None,
                [copy for step in steps for copy in _copies(step)],
                [step.text for step in steps if step.keyword == "RUN"],
            )
        )
    return Outline(
        "docker",
        "\n".join(lines[: instructions[starts[0]].line if starts else None]).rstrip("\n"),
        stages,
        [each.text for each in early if each.keyword in KEYWORDS and each.keyword != "ARG"],
        [
            each.text.partition("\n")[0]
            for previous, each in pairwise([None, *instructions])
            if each and each.keyword not in KEYWORDS and (not previous or previous.keyword in KEYWORDS)
        ],
    )


def _instructions(lines: Sequence[str]) -> Iterator[_Instruction]:
    """Join continuation lines and here-documents, as Docker does."""
    has_backtick_escape = any(re.match(r"(?i)#\s*escape\s*=\s*`", line) for line in lines[:3])
    continuation = re.compile(r"`\s*$" if has_backtick_escape else r"\\\s*$")
    end = 0
    while (start := end) < len(lines):
        joined, is_open = "", not _COMMENT_OR_BLANK.fullmatch(lines[start])
        while is_open and end < len(lines):
            if not _COMMENT_OR_BLANK.fullmatch(lines[end]):
                joined, is_open = joined + continuation.sub("", lines[end]), bool(continuation.search(lines[end]))
            end += 1
        end = max(end, start + 1)
        for terminator in _HEREDOC.findall(joined):
            end = next((n + 1 for n in range(end, len(lines)) if lines[n].strip("\t\r") == terminator), end)
        if match := re.match(r"\s*(\S+)((?:\s+--\S+)*)(.*)", joined):
            yield _Instruction(match[1].upper(), match[2].split(), match[3].strip(), "\n".join(lines[start:end]), start)


def _copies(step: _Instruction) -> Iterator[Copy]:
    if step.keyword in ("ADD", "COPY"):
        for source in _words(step.arguments)[:-1]:
            if not re.match(r"<<|\w+://|git@", source):
                yield Copy(source, "".join(step.flag_values("from")), step.text)
    for mount in step.flag_values("mount"):
        fields = {key: value for key, _, value in (field.partition("=") for field in mount.split(","))}
        if fields.get("type", "bind") == "bind" or "from" in fields:
            yield Copy(fields.get("source") or fields.get("src", "."), fields.get("from", ""), step.text, is_mount=True)


def _words(arguments: str) -> list[str]:
    """Split arguments that are either a JSON array or separated by spaces."""
    with suppress(ValueError):
        return [*map(str, json.loads(arguments))] if re.match(r'\[\s*"', arguments) else shlex.split(arguments)
    return arguments.split()
