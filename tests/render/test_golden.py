"""Every shipped image as text. After an intended change, run `make golden` and review the diff."""

import os
from pathlib import Path

import pytest

from hpcbuild.render.rendering import render
from hpcbuild.workflows.builder.image_build import ImageBuild
from tests.support.workspace import SHIPPED_IMAGES

GOLDEN = Path(__file__).with_name("golden")
VARIANTS = {
    "Dockerfile": lambda plan: render(plan, "docker"),
    "def": lambda plan: render(plan, "singularity"),
    "build.Dockerfile": lambda plan: (
        ImageBuild.from_plan(plan, "docker").rendering
    ),  # what `hpcbuild build` gives the engine
}


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("image", SHIPPED_IMAGES)
def test_the_text_matches_its_golden_file(project, image, variant):
    golden, text = GOLDEN / f"{image}.{variant}", VARIANTS[variant](project.plan(image)).text
    if os.environ.get("UPDATE_GOLDEN"):
        golden.write_text(text, encoding="utf-8")
    assert text.split("\n") == golden.read_text(encoding="utf-8").split("\n"), "if that is intended, run `make golden`"


def test_every_golden_file_belongs_to_an_image():
    assert {file.name for file in GOLDEN.iterdir()} == {f"{i}.{v}" for i in SHIPPED_IMAGES for v in VARIANTS}
