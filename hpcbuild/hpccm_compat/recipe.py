"""Renders a plain HPCCM recipe, and adds hpcbuild's SM label, manifest and checks to the result."""

import json
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from hpcbuild.config.extends import image_name
from hpcbuild.cuda.sm import SmList
from hpcbuild.cuda.toolkits import TOOLKITS, require_support
from hpcbuild.hpccm_compat import definitions, host_tmp
from hpcbuild.model.distros import parse_cuda_version
from hpcbuild.model.manifest import SM_LABEL
from hpcbuild.model.platforms import PLATFORMS
from hpcbuild.model.recipe import Check
from hpcbuild.model.stages import ImageConfig, Step
from hpcbuild.render import dockerfile, singularity
from hpcbuild.render.graph.manifest import manifest_text
from hpcbuild.render.graph.metadata import COPY_BASE_LISTING, base_listing_stage, metadata_steps
from hpcbuild.render.rendering import Rendering
from hpcbuild.util import process
from hpcbuild.util.errors import ConfigError
from hpcbuild.util.files import display_path, read_text
from hpcbuild.util.temporary import temporary_directory

_FROM = re.compile(r"(?m)^FROM (\S+)(?: AS (\S+))?$")


@dataclass(frozen=True)
class RenderedRecipe:
    name: str
    rendering: Rendering
    bases: Sequence[str]
    cuda: str | None
    has_checks: bool
    warnings: Sequence[str]


@dataclass(frozen=True)
class HpccmRecipe:
    """A plain HPCCM recipe file, and the arguments with which to run it."""

    path: Path
    userargs: Mapping[str, str]
    sm: SmList
    platform: str

    def render(self, format: str, *, to_build: bool = False) -> RenderedRecipe:
        """Render the recipe as a Dockerfile or a Singularity definition file.

        Set `to_build` if hpcbuild itself builds the result. Such a build has a private /tmp, and embeds the manifest
        and the checks in the image.
        """
        texts, warnings, test_commands = self._run(format)
        if format == "singularity":
            stages = definitions.standalone_stages(texts)
            warnings += host_tmp.check_tmp_usage(stages, display_path(self.path), has_private_tmp=to_build)
            texts, names = [stage.text for stage in stages], [stage.name for stage in stages]
            roots = [stage.docker_base for stage in stages]
        else:
            texts, names, roots = _dockerfile_stages(texts, rename=to_build)
        bases = [base for base in dict.fromkeys(roots) if base]
        cuda = next(filter(None, map(parse_cuda_version, bases)), None)
        if cuda in TOOLKITS:
            require_support(TOOLKITS[cuda], self.sm)

        writer = singularity if format == "singularity" else dockerfile
        steps: list[Step] = []
        checks = [Check(" ".join(test.split()), test) for test in test_commands]
        if to_build and roots[-1]:
            listing = base_listing_stage(roots[-1])
            texts.insert(-1, writer.stage_text(listing))  # earlier stages keep their indexes
            names.insert(-1, listing.name)
            facts = {"name": image_name(self.path), "stage": "runtime", "cuda": cuda}
            steps += [COPY_BASE_LISTING, *metadata_steps(manifest_text(facts, self.sm, has_ptx=True, checks=checks))]
        steps += [ImageConfig({SM_LABEL: str(self.sm)})] if self.sm else []
        if steps:
            texts[-1] += "\n\n" + writer.steps_text(steps).strip("\n")
        rendering = Rendering(format, "\n\n".join(texts) + "\n", names)
        return RenderedRecipe(
            image_name(self.path), rendering, bases, cuda, bool(roots[-1]), [*dict.fromkeys(warnings)]
        )

    def _run(self, format: str) -> tuple[list[str], list[str], list[str]]:
        """Run the recipe in a subprocess, and return its stages, warnings and test commands."""
        read_text(self.path)  # reports a missing or unreadable file before the subprocess starts
        arguments = [format, PLATFORMS[self.platform], json.dumps({**_sm_userargs(self.sm), **self.userargs})]
        with temporary_directory() as directory:
            result_file, recipe = Path(directory, "result.json"), self.path.absolute()
            worker = Path(__file__).with_name("worker.py")
            completed = process.run_unchecked(
                [sys.executable, "-B", worker, recipe, *arguments, result_file], cwd=recipe.parent
            )
            result = json.loads(
                result_file.read_text(encoding="utf-8")
                if result_file.exists()
                else '{"error": "the recipe exited unexpectedly"}'
            )
        if "error" in result:
            location = display_path(self.path) + (f":{result['line']}" if result.get("line") else "")
            raise ConfigError(
                f"{location}: {result['error']}", "Fix the error in the recipe or in its --userarg values."
            )
        if not result["stages"]:
            hint = "Add steps with `Stage0 += ...`. If this is a component recipe, use it from an image file instead."
            raise ConfigError(f"{display_path(self.path)} does not define any stages", hint)
        printed = [f"recipe output: {line}" for line in (completed.stdout + completed.stderr).splitlines()]
        return result["stages"], [*printed, *result["warnings"]], result["checks"]


def _sm_userargs(sm: SmList) -> dict[str, str]:
    """Return the USERARG entries that provide the SM list in each format."""
    if not sm:
        return {}
    semicolons = str(sm).replace(",", ";")
    return {
        "sm": str(sm),
        "sm_semicolons": semicolons,
        "sm_cmake": sm.cmake,
        "sm_gencode": sm.gencode,
        "sm_torch": sm.torch,
    }


def _dockerfile_stages(texts: Sequence[str], *, rename: bool) -> tuple[list[str], list[str], list[str | None]]:
    """Return the text, the name and the root base image of each stage.

    The root is found by following FROM through earlier stages, and is None for scratch. With `rename`, every FROM
    instruction gets an explicit stage name.
    """
    stage_texts: list[str] = []
    roots: dict[str, str | None] = {}
    for text in texts:
        parts = re.split(r"(?m)^(?=FROM )", text)  # one Stage may contain several baseimage() calls
        for index, part in enumerate(parts):
            if match := _FROM.match(part):
                name = (match[2] or f"stage{len(roots)}").lower()
                roots[name] = roots.get(match[1].lower(), None if match[1] == "scratch" else match[1])
                parts[index] = _FROM.sub(rf"FROM \1 AS {name}", part, 1) if rename else part
        non_empty = [part for part in parts if part]
        stage_texts += [part.rstrip("\n") for part in non_empty] if rename else [text]
    if not roots and rename:
        raise ConfigError("the recipe has no base image", "Start the recipe with `Stage0 += baseimage(image=...)`.")
    return stage_texts, [*roots], [*roots.values()] or [None]
