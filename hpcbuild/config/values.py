"""The value types of image files, settings and lock files, with their validation messages."""

import re
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, GetCoreSchemaHandler, GetJsonSchemaHandler, ValidationInfo

from hpcbuild.model.references import PATH_COMPONENT, TAGGED_REFERENCE
from hpcbuild.util.errors import suggest
from hpcbuild.util.redaction import redact

COMPONENT_NAME = r"[a-z][a-z0-9]*([-_][a-z0-9]+)*"
_REQUIREMENTS_FILE = r"(?:[\w.-]+\.(?:txt|in)|pyproject\.toml|uv\.lock|pylock[\w.-]*\.toml|env[\w.-]*\.ya?ml)"


def matches(pattern: str, description: str) -> AfterValidator:
    """Return a validator that requires the whole string to match `pattern`."""

    def check(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise ValueError(f"{redact(text)!r} is not {description}")
        return text

    return AfterValidator(check)


@dataclass(frozen=True, eq=False)
class OneOf:
    """Accepts one of `choices` in any letter case, and converts it to lower case."""

    noun: str
    choices: Collection[str]

    def _check(self, text: str) -> str:
        if text.lower() not in self.choices:
            raise ValueError(f"unknown {self.noun} '{text}'. {suggest(text, self.choices)}")
        return text.lower()

    def __get_pydantic_core_schema__(self, source: Any, handler: GetCoreSchemaHandler) -> Any:
        return AfterValidator(self._check).__get_pydantic_core_schema__(source, handler)

    def __get_pydantic_json_schema__(self, core_schema: Any, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        return {"enum": [*self.choices]}


def _reject_numeric_version(value: Any) -> Any:
    if isinstance(value, int | float) and not isinstance(value, bool):
        raise ValueError(
            f'the version must be a quoted string, such as "{value}", because the number 1.20 would be read as 1.2'
        )
    return value


def _int_to_string(value: Any) -> Any:
    return str(value) if type(value) is int else value


def _resolve_local_path(value: Any, info: ValidationInfo) -> Any:
    if not isinstance(value, str | Path) or not re.fullmatch(r"[^\0]+", str(value)):
        raise ValueError(f"must be a quoted path, not {value!r}")
    directory: Path = info.context or Path()
    return (directory / Path(value).expanduser()).resolve()


def _is_yaml(name: str) -> bool:
    return name.lower().endswith((".yml", ".yaml"))


def _resolve_conda_file(text: str, info: ValidationInfo) -> str:
    is_package = text.rpartition("::")[2].lower() == "ruamel.yaml"
    return str(_resolve_local_path(text, info)) if _is_yaml(text) and not is_package else text


def conda_files(specs: Iterable[str]) -> list[Path]:
    """Return the environment files among the items of a conda source."""
    return [Path(spec) for spec in specs if spec.startswith("/") and _is_yaml(spec)]


def _pip_hint(text: str) -> str:
    """Return the key to use instead of `pip`, if the text is a requirements file or a line that needs one."""
    if re.match(r"(-i|--index-url|--extra-index-url)\b", text):
        return 'To add an index, use pip-indexes = ["URL"].'
    if file := re.fullmatch(rf"(?i)(?:-r|--requirement)[ =]*(\S+)|((?:\S*/)?{_REQUIREMENTS_FILE})", text):
        return f'To read a file, use requirements = ["{redact(file[1] or file[2])}"].'
    if re.match(r"[-./~]|[\w+]+:|[\w.-]+/|.*\s--", text):
        return "Options, hashes, paths and URLs without a name belong in a file. List that file in `requirements`."
    return ""


def _validate_requirement(text: str, info: ValidationInfo) -> str:
    from packaging.requirements import InvalidRequirement, Requirement  # slow to import, and rarely needed

    is_pip_key = (info.field_name or "").endswith("pip")
    with suppress(InvalidRequirement):
        Requirement(text)
        if not (is_pip_key and re.fullmatch(_REQUIREMENTS_FILE, text, re.IGNORECASE)):  # a valid name too
            return text
    hint = _pip_hint(text.strip()) if is_pip_key else ""
    raise ValueError(f"{redact(text)!r} is not a pip requirement, such as 'numpy>=2'{f'. {hint}' if hint else ''}")


def _reject_file_name(value: Any) -> Any:
    if isinstance(value, str) and (hint := _pip_hint(value)):
        raise ValueError(f"must be a list of requirements, not {redact(value)!r}. {hint}")
    return value


def _validate_schema_version(number: int) -> int:
    if number != 1:
        raise ValueError(
            f"schema {number} is not supported: this version of hpcbuild reads only schema 1. Upgrade hpcbuild."
        )
    return number


def _string_to_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


@dataclass(frozen=True)
class Shorthand:
    """Also accepts shorthand values of the listed JSON types, which `expand` converts to the annotated type."""

    expand: Callable[[Any], Any]
    json_types: tuple[str, ...]

    def __get_pydantic_core_schema__(self, source: Any, handler: GetCoreSchemaHandler) -> Any:
        return BeforeValidator(self.expand).__get_pydantic_core_schema__(source, handler)

    def __get_pydantic_json_schema__(self, core_schema: Any, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        return {"anyOf": [handler(core_schema), *({"type": name} for name in self.json_types)]}


def string_shorthand(key: str) -> Shorthand:
    """Accept a string as shorthand for a table that sets only `key`."""
    return Shorthand(lambda value: {key: value} if isinstance(value, str) else value, ("string",))


OneOrMany = Shorthand(_string_to_list, ("string",))

Schema = Annotated[int, AfterValidator(_validate_schema_version)]
Line = Annotated[str, matches(r"[^\0\r\n]*", "a single line, which a Dockerfile requires for this value")]
Reason = Annotated[Line, matches(r".*\S.*", "a valid reason. Explain why the finding is harmless.")]
Value = Annotated[Line, Shorthand(_int_to_string, ("integer",))]
Argument = Annotated[str, matches(r"[^\0\r]*", "a string without NUL characters or carriage returns")]
Version = Annotated[str, BeforeValidator(_reject_numeric_version), matches(r"\w[\w.+-]*", "a valid version")]
_NAME_VALIDATOR = matches(
    COMPONENT_NAME, "a valid name. Start with a letter, and use letters and digits separated by '-' or '_'."
)
Name = Annotated[str, AfterValidator(str.lower), _NAME_VALIDATOR]
MachineName = Annotated[
    str, matches(r"[A-Za-z][\w.-]*", "a valid machine name. Start with a letter, and do not use spaces.")
]
SmNumber = Annotated[Value, matches(r"[0-9]{2,3}", "an SM, such as 80")]
Variable = Annotated[str, matches(r"[A-Za-z_]\w*", "a valid environment variable name")]
LabelKey = Annotated[str, matches(r"\w[\w./-]*", "a valid label name, such as org.example.team")]
Package = Annotated[str, matches(r"\w[\w.+:=~*-]*(/\w[\w.-]*)?", "a valid OS package name")]
PackageVersion = Annotated[str, matches(r"[\w.+:~!-]*", "a valid package version")]
FileName = Annotated[str, matches(r"([\w-]+/)?[\w.+~!=-]+", "a valid file name")]
PythonVersion = Annotated[Version, matches(r"3\.[0-9]+(\.[0-9]+)?", "a Python version, such as 3.12")]
PipRequirement = Annotated[Line, AfterValidator(_validate_requirement)]
PipRequirements = Annotated[list[PipRequirement], BeforeValidator(_reject_file_name)]
CondaSpecOrFile = Annotated[Line, AfterValidator(_resolve_conda_file)]
NameOrGlob = Annotated[
    str, matches(r"[\w*?][\w.*?-]*", 'the name of a component or a Python package, or a glob such as "nvidia-*"')
]
Reference = Annotated[
    str, matches(rf"{TAGGED_REFERENCE}(@sha256:[0-9a-f]{{64}})?", "an image reference, such as debian:12")
]
Registry = Annotated[
    str, matches(rf"[A-Za-z0-9.-]+(:[0-9]+)?(/{PATH_COMPONENT})*", "a registry, such as registry.example.com/team")
]
Prefix = Annotated[
    str,
    matches(
        r"(/\w[\w.+-]*)+",
        "a valid prefix. Use an absolute path that contains only letters, digits, '.', '_', '+' and '-'.",
    ),
]
ImagePath = Annotated[str, matches(r"/[^\0\r\n]*", "an absolute path in the image")]
_RELATIVE_PATH = r"(?!/|(.*/)?\.\.(/|$))[^\0\r\n]+"  # without any .. component
Subdir = Annotated[str, matches(_RELATIVE_PATH, "a directory inside the source")]
SourcePath = Annotated[str, matches(_RELATIVE_PATH, "a path inside the source")]
Sha256 = Annotated[
    str, matches(r"[0-9a-fA-F]{64}", "a sha256 checksum (64 hexadecimal digits)"), AfterValidator(str.lower)
]
Digest = Annotated[str, matches(r"sha256:[0-9a-f]{64}", "a digest ('sha256:' followed by 64 hexadecimal digits)")]
Commit = Annotated[str, matches(r"[0-9a-f]{40}", "a full commit ID (40 hexadecimal digits)")]
_HAS_CREDENTIALS = (
    "allowed, because its credentials would be written to the Dockerfile. Remove them from the URL. "
    "Put them in ~/.netrc, or pass them with --secret id=netrc."
)
HttpUrl = Annotated[
    str,
    matches(r"https?://[^\s/]+(/\S*)?", "an http or https URL"),
    matches(r"[a-z]+://[^/@]*(/.*)?", _HAS_CREDENTIALS),
]
GitUrl = Annotated[
    str,
    matches(r"[^\s-][^\0\r\n]*", "a git URL"),
    matches(r"(?!https?://[^/]*@).*", _HAS_CREDENTIALS),
]
GitRef = Annotated[Value, matches(r"[^\s~^:?*\[\\-][^\s~^:?*\[\\]*", "a git tag, branch or commit")]
LocalPath = Annotated[Path, BeforeValidator(_resolve_local_path)]
Positive = Annotated[int, Field(gt=0)]
