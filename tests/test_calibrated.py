"""The calibrated pattern, against least squares on plain Hugging Face models."""

from contextlib import ExitStack

import numpy as np
import pytest
import torch

import transformer_lens_bigram as tlb
from tests import zoo
from tests.checks import EVERY_TOKEN, as_log_probs, assert_close, hook_count
from tests.oracle import MLP_ENDS
from transformer_lens_bigram.heads import calibrated
from transformer_lens_bigram.model.fast.writing import write_texts


def recorded(oracle, run):
    """What enters each block's attention and its output projection, and what each MLP adds."""
    seen = {"x": [], "z": [], "mlp": []}

    def keep(name, of):
        return lambda module, args, kwargs, output: seen[name].append(of(args, kwargs, output))

    with ExitStack() as stack, torch.no_grad():
        for block in oracle.blocks:
            attention = block.get_submodule(oracle.attention)
            for module, hook in {
                attention: keep("x", lambda a, k, out: a[0] if a else k["hidden_states"]),
                attention.get_submodule(oracle.output): keep("z", lambda a, k, out: a[0]),
                block.get_submodule(MLP_ENDS.get(oracle.kind, "mlp")): keep("mlp", lambda *c: c[2]),
            }.items():
                stack.enter_context(module.register_forward_hook(hook, with_kwargs=True))
        run()
    return {name: [own.reshape(-1, own.shape[-1]) for own in each] for name, each in seen.items()}


def expected_log_probs(oracle, texts, chosen):
    seen, words = recorded(oracle, lambda: oracle.model(texts)), texts.flatten()[chosen]
    weights, fill = torch.zeros(1, zoo.LAYERS, zoo.HEADS), []
    for layer in range(zoo.LAYERS):
        v = torch.stack([oracle.values(layer, x) for x in seen["x"][layer][chosen]]).detach()
        z, (count, _, size) = seen["z"][layer][chosen].view(v.shape), v.shape
        for head in range(zoo.HEADS):
            design = np.column_stack([v[:, head].flatten(), np.tile(np.eye(size), (count, 1))])
            w, *constant = np.linalg.lstsq(design, z[:, head].flatten().numpy(), rcond=None)[0]
            weights[0, layer, head] = w
            fill.append(torch.tensor(constant).float() / (1 - w))
    options = {"fill": torch.stack(fill).view(zoo.LAYERS, zoo.HEADS, -1), "position": None}
    if oracle.positions:
        table = oracle.model.get_submodule(oracle.positions)
        places = chosen % texts.shape[1] + getattr(table, "offset", 0)
        options["position"] = table.weight[places].mean(0).detach()

    def logits(ids):
        each = len(ids), -1
        return oracle.logits(
            ids[:, None], weights.expand(*each, -1), mlp=mlp.expand(each), **options
        )

    mlp, some = torch.ones(1, zoo.LAYERS), slice(None, None, -(-len(words) // 128))
    for layer in range(zoo.LAYERS):
        alone = recorded(oracle, lambda: logits(words[some]))["mlp"][layer]
        pairs = zip(alone.numpy(), seen["mlp"][layer][chosen][some].numpy(), strict=True)
        mlp[0, layer] = (1 + np.median([np.polyfit(*pair, 1)[0] for pair in pairs])) / 2
    return as_log_probs(logits(EVERY_TOKEN))


@pytest.mark.parametrize("processed", [False, True])
@pytest.mark.parametrize("architecture", ["gpt2", "neox", "opt", "qwen2"])
def test_it_is_the_least_squares_fit(load, oracle_of, architecture, processed):
    model = load(architecture, **dict.fromkeys(zoo.STEPS, processed))
    texts = write_texts(model, 32, 32, seed=0)
    expected = expected_log_probs(
        oracle_of(architecture), texts, calibrated._typical_words(model, texts)
    )
    assert_close(tlb.next_log_probs(model, EVERY_TOKEN), expected, atol=3e-3)


def test_the_texts_are_the_models_own_samples(shared_model, oracle):
    drawn = write_texts(shared_model, 4000, 2, seed=1)[:, 1]
    with torch.no_grad():
        expected = oracle.model(torch.tensor([[0]])).logits[0, 0, 1 : zoo.TOKENS].softmax(-1)
    shares = drawn.bincount(minlength=zoo.TOKENS) / len(drawn)
    assert shares[0] == 0  # the one special token
    assert ((shares[1:] - expected).abs() < 5 * (expected / len(drawn)).sqrt() + 1e-3).all()


def test_it_is_repeatable_and_leaves_no_trace(load):
    first, second = load(), load().train()
    first(EVERY_TOKEN[None, :2])  # a bridge's first pass installs hooks of its own
    hooks, state = hook_count(first), torch.get_rng_state()
    with torch.inference_mode():
        found = tlb.next_log_probs(first, EVERY_TOKEN)
    assert torch.get_rng_state().equal(state) and hook_count(first) == hooks
    assert_close(tlb.next_log_probs(second, EVERY_TOKEN[5:6]), found[5:6])
    with tlb.attach(first, "calibrated"):
        logits = first(EVERY_TOKEN[None, :8])
    logits.sum().backward()
    assert_close(found[:8], as_log_probs(logits))


def test_it_is_made_once_and_again_after_any_edit(load, monkeypatch):
    made, calibrate = [], calibrated._calibrate
    monkeypatch.setattr(calibrated, "_calibrate", lambda model: made.append(1) or calibrate(model))
    used, fresh = load(), load()
    before = tlb.next_log_probs(used, EVERY_TOKEN)
    assert_close(
        tlb.next_log_probs(used, EVERY_TOKEN, tlb.calibrate(used)), before[:, : zoo.TOKENS]
    )
    assert len(made) == 1
    for model in (used, fresh):  # through .data, which torch does not notice
        weight = next(p for p in model.blocks[1].mlp.parameters() if p.ndim == 2).data
        weight[-2:] = weight[-2:].flip(0)
    after = tlb.next_log_probs(used, EVERY_TOKEN)
    assert len(made) == 2 and not torch.allclose(before, after, atol=1e-2)
    assert_close(after, tlb.next_log_probs(fresh, EVERY_TOKEN))


@pytest.mark.one_lens
@pytest.mark.pretrained
def test_smollm_knows_new_york():
    model = tlb.load_model("HuggingFaceTB/SmolLM2-135M")
    words = tlb.next_words(model, [" New", " wasn"], k=1)
    assert (words.tokens, words.pattern) == ([[" York"], ["'t"]], "calibrated")
