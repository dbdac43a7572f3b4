"""Each rule reports a real image that violates it, and accepts similar images that are valid."""

import pytest

from hpcbuild.audit.rules import RULES
from hpcbuild.model.manifest import AUDIT_RULES
from tests.support.archives import docker_archive, findings, tar
from tests.support.workspace import CHECKOUT

LIB = "/usr/lib/x86_64-linux-gnu"
NVIDIA_ENV = "ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility\n"


def test_rules_are_loaded_in_table_order_and_documented():
    assert tuple(rule.name for rule in RULES) == AUDIT_RULES
    assert all(f"| `{name}` |" in (CHECKOUT / "docs/audit.md").read_text() for name in AUDIT_RULES)


def test_findings_match_the_real_dynamic_loader(project, docker, binaries):
    steps = """COPY cases /cases
ENV LD_LIBRARY_PATH=/nonexistent:/cases/env/lib
RUN mv /cases/nodeflib/lib/* /usr/lib && echo '/cases/conf/lib # ours' >/etc/ld.so.conf.d/a.conf && ldconfig
RUN echo /cases/stale/lib >/etc/ld.so.conf.d/b.conf"""
    image = docker.derive(docker.base, steps, binaries)
    failing = set(docker.sh(image, "cd /cases; for c in *; do $c/bin/main 2>/dev/null || echo $c; done").split())
    assert {"runpath", "stale", "version-1"} < failing < {path.name for path in binaries.glob("cases/*")}
    found = project.run("audit", image, "--json", code=1).json["findings"]
    by_case = {f["path"].split("/")[2]: f for f in found if f["path"].startswith("/cases/")}
    assert by_case.keys() == failing
    assert by_case["version-1"]["rule"] == "missing-symbol-version"
    assert "Run ldconfig" in by_case["stale"]["message"]
    assert "does not search /cases/nowhere/lib" in by_case["nowhere"]["message"]


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        (f"{NVIDIA_ENV}COPY gpu/only-90a.so /a.so", {("missing-sm", "error", "/a.so")}),
        (f"{NVIDIA_ENV}COPY gpu/mixed.so /a.so", {("partial-sm", "warning", "/a.so")}),
        ("RUN head -c 5000 /bin/ls >/bin/truncated", {("damaged-file", "error", "/usr/bin/truncated")}),
        (
            f"COPY named/libg.so {LIB}/\nCOPY named/libg.so /opt/plug-ins/",
            {("missing-library", "error", f"{directory}/libg.so") for directory in (LIB, "/opt/plug-ins")},
        ),
        (
            f"COPY named/libcuda.so.1 {LIB}/libcuda.so.535.1\nCOPY named/libcuda.so.1 /opt/libcuda.so.550.1",
            {
                ("driver-library", "error", f"{LIB}/libcuda.so.535.1"),
                ("driver-library", "warning", "/opt/libcuda.so.550.1"),
            },
        ),
        (
            f"COPY stub.so /a/stubs/libcuda.so\nENV LD_LIBRARY_PATH=/a/stubs\nCOPY stub.so {LIB}/libcuda.so.1",
            {("cuda-stub", "error", "/a/stubs/libcuda.so"), ("cuda-stub", "error", f"{LIB}/libcuda.so.1")},
        ),
        (
            "COPY stub.so /opt/stubs/libcuda.so.1\nCOPY named/stubs-in-rpath /opt/",
            {("cuda-stub", "error", "/opt/stubs/libcuda.so.1")},
        ),
        (
            f"COPY named/libmpi.so.12 named/libcudart.so.11.0 libcudart.so.12 {LIB}/\nCOPY named/two-runtimes /opt/\n"
            "COPY named/libmpi.so.40 /opt/mpi/\nENV LD_LIBRARY_PATH=/opt/mpi",
            {("library-clash", "warning", f"{LIB}/libmpi.so.12"), ("library-clash", "warning", "/opt/two-runtimes")},
        ),
        (
            "ENV LD_LIBRARY_PATH=/opt/lib:$LD_LIBRARY_PATH\nCOPY named/empty-rpath /opt/",
            {("empty-path-entry", "warning", path) for path in ("$LD_LIBRARY_PATH", "/opt/empty-rpath")},
        ),
        (
            "COPY gpu/both.so /\nENV NVIDIA_DRIVER_CAPABILITIES=utility",
            {
                ("container-variables", "warning", f"$NVIDIA_{name}")
                for name in ("VISIBLE_DEVICES", "DRIVER_CAPABILITIES")
            },
        ),
    ],
    ids=lambda value: min(value)[0] if isinstance(value, set) else "",
)
def test_rule_reports_an_image_that_violates_it(project, docker, binaries, steps, expected):
    code = any(level == "error" for _, level, _ in expected)
    image = docker.derive(docker.base, steps, binaries)
    assert findings(project.run("audit", image, "--sm", "70,80", "--json", code=code)) == expected


