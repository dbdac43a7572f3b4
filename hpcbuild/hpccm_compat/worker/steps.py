"""Observes the HPCCM objects that a recipe creates and renders, by wrapping the methods of HPCCM's classes."""

import functools
import logging
import re
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import hpccm
import hpccm.config
from packaging.version import Version

from hpcbuild.hpccm_compat.findings import Finding
from hpcbuild.hpccm_compat.messages import Response, Step
from hpcbuild.hpccm_compat.options import MULTI_STAGE_VERSION
from hpcbuild.hpccm_compat.worker import keywords
from hpcbuild.hpccm_compat.worker.printed import RenderedStage

_LIBRARIES = tuple(f"{Path(file).parent}/" for file in (hpccm.__file__, logging.__file__, __file__))
# hpcbuild works around the first two problems, and reports the third itself. The last is not a problem.
_IGNORED_WARNINGS = (
    "Multi-stage Singularity containers require",
    "Singularity 3.6 and later do not allow",
    "Unable to determine the Linux distribution",
    'unrecognized CPU target "None"',
)
# The distributions that HPCCM falls back to, and the image names that really are these.
_FALLBACKS = {Version("16.04"): "Ubuntu 16.04", Version("7.0"): "CentOS 7"}
_FALLBACK_IMAGES = re.compile(r"(centos|rhel|ubi):?7|ubuntu:?16|xenial")


class StepWatcher(logging.Handler):
    """Records the steps and the warnings in a response, each with its line of the recipe."""

    def __init__(self, response: Response, format: str) -> None:
        super().__init__(logging.WARNING)
        self.rendered_stages: list[RenderedStage] = []
        self._response, self._format = response, format
        self._calls: list[keywords.Call] = []  # those of the outermost __init__ that is running
        self._location = ""  # of the step that is being rendered
        self._unknown_base: tuple[str, str] | None = None  # its name and location

    def install(self) -> None:
        logging.getLogger().addHandler(self)
        packages = (hpccm.primitives, hpccm.building_blocks, hpccm.templates)
        classes = {each for package in packages for each in vars(package).values() if isinstance(each, type)}
        for cls in {*classes, hpccm.Stage, hpccm.toolchain}:
            _wrap(cls, "__init__", functools.partial(self._create, cls))
        for name in hpccm.primitives.__all__:
            _wrap(getattr(hpccm.primitives, name), "__str__", self._render_step)
        _wrap(hpccm.Stage, "__str__", self._render_stage)
        _wrap(hpccm.config, "set_container_format", self._set_format)

    def emit(self, record: logging.LogRecord) -> None:
        if not record.getMessage().startswith(_IGNORED_WARNINGS):
            self._warn(Finding(f"HPCCM: {record.getMessage()}"))

    def _warn(self, finding: Finding) -> None:
        self._response.warnings.append(replace(finding, location=finding.location or self._location or _caller()))

    def _set_format(self, set_format: Callable[[str], None], ctype: str) -> None:
        if not _is_called_by_hpccm():  # scif() changes the format, and then restores it
            self._response.format_location = _caller()
        if ctype == self._format == "bash":  # which HPCCM's function does not accept
            hpccm.config.g_ctype = hpccm.container_type.BASH
        else:
            set_format(ctype)

    def _create(self, cls: type, initialize: Callable[..., None], step: Any, /, *values: Any, **named: Any) -> None:
        is_outermost, kind = not self._calls, cls.__name__
        self._calls.append((cls, [*named]))
        try:
            initialize(step, *values, **named)
        finally:
            calls, self._calls = self._calls, [] if is_outermost else self._calls
        if kind in hpccm.primitives.__all__:
            step._hpcbuild_location = self._location or _caller()
        # The recipe's own subclass may read other keywords.
        if is_outermost and type(step) is cls and not _is_called_by_hpccm():
            for finding in keywords.check_keywords(kind, named, calls, self._format):
                self._warn(finding)
        self._check_distro(cls, step, named)

    def _check_distro(self, cls: type, step: Any, named: Mapping[str, Any]) -> None:
        """Warn about a base image that HPCCM does not recognize, once a step depends on the distribution."""
        fallback = _FALLBACKS.get(hpccm.config.g_linux_version)
        if cls.__name__ == "baseimage":
            is_declared = str(named.get("_distro")).lower() in keywords.distro_names(cls)
            is_known = is_declared or not fallback or _FALLBACK_IMAGES.search(step.image)
            self._unknown_base = None if is_known else (step.image, _caller())
        elif cls.__name__ == "packages" and self._unknown_base and fallback:
            image, location = self._unknown_base
            message = f"HPCCM does not recognize the base image {image}, and installs the packages of {fallback}"
            hint = "Pass the closest distribution to baseimage(), such as _distro='ubuntu22' or _distro='rockylinux9'."
            self._warn(Finding(message, hint, location=location))

    def _render_stage(self, render: Callable[[Any], str], stage: Any) -> str:
        text = render(stage)
        self.rendered_stages.append(RenderedStage(stage, text, hpccm.config.get_format()))
        return text

    def _render_step(self, render: Callable[[Any], str], step: Any) -> str:
        kind, outer_location = render.__qualname__.partition(".")[0], self._location
        self._location = getattr(step, "_hpcbuild_location", outer_location)
        try:
            with _adjusted(kind, step, self._format):
                text = render(step)
            if hpccm.config.get_format() == self._format:
                is_test = kind == "shell" and step._test and not step._app
                test = " && ".join(filter(None, step.commands)) if is_test else ""
                self._response.steps.append(Step(kind, text, self._location, test))
                if warning := _dropped_step_warning(kind, step, text, self._format):
                    self._warn(Finding(f"{self._format.title()} {warning}"))
            return text
        except Exception as error:
            error.add_note(self._location)  # the traceback has no frame of the recipe
            raise
        finally:
            self._location = outer_location


