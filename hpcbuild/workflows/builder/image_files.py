"""Writes a proven image as a file: SIF for Apptainer, or squashfs for enroot."""

import io
import shlex
import shutil
import tarfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hpcbuild.engines.apptainer import Apptainer
from hpcbuild.engines.oci import OciEngine
from hpcbuild.engines.protocol import Engine
from hpcbuild.render.singularity import ENVIRONMENT_SCRIPT, conversion_definition, environment_script
from hpcbuild.sources.cache import Cache
from hpcbuild.util import process
from hpcbuild.util.files import atomic_write
from hpcbuild.util.temporary import temporary_directory
from hpcbuild.workflows.builder.image_build import ImageBuild


def write(engine: Engine, job: ImageBuild, image: str, output: Path, cache: Cache) -> None:
    if not isinstance(engine, OciEngine):
        with atomic_write(output) as draft:
            shutil.copyfile(image, draft)
            draft.chmod(0o755)
        return
    with temporary_directory() as directory:
        archive, definition = directory / "image.tar", directory / "Singularity.def"
        if output.suffix == ".sif":
            with engine.save(image) as stream, archive.open("wb") as file:
                shutil.copyfileobj(stream, file)
            definition.write_text(conversion_definition(archive, job.rendering.config), encoding="utf-8")
            script = environment_script(engine.config(image).get("Env") or ())
            (directory / ENVIRONMENT_SCRIPT).write_text(script, encoding="utf-8")
            Apptainer.connect(cache.root).convert(str(definition), output, cwd=directory)
            return
        _export_for_enroot(engine, image, archive)
        with atomic_write(output) as draft, archive.open("rb") as file:
            flags = ["-tar", "-all-root", "-root-mode", "755", "-no-xattrs", "-quiet", "-no-progress"]
            process.run([process.squashfs_tool("mksquashfs"), "-", draft, *flags], stdin=file)


def _export_for_enroot(engine: OciEngine, image: str, archive: Path) -> None:
    own = _enroot_files(engine.config(image))
    with (
        engine.export(image) as stream,
        tarfile.open(fileobj=stream, mode="r|") as old,
        tarfile.open(archive, "w") as new,
    ):
        for member in old:
            if member.name not in (*own, ".dockerenv"):
                new.addfile(member, old.extractfile(member) if member.isfile() else None)
        for name, text in own.items():
            member = tarfile.TarInfo(name)
            member.size = len(text.encode())
            new.addfile(member, io.BytesIO(text.encode()))


def _enroot_files(config: Mapping[str, Any]) -> dict[str, str]:
    """A squashfs image has no settings of its own, so enroot reads them from these."""
    default = config.get("Cmd") or ([] if config.get("Entrypoint") else ["/bin/sh"])
    start = [
        f"cd {shlex.quote(config.get('WorkingDir') or '/')} || exit",
        f'[ "$#" -gt 0 ] || set -- {shlex.join(default)}',
        f'exec {shlex.join(config.get("Entrypoint") or [])} "$@"',
    ]
    lines = {"etc/environment": config.get("Env") or [], "etc/rc": start, "etc/fstab": []}
    return {name: "".join(f"{line}\n" for line in lines[name]) for name in lines}
