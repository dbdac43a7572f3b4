"""Writes stages as a Singularity definition.

There, files from other stages arrive before any command runs, so they are kept aside until their step.
"""

import base64
import json
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import assert_never

from hpccm.primitives import comment

from hpcbuild.model.stages import Copy, CopyFromContext, Download, Env, ImageConfig, Run, Stage, Step, Workdir, Write
from hpcbuild.render.graph.hpccm_blocks import hpccm_scope
from hpcbuild.util.errors import ConfigError
from hpcbuild.util.quoting import command, quote

# Names a folder of files that Docker would mount at /run/secrets.
SECRETS_VARIABLE = "HPCBUILD_SECRETS"
ENVIRONMENT_SCRIPT = "10-docker2singularity.sh"

_ASIDE = "/hpcbuild-aside"
# Singularity reads these as a section, a new stage or a build argument, even inside a here-document.
_SYNTAX = re.compile(r"(?im)^\s*%|^bootstrap:|\{\{")
_PLACE = 'place() { mkdir -p "$2"; cp -alf "$1/." "$2"; rm -rf "$1"; }'
_LEND_SECRETS = f'[ -z "${{{SECRETS_VARIABLE}-}}" ] || ln -s "${SECRETS_VARIABLE}" /run/secrets'
_PREAMBLE = [
    "# shellcheck disable=SC1090,SC1091,SC2016,SC2030,SC2031 # files that the image has; text; each step's own exports",
    "{ set -e +x; } 2>/dev/null",
    "umask 022",
    'for file in /.singularity.d/env/10-docker*.sh; do if [ -f "$file" ]; then . "$file"; fi; done',
]


def definition(stages: Sequence[Stage], header: str) -> str:
    written = [stage_text(stage, is_last=stage is stages[-1]) for stage in stages]
    return "\n\n".join([_commented(header), *written]) + "\n"


def stage_text(stage: Stage, *, is_last: bool = False) -> str:
    origin = "Bootstrap: scratch" if stage.image == "scratch" else f"Bootstrap: docker\nFrom: {stage.image}"
    return f"{_commented(stage.comment)}\n{origin}\nStage: {stage.name}\n{steps_text(stage.steps, is_last=is_last)}"


def steps_text(steps: Sequence[Step], *, is_last: bool = False) -> str:
    return _joined(_Sections.of(steps).by_name(is_last))


def conversion_definition(archive: Path, config: ImageConfig | None) -> str:
    """The definition that makes a SIF file of a Docker archive.

    Apptainer's own script for the image's variables would run a `$(...)` in a value. ENVIRONMENT_SCRIPT replaces it.
    """
    files = [f"{ENVIRONMENT_SCRIPT} /.singularity.d/env/{ENVIRONMENT_SCRIPT}"]
    sections = {"files": files, **(_config_sections(config) if config else {})}
    return f"Bootstrap: docker-archive\nFrom: {archive}\n{_joined(sections)}\n"


def environment_script(env: Sequence[str]) -> str:
    pairs = (entry.partition("=") for entry in env)
    exports = [f"export {name}={shlex.quote(value)}\n" for name, _, value in pairs if name.isidentifier()]
    return "".join(["#!/bin/sh\n", *exports])


def shell_script(steps: Sequence[Step]) -> str:
    """The %post of steps that take no files from other stages."""
    return "\n".join(_Sections.of(steps).post) + "\n"


def _commented(text: str) -> str:
    with hpccm_scope():
        return str(comment(text, reformat=False))


def _joined(sections: Mapping[str, Sequence[str]]) -> str:
    return "\n".join("\n    ".join([f"\n%{name}", *lines]) for name, lines in sections.items() if lines)


