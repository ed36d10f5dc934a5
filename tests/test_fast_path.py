"""The shortcuts change nothing but the time."""

import gc
import logging
import weakref
from functools import partial

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import transformer_lens_bigram as tlb
from tests import zoo
from tests.checks import EVERY_TOKEN, assert_close
from tests.oracle import Oracle
from transformer_lens_bigram.heads import lone_tokens
from transformer_lens_bigram.model.attention import projection
from transformer_lens_bigram.model.borrowing import replaced
from transformer_lens_bigram.model.fast import kernels, shortcuts
from transformer_lens_bigram.model.fast.gelu import tanh_gelu
from transformer_lens_bigram.model.fast.memory import MemoryPool
from transformer_lens_bigram.model.fast.ranking import top_log_probabilities
from transformer_lens_bigram.model.fast.readout import token_log_probs


@pytest.fixture(params=kernels.KERNELS)
def kernel(request, monkeypatch):
    if request.param == "onednn" and not torch.backends.mkldnn.is_available():
        pytest.skip("this torch has no oneDNN")
    monkeypatch.setenv(kernels.KERNEL_VARIABLE, request.param)
    return kernels.KernelChooser(0).for_job(0)


@pytest.fixture
def log(caplog):
    caplog.set_level(logging.INFO, "transformer_lens_bigram")
    return caplog


def test_every_kernel_is_used_and_sees_edited_weights(model, folder_of, kernel, log):
    plain = zoo.load_plain(folder_of("gpt2"))
    for _ in range(2):
        expected = Oracle(plain, zoo.TOKENS).log_probs(EVERY_TOKEN, "flqk")
        assert_close(tlb.next_log_probs(model, EVERY_TOKEN, pattern="flqk"), expected)
        projection(model, 0, "o").weight.mul_(2)
        projection(model, 0, "k").weight.mul_(2)
        projection(model, 2, "o").bias.mul_(-1)
        plain.transformer.h[0].attn.c_proj.weight.data.mul_(2)
        plain.transformer.h[0].attn.c_attn.weight.data[:, zoo.WIDTH : 2 * zoo.WIDTH] *= 2
        plain.transformer.h[2].attn.c_proj.bias.data.mul_(-1)
    assert log.text.count(f"fused GELU, {kernel.name} kernel") == 2


def test_a_kernel_that_miscomputes_is_dropped(shared_model, oracle, log, monkeypatch):
    monkeypatch.setenv(kernels.KERNEL_VARIABLE, "onednn")
    right = kernels.Kernel.product
    monkeypatch.setattr(kernels.KERNELS["onednn"], "product", lambda *given: 1.001 * right(*given))
    assert_close(
        tlb.next_log_probs(shared_model, EVERY_TOKEN, pattern="fl"),
        oracle.log_probs(EVERY_TOKEN, "fl"),
    )
    assert "fused GELU" in log.text and "onednn kernel" not in log.text


def test_kernels_on_wide_strided_and_unaligned_weights(kernel):
    raw = bytearray(b"\0" + torch.randn(9000, 40).numpy().tobytes())
    unaligned = torch.frombuffer(raw, dtype=torch.float32, offset=1).view(9000, 40)
    inputs = torch.randn(2, 150, 40)
    for weight in (unaligned, torch.randn(40, 90).T[30:60], torch.randn(20, 80)[:, ::2]):
        bias = torch.randn(len(weight))
        with kernel:
            actual = torch.nn.functional.linear(inputs, weight, bias)
        assert_close(actual, (inputs.double() @ weight.double().T + bias).float())


@pytest.mark.parametrize("tokens", [100, 100_000])
@pytest.mark.parametrize("width", [24, 9000])
def test_kernels_on_both_layouts_and_only_a_long_job_copies_them(kernel, width, tokens):
    by_input, by_output = (torch.nn.Parameter(torch.randn(s)) for s in ((20, width), (width, 20)))
    inputs, bias = torch.randn(50, 20), torch.randn(width)
    kernel = kernels.KernelChooser(0).for_job(tokens)
    for weight in (by_input, by_output.T, by_input[:, 3:-3]) * 2:
        shift = bias[: weight.shape[1]]
        with torch.no_grad(), kernel:
            actual = torch.addmm(shift, inputs, weight)
        assert_close(actual, (inputs.double() @ weight.double() + shift).float().detach())
    # A copy is the only way in which the kernel could miss an edit that it was promised not to see.
    by_input.data.zero_()
    with torch.no_grad(), kernel:
        saw_the_edit = not (inputs @ by_input).any()
    assert saw_the_edit == (kernel.name == "torch" or tokens == 100)


@pytest.mark.parametrize("trainable", [False, True])
def test_kernels_keep_gradients_right_beside_a_residual(kernel, trainable):
    inputs = torch.randn(64, 8, requires_grad=True)
    weight = torch.randn(8, 8, requires_grad=trainable)
    leaves = [inputs, weight] if trainable else [inputs]

    def gradients(gelu):
        output = inputs + gelu(torch.nn.functional.linear(inputs, weight))
        return torch.autograd.grad(output.square().sum(), leaves)

    expected = gradients(torch.nn.GELU("tanh"))
    with kernel:
        torch.testing.assert_close(
            gradients(partial(tanh_gelu, memory=MemoryPool())), expected, rtol=1e-4, atol=1e-4
        )


