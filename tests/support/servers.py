"""Source servers on loopback."""

import hashlib
import io
import json
import socket
import subprocess
import tarfile
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tools.testbed.programs import debian_programs


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def tarball(files, top="project-1.0"):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:bz2") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(f"{top}/{name}")
            member.size, member.mode = len(text.encode()), 0o755
            archive.addfile(member, io.BytesIO(text.encode()))
    return buffer.getvalue()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        answer = self.server.answers.get(self.path, 404)
        if callable(answer):
            answer(self)
            return
        body = b"" if isinstance(answer, int) else answer
        self.send_response(answer if isinstance(answer, int) else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


class Web(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answers, self.requests = {}, []
        self.url = f"http://127.0.0.1:{self.server_port}"

    def serve(self, path, answer):
        """Bytes, a status, or a function of the request."""
        self.answers[path] = answer
        return self.url + path


@contextmanager
def web_server():
    with Web() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Repositories:
    def __init__(self, root, port):
        self.root, self.port = root, port

    def url(self, name):
        return f"git://127.0.0.1:{self.port}/{name}"

    def git(self, name, *argv):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        return subprocess.check_output(["git", *identity, *argv], cwd=self.root / name, text=True).strip()

    def commit(self, name, files, tag=None, submodule=None):
        (self.root / name).mkdir(exist_ok=True)
        self.git(name, "init", "--quiet", "--initial-branch=main")
        for path, text in files.items():
            (self.root / name / path).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name / path).write_text(text)
        if submodule:
            self.git(name, "submodule", "--quiet", "add", self.url(submodule))
        self.git(name, "add", ".")
        self.git(name, "commit", "--quiet", "--message=Change")
        if tag:
            self.git(name, "tag", "--force", "--annotate", "--message=Release", tag)
        return self.git(name, "rev-parse", "HEAD")


@contextmanager
def git_server(root):
    root.mkdir()
    port = free_port()
    programs = subprocess.check_output(["git", "--exec-path"], text=True).strip()
    flags = ["--listen=127.0.0.1", f"--port={port}", f"--base-path={root}", "--export-all", "--log-destination=none"]
    with subprocess.Popen([f"{programs}/git-daemon", *flags]) as daemon:
        try:
            _wait_for(port)
            yield Repositories(root, port)
        finally:
            daemon.terminate()


@contextmanager
def registry_server(folder):
    """A real registry, without TLS."""
    program = debian_programs("registry", "docker-registry") / "usr/bin/docker-registry"
    port = free_port()
    storage = {"filesystem": {"rootdirectory": str(folder)}}
    (folder / "config.yml").write_text(
        json.dumps({"version": 0.1, "storage": storage, "http": {"addr": f"127.0.0.1:{port}"}})
    )
    with subprocess.Popen(
        [program, "serve", folder / "config.yml"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as server:
        try:
            _wait_for(port)
            yield f"127.0.0.1:{port}"
        finally:
            server.terminate()


def _wait_for(port):
    for _ in range(1000):
        with socket.socket() as client:
            if client.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.02)
