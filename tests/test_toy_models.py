"""Models with no tokenizer, and corpora that are in memory."""

import json
import tracemalloc
from collections import Counter
from itertools import pairwise

import datasets
import numpy as np
import pandas as pd
import pytest
import torch
import transformers as hf
from scipy.spatial.distance import jensenshannon
from scipy.stats import entropy

import transformer_lens_bigram as tlb
from tests import corpus_oracle, zoo
from transformer_lens_bigram.corpus.reading import token_ids

STATES = 12
SHARES = (0.6, 0.25, 0.1)  # and the rest is spread over all states


def chain(seed):
    random, matrix = np.random.default_rng(seed), np.full((STATES, STATES), 0.05 / STATES)
    for state, row in enumerate(matrix):
        onward = (state + 1) % STATES  # so that every state is reached
        others = random.choice(np.delete(np.arange(STATES), onward), 2, replace=False)
        row[random.permutation([onward, *others])] += SHARES
    return matrix


def walks(matrix, count, seed=0):
    random = torch.Generator().manual_seed(seed)
    steps = [torch.randint(STATES, [count, 1], generator=random)]
    for _ in range(15):
        steps.append(torch.tensor(matrix)[steps[-1][:, 0]].multinomial(1, generator=random))
    return torch.cat(steps, 1)


CHAIN, OTHER_CHAIN = chain(0), chain(1)
IDS = walks(CHAIN, 4000)


def toy(kind, seed=0, **changes):
    sizes = {"n_layers": 1, "d_model": 32, "n_heads": 2, "d_head": 8, "n_ctx": 16, "d_mlp": 32}
    cfg = sizes | {"d_vocab": STATES, "act_fn": "relu", "seed": seed, "device": "cpu"} | changes
    torch.manual_seed(seed)
    if kind == "hooked":
        from transformer_lens import HookedTransformer

        return HookedTransformer(cfg)
    from transformer_lens.model_bridge import TransformerBridge

    return TransformerBridge.boot_native(cfg)


@pytest.fixture(scope="module")
def trained(kind):
    model = toy(kind)
    adam = torch.optim.AdamW(model.parameters(), 0.01, weight_decay=0.1)
    schedule = torch.optim.lr_scheduler.LinearLR(adam, 1, 0, 200)
    for batch in torch.cat([IDS, IDS, IDS]).split(60):
        adam.zero_grad()
        torch.nn.functional.cross_entropy(model(batch)[:, :-1].mT, batch[:, 1:]).backward()
        adam.step()
        schedule.step()
    return model


@pytest.fixture(scope="module")
def blank():
    return toy(zoo.CLASSES[0])


@pytest.fixture(scope="module")
def walked(blank):
    return tlb.count_bigrams(blank, IDS)


@pytest.fixture(scope="module")
def tokenizer(folder_of):
    return hf.AutoTokenizer.from_pretrained(folder_of("gpt2"))


def pairs_of(rows):
    return Counter(pair for row in rows for pair in pairwise(row))


def as_counter(counts):
    return Counter(dict(counts.matrix.todok().items()))


def followers(model, pattern="fl"):
    return tlb.next_log_probs(model, range(model.cfg.d_vocab), pattern=pattern).exp().numpy()


def distance(found, true=CHAIN):
    """Each state's total variation."""
    return np.abs(found / found.sum(1, keepdims=True) - true).sum(1) / 2


def test_a_markov_chain_is_recovered(trained, walked):
    assert distance(walked.matrix.toarray()).max() < 0.03
    found = tlb.next_words(trained, range(STATES), k=3, pattern="fl").token_ids
    assert found.tolist() == np.argsort(-CHAIN)[:, :3].tolist()
    assert distance(followers(trained)).mean() < 0.06
    assert distance(tlb.sample_counts(trained, tokens=1500).matrix.toarray()).mean() < 0.05

    result = tlb.evaluate_next_words(trained, walked, top_n=3)
    scores = result.summary.set_index("pattern")
    assert scores.loc["fl", "average_precision"] == 1 > 2 * scores["average_precision"]["unigram"]
    assert set(scores["queries"]) == {STATES}
    unigrams = np.bincount(IDS.flatten()) / IDS.numel()
    gain = (CHAIN * np.log(followers(trained) / unigrams)).sum(1).mean()
    assert scores.loc["fl", "cross_entropy_gain"] == pytest.approx(gain, abs=0.02)

    corpora = {"other": tlb.count_bigrams(trained, walks(OTHER_CHAIN, 4000)), "own": walked}
    compared = tlb.compare_corpora(trained, corpora, pattern="fl")
    true = [jensenshannon(followers(trained), m, 2, axis=1) ** 2 for m in (CHAIN, OTHER_CHAIN)]
    assert compared.nearest == "own"
    assert compared.summary["divergence"].tolist() == pytest.approx(np.mean(true, 1), abs=0.01)

    joint = unigrams[:, None] * CHAIN
    before = tlb.previous_words(trained, range(STATES), counts=walked, k=STATES, pattern="fl")
    bayes = np.take_along_axis((joint / joint.sum(0)).T, before.token_ids.numpy(), 1)
    assert distance(before.scores.exp().numpy(), bayes).mean() < 0.06


