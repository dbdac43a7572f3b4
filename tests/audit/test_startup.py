"""The audit's verdicts on programs, entrypoints and libraries are those of the real kernel, loader and Docker."""

import json

import pytest

from tests.support.archives import Link, Owned
from tests.support.startup import PATH, Image

BOM = "\ufeff".encode()
SCRIPT = b"#!/bin/sh\nexit 0\n"


def shebang(line):
    return f"#!{line}\nexit 0\n".encode()


def long_shebang(length):
    return shebang("/bin/sh".rjust(length - len("#!"), "/"))


# Each file on PATH, with the level and a part of the message of its finding. A string names a compiled sample.
BROKEN = {
    "missing": (shebang("/usr/bin/python9"), "error", "interpreter /usr/bin/python9, which does not exist"),
    "dangling": (shebang("/opt/x/dangling"), "error", "is a link to /opt/uv/python3, which does not exist"),
    "relative": (shebang("sh"), "error", "interpreter /sh, which does not exist"),
    "directory": (shebang("/opt/x"), "error", "which is a directory"),
    "not-executable": (shebang("/opt/x/mode-644"), "error", "chmod +x /opt/x/mode-644"),
    "unknown-format": (shebang("/opt/x/no-shebang"), "error", "neither an ELF file nor a script"),
    "nested-missing": (shebang("/opt/x/missing"), "error", "/opt/x/missing, which needs the interpreter /bin/nothing"),
    "six-scripts": (shebang("/opt/x/chain5"), "error", "one script too many"),
    "own-interpreter": (shebang("/opt/bin/own-interpreter"), "error", "one script too many"),
    "env-missing": (shebang("/usr/bin/env python9"), "error", "python9, which is not on PATH. Install it"),
    "env-split-missing": (shebang("/usr/bin/env -S A=1 python9 -u"), "error", "python9, which is not on PATH"),
    "env-two-words": (shebang("/usr/bin/env sh -e"), "error", "Use env -S"),
    "env-dangling": (shebang("/usr/bin/env python3"), "error", "is /opt/bin/python3, which is a link to"),
    "env-elsewhere": (shebang("/usr/bin/env inactive"), "warning", "Add /opt/env/bin to PATH"),
    "crlf": (shebang("/bin/sh\r"), "error", "CRLF"),
    "env-crlf": (shebang("/usr/bin/env sh\r"), "error", "CRLF"),
    "bom": (BOM + shebang("/usr/bin/perl"), "error", "byte order mark"),
    "bom-sh": (BOM + SCRIPT, "warning", "byte order mark"),
    "256-bytes": (long_shebang(256), "error", "more than 255 bytes"),
    "aarch64": ("aarch64-program", "error", "is a program for aarch64, but the image is for x86_64"),
    "i386": ("dynamic-i386", "error", "its loader /lib/ld-linux.so.2 does not exist"),
    "musl": ("musl-program", "error", "/lib/ld-musl-x86_64.so.1"),
    "loader-mode": ("own-loader", "error", "loader /opt/loader/ld.so, which is not executable"),
    "bad-link": (Link("/usr/bin/nothing"), "error", "is a link to /usr/bin/nothing, which does not exist"),
    "loop": (Link("loop"), "error", "loop of links"),
    "python3": (Link("/opt/uv/python3"), "error", "is a link to /opt/uv/python3"),
    "link-to-mount": (Link("/site/bin/srun"), "warning", "is a link to /site/bin/srun"),
    "mode-644": (Owned(SCRIPT, 0o644), "warning", "chmod +x /opt/bin/mode-644"),
}
HEALTHY = {
    "script": SCRIPT,
    "argument": shebang(" /bin/sh -e "),
    "five-scripts": shebang("/opt/x/chain4"),
    "127-bytes": long_shebang(127),
    "long-argument": shebang(f"/bin/true {'a' * 300}"),
    "crlf-in-argument": shebang("/bin/true a\r"),
    "env-sh": shebang("/usr/bin/env sh"),
    "env-split": shebang("/usr/bin/env -S A=1 sh -e"),
    "env-split-crlf": shebang("/usr/bin/env -S sh -e\r"),
    "env-own-path": shebang("/usr/bin/env -S PATH=/opt/env/bin inactive"),
    "env-nested": shebang("/usr/bin/env env-sh"),
    "binary": "program",
    "static-i386": "static-i386",
    "good-link": Link("binary"),
}
HARMLESS = {  # The kernel refuses them, but a shell runs them, skips them, or finds them mounted.
    "no-shebang": b"exit 0\n",
    "activate": Owned(b"PATH=/opt/bin\n", 0o644),
    "ls": Link("/usr/bin/nothing"),
    "smi": Link("/usr/bin/nvidia-smi"),
}
ON_PATH = [f"PATH=/opt/bin:{PATH}"]


