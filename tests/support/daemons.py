"""More real Docker daemons, each empty at first."""

import os
import shutil
import socket
import subprocess
import threading
from contextlib import contextmanager

import pytest

from tools.testbed.engine import private_engine

CONTAINERD_STORE = {"features": {"containerd-snapshotter": True}}
NO_NETWORK = ("unshare", "--net")


@contextmanager
def empty_daemon(directory, settings=None, *, under=()):
    """Yields the environment that points a client at it."""
    if os.geteuid() and not os.environ.get("CI"):
        pytest.skip("a second daemon needs root")
    directory.mkdir(exist_ok=True)
    try:
        with private_engine(directory, settings, under) as env:
            yield env
    finally:
        shutil.rmtree(directory / "docker-data", ignore_errors=True)


@contextmanager
def buildkit_socket(path, env):
    """That daemon's BuildKit, as buildx's remote driver expects to find one."""

    def serve():
        while True:
            try:
                connection, _ = listener.accept()
            except OSError:
                return
            with connection:
                argv = ["docker", "buildx", "dial-stdio", "--builder=default"]
                bridges.append(subprocess.Popen(argv, stdin=connection, stdout=connection, env=os.environ | env))

    bridges = []
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(path))
        listener.listen()
        threading.Thread(target=serve, daemon=True).start()
        try:
            yield f"unix://{path}"
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            for bridge in bridges:
                bridge.terminate()
                bridge.wait()
