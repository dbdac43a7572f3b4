"""Observes the relative paths that a recipe uses, to find out which directory it was written for."""

import filecmp
import functools
import glob
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from hpcbuild.hpccm_compat.messages import FileUsage


def is_same_file(first: Path, second: Path) -> bool:
    """Return whether two paths name the same file or directory, or files with the same content."""
    with suppress(OSError):
        return first.samefile(second) or filecmp.cmp(first, second, shallow=False)
    return False


class FileWatcher:
    """Fills in a FileUsage. If the first path that matters is only in the other directory, it changes to that one."""

    def __init__(self, usage: FileUsage) -> None:
        self._usage, self._is_paused = usage, False

    def install(self) -> None:
        sys.addaudithook(self._on_event)
        for name in ("access", "getcwd", "lstat", "stat"):  # these raise no audit event
            function = getattr(os, name)
            setattr(os, name, wrapper := self._with_event(f"os.{name}", function))
            for supported in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
                supported.update([wrapper] if function in supported else [])

    def _with_event(self, event: str, function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def wrapper(*arguments: Any, **keywords: Any) -> Any:
            if keywords.get("dir_fd") is None:
                self._on_event(event, arguments)
            return function(*arguments, **keywords)

        return wrapper

    def _on_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if self._is_paused:
            return
        self._is_paused = True  # the watcher's own lookups raise events too
        try:
            with suppress(OSError, ValueError):
                self._record(event, arguments)
        finally:
            self._is_paused = False

    def _record(self, event: str, arguments: tuple[Any, ...]) -> None:
        match event, arguments:
            case "os.getcwd" | "os.system" | "subprocess.Popen", _:
                self._usage.is_incomplete = True
            case "open", [path, _, flags] if flags & (os.O_WRONLY | os.O_RDWR):
                self._on_write(path)
            case "os.mkdir", [path, *_]:
                self._on_write(path)
            case "open" | "os.access" | "os.chdir" | "os.listdir" | "os.lstat" | "os.stat", [path, *_]:
                self._on_read("." if path is None else path)
            case "os.scandir", [path] if path not in (None, "."):  # every glob pattern scans the directory itself
                self._on_read(path)
            case "glob.glob", [pattern, *_]:
                self._on_read(pattern, is_pattern=True)
            case "pathlib.Path.glob" | "pathlib.Path.rglob", [path, pattern]:
                self._on_read(path / ("**" if event.endswith("rglob") else "") / pattern, is_pattern=True)

    def _relative_name(self, path: Any) -> str | None:
        """Return a path that depends on the working directory, unless the recipe has changed to another one."""
        name = os.fsdecode(path) if isinstance(path, str | bytes | os.PathLike) else ""
        return name if name and not name.startswith("/") and Path.cwd() == self._usage.directory else None

    def _on_read(self, path: Any, *, is_pattern: bool = False) -> None:
        usage, name = self._usage, self._relative_name(path)
        if not name or not usage.other or os.path.normpath(name) in usage.written:
            return
        here, there = (
            bool(next(glob.iglob(name, root_dir=root, recursive=True), None)) if is_pattern else (root / name).exists()  # noqa: PTH207
            for root in (usage.directory, usage.other)
        )
        if here and there:
            usage.ambiguous += [] if is_same_file(usage.directory / name, usage.other / name) else [name]
        elif here or (there and self._move()):
            usage.only_here.append(name)
        elif there:
            usage.only_there.append(name)

    def _on_write(self, path: Any) -> None:
        usage, name = self._usage, self._relative_name(path)
        if not name or not usage.other:
            return
        if not Path(name).parent.exists():
            self._on_read(Path(name).parent)
        if not os.path.lexists(name) and (usage.other / name).exists():  # the output of an earlier run
            self._move()
        usage.written.append(os.path.normpath(name))
        usage.created += [] if os.path.lexists(name) else [usage.directory / name]

    def _move(self) -> bool:
        """Change to the other directory, if the recipe has not depended on this one so far."""
        usage = self._usage
        if not (usage.other and usage.may_move) or usage.has_paths or usage.is_incomplete:
            return False
        os.chdir(usage.other)
        usage.directory, usage.other, usage.may_move = usage.other, usage.directory, False
        return True
