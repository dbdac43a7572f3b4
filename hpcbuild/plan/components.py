"""Settles one component from its recipe and its table in the image file."""

import posixpath
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.version import InvalidVersion, Version

from hpcbuild.config.build_systems import BUILD_SYSTEMS, PIP, build_system_of, custom_recipe, pip_recipe
from hpcbuild.config.documents import keys_of, normalize_key
from hpcbuild.config.extends import Image
from hpcbuild.config.image_file import CheckTable, ComponentTable, SourceTable
from hpcbuild.config.project import Project, recipe_errors
from hpcbuild.config.values import COMPONENT_NAME
from hpcbuild.cuda.toolkits import TOOLKIT, find_toolkit
from hpcbuild.model.platforms import PLATFORMS
from hpcbuild.model.recipe import DEFAULT_PATHS, Check, Option, OptionValue, Packages, PerSpec, Recipe, Spec, evaluate
from hpcbuild.model.sources import Source
from hpcbuild.model.stages import FINAL_STAGES
from hpcbuild.model.type_checks import require
from hpcbuild.plan.model import Base, Component
from hpcbuild.plan.sources import BASE, choose_source, source_from_table
from hpcbuild.sources.kinds import handler_for
from hpcbuild.util.errors import ConfigError, ErrorCollector, suggest

_STAGE_NAMES = ("base", "context", "scratch", *FINAL_STAGES)


