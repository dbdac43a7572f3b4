"""pip's requirements files, and the keys `pip` and `pip-indexes`."""

import subprocess
import sys

import pytest
from pydantic import TypeAdapter, ValidationError

from hpcbuild.config.project import Project
from hpcbuild.config.requirements.urls import pypi_url
from hpcbuild.config.values import PipRequirements
from hpcbuild.model.requirements import Requirements
from hpcbuild.plan.planner import create_plan
from hpcbuild.util.errors import ConfigError
from tests.support.python_index import wheel
from tests.support.requirements import SAVED_AS, built_with_pip, components_of, error_of, pyproject, read
from tests.support.servers import sha256, tarball

A, B, COMMIT = sha256(b"a"), sha256(b"b"), sha256(b"c")[:40]
SITE = "https://example.com"
FILE = f"""\
# Training
-i {SITE}/main/
--extra-index-url={SITE}/extra
-f {SITE}/links/
--pre
--trusted-host example.com
--only-binary :all:
--no-binary mpi4py,Py_Yaml
-r sub/base.txt
-c sub/constraints.txt

tqdm==4.66.5 \\
    --hash=sha256:{B} \\
    --hash=sha256:{A}
    # via -r requirements.in
ray[tune,default] >=2, <3  # comment
pywin32 ; sys_platform == 'win32'
"""


@pytest.fixture
def included(project):
    project.write("sub/base.txt", "numpy\n-r ../sub/more.txt\n")
    project.write("sub/more.txt", "six\n")
    project.write("sub/constraints.txt", "numpy<3\n")


def test_an_existing_requirements_file_is_used(project, included):
    project.write("requirements.txt", FILE)
    _, requirements = read(project, "requirements.txt", text=f'pip = ["W_and.B"]\npip-indexes = "{SITE}/own"')
    assert requirements == Requirements(
        packages=(
            "numpy",
            'pywin32; sys_platform == "win32"',
            "ray[default,tune]<3,>=2",
            "six",
            "tqdm==4.66.5",
            "w-and-b",
        ),
        constraints=("numpy<3",),
        hashes={"tqdm": tuple(sorted([A, B]))},
        index=f"{SITE}/main",
        extra_indexes=(f"{SITE}/own", f"{SITE}/extra"),
        find_links=(f"{SITE}/links/",),
        options=(
            "--allow-insecure-host=example.com",
            "--no-binary=mpi4py",
            "--no-binary=py-yaml",
            "--only-binary=:all:",
            "--prerelease=allow",
        ),
    )
    assert requirements.warnings == ()


@pytest.mark.parametrize(
    "save",
    [
        *SAVED_AS.values(),
        lambda text: text.replace("tqdm", "TQDM").replace("tune,default", "Default, TUNE").encode(),
        lambda text: f"# coding: latin-1\n# é\n{text}".encode("latin-1"),
        lambda text: text.replace("    ", "\t").encode(),
        lambda text: ("pywin32;sys_platform=='win32'\n" + text[: text.index("pywin32")]).encode(),
    ],
    ids=[*SAVED_AS, "letter case", "declared encoding", "tabs", "order"],
)
def test_equivalent_files_give_equal_requirements(project, included, save):
    project.write("requirements.txt", FILE)
    project.write("REQS.IN", save(FILE))
    assert read(project, "REQS.IN")[1] == read(project, "requirements.txt")[1]


@pytest.mark.parametrize(
    ("item", "remedy"),
    [
        ("-r ../requirements.txt", 'requirements = ["../requirements.txt"]'),
        ("../requirements.txt", 'requirements = ["../requirements.txt"]'),
        ("requirements.txt", 'requirements = ["requirements.txt"]'),
        (f"--extra-index-url {SITE}", "pip-indexes = "),
        ("../app", "`requirements`"),
        ("-e .", "`requirements`"),
        (f"git+{SITE}/a.git", "`requirements`"),
        (f"torch==2.9.1 --hash=sha256:{A}", "`requirements`"),
    ],
)
def test_a_line_of_a_file_in_the_pip_key_names_the_right_key(project, item, remedy):
    project.image(f'pip = ["{item}"]')
    assert remedy in project.rejected("render", "app")


def test_a_file_name_as_the_pip_key_names_the_right_key():
    with pytest.raises(ValidationError, match=r'use requirements = \["../requirements.txt"\]'):
        TypeAdapter(PipRequirements).validate_python("../requirements.txt")


