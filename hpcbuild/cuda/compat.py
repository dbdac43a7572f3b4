"""Determines which cubins and PTX a GPU can load."""

from collections.abc import Iterable
from typing import Literal

from hpcbuild.cuda.sm import Sm, SmList

Fit = Literal["native", "jit", "none"]

# Jetson GPUs share major versions with other GPUs, but their cubins are not interchangeable.
_TEGRA = {32, 53, 62, 72, 87, 101, 110}


def fit(cubins: Iterable[Sm], ptx: Iterable[Sm], gpu: int) -> Fit:
    """Return whether a GPU with this SM runs a cubin natively, has to JIT-compile PTX, or can run neither."""
    if any(_cubin_loads(cubin, gpu) for cubin in cubins):
        return "native"
    return "jit" if any(_ptx_loads(ptx_target, gpu) for ptx_target in ptx) else "none"


def fit_sm_list(sms: SmList, gpu: int, *, has_ptx: bool, is_pruned: bool = False) -> Fit:
    """Return how the GPU runs code that was built for a non-empty SM list, with or without its PTX.

    Pruning also removes the kernels that a library selects only on a later GPU of the same family, so it keeps no
    promise for a GPU outside the list.
    """
    if is_pruned:
        return "native" if any(sm.number == gpu for sm in sms) else "none"
    return fit(sms, [sms.ptx] if has_ptx else [], gpu)


def _cubin_loads(cubin: Sm, gpu: int) -> bool:
    if cubin.suffix == "a" or _TEGRA & {cubin.number, gpu}:
        return cubin.number == gpu
    return cubin.major == gpu // 10 and cubin.number <= gpu


def _ptx_loads(ptx_target: Sm, gpu: int) -> bool:
    return _cubin_loads(ptx_target, gpu) if ptx_target.suffix else ptx_target.number <= gpu
