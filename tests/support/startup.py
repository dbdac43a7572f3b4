"""Real images for the rules about starting a program, which a test can both audit and run."""

import subprocess
from dataclasses import dataclass, replace

from hpcbuild.audit.artifact import Artifact
from hpcbuild.audit.reading.images import parse_config
from hpcbuild.audit.reading.inputs import read_image
from hpcbuild.audit.report import audit
from hpcbuild.engines.docker import Docker
from tests.support.archives import tar
from tests.support.site import SUPPORT, Site

PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def compile_samples(site, toolkit, directory):
    """The compilers have no back end for AArch64, so those files are x86-64 files with another e_machine."""
    site.run_and_collect(toolkit, (SUPPORT / "startup.sh").read_text(), directory)
    for name in ("program", "libsolve.so"):
        data = (directory / name).read_bytes()
        (directory / f"aarch64-{name}").write_bytes(data[:18] + (183).to_bytes(2, "little") + data[20:])
    return directory


@dataclass
class Image:
    """An image that is read once. `config` has the keys of an OCI configuration, and replaces the image's own."""

    name: str
    artifact: Artifact

    @classmethod
    def build(cls, site: Site, directory, files, base=None):
        (directory / "files.tar").write_bytes(tar(files))
        name = site.derive(base or site.base, "ADD files.tar /", directory)
        return cls(name, read_image(Docker.connect(), name, "linux/amd64"))

    def findings(self, **config):
        config["Env"] = [f"PATH={PATH}", *config.get("Env", ())]
        return audit(replace(self.artifact, config=parse_config(config))).findings

    def run(self, **config):
        flags = [f"--env={variable}" for variable in config.get("Env", ())]
        flags += [f"--user={config.get('User', '')}", f"--workdir={config.get('WorkingDir', '/')}"]
        first, *rest = [*config.get("Entrypoint", ()), *config.get("Cmd", ())]
        argv = ["docker", "run", "--rm", "--pull=never", "--network=none", *flags, f"--entrypoint={first}", self.name]
        return subprocess.run([*argv, *rest], capture_output=True, text=True)
