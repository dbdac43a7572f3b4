"""Creates the steps that embed an image's checks, and the metadata that its audit needs."""

from dataclasses import replace

from hpcbuild.model.manifest import BASE_LISTING, MANIFEST_PATH
from hpcbuild.model.stages import Copy, Run, Stage, Step, Write
from hpcbuild.render.graph.scripts import script

_LISTING_STAGE = "base.listing"
_CHECK_RUNNER = "/usr/local/bin/hpcbuild"
RUN_CHECKS = f"{_CHECK_RUNNER} test --here"


def base_listing_stage(base: str) -> Stage:
    """Return a stage that lists the base image's files, so that the audit can recognize them.

    It records sizes and modification times instead of layers, because a squashed image or a SIF file has no layers.
    """
    find_tests = r"! -type d \( -perm /111 -o -name '*.so*' -o -name '*.conf' \)"
    commands = [
        f"mkdir -p {BASE_LISTING}",
        f'echo "${{LD_LIBRARY_PATH-}}" >{BASE_LISTING}/library-path',
        f"{{ find / -xdev {find_tests} \\\n -printf '%s %Ts %p\\n' >{BASE_LISTING}/files || true; }}",
    ]
    return Stage(
        _LISTING_STAGE, "What the base holds, so that the audit can tell it apart.", [Run(commands)], image=base
    )


def metadata_steps(manifest: str) -> list[Step]:
    return [
        Copy(_LISTING_STAGE, BASE_LISTING, BASE_LISTING, merge=True),
        replace(script("here.sh"), path=_CHECK_RUNNER, executable=True),
        Write(MANIFEST_PATH, manifest),
    ]