@dataclass(frozen=True)
class Resolver:
    project: Project
    image: Image
    base: Base
    fabrics: Collection[str]  # of the machines that it is for
    errors: ErrorCollector

    def component(self, name: str) -> Component:
        table = self._table(name)
        recipe, file = self._recipe(name, table)
        with recipe_errors(file):
            spec = Spec(
                version=self._version(name, table, recipe),
                options=self._options(name, table, recipe),
                source="",
                distro=self.base.distro,
                machine=PLATFORMS[self.image.table.platform],
                cuda=self._toolkit(),
                cuda_in_base=bool(self.base.cuda),
            )
            with self.image.at("components", name, "version"):
                if recipe.versions and not spec.matches(recipe.versions):
                    raise ConfigError(f"the recipe builds {name} {recipe.versions}, not {spec.version}")
            source: Source | None = None
            if offered := _sources(recipe.sources, spec):
                with self.image.at("components", name, "source"):
                    kind, source = choose_source(offered, table.source, spec.version)
                    if name == TOOLKIT and handler_for(source).prefix_in_base is not None and not self.base.cuda:
                        raise ConfigError(
                            f"CUDA {spec.version} has to come with the base, and this base brings none",
                            "Choose a CUDA base, say in base.cuda which toolkit it has, or install CUDA 12 or later.",
                        )
                spec = replace(spec, source=kind)
            with self.image.at("components", name):
                return _settle(name, recipe, file, table, spec, source)

    def _table(self, name: str) -> ComponentTable:
        table = self.image.table.components.get(name) or ComponentTable()
        if name != TOOLKIT or not self.base.cuda:
            return table
        with self.image.at("components", name):
            if table.version and find_toolkit(table.version).version != self.base.cuda:
                raise ConfigError(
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
                raise ConfigError(f"a component cannot be called '{name}'", "Give it another name.")
            recipes = self.project.recipes()
            if not table.build and name in recipes:
                return self.project.recipe(name), recipes[name]
            if table.source is None:
                hint = "For your own code, give it `source` and `build`."
                problem = f"{name} needs a source" if table.build else f"there is no recipe for '{name}'"
                raise ConfigError(problem, hint if table.build else f"{suggest(name, recipes)} {hint}")
        with self.image.at("components", name, "source"):
            source = source_from_table(table.source, table.version or "")
            if source is None:
                raise ConfigError("your own code needs a table here", 'Such as source = { path = "../src" }.')
            is_prebuilt = handler_for(source).is_prebuilt
            if is_prebuilt and table.build:
                raise ConfigError(f"{name} is already built, because it comes from {source}", "Remove `build`.")
            if not is_prebuilt and not table.build:
                raise ConfigError(f"{name} needs a build system", f"Set `build` to one of: {', '.join(BUILD_SYSTEMS)}.")
            return custom_recipe(table, source), None

    def _version(self, name: str, table: ComponentTable, recipe: Recipe) -> str:
        if table.version and table.version != recipe.version:
            with self.image.at("components", name, "version"):
                try:
                    Version(table.version)
                except InvalidVersion:
                    raise ConfigError(
                        f"'{table.version}' is not a release number such as {recipe.version}",
                        "For a branch, give the nearest release, and a git `source` with that ref.",
                    ) from None
            return table.version.removeprefix("v")
        return table.version or recipe.version_for_cuda.get(self._toolkit().partition(".")[0], recipe.version)

    def _options(self, name: str, table: ComponentTable, recipe: Recipe) -> dict[str, OptionValue]:
        options = {key: option.default for key, option in recipe.options.items()}
        spellings = {normalize_key(key): key for key in options}
        for given, value in (table.model_extra or {}).items():
            key = spellings.get(given, given)
            with self.errors.collect(), self.image.at("components", name, key):
                if key not in options:
                    words = [*options, *keys_of(ComponentTable)]
                    raise ConfigError(f"{name} has no option '{key}'", suggest(key, words))
                options[key] = _option_value(recipe.options[key], value)
        options |= {key: True for key, option in recipe.options.items() if option.for_fabric in self.fabrics}
        return options


def _sources(field: PerSpec[Mapping[str, Source]], spec: Spec) -> dict[str, Source]:
    sources = evaluate(field, spec)
    require(sources, Mapping[str, Source], "its sources")
    return dict(sources)


def _option_value(option: Option, value: object) -> OptionValue:
    kind = type(option.default)
    if kind is int and isinstance(value, str) and re.fullmatch(r"-?[0-9]+", value):
        return int(value)
    if not isinstance(value, bool | int | str) or type(value) is not kind:
        expected = {bool: "true or false", int: "a whole number", str: "text in quotes"}[kind]
        raise ConfigError(f"must be {expected}, not {value!r}")
    if not option.choices:
        return value
    choices = {choice.lower(): choice for choice in option.choices}
    if str(value).lower() not in choices:
        raise ConfigError(f"unknown value '{value}'", suggest(str(value), option.choices))
    return choices[str(value).lower()]


def _settle(
    name: str, recipe: Recipe, file: Path | None, table: ComponentTable, spec: Spec, source: Source | None
) -> Component:
    for patch in table.patches:
        if not patch.is_file():
            raise ConfigError(f"the patch {patch} does not exist", "Paths are relative to the image file.")
    handler = handler_for(source)
    if handler.is_prebuilt and (table.patches or table.args or table.subdir):
        raise ConfigError(f"{name} comes ready from {source}", "Remove its patches, args and subdir.")
    if table.build_requires is not None and not build_system_of(table).accepts_build_requires:
        raise ConfigError('build-requires goes with build = "pip"', "Remove it.")
    device_code = evaluate(recipe.device_code, spec) or bool(table.build and table.device_code)
    if table.device_code not in (None, device_code):
        raise ConfigError("its recipe decides whether it compiles device code", "Remove device-code.")

    prefix = table.prefix or recipe.prefix or f"/usr/local/{name}"
    if handler.prefix_in_base is not None:
        prefix = table.prefix or handler.prefix_in_base
    paths = evaluate(recipe.paths, spec)
    if paths is None:
        paths = {} if prefix == "/usr" else DEFAULT_PATHS
    needs = dict.fromkeys([*table.needs, *([TOOLKIT] if device_code else [])], "")
    checks = [*evaluate(recipe.checks, spec), *map(check_from, table.checks)]
    return Component(
        name=name,
        recipe=recipe,
        recipe_file=file,
        spec=spec,
        license=table.license or recipe.license,
        source=source,
        extra_sources=_sources(recipe.extra_sources, spec),
        patches=tuple(table.patches),
        subdir=table.subdir,
        args=tuple(table.args),
        needs=dict(sorted({**needs, **evaluate(recipe.needs, spec)}.items())),
        packages=evaluate(recipe.packages, spec) + Packages(**table.packages.model_dump()),
        prefix=prefix,
        device_code=device_code,
        ptx=device_code and evaluate(recipe.ptx, spec),
        network=evaluate(recipe.network, spec) if table.network is None else table.network,
        paths={key: tuple(f"{prefix}/{entry}".rstrip("/") for entry in paths[key]) for key in paths},
        env={
            **{key: value.replace("{prefix}", prefix) for key, value in evaluate(recipe.env, spec).items()},
            **table.env,
        },
        checks=tuple(replace(check, name=f"{name}: {check.name}") for check in checks),
        waivers=tuple(replace(w, path=posixpath.join(prefix, w.path)) for w in evaluate(recipe.waivers, spec)),
        runtime=evaluate(recipe.runtime, spec),
        trim=evaluate(recipe.trim, spec),
        strip=evaluate(recipe.strip, spec),
        devel_only=tuple(evaluate(recipe.devel_only, spec)),
        loads=tuple(evaluate(recipe.loads, spec)),
        fabrics=tuple(evaluate(recipe.fabrics, spec)),
    )


def check_from(table: CheckTable) -> Check:
    return Check(**{**table.model_dump(), "name": table.name or " ".join(table.run.split())})
