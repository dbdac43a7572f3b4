"""The labels that name the repository and the commit of the user's project."""

import json
import os
import shutil
import subprocess

import pytest

from hpcbuild.model.manifest import REVISION_LABEL, SOURCE_LABEL
from hpcbuild.sources.checkout import web_url
from tests.support.samples import MAKE, custom_component
from tests.support.workspace import CHECKOUT

REMOTE, URL = "git@example.com:team/solver.git", "https://example.com/team/solver"


def git(*argv):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "protocol.file.allow=always"]
    return subprocess.check_output(["git", *identity, *map(str, argv)], text=True, stderr=subprocess.PIPE).strip()


def commit():
    git("add", "--all")
    git("commit", "--allow-empty", "--message=A change")
    return git("rev-parse", "HEAD")


@pytest.fixture
def repository(project):
    project.image(custom_component(project, "hello", MAKE, checks='[{ run = "true" }]'))
    git("init")
    git("remote", "add", "origin", REMOTE)
    return project


def built_labels(project, fake, *flags, image="app"):
    project.build(*flags, image=image)
    return tuple(map(fake.requests[-1].labels.get, (SOURCE_LABEL, REVISION_LABEL)))


@pytest.mark.parametrize(
    ("remote", "url"),
    [
        (REMOTE, URL),
        ("ssh://git@example.com:2222/team/solver.git/", URL),
        ("git://example.com/team/solver", URL),
        ("https://gitlab-ci-token:p@ss@example.com/team/solver.git?token=1#x", URL),
        ("http://token@server:8080/group/team/solver.git", "http://server:8080/group/team/solver"),
        ("work:team/solver.git", ""),
        ("/home/me/solver.git", ""),
        ("../a.b:c", ""),
        ("file:///home/me/solver", ""),
        ("https://me:pass/word@example.com/team/solver", ""),
        ("https://example.com/{{ x }}", ""),
        ("ext::ssh -i key example.com %S solver", ""),
    ],
)
def test_a_remote_becomes_a_link_without_credentials(remote, url):
    assert web_url(remote) == url


def test_the_labels_follow_the_repository(repository, fake):
    assert built_labels(repository, fake) == (URL, "")
    head = commit()
    assert built_labels(repository, fake) == (URL, head)
    git("remote", "rename", "origin", "upstream")
    git("remote", "set-url", "upstream", f"{URL}2")
    assert built_labels(repository, fake) == (f"{URL}2", head)
    git("remote", "remove", "upstream")
    assert built_labels(repository, fake) == ("", head)
    shutil.rmtree(".git")
    assert built_labels(repository, fake) == ("", "")


@pytest.mark.parametrize(
    ("path", "is_input"),
    [("README", False), ("out/app.sif", False), ("src/hello/new.c", True), ("src/hello/hello.c", True)],
)
def test_only_a_changed_input_makes_the_revision_dirty(repository, fake, path, is_input):
    head = commit()
    repository.write(path, "changed")
    assert built_labels(repository, fake)[1] == head + "-dirty" * is_input


def test_the_revision_is_clean_again_after_a_comment_is_reverted(repository, fake):
    head = commit()
    with (repository.root / "images/app.toml").open("a") as file:
        file.write("\n# changes no stage\n")
    repository.build()
    assert (built_labels(repository, fake)[1], len(fake.requests)) == (f"{head}-dirty", 1)
    git("checkout", ".")
    assert built_labels(repository, fake)[1] == head


def test_an_image_file_that_is_not_committed_is_dirty(repository, fake):
    head = commit()
    repository.write("new/other.toml", 'base = "debian:12"')
    assert built_labels(repository, fake, image="new/other.toml")[1] == f"{head}-dirty"


def test_every_checkout_of_a_commit_has_the_same_labels(repository, fake, monkeypatch, tmp_path):
    commit(), commit()
    repository.build()
    expected = fake.requests[-1].labels
    git("worktree", "add", "--detach", tmp_path / "worktree")
    git("clone", "--depth=1", repository.root.as_uri(), tmp_path / "ci")
    git("-C", tmp_path / "ci", "checkout", "--detach")
    git("-C", tmp_path / "ci", "remote", "set-url", "origin", "https://ci:token@example.com/team/solver.git")
    for name in ("worktree", "ci"):
        monkeypatch.chdir(tmp_path / name)
        repository.build("--no-cache")
        assert fake.requests[-1].labels == expected


def test_a_label_of_the_user_wins(repository, fake):
    head = commit()
    assert built_labels(repository, fake, f"--set=labels.'{SOURCE_LABEL}'=mine") == (None, head)
    assert f'{SOURCE_LABEL}="mine"' in fake.requests[-1].text
    repository.write(
        "plain.py", f"Stage0 += baseimage(image='debian:12')\nStage0 += label(metadata={{'{REVISION_LABEL}': '1'}})"
    )
    assert built_labels(repository, fake, image="plain.py") == (URL, None)


def test_a_shipped_image_takes_only_the_repository_of_a_project(repository, fake, monkeypatch):
    shipped = repository.write("venv/shipped/images/stock.toml", 'base = "debian:12"').parents[1]
    for module in ("config.project", "workflows.builder.labels"):
        monkeypatch.setattr(f"hpcbuild.{module}.SHIPPED", shipped)
    shutil.copytree(CHECKOUT / "recipes", shipped / "recipes")
    commit()
    assert built_labels(repository, fake, image="stock") == ("", "")
    repository.write("hpcbuild.toml", "")
    head = commit()
    assert built_labels(repository, fake, image="stock") == (URL, head)


def test_a_repository_that_git_distrusts_gives_a_warning(repository, fake, monkeypatch):
    commit()
    monkeypatch.setenv("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    assert "safe.directory" in repository.build().err
    assert fake.requests[-1].labels[REVISION_LABEL] == fake.requests[-1].labels[SOURCE_LABEL] == ""


def test_a_machine_without_git_builds_without_the_labels(repository, fake, monkeypatch):
    repository.image("")  # a path source needs git for its ignore rules
    commit()
    which = shutil.which
    monkeypatch.setattr(shutil, "which", lambda name: None if name == "git" else which(name))
    assert built_labels(repository, fake) == ("", "")


def test_an_unchanged_build_runs_git_once(repository, fake):
    repository.image("")  # a path source runs git for its ignore rules
    commit()
    repository.build()
    commands = [line for line in repository.build("--verbose").err.splitlines() if " git " in line]
    assert (len(fake.requests), len(commands)) == (1, 1)


def test_a_new_commit_reuses_the_pushed_image(repository, fake):
    commit()
    first = repository.run("build", "app", "--push", "--tag=example.com/app:1", "--json").json
    commit()
    second = repository.run("build", "app", "--push", "--tag=example.com/app:2", "--json").json
    assert len(fake.requests) == 1
    assert first["images"][0]["plan_hash"] == second["images"][0]["plan_hash"]


def test_a_new_commit_changes_only_the_labels_of_a_real_image(repository, docker):
    def build():
        outcome = repository.build()
        return outcome.err, json.loads(docker("inspect", outcome.tag))[0]

    commit()
    _, first = build()
    head = commit()
    log, second = build()
    assert second["RootFS"] == first["RootFS"]
    assert second["Config"]["Labels"] == first["Config"]["Labels"] | {SOURCE_LABEL: URL, REVISION_LABEL: head}
    assert "using the cached audit and check results" in log
    assert "using the cached" not in repository.build("--set=labels.a=b").err
