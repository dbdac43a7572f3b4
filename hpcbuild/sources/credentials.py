"""What --secret and --ssh give. They serve only to fetch sources, so they reach no layer."""

import netrc
import os
import re
import shlex
import tempfile
from base64 import b64encode
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote, urlsplit

from hpcbuild.model.stages import CLIENT_SECRETS
from hpcbuild.sources.host import PipSettings, ca_bundle
from hpcbuild.util.errors import ConfigError
from hpcbuild.util.redaction import redact, register_secrets

# BuildKit's names for these.
_FOR_A_HOST = re.compile(r"HTTP_AUTH_(TOKEN|HEADER)_[\w.-]+|GIT_AUTH_(TOKEN|HEADER)(\.[\w.-]+)?")
_KNOWN = f"{', '.join(CLIENT_SECRETS)}, HTTP_AUTH_TOKEN_HOST, HTTP_AUTH_HEADER_HOST, GIT_AUTH_TOKEN.HOST"


@dataclass(frozen=True)
class Credentials:
    secrets: Mapping[str, str] = field(default_factory=dict, repr=False)
    ssh: Sequence[Path] = ()  # keys, or an agent's socket

    @classmethod
    def parse(cls, secrets: Sequence[str], ssh: Sequence[str]) -> "Credentials":
        parsed = cls(dict(map(_secret, secrets)), [path for text in ssh for path in _ssh(text)])
        register_secrets(parsed._values)  # this reads the logins, so a fault in them is found before any work
        return parsed

    @cached_property
    def pip(self) -> PipSettings:
        return PipSettings.read(self.secrets.get("pip.conf"))

    @cached_property
    def logins(self) -> dict[str, tuple[str, str]]:
        """By host: those of netrc, and those in the addresses of pip's indexes."""
        own = Path(os.environ.get("NETRC") or Path.home() / ".netrc")
        given = self.secrets.get("netrc")
        try:
            found = _read_netrc(given if given is not None else own.read_text() if own.is_file() else "")
        except (netrc.NetrcParseError, OSError, UnicodeDecodeError):
            if given is not None:
                raise ConfigError(
                    "the secret netrc cannot be read", "Write: machine HOST login NAME password WORD"
                ) from None
            found = {}
        for index in map(urlsplit, filter(None, [self.pip.index, *self.pip.extra_indexes])):
            if index.hostname and index.username:
                found[index.hostname] = (unquote(index.username), unquote(index.password or ""))
        return found

    def authorization(self, url: str) -> str | None:
        """The header's value for this address's host."""
        parts = urlsplit(url)
        if parts.username:
            return _basic(unquote(parts.username), unquote(parts.password or ""))
        if header := self.secrets.get(f"HTTP_AUTH_HEADER_{parts.hostname}"):
            return header.strip()
        if token := self.secrets.get(f"HTTP_AUTH_TOKEN_{parts.hostname}"):
            return f"Bearer {token.strip()}"
        return _basic(*self.logins[parts.hostname]) if parts.hostname in self.logins else None

    def for_git(self, url: str) -> dict[str, str]:
        """Git's environment, where no other user can read them as on a command line."""
        agents = [str(path) for path in self.ssh if path.is_socket()]
        env = {"SSH_AUTH_SOCK": agents[-1]} if agents else {}
        keys = [word for path in self.ssh if not path.is_socket() for word in ("-i", str(path))]
        if keys:
            env["GIT_SSH_COMMAND"] = f"{os.environ.get('GIT_SSH_COMMAND') or 'ssh'} {shlex.join(keys)}"
        parts = urlsplit(url) if url.startswith(("http://", "https://")) else None
        named = [name.partition(".")[2] for name in self.secrets if name.startswith("GIT_AUTH_") and "." in name]
        origins = {host: f"https://{host}/" for host in (*named, *self.logins)}  # submodules may be on these
        origins |= {parts.hostname: f"{parts.scheme}://{parts.netloc}/"} if parts and parts.hostname else {}
        count = int(os.environ.get("GIT_CONFIG_COUNT") or 0)
        for host, origin in origins.items():
            if header := self._git_header(host, is_main=bool(parts and host == parts.hostname)):
                env[f"GIT_CONFIG_KEY_{count}"] = f"http.{origin}.extraHeader"
                env[f"GIT_CONFIG_VALUE_{count}"] = f"Authorization: {header}"
                count += 1
        return env | {"GIT_CONFIG_COUNT": str(count)}

    def _git_header(self, host: str, *, is_main: bool) -> str | None:
        for suffix in (f".{host}", *([""] if is_main else [])):
            if header := self.secrets.get(f"GIT_AUTH_HEADER{suffix}"):
                return header.strip()
            if token := self.secrets.get(f"GIT_AUTH_TOKEN{suffix}"):
                return _basic("x-access-token", token.strip())
        return _basic(*self.logins[host]) if "netrc" in self.secrets and host in self.logins else None

    def for_clients(self) -> dict[str, bytes]:
        """The host's trust and index settings, for a client in a stage."""
        bundle = ca_bundle()
        files = {"pip.conf": self.pip.as_file().encode()} | ({"ca-bundle": Path(bundle).read_bytes()} if bundle else {})
        return files | {name: self.secrets[name].encode() for name in CLIENT_SECRETS if name in self.secrets}

    @property
    def _values(self) -> list[str]:
        tokens = [value.strip() for name, value in self.secrets.items() if name not in CLIENT_SECRETS]
        return [*tokens, *(password for _, password in self.logins.values())]

    def redact(self, text: str) -> str:
        return redact(text, self._values)


