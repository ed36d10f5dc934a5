"""Unusual models and settings of torch give the right result, or a refusal that names the cause."""

import copy
import shutil
import subprocess
from contextlib import contextmanager
from dataclasses import replace

import pytest
import torch
from torch.overrides import TorchFunctionMode

import transformer_lens_bigram as tlb
from tests import zoo
from tests.checks import EVERY_TOKEN, assert_close
from tests.oracle import Oracle
from transformer_lens_bigram.model import anatomy

needs_bridge = pytest.mark.only_if("bridge" in zoo.CLASSES, "needs the bridge")
DEFAULT = dict.fromkeys(zoo.STEPS, True)


@needs_bridge
def test_a_multimodal_model_loads_and_installs_nothing(folder_of, monkeypatch):
    folder, started = folder_of("multimodal"), []
    monkeypatch.setattr(subprocess, "check_call", lambda command, **_: started.append(command))
    model = tlb.load_model(folder)
    assert started == []
    ids = [0, *model.tokenizer.encode("the cat", add_special_tokens=False)]
    log_probs = (
        zoo.load_plain(folder)(torch.tensor([ids])).logits[0, :, : zoo.TOKENS].log_softmax(1)
    )
    expected = log_probs[range(len(ids) - 1), ids[1:]].sum().item()
    assert tlb.score_sentences(model, ["the cat"]).item() == pytest.approx(expected, 1e-5)


def test_a_hub_model_with_no_safetensors_is_not_sent_for_conversion(
    folder_of, oracle, tmp_path, monkeypatch
):
    """Given its name, transformers would have it converted, or load a pull request's weights."""
    from transformer_lens_bigram.model import checkpoints

    folder = shutil.copytree(folder_of("gpt2"), tmp_path / "snapshot")
    (folder / "model.safetensors").unlink()
    torch.save(oracle.model.state_dict(), folder / "pytorch_model.bin")

    def absent(*args, **kwargs):
        raise OSError("no such file")

    monkeypatch.setattr("transformers.utils.cached_file", absent)
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda *a, **k: str(folder))
    monkeypatch.setattr(checkpoints, "load_config", lambda *a, **k: oracle.model.config)
    weights = checkpoints.load_weights("someone/old", {})
    assert weights.name_or_path == "someone/old"
    assert weights.lm_head.weight.equal(oracle.model.lm_head.weight)


def test_a_checkpoint_in_shards_loads(folder_of, oracle, tmp_path):
    zoo.save_byte_tokenizer(tmp_path)
    oracle.model.save_pretrained(tmp_path, max_shard_size="50KB")
    found = tlb.next_log_probs(tlb.load_model(tmp_path), EVERY_TOKEN, pattern="fl")
    assert_close(found, oracle.log_probs(EVERY_TOKEN, "fl"))


@needs_bridge
def test_mlp_weights_where_the_block_asks_whether_it_has_hooks(folder_of):
    model = tlb.load_model(folder_of("granite"))
    oracle = Oracle(zoo.load_plain(folder_of("granite")), zoo.TOKENS)
    heads, mlps = oracle.weights("fl", EVERY_TOKEN), torch.rand(zoo.TOKENS, zoo.LAYERS)
    found = tlb.next_log_probs(
        model, EVERY_TOKEN, pattern=tlb.Intervention(heads, None, None, mlps)
    )
    assert_close(found, oracle.log_probs(EVERY_TOKEN, heads, mlp=mlps))


@needs_bridge
def test_a_hook_point_that_has_no_effect_is_refused(folder_of):
    model = tlb.load_model(folder_of("gpt2"))
    whole = model.blocks[1].mlp.forward
    vars(model.blocks[1].mlp)["forward"] = lambda x: whole(x) * 0
    tlb.next_words(model, [1], pattern="fl")
    with pytest.raises(tlb.InputError, match=r"blocks\.1\.hook_mlp_out, which has no effect"):
        tlb.next_words(model, [1], pattern=tlb.Intervention([[[1]]], mlp_weights=[[0]]))


