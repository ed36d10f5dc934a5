"""Accuracy on minimal pairs, the layers of right and wrong items, and their pictures."""

import dataclasses
import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import procrustes
from scipy.spatial.distance import pdist, squareform
from scipy.stats import permutation_test

import transformer_lens_bigram as tlb
from tests import tree_oracle
from transformer_lens_bigram.cli.main import main
from transformer_lens_bigram.probing.analysis.layouts import classical_scaling, laid_out
from transformer_lens_bigram.probing.behaviour.permutation import p_value

pytestmark = pytest.mark.one_lens


@pytest.fixture(scope="module")
def pairs(treebanks):
    return [
        tlb.MinimalPair(
            tree.text, tree.text.replace("a", "o", 1) + "." * (n % 2), "ab"[n % 2], tree
        )
        for n, tree in enumerate(treebanks[0])
    ]


@pytest.fixture(scope="module")
def result(bert, pairs, probes):
    return tlb.evaluate_agreement(bert, pairs, probes=probes)


def test_accuracy_and_a_tie_is_wrong(bert):
    texts = ["the cat", "the cat York high New cat"]
    short, long = tlb.score_sentences(bert, texts)
    assert short > long
    pairs = [texts, texts, texts[::-1], ("the cat", "the  cat")]
    (row,) = tlb.evaluate_agreement(bert, pairs).to_dataframe().itertuples()
    assert (row.pairs, row.right, row.ties, row.accuracy) == (4, 2, 1, 0.5)
    assert (row.low, row.high) == pytest.approx((0.150, 0.850), abs=1e-3)


def test_each_outcome_is_probed_as_a_test_set_of_its_own(bert, probes, pairs, result):
    table, means = result.expected_layers(clamp=True), {}
    for outcome, wanted in (("right", True), ("wrong", False)):
        trees = [p.tree for p, ok in zip(pairs, result.items["right"], strict=True) if ok == wanted]
        apart = probes.evaluate(bert, trees).expected_layers(clamp=True).query("group == 'all'")
        means[outcome] = apart.set_index("structure")["expected_layer"].sort_index()
        ours = table[table["items"] == outcome].set_index("structure")["expected_layer"]
        pd.testing.assert_series_equal(ours.sort_index(), means[outcome])
    found = result.differences(clamp=True).set_index("structure")["difference"].sort_index()
    assert found.notna().any()
    np.testing.assert_allclose(found, means["wrong"] - means["right"])


def curves(arrivals):
    """Items whose one arc is found from a given layer on."""
    return (np.arange(8) >= np.array(arrivals)[:, None, None]).astype(float)


def test_the_permutation_test_agrees_with_scipy():
    def statistic(*sides):
        first, second = (tree_oracle.expected_layer(curves(side).sum(0)[0]) for side in sides)
        return first - second

    wrong, right = [3, 5, 6, 7], [1, 2, 2, 3, 4, 4, 5, 6]
    exact = permutation_test((wrong, right), statistic, n_resamples=np.inf).pvalue
    ours = p_value(curves(wrong + right), np.arange(12) < 4, np.zeros(12), "literal", 0)
    assert ours == pytest.approx(exact, abs=0.015)


def test_an_effect_of_the_condition_alone_vanishes_within_conditions():
    conditions, wrong = np.arange(60) // 30, np.arange(60) >= 48
    found = curves(2 + 4 * conditions)
    assert p_value(found, wrong, np.zeros(60), "literal", 0) < 0.001
    assert p_value(found, wrong, conditions, "literal", 0) == 1


@pytest.mark.parametrize("right", [True, False])
def test_one_outcome_alone_is_a_result(result, right, tmp_path):
    uniform = dataclasses.replace(result, items=result.items.assign(right=right))
    assert set(uniform.expected_layers()["items"]) == {"right" if right else "wrong"}
    assert uniform.differences()[["difference", "p", "p_by_condition"]].isna().all(axis=None)
    assert len(uniform.examples()) == 1
    legend = uniform.plot(tmp_path / "figure.svg").legends[0]
    assert [text.get_text() for text in legend.get_texts()] == ["96 right" if right else "96 wrong"]


