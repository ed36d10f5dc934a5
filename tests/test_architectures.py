"""Every architecture, raw and processed, against the oracle."""

import logging

import pytest
import torch

import transformer_lens_bigram as tlb
from tests import zoo
from tests.checks import EVERY_TOKEN, as_log_probs, assert_close


@pytest.fixture(scope="module", params=zoo.CONFIGS)
def architecture(request):
    return request.param


@pytest.fixture(scope="module", params=["raw", "processed"])
def pair(request, architecture, load, oracle_of):
    steps = dict.fromkeys(zoo.STEPS, request.param == "processed")
    if architecture == "mixtral" and zoo.LENS < (3, 0):
        steps["fold_ln"] = False  # refused: see test_processed_weights.py
    return load(architecture, **steps), oracle_of(architecture)


@pytest.mark.parametrize("pattern", ["fl", "flqk", "mlp", "second", "first-two"])
def test_the_papers_patterns_on_the_fast_path(pair, pattern):
    model, oracle = pair
    assert 0.02 < oracle.weights("flqk", EVERY_TOKEN)[:, 0, 0].mean() < 0.98
    actual = tlb.next_log_probs(model, EVERY_TOKEN, pattern=pattern)
    assert_close(actual, oracle.log_probs(EVERY_TOKEN, pattern))


@pytest.mark.parametrize("depth", [1, 2, 3])
def test_early_read_out(pair, depth):
    model, oracle = pair
    actual = tlb.next_log_probs(model, EVERY_TOKEN, depth=depth, pattern="fl")
    assert_close(actual, oracle.log_probs(EVERY_TOKEN, "fl", depth=depth))


@pytest.mark.parametrize("norm", [False, True])
def test_self_similarity(pair, norm):
    model, oracle = pair
    actual = tlb.self_similarity(model, EVERY_TOKEN, norm=norm, scale=norm)
    expected = oracle.self_similarity(EVERY_TOKEN, norm=norm, scale=norm)
    torch.testing.assert_close(actual, expected, rtol=2e-3, atol=1e-7)


def test_a_full_intervention_on_sequences_and_on_the_fast_path(pair):
    model, oracle = pair
    weights = torch.rand(zoo.TOKENS, zoo.LAYERS, zoo.HEADS) * torch.tensor([1, 0, 1])[:, None]
    fill, position = torch.randn(zoo.LAYERS, zoo.HEADS, model.cfg.d_head), torch.randn(zoo.WIDTH)
    mlp = torch.rand(zoo.TOKENS, zoo.LAYERS)

    def pattern(model, ids):
        return tlb.Intervention(weights[ids], fill, position, mlp[ids])

    expected = oracle.log_probs(EVERY_TOKEN, weights, fill=fill, position=position, mlp=mlp)
    assert_close(tlb.next_log_probs(model, EVERY_TOKEN, pattern=pattern, batch_size=70), expected)
    tokens = torch.randint(zoo.TOKENS, (3, 12))
    hooked = model.run_with_hooks(tokens, fwd_hooks=tlb.make_hooks(model, pattern, tokens))
    assert_close(as_log_probs(hooked), expected[tokens.flatten()])
    with tlb.attach(model, pattern):
        assert_close(as_log_probs(model(tokens)), expected[tokens.flatten()])


def test_silent_attention_is_skipped(pair, architecture, kind, caplog):
    with caplog.at_level(logging.INFO, "transformer_lens_bigram"):
        tlb.next_words(pair[0], EVERY_TOKEN, pattern="fl")
    # Bloom's own attention adds the residual, so its output is not constant.
    skippable = (architecture, kind) != ("bloom", "bridge")
    assert ("silent attention" in caplog.text) == skippable
