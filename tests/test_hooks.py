"""`make_hooks`, `attach` and the building blocks, beside the user's own hooks and autograd."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import transformer_lens_bigram as tlb
from tests import zoo
from tests.checks import EVERY_TOKEN, as_log_probs, assert_close, hook_count

TOKENS = torch.tensor([[5, 280, 17, 5, 99], [201, 3, 3, 150, 299]])


def halve(activation, hook):
    return activation / 2


@given(
    rows=st.integers(1, 3).flatmap(
        lambda width: st.lists(
            st.lists(st.integers(0, zoo.TOKENS - 1), min_size=3 * width, max_size=3 * width),
            min_size=1,
            max_size=3,
        )
    ),
    pattern=st.sampled_from(["fl", "flqk", "mlp", "second", "first-two"]),
)
def test_each_position_gives_what_its_token_gives_alone(shared_model, oracle, rows, pattern):
    tokens = torch.tensor(rows)
    hooks = tlb.make_hooks(shared_model, pattern, tokens)
    logits = shared_model.run_with_hooks(tokens, fwd_hooks=hooks)
    assert_close(as_log_probs(logits), oracle.log_probs(tokens.flatten(), pattern))


def test_hooks_refuse_other_tokens(model):
    hooks = tlb.make_hooks(model, "fl", TOKENS)
    for other in (TOKENS.flip(1), TOKENS[:1], TOKENS[:, :3]):
        with pytest.raises(tlb.InputError, match="other tokens"):
            model.run_with_hooks(other, fwd_hooks=hooks)


def test_attach_composes_with_run_with_cache(model, oracle):
    with tlb.attach(model, "flqk"):
        for tokens in (TOKENS, EVERY_TOKEN.view(10, 30)):
            logits, cache = model.run_with_cache(tokens)
            assert_close(as_log_probs(logits), oracle.log_probs(tokens.flatten(), "flqk"))
            gate = tlb.qk_gate(model, tokens.flatten()).view(*tokens.shape, -1, 1)
            assert_close(cache["blocks.0.attn.hook_z"], gate * cache["blocks.0.attn.hook_v"])
            assert not cache["blocks.1.attn.hook_z"].any()
            assert not cache["hook_pos_embed"].any()


@pytest.mark.parametrize("point", ["hook_z", "hook_v"])
def test_the_users_hook_counts_wherever_it_is_listed(model, oracle, point):
    mine = [(f"blocks.0.attn.{point}", halve)]
    expected = oracle.log_probs(TOKENS.flatten(), oracle.weights("fl", TOKENS.flatten()) / 2)
    ours = tlb.make_hooks(model, "fl", TOKENS)
    for hooks in (mine + ours, ours + mine):
        assert_close(as_log_probs(model.run_with_hooks(TOKENS, fwd_hooks=hooks)), expected)
    with tlb.attach(model, "fl"):
        assert_close(as_log_probs(model.run_with_hooks(TOKENS, fwd_hooks=mine)), expected)
    model.add_hook(*mine[0])
    with tlb.attach(model, "fl"):
        assert_close(as_log_probs(model(TOKENS)), expected)
    assert_close(tlb.next_log_probs(model, TOKENS.flatten(), pattern="fl"), expected)


def test_a_hook_on_the_embeddings_is_not_taken_for_other_tokens(model):
    mine, ours = [("hook_embed", halve)], tlb.make_hooks(model, "fl", TOKENS)
    first = model.run_with_hooks(TOKENS, fwd_hooks=mine + ours)
    assert_close(first, model.run_with_hooks(TOKENS, fwd_hooks=ours + mine))
    with pytest.raises(tlb.InputError, match="other tokens"):
        model.run_with_hooks(TOKENS.flip(1), fwd_hooks=mine + ours)


def test_gradients_reach_the_weights_even_at_zero(model, oracle):
    def gradient(logits_of):
        weights = oracle.weights("fl", TOKENS.flatten()).requires_grad_()
        loss = logits_of(weights)[..., : zoo.TOKENS].log_softmax(-1)[..., 7].sum()
        return torch.autograd.grad(loss, weights)[0]

    ours = gradient(
        lambda w: model.run_with_hooks(TOKENS, fwd_hooks=tlb.make_hooks(model, w, TOKENS))
    )
    expected = gradient(lambda w: oracle.logits(TOKENS.view(-1, 1), w))
    assert expected[:, 2].abs().min() > 0
    assert_close(ours, expected)


def test_keeping_context_only_scales_the_heads(model, oracle):
    weights = torch.rand(1, zoo.LAYERS, zoo.HEADS)
    expected = oracle.logits(TOKENS, weights.expand(10, -1, -1), keep=True)
    with tlb.attach(model, weights, context="keep"):
        assert_close(as_log_probs(model(TOKENS)), as_log_probs(expected))


@pytest.mark.parametrize("context", ["keep", "remove"])
@pytest.mark.parametrize("varying", [False, True])
def test_generate_follows_the_pattern(model, context, varying):
    table = torch.rand(zoo.ROWS, zoo.LAYERS, zoo.HEADS)
    pattern = (lambda model, ids: table[ids]) if varying else "first-two"
    with torch.no_grad(), tlb.attach(model, pattern, context=context):
        settings = {"do_sample": False, "stop_at_eos": False, "verbose": False}
        generated = model.generate(TOKENS[:1], max_new_tokens=4, **settings)
        assert generated[0, 5:].tolist() == model(generated)[0, 4:-1].argmax(-1).tolist()


def test_keep_self_value_alone(model):
    with model.hooks(fwd_hooks=tlb.keep_self_value(model, [1])):
        _, cache = model.run_with_cache(TOKENS)
    assert torch.equal(cache["blocks.1.attn.hook_z"], cache["blocks.1.attn.hook_v"])
    assert not torch.allclose(cache["blocks.2.attn.hook_z"], cache["blocks.2.attn.hook_v"])
    assert cache["hook_pos_embed"].any()


def test_the_building_blocks_add_up_to_fl(model, oracle):
    later = [(layer, head) for layer in (1, 2) for head in range(zoo.HEADS)]
    zero, own = tlb.zero_heads(model, later), tlb.keep_self_value(model)
    for hooks in (zero + own, own + zero):
        hooks = [*hooks, ("hook_pos_embed", lambda x, hook: x * 0)]
        logits = model.run_with_hooks(TOKENS, fwd_hooks=hooks)
        assert_close(as_log_probs(logits), oracle.log_probs(TOKENS.flatten(), "fl"))


def test_two_patterns_at_once_are_refused(model):
    with tlb.attach(model, "mlp"), pytest.raises(tlb.InputError, match="Two patterns"):
        tlb.next_words(model, [1], pattern="fl")


@pytest.mark.parametrize("count", [2, zoo.TOKENS])
def test_a_failed_call_leaves_the_model_as_it_was(model, count):
    plain = model(TOKENS)

    def fail(activation, hook):
        raise KeyError("mine")

    model.add_hook("blocks.2.hook_resid_post", fail)
    model.train()
    hooks, threads = hook_count(model), torch.get_num_threads()
    with pytest.raises(KeyError, match="mine"):
        tlb.next_words(model, EVERY_TOKEN[:count], pattern="flqk")
    with pytest.raises(KeyError, match="mine"), tlb.attach(model, "flqk"):
        model(TOKENS)
    assert (hook_count(model), torch.get_num_threads()) == (hooks, threads)
    assert all(module.training for module in model.blocks.modules())
    assert all(parameter.grad is None for parameter in model.parameters())
    model.reset_hooks()
    assert torch.equal(model.eval()(TOKENS), plain)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: tlb.make_hooks(m, "fl", "text"), r"\[batch, pos\]"),
        (lambda m: tlb.make_hooks(m, "fl", TOKENS, context="drop"), '"remove" or "keep"'),
        (lambda m: tlb.zero_heads(m, [(0, 4)]), "no head 4: choose from 0 to 3"),
        (lambda m: tlb.zero_heads(m, [1]), "pairs"),
        (lambda m: tlb.keep_self_value(m, [5]), "no block 5: choose from 0 to 2"),
        (lambda m: tlb.qk_gate(m, [1], threshold=9), "from 0 to 1"),
    ],
)
def test_mistakes_are_named(shared_model, call, message):
    with pytest.raises(tlb.InputError, match=message):
        call(shared_model)


def test_a_users_earlier_hook_counts_in_generate(model):
    def generated():
        settings = {"do_sample": False, "stop_at_eos": False, "verbose": False}
        return model.generate(TOKENS[:1], max_new_tokens=6, **settings).tolist()

    with tlb.attach(model, "mlp"):
        expected = generated()
    with tlb.attach(model, "fl"):
        assert generated() != expected
    model.add_hook("blocks.0.attn.hook_z", lambda z, hook: z * 0)
    with tlb.attach(model, "fl"):
        assert generated() == expected


def test_weights_for_one_pass_never_serve_another(model, kind):
    table = torch.rand(zoo.ROWS, zoo.LAYERS, zoo.HEADS)

    def pattern(model, ids):
        return table[ids]

    with tlb.attach(model, pattern):
        _, cache = model.run_with_cache(TOKENS)
        model(TOKENS.flip(1))
        if kind == "hooked" or zoo.LENS >= (4, 0):  # the 3.9 bridge cannot resume
            with pytest.raises(tlb.InputError, match="depends on the tokens"):
                model(cache["blocks.0.hook_resid_pre"], start_at_layer=0)
    first = TOKENS[:1, :1]
    with pytest.raises(tlb.InputError), model.hooks(tlb.make_hooks(model, pattern, first)):
        model.generate(first, max_new_tokens=3, stop_at_eos=False, verbose=False)