def test_fits_hold_out_half_or_need_no_corpus(trained, walked, kind):
    fitted = tlb.fit_pattern(trained, walked, start="mlp", steps=20)
    seen = fitted.token_ids.tolist()
    assert len(seen) == STATES // 2
    result = tlb.evaluate_next_words(trained, walked, patterns={"fit": fitted}, top_n=3)
    assert set(result.per_query["query_id"]) == set(range(STATES)) - set(seen)
    before = distance(followers(trained, "mlp"))
    assert distance(followers(trained, fitted))[seen].mean() < before[seen].mean()

    own = tlb.fit_pattern(trained, start="mlp", steps=20)
    assert own.fitted_to == "own samples"
    assert distance(followers(trained, own)).mean() < before.mean()
    samples = tlb.sample_counts(trained, tokens=200)
    assert tlb.fit_pattern(toy(kind), samples, steps=1).fitted_to == "corpus"  # of the same name


def test_comparisons_and_context_go_by_id(trained, kind):
    models = {"trained": trained, "fresh": toy(kind, 1, n_layers=2)}
    true = jensenshannon(*map(followers, models.values()), 2, axis=1) ** 2
    for queries, ids in ((None, range(STATES)), (torch.tensor([1, 11]), [1, 11])):
        table = tlb.compare_models(models, queries, pattern="fl").per_query.set_index("query")
        assert dict(table["divergence"]) == pytest.approx({f"<{i}>": true[i] for i in ids}, 1e-4)
    with pytest.raises(tlb.InputError, match="same d_vocab"):
        tlb.compare_models({"a": trained, "b": toy(kind, d_vocab=5)}, pattern="fl")

    related = tlb.related_words(models["fresh"], [3], link=7)
    plain = models["fresh"](torch.tensor([[d, 7] for d in range(STATES)]))[:, 1].log_softmax(-1)
    assert set(related.token_ids[0].tolist()) == set(range(STATES)) - {3, 7}
    assert torch.allclose(related.scores[0], plain[related.token_ids[0], 3], atol=1e-5)
    with pytest.raises(tlb.InputError, match="link="):
        tlb.related_words(trained, [3])


def test_five_tokens_and_no_mlp(kind, tmp_path, caplog):
    model = toy(kind, d_vocab=5, n_layers=2, attn_only=True)
    tlb.count_bigrams(model, IDS[:50] % 5).save(tmp_path / "counts")
    counts = tlb.load_counts(tmp_path / "counts", model)
    assert as_counter(counts) == pairs_of((IDS[:50] % 5).tolist())
    assert sorted(tlb.select_queries(counts)) == [*range(5)]

    result = tlb.run_evaluation(model, counts).popitem()[1]["next"]
    assert set(result.summary["top_n"]) == {1}
    assert "top_n is [1], not [10, 50, 100]" in repr(result)
    gold = counts.matrix.toarray().argmax(1)

    def precision(pattern):
        shares = followers(model, pattern)
        return np.mean(1 / (shares >= shares[range(5), gold][:, None]).sum(1))

    scores = result.summary.set_index("pattern")["average_precision"]
    assert scores["fl"] == pytest.approx(precision("fl"))
    caplog.clear()
    heads = tlb.map_heads(model, counts, fitted=tlb.fit_pattern(model, counts, steps=2))
    assert "top_n is [1], not [10]" in caplog.text
    second_alone = torch.tensor([[[0.0, 1], [0, 0]]])
    assert heads.table["ap_effect"][0] == pytest.approx(precision("fl") - precision(second_alone))
    assert heads.table.query("part == 'mlp'")["gain_effect"].abs().max() < 1e-6
    phrases = tlb.evaluate_phrases(model, counts, top_n=[2, 3])
    assert set(phrases.summary["top_n"]) == {2}
    with pytest.raises(tlb.InputError, match="needs words and sentences"):
        tlb.evaluate_context_words(model, counts)

    tlb.save_table(model, tmp_path / "table.parquet", pattern="fl")
    table = tlb.load_table(tmp_path / "table.parquet", model)
    saved = table.pivot_table("log_prob", "query_id", "token_id")
    assert np.exp(saved.to_numpy()) == pytest.approx(followers(model), abs=1e-6)


