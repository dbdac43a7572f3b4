"""Each source kind is one module and one table entry, and no other code depends on its class."""

import ast
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from hpcbuild.config.image_file import SOURCE_KINDS
from hpcbuild.model.sources import Source
from hpcbuild.sources.kinds import load_handler_class
from tests.support.workspace import CHECKOUT

PACKAGE = CHECKOUT / "hpcbuild"
KINDS = PACKAGE / "sources/kinds"
NEW_KIND = Path(__file__).parent / "new_kind"
NEW_TABLE_ENTRY = '"crate": {"crate": v.Name, "registry": v.HttpUrl, "sha256": v.Sha256},'
SOURCE_CLASSES = {load_handler_class(kind).source_class for kind in SOURCE_KINDS}


def names_in(*nodes):
    descendants = (descendant for node in nodes for descendant in ast.walk(node))
    return {getattr(node, "id", None) or getattr(node, "attr", "") for node in descendants}


def is_source_class_test(node):
    class_names = {source_class.__name__ for source_class in SOURCE_CLASSES}
    match node:
        case ast.Call(func=ast.Name("isinstance" | "issubclass"), args=[_, classes]) | ast.MatchClass(cls=classes):
            return bool(names_in(classes) & class_names)
        case ast.Call(func=ast.Name("type"), args=[value]) | ast.Attribute(value=value, attr="__class__"):
            return any("source" in name for name in names_in(value))
        case ast.Compare():
            return bool(names_in(node) & class_names and names_in(node) & {"type", "__class__"})
    return False


def lines_with_class_tests(code):
    return sorted({node.lineno for node in ast.walk(ast.parse(code)) if is_source_class_test(node)})


def test_only_the_kinds_package_tests_the_class_of_a_source():
    files = [path for path in PACKAGE.rglob("*.py") if not path.is_relative_to(KINDS)]
    assert files
    assert [f"{path}:{line}" for path in files for line in lines_with_class_tests(path.read_text())] == []


@pytest.mark.parametrize(
    "code",
    [
        "isinstance(x, Url | Pypi)",
        "isinstance(x, (str, sources.Git))",
        "match x:\n    case Conda(): pass",
        "type(x) is Local",
        "type(stage.source) is type(x)",
        "source.__class__.__name__",
    ],
)
def test_the_scan_detects_each_form_of_class_test(code):
    assert lines_with_class_tests(code)


def test_the_table_lists_every_module_and_every_source_class():
    assert {path.stem for path in KINDS.glob("[a-z]*.py")} == SOURCE_KINDS.keys()
    assert {cls for cls in Source.__subclasses__() if cls.__module__.startswith("hpcbuild.")} == SOURCE_CLASSES


def test_kinds_that_share_a_key_agree_on_its_type():
    types = {}
    for keys in SOURCE_KINDS.values():
        for key, definition in keys.items():
            assert types.setdefault(key, definition) == definition, key


def test_loading_the_handlers_imports_no_slow_library():
    code = "import sys; from hpcbuild.sources import kinds; kinds.handler_for(None); print(*sys.modules)"
    result = subprocess.run([sys.executable, "-c", code], cwd=CHECKOUT, capture_output=True, text=True, check=True)
    slow = {"e2b_dockerfile_utils", "httpx2", "packaging.utils", "rattler", "ssl", "unearth"}
    assert not slow & {*result.stdout.split()}


def test_a_new_kind_needs_one_file_and_one_table_entry(tmp_path):
    package = shutil.copytree(PACKAGE, tmp_path / "hpcbuild")
    for directory in ("images", "recipes"):
        (tmp_path / directory).symlink_to(CHECKOUT / directory)

    shutil.copy(NEW_KIND / "crate.py", package / "sources/kinds")
    table_file, first_entry = package / "config/image_file.py", '    "url": {'
    table_file.write_text(table_file.read_text().replace(first_entry, f"    {NEW_TABLE_ENTRY}\n{first_entry}", 1))

    options = ["-q", "-p", "no:cacheprovider", "-o", "pythonpath=", f"--basetemp={tmp_path / 'runs'}"]
    result = subprocess.run(
        [sys.executable, "-m", "pytest", *options, NEW_KIND / "scenario.py"],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": f"{tmp_path}{os.pathsep}{CHECKOUT}"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
