"""Reads the host's CA certificate, pip and apt settings, so that sources are fetched from the host's mirrors."""

import configparser
import os
import platform
import re
import shutil
from collections.abc import Sequence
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
    find_links: Sequence[str] = ()  # only from the override, because a host's are usually directories

    @classmethod
    def read(cls, override: str | None = None) -> "PipSettings":
        """Read the host's pip settings. `override` is the content of a pip.conf that takes precedence over them."""
        config_home = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
        files: list[str | Path] = [
            "/etc/xdg/pip/pip.conf",
            "/etc/pip.conf",
            Path.home() / ".pip/pip.conf",
            config_home / "pip/pip.conf",
        ]
        host_parser = configparser.RawConfigParser(strict=False)
        override_parser = configparser.RawConfigParser(strict=False)
        try:
            host_parser.read([*files, os.environ.get("PIP_CONFIG_FILE", "")])
            override_parser.read_string(override or "")
        except configparser.Error:  # its message quotes the line, which may contain a password
            raise ConfigError(
                "cannot parse pip.conf", "Start the file with [global], followed by lines of the form NAME = VALUE."
            ) from None

        def setting(name: str) -> str:
            from_files = host_parser.get("global", name, fallback="") or host_parser.get("install", name, fallback="")
            from_env = os.environ.get(f"PIP_{name.upper().replace('-', '_')}")
            return override_parser.get("global", name, fallback="") or from_env or from_files

        # A container cannot reach an index in a directory on the host.
        indexes = [url for url in setting("extra-index-url").split() if url.startswith("http")]
        links = [url for url in override_parser.get("global", "find-links", fallback="").split() if "://" in url]
        return cls(
            setting("index-url") or None, indexes, setting("trusted-host").split(), setting("cert") or None, links
        )

    def to_pip_conf(self) -> str:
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
    """Return the host's apt mirrors, each with its suite for `distro`. A host of another distro has none."""
    host = platform.freedesktop_os_release() if shutil.which("apt-get") else {}
    # A derivative such as Linux Mint names the release that it is based on.
    codename = host.get("VERSION_CODENAME" if host.get("ID") == distro.id else f"{distro.id.upper()}_CODENAME")
    if not codename:
        return []
    query = ["apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI) $(RELEASE)"]
    targets = process.run_unchecked([*query, "Component: main"]).stdout
    targets = re.sub(r"(?m)^mirror\+file:(\S+)", lambda match: _preferred_mirror(Path(match[1])), targets)
    pattern = rf"^(https?://[^@\s]+/{distro.id}(?:-security)?)/? {codename}(|-updates|-security)$"
    return [(uri, distro.codename + pocket) for uri, pocket in dict.fromkeys(re.findall(pattern, targets, re.M))]


def _preferred_mirror(mirror_list: Path) -> str:
    """Return the URL that apt tries first in a mirror list. GitHub's runners and Debian's cloud images use these."""
    lines = re.findall(
        r"(?m)^(https?://\S+)(?:.*\bpriority:(\d+))?", read_text(mirror_list) if mirror_list.is_file() else ""
    )
    return str(min(lines, key=lambda line: float(line[1] or "inf"), default=[""])[0])
