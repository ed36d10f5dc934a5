"""Real models in float32, against the oracle in float64."""

from functools import cache, lru_cache, partial

import pytest
import torch
from transformers import AutoTokenizer

import transformer_lens_bigram as tlb
from tests import zoo
from tests.checks import assert_close
from tests.oracle import Oracle

pytestmark = pytest.mark.pretrained

IDS = torch.randperm(49000, generator=torch.Generator().manual_seed(0))[:128]
PAIR = 968, 1971


@lru_cache(maxsize=1)
def oracle_of(name):
    return Oracle(zoo.load_plain(name, torch.float64), len(AutoTokenizer.from_pretrained(name)))


@cache
def expected_log_probs(name, pattern):
    return oracle_of(name).log_probs(IDS, pattern)


@cache
def expected_context(name):
    weights_of = partial(oracle_of(name).weights, "fl")
    return [oracle_of(name).context_score(*PAIR, word, weights_of) for word in IDS[:3].tolist()]


def check(model, name, patterns, atol):
    for pattern in patterns:
        expected = expected_log_probs(name, pattern)
        assert_close(tlb.next_log_probs(model, IDS, pattern=pattern), expected, atol)
        tokens = IDS[:12].view(2, 6)
        with torch.no_grad(), tlb.attach(model, pattern):
            logits = model(tokens).flatten(0, 1)[:, : expected.shape[1]]
        assert_close(logits.log_softmax(-1), expected[:12], atol)


def check_context(model, name):
    actual, expected = (
        tlb.context_scores(model, [PAIR], IDS, pattern="fl")[0, :3],
        expected_context(name),
    )
    assert actual.tolist() == pytest.approx(expected, abs=2e-3 * max(map(abs, expected)))


def test_gpt2():
    model = tlb.load_model("gpt2", device="cpu")
    check(model, "gpt2", ["fl", "flqk", "mlp", "first-two"], 1e-3)
    check_context(model, "gpt2")


def test_gpt2_with_the_default_processing(kind):
    if kind == "hooked":
        from transformer_lens import HookedTransformer

        model = HookedTransformer.from_pretrained("gpt2", device="cpu")
    else:
        model = zoo.load_lens("gpt2", kind, **dict.fromkeys(zoo.STEPS, True))
    check(model, "gpt2", ["fl", "flqk"], 2e-3)  # the folding itself rounds
    check_context(model, "gpt2")


@pytest.mark.parametrize(
    ("name", "atol"),
    # On these, Hugging Face's own float32 pass is up to 8e-3 from its float64 one.
    [("EleutherAI/pythia-70m", 1e-2), ("HuggingFaceTB/SmolLM2-135M", 2e-2)],
)
@pytest.mark.parametrize("processed", [False, True])
def test_rotary_models(name, atol, kind, processed):
    model = zoo.load_lens(name, kind, **dict.fromkeys(zoo.STEPS, processed))
    check(model, name, ["fl", "flqk"], atol)
