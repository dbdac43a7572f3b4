"""Completes the options of a block with hpcbuild's defaults, and with its dependencies' prefixes and compilers."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from hpcbuild.blocks.catalog import SUPPORTED
from hpcbuild.blocks.options import FEATURE, has_features
from hpcbuild.blocks.request import MPI, Options, Request
from hpcbuild.blocks.signature import CMAKE, signature
from hpcbuild.cuda.toolkits import TOOLKIT_COMPONENT
from hpcbuild.model.build import BUILD_DIR
from hpcbuild.util.errors import ConfigError

_FLAG_LISTS = ("configure_opts", "cmake_opts", "make_opts")
_FORTRAN_COMPILERS = ("F77", "F90", "FC")
_FORTRAN_ON = r"--(enable|with)-(mpi-)?fortran(=.*)?"
_FORTRAN_OFF = (
    r"--(disable|without)-(mpi-)?fortran|--(enable|with)-(mpi-)?fortran=no(ne)?"
    r"|NOFORTRAN=1|ONLY_CBLAS=1|-DUSE_FORTRAN=(OFF|off|no|0)"
)


@dataclass(frozen=True)
class Settings:
    """Everything that a block is built with."""

    options: Options  # without the features and the toolchain
    toolchain: Mapping[str, str]
    flags: list[str]  # these follow the block's own arguments for configure or CMake
    fortran: bool
    cxx: bool
    device_code: bool

    def has_compiler(self, variable: str) -> bool:
        """Return whether a block that provides compilers builds the one for this toolchain variable."""
        return self.fortran if variable in _FORTRAN_COMPILERS else self.cxx or variable != "CXX"


def resolve_settings(request: Request) -> Settings:
    traits = SUPPORTED[request.block]
    toolchain = {**request.compilers, **request.options.get("toolchain", {})}
    lacks_fortran = MPI in request.prefixes and "FC" not in toolchain
    options = {
        **({"build_directory": BUILD_DIR} if signature(request.block).generic == CMAKE else {}),
        **traits.defaults(request),
        **(traits.without_fortran if lacks_fortran else {}),
        **request.options,
        **_locations(request),
    }
    if (
        traits.requires_mpi(options)
        and "CC" not in request.options.get("toolchain", {})
        and MPI not in request.prefixes
    ):
        raise ConfigError(
            f"the {request.block} block requires MPI in this configuration",
            "Add an MPI library to `needs`, or name its compiler wrapper in options.toolchain.CC.",
        )
    device_code = traits.device_code(options) or request.device_code
    flags = [*_flags(request, options), *request.args]
    defaults = signature(request.block).defaults
    all_flags = [*(flag for name in _FLAG_LISTS for flag in options.get(name, defaults.get(name, ()))), *flags]
    fortran = _compiles_fortran(all_flags, options.get("fortran", traits.fortran))
    if fortran and lacks_fortran and traits.without_fortran:
        raise ConfigError(
            f"the {request.block} block is configured with Fortran, but its MPI library has no Fortran bindings",
            "Enable Fortran in the MPI component, disable it in this block's options, or set options.toolchain.FC.",
        )
    uses_gfortran = fortran and toolchain.get("FC", "gfortran").startswith(("gfortran", "mpi"))
    if uses_gfortran and traits.legacy_fortran and request.distro.gcc >= 10:
        for name in ("FFLAGS", "FCFLAGS"):
            toolchain[name] = f"-fallow-argument-mismatch {toolchain.get(name, '')}".rstrip()
    if TOOLKIT_COMPONENT in request.prefixes and device_code:
        toolchain.setdefault("CUDA_HOME", request.prefixes[TOOLKIT_COMPONENT])
    plain = {name: value for name, value in options.items() if name != "toolchain" and not re.fullmatch(FEATURE, name)}
    return Settings(plain, toolchain, flags, fortran, "--disable-cxx" not in all_flags, device_code)


def _locations(request: Request) -> dict[str, Any]:
    """Return a value for each option that locates a dependency, unless the image file sets it to a path or false."""
    locations: dict[str, Any] = {}
    for name, dependency in SUPPORTED[request.block].locators.items():
        if request.options.get(name, True) is True and dependency in request.prefixes:
            locations[name] = request.prefixes[dependency]
        elif name not in request.options and signature(request.block).defaults[name]:
            locations[name] = False  # HPCCM assumes that an earlier block has installed it
    return locations


def _flags(request: Request, options: Options) -> Iterator[str]:
    if signature(request.block).generic == CMAKE and request.sm:
        yield f"-DCMAKE_CUDA_ARCHITECTURES={request.sm.cmake}"
    yield from SUPPORTED[request.block].flags(request)
    for name, value in options.items():
        if has_features(request.block) and re.fullmatch(FEATURE, name) and value is not False:
            if value is True and name.startswith("with_"):
                value = request.prefixes.get(name.removeprefix("with_"), True)
            yield f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}")


def _compiles_fortran(flags: list[str], default: bool) -> bool:
    for flag in reversed(flags):
        if re.fullmatch(_FORTRAN_OFF, flag):
            return False
        if re.fullmatch(_FORTRAN_ON, flag):
            return True
    return default