def test_results_are_saved_with_their_source(blank, walked, tmp_path):
    for result in (tlb.evaluate_next_words(blank, walked), tlb.map_heads(blank, walked)):
        tlb.save_results(result, tmp_path)
    assert json.loads((tmp_path / "next.json").read_text())["corpus"]["sources"] == walked.sources
    assert "token ids, 64,000 tokens" in tlb.write_report(tmp_path).read_text("utf-8")
    assert walked.plot().axes and tlb.select_queries(walked).plot().axes


def test_a_model_of_classes_is_refused(kind, walked):
    model = toy(kind, d_vocab_out=STATES - 1)
    for call in (tlb.sample_counts, lambda model: tlb.evaluate_next_words(model, walked)):
        with pytest.raises(tlb.InputError, match="d_vocab_out"):
            call(model)


@pytest.mark.parametrize("block", [5, 40, 2**20])
def test_ids_in_every_form(blank, block, monkeypatch):
    monkeypatch.setattr(token_ids, "_BLOCK", block)
    grid = IDS[:9]
    rows, flat = grid.tolist(), grid.flatten().tolist()
    ragged = [row[:length] for length, row in enumerate(rows)]
    data = datasets.Dataset.from_dict({"ids": ragged, "label": range(9)})
    for expected, forms in (
        (rows, [grid, grid.numpy().astype("u1"), rows, [*grid], iter(grid.split(4))]),
        (rows, [torch.utils.data.DataLoader(grid, 2), torch.utils.data.Subset(grid, range(9))]),
        ([flat], [grid.flatten(), flat, iter(flat), [*grid.flatten()], pd.Series(flat)]),
        (ragged, [ragged, np.array(ragged, object), data, data.with_format("torch"), data["ids"]]),
        (ragged, [data.to_iterable_dataset().map(dict), data.to_pandas(), iter(data)]),
    ):
        triples = Counter(t for row in expected for t in zip(row, row[1:], row[2:], strict=False))
        for form in forms:
            counts = tlb.count_bigrams(blank, form, column="ids")
            assert as_counter(counts) == pairs_of(expected)
            assert counts.tokens == sum(map(len, expected))
            assert counts.lines == sum(map(bool, expected))
            blocks = [ids.tolist() for ids in counts.token_blocks()]
            kept = (t for ids in blocks for t in zip(ids, ids[1:], ids[2:], strict=False))
            assert Counter(t for t in kept if -1 not in t) == triples


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ([[1, 2, -100]], "-100 is negative"),
        (torch.tensor([[1, -1, 2]]), "-1 is negative"),
        (np.array([1, 2**32 + 1]), "outside the range 0 to 11"),
        ([1, STATES], "outside the range"),
        (IDS.float(), "whole numbers"),
        (IDS.bfloat16(), "whole numbers"),
        (IDS > 3, "whole numbers"),
        ([[1, None]], "whole numbers"),
        (IDS[None], "more axes"),
        (torch.utils.data.TensorDataset(IDS, IDS), "more axes"),
        ([[1, 2], 3], "have int"),
        ([[1, 2], "a b"], "have str"),
        (IDS[0, :, None], "No sequence holds two"),
        (IDS[:0], "No sequence holds two"),
        ([], "nothing to count"),
        ({"input_ids": IDS}, "Give one of .*input_ids"),
        ([{"input_ids": [1, 2]}], "no column 'text'.*input_ids"),
        ([{"text": 1}, {"text": 2}], "holds int"),
        (["The cat sat."], "no tokenizer"),
    ],
)
def test_bad_ids(blank, given, message):
    with pytest.raises(tlb.InputError, match=message):
        tlb.count_bigrams(blank, given)


