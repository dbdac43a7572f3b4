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
    if not engine.capabilities.tags:  # the image is a SIF file already
        with atomic_write(output) as temporary:
            shutil.copyfile(image, temporary)
            temporary.chmod(0o755)
        return
    with temporary_directory() as directory:
        if output.suffix == ".sif":
            Apptainer.connect(cache.root).convert(
                str(_sif_definition(engine, build, image, directory)), output, directory
            )
        else:
            _write_squashfs(engine, image, directory / "image.tar", output)


def save_image(engine: Engine, reference: str, target: Path) -> bool:
    """Save an image as an archive, or copy its SIF file. Return whether it is a SIF file."""
    with engine.save(reference) as saved:
        if isinstance(saved, Path):
            shutil.copyfile(saved, target)
            return True
        with target.open("wb") as file:
            shutil.copyfileobj(saved, file)
        return False


def _sif_definition(engine: Engine, build: ImageBuild, image: str, directory: Path) -> Path:
    """Write the definition file that converts the image, beside the files that it reads."""
    archive, definition = directory / "image.tar", directory / "Singularity.def"
    save_image(engine, image, archive)
    definition.write_text(conversion_definition(archive, build.rendering.config), encoding="utf-8")
    script = environment_script(engine.config(image).get("Env") or ())
    (directory / ENVIRONMENT_SCRIPT).write_text(script, encoding="utf-8")
    return definition


def _write_squashfs(engine: Engine, image: str, archive: Path, output: Path) -> None:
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
