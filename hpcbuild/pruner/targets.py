"""Selects the code in a fatbin that the driver would load. A test keeps `loads_on` equal to hpcbuild.cuda.compat."""

from typing import Iterable, NamedTuple, Set

PTX, CUBIN = 1, 2
_TEGRA = {32, 53, 62, 72, 87, 101, 110}


class Target(NamedTuple):
    kind: int  # PTX, CUBIN, or another kind of code, such as LTO IR
    sm: int
    suffix: str


def loads_on(target: Target, gpu: int) -> bool:
    if target.kind != CUBIN and not target.suffix:
        return target.sm <= gpu
    if target.suffix == "a" or _TEGRA & {target.sm, gpu}:
        return target.sm == gpu
    return target.sm // 10 == gpu // 10 and target.sm <= gpu


def best_for(targets: Iterable[Target], gpu: int) -> Set[Target]:
    """Return the newest cubin that loads, or else the newest PTX, together with its variants, such as 90 and 90a."""
    usable = [target for target in targets if target.kind in (PTX, CUBIN) and loads_on(target, gpu)]
    best = max(((target.kind == CUBIN, target.sm) for target in usable), default=None)
    return {target for target in usable if (target.kind == CUBIN, target.sm) == best}


def needed(targets: Set[Target], gpus: Iterable[int]) -> Set[Target]:
    """Return the targets to keep. These include every kind of code that is not understood."""
    others = {target for target in targets if target.kind not in (PTX, CUBIN)}
    return others.union(*(best_for(targets, gpu) for gpu in gpus))
