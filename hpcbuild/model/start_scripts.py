"""Recovers an image's entrypoint and command from the script that starts it. No script is ever run.

Each pattern accepts only literal words, so a script that computes its command is not mistaken for a generated one.
"""

import json
import re
import shlex
from collections.abc import Callable
from dataclasses import replace

from hpcbuild.model.image_config import ImageConfig
from hpcbuild.model.manifest import IMAGE_CONFIG_PATH

RUNSCRIPT = "/.singularity.d/runscript"
_LABELS = "/.singularity.d/labels.json"

ReadFile = Callable[[str], str | None]  # returns the text of a file in the image, or None if it cannot be read

_WORD = r"""(?:'[^']*'|"'"|\\'|[\w@%+=:,./-])+"""
_WORDS = rf"(?:[ ]+{_WORD})*"
# The runscript of a SIF file that hpcbuild wrote, and the /etc/rc of a squashfs file.
_HPCBUILD = re.compile(
    rf"""(?:\#!/bin/sh\s)?\s*
    (?:cd\ (?P<workdir>{_WORD})\ \|\|\ exit\n\s*)?
    (?:\[\ "\$\#"\ -gt\ 0\ \]\ \|\|\ set\ --(?P<cmd>{_WORDS})\ *\n\s*)?
    exec(?P<entrypoint>{_WORDS})\ +"\$@"\s*""",
    re.VERBOSE,
)
# The runscript that Apptainer and Singularity generate for a Docker image.
_OCI = re.compile(rf"#!/bin/sh\nOCI_ENTRYPOINT=(?P<entrypoint>{_WORD})\nOCI_CMD=(?P<cmd>{_WORD})\n")
_NO_RUNSCRIPT = re.compile(r'(?:#!/bin/sh)?\s*(?:echo "There is no runscript defined for this container\\n";?\s*)?')
# The end of the /etc/rc that `enroot import` generates. The labels come first, as comments.
_ENROOT = re.compile(
    r'(?m)^cd "(?P<workdir>[^"$`\\]*)" && unset OLDPWD \|\| exit 1\n(?s:.*?)'
    rf'^if \[ \$# -gt 0 \]; then\n\s*exec(?P<entrypoint>{_WORDS}) +"\$@"\n'
    rf"else\n\s*exec(?P=entrypoint)(?P<cmd>{_WORDS}) *\nfi\s*\Z"
)


def read_root_config(read: ReadFile, source: ImageConfig | None = None) -> ImageConfig | None:
    """Read a Singularity or enroot root file system. Raise ValueError if one of its JSON files is malformed."""
    if (runscript := read(RUNSCRIPT)) is not None:
        return with_labels(parse_runscript(runscript, source), json.loads(read(_LABELS) or "{}"))
    if document := read(IMAGE_CONFIG_PATH):
        return ImageConfig.from_oci(json.loads(document))
    return parse_enroot_rc(read("/etc/rc") or "")


def with_labels(config: ImageConfig, labels: object) -> ImageConfig:
    return replace(config, labels=ImageConfig.from_oci({"Labels": labels}).labels)


def parse_runscript(text: str, source: ImageConfig | None = None) -> ImageConfig:
    """Return what `apptainer run` starts. `source` is the Docker image that the image was built from, if it is known.

    A runscript that someone wrote by hand is itself the entrypoint.
    """
    if source and text.startswith("#!/bin/sh\nOCI_ENTRYPOINT="):
        return source
    if match := _OCI.match(text):
        return ImageConfig(entrypoint=_oci_arguments(match["entrypoint"]), cmd=_oci_arguments(match["cmd"]))
    if _NO_RUNSCRIPT.fullmatch(text):
        return ImageConfig()
    return _parse_hpcbuild_script(text) or ImageConfig(entrypoint=(RUNSCRIPT,))


def parse_enroot_rc(text: str) -> ImageConfig | None:
    if match := _ENROOT.search(text):
        labels = dict(re.findall(r"(?m)^# (\S+) (.*)$", text[: match.start()]))
        return replace(_command(match), workdir=match["workdir"], labels=labels)
    return _parse_hpcbuild_script(text)


def _parse_hpcbuild_script(text: str) -> ImageConfig | None:
    if match := _HPCBUILD.fullmatch(text):
        return replace(_command(match), workdir=shlex.split(match["workdir"])[0] if match["workdir"] else None)
    return None


def _command(match: re.Match[str]) -> ImageConfig:
    return ImageConfig(entrypoint=tuple(shlex.split(match["entrypoint"])), cmd=tuple(shlex.split(match["cmd"] or "")))


def _oci_arguments(word: str) -> tuple[str, ...]:
    """Split a shell word whose value is a list of arguments, each in double quotes."""
    arguments = re.findall(r'(?s)"((?:\\.|[^"\\])*)"', shlex.split(word)[0])
    return tuple(re.sub(r'\\([\\"`$])', r"\1", argument) for argument in arguments)
