"""The steps shared by fetch stages that use a package index, with the host's certificates and pip settings."""

from hpcbuild.model.build import WORK_DIR, has_legacy_pip
from hpcbuild.model.distros import Distro
from hpcbuild.model.stages import CLIENT_SECRETS, Env, Run, Stage
from hpcbuild.sources.contexts import RenderContext
from hpcbuild.util.quoting import Shell, command

PIP = Shell("python3 -m pip")
TOOLS_DIR = f"{WORK_DIR}/tools"
_SETTINGS = Env({"NETRC": "/run/secrets/netrc", "PIP_CONFIG_FILE": "/run/secrets/pip.conf", "PYTHONPATH": TOOLS_DIR})
_USE_CA_BUNDLE = (
    "if [ -s /run/secrets/ca-bundle ]; then "
    "export PIP_CERT=/run/secrets/ca-bundle SSL_CERT_FILE=/run/secrets/ca-bundle; fi"
)
_ENSURE_PIP = f"if ! {PIP} --version 2>/dev/null; then python3 -m ensurepip; fi"


def python_suffix(version: str) -> str:
    """Return the end of a lock key, which names the version of Python unless it is the distro's."""
    return f" for Python {version}" if version else ""


def run_with_index(*commands: str) -> Run:
    return Run([_USE_CA_BUNDLE, *commands], secrets=CLIENT_SECRETS, network=True)


def pip_client_stage(context: RenderContext) -> Stage:
    """Return the client stage whose `python3` is the one that the image runs."""
    if not context.interpreter:
        return stock_pip_client_stage(context)
    distro = context.system.distro
    packages = ["python3-pip", _headers(distro)] if distro.python_is_packaged else ["ca-certificates"]
    upgrade = run_with_index(_ENSURE_PIP, *_install_pip(distro))
    return context.client_stage("python", packages, [*context.interpreter, _SETTINGS, upgrade])


def stock_pip_client_stage(context: RenderContext, distro: Distro | None = None) -> Stage:
    """Return the client stage that has no component, so can fetch the image's Python. `distro` selects another one."""
    packages = ["python3-pip", *([] if distro else [_headers(context.system.distro)])]
    upgrade = run_with_index(*_install_pip(distro or context.system.distro.stock))
    return context.client_stage("pip", packages, [_SETTINGS, upgrade], distro=distro)


def _headers(distro: Distro) -> str:
    # pip runs setup.py to read the metadata of a source distribution, and builds the packages that have no wheel.
    return distro.pick(apt="python3-dev", dnf="python3-devel")


def _install_pip(distro: Distro) -> list[str]:
    # Install setuptools here, because `pip download` 21.3 does not apply --use-pep517 to dependencies.
    tools = "pip setuptools wheel" if has_legacy_pip(distro) else "pip"
    # The distro's pip may be too old to recognize current wheel tags. pip 9 crashes if PIP_NO_CACHE_DIR is 1.
    return install_tools(*tools.split())


def install_tools(*arguments: str) -> list[str]:
    return or_from_default_index(command(PIP, "install", "--no-cache-dir", f"--target={TOOLS_DIR}", *arguments))


def or_from_default_index(line: str) -> list[str]:
    """Retry a pip command without pip.conf, whose index may have only an organization's own packages."""
    return [f"set -- {line}", 'if ! "$@"; then PIP_CONFIG_FILE=/dev/null "$@"; fi']
