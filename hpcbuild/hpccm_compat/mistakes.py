"""Finds the mistakes in the stages of a plain HPCCM recipe that would make its build fail."""

import re
from collections.abc import Iterator

from hpcbuild.hpccm_compat.findings import Finding, Level
from hpcbuild.hpccm_compat.outline import Copy, Outline, Stage
from hpcbuild.util.errors import suggest

# For each package manager: the commands that use it, and the names of the images that have it.
_PACKAGE_MANAGERS = {
    "apt": (r"apt(-get)? (\S+ )*?(install|update)\b", "ubuntu|debian|bullseye|bookworm|trixie|focal|jammy|noble"),
    "yum": (r"(yum|dnf) (\S+ )*?install\b", r"centos|rhel|rockylinux|ubi\d+|almalinux|amazonlinux|oraclelinux|fedora"),
}


def find_mistakes(outline: Outline) -> Iterator[Finding]:
    hint = "Start the recipe with `Stage0 += baseimage(image=...)`."
    if not outline.stages:  # it may be meant for inclusion in another file
        yield Finding("the recipe has no base image", hint, Level.BUILD_ERROR)
    elif outline.early_steps:
        yield Finding("this step comes before the first base image", hint, Level.ERROR, outline.early_steps[0])
    required = outline.required_stages
    for index, stage in enumerate(outline.stages):
        if outline.index_of(stage.name) not in (index, None):
            yield Finding(f"several stages are named '{stage.name}'", "Pass a different _as to each baseimage().")
        level = Level.ERROR if stage in required else Level.WARNING
        yield from filter(None, (_check_stage_reference(outline, index, copy, level) for copy in stage.copies))
        yield from _check_package_manager(stage)


def stray_line_finding(line: str, *, is_in_command: bool) -> Finding:
    """Explain a line of a Dockerfile that is not an instruction. `is_in_command` means that HPCCM generated it."""
    if is_in_command:
        message = f"a value contains a newline, so Docker would read `{line.strip()}` as an instruction"
        hint = "Pass each command as a separate item of the list, or end each line with a backslash."
        return Finding(message, hint, Level.ERROR, f"\n{line}")
    hint = "Remove the line, or end the line before it with a backslash."
    return Finding(f"`{line.strip()}` is not a Dockerfile instruction", hint, Level.BUILD_ERROR, line)


def _check_stage_reference(outline: Outline, index: int, copy: Copy, level: Level) -> Finding | None:
    if not copy.stage or copy.is_mount:
        return None
    if (source := outline.index_of(copy.stage)) is not None:
        message = f"this step copies from the stage '{copy.stage}', which does not come before the step's own stage"
        return None if source < index else Finding(message, "Copy from an earlier stage.", level, copy.excerpt)
    message = f"this step copies from the stage '{copy.stage}', which does not exist"
    hint = suggest(copy.stage, [stage.name for stage in outline.stages[:index]])
    hint = f"{hint} To name a stage, pass _as to its baseimage().".lstrip()
    if outline.format == "singularity" or copy.stage.isdecimal():
        return Finding(message, hint, level, copy.excerpt)
    if re.search(r"[/:@$]", copy.stage):
        return None
    return Finding(f"{message}, so Docker will try to pull an image of that name", hint, excerpt=copy.excerpt)


def _check_package_manager(stage: Stage) -> Iterator[Finding]:
    """Warn about the first step that uses the wrong package manager. The image's name is only a hint."""
    image = (stage.base or "").rpartition("/")[2]
    available = [name for name, (_, images) in _PACKAGE_MANAGERS.items() if re.search(images, image)]
    for script in stage.scripts if len(available) == 1 else ():
        used = [name for name, (command, _) in _PACKAGE_MANAGERS.items() if re.search(rf"\s{command}", script)]
        if used and available[0] not in used:
            yield Finding(
                f"this step installs packages with {used[0]}, but the base image {stage.base} uses {available[0]}",
                "Create the step after its baseimage(), pass _distro to baseimage(), and use packages().",
                excerpt=script,
            )
            return
