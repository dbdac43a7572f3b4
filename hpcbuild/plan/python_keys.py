"""Describes what Python packages are resolved from. Lock files store these keys, so their text must not change."""

import hashlib
import json
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import PurePosixPath

from hpcbuild.config.build_systems import PIP
from hpcbuild.config.requirements import declared_metadata
from hpcbuild.plan.model import Component, Plan, PythonEnvironment
from hpcbuild.sources.contexts import official_image
from hpcbuild.sources.kinds import handler_for


def lock_key(plan: Plan, environment: PythonEnvironment, component: Component) -> str:
    return f"wheels for {_describe_interpreter(plan)}: {'; '.join(_describe(plan, environment, component))}"


def _describe_interpreter(plan: Plan) -> str:
    base = plan.base
    sources = [key for component in plan.interpreters if (key := handler_for(component.source).lock_key)]
    # A distribution's own image has no Python packages, wherever it comes from.
    is_plain = base.bootstrapped or base.key(base.runtime) == official_image(base.distro)
    origins = [*sources, *([] if is_plain else [f"on {base.key(base.runtime)}"])]
    return f"Python {base.distro.python}" + (f" ({'; '.join(origins)})" if origins else "")


def _describe(plan: Plan, environment: PythonEnvironment, component: Component) -> Iterator[str]:
    if component.name in environment.projects:
        yield from _describe_project(plan, component)
        return
    if component.pip:
        yield ", ".join(component.pip)
        return
    requirements = environment.requirements
    # A lock file names no server.
    yield ", ".join(re.sub(r"\w+://\S*/", "", text) for text in requirements.packages) or "no requirements"
    others = [text for texts in environment.recipes.values() for text in texts]
    others += [*map("==".join, environment.provided.items()), *environment.projects]
    yield from [f"with {', '.join(others)}"] if others else []
    if settings := replace(requirements, packages=()).as_json():
        yield f"settings {_digest(re.sub(r'https?://[^/]*', '', json.dumps(settings, sort_keys=True)))}"


def _describe_project(plan: Plan, component: Component) -> Iterator[str]:
    handler, table = handler_for(component.source), plan.table.components[component.name]
    if files := handler.local_files:
        yield declared_metadata(files.path / (component.subdir or "") if files.path.is_dir() else files.path)
    else:
        yield str(PurePosixPath(handler.lock_key or "", component.subdir or ""))
    if table and table.build_requires is not None:
        yield f"build-requires {', '.join(sorted(table.build_requires))}"
    if component.patches:
        yield f"patches {_digest(repr([patch.read_bytes().splitlines() for patch in component.patches]))}"
    if visible := [c.name for c in plan.dependencies(component) if c.pip or c.name == PIP]:
        yield f"with {', '.join(visible)}"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
