"""Every public name has a docstring, and the arguments that it lists are the real ones."""

import re
import runpy
from pathlib import Path

import griffe
import pytest

import transformer_lens_bigram as tlb

pytestmark = pytest.mark.one_lens

ROOT = Path(__file__).parent.parent
PAGE = runpy.run_path(str(ROOT / "docs/api_page.py"))
PUBLIC = PAGE["public_objects"](
    griffe.load(tlb.__name__, search_paths=[ROOT], docstring_parser="google")
)


def with_methods(name):
    own = PUBLIC[name]
    return [own, *(PAGE["methods_of"](own, PUBLIC) if own.is_class else ())]


def listed(documented, kind):
    sections = documented.docstring.parsed if documented.docstring else []
    return [item.name.lstrip("*") for s in sections if s.kind.value == kind for item in s.value]


def test_the_page_has_just_the_public_names():
    page = (ROOT / "docs/reference/api.md").read_text("utf-8").splitlines()
    headings = [line.split("`")[1].partition("(")[0] for line in page if line.startswith("### ")]
    assert sorted(headings) == sorted(f"tlb.{name}" for name in tlb.__all__)


@pytest.mark.parametrize("name", tlb.__all__)
def test_it_and_its_methods_have_docstrings(name):
    assert [
        one.path for one in with_methods(name) if not one.docstring and PAGE["is_for_users"](one)
    ] == []


@pytest.mark.parametrize("name", tlb.__all__)
def test_the_documented_arguments_are_those_of_the_signature(name):
    """A docstring with no list must name each argument in its text."""
    for function in (f for f in with_methods(name) if f.is_function and PAGE["is_for_users"](f)):
        real = [p.name for p in function.parameters if p.name not in ("self", "cls")]
        text = function.docstring.value if function.docstring else ""
        documented = listed(function, "parameters") or [p for p in real if f"`{p}`" in text]
        assert documented == real, function.path


@pytest.mark.parametrize("name", [name for name in PUBLIC if PUBLIC[name].is_class])
def test_what_a_class_lists_exists(name):
    cls = PUBLIC[name]
    assigned = re.findall(r"self\.(\w+)", cls.source)  # Griffe misses those set by unpacking
    assert {*listed(cls, "attributes")} <= {*cls.all_members, *assigned}
    assert listed(cls, "parameters") in ([], [p.name for p in cls.parameters][1:])
