"""Scores on running text, against plain loops."""

from collections import Counter
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import entropy

import transformer_lens_bigram as tlb
from tests import corpus_oracle, zoo
from transformer_lens_bigram.cli.main import main

LINES = [" ".join(corpus_oracle.sample_lines(12, seed)) + " lazy" for seed in range(6)]
LINES = [line[:70] for line in LINES]


def count_models(pairs, ordinary):
    """Interpolated Kneser-Ney, and the unigram of the followers, each with one added."""
    times = Counter(pairs.values())
    discount = times[1] / (times[1] + 2 * times[2]) if times[1] and times[2] else 0.75
    table = np.zeros((zoo.TOKENS, zoo.TOKENS))
    for pair, count in pairs.items():
        table[pair] = count
    unigram, fallback = ((own + 1) * ordinary for own in (table.sum(0), (table > 0).sum(0)))

    def bigram(first):
        if not (total := table[first].sum()):
            return fallback / fallback.sum()
        seen = (table[first] - discount).clip(min=0) / total
        return seen + (1 - seen.sum()) * fallback / fallback.sum()

    return {"unigram": lambda first: unigram / unigram.sum(), "bigram": bigram}


def test_every_measure(shared_model, oracle, counts):
    tokenizer = shared_model.tokenizer
    ordinary = np.array([i > 0 and tokenizer.decode([i]) not in "\n\r" for i in range(zoo.TOKENS)])
    pairs = corpus_oracle.pair_counts(corpus_oracle.encode(tokenizer, corpus_oracle.sample_lines()))
    predictors = count_models(pairs, ordinary)
    predictors["fl"] = lambda first: oracle.log_probs(torch.tensor([first]), "fl")[0].exp().numpy()
    rows = {name: [] for name in (*predictors, "model")}
    for ids in corpus_oracle.encode(tokenizer, LINES):
        with torch.no_grad():
            real = oracle.model(torch.tensor([[0, *ids]])).logits[0, 1:, : zoo.TOKENS].softmax(-1)
        for (first, token), p in zip(pairwise(ids), real.numpy(), strict=False):
            for name, own in rows.items():
                q = p if name == "model" else predictors[name](first)
                agrees = p[ordinary].argmax() == q[ordinary].argmax()
                own.append((-np.log(q[token]), entropy(p[ordinary], q[ordinary]), agrees))

    result = tlb.evaluate_text(shared_model, LINES, patterns="fl", counts=counts, batch_size=100)
    assert result.summary["predictor"].tolist() == list(rows)
    for row in result.summary.itertuples():
        expected = np.array(rows[row.predictor], float)
        found = result.per_token[result.per_token["predictor"] == row.predictor]
        np.testing.assert_allclose(
            found[["surprisal", "kl", "agrees"]].astype(float), expected, atol=2e-4
        )
        correlation = np.corrcoef(expected[:, 0], np.array(rows["model"])[:, 0])[0, 1]
        means = (row.loss, row.kl, row.agreement, row.correlation)
        assert means == pytest.approx((*expected.mean(0), correlation), abs=2e-4)
        assert row.loss_low < row.loss < row.loss_high
    assert found[["line", "position"]].to_numpy()[[0, -1]].tolist() == [[1, 2], [6, len(ids)]]


@pytest.mark.one_lens
def test_counts_are_never_scored_on_text_that_they_hold(decoder, counts):
    def losses(**options):
        return tlb.evaluate_text(decoder, LINES, patterns=[], **options).summary["loss"].tolist()

    holding = tlb.count_bigrams(decoder, corpus_oracle.sample_lines() + LINES, markup="none")
    assert losses(counts=holding) == pytest.approx(losses(counts=counts))
    mixed = [
        *corpus_oracle.sample_lines()[:3],
        *LINES,
    ]  # short lines that it holds, beside new ones
    rest = tlb.count_bigrams(decoder, corpus_oracle.sample_lines()[3:])
    tables = (
        tlb.evaluate_text(decoder, mixed, patterns=[], counts=c).summary for c in (counts, rest)
    )
    pd.testing.assert_frame_equal(*tables)
    alone = tlb.evaluate_text(decoder, LINES)
    assert alone.summary["predictor"].tolist() == ["fl", "calibrated", "model"]
    assert "too little other text" in alone.notes[0]


@pytest.mark.one_lens
def test_the_command(folder_of, decoder, corpus, tmp_path, capsys):
    command = ["text", str(folder_of("gpt2")), str(corpus), "--tokens=90", f"--save={tmp_path}"]
    assert main(command) == 0
    expected = tlb.evaluate_text(decoder, corpus, n_tokens=90)
    assert "bigram" in capsys.readouterr().out and 50 < expected.summary["tokens"][0] < 150
    assert repr(tlb.load_results(tmp_path)) == repr(expected)
    assert main([*command, "--seed=1"]) == 1 and "--overwrite" in capsys.readouterr().err
    tlb.save_results(expected, tmp_path)  # the same numbers may replace them
    with pytest.raises(tlb.InputError, match="another model, data or setting"):
        tlb.save_results(tlb.evaluate_text(decoder, LINES), tmp_path)
