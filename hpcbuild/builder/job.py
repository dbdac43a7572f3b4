"""One image to build, whether it comes from an image file or from a plain HPCCM recipe."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from hpcbuild.cuda.sm import SmList
from hpcbuild.foreign.recipe import Foreign, PlainRecipe
from hpcbuild.plan.model import Plan
from hpcbuild.render.text import Rendering, render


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

    @classmethod
    def of_plan(cls, plan: Plan, format: str, stage: str = "runtime", stop_at: str | None = None) -> "Job":
        bootstrap = "With no registry, --base bootstrap makes one from the package mirror."
        bases = {plan.base.image: f"Name another with --base IMAGE. {bootstrap}"}
        if stage == "runtime" and not stop_at:
            bases.setdefault(plan.base.runtime, "Name another with --set base.runtime=IMAGE.")
        rendering = render(plan, format, stage, stop_at, fetched=True)
        return cls(plan.name, plan.table.platform, plan.cuda, plan.sm, rendering, bases, stage, plan)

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
