"""The rules, each a small function with its reason."""

from hpcbuild.audit.rules import gpu, loading, settings
from hpcbuild.audit.rules.model import Rule

RULES = (
    Rule(
        "missing-sm",
        "A kernel with no code that the GPU and its driver can load fails with 'no kernel image is available'.",
        gpu.missing_sm,
        needs="files",
    ),
    Rule(
        "partial-sm",
        "Kernels of the parts that lack the SM fail. That is harmless only if a library picks its kernels by GPU.",
        gpu.partial_sm,
        needs="files",
    ),
    Rule(
        "stray-sm",
        "A component whose GPU code does not follow the SM list will not follow the next list either.",
        gpu.stray_sm,
        needs="files",
    ),
    Rule("damaged-file", "A file that is cut short or corrupt cannot be loaded.", loading.damaged_file, needs="files"),
    Rule("missing-library", "Nothing starts if the loader cannot find all that it links.", loading.missing_library),
    Rule(
        "missing-symbol-version",
        "A binary that was built against a newer glibc or libstdc++ is refused by the loader.",
        loading.missing_symbol_version,
    ),
    Rule(
        "driver-library",
        "Driver libraries must match the host's kernel module, so they are mounted when a container starts.",
        loading.driver_library,
    ),
    Rule(
        "cuda-stub",
        "Stubs are for linking. One that is loaded in place of the real library makes every call fail.",
        loading.cuda_stub,
    ),
    Rule(
        "library-clash",
        "Of two MPIs or CUDA runtimes, a program may get another than it was built with, or both.",
        loading.library_clash,
    ),
    Rule(
        "empty-path-entry",
        "An empty entry means the working directory, so a job may load whatever lies there.",
        settings.empty_path_entry,
    ),
    Rule(
        "container-variables",
        "The NVIDIA runtime and enroot attach no GPU unless the image asks for it.",
        settings.container_variables,
        needs="image",
    ),
)
