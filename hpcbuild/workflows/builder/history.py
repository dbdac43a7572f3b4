"""What an engine has built before: which stages will run and why, and the image that an unchanged build would give."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path

from hpcbuild.model.stages import Stage, component_of
from hpcbuild.plan.model import Component
from hpcbuild.sources.cache import Cache
from hpcbuild.sources.trees import Contents, contents_of, differences
from hpcbuild.workflows.builder.image_build import ImageBuild


@dataclass(frozen=True)
class CacheStatus:
    name: str
    cached: bool
    reasons: list[str]
    files: Mapping[str, str] = field(default_factory=dict)  # whether each was added, modified or deleted


@dataclass(frozen=True)
class BuildHistory:
    job: ImageBuild
    cache: Cache
    builder: str  # which one, among all that use this cache
    trees: Mapping[str, Path]
    base_ids: Mapping[str, str | None]

    def image(self, labels: Mapping[str, str]) -> str | None:
        found = self.cache.read_record(self._image_note(labels))
        return found if isinstance(found, str) else None

    def record(self, image: str, labels: Mapping[str, str]) -> None:
        for stages in self._owners.values():
            self.cache.write_record(self._stages_note(stages), True)
        self.cache.write_record(self._last_note(), {owner: self._facts(owner) for owner in self._owners})
        self.cache.write_record(self._trees_note(), {stage: tree.name for stage, tree in self.trees.items()})
        self.cache.write_record(self._image_note(labels), image)

    def forecast(self, files: Mapping[str, Contents]) -> list[CacheStatus]:
        """`files` has the current contents of each stage with a path source."""
        last = self.cache.read_record(self._last_note())
        last = last if isinstance(last, dict) else {}
        runs: dict[str, list[str]] = {}
        for owner, stages in self._owners.items():
            if self.cache.read_record(self._stages_note(stages)) is not True:
                runs[owner] = [*_changes(last[owner], self._facts(owner))] if owner in last else ["not built before"]
        for owner, reasons in runs.items():
            if not reasons:
                followed = [other for other in self.job.rendering.uses[owner] if other in runs]
                reasons.append(f"follows {', '.join(followed)}" if followed else "its steps changed")
        changed = self._changed_files({stage: files[stage] for stage in files if component_of(stage) in runs})
        return [CacheStatus(name, name not in runs, runs.get(name, []), changed.get(name, {})) for name in self._owners]

    def _changed_files(self, files: Mapping[str, Contents]) -> dict[str, dict[str, str]]:
        """By owner, since the last build, as long as the cache still has its sources."""
        last = self.cache.read_record(self._trees_note())
        changed: dict[str, dict[str, str]] = {}
        for stage, contents in files.items():
            digest = str(last.get(stage, "")) if isinstance(last, dict) else ""
            directory = self.cache.root / "trees" / digest / "source"
            if digest.isalnum() and digest != self.trees[stage].name and directory.is_dir():
                changed.setdefault(component_of(stage), {}).update(differences(contents_of(directory), contents))
        return changed

    def _trees_note(self) -> object:
        return "last sources", self.builder, self.job.name

    def _image_note(self, labels: Mapping[str, str]) -> object:
        return "image", self.builder, self._keys[self.job.rendering.order[-1]], labels, hpcbuild_digest()

    def _stages_note(self, stages: list[Stage]) -> object:
        return "stage", self.builder, [self._keys[stage.name] for stage in stages]

    def _last_note(self) -> object:
        return "last", self.builder, self.job.name

    @cached_property
    def _keys(self) -> dict[str, str]:
        """Each stage's steps and all that they start from, as the engine's own cache sees them."""
        keys: dict[str, str] = {}
        for stage in self.job.rendering.needed:
            inputs = [keys[name] for name in sorted(stage.uses)]
            made_of = (self.job.platform, stage.image, self.base_ids.get(stage.image), stage.bind_mounts, stage.steps)
            text = self.trees[stage.name].name if stage.name in self.trees else repr((made_of, inputs))
            keys[stage.name] = hashlib.sha256(text.encode()).hexdigest()
        return keys

    @cached_property
    def _owners(self) -> dict[str, list[Stage]]:
        owners: dict[str, list[Stage]] = {}
        for stage in self.job.rendering.built:
            owners.setdefault(component_of(stage.name), []).append(stage)
        return owners

    def _facts(self, owner: str) -> dict[str, str]:
        """What a user may have changed, by the words for it."""
        stages, plan = self._owners[owner], self.job.plan
        facts = {"the base": str([self.base_ids.get(stage.image) for stage in stages])}
        for stage in stages:
            if stage.source:
                kind, _, which = stage.name.partition(".")[2].partition(".")
                facts[f"{kind} {which}".strip()] = self._keys[stage.name]
        if plan and owner in plan.components:
            facts |= _settings(plan.components[owner])
            facts |= {"the SM list": str(plan.sm)} if plan.components[owner].device_code else {}
        return facts


@cache
def hpcbuild_digest() -> str:
    """For cache keys, since another version of hpcbuild may build or audit the same inputs differently."""
    modules = sorted(Path(__file__).parents[2].rglob("*.py"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, modules))).hexdigest()


def _settings(component: Component) -> dict[str, str]:
    names = ("version", "args", "env", "packages", "prefix", "subdir")
    options = {f"option {name}": value for name, value in component.spec.options.items()}
    values = {**options, **{name: getattr(component, name) for name in names}, "needs": [*component.needs]}
    return {name: repr(value) for name, value in values.items()}


def _changes(old: Mapping[str, str], new: Mapping[str, str]) -> Iterator[str]:
    return (f"{name} changed" for name in {**new, **old} if old.get(name) != new.get(name))
