"""Settles one component from its recipe and its table in the image file."""

import posixpath
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.version import InvalidVersion, Version

from hpcbuild.cuda.toolkits import TOOLKIT, find_toolkit
from hpcbuild.errors import BadInput, Faults, suggest
from hpcbuild.plan.model import Base, Component
from hpcbuild.plan.origins import BASE, choose_source, spelled_out
from hpcbuild.spec.documents import folded, keys_of
from hpcbuild.spec.image import PLATFORMS, CheckTable, ComponentTable, SourceTable
from hpcbuild.spec.layers import Image
from hpcbuild.spec.own import PIP, own_recipe, pip_recipe
from hpcbuild.spec.project import Project, blame
from hpcbuild.spec.recipe import USUAL_PATHS, Check, Choice, Option, OptionValue, Packages, PerChoice, Recipe, settle
from hpcbuild.spec.sources import Conda, FromBase, Source
from hpcbuild.spec.typed import require
from hpcbuild.spec.values import COMPONENT_NAME

_STAGE_NAMES = ("base", "context", "devel", "runtime", "scratch")


@dataclass(frozen=True)
class Resolver:
    project: Project
    image: Image
    base: Base
    fabrics: Collection[str]  # of the machines that it is for
    faults: Faults

    def component(self, name: str) -> Component:
        table = self._table(name)
        recipe, file = self._recipe(name, table)
        with blame(file):
            choice = Choice(
                version=self._version(name, table, recipe),
                options=self._options(name, table, recipe),
                source="",
                distro=self.base.distro,
                machine=PLATFORMS[self.image.table.platform],
                cuda=self._toolkit(),
                cuda_in_base=bool(self.base.cuda),
            )
            with self.image.at("components", name, "version"):
                if recipe.versions and not choice.matches(recipe.versions):
                    raise BadInput(f"the recipe builds {name} {recipe.versions}, not {choice.version}")
            source: Source | None = None
            if offered := _sources(recipe.sources, choice):
                with self.image.at("components", name, "source"):
                    kind, source = choose_source(offered, table.source, choice.version)
                    if name == TOOLKIT and isinstance(source, FromBase) and not self.base.cuda:
                        raise BadInput(
                            f"CUDA {choice.version} has to come with the base, and this base brings none",
                            "Choose a CUDA base, say in base.cuda which toolkit it has, or install CUDA 12 or later.",
                        )
                choice = replace(choice, source=kind)
            with self.image.at("components", name):
                return _settle(name, recipe, file, table, choice, source)

    def _table(self, name: str) -> ComponentTable:
        table = self.image.table.components.get(name) or ComponentTable()
        if name != TOOLKIT or not self.base.cuda:
            return table
        with self.image.at("components", name):
            if table.version and find_toolkit(table.version).version != self.base.cuda:
                raise BadInput(
                    f"the base brings CUDA {self.base.cuda}, so {table.version} cannot be installed",
                    "Choose a base with that toolkit, or a plain distro.",
                )
        return table.model_copy(update={"version": self.base.cuda, "source": SourceTable(name=BASE)})

    def _toolkit(self) -> str:
        with self.image.at("components", TOOLKIT, "version"):
            return find_toolkit(self._table(TOOLKIT).version or self.project.recipe(TOOLKIT).version).version

    def _recipe(self, name: str, table: ComponentTable) -> tuple[Recipe, Path | None]:
        if name == PIP and self.image.table.pip and name not in self.image.table.components:
            return pip_recipe(self.image.table.pip), None
        with self.image.at("components", name):
            if name in (*_STAGE_NAMES, PIP) or not re.fullmatch(COMPONENT_NAME, name):
                raise BadInput(f"a component cannot be called '{name}'", "Give it another name.")
            recipes = self.project.recipes()
            if not table.build and name in recipes:
                return self.project.recipe(name), recipes[name]
            if table.source is None:
                hint = "For your own code, give it `source` and `build`."
                problem = f"{name} needs a source" if table.build else f"there is no recipe for '{name}'"
                raise BadInput(problem, hint if table.build else f"{suggest(name, recipes)} {hint}")
        with self.image.at("components", name, "source"):
            source = spelled_out(table.source, table.version or "")
            if source is None:
                raise BadInput("your own code needs a table here", 'Such as source = { path = "../src" }.')
            if isinstance(source, Conda) == bool(table.build):
                raise BadInput(
                    "conda packages are already built" if table.build else f"{name} needs a build system",
                    "Remove `build`." if table.build else "Set `build` to cmake, autotools, make or pip.",
                )
            return own_recipe(table, source), None

    def _version(self, name: str, table: ComponentTable, recipe: Recipe) -> str:
        if table.version and table.version != recipe.version:
            with self.image.at("components", name, "version"):
                try:
                    Version(table.version)
                except InvalidVersion:
                    raise BadInput(
                        f"'{table.version}' is not a release number such as {recipe.version}",
                        "For a branch, give the nearest release, and a git `source` with that ref.",
                    ) from None
            return table.version.removeprefix("v")
        return table.version or recipe.version_for_cuda.get(self._toolkit().partition(".")[0], recipe.version)

    def _options(self, name: str, table: ComponentTable, recipe: Recipe) -> dict[str, OptionValue]:
        options = {key: option.default for key, option in recipe.options.items()}
        spellings = {folded(key): key for key in options}
        for given, value in (table.model_extra or {}).items():
            key = spellings.get(given, given)
            with self.faults.gathering(), self.image.at("components", name, key):
                if key not in options:
                    words = [*options, *keys_of(ComponentTable)]
                    raise BadInput(f"{name} has no option '{key}'", suggest(key, words))
                options[key] = _option_value(recipe.options[key], value)
        options |= {key: True for key, option in recipe.options.items() if option.for_fabric in self.fabrics}
        return options


