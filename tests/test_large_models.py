"""Models in memory, offloaded and quantised. They run their own code, in the general bridge."""

import copy
from functools import partial

import accelerate
import pytest
import torch
import transformers as hf

import transformer_lens_bigram as tlb
from tests import zoo
from tests.checks import EVERY_TOKEN, as_log_probs, assert_close, hook_count
from tests.oracle import Oracle
from tests.test_encoders import assert_states
from tests.test_likelihood import TEXTS, assert_same, looped

PAIR, WORDS = (5, 9), [3, 40, 77]
# Hugging Face rounds RMS norms and GPT-J's logits to float32, so those need longer steps.
STEPS = dict.fromkeys(["gptj", "qwen2", "qwen3", "mixtral"], 1e-3) | {"gemma2": 1e-6, "olmo2": 1e-6}


def assert_patterns(model, oracle, atol=1e-4):
    for pattern in ("fl", "flqk", "first-two"):
        found = tlb.next_log_probs(model, EVERY_TOKEN, pattern=pattern)
        assert_close(found, oracle.log_probs(EVERY_TOKEN, pattern), atol)
    weights, mlp = torch.rand(zoo.TOKENS, zoo.LAYERS, zoo.HEADS), torch.rand(zoo.TOKENS, zoo.LAYERS)
    fill, position = torch.randn(zoo.LAYERS, zoo.HEADS, model.cfg.d_head), torch.randn(zoo.WIDTH)

    def pattern(model, ids):
        return tlb.Intervention(weights[ids], fill, position, mlp[ids], depth=2)

    options = {"fill": fill, "position": position, "mlp": mlp, "depth": 2}
    tokens = torch.randint(zoo.TOKENS, (3, 12))
    expected = oracle.log_probs(EVERY_TOKEN, weights, **options)[tokens.flatten()]
    hooked = model.run_with_hooks(tokens, fwd_hooks=tlb.make_hooks(model, pattern, tokens))
    assert_close(as_log_probs(hooked), expected, atol)
    with tlb.attach(model, pattern):
        assert_close(as_log_probs(model(tokens)), expected, atol)
    similar = tlb.self_similarity(model, EVERY_TOKEN, norm=True, scale=True)
    expected = oracle.self_similarity(EVERY_TOKEN, norm=True, scale=True)
    torch.testing.assert_close(similar, expected, rtol=2e-3, atol=1e-7)


def assert_context(model, plain):
    wide = Oracle(copy.deepcopy(plain).double(), zoo.TOKENS)
    weights_of, step = partial(wide.weights, "fl"), STEPS.get(wide.kind, 1e-7)
    expected = [wide.context_score(*PAIR, word, weights_of, step=step) for word in WORDS]
    found = tlb.context_scores(model, [PAIR], WORDS, pattern="fl")[0].tolist()
    assert found == pytest.approx(expected, abs=2e-3 * max(map(abs, expected)))


@pytest.mark.one_lens
@pytest.mark.parametrize("family", zoo.CONFIGS)
def test_a_model_in_memory_gives_the_oracles_numbers(folder_of, oracle_of, family):
    model = tlb.load_model(zoo.load_plain(folder_of(family)))
    assert_patterns(model, oracle_of(family))
    assert_context(model, oracle_of(family).model)


def test_a_model_in_memory_is_shared_and_left_unchanged(folder_of, oracle, treebanks, counts):
    plain = hf.AutoModelForCausalLM.from_pretrained(folder_of("gpt2")).train()

    def outline():
        attributes = [{k: id(v) for k, v in vars(m).items()} for m in plain.modules()]
        return attributes, hook_count(plain), plain.config.to_dict()

    plain(torch.tensor([[1]]))  # transformers notes some things on the first run
    before, model = outline(), tlb.load_model(plain)
    assert_context(model, oracle.model)
    assert_same(tlb.score_sentences(model, TEXTS), looped(folder_of("gpt2"), TEXTS))
    tlb.fit_pattern(model, counts, [], steps=2)
    with tlb.random_weights(model):
        tlb.train_probes(model, treebanks[1], treebanks[1], layers=1)
    assert outline() == before
    for weight, original in zip(plain.parameters(), oracle.model.parameters(), strict=True):
        assert weight.equal(original) and weight.grad is None and weight.requires_grad

    plain.transformer.h[1].mlp.c_proj.bias.data[0] += 1
    edited = Oracle(plain.eval(), zoo.TOKENS).log_probs(EVERY_TOKEN, "fl")
    assert_close(tlb.next_log_probs(model, EVERY_TOKEN, pattern="fl"), edited)
    with pytest.raises(tlb.InputError, match="left as it is"):
        tlb.load_model(plain, dtype="bfloat16")


def offloaded(folder, scratch, on_disk):
    """With the embeddings or some blocks on the disk."""
    plain = zoo.load_plain(folder)
    blocks = next(name for name, m in plain.named_modules() if isinstance(m, torch.nn.ModuleList))
    places, owner = {f"{blocks}.{i}": "disk" if i == 1 else "cpu" for i in range(zoo.LAYERS)}, ""
    for step in blocks.split("."):
        beside = (name for name, _ in plain.get_submodule(owner[:-1]).named_children())
        places |= {owner + name: "cpu" for name in beside if name != step}
        owner += f"{step}."
    if on_disk == "all":
        return accelerate.disk_offload(plain, scratch, torch.device("cpu"))
    return type(plain).from_pretrained(folder, device_map=places, offload_folder=scratch)


