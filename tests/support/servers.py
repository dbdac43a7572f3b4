"""HTTP, git and SSH servers for sources, which listen on loopback."""

import asyncio
import hashlib
import io
import os
import shlex
import socket
import socketserver
import subprocess
import tarfile
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import asyncssh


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


def in_sequence(items):
    """Return a function that returns the next item on each call, and then keeps returning the last one."""
    remaining = list(items)
    return lambda: remaining.pop(0) if len(remaining) > 1 else remaining[0]


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        response = self.server.responses.get(self.path, 404)
        if callable(response):
            response(self)
            return
        body = b"" if isinstance(response, int) else response
        self.send_response(response if isinstance(response, int) else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    do_HEAD = do_POST = do_GET

    def log_message(self, *arguments):
        pass


class WebServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.responses, self.requests = {}, []
        self.url = f"http://127.0.0.1:{self.server_port}"

    def serve(self, path, response):
        """Serve a response at `path` and return its URL. It can be bytes, a status code or a request handler."""
        self.responses[path] = response
        return self.url + path

    def serve_with_auth(self, path, body, authorization):
        def respond(request):
            is_allowed = request.headers["Authorization"] == authorization
            request.send_response(200 if is_allowed else 401)
            request.end_headers()
            request.wfile.write(body if is_allowed else b"")

        return self.serve(path, respond)

    def handle_error(self, request, address):
        """Ignore errors, because a client that disconnects is not a failure of the server."""


@contextmanager
def web_server():
    with WebServer() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def serve_python_package(web, name, files):
    """Serve a package's files and its page of the simple repository API (PEP 503). Return the index's URL."""
    links = {file: f"{web.serve(f'/files/{file}', data)}#sha256={sha256(data)}" for file, data in files.items()}
    page = "".join(f'<a href="{link}">{file}</a>' for file, link in links.items())

    def respond(request):
        request.send_response(200)
        request.send_header("Content-Type", "text/html")
        request.end_headers()
        request.wfile.write(page.encode())

    web.serve(f"/simple/{name}/", respond)
    return f"{web.url}/simple"


@contextmanager
def tcp_proxy(host, on_data):
    """Forward connections to another test server. `on_data` receives what clients send, and may block to delay it."""

    def copy(source, target, callback):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                callback(data)
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(host.split(":")) as upstream:
                (reply_thread := threading.Thread(target=copy, args=(upstream, self.request, len), daemon=True)).start()
                copy(self.request, upstream, on_data)
                reply_thread.join()

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"127.0.0.1:{server.server_address[1]}"
        server.shutdown()


def wait_until(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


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
    exec_path = subprocess.check_output(["git", "--exec-path"], text=True).strip()
    flags = ["--listen=127.0.0.1", f"--port={port}", f"--base-path={root}", "--export-all", "--log-destination=none"]
    with subprocess.Popen([f"{exec_path}/git-daemon", *flags]) as daemon:
        try:
            _wait_for_port(port)
            yield Repositories(root, port)
        finally:
            daemon.terminate()


def serve_git_over_http(web, repositories, name, authorization):
    """Serve a repository with `git http-backend`, requiring an Authorization header, and return its URL."""

    def respond(request):
        if request.headers["Authorization"] != authorization:
            request.send_response(401)
            request.end_headers()
            return
        path, _, query = request.path.partition("?")
        env = {
            "GIT_PROJECT_ROOT": str(repositories.root),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REQUEST_METHOD": request.command,
            "CONTENT_TYPE": request.headers.get("Content-Type", ""),
            "PATH_INFO": path,
            "QUERY_STRING": query,
        }
        body = request.rfile.read(int(request.headers.get("Content-Length", 0)))
        reply = subprocess.check_output(["git", "http-backend"], input=body, env=os.environ | env)
        request.wfile.write(b"HTTP/1.0 200 OK\r\n" + reply)

    web.serve(f"/{name}/info/refs?service=git-upload-pack", respond)
    web.serve(f"/{name}/git-upload-pack", respond)
    return f"{web.url}/{name}"


@contextmanager
def ssh_server(directory):
    """Serve git over SSH. Yield the port, the only authorized key, and an ssh command that has no default key."""
    host_key, key = (asyncssh.generate_private_key("ssh-ed25519") for _ in range(2))
    key.write_private_key(directory / "key")
    (directory / "key").chmod(0o600)
    port = free_port()
    (directory / "known_hosts").write_bytes(f"[127.0.0.1]:{port} ".encode() + host_key.export_public_key())

    async def upload_pack(session):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        git = await asyncio.create_subprocess_exec("git", "upload-pack", shlex.split(session.command)[1], **pipes)
        await session.redirect(stdin=git.stdin)
        while data := await git.stdout.read(1 << 16):
            session.stdout.write(data)
        session.exit(await git.wait())
        await session.wait_closed()  # without this, the redirection's clean-up is dropped with a warning

    async def listen():
        authorized_keys = asyncssh.import_authorized_keys(key.export_public_key().decode())
        settings = {"server_host_keys": [host_key], "authorized_client_keys": authorized_keys, "encoding": None}
        return await asyncssh.listen("127.0.0.1", port, process_factory=upload_pack, **settings)

    loop = asyncio.new_event_loop()
    server = loop.run_until_complete(listen())
    threading.Thread(target=loop.run_forever, daemon=True).start()
    try:
        options = (
            f"-oUserKnownHostsFile={directory}/known_hosts -oBatchMode=yes -oIdentityAgent=none -oIdentityFile=none"
        )
        yield port, directory / "key", f"ssh -F /dev/null {options}"
    finally:
        loop.call_soon_threadsafe(server.close)
        loop.call_soon_threadsafe(loop.stop)


def _wait_for_port(port):
    for _ in range(1000):
        with socket.socket() as client:
            if client.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.02)