def _sources(field: PerChoice[Mapping[str, Source]], choice: Choice) -> dict[str, Source]:
    sources = settle(field, choice)
    require(sources, Mapping[str, Source], "its sources")
    return dict(sources)


def _option_value(option: Option, value: object) -> OptionValue:
    kind = type(option.default)
    if kind is int and isinstance(value, str) and re.fullmatch(r"-?[0-9]+", value):
        return int(value)
    if not isinstance(value, bool | int | str) or type(value) is not kind:
        expected = {bool: "true or false", int: "a whole number", str: "text in quotes"}[kind]
        raise BadInput(f"must be {expected}, not {value!r}")
    if not option.choices:
        return value
    choices = {choice.lower(): choice for choice in option.choices}
    if str(value).lower() not in choices:
        raise BadInput(f"unknown value '{value}'", suggest(str(value), option.choices))
    return choices[str(value).lower()]


def _settle(
    name: str, recipe: Recipe, file: Path | None, table: ComponentTable, choice: Choice, source: Source | None
) -> Component:
    for patch in table.patches:
        if not patch.is_file():
            raise BadInput(f"the patch {patch} does not exist", "Paths are relative to the image file.")
    if isinstance(source, FromBase | Conda) and (table.patches or table.args or table.subdir):
        raise BadInput(f"{name} comes ready from {source}", "Remove its patches, args and subdir.")
    if table.build_requires is not None and table.build != "pip":
        raise BadInput('build-requires goes with build = "pip"', "Remove it.")
    device_code = settle(recipe.device_code, choice) or bool(table.build and table.device_code)
    if table.device_code not in (None, device_code):
        raise BadInput("its recipe decides whether it compiles device code", "Remove device-code.")

    prefix = table.prefix or recipe.prefix or f"/usr/local/{name}"
    if isinstance(source, FromBase):
        prefix = table.prefix or source.prefix
    paths = settle(recipe.paths, choice)
    if paths is None:
        paths = {} if prefix == "/usr" else USUAL_PATHS
    needs = dict.fromkeys([*table.needs, *([TOOLKIT] if device_code else [])], "")
    checks = [*settle(recipe.checks, choice), *map(check_from, table.checks)]
    return Component(
        name=name,
        recipe=recipe,
        recipe_file=file,
        choice=choice,
        license=table.license or recipe.license,
        source=source,
        extra_sources=_sources(recipe.extra_sources, choice),
        patches=tuple(table.patches),
        subdir=table.subdir,
        args=tuple(table.args),
        needs=dict(sorted({**needs, **settle(recipe.needs, choice)}.items())),
        packages=settle(recipe.packages, choice) + Packages(**table.packages.model_dump()),
        prefix=prefix,
        device_code=device_code,
        ptx=device_code and settle(recipe.ptx, choice),
        network=settle(recipe.network, choice) if table.network is None else table.network,
        paths={key: tuple(f"{prefix}/{entry}".rstrip("/") for entry in paths[key]) for key in paths},
        env={
            **{key: value.replace("{prefix}", prefix) for key, value in settle(recipe.env, choice).items()},
            **table.env,
        },
        checks=tuple(replace(check, name=f"{name}: {check.name}") for check in checks),
        waivers=tuple(replace(w, path=posixpath.join(prefix, w.path)) for w in settle(recipe.waivers, choice)),
        runtime=settle(recipe.runtime, choice),
        trim=settle(recipe.trim, choice),
        strip=settle(recipe.strip, choice),
        devel_only=tuple(settle(recipe.devel_only, choice)),
        loads=tuple(settle(recipe.loads, choice)),
        fabrics=tuple(settle(recipe.fabrics, choice)),
    )


def check_from(table: CheckTable) -> Check:
    return Check(**{**table.model_dump(), "name": table.name or " ".join(table.run.split())})
