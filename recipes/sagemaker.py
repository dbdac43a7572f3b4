from hpcbuild.recipe import PYTHON_DIR, BadInput, Build, Check, Choice, Inline, Option, Packages, Pypi, Recipe, Wheels

SHA256 = {"5.1.4": "4b6147670ccee4b14cbd86dbfdf416fcfffe486b3ef7ac8d1caf6bc361386121"}
TOOLS = ("setuptools", "wheel")
# All that the parts of the toolkit which `train` uses import. Its other needs take some 300 MB.
REQUIREMENTS = ("boto3", "six")


def packages(c: Choice) -> Packages:
    if c.distro.python == "3.6":
        raise BadInput(f"AWS's toolkit needs Python 3.8, and {c.distro.name} has 3.6", "Take a newer distro.")
    return Packages.python(c.distro)


def build(b: Build) -> list[object]:
    own = b.folder_of("train")
    return [
        b.pip("--no-deps", ".", tools=TOOLS),
        b.pip(*REQUIREMENTS),
        b.run("cp", f"{own}/hosts.py", f"{b.prefix}/{PYTHON_DIR}/hpcbuild_hosts.py"),
        b.run("install", f"{own}/train", f"{own}/start-on-host", f"{b.prefix}/bin/"),
    ]


recipe = Recipe(
    summary="`train`, which makes the image one for SageMaker training jobs",
    license="Apache-2.0",
    version="5.1.4",
    versions="==5.*",
    options={"program": Option("", "What `train` runs if it is given no command; a path from /opt/ml/code")},
    sources=lambda c: {"pypi": Pypi("sagemaker-training", c.version, SHA256.get(c.version))},
    extra_sources={
        "wheels": Wheels((*TOOLS, *REQUIREMENTS)),
        "train": Inline.beside(__file__, "sagemaker/train", "sagemaker/hosts.py", "sagemaker/start-on-host"),
    },
    packages=packages,
    build=build,
    paths={"PATH": ["bin"]},  # its Python packages are its own, so that they hide none of the image's
    env=lambda c: {"SAGEMAKER_PROGRAM": str(c.options["program"])} if c.options["program"] else {},
    checks=[Check("train starts", "train --help", expect="Usage: train")],
)
