"""Records what an engine has built, to predict which stages will run and to reuse the image of an unchanged build."""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path

from hpcbuild.model.stages import Stage, component_of
from hpcbuild.plan.model import Component
from hpcbuild.render.dockerfile import stage_text
from hpcbuild.render.transforms.interfaces import interface_stage
from hpcbuild.sources.cache import Cache
from hpcbuild.sources.checkout import DIRTY
from hpcbuild.sources.trees import Contents, changed_files, contents_of
from hpcbuild.workflows.builder.image_build import ImageBuild
from hpcbuild.workflows.builder.labels import project_revision


@dataclass(frozen=True)
class CacheStatus:
    name: str
    cached: bool
    reasons: list[str]
    files: Mapping[str, str] = field(default_factory=dict)  # whether each was added, modified or deleted


@dataclass(frozen=True)
class BuildHistory:
    build: ImageBuild
    cache: Cache
    builder: str  # identifies it among all builders that use this cache
    trees: Mapping[str, Path]
    base_ids: Mapping[str, str | None]

    def image(self, labels: Mapping[str, str]) -> str | None:
        """Return the ID of the image that an identical build produced."""
        match self.cache.read_record(self._image_key(labels)):
            case [str(image), str(revision)]:
                # Reverting an edit to a comment changes no stage, but makes the revision clean.
                is_outdated = revision.endswith(DIRTY) and revision != project_revision(self.build)
                return None if is_outdated else image
        return None

    def record(self, image: str, labels: Mapping[str, str], revision: str) -> None:
        for stages in self._components.values():
            self.cache.write_record(self._stages_key(stages), True)
        self.cache.write_record(self._last_inputs_key, {name: self._inputs(name) for name in self._components})
        self.cache.write_record(self._last_trees_key, {stage: tree.name for stage, tree in self.trees.items()})
        self.cache.write_record(self._image_key(labels), [image, revision])

    def cache_status(self, files: Mapping[str, Contents]) -> list[CacheStatus]:
        """`files` has the current contents of each stage with a path source."""
        last = self.cache.read_record(self._last_inputs_key)
        last = last if isinstance(last, dict) else {}
        rebuilt: dict[str, list[str]] = {}
        for name, stages in self._components.items():
            if self.cache.read_record(self._stages_key(stages)) is not True:
                rebuilt[name] = [*_changes(last[name], self._inputs(name))] if name in last else ["not built before"]
        for name, reasons in rebuilt.items():
            if not reasons:
                dependencies = [other for other in self.build.rendering.dependencies[name] if other in rebuilt]
                reasons.append(self._depends_on(name, dependencies) if dependencies else "its steps changed")
        changed = self._changed_files({stage: files[stage] for stage in files if component_of(stage) in rebuilt})
        return [
            CacheStatus(name, name not in rebuilt, rebuilt.get(name, []), changed.get(name, {}))
            for name in self._components
        ]

    def _depends_on(self, name: str, dependencies: list[str]) -> str:
        """Only a build of the dependency shows whether its interface has changed."""
        used = {other for stage in self._components[name] for other in stage.uses}
        if used.issuperset(map(interface_stage, dependencies)):
            return f"depends on the interface of {', '.join(dependencies)}, which may be unchanged"
        return f"depends on {', '.join(dependencies)}"

    def _changed_files(self, files: Mapping[str, Contents]) -> dict[str, dict[str, str]]:
        """Compare each component's files with those of the last build, if the cache still has them."""
        last = self.cache.read_record(self._last_trees_key)
        changed: dict[str, dict[str, str]] = {}
        for stage, contents in files.items():
            digest = str(last.get(stage, "")) if isinstance(last, dict) else ""
            directory = self.cache.root / "trees" / digest / "source"
            if digest.isalnum() and digest != self.trees[stage].name and directory.is_dir():
                changed.setdefault(component_of(stage), {}).update(changed_files(contents_of(directory), contents))
        return changed

    @property
    def _last_trees_key(self) -> object:
        return "last sources", self.builder, self.build.name

    @property
    def _last_inputs_key(self) -> object:
        return "last inputs", self.builder, self.build.name

    def _image_key(self, labels: Mapping[str, str]) -> object:
        return "image", self.builder, self._stage_hashes[self.build.rendering.order[-1]], labels, hpcbuild_digest()

    def _stages_key(self, stages: list[Stage]) -> object:
        return "stage", self.builder, [self._stage_hashes[stage.name] for stage in stages]

    @cached_property
    def _stage_hashes(self) -> dict[str, str]:
        """Hash each stage's instructions and everything that it starts from, as the engine's layer cache does."""
        hashes: dict[str, str] = {}
        for stage in self.build.rendering.required_stages:
            if stage.name in self.trees:
                text = self.trees[stage.name].name
            else:
                parents = [self.base_ids.get(stage.image), *(hashes[name] for name in sorted(stage.uses))]
                text = json.dumps([self.build.platform, stage_text(replace(stage, comment="")), parents])
            hashes[stage.name] = hashlib.sha256(text.encode()).hexdigest()
        return hashes

    @cached_property
    def _components(self) -> dict[str, list[Stage]]:
        components: dict[str, list[Stage]] = {}
        for stage in self.build.rendering.stages_to_build:
            components.setdefault(component_of(stage.name), []).append(stage)
        return components

    def _inputs(self, name: str) -> dict[str, str]:
        """Return what a user may have changed in a component. The keys appear in messages."""
        stages, plan = self._components[name], self.build.plan
        inputs = {
            "the base image": str([self.base_ids.get(stage.image) for stage in stages if not stage.is_external_image])
        }
        if images := [self.base_ids.get(stage.image) for stage in stages if stage.is_external_image]:
            inputs["an image in `files`"] = str(images)
        for stage in stages:
            if stage.source:
                kind, _, key = stage.name.partition(".")[2].partition(".")
                inputs[f"{kind} {key}".strip()] = self._stage_hashes[stage.name]
        if plan and name in plan.components:
            inputs |= _settings(plan.components[name])
            inputs |= {"the SM list": str(plan.sm)} if plan.components[name].device_code else {}
        if plan and plan.pruning and name == self.build.stage:
            inputs |= {"the SM list": str(plan.sm), "prune-sm": str(plan.pruning.names)}
        return inputs


@cache
def hpcbuild_digest(package: Path = Path(__file__).parents[2]) -> str:
    """Hash hpcbuild's own code for cache keys, since another version may build or audit the same input differently."""
    digest = hashlib.sha256()
    for directory, subdirectories, files in os.walk(package):  # pathlib would take twice as long
        subdirectories[:] = sorted({*subdirectories} - {"__pycache__"})
        for name in sorted(files):
            if name.endswith((".py", ".toml")):
                with open(f"{directory}/{name}", "rb", buffering=0) as file:  # noqa: PTH123
                    digest.update(file.read())
    return digest.hexdigest()


def _settings(component: Component) -> dict[str, str]:
    names = ("version", "args", "env", "packages", "prefix", "subdir")
    options = {f"option {name}": value for name, value in component.spec.options.items()}
    values = {**options, **{name: getattr(component, name) for name in names}, "needs": [*component.needs]}
    values |= {"build-env": dict(component.build_env)} if component.build_env else {}
    values |= {"link-only": component.link_only} if component.link_only else {}
    values |= {"the toolchain": component.toolchain} if component.toolchain else {}
    return {name: repr(value) for name, value in values.items()}


def _changes(old: Mapping[str, str], new: Mapping[str, str]) -> Iterator[str]:
    return (f"{name} changed" for name in {**new, **old} if old.get(name) != new.get(name))
