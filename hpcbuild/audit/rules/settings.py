"""Rules about an image's environment."""

from collections.abc import Iterator

from hpcbuild.audit.rules.model import Case, Fault

_SEARCH_PATHS = ("CPATH", "LD_LIBRARY_PATH", "LIBRARY_PATH", "PATH", "PYTHONPATH")


def empty_path_entry(case: Case) -> Iterator[Fault]:
    env = case.subject.config.env if case.subject.config else {}
    for name in _SEARCH_PATHS:
        if _has_empty_entry(env.get(name)):
            remedy = f"Add to it as DIR${{{name}:+:${name}}}."
            yield Fault("warning", f"${name}", f"has an empty entry: {env[name]!r}. {remedy}")
    for path, elf in case.subject.binaries.items():
        if _has_empty_entry(own := elf.rpath or elf.runpath):
            yield Fault("warning", path, f"has an empty entry in its RPATH: {own!r}. Install it, rather than copy it.")


def _has_empty_entry(search_path: str | None) -> bool:
    return bool(search_path and "" in search_path.split(":"))


def container_variables(case: Case) -> Iterator[Fault]:
    if not (case.subject.gpu_code and case.subject.config):
        return
    env = case.subject.config.env
    if not env.get("NVIDIA_VISIBLE_DEVICES"):
        yield Fault("warning", "$NVIDIA_VISIBLE_DEVICES", "is not set, and the image has GPU code. Set it to all.")
    if not {"all", "compute"} & {word.strip() for word in env.get("NVIDIA_DRIVER_CAPABILITIES", "").split(",")}:
        yield Fault("warning", "$NVIDIA_DRIVER_CAPABILITIES", "does not ask for CUDA. Set it to compute,utility.")
