"""Describes a built image or an image file as named facts, with the topics that it does not record."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

from hpcbuild.audit.contents import Contents
from hpcbuild.audit.sizes import component_size, directory_size
from hpcbuild.lock.changes import BASE, FILES, OS_PACKAGES, pinned_versions
from hpcbuild.lock.lockfile import Lock, lock_key
from hpcbuild.model.contents import OS_PACKAGE_TYPES
from hpcbuild.model.manifest import PATHS_LABEL, Manifest, parse_manifest
from hpcbuild.plan.model import Plan
from hpcbuild.plan.pins import lockable_sources
from hpcbuild.plan.resolution import resolved_lock
from hpcbuild.render.graph import definition, manifest
from hpcbuild.render.graph.environment import env_from_table
from hpcbuild.render.rendering import render_as_built
from hpcbuild.sources import local
from hpcbuild.sources.cache import Cache
from hpcbuild.sources.kinds import path_sources
from hpcbuild.sources.trees import digest_of
from hpcbuild.workflows.builder.labels import paths_label
from hpcbuild.workflows.built_image import embedded_lock

# The sections of the report, in order. They are values in the JSON output.
SECTIONS = (
    *("image", "components", "downloads", "settings", "checks", "os-packages", "python-packages", "conda-packages"),
    *("env", "labels", "config", "sizes", "layers"),
)
# The topics that an image or an image file may not record. They appear in messages.
COMPONENTS = "components and checks"
DEFINITION = "options, patches, build steps and settings"
PATHS = "the contents of path sources, patches and `files`"
SOURCES = "downloaded sources"
BASE_DIGEST = "the digest of the base image"
OS_VERSIONS = "the versions of OS packages"
CONFIG = "environment, labels and command"
OCI_CONFIG = "user, ports and volumes"
HISTORY = "layers and history"


class Key(NamedTuple):
    section: str
    name: str
    component: str = ""


class Fact(NamedTuple):
    value: Any
    topic: str = ""
    is_optional: bool = False  # it is no difference if the other side lacks this fact


@dataclass
class Side:
    name: str
    facts: dict[Key, Fact] = field(default_factory=dict)
    gaps: dict[str, str] = field(default_factory=dict)  # the reason for each topic; empty if it is not worth a note
    sets: Mapping[str, list[str]] = field(default_factory=dict)  # by section, the names that the image file sets

    def add(self, section: str, values: Mapping[str, Any], topic: str = "", component: str = "") -> None:
        """An empty value is the same as none."""
        for name, value in _flattened(values):
            if value not in (None, "", []):
                self.facts[Key(section, name, component)] = Fact(value, topic)

    def add_optional(self, key: Key, value: object) -> None:
        if value is not None:
            self.facts[key] = Fact(value, is_optional=True)


def describe_image(name: str, contents: Contents, *, exact: bool) -> Side:
    artifact, side = contents.artifact, Side(name)
    side.add("image", {"cpu": contents.cpu})
    side.add_optional(Key("image", "platform"), contents.platform)
    side.add_optional(Key("image", "distro"), " ".join(contents.os_release) or "unknown")
    _add_packages(side, contents)
    _add_config(side, contents, exact=exact)
    side.add_optional(Key("sizes", "total"), directory_size(artifact.tree, "/"))
    if not (recorded := artifact.manifest):
        side.add("image", {"cuda": contents.cuda, "sm": [*map(str, contents.sm)]})
        side.gaps |= dict.fromkeys([DEFINITION, PATHS, SOURCES, BASE_DIGEST], "")
        side.gaps[COMPONENTS] = f"{name} has no image.json"
        return side
    _add_manifest(side, recorded)
    for component in recorded.components:
        side.add_optional(Key("sizes", component.name), component_size(artifact.tree, component))
    if lock := embedded_lock(artifact):
        _add_sources(side, {source: entry.asks for source, entry in lock.sources.items()}, lock)
    else:
        side.gaps |= {SOURCES: f"{name} does not record them", BASE_DIGEST: ""}
    if lock and not lock.base_images:
        side.gaps[BASE_DIGEST] = f"{name} was built without a pinned base image"
    if recorded.definition and artifact.config and (label := artifact.config.labels.get(PATHS_LABEL)):
        _add_paths(side, recorded, label)
    else:
        side.gaps[PATHS] = f"{name} does not record them"
    return side


def describe_plan(name: str, plan: Plan, stage: str, warn: local.Warn) -> Side:
    side, lock = Side(name), resolved_lock(plan, {})
    planned = parse_manifest(manifest.manifest(plan, stage, ()), name)
    side.add("image", {"cpu": plan.cpu})
    side.add_optional(Key("image", "platform"), plan.table.platform)
    _add_manifest(side, planned)
    sources = lockable_sources(plan)
    _add_sources(side, {name: lock_key(source) or "" for name, source in sources.items()}, lock)
    unpinned = f"not pinned by a lock file of {name}"
    side.gaps |= {pins_of(source): unpinned for source in sources if source not in lock.sources}
    side.gaps |= {} if lock.base_images else {BASE_DIGEST: unpinned}
    locked_packages = plan.lock.os_packages.versions if plan.lock else {}
    side.gaps[OS_VERSIONS] = "" if locked_packages else unpinned
    for package, version in locked_packages.items():  # they include those that only the build needs
        side.add_optional(Key("os-packages", package), version)

    paths, cache = path_sources(render_as_built(plan, stage=stage).stages_to_build), Cache.locate()
    digests = {each: digest_of(local.read_contents(files, cache, warn)) for each, files in paths.items()}
    _add_paths(side, planned, paths_label(digests))

    _add_environment(side, env_from_table(plan.table.env).values)
    standard = {name: value for name, value in manifest.labels(plan, stage).items() if not name.startswith("hpcbuild.")}
    side.add("labels", standard | plan.table.labels, CONFIG)
    _add_command(side, definition.configuration(plan))
    return side


def _add_manifest(side: Side, recorded: Manifest) -> None:
    settings = dict(recorded.definition)
    if isinstance(sets := settings.pop("sets", None), dict):
        side.sets = {section: names for section, names in sets.items() if isinstance(names, list)}
    side.add("image", {"name": recorded.name, "stage": recorded.stage, "fabrics": [*recorded.fabrics]}, COMPONENTS)
    side.add("image", {"cuda": recorded.cuda, "sm": [*recorded.sm]})
    side.add("settings", settings, DEFINITION)
    side.gaps |= {} if settings else {DEFINITION: f"{side.name} does not record them"}
    for c in recorded.components:
        side.facts[Key("components", "", c.name)] = Fact(c.version, COMPONENTS)
        side.add("components", {"prefix": c.prefix, "needs": [*c.needs], "license": c.license}, COMPONENTS, c.name)
        side.add("components", {"device code": c.device_code, "in the base image": c.in_base}, COMPONENTS, c.name)
        side.add("components", c.definition, DEFINITION, c.name)
    for check in recorded.checks:
        side.facts[Key("checks", check.name)] = Fact(asdict(check), COMPONENTS)
    for waiver in recorded.waivers:
        side.facts[Key("checks", f"waiver of {waiver.rule} in {waiver.path}")] = Fact(asdict(waiver), COMPONENTS)


def _add_sources(side: Side, requests: Mapping[str, str], lock: Lock) -> None:
    for source, request in requests.items():
        side.facts[_source_key(side, source)] = Fact(request, SOURCES)
    for (source, name), (version, exact) in pinned_versions(lock).items():
        value = exact if exact.startswith(version) else f"{version} ({exact})"
        if source == BASE:
            side.facts[Key("settings", f"base {name}")] = Fact(value, BASE_DIGEST)
        elif source == FILES:
            side.add_optional(Key("settings", name), value)
        elif source != OS_PACKAGES:
            key = _source_key(side, source)
            pin = f"{key.name.removeprefix('source')} {name}".strip()
            side.facts[Key("downloads", pin, key.component)] = Fact(value, pins_of(source))


def _source_key(side: Side, source: str) -> Key:
    """Convert a name in a lock file, such as `ucx` or `mpi4py.wheels`."""
    component, _, extra = source.partition(".")
    if Key("components", "", component) not in side.facts:
        return Key("settings", source)
    return Key("components", f"source {extra}".strip(), component)


def pins_of(source: str) -> str:
    return f"{SOURCES}: {source}"


def _add_paths(side: Side, recorded: Manifest, label: str) -> None:
    """Name each digest after what the image file calls it. Stages only number the patches and the `files`."""
    keys = {}
    for c in recorded.components:
        patches = dict(_numbered(c.definition.get("patches")))
        for number, patch in patches.items():
            suffix = f" ({number})" if [*patches.values()].count(patch) > 1 else ""
            keys[f"{c.name}.patch.{number}"] = Key("components", f"patch {patch}{suffix}", c.name)
    for number, target in _numbered(recorded.definition.get("files")):
        keys[f"{recorded.stage}.file.{number}"] = Key("settings", f"contents of {target}")
    for stage, equals, digest in (entry.partition("=") for entry in label.split(",")):
        if stage in keys:  # an added or removed one is reported by its name
            side.add_optional(keys[stage], digest)
        elif equals:
            side.facts[_source_key(side, stage.replace(".source", "", 1))] = Fact(f"local files {digest}", PATHS)


def _numbered(names: object) -> Iterator[tuple[int, str]]:
    return enumerate(map(str, names if isinstance(names, list | dict) else ()), 1)


def _add_packages(side: Side, contents: Contents) -> None:
    versions: dict[Key, list[str]] = {}
    for package in contents.packages:
        kind = "os" if package.type in OS_PACKAGE_TYPES else {"pypi": "python"}.get(package.type, package.type)
        version = f"{package.version} {package.qualifiers.get('build', '')}".strip()
        versions.setdefault(Key(f"{kind}-packages", package.name), []).append(version)
    for key, found in versions.items():
        side.facts[key] = Fact(", ".join(dict.fromkeys(found)), OS_VERSIONS if key.section == "os-packages" else "")
    for gap in contents.package_gaps():
        side.gaps[OS_VERSIONS if "OS packages" in gap else "some packages"] = f"in {side.name}, {gap}"


def _add_config(side: Side, contents: Contents, *, exact: bool) -> None:
    artifact = contents.artifact
    if not (config := artifact.config):
        side.gaps |= {CONFIG: f"{side.name} has no image configuration", OCI_CONFIG: "", HISTORY: ""}
        return
    _add_environment(side, config.env)
    repeated = (PATHS_LABEL, "hpcbuild.components")  # other facts have them, and say what is not known
    side.add("labels", {name: value for name, value in config.labels.items() if name not in repeated}, CONFIG)
    command = {"workdir": config.workdir, "entrypoint": [*config.entrypoint], "cmd": [*config.cmd]}
    _add_command(
        side, command | {"user": config.user, "expose": sorted(config.ports), "volumes": sorted(config.volumes)}
    )
    if not artifact.platform:
        reason = f"{side.name} is not a Docker or OCI image"
        side.gaps |= {OCI_CONFIG: reason, HISTORY: reason if exact else ""}
    if not (document := artifact.document):
        side.gaps.setdefault(HISTORY, "")
        return
    others = ("Healthcheck", "OnBuild", "Shell", "StopSignal")
    side.add("config", {name.lower(): (document.get("config") or {}).get(name) for name in others}, HISTORY)
    if exact:
        layers = dict(_numbered(rootfs.get("diff_ids") if isinstance(rootfs := document.get("rootfs"), dict) else None))
        history = history if isinstance(history := document.get("history"), list) else []
        steps = {f"history {number}": step for number, step in enumerate(history, 1)}
        side.add("layers", {"created": document.get("created"), "layer": layers, **steps}, HISTORY)


def _add_environment(side: Side, variables: Mapping[str, str]) -> None:
    """An empty variable differs from one that is not set."""
    side.facts |= {Key("env", name): Fact(value, CONFIG) for name, value in variables.items()}


def _add_command(side: Side, settings: Mapping[str, Any]) -> None:
    for name, value in settings.items():
        side.add("config", {name: value}, OCI_CONFIG if name in ("user", "expose", "volumes") else CONFIG)


def _flattened(table: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        yield from _flattened(value, f"{prefix}{key} ") if isinstance(value, dict) else [(f"{prefix}{key}", value)]