@dataclass
class _Sections:
    files: dict[str, list[str]] = field(default_factory=dict)  # by stage; "" is the build context
    post: list[str] = field(default_factory=list)
    environment: list[str] = field(default_factory=list)
    config: ImageConfig | None = None
    aside: int = 0
    has_secrets: bool = False

    @classmethod
    def of(cls, steps: Sequence[Step]) -> "_Sections":
        sections = cls()
        for step in steps:
            sections.add(step)
        return sections

    def add(self, step: Step) -> None:
        match step:
            case Run():
                self._run(step)
            case Copy():
                self.post.append(f"place {self._keep_aside(step.stage, step.source)} {step.target}")
            case Write():
                self.post += _write(step)
            case Env():
                self.post += _exports(step)
                self.environment += _exports(step)
            case Workdir():
                self.post += [command("mkdir", "-p", step.path), f"cd {quote(step.path)} || exit"]
            case ImageConfig():
                self.config = step
                self.post += [command("mkdir", "-p", step.workdir)] if step.workdir else []
                self.post += _padded_labels(step.labels)
            case Download() | CopyFromContext():
                raise AssertionError("this format downloads with curl, and mounts local files from archives")
            case _:
                assert_never(step)

    def _run(self, step: Run) -> None:
        for mount in step.mounts:
            kept = self._keep_aside(mount.stage, mount.source)
            unpack = [f"mkdir -p {mount.target}", f"tar --no-same-owner -xf {kept} -C {mount.target}", f"rm {kept}"]
            self.post += [f"place {kept} {mount.target}"] if mount.stage else unpack
        self.has_secrets |= bool(step.secrets)
        self.post += _fatal(step.commands)
        self.post += [f"rm -rf {mount.target}" for mount in step.mounts]

    def _keep_aside(self, stage: str, source: str) -> str:
        self.aside += 1
        self.files.setdefault(stage, []).append(f"{source} {_ASIDE}/{self.aside}")
        return f"{_ASIDE}/{self.aside}"

    def by_name(self, is_last: bool) -> dict[str, list[str]]:
        sections = {f"files from {name}" if name else "files": lines for name, lines in self.files.items()}
        start = [*_PREAMBLE, *[_PLACE] * bool(self.aside), *[_LEND_SECRETS] * self.has_secrets, "cd /"]
        sections["post"] = [*start, *self.post, *[f"rmdir {_ASIDE}"] * bool(self.aside)]
        sections["environment"] = self.environment if is_last else []
        return sections | (_config_sections(self.config) if self.config else {})


def _fatal(commands: Sequence[str]) -> list[str]:
    """As Docker's RUN: a shell of its own, whose failure ends the build. Under `sh -e`, `a && b` would not."""
    lines = [re.sub(r" *\\\n\s*", " \\\\\n            ", line) for line in commands]
    if len(lines) == 1 and "\n" not in lines[0]:
        return [f"({lines[0]}) || exit"]
    return ["(", *(f"    {line} &&" for line in lines[:-1]), f"    {lines[-1]}", ") || exit"]


def _write(step: Write) -> list[str]:
    reader, text = "cat", step.text.removesuffix("\n") + "\n"
    if _SYNTAX.search(text):
        reader, text = "base64 -d", base64.encodebytes(text.encode()).decode()
    end = step.terminator
    lines = [f"mkdir -p {step.path.rpartition('/')[0]}", f"{reader} >{step.path} <<'{end}'\n{text}{end}"]
    return [*lines, f"chmod 755 {step.path}"] if step.executable else lines


def _exports(env: Env) -> list[str]:
    paths = [f'export {n}={quote(":".join(entries))}"${{{n}:+:${n}}}"' for n, entries in env.paths.items()]
    return [*paths, *(f"export {name}={quote(value)}" for name, value in env.values.items())]


def _padded_labels(labels: Mapping[str, str]) -> list[str]:
    """%labels trims its values, so these join the base's labels. In a conversion they are there already."""
    padded = {name: value for name, value in labels.items() if value != value.strip()}
    file = "/.singularity.d/labels.json"
    inherited = f"""inherited=$(tr -d '\\n' <{file} | sed -n 's/^{{\\(.*".*\\)}}$/\\1,/p')"""
    return [inherited, f"""printf '{{%s%s' "$inherited" {quote(json.dumps(padded)[1:])} >{file}"""] if padded else []


def _config_sections(config: ImageConfig) -> dict[str, list[str]]:
    if config.user:
        raise ConfigError(
            "Singularity runs an image as whoever starts it, so it cannot honour `user`",
            "Remove `user` from the image file, or render for Docker.",
        )
    for name, value in config.labels.items():
        if "{{" in value:
            raise ConfigError(f"Singularity would take '{{{{' in label {name} for a build argument", "Remove it.")
    return {
        "labels": [f"{name} {value}" for name, value in config.labels.items() if value and value == value.strip()],
        "runscript": list(_runscript(config)),
        "test": [config.test] if config.test else [],
        "help": [re.sub(r"\{(?=\{)", "{ ", line) for line in config.help],
    }


def _runscript(config: ImageConfig) -> Iterator[str]:
    if config.workdir:
        yield f"cd {quote(config.workdir)} || exit"
    if config.workdir or config.entrypoint is not None or config.cmd is not None:
        if default := config.cmd or ([] if config.entrypoint else ["/bin/sh"]):
            yield f'[ "$#" -gt 0 ] || set -- {" ".join(map(quote, default))}'
        yield " ".join(["exec", *map(quote, config.entrypoint or []), '"$@"'])