@pytest.fixture(scope="module")
def image(site, startup_samples, tmp_path_factory):
    samples = startup_samples
    programs = {name: case[0] for name, case in BROKEN.items()} | HEALTHY | HARMLESS | {"255-bytes": long_shebang(255)}
    files = {f"opt/bin/{name}": samples / file if isinstance(file, str) else file for name, file in programs.items()}
    files |= {f"opt/x/chain{n}": shebang(f"/opt/x/chain{n - 1}" if n > 1 else "/bin/true") for n in range(1, 6)}
    files |= {
        "execve": samples / "execve",
        "opt/x/dangling": Link("../uv/python3"),
        "opt/x/missing": shebang("/bin/nothing"),
        "opt/x/mode-644": Owned(SCRIPT, 0o644),
        "opt/x/no-shebang": b"exit 0\n",
        "opt/x/team": Owned(SCRIPT, 0o750, 0, 2000),
        "opt/x/unreadable": Owned(SCRIPT, 0o711),
        "opt/x/unreadable-binary": Owned(samples / "program", 0o711),
        "opt/env/bin/inactive": Link("/bin/true"),
        "opt/loader/ld.so": Owned(samples / "libsolve.so", 0o644),
        "opt/lib/libsolve.so": samples / "libsolve.so",
        "opt/arm/libforeign.so": samples / "aarch64-libsolve.so",
        "workspace": None,
        "etc/passwd": Owned(b"root:x:0:0::/root:/bin/sh\napp:x:1000:1000::/:/bin/sh\nguest:x:1001:1001::/:\n", 0o644),
        "etc/group": Owned(b"root:x:0:\nteam:x:2000:other,app\n", 0o644),
    }
    return Image.build(site, tmp_path_factory.mktemp("image"), files)


def test_programs_on_path_are_reported_if_the_kernel_refuses_them(image):
    script = 'for name in "$@"; do /execve /opt/bin/$name >&2 && echo $name; done'
    started = image.run(Env=ON_PATH, Cmd=["sh", "-c", script, "-", *BROKEN, *HEALTHY, *HARMLESS, "255-bytes"])
    assert started.stdout.split() == [*HEALTHY, "255-bytes"]
    found = [finding for finding in image.findings(Env=ON_PATH) if finding.rule != "private-file"]
    expected = {name: case[1:] for name, case in BROKEN.items()} | {"255-bytes": ("warning", "Linux before 5.1")}
    assert sorted((f.path, f.level) for f in found) == sorted((f"/opt/bin/{n}", c[0]) for n, c in expected.items())
    assert [f for f in found if expected[f.path.removeprefix("/opt/bin/")][1] not in f.message] == []


def entry(*words, **config):
    return {"Entrypoint": words, **config}


