"""Builds the stand-ins for NVIDIA's devel and runtime base images."""

from dataclasses import dataclass
from pathlib import Path

NVCC = "/usr/local/cuda/bin/nvcc"


@dataclass
class BaseImages:
    devel: str
    runtime: str
    cuda: str = "12.9"

    @classmethod
    def build(cls, site, toolkit):
        images = cls(site.new_tag(), site.new_tag())
        arguments = [f"--build-arg=TOOLKIT={toolkit}", f"--build-arg=PLAIN={site.base}", "--network=none"]
        for stage, tag in (("devel", images.devel), ("runtime", images.runtime)):
            site("buildx", "build", *arguments, "--target", stage, "--tag", tag, Path(__file__).parent)
        return images

    def with_cuda_version(self, site, cuda):
        """Return images whose nvcc only reports this version, because no older toolkit is available."""
        steps = f"""RUN mv {NVCC} {NVCC}.real
COPY --chmod=755 <<'END' {NVCC}
#!/bin/sh
[ "$1" != --version ] || exec echo "release {cuda}, stand-in"
exec {NVCC}.real "$@"
END"""
        return BaseImages(site.derive(self.devel, steps, Path(__file__).parent), self.runtime, cuda)

    def flags(self):
        keys = {"runtime": self.runtime, "distro": "debian12", "cuda": self.cuda}
        return ["--base", self.devel, *(f"--set=base.{key}={value}" for key, value in keys.items())]
