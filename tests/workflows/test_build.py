"""Builds of small images with a real engine."""

import json
import re
import secrets

import pytest

from tests.support.pages import PAGES
from tests.support.samples import (
    AWKWARD,
    CUDA_CMAKE,
    CUDA_MAKE,
    HELLO_C,
    MAKE,
    cubins_in,
    custom_component,
    origin_project,
    toml,
)
from tests.support.servers import sha256, tarball

HELLO = '[{ run = "hello", expect = "hello 1" }]'
SOLVER = '[{ run = "solver", expect = "solver 1" }]'


def rebuilt_stages(outcome):
    return {stage["name"] for stage in outcome.json["images"][0]["stages"] if not stage["cached"]}


def salted(files):
    """Add a random file, so that the engine's cache has no layer for these sources."""
    return {**files, "salt": secrets.token_hex(8)}


@pytest.mark.full
def test_device_code_is_built_for_the_sm_list_checked_and_tagged(project, docker):
    name = f"solver-{secrets.token_hex(4)}"
    project.write("hpcbuild.toml", f'default = "{name}"')
    project.image(
        custom_component(project, "solver", CUDA_CMAKE, "cmake", device_code="true", version='"1.2"', checks=SOLVER),
        name,
    )
    tag = f"{name}:cuda12.9-sm70-80"
    docker.images += [tag, f"{tag}-devel"]
    assert project.run("build", "--sm", "A100,V100", *docker.flags).out == f"{tag}\n"
    labels = json.loads(docker("inspect", "--format={{json .Config.Labels}}", tag))
    assert labels["hpcbuild.sm"] == "70,80"
    assert labels["hpcbuild.components"] == "cmake=3.31.10,cuda=12.9,solver=1.2"
    assert docker.sh(tag, "command -v gcc nvcc cmake; find /usr/local -name '*.h' -o -name '*.a'") == ""
    assert docker("images", "--quiet", f"hpcbuild-unproven/{name}") == ""
    assert project.run("test", tag).out == "passed  solver: solver\n1 passed\n"

    project.run("build", "--sm", "70,80", "--stage", "devel", *docker.flags)
    assert cubins_in(docker, f"{tag}-devel", "/usr/local/solver/bin/solver") == {"70", "80"}
    assert "sm_80.ptx" in docker.sh(f"{tag}-devel", "cuobjdump -lptx /usr/local/solver/bin/solver")
    docker.sh(f"{tag}-devel", "echo '#include <thrust/sort.h>' >a.cu && nvcc -E a.cu >/dev/null")


def test_change_rebuilds_only_the_stages_that_depend_on_it(project, docker):
    solver = custom_component(project, "solver", salted(CUDA_MAKE), device_code="true", checks=SOLVER)
    project.image(f"sm = [70]\n{solver}{custom_component(project, 'hello', salted(MAKE))}")
    assert rebuilt_stages(project.build("--json", "--jobs", "1")) >= {"solver", "hello"}
    project.write("src/hello/.git/HEAD", "new")
    assert rebuilt_stages(project.build("--json", "--jobs", "2")) == set()
    assert rebuilt_stages(project.build("--json", "--sm", "80")) & {"cuda", "solver", "hello"} == {"solver"}
    project.write("src/hello/hello.c", HELLO_C + "// changed")
    assert rebuilt_stages(project.build("--json")) & {"cuda", "solver", "hello"} == {"hello"}


@pytest.mark.full
def test_private_cuda_base_image_is_verified_and_build_packages_stay_out_of_the_runtime(project, docker):
    project.image('components = { cuda = "12.9" }', "toolkit")
    base = project.build("--stage", "devel", image="toolkit").tag
    runtime_base = project.plan("toolkit", *(["base=bootstrap"] if docker.base_flags else [])).base.image
    solver = custom_component(
        project, "solver", CUDA_MAKE, device_code="true", packages='{ build = ["bc"] }', checks=SOLVER
    )
    project.image(f"sm = [80]\n{solver}")
    private_base = ["--base", base, "--set", "base.distro=debian12", "--set", f"base.runtime={runtime_base}"]
    tag = project.build(*private_base, "--set", "base.cuda=12.9").tag
    assert docker.sh(tag, "command -v bc nvcc; ls /usr/local/cuda/lib64 | cut -d . -f 1 | uniq") == "libcudart\n"
    assert (
        "the base image does not have nvcc 12.4" in project.build(*private_base, "--set", "base.cuda=12.4", code=4).err
    )