@pytest.mark.parametrize(
    ("line", "extras"),
    [
        ("./pkg", ()),
        ("pkg/", ()),
        ("-e pkg", ()),
        ("--editable=./pkg[Fast,b]", ("b", "fast")),
        ('-e "./pkg[b]"', ("b",)),
        ("-e ./pkg ; sys_platform == 'linux'", ()),
        ("./pkg[b]; python_version > '3.8'", ("b",)),
        ("my-ops[b] @ file:pkg", ("b",)),
        ("my-ops @ ./pkg", ()),
        ("my-ops @ file://ROOT/pkg", ()),
        ("-e file:///${PROJECT_ROOT}/pkg#egg=my_ops", ()),
        ("file:../project/pkg[b]", ("b",)),
    ],
)
def test_a_local_directory_becomes_a_component(project, line, extras):
    project.write("pkg/pyproject.toml", pyproject("My_Ops"))
    project.write("requirements.txt", "-r sub/local.txt")
    project.write("sub/local.txt", line.replace("ROOT/", f"{project.root}/"))
    image, requirements = read(project, "requirements.txt")
    assert components_of(image) == {"pip-my-ops": built_with_pip(path=project.root / "pkg")}
    assert requirements == Requirements(extras={"pip-my-ops": extras} if extras else {})


@pytest.mark.parametrize(
    "files",
    [
        {"setup.py": "setup(\n  ext_modules=[Extension(name='_C')],\n  name='ops',\n)"},
        {"setup.py": "setup()", "setup.cfg": "[metadata]\nversion = 1\nname = ops\n"},
        {"pyproject.toml": "[tool.poetry]\nname = 'ops'"},
    ],
)
def test_a_component_is_named_after_its_project_and_not_its_checkout(project, files):
    for name, text in {**files, "requirements.txt": "-e ."}.items():
        project.write(name, text)
    assert components_of(read(project, "requirements.txt")[0]) == {"pip-ops": built_with_pip(path=project.root)}


@pytest.mark.parametrize(
    ("line", "name", "table"),
    [
        (f"git+{SITE}/t/Repo.git", "repo", {"git": f"{SITE}/t/Repo.git", "ref": "HEAD"}),
        (f"a @ git+{SITE}/r@feature/x", "a", {"git": f"{SITE}/r", "ref": "feature/x"}),
        (f"-e git+{SITE}/r@{COMMIT}#egg=a_b", "a-b", {"git": f"{SITE}/r", "commit": COMMIT}),
        (f"git+{SITE}:8443/r@v1", "r", {"git": f"{SITE}:8443/r", "ref": "v1"}),
        (f"-e 'a @ git+{SITE}/r@v1'", "a", {"git": f"{SITE}/r", "ref": "v1"}),
        ("git+ssh://git@example.com/r.git", "r", {"git": "ssh://git@example.com/r.git", "ref": "HEAD"}),
        ("git+file:///r@v1#egg=a&subdirectory=p/q/", "a", {"git": "file:///r", "ref": "v1", "subdir": "p/q"}),
        (f"{SITE}/my_lib-1.0.tar.gz#sha256={A}", "my-lib", {"url": f"{SITE}/my_lib-1.0.tar.gz", "sha256": A}),
        (
            f"a @ {SITE}/v.zip#subdirectory=p --hash=sha256:{A}",
            "a",
            {"url": f"{SITE}/v.zip", "sha256": A, "subdir": "p"},
        ),
    ],
)
def test_a_repository_or_an_archive_becomes_a_component(project, line, name, table):
    project.write("requirements.txt", line)
    image, requirements = read(project, "requirements.txt")
    assert components_of(image) == {f"pip-{name}": built_with_pip(**table)}
    assert requirements == Requirements()
    assert f"pip-{name}" in create_plan(Project.find(project.root), image).components


def test_local_files_become_components_and_a_remote_wheel_stays_a_package(project):
    name, content = wheel("one", "1")
    files = [project.write(name, content), project.write("two-2.tar.gz", tarball({"setup.py": ""}))]
    url = f"{SITE}/three-3%2Bcu1-py3-none-any.whl"
    project.write("requirements.txt", f"{name} --hash=sha256:{sha256(content)}\ntwo-2.tar.gz\n{url}#sha256={A}")
    image, requirements = read(project, "requirements.txt")
    assert components_of(image) == {"pip-one": built_with_pip(path=files[0]), "pip-two": built_with_pip(path=files[1])}
    assert requirements == Requirements(packages=(f"three @ {url}",), hashes={"three": (A,)})
    project.write(name, b"changed")
    assert "requirements.txt:1: " in (error := error_of(project, "requirements.txt"))
    assert "has another sha256" in error


def test_a_url_in_the_pip_key_becomes_a_component(project):
    project.write("pkg/setup.py", "")
    image, requirements = read(project, text=f'pip = ["a[x] @ git+{SITE}/r@v1", "b @ file:../pkg", "c"]')
    assert components_of(image) == {
        "pip-a": built_with_pip(git=f"{SITE}/r", ref="v1"),
        "pip-b": built_with_pip(path=project.root / "pkg"),
    }
    assert requirements == Requirements(packages=("c",), extras={"pip-a": ("x",)})
    assert image.location("components", "pip-a").startswith("images/app.toml:3: ")


