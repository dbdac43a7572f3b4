"""Each image works for root. The audit reports those that Docker cannot run as another user, once for each cause."""

import pytest

from hpcbuild.audit.reading.inputs import read_path
from hpcbuild.audit.report import audit
from tests.support.archives import Link, Owned, docker_archive, tar
from tests.support.startup import PATH, Image

SCRIPT = b"#!/bin/sh\nexit 0\n"
SITE = "usr/local/lib/python3.11/dist-packages"
USER_SITE = ".local/lib/python3.11/site-packages"
METADATA = b"Name: solver\nVersion: 1\n"
IMPORT = "python3 -c 'import solver'"


def private(entry=None, uid=0):
    return Owned(entry, 0o700, uid, uid)


# The files, a command that needs them, the path of the finding, and a part of its message. A string names a sample.
CASES = {
    "program": ({"usr/local/bin/solve": private("program")}, "solve", "/usr/local/bin/solve", "has mode 700"),
    "unreadable script": ({"usr/local/bin/solve": Owned(SCRIPT, 0o711)}, "solve", "/usr/local/bin/solve", "a+rX"),
    "umask": (
        {f"opt/app/bin/solve{number}": private(SCRIPT) for number in ("", 1, 2, 3)},
        "solve",
        "/opt/app/bin",
        "has 4 entries that a cluster's user cannot use",
    ),
    "directory": (
        {"opt/app": private(), "opt/app/bin/solve": "uses-search-path", "opt/app/lib/libsolve.so": "libsolve.so"},
        "solve",
        "/opt/app",
        "cannot use /opt/app/bin/solve and /opt/app/lib/libsolve.so. Run chmod -R a+rX /opt/app",
    ),
    "library": (
        {"opt/app/bin/solve": "uses-search-path", "opt/app/lib/libsolve.so": Owned("libsolve.so", 0o640)},
        "solve",
        "/opt/app/lib/libsolve.so",
        "has mode 640",
    ),
    "rpath": (
        {"opt/app/bin/solve": "uses-rpath", "opt/build": private(), "opt/build/libsolve.so": "libsolve.so"},
        "solve",
        "/opt/build",
        "cannot use /opt/build/libsolve.so",
    ),
    "link": (
        {"usr/local/bin/solve": Link("/home/app/solve"), "home/app": private(uid=1000), "home/app/solve": SCRIPT},
        "solve",
        "/home/app",
        "belongs to 1000:1000, so a cluster's user cannot use /usr/local/bin/solve",
    ),
    "interpreter under root": (
        {
            "root/.local/share/uv/bin/python3": Link("/usr/bin/python3"),
            "opt/app/bin/python": Link("/root/.local/share/uv/bin/python3"),
            **{f"opt/app/bin/solve{number}": b"#!/opt/app/bin/python\n" for number in ("", 1, 2, 3)},
        },
        "solve",
        "/root",
        "is root's home directory, but holds /opt/app/bin/python.",
    ),
    "module": ({f"{SITE}/solver/__init__.py": Owned(b"", 0o600)}, IMPORT, f"/{SITE}/solver/__init__.py", "mode 600"),
    "packages": (
        {
            f"{SITE}/solver{number}{name}": private(data)
            for number in ("", 1, 2, 3)
            for name, data in (("", None), ("/a.py", b""))
        },
        "python3 -c 'import solver.a'",
        f"/{SITE}",
        "has 4 entries",
    ),
    "editable installation": (
        {f"{SITE}/solver.pth": b"/root/project\n", "root/project/solver.py": b""},
        IMPORT,
        "/root",
        "holds /root/project.",
    ),
    "pip install --user": (
        {
            f"root/{USER_SITE}/solver.py": b"",
            f"root/{USER_SITE}/solver-1.dist-info/METADATA": METADATA,
            "root/.local/bin/solve": SCRIPT,
        },
        IMPORT,
        "/root",
        f"holds /root/{USER_SITE} and /root/.local/bin/solve.",
    ),
    "healthy": (
        {
            "opt/app/bin/solve": Owned("uses-search-path", 0o711),
            "opt/app/lib/libsolve.so": Owned("libsolve.so", 0o644),
            f"{SITE}/solver/__init__.py": Owned(b"", 0o644),
            f"{SITE}/solver/__pycache__": private(),
            f"{SITE}/solver/__pycache__/a.pyc": b"",
            "root/.cache/uv/archive/lib/python3.11/site-packages/libsolve.so": "libsolve.so",
            "root/.local/bin": None,
            "opt/app/secret": Owned(b"", 0o600),
        },
        f"solve && {IMPORT}",
        None,
        "",
    ),
}
ENV = [f"PATH=/root/.local/bin:/opt/app/bin:{PATH}", "LD_LIBRARY_PATH=/opt/app/lib"]


