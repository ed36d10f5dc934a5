"""Both evaluations against plain loops."""

import itertools
import json
import math
import re
from collections import Counter

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import bootstrap

import transformer_lens_bigram as tlb
from tests import corpus_oracle, zoo
from tests import corpus_oracle as plain
from transformer_lens_bigram.bigram import shortlist
from transformer_lens_bigram.bigram.evaluation import metrics
from transformer_lens_bigram.cli.main import main
from transformer_lens_bigram.corpus.selection import select_pairs

LINES = plain.sample_lines()
COMPOUNDS = ["New York", "the cat", "high cat", "New cat", "New high", "New null"]
LEMMAS = ["new", "YORK", "null", "na", "high", "the", "cat", *COMPOUNDS]
LEXICON = tlb.Lexicon.of(LEMMAS)


@pytest.fixture(scope="module")
def result(shared_model, counts):
    return tlb.evaluate_next_words(
        shared_model, counts, lexicon=LEXICON, n_queries=6, top_n=[3, 50]
    )


@given(scores=st.lists(st.integers(0, 6), min_size=1, max_size=30), data=st.data())
def test_average_precision_with_ties(scores, data):
    gold = data.draw(st.lists(st.integers(0, len(scores) - 1), min_size=1, unique=True))
    ranking = plain.ranked(dict(enumerate(scores)))
    actual = metrics.average_precisions(np.array(scores, np.float32), np.array(gold), [2, 99])
    assert actual == pytest.approx([plain.average_precision(ranking, gold[:n]) for n in (2, 99)])


@pytest.mark.parametrize(("items", "gold"), [(1, 1), (5, 1), (6, 3), (4, 4)])
def test_chance_is_the_mean_over_all_rankings(items, gold):
    every = [plain.average_precision(r, range(gold)) for r in itertools.permutations(range(items))]
    assert metrics.chance_precision(items, gold) == pytest.approx(np.mean(every))


def test_the_bootstrap_interval_has_the_width_that_theory_gives():
    values = np.random.default_rng(0).normal(size=900)
    frame = pd.DataFrame({"pattern": "a", "top_n": 1, "item": range(900), "x": values})
    row = metrics.summarise(frame, "item", {"x": "x"}, seed=0).iloc[0]
    assert row["x_high"] - row["x_low"] == pytest.approx(2 * 1.96 * values.std() / 30, rel=0.06)
    assert row["x_low"] < values.mean() < row["x_high"]