def test_a_marker_decides_whether_a_component_is_added(project):
    project.write("r.txt", f"./gone; sys_platform == 'darwin'\na @ git+{SITE}/r ; python_full_version >= '3.12'")
    assert components_of(read(project, "r.txt")[0]) == {}


def test_hashes_for_another_platform_are_dropped(project):
    project.write("r.txt", f"a==1; os_name == 'nt' --hash=sha256:{A}\nb==1; python_version < '3.9' --hash=sha256:{B}")
    assert read(project, "r.txt")[1].hashes == {"b": (B,)}


def test_the_images_own_component_is_used_for_the_same_directory(project):
    project.write("ops/pyproject.toml", pyproject("ops"))
    project.write("r.txt", "-e ./ops[fast]")
    own = 'components.fused = { source.path = "..", subdir = "ops", build = "pip" }'
    image, requirements = read(project, "r.txt", text=own)
    assert [*image.table.components] == ["fused"]
    assert requirements.extras == {"fused": ("fast",)}


def test_the_image_file_can_change_or_remove_a_generated_component(project):
    project.write("r.txt", f"a @ git+{SITE}/a@v1\nb[x] @ git+{SITE}/b@v1")
    image, requirements = read(project, "r.txt", text='components = { pip-a.args = ["-v"], pip-b = false }')
    assert components_of(image) == {
        "pip-a": {**built_with_pip(git=f"{SITE}/a", ref="v1"), "args": ["-v"]},
        "pip-b": None,
    }
    assert requirements.extras == {}
    assert [*create_plan(Project.find(project.root), image).components] == ["pip", "pip-a"]


def test_an_error_in_a_generated_component_has_the_line_of_its_requirement(project):
    project.write("r.txt", f"six\na @ git+{SITE}/a@v1")
    image, _ = read(project, "r.txt")
    with pytest.raises(ConfigError, match=r"^r\.txt:2: components\.pip-a"), image.at("components", "pip-a", "source"):
        raise ConfigError("failed")
    assert image.location("components", "cuda").startswith("images/app.toml")
    assert image.location("sm").startswith("images/app.toml")


def test_archives_with_the_same_file_name_get_a_component_each_in_any_order(project):
    lines = [f"{SITE}/{name}/archive/main.zip\n" for name in "ab"]
    project.write("r.txt", "".join(lines))
    project.write("reversed.txt", "".join(reversed(lines)))
    components = components_of(read(project, "r.txt")[0])
    assert components.keys() == {"pip-main", "pip-main-2"}
    assert components == components_of(read(project, "reversed.txt")[0])


def test_a_constraint_can_give_the_source_of_a_requirement(project):
    project.write("c.txt", f"a @ git+{SITE}/a@v1\nb @ git+{SITE}/b@v1")
    project.write("r.txt", "-c c.txt\na[x]")
    image, requirements = read(project, "r.txt")
    assert (components_of(image).keys(), requirements.extras) == ({"pip-a"}, {"pip-a": ("x",)})
    assert requirements.warnings == ("c.txt:2: this constraint has no effect unless b is a requirement too",)


def test_the_last_format_option_for_a_package_wins(project):
    project.write("r.txt", "--no-binary a,b\n--only-binary a\n--no-binary :none:\n--no-binary c\n--no-index")
    assert read(project, "r.txt")[1].options == ("--no-binary=c", "--no-index", "--only-binary=a")


def test_pypi_stays_the_hosts_index(project):
    project.write("r.txt", f"-i {pypi_url()}\n--extra-index-url {pypi_url()}")
    assert read(project, "r.txt")[1] == Requirements()
    project.write("r.txt", f"-i {SITE}\n--extra-index-url {pypi_url()}")
    assert read(project, "r.txt")[1] == Requirements(index=SITE, extra_indexes=(pypi_url().rstrip("/"),))


def test_variables_are_expanded_and_credentials_are_dropped_with_a_warning(project, monkeypatch):
    monkeypatch.setenv("TQDM_VERSION", "4.1")
    monkeypatch.setenv("INDEX", "https://me:hunter2@example.com/b")
    monkeypatch.setenv("TOKEN", "hunter2")
    lines = [
        "-i https://me:hunter2/x@example.com/a",
        "--extra-index-url ${INDEX}",
        "git+https://${TOKEN}@example.com/r@v1",
    ]
    project.write("r.txt", "\n".join([*lines, "tqdm==${TQDM_VERSION}"]))
    image, requirements = read(project, "r.txt")
    assert requirements == Requirements(packages=("tqdm==4.1",), index=f"{SITE}/a", extra_indexes=(f"{SITE}/b",))
    assert components_of(image) == {"pip-r": built_with_pip(git=f"{SITE}/r", ref="v1")}
    assert [warning[:8] for warning in requirements.warnings if "netrc" in warning] == [
        f"r.txt:{n}:" for n in (1, 2, 3)
    ]
    assert "hunter2" not in str(requirements.warnings)


