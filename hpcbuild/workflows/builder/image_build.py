"""One image to build, whether it comes from an image file or from a plain HPCCM recipe."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from hpcbuild.cuda.sm import SmList
from hpcbuild.hpccm_compat.recipe import HpccmRecipe, RenderedRecipe
from hpcbuild.lock.lockfile import Lock
from hpcbuild.model.stages import Stage
from hpcbuild.plan.model import Plan
from hpcbuild.render.rendering import Rendering, render
from hpcbuild.sources.kinds import handler_for


@dataclass(frozen=True)
class ImageBuild:
    name: str
    platform: str
    cuda: str | None
    sm: SmList
    rendering: Rendering
    bases: Mapping[str, str]  # each with the way to name another
    stage: str = "runtime"
    plan: Plan | None = None
    context: Path | None = None
    has_checks: bool = True
    _render: Callable[..., Rendering] | None = None

    def pinned_reference(self, base: str) -> str:
        return self.plan.base.pinned_reference(base) if self.plan else base

    def fetching(self, source: Stage, salt: str) -> Rendering:
        """A source's client is installed from the mirror, also where the build itself is to be offline."""
        is_for_offline = handler_for(source.source).is_os_repository
        return (self._render(offline=is_for_offline) if self._render else self.rendering).fetching(source, salt)

    def with_embedded_lock(self, resolved: Lock) -> Rendering:
        """The same, with a record in the image of what its sources were."""
        return self._render(resolved=resolved) if self._render else self.rendering

    @classmethod
    def from_plan(
        cls, plan: Plan, format: str, stage: str = "runtime", stop_at: str | None = None, *, offline: bool = False
    ) -> "ImageBuild":
        bootstrap = "With no registry, --base bootstrap makes one from the package mirror."
        bases = {plan.base.image: f"Name another with --base IMAGE. {bootstrap}"}
        if stage == "runtime" and not stop_at:
            bases.setdefault(plan.base.runtime, "Name another with --set base.runtime=IMAGE.")
        write = partial(render, plan, format, stage, stop_at, fetched=True, offline=offline)
        return cls(plan.name, plan.table.platform, plan.cuda, plan.sm, write(), bases, stage, plan, _render=write)

    @classmethod
    def from_recipe(cls, recipe: HpccmRecipe, rendered: RenderedRecipe) -> "ImageBuild":
        return cls(
            rendered.name,
            recipe.platform,
            rendered.cuda,
            recipe.sm,
            rendered.rendering,
            dict.fromkeys(rendered.bases, "Name another in the recipe's baseimage()."),
            context=recipe.path.absolute().parent,
            has_checks=rendered.has_checks,
        )
