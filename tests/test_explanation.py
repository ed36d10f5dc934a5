"""Explanations, against finite differences and ablations on plain Hugging Face models."""

from contextlib import ExitStack

import numpy as np
import pandas as pd
import pytest
import torch

import transformer_lens_bigram as tlb
from tests import zoo
from tests.checks import assert_close, hook_count
from transformer_lens_bigram.cli.main import main
from transformer_lens_bigram.corpus.passages import before_occurrences

QUERY = 270
LINES = [[*range(40 + line, 43 + 2 * line), QUERY, 50] for line in range(8)]
PROJECTIONS = {
    "gpt2": {"neuron": "transformer.h.{}.mlp.c_proj", "head": "transformer.h.{}.attn.c_proj"},
    "qwen2": {
        "neuron": "model.layers.{}.mlp.down_proj",
        "head": "model.layers.{}.self_attn.o_proj",
    },
    "opt": {
        "neuron": "model.decoder.layers.{}.fc2",
        "head": "model.decoder.layers.{}.self_attn.out_proj",
    },
}


@torch.no_grad()
def log_probs(plain, ids, scalings=()):
    """Each scaling is (part, block, number, factor, the positions that it applies to)."""

    def scaler(part, number, factor, where):
        def scale(module, args):
            values = args[0].reshape(
                len(ids), zoo.HEADS if part == "head" else args[0].shape[-1], -1
            )
            (values := values.clone())[where, number] *= factor
            return values.view_as(args[0])

        return scale

    with ExitStack() as stack:
        for part, block, *how in scalings:
            module = plain.get_submodule(PROJECTIONS[plain.config.model_type][part].format(block))
            stack.enter_context(module.register_forward_pre_hook(scaler(part, *how)))
        return plain(torch.tensor([ids])).logits[0, :, : zoo.TOKENS].log_softmax(-1)


def probabilities(plain, texts, size, scalings=()):
    found = (log_probs(plain, t[:-1], scalings)[-size:][range(size), t[-size:]] for t in texts)
    return torch.stack([own.sum().exp() for own in found])


def everywhere(table, part, factor):
    return [(part, b, n, factor, slice(None)) for b, n in table[["block", part]].to_numpy()]


@pytest.mark.parametrize(
    ("architecture", "follower", "processed"),
    [
        ("gpt2", (284,), False),
        ("gpt2", (284, 9), True),
        ("qwen2", (284,), False),
        ("opt", (284,), False),
    ],
)
def test_effects_and_ablations(load, folder_of, architecture, follower, processed):
    model = load(architecture, **dict.fromkeys(zoo.STEPS, processed))
    model(torch.tensor([[QUERY]]))  # a bridge's first pass installs hooks of its own
    plain = zoo.load_plain(folder_of(architecture), torch.float64)
    size, hooks = len(follower), hook_count(model)
    why = tlb.explain_bigram(model, QUERY, follower, contexts=LINES, n_neurons=6, verify=1)
    contexts = before_occurrences(tlb.count_bigrams(model, LINES), QUERY, 12, 32, 0)
    texts = [[0, *context, QUERY, *follower] for context in contexts]
    assert len(texts) == 8 and hook_count(model) == hooks

    def slope(part, row, *others):
        nudged = (
            (part, int(row["block"]), int(row[part]), 1 + step, slice(-size, None))
            for step in (1e-2, -1e-2)
        )
        up, down = (
            probabilities(plain, texts[::2], size, [*others, one]).logit() for one in nudged
        )
        return ((up - down).mean() / 2e-2).item()

    top, head = why.neurons.iloc[0], why.heads.iloc[0]
    halved = everywhere(leading := why.neurons.nlargest(12, "lone_effect"), "neuron", 0.5)
    assert top["lone_effect"] == pytest.approx(slope("neuron", top), rel=0.01)
    assert top["effect"] == pytest.approx(
        (1 + (0 in leading.index)) * slope("neuron", top, *halved), rel=0.01
    )
    assert head["effect"] == pytest.approx(slope("head", head), rel=0.01)
    assert (
        why.neurons["effect"].is_monotonic_decreasing
        and why.heads["effect"].is_monotonic_decreasing
    )

    def cut(table, part):
        before, after = (
            probabilities(plain, texts[1::2], size, s) for s in ([], everywhere(table, part, 0))
        )
        return pytest.approx(1 - (after.mean() / before.mean()).item(), abs=2e-3)

    cuts = why.ablations.set_index("ablated")["cut"]
    assert cuts["top neurons"] == cut(why.neurons[:6], "neuron")
    assert cuts["top heads"] == cut(why.heads[:3], "head")
    assert (top["cut"], head["cut"]) == (cut(why.neurons[:1], "neuron"), cut(why.heads[:1], "head"))

    erased = everywhere(why.neurons[:6], "neuron", 0)
    logits = model.run_with_hooks(torch.tensor([LINES[3]]), fwd_hooks=why.erase(6))
    assert_close(
        logits[0, :, : zoo.TOKENS].log_softmax(-1), log_probs(plain, LINES[3], erased).float()
    )
    gaps = [
        (log_probs(plain, ids) - log_probs(plain, ids, erased))[range(len(ids) - 2), ids[1:-1]]
        for ids in ([0, *line] for line in LINES)
    ]
    loss = why.ablations.set_index("ablated").loc["top neurons", "loss_change"]
    assert loss == pytest.approx(torch.cat(gaps).mean().item(), abs=1e-3)


@pytest.mark.one_lens
def test_a_model_in_memory_and_one_of_experts(folder_of, decoder):
    ours, theirs = (
        tlb.explain_bigram(model, " New", " York", verify=0)
        for model in (decoder, tlb.load_model(zoo.load_plain(folder_of("gpt2"))))
    )
    pd.testing.assert_frame_equal(ours.neurons[:20], theirs.neurons[:20], atol=1e-4)
    experts = tlb.explain_bigram(tlb.load_model(folder_of("mixtral")), " New", " York", verify=0)
    assert experts.ablations["ablated"].tolist() == ["nothing", "top heads"]
    with pytest.raises(tlb.InputError, match="no MLP neurons"):
        experts.erase(5)


@pytest.mark.one_lens
def test_the_command(folder_of, corpus, tmp_path, capsys):
    options = ["--corpus", str(corpus), "--verify=1", f"--save={tmp_path}"]
    assert main(["explain", str(folder_of("gpt2")), "New", "kiwi", *options]) == 0
    assert "random neurons" in capsys.readouterr().out
    why = tlb.load_results(tmp_path)
    assert why.provenance["bigram"] == [" New", " kiwi"] and why.erase(3)
    np.testing.assert_allclose(why.side_effects.eval("after - before"), why.side_effects["change"])


@pytest.mark.one_lens
@pytest.mark.pretrained
def test_gpt2s_neurons_cause_its_bigram(monkeypatch):
    monkeypatch.setattr("transformer_lens_bigram.bigram.analysis.explanation._OTHER_TEXTS", 1)
    starts = [
        "She flew to",
        "He lives in",
        "A bank in",
        "They left",
        "Trade with",
        "I love",
        "In",
        "From",
    ]
    lines = [f"{start} Hong Kong" for start in starts]
    why = tlb.explain_bigram(tlb.load_model("gpt2"), " Hong", " Kong", contexts=lines, verify=0)
    cuts = why.ablations.set_index("ablated")["cut"]
    assert cuts["top neurons"] > 0.7 and abs(cuts["random neurons"]) < 0.05
