"""Every input of every shipped image has a check. These tests contact no server."""

import tomllib
from unittest.mock import create_autospec

import pytest

from hpcbuild.config.project import Project
from hpcbuild.model.sources import PythonPackages, Wheels
from hpcbuild.render.rendering import render
from hpcbuild.sources.kinds import handler_for
from tests.support.workspace import CHECKOUT, SHIPPED_IMAGES
from tools.verify_upstream.checks import Check, checks_of
from tools.verify_upstream.command import plan_image
from tools.verify_upstream.upstream import Upstream


def unpinned_parts(source):
    if isinstance(source, PythonPackages):
        return source.requirements.packages
    return source.requirements if isinstance(source, Wheels) else [source]


@pytest.mark.parametrize("image", SHIPPED_IMAGES)
def test_upstream_is_asked_for_everything_that_the_dockerfile_and_the_lock_file_name(project, image):
    plan, upstream = plan_image(Project.find(project.root), image), create_autospec(Upstream, instance=True)
    for _, check in checks_of(plan, upstream):
        if isinstance(check, Check):
            check.run()
    asked = [call.args[0] for call in upstream.mock_calls]
    asked_hashes = {getattr(item, "sha256", None) for item in asked}
    asked_hashes |= {pin.sha256 for item in asked for pin in getattr(item, "pins", ())}

    stages = render(plan).stages
    assert {stage.image for stage in stages} - {"scratch"} <= {item for item in asked if isinstance(item, str)}
    downloads = [stage.source for stage in stages if handler_for(stage.source).lock_key]
    assert downloads
    for source in downloads:
        if pins := getattr(source, "pins", None):
            assert {pin.sha256 for pin in pins} <= asked_hashes, source
        else:
            assert [item for item in unpinned_parts(source) if item not in asked] == []

    lock = CHECKOUT / f"images/{image}.lock"
    entries = tomllib.loads(lock.read_text())["sources"].values() if lock.exists() else ()
    assert {file["sha256"] for entry in entries for file in entry.get("files", ())} <= asked_hashes
