"""Determines whether a machine's CPU runs the code of an image."""

import re
from dataclasses import dataclass
from functools import cache

from hpcbuild.model.cpus import find_cpu
from hpcbuild.model.platforms import PLATFORMS

# The extensions that numerical code uses, and that archspec lists for every CPU that has them.
_EXTENSION = re.compile(r"(?!avx512_(fp16|vp2))(avx512|amx|bmi|fma|sse4_).*|avx2?|f16c|gfni|ssse3|xop")
# The values of -march that archspec does not know, each with the newest CPU that it knows and that they include.
_OLDER_CPU = {
    "corei7-avx": "sandybridge",
    "core-avx-i": "ivybridge",
    "core-avx2": "haswell",
    "skx": "skylake_avx512",
    "cooperlake": "cascadelake",
    "tigerlake": "icelake",
    "rocketlake": "icelake",
    "emeraldrapids": "sapphirerapids",
    "graniterapids": "sapphirerapids",
    "diamondrapids": "sapphirerapids",
}


@dataclass(frozen=True)
class CpuConflict:
    """A binary with instructions that a CPU lacks."""

    path: str
    detail: str  # a sentence without its subject
    is_certain: bool  # False if the file may never execute them


def platform_mismatch(platform: str, machine_cpu: str) -> str | None:
    """Return why an image for this platform cannot run on the CPU, if it cannot."""
    from archspec.cpu import TARGETS  # slow to import

    family = TARGETS[machine_cpu].family.name
    if PLATFORMS.get(platform) == family:
        return None
    needed = next(name for name, architecture in PLATFORMS.items() if architecture == family)
    return f"the image is for {platform}, but the CPU is {family}. Build it with --platform {needed}"


def runs_on(target: str, machine_cpu: str) -> bool | None:
    """Return whether code that was compiled for `target` runs on the CPU, or None if archspec cannot tell.

    archspec orders only the CPUs of one product line, and the generic levels. Its lists of features are too
    incomplete to compare the others: they would show that Zen 2 cannot run code for Haswell.
    """
    from archspec.cpu import TARGETS

    compiled_for, cpu = TARGETS[target], TARGETS[machine_cpu]
    if compiled_for <= cpu:
        return True
    is_older_model = cpu < compiled_for and cpu != cpu.generic  # a machine may have named only its level
    return None if compiled_for.generic <= cpu and not is_older_model else False


@cache
def missing_extensions(flags: str, machine_cpu: str) -> dict[str, str]:
    """Return the x86-64 extensions that compiler flags enable and the CPU lacks, each with the flag that enables it."""
    from archspec.cpu import TARGETS

    cpu, words = TARGETS[machine_cpu], flags.split()
    # A machine that has named only its level may have any extension beyond the levels.
    known = [TARGETS["x86_64_v4"]] if cpu == cpu.generic else TARGETS.values()
    by_flag = {_flag_name(name): name for each in known for name in each.features if _EXTENSION.fullmatch(name)}
    enabled = {}
    for flag in [word for word in words if word.startswith("-march=")][-1:]:
        if target := find_cpu(_OLDER_CPU.get(name := flag.removeprefix("-march="), name)):
            enabled = {name: flag for name in TARGETS[target].features if name in by_flag.values()}
    for flag in words:
        extension = by_flag.get(_flag_name(flag.removeprefix("-m").removeprefix("no-")))
        if extension and flag.startswith("-mno-"):
            # The later AVX extensions build on these three.
            prefix = {"avx": "avx", "avx2": ("avx2", "avx512"), "avx512f": "avx512"}.get(extension, ())
            enabled = {name: by for name, by in enabled.items() if name != extension and not name.startswith(prefix)}
        elif extension:
            enabled.setdefault(extension, flag)
    return {name: enabled[name] for name in sorted(enabled) if name not in cpu.features}


def _flag_name(extension: str) -> str:
    return re.sub(r"[-_.]|(?<=bmi)1", "", extension)


def describe_older_cpu(target: str, machine_cpu: str) -> str:
    """Return the end of a sentence about code for `target`, on a CPU that cannot run it."""
    from archspec.cpu import TARGETS

    missing = sorted(TARGETS[target].generic.features - TARGETS[machine_cpu].generic.features)
    return f"but the CPU is {machine_cpu}" + (f", which lacks {', '.join(missing)}" if missing else "")


def target_mismatch(target: str, machine_cpu: str) -> str:
    """Return why an image for `target` cannot run on the CPU, with the remedy."""
    return (
        f"the image is compiled for {target}, {describe_older_cpu(target, machine_cpu)}. "
        f"Compile it for {machine_cpu} or an older CPU"
    )
