"""Trees, UUAS, the Expected Layer and its controls, against plain loops."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import bootstrap, spearmanr, ttest_1samp

import transformer_lens_bigram as tlb
from experiments.probing.estimators import simulated
from experiments.probing.padded_trees import PaddedTrees, as_batched
from tests import tree_oracle, zoo
from transformer_lens_bigram.probing.analysis.arcs import gold_arcs
from transformer_lens_bigram.probing.analysis.expected_layer import expected_layer
from transformer_lens_bigram.probing.analysis.trees import (
    spanning_trees,
    tree_depths,
    tree_distances,
)

pytestmark = pytest.mark.one_lens


@pytest.fixture(scope="module")
def result(bert, treebanks, probes):
    return probes.evaluate(bert, treebanks[2])


@given(st.integers(1, 30), st.integers(0, 999))
def test_gold_distances_and_the_tree_that_they_give_back(size, seed):
    random, heads = np.random.default_rng(seed), [0] * size
    order = random.permutation(size)
    for place in range(1, size):
        heads[order[place]] = int(order[random.integers(place)]) + 1
    distances = tree_distances(heads)
    assert (distances == tree_oracle.tree_distances(heads)).all()
    assert (tree_depths(heads) == distances[order[0]]).all()
    parents = spanning_trees(distances[None])[0]
    assert (distances[np.arange(1, size), parents[1:]] == 1).all()


@given(st.integers(1, 12), st.integers(0, 999))
def test_zeros_and_ties_give_a_lightest_tree_the_same_in_any_batch(size, seed):
    halves = np.random.default_rng(seed).integers(0, 2, (4, size, size))
    matrices = (halves + halves.swapaxes(1, 2)).astype(float)
    for matrix, parents in zip(matrices, spanning_trees(matrices), strict=True):
        assert (parents == spanning_trees(matrix[None])[0]).all()
        assert np.isfinite(tree_oracle.tree_distances(parents + 1)).all()
        lightest = sum(matrix[edge] for edge in tree_oracle.kruskal(matrix, range(size)))
        assert matrix[np.arange(1, size), parents[1:]].sum() == lightest


def test_structures_and_groups():
    sentence = tlb.Sentence(
        ["Old", "owls", ",", "sit", "in", "tall", "trees", "at", "night", "now"],
        [2, 4, 2, 0, 4, 7, 5, 4, 8, 4],
        ["amod", "nsubj", "punct", "ROOT", "prep", "amod", "pobj", "prep", "pobj", "advmod"],
    )
    arcs = gold_arcs([sentence], [0]).sort_values("dependent")
    assert set(arcs["group"]) == {"advmod+nsubj+prep+prep"}
    assert " ".join(arcs["structure"]) == "nsubj global global prep prep global prep_2 global"
    assert arcs["length"].tolist() == [1, 1, 1, 1, 2, 4, 1, 6]


def test_punctuation_is_not_scored(bert, probes):
    cat = tlb.Sentence(
        ["猫", "が", "鳴く", "。"], [3, 1, 0, 3], upos=["NOUN", "ADP", "VERB", "PUNCT"]
    )
    oops, mark = (
        tlb.Sentence(["Oops", "!"], [0, 1], upos=["INTJ", "PUNCT"]),
        tlb.Sentence(["!"], [0]),
    )
    result = probes.evaluate(bert, [oops, cat, mark])
    assert result.arcs["sentence"].tolist() == [2, 2]
    assert result.to_dataframe()["uuas"].notna().all()
    assert [len(edges) for edges in probes.parse(bert, [oops, cat, mark]).edges] == [0, 2, 0]
    with pytest.raises(tlb.InputError, match="no arc"):
        probes.evaluate(bert, [oops])


def test_distances_uuas_and_spearman(bert, treebanks, probes, result):
    test, probe = treebanks[2], probes.probe(layer=2, seed=2)
    distances = probes.distances(bert, test, layer=2, seed=2)
    hits, chain, correlations = defaultdict(list), defaultdict(list), defaultdict(list)
    trees = probes.parse(bert, test, layer=2, seed=2).edges
    for sentence, states, predicted, tree in zip(
        test, tlb.word_states(bert, test), distances, trees, strict=True
    ):
        expected = tree_oracle.distances(states[:3], probe.projection, probe.mixing)
        torch.testing.assert_close(predicted, expected, rtol=1e-2, atol=1e-2)
        edges = tree_oracle.kruskal(expected.numpy(), range(len(sentence) - 1))
        assert {(a - 1, b - 1) for a, b in tree} == edges
        gold, root = tree_oracle.tree_distances(sentence.heads), sentence.heads.index(0)
        correlations[len(sentence)] += [
            spearmanr(*rows)[0] for rows in zip(expected, gold, strict=True)
        ]
        tops = [word for word in range(len(sentence) - 1) if gold[root, word] == 1]
        group = "+".join(sorted(sentence.labels[top] for top in tops))
        for word, head in enumerate(np.array(sentence.heads[:-1]) - 1):
            top = min(tops, key=lambda top: gold[top, word])
            names = (
                []
                if word == root
                else ["sentence", "global"]
                if head == root
                else ["sentence", "local", sentence.labels[top]]
            )
            for cell in ((g, name) for g in ("all", group) for name in names):
                hits[cell].append((min(word, head), max(word, head)) in edges)
                chain[cell].append(abs(word - head) == 1)
    table = (
        result.to_dataframe().query("layer == 2 and seed == 2").set_index(["group", "structure"])
    )
    assert table["uuas"].to_dict() == pytest.approx({cell: np.mean(v) for cell, v in hits.items()})
    assert table["chain_uuas"].to_dict() == pytest.approx({c: np.mean(v) for c, v in chain.items()})
    assert table["arcs"].to_dict() == {cell: len(v) for cell, v in hits.items()}
    spearman = result.scores.query("layer == 2 and seed == 2")["spearman"].item()
    assert spearman == pytest.approx(np.mean([np.mean(v) for v in correlations.values()]), abs=1e-3)


def test_the_single_layer_and_depth_probes(bert, treebanks):
    train, dev, test = treebanks
    single = tlb.train_probes(bert, train, dev, layers=[1, 3], kind="single")
    probe, states = single.probe(layer=3), tlb.word_states(bert, test)
    expected = tree_oracle.distances(states[0][3:], probe.projection, probe.mixing)
    torch.testing.assert_close(
        single.distances(bert, states, layer=3)[0], expected, rtol=1e-3, atol=1e-3
    )
    with pytest.raises(tlb.InputError, match="cumulative probe for every layer"):
        single.evaluate(bert, test).expected_layers()

    depth = tlb.train_probes(bert, train, dev, layers=0, kind="depth")
    probe, roots, correlations = depth.probe(), [], defaultdict(list)
    for sentence, words, predicted in zip(test, states, depth.depths(bert, states), strict=True):
        expected = (probe.mixing * words[0] @ probe.projection).square().sum(1)
        torch.testing.assert_close(predicted, expected, rtol=1e-3, atol=1e-3)
        root = sentence.heads.index(0)
        roots.append(expected[:-1].argmin() == root)
        correlations[len(sentence)].append(
            spearmanr(expected, tree_oracle.tree_distances(sentence.heads)[root])[0]
        )
    (scores,) = depth.evaluate(bert, states).to_dataframe().itertuples()
    assert scores.root_accuracy == pytest.approx(np.mean(roots))
    assert scores.spearman == pytest.approx(np.mean([np.mean(v) for v in correlations.values()]))
    assert scores.spearman > 0.4
    with pytest.raises(tlb.InputError, match="these are depth"):
        depth.parse(bert, test)


@given(
    st.lists(st.integers(0, 20), min_size=2, max_size=25),
    st.sampled_from(["monotone", "literal", "clamped"]),
)
def test_equation_3(counts, estimator):
    curve = np.array(counts) / 20
    found = expected_layer(np.stack([curve, curve[::-1]]), estimator)
    for own, value in zip((curve, curve[::-1]), found, strict=True):
        fitted = tree_oracle.pooled_violators(own) if estimator == "monotone" else own
        expected = tree_oracle.expected_layer(fitted, estimator == "clamped")
        np.testing.assert_allclose(value, expected, atol=1e-6)
        assert estimator == "literal" or not (value < 1 - 1e-9 or value > len(curve) - 1 + 1e-9)


def test_a_dip_at_the_end_moves_the_default_estimate_little():
    curve = [0.5, 0.52, 0.54, 0.56, 0.58, 0.6, *[0.6] * 6, 0.58]
    assert expected_layer(curve, "literal") == pytest.approx(0.75)
    assert expected_layer(curve) == pytest.approx(2.95, abs=0.01)  # 3 with no dip


def test_a_gain_that_chance_could_give_has_no_expected_layer():
    random = np.random.default_rng(0)
    flat = [simulated(np.full(13, 0.5), 60, 1, random) for _ in range(20)]
    default, literal = (
        pd.concat(result.expected_layers_by("set", literal=on) for result in flat)
        for on in (False, True)
    )
    assert (default["expected_layer"].notna() == (default["gain_low"] > 0)).all()
    assert default["expected_layer"].count() <= 2 < 6 <= literal["expected_layer"].count()
    with pytest.raises(tlb.InputError, match="exclude each other"):
        flat[0].expected_layers_by("set", literal=True, clamp=True)


def test_the_interval_covers_the_seeds():
    result = planted(lambda arcs: arcs["sentence"] * 0 + 2, seeds=3)
    result.found[:] = np.arange(7) >= np.array([2, 3, 4])[:, None]  # every sentence is alike
    whole = result.expected_layers(literal=True).iloc[0]
    expected = ttest_1samp([2, 3, 4], 0).confidence_interval()
    assert (whole["low"], whole["high"]) == pytest.approx(tuple(expected), abs=0.05)
    assert result.expected_layers().iloc[0]["low"] == 1


def test_a_local_structure_is_shown_as_the_inside_of_its_phrase():
    result = planted(lambda arcs: arcs["length"] // 2 + 1)
    for table in (result.expected_layers(), result.to_dataframe()):
        names = dict(zip(table["structure"], table["structure_name"], strict=True))
        assert (names["nsubj"], names["global"]) == ("inside nsubj", "global")
    assert result.plot_expected_layers().axes[0].texts[-1].get_text() == "inside nsubj"


def test_the_authors_trees_are_those_of_a_padded_batch(bert, probes, treebanks):
    states, probe = tlb.word_states(bert, treebanks[2]), probes.probe(layer=2, seed=1)
    kind = PaddedTrees(states.sentences, as_batched(states.sentences))
    result, expected = replace(probes, kind=kind).evaluate(bert, states), []
    for first in (0, 32):
        batch = [own[:3].transpose(0, 1) for own in states[first : first + 32]]
        padded = torch.nn.utils.rnn.pad_sequence(batch, batch_first=True)
        for sentence, own in zip(states.sentences[first:], padded, strict=False):
            squared = tree_oracle.distances(own.transpose(0, 1), probe.projection, probe.mixing)
            edges = tree_oracle.kruskal(squared.numpy(), range(len(own) - 1))
            arcs = [(word, head - 1) for word, head in enumerate(sentence.heads[:-1]) if head]
            expected += [tuple(sorted(arc)) in edges for arc in arcs]
    ordered = result.arcs.sort_values(["sentence", "dependent"]).index
    assert result.found[ordered, 0, 2].tolist() == expected
    assert not (result.found == probes.evaluate(bert, states).found).all()


def planted(layer_of, sentences=400, seeds=2):
    """A result in which long arcs are mostly global, and each is found from the layer given."""
    random = np.random.default_rng(0)
    arcs = pd.DataFrame({"sentence": np.arange(sentences * 6) // 6, "group": "a"})
    arcs["length"] = random.choice([1, 6], len(arcs))
    is_global = random.random(len(arcs)) < np.where(arcs["length"] == 6, 0.8, 0.2)
    arcs["structure"] = np.where(is_global, "global", "nsubj")
    first = layer_of(arcs).to_numpy()[:, None] + random.integers(0, 2, (len(arcs), seeds))
    index = pd.MultiIndex.from_product([range(seeds), range(7)], names=["seed", "layer"])
    about = {
        "model": {"sizes": [6], "name": "m"},
        "settings": {"kind": "cumulative"},
        "test": {"sentences": sentences},
    }
    return tlb.ProbeEvaluation(
        index.to_frame(index=False), {}, about, arcs, np.arange(7) >= first[..., None]
    )


def test_expected_layers_come_from_the_uuas_table():
    result = planted(lambda arcs: arcs["length"] // 2 + 1)
    curves = result.to_dataframe().groupby(["group", "structure", "seed"])["uuas"]
    expected = curves.apply(lambda curve: tree_oracle.expected_layer(list(curve)))
    by_seed = result.expected_layers(per_seed=True).set_index(["group", "structure", "seed"])
    assert by_seed["expected_layer"].to_dict() == pytest.approx(expected.to_dict())
    table = result.expected_layers().set_index(["group", "structure"])
    for column, summary in (("expected_layer", "mean"), ("seed_std", "std")):
        assert table[column].to_dict() == pytest.approx(
            expected.groupby(level=[0, 1]).agg(summary).to_dict()
        )


def test_the_interval_is_a_bootstrap_over_sentences():
    result = planted(lambda arcs: arcs["sentence"] % 5 + 1, sentences=100, seeds=1)
    counts = result.found.reshape(100, 6, 1, 7).sum(1)

    def statistic(drawn):
        return np.mean([tree_oracle.expected_layer(curve) for curve in counts[drawn].sum(0)])

    expected = bootstrap(
        [np.arange(100)], statistic, n_resamples=3000, method="percentile", random_state=0
    )
    whole = result.expected_layers().iloc[0]
    assert (whole["low"], whole["high"]) == pytest.approx(
        tuple(expected.confidence_interval), abs=0.06
    )
    assert planted(lambda arcs: arcs["length"], sentences=9).expected_layers()["low"].isna().all()


def test_no_gain_gives_no_expected_layer():
    table = planted(lambda arcs: arcs["length"] * 0 - 1).expected_layers()
    assert table[["expected_layer", "low", "high"]].isna().all(axis=None)


def test_the_length_control_tells_long_arcs_from_global_ones():
    by_length = planted(lambda arcs: arcs["length"] // 2 + 1, seeds=5)
    by_kind = planted(lambda arcs: 1 + 2 * (arcs["structure"] == "global"), seeds=5)
    (found, matched), (_, real) = (
        r.global_lag().head(2).itertuples() for r in (by_length, by_kind)
    )
    assert found.low > 1.5 and matched.low < 0 < matched.high < 0.2
    assert real.low < 2 < real.high < 2.1
    cells = by_length.expected_layers_by_length().query("group == 'all' and structure == 'global'")
    assert dict(zip(cells["length"], cells["expected_layer"], strict=True)) == pytest.approx(
        {"1": 1.5, "5 to 8": 4.5}, abs=0.05
    )


def test_predicted_beside_gold_arcs(bert, treebanks, probes, result):
    table = probes.parse(bert, treebanks[2], layer=zoo.LAYERS).to_dataframe()
    assert table[table["gold"]]["predicted"].mean() == result.scores["uuas"][zoo.LAYERS]
    parses = probes.parse(bert, [["!" * 99], "Bees hum."])
    assert parses.edges == [None, [(1, 2)]] and parses.to_dataframe()["gold"].isna().all()
    with pytest.raises(tlb.InputError, match="Choose a layer"):
        probes.parse(bert, ["Bees hum"], layer=9)


def test_a_users_text_stays_text_in_figures(bert, probes, tmp_path):
    words = ["$\\frac$", "<script>", "a\x1b"]
    figure = probes.parse(bert, [tlb.Sentence(words, [0, 1, 1], ["r", "$\\x$", "y"])]).plot(
        tmp_path / "a.svg"
    )
    assert [text.get_text() for text in figure.axes[0].texts[:3]] == [*words[:2], "a\\x1b"]
    assert "<script>" not in (tmp_path / "a.svg").read_text()
    result = planted(lambda arcs: arcs["length"] // 2 + 1)
    result.arcs["group"], result.arcs.loc[::2, "structure"] = "$\\frac$", "$\\x$"
    lines = result.plot_expected_layers(tmp_path / "b.png").axes[0].lines
    dots = [line.get_xdata()[0] for line in lines if line.get_marker() == "o"]
    assert dots == result.expected_layers()["expected_layer"][:5].tolist()


def test_a_group_with_no_local_arcs(bert, treebanks, probes):
    result = probes.evaluate(bert, [*treebanks[2], *[tlb.Sentence(["York", "saw"], [2, 0])] * 20])
    assert len(result.plot_by_length().axes) == len(result.plot_expected_layers().axes) == 4
    assert result.global_lag().query("group == '_'")["lag"].isna().all()


def test_the_curves_have_a_bootstrap_interval_over_sentences(bert, probes, treebanks):
    result = replace(probes, probes=probes.probes[: zoo.LAYERS + 1]).evaluate(bert, treebanks[2])
    row = result.curves().set_index(["structure", "layer"]).loc["global", 2]
    arcs = result.arcs.assign(
        found=result.found[:, :, 2].mean(1), chosen=result.arcs["structure"] == "global"
    )
    found, total = (
        column.groupby(arcs["sentence"]).sum().to_numpy()
        for column in (arcs["found"] * arcs["chosen"], arcs["chosen"])
    )
    drawn = np.random.default_rng(7).integers(len(found), size=(4000, len(found)))
    interval = np.percentile(found[drawn].sum(1) / total[drawn].sum(1), [2.5, 97.5])
    assert row["uuas"] == pytest.approx(found.sum() / total.sum())
    assert [row["low"], row["high"]] == pytest.approx(interval, abs=0.015)
