"""The oldest driver branch that can load compiled code."""

import re

from hpcbuild.util.errors import ConfigError

# Cubins need only a driver of their toolkit's major version.
BY_MAJOR = {10: 410, 11: 450, 12: 525, 13: 580}
ZSTD = 550  # older ones cannot unpack that compression

# PTX needs the driver of the toolkit that wrote it. Each PTX version, with the first toolkit and driver to have it.
_PTX_HISTORY = {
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
}


def origin_of_ptx(isa: tuple[int, int]) -> tuple[int, int]:
    """The major toolkit that writes this PTX, and the driver that it needs. For a later one, the last known."""
    return max((origin for version, origin in _PTX_HISTORY.items() if version <= isa), default=(0, 0))


def driver_for_toolkit_ptx(toolkit: str) -> int:
    major, minor = map(int, toolkit.split(".")[:2])
    # PTX counts along with its toolkit, but that 12.6 brought no new one.
    return origin_of_ptx((6, 5) if major < 11 else (major - 4, minor - (major == 12 and minor > 5)))[1]


def parse_driver(text: str) -> int:
    match = re.fullmatch(r"[rR]?([0-9]{3})(\.[0-9]+){0,2}", text.strip())
    if not match:
        raise ConfigError(f"'{text}' is not a driver version", "Give it as nvidia-smi does: 535, or 535.104.05.")
    return int(match[1])
