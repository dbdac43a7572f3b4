"""Has an engine build one request, keeps the logs, and explains a failure."""

import re
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from hpcbuild.engines.events import BuildEnded, CacheExportFailed, EngineTask, Event, StepOutput, StepState
from hpcbuild.render.rendering import Rendering
from hpcbuild.sources.cache import Cache
from hpcbuild.util.temporary import full_disk_errors
from hpcbuild.workflows.builder.failure import explain
from hpcbuild.workflows.builder.progress import is_cancelled

_QUEUE_NEWS = re.compile(r"hpcbuild: (waiting for|got) job slots")  # from render/scripts/launch.pl


def follow_build(
    events: Iterator[Event],
    rendering: Rendering,
    cache: Cache,
    jobs: int,
    warn: Callable[[str], None],
    *,
    watch: Callable[[StepState, str], None] = lambda step, output: None,
    watch_task: Callable[[EngineTask], None] = lambda task: None,
    redact: Callable[[str], str] = str,
) -> None:
    """`watch` is given each change to a step, with what it has printed by the time that it ends."""
    logs = Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=cache.directory("logs")))
    _append(logs / rendering.file_name, rendering.text)
    steps: dict[str, StepState] = {}
    printed: dict[str, list[str]] = {}
    ended, unsaved = BuildEnded(False, ""), None
    for event in events:
        match event:
            case StepState():
                steps[event.id] = replace(event, queued=event.id in steps and steps[event.id].queued)
                watch(steps[event.id], "".join(printed.get(event.id, ())) if event.finished else "")
            case StepOutput() if event.id in steps:
                printed.setdefault(event.id, []).append(redact(event.text))
                _append(logs / f"{steps[event.id].stage}.log", printed[event.id][-1])
                if (news := _QUEUE_NEWS.findall(event.text)) and not steps[event.id].finished:
                    steps[event.id] = replace(steps[event.id], queued=news[-1] == "waiting for")
                    watch(steps[event.id], "")
            case EngineTask():
                watch_task(event)
            case CacheExportFailed():
                unsaved = event.cause
            case BuildEnded():
                ended = event
    if ended.ok:
        if unsaved:
            warn(f"the registry did not take the cache, so other machines will build these stages again: {unsaved}")
        if not printed:
            shutil.rmtree(logs)
        return
    failed = next((step for step in steps.values() if step.error and not is_cancelled(step)), None)
    path = logs / f"{failed.stage if failed else 'engine'}.log"
    _append(path, redact(ended.message))
    raise explain(failed, "".join(printed.get(failed.id, [])) if failed else "", redact(ended.message), path, jobs)


def _append(log: Path, text: str) -> None:
    with full_disk_errors(log.parent, "HPCBUILD_CACHE"), log.open("a", encoding="utf-8") as file:
        file.write(text)
