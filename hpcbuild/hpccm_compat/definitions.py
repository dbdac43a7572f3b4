"""Mends the stages of HPCCM's Singularity output, so that each is kept and can be built."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

_HEADER = re.compile(r"(?m)^BootStrap: (\S+)\nFrom: (.*)(?:\nStage: (\S+))?$")
_INTO_TMP = re.compile(r"(?m)^( +\S+ )(/(?:var/)?tmp)(/\S*)?$")
_STAGED = "/hpcbuild-staged"


@dataclass(frozen=True)
class Stage:
    name: str
    bootstrap: str
    origin: str
    comments: str
    body: str

    @property
    def docker_base(self) -> str | None:
        return self.origin if self.bootstrap == "docker" else None

    @property
    def text(self) -> str:
        header = f"Bootstrap: {self.bootstrap}\nFrom: {self.origin}\nStage: {self.name}" if self.bootstrap else ""
        return self.comments + header + _past_tmp(self.body)

    @property
    def sections(self) -> Iterator[tuple[str, str]]:
        for part in re.split(r"(?m)^(?=%)", self.body)[1:]:
            title, _, lines = part.partition("\n")
            yield title.split()[0][1:], lines


def standalone(texts: Sequence[str]) -> list[Stage]:
    """Each has a name; and one that starts from another repeats its steps, or it would be a pull of that name."""
    stages: dict[str, Stage] = {}

    def by_name(match: re.Match[str]) -> str:
        return f"%files from {[*stages][int(match[1])]}" if int(match[1]) < len(stages) else match[0]

    for text in texts:
        comments, *parts = _HEADER.split(text)
        if not parts:  # a fragment, which is meant to be included
            stages[f"stage{len(stages)}"] = Stage(f"stage{len(stages)}", "", "", "", text)
        for bootstrap, origin, given, body in zip(*(parts[n::4] for n in range(4)), strict=True):
            name, body = given or f"stage{len(stages)}", re.sub(r"(?m)^%files from (\d+)$", by_name, body)
            if parent := stages.get(origin):
                bootstrap, origin, body = parent.bootstrap, parent.origin, f"{parent.body}\n{body}"
            stages[name], comments = Stage(name, bootstrap, origin, comments, body), ""
    return [*stages.values()]


def _past_tmp(body: str) -> str:
    """%post cannot see what %files puts in /tmp or /var/tmp, so that waits elsewhere until then."""
    parts = re.split(r"(?m)^(?=%)", body)
    directories: set[str] = set()
    for number, part in enumerate(parts):
        if part.startswith("%files"):
            directories.update(directory for _, directory, _ in _INTO_TMP.findall(part))
            parts[number] = _INTO_TMP.sub(lambda match: f"{match[1]}{_STAGED}{match[2]}{match[3] or '/'}", part)
    if not directories:
        return body
    moves = "".join(
        f"    (cd {_STAGED}{directory} && find . -mindepth 1 -maxdepth 1 -exec cp -a {{}} {directory}/ ';')\n"
        for directory in sorted(directories)
    )
    return "".join([parts[0], f"%post\n{moves}    rm -r {_STAGED}\n", *parts[1:]])
