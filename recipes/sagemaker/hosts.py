"""How the hosts of one job meet, with no SSH and no key.

Each worker calls the leader at the address that SageMaker gives its name, and listens for nobody. The leader answers
only the addresses of the job's hosts. It sends each a line to run, which is MPI's daemon, and at the end its status.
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
PATIENCE = 3600  # seconds; hosts start minutes apart, and names resolve late


def _tries(what: str) -> Iterator[None]:
    deadline = time.monotonic() + PATIENCE
    while time.monotonic() < deadline:
        yield
        time.sleep(0.2)
    raise TimeoutError(f"gave up waiting for {what}")


def _address(host: str) -> str:
    for _ in _tries(f"the name {host}"):
        with contextlib.suppress(socket.gaierror):
            return socket.gethostbyname(host)
    raise AssertionError


def call(leader: str, own: str) -> socket.socket:
    for _ in _tries(leader):
        with contextlib.suppress(OSError):
            line = socket.create_connection((_address(leader), PORT), timeout=10, source_address=(_address(own), 0))
            line.settimeout(None)
            line.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            return line
    raise AssertionError


def gather(own: str, workers: Sequence[str], folder: Path) -> list[socket.socket]:
    """Wait for every worker. What is then written to folder/HOST goes to that host."""
    awaited, lines = {_address(host): host for host in workers}, []
    with socket.create_server((_address(own), PORT)) as server:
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
