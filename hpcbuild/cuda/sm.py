"""SM lists, and their format for each build system."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Self

from hpcbuild.util.errors import ConfigError


@dataclass(frozen=True, order=True)
class Sm:
    """A compile target, such as 80, 90a (architecture-specific) or 100f (family-specific)."""

    number: int
    suffix: str = ""

    @classmethod
    def of(cls, text: str) -> Self:
        """Parse the canonical form that `str` returns."""
        match = re.fullmatch(r"([0-9]+)([af]?)", text)
        if not match:
            raise ValueError(f"{text!r} is not an SM")
        return cls(int(match[1]), match[2])

    @property
    def major(self) -> int:
        return self.number // 10

    @property
    def dotted(self) -> str:
        return f"{self.major}.{self.number % 10}{self.suffix}"

    def __str__(self) -> str:
        return f"{self.number}{self.suffix}"


@dataclass(frozen=True, init=False)
class SmList:
    """The targets of a build: a cubin for each SM, and PTX for the highest. Always sorted, without duplicates."""

    values: tuple[Sm, ...]

    def __init__(self, values: Iterable[Sm] = ()) -> None:
        object.__setattr__(self, "values", tuple(sorted(set(values))))

    def __iter__(self) -> Iterator[Sm]:
        return iter(self.values)

    def __len__(self) -> int:
        return len(self.values)

    def __str__(self) -> str:
        return self._join(",")

    @property
    def ptx(self) -> Sm:
        """The PTX target. It has no suffix, because only PTX without a suffix runs on all later GPUs."""
        return Sm(self.values[-1].number)

    @property
    def nvcc(self) -> tuple[str, ...]:
        """The -gencode flags for nvcc, as separate arguments."""
        cubins = (f"-gencode=arch=compute_{sm},code=sm_{sm}" for sm in self)
        return (*cubins, f"-gencode=arch=compute_{self.ptx},code=compute_{self.ptx}")

    @property
    def gencode(self) -> str:
        """The value of NVCC_GENCODE, for NCCL and other Makefile builds."""
        return " ".join(self.nvcc)

    @property
    def cmake(self) -> str:
        """The value of CMAKE_CUDA_ARCHITECTURES, in which a number alone means both a cubin and PTX."""
        entries = [str(sm) if sm == self.ptx else f"{sm}-real" for sm in self]
        return ";".join(entries if self.ptx in self.values else [*entries, f"{self.ptx}-virtual"])

    @property
    def torch(self) -> str:
        """The value of TORCH_CUDA_ARCH_LIST."""
        highest = self.ptx if self.ptx in self.values else self.values[-1]
        return " ".join(f"{sm.dotted}+PTX" if sm == highest else sm.dotted for sm in self)

    @property
    def commas(self) -> str:
        """The value of HOROVOD_BUILD_CUDA_CC_LIST."""
        return self._join_numbers(",")

    @property
    def semicolons(self) -> str:
        """The value of HugeCTR's SM, and of GPU_ARCHS in cuDF 0.16, which generates PTX for the last entry."""
        return self._join_numbers(";")

    def _join(self, separator: str) -> str:
        return separator.join(map(str, self))

    def _join_numbers(self, separator: str) -> str:
        if suffixed := [sm for sm in self if sm.suffix]:
            raise ConfigError(
                f"its build system accepts only numeric SMs, but {suffixed[0]} has a suffix",
                f"Use {suffixed[0].number} instead.",
            )
        return self._join(separator)