@pytest.mark.parametrize("key", ['pip-indexes = ["URL"]', 'pip = ["--extra-index-url URL"]'])
def test_the_error_for_a_password_in_the_image_file_does_not_repeat_it(project, key):
    project.image(key.replace("URL", "https://me:hunter2@example.com/a"))
    assert "hunter2" not in project.rejected("render", "app")


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("-r r.txt", "circular dependency between requirements files: r.txt -> r.txt"),
        ("-r gone.txt", "gone.txt does not exist"),
        (f"-r {SITE}/r.txt", "Download the file"),
        ("-f ./wheels", "serve the directory over HTTP"),
        ("-i file:///wheels", "serve the directory over HTTP"),
        (f"hg+{SITE}/r#egg=a", "hg+https URLs are not supported"),
        (f"-e svn+{SITE}/r#egg=a", "svn+https URLs are not supported"),
        ("a --config-settings=x=y", "put the option in its `args`"),
        ("a --global-option=--cuda_ext", "put the option in its `args`"),
        ("--upgrade", "no such option: --upgrade"),
        ("a=1", "Use =="),
        ("numpy=1.26.4=py311_0", "conda env export"),
        ("pip install a", "is not a requirement"),
        ("a; python_version >", "is not a requirement"),
        ("-e", "requires 1 argument"),
        ("-r 'open", "is not a requirement"),
        ("./gone", "gone does not exist"),
        ("~no-such-user/a", "does not exist"),
        ("a @ file:///croot/a_1/work", "pip list --format=freeze"),
        ("./images", "has no pyproject.toml or setup.py"),
        (f"{SITE}/r", "start the URL with git+"),
        (f"{SITE}/r.whl", "is not the name of a wheel"),
        (f"git+{SITE}/r#subdirectory=../x", "is not a directory inside the source"),
        (f"a @ git+{SITE}/a@v1\na @ git+{SITE}/a@v2", "a has another source at r.txt:2"),
        (f"--hash=sha256:{A}", "backslash"),
        ("a==1 --hash=sha256:12", "64 hexadecimal digits"),
        ("a==1 --hash=sha512:12", "only sha256"),
        ("a==${UNSET_VERSION}", "UNSET_VERSION is not set"),
        (f"-i {SITE}/${{INDEX_TOKEN}}/simple", "--secret id=pip.conf"),
        ("-i https://example.com:port", "port of this URL is invalid"),
        ("a\0b\0/\0", "Save the file as UTF-8"),
        ("a b @ https://me:hunter2/x@example.com", "is not a requirement"),
    ],
)
def test_an_unusable_line_is_reported_with_its_location_and_a_remedy(project, monkeypatch, line, expected):
    monkeypatch.setenv("INDEX_TOKEN", "hunter2")
    project.write("r.txt", f"six\n{line}\n")
    error = error_of(project, "r.txt")
    assert error.startswith(f"r.txt:{2 + line.count(chr(10))}: ")
    assert expected in error
    assert "hunter2" not in error


def test_errors_are_reported_together_and_a_file_can_be_included_twice(project):
    project.write("a.txt", "-r common.txt\n-r b.txt\n!")
    project.write("b.txt", "-r common.txt\n-r a.txt")
    project.write("common.txt", "six")
    assert [line[:8] for line in error_of(project, "a.txt").splitlines()] == ["a.txt:3:", "b.txt:2:"]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("gone.txt", "does not exist"),
        ("images", "is a directory"),
        ("Pipfile", "pipenv"),
        ("poetry.lock", "poetry export"),
    ],
)
def test_an_unusable_file_is_reported_at_the_key(project, name, expected):
    project.write("Pipfile", "")
    project.write("poetry.lock", "")
    error = error_of(project, name)
    assert error.startswith("images/app.toml:2: requirements: ")
    assert expected in error


def test_the_pip_key_alone_imports_no_reader_library(project):
    project.image('pip = ["six"]\ncomponents.tool.source.conda = "ruamel.yaml"')
    script = """if True:
        import sys, pathlib
        from hpcbuild.config import extends, project, requirements
        image = extends.load_image(project.Project.find(pathlib.Path.cwd()), "app")
        assert requirements.read_requirements(image, {})[1].packages == ("six",)
        print(*sys.modules)
    """
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"pip_requirements_parser", "uv", "rattler", "yaml", "unearth", "packaging.pylock"} & {*modules}