def test_strings_and_their_ids_count_as_their_file(tokenizer, counts, corpus):
    lines = corpus_oracle.sample_lines()
    data = datasets.Dataset.from_dict({"text": ["", None, *lines]})
    for form in (lines, iter(lines), np.array(lines), [corpus.read_text()], data, iter(data)):
        found = tlb.count_bigrams(tokenizer, form)
        assert found.digest == counts.digest
        with pytest.raises(tlb.InputError, match="counted twice"):
            found + counts
    rows = tokenizer([line.strip() for line in lines]).input_ids
    (line_break,), end = tokenizer.encode("\n"), tokenizer.eos_token_id
    packed = [i for row in rows for i in (*row, line_break, line_break)]
    for form in (rows, packed, [[end, *row, end, end] for row in rows]):
        found = tlb.count_bigrams(tokenizer, form)
        assert (found.digest, found.lines) == (counts.digest, counts.lines)
        with pytest.raises(tlb.InputError, match="counted twice"):
            found + counts
    with pytest.raises(tlb.InputError, match="are for text"):
        tlb.count_bigrams(tokenizer, rows, lowercase=True)


def test_the_same_ids_are_not_added_twice(blank, walked):
    first, second = (tlb.count_bigrams(blank, half) for half in IDS.chunk(2))
    assert (first + second).digest == walked.digest
    with pytest.raises(tlb.InputError, match="counted twice"):
        first + second + tlb.count_bigrams(blank, IDS[:2000].flatten().tolist())
    with pytest.raises(tlb.InputError, match="with 12 tokens and no tokenizer"):
        walked.require_model(toy(zoo.CLASSES[0], d_vocab=5))


def test_a_mistyped_name_is_not_text(tokenizer, tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my books").mkdir()
    (tmp_path / "my books/a b.txt").write_text("the cat")
    for names in (["my books"], iter(["my books/*"]), ("my b??ks",), tmp_path.glob("*/*")):
        assert tlb.count_bigrams(tokenizer, names).sources[0]["name"].endswith("a b.txt")
    for names in (
        "the cat sat.",
        ["corpus"],
        ["my corpus.txt"],
        ["my corpus.txtt", "コーパス.txt"],
        iter(["my boks/"]),
        ["my books", "my boks"],
        ["corpus.txt", "my boks"],
        [tmp_path / "my books", "my boks"],
    ):
        with pytest.raises(tlb.InputError, match=r"no text at|there is no file"):
            tlb.count_bigrams(tokenizer, names)
    for strings in (["The cat sat.", "", ".", "Yes", "* * *", "km/h", "a " * 5000], ["my books\n"]):
        assert tlb.count_bigrams(tokenizer, strings).sources[0]["name"] == "strings"
    assert not caplog.text
    tlb.count_bigrams(tokenizer, ["my boks"])
    assert "No file is called" in caplog.text


def test_a_stream_is_not_held(blank, monkeypatch):
    monkeypatch.setattr(token_ids, "_BLOCK", 2**12)
    monkeypatch.setattr("transformer_lens_bigram.corpus.count_job._FEWEST_TO_MERGE", 2**12)
    tracemalloc.start()
    counts = tlb.count_bigrams(blank, (np.arange(10_000) % STATES for _ in range(200)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < counts.tokens == 2_000_000  # under a byte for each


def test_the_default_pattern_and_the_average_find_the_chain(trained):
    for way in ("calibrated", "averaged"):
        found = tlb.next_log_probs(trained, range(STATES), way).exp().numpy()
        assert jensenshannon(found, CHAIN, axis=1).mean() < 0.1
    losses = tlb.evaluate_text(trained, IDS, n_tokens=2000).summary.set_index("predictor")["loss"]
    assert losses["bigram"] == pytest.approx(entropy(CHAIN, axis=1).mean(), abs=0.06)
    assert (
        tlb.explain_bigram(trained, 0, int(CHAIN[0].argmax()), n_neurons=8).ablations["cut"][1]
        > 0.15
    )


@pytest.mark.parametrize(
    "changes", [{"n_ctx": 3, "d_vocab_out": 5}, {"attn_only": True}, {"n_ctx": 2}]
)
def test_the_default_pattern_suits_odd_models(kind, changes):
    log_probs = tlb.next_words(toy(kind, **changes), range(STATES), k=3).log_probs
    assert log_probs.isfinite().all() and len(log_probs.unique(dim=0)) == STATES
