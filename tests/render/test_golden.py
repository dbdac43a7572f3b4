"""Compares the shipped images with golden files. After an intended change, run `make golden` and review the diff."""

import os
from pathlib import Path

import pytest

from hpcbuild.render.rendering import render
from hpcbuild.workflows.builder.image_build import ImageBuild
from tests.support.workspace import SHIPPED_IMAGES

GOLDEN_DIR = Path(__file__).with_name("golden")
VARIANTS = {
    "Dockerfile": lambda plan: render(plan, "docker"),
    "def": lambda plan: render(plan, "singularity"),
    # The Dockerfile that `hpcbuild build` passes to the engine.
    "build.Dockerfile": lambda plan: ImageBuild.from_plan(plan, "docker").rendering,
}


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("image", SHIPPED_IMAGES)
def test_rendered_file_matches_its_golden_file(project, image, variant):
    golden, text = GOLDEN_DIR / f"{image}.{variant}", VARIANTS[variant](project.plan(image)).text
    if os.environ.get("UPDATE_GOLDEN"):
        golden.write_text(text, encoding="utf-8")
    assert text.split("\n") == golden.read_text(encoding="utf-8").split("\n"), "if this is intended, run `make golden`"


def test_every_golden_file_belongs_to_an_image():
    assert {file.name for file in GOLDEN_DIR.iterdir()} == {f"{i}.{v}" for i in SHIPPED_IMAGES for v in VARIANTS}