# A configuration, and the level and a part of the message of its finding, or None if the container starts.
CONFIGURATIONS = [
    (entry("/opt/bin/script"), None, ""),
    (entry("script", Env=ON_PATH), None, ""),
    (entry("./script", WorkingDir="/opt/bin"), None, ""),
    (entry("/opt/bin/script", Cmd=["/nothing"]), None, ""),
    (entry("/opt/bin/missing"), "error", "is the image's ENTRYPOINT, but it needs the interpreter /usr/bin/python9"),
    (entry("dangling", Env=ON_PATH), "error", "is a link to /opt/uv/python3"),
    ({"Cmd": ["/opt/bin/crlf"]}, "error", "is the image's CMD, but it has a carriage return"),
    (entry("/opt/bin/env-elsewhere"), "error", "Add /opt/env/bin to PATH"),
    (entry("/opt/bin/no-shebang"), "error", "Add a first line such as #!/bin/sh"),
    (entry("/opt/bin/bom-sh"), "error", "byte order mark"),
    (entry("/opt/bin/aarch64"), "error", "is a program for aarch64"),
    (entry("/opt/bin/link-to-mount"), "error", "is a link to /site/bin/srun"),
    (entry("/opt/x/mode-644"), "error", "chmod +x"),
    (entry("/opt/x"), "error", "is a directory"),
    (entry("/start.sh"), "error", "does not exist"),
    (entry("/usr/local/bin/start"), "error", "does not exist"),
    (entry("nothing"), "error", "is not on PATH"),
    (entry("binary"), "error", "Add /opt/bin to PATH"),
    (entry("sh /opt/bin/script"), "error", "separate item"),
    (entry("/workspace/start.sh"), "warning", "If it is mounted at run time"),
    (entry("/code/start.sh"), "warning", "If it is mounted at run time"),
    (entry("/bin/sh", "-c", "exec /opt/bin/no-shebang a"), None, ""),
    (entry("/bin/sh", "-c", "cd /opt/bin && ./script"), None, ""),
    (entry("/bin/sh", "-c", "/nothing || true"), None, ""),
    (entry("/bin/sh", "-c", "exec /opt/bin/missing $A"), "error", "is started by the image's ENTRYPOINT"),
    (entry("/bin/sh", "-c", "/start.sh"), "error", "does not exist"),
    (entry("/bin/sh", "-c", "python train.py"), "error", "is not on PATH"),
    ({"Cmd": ["/bin/sh", "-c", "['sh', 'a']"]}, "error", "is not valid JSON"),
    (entry("sh", "/opt/x/mode-644"), None, ""),
    (entry("sh", "/opt/x/nothing"), "warning", "does not exist"),
    (entry("env", Cmd=["nothing"]), "warning", "is not on PATH"),
    (entry("env", Cmd=["/opt/bin/missing"]), "error", "needs the interpreter"),
    (entry("true", WorkingDir="/new"), None, ""),
    (entry("true", WorkingDir="/execve"), "error", "is the working directory, but it is a file"),
    (entry("true", User="4321:4321"), None, ""),
    (entry("true", User="nobody"), "error", "'nobody' is not in /etc/passwd"),
    (entry("true", User="app:staff"), "error", "'staff' is not in /etc/group"),
    (entry("/opt/x/team", User="app"), None, ""),
    (entry("/opt/x/team", User="1000"), None, ""),
    (entry("/opt/x/team", User="guest:team"), None, ""),
    (entry("/opt/x/team", User="guest"), "error", "user guest, because /opt/x/team has mode 750 and belongs to 0:2000"),
    (entry("/opt/x/team", User="app:1000"), "error", "mode 750"),
    (entry("/opt/x/unreadable", User="app"), "error", "mode 711"),
    (entry("/opt/x/unreadable-binary", User="app"), None, ""),
]
EACH_CONFIGURATION = pytest.mark.parametrize(
    ("config", "level", "text"), CONFIGURATIONS, ids=[json.dumps([*case[0].values()])[:50] for case in CONFIGURATIONS]
)


