"""What keeps the package easy to find one's way in. import-linter checks the layers."""

from pathlib import Path

import grimp
import pytest

import transformer_lens_bigram as tlb

pytestmark = pytest.mark.one_lens


def test_no_two_files_import_each_other():
    graph = grimp.build_graph(tlb.__name__, cache_dir=None)
    edges = {(a, b) for a in graph.modules for b in graph.find_modules_directly_imported_by(a)}
    assert len(edges) > 100
    assert [(a, b) for a, b in edges if (b, a) in edges] == []


def test_no_folder_is_a_heap():
    folders = [marker.parent for marker in Path(tlb.__file__).parent.rglob("__init__.py")]
    assert [folder for folder in folders if len(list(folder.glob("[!_]*.py"))) > 15] == []
