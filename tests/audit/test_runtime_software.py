"""The rule runtime-dependency reports the images in which the real software fails, and not their working twins."""

import pytest

from tests.support.archives import findings
from tests.support.nvrtc import COMPILE_C, CUDNN_9, NVRTC_12, NVRTC_13, wheel_libraries

# Each case has a program that links NVRTC from its own lib directory. /nvrtc has the libraries of one release.
LAYOUTS = """set -e; cd /nvrtc; nvrtc=$(ls libnvrtc.so.*) alt=$(ls libnvrtc.alt.so.*)
builtins=$(ls libnvrtc-builtins.so.*) alt_builtins=$(ls libnvrtc-builtins.alt.so.*)
add() { directory=/cases/$1; shift; mkdir -p $directory; ln "$@" $directory; }
link() { to=$1; shift; gcc /jit.o -Wl,--no-as-needed,--enable-new-dtags,-rpath,'$ORIGIN/lib' "$@" -o /cases/$to/jit; }
add absent/lib $nvrtc; link absent $nvrtc
add runpath/lib $nvrtc $builtins; link runpath $nvrtc
add rpath/lib $nvrtc $builtins; link rpath $nvrtc -Wl,--disable-new-dtags
add linked/lib $nvrtc $builtins; link linked $nvrtc $builtins
add alt/lib $alt $alt_builtins; link alt $alt -Wl,--disable-new-dtags
add wrong-variant/lib $alt $builtins; link wrong-variant $alt -Wl,--disable-new-dtags
add wrong-version/lib $nvrtc; ln $builtins /cases/wrong-version/lib/${builtins%.*}.1
link wrong-version $nvrtc -Wl,--disable-new-dtags
add symlink/real $nvrtc $builtins; add symlink/lib -s ../real/$nvrtc; link symlink $nvrtc
rm -r /nvrtc
"""
ALWAYS_FAILING = {"absent", "wrong-variant", "wrong-version", "symlink"}


def reported(project, image):
    outcome = project.run("audit", image, "--json", code=(0, 1))
    return {(level, path) for rule, level, path in findings(outcome) if rule == "runtime-dependency"}


@pytest.mark.full
@pytest.mark.parametrize(
    ("wheel", "expected"),
    [(NVRTC_12, ALWAYS_FAILING), (NVRTC_13, {*ALWAYS_FAILING, "runpath"})],  # 13.0 does not search its own directory
    ids=["12.9", "13.0"],
)
def test_findings_match_the_real_nvrtc(project, docker, toolkit, wheel, expected):
    steps = f"""COPY . /nvrtc
COPY <<'END' /jit.c\n{COMPILE_C}END
RUN gcc -c /jit.c -o /jit.o
RUN <<'END'\n{LAYOUTS}END
FROM {docker.base}
COPY --from=0 /cases /cases"""
    image = docker.derive(toolkit, steps, wheel_libraries(wheel))
    outputs = docker.sh(image, "cd /cases; for name in *; do echo $name $($name/jit | head -n 1); done").splitlines()
    failing = {line.split()[0] for line in outputs if not line.endswith(" compiled")}
    assert failing == {line.split()[0] for line in outputs if "failed to open libnvrtc-builtins" in line} == expected
    assert {(level, path.split("/")[2]) for level, path in reported(project, image)} == {
        ("warning", name) for name in failing
    }


@pytest.mark.full
def test_cudnn_aborts_without_its_graph_library(project, docker, toolkit):
    steps = f"""COPY libcudnn.so.9 /usr/lib/
RUN echo 'int cudnnCreate(); int main() {{ void *h; cudnnCreate(&h); }}' | gcc -xc - -l:libcudnn.so.9 -o /create
FROM {docker.base}
COPY --from=0 /create /
COPY libcudnn.so.9 libcudnn_engines_runtime_compiled.so.9 /usr/lib/
ENV CUDNN_LIB_CONFIG=GRAPH_JIT_ONLY"""
    broken = docker.derive(toolkit, steps, wheel_libraries(CUDNN_9))
    assert "Cannot load symbol cudnnCreate" in docker.sh(broken, "! /create 2>&1")
    assert reported(project, broken) == {("warning", "/usr/lib/libcudnn.so.9")}
    twin = docker.derive(broken, "COPY libcudnn_graph.so.9 /usr/lib/", wheel_libraries(CUDNN_9))
    assert docker.sh(twin, "/create && echo returned") == "returned\n"
    assert reported(project, twin) == set()


@pytest.fixture(scope="module")
def debian_packages(site, tmp_path_factory):
    file = tmp_path_factory.mktemp("packages") / "packages.toml"
    file.write_text('base = "debian:12"\npackages.run = ["openmpi-bin", "ucx-utils", "clinfo"]')
    icd = "RUN mkdir -p /etc/OpenCL/vendors && echo libnvidia-opencl.so.1 >/etc/OpenCL/vendors/nvidia.icd"
    return site.derive(site.hpcbuild_image(file), icd, file.parent)


LIB = "/usr/lib/x86_64-linux-gnu"
MPIRUN = "mpirun --allow-run-as-root"
# With this agent, the other "node" is this one.
REMOTE = f"""printf '#!/bin/sh\\nshift; exec sh -c "$*"' >/tmp/agent && chmod +x /tmp/agent &&
{MPIRUN} --mca plm_rsh_agent /tmp/agent --mca oob_tcp_if_include lo --host other -n 1 true"""
# Without a device or a driver, the loader's log is the only sign that they look for one.
OPENS = "LD_DEBUG=libs {} 2>&1 | grep -q {}".format


@pytest.mark.full
@pytest.mark.parametrize(
    ("removed", "command", "user"),
    [
        ("/usr/bin/ssh", f"{MPIRUN} -n 1 true", "/usr/bin/orterun"),
        ("/usr/bin/orted", REMOTE, "/usr/bin/orterun"),
        (f"{LIB}/ucx", "ucx_info -d | grep -q 'Transport: cma'", f"{LIB}/libuct.so.0"),
        ("/etc/OpenCL", OPENS("clinfo", "libnvidia-opencl"), "/usr/bin/clinfo"),
    ],
    ids=["ssh", "orted", "ucx", "opencl"],
)
def test_debian_package_fails_without_the_file(project, docker, debian_packages, removed, command, user):
    script = f"({command}) >&2 && echo works || echo fails"
    assert docker.sh(debian_packages, script) == "works\n"
    broken = docker.derive(debian_packages, f"RUN rm -r {removed}", project.root)
    assert docker.sh(broken, script) == "fails\n"
    [(_, path)] = reported(project, broken)
    assert path.startswith(user)


@pytest.mark.full
def test_complete_debian_packages_are_not_reported(project, debian_packages):
    assert reported(project, debian_packages) == set()