def test_valid_layouts_cause_no_false_positives(project, docker, binaries):
    steps = f"""{NVIDIA_ENV}
# The driver may be absent. Stubs and the compatibility driver are allowed outside the search path.
COPY named/needs-driver /usr/bin/
COPY stub.so /usr/local/cuda/lib64/stubs/libcuda.so
COPY named/libcuda.so.1 /usr/local/cuda/compat/libcuda.so.575.57.08
ENV LIBRARY_PATH=/usr/local/cuda/lib64/stubs LD_LIBRARY_PATH=/usr/local/nvidia/lib:/usr/local/cuda/lib64
# Two major versions of the CUDA runtime, and debug symbols.
COPY named/libcudart.so.11.0 libcudart.so.12 /usr/local/cuda/lib64/
COPY gpu/both.debug /usr/lib/debug/
# An extension whose library another package loads first.
COPY named/libg.so /usr/lib/python3/dist-packages/extension/
COPY named/libf.so /usr/lib/python3/dist-packages/framework/
# A package in conda's cache.
COPY cases/nowhere/bin/main /opt/conda/pkgs/a-1-0/bin/
RUN mkdir /opt/conda/pkgs/a-1-0/info && touch /opt/conda/pkgs/a-1-0/info/index.json
# A plug-in that requires a library that its host has already loaded.
COPY cases/rpath /cases/rpath
COPY cases/rpath/lib/libg-rpath.so /opt/plug-ins/plug-in.so"""
    report = project.run("audit", docker.derive(docker.base, steps, binaries), "--strict", "--json").json
    assert (report["findings"], tuple(report["rules"])) == ([], AUDIT_RULES)


@pytest.mark.full
def test_complete_cuda_toolkit_has_no_findings(project, toolkit):
    assert project.run("audit", toolkit, "--strict", "--json").json["findings"] == []


def test_rootfs_directory_is_checked_with_its_own_ld_so_conf(project, docker, binaries):
    docker.run_and_collect(docker.base, "cp -L --parents /lib/x86_64-linux-gnu/libc.so.6 /lib64/ld-* .", project.root)
    project.write("opt/one/libf.so", (binaries / "named/libf.so").read_bytes())
    project.write("usr/lib/libg.so", (binaries / "named/libg.so").read_bytes())
    (project.root / "lib/ld-linux-x86-64.so.2").symlink_to("/lib64/ld-linux-x86-64.so.2")
    assert findings(project.run("audit", ".", "--json", code=1)) == {("missing-library", "error", "/usr/lib/libg.so")}
    project.write("etc/ld.so.conf", "include ld.so.conf.d/*.conf")
    project.write("etc/ld.so.conf.d/one.conf", "include /etc/ld.so.conf\n/opt/one")
    assert findings(project.run("audit", ".", "--json")) == set()


def test_an_image_without_gpu_code_needs_no_variables(project):
    project.write("image.tar", docker_archive(tar({"etc/motd": b""})))
    assert findings(project.run("audit", "image.tar", "--strict", "--json")) == set()
