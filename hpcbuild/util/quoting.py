"""Keeps text as text in the shell lines that hpcbuild writes."""

import shlex

_LINE_WIDTH = 90


class Shell(str):
    """A word that is shell syntax on purpose, such as `"$JOBS"`, and is written as it stands."""


def quote(text: str) -> str:
    """One shell word, on one line, that both a Dockerfile and a Singularity definition leave alone."""
    if isinstance(text, Shell):
        return text
    # A Dockerfile cannot hold a newline in a word, so build steps have it in $NL.
    word = '"$NL"'.join(shlex.quote(line) for line in text.split("\n"))
    # Singularity would take {{ name }} for a build argument.
    while "{{" in word:
        word = word.replace("{{", "{''{")
    return word


def command(*argv: str) -> str:
    """A quoted command line. A long one gets one argument a line."""
    words = [quote(word) for word in argv]
    if len(line := " ".join(words)) <= _LINE_WIDTH:
        return line
    head = next((n for n, word in enumerate(words) if n and not _joins_head(words[n - 1], word)), len(words))
    return " \\\n    ".join([" ".join(words[:head]), *words[head:]])


def _joins_head(previous: str, word: str) -> bool:
    """Sub-commands stay beside their program, as in `python3 -m pip install`."""
    return word == "-m" or (word.isalpha() and (previous == "-m" or not previous.startswith("-")))
