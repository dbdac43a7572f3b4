"""Helpers for the tests that use the real Docker daemon."""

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
    def detect(cls):
        return cls(build_flags(), network_flags())

    @property
    def base_flags(self):
        return self.flags[: len(self.flags) - len(self.network)]

    @property
    def base(self):
        """The name of the plain Debian image, which exists once any image has been built."""
        return "hpcbuild-bootstrap:debian12-amd64" if self.base_flags else "debian:12"

    def __call__(self, *argv, **keywords):
        result = subprocess.run(["docker", *map(str, argv)], capture_output=True, text=True, **keywords)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    def new_tag(self):
        self.images.append(f"hpcbuild-test/image:{secrets.token_hex(6)}")
        return self.images[-1]

    def adopt(self, text):
        """Remove the temporary images that this output names when the tests end."""
        self.images += re.findall(r"hpcbuild-(?:unproven|stage)/[\w.:-]*\w", text)

    def remove_images(self):
        subprocess.run(["docker", "image", "rm", "--no-prune", *self.images], capture_output=True)

    def has(self, image):
        return subprocess.run(["docker", "image", "inspect", image], capture_output=True).returncode == 0

    def sh(self, image, script, *flags):
        return self("run", "--rm", "--pull=never", "--network=none", "--entrypoint=sh", *flags, image, "-c", script)

    def run_and_collect(self, image, script, directory, *flags):
        """Run a script in an empty directory of a container, and copy the files that it creates to `directory`."""
        wrapped = f"mkdir /out && cd /out && (\n{script}\n) >&2 && tar -c ."
        argv = ["docker", "run", "--rm", "--pull=never", "--network=none", "--entrypoint=sh", *flags]
        result = subprocess.run([*argv, image, "-c", wrapped], capture_output=True)
        assert result.returncode == 0, result.stderr.decode()
        subprocess.run(["tar", "-xC", directory], input=result.stdout, check=True)

    def hpcbuild_image(self, image, *flags):
        """Build an image in a subprocess, for fixtures that outlive the project of one test."""
        tag = self.new_tag()
        site = self.network if "--base" in flags else self.flags
        argv = [sys.executable, "-m", "hpcbuild", "build", image, "--tag", tag, *site, *flags]
        result = subprocess.run(
            argv, capture_output=True, text=True, env={**os.environ, "HPCBUILD_CACHE": TOOLS / "cache"}
        )
        self.adopt(result.stderr)
        assert result.returncode == 0, result.stderr
        return tag

    def derive(self, image, steps, context):
        """Build an image that adds Dockerfile instructions to another."""
        tag = self.new_tag()
        self("buildx", "build", "--network=none", "--tag", tag, "--file=-", context, input=f"FROM {image}\n{steps}\n")
        return tag

    def plain_build(self, directory, *flags):
        """Build with buildx alone. The host's CA bundle and pip configuration are passed as secrets."""
        tag, secret_flags = self.new_tag(), []
        for name, content in Credentials().client_secrets().items():
            (directory.parent / name).write_bytes(content)
            secret_flags.append(f"--secret=id={name},src={directory.parent / name}")
        self("buildx", "build", "--progress=plain", "--tag", tag, *self.network, *secret_flags, *flags, directory)
        return tag