def test_special_characters_in_user_strings_are_preserved(project, docker):
    configure = '#!/bin/sh\nprintf "%s\\n" "$@" "$FROM_ENV" >seen\n'
    source = {"Makefile": "all:\ninstall:\n\tcp seen /usr/local/tool/\n", "configure": configure}
    tool = custom_component(
        project, "tool", source, "autotools", args=toml([AWKWARD, "1\n2"]), env=f"{{ FROM_ENV = {toml(AWKWARD)} }}"
    )
    (project.root / "src/tool/configure").chmod(0o755)
    project.write("src/tool/config.status", "")
    project.write("my $file", "content")
    project.image(
        f"""env = {{ A = {toml(AWKWARD)} }}
labels = {{ "org.example.a" = {toml(AWKWARD)} }}
files = {{ {toml(f"/srv/{AWKWARD}")} = "../my $file" }}
workdir = "/srv/a b$c"
user = "1234:5678"
entrypoint = ["printf", "%s"]
cmd = [{toml(AWKWARD)}]
{tool}"""
    )
    tag = project.build().tag
    assert docker.sh(tag, "tail -n +3 /usr/local/tool/seen") == f"{AWKWARD}\n1\n2\n{AWKWARD}\n"
    assert docker.sh(tag, 'printenv A; cat "/srv/$A"; pwd; id -u') == f"{AWKWARD}\ncontent/srv/a b$c\n1234\n"
    assert docker("inspect", '--format={{index .Config.Labels "org.example.a"}}', tag) == f"{AWKWARD}\n"
    assert docker("run", "--rm", "--network=none", tag) == AWKWARD
    assert not re.search(r"=:|::|:$", docker.sh(tag, "env | grep PATH="), re.M)


@pytest.mark.full
def test_autotools_source_is_patched_and_built_in_a_subdirectory(project, docker):
    source = {
        "sub dir/hello.c": HELLO_C.replace("hello 1", "hello 0"),
        "sub dir/configure.ac": "AC_INIT([hello],[1])\nAM_INIT_AUTOMAKE([foreign])\nAC_PROG_CC\n"
        "AC_CONFIG_FILES([Makefile])\nAC_OUTPUT\n",
        "sub dir/Makefile.am": "bin_PROGRAMS = hello\n",
    }
    old, new = source["sub dir/hello.c"].splitlines()[1], HELLO_C.splitlines()[1]
    project.write("fix.patch", f'--- "a/sub dir/hello.c"\n+++ "b/sub dir/hello.c"\n@@ -2 +2 @@\n-{old}\n+{new}\n')
    project.image(
        custom_component(project, "hello", source, "autotools", subdir='"sub dir"', patches='["../fix.patch"]')
    )
    assert docker.sh(project.build().tag, "hello") == "hello 1\n"


@pytest.mark.full
def test_pip_component_can_import_the_pip_requirements(project, docker):
    source = {
        "greet.py": "import six\ndef main(): print('greet', six.__version__)\n",
        "pyproject.toml": '[project]\nname = "greet"\nversion = "1"\nscripts = { greet = "greet:main" }\n',
    }
    project.image(f'pip = ["six==1.17.0"]\n{custom_component(project, "greet", source, "pip")}')
    assert docker.sh(project.build().tag, "greet") == "greet 1.17.0\n"


@pytest.mark.full
def test_recipe_can_use_hpccm_building_blocks(project, docker):
    project.write("hello.tar.bz2", tarball(MAKE, "hello"))
    project.recipe(
        "hello",
        "[packages(ospackages=['bc']), environment(variables={'GREETING': 'hi'}), generic_build("
        "package=b.directory_of('x') + '/hello.tar.bz2', build=['bc --version', 'make install PREFIX=' + b.prefix])]",
        "from pathlib import Path\nfrom hpccm.building_blocks import *\nfrom hpccm.primitives import *",
        extra_sources=f"{{'x': Local(Path({str(project.root)!r}))}}",
    )
    project.image("components = { hello = {} }")
    assert docker.sh(project.build().tag, "hello; echo $GREETING") == "hello 1\nhi\n"