def _basic(user: str, password: str) -> str:
    return f"Basic {b64encode(f'{user}:{password}'.encode()).decode()}"


def _read_netrc(text: str) -> dict[str, tuple[str, str]]:
    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as file:  # the module reads only files
        file.write(text)
        file.flush()
        hosts = netrc.netrc(file.name).hosts
    return {host: (login, password or "") for host, (login, _, password) in hosts.items() if host != "default"}


def _secret(text: str) -> tuple[str, str]:
    """The message never repeats the text, in case a password was typed in its place."""
    keys = {key.replace("source", "src"): value for key, _, value in (part.partition("=") for part in text.split(","))}
    if "id" not in keys or keys.keys() - {"id", "src", "env", "type"}:
        raise ConfigError("--secret is not id=NAME,src=FILE or id=NAME,env=VARIABLE", "Never give the value itself.")
    name = keys["id"]
    if name not in CLIENT_SECRETS and not _FOR_A_HOST.fullmatch(name):
        raise ConfigError(f"no source would use the secret '{name}'", f"Choose from: {_KNOWN}.")
    if "src" in keys and keys.get("type") != "env":
        try:
            value = Path(keys["src"]).expanduser().read_text(encoding="utf-8-sig")
        except (OSError, UnicodeDecodeError):
            raise ConfigError(
                f"cannot read the file of the secret {name}", "Check src=, and that it is UTF-8."
            ) from None
    elif not (value := os.environ.get(keys.get("env") or keys.get("src") or name, "")):
        raise ConfigError(f"the variable for the secret {name} is not set", "Set it, or give src=FILE.")
    if name not in CLIENT_SECRETS and not re.fullmatch(r"[ -~]+", value.strip()):
        raise ConfigError(f"the secret {name} is not one line of ASCII", "It goes into an HTTP header.")
    return name, value


def _ssh(text: str) -> list[Path]:
    name, equals, listed = text.partition("=")
    if not equals and name == "default":
        if not os.environ.get("SSH_AUTH_SOCK"):
            raise ConfigError("--ssh default needs an agent, and none is running", "Give a key: --ssh default=FILE")
        return [Path(os.environ["SSH_AUTH_SOCK"])]
    paths = [Path(path).expanduser().absolute() for path in (listed or name).split(",")]
    if missing := [path for path in paths if not path.exists()]:
        raise ConfigError(f"--ssh: there is no {missing[0]}", "Give `default` for the agent, or default=KEY_FILE.")
    return paths