@needs_bridge
@pytest.mark.parametrize(
    ("architecture", "call", "message"),
    [
        ("clipping", lambda m: tlb.next_words(m, [1], pattern="fl"), "clip_qkv"),
        ("mamba", lambda m: tlb.self_similarity(m, [1]), "no attention heads"),
        ("both ways", lambda m: tlb.score_sentences(m, ["the cat"]), "not a causal|no language"),
        ("both ways", lambda m: tlb.phrase_words(m, ["the cat"]), "not a causal"),
    ],
)
def test_what_a_method_does_not_fit_is_refused(folder_of, architecture, call, message):
    with pytest.raises(tlb.InputError, match=message):
        call(tlb.load_model(folder_of(architecture)))


def test_attention_that_looks_ahead_is_found_by_running_it(model):
    model.hook_dict["blocks.1.hook_resid_post"].forward = lambda x: x + x.flip(1)
    with pytest.raises(tlb.InputError, match="not a causal"):
        tlb.score_sentences(model, ["the cat"])


@pytest.mark.only_if(zoo.LENS == (3, 9), "only 3.9 miscomputes Cohere")
def test_a_model_that_the_bridge_miscomputes_is_refused(folder_of):
    tokens, plain = EVERY_TOKEN[None, :9], zoo.load_plain(folder_of("cohere"))
    assert_close(tlb.load_model(folder_of("cohere"))(tokens), plain(tokens).logits)
    with pytest.raises(tlb.InputError, match="miscomputes"):
        tlb.word_states(zoo.load_lens(folder_of("cohere"), "bridge"), ["the cat"])


def test_every_loaded_model_is_compared_with_hugging_faces(folder_of, oracle, monkeypatch):
    from transformer_lens.hook_points import HookPoint

    def faulty(self, x):
        return x * 1.01 if "ln1" in (self.name or "") else x

    monkeypatch.setattr(HookPoint, "forward", faulty)
    tokens = EVERY_TOKEN[None, :9]
    model = tlb.load_model(folder_of("gpt2"))
    assert type(model).__name__ == "GeneralBridge"
    assert_close(model(tokens), oracle.model(tokens).logits)


@pytest.mark.one_lens
@pytest.mark.parametrize(
    "architecture", ["gemma2", "gemma4", "qwen3.5", "nemotron", "gains by head"]
)
def test_random_norms_have_a_gain_of_one(folder_of, architecture):
    model = tlb.load_model(folder_of(architecture))
    with tlb.random_weights(model):
        owners = [(o, w) for o, role, w in anatomy.all_parameters(model) if role == "weight"]
        norms = [(o, w) for o, w in owners if type(o).__name__.endswith(("Norm", "Norm1P"))]
        assert len(norms) > 2 * zoo.LAYERS
        for norm, weight in norms:
            output = norm(100 * torch.randn(2, 50, *weight.shape))
            assert output.square().mean().item() == pytest.approx(1, abs=1e-3)


def test_a_fitted_pattern_refuses_weights_that_were_loaded_since(load, folder_of, kind, counts):
    model = load()
    pattern = tlb.fit_pattern(model, counts, [], steps=1)
    tlb.next_words(model, [1], pattern=pattern)
    model.load_state_dict(zoo.load_lens(folder_of("gpt2", 1), kind).state_dict())
    with pytest.raises(tlb.InputError, match="weights differ"):
        tlb.next_words(model, [1], pattern=pattern)


@pytest.mark.one_lens
@pytest.mark.pretrained
def test_pythia_in_half_precision(tmp_path):
    name = "EleutherAI/pythia-70m"
    with pytest.raises(tlb.InputError, match="not finite in float16"):
        tlb.next_words(tlb.load_model(name, dtype="float16"), [1], pattern="fl")
    model = tlb.load_model(name)
    pattern = tlb.fit_pattern(model, tlb.sample_counts(model, tokens=48), steps=1)
    halved = tlb.load_model(name, dtype="bfloat16")
    tlb.next_words(halved, [1], pattern=pattern)
    for _, _, weights in anatomy.all_parameters(halved):
        if weights.ndim == 2:
            weights.data += 0.2 * weights.std() * torch.randn_like(weights)
    first_version = replace(pattern.model, embeddings=None)
    for stored in (pattern, replace(pattern, model=first_version)):
        with pytest.raises(tlb.InputError, match="weights differ"):
            tlb.next_words(halved, [1], pattern=stored)