def test_next_words_against_plain_loops(result, shared_model, oracle):
    tokenizer = shared_model.tokenizer
    encoded = plain.encode(tokenizer, LINES)
    unigrams, pairs = Counter(itertools.chain(*encoded)), plain.pair_counts(encoded)
    texts = [tokenizer.decode([i]) for i in range(zoo.TOKENS)]
    words = {
        i for i, t in enumerate(texts) if t[0] == " " and t[1:].lower() in map(str.lower, LEMMAS)
    }
    ids = torch.tensor([i for i in plain.ranked(unigrams) if i in words][:6])
    frequent = torch.tensor([unigrams[i] / unigrams.total() for i in range(zoo.TOKENS)]).log()
    direct = {f"direct-{p}": oracle.log_probs(ids, p, depth=1) for p in ("fl", "flqk", "mlp")}
    tables = {p: oracle.log_probs(ids, p) for p in ("fl", "flqk", "mlp", "second", "first-two")}
    tables["unigram"] = frequent.expand(6, -1)
    tables["untouched"] = oracle.log_probs(ids, torch.ones(6, zoo.LAYERS, zoo.HEADS), keep=True)
    with torch.no_grad():
        logits = oracle.model(torch.nn.functional.pad(ids[:, None], (1, 0))).logits
    tables["after-bos"] = logits[:, 1, : zoo.TOKENS].log_softmax(-1)
    tables["calibrated"] = tlb.next_log_probs(shared_model, ids)[:, : zoo.TOKENS]

    def measures(table, n):
        rows = []
        for query, log_probs in zip(ids.tolist(), table.tolist(), strict=True):
            after = {second: count for (first, second), count in pairs.items() if first == query}
            ranking, gold = plain.ranked(dict(enumerate(log_probs))), plain.ranked(after)
            among = [[i for i in order if i in words] for order in (ranking, gold)]
            gain = sum(c * (log_probs[i] - frequent[i].item()) for i, c in after.items())
            precision = plain.average_precision(ranking, gold[:n])
            rows.append(
                [
                    precision,
                    plain.average_precision(among[0], among[1][:n]),
                    gain / sum(after.values()),
                ]
            )
        return np.array(rows)

    best = max(direct, key=lambda name: sum(measures(direct[name], n)[:, 0].sum() for n in (3, 50)))
    tables["direct"] = direct[best]
    assert f"direct is {best}," in " ".join(result.notes)
    summary = result.to_dataframe().set_index(["pattern", "top_n"])
    assert len(summary) == 2 * len(tables)
    columns = ["average_precision", "lexicon_ap", "cross_entropy_gain"]
    for (name, n), group in result.per_query.groupby(["pattern", "top_n"]):
        expected = measures(tables[name], n)
        assert group["query_id"].tolist() == ids.tolist()
        np.testing.assert_allclose(group[columns], expected, atol=1e-4)
        np.testing.assert_allclose(summary.loc[(name, n), columns], expected.mean(0), atol=1e-4)
    gaps = result.differences.set_index(["pattern", "other", "top_n"]).loc["fl", "unigram", 50]
    paired = measures(tables["fl"], 50)[:, 0] - measures(tables["unigram"], 50)[:, 0]
    expected = bootstrap([paired], np.mean, method="percentile", random_state=0).confidence_interval
    assert gaps["difference"] == pytest.approx(paired.mean(), abs=1e-4)
    assert tuple(gaps[["low", "high"]]) == pytest.approx(expected, abs=0.15 * np.ptp(expected))
    frequencies = [math.log(unigrams[i]) for i in ids.tolist()]
    correlation = np.corrcoef(frequencies, measures(tables["fl"], 3)[:, 0])[0, 1]
    assert summary.loc[("fl", 3), "frequency_correlation"] == pytest.approx(correlation)
    assert "6 queries have under 50 followers" in " ".join(result.notes)
    shown = result.examples.query("pattern == 'fl' and among == 'all'")["token"].tolist()
    assert shown == tlb.next_words(shared_model, ids[-1], k=12, pattern="fl").tokens[0]


@pytest.mark.parametrize("processed", [False, True])
@pytest.mark.parametrize("architecture", ["gpt2", "neox", "opt", "bloom"])
def test_table_ones_ratio(load, oracle_of, counts, architecture, processed):
    model, oracle = (
        load(architecture, **dict.fromkeys(zoo.STEPS, processed)),
        oracle_of(architecture),
    )
    ids, outputs = torch.tensor(list(tlb.select_queries(counts))), []
    projection = oracle.blocks[0].get_submodule(f"{oracle.attention}.{oracle.output}")
    with projection.register_forward_hook(lambda module, args, out: outputs.append(out.flatten(1))):
        oracle.log_probs(ids, "fl")
    expected = (outputs[0].norm(dim=1) / oracle.embeddings()[ids].norm(dim=1)).mean().item()
    table = tlb.evaluate_next_words(model, counts, patterns=[]).model
    assert table["ratio"].item() == pytest.approx(expected, rel=1e-4)


