"""Audits images that exist only in memory, as descriptions of their ELF files."""

from collections import Counter
from math import inf

from hpcbuild.audit.artifact import Artifact, ImageConfig
from hpcbuild.audit.formats.elf import Elf
from hpcbuild.audit.formats.fatbin import CodeObject, Fatbin, GpuCode
from hpcbuild.audit.report import audit
from hpcbuild.audit.tree import File, Tree
from hpcbuild.cuda.parse import parse_sm_list
from hpcbuild.cuda.sm import Sm

NVIDIA_VARIABLES = {"NVIDIA_VISIBLE_DEVICES": "all", "NVIDIA_DRIVER_CAPABILITIES": "all"}


def library(soname, *needed, **fields):
    return Elf("x86_64", soname=soname, needed=needed, **fields)


def program(*needed, **fields):
    return library(None, *needed, interpreter="/lib/ld.so", **fields)


def gpu_code(*units, zstd_from=inf):
    """Return code with the given cubins in each compilation unit. Those from index `zstd_from` on are compressed."""
    fatbins = (
        Fatbin(frozenset(CodeObject(Sm.of(str(sm)), None, index >= zstd_from) for sm in sms), frozenset())
        for index, sms in enumerate(units)
    )
    return GpuCode(Counter(fatbins), {}, {}, False)


def audit_files(files, sm=None, driver=None, *, strict=False):
    """Audit an image. Each file is an `Elf`, or the bytes of another file."""
    tree = Tree()
    for path, file in {"/lib/ld.so": library("ld.so"), **files}.items():
        tree.add(path, File(content=file) if isinstance(file, bytes) else File(elf=file))
    artifact = Artifact("image", tree, ImageConfig(NVIDIA_VARIABLES))
    return audit(artifact, sm and parse_sm_list(sm), driver, strict=strict)
