"""In a plain Singularity build, /tmp and /var/tmp are the host's. This finds the steps that touch them."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase

from hpcbuild.hpccm_compat.definitions import Stage
from hpcbuild.util.errors import ConfigError

_TMP_DIRECTORIES = ("/tmp", "/var/tmp")
_TMP_REFERENCE = re.compile(r"(?<![\w/.}-])/(var/)?tmp(?![\w.-])")
_COMMAND_PREFIXES = ("!", "command", "do", "else", "exec", "if", "sudo", "then", "time")


def check_tmp_usage(stages: Sequence[Stage], recipe: str, *, has_private_tmp: bool) -> list[str]:
    """Refuse what would delete the host's files, and return a warning of other use."""
    tmp_lines = []
    for section, script in (section for stage in stages for section in stage.sections):
        # %setup runs on the host itself.
        if section not in (("setup",) if has_private_tmp else ("appinstall", "post", "setup", "test")):
            continue
        if command := next(_destructive_commands(script), None):
            raise ConfigError(
                f"{recipe} has the step `{command}`, which in a Singularity build would delete the host's files",
                "Delete just the step's own files, by name."
                + ("" if section == "setup" else " Or use `hpcbuild build`, which gives it a private /tmp."),
            )
        tmp_lines += [
            line.strip() for line in script.splitlines() if _TMP_REFERENCE.search(line) and line.strip()[0] != "#"
        ]
    if not tmp_lines or has_private_tmp:
        return []
    return [
        "a plain build shares /tmp and /var/tmp with the host, "
        f"and {len(tmp_lines)} line(s) use them, first: {tmp_lines[0]}"
    ]


def _destructive_commands(script: str) -> Iterator[str]:
    directory = "/"
    uncommented = re.sub(r"(?m)(^|\s)#.*", "", script.replace("\\\n", " "))
    for command in re.split(r"&&|\|\||[;\n()]|\s[{}]\s|\b(?:ba)?sh -c ", uncommented):
        words = [word for word in re.sub("[\"']", "", command).split() if word not in _COMMAND_PREFIXES]
        program, *arguments = words or [""]
        paths = [
            posixpath.normpath(posixpath.join(directory, path)) for word in arguments for path in _expand_paths(word)
        ]
        find_deletes = program == "find" and bool({"-delete", "rm"} & {*arguments})
        if program == "cd":
            directory = paths[0] if paths else "/root"
        elif (posixpath.basename(program) in ("rm", "rmdir") or find_deletes) and any(
            map(_covers_tmp_directory, paths[: 1 if find_deletes else None])
        ):
            yield " ".join(command.split())


def _expand_paths(word: str) -> list[str]:
    word = re.sub(r"\$TMPDIR\b|\$\{TMPDIR(:?-[^}]*)?\}", "/tmp", word)
    if braces := re.fullmatch(r"(.*?)\{([^{}]*,[^{}]*)\}(.*)", word):
        return [path for choice in braces[2].split(",") for path in _expand_paths(braces[1] + choice + braces[3])]
    return [] if word.startswith(("-", "$")) else [word]


def _covers_tmp_directory(path: str) -> bool:
    """One of the folders, what holds it, or a glob directly under it."""
    parts = path.strip("/").split("/")
    for directory in (directory.strip("/").split("/") for directory in _TMP_DIRECTORIES):
        if all(map(fnmatchcase, directory, parts)) and (
            len(parts) <= len(directory) or re.search(r"[*?\[]", parts[len(directory)])
        ):
            return True
    return False
