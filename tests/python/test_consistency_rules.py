"""The probe and the rules of the Python dependency check, with the host's interpreter in place of an image's."""

import json
import shlex
import subprocess
import sys
import sysconfig
import zipfile
from fnmatch import fnmatchcase
from types import SimpleNamespace

import pytest

from hpcbuild import api
from hpcbuild.checks.python_consistency import find_problems, find_replacements
from hpcbuild.checks.python_environment import ProbeError, read_environment
from hpcbuild.model.manifest import METADATA_DIR
from hpcbuild.workflows.builder.python_check import has_legacy_pins
from tests.support.distributions import egg, wheel

PYTHON = f"{shlex.quote(sys.executable)} -S"
CP = f"cp{sys.version_info.major}{sys.version_info.minor}"
SUFFIX = sysconfig.get_config_var("EXT_SUFFIX")
OLD_SUFFIX = ".cpython-36m-x86_64-linux-gnu.so"


@pytest.fixture
def probe(project):
    """Probe the given directories, which are in the order of sys.path. Each but `base` is a component's prefix."""

    def run(extra_path=(), python=PYTHON, **directories):
        for name, files in directories.items():
            for path, text in files.items():
                project.write(f"{name}/{path}", text.encode())
        components = [{"name": name, "prefix": str(project.root / name)} for name in directories if name != "base"]
        project.write("image.json", json.dumps({"components": components}))
        if python:
            project.write("bin/python3", f'#!/bin/sh\nexec {python} "$@"', executable=True)
        path = ":".join(str(project.root / name) for name in (*directories, *extra_path))

        def run_script(script, timeout):
            argv = ["/bin/sh", "-c", script.replace(METADATA_DIR, str(project.root))]
            env = {"PATH": str(project.root / "bin"), "PYTHONPATH": path, "LC_ALL": "C"}
            return subprocess.run(argv, env=env, capture_output=True, text=True, timeout=timeout)

        return read_environment(SimpleNamespace(run=run_script))

    return run


def problems(environment):
    found = find_problems(environment, ["conda"])
    return {problem.path.rpartition("/")[2]: "error" if problem.is_error else "warning" for problem in found}


@pytest.mark.parametrize(
    ("directories", "is_reported"),
    [
        ({"ours": wheel("app", "1", "lib<2"), "base": wheel("lib", "2")}, True),
        ({"ours": wheel("app", "1", "lib<2"), "conda": wheel("lib", "2")}, True),
        ({"ours": wheel("lib", "2"), "base": wheel("app", "1", "lib<2") | wheel("lib", "1")}, True),
        ({"ours": wheel("lib", "2"), "conda": wheel("app", "1", "lib<2") | wheel("lib", "1")}, True),
        ({"conda": wheel("lib", "2"), "base": wheel("app", "1", "lib<2") | wheel("lib", "1")}, True),
        ({"ours": wheel("lib", "2"), "base": wheel("app", "1", "lib<2")}, True),
        ({"ours": wheel("lib", "3"), "base": wheel("app", "1", "lib<2") | wheel("lib", "2")}, False),
        ({"ours": wheel("app", "2"), "base": wheel("app", "1", "lib<2") | wheel("lib", "2")}, False),
        ({"ours": wheel("app", "1", "lib<2", installer="conda") | wheel("lib", "2")}, False),
        ({"conda": wheel("app", "1", "lib<2", "absent", tag="cp27-none-win32") | wheel("lib", "2")}, False),
        ({"base": wheel("app", "1", "lib<2", "absent", "not valid!", python="<3") | wheel("lib", "2")}, False),
    ],
)
def test_conflict_is_reported_only_if_a_component_introduced_it(probe, directories, is_reported):
    assert problems(probe(**directories)) == ({"app-1.dist-info:lib": "error"} if is_reported else {})


@pytest.mark.parametrize(
    ("fields", "level"),
    [
        ({"tag": "py2.py3-none-any", "python": ">=3.6"}, None),
        ({"tag": f"{CP}-{CP}-any", "record": [f"a/b{SUFFIX}"]}, None),
        ({"tag": "cp36-abi3-any", "record": ["a/b.abi3.so"]}, None),
        ({"python": ">=3.6.*"}, None),
        ({"python": "<3.7"}, "warning"),
        ({"python": ">=3.99"}, "error"),
        ({"tag": "cp36-cp36m-any", "record": [f"a/lib{OLD_SUFFIX}"]}, "error"),
        ({"tag": "cp36-cp36m-any", "record": ["a/__init__.py", "a/_pywrap.so"]}, "error"),
        ({"tag": "cp399-abi3-any", "record": ["b.abi3.so"]}, "error"),
        ({"tag": "cp36-cp36m-any", "record": ["a/libctypes.so", "a.libs/libz-12.so.1"]}, "warning"),
        ({"tag": "cp36-cp36m-any", "record": [f"b{OLD_SUFFIX}", f"b{SUFFIX}"]}, "warning"),
        ({"tag": "py3-none-manylinux2014_sbsa"}, "warning"),
        ({"tag": "nonsense"}, "warning"),
    ],
)
def test_wheel_for_another_interpreter_is_an_error_unless_only_its_tag_is_wrong(probe, fields, level):
    assert problems(probe(ours=wheel("app", "1", **fields))) == ({"app-1.dist-info:python": level} if level else {})


