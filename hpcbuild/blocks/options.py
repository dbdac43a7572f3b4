"""Validates the options of a block. HPCCM ignores an unknown option, and does not check the type of a value."""

import re
from collections.abc import Mapping
from enum import Enum
from typing import Any

from hpcbuild.blocks.catalog import SUPPORTED
from hpcbuild.blocks.signature import AUTOTOOLS, signature
from hpcbuild.util.errors import ConfigError, suggest

# An option of an Autotools block that stands for a flag, such as with_zlib for --with-zlib.
FEATURE = r"(enable|disable|with|without)_[A-Za-z0-9_+.]+"
TOOLCHAIN_VARIABLES = (
    *("CC", "CXX", "F77", "F90", "FC", "CUDA_HOME", "LD_LIBRARY_PATH"),
    *("CFLAGS", "CPPFLAGS", "CXXFLAGS", "FCFLAGS", "FFLAGS", "FLIBS", "LDFLAGS", "LIBS"),
)
_WORD = r"[\w/.~][\w/.~:+=,%-]*"
_LINE = r"[^\0\r\n]*"


class Kind(Enum):
    """The type of an option. Its value describes the type in error messages."""

    BOOLEAN = "true or false"
    COUNT = "a positive integer"
    WORD = "a quoted name, path or URL without spaces or special characters"
    LOCATION = "true, false, or a quoted path without spaces or special characters"
    FEATURE = "true, false, or a quoted string on one line"
    WORDS = "a list of quoted names without spaces or special characters"
    ARGUMENTS = "a list of quoted arguments, each on one line"
    COMMANDS = "a list of quoted shell commands, each on one line"
    VARIABLES = "a table of variables, each with a quoted string on one line"


# The kinds that do not follow from the type of HPCCM's default value.
_KINDS = {"baseurl": Kind.WORD, "parallel": Kind.COUNT, "toolchain": Kind.VARIABLES}
_COMMAND_LISTS = ("build", "install", "postconfigure", "postinstall", "preconfigure")

# The arguments that hpcbuild sets or makes unnecessary, each with what to do instead.
_MANAGED = {
    "version": "Set the component's `version`.",
    "prefix": "Set the component's `prefix`.",
    "directory": "Set the component's `subdir`.",
    **dict.fromkeys(["branch", "commit", "package", "repository", "url"], "Set the component's `source`."),
    **dict.fromkeys(["devel_environment", "environment", "runtime_environment"], "Set the component's `env`."),
    **dict.fromkeys(["annotate", "annotations", "base_annotation", "comment"], "Set the image's `labels`."),
    **dict.fromkeys(["ldconfig", "libdir"], "Remove it. hpcbuild configures the dynamic loader."),
    **dict.fromkeys(["no_check_certificate", "recursive", "unpack", "wd"], "Remove it. hpcbuild fetches the source."),
    "runtime": "Remove it. hpcbuild selects the files of the runtime stage.",
}


def default_version(block: str) -> str | None:
    """Return the version that HPCCM builds by default, or None if the block's download has no version."""
    return signature(block).defaults.get("version")


def option_kinds(block: str) -> dict[str, Kind]:
    """Return the options that an image file can set, apart from those that match FEATURE."""
    traits, defaults = SUPPORTED[block], signature(block).defaults
    # A block without a version selects its source by branch.
    hidden = {*_MANAGED, *traits.rejected} - ({"branch"} if default_version(block) is None else set())
    names = {*defaults, *([] if traits.only_packages else ["toolchain"])} - hidden
    return {
        name: Kind.LOCATION if name in traits.locators else _kind_of(name, defaults.get(name))
        for name in sorted(names)
        if not name.startswith("_")
    }


def _kind_of(name: str, default: Any) -> Kind:
    if name in _KINDS:
        return _KINDS[name]
    if not isinstance(default, list):
        return {bool: Kind.BOOLEAN, dict: Kind.VARIABLES}.get(type(default), Kind.WORD)
    if name in _COMMAND_LISTS:
        return Kind.COMMANDS
    return Kind.ARGUMENTS if name.endswith(("_opts", "options")) else Kind.WORDS


def has_features(block: str) -> bool:
    return signature(block).generic == AUTOTOOLS


def option_kind(block: str, name: str) -> Kind:
    """Return the kind of an option, or raise an error that says why the block does not accept it."""
    kinds = option_kinds(block)
    if name in kinds:
        return kinds[name]
    if has_features(block) and re.fullmatch(FEATURE, name):
        return Kind.FEATURE
    problem = f"the option '{name}' of the {block} block cannot be set"
    if reason := SUPPORTED[block].rejected.get(name):
        raise ConfigError(f"{problem}, because {reason}", "Remove the option.")
    if name in _MANAGED:
        raise ConfigError(problem, _MANAGED[name])
    prefix, _, feature = name.partition("_")
    features = [f"{word}_{feature}" for word in ("enable", "disable", "with", "without") if word[0] == prefix[:1]]
    choices = [*kinds, *(features if has_features(block) and re.fullmatch(FEATURE, f"with_{feature}") else ())]
    raise ConfigError(f"the {block} block has no option '{name}'", suggest(name, choices) or "Remove the option.")


def parse_option(block: str, name: str, value: object) -> Any:
    """Validate an option, and return its value in the form that HPCCM expects."""
    kind = option_kind(block, name)
    parsed = _with_string_numbers(value)
    if not _is_valid(kind, parsed):
        raise ConfigError(f"must be {kind.value}, not {value!r}")
    for variable in parsed if name == "toolchain" else ():
        if variable not in TOOLCHAIN_VARIABLES:
            raise ConfigError(f"a toolchain has no variable '{variable}'", suggest(variable, TOOLCHAIN_VARIABLES))
    return parsed


def _with_string_numbers(value: object) -> Any:
    """Convert integers to strings, as `--set` passes them. HPCCM would take with_x = 4 for with_x = true."""
    if isinstance(value, Mapping):
        return {key: str(item) if type(item) is int else item for key, item in value.items()}
    return str(value) if type(value) is int else value


def _is_valid(kind: Kind, value: Any) -> bool:
    def matches(pattern: str, *items: object) -> bool:
        return all(isinstance(item, str) and re.fullmatch(pattern, item, re.ASCII) for item in items)

    match kind:
        case Kind.BOOLEAN:
            return isinstance(value, bool)
        case Kind.COUNT:
            return matches(r"[1-9][0-9]*", value)
        case Kind.WORD:
            return matches(_WORD, value)
        case Kind.LOCATION | Kind.FEATURE:
            return isinstance(value, bool) or matches(_WORD if kind is Kind.LOCATION else _LINE, value)
        case Kind.WORDS | Kind.ARGUMENTS | Kind.COMMANDS:
            return isinstance(value, list) and matches(_WORD if kind is Kind.WORDS else rf"(?=.*\S){_LINE}", *value)
        case Kind.VARIABLES:
            return isinstance(value, dict) and matches(r"[A-Za-z_]\w*", *value) and matches(_LINE, *value.values())
