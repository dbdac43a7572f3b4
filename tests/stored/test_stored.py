"""Files written by earlier releases. Every later release must be able to read them, so they are never regenerated."""

import json
import shutil
from pathlib import Path

from hpcbuild.lock.bundle import Bundle
from hpcbuild.lock.lockfile import lock_key
from hpcbuild.model.manifest import MANIFEST_PATH, parse_manifest
from hpcbuild.model.stages import lock_name
from hpcbuild.pruner.marker import decode_marker
from hpcbuild.render.rendering import render_as_built
from hpcbuild.sources.cache import Cache
from tests.support.archives import docker_archive, tar

HERE = Path(__file__).parent


def test_a_version_1_lock_file_is_applied(project):
    shutil.copytree(HERE / "version-1", project.root / "images")
    project.run("lock", "app", "--check")
    rendered = project.run("render", "app").out
    assert all(digit * 40 in rendered for digit in "1234567")


def test_a_version_1_bundle_can_be_unpacked(tmp_path):
    bundle = Bundle.open(HERE / "version-1/app.bundle")
    tree = bundle.tree(bundle.index.sources["url"].tree, Cache(tmp_path))
    bundle.unpack_base(bundle.index.bases["debian:12"], tmp_path / "base")
    assert (tree / "source/a.txt").read_text() == "a release\n"
    assert (tmp_path / "base").read_text() == "a stand-in for a base\n"
    assert bundle.lock.sources["git"].submodules == {"inner": "8" * 40}


def test_version_1_settings_image_files_and_recipes_keep_their_meaning(project):
    shutil.copytree(HERE / "version-1/project", project.root, dirs_exist_ok=True)
    description = project.run("show", "whole", "--json").json
    components = {component["name"]: component for component in description["components"]}
    assert (description["sm"], "dlpack" in components, "rdma-core" in components) == (["70", "80", "86"], False, True)
    assert components["library"]["options"] == {"precision": "single", "ours": True}
    text = project.run("render", "whole").out
    for expected in ("-DPRECISION=single", "70-real;80-real;86", "USER 1234", "WORKDIR /work", "/etc/motto", "Lund"):
        assert expected in text
    assert "team/whole:12.9-70-80-86-amd64-runtime" in project.run("render", "whole", "--format=bake").out
    assert project.run("target", "lab", "--json").json["machine"]["driver"] == 535


def test_version_1_labels_and_manifests_can_be_read(project):
    labels, manifest_file = json.loads((HERE / "version-1/labels.json").read_text()), HERE / "version-1/image.json"
    project.write("image.tar", docker_archive(tar({MANIFEST_PATH[1:]: manifest_file}), Labels=labels))
    assert project.run("audit", "image.tar", "--json", code=(0, 1)).json["sm"] == ["70", "80", "86"]
    manifest = parse_manifest(manifest_file.read_text(), "whole")
    assert (manifest.cuda, manifest.workdir, manifest.has_ptx, "ours" in manifest.fabrics) == (
        "12.9",
        "/work",
        True,
        True,
    )
    [check] = [check for check in manifest.checks if check.name == "one step"]
    assert (check.expect, check.reject, check.gpu, check.timeout) == (("done",), ("nan",), True, 300)
    assert {waiver.rule for waiver in manifest.waivers} == {"partial-sm", "stray-sm"}
    assert [component.name for component in manifest.components if component.device_code] == ["library", "solver"]


def test_a_version_2_lock_file_pins_the_python_packages_and_their_layers(project):
    """A bundle stores each layer under the name of its stage."""
    shutil.copytree(HERE / "version-2", project.root / "images")
    project.run("lock", "app", "--check")
    stages = render_as_built(project.plan()).stages
    files = {lock_name(s.name): [pin.name for pin in s.source.pins] for s in stages if s.source and lock_key(s.source)}
    assert files == {
        "ops.uv": ["uv"],
        "ops.wheels": ["flit-core"],
        "pip.uv": ["uv"],
        "pip.wheels.numpy": ["numpy"],
        "pip.wheels.docopt": ["docopt", "packaging", "setuptools", "wheel"],
        "pip.wheels": ["six"],
    }


def test_a_version_1_pruning_marker_is_read():
    marker = decode_marker((HERE / "pruning-version-1/marker.json").read_bytes())
    assert (marker.sm, marker.emptied_linked, marker.emptied_relocatable) == ("90", 1, 0)