def test_eggs_are_found_in_every_layout(project, probe):
    with zipfile.ZipFile(project.root / "zipped-1.egg", "w") as archive:
        for path, text in egg("zipped", "1", "", "EGG-INFO").items():
            archive.writestr(path, text)
    environment = probe(
        ours=egg("app", "1", "zipped\nunpacked\nfile\n\n[:python_version>'3']\nabsent\n\n[test]\npytest\n"),
        base=egg("unpacked", "1", "", "u.egg/EGG-INFO") | {"file-1.egg-info": "Name: file\nVersion: 1\n"},
        extra_path=["zipped-1.egg", "base/u.egg", "no-such-directory"],
    )
    assert problems(environment) == {"app-1.egg-info:absent": "error"}


def test_unusual_metadata_is_read_or_gives_a_warning(probe):
    files = wheel("app", "1", "pytz>dev", "odd>=1", "odd", "folded\n  >=2", "café")
    files = {path: "\ufeff" + text.replace("\n", "\r\n") for path, text in files.items()}
    others = wheel("odd", "0.23ubuntu1") | wheel("folded", "1") | {"empty-1.dist-info/RECORD": ""}
    assert problems(probe(ours=files, base=others)) == {
        "app-1.dist-info:pytz": "warning",
        "app-1.dist-info:odd": "warning",
        "app-1.dist-info:café": "warning",
        "app-1.dist-info:folded": "error",
    }


def test_each_replaced_version_is_reported_once(probe):
    environment = probe(
        ours=wheel("A_b", "3"), other=wheel("a.b", "2") | wheel("c", "1"), base=wheel("a_B", "2.0") | wheel("c", "1.0")
    )
    assert [*map(str, find_replacements(environment))] == ["A_b 3 replaces the other component's A_b 2"]


def test_python_that_is_absent_is_skipped_and_one_that_fails_is_quoted(probe):
    assert probe(python=None, ours={}) is None
    with pytest.raises(ProbeError, match="RuntimeError: shadowed"):
        probe(ours={"json.py": "raise RuntimeError('shadowed')"})


def test_wheels_that_an_old_lock_does_not_pin_are_checked_strictly(project):
    project.image('pip = ["six"]')
    header = 'schema = 1\ndistro = "debian12"\nplatform = "linux/amd64"\n'
    file = f'{{ name = "six", version = "1", file = "six-1-py3-none-any.whl", sha256 = "{"0" * 64}" }}'
    pins = f'[sources."pip.wheels"]\nasks = "wheels: six"\nfiles = [{file}]\n'
    for text, is_legacy in ((header + pins, True), (header, False)):
        project.write("images/app.lock", text)
        assert has_legacy_pins(api.plan(api.load("app"))._plan) is is_legacy


@pytest.mark.parametrize(
    ("name", "distribution", "left_out", "required"),
    [  # from the metadata of these releases
        ("sok", "merlin_sok-2.1.0", ["scikit-build"], "horovod"),
        (
            "cudf",
            "libcudf_cu12-26.10.2",
            ["cuda-pathfinder", "cuda-toolkit", "nvidia-nvjitlink-cu12"],
            "libkvikio-cu12",
        ),
        ("cudf", "libcudf_cu13-26.10.2", ["nvidia-nvjitlink", "librmm-cu13", "rapids-logger"], "nvidia-libnvcomp-cu13"),
        ("cudf", "libkvikio_cu12-26.10.0", ["cuda-pathfinder", "cuda-toolkit", "nvidia-cufile-cu12"], "python"),
    ],
)
def test_shipped_recipes_waive_only_the_requirements_that_they_leave_out(
    project, name, distribution, left_out, required
):
    project.image('components = { cuda = "12.9", cmake = "4.2.3", rmm = "26.10.0", cudf = "26.10.2" }')
    plan = project.plan("hugectr-sok" if name == "sok" else "app", sm="80")
    globs = [waiver.path for waiver in plan.waivers if waiver.rule == "python-dependency"]
    directory = f"/usr/local/{name}/lib/python/{distribution}.dist-info"
    waived = [each for each in (*left_out, required) if any(fnmatchcase(f"{directory}:{each}", glob) for glob in globs)]
    assert waived == left_out
