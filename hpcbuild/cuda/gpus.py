"""Detects GPUs with nvidia-smi."""

import re
import shutil
from dataclasses import dataclass

from hpcbuild.util import process

NVIDIA_SMI_QUERY = ("nvidia-smi", "--query-gpu=name,compute_cap", "--format=csv,noheader")


@dataclass(frozen=True)
class Gpu:
    name: str
    sm: int


def parse_gpus(output: str) -> list[Gpu]:
    rows = re.findall(r"^(.+), *(\d+)\.(\d)\s*$", output, re.MULTILINE)
    return [Gpu(name, int(major + minor)) for name, major, minor in rows]


def host_gpus() -> list[Gpu]:
    return (
        parse_gpus(process.run_unchecked(NVIDIA_SMI_QUERY, timeout=30).stdout)
        if shutil.which(NVIDIA_SMI_QUERY[0])
        else []
    )