@pytest.mark.full
def test_components_share_a_prefix_but_not_a_file(project, docker):
    second = {**MAKE, "Makefile": MAKE["Makefile"].replace("bin/hello", "bin/$(NAME)")}
    first = custom_component(project, "first", MAKE, prefix='"/opt/all"')
    project.image(
        first
        + custom_component(project, "second", second, prefix='"/opt/all"', needs='["first"]', args='["NAME=other"]')
    )
    assert docker.sh(project.build().tag, "hello; other") == "hello 1\nhello 1\n"
    outcome = project.build("--set", 'components.second.args=["NAME=hello"]', code=4)
    assert "first and second both write /opt/all/bin/hello" in outcome.err


@pytest.mark.full
def test_rendered_context_builds_without_hpcbuild_for_every_kind_of_source(project, docker, web, git):
    archive = tarball(origin_project("url"))
    commit = git.commit("repo", origin_project("git"), tag="v1")
    project.recipe("debian", "[b.run('cp', 'debian/changelog', b.prefix)]", sources="{'apt': AptSource('hostname')}")
    project.image(
        f"""[components]
debian = {{}}
url = {{ build = "make", source = {{ url = "{web.serve("/a.tar.bz2", archive)}", sha256 = "{sha256(archive)}" }} }}
git = {{ build = "make", source = {{ git = "{git.url("repo")}", ref = "v1", commit = "{commit}" }} }}
pypi = {{ build = "pip", source = {{ pypi = "six==1.17.0" }} }}
conda = {{ source = {{ conda = "tzdata" }} }}
{custom_component(project, "path", origin_project("path"))}"""
    )
    script = (
        "cd /usr/local; cat url/origin git/origin path/origin; cut -c 1-8 debian/changelog | head -n 1; "
        "python3 -c 'import six; print(six.__version__)'; ls conda/share/zoneinfo/UTC"
    )
    expected = "url\ngit\npath\nhostname\n1.17.0\nconda/share/zoneinfo/UTC\n"
    assert docker.sh(project.build().tag, script) == expected
    project.run("render", "app", "--context", "out", *docker.base_flags)
    assert docker.sh(docker.plain_build(project.root / "out", "--network=host"), script) == expected


@pytest.mark.full
def test_apt_source_is_fetched_in_the_base_image_if_the_host_has_no_apt(project, docker, monkeypatch, tmp_path):
    project.recipe("debian", "[b.run('cp', 'debian/control', b.prefix)]", sources="{'apt': AptSource('hostname')}")
    project.image("components = { debian = {} }")
    monkeypatch.setenv("HPCBUILD_CACHE", str(tmp_path / "empty"))
    monkeypatch.setattr("hpcbuild.sources.kinds.apt_source.apt_mirrors", lambda distro: [])
    assert docker.sh(project.build().tag, "head -n 1 /usr/local/debian/control") == "Source: hostname\n"


def test_target_stops_at_one_stage(project, docker):
    project.image(
        custom_component(project, "hello", MAKE) + custom_component(project, "later", {"Makefile": "all:\n\tfalse\n"})
    )
    stage = project.run("build", "app", "--target", "hello", *docker.flags).out
    docker.adopt(stage)
    assert docker.sh(stage.strip(), "/usr/local/hello/bin/hello") == "hello 1\n"


@pytest.mark.full
def test_ninja_settings_from_the_docs_work(project, docker):
    keys = dict(re.findall(r"`(args|packages) = ([^`]+)`", PAGES["speed"].read_text()))
    script = (
        "cmake_minimum_required(VERSION 3.20)\nproject(a C)\nadd_executable(hello hello.c)\ninstall(TARGETS hello)\n"
    )
    project.image(custom_component(project, "hello", {"hello.c": HELLO_C, "CMakeLists.txt": script}, "cmake", **keys))
    assert ("-GNinja" in keys["args"], docker.sh(project.build().tag, "hello")) == (True, "hello 1\n")