class TensorFloat32(TorchFunctionMode):
    """Rounds the operands of products to 10 bits, as a GPU does when it is allowed to."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        if getattr(func, "__name__", "") in ("linear", "addmm", "matmul", "einsum", "bmm"):
            args = [a.half().float() if isinstance(a, torch.Tensor) else a for a in args]
        return func(*args, **(kwargs or {}))


@pytest.mark.parametrize("steps", [{}, DEFAULT], ids=["raw", "processed"])
def test_products_of_lower_precision(load, oracle, steps):
    model = load(**steps)
    torch.set_float32_matmul_precision("high")
    try:
        with TensorFloat32():
            found = tlb.next_log_probs(model, EVERY_TOKEN[:50], pattern="first-two")
    finally:
        torch.set_float32_matmul_precision("highest")
    assert_close(found, oracle.log_probs(EVERY_TOKEN[:50], "first-two"), atol=0.05)


@contextmanager
def default_dtype(dtype):
    torch.set_default_dtype(dtype)
    try:
        yield
        assert torch.get_default_dtype() == dtype
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.one_lens
@pytest.mark.parametrize(
    "setting",
    [lambda: torch.autocast("cpu"), lambda: default_dtype(torch.float64)],
    ids=["autocast", "float64"],
)
def test_settings_of_torch_change_no_result(folder_of, counts, treebanks, setting):
    def everything():
        model = tlb.load_model(folder_of("gpt2"))
        probes = tlb.train_probes(model, *treebanks[1:], layers=1, cache=False)
        pattern = tlb.fit_pattern(model, counts, [], steps=2)
        return [
            probes.probe().projection,
            probes.evaluate(model, treebanks[2], cache=False).scores["uuas"].tolist(),
            probes.distances(model, treebanks[2][:1]),
            tlb.word_states(model, ["the cat"], cache=False)[0],
            tlb.next_log_probs(model, EVERY_TOKEN, pattern=pattern),
            tlb.context_scores(model, [(1, 2)], [3, 4], pattern="fl"),
            tlb.score_sentences(model, ["the cat"]),
        ]

    expected = everything()
    with setting():
        found = everything()
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


def test_a_model_with_no_blocks_is_refused(model):
    model.cfg = copy.copy(model.cfg)
    model.cfg.n_layers = 0
    for call in (
        lambda: tlb.next_words(model, [1], pattern="fl"),
        lambda: tlb.word_states(model, ["the cat"]),
    ):
        with pytest.raises(tlb.InputError, match="has no blocks"):
            call()


def test_checkpoints_are_asked_for_only_where_they_are_used_and_can_be_given(
    folder_of, kind, counts, decoder, tmp_path
):
    def orphan():
        shutil.copytree(folder_of("gpt2"), tmp_path / "copy", dirs_exist_ok=True)
        model = zoo.load_lens(tmp_path / "copy", kind, **DEFAULT)
        (tmp_path / "copy/model.safetensors").unlink()
        return model

    in_context = [tlb.context_words(m, [(5, 6)], range(20)).scores for m in (orphan(), decoder)]
    assert_close(*in_context)
    for call in (
        lambda model, **k: tlb.phrase_words(model, [[5, 6]], pattern="fl", **k),
        lambda model, **k: tlb.compare_models(
            {"a": model, "b": decoder}, [" New"], pattern="fl", **k
        ),
        lambda model, **k: tlb.compare_corpora(model, {"a": counts, "b": counts}, **k),
    ):
        with pytest.raises(tlb.InputError, match="checkpoint="):
            call(model := orphan())
        call(model, checkpoint=folder_of("gpt2"))
