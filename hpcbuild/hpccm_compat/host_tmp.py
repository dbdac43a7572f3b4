"""Finds the steps that use /tmp or /var/tmp, which a direct Singularity build shares with the host."""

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
    """Reject a step that would delete the host's temporary files, and return a warning about any other use."""
    tmp_lines = []
    for section, script in (section for stage in stages for section in stage.sections):
        # %setup runs on the host, so a private /tmp does not protect it.
        if section not in (("setup",) if has_private_tmp else ("appinstall", "post", "setup", "test")):
            continue
        if command := next(_destructive_commands(script), None):
            raise ConfigError(
                f"{recipe}: the command `{command}` would delete the host's files in a Singularity build",
                "Delete only the files that the step creates, by name."
                + ("" if section == "setup" else " Alternatively, use `hpcbuild build`, which has a private /tmp."),
            )
        tmp_lines += [
            line.strip() for line in script.splitlines() if _TMP_REFERENCE.search(line) and line.strip()[0] != "#"
        ]
    if not tmp_lines or has_private_tmp:
        return []
    return [
        "a direct Singularity build shares /tmp and /var/tmp with the host, "
        f"and {len(tmp_lines)} line(s) of the recipe use them. The first is: {tmp_lines[0]}"
    ]


def _destructive_commands(script: str) -> Iterator[str]:
    """Yield the commands that delete /tmp, /var/tmp, or a glob pattern directly inside either."""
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
    """Expand $TMPDIR and braces in an argument. Options and other variables are skipped."""
    word = re.sub(r"\$TMPDIR\b|\$\{TMPDIR(:?-[^}]*)?\}", "/tmp", word)
    if braces := re.fullmatch(r"(.*?)\{([^{}]*,[^{}]*)\}(.*)", word):
        return [path for choice in braces[2].split(",") for path in _expand_paths(braces[1] + choice + braces[3])]
    return [] if word.startswith(("-", "$")) else [word]


def _covers_tmp_directory(path: str) -> bool:
    """Return whether the path is /tmp or /var/tmp, a parent of one, or a glob pattern directly inside one."""
    parts = path.strip("/").split("/")
    for directory in (directory.strip("/").split("/") for directory in _TMP_DIRECTORIES):
        if all(map(fnmatchcase, directory, parts)) and (
            len(parts) <= len(directory) or re.search(r"[*?\[]", parts[len(directory)])
        ):
            return True
    return False
