"""Two builds of the same inputs give the same image."""

import hashlib
import os
import secrets

import pytest

from hpcbuild.audit.reading.inputs import read_path
from tests.support.daemons import CONTAINERD_STORE
from tests.support.rebuilds import assert_identical, assert_rebuild_is_identical, builder
from tests.support.stand_ins.pyxis.seat import squashfs_tools

EACH_STORE = pytest.mark.parametrize("store", [None, CONTAINERD_STORE], ids=["classic", "containerd"])
FINAL_STAGE = """
user = "trainer"
workdir = "/work/here"
volumes = ["/data"]
files = { "/app" = { from = "../app", owner = "trainer" }, "/etc/app" = "../app" }
"""
HELLO = 'components.hello = { build = "make", source = { path = "../hello" } }\n'
# The same file twice, without an external symbol to name it after, and then one command that compiles and links.
KERNELS = {
    "Makefile": "NVCC = nvcc -g -rdc=true -arch=sm_80\n"
    "kernels: a.o b.o\n\t$(NVCC) main.cu a.o b.o -o $@\n"
    "%.o:\n\t$(NVCC) -c private.cu -DNAME=$* -o $@\n"
    "install:\n\tinstall -D kernels $(PREFIX)/bin/kernels\n\tinstall -D a.o $(PREFIX)/share/a.o\n",
    "private.cu": "namespace { __global__ void NAME() {} struct Start { Start() { NAME<<<1, 1>>>(); } } start; }\n",
    "main.cu": "int main() {}\n",
}


def write_sources(project, greeting="hello"):
    project.write("app/tool.py", "NAMES = {'a', 'b', 'c'}\n")
    project.write("hello/hello.c", f'#include <stdio.h>\nint main() {{ puts("{greeting} " __DATE__ " " __TIME__); }}\n')
    project.write("hello/Makefile", b"hello:\ninstall:\n\tinstall -D hello $(PREFIX)/bin/hello\n")


def test_rebuild_is_identical_and_later_steps_have_later_times(project, docker, monkeypatch):
    write_sources(project)
    project.image(f'{FINAL_STAGE}run = ["trap : EXIT && exec useradd other"]')
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "1000000000")
    first, second = (project.build("--no-cache").tag for _ in range(2))
    assert docker("inspect", "--format={{.Id}}", first) == docker("inspect", "--format={{.Id}}", second)
    assert docker("inspect", "--format={{.Created}}", first) == "2001-09-09T01:46:40Z\n"
    *times, owner = docker.sh(first, "stat -c %Y /app/tool.py /etc/passwd && stat -c %U /work").split()
    assert 1000000000 < int(times[0]) < int(times[1]) < 1000000020
    assert owner == "trainer"


@pytest.mark.full
@EACH_STORE
def test_cached_build_equals_a_cold_one_on_another_daemon(project, docker, tmp_path, store):
    write_sources(project)
    for name, text in KERNELS.items():
        project.write(f"kernels/{name}", text.encode())
    project.image(
        f"""{FINAL_STAGE}{HELLO}
components.cuda = "12.9"
components.kernels = {{ build = "make", source = {{ path = "../kernels" }}, device-code = true }}
sm = [80]
pip = ["six"]
packages = {{ run = ["libxml2"] }}
run = ["useradd other", "cd /app && python3 -c 'import tool'"]"""
    )
    flags = ("--bundle", tmp_path / "app.bundle", *docker.base_flags)
    project.run("fetch", "app", *flags, *docker.network)
    with builder(project, tmp_path / "first", store) as first:
        before = first.build("app", "--no-cache", *flags)
        write_sources(project, "edited")
        first.run("cp", project.root / "hello/hello.c", "hello")
        cached = first.build("app", *flags)
    with builder(project, tmp_path / "second", store, is_other=True) as second:
        cold = second.build("app", "--no-cache", *flags)
    assert_identical(project, cached, cold)
    assert len(set(cached.layers) - set(before.layers)) == 1


@pytest.mark.full
def test_packages_that_a_recipe_installs_with_pip_have_the_same_bytecode(project, docker):
    project.recipe(
        "tool",
        "[b.pip('six')]",
        extra_sources="{'wheels': Wheels(('six',))}",
        packages="lambda c: Packages.python(c.distro)",
    )
    project.image("components.tool = {}")
    script = "cksum /usr/local/tool/lib/python/__pycache__/six.*.pyc"
    # Each value repeats the component's build, and no other stage.
    tags = [project.build(f"--set=components.tool.build-env.RUN=x{secrets.token_hex()}").tag for _ in range(2)]
    assert docker.sh(tags[0], script) == docker.sh(tags[1], script)