@pytest.fixture(scope="module")
def python(site, tmp_path_factory):
    file = tmp_path_factory.mktemp("python") / "python.toml"
    file.write_text('base = "debian:12"\npackages = ["python3-minimal"]')
    return site.hpcbuild_image(file)


def with_samples(entry, samples):
    if isinstance(entry, Owned):
        return Owned(with_samples(entry.entry, samples), entry.mode, entry.uid, entry.gid)
    return samples / entry if isinstance(entry, str) else entry


def findings(project, files, **config):
    """Audit an image whose only other file stands in for Python."""
    layer = tar({"usr/bin/python3": b"binary", "root": private(), **files})
    report = audit(read_path(project.write("image.tar", docker_archive(layer, **config)), "linux/amd64"))
    return [finding for finding in report.findings if finding.rule == "private-file"]


def check(found, path, text):
    assert [(f.level, f.path, text in f.message) for f in found] == ([("warning", path, True)] if path else []), found


@pytest.mark.parametrize("name", CASES)
def test_one_finding_for_each_cause(project, startup_samples, name):
    files, _, path, text = CASES[name]
    files = {name: with_samples(entry, startup_samples) for name, entry in files.items()}
    check(findings(project, {"bin/sh": startup_samples / "program", **files}, Env=ENV), path, text)


@pytest.mark.full
@pytest.mark.parametrize("name", CASES)
def test_docker_runs_only_the_healthy_image_as_another_user(site, python, startup_samples, tmp_path, name):
    files, command, path, text = CASES[name]
    image = Image.build(site, tmp_path, {k: with_samples(v, startup_samples) for k, v in files.items()}, python)
    config = {"Env": [*ENV, "PYTHONNOUSERSITE="], "Cmd": ["sh", "-c", command]}
    assert image.run(**config).returncode == 0
    assert (image.run(**config, User="4321:4321").returncode == 0) == (path is None)
    check(image.findings(**config), path, text)


def test_roots_home_is_reported_even_if_it_is_readable(project):
    check(findings(project, {"root": None, "root/.local/bin/solve": b"binary"}, Env=ENV), "/root", "enroot can mount")


@pytest.mark.parametrize(("user", "is_named"), [("", False), ("1000", False), ("1001", True)])
def test_the_images_user_is_named_if_it_has_no_access_either(project, user, is_named):
    (found,) = findings(project, {"usr/local/bin/solve": private(b"binary", 1000)}, User=user)
    assert ("like the image's user" in found.message) == is_named


@pytest.mark.parametrize(
    ("variable", "is_found"),
    [("A=1", False), ("PYTHONUSERBASE=/home/app/.local", True), (f"PYTHONPATH=/home/app/{USER_SITE}", True)],
)
def test_packages_in_the_home_of_the_images_user(project, variable, is_found):
    found = findings(project, {f"home/app/{USER_SITE}/solver-1.dist-info/METADATA": METADATA}, Env=[variable])
    check(found, None if is_found else f"/home/app/{USER_SITE}", "Run pip without --user")


def test_roots_home_itself_on_pythonpath(project):
    check(findings(project, {"root/solver.py": b""}, Env=["PYTHONPATH=/root"]), "/root", "is root's home directory")


def test_private_directories_behind_links_are_separate_causes(project):
    files = {f"usr/local/bin/{name}": Link(f"/{name}/tool") for name in "abcd"}
    files |= {path: entry for name in "abcd" for path, entry in ((name, private()), (f"{name}/tool", b"binary"))}
    assert [finding.path for finding in findings(project, files)] == ["/a", "/b", "/c", "/d"]


def test_an_administrators_program_from_an_os_package_is_accepted(project):
    files = {"usr/sbin/admin": private(b"binary"), "usr/sbin/ours": private(b"binary")}
    check(findings(project, files | {"var/lib/dpkg/info/admin.list": b"/usr/sbin/admin\n"}), "/usr/sbin/ours", "700")


@pytest.mark.full
@pytest.mark.parametrize("engine", ["rootless podman", "apptainer"])
def test_an_ordinary_users_build_reports_only_the_private_program(fleet, engine):
    seat = fleet.seat(engine)
    seat.write("solve", "#!/bin/sh\necho solved\n", executable=True)
    seat.image("""
files = { "/usr/local/bin/solve" = "../solve", "/usr/local/bin/private" = "../solve" }
run = ["chmod 700 /usr/local/bin/private"]
entrypoint = ["solve"]
workdir = "/work"
""")
    built = seat.build("--json")
    found = built.json["images"][0]["audit"]["findings"]
    assert [(finding["rule"], finding["path"]) for finding in found] == [("private-file", "/usr/local/bin/private")]
    assert seat.start(built.tag) == "solved\n"
    if engine == "apptainer":  # without setuid, the user owns every file
        assert seat.command("apptainer", "--quiet", "exec", "--unsquash", built.tag, "private").out == "solved\n"