def test_only_a_large_job_goes_to_onednn_and_only_where_it_is_quick(monkeypatch):
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: True)
    for processor, expected in (("AVX512", "onednn"), ("AVX2", "torch"), ("DEFAULT", "torch")):
        monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda p=processor: p)
        chosen = [kernels.KernelChooser(10**8).for_job(tokens).name for tokens in (10, 10_000)]
        assert chosen == ["torch", expected]


def test_memory_is_recycled_only_once_its_last_view_is_gone():
    pool = MemoryPool()
    first = pool.empty(1024, 1024)
    address, view = first.data_ptr(), first[3:5].T
    del first
    second = pool.empty(1024, 1024)
    assert second.data_ptr() != address
    del view
    assert pool.empty(1023, 1024).data_ptr() == address


def test_a_wrong_shortcut_is_dropped(model, oracle, monkeypatch, log):
    monkeypatch.setattr(shortcuts, "tanh_gelu", lambda values, memory: values.relu())
    assert_close(
        tlb.next_log_probs(model, EVERY_TOKEN, pattern="fl"), oracle.log_probs(EVERY_TOKEN, "fl")
    )
    assert "silent attention" in log.text
    assert "GELU" not in log.text


@pytest.mark.parametrize(
    "point", ["blocks.1.attn.hook_z", "blocks.1.hook_attn_out", "blocks.1.mlp.hook_post"]
)
def test_hooks_in_skippable_places_see_each_token_once_and_count(model, kernel, point):
    seen = []

    def steer(activation, hook):
        seen.append(len(activation))
        activation[:, :, 0] += 1
        return activation

    tokens = EVERY_TOKEN[:, None]
    hooks = [*tlb.make_hooks(model, "fl", tokens), (point, steer)]
    with torch.no_grad():
        expected = model.run_with_hooks(tokens, fwd_hooks=hooks)[:, 0, : zoo.TOKENS].log_softmax(-1)
    seen.clear()
    model.add_hook(point, steer)
    assert_close(tlb.next_log_probs(model, EVERY_TOKEN, batch_size=100, pattern="fl"), expected)
    assert seen == [100, 100, 100]


def test_a_plain_torch_hook_inside_silent_attention_runs(model):
    rows = []
    point = model.hook_dict["blocks.2.attn.hook_q"]
    point.register_forward_hook(lambda module, args, output: rows.append(len(output)))
    tlb.next_words(model, EVERY_TOKEN, pattern="fl")
    assert sum(rows) == zoo.TOKENS


def test_several_rounds_under_inference_mode_with_dropout_on(model, oracle, kernel, monkeypatch):
    monkeypatch.setattr(lone_tokens, "_TOKENS_A_ROUND", 200)
    ids = torch.randint(zoo.TOKENS, (550,))
    model.train()
    with torch.inference_mode():
        actual = tlb.next_log_probs(model, ids, pattern="flqk", batch_size=64)
    assert_close(actual, oracle.log_probs(ids, "flqk"))


@given(size=st.integers(1, 3000), k=st.integers(1, 40), ties=st.booleans(), seed=st.integers(0, 99))
def test_the_grouped_top_k_is_a_sort(size, k, ties, seed):
    logits = torch.randn(5, size, generator=torch.Generator().manual_seed(seed))
    logits[0, -1] = 9
    logits, k = logits.round() if ties else logits, min(k, size)
    values, ids = top_log_probabilities(logits, k)
    expected = logits.log_softmax(-1).sort(descending=True, stable=True)
    assert_close(values, expected.values[:, :k], atol=1e-5)
    assert torch.equal(ids, expected.indices[:, :k])


def test_a_trial_is_repeated_only_after_an_edit(model, oracle, load):
    rows = []
    before = tlb.next_log_probs(model, EVERY_TOKEN, "fl")
    whole = model.forward
    with replaced([(model, "forward", lambda ids, **k: rows.append(len(ids)) or whole(ids, **k))]):
        assert tlb.next_log_probs(model, EVERY_TOKEN, "fl").equal(before)
    assert rows == [zoo.TOKENS]
    attention = model.blocks[2].attn
    bias = attention.o.original_component.bias if hasattr(attention, "o") else attention.b_O
    bias.data[::2] += 1  # all that a silent attention gives
    after = tlb.next_log_probs(model, EVERY_TOKEN, "fl")
    assert_close(after[:4], tlb.next_log_probs(model, EVERY_TOKEN[:4], "fl"))
    assert not torch.allclose(before, after, atol=0.01)


def test_a_trial_does_not_keep_the_model(load):
    tlb.next_words(model := load(), EVERY_TOKEN)
    tlb.next_words(model, EVERY_TOKEN, "fl")
    held = weakref.ref(model)
    del model
    gc.collect()
    assert held() is None


@pytest.mark.parametrize("architecture", zoo.CONFIGS)
def test_texts_that_share_their_beginnings(load, oracle_of, architecture, caplog):
    stems = torch.randint(1, zoo.TOKENS, (12, 30)).tolist()
    texts = [[0, *stem[: 5 + 2 * n], 7 + n, *stem[:n]] for stem in stems for n in range(10)]
    with caplog.at_level(logging.INFO, "transformer_lens_bigram"):
        found = token_log_probs(model := load(architecture), texts, [1] * len(texts))
    for text, own in list(zip(texts, found, strict=True))[::7]:
        with torch.no_grad():
            logits = oracle_of(architecture).model(torch.tensor([text])).logits[0, :, : zoo.TOKENS]
        assert_close(own, logits.log_softmax(-1)[range(len(text) - 1), text[1:]], 5e-4)
    if architecture == "gpt2" and hasattr(model, "original_model") and zoo.LENS >= (4, 0):
        assert "shared beginnings" in caplog.text
