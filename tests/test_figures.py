"""What a figure must get right to go into a paper as it is."""

from itertools import combinations, pairwise

import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text
from matplotlib.transforms import Bbox

import transformer_lens_bigram as tlb
from transformer_lens_bigram.report.figures import arc_diagram, probing

pytestmark = pytest.mark.one_lens


def texts(figure):
    return [text.get_text() for text in figure.findobj(Text) if text.get_text()]


def test_curves_fit_their_values_and_name_their_intervals(bert, probes, treebanks):
    (axes,) = (figure := probes.evaluate(bert, treebanks[2]).plot()).axes
    assert figure.get_figwidth() == 3.4 and len(axes.collections) == 3
    assert "95%" in axes.get_ylabel()
    one_seed = pd.DataFrame({"seed": 1, "layer": [0, 1], "las": [0.6, 0.7]})
    for seeds, label in ((one_seed, "LAS"), (pd.concat([one_seed, one_seed.assign(seed=2)]), "±")):
        (axes,) = tlb.LayerScores(seeds, {}, {"model": {"name": "m"}}).plot().axes
        assert axes.get_ylim() == pytest.approx((0.6, 0.7), abs=0.01)
        found = axes.get_ylabel()
        assert label in found and ("seeds" in found) == (label == "±")


def test_a_wild_estimate_flattens_nothing():
    table = pd.DataFrame({"set": [*"abcd"], "expected_layer": [2, 3, -74, None]})
    table = table.assign(low=[1, -50, None, None], high=[3, 90, None, None])
    figure = probing.by_set(table, {"name": "m", "sizes": [12]}, None)
    assert figure.axes[0].get_xlim() == (0, 12)
    assert {"◀ -74.0", "no clear gain"} < {*texts(figure)}


def tree(words):
    labels = ["nmod:poss", "compound:prt", "nsubj:pass", "root", "obl:tmod"]
    table = pd.DataFrame(
        {"id": range(1, 6), "token": words, "head": [3, 3, 4, 0, 4], "label": labels}
    )
    figure = arc_diagram.draw(table, table.assign(layer=1, head=[2, 3, 4, 0, 4]), "", None)
    figure.draw_without_rendering()
    return figure.axes[0]


def test_arcs_point_to_dependents_and_strike_through_no_label():
    axes = tree([*"abcde"])
    centres = [text.get_position()[0] for text in axes.texts[:5]]
    (tips,) = (line.get_xdata() for line in axes.lines if line.get_marker() == "v")
    assert list(tips) == [*centres[:3], centres[4]]
    boxes = [text.get_window_extent() for text in axes.texts[:-1]]
    assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))
    for line in (line for line in axes.lines if line.get_linestyle() != "None"):
        corners = line.get_transform().transform(line.get_xydata())
        for ends in pairwise(corners):
            if not np.isnan(ends).any():
                leg = Bbox([np.min(ends, 0), np.max(ends, 0)])
                assert not any(leg.overlaps(box) for box in boxes)
    assert sum(line.is_dashed() for line in axes.lines) == 1


@pytest.mark.parametrize(("word", "first_is_left"), [("cat", True), ("猫", True), ("قط", False)])
def test_words_run_as_their_script_does(word, first_is_left):
    first, second = (text.get_window_extent().x0 for text in tree([word] * 5).texts[:2])
    assert (first < second) == first_is_left
