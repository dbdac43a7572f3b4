"""Connects the hosts of a job without SSH or keys.

Each worker connects to the leader by its SageMaker host name, and listens on no port. The leader accepts only the IP
addresses of the job's hosts. It sends each worker the command that starts MPI's daemon, and finally an exit status.
"""

from __future__ import annotations

import contextlib
import os
import socket
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

PORT = 7077
PATIENCE = 3600  # seconds; hosts can start minutes apart, and their names do not resolve immediately


def _tries(what: str) -> Iterator[None]:
    deadline = time.monotonic() + PATIENCE
    while time.monotonic() < deadline:
        yield
        time.sleep(0.2)
    raise TimeoutError(f"timed out waiting for {what}")


def resolve(host: str) -> str:
    for _ in _tries(f"the host name {host} to resolve"):
        with contextlib.suppress(socket.gaierror):
            return socket.gethostbyname(host)
    raise AssertionError


def call(leader: str, own: str) -> socket.socket:
    for _ in _tries(leader):
        with contextlib.suppress(OSError):
            line = socket.create_connection((resolve(leader), PORT), timeout=10, source_address=(resolve(own), 0))
            line.settimeout(None)
            line.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            return line
    raise AssertionError


def gather(own: str, workers: Sequence[str], folder: Path) -> list[socket.socket]:
    """Wait for every worker to connect. A command that is then written to `folder`/HOST is sent to that host."""
    awaited, lines = {resolve(host): host for host in workers}, []
    with socket.create_server((resolve(own), PORT)) as server:
        server.settimeout(PATIENCE)
        while awaited:
            line, (address, _) = server.accept()
            if address not in awaited:
                line.close()
                continue
            pipe = folder / awaited.pop(address)
            os.mkfifo(pipe)
            threading.Thread(target=_relay, args=(pipe, line), daemon=True).start()
            lines.append(line)
    return lines


def _relay(pipe: Path, line: socket.socket) -> None:
    line.sendall(b"run " + pipe.read_bytes())
