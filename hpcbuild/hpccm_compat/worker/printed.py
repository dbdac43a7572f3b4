"""Combines what a recipe prints with Stage0 and Stage1, so that each stage appears once."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from hpcbuild.hpccm_compat.dockerfiles import KEYWORDS

_BASE_IMAGE = {
    "docker": re.compile(r"(?m)^FROM (--\S+ )?\S+( (?i:as) \S+)?$"),
    "singularity": re.compile(r"(?im)^bootstrap: *\S+$"),
    "bash": re.compile(r"(?m)^#!/bin/bash -ex$"),
}
_FILE_SYNTAX = re.compile(rf"(?m)^(#|%[a-z]|(?i:bootstrap:)|({'|'.join(KEYWORDS)}) )")
_PREAMBLE_LINE = re.compile(r"(?m)^(?:# *(?:syntax|escape|check) *=|ARG \w+(?:=|$)).*\n")


@dataclass(frozen=True, eq=False)
class RenderedStage:
    stage: object
    text: str
    format: str


@dataclass(frozen=True)
class Document:
    """A rendered file, and the printed lines that are not part of it."""

    text: str
    format: str
    other_output: str


def combine(printed: str, history: Sequence[RenderedStage], implicit: Sequence[RenderedStage], format: str) -> Document:
    """`history` has each stage that the recipe converted to a string, and `implicit` those that `hpccm` prints."""
    parts = _split(printed, history)
    implicit_stages = [each.stage for each in implicit]
    own = "".join(_text(part) for part in parts if isinstance(part, str) or part.stage not in implicit_stages)
    formats = [name for name, pattern in _BASE_IMAGE.items() if pattern.search(own)]
    if implicit and format not in formats:
        # Under `hpccm`, printing is how a recipe adds a line to the top of the Dockerfile.
        preamble = "".join(_PREAMBLE_LINE.findall(own)) if format == "docker" else ""
        text = preamble + "\n\n".join(each.text for each in implicit)
        return Document(text, implicit[-1].format, _PREAMBLE_LINE.sub("", own) if preamble else own)

    stages = [part for part in parts if isinstance(part, RenderedStage)]
    formats += [each.format for each in stages]
    format = format if format in formats or not formats else formats[0]
    # The last printed version of a stage is the complete one.
    final = {id(each.stage): each for each in stages if each.format == format}
    unprinted = {id(each.stage): each.text for each in implicit}
    text, other_output = "", ""
    for part in parts:
        if isinstance(part, str):
            start = match.start() if formats and (match := _FILE_SYNTAX.search(part)) else len(part)
            messages = part[:start] if part[:start].strip() else ""
            text += "\n" + part[start:] if messages else part
            other_output += messages
        elif final.get(id(part.stage)) is part:
            text += unprinted.pop(id(part.stage), part.text)
    text = "\n\n".join([text.strip("\n"), *unprinted.values()])
    return Document(text, implicit[-1].format if unprinted else format, other_output)


def first_stage(text: str, format: str) -> str:
    """Return the text before the second base image and the comments that lead up to it."""
    starts = [match.start() for match in _BASE_IMAGE[format].finditer(text)]
    return re.sub(r"(\n(#.*)?)+\Z", "", text[: starts[1]]) if starts[1:] else text


def _text(part: str | RenderedStage) -> str:
    return part if isinstance(part, str) else part.text


def _split(printed: str, history: Sequence[RenderedStage]) -> list[str | RenderedStage]:
    """Split the printed text into stages and the text between them."""
    by_text = {each.text: each for each in history if each.text}
    if not by_text:
        return [printed]
    longest_first = "|".join(map(re.escape, sorted(by_text, key=len, reverse=True)))
    parts = re.split(f"({longest_first})$", printed, flags=re.MULTILINE)
    # A copy, because one stage may be printed several times with the same text.
    return [RenderedStage(**vars(by_text[part])) if index % 2 else part for index, part in enumerate(parts)]
