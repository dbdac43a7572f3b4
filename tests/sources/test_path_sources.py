"""Tests which files a path source includes, and how the cache stores them."""

import os
import random
import shutil
import subprocess

import pytest

from hpcbuild.sources.trees import walk
from tests.support.fetch import fetch
from tests.support.samples import MAKE, custom_component

SOURCE = '{ path = "../src" }'


@pytest.fixture(autouse=True)
def isolated_git_config(tmp_path, monkeypatch):
    (tmp_path / "gitconfig").write_text("[user]\nname = test\nemail = test@example.invalid\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))


def git(*argv, cwd="."):
    subprocess.run(["git", *argv], cwd=cwd, check=True, capture_output=True)


def write_files(project, *names):
    for name in names:
        project.write(f"src/{name}", name.encode(errors="surrogateescape"))


def included_paths(project, source=SOURCE):
    """Return the paths that the source includes, except for the ignore files themselves."""
    return {str(path) for path in walk(fetch(project, source)) if not path.name.endswith("ignore")}


def test_a_tracked_file_is_never_ignored(project):
    write_files(project, "table.dat", "other.dat", "data/kept", "data/not", "deleted")
    project.write(".gitignore", "*.dat\ndata/\n")
    git("init")
    git("add", "--force", "src/table.dat", "src/data/kept", "src/deleted")
    (project.root / "src/deleted").unlink()
    assert included_paths(project) == {"table.dat", "data", "data/kept"}


def test_all_of_gits_ignore_files_apply(project, tmp_path):
    write_files(project, "kept", "by-parent", "by-info", "by-user", "deep/by-own", "obj/only.o", "build/empty/by-own")
    git("init")
    project.write(".gitignore", "/src/by-parent\n*.o\nbuild/\n")
    project.write("src/deep/.gitignore", "by-own\n")
    project.write(".git/info/exclude", "by-info\n")
    project.write(tmp_path / "config/git/ignore", "by-user\n")
    (project.root / "src/empty/too").mkdir(parents=True)
    assert included_paths(project) == {"kept", "deep", "obj", "empty", "empty/too"}


def test_a_submodule_and_a_nested_repository_have_their_own_rules(project):
    for inner in ("module", "nested"):
        write_files(project, f"{inner}/tracked.dat", f"{inner}/ignored.dat", f"{inner}/new.c")
        project.write(f"src/{inner}/.gitignore", "*.dat\n")
        for argv in (["init"], ["add", "--force", "tracked.dat"], ["commit", "--message=First"]):
            git(*argv, cwd=f"src/{inner}")
    project.write(".gitignore", "*.c\n")
    git("init")
    git("add", "src/module")
    assert included_paths(project) == {
        top + name for top in ("module", "nested") for name in ("", "/tracked.dat", "/new.c")
    }
    shutil.rmtree(project.root / "src/module/.git")
    assert included_paths(project, '{ path = "../src/module" }') == {"new.c"}


def test_a_source_that_its_repository_ignores_is_still_included(project):
    write_files(project, "main.c", "main.o")
    project.write(".gitignore", "src\n")
    project.write("src/.gitignore", "*.o\n")
    git("init")
    assert included_paths(project) == {"main.c"}


def test_ignore_rules_work_in_a_git_hook_and_in_another_users_repository(project, monkeypatch):
    write_files(project, "table.dat", "other.dat")
    project.write(".gitignore", "*.dat\n")
    git("init")
    git("add", "--force", "src/table.dat")
    monkeypatch.setenv("GIT_INDEX_FILE", "elsewhere")
    monkeypatch.setenv("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1")
    assert included_paths(project) == {"table.dat"}


@pytest.mark.parametrize("line", [b"build\\", b"!", b"[z-a]", b"[", b"# J\xfcrgen", b"\xef\xbb\xbf# BOM\r"])
def test_unusual_gitignore_lines_are_accepted(project, line):
    names = {"main.c", "caf\udce9", "new\nline", ":(odd)", ":(odd)/x"}
    write_files(project, "main.o", *names - {":(odd)"})
    project.write("src/.gitignore", line + b"\n*.o\n")
    assert included_paths(project) == names


def test_ignore_rules_are_an_error_if_git_is_not_installed(project, monkeypatch):
    write_files(project, "main.c")
    monkeypatch.setenv("PATH", "/nowhere")
    assert included_paths(project) == {"main.c"}
    project.write("src/.gitignore", "*.o\n")
    assert "Install git" in project.run("render", "app", "--context", "out", code=3).err


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        (b"*\n!Makefile\n!lib/a.c", {"Makefile", "lib", "lib/a.c"}),
        (b"**\n!Makefile\n!**/*.c", {"Makefile", "lib", "lib/a.c"}),
        (b"\xef\xbb\xbf*.env\r\n# J\xfcrgen\r\n./lib/\r\nmakefile", {"Makefile", "doc", "doc/b.env"}),
    ],
)
def test_dockerignore_patterns_exclude_and_reinclude_files(project, rules, expected):
    write_files(project, "Makefile", "lib/a.c", "lib/a.h", "doc/b.env", "prod.env")
    project.write("src/.dockerignore", rules)
    assert included_paths(project) == expected


def test_git_never_overrides_dockerignore(project):
    write_files(project, "prod.env", "tracked.env", "main.c")
    project.write("src/.dockerignore", "prod.env\ntracked.env\n")
    project.write("src/.gitignore", "*.env\n!prod.env\n")
    git("init")
    git("add", "--force", "src/tracked.env")
    assert included_paths(project) == {"main.c"}


