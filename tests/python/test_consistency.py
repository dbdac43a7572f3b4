"""The equivalent of `pip check` that runs before an image is tagged.

The environments are written file by file, because a resolver would refuse to install most of them.
"""

import re
import shlex
from xml.etree import ElementTree

import pytest

from hpcbuild import api
from tests.support.distributions import egg, wheel

SITE = "/usr/lib/python3/dist-packages"
OURS = "/usr/local/ours/lib/python"


def write(project, directory, files):
    for path, text in files.items():
        project.write(f"{directory}/{path}", text.encode())


def component(project, files, name="ours", directory="lib/python", **fields):
    """Write a recipe that installs the files as its Python packages."""
    commands = [
        f"printf %b {shlex.quote(text.replace(chr(10), chr(92) + 'n'))} "
        f"| install -D -m 644 /dev/stdin {{prefix}}/{directory}/{path}"
        for path, text in files.items()
    ]
    fields = {"paths": {"PYTHONPATH": [directory]}, "packages": "Packages(run=['python3'])"} | fields
    project.recipe(name, f"[b.shell(*(line.replace('{{prefix}}', b.prefix) for line in {commands}))]", **fields)


def findings(outcome, key="findings"):
    """Return the findings by the end of their path, such as `app-1.dist-info:numpy`."""
    [image] = outcome.json["images"]
    return {each["path"].rpartition("/")[2]: each for each in image["audit"][key]}


def test_missing_dependency_is_an_error_until_it_is_waived(project, docker):
    component(project, wheel("app", "1", "PyYAML>=6", "numpy"))
    project.image('components.ours = {}\nuser = "4321"\nentrypoint = ["false"]')
    outcome = project.build("--junit=checks.xml", code=1)
    assert not docker.has(outcome.tag)
    assert f"[python-dependency] {OURS}/app-1.dist-info:pyyaml: app 1 requires PyYAML>=6, which is not" in outcome.err
    assert "app was not tagged (audit: 2 errors" in outcome.err
    assert "app 1 requires numpy" in ElementTree.parse("checks.xml").find(".//failure").text

    component(project, wheel("app", "1", "PyYAML>=6", "numpy"), waivers="[Waiver('python-dependency', '*:numpy', 'A')]")
    assert [*findings(project.build("--json", code=1))] == ["app-1.dist-info:pyyaml"]

    project.image('components.ours = {}\nwaivers = [{ rule = "python-dependency", path = "*:pyyaml", reason = "B" }]')
    outcome = project.build("--json", "--junit=checks.xml")
    assert [each["waiver"] for each in findings(outcome, "waived").values()] == ["B", "A"]
    assert ElementTree.parse("checks.xml").getroot().attrib.items() >= {"tests": "1", "failures": "0"}.items()


def test_replaced_packages_are_reported_and_cached_and_conflicts_of_the_base_are_not(project, docker):
    write(project, "site", wheel("numpy", "1.24.2") | wheel("six", "1.0") | wheel("old", "1", "absent", "numpy<1"))
    component(project, wheel("numpy", "2.4.6") | wheel("six", "1.0.0") | wheel("tqdm", "2"), needs={"first": ""})
    component(project, wheel("tqdm", "1"), "first")
    project.image(f'components.ours = {{}}\nfiles = {{ "{SITE}" = "../site" }}')
    for is_cached in (None, True):
        outcome = project.build("--json")
        [image] = outcome.json["images"]
        assert re.findall(r"\S+ \S+ replaces .*", outcome.err) == [
            "numpy 2.4.6 replaces the base image's numpy 1.24.2",
            "tqdm 2 replaces the first component's tqdm 1",
        ]
        assert findings(outcome) == {}
        assert is_cached in (None, image["remembered"])
    assert image["replaced_packages"][0] == {
        "name": "numpy",
        "version": "2.4.6",
        "component": "ours",
        "replaced_version": "1.24.2",
        "replaced_component": None,
    }
    plan = api.plan(api.load("app", overrides=["base=bootstrap"] if docker.base_flags else []))
    built = api.build(plan, tags=[docker.new_tag()], network="host" if docker.network else None)
    assert built["replaced_packages"] == image["replaced_packages"]


