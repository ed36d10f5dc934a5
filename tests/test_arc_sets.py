"""Results for any set of arcs, across treebanks and between models, and opened again."""

import json
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import ttest_rel

import transformer_lens_bigram as tlb
from tests import tree_oracle, zoo
from transformer_lens_bigram.cli.main import main

pytestmark = pytest.mark.one_lens

# Punctuation before and between the words is what a join by position gets wrong.
MARKED = """# sent_id = 007
1\t"\t_\tPUNCT\t_\t_\t5\tpunct\t_\t_
2\tthe\t_\tDET\t_\t_\t3\tdet\t_\t_
3\tcat\t_\tNOUN\t_\tNumber=Sing\t5\tnsubj:pass\t_\t_
4\t,\t_\tPUNCT\t_\t_\t5\tpunct\t_\t_
5\tnull\t_\tVERB\t_\t_\t0\troot\t_\t_
6\t=high\t_\tADV\t_\t_\t5\tadvmod\t_\t_

"""


@pytest.fixture(scope="module")
def test_set(treebanks, tmp_path_factory):
    (file := tmp_path_factory.mktemp("marked") / "a.conllu").write_text(MARKED)
    return [tlb.Sentence(["!" * 99, "a"], [0, 1]), *tlb.read_treebank(file), *treebanks[2]]


@pytest.fixture(scope="module")
def result(bert, probes, test_set):
    return probes.evaluate(bert, test_set)


@pytest.fixture(scope="module")
def saved(result, probes, tmp_path_factory):
    tlb.save_results(tlb.ProbeRun(result, probes, result), folder := tmp_path_factory.mktemp("run"))
    return folder


def test_each_row_is_an_arc_of_the_treebank(bert, probes, test_set, result):
    table = result.per_arc
    assert len(table) == len(result.arcs) * 2 * (zoo.LAYERS + 1)
    trees = probes.parse(bert, test_set, layer=2, seed=2).edges
    for arc in table.query("layer == 2 and seed == 2").itertuples():
        sentence, word = test_set[arc.sentence - 1], arc.dependent - 1
        assert (arc.head, arc.relation) == (sentence.heads[word], sentence.labels[word])
        assert (arc.dependent_word, arc.head_word) == (
            sentence.words[word],
            sentence.words[arc.head - 1],
        )
        assert (
            arc.depth == tree_oracle.tree_distances(sentence.heads)[sentence.heads.index(0), word]
        )
        assert arc.found == (tuple(sorted((arc.head, arc.dependent))) in trees[arc.sentence - 1])
    marked = result.arcs.query("sentence == 2")[["sent_id", "dependent", "length", "content"]]
    assert marked.to_numpy().tolist() == [
        ["007", 2, 1, False],
        ["007", 3, 1, True],
        ["007", 6, 1, True],
    ]


@pytest.mark.parametrize(
    ("by", "sentences", "label_of"),
    [
        ("relation", None, lambda arc, sentence: (arc.relation,)),
        ("content", None, lambda arc, sentence: (arc.content,)),
        (
            lambda arc: arc.head > arc.dependent or None,
            None,
            lambda a, _: (a.head > a.dependent or None,),
        ),
        ("depth", lambda s: len(s) > 7, lambda arc, sentence: (len(sentence) > 7, arc.depth)),
    ],
)
def test_any_set_of_arcs(result, test_set, by, sentences, label_of):
    hits = defaultdict(lambda: defaultdict(list))
    for arc in result.per_arc.itertuples():
        if None not in (label := label_of(arc, test_set[arc.sentence - 1])):
            hits[label][arc.seed, arc.layer].append(arc.found)
    curves = {
        label: np.reshape([np.mean(found) for found in own.values()], (2, -1))
        for label, own in hits.items()
    }
    width, uuas = len(next(iter(curves))), result.uuas_by(by, sentences=sentences)
    assert len(uuas) == len(curves) * (zoo.LAYERS + 1)
    for row in uuas.itertuples(index=False):
        assert row.uuas == pytest.approx(curves[row[:width]][:, row.layer].mean())
    layers = result.expected_layers_by(by, sentences=sentences, clamp=True)
    for row in layers.itertuples(index=False):
        expected = np.mean([tree_oracle.expected_layer(own, True) for own in curves[row[:width]]])
        assert row.expected_layer == pytest.approx(expected, nan_ok=True)
    assert result.plot_sets(uuas).axes[0].lines and result.plot_sets(layers).axes[0].lines


def test_sets_that_cannot_be_made(bert, probes, result):
    with pytest.raises(tlb.InputError, match=r"one of sentence, .*relation"):
        result.uuas_by("deprel")
    untagged = probes.evaluate(bert, [tlb.Sentence(["the", "cat"], [2, 0])])
    with pytest.raises(tlb.InputError, match="0 sets"):
        untagged.uuas_by("content")


def test_saved_results_open_as_they_were(result, probes, saved):
    run = tlb.load_results(saved)
    for again in (run.scores, run.control):
        pd.testing.assert_frame_equal(again.per_arc, result.per_arc)
        pd.testing.assert_frame_equal(again.expected_layers(), result.expected_layers())
        assert (again.skipped, again.notes) == (result.skipped, result.notes)
    assert run.probes.probe().projection.equal(probes.probe().projection)
    assert run.scores.sentences[1].feature("Number")[2] == "Sing"

    plain = pd.read_csv(saved / "per-arc.csv", dtype={"sent_id": str})
    assert plain["found"].dtype == bool and plain["found"].equals(result.per_arc["found"])
    marked = plain.query("sentence == 2").drop_duplicates("dependent")
    assert marked["dependent_word"].tolist() == ["the", "cat", '"=high"']
    assert set(marked["head_word"]) == {"cat", '"null"'}


