"""Recipes for what an image file describes with no Python: the user's own code, and pip requirements."""

import tomllib
from collections.abc import Callable, Sequence

from hpcbuild.config.image_file import ComponentTable
from hpcbuild.cuda.toolkits import TOOLKIT
from hpcbuild.model.build import PYTHON_DIR, WHEELS, Build
from hpcbuild.model.recipe import Packages, Recipe
from hpcbuild.model.sources import Source, Wheels
from hpcbuild.util.errors import ConfigError
from hpcbuild.util.files import read_text

PIP = "pip"
_PYTHON_PATHS = {"PATH": ["bin"], "PYTHONPATH": [PYTHON_DIR]}


def custom_recipe(table: ComponentTable, source: Source) -> Recipe:
    uses_pip = table.build == "pip"
    needs = [TOOLKIT] if table.device_code else []
    # A distro's CMake is often older than the toolkit, and cannot find it.
    needs += [table.build] if table.build == "cmake" else []
    generators = ["autoconf", "automake", "libtool"] if table.build == "autotools" else []
    return Recipe(
        summary=f"Built with {table.build}" if table.build else "Binary packages",
        version=table.version or "",
        sources={"own": source},
        extra_sources={WHEELS: Wheels(_build_requirements(table))} if uses_pip else {},
        needs=dict.fromkeys(needs, ""),
        packages=lambda c: Packages.python(c.distro) if uses_pip else Packages(build=generators),
        paths=_PYTHON_PATHS if uses_pip else None,
        job_memory=2048 if table.device_code else 512,
        build=_builder(table.build, bool(table.device_code)),
    )


def pip_recipe(requirements: Sequence[str]) -> Recipe:
    return Recipe(
        summary="The image's pip requirements",
        version="",
        sources={},
        extra_sources={WHEELS: Wheels(tuple(requirements))},
        packages=lambda c: Packages.python(c.distro),
        paths=_PYTHON_PATHS,
        trim=False,  # some wheels compile their own headers at run time
        build=lambda b: [b.pip(*requirements)],
    )


def _builder(system: str | None, device_code: bool) -> Callable[[Build], list[object]]:
    def build(b: Build) -> list[object]:
        gencode = {"NVCC_GENCODE": b.sm.gencode} if device_code else {}
        match system:
            case "cmake":
                return [b.cmake(*([f"-DCMAKE_CUDA_ARCHITECTURES={b.sm.cmake}"] if device_code else []))]
            case "make":
                return [b.make(*map("=".join, gencode.items()))]
            case "autotools":
                return [b.autotools(env=gencode)]
            case "pip":
                lists = {"CUDAARCHS": b.sm.cmake, "TORCH_CUDA_ARCH_LIST": b.sm.torch} if device_code else {}
                return [b.pip("--no-deps", ".", env=gencode | lists)]
        return []

    return build


def _build_requirements(table: ComponentTable) -> tuple[str, ...]:
    if table.build_requires is not None:
        return tuple(table.build_requires)
    if table.source and table.source.path:
        pyproject = table.source.path / (table.subdir or "") / "pyproject.toml"
        if pyproject.is_file():
            try:
                declared = tomllib.loads(read_text(pyproject)).get("build-system", {}).get("requires")
            except tomllib.TOMLDecodeError as error:
                raise ConfigError(f"{pyproject} is not valid TOML: {error}") from None
            if declared is not None:
                return tuple(map(str, declared))
    return ("setuptools", "wheel")
