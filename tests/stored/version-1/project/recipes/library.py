# It uses all that a recipe may. Its hashes are placeholders.
from pathlib import Path

from hpcbuild.recipe import (
    BUILD_DIR,
    JOBS,
    PYTHON_DIR,
    USUAL_PATHS,
    AptSource,
    BadInput,
    Build,
    Check,
    Choice,
    Conda,
    FromBase,
    Git,
    Inline,
    Local,
    Option,
    Packages,
    Pypi,
    Recipe,
    Shell,
    Source,
    Url,
    Waiver,
    Wheels,
    command,
    quote,
)


def sources(c: Choice) -> dict[str, Source]:
    if not c.matches(">=1"):
        raise BadInput("too old", "Take 1.")
    return {
        "git": Git("https://git.example.com/library.git", f"v{c.version}", "1" * 40),
        "archive": Url(f"https://files.example.com/{c.series}/{c.machine}/{c.cuda_tag}.tar.gz", "2" * 64, debian=None),
        "wheel": Pypi("library", c.version, None, wheel=True),
        "debian": AptSource("library", c.version, None, distro="debian12", patched=False),
        "conda": Conda(("library",)),
        "local": Local(Path(__file__)),
        "base": FromBase("/usr"),
    }


def build(b: Build) -> list[object]:
    spellings = [b.sm.cmake, b.sm.gencode, b.sm.torch, b.sm.commas, b.sm.semicolons, *b.sm.nvcc]
    facts = [b.name, b.source, b.cuda, str(b.cuda_in_base), b.distro.name, b.prefix, *b.args]
    return [
        b.cmake(f"-DPRECISION={b.options['precision']}", source="cpp", env={"A": "1"}),
        b.autotools(f"--with-hwloc={b.prefix_of('hwloc')}", env={"B": "1"}),
        b.make("C=1", target="all", install="install-all"),
        b.pip(".", env={"D": "1"}, tools=["setuptools"]),
        b.unpacked_wheels("notes"),
        b.check_programs(Inline({"CMakeLists.txt": "project(check)"}), "-DE=1"),
        b.run("echo", *spellings, *facts, b.folder_of("notes"), BUILD_DIR, PYTHON_DIR),
        b.shell(command("make", "-j", JOBS, Shell("*.o")), f"echo {quote('a b')}"),
    ]


recipe = Recipe(
    summary="Every field",
    license="MIT",
    version="1.0",
    versions=">=1",
    version_for_cuda={"13": "1.2"},
    options={
        "precision": Option("double", "Of floats", ["single", "double"]),
        "ours": Option(False, "Our fabric", for_fabric="ours"),
    },
    sources=sources,
    extra_sources={"wheels": Wheels(("setuptools",)), "notes": Inline.beside(__file__, "../src/motto")},
    needs={"hwloc": ">=2"},
    packages=lambda c: Packages.python(c.distro) + Packages(build=[c.distro.pick(apt="flex", dnf="flex")], run=[]),
    prefix="/opt/library",
    device_code=True,
    takes_sm=lambda c, sm: sm != "60",
    ptx=True,
    paths={**USUAL_PATHS, "MANPATH": ["man"]},
    env={"LIBRARY_HOME": "{prefix}"},
    checks=[
        Check("runs", "library", expect=["ok"], reject="no", gpu=True, driver_stub=True, devel=False, timeout=9),
        Check.loads("library.so", driver_stub=True),
    ],
    waivers=[Waiver("partial-sm", "lib/*", "Kernels for later GPUs")],
    runtime=True,
    trim=True,
    strip=True,
    devel_only=["share/examples"],
    loads=["libnvrtc.so*"],
    fabrics=["ours"],
    network=False,
    job_memory=2048,
    build=build,
)
