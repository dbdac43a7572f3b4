"""Reads the names that NVRTC and cuDNN pass to dlopen, because only they show which version each one needs.

The patterns are not in runtime_dependencies.toml, because only a change to code invalidates the layer cache.
"""

import re

from hpcbuild.audit.formats.bounded_reader import BoundedReader

CALLER_SONAME = r"libnvrtc(?!-builtins)|libcudnn(_graph|_ops_infer|_engines_precompiled)?\.so"
_NAME = rb"lib(?:nvrtc-builtins|cublasLt|cudnn_)[\w.-]{0,40}?\.so(?:\.[0-9]{1,4}){0,3}(?=\0)"
_CHUNK_BYTES, _OVERLAP_BYTES = 1 << 20, 128
_MAX_NAMES = 32  # real files have fewer than ten


def read_named_libraries(rodata: BoundedReader) -> tuple[str, ...]:
    names: set[bytes] = set()
    for offset in range(0, rodata.size, _CHUNK_BYTES):
        size = min(_CHUNK_BYTES + _OVERLAP_BYTES, rodata.size - offset)
        names.update(re.findall(_NAME, rodata.read(offset, size, "the read-only data")))
        if len(names) > _MAX_NAMES:
            break
    return tuple(name.decode() for name in sorted(names)[:_MAX_NAMES])