def test_context_words_against_plain_loops(shared_model, counts, monkeypatch):
    tokenizer = shared_model.tokenizer
    cut = [
        tokenizer.encode(s, add_special_tokens=False)
        for x in LINES
        for s in re.findall(".*?[.!]", x)
    ]
    assert len(cut) > len(LINES)
    words, pairs = (
        list(tlb.select_queries(counts, lexicon=LEXICON)),
        select_pairs(counts, LEXICON, 99),
    )
    spelt = [tokenizer.decode(pair).strip() for pair in pairs.tolist()]
    by_count = sorted(COMPOUNDS, key=lambda c: -sum(len(re.findall(f"(?= {c})", x)) for x in LINES))
    by_count.remove([c for c in by_count if c.startswith("New")][3])
    assert sorted(spelt) == sorted(by_count)

    options = {"lexicon": LEXICON, "top_n": [1, 2], "min_sentences": 60, "min_candidates": 3}
    result = tlb.evaluate_context_words(shared_model, counts, patterns="fl", **options)
    rows = result.per_pair.set_index(["pattern", "top_n", "first", "second"])["average_precision"]
    assert len(rows) == 4 * 2 * len(pairs)
    for first, second in pairs.tolist():
        pmi = plain.pmi_by_word(cut, first, second, words, 60)
        gold = [word for word in plain.ranked(pmi) if pmi[word] > -math.inf]
        for name, method in (("fl", "gradient"), ("embedding",) * 2, ("in-context",) * 2):
            own = {"pattern": name} if method == "gradient" else {}
            scores = tlb.context_scores(
                shared_model, [(first, second)], list(pmi), method=method, **own
            )
            ranking = plain.ranked(dict(zip(pmi, scores[0].tolist(), strict=True)))
            for n in (1, 2):
                actual = rows[name, n, counts.texts[first], counts.texts[second]]
                assert actual == pytest.approx(plain.average_precision(ranking, gold[:n]))
    monkeypatch.setattr(shortlist, "_FEWEST", 2)
    cut = tlb.evaluate_context_words(shared_model, counts, patterns=[], **options).examples
    for pair, shown in cut.query("pattern == 'in-context'").groupby(["first", "second"]):
        found = tlb.context_words(shared_model, [pair], list(shown["token"]), k=2)
        assert found.tokens == [list(shown["token"][:2])] and len(shown) > 2
    with pytest.raises(tlb.InputError, match="None of the 5 bigrams meets 100"):
        tlb.evaluate_context_words(shared_model, counts, lexicon=LEXICON)


def test_mistakes(shared_model, counts, corpus, folder_of):
    japanese = tlb.load_model(folder_of("japanese"))
    with pytest.raises(tlb.InputError, match="Count the corpus again"):
        tlb.evaluate_next_words(japanese, counts)
    with pytest.raises(tlb.InputError, match="one language"):
        tlb.evaluate_next_words(shared_model, counts, lexicon=tlb.Lexicon.of(["猫"]))
    with pytest.raises(tlb.InputError, match="Two results would be called"):
        tlb.evaluate_next_words(shared_model, counts, patterns=[lambda m, i: 0, lambda m, i: 1])
    bare = tlb.count_bigrams(shared_model, corpus, keep_tokens=False)
    with pytest.raises(tlb.InputError, match="did not keep their tokens"):
        tlb.evaluate_context_words(shared_model, bare)


def test_the_figure_shows_each_query(result, tmp_path):
    axes = result.plot(tmp_path / "figure.svg", pattern="mlp").axes[0]
    rows = result.per_query.query("pattern == 'mlp' and top_n == 3")
    np.testing.assert_allclose(
        axes.collections[0].get_offsets(), rows[["frequency", "average_precision"]]
    )
    assert (tmp_path / "figure.svg").stat().st_size
    with pytest.raises(tlb.InputError, match="Choose a pattern"):
        result.plot(pattern="absent")


def test_the_listed_followers(result, shared_model):
    tokenizer, table = shared_model.tokenizer, result.followers.set_index(["query", "pattern"])
    pairs = plain.pair_counts(plain.encode(tokenizer, LINES))
    (query,) = tokenizer.encode(" New", add_special_tokens=False)
    seen = {second: count for (first, second), count in pairs.items() if first == query}
    expected = {
        "corpus": {token: count / sum(seen.values()) for token, count in seen.items()},
        "fl": dict(
            enumerate(tlb.next_log_probs(shared_model, [query], pattern="fl")[0].exp().tolist())
        ),
    }
    for name, probabilities in expected.items():
        rows, best = table.sort_index().loc[" New", name], plain.ranked(probabilities)[:10]
        assert rows["probability"].tolist() == pytest.approx(
            [probabilities[i] for i in best], abs=1e-5
        )
        assert rows["corpus_share"].tolist() == pytest.approx(
            [expected["corpus"].get(i, 0) for i in best]
        )
    assert rows["token"].tolist() == tlb.next_words(shared_model, [query], pattern="fl").tokens[0]