def test_trees_must_be_in_the_probes_scheme(bert, probes):
    def with_labels(*labels):
        return dataclasses.replace(probes, settings=probes.settings | {"labels": labels})

    ud = tlb.agreement_pairs(2, scheme="ud")
    for given_probes, pairs, message in [
        (probes, ud, "in the ud scheme, and the probes were trained on spacy"),
        (probes, [("the cat", "cat the")], "--parser"),
        (with_labels("SBJ", "OBJ"), None, "--scheme"),
    ]:
        with pytest.raises(tlb.InputError, match=message):
            tlb.evaluate_agreement(bert, pairs, probes=given_probes)
    assert tlb.evaluate_agreement(bert, ud, probes=with_labels("case", "obl:agent")).probed


@given(st.integers(0, 10**6), st.integers(3, 9))
def test_scaling_is_the_principal_plane(seed, count):
    points = np.random.default_rng(seed).normal(size=(count, 5)) * [9, 3, 1, 0.5, 0.1]
    plane, shown = classical_scaling(squareform(pdist(points, "sqeuclidean")))
    left, sizes, _ = np.linalg.svd(points - points.mean(0), full_matrices=False)
    np.testing.assert_allclose(pdist(plane), pdist((left * sizes)[:, :2]), atol=1e-6)
    assert shown == pytest.approx((sizes[:2] ** 2).sum() / (sizes**2).sum())


def test_layouts_follow_the_probes_and_are_aligned(bert, probes, treebanks):
    sentence = treebanks[2][0]
    layers = [rows for _, rows in probes.layouts(bert, [sentence], seed=2).points.groupby("layer")]
    for layer, rows in enumerate(layers):
        (squared,) = probes.distances(bert, [sentence], layer=layer, seed=2)
        plane, _ = classical_scaling(squared[:-1, :-1].double().numpy())
        assert procrustes(plane, rows[["x", "y"]])[2] < 1e-6
        edges = {tuple(sorted(pair)) for pair in rows[["id", "joined_to"]].to_numpy()[1:]}
        assert edges == set(probes.parse(bert, [sentence], layer=layer, seed=2).edges[0])
    assert list(rows["id"][rows["role"] == "subject"]) == [sentence.labels.index("nsubj") + 1]

    # The longer axis changes, which unaligned would turn the picture by a right angle.
    corners = np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]])
    squared = np.stack([squareform(pdist(corners * s, "sqeuclidean")) for s in ([2, 1], [1, 2])])
    table = laid_out("box", tlb.Sentence(list("abcd")), [0, 1], squared)
    first, second = table[["x", "y"]].to_numpy().reshape(2, 4, 2)
    assert (np.sign(first) == np.sign(second)).all()


def test_the_command(folder_of, bert, probes, tmp_path, capsys):
    probes.save(tmp_path)
    out = tmp_path / "out"
    command = ["agreement", str(folder_of("bert")), "--probes", str(tmp_path), "--out", str(out)]
    assert main([*command, "-n", "12", "--format", "json"]) == 0
    expected = tlb.evaluate_agreement(bert, tlb.agreement_pairs(12), probes=probes)
    assert json.loads(capsys.readouterr().out) == expected.to_dataframe().to_dict("records")
    pd.testing.assert_frame_equal(tlb.load_csv(out / "differences.csv"), expected.differences())
    pd.testing.assert_frame_equal(tlb.load_csv(out / "items.csv").iloc[:, 1:], expected.items)
    drawn = tlb.Layouts(tlb.load_csv(out / "layouts.csv")).plot(layers=[2]).axes[0]
    assert [t.get_text() for t in drawn.texts if t.get_color() == "#d55e00"] == [
        next(iter(expected.examples().values())).words[1]
    ]
    assert (out / "by-outcome.pdf").exists() and (out / "layouts.png").exists()
    assert main([*command, "-n", "13"]) == 1
    assert "already holds" in capsys.readouterr().err
