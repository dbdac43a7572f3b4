"""The names and the type checks of hpcbuild.recipe."""

from operator import attrgetter

import pytest

from hpcbuild import recipe
from hpcbuild.recipe import Check, Packages, Recipe, Wheels


@pytest.mark.parametrize(
    ("alias", "name"),
    [
        ("BadInput", "ConfigError"),
        ("Choice", "Spec"),
        ("USUAL_PATHS", "DEFAULT_PATHS"),
        ("Build.folder_of", "Build.directory_of"),
    ],
)
def test_an_alias_is_the_same_object_as_its_standard_name(alias, name):
    assert attrgetter(alias)(recipe) is attrgetter(name)(recipe)


def test_inline_beside_is_the_same_method_as_from_files():
    # Each access to a class method creates a new bound method, so compare the functions.
    assert recipe.Inline.beside.__func__ is recipe.Inline.from_files.__func__


@pytest.mark.parametrize("names", [["a"], ("a",)])
def test_lists_and_tuples_are_accepted_without_conversion(names):
    assert Wheels(names).requirements is names
    assert Packages(run=names).run is names


@pytest.mark.parametrize("names", ["a", {"a"}, [1]])
def test_anything_but_a_list_of_strings_is_rejected_with_the_field_name(names):
    with pytest.raises(TypeError, match="run must be a list of str, not "):
        Packages(run=names)


def test_a_bool_is_accepted_as_an_int_and_dict_keys_are_not_checked():
    assert Check("a", "true", timeout=True).timeout is True
    assert Recipe(summary="", version="1", sources={}, build=list, version_for_cuda={13: "2"}).version_for_cuda[13]
