"""Reading the real model where a pattern is read out."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import jensenshannon

import transformer_lens_bigram as tlb
from tests import zoo
from tests.checks import assert_close
from transformer_lens_bigram.bigram.averaging import _shares
from transformer_lens_bigram.corpus.passages import before_occurrences, sampled_passages

TEXTS = [[5, 270, 31, 284], [284, 9], [17, 18, 19]]
QUERIES = [270, 284, 40]


@torch.no_grad()
def after(plain, ids):
    return plain(torch.tensor([[0, *ids]])).logits[0, -1, : zoo.TOKENS].softmax(-1)


def exact_average(plain, query, weighers):
    contexts = [text[:end] for text in TEXTS for end in range(len(text) + 1)]
    odds = torch.tensor([sum(after(one, x)[query] for one in weighers) for x in contexts])
    return odds @ torch.stack([after(plain, [*x, query]) for x in contexts]) / odds.sum()


@pytest.mark.parametrize("architecture", ["gpt2", "neox"])
def test_with_every_context_drawn_the_average_is_exact(load, oracle_of, architecture, monkeypatch):
    monkeypatch.setattr("transformer_lens_bigram.model.fast.prefixes.FEWEST_TO_GAIN", 0)
    plain = oracle_of(architecture).model
    expected = torch.stack([exact_average(plain, query, [plain]) for query in QUERIES]).log()
    for batch_size in (None, 2):
        way = tlb.Averaged(iter(TEXTS), draws=20)
        assert_close(
            tlb.next_log_probs(load(architecture), QUERIES, way, batch_size=batch_size), expected
        )


@pytest.mark.one_lens
def test_the_draws_weigh_contexts_by_their_odds():
    odds = torch.rand(1, 10, 10) ** 6
    mean = sum(_shares(odds.log(), tlb.Averaged(draws=16, seed=seed)) for seed in range(600)) / 600
    torch.testing.assert_close(mean.float(), odds / odds.sum(), atol=0.003, rtol=0.06)
    assert _shares(odds.log(), tlb.Averaged(draws=16)).count_nonzero() == 16


def test_a_query_does_not_depend_on_the_others(shared_model):
    together = tlb.next_log_probs(shared_model, QUERIES, "averaged")
    assert_close(tlb.next_log_probs(shared_model, QUERIES[1:2], "averaged"), together[1:2], 1e-3)


@pytest.mark.one_lens
def test_models_are_compared_in_the_same_contexts(folder_of, decoder):
    other, plain = (
        tlb.load_model(folder_of("gpt2", 1)),
        [zoo.load_plain(folder_of("gpt2", s)) for s in (0, 1)],
    )
    table = tlb.compare_models([decoder, other], [" New"], pattern=tlb.Averaged(TEXTS)).per_query
    query = decoder.tokenizer.encode(" New")[0]
    expected = jensenshannon(*(exact_average(one, query, plain) for one in plain), base=2) ** 2
    assert table["divergence"].item() == pytest.approx(expected, abs=1e-4)
    same = tlb.compare_models({"a": decoder, "b": tlb.load_model(folder_of("gpt2"))})
    assert same.per_query["divergence"].max() < 1e-5
    assert same.summary["pattern"].tolist() == ["averaged"]


@pytest.mark.one_lens
def test_they_go_wherever_a_pattern_is_read_out(decoder, counts, corpus, tmp_path):
    ways = ["untouched", "after-bos", f"averaged:{corpus}"]
    tasks = {"tasks": ["next", "context", "phrases"], "min_candidates": 2, "n_queries": 4}
    (found,) = tlb.sweep_evaluations(decoder, {"c": counts}, patterns=ways, **tasks).values()
    assert {*found["next"].summary["pattern"]} == {*ways, "unigram"}
    assert {*ways} < {*found["phrases"].summary["pattern"]}
    tlb.save_table(decoder, tmp_path / "table", "after-bos", k=1)
    expected = tlb.phrase_words(decoder, [[5]], k=1).token_ids.item()
    assert tlb.load_table(tmp_path / "table")["token_id"][5] == expected
    for refused in (
        lambda: tlb.make_hooks(decoder, "averaged", torch.tensor([[1]])),
        lambda: tlb.context_words(decoder, [(1, 2)], pattern="untouched"),
        lambda: tlb.map_heads(decoder, counts, pattern="after-bos"),
    ):
        with pytest.raises(tlb.InputError, match="no head weights"):
            refused()


@pytest.mark.one_lens
@given(
    st.lists(st.lists(st.integers(40, 43), min_size=2, max_size=12), min_size=1, max_size=8),
    st.integers(2, 6),
)
def test_passages_and_contexts_are_stretches_of_their_lines(decoder, lines, length):
    counts = tlb.count_bigrams(decoder, lines)
    parts = [
        (number, start + 1, line[start : start + length])
        for number, line in enumerate(lines, 1)
        for start in range(0, len(line) - 1, length)
    ]
    assert sampled_passages(counts, length, 1000, 0) == parts
    assert sum(len(p.ids) for p in sampled_passages(counts, length, 3, 0)) < 3 + length
    possible = [
        line[max(0, at - length) : at]
        for line in lines
        for at in np.flatnonzero(np.equal(line, 40))
    ]
    found = before_occurrences(counts, 40, length, 5, 0)
    assert all(context in possible for context in found) and bool(found) == bool(possible)
