"""Writes a verified image as a file: SIF for Apptainer, or squashfs for enroot."""

import io
import shlex
import shutil
import tarfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hpcbuild.engines.apptainer import Apptainer
from hpcbuild.engines.protocol import Engine
from hpcbuild.render.singularity import ENVIRONMENT_SCRIPT, conversion_definition, environment_script
from hpcbuild.sources.cache import Cache
from hpcbuild.util import process
from hpcbuild.util.files import atomic_write
from hpcbuild.util.temporary import temporary_directory
from hpcbuild.workflows.builder.image_build import ImageBuild


def write_image_file(engine: Engine, build: ImageBuild, image: str, output: Path, cache: Cache) -> None:
    if not engine.capabilities.tags:
        with atomic_write(output) as temporary:
            shutil.copyfile(image, temporary)
            temporary.chmod(0o755)
        return
    with temporary_directory() as directory:
        archive, definition = directory / "image.tar", directory / "Singularity.def"
        if output.suffix == ".sif":
            with engine.save(image) as stream, archive.open("wb") as file:
                shutil.copyfileobj(stream, file)
            definition.write_text(conversion_definition(archive, build.rendering.config), encoding="utf-8")
            script = environment_script(engine.config(image).get("Env") or ())
            (directory / ENVIRONMENT_SCRIPT).write_text(script, encoding="utf-8")
            Apptainer.connect(cache.root).convert(str(definition), output, cwd=directory)
            return
        _export_for_enroot(engine, image, archive)
        with atomic_write(output) as temporary, archive.open("rb") as file:
            flags = ["-tar", "-all-root", "-root-mode", "755", "-no-xattrs", "-quiet", "-no-progress"]
            process.run([process.squashfs_tool("mksquashfs"), "-", temporary, *flags], stdin=file)


def _export_for_enroot(engine: Engine, image: str, archive: Path) -> None:
    config_files = _enroot_files(engine.config(image))
    with (
        engine.export(image) as stream,
        tarfile.open(fileobj=stream, mode="r|") as old,
        tarfile.open(archive, "w") as new,
    ):
        for member in old:
            if member.name not in (*config_files, ".dockerenv"):
                new.addfile(member, old.extractfile(member) if member.isfile() else None)
        for name, text in config_files.items():
            member = tarfile.TarInfo(name)
            member.size = len(text.encode())
            new.addfile(member, io.BytesIO(text.encode()))


def _enroot_files(config: Mapping[str, Any]) -> dict[str, str]:
    """Return the files that enroot reads, since a squashfs image has no configuration of its own."""
    default = config.get("Cmd") or ([] if config.get("Entrypoint") else ["/bin/sh"])
    start = [
        f"cd {shlex.quote(config.get('WorkingDir') or '/')} || exit",
        f'[ "$#" -gt 0 ] || set -- {shlex.join(default)}',
        f'exec {shlex.join(config.get("Entrypoint") or [])} "$@"',
    ]
    lines = {"etc/environment": config.get("Env") or [], "etc/rc": start, "etc/fstab": []}
    return {name: "".join(f"{line}\n" for line in lines[name]) for name in lines}
