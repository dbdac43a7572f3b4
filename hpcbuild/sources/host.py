"""The host's own settings for trust, pip and apt, so that sources come from the mirrors that it uses."""

import configparser
import os
import platform
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from hpcbuild.model.distros import Distro
from hpcbuild.util import process
from hpcbuild.util.errors import ConfigError
from hpcbuild.util.files import read_text


@dataclass(frozen=True)
class PipSettings:
    index: str | None
    extra_indexes: list[str]
    trusted_hosts: list[str]
    cert: str | None

    @classmethod
    def read(cls, given: str | None = None) -> "PipSettings":
        """`given` is the text of one more file, which wins over all else."""
        config = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
        files: list[str | Path] = [
            "/etc/xdg/pip/pip.conf",
            "/etc/pip.conf",
            Path.home() / ".pip/pip.conf",
            config / "pip/pip.conf",
        ]
        parser = configparser.RawConfigParser(strict=False)
        own = configparser.RawConfigParser(strict=False)
        try:
            parser.read([*files, os.environ.get("PIP_CONFIG_FILE", "")])
            own.read_string(given or "")
        except configparser.Error:  # its message would show the line, which may hold a password
            raise ConfigError(
                "a pip.conf cannot be read", "Start it with [global], and give NAME = VALUE lines."
            ) from None

        def setting(name: str) -> str:
            in_files = parser.get("global", name, fallback="") or parser.get("install", name, fallback="")
            in_env = os.environ.get(f"PIP_{name.upper().replace('-', '_')}")
            return own.get("global", name, fallback="") or in_env or in_files

        # Indexes in the host's own folders cannot be reached from a container.
        indexes = [url for url in setting("extra-index-url").split() if url.startswith("http")]
        return cls(setting("index-url") or None, indexes, setting("trusted-host").split(), setting("cert") or None)

    def as_file(self) -> str:
        lines = {
            "index-url": self.index,
            "extra-index-url": " ".join(self.extra_indexes),
            "trusted-host": " ".join(self.trusted_hosts),
        }
        return "[global]\n" + "".join(f"{name} = {value}\n" for name, value in lines.items() if value)


def ca_bundle() -> str | None:
    import ssl  # slow to import, and rendering does not need it

    candidates = (
        os.environ.get("SSL_CERT_FILE"),
        PipSettings.read().cert,
        ssl.get_default_verify_paths().cafile,
    )
    return next((path for path in candidates if path and Path(path).is_file()), None)


def apt_mirrors(distro: Distro) -> list[tuple[str, str]]:
    """The host's own mirrors, each with its suite for this release. None on a host of another distro."""
    host = platform.freedesktop_os_release() if shutil.which("apt-get") else {}
    # A derivative such as Linux Mint names the release that it is based on.
    codename = host.get("VERSION_CODENAME" if host.get("ID") == distro.id else f"{distro.id.upper()}_CODENAME")
    if not codename:
        return []
    query = ["apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI) $(RELEASE)"]
    listed = process.run_unchecked([*query, "Component: main"]).stdout
    listed = re.sub(r"(?m)^mirror\+file:(\S+)", lambda match: _preferred_mirror(Path(match[1])), listed)
    pattern = rf"^(https?://[^@\s]+/{distro.id}(?:-security)?)/? {codename}(|-updates|-security)$"
    return [(uri, distro.codename + pocket) for uri, pocket in dict.fromkeys(re.findall(pattern, listed, re.M))]


def _preferred_mirror(mirror_list: Path) -> str:
    """Of a list such as GitHub's runners and Debian's cloud images have. apt tries the lowest priority first."""
    lines = re.findall(
        r"(?m)^(https?://\S+)(?:.*\bpriority:(\d+))?", read_text(mirror_list) if mirror_list.is_file() else ""
    )
    return str(min(lines, key=lambda line: float(line[1] or "inf"), default=[""])[0])