def test_the_commands(folder_of, corpus, result, tmp_path, capsys, caplog):
    def run(name, *arguments):
        assert main([name, str(folder_of("gpt2")), *map(str, arguments)]) == 0
        return capsys.readouterr().out

    saved, lexicon, folder = tmp_path / "counts", tmp_path / "words.txt", tmp_path / "results"
    lexicon.write_text("\n".join(LEMMAS))
    assert "400 lines" in run("count", corpus, "--out", saved)
    (more := tmp_path / "more.txt").write_text("\n".join(corpus_oracle.sample_lines(seed=1)))
    assert "800 lines" in run("count", more, saved, "--out", tmp_path / "twice", "--no-tokens")
    assert main(["count", str(folder_of("gpt2")), str(corpus), "--out", str(corpus)]) == 1
    assert main(["evaluate", str(folder_of("gpt2")), str(corpus), "--out", str(corpus)]) == 1
    assert main(["evaluate", str(folder_of("gpt2")), str(saved), "--lowercase"]) == 1
    assert main(["evaluate", str(folder_of("gpt2")), str(saved), "--out", str(saved)]) == 1
    assert "400 lines" in run("count", f"{saved}*", "--out", tmp_path / "again")

    options = ["--lexicon", lexicon, "--queries", 6, "--top-n", 3, 50, "--min-candidates", 2]
    printed = run("evaluate", saved, *options, "--save", folder, "--format", "json")
    pd.testing.assert_frame_equal(
        pd.DataFrame(json.loads(printed)), result.summary, check_dtype=False, atol=1e-4
    )
    assert len(list(folder.glob("[!.]*"))) == 23
    assert pd.read_csv(folder / "context.csv")["pattern"].tolist()[-1] == "chance"
    assert json.loads((folder / "next.json").read_text())["settings"]["seed"] == 0

    (tmp_path / "phrases.csv").write_text("mine")
    assert main(["evaluate", str(folder_of("gpt2")), str(saved), "--save", str(tmp_path)]) == 1
    assert (
        main(["evaluate", str(folder_of("gpt2")), str(tmp_path / "twice"), "--save", str(folder)])
        == 1
    )
    assert "made with another corpus" in capsys.readouterr().err
    run("evaluate", corpus, "--pattern", "mlp", "--save", folder := tmp_path / "other")
    assert "No lexicon was given" in caplog.text
    assert "Context words were not scored" in caplog.text
    assert not (folder / "context.csv").exists()

    words = json.loads(
        run("context", "New", "York", "--corpus", saved, "--lexicon", lexicon, "--format", "json")
    )
    assert {row["token"] for row in words} == {" null", " NA", " high", " the", " cat"}


@pytest.mark.one_lens
def test_a_sweep_finds_mistakes_first_and_rereads_its_arguments(
    folder_of, decoder, corpus, counts, tmp_path
):
    two, fitted = (
        [folder_of("gpt2"), folder_of("neox")],
        tlb.fit_pattern(decoder, counts, [], steps=1),
    )
    for models, corpus_given, options, cause in (
        ([decoder, tmp_path / "typo"], "unread.txt", {}, "no folder"),
        (two, "unread.txt", {"patterns": fitted}, "fitted to one model"),
        (two, counts, {"lowercase": True}, "cannot change saved counts"),
        (two, counts, {"longest": 2}, "takes longest="),
        (two, counts, {"tasks": ["next", "phrases"], "longest": 99}, "from 1 to 16"),
        (two, counts, {"tasks": None}, "tasks must be"),
        (two, [counts], {}, "name of a file"),
    ):
        with pytest.raises(tlb.InputError, match=cause):
            tlb.sweep_evaluations(models, {"text": corpus_given}, **options)
    corpora = {2019: iter([corpus]), 2020: counts}
    sweep = tlb.sweep_evaluations(
        two, corpora, tasks="phrases", top_n=iter([2, 3]), patterns={"1": "fl"}
    )
    assert set(sweep.to_dataframe()["top_n"]) == {2, 3}
    tlb.save_results(sweep, tmp_path)
    assert len(list(tmp_path.glob("*/2019/phrases.json"))) == 2
    tlb.save_csv(sweep.to_dataframe(), tmp_path / "all.csv")
    assert set(tlb.load_csv(tmp_path / "all.csv")["corpus"]) == {"2019", "2020"}


@pytest.mark.one_lens
def test_one_task_is_saved_alone(decoder, counts, tmp_path):
    tlb.run_evaluation(decoder, counts, tmp_path, task="phrases", only=True)
    differences = tlb.load_results(tmp_path).differences
    assert [path.name for path in tmp_path.glob("*.json")] == ["phrases.json"]
    assert "fl, last token" in {*differences["other"]}
    saved = tlb.load_csv(tmp_path / "phrase-differences.csv")
    np.testing.assert_allclose(saved[["difference", "low"]], differences[["difference", "low"]])
