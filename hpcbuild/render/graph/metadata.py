"""The steps by which a finished image carries its checks, and what its audit needs."""

from dataclasses import replace

from hpcbuild.model.manifest import BASE_LISTING, MANIFEST
from hpcbuild.model.stages import Copy, Run, Stage, Step, Write
from hpcbuild.render.graph.scripts import script

_LISTING = "base.listing"
_RUNNER = "/usr/local/bin/hpcbuild"
RUN_CHECKS = f"{_RUNNER} test --here"


def base_listing_stage(base: str) -> Stage:
    """Sizes and times, and not layers, since a squashed image or a SIF file has none."""
    wanted = r"! -type d \( -perm /111 -o -name '*.so*' -o -name '*.conf' \)"
    commands = [
        f"mkdir -p {BASE_LISTING}",
        f'echo "${{LD_LIBRARY_PATH-}}" >{BASE_LISTING}/library-path',
        f"{{ find / -xdev {wanted} \\\n -printf '%s %Ts %p\\n' >{BASE_LISTING}/files || true; }}",
    ]
    return Stage(_LISTING, "What the base holds, so that the audit can tell it apart.", [Run(commands)], image=base)


def metadata_steps(manifest: str) -> list[Step]:
    return [
        Copy(_LISTING, BASE_LISTING, BASE_LISTING, merge=True),
        replace(script("here.sh"), path=_RUNNER, executable=True),
        Write(MANIFEST, manifest),
    ]