@EACH_CONFIGURATION
def test_entrypoint_command_and_user(image, config, level, text):
    first, *_ = [finding for finding in image.findings(**config) if finding.rule == "broken-entrypoint"] or [None]
    assert (first.level, text in first.message) == (level, True) if level else first is None, first


@pytest.mark.full
@EACH_CONFIGURATION
def test_docker_starts_only_the_configurations_without_a_finding(image, config, level, text):
    result = image.run(**config)
    assert (result.returncode == 0) == (level is None), result.stderr


def test_an_entrypoint_on_path_is_reported_once(image):
    found = image.findings(**entry("missing", Env=ON_PATH))
    assert [finding.rule for finding in found if finding.path == "/opt/bin/missing"] == ["broken-entrypoint"]


@pytest.mark.parametrize(
    "config", [entry("/code/start.sh", Volumes={"/code": {}}), {"Cmd": ["nvidia-smi"]}, entry("", Cmd=["true"])]
)
def test_a_mounted_program_and_an_empty_entrypoint_are_accepted(image, config):
    assert [finding for finding in image.findings(**config) if finding.rule == "broken-entrypoint"] == []


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("/opt/lib/libsolve.so", None),
        ("libm.so.6", None),
        ("/usr/$LIB/libm.so.6", None),
        ("libsolve.so", "the loader does not find"),
        ("/opt/arm/libforeign.so", "is not a shared library for x86_64"),
        ("/etc/passwd", "is not a shared library for x86_64"),
    ],
)
def test_preloaded_libraries(image, name, text):
    config = entry("true", Env=[f"LD_PRELOAD=libdl.so.2:{name}"])
    result = image.run(**config)
    assert (result.returncode, "cannot be preloaded" in result.stderr) == (0, bool(text))
    found = [(f.level, f.message.partition(". ")[0]) for f in image.findings(**config) if f.rule == "missing-preload"]
    assert found == ([("warning", f"names {name}, which {text}")] if text else [])


def test_library_for_another_architecture_on_the_search_path(image):
    def found(directory):
        return [f.path for f in image.findings(Env=[f"LD_LIBRARY_PATH={directory}"]) if f.rule == "wrong-architecture"]

    assert (found("/opt/arm"), found("/opt/lib")) == (["/opt/arm/libforeign.so"], [])


@pytest.mark.full
def test_executable_stack_is_refused_since_glibc_2_41(site, startup_samples, tmp_path):
    samples = startup_samples
    module, healthy = "/opt/app/stack.cpython-313-x86_64-linux-gnu.so", "/opt/app/solve.abi3.so"
    files = {
        "dlopen": samples / "dlopen",
        module: samples / "needs-stack.so",
        healthy: samples / "libsolve.so",
        "opt/app/libstack.so": samples / "libstack.so",
        "opt/plugins/plugin.so": samples / "libstack.so",
        "opt/linked/libstack.so": samples / "libstack.so",
        "opt/linked/program": samples / "links-stack",
    }
    (tmp_path / "new.toml").write_text('base = "debian:13"')
    old = Image.build(site, tmp_path, files)
    new = Image.build(site, tmp_path, files, site.hpcbuild_image(tmp_path / "new.toml"))
    script = f"for f in {module} {healthy} /opt/plugins/plugin.so; do /dlopen $f || echo $f; done; /opt/linked/program"

    def outcome(image, **config):
        result = image.run(Cmd=["sh", "-c", script], **config)
        assert result.returncode == 0, result.stderr
        return result.stdout.split(), [(f.rule, f.level, f.path) for f in image.findings(**config)]

    assert outcome(new) == (
        [module, "/opt/plugins/plugin.so"],
        [
            ("executable-stack", "error", "/opt/app/libstack.so"),
            ("executable-stack", "warning", "/opt/plugins/plugin.so"),
        ],
    )
    assert outcome(old) == outcome(new, Env=["GLIBC_TUNABLES=glibc.rtld.execstack=2"]) == ([], [])