def test_findings_are_those_of_pip_check(project, docker):
    """pip is installed where `python3` does not look, so that it is not part of the environment."""
    files = {
        **wheel("app", "1", "Lib.One>=2", "lib_two (<1)", "absent[x]", "early>=1", "from-egg==3"),
        **wheel("marked", "1", "a; python_version<'3'", "b; sys_platform=='linux'", "c; extra=='test'"),
        **wheel("lib_one", "1.5"),
        **wheel("Lib_Two", "0.9+local"),
        **wheel("early", "2.0rc1"),
        **wheel("numpy", "2.4.6"),
        **wheel("other_python", "1", tag="cp38-cp38-linux_x86_64", record=["m.cpython-38-x86_64-linux-gnu.so"]),
        **wheel("other_cpu", "1", tag="py3-none-manylinux2014_s390x"),
        **wheel("stable_abi", "1", tag="cp36-abi3-manylinux2014_x86_64.manylinux2014_aarch64"),
        **egg("from_egg", "3", "d\n\n[:python_version>='3']\ne\n\n[:python_version<'3']\nf\n\n[test]\ng\n"),
    }
    component(project, files)
    write(project, "site", wheel("numpy", "1.24.2") | wheel("scipy", "1.10", "numpy<1.27"))

    project.recipe("checker", "[b.pip('pip')]", extra_sources="{'wheels': Wheels(('pip>=24.2',))}", paths={})
    project.image(
        f'components.ours = {{}}\ncomponents.checker.needs = ["ours"]\nfiles = {{ "{SITE}" = "../site" }}',
    )
    outcome = project.build("--json", code=1)
    image = outcome.json["images"][0]["unproven"]
    output = docker.sh(image, "python3 /usr/local/checker/lib/python/pip check || true")
    patterns = (r"requires (\S+), which is not", r"has requirement .*, but you have (\S+) ", r"is not supported()")
    expected = {
        (name.lower().replace("-", "_"), needed.replace("_", "-").lower() or "python")
        for pattern in patterns
        for name, needed in re.findall(rf"(?m)^(\S+) \S+ {pattern}", output)
    }
    assert len(expected) == len(output.splitlines()) == 8
    assert {(path.partition("-")[0], path.partition(":")[2]) for path in findings(outcome)} == expected
    message = findings(outcome)["scipy-1.10.dist-info:numpy"]["message"]
    assert message.startswith("scipy 1.10 requires numpy<1.27, but the ours component has numpy 2.4.6.")


def test_only_the_files_of_a_component_are_its_own_in_a_shared_prefix(project, docker):
    site = "lib/python3.11/dist-packages"
    component(project, wheel("app", "1", "absent"), directory=site, prefix="'/usr/local'", paths={})
    write(project, "site", wheel("old", "1", "absent"))
    project.recipe("build-tool", prefix="'/usr/local'", runtime=False)
    project.image(f'components = {{ build-tool = {{}}, ours = {{}} }}\nfiles = {{ "/usr/local/{site}" = "../site" }}')
    assert [*findings(project.build("--json", code=1))] == ["app-1.dist-info:absent"]


def test_conflict_is_a_warning_under_a_lock_of_schema_1(project, docker):
    component(project, wheel("app", "1", "absent"))
    project.image("components.ours = {}")
    lock = project.write("images/app.lock", 'schema = 1\ndistro = "debian12"\nplatform = "linux/amd64"\n')
    outcome = project.build("--json")
    assert docker.has(outcome.tag)
    assert findings(outcome)["app-1.dist-info:absent"]["level"] == "warning"
    assert "hpcbuild lock --update pip" in outcome.err
    lock.unlink()
    assert findings(project.build("--json", code=1))["app-1.dist-info:absent"]["level"] == "error"


@pytest.mark.full("pip")
def test_wheels_for_another_python_than_the_one_on_the_path_are_an_error(project, docker):
    suffix = "cpython-311-x86_64-linux-gnu.so"
    component(project, wheel("fast", "1", tag="cp311-cp311-linux_x86_64", record=[f"fast.{suffix}"]))
    project.image('components.ours = {}\ncomponents.snake = { source = { conda = ["python=3.12"] }, needs = ["ours"] }')
    found = findings(project.build("--json", code=1))
    [finding] = [each for each in found.values() if each["level"] == "error"]
    assert (finding, finding["rule"]) == (found["fast-1.dist-info:python"], "python-dependency")
    assert "was built for cp311-cp311-linux_x86_64, but python3 is Python 3.12" in finding["message"]
    assert "/usr/local/snake/bin/python3" in finding["message"]