def test_an_invalid_dockerignore_pattern_is_rejected(project):
    project.image(custom_component(project, "app", {".dockerignore": "[a\n"}))
    assert "src/app/.dockerignore: Invalid ignore pattern '[a'" in project.rejected("render", "app", "--context", "out")


@pytest.mark.full("workflows")
def test_random_dockerignore_files_select_what_docker_selects(project, docker):
    rng = random.Random(0)
    write_files(project, *(f"{top}{name}" for top in ("", "a/", "a/b/", "b/", "A/a/") for name in ("x.c", "y.h", "ab")))
    parts = ["a", "b", "A", "*", "**", "*.c", "x.*", "?b", "[ab]", "[^a]", ".", "y.h", "a**", "**.h", "x\\.c"]
    for number in range(60):
        patterns = ["/".join(rng.choices(parts, k=rng.randint(1, 3))) for _ in range(rng.randint(1, 5))]
        rules = "\n".join(rng.choice(["", "", "/", "!", "!"]) + pattern + rng.choice(["", "/"]) for pattern in patterns)
        project.write("src/.dockerignore", rules.encode())
        shutil.copytree("src", f"context{number}")
        docker("buildx", "build", f"--output=out{number}", "-f-", f"context{number}", input="FROM scratch\nCOPY . /")
        assert walk(fetch(project, SOURCE)) == walk(project.root / f"out{number}"), rules


def test_a_link_to_outside_the_source_causes_a_warning(project, fake):
    project.image(custom_component(project, "app", MAKE))
    links = {"common": "../common", "absolute": "/etc/hosts", "back": "../app/hello.c", "inside": "hello.c"}
    for name, target in links.items():
        (project.root / "src/app" / name).symlink_to(target)
    for argv in (["render", "app", "--context", "out"], ["build", "app", "--dry-run"], ["build", "app"]):
        stderr = project.run(*argv).err
        assert [name for name in links if f"src/app/{name} is a symbolic link" in stderr] == [*links][:3]


def stored_bytes(cache):
    return sum(
        {status.st_ino: status.st_size for status in map(os.lstat, filter(os.path.isfile, cache.rglob("*")))}.values()
    )


def test_each_file_is_stored_once_and_a_dry_run_stores_none(project, fake, tmp_path):
    project.image(custom_component(project, "app", {**MAKE, "data": "x" * 1_000_000}))
    project.run("build", "app", "--dry-run")
    assert stored_bytes(tmp_path / "cache") < 100_000
    for number in range(4):
        project.write("src/app/hello.c", f"// {number}")
        project.build()
    assert 1_000_000 < stored_bytes(tmp_path / "cache") < 1_500_000
    assert project.run("cache", "--json").json["parts"][0]["bytes"] < 1_100_000
    project.run("cache", "prune", "--older-than=0")
    assert stored_bytes(tmp_path / "cache") == 0


def test_identical_files_in_one_tree_are_not_hard_linked(project):
    project.write("src/a", "same")
    project.write("src/b", "same")
    tree = fetch(project, SOURCE)
    assert not (tree / "a").samefile(tree / "b")


@pytest.mark.parametrize("cache", [".cache/hpcbuild", "."])
def test_a_cache_inside_the_source_is_excluded(project, monkeypatch, cache):
    write_files(project, "main.c")
    monkeypatch.setenv("HPCBUILD_CACHE", str(project.root / "src" / cache))
    assert [included_paths(project) for _ in range(3)] == [{"main.c"}] * 3


def test_an_unchanged_source_is_not_read_but_any_change_is_detected(project, monkeypatch):
    monkeypatch.setattr("hpcbuild.sources.local._CLOCK_RESOLUTION", 0)
    file = project.write("src/main.c", "good")
    tree = fetch(project, SOURCE)
    with monkeypatch.context() as patch:
        patch.delattr("hpcbuild.sources.trees.sha256_of")
        assert fetch(project, SOURCE) == tree
    rewrite_keeping_mtime(file, "next")
    assert (fetch(project, SOURCE) / "main.c").read_text() == "next"


def rewrite_keeping_mtime(file, text):
    """Rewrite a file with text of the same size, and restore its modification time."""
    before = file.stat()
    while file.stat().st_ctime_ns == before.st_ctime_ns:
        file.write_text(text)
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("is_edited", [False, True])
def test_a_corrupt_cached_file_with_unchanged_size_and_mtime_is_repaired(project, is_edited):
    project.write("src/main.c", "good")
    rewrite_keeping_mtime(fetch(project, SOURCE) / "main.c", "g00d")
    write_files(project, *["other"] * is_edited)
    assert (fetch(project, SOURCE) / "main.c").read_text() == "good"


def test_a_dry_run_names_the_files_that_changed(project, fake):
    project.image(custom_component(project, "app", {**MAKE, "gone.h": "", "script": ""}))
    project.build()
    custom_component(project, "app", {"hello.c": "edited", "inc/new.h": ""})
    (project.root / "src/app/gone.h").unlink()
    (project.root / "src/app/script").chmod(0o755)
    stages = {
        stage["name"]: stage for stage in project.run("build", "app", "--dry-run", "--json").json["images"][0]["stages"]
    }
    changed = {"gone.h": "deleted", "hello.c": "modified", "inc/new.h": "added", "script": "modified"}
    assert (stages["app"]["reasons"], stages["app"]["files"]) == (["source changed"], changed)
    assert "app: source changed\n        deleted: gone.h\n" in project.run("build", "app", "--dry-run").out
