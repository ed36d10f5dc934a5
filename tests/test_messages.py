"""Every refusal in the source is short."""

import ast
import re
from pathlib import Path

import pytest

import transformer_lens_bigram as tlb

pytestmark = pytest.mark.one_lens


def written(node):
    """A message's own words, with a letter for each value that is put into it."""
    if isinstance(node, ast.JoinedStr):
        return "".join(map(written, node.values))
    return node.value if isinstance(node, ast.Constant) else "X"


def test_no_refusal_has_over_two_sentences():
    messages = [
        written(node.args[0])
        for file in Path(tlb.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(file.read_text("utf-8")))
        if isinstance(node, ast.Call)
        and getattr(node.func, "id", "").endswith("Error")
        and node.args
    ]
    assert len(messages) > 200
    assert [text for text in messages if len(re.split(r"(?<=[^.])[.?] (?=\S)", text)) > 2] == []
