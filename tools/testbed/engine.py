"""A private Docker daemon that does not change the machine's network or settings."""

import json
import os
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from hpcbuild.engines.detect import find_build_engine
from hpcbuild.sources.cache import Cache
from hpcbuild.util.errors import PrerequisiteError
from tools.testbed import TOOLS, say
from tools.testbed.programs import conda_programs, debian_programs

_NO_NETWORK_CHANGES = (
    "--bridge=none",
    "--iptables=false",
    "--ip6tables=false",
    "--ip-forward=false",
    "--ip-masq=false",
)


@contextmanager
def usable_engine() -> Iterator[None]:
    """Use the user's Docker daemon if it can build, and otherwise run a private one for the duration of the block."""
    try:
        find_build_engine("docker", Cache.locate().root)
    except PrerequisiteError as error:
        if os.geteuid():
            raise PrerequisiteError(
                error.message, f"{error.hint}\nOr run this as root, to get a private daemon."
            ) from None
        say(error.message)
    else:
        yield
        return
    with private_engine() as env:
        os.environ.update(env)
        yield


@contextmanager
def private_engine(
    home: Path = TOOLS, settings: Mapping[str, object] | None = None, under: Sequence[str] = ()
) -> Iterator[dict[str, str]]:
    """Run the daemon with its data under `home`, and yield the environment that points a client at it.

    `under` is a command that starts it, such as `unshare --net`.
    """
    if os.geteuid() != 0:
        raise PrerequisiteError(
            "no usable Docker daemon was found, and starting a private one requires root",
            "Install Docker 23 or later with its buildx plug-in (on Debian 13: docker.io and docker-buildx), "
            "and join the docker group.",
        )
    # Debian 12's own daemon is too old for named contexts and ADD --checksum.
    with ThreadPoolExecutor(1) as pool:
        unpacking = pool.submit(debian_programs, "dockerd", "docker.io", "containerd", "tini", release="debian13")
        client = conda_programs("docker", "docker-cli", "docker-buildx", "runc")
        daemon = unpacking.result()
    path = [client / "bin", daemon / "usr/sbin", daemon / "usr/bin", os.environ["PATH"]]
    # A socket path is limited to about 100 bytes, which a path inside the checkout could exceed.
    with tempfile.TemporaryDirectory(prefix="hpcbuild-", ignore_cleanup_errors=True) as run:
        env = {
            "PATH": os.pathsep.join(map(str, path)),
            "DOCKER_HOST": f"unix://{run}/docker.sock",
            "DOCKER_CONFIG": str(_client_config(client)),
        }
        (Path(run) / "daemon.json").write_text(json.dumps(settings or {}))
        command = [
            *under,
            "dockerd",
            f"--host={env['DOCKER_HOST']}",
            f"--config-file={run}/daemon.json",
            f"--data-root={home / 'docker-data'}",
            f"--exec-root={run}/exec",
            f"--pidfile={run}/pid",
            *_NO_NETWORK_CHANGES,
        ]
        log = home / "dockerd.log"
        with log.open("w") as output:
            # In a separate session, so that Ctrl-C reaches the build first.
            process = subprocess.Popen(
                command, env=os.environ | env, stdout=output, stderr=output, start_new_session=True
            )
        try:
            _wait_until_ready(process, env, log)
            say(f"started a private engine, with its images in {home / 'docker-data'}")
            yield env
        finally:
            process.terminate()
            process.wait()
            # The daemon pins a network namespace here, and does not always unmount it.
            subprocess.run(["umount", f"{run}/exec/netns/default"], capture_output=True)
            say("stopped the private engine")


def _client_config(client: Path) -> Path:
    config = TOOLS / "docker-config"
    (config / "cli-plugins").mkdir(parents=True, exist_ok=True)
    plugin = config / "cli-plugins/docker-buildx"
    if not plugin.exists():
        plugin.unlink(missing_ok=True)
        plugin.symlink_to(client / "bin/docker-buildx")
    return config


def _wait_until_ready(process: subprocess.Popen[bytes], env: dict[str, str], log: Path) -> None:
    deadline = time.monotonic() + 90
    while process.poll() is None and time.monotonic() < deadline:
        if subprocess.run(["docker", "info"], env=os.environ | env, capture_output=True).returncode == 0:
            return
        time.sleep(0.3)
    last = "\n".join(log.read_text().splitlines()[-5:])
    raise PrerequisiteError(f"the private engine did not start; {log} ends with:\n{last}")
