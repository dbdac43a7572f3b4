"""Builds the look-alike of NVIDIA's bases."""

from dataclasses import dataclass
from pathlib import Path

NVCC = "/usr/local/cuda/bin/nvcc"


@dataclass
class Pair:
    devel: str
    runtime: str
    cuda: str = "12.9"

    @classmethod
    def build(cls, site, toolkit):
        pair = cls(site.new_tag(), site.new_tag())
        arguments = [f"--build-arg=TOOLKIT={toolkit}", f"--build-arg=PLAIN={site.base}", "--network=none"]
        for stage, tag in (("devel", pair.devel), ("runtime", pair.runtime)):
            site("buildx", "build", *arguments, "--target", stage, "--tag", tag, Path(__file__).parent)
        return pair

    def posing_as(self, site, cuda):
        """No older toolkit can be had, so nvcc only says that it is one."""
        steps = f"""RUN mv {NVCC} {NVCC}.real
COPY --chmod=755 <<'END' {NVCC}
#!/bin/sh
[ "$1" != --version ] || exec echo "release {cuda}, posed"
exec {NVCC}.real "$@"
END"""
        return Pair(site.derive(self.devel, steps, Path(__file__).parent), self.runtime, cuda)

    def flags(self):
        keys = {"runtime": self.runtime, "distro": "debian12", "cuda": self.cuda}
        return ["--base", self.devel, *(f"--set=base.{key}={value}" for key, value in keys.items())]
