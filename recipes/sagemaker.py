from hpcbuild.recipe import PYTHON_DIR, Build, Check, ConfigError, Inline, Option, Packages, Pypi, Recipe, Spec, Wheels

SHA256 = {"5.1.4": "4b6147670ccee4b14cbd86dbfdf416fcfffe486b3ef7ac8d1caf6bc361386121"}
TOOLS = ("setuptools", "wheel")
# `train` uses only parts of AWS's toolkit, and they import only these. The other dependencies would add about 300 MB.
REQUIREMENTS = ("boto3", "six")


def packages(c: Spec) -> Packages:
    if c.distro.python in ("3.6", "3.7"):
        owner = c.distro.name if c.distro.python == c.distro.stock.python else "the image"
        raise ConfigError(
            f"AWS's training toolkit requires Python 3.8 or later, but {owner} has Python {c.distro.python}",
            'Set python = "3.12" in the image file.',
        )
    return Packages.python(c.distro)


def build(b: Build) -> list[object]:
    scripts = b.directory_of("train")
    return [
        b.pip("--no-deps", ".", tools=TOOLS),
        b.pip(*REQUIREMENTS),
        b.run("cp", f"{scripts}/hosts.py", f"{b.prefix}/{PYTHON_DIR}/hpcbuild_hosts.py"),
        b.run("install", f"{scripts}/train", f"{scripts}/start-on-host", f"{b.prefix}/bin/"),
    ]


recipe = Recipe(
    summary="The `train` command, which lets the image run SageMaker training jobs",
    license="Apache-2.0",
    version="5.1.4",
    versions="==5.*",
    options={"program": Option("", "The default program that `train` runs, as a path relative to /opt/ml/code")},
    sources=lambda c: {"pypi": Pypi("sagemaker-training", c.version, SHA256.get(c.version))},
    extra_sources={
        "wheels": Wheels((*TOOLS, *REQUIREMENTS)),
        "train": Inline.from_files(__file__, "sagemaker/train", "sagemaker/hosts.py", "sagemaker/start-on-host"),
    },
    packages=packages,
    build=build,
    # Its Python packages stay off PYTHONPATH, so that they do not shadow the image's packages.
    paths={"PATH": ["bin"]},
    env=lambda c: {"SAGEMAKER_PROGRAM": str(c.options["program"])} if c.options["program"] else {},
    checks=[Check("train starts", "train --help", expect="Usage: train")],
)
