"""Rewrites the stages of HPCCM's Singularity output, so that every stage is kept and can be built."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

_HEADER = re.compile(r"(?m)^BootStrap: (\S+)\nFrom: (.*)(?:\nStage: (\S+))?$")
_COPY_TO_TMP = re.compile(r"(?m)^( +\S+ )(/(?:var/)?tmp)(/\S*)?$")
_STAGING_DIR = "/hpcbuild-staged"


@dataclass(frozen=True)
class Stage:
    """One stage of a Singularity definition file."""

    name: str
    bootstrap: str
    base: str
    comments: str
    body: str

    @property
    def docker_base(self) -> str | None:
        return self.base if self.bootstrap == "docker" else None

    @property
    def text(self) -> str:
        header = f"Bootstrap: {self.bootstrap}\nFrom: {self.base}\nStage: {self.name}" if self.bootstrap else ""
        return self.comments + header + _redirect_tmp_copies(self.body)

    @property
    def sections(self) -> Iterator[tuple[str, str]]:
        """The name and content of each section, such as %post."""
        for part in re.split(r"(?m)^(?=%)", self.body)[1:]:
            title, _, lines = part.partition("\n")
            yield title.split()[0][1:], lines


def standalone_stages(texts: Sequence[str]) -> list[Stage]:
    """Parse HPCCM's output into named stages that do not use each other as base images.

    A stage that is based on an earlier stage repeats that stage's steps. Otherwise, Singularity would try to pull the
    earlier stage's name from a registry.
    """
    stages: dict[str, Stage] = {}

    def replace_index_with_name(match: re.Match[str]) -> str:
        return f"%files from {[*stages][int(match[1])]}" if int(match[1]) < len(stages) else match[0]

    for text in texts:
        comments, *parts = _HEADER.split(text)
        if not parts:  # a fragment without a base image, meant to be included in another file
            stages[f"stage{len(stages)}"] = Stage(f"stage{len(stages)}", "", "", "", text)
        for bootstrap, base, declared_name, body in zip(*(parts[n::4] for n in range(4)), strict=True):
            name, body = (
                declared_name or f"stage{len(stages)}",
                re.sub(r"(?m)^%files from (\d+)$", replace_index_with_name, body),
            )
            if parent := stages.get(base):
                bootstrap, base, body = parent.bootstrap, parent.base, f"{parent.body}\n{body}"
            stages[name], comments = Stage(name, bootstrap, base, comments, body), ""
    return [*stages.values()]


def _redirect_tmp_copies(body: str) -> str:
    """Make the files that %files copies to /tmp or /var/tmp visible in %post.

    %post cannot see files in those directories, so they are copied to a staging directory and moved into place when
    %post starts.
    """
    parts = re.split(r"(?m)^(?=%)", body)
    directories: set[str] = set()
    for index, part in enumerate(parts):
        if part.startswith("%files"):
            directories.update(directory for _, directory, _ in _COPY_TO_TMP.findall(part))
            parts[index] = _COPY_TO_TMP.sub(lambda match: f"{match[1]}{_STAGING_DIR}{match[2]}{match[3] or '/'}", part)
    if not directories:
        return body
    moves = "".join(
        f"    (cd {_STAGING_DIR}{directory} && find . -mindepth 1 -maxdepth 1 -exec cp -a {{}} {directory}/ ';')\n"
        for directory in sorted(directories)
    )
    return "".join([parts[0], f"%post\n{moves}    rm -r {_STAGING_DIR}\n", *parts[1:]])
