"""The real engine, as tests use it."""

import os
import re
import secrets
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

from hpcbuild.sources.credentials import Credentials
from tools.testbed import TOOLS
from tools.testbed.site import build_flags, network_flags

SUPPORT = Path(__file__).parent


@dataclass
class Site:
    flags: list
    network: list
    images: list = field(default_factory=list)

    @classmethod
    def examine(cls):
        return cls(build_flags(), network_flags())

    @property
    def base_flags(self):
        return self.flags[: len(self.flags) - len(self.network)]

    @property
    def base(self):
        """Plain Debian, once any image has been built."""
        return "hpcbuild-bootstrap:debian12-amd64" if self.base_flags else "debian:12"

    def __call__(self, *argv, **keywords):
        done = subprocess.run(["docker", *map(str, argv)], capture_output=True, text=True, **keywords)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def new_tag(self):
        self.images.append(f"hpcbuild-test/image:{secrets.token_hex(6)}")
        return self.images[-1]

    def adopt(self, text):
        self.images += re.findall(r"hpcbuild-(?:unproven|stage)/[\w.:-]*\w", text)

    def remove_images(self):
        subprocess.run(["docker", "image", "rm", "--no-prune", *self.images], capture_output=True)

    def has(self, image):
        return subprocess.run(["docker", "image", "inspect", image], capture_output=True).returncode == 0

    def sh(self, image, script, *flags):
        return self("run", "--rm", "--pull=never", "--network=none", "--entrypoint=sh", *flags, image, "-c", script)

    def run_and_collect(self, image, script, directory):
        """Run a script in an empty folder of a container, and bring back what it leaves there."""
        whole = f"mkdir /out && cd /out && (\n{script}\n) >&2 && tar -c ."
        argv = ["docker", "run", "--rm", "--pull=never", "--network=none", "--entrypoint=sh", image, "-c", whole]
        done = subprocess.run(argv, capture_output=True)
        assert done.returncode == 0, done.stderr.decode()
        subprocess.run(["tar", "-xC", directory], input=done.stdout, check=True)

    def hpcbuild_image(self, image, *flags):
        """For fixtures that outlive one test's project."""
        tag = self.new_tag()
        site = self.network if "--base" in flags else self.flags
        argv = [sys.executable, "-m", "hpcbuild", "build", image, "--tag", tag, *site, *flags]
        done = subprocess.run(
            argv, capture_output=True, text=True, env={**os.environ, "HPCBUILD_CACHE": TOOLS / "cache"}
        )
        self.adopt(done.stderr)
        assert done.returncode == 0, done.stderr
        return tag

    def derive(self, image, steps, context):
        """An image with more Dockerfile lines."""
        tag = self.new_tag()
        self("buildx", "build", "--network=none", "--tag", tag, "--file=-", context, input=f"FROM {image}\n{steps}\n")
        return tag

    def plain_build(self, directory, *flags):
        """With no hpcbuild. Clients in the stages are lent the host's certificates and index."""
        tag, lent = self.new_tag(), []
        for name, content in Credentials().for_clients().items():
            (directory.parent / name).write_bytes(content)
            lent.append(f"--secret=id={name},src={directory.parent / name}")
        self("buildx", "build", "--progress=plain", "--tag", tag, *self.network, *lent, *flags, directory)
        return tag