def test_every_kind_of_result_opens(bert, decoder, counts, probes, treebanks, tmp_path):
    results = {
        "next": tlb.evaluate_next_words(decoder, counts, patterns="fl"),
        "heads": tlb.map_heads(decoder, counts),
        "agreement": tlb.evaluate_agreement(bert, tlb.agreement_pairs(12), probes=probes),
        "sentences": probes.layouts(bert, treebanks[2][:2]),
    }
    for result in results.values():
        tlb.save_results(result, tmp_path / "a")
    opened = tlb.load_results(tmp_path / "a")
    for name, result in results.items():
        assert type(opened[name]) is type(result)
        tables = (one.to_dataframe() for one in (opened[name], result))
        pd.testing.assert_frame_equal(*tables, check_dtype=False)
        tlb.save_results(opened[name], tmp_path / "b")
    tables = (one["agreement"].differences(clamp=True) for one in (opened, results))
    pd.testing.assert_frame_equal(*tables)
    assert list(tlb.load_results(tmp_path, "heads")) == ["a", "b"]
    with pytest.raises(tlb.InputError, match="no finished probing results"):
        tlb.load_results(tmp_path, "probing")


def test_results_of_format_version_1_open():
    opened = tlb.load_results(Path(__file__).parent / "formats/1/results")
    assert len(opened) == 7
    for result in opened.values():
        assert len(result.to_dataframe()) and repr(result) and result.plot().axes


def test_the_results_command(result, saved, tmp_path, capsys):
    def printed(*options):
        assert main(["results", str(saved), *options, "--format=json"]) == 0
        return pd.DataFrame(json.loads(capsys.readouterr().out))

    (mine := tmp_path / "mine.py").write_text("def long(sentence):\n    return len(sentence) > 7\n")
    expected = result.uuas_by("content", sentences=lambda sentence: len(sentence) > 7)
    found = printed("--by=content", f"--sentences={mine}:long", "--uuas")
    assert found["uuas"].tolist() == expected["uuas"].tolist()
    assert set(printed(f"--plot={tmp_path}/a.svg")["relation"]) == set(result.arcs["relation"])
    assert not printed(f"--against={saved}", "--clamp")["difference"].any()


def test_two_models_are_compared_on_the_same_sentences(result):
    one_seed = replace(result, scores=result.scores.query("seed == 1"), found=result.found[:, :1])
    random = np.random.default_rng(0).random(one_seed.found.shape)
    # It misses a few more arcs, and could not read the last sentence.
    kept = (result.arcs["sentence"] < len(result.sentences)).to_numpy()
    worse = replace(
        one_seed, arcs=result.arcs[kept], found=(one_seed.found & (random > 0.04))[kept]
    )
    row = tlb.compare_probes(one_seed, worse).iloc[0]
    first, second = (one[:, 0, result.best_layer] for one in (one_seed.found[kept], worse.found))
    assert (row["measure"], row["structure"]) == ("uuas", "sentence")
    assert row["difference"] == pytest.approx(second.mean() - first.mean())
    sums = [
        pd.Series(own).groupby(worse.arcs["sentence"].to_numpy()).sum() for own in (second, first)
    ]
    expected = np.array(ttest_rel(*sums).confidence_interval()) * len(sums[0]) / len(first)
    assert [row["low"], row["high"]] == pytest.approx(expected, abs=0.01)
    assert row["high"] < 0 and row["p"] < 0.05
    with pytest.raises(tlb.InputError, match="same test sentences"):
        tlb.compare_probes(result, replace(result, sentences=result.sentences[::-1]))


def test_transfer(bert, folder_of, probes, treebanks, treebank_files, tmp_path, capsys):
    other = tlb.train_probes(bert, treebanks[1], treebanks[1], layers=[1, 2])
    trained, tests = {"big": probes, "small": other}, {"z": treebanks[2], "$a$": treebanks[1]}
    matrix = (transfer := tlb.evaluate_transfer(bert, trained, tests)).matrix()
    assert (list(matrix.index), list(matrix)) == ([*trained, "linear chain"], [*tests])
    for name, own in trained.items():
        scores = own.evaluate(bert, treebanks[2]).by_layer().set_index("layer")
        assert matrix["z"][name] == pytest.approx(scores["uuas"][own.probe().layer])
    assert matrix["z"]["linear chain"] == pytest.approx(scores["chain_uuas"].iloc[0])
    assert "small on $a$: 24 of the 24" in repr(transfer)

    other.save(tmp_path / "probes")
    command = [
        "transfer",
        str(folder_of("bert")),
        "--probes",
        "small",
        f"{tmp_path}/probes",
        "--test",
        "z",
    ]
    assert (
        main([*command, str(treebank_files[2]), f"--plot={tmp_path}/a.png", "--format=json"]) == 0
    )
    assert json.loads(capsys.readouterr().out)[0]["uuas"] == pytest.approx(matrix["z"]["small"])
