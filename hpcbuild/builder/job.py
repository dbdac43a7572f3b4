"""One image to build, whether it comes from an image file or from a plain HPCCM recipe."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from hpcbuild.cuda.sm import SmList
from hpcbuild.foreign.recipe import Foreign, PlainRecipe
from hpcbuild.plan.model import Plan
from hpcbuild.render.steps import Stage
from hpcbuild.render.text import Rendering, render
from hpcbuild.spec.lock import Lock
from hpcbuild.spec.sources import OsPackages


@dataclass(frozen=True)
class Job:
    name: str
    platform: str
    cuda: str | None
    sm: SmList
    rendering: Rendering
    bases: Mapping[str, str]  # each with the way to name another
    stage: str = "runtime"
    plan: Plan | None = None
    context: Path | None = None
    carries_checks: bool = True
    _render: Callable[..., Rendering] | None = None

    def exactly(self, base: str) -> str:
        return self.plan.base.exactly(base) if self.plan else base

    def fetching(self, source: Stage, salt: str) -> Rendering:
        """A source's client is installed from the mirror, also where the build itself is to be offline."""
        is_for_offline = isinstance(source.source, OsPackages)
        return (self._render(offline=is_for_offline) if self._render else self.rendering).fetching(source, salt)

    def carrying(self, resolved: Lock) -> Rendering:
        """The same, with a record in the image of what its sources were."""
        return self._render(resolved=resolved) if self._render else self.rendering

    @classmethod
    def of_plan(
        cls, plan: Plan, format: str, stage: str = "runtime", stop_at: str | None = None, *, offline: bool = False
    ) -> "Job":
        bootstrap = "With no registry, --base bootstrap makes one from the package mirror."
        bases = {plan.base.image: f"Name another with --base IMAGE. {bootstrap}"}
        if stage == "runtime" and not stop_at:
            bases.setdefault(plan.base.runtime, "Name another with --set base.runtime=IMAGE.")
        write = partial(render, plan, format, stage, stop_at, fetched=True, offline=offline)
        return cls(plan.name, plan.table.platform, plan.cuda, plan.sm, write(), bases, stage, plan, _render=write)

    @classmethod
    def of_recipe(cls, recipe: PlainRecipe, rendered: Foreign) -> "Job":
        return cls(
            rendered.name,
            recipe.platform,
            rendered.cuda,
            recipe.sm,
            rendered.rendering,
            dict.fromkeys(rendered.bases, "Name another in the recipe's baseimage()."),
            context=recipe.path.absolute().parent,
            carries_checks=rendered.has_checks,
        )