@pytest.mark.full
@pytest.mark.parametrize(
    ("change", "is_identical"), [("ln -sf bash /bin/sh && rm /usr/bin/perl", True), ("rm /usr/bin/find", False)]
)
def test_base_image_with_other_tools(project, docker, change, is_identical):
    base = docker.derive(docker.base, f"RUN {change}\nENV PATH=/opt/bin:$PATH", project.root)
    project.image(f'base = {{ image = "{base}", distro = "debian12" }}\nrun = ["echo $PATH >/etc/path"]')
    tags = [docker.hpcbuild_image("app", "--base", base, "--no-cache") for _ in range(2)]
    assert docker.sh(tags[0], "cat /etc/path").startswith("/opt/bin:")
    assert (len({*docker("inspect", "--format={{.Id}}", *tags).split()}) == 1) == is_identical


@pytest.mark.full
@EACH_STORE
def test_devel_image_has_the_same_id_with_the_same_daemon(project, docker, tmp_path, store):
    write_sources(project)
    project.image(HELLO)
    flags = ("--bundle", tmp_path / "app.bundle", *docker.base_flags)
    project.run("fetch", "app", *flags, *docker.network)
    with builder(project, tmp_path / "first", store) as first:
        ids = {first.build("app", "--no-cache", "--stage=devel", *flags).id for _ in range(2)}
    assert len(ids) == 1


@pytest.mark.full
def test_component_follows_a_link_in_a_base_image_that_hpcbuild_built(project, docker):
    """The two programs have the same size, so only their times tell the audit and a storage driver that they differ."""
    write_sources(project)
    move = "mv /usr/local/hello /opt && ln -s /opt/hello /usr/local && chmod 777 /opt"
    project.image(f'{HELLO}run = ["{move}"]')
    base = project.build().tag
    write_sources(project, "hallo")
    project.image(f'base = {{ image = "{docker.base}", runtime = "{base}", distro = "debian12" }}\n{HELLO}')
    tag = docker.hpcbuild_image("app", "--base", docker.base, "--set", f'base.runtime="{base}"')
    assert docker.sh(tag, "/opt/hello/bin/hello && stat -c %a /opt") == "hallo Jan  1 2025 00:00:00\n777\n"
    times = [int(docker.sh(image, "stat -c %Y /opt/hello/bin/hello")) for image in (base, tag)]
    assert times[0] < times[1]


@pytest.mark.full
@pytest.mark.parametrize(
    ("engine", "file"),
    [("rootless podman", None), ("apptainer", "app.sif"), ("docker", "app.sif"), ("docker", "app.sqsh")],
)
def test_other_engines_and_image_files(project, fleet, tmp_path, monkeypatch, engine, file):
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}{os.pathsep}{squashfs_tools()}/bin")
    bundle, results = fleet.directory / f"{tmp_path.name}.bundle", []
    for jobs in (1, 2):
        seat = fleet.seat(engine)
        write_sources(seat)
        seat.image(f'{FINAL_STAGE}{HELLO}packages = {{ run = ["bc"] }}\nrun = ["useradd other"]', compilers=True)
        if not bundle.exists():
            fetcher = fleet.seat("docker")
            fetcher.run("fetch", seat.root / "images/app.toml", "--engine=docker", "--network=host", "--bundle", bundle)
            bundle.chmod(0o644)
        flags = ("--output", file) if file else ("--tag", name := seat.new_name())
        argv = ("build", "app", "--engine", seat.engine, "--bundle", bundle, "--no-cache", f"--jobs={jobs}", *flags)
        seat.command("env", f"HPCBUILD_CACHE={seat.root}/cache", "hpcbuild", *argv)
        if file:
            results.append((hashlib.sha256((seat.root / file).read_bytes()).hexdigest(), seat.root / file))
        else:
            seat.command("podman", "save", "--output=image.tar", name)
            results.append((seat.command("podman", "inspect", "--format={{.Id}}", name).out, seat.root / "image.tar"))
    (first, first_file), (second, second_file) = results
    assert first == second, project.run("diff", "--exact", first_file, second_file, code=(0, 1)).out
    assert read_path(first_file, "linux/amd64").is_inherited("/usr/bin/sed")


@pytest.mark.full
def test_hugectr_cache(project, docker, tmp_path):
    assert_rebuild_is_identical(project, docker, tmp_path, "hugectr-cache")


@pytest.mark.full("mpi-cuda-reproducible")
def test_mpi_cuda(project, docker, tmp_path):
    assert_rebuild_is_identical(project, docker, tmp_path, "mpi-cuda")
