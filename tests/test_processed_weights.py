"""Folded and centred weights give the paper's result, or a refusal that names the remedy."""

import shutil

import pytest
import torch

import transformer_lens_bigram as tlb
from tests import zoo
from tests.checks import EVERY_TOKEN, as_log_probs, assert_close
from tests.oracle import Oracle
from transformer_lens_bigram.model.attention import projection

DEFAULT = dict.fromkeys(zoo.STEPS, True)


def check_against(model, oracle, **options):
    for pattern in ("fl", "flqk", "second"):
        actual = tlb.next_log_probs(model, EVERY_TOKEN, pattern=pattern, **options)
        assert_close(actual, oracle.log_probs(EVERY_TOKEN, pattern))
    similarity = tlb.self_similarity(model, EVERY_TOKEN)
    torch.testing.assert_close(
        similarity, oracle.self_similarity(EVERY_TOKEN), rtol=2e-3, atol=1e-7
    )


@pytest.mark.parametrize(
    "steps", zoo.COMBINATIONS, ids=lambda s: "".join("-x"[v] for v in s.values())
)
def test_every_combination_of_steps(load, oracle, steps):
    check_against(load(**steps), oracle)


@pytest.mark.parametrize("others", [True, False])
def test_refactored_heads(load, oracle, others):
    model = load(**dict.fromkeys(zoo.STEPS, others), refactor_factored_attn_matrices=True)
    check_against(model, oracle)
    fill, weights = torch.randn(zoo.LAYERS, zoo.HEADS, 8), oracle.weights("fl", EVERY_TOKEN)
    actual = tlb.next_log_probs(model, EVERY_TOKEN, pattern=tlb.Intervention(weights, fill))
    assert_close(actual, oracle.log_probs(EVERY_TOKEN, weights, fill=fill))


def test_the_tiny_model_would_expose_a_naive_version(load, oracle):
    model, tokens = load(**DEFAULT), EVERY_TOKEN[:, None]
    names = ["hook_pos_embed", "blocks.1.attn.hook_z", "blocks.2.attn.hook_z"]
    naive = model.run_with_hooks(tokens, fwd_hooks=[(n, lambda x, hook: x * 0) for n in names])
    assert (as_log_probs(naive) - oracle.log_probs(EVERY_TOKEN, "fl")).abs().max() > 0.1


def test_zero_heads_removes_the_folded_bias_too(load, oracle):
    model, tokens = load(**DEFAULT), torch.randint(zoo.TOKENS, (2, 9))
    weights = torch.ones(18, zoo.LAYERS, zoo.HEADS)
    weights[:, 0, 3] = weights[:, 2, 1] = 0
    logits = model.run_with_hooks(tokens, fwd_hooks=tlb.zero_heads(model, [(0, 3), (2, 1)]))
    assert_close(as_log_probs(logits), as_log_probs(oracle.logits(tokens, weights, keep=True)))


def test_an_edited_neuron_takes_effect(load, folder_of, kind):
    model, plain = load(**DEFAULT), zoo.load_plain(folder_of("gpt2"))
    before = tlb.next_log_probs(model, EVERY_TOKEN, pattern="fl")
    mlp = model.blocks[1].mlp
    with torch.no_grad():
        (mlp.W_out if kind == "hooked" else mlp.out.original_component.weight)[5] = 0
        plain.transformer.h[1].mlp.c_proj.weight[5] = 0
    check_against(model, Oracle(plain, zoo.TOKENS))
    assert (
        tlb.next_log_probs(model, EVERY_TOKEN, pattern="fl") - before
    ).nan_to_num().abs().max() > 0.01


@pytest.mark.parametrize(("part", "pattern", "named"), [("o", "fl", "W_O"), ("q", "flqk", "W_Q")])
def test_an_edit_to_what_recovery_replaces_is_refused(load, part, pattern, named):
    model = load(**DEFAULT)
    tlb.next_words(model, [1], pattern=pattern)
    projection(model, 0, part).weight[1] *= 2
    with pytest.raises(tlb.InputError, match=f"{named}.*load_model"):
        tlb.next_words(model, [1], pattern=pattern)


def test_zeroed_value_biases_are_not_taken_for_folded_ones(model, folder_of):
    plain = zoo.load_plain(folder_of("gpt2"))
    for layer in range(zoo.LAYERS):
        projection(model, layer, "v").bias.zero_()
        plain.transformer.h[layer].attn.c_attn.bias.data[2 * zoo.WIDTH :] = 0
    check_against(model, Oracle(plain, zoo.TOKENS))


def test_a_missing_checkpoint_can_be_named(tmp_path, folder_of, kind, oracle):
    moved = shutil.copytree(folder_of("gpt2"), tmp_path / "copy")
    model = zoo.load_lens(moved, kind, **DEFAULT)
    (moved / "model.safetensors").unlink()
    with pytest.raises(tlb.InputError, match=r"checkpoint=.*load_model"):
        tlb.next_words(model, [1], pattern="fl")
    with pytest.raises(tlb.InputError, match="differs from the checkpoint"):
        tlb.next_words(model, [1], checkpoint=folder_of("gpt2", 1), pattern="fl")
    check_against(model, oracle, checkpoint=folder_of("gpt2"))
    check_against(model, oracle, checkpoint=oracle.model)
    check_against(model, oracle, checkpoint=zoo.load_lens(folder_of("gpt2"), kind))


def test_a_raw_model_needs_no_checkpoint(tmp_path, folder_of, kind, oracle):
    moved = shutil.copytree(folder_of("gpt2"), tmp_path / "copy")
    model = zoo.load_lens(moved, kind)
    (moved / "model.safetensors").unlink()
    check_against(model, oracle)


@pytest.mark.only_if(zoo.LENS < (3, 0), "only version 2 discards norms")
def test_discarded_norms_are_refused(load):
    with pytest.raises(tlb.InputError, match="from_pretrained_no_processing"):
        tlb.next_words(load("mixtral", **DEFAULT), [1], pattern="fl")
