"""An SM list, and how each build system spells it."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Self

from hpcbuild.util.errors import ConfigError


@dataclass(frozen=True, order=True)
class Sm:
    """One compile target: 80, or with a suffix 90a (that GPU alone) and 100f (that family)."""

    number: int
    suffix: str = ""

    @classmethod
    def of(cls, text: str) -> Self:
        """From its plain form, as `str` gives it."""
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
    """A cubin for each SM, and PTX for the highest. Sorted and without repeats, however it was given."""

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
        """Without a suffix, since only plain PTX carries over to later GPUs."""
        return Sm(self.values[-1].number)

    @property
    def nvcc(self) -> tuple[str, ...]:
        cubins = (f"-gencode=arch=compute_{sm},code=sm_{sm}" for sm in self)
        return (*cubins, f"-gencode=arch=compute_{self.ptx},code=compute_{self.ptx}")

    @property
    def gencode(self) -> str:
        """NVCC_GENCODE, for NCCL and other Makefiles."""
        return " ".join(self.nvcc)

    @property
    def cmake(self) -> str:
        """CMAKE_CUDA_ARCHITECTURES, where a bare number means a cubin and PTX."""
        entries = [str(sm) if sm == self.ptx else f"{sm}-real" for sm in self]
        return ";".join(entries if self.ptx in self.values else [*entries, f"{self.ptx}-virtual"])

    @property
    def torch(self) -> str:
        """TORCH_CUDA_ARCH_LIST."""
        highest = self.ptx if self.ptx in self.values else self.values[-1]
        return " ".join(f"{sm.dotted}+PTX" if sm == highest else sm.dotted for sm in self)

    @property
    def commas(self) -> str:
        """HOROVOD_BUILD_CUDA_CC_LIST."""
        return self._join_numbers(",")

    @property
    def semicolons(self) -> str:
        """HugeCTR's SM, and GPU_ARCHS of cuDF 0.16, which makes PTX for the last entry."""
        return self._join_numbers(";")

    def _join(self, separator: str) -> str:
        return separator.join(map(str, self))

    def _join_numbers(self, separator: str) -> str:
        if suffixed := [sm for sm in self if sm.suffix]:
            raise ConfigError(
                f"its build takes bare SM numbers, and {suffixed[0]} has a suffix",
                f"Use {suffixed[0].number} instead.",
            )
        return self._join(separator)