def _wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Replace a function with `wrapper`, which receives the original as its first argument."""
    original = getattr(owner, name)
    setattr(owner, name, functools.wraps(original)(lambda *values, **named: wrapper(original, *values, **named)))


def _frames() -> Iterator[tuple[str, int]]:
    """Yield the file and line of each caller outside this module, starting with the innermost."""
    for frame, line in traceback.walk_stack(sys._getframe()):
        if frame.f_code.co_filename != __file__:
            yield frame.f_code.co_filename, line


def _caller() -> str:
    return next((f"{file}:{line}" for file, line in _frames() if not file.startswith((*_LIBRARIES, "<"))), "")


def _is_called_by_hpccm() -> bool:
    return next(_frames())[0].startswith(_LIBRARIES[0])


@contextmanager
def _adjusted(kind: str, step: Any, format: str) -> Iterator[None]:
    """Work around the defects of HPCCM's Singularity output while a step is rendered."""
    commands, version = getattr(step, "commands", None), hpccm.config.g_singularity_version
    if commands and kind == "runscript":  # which adds `exec` to its commands each time
        step.commands = [*commands]
    elif commands and kind == "shell" and format == "singularity":  # `sh -e` ignores the failure of `a` in `a && b`
        step.commands = [
            f"{line} || exit" if "&&" in line and not re.search(r"(^|\s)#|<<|[;&\n]\s*$", line) else line
            for line in filter(None, commands)
        ]
    elif kind == "copy" and hpccm.config.g_singularity_tmp_fallback:  # the fallback hides the files from %post
        hpccm.config.g_singularity_version = min(version, Version(MULTI_STAGE_VERSION))
    try:
        yield
    finally:
        hpccm.config.g_singularity_version = version
        if commands:
            step.commands = commands


def _dropped_step_warning(kind: str, step: Any, text: str, format: str) -> str | None:
    if kind in ("blob", "raw", "user") and not text:
        return f"drops this {kind}() step"
    if kind == "copy" and not text and format != "bash":
        return "drops this copy() step, because it has no src or no dest"
    if format == "singularity" and kind == "workdir":
        return "drops this workdir() step, so later steps and the container start in a different directory"
    if format == "singularity" and kind == "copy" and step._copy__chown:
        return "drops the _chown argument of this copy() step"
    return None
