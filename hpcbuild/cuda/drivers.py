"""The minimum driver branch that each kind of compiled GPU code requires."""

import re

from hpcbuild.util.errors import ConfigError

# The minimum driver for each major CUDA version, which is all that cubins require.
MIN_DRIVER_BY_CUDA_MAJOR = {10: 410, 11: 450, 12: 525, 13: 580}
MIN_DRIVER_FOR_ZSTD = 550  # older drivers cannot load code that is compressed with zstd

# PTX requires a driver that is as new as the toolkit that generated it.
# Maps each PTX ISA version to the first major CUDA version and the first driver that support it,
# from the release history in NVIDIA's PTX ISA manual.
_PTX_HISTORY = {
    (6, 4): (10, 418),
    (6, 5): (10, 440),
    (7, 0): (11, 450),
    (7, 1): (11, 455),
    (7, 2): (11, 460),
    (7, 3): (11, 465),
    (7, 4): (11, 470),
    (7, 5): (11, 495),
    (7, 6): (11, 510),
    (7, 7): (11, 515),
    (7, 8): (11, 520),
    (8, 0): (12, 525),
    (8, 1): (12, 530),
    (8, 2): (12, 535),
    (8, 3): (12, 545),
    (8, 4): (12, 550),
    (8, 5): (12, 555),
    (8, 6): (12, 565),
    (8, 7): (12, 570),
    (8, 8): (12, 575),
    (9, 0): (13, 580),
    (9, 1): (13, 590),
    (9, 2): (13, 595),
    (9, 3): (13, 610),
    (9, 4): (13, 615),
}
_LAST_CUDA_MAJOR, _LAST_DRIVER = _PTX_HISTORY[max(_PTX_HISTORY)]

# The CUDA version that each driver branch reports, as nvidia-smi shows it. The position of a branch is its
# minor version. Branch 565 reports CUDA 12.7, which never had a toolkit.
_BRANCHES_BY_CUDA_MAJOR = {
    10: (410, 418, 440),
    11: (450, 455, 460, 465, 470, 495, 510, 515, 520),
    12: (525, 530, 535, 545, 550, 555, 560, 565, 570, 575),
    13: (580, 590, 595, 610, 615),
}
CUDA_BY_DRIVER = {
    branch: (major, minor)
    for major, branches in _BRANCHES_BY_CUDA_MAJOR.items()
    for minor, branch in enumerate(branches)
}


def ptx_requirements(isa: tuple[int, int]) -> tuple[int, int]:
    """Return the major CUDA version that generates this PTX ISA version, and its minimum driver.

    For a version that is newer than the table, the driver is only a lower bound. Print it with `describe_driver`.
    """
    if isa > max(_PTX_HISTORY):
        return _LAST_CUDA_MAJOR, _LAST_DRIVER + 1
    return max((origin for version, origin in _PTX_HISTORY.items() if version <= isa), default=(0, 0))


def driver_for_toolkit_ptx(toolkit: str) -> int:
    """Return the minimum driver that can JIT-compile the PTX from this toolkit version."""
    major, minor = map(int, toolkit.split(".")[:2])
    # The PTX ISA version increases with each toolkit release, except that CUDA 12.6 did not introduce a new one.
    return ptx_requirements((6, 5) if major < 11 else (major - 4, minor - (major == 12 and minor > 5)))[1]


def driver_for_toolkit(toolkit: str, *, jit: bool) -> int:
    """Return the minimum driver for the PTX or for the cubins of this toolkit version, or 0 if it is unknown."""
    return driver_for_toolkit_ptx(toolkit) if jit else MIN_DRIVER_BY_CUDA_MAJOR.get(int(toolkit.partition(".")[0]), 0)


def describe_driver(minimum: int) -> str:
    return f"a driver newer than {_LAST_DRIVER}" if minimum > _LAST_DRIVER else f"driver {minimum} or later"


def abbreviate_driver(minimum: int) -> str:
    return f">{_LAST_DRIVER}" if minimum > _LAST_DRIVER else f"{minimum}+"


def parse_driver(text: str) -> int:
    """Return the branch of a driver version."""
    return int(parse_driver_version(text).partition(".")[0])


def parse_driver_version(text: str) -> str:
    match = re.fullmatch(r"[rR]?([0-9]{3}(\.[0-9]{1,9}){0,2})", text.strip())
    if not match:
        raise ConfigError(
            f"invalid driver version '{text}'", "Use the format that nvidia-smi shows, for example 535 or 535.104.05."
        )
    return match[1]