@pytest.mark.parametrize(
    ("family", "on_disk"), [("gpt2", "a block"), ("qwen3", "all"), ("bert", "a block")]
)
def test_an_offloaded_model(folder_of, oracle_of, tmp_path, family, on_disk):
    folder = folder_of(family)
    weights, plain = offloaded(folder, tmp_path, on_disk), zoo.load_plain(folder)
    model, absent = tlb.load_model(weights), [w.is_meta for w in weights.parameters()]
    assert_states(model, plain, hf.AutoTokenizer.from_pretrained(folder))
    assert_same(tlb.score_sentences(model, TEXTS), looped(folder, TEXTS))
    if family != "bert":
        assert_patterns(model, oracle_of(family))
        assert_context(model, plain)
    assert any(absent) and absent == [weight.is_meta for weight in weights.parameters()]
    with pytest.raises(tlb.InputError, match="Random weights need"), tlb.random_weights(model):
        pass


def test_weights_on_the_disk_tell_models_apart(folder_of, treebanks, tmp_path):
    edited = zoo.load_plain(folder_of("gpt2"))
    edited.transformer.h[1].mlp.c_fc.weight.data[0, 0] += 1e-4
    edited.save_pretrained(tmp_path / "edited")
    first, second = (
        tlb.load_model(offloaded(folder, tmp_path / folder.name / "disk", "a block"), tokenizer=own)
        for own in [folder_of("gpt2")]
        for folder in (own, tmp_path / "edited")
    )
    probes = tlb.train_probes(first, treebanks[1], treebanks[1], layers=1)
    with pytest.raises(tlb.InputError, match="other weights"):
        probes.evaluate(second, treebanks[2])


def dequantised(folder, model):
    """A plain model with the weights that the quantised one stands for."""
    import bitsandbytes.functional as bnb

    plain = zoo.load_plain(folder)
    for name, module in model.original_model.named_modules():
        if type(module).__name__ == "Linear4bit":
            weight = bnb.dequantize_4bit(module.weight.data, module.weight.quant_state)
            own = plain.get_submodule(name)
            own.weight.data = weight if isinstance(own, torch.nn.Linear) else weight.T.contiguous()
    return plain


@pytest.mark.parametrize("family", ["gpt2", "qwen3", "bert"])
def test_four_bits_give_what_their_weights_would(folder_of, tmp_path, family):
    folder = folder_of(family)
    model = tlb.load_model(folder, dtype="int4")
    plain = dequantised(folder, model)
    assert not plain(EVERY_TOKEN[None, :8]).logits.allclose(
        zoo.load_plain(folder)(EVERY_TOKEN[None, :8]).logits, atol=1e-2
    )
    assert_states(model, plain, model.tokenizer)
    for saved in (plain, model.tokenizer):
        saved.save_pretrained(tmp_path)
    assert_same(tlb.score_sentences(model, TEXTS), looped(tmp_path, TEXTS))
    if family != "bert":
        assert_patterns(model, Oracle(plain, zoo.TOKENS))
        assert_context(model, plain)


@pytest.mark.parametrize("family", ["gpt2", "bert"])
def test_a_checkpoint_in_eight_bits(folder_of, treebanks, counts, tmp_path, family):
    model = tlb.load_model(folder_of(family), dtype="int8")
    for saved in (model.original_model, model.tokenizer):
        saved.save_pretrained(tmp_path)
    model, whole = tlb.load_model(tmp_path), tlb.load_model(folder_of(family))
    assert any(weight.dtype == torch.int8 for weight in model.parameters())
    rounded, exact = (tlb.score_sentences(one, TEXTS) for one in (model, whole))
    assert not rounded.equal(exact) and rounded.allclose(exact, rtol=0.03)
    uuas = [
        tlb.train_probes(one, *treebanks[:2], layers=2).evaluate(one, treebanks[2]).scores["uuas"]
        for one in (model, whole)
    ]
    assert abs(uuas[0] - uuas[1]).item() < 0.05
    if family == "gpt2":
        found = tlb.next_log_probs(model, EVERY_TOKEN, pattern="fl", batch_size=zoo.TOKENS)
        theirs = Oracle(model.original_model, zoo.TOKENS)
        assert_close(found, theirs.log_probs(EVERY_TOKEN, "fl"), 1e-3)
        assert len(tlb.evaluate_next_words(model, counts, top_n=3).summary)
    with pytest.raises(tlb.InputError, match="quantised already"):
        tlb.load_model(tmp_path, dtype="int4")


def test_the_device_can_be_left_to_accelerate(folder_of, oracle):
    model = tlb.load_model(folder_of("gpt2"), device="auto")
    found = tlb.next_log_probs(model, EVERY_TOKEN, pattern="fl").cpu()
    assert_close(found, oracle.log_probs(EVERY_TOKEN, "fl"))


@pytest.mark.only_if(zoo.LENS >= (4, 0), "earlier bridges refuse offloading")
@pytest.mark.parametrize(
    ("family", "large"), [("qwen3", "int4"), ("qwen3", "offloaded"), ("gpt2", "offloaded")]
)
def test_a_users_own_bridge_around_a_large_model(folder_of, tmp_path, family, large):
    from transformer_lens.model_bridge import TransformerBridge

    folder = folder_of(family)
    if large == "int4":
        quantised = tlb.load_model(folder, dtype="int4")
        weights, plain = quantised.original_model, dequantised(folder, quantised)
    else:
        weights, plain = offloaded(folder, tmp_path, "a block"), zoo.load_plain(folder)
    model = TransformerBridge.boot_transformers(str(folder), hf_model=weights)
    assert_states(model, plain, hf.AutoTokenizer.from_pretrained(folder))
    assert_patterns(model, Oracle(plain, zoo.TOKENS))
