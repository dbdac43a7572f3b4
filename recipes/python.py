from hpcbuild.recipe import Build, Check, Conda, ConfigError, Option, Packages, Recipe, Source, Spec, quote

PREFIX = "/usr/local/python"
PRINT_VERSION = 'import platform; print("Python %s." % platform.python_version())'
PRINT_HEADERS = 'import sysconfig; print(sysconfig.get_path("include"))'


def downloads(c: Spec) -> bool:
    return bool(c.options["use"] != "installed")


def sources(c: Spec) -> dict[str, Source]:
    return {"conda": Conda((f"python={c.version}",))} if downloads(c) else {}


def keep_conda(b: Build) -> str:
    """Expose only Python's own programs and libpython, so that conda's other packages shadow nothing."""
    return " && \\\n".join(
        [
            f"ln -s python{b.series} bin/python3",
            "find bin ! -type d ! -name 'python*' ! -name 'pip*' ! -name 'pydoc*' -delete",
            "rm -rf compiler_compat share/python_compiler_compat",  # its linker does not search the system's libraries
            "mkdir -p libpython && find lib -maxdepth 1 -name 'libpython3*.so*' -exec ln -sf ../{} libpython ';'",
        ]
    )


def keep_installed(b: Build) -> str:
    """Remove conda's Python, except for its headers if the base image's Python has none."""
    if not downloads(b):
        return ":"
    return (
        f'if [ ! -f "$(python3 -c {quote(PRINT_HEADERS)})/Python.h" ]; then mv include/python3* headers; fi && \\\n'
        "find . -mindepth 1 -maxdepth 1 ! -name headers -exec rm -rf {} +"
    )


def build(b: Build) -> list[object]:
    if b.prefix != PREFIX:
        raise ConfigError(f"Python can be installed only into {PREFIX}", "Remove `prefix`.")
    start = f"cd {PREFIX} && rm -f bin/python3"  # so that PATH leads to the base image's
    if b.options["use"] == "conda":
        return [b.shell(start, keep_conda(b))]
    missing = f"hpcbuild: error: the base image has no Python {b.version}. Set components.python.use to conda"
    links = "ln -s /usr/bin/python3 /usr/bin/python3-config bin && ln -s python3 bin/python"
    return [
        b.shell(
            start,
            f"""matches() {{ "$1" -c {quote(PRINT_VERSION)} 2>/dev/null | grep -F 'Python {b.version}.'; }}""",
            f"if matches python3; then {keep_installed(b)}; \\\n"
            f"elif matches /usr/bin/python3; then rm -rf ./* && mkdir bin && \\\n{links}; \\\n"
            f"else {keep_conda(b) if downloads(b) else f'echo {quote(missing)} && exit 1'}; fi",
        )
    ]


def paths(c: Spec) -> dict[str, list[str]]:
    return {"PATH": ["bin"], **({"LD_LIBRARY_PATH": ["libpython"], "CPATH": ["headers"]} if downloads(c) else {})}


recipe = Recipe(
    summary="The image's Python: the base image's or the distribution's if it has the version, or else conda-forge's",
    license="Python-2.0",
    version="3.12",  # a plan replaces this with the version that the image has
    versions=">=3.6,<4",
    options={
        "use": Option(
            "any",
            "`installed` never downloads Python from conda-forge, and `conda` always uses that one",
            choices=("any", "installed", "conda"),
        )
    },
    sources=sources,
    packages=lambda c: Packages.python(c.distro),
    build=build,
    paths=paths,
    devel_only=["headers"],
    checks=lambda c: [Check("version", f"python3 -c {quote(PRINT_VERSION)}", expect=f"Python {c.version}.")],
)
